//! Dumps a segment of a compacted queue: its head, its records and its block list.

use super::decoder::{Decoder, first_difference, read_int};
use super::item::DumpItem;
use super::search::next_record_position;
use super::{Dump, Visit, record};
use crate::error::Result;
use crate::format::compacted::{BLOCK_ENTRY_LEN, SEGMENT_HEAD};
use crate::format::record::QUEUE_OFFSET_AT;

const FIRST_RECORD_POSITION: u64 = SEGMENT_HEAD.len() as u64;

/// Visits the head if `from` is 0, the records from the queue offset `from` on, all bad records, and the block list.
pub(super) fn visit_items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let head = read_head(dump)?;
    if from == 0 && visit(head).is_break() {
        return Ok(());
    }
    let mut position = FIRST_RECORD_POSITION;
    while position < dump.len && !is_block_list_at(dump, position)? {
        let item = record::read(dump, position, None)?;
        position = match item.fault {
            None => position + item.bytes.len() as u64,
            Some(_) => next_record_position(&dump.file, position + 1, dump.len, None)?.unwrap_or(dump.len),
        };
        let is_wanted = item.fault.is_some() || queue_offset(&item).is_some_and(|offset| offset >= from);
        if is_wanted && visit(item).is_break() {
            return Ok(());
        }
    }
    if position == dump.len {
        _ = visit(DumpItem::fault_only(
            "end",
            dump.len,
            "no list of blocks follows the records",
        ));
    }
    visit_block_list(dump, position, visit)
}

fn read_head(dump: &Dump) -> Result<DumpItem> {
    let bytes = dump.file.read_vec(0, SEGMENT_HEAD.len())?;
    let mut decoder = Decoder::new("head", None, 0, bytes);
    decoder.magic_and_version();
    if !decoder.is_incomplete() && decoder.bytes() != SEGMENT_HEAD {
        let at = first_difference(decoder.bytes(), &SEGMENT_HEAD);
        decoder.fault(at, "no segment of this release starts like this");
    }
    Ok(decoder.finish())
}

/// Whether the block list starts at `position`. The list's first entry always points to the segment's first record.
fn is_block_list_at(dump: &Dump, position: u64) -> Result<bool> {
    let bytes = dump.file.read_vec(position, BLOCK_ENTRY_LEN)?;
    let points_to_first_record = bytes
        .get(8..)
        .is_some_and(|target| target == FIRST_RECORD_POSITION.to_be_bytes());
    Ok(points_to_first_record && !record::has_magic(&bytes))
}

fn queue_offset(record: &DumpItem) -> Option<u64> {
    let bytes = record.bytes.get(QUEUE_OFFSET_AT..QUEUE_OFFSET_AT + 8)?;
    Some(read_int(bytes) as u64)
}

fn visit_block_list(dump: &Dump, list_start: u64, visit: Visit<'_>) -> Result<()> {
    for (number, position) in (list_start..dump.len).step_by(BLOCK_ENTRY_LEN).enumerate() {
        let bytes = dump.file.read_vec(position, BLOCK_ENTRY_LEN)?;
        let mut decoder = Decoder::new("block", Some(number as u64), position, bytes);
        decoder.number("first_queue_offset", 8);
        decoder.number("first_position", 8);
        if visit(decoder.finish()).is_break() {
            break;
        }
    }
    Ok(())
}
