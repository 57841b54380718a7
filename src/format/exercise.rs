//! The entry point through which fuzzers reach the decoders.

use std::hint::black_box;

use super::atomic_write::WriteTracker;
use super::changes::Change;
use super::checkpoint::{Checkpoint, CheckpointSlot, JavaCheckpoint, SLOT_LEN};
use super::control::Control;
use super::hash::JavaHash;
use super::record::{self, HEAD_LEN, Record};
use super::{
    backup_origin, compacted, dedup, epochs, field, holds, index, key_lookup, loose_json, queue_entry, queue_table,
    removals, sealed,
};

/// Runs every decoder over `bytes`. Returns how many of the main validating decoders accepted them.
pub fn decode_everything(bytes: &[u8]) -> usize {
    let accepted = decode_as_record(bytes) + decode_as_checkpoint(bytes) + decode_as_other_files(bytes);
    decode_as_index(bytes);
    accepted
}

fn decode_as_record(bytes: &[u8]) -> usize {
    let frame = record::peek(bytes, record::stated_log_offset(bytes), (bytes.len() + HEAD_LEN) as u64);
    let mut accepted = usize::from(frame.is_ok());
    if let Ok(record) = Record::parse(bytes) {
        accepted += 1;
        accepted += usize::from(record.verify(false).is_ok());
        call_accessors(&record);
    }
    accepted
}

fn call_accessors(record: &Record<'_>) {
    black_box(Control::of(record));
    black_box(record.dedup_id());
    black_box(WriteTracker::default().observe(record).is_some());
    black_box(record.decompressed_body(1 << 16).is_ok());
    let routing = record.routing();
    routing.for_each_key(|key| {
        black_box(JavaHash::of_topic(record.topic_bytes()).key(key));
    });
    black_box(queue_entry::Entry::of(record, &routing, &[1000, i64::MAX]));
    black_box(record.check_topic_and_queue().is_ok());
    black_box(record.properties().count());
    black_box(record.keys().count());
    black_box(record.tag());
    black_box(record.born_host());
    black_box(record.reconsume_times());
    black_box(record.message_id().to_string());
    black_box(record.is_placeholder());
    black_box(format!("{record:?}"));
}

fn decode_as_checkpoint(bytes: &[u8]) -> usize {
    black_box(Checkpoint::decode(bytes));
    black_box(JavaCheckpoint::decode(bytes));

    // A fuzzer would never get past the checksum by itself, so the input is also tried with a valid one.
    let mut slot = bytes[..bytes.len().min(SLOT_LEN - 4)].to_vec();
    slot.resize(SLOT_LEN - 4, 0);
    slot.extend(crc32fast::hash(&slot).to_be_bytes());
    usize::from(matches!(Checkpoint::decode(&slot), CheckpointSlot::Valid(_)))
}

fn decode_as_other_files(bytes: &[u8]) -> usize {
    black_box(Change::decode_all(bytes).count());
    black_box(dedup::Row::decode(bytes));
    black_box(queue_entry::Entry::decode(&field(bytes, 0)).end());
    black_box(epochs::Epochs::decode(bytes));
    black_box(backup_origin::Origin::decode(bytes));
    black_box(sealed::open(removals::MAGIC, bytes).is_ok());
    black_box(holds::HoldRows::decode(bytes));
    black_box(compacted::decode_blocks(bytes));
    black_box(key_lookup::Head::decode(bytes).map(|head| head.file_len()));
    black_box(key_lookup::decode_bucket(0, bytes));
    black_box(key_lookup::Entry::decode(0, bytes));
    black_box(compacted::records(bytes).count());

    usize::from(queue_table::decode(bytes).is_some())
        + usize::from(removals::decode(bytes).is_some())
        + usize::from(compacted::Manifest::decode(bytes).is_some())
        + usize::from(loose_json::parse(bytes).is_ok())
}

fn decode_as_index(bytes: &[u8]) {
    let header = index::Header::decode(&field(bytes, 0));
    let entry = index::Entry::decode(&field(bytes, index::HEADER_LEN));
    black_box(header.may_be_within(2, &entry, header.end_time, i64::MAX));
    // Any eight bytes of the input will do as a file length.
    let file_len = u64::from_be_bytes(field(bytes, 28));
    black_box(index::Geometry::of_full_file(file_len, &header));
}
