//! Dumps the files that are read whole: the checkpoints, the queue table, the sealed files and the text files.

use super::decoder::{Decoder, read_int};
use super::item::{DumpItem, DumpValue};
use super::{Dump, FileKind, Visit};
use crate::error::{Error, Result};
use crate::format::checkpoint::SLOT_LEN;
use crate::format::queue_table::ROW_OVERHEAD;
use crate::format::{holds, loose_json, sealed};

const MAX_FILE_LEN: u64 = 256 << 20;
/// The length of the CRC that ends a checkpoint slot, or a copy in a sealed file.
const CRC_LEN: usize = 4;

pub(super) fn visit_items(dump: &Dump, visit: Visit<'_>) -> Result<()> {
    for item in read_items(dump)? {
        if visit(item).is_break() {
            break;
        }
    }
    Ok(())
}

fn read_items(dump: &Dump) -> Result<Vec<DumpItem>> {
    if dump.len > MAX_FILE_LEN {
        return Err(Error::TooLarge {
            what: "file",
            size: dump.len,
            limit: MAX_FILE_LEN,
            limit_name: "for one of this kind",
        });
    }
    let bytes = dump.file.read_vec(0, dump.len as usize)?;
    Ok(match dump.kind {
        FileKind::RocketMqCheckpoint => vec![decode_rocketmq_checkpoint(bytes)],
        FileKind::Checkpoint => (0..2).map(|slot| decode_checkpoint_slot(slot, &bytes)).collect(),
        FileKind::QueueTable => decode_queue_table(&bytes),
        FileKind::Text => {
            let name = dump.file.path().file_name().unwrap_or_default().to_string_lossy();
            vec![decode_text(&name, bytes)]
        }
        kind => (0..2).map(|copy| decode_sealed_copy(kind, copy, &bytes)).collect(),
    })
}

fn decode_rocketmq_checkpoint(bytes: Vec<u8>) -> DumpItem {
    let mut decoder = Decoder::new("checkpoint", None, 0, bytes);
    decoder.store_time("log_time");
    decoder.store_time("queue_time");
    decoder.store_time("index_time");
    decoder.number("master_flushed_offset", 8);
    decoder.number("confirm_offset", 8);
    decoder.finish()
}

/// Decodes checkpoint slot 0 or 1 of `mqstore.checkpoint`.
fn decode_checkpoint_slot(slot: usize, file: &[u8]) -> DumpItem {
    let start = file.len().min(slot * SLOT_LEN);
    let end = file.len().min(start + SLOT_LEN);
    let mut decoder = Decoder::new("slot", Some(slot as u64), start as u64, &file[start..end]);
    let version = decoder.magic_and_version();
    decoder.text("token", 4);
    decoder.number("sequence", 8);
    decoder.number("clean", 1);
    decoder.number("untrimmed", 1);
    decoder.number("index_enabled", 1);
    decoder.number("has_last_record", 1);
    decoder.number("log_file_size", 8);
    decoder.number("queue_file_size", 8);
    decoder.number("index_slots", 4);
    decoder.number("index_entries", 4);

    decoder.number("log_start", 8);
    decoder.number("log_mark", 8);
    decoder.number("last_record_offset", 8);
    decoder.time("last_record_time");
    decoder.number("crc_from", 8);
    decoder.number("sync_group_cap", 8);

    decoder.number("queue_mark", 8);
    decoder.number("table_file", 1);
    decoder.number("table_length", 8);
    decoder.hex("table_crc", 4);

    decoder.number("index_mark", 8);
    decoder.number("first_index_file", 8);
    decoder.number("last_index_file", 8);
    decoder.time("index_begin_time");
    decoder.time("index_end_time");
    decoder.number("index_begin_offset", 8);
    decoder.number("index_end_offset", 8);
    decoder.number("index_used_slots", 4);
    decoder.number("index_count", 4);
    decoder.hex("full_index_files_crc", 4);

    decoder.number("hook_mark", 8);
    decoder.number("has_removals", 1);
    if version != 1 {
        decoder.number("metadata_mark", 8);
        decoder.number("owns_log", 1);
        decoder.number("dedup_mark", 8);
        decoder.number("dedup_file", 1);
        decoder.number("dedup_length", 8);
        decoder.hex("dedup_crc", 4);
        decoder.number("dedup_window_ms", 8);
    }
    let padding_len = (SLOT_LEN - CRC_LEN).saturating_sub(decoder.at());
    decoder.field("padding", padding_len, |_| DumpValue::Bytes);
    finish_with_crc(decoder)
}

/// Decodes the CRC that ends an item, and checks it against all the bytes before it.
fn finish_with_crc(mut decoder: Decoder) -> DumpItem {
    let crc_at = decoder.at();
    decoder.hex("crc", CRC_LEN);
    if !decoder.is_incomplete() {
        let stated = read_int(&decoder.bytes()[crc_at..crc_at + CRC_LEN]) as u32;
        decoder.check_crc(0..crc_at, stated, u32::MAX, crc_at);
    }
    decoder.finish()
}

fn decode_topic(decoder: &mut Decoder) {
    let len = decoder.number("topic_length", 1);
    decoder.text("topic", len as usize);
}

fn decode_queue_table(file: &[u8]) -> Vec<DumpItem> {
    const BAD_ROW: &str = "no queue has this row; the checkpoint's table_length says how much counts";
    let mut rows = Vec::new();
    let mut row_start = 0;
    while let Some(&topic_len) = file.get(row_start) {
        let row_end = file.len().min(row_start + ROW_OVERHEAD + usize::from(topic_len));
        let mut decoder = Decoder::new(
            "row",
            Some(rows.len() as u64),
            row_start as u64,
            &file[row_start..row_end],
        );
        decode_topic(&mut decoder);
        decoder.number("queue_id", 4);
        let first_at = decoder.at();
        let first = decoder.number("first", 8);
        let end = decoder.number("end", 8);
        if !decoder.is_incomplete() {
            if topic_len == 0 {
                decoder.fault(0, BAD_ROW);
            } else if first > end {
                decoder.fault(first_at, BAD_ROW);
            }
        }
        rows.push(decoder.finish());
        row_start = row_end;
    }
    rows
}

/// Decodes copy 0 or 1 of a sealed file: a backup's origin, a manifest, the holds, or the removals.
fn decode_sealed_copy(kind: FileKind, copy: usize, file: &[u8]) -> DumpItem {
    let start = copy * (file.len() / 2);
    let end = (copy + 1) * file.len() / 2;
    let content_end = (end - start).saturating_sub(CRC_LEN).max(sealed::HEAD_LEN);
    let mut decoder = Decoder::new("copy", Some(copy as u64), start as u64, &file[start..end]);
    decoder.magic_and_version();
    match kind {
        FileKind::BackupOrigin => decode_backup_origin(&mut decoder),
        FileKind::Manifest => decode_manifest_header(&mut decoder),
        _ => {}
    }
    while decoder.at() < content_end && !decoder.is_incomplete() {
        match kind {
            FileKind::Manifest => decode_manifest_segment(&mut decoder),
            FileKind::Holds => decode_hold_row(&mut decoder),
            _ => decode_removal(&mut decoder),
        }
    }
    // A damaged length may have led the decoder anywhere, but the CRC is always at the end of the copy.
    decoder.resume_at(content_end);
    finish_with_crc(decoder)
}

fn decode_backup_origin(decoder: &mut Decoder) {
    decoder.number("copied_to", 8);
    decoder.text("token", 4);
}

/// Decodes the fields of a manifest that come before its segments.
fn decode_manifest_header(decoder: &mut Decoder) {
    decoder.number("start", 8);
    decoder.number("end", 8);
    decoder.number("log_end", 8);
    decoder.number("clean_end", 8);
    let tombstone_count = decoder.number("tombstone_times", 1);
    for _ in 0..tombstone_count {
        decoder.number("tombstones_below", 8);
        decoder.time("applied_at");
    }
}

fn decode_manifest_segment(decoder: &mut Decoder) {
    decoder.number("segment", 8);
    decoder.number("segment_end", 8);
    decoder.number("records", 8);
    decoder.number("records_end", 4);
    decoder.number("blocks", 4);
    decoder.hex("blocks_crc", 4);
}

fn decode_hold_row(decoder: &mut Decoder) {
    let kind = decoder.number("kind", 1) as u8;
    let name_len = decoder.number("name_length", 1);
    decoder.text("name", name_len as usize);
    match kind {
        holds::GROUP_HOLD => {
            let group_len = decoder.number("group_length", 1);
            decoder.text("group", group_len as usize);
        }
        holds::HOOK => _ = decoder.number("hook_position", 8),
        holds::RETENTION => _ = decoder.number("retention_ms", 8),
        _ => _ = decoder.number("held_from", 8),
    }
}

fn decode_removal(decoder: &mut Decoder) {
    decode_topic(decoder);
    decoder.number("floor", 8);
    decoder.number("deleted_at", 8);
}

/// Makes one item of a text file. A file that is JSON by its name or its first character must parse as JSON.
fn decode_text(file_name: &str, bytes: Vec<u8>) -> DumpItem {
    let should_be_json = file_name.contains(".json") || bytes.trim_ascii().starts_with(b"{");
    let len = bytes.len();
    let mut decoder = Decoder::new("text", None, 0, bytes);
    decoder.text("content", len);
    if should_be_json && let Err(cause) = loose_json::parse(decoder.bytes()) {
        decoder.fault(0, format!("it is not JSON: {cause}"));
    }
    decoder.finish()
}
