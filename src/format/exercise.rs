//! A way in to the decoders for fuzzers.

use std::hint::black_box;

use super::checkpoint::{Checkpoint, JavaCheckpoint, SLOT_LEN};
use super::hash::JavaHash;
use super::record::{self, Record};
use super::{index, queue_entry, queue_table};

/// Runs every decoder over `bytes`. Returns how many of those that can refuse took them.
pub fn decode_everything(bytes: &[u8]) -> usize {
    let mut taken = 0;
    let own_offset = u64::from_be_bytes(super::field(bytes, 28));
    taken += usize::from(record::peek(bytes, own_offset, bytes.len() as u64 + 8).is_ok());
    if let Ok(record) = Record::parse(bytes) {
        taken += 1 + usize::from(record.verify(false).is_ok());
        black_box((super::control::Control::of(&record).is_some(), record.decompressed_body(1 << 16).is_ok()));
        let routing = record.routing();
        routing.for_each_key(|key| _ = black_box(JavaHash::of_topic(record.topic_bytes()).key(key)));
        black_box((queue_entry::Entry::of(&record, &routing, &[1000, i64::MAX]), record.check_address().is_ok()));
        black_box((
            record.properties().count(),
            record.keys().count(),
            record.tag(),
            record.born_host(),
            record.reconsume_times(),
        ));
        black_box((record.message_id().to_string(), record.is_placeholder(), format!("{record:?}")));
    }

    // A fuzzer would never get past the checksum by itself.
    let mut slot = bytes[..bytes.len().min(SLOT_LEN - 4)].to_vec();
    slot.resize(SLOT_LEN - 4, 0);
    slot.extend(crc32fast::hash(&slot).to_be_bytes());
    taken += usize::from(matches!(Checkpoint::decode(&slot), super::checkpoint::Slot::Valid(_)));
    taken += usize::from(queue_table::decode(bytes).is_some());
    black_box((
        Checkpoint::decode(bytes),
        JavaCheckpoint::decode(bytes),
        queue_entry::Entry::decode(&super::field(bytes, 0)).end(),
    ));

    taken += usize::from(super::removals::decode(bytes).is_some());
    taken += usize::from(super::compacted::Manifest::decode(bytes).is_some());
    taken += usize::from(super::loose_json::parse(bytes).is_ok());
    black_box((super::epochs::Epochs::decode(bytes), super::backup_origin::Origin::decode(bytes)));
    black_box(super::compacted::decode_blocks(bytes));
    black_box((super::sealed::open(super::removals::MAGIC, bytes).is_ok(), super::compacted::records(bytes).count()));
    let header = index::Header::decode(&super::field(bytes, 0));
    let entry = index::Entry::decode(&super::field(bytes, index::HEADER_LEN));
    black_box((
        header.may_be_within(2, &entry, header.end_time, i64::MAX),
        index::Geometry::of_full_file(own_offset, &header),
    ));
    taken
}
