//! The files that are read whole: checkpoints, the queue table, and those in two sealed copies.

use super::item::{Decoder, DumpItem, DumpValue, number};
use super::{Dump, FileKind};
use crate::error::{Error, Result};
use crate::format::checkpoint::SLOT_LEN;
use crate::format::{loose_json, sealed};

const MAX_BYTES: u64 = 256 << 20;

pub(super) fn items(dump: &Dump) -> Result<Vec<DumpItem>> {
    if dump.len > MAX_BYTES {
        return Err(Error::TooLarge {
            what: "file",
            size: dump.len,
            limit: MAX_BYTES,
            limit_name: "for one of this kind",
        });
    }
    let bytes = dump.file.read_vec(0, dump.len as usize)?;
    Ok(match dump.kind {
        FileKind::RocketMqCheckpoint => vec![rocketmq_checkpoint(bytes)],
        FileKind::Checkpoint => (0..2).map(|slot| checkpoint_slot(slot, &bytes)).collect(),
        FileKind::QueueTable => queue_table(&bytes),
        FileKind::Text => {
            vec![text(bytes, dump.file.path().file_name().unwrap_or_default().to_string_lossy().contains(".json"))]
        }
        kind => (0..2).map(|copy| sealed_copy(kind, copy, &bytes)).collect(),
    })
}

fn rocketmq_checkpoint(bytes: Vec<u8>) -> DumpItem {
    let mut decoder = Decoder::new("checkpoint", None, 0, bytes);
    ["log_time", "queue_time", "index_time"].into_iter().for_each(|name| decoder.store_time(name));
    ["master_flushed_offset", "confirm_offset"].into_iter().for_each(|name| _ = decoder.number(name, 8));
    decoder.finish()
}

/// After the magic, version and token: each field's name and length, or 0 for a time.
#[rustfmt::skip]
const CHECKPOINT_FIELDS: [(&str, usize); 31] = [
    ("sequence", 8), ("clean", 1), ("untrimmed", 1), ("index_enabled", 1), ("has_last_record", 1),
    ("log_file_size", 8), ("queue_file_size", 8), ("index_slots", 4), ("index_entries", 4),
    ("log_start", 8), ("log_mark", 8), ("last_record_offset", 8), ("last_record_time", 0), ("crc_from", 8),
    ("sync_group_cap", 8), ("queue_mark", 8), ("table_file", 1), ("table_length", 8), ("table_crc", 4),
    ("index_mark", 8), ("first_index_file", 8), ("last_index_file", 8), ("index_begin_time", 0), ("index_end_time", 0),
    ("index_begin_offset", 8), ("index_end_offset", 8), ("index_used_slots", 4), ("index_count", 4),
    ("full_index_files_crc", 4), ("hook_mark", 8), ("has_removals", 1),
];

fn checkpoint_slot(slot: usize, file: &[u8]) -> DumpItem {
    let start = file.len().min(slot * SLOT_LEN);
    let mut decoder =
        Decoder::new("slot", Some(slot as u64), start as u64, &file[start..file.len().min(start + SLOT_LEN)]);
    decoder.head();
    decoder.text("token", 4);
    for (name, len) in CHECKPOINT_FIELDS {
        match len {
            0 => _ = decoder.time(name),
            _ if name.ends_with("_crc") => decoder.hex(name, len),
            _ => _ = decoder.number(name, len),
        }
    }
    decoder.field("padding", (SLOT_LEN - 4).saturating_sub(decoder.at), |_| DumpValue::Bytes);
    closing_crc(decoder)
}

fn closing_crc(mut decoder: Decoder) -> DumpItem {
    let at = decoder.at;
    decoder.hex("crc", 4);
    if !decoder.is_cut_short {
        decoder.check_crc(0..at, number(&decoder.item.bytes[at..at + 4]) as u32, u32::MAX, at);
    }
    decoder.finish()
}

fn topic(decoder: &mut Decoder) {
    let len = decoder.number("topic_length", 1);
    decoder.text("topic", len as usize);
}

fn queue_table(file: &[u8]) -> Vec<DumpItem> {
    let (mut rows, mut start) = (Vec::new(), 0);
    while let Some(&topic_len) = file.get(start) {
        let end = file.len().min(start + crate::format::queue_table::ROW_OVERHEAD + usize::from(topic_len));
        let mut decoder = Decoder::new("row", Some(rows.len() as u64), start as u64, &file[start..end]);
        topic(&mut decoder);
        decoder.number("queue_id", 4);
        let (at, first, end_offset) = (decoder.at, decoder.number("first", 8), decoder.number("end", 8));
        if !decoder.is_cut_short && (topic_len == 0 || first > end_offset) {
            decoder.fault(
                if topic_len == 0 { 0 } else { at },
                "no queue has this row; the checkpoint's table_length says how much counts",
            );
        }
        rows.push(decoder.finish());
        start = end;
    }
    rows
}

fn sealed_copy(kind: FileKind, copy: usize, file: &[u8]) -> DumpItem {
    let (start, end) = (copy * (file.len() / 2), (copy + 1) * file.len() / 2);
    let mut decoder = Decoder::new("copy", Some(copy as u64), start as u64, &file[start..end]);
    let content_end = (end - start).saturating_sub(4).max(sealed::HEAD_LEN);
    decoder.head();
    if kind == FileKind::BackupOrigin {
        decoder.number("copied_to", 8);
        decoder.text("token", 4);
    } else if kind == FileKind::Manifest {
        ["start", "end", "log_end", "clean_end"].into_iter().for_each(|name| _ = decoder.number(name, 8));
        for _ in 0..decoder.number("tombstone_times", 1) {
            decoder.number("tombstones_below", 8);
            decoder.time("applied_at");
        }
    }
    while decoder.at < content_end && !decoder.is_cut_short {
        if kind == FileKind::Manifest {
            let fields = [("segment", 8), ("segment_end", 8), ("records", 8), ("records_end", 4), ("blocks", 4)];
            fields.into_iter().for_each(|(name, len)| _ = decoder.number(name, len));
            decoder.hex("blocks_crc", 4);
        } else {
            topic(&mut decoder);
            ["floor", "deleted_at"].into_iter().for_each(|name| _ = decoder.number(name, 8));
        }
    }
    (decoder.at, decoder.is_cut_short) = (content_end, false);
    closing_crc(decoder)
}

fn text(bytes: Vec<u8>, is_named_json: bool) -> DumpItem {
    let fault =
        (is_named_json || bytes.trim_ascii().starts_with(b"{")).then(|| loose_json::parse(&bytes).err()).flatten();
    let mut decoder = Decoder::new("text", None, 0, bytes);
    decoder.text("content", decoder.item.bytes.len());
    fault.into_iter().for_each(|cause| decoder.fault(0, format!("it is not JSON: {cause}")));
    decoder.finish()
}
