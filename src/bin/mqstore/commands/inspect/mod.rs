//! `mqstore inspect`: gives an overview of a store as text, as JSON or as an HTML page.

mod html;
mod json;
mod report;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use mqstore::Store;

use crate::output::Output;
use crate::paths::is_inside;
use crate::settings::Settings;
use crate::text::counted;
use report::Report;

// These limits on the rows of the tables keep the text to about one screen.
const MAX_TOPICS: usize = 10;
const MAX_SUBSCRIPTIONS: usize = 6;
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
    let report = Report::collect(&store)?;
    if let Some(path) = &args.html {
        write_html(path, &args.dir, &report)?;
    }
    if out.is_json {
        out.json(&json::report_json(&report))?;
    } else if let Some(path) = &args.html {
        out.line(format!("wrote {}", path.display()))?;
    } else {
        print_text(&report, out)?;
    }
    Ok(super::failure_if(!store.recovery().damage.is_empty()))
}

/// Writes the page to `path`, unless that would overwrite one of the store's own files.
fn write_html(path: &Path, store_dir: &Path, report: &Report<'_>) -> Result<()> {
    let has_html_extension = path.extension().is_some_and(|extension| extension == "html");
    let is_store_file = path.is_file() && !has_html_extension && is_inside(path, store_dir);
    ensure!(!is_store_file, "{} is one of the store's files", path.display());
    let absolute_dir = std::path::absolute(store_dir)?;
    let store_name = absolute_dir.file_name().unwrap_or_default().to_string_lossy();
    let page = html::page(&store_name, report)?;
    std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
}

fn print_text(report: &Report<'_>, out: &mut Output) -> io::Result<()> {
    for (label, value) in report.facts() {
        out.fact(label, value)?;
    }
    if !report.overview.topics.is_empty() {
        out.line("")?;
        out.table(report::TOPIC_COLUMNS, &report.topic_rows(MAX_TOPICS))?;
        print_omitted_count(report.overview.topics.len(), MAX_TOPICS, "topic", out)?;
    }
    if (1..=MAX_QUEUES).contains(&report.queues.len()) {
        out.line("")?;
        out.table(report::QUEUE_COLUMNS, &report.queue_rows(MAX_QUEUES))?;
    }
    if report.subscription_count() > 0 {
        out.line("")?;
        out.table(report::LAG_COLUMNS, &report.lag_rows(MAX_SUBSCRIPTIONS))?;
        print_omitted_count(report.subscription_count(), MAX_SUBSCRIPTIONS, "subscription", out)?;
    }
    Ok(())
}

/// Says how many rows a table has left out, if any.
fn print_omitted_count(total: usize, max_rows: usize, noun: &str, out: &mut Output) -> io::Result<()> {
    if total <= max_rows {
        return Ok(());
    }
    let omitted = counted((total - max_rows) as u64, &format!("more {noun}"));
    out.line(format!("… and {omitted}; --json lists all"))
}

/// Formats a count with thousands separators.
fn format_count(count: u64) -> String {
    HumanCount(count).to_string()
}
