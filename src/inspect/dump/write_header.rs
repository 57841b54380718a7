//! Dumps what a write header says: how far its write reaches, and its changes to topics, groups and offsets.

use super::decoder::Decoder;
use super::item::DumpValue;
use crate::format::atomic_write::WriteHeader;
use crate::format::changes::{Change, TableId};
use crate::format::record::Record;

/// Adds the fields that are derived from the body of `record`, if that is a write header.
pub(super) fn add_fields(decoder: &mut Decoder, record: &Record<'_>) {
    let Some(header) = WriteHeader::of(record) else { return };
    decoder.derived("write_members", DumpValue::Number(header.member_count() as i64));
    decoder.derived("write_end", DumpValue::Number(header.end as i64));
    for change in Change::decode_all(header.changes) {
        decoder.derived("change", DumpValue::Text(describe(change)));
    }
}

fn describe(change: Change<'_>) -> String {
    let table = match change.table() {
        TableId::Topics => "topics",
        TableId::Groups => "groups",
        TableId::Offsets => "offsets",
    };
    let action = match change {
        Change::Put { key, json, .. } => format!("put {key} {}", String::from_utf8_lossy(json)),
        Change::Remove { key, .. } => format!("remove {key}"),
        Change::RemoveBetween { after, before, .. } => match (after, before) {
            (Some(after), Some(before)) => format!("remove all between {after} and {before}"),
            (Some(after), None) => format!("remove all after {after}"),
            (None, Some(before)) => format!("remove all before {before}"),
            (None, None) => "remove all".to_owned(),
        },
        Change::Commit { key, queue_id, offset } => format!("commit {key}, queue {queue_id}, offset {offset}"),
    };
    format!("{table}: {action}")
}
