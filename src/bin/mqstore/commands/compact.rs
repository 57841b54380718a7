//! `mqstore compact`: compacts the compacted topics up to the end of the log.

use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use mqstore::broker::operations::{Compact, Compacted};
use serde_json::json;

use crate::output::Output;
use crate::settings::Settings;
use crate::target::{Place, Use};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let Compacted {
        queues,
        kept_messages,
        kept_bytes,
        removed_messages,
    } = args.place.run(settings, Use::Change, &Compact {})?;
    if queues == 0 {
        log::warn!("no compacted topic has messages; `mqstore topic DIR set NAME --compact` makes one compacted");
    }
    if out.is_json {
        out.json(&json!({
            "queues": queues,
            "kept_messages": kept_messages,
            "kept_bytes": kept_bytes,
            "removed_messages": removed_messages,
        }))?;
    } else {
        let messages = counted(kept_messages, "message");
        out.fact(
            "kept",
            format!(
                "{messages}, {}, in {}",
                HumanBytes(kept_bytes),
                counted(queues, "queue")
            ),
        )?;
        out.fact("removed", counted(removed_messages, "message"))?;
    }
    Ok(ExitCode::SUCCESS)
}
