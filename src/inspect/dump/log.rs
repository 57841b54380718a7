//! Dumps a log file: its records, and the blank or the zeros that follow them.

use super::decoder::Decoder;
use super::item::{DumpFault, DumpItem, DumpValue};
use super::search::{find_valid_record, next_record_position};
use super::{Dump, Visit, is_all_zeros, number_in_name, record};
use crate::disk::File;
use crate::error::Result;
use crate::format::record::{HEAD_LEN, MAGIC_AT, MAGIC_BLANK, PEEK_LEN};

/// Visits the items from the log offset `from` on.
pub(super) fn visit_items(dump: &Dump, from: u64, visit: Visit<'_>) -> Result<()> {
    let named_base = number_in_name(&dump.file);
    let base = find_base(dump, named_base)?;
    if let (Some(named), Some(base)) = (named_base, base)
        && named != base
    {
        let reason = format!("the name says log offset {named}, but the records say {base}");
        if visit(DumpItem::fault_only("name", 0, reason)).is_break() {
            return Ok(());
        }
    }
    let mut position = start_position(dump, base, from)?;
    while position < dump.len {
        let (item, next_position) = read_item(dump, base, position)?;
        if visit(item).is_break() {
            break;
        }
        if next_position == Some(dump.len) {
            _ = visit(DumpItem::fault_only(
                "end",
                dump.len,
                "the file ends after a record, with no room for a blank",
            ));
        }
        position = next_position.unwrap_or(dump.len);
    }
    Ok(())
}

/// Works out the file's base: the log offset of its first byte. `named_base` is the base in the file's name.
///
/// The file may have been renamed, or a record's log offset may be damaged. So the name is trusted if some record
/// agrees with it or there is no valid record, and otherwise the records decide.
fn find_base(dump: &Dump, named_base: Option<u64>) -> Result<Option<u64>> {
    let records_base = base_from_records(&dump.file, dump.len)?;
    if named_base.is_none() {
        return Ok(records_base);
    }
    if records_base.is_none() || records_base == named_base {
        return Ok(named_base);
    }
    let agreeing_record = find_valid_record(&dump.file, 0, dump.len, named_base)?;
    Ok(if agreeing_record.is_some() {
        named_base
    } else {
        records_base
    })
}

/// The base that two of the file's first three valid records agree on, or else the base that the first one implies.
fn base_from_records(file: &File, len: u64) -> Result<Option<u64>> {
    let mut bases = Vec::new();
    let mut from = 0;
    while bases.len() < 3 {
        let Some(record) = find_valid_record(file, from, len, None)? else {
            break;
        };
        bases.push(record.log_offset.wrapping_sub(record.position));
        from = record.position + 1;
    }
    match bases[..] {
        [_, second, third] if second == third => Ok(Some(second)),
        _ => Ok(bases.first().copied()),
    }
}

/// The file position of the first item at or after the log offset `from`. A `from` below `base` is a file position.
fn start_position(dump: &Dump, base: Option<u64>, from: u64) -> Result<u64> {
    let wanted = from.checked_sub(base.unwrap_or(0)).unwrap_or(from);
    if wanted == 0 {
        return Ok(0);
    }
    if wanted < dump.len {
        let head = dump.file.read_vec(wanted, HEAD_LEN)?;
        if record::has_magic(&head) {
            return Ok(wanted);
        }
    }
    let next_record = next_record_position(&dump.file, wanted, dump.len, base)?;
    Ok(next_record.unwrap_or(dump.len))
}

/// Returns the item at `position`, and the position of the next item if there is one.
fn read_item(dump: &Dump, base: Option<u64>, position: u64) -> Result<(DumpItem, Option<u64>)> {
    let head = dump.file.read_vec(position, HEAD_LEN)?;
    let log_offset = base.map(|base| base.wrapping_add(position));
    let find_next_record = || next_record_position(&dump.file, position + 1, dump.len, base);

    if is_all_zeros(&head) {
        let next_record = find_next_record()?;
        let item = read_zero_head(dump, position, log_offset, next_record)?;
        return Ok((item, next_record));
    }
    if head
        .get(MAGIC_AT..)
        .is_some_and(|magic| magic == MAGIC_BLANK.to_be_bytes())
    {
        return Ok((decode_blank(dump, position, log_offset, head), None));
    }
    let item = record::read(dump, position, log_offset)?;
    let next_position = match item.fault {
        None => Some(position + item.bytes.len() as u64),
        Some(_) => find_next_record()?,
    };
    Ok((item, next_position))
}

fn decode_blank(dump: &Dump, position: u64, log_offset: Option<u64>, head: Vec<u8>) -> DumpItem {
    let mut decoder = Decoder::new("blank", log_offset, position, head);
    let size = decoder.number("size", 4) as u32;
    decoder.hex("magic", 4);
    let bytes_left = dump.len - position;
    if u64::from(size) != bytes_left {
        decoder.fault(
            0,
            format!("it should cover the rest of the file, which has {bytes_left} bytes"),
        );
    }
    decoder.finish()
}

/// Reads an item whose size and magic are zero: an unfinished record, or a run of zeros.
/// A run of zeros is the unwritten rest of the file, and has a fault if anything follows it.
fn read_zero_head(dump: &Dump, position: u64, log_offset: Option<u64>, next_record: Option<u64>) -> Result<DumpItem> {
    let prefix = dump.file.read_vec(position, PEEK_LEN)?;
    if !is_all_zeros(&prefix) {
        let mut item = record::read(dump, position, log_offset)?;
        let reason = "the record has no size and magic, which are stored last: it was not finished".to_owned();
        item.fault = Some(DumpFault {
            file_offset: position,
            reason,
        });
        return Ok(item);
    }
    let search_end = next_record.map_or(dump.len, |next| next + HEAD_LEN as u64);
    let first_nonzero = dump
        .file
        .nonzero_spans(position..search_end)?
        .first()
        .map(|span| span.start);
    let end = next_record.or(first_nonzero).unwrap_or(dump.len);

    let head = dump.file.read_vec(position, HEAD_LEN)?;
    let mut decoder = Decoder::new("zeros", log_offset, position, head);
    decoder.derived("length", DumpValue::Number((end - position) as i64));
    if let Some(first_nonzero) = first_nonzero {
        decoder.fault(
            0,
            format!("the log seems to end here, but the file has more at byte {first_nonzero}"),
        );
    }
    Ok(decoder.finish())
}
