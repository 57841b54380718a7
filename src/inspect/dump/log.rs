//! The records of a log file, or of a compacted queue's segment.

use super::item::{Decoder, DumpItem, DumpValue, complaint, first_difference, number};
use super::{Dump, Visit, number_in_name, record};
use crate::disk::File;
use crate::error::Result;
use crate::format::compacted::{BLOCK_ENTRY_LEN, SEGMENT_HEAD};
use crate::format::record::{Frame, HEAD_LEN, MAGIC_BLANK, MAGIC_V1, MAGIC_V2, PEEK_LEN, Record, peek};

/// This much more is read to decode a damaged record.
const DOUBTFUL_LEN: u64 = 64 << 10;
const MAX_GUESSED: u64 = 16 << 20;

pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.get(4..8).is_some_and(|magic| matches!(number(magic) as u32, MAGIC_V1 | MAGIC_V2 | MAGIC_BLANK))
}

fn size_of(prefix: &[u8]) -> Option<usize> {
    match peek(prefix, number(prefix.get(28..36)?) as u64, u64::MAX) {
        Ok(Frame::Record { size }) => Some(size),
        _ => None,
    }
}

/// The position and log offset of the first good record from `from` on, which must agree with `base` if that is known.
pub(super) fn first_record(file: &File, from: u64, len: u64, base: Option<u64>) -> Result<Option<(u64, u64)>> {
    for piece in file.data_pieces(from.min(len)..len)? {
        let bytes = file.read_vec(piece.start, (piece.end - piece.start) as usize + PEEK_LEN)?;
        for at in memchr::memmem::find_iter(&bytes, &MAGIC_V1.to_be_bytes()[..3]).filter_map(|at| at.checked_sub(4)) {
            let position = piece.start + at as u64;
            let Some(size) = size_of(&bytes[at..]).filter(|&size| position + size as u64 <= len) else { continue };
            let found = file.read_vec(position, size)?;
            let offset =
                Record::parse(&found).and_then(|record| record.verify(false).map(|()| record.log_offset())).ok();
            if let Some(offset) = offset.filter(|&offset| base.is_none_or(|base| base.wrapping_add(position) == offset))
            {
                return Ok(Some((position, offset)));
            }
        }
    }
    Ok(None)
}

fn record_at(dump: &Dump, position: u64, log_offset: Option<u64>) -> Result<DumpItem> {
    let prefix = dump.file.read_vec(position, PEEK_LEN)?;
    let read = |len: u64| dump.file.read_vec(position, len.min(dump.len - position) as usize);
    let size = size_of(&prefix);
    if let Some(size) = size {
        let item = record::decode(position, log_offset, read(size as u64)?);
        if item.fault.is_none() {
            return Ok(item);
        }
    }
    // Either its size or its body's may be what is wrong.
    let body_len = [84, 96, 108]
        .iter()
        .filter_map(|&at| prefix.get(at..at + 4))
        .map(|len| number(len) as u64)
        .filter(|&len| len < MAX_GUESSED)
        .max();
    Ok(record::decode(
        position,
        log_offset,
        read(size.map(|size| size as u64).or(body_len).unwrap_or(0) + DOUBTFUL_LEN)?,
    ))
}

/// The log offset of the file's first byte, by what two of its first three good records say, or else the first.
fn base_by_records(file: &File, len: u64) -> Result<Option<u64>> {
    let (mut bases, mut from) = (Vec::new(), 0);
    while bases.len() < 3
        && let Some((position, offset)) = first_record(file, from, len, None)?
    {
        bases.push(offset.wrapping_sub(position));
        from = position + 1;
    }
    Ok(
        if let [_, second, third] = bases[..]
            && second == third
        {
            Some(second)
        } else {
            bases.first().copied()
        },
    )
}

pub(super) fn log_file(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let Dump { file, len, .. } = dump;
    // The name counts if some record agrees with it. The file may have been renamed, or a record's own offset damaged.
    let named = number_in_name(file);
    let first = base_by_records(file, *len)?;
    let is_named_right =
        named.is_some() && (first.is_none() || first == named || first_record(file, 0, *len, named)?.is_some());
    let base = if is_named_right { named } else { first };
    if let (Some(named), Some(base)) = (named, base)
        && named != base
        && visit(complaint("name", 0, format!("the name says log offset {named}, but the records say {base}")))
            .is_break()
    {
        return Ok(());
    }
    let next_from =
        |position| first_record(file, position, *len, base).map(|found| found.map(|(position, _)| position));
    let mut position = match from.checked_sub(base.unwrap_or(0)).unwrap_or(from) {
        0 => 0,
        wanted if wanted < *len && has_magic(&file.read_vec(wanted, HEAD_LEN)?) => wanted,
        wanted => next_from(wanted)?.unwrap_or(*len),
    };
    while position < *len {
        let (head, offset) = (file.read_vec(position, HEAD_LEN)?, base.map(|base| base.wrapping_add(position)));
        let (item, next) = if head.iter().all(|&byte| byte == 0) {
            let next = next_from(position + 1)?;
            (zeros(dump, position, offset, next)?, next)
        } else if head.get(4..).is_some_and(|magic| magic == MAGIC_BLANK.to_be_bytes()) {
            let mut decoder = Decoder::new("blank", offset, position, head);
            let (size, left) = (decoder.number("size", 4) as u32, len - position);
            decoder.hex("magic", 4);
            if u64::from(size) != left {
                decoder.fault(0, format!("it should cover the rest of the file, which has {left} bytes"));
            }
            (decoder.finish(), None)
        } else {
            let item = record_at(dump, position, offset)?;
            let next =
                if item.fault.is_none() { Some(position + item.bytes.len() as u64) } else { next_from(position + 1)? };
            (item, next)
        };
        if visit(item).is_break() {
            break;
        }
        if next == Some(*len) {
            _ = visit(complaint("end", *len, "the file ends after a record, with no room for a blank"));
        }
        position = next.unwrap_or(*len);
    }
    Ok(())
}

/// The unwritten rest of a file, unless there is something in it.
fn zeros(dump: &Dump, position: u64, offset: Option<u64>, next_record: Option<u64>) -> Result<DumpItem> {
    if !dump.file.read_vec(position, PEEK_LEN)?.iter().all(|&byte| byte == 0) {
        let mut item = record_at(dump, position, offset)?;
        let reason = "the record has no size and magic, which are stored last: it was not finished".to_owned();
        item.fault = Some(super::DumpFault { file_offset: position, reason });
        return Ok(item);
    }
    let stray = dump
        .file
        .nonzero_spans(position..next_record.map_or(dump.len, |next| next + HEAD_LEN as u64))?
        .first()
        .map(|span| span.start);
    let mut decoder = Decoder::new("zeros", offset, position, dump.file.read_vec(position, HEAD_LEN)?);
    decoder.derived("length", DumpValue::Number((next_record.or(stray).unwrap_or(dump.len) - position) as i64));
    if let Some(stray) = stray {
        decoder.fault(0, format!("the log seems to end here, but the file has more at byte {stray}"));
    }
    Ok(decoder.finish())
}

pub(super) fn segment(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let Dump { file, len, .. } = dump;
    let mut head = Decoder::new("head", None, 0, file.read_vec(0, SEGMENT_HEAD.len())?);
    head.head();
    if !head.is_cut_short && head.item.bytes != SEGMENT_HEAD {
        head.fault(first_difference(&head.item.bytes, &SEGMENT_HEAD), "no segment of this release starts like this");
    }
    let mut position = SEGMENT_HEAD.len() as u64;
    if from == 0 && visit(head.finish()).is_break() {
        return Ok(());
    }
    // The list of blocks starts with the one at the first record.
    let starts_list = |bytes: &[u8]| {
        bytes.get(8..).is_some_and(|position| position == (SEGMENT_HEAD.len() as u64).to_be_bytes())
            && !has_magic(bytes)
    };
    while position < *len && !starts_list(&file.read_vec(position, BLOCK_ENTRY_LEN)?) {
        let item = record_at(dump, position, None)?;
        position = match item.fault {
            None => position + item.bytes.len() as u64,
            Some(_) => first_record(file, position + 1, *len, None)?.map_or(*len, |(position, _)| position),
        };
        let is_wanted =
            item.fault.is_some() || item.bytes.get(20..28).is_some_and(|offset| number(offset) as u64 >= from);
        if is_wanted && visit(item).is_break() {
            return Ok(());
        }
    }
    if position == *len {
        _ = visit(complaint("end", *len, "no list of blocks follows the records"));
    }
    for (number, position) in (0..).zip((position..*len).step_by(BLOCK_ENTRY_LEN)) {
        let mut block = Decoder::new("block", Some(number), position, file.read_vec(position, BLOCK_ENTRY_LEN)?);
        block.number("first_queue_offset", 8);
        block.number("first_position", 8);
        if visit(block.finish()).is_break() {
            break;
        }
    }
    Ok(())
}
