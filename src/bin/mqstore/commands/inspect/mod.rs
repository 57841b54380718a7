//! `mqstore inspect`

mod html;
mod picture;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use mqstore::{Durable, QueueStatus, Shutdown, Store, TopicUse};
use serde_json::{Value, json};

use crate::output::Output;
use crate::settings::{Settings, is_inside};
use crate::text::counted;
use report::Report;

/// What keeps the text to about one screen.
const MAX_TOPICS: usize = 10;
const MAX_LAGS: usize = 6;
const MAX_QUEUES: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    /// Write one self-contained page, with a picture of the log, to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let store = Store::open_read_only(&args.dir, settings.config(&args.dir)?)?;
    let report = Report::of(&store)?;
    if let Some(path) = &args.html {
        let is_the_stores = path.is_file()
            && path.extension().is_none_or(|extension| extension != "html")
            && is_inside(path, &args.dir);
        ensure!(!is_the_stores, "{} is one of the store's files", path.display());
        let name = std::path::absolute(&args.dir)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        std::fs::write(path, html::page(&name, &report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    match &args.html {
        _ if out.is_json => out.json(&json_of(&report))?,
        Some(path) => out.line(format!("wrote {}", path.display()))?,
        None => print_text(&report, out)?,
    }
    Ok(super::failure_if(!store.recovery().damage.is_empty()))
}

fn print_text(report: &Report<'_>, out: &mut Output) -> Result<()> {
    report.facts().iter().try_for_each(|(label, value)| out.fact(label, value))?;
    let rest = |out: &mut Output, all: usize, shown: usize, noun: &str| match all.saturating_sub(shown) {
        0 => Ok(()),
        more => out.line(format!("… and {}; --json lists all", counted(more as u64, &format!("more {noun}")))),
    };
    if !report.overview.topics.is_empty() {
        out.line("")?;
        out.table(report::TOPIC_COLUMNS, &report.topic_rows(MAX_TOPICS))?;
        rest(out, report.overview.topics.len(), MAX_TOPICS, "topic")?;
    }
    if (1..=MAX_QUEUES).contains(&report.queues.len()) {
        out.line("")?;
        out.table(report::QUEUE_COLUMNS, &report.queue_rows(MAX_QUEUES))?;
    }
    if !report.lags.is_empty() {
        out.line("")?;
        out.table(report::LAG_COLUMNS, &report.lag_rows(MAX_LAGS))?;
        rest(out, report.lags.len(), MAX_LAGS, "subscription")?;
    }
    Ok(())
}

fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

fn json_of(report: &Report<'_>) -> Value {
    let Report { store, status, overview, queues, offsets, .. } = report;
    let (shutdown, disk) = (store.recovery().shutdown, &overview.disk);
    let queue = |QueueStatus { topic, queue_id, offsets, .. }: &QueueStatus| json!({"topic": topic, "queue_id": queue_id, "min_offset": offsets.start, "max_offset": offsets.end});
    let topic = |TopicUse { name, queues, messages, bytes, is_exact, .. }: &TopicUse| json!({"topic": name, "queues": queues, "messages": messages, "bytes": bytes, "bytes_exact": is_exact});
    let checkpoint = match overview.durable {
        Durable::Offsets { log, queues, index, .. } => {
            json!({"log_offset": log, "queue_offset": queues, "index_offset": index})
        }
        Durable::Times { log, queues, index, .. } => {
            json!({"log_timestamp": log, "queue_timestamp": queues, "index_timestamp": index})
        }
        _ => Value::Null,
    };
    json!({
        "clean_shutdown": matches!(shutdown, Shutdown::Clean | Shutdown::New),
        "running": shutdown == Shutdown::Running,
        "min_physical_offset": status.log_start,
        "max_physical_offset": status.written,
        "checkpoint_offset": status.flushed,
        "checkpoint": checkpoint,
        "log_file_size": status.log_file_size,
        "log_files": report.log_files(),
        "queue_file_size": status.queue_file_size,
        "index_files": status.index_files,
        "oldest_timestamp": overview.oldest_timestamp,
        "newest_timestamp": overview.newest_timestamp,
        "disk": {"log": disk.log, "queues": disk.queues, "index": disk.index, "compacted": disk.compacted, "free": disk.filesystem_free},
        "growth_bytes_per_s": overview.growth_bytes_per_s,
        "disk_full_in_s": overview.full_in.map(|period| period.as_secs()),
        "topics": overview.topics.iter().map(topic).collect::<Vec<_>>(),
        "queues": queues.iter().map(queue).collect::<Vec<_>>(),
        "offsets": offsets.iter().map(super::offset::json_of).collect::<Vec<_>>(),
        "damage": store.recovery().damage.iter().map(super::recover::damage_json).collect::<Vec<_>>(),
        "notes": store.recovery().notes,
    })
}
