//! The entries of a queue file.

use super::item::{Decoder, DumpValue};
use super::{Dump, Visit, number_in_name};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry};

const STEP: u64 = ENTRY_LEN as u64;

pub(super) fn entries(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let Dump { file, len, .. } = dump;
    let first = number_in_name(file).unwrap_or(0) / STEP;
    let (mut position, mut last_end) = (from.checked_sub(first).unwrap_or(from).saturating_mul(STEP), 0);
    while position < *len {
        let bytes = file.read_vec(position, ENTRY_LEN)?;
        let entry = bytes.first_chunk().map(Entry::decode);
        let mut decoder = Decoder::new("entry", Some(first + position / STEP), position, &bytes[..]);
        let mut next = position + STEP;
        if bytes.iter().all(|&byte| byte == 0) {
            let stray = file.nonzero_spans(position..*len)?.first().map(|span| span.start);
            next = stray.map_or(*len, |stray| stray / STEP * STEP);
            decoder.item.name = "zeros";
            decoder.derived("length", DumpValue::Number((next - position) as i64));
            stray.into_iter().for_each(|stray| {
                decoder.fault(0, format!("the queue seems to end here, but the file has more at byte {stray}"))
            });
        } else {
            decoder.number("physical_offset", 8);
            decoder.number("size", 4);
            decoder.number("tag_code", 8);
        }
        match entry.filter(|_| decoder.item.name == "entry") {
            Some(Entry::FILLER) => decoder.item.name = "filler",
            Some(entry) if entry.log_offset >= 1 << 56 => decoder.fault(0, "no log is this long"),
            Some(entry) if !entry.is_present() => decoder.fault(8, "no record has this size"),
            Some(entry) if entry.log_offset < std::mem::replace(&mut last_end, entry.end()) => {
                decoder.fault(0, "it starts before the record of the entry before it ends; one of the two is wrong");
            }
            _ => {}
        }
        position = if visit(decoder.finish()).is_continue() { next } else { *len };
    }
    Ok(())
}
