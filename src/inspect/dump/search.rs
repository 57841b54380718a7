//! Searches a file for valid records, so that a dump can continue after damage.

use super::record;
use crate::disk::File;
use crate::error::Result;
use crate::format::record::{MAGIC_AT, MAGIC_V1, PEEK_LEN, Record};

/// A record that passes verification.
pub(super) struct FoundRecord {
    /// The record's position in the file.
    pub position: u64,
    /// The log offset that the record claims to have.
    pub log_offset: u64,
}

/// Finds the first valid record at or after the position `from` in `file`, which has `len` bytes.
/// If the log offset of the file's first byte is given as `base`, the record's log offset must agree with it.
pub(super) fn find_valid_record(file: &File, from: u64, len: u64, base: Option<u64>) -> Result<Option<FoundRecord>> {
    // The V1 and V2 magics differ only in their last byte.
    let magic_prefix = &MAGIC_V1.to_be_bytes()[..3];
    for piece in file.data_pieces(from.min(len)..len)? {
        let bytes = file.read_vec(piece.start, (piece.end - piece.start) as usize + PEEK_LEN)?;
        for magic_at in memchr::memmem::find_iter(&bytes, magic_prefix) {
            let Some(record_at) = magic_at.checked_sub(MAGIC_AT) else {
                continue;
            };
            let Some(size) = record::plausible_size(&bytes[record_at..]) else {
                continue;
            };
            let position = piece.start + record_at as u64;
            if position + size as u64 > len {
                continue;
            }
            let candidate = file.read_vec(position, size)?;
            let Ok(record) = Record::parse(&candidate) else {
                continue;
            };
            let log_offset = record.log_offset();
            let agrees_with_base = base.is_none_or(|base| base.wrapping_add(position) == log_offset);
            if record.verify(false).is_ok() && agrees_with_base {
                return Ok(Some(FoundRecord { position, log_offset }));
            }
        }
    }
    Ok(None)
}

/// The file position of the record that [`find_valid_record`] finds.
pub(super) fn next_record_position(file: &File, from: u64, len: u64, base: Option<u64>) -> Result<Option<u64>> {
    let found = find_valid_record(file, from, len, base)?;
    Ok(found.map(|record| record.position))
}
