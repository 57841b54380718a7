//! `mqstore dump`

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use mqstore::{Dump, DumpField, DumpItem, DumpValue, Error, FileKind};
use serde_json::{Map, Value, json};

use crate::output::Output;
use crate::settings::Settings;
use crate::{text, time};

const ROW_LEN: usize = 16;
/// Of a longer field, only so many rows are shown, and the one with the fault.
const MAX_ROWS: usize = 5;
const MAX_SHOWN: usize = 48;
/// An item with more fields gets a line for each.
const MAX_IN_A_LINE: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Any file of a store, wherever it lies
    file: PathBuf,
    /// Start at this log offset, queue offset or index entry. In a log or queue file, a number below its first counts from there
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: u64,
    /// Print at most this many records or entries
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Show each field's position and bytes
    #[arg(long)]
    hex: bool,
    /// Print only what is damaged
    #[arg(long)]
    faults: bool,
    /// Read the file as this kind [default: told from its content]
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<Kind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Commitlog,
    Consumequeue,
    Index,
    Checkpoint,
    MqstoreCheckpoint,
    QueueTable,
    Removals,
    Manifest,
    Segment,
    Backup,
    Text,
}

impl From<Kind> for FileKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Commitlog => Self::CommitLog,
            Kind::Consumequeue => Self::ConsumeQueue,
            Kind::Index => Self::Index,
            Kind::Checkpoint => Self::RocketMqCheckpoint,
            Kind::MqstoreCheckpoint => Self::Checkpoint,
            Kind::QueueTable => Self::QueueTable,
            Kind::Removals => Self::Removals,
            Kind::Manifest => Self::Manifest,
            Kind::Segment => Self::Segment,
            Kind::Backup => Self::BackupOrigin,
            Kind::Text => Self::Text,
        }
    }
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let dump = match Dump::open(&args.file, args.kind.map(Into::into), &settings.config_for_any_store()?) {
        Err(error @ Error::InvalidRequest { .. }) if args.file.is_file() => anyhow::bail!("{error}; say so with --as"),
        result => result?,
    };
    let kind = Kind::value_variants()
        .iter()
        .find(|&&kind| FileKind::from(kind) == dump.kind())
        .and_then(Kind::to_possible_value);
    let kind = kind.as_ref().map_or("", |kind| kind.get_name());
    let (mut left, mut has_fault, mut printed) = (args.max.unwrap_or(u64::MAX), false, Ok(()));
    let mut has_items = false;
    dump.visit(args.from, |item| {
        has_items = true;
        has_fault |= left > 0 && item.fault.is_some();
        if left > 0 && (item.fault.is_some() || !args.faults) {
            // A file's own header is not one of its records or entries.
            left -= u64::from(!matches!(item.name, "header" | "head"));
            printed = match (out.is_json, args.hex) {
                (true, _) => out.json(&json_of(&item, kind, args.hex)),
                (false, true) => print_hex(&item, out),
                (false, false) => print_fields(&item, out),
            };
        }
        if left > 0 && printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    printed?;
    if !has_items {
        log::warn!("the file has nothing from {} on; a queue file that has lost its name counts from 0", args.from);
    } else if args.faults && !has_fault && !out.is_json {
        out.line("no faults")?;
    }
    Ok(super::failure_if(has_fault))
}

fn title(item: &DumpItem) -> String {
    format!(
        "{}{} at byte {}",
        item.name,
        item.number.map_or(String::new(), |number| format!(" {number}")),
        item.file_offset
    )
}

/// Whatever a file holds, it stays on its line.
fn shown(item: &DumpItem, field: &DumpField) -> String {
    let escaped = |text: &str| text::escaped(text.as_bytes());
    match &field.value {
        DumpValue::Number(number) => number.to_string(),
        DumpValue::Time(0) => "0".to_owned(),
        DumpValue::Time(unix_ms) => time::format(*unix_ms),
        DumpValue::Text(text) => escaped(text),
        DumpValue::Properties(pairs) => {
            pairs.iter().map(|(name, value)| escaped(&format!("{name}={value}"))).collect::<Vec<_>>().join(", ")
        }
        _ => match &item.bytes[field.range.clone()] {
            bytes if bytes.len() > MAX_SHOWN && bytes.iter().all(|&byte| byte == 0) => {
                format!("{} zeros", bytes.len())
            }
            bytes if bytes.len() > MAX_SHOWN => format!("\"{}\"…", text::escaped(&bytes[..MAX_SHOWN])),
            bytes => format!("\"{}\"", text::escaped(bytes)),
        },
    }
}

fn print_fields(item: &DumpItem, out: &mut Output) -> io::Result<()> {
    if let [DumpField { name: "content", value: DumpValue::Text(content), .. }] = &item.fields[..] {
        content.lines().try_for_each(|line| out.line(line.replace('\t', "  ")))?;
    } else if item.fields.len() <= MAX_IN_A_LINE {
        let fields: Vec<_> = item.fields.iter().map(|field| format!("{} {}", field.name, shown(item, field))).collect();
        out.line(format!("{}: {}", title(item), fields.join(", ")))?;
    } else {
        out.line(title(item))?;
        item.fields
            .iter()
            .try_for_each(|field| out.line(format!("  {:<28}{}", field.name, shown(item, field)).trim_end()))?;
    }
    item.fault.iter().try_for_each(|fault| out.line(format!("  BAD at byte {}: {}", fault.file_offset, fault.reason)))
}

fn print_hex(item: &DumpItem, out: &mut Output) -> io::Result<()> {
    out.line(title(item))?;
    let mut fault = item.fault.as_ref().map(|fault| ((fault.file_offset - item.file_offset) as usize, &fault.reason));
    let undecoded = item.fields.iter().map(|field| field.range.end).max().unwrap_or(0)..item.bytes.len();
    let fields =
        item.fields.iter().map(|field| (field.range.clone(), format!("{:<17} {}", field.name, shown(item, field))));
    for (range, label) in fields.chain((!undecoded.is_empty()).then(|| (undecoded, String::new()))) {
        let rows: Vec<Range<usize>> =
            range.clone().step_by(ROW_LEN).map(|start| start..range.end.min(start + ROW_LEN)).collect();
        if rows.is_empty() {
            out.line(format!("{:61}{label}", "").trim_end())?;
        }
        let is_zeros = item.bytes[range].iter().all(|&byte| byte == 0);
        let mut was_shown = true;
        for (number, row) in rows.iter().enumerate() {
            let bad = fault.take_if(|(at, _)| row.contains(at));
            let is_shown = number < if is_zeros { 1 } else { MAX_ROWS } || bad.is_some();
            if is_shown {
                let hex: Vec<_> = item.bytes[row.clone()].iter().map(|byte| format!("{byte:02x}")).collect();
                let (position, label) = (item.file_offset + row.start as u64, if number == 0 { &label } else { "" });
                out.line(format!("  {position:08x}  {:<47}  {label}", hex.join(" ")).trim_end())?;
            } else if was_shown {
                out.line("  …")?;
            }
            was_shown = is_shown;
            if let Some((at, reason)) = bad {
                out.line(format!(
                    "{:1$}^^ BAD at byte {2}: {reason}",
                    "",
                    12 + 3 * (at - row.start),
                    item.file_offset + at as u64
                ))?;
            }
        }
    }
    fault.into_iter().try_for_each(|(at, reason)| {
        out.line(format!("  {:08x}  ^^ BAD at byte {0}: {reason}", item.file_offset + at as u64))
    })
}

fn json_of(item: &DumpItem, kind: &str, with_bytes: bool) -> Value {
    let field = |field: &DumpField| {
        let value = match &field.value {
            DumpValue::Number(number) | DumpValue::Time(number) => json!(number),
            DumpValue::Text(text) => json!(text),
            DumpValue::Properties(pairs) => {
                pairs.iter().map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>().into()
            }
            _ => json!(BASE64_STANDARD.encode(&item.bytes[field.range.clone()])),
        };
        json!({"name": field.name, "position": item.file_offset + field.range.start as u64, "size": field.range.len(), "value": value})
    };
    let mut line = json!({
        "kind": kind, "item": item.name, "number": item.number, "position": item.file_offset,
        "fields": item.fields.iter().map(field).collect::<Vec<_>>(),
        "fault": item.fault.as_ref().map(|fault| json!({"position": fault.file_offset, "reason": fault.reason})),
    });
    if with_bytes {
        line["hex"] = item.bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    }
    line
}
