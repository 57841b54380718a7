//! Dumps one record: decodes its fields, and finds the first of its bytes that is wrong.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use super::decoder::{ChangedByte, Decoder, first_difference, read_int};
use super::item::{DumpItem, DumpValue};
use super::{Dump, is_all_zeros, write_header};
use crate::error::Result;
use crate::format::properties::{self, CRC_LEN};
use crate::format::record::{
    BODY_CRC_AT, BORN_HOST_V6, CRC_MASK, Flaw, Frame, HEAD_LEN, LOG_OFFSET_AT, MAGIC_AT, MAGIC_BLANK, MAGIC_V1,
    MAGIC_V2, PEEK_LEN, Record, STORE_HOST_V6, mask_crc, peek,
};

/// How many bytes are read beyond the guessed length of a damaged record.
const EXTRA_READ_LEN: u64 = 64 << 10;
/// A damaged record's body length is not believed from this value on.
const MAX_GUESSED_BODY_LEN: u64 = 16 << 20;
/// The position of the body length in a record with no, one or two IPv6 hosts.
const BODY_LEN_POSITIONS: [usize; 3] = [84, 96, 108];

/// Whether `bytes` start with the head of a record or a blank, going by the magic alone.
pub(super) fn has_magic(bytes: &[u8]) -> bool {
    matches!(read_magic(bytes), Some(MAGIC_V1 | MAGIC_V2 | MAGIC_BLANK))
}

fn read_magic(bytes: &[u8]) -> Option<u32> {
    let magic = bytes.get(MAGIC_AT..MAGIC_AT + 4)?;
    Some(read_int(magic) as u32)
}

/// The size of the record that starts with `prefix`, if its magic is right and its body length agrees with the size.
/// The record may have any log offset.
pub(super) fn plausible_size(prefix: &[u8]) -> Option<usize> {
    let stated_log_offset = read_int(prefix.get(LOG_OFFSET_AT..LOG_OFFSET_AT + 8)?) as u64;
    match peek(prefix, stated_log_offset, u64::MAX) {
        Ok(Frame::Record { size }) => Some(size),
        _ => None,
    }
}

/// Reads and decodes the record at the file position `position`. `log_offset` is the one it should have, if known.
pub(super) fn read(dump: &Dump, position: u64, log_offset: Option<u64>) -> Result<DumpItem> {
    let read_bytes = |len: u64| dump.file.read_vec(position, len.min(dump.len - position) as usize);
    let prefix = dump.file.read_vec(position, PEEK_LEN)?;
    let size = plausible_size(&prefix);
    if let Some(size) = size {
        let item = decode(position, log_offset, read_bytes(size as u64)?);
        if item.fault.is_none() {
            return Ok(item);
        }
    }
    // The damage may be in the record's size or in its body length, so the record is decoded with more bytes.
    let guessed_len = match size {
        Some(size) => size as u64,
        None => guess_body_len(&prefix),
    };
    let bytes = read_bytes(guessed_len + EXTRA_READ_LEN)?;
    Ok(decode(position, log_offset, bytes))
}

/// The largest believable number in any of the places where a record may have its body length, or 0.
fn guess_body_len(prefix: &[u8]) -> u64 {
    BODY_LEN_POSITIONS
        .iter()
        .filter_map(|&at| prefix.get(at..at + 4))
        .map(|len| read_int(len) as u64)
        .filter(|&len| len < MAX_GUESSED_BODY_LEN)
        .max()
        .unwrap_or(0)
}

/// Decodes and checks the record at the start of `bytes`, which may reach beyond the record.
fn decode(position: u64, log_offset: Option<u64>, bytes: Vec<u8>) -> DumpItem {
    let mut decoder = Decoder::new("record", log_offset, position, bytes.clone());
    let fields = decode_fields(&mut decoder);
    let checker = RecordChecker::new(&bytes, fields);

    // An item keeps only its first fault, so the order of the checks decides which fault is shown.
    checker.check_magic(&mut decoder);
    checker.check_size(&mut decoder);
    checker.check_torn(&mut decoder);
    checker.check_log_offset(&mut decoder, log_offset);
    checker.check_crc_property(&mut decoder);
    checker.check_record_crc(&mut decoder);
    checker.check_lengths(&mut decoder);
    checker.check_body_crc_and_rest(&mut decoder);

    if let Some(Ok(record)) = checker.record.filter(|_| checker.is_valid).map(Record::parse) {
        write_header::add_fields(&mut decoder, &record);
    }
    if decoder.is_incomplete() && decoder.has_fault() {
        decoder.drop_unused_bytes();
    }
    decoder.finish()
}

/// What a record's fields say, and where they are in its bytes. Any of this may be damaged.
struct RecordFields {
    size: usize,
    magic: u32,
    log_offset: u64,
    body_len_at: usize,
    body_len: usize,
    body: Range<usize>,
    topic_len_at: usize,
    topic_len: usize,
    properties_len_at: usize,
    properties_len: usize,
    /// The end of the last decoded field. In an intact record, it equals `size`.
    end: usize,
}

fn decode_fields(decoder: &mut Decoder) -> RecordFields {
    let size = decoder.number("size", 4) as u32 as usize;
    decoder.hex("magic", 4);
    let magic = read_magic(decoder.bytes()).unwrap_or(MAGIC_V1);
    decoder.hex("body_crc", 4);
    decoder.number("queue_id", 4);
    decoder.number("flag", 4);
    decoder.number("queue_offset", 8);
    let log_offset = decoder.number("physical_offset", 8) as u64;
    let sys_flag = decoder.number("sys_flag", 4) as i32;
    decoder.time("born_timestamp");
    decoder.field("born_host", host_len(sys_flag, BORN_HOST_V6), decode_host);
    decoder.time("store_timestamp");
    decoder.field("store_host", host_len(sys_flag, STORE_HOST_V6), decode_host);
    decoder.number("reconsume_times", 4);
    decoder.number("prepared_transaction_offset", 8);

    let body_len_at = decoder.at();
    let body_len = decoder.number("body_length", 4) as u32 as usize;
    let body = decoder.field("body", body_len, |_| DumpValue::Bytes);

    let topic_len_at = decoder.at();
    let topic_len = decoder.number("topic_length", if magic == MAGIC_V2 { 2 } else { 1 }) as usize;
    decoder.text("topic", topic_len);

    let properties_len_at = decoder.at();
    let properties_len = decoder.number("properties_length", 2) as usize;
    decoder.field("properties", properties_len, decode_properties);

    RecordFields {
        size,
        magic,
        log_offset,
        body_len_at,
        body_len,
        body,
        topic_len_at,
        topic_len,
        properties_len_at,
        properties_len,
        end: decoder.at(),
    }
}

fn host_len(sys_flag: i32, v6_bit: i32) -> usize {
    if sys_flag & v6_bit != 0 { 20 } else { 8 }
}

fn decode_host(bytes: &[u8]) -> DumpValue {
    let (address, port) = bytes.split_at(bytes.len() - 4);
    let ip = if let Ok(v6) = <[u8; 16]>::try_from(address) {
        IpAddr::from(v6)
    } else if let Ok(v4) = <[u8; 4]>::try_from(address) {
        IpAddr::from(v4)
    } else {
        return DumpValue::Bytes;
    };
    DumpValue::Text(SocketAddr::new(ip, read_int(port) as u16).to_string())
}

fn decode_properties(bytes: &[u8]) -> DumpValue {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    DumpValue::Properties(
        properties::pairs(bytes)
            .map(|(name, value)| (text(name), text(value)))
            .collect(),
    )
}

/// The checks of one decoded record. Each check reports what it finds as a fault of the decoder's item.
struct RecordChecker<'a> {
    /// The bytes that were read, which may reach beyond the record.
    bytes: &'a [u8],
    fields: RecordFields,
    /// The record's bytes according to its size field. `None` if that size is more than was read, or too small.
    record: Option<&'a [u8]>,
    /// Whether `record` passes the store's own verification.
    is_valid: bool,
}

impl<'a> RecordChecker<'a> {
    fn new(bytes: &'a [u8], fields: RecordFields) -> Self {
        let record = if fields.size > fields.body_len_at {
            bytes.get(..fields.size)
        } else {
            None
        };
        let is_valid = record.is_some_and(|record| verify(record).is_ok());
        Self {
            bytes,
            fields,
            record,
            is_valid,
        }
    }

    fn check_magic(&self, decoder: &mut Decoder) {
        if !matches!(self.fields.magic, MAGIC_V1 | MAGIC_V2) {
            let at = MAGIC_AT + first_difference(&self.bytes[MAGIC_AT..], &MAGIC_V1.to_be_bytes());
            decoder.fault(at, "no record starts here: the magic is wrong");
        }
    }

    /// Blames the size field if it disagrees with the other lengths, and those lengths describe a sound record.
    fn check_size(&self, decoder: &mut Decoder) {
        let RecordFields {
            size,
            end,
            topic_len,
            properties_len,
            ..
        } = self.fields;
        if decoder.is_incomplete() || end == size || topic_len == 0 {
            return;
        }
        let body = &self.bytes[self.fields.body.clone()];
        let is_body_intact = mask_crc(crc32fast::hash(body)) == self.stated_body_crc();

        let (by_lengths, following) = self.bytes.split_at(end);
        let are_properties_whole = properties_len == 0 || by_lengths.last() != Some(&0);
        let next_head = &following[..following.len().min(HEAD_LEN)];
        let ends_at_boundary = has_magic(next_head) || is_all_zeros(next_head);

        // The size is probably right if a checksum ends there, or if the record was torn before its fields end.
        let has_crc_at_size = self.record.and_then(properties::crc_digits).is_some();
        let is_torn = self.record.and_then(trailing_zeros_start).is_some_and(|at| at < end);

        if is_body_intact && are_properties_whole && ends_at_boundary && !has_crc_at_size && !is_torn {
            let at = first_difference(self.bytes, &(end as u32).to_be_bytes());
            decoder.fault(at, format!("the size is {size}, but the record's parts make {end}"));
        }
    }

    /// Reports an invalid record that has only zeros from some point within its fields to its end.
    fn check_torn(&self, decoder: &mut Decoder) {
        if self.is_valid {
            return;
        }
        let Some(zeros_at) = self.record.and_then(trailing_zeros_start) else {
            return;
        };
        let RecordFields {
            size,
            end,
            properties_len_at,
            ..
        } = self.fields;
        // A record without properties rightly ends in zeros, which are the length of its properties.
        let has_no_properties = zeros_at == properties_len_at && end == size;
        if zeros_at < end && !has_no_properties {
            decoder.fault(zeros_at, "the record is torn: it has only zeros from here on");
        }
    }

    fn check_log_offset(&self, decoder: &mut Decoder, expected: Option<u64>) {
        let Some(expected) = expected else { return };
        let Some(stated_bytes) = self.bytes.get(LOG_OFFSET_AT..LOG_OFFSET_AT + 8) else {
            return;
        };
        let stated = self.fields.log_offset;
        if stated != expected {
            let at = LOG_OFFSET_AT + first_difference(stated_bytes, &expected.to_be_bytes());
            decoder.fault(
                at,
                format!("the record says that it is at log offset {stated}, and is at {expected}"),
            );
        }
    }

    /// Looks for one changed byte in the `__CRC32#` property itself. The checksum does not cover that property, and
    /// with the property's name damaged, the record would pass for one that has no checksum.
    fn check_crc_property(&self, decoder: &mut Decoder) {
        if let Some(ChangedByte { at, original }) = self.record.and_then(changed_byte_in_crc_property) {
            decoder.fault(
                at,
                format!("the checksum would hold if this byte of it were {original:02x}"),
            );
        }
    }

    /// Checks the CRC of the whole record. That CRC can locate a changed length too, so it is looked for both where
    /// the size says that the record ends, and where the other lengths say so.
    fn check_record_crc(&self, decoder: &mut Decoder) {
        if self.is_valid {
            return;
        }
        for end in [self.fields.size, self.fields.end] {
            let Some(digits) = self.bytes.get(..end).and_then(properties::crc_digits) else {
                continue;
            };
            // The least significant digit comes first. A byte that is not a digit counts by its low four bits.
            let stated = digits
                .iter()
                .rev()
                .fold(0u64, |crc, digit| crc * 10 + u64::from(digit & 0xF));
            let crc_at = end - CRC_LEN;
            decoder.check_crc(0..crc_at, stated as u32, CRC_MASK, crc_at);
        }
    }

    /// Reports lengths that do not add up to the size. The fault is at the first length that leads beyond the size, or
    /// at the size if none does.
    fn check_lengths(&self, decoder: &mut Decoder) {
        let RecordFields {
            size,
            end,
            body_len_at,
            body_len,
            topic_len_at,
            properties_len_at,
            ..
        } = self.fields;
        let is_mismatch = match self.record {
            Some(_) => decoder.is_incomplete() || end != size,
            // If the bytes run out by both the size and the lengths, the file may simply end early.
            None => !decoder.is_incomplete(),
        };
        if !is_mismatch {
            return;
        }
        let at = if body_len_at + 4 + body_len > size {
            body_len_at
        } else if properties_len_at > size {
            topic_len_at
        } else if end > size {
            properties_len_at
        } else {
            0
        };
        decoder.fault(
            at,
            format!("the lengths in the record do not add up to its size of {size}"),
        );
    }

    /// Checks the body's CRC in an invalid record, and then reports whatever else verification objects to.
    fn check_body_crc_and_rest(&self, decoder: &mut Decoder) {
        if self.is_valid || decoder.is_incomplete() {
            return;
        }
        decoder.check_crc(self.fields.body.clone(), self.stated_body_crc(), CRC_MASK, BODY_CRC_AT);
        if let Some(Err(flaw)) = self.record.map(verify) {
            decoder.fault(self.fields.topic_len_at, flaw.to_string());
        }
    }

    /// The body's CRC as the record states it. The bytes must reach that field.
    fn stated_body_crc(&self) -> u32 {
        read_int(&self.bytes[BODY_CRC_AT..BODY_CRC_AT + 4]) as u32
    }
}

fn verify(record: &[u8]) -> Result<(), Flaw> {
    Record::parse(record)?.verify(false)
}

/// The byte in which the end of `record` differs from the right `__CRC32#` property, if exactly one byte differs.
fn changed_byte_in_crc_property(record: &[u8]) -> Option<ChangedByte> {
    let (covered, stated) = record.split_last_chunk::<CRC_LEN>()?;
    let expected = properties::crc_property(mask_crc(crc32fast::hash(covered)));
    let differences: Vec<usize> = (0..CRC_LEN).filter(|&at| stated[at] != expected[at]).collect();
    match differences[..] {
        [at] => Some(ChangedByte {
            at: covered.len() + at,
            original: expected[at],
        }),
        _ => None,
    }
}

/// The position at which the zeros at the end of `record` start. `None` if it ends in no zeros, or has only zeros.
fn trailing_zeros_start(record: &[u8]) -> Option<usize> {
    let start = record.iter().rposition(|&byte| byte != 0)? + 1;
    (start < record.len()).then_some(start)
}
