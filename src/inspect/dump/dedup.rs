//! Dumps the deduplication journal, row by row.

use super::decoder::Decoder;
use super::item::{DumpItem, DumpValue};
use super::{Dump, Visit};
use crate::error::Result;
use crate::format::dedup::{ROW_LEN, Row};

/// Visits the rows from the number `from` on.
pub(super) fn visit_items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    for number in from..dump.len.div_ceil(ROW_LEN as u64) {
        if visit(read_row(dump, number)?).is_break() {
            break;
        }
    }
    Ok(())
}

fn read_row(dump: &Dump, number: u64) -> Result<DumpItem> {
    let position = number * ROW_LEN as u64;
    let bytes = dump.file.read_vec(position, ROW_LEN)?;
    let row = Row::decode(&bytes);
    let mut decoder = Decoder::new("row", Some(number), position, bytes);
    decoder.hex("id_hash", 16);
    decoder.number("log_offset", 8);
    decoder.number("queue_offset", 8);
    decoder.store_time("store_timestamp");
    decoder.number("size", 4);
    let ip_version_at = decoder.at();
    let ip_version = decoder.number("ip_version", 2);
    if !decoder.is_incomplete() && !matches!(ip_version, 4 | 6) {
        decoder.fault(
            ip_version_at,
            "no put has this row; the checkpoint's dedup_length says how much counts",
        );
    }
    decoder.field("store_ip", 16, |_| {
        row.map_or(DumpValue::Bytes, |row| DumpValue::Text(row.store_host.ip().to_string()))
    });
    decoder.number("store_port", 2);
    Ok(decoder.finish())
}
