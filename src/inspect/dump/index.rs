//! An index file: its header, its entries, and the slots that are in use.

use super::item::{Decoder, DumpValue, number};
use super::{Dump, Visit};
use crate::error::{Error, Result};
use crate::format::index::{ENTRY_LEN, Entry, Geometry, HEADER_LEN, Header, SLOT_LEN};

/// The end of the slots is looked for in this much of the file.
const MAX_SEARCHED: usize = 128 << 20;

pub(super) fn items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let bytes = dump.file.read_vec(0, HEADER_LEN)?;
    let mut decoder = Decoder::new("header", None, 0, &bytes[..]);
    decoder.store_time("begin_time");
    decoder.store_time("end_time");
    decoder.number("begin_offset", 8);
    decoder.number("end_offset", 8);
    decoder.number("used_slots", 4);
    decoder.number("count", 4);
    let header = bytes.first_chunk().map(Header::decode).filter(|header| header.count > 1);
    if header.is_none() && !dump.file.nonzero_spans(HEADER_LEN as u64..dump.len.max(HEADER_LEN as u64))?.is_empty() {
        decoder.fault(
            bytes.len().min(HEADER_LEN - 4),
            "it counts no entry, but the file is not empty. A crash before the first checkpoint leaves that too",
        );
    }
    let slots = header.as_ref().map(|header| slots_of(dump, header)).transpose()?.flatten();
    slots.into_iter().for_each(|slots| decoder.derived("slots", DumpValue::Number(slots.into())));
    let (true, Some(header)) = (from > 0 || visit(decoder.finish()).is_continue(), header) else { return Ok(()) };
    let unknown = || {
        Error::invalid_setting(
            "maxHashSlotNum",
            "an index file does not record it, and this one's entries do not show it",
        )
    };
    let geometry = Geometry { slots: slots.ok_or_else(unknown)?, entries: header.count };

    let mut last_offset = header.begin_offset;
    for number in from.clamp(1, header.count.into()) as u32..header.count {
        let position = geometry.entry_position(number).min(dump.len);
        let mut decoder =
            Decoder::new("entry", Some(number.into()), position, dump.file.read_vec(position, ENTRY_LEN)?);
        let key_hash = decoder.number("key_hash", 4);
        let log_offset = decoder.number("physical_offset", 8) as u64;
        decoder.number("seconds", 4);
        let previous = decoder.number("previous", 4);
        let is_cut_short = decoder.is_cut_short;
        if !is_cut_short {
            decoder.derived("slot", DumpValue::Number(geometry.slot_of(key_hash as u32).into()));
            if key_hash < 0 {
                decoder.fault(0, "a key's hash is never negative");
            } else if log_offset < std::mem::replace(&mut last_offset, log_offset.min(header.end_offset))
                || log_offset > header.end_offset
            {
                decoder.fault(4, "the offset is out of order, or outside those of the header");
            } else if !(0..i64::from(number)).contains(&previous) {
                decoder.fault(16, "a chain must lead to an earlier entry");
            }
        }
        if visit(decoder.finish()).is_break() {
            return Ok(());
        }
        if is_cut_short {
            break;
        }
    }
    used_slots(dump, geometry, visit)
}

fn used_slots(dump: &Dump, geometry: Geometry, visit: Visit<'_>) -> Result<()> {
    const AT_ONCE: u32 = 1 << 18;
    for first in
        (0..geometry.slots).step_by(AT_ONCE as usize).take_while(|&first| geometry.slot_position(first) < dump.len)
    {
        let bytes = dump
            .file
            .read_vec(geometry.slot_position(first), AT_ONCE.min(geometry.slots - first) as usize * SLOT_LEN)?;
        for (slot, raw) in (first..).zip(bytes.chunks(SLOT_LEN)).filter(|(_, raw)| number(raw) != 0) {
            let mut decoder = Decoder::new("slot", Some(slot.into()), geometry.slot_position(slot), raw);
            // It may be beyond the header's count, since slots are written before the header is.
            let newest = decoder.number("newest_entry", 4);
            if newest < 0 || geometry.entry_position(newest as u32) >= dump.len && newest >= geometry.entries.into() {
                decoder.fault(0, "the file has no such entry");
            }
            if visit(decoder.finish()).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The setting; or the number of slots with which entry 1 is where the header and its own slot say.
fn slots_of(dump: &Dump, header: &Header) -> Result<Option<u32>> {
    if dump.config.index_slots.is_some() || dump.len == Geometry::DEFAULT.file_len() {
        return Ok(dump.config.index_slots.or(Some(Geometry::DEFAULT.slots)));
    }
    let bytes = dump.file.read_vec(0, MAX_SEARCHED.min(dump.len as usize))?;
    let fits = |slots: u32, with_last: bool| {
        let geometry = Geometry { slots, entries: header.count };
        let entry = |number| bytes.get(geometry.entry_position(number) as usize..)?.first_chunk().map(Entry::decode);
        let leads_somewhere = |entry: &Entry| {
            let at = geometry.slot_position(geometry.slot_of(entry.key_hash)) as usize;
            number(&bytes[at..at + SLOT_LEN]) > 0
        };
        let is_first = |entry: Entry| {
            entry.log_offset == header.begin_offset
                && entry.previous == 0
                && entry.key_hash != 0
                && leads_somewhere(&entry)
        };
        entry(0) == Some(Entry::decode(&[0; ENTRY_LEN]))
            && entry(1).is_some_and(is_first)
            && entry(header.count - 1).map_or(!with_last, |last| last.log_offset == header.end_offset)
    };
    // Zeros and a lone slot can pass for the first entry, but nothing after the true one can.
    let candidates = || (1..(bytes.len() / SLOT_LEN) as u32).rev();
    Ok(candidates().find(|&slots| fits(slots, true)).or_else(|| candidates().find(|&slots| fits(slots, false))))
}
