//! `mqstore dump`: decodes one file of a store, and prints its items as fields, as a hex dump or as JSON.

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use mqstore::{Dump, DumpFault, DumpField, DumpItem, DumpValue, Error, FileKind};
use serde_json::{Map, Value, json};

use crate::output::Output;
use crate::settings::Settings;
use crate::{text, time};

const HEX_ROW_BYTES: usize = 16;
/// The hex dump shows at most this many rows of a field, and also the row that has the fault.
const MAX_HEX_ROWS: usize = 5;
/// The column of a hex row's first byte, after the indent and the file position.
const HEX_BYTES_COLUMN: usize = 12;
/// The width of a full row's bytes: two digits each, with spaces between them.
const HEX_BYTES_WIDTH: usize = 3 * HEX_ROW_BYTES - 1;
/// The column of the field's name and value in a hex row.
const HEX_LABEL_COLUMN: usize = HEX_BYTES_COLUMN + HEX_BYTES_WIDTH + 2;
/// A binary value is shortened to this many bytes.
const MAX_VALUE_BYTES: usize = 48;
/// An item with more fields than this gets a line for each field.
const MAX_FIELDS_PER_LINE: usize = 5;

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
    Dedup,
    Removals,
    Holds,
    Manifest,
    Segment,
    Keys,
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
            Kind::Dedup => Self::DedupJournal,
            Kind::Removals => Self::Removals,
            Kind::Holds => Self::Holds,
            Kind::Manifest => Self::Manifest,
            Kind::Segment => Self::Segment,
            Kind::Keys => Self::KeyLookup,
            Kind::Backup => Self::BackupOrigin,
            Kind::Text => Self::Text,
        }
    }
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let config = settings.config_for_any_store()?;
    let dump = match Dump::open(&args.file, args.kind.map(Into::into), &config) {
        Err(error @ Error::InvalidRequest { .. }) if args.file.is_file() => bail!("{error}; say so with --as"),
        result => result?,
    };
    let kind = kind_name(dump.kind());
    let mut remaining = args.max.unwrap_or(u64::MAX);
    let mut has_items = false;
    let mut has_fault = false;
    let mut print_result = Ok(());
    dump.visit(args.from, |item| {
        has_items = true;
        if remaining == 0 {
            return ControlFlow::Break(());
        }
        has_fault |= item.fault.is_some();
        if args.faults && item.fault.is_none() {
            return ControlFlow::Continue(());
        }
        // `--max` counts records and entries, and not the file's own header.
        if !matches!(item.name, "header" | "head") {
            remaining -= 1;
        }
        print_result = print_item(&item, &kind, args, out);
        if remaining > 0 && print_result.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    print_result?;
    if !has_items {
        log::warn!(
            "the file has nothing from {} on; a queue file that has lost its name counts from 0",
            args.from
        );
    } else if args.faults && !has_fault && !out.is_json {
        out.line("no faults")?;
    }
    Ok(super::failure_if(has_fault))
}

/// The name that `--as` has for `file_kind`.
fn kind_name(file_kind: FileKind) -> String {
    let kind = Kind::value_variants()
        .iter()
        .find(|&&kind| FileKind::from(kind) == file_kind);
    match kind.and_then(Kind::to_possible_value) {
        Some(value) => value.get_name().to_owned(),
        None => String::new(),
    }
}

fn print_item(item: &DumpItem, kind: &str, args: &Args, out: &mut Output) -> io::Result<()> {
    if out.is_json {
        let mut object = item_json(item, kind);
        if args.hex {
            object["hex"] = item
                .bytes
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
                .into();
        }
        out.json(&object)
    } else if args.hex {
        print_hex(item, out)
    } else {
        print_fields(item, out)
    }
}

fn title(item: &DumpItem) -> String {
    match item.number {
        Some(number) => format!("{} {number} at byte {}", item.name, item.file_offset),
        None => format!("{} at byte {}", item.name, item.file_offset),
    }
}

/// Formats a field's value. It is escaped, so that it stays on one line whatever the file contains.
fn format_value(item: &DumpItem, field: &DumpField) -> String {
    match &field.value {
        DumpValue::Number(number) => number.to_string(),
        DumpValue::Time(0) => "0".to_owned(),
        DumpValue::Time(unix_ms) => time::format(*unix_ms),
        DumpValue::Text(value) => text::escaped(value.as_bytes()),
        DumpValue::Properties(pairs) => {
            let pairs: Vec<_> = pairs
                .iter()
                .map(|(name, value)| text::escaped(format!("{name}={value}").as_bytes()))
                .collect();
            pairs.join(", ")
        }
        _ => format_bytes(&item.bytes[field.range.clone()]),
    }
}

fn format_bytes(bytes: &[u8]) -> String {
    if bytes.len() <= MAX_VALUE_BYTES {
        format!("\"{}\"", text::escaped(bytes))
    } else if is_all_zeros(bytes) {
        format!("{} zeros", bytes.len())
    } else {
        format!("\"{}\"…", text::escaped(&bytes[..MAX_VALUE_BYTES]))
    }
}

fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

fn print_fields(item: &DumpItem, out: &mut Output) -> io::Result<()> {
    if let [
        DumpField {
            name: "content",
            value: DumpValue::Text(content),
            ..
        },
    ] = &item.fields[..]
    {
        // The item is a whole text file.
        for line in content.lines() {
            out.line(line.replace('\t', "  "))?;
        }
    } else if item.fields.len() <= MAX_FIELDS_PER_LINE {
        let fields: Vec<_> = item
            .fields
            .iter()
            .map(|field| format!("{} {}", field.name, format_value(item, field)))
            .collect();
        out.line(format!("{}: {}", title(item), fields.join(", ")))?;
    } else {
        out.line(title(item))?;
        for field in &item.fields {
            out.line(format!("  {:<28}{}", field.name, format_value(item, field)).trim_end())?;
        }
    }
    if let Some(fault) = &item.fault {
        out.line(format!("  BAD at byte {}: {}", fault.file_offset, fault.reason))?;
    }
    Ok(())
}

/// Prints each field's bytes beside its value, then the bytes after the last field, and points at the fault.
fn print_hex(item: &DumpItem, out: &mut Output) -> io::Result<()> {
    out.line(title(item))?;
    let mut unprinted_fault = item.fault.as_ref();
    for field in &item.fields {
        let label = format!("{:<17} {}", field.name, format_value(item, field));
        print_hex_rows(item, field.range.clone(), &label, &mut unprinted_fault, out)?;
    }
    let decoded_end = item.fields.iter().map(|field| field.range.end).max().unwrap_or(0);
    if decoded_end < item.bytes.len() {
        print_hex_rows(item, decoded_end..item.bytes.len(), "", &mut unprinted_fault, out)?;
    }
    // A fault that lies in none of the rows gets a line of its own.
    if let Some(DumpFault {
        file_offset, reason, ..
    }) = unprinted_fault
    {
        out.line(format!("  {file_offset:08x}  ^^ BAD at byte {file_offset}: {reason}"))?;
    }
    Ok(())
}

/// Prints `range` of the item's bytes, with `label` beside the first row. If `unprinted_fault` lies in the range,
/// it is taken and marked under its byte.
fn print_hex_rows(
    item: &DumpItem,
    range: Range<usize>,
    label: &str,
    unprinted_fault: &mut Option<&DumpFault>,
    out: &mut Output,
) -> io::Result<()> {
    if range.is_empty() {
        // A value that is computed from other fields has no bytes.
        return out.line(format!("{:HEX_LABEL_COLUMN$}{label}", "").trim_end());
    }
    let index_in_item = |fault: &DumpFault| (fault.file_offset - item.file_offset) as usize;
    let max_rows = if is_all_zeros(&item.bytes[range.clone()]) {
        1
    } else {
        MAX_HEX_ROWS
    };
    let mut previous_row_shown = true;
    for (row_number, row_start) in range.clone().step_by(HEX_ROW_BYTES).enumerate() {
        let row = row_start..range.end.min(row_start + HEX_ROW_BYTES);
        let fault = unprinted_fault.take_if(|fault| row.contains(&index_in_item(fault)));
        let is_shown = row_number < max_rows || fault.is_some();
        if is_shown {
            let position = item.file_offset + row_start as u64;
            let hex: Vec<_> = item.bytes[row].iter().map(|byte| format!("{byte:02x}")).collect();
            let row_label = if row_number == 0 { label } else { "" };
            out.line(format!("  {position:08x}  {:<HEX_BYTES_WIDTH$}  {row_label}", hex.join(" ")).trim_end())?;
        } else if previous_row_shown {
            out.line("  …")?;
        }
        previous_row_shown = is_shown;
        if let Some(fault) = fault {
            let indent = HEX_BYTES_COLUMN + 3 * (index_in_item(fault) - row_start);
            out.line(format!(
                "{:indent$}^^ BAD at byte {}: {}",
                "", fault.file_offset, fault.reason
            ))?;
        }
    }
    Ok(())
}

fn item_json(item: &DumpItem, kind: &str) -> Value {
    json!({
        "kind": kind,
        "item": item.name,
        "number": item.number,
        "position": item.file_offset,
        "fields": item.fields.iter().map(|field| field_json(item, field)).collect::<Vec<_>>(),
        "fault": item.fault.as_ref().map(|fault| json!({"position": fault.file_offset, "reason": fault.reason})),
    })
}

fn field_json(item: &DumpItem, field: &DumpField) -> Value {
    let value = match &field.value {
        DumpValue::Number(number) | DumpValue::Time(number) => json!(number),
        DumpValue::Text(text) => json!(text),
        DumpValue::Properties(pairs) => pairs
            .iter()
            .map(|(name, value)| (name.clone(), json!(value)))
            .collect::<Map<_, _>>()
            .into(),
        _ => json!(BASE64_STANDARD.encode(&item.bytes[field.range.clone()])),
    };
    json!({
        "name": field.name,
        "position": item.file_offset + field.range.start as u64,
        "size": field.range.len(),
        "value": value,
    })
}
