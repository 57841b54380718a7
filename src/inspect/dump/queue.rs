//! Dumps the entries of a queue file.

use super::decoder::Decoder;
use super::item::DumpValue;
use super::{Dump, Visit, is_all_zeros, number_in_name};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry};

const ENTRY_BYTES: u64 = ENTRY_LEN as u64;

/// Visits the entries from the queue offset `from` on. A `from` below the file's first queue offset counts from the
/// start of the file.
pub(super) fn visit_items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let first_queue_offset = number_in_name(&dump.file).unwrap_or(0) / ENTRY_BYTES;
    let skipped_entries = from.checked_sub(first_queue_offset).unwrap_or(from);
    let mut position = skipped_entries.saturating_mul(ENTRY_BYTES);
    let mut previous_record_end = 0;
    while position < dump.len {
        let bytes = dump.file.read_vec(position, ENTRY_LEN)?;
        let queue_offset = first_queue_offset + position / ENTRY_BYTES;
        let mut decoder = Decoder::new("entry", Some(queue_offset), position, &bytes[..]);
        if is_all_zeros(&bytes) {
            position = decode_zeros(dump, &mut decoder, position)?;
        } else {
            decode_entry(&mut decoder, &mut previous_record_end);
            position += ENTRY_BYTES;
        }
        if visit(decoder.finish()).is_break() {
            break;
        }
    }
    Ok(())
}

/// Makes one item of the unwritten entries from `position` on. Returns the file position at which they end.
fn decode_zeros(dump: &Dump, decoder: &mut Decoder, position: u64) -> Result<u64> {
    let first_nonzero = dump
        .file
        .nonzero_spans(position..dump.len)?
        .first()
        .map(|span| span.start);
    let end = first_nonzero.map_or(dump.len, |at| at - at % ENTRY_BYTES);
    decoder.set_name("zeros");
    decoder.derived("length", DumpValue::Number((end - position) as i64));
    if let Some(first_nonzero) = first_nonzero {
        decoder.fault(
            0,
            format!("the queue seems to end here, but the file has more at byte {first_nonzero}"),
        );
    }
    Ok(end)
}

/// Decodes and checks one entry. `previous_record_end` is the log offset at which the record of the last plausible
/// entry ends, and is updated if this entry is plausible.
fn decode_entry(decoder: &mut Decoder, previous_record_end: &mut u64) {
    decoder.number("physical_offset", 8);
    decoder.number("size", 4);
    decoder.number("tag_code", 8);
    let Some(entry) = decoder.bytes().first_chunk().map(Entry::decode) else {
        return;
    };
    if entry == Entry::FILLER {
        decoder.set_name("filler");
    } else if entry.log_offset >= (1 << 56) {
        decoder.fault(0, "no log is this long");
    } else if !entry.is_present() {
        decoder.fault(8, "no record has this size");
    } else {
        if entry.log_offset < *previous_record_end {
            decoder.fault(
                0,
                "it starts before the record of the entry before it ends; one of the two is wrong",
            );
        }
        *previous_record_end = entry.end();
    }
}
