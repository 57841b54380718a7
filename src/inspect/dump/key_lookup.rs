//! Dumps a compacted queue's key lookup: its head, its buckets and its entries.

use super::decoder::{Decoder, first_difference, read_int};
use super::item::DumpItem;
use super::{Dump, Visit};
use crate::error::Result;
use crate::format::key_lookup::{BUCKET_LEN, ENTRY_LEN, HEAD_LEN, Head, MAGIC_AND_VERSION, crc_salt};

/// Visits the head and the buckets if `from` is 0, and the entries from the number `from` on.
/// Only the head says where the entries start, so a damaged head ends the dump.
pub(super) fn visit_items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let head_bytes = dump.file.read_vec(0, HEAD_LEN)?;
    let Some(head) = Head::decode(&head_bytes) else {
        _ = visit(decode_head(head_bytes));
        return Ok(());
    };
    if from == 0 && visit(decode_head(head_bytes)).is_break() {
        return Ok(());
    }
    let bucket_count = if from == 0 { head.buckets() } else { 0 };
    let buckets = (0..bucket_count).map(|number| read_bucket(dump, number, head.bucket_position(number)));
    let entries = (from..head.entries).map(|number| read_entry(dump, number, head.entry_position(number)));
    for item in buckets.chain(entries) {
        let item = item?;
        let is_past_end = item.bytes.len() < BUCKET_LEN;
        if visit(item).is_break() || is_past_end {
            break;
        }
    }
    Ok(())
}

fn decode_head(bytes: Vec<u8>) -> DumpItem {
    let mut decoder = Decoder::new("head", None, 0, bytes);
    decoder.magic_and_version();
    if !decoder.is_incomplete() && !decoder.bytes().starts_with(&MAGIC_AND_VERSION) {
        let at = first_difference(decoder.bytes(), &MAGIC_AND_VERSION);
        decoder.fault(at, "no key lookup of this release starts like this");
    }
    decoder.hex("queue_hash", 8);
    for name in ["start", "end", "log_end", "records", "entries"] {
        decoder.number(name, 8);
    }
    finish_with_crc(decoder, 0)
}

fn read_bucket(dump: &Dump, number: u64, position: u64) -> Result<DumpItem> {
    let bytes = dump.file.read_vec(position, BUCKET_LEN)?;
    let mut decoder = Decoder::new("bucket", Some(number), position, bytes);
    decoder.number("first_entry", 8);
    decoder.number("end_entry", 8);
    Ok(finish_with_crc(decoder, position))
}

fn read_entry(dump: &Dump, number: u64, position: u64) -> Result<DumpItem> {
    let bytes = dump.file.read_vec(position, ENTRY_LEN)?;
    let mut decoder = Decoder::new("entry", Some(number), position, bytes);
    decoder.hex("key_hash", 8);
    decoder.number("log_offset", 8);
    decoder.number("queue_offset", 8);
    Ok(finish_with_crc(decoder, position))
}

/// Decodes and checks the CRC that ends the item at the file position `position`.
fn finish_with_crc(mut decoder: Decoder, position: u64) -> DumpItem {
    let crc_at = decoder.at();
    decoder.hex("crc", 4);
    if !decoder.is_incomplete() {
        let stated = read_int(&decoder.bytes()[crc_at..decoder.at()]) as u32;
        decoder.check_crc(0..crc_at, stated ^ crc_salt(position), u32::MAX, crc_at);
    }
    decoder.finish()
}
