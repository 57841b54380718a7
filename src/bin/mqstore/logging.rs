//! The log on standard error.

use std::io::{self, Write};

use clap::ValueEnum;
use log::{Level, Record};
use serde_json::json;

use crate::{text, time};

/// How a broker writes its log.
#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// Time, level and message
    Text,
    /// An object with the members time, level and message
    Json,
}

/// A command that is not a broker has no format. It logs only warnings and errors, as `level: message`.
pub fn init(format: Option<Format>) {
    let default_filter = if format.is_some() { "warn,mqstore=info" } else { "warn" };
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(default_filter))
        .format(move |out, record| write_line(out, format, record))
        .init();
}

/// Writes the error that ends the command. It bypasses the logger, because the environment can turn that off.
pub fn write_last_error(format: Option<Format>, error: &anyhow::Error) {
    // A person who starts a broker by hand gets the usual `error: ` for a mistake.
    let format = format.filter(|format| matches!(format, Format::Json));
    let message = format_args!("{error:#}");
    _ = write_line(
        &mut io::stderr(),
        format,
        &Record::builder().level(Level::Error).args(message).build(),
    );
}

fn write_line(out: &mut impl Write, format: Option<Format>, record: &Record<'_>) -> io::Result<()> {
    let level = match record.level() {
        Level::Warn => "warning",
        other => &other.as_str().to_lowercase(),
    };
    let message = text::escaped(record.args().to_string().as_bytes());
    let now = || time::format(time::now());
    match format {
        None => writeln!(out, "{level}: {message}"),
        Some(Format::Text) => writeln!(out, "{} {level}: {message}", now()),
        Some(Format::Json) => writeln!(out, "{}", json!({"time": now(), "level": level, "message": message})),
    }
}
