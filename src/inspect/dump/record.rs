//! One record's fields, and the first of its bytes that is wrong.

use std::net::{IpAddr, SocketAddr};

use super::item::{Decoder, DumpItem, DumpValue, first_difference, number};
use crate::format::properties::{self, CRC_LEN};
use crate::format::record::{BORN_HOST_V6, MAGIC_V1, MAGIC_V2, Record, STORE_HOST_V6};

const MAGIC_AT: usize = 4;
const BODY_CRC_AT: usize = 8;
const LOG_OFFSET_AT: usize = 28;
const CRC_MASK: u32 = 0x7FFF_FFFF;

/// Decodes `bytes`, which may reach beyond the record. `log_offset` is where it should say that it is.
pub(super) fn decode(position: u64, log_offset: Option<u64>, bytes: Vec<u8>) -> DumpItem {
    let mut decoder = Decoder::new("record", log_offset, position, bytes);
    let size = decoder.number("size", 4) as u32 as usize;
    decoder.hex("magic", 4);
    let magic = decoder.item.bytes.get(MAGIC_AT..MAGIC_AT + 4).map_or(MAGIC_V1, |bytes| number(bytes) as u32);
    decoder.hex("body_crc", 4);
    decoder.number("queue_id", 4);
    decoder.number("flag", 4);
    decoder.number("queue_offset", 8);
    let stated_offset = decoder.number("physical_offset", 8) as u64;
    let sys_flag = decoder.number("sys_flag", 4) as i32;
    decoder.time("born_timestamp");
    host(&mut decoder, "born_host", sys_flag & BORN_HOST_V6 != 0);
    decoder.time("store_timestamp");
    host(&mut decoder, "store_host", sys_flag & STORE_HOST_V6 != 0);
    decoder.number("reconsume_times", 4);
    decoder.number("prepared_transaction_offset", 8);

    let (body_len_at, body_len) = (decoder.at, decoder.number("body_length", 4) as u32 as usize);
    let body = decoder.field("body", body_len, |_| DumpValue::Bytes);
    let (topic_len_at, topic_len) = (decoder.at, decoder.number("topic_length", if magic == MAGIC_V2 { 2 } else { 1 }));
    decoder.text("topic", topic_len as usize);
    let (properties_len_at, properties_len) = (decoder.at, decoder.number("properties_length", 2));
    decoder.field("properties", properties_len as usize, |bytes| {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        DumpValue::Properties(properties::pairs(bytes).map(|(name, value)| (text(name), text(value))).collect())
    });

    let bytes = decoder.item.bytes.clone();
    let whole = bytes.get(..size).filter(|whole| whole.len() > body_len_at);
    let is_good = whole.is_some_and(|whole| Record::parse(whole).is_ok_and(|record| record.verify(false).is_ok()));
    if !matches!(magic, MAGIC_V1 | MAGIC_V2) {
        decoder.fault(
            MAGIC_AT + first_difference(&bytes[MAGIC_AT..], &MAGIC_V1.to_be_bytes()),
            "no record starts here: the magic is wrong",
        );
    }
    let has_its_body = !decoder.is_cut_short
        && topic_len > 0
        && crc32fast::hash(&bytes[body.clone()]) & CRC_MASK == number(&bytes[BODY_CRC_AT..][..4]) as u32;
    let follows = bytes.get(decoder.at..).unwrap_or_default();
    let ends_by_its_lengths =
        bytes.get(..decoder.at).is_some_and(|record| record.last() != Some(&0) || properties_len == 0)
            && (super::log::has_magic(follows) || follows.iter().take(8).all(|&byte| byte == 0));
    if has_its_body
        && ends_by_its_lengths
        && decoder.at != size
        && whole.and_then(properties::crc_digits).is_none()
        && whole.and_then(torn_at).is_none_or(|at| at >= decoder.at)
    {
        let at = first_difference(&bytes, &(decoder.at as u32).to_be_bytes());
        decoder.fault(at, format!("the size is {size}, but the record's parts make {}", decoder.at));
    }
    // Such a record rightly ends in zeros.
    let has_no_properties = |zeros_at| zeros_at == properties_len_at && decoder.at == size;
    if let Some(zeros_at) =
        whole.filter(|_| !is_good).and_then(torn_at).filter(|&at| at < decoder.at && !has_no_properties(at))
    {
        decoder.fault(zeros_at, "the record is torn: it has only zeros from here on");
    }
    if let Some(expected) = log_offset.filter(|&expected| expected != stated_offset && bytes.len() >= LOG_OFFSET_AT + 8)
    {
        let at = LOG_OFFSET_AT + first_difference(&bytes[LOG_OFFSET_AT..], &expected.to_be_bytes());
        decoder.fault(at, format!("the record says that it is at log offset {stated_offset}, and is at {expected}"));
    }
    if let Some((at, was)) = whole.and_then(changed_checksum_byte) {
        decoder.fault(at, format!("the checksum would hold if this byte of it were {was:02x}"));
    }
    // The checksum can find a changed length too, so it is tried at the end that either says.
    for end in [size, decoder.at] {
        if let Some(stated) = bytes.get(..end).and_then(properties::crc_digits).filter(|_| !is_good) {
            let stated = stated.iter().rev().fold(0u64, |crc, digit| crc * 10 + u64::from(digit & 0xF)) as u32;
            decoder.check_crc(0..end - CRC_LEN, stated, CRC_MASK, end - CRC_LEN);
        }
    }
    if whole.is_some() && (decoder.is_cut_short || decoder.at != size) || whole.is_none() && !decoder.is_cut_short {
        let overruns = [
            (body_len_at, body_len_at + 4 + body_len),
            (topic_len_at, properties_len_at),
            (properties_len_at, decoder.at),
        ];
        let at = overruns.iter().find(|(_, end)| *end > size).map_or(0, |(at, _)| *at);
        decoder.fault(at, format!("the lengths in the record do not add up to its size of {size}"));
    }
    if !is_good && !decoder.is_cut_short {
        decoder.check_crc(body, number(&bytes[BODY_CRC_AT..BODY_CRC_AT + 4]) as u32, CRC_MASK, BODY_CRC_AT);
        let flaw = whole.and_then(|whole| Record::parse(whole).and_then(|record| record.verify(false)).err());
        flaw.into_iter().for_each(|flaw| decoder.fault(topic_len_at, flaw.to_string()));
    }
    if let Some(fault) = decoder.item.fault.as_ref().filter(|_| decoder.is_cut_short) {
        decoder.item.bytes.truncate(decoder.at.max((fault.file_offset - decoder.item.file_offset) as usize + 1));
    }
    decoder.finish()
}

fn host(decoder: &mut Decoder, name: &'static str, is_v6: bool) {
    decoder.field(name, if is_v6 { 20 } else { 8 }, |bytes| {
        let (address, port) = bytes.split_at(bytes.len() - 4);
        let ip =
            <[u8; 16]>::try_from(address).map(IpAddr::from).or_else(|_| <[u8; 4]>::try_from(address).map(IpAddr::from));
        ip.map_or(DumpValue::Bytes, |ip| DumpValue::Text(SocketAddr::new(ip, number(port) as u16).to_string()))
    });
}

/// The checksum does not cover itself, and with its name spoilt a record would pass for one that has none.
fn changed_checksum_byte(record: &[u8]) -> Option<(usize, u8)> {
    let (covered, stated) = record.split_last_chunk::<CRC_LEN>()?;
    let expected = properties::crc_property(crc32fast::hash(covered) & CRC_MASK);
    let mut changed = (0..CRC_LEN).filter(|&at| stated[at] != expected[at]);
    changed.next().filter(|_| changed.next().is_none()).map(|at| (covered.len() + at, expected[at]))
}

fn torn_at(record: &[u8]) -> Option<usize> {
    record.iter().rposition(|&byte| byte != 0).map(|last| last + 1).filter(|&end| end < record.len())
}
