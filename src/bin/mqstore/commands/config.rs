//! `mqstore config`: reads and changes the settings of a running broker.

use std::process::ExitCode;

use anyhow::{Result, bail};
use mqstore::broker::operations::{ChangeSettings, GetSettings};

use crate::output::Output;
use crate::settings::{Settings, UsageError, parse_key_value};
use crate::target::Place;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the main settings, and whether each can change while the broker runs
    Get {
        /// Only these
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
    },
    /// Change all of these settings or none. A change lasts through restarts
    Set {
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = parse_key_value)]
        changes: Vec<(String, String)>,
    },
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let shown = match &args.action {
        Action::Get { keys } => {
            let mut all = args.place.run_in_broker(settings, &GetSettings {})?;
            let is_known = |key: &&String| all.iter().any(|setting| setting.key.eq_ignore_ascii_case(key));
            if let Some(key) = keys.iter().find(|key| !is_known(key)) {
                bail!(UsageError(format!(
                    "the broker does not report {key:?}; `get` alone lists what it does"
                )));
            }
            all.retain(|setting| keys.is_empty() || keys.iter().any(|key| key.eq_ignore_ascii_case(&setting.key)));
            all
        }
        Action::Set { changes } => {
            let change = ChangeSettings {
                settings: changes.clone(),
            };
            args.place.run_in_broker(settings, &change)?
        }
    };
    out.rows(["KEY", "CHANGES", "VALUE"], &shown, |setting| {
        let when = if setting.live { "live" } else { "at a start" };
        [setting.key.clone(), when.to_owned(), setting.value.clone()]
    })?;
    Ok(ExitCode::SUCCESS)
}
