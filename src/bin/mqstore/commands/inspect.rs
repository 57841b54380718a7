//! `mqstore inspect`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use mqstore::{QueueStatus, Shutdown, Status, Store};
use serde_json::json;

use crate::output::Output;
use crate::settings::Settings;
use crate::text::counted;

/// Beyond this many queues, the table has a row for each topic.
const MOST_QUEUE_ROWS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let store = settings.open_read_only(&args.dir)?;
    let (status, queues) = (store.status(), store.queues()?);
    if out.is_json {
        print_json(&store, &status, &queues, out)?
    } else {
        print_text(&store, &status, &queues, out)?
    }
    Ok(super::failure_if(!store.recovery().damage.is_empty()))
}

fn log_files(status: &Status) -> u64 {
    (status.written - status.log_start).div_ceil(status.log_file_size).max(1)
}

fn print_json(store: &Store, status: &Status, queues: &[QueueStatus], out: &mut Output) -> Result<()> {
    let shutdown = store.recovery().shutdown;
    let queue = |queue: &QueueStatus| json!({"topic": queue.topic, "queue_id": queue.queue_id, "min_offset": queue.offsets.start, "max_offset": queue.offsets.end});
    Ok(out.json(&json!({
        "clean_shutdown": matches!(shutdown, Shutdown::Clean | Shutdown::New),
        "running": shutdown == Shutdown::Running,
        "min_physical_offset": status.log_start,
        "max_physical_offset": status.written,
        "checkpoint_offset": status.flushed,
        "log_file_size": status.log_file_size,
        "log_files": log_files(status),
        "queue_file_size": status.queue_file_size,
        "index_files": status.index_files,
        "queues": queues.iter().map(queue).collect::<Vec<_>>(),
    }))?)
}

fn print_text(store: &Store, status: &Status, queues: &[QueueStatus], out: &mut Output) -> Result<()> {
    let Status { log_start, written, flushed, log_file_size, index_files, .. } = *status;
    let messages =
        |queues: &[QueueStatus]| queues.iter().map(|queue| queue.offsets.end - queue.offsets.start).sum::<u64>();
    let topics: Vec<&[QueueStatus]> = queues.chunk_by(|one, next| one.topic == next.topic).collect();
    out.fact("state", super::recover::describe(store.recovery()))?;
    let files = format!("{} of {}", counted(log_files(status), "file"), HumanBytes(log_file_size));
    out.fact("log", format!("{} in {files}, offsets {log_start} to {written}", HumanBytes(written - log_start)))?;
    out.fact(
        "checkpoint",
        format!("offset {flushed}, {} before the end", HumanBytes(written.saturating_sub(flushed))),
    )?;
    out.fact("index", counted(index_files as u64, "file"))?;
    let (queue_count, topic_count) = (counted(queues.len() as u64, "queue"), counted(topics.len() as u64, "topic"));
    out.fact("queues", format!("{} in {queue_count} of {topic_count}", counted(messages(queues), "message")))?;
    store.recovery().notes.iter().try_for_each(|note| out.fact("note", note))?;
    if queues.is_empty() {
        return Ok(());
    }

    let width = queues.iter().map(|queue| queue.topic.len()).max().unwrap_or(0).clamp(5, 40);
    out.line("")?;
    if queues.len() <= MOST_QUEUE_ROWS {
        out.line(format!("{:<width$}  {:>6}  {:>12}  {:>12}  {:>12}", "TOPIC", "QUEUE", "MIN", "MAX", "MESSAGES"))?;
        for QueueStatus { topic, queue_id, offsets, .. } in queues {
            let count = HumanCount(offsets.end - offsets.start).to_string();
            out.line(format!(
                "{topic:<width$}  {queue_id:>6}  {:>12}  {:>12}  {count:>12}",
                offsets.start, offsets.end
            ))?;
        }
        return Ok(());
    }
    out.line(format!("{:<width$}  {:>6}  {:>12}", "TOPIC", "QUEUES", "MESSAGES"))?;
    for topic in topics {
        out.line(format!(
            "{:<width$}  {:>6}  {:>12}",
            topic[0].topic,
            topic.len(),
            HumanCount(messages(topic)).to_string()
        ))?;
    }
    Ok(out.line("(--json lists every queue)")?)
}
