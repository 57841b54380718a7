//! Dumps an index file: its header, its entries, and the slots that are in use.

use super::decoder::{Decoder, read_int};
use super::item::DumpValue;
use super::{Dump, Visit};
use crate::error::{Error, Result};
use crate::format::index::{ENTRY_LEN, Entry, Geometry, HEADER_LEN, Header, SLOT_LEN};

/// How much of the start of the file is searched for the end of the slot table.
const MAX_SEARCHED_LEN: usize = 128 << 20;
const SLOTS_PER_READ: u32 = 1 << 18;

/// Visits the header if `from` is 0, the entries from number `from` on, and then the used slots.
pub(super) fn visit_items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let bytes = dump.file.read_vec(0, HEADER_LEN)?;
    let mut decoder = Decoder::new("header", None, 0, &bytes[..]);
    decode_header(&mut decoder);

    let header = bytes.first_chunk().map(Header::decode);
    let Some(header) = header.filter(|header| header.count > 1) else {
        check_rest_is_empty(dump, &mut decoder)?;
        if from == 0 {
            _ = visit(decoder.finish());
        }
        return Ok(());
    };
    let slots = find_slot_count(dump, &header)?;
    if let Some(slots) = slots {
        decoder.derived("slots", DumpValue::Number(slots.into()));
    }
    if from == 0 && visit(decoder.finish()).is_break() {
        return Ok(());
    }
    let Some(slots) = slots else {
        let reason = "an index file does not record it, and this one's entries do not show it";
        return Err(Error::invalid_setting("maxHashSlotNum", reason));
    };
    let geometry = Geometry {
        slots,
        entries: header.count,
    };

    let mut previous_log_offset = header.begin_offset;
    let first_number = from.clamp(1, header.count.into()) as u32;
    for number in first_number..header.count {
        let position = geometry.entry_position(number).min(dump.len);
        let bytes = dump.file.read_vec(position, ENTRY_LEN)?;
        let mut decoder = Decoder::new("entry", Some(number.into()), position, bytes);
        decode_entry(&mut decoder, number, &header, geometry, &mut previous_log_offset);
        let is_at_end_of_file = decoder.is_incomplete();
        if visit(decoder.finish()).is_break() {
            return Ok(());
        }
        if is_at_end_of_file {
            break;
        }
    }
    visit_used_slots(dump, geometry, visit)
}

fn decode_header(decoder: &mut Decoder) {
    decoder.store_time("begin_time");
    decoder.store_time("end_time");
    decoder.number("begin_offset", 8);
    decoder.number("end_offset", 8);
    decoder.number("used_slots", 4);
    decoder.number("count", 4);
}

/// Reports a fault in a header that counts no entry, unless the rest of the file has only zeros.
fn check_rest_is_empty(dump: &Dump, header_decoder: &mut Decoder) -> Result<()> {
    let after_header = HEADER_LEN as u64..dump.len.max(HEADER_LEN as u64);
    if !dump.file.nonzero_spans(after_header)?.is_empty() {
        let count_at = header_decoder.bytes().len().min(HEADER_LEN - 4);
        header_decoder.fault(
            count_at,
            "it counts no entry, but the file is not empty. A crash before the first checkpoint leaves that too",
        );
    }
    Ok(())
}

/// Decodes and checks entry `number`. `previous_log_offset` carries one entry's log offset to the next entry's check.
fn decode_entry(
    decoder: &mut Decoder,
    number: u32,
    header: &Header,
    geometry: Geometry,
    previous_log_offset: &mut u64,
) {
    let key_hash = decoder.number("key_hash", 4);
    let log_offset = decoder.number("physical_offset", 8) as u64;
    decoder.number("seconds", 4);
    let previous_entry = decoder.number("previous", 4);
    if decoder.is_incomplete() {
        return;
    }
    decoder.derived("slot", DumpValue::Number(geometry.slot_of(key_hash as u32).into()));
    if key_hash < 0 {
        decoder.fault(0, "a key's hash is never negative");
        return;
    }
    if !(*previous_log_offset..=header.end_offset).contains(&log_offset) {
        decoder.fault(4, "the offset is out of order, or outside those of the header");
    } else if !(0..i64::from(number)).contains(&previous_entry) {
        decoder.fault(16, "a chain must lead to an earlier entry");
    }
    *previous_log_offset = log_offset.min(header.end_offset);
}

fn visit_used_slots(dump: &Dump, geometry: Geometry, visit: Visit<'_>) -> Result<()> {
    for first_slot in (0..geometry.slots).step_by(SLOTS_PER_READ as usize) {
        let position = geometry.slot_position(first_slot);
        if position >= dump.len {
            break;
        }
        let slot_count = SLOTS_PER_READ.min(geometry.slots - first_slot);
        let bytes = dump.file.read_vec(position, slot_count as usize * SLOT_LEN)?;
        for (slot, raw) in (first_slot..).zip(bytes.chunks(SLOT_LEN)) {
            if read_int(raw) == 0 {
                continue;
            }
            let mut decoder = Decoder::new("slot", Some(slot.into()), geometry.slot_position(slot), raw);
            let newest = decoder.number("newest_entry", 4);
            // Slots are written before the header, so an entry beyond the header's count is fine if the file has it.
            let is_beyond_count = newest >= geometry.entries.into();
            let is_beyond_file = geometry.entry_position(newest as u32) >= dump.len;
            if newest < 0 || (is_beyond_count && is_beyond_file) {
                decoder.fault(0, "the file has no such entry");
            }
            if visit(decoder.finish()).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The file's number of slots: the configured number, the default if the file has the default length, or else a
/// number with which the entries agree with the header.
fn find_slot_count(dump: &Dump, header: &Header) -> Result<Option<u32>> {
    if let Some(slots) = dump.config.index_slots {
        return Ok(Some(slots));
    }
    if dump.len == Geometry::DEFAULT.file_len() {
        return Ok(Some(Geometry::DEFAULT.slots));
    }
    let bytes = dump.file.read_vec(0, MAX_SEARCHED_LEN.min(dump.len as usize))?;
    // The search runs downwards. Zeros and a lone used slot can pass for the first entry, but nothing after the true
    // first entry can.
    let mut best_unconfirmed = None;
    for slots in (1..(bytes.len() / SLOT_LEN) as u32).rev() {
        let geometry = Geometry {
            slots,
            entries: header.count,
        };
        if !first_entry_fits(&bytes, geometry, header) {
            continue;
        }
        match entry_at(&bytes, geometry, header.count - 1) {
            Some(last) if last.log_offset == header.end_offset => return Ok(Some(slots)),
            // The last entry is beyond the bytes that were read, so it neither confirms nor refutes this number.
            None if best_unconfirmed.is_none() => best_unconfirmed = Some(slots),
            _ => {}
        }
    }
    Ok(best_unconfirmed)
}

/// Whether, under `geometry`, entry 0 is unused, and entry 1 agrees with the header and has a slot that is in use.
fn first_entry_fits(file: &[u8], geometry: Geometry, header: &Header) -> bool {
    if entry_at(file, geometry, 0) != Some(Entry::decode(&[0; ENTRY_LEN])) {
        return false;
    }
    let Some(first) = entry_at(file, geometry, 1) else {
        return false;
    };
    if first.log_offset != header.begin_offset || first.previous != 0 || first.key_hash == 0 {
        return false;
    }
    let slot_at = geometry.slot_position(geometry.slot_of(first.key_hash)) as usize;
    read_int(&file[slot_at..slot_at + SLOT_LEN]) > 0
}

fn entry_at(file: &[u8], geometry: Geometry, number: u32) -> Option<Entry> {
    let position = geometry.entry_position(number) as usize;
    file.get(position..)?.first_chunk().map(Entry::decode)
}
