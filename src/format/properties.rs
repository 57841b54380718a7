//! The encoding of a record's properties: name, byte 1, value, byte 2, repeated.
//!
//! The last property may be `__CRC32#`, the checksum of everything before it in the record.

use crate::message::{DEDUP_ID, KEYS, Message, RECORD_CRC, TAGS, UNIQUE_KEY};

pub(super) const NAME_END: u8 = 1;
pub(super) const VALUE_END: u8 = 2;
/// The limit on all of a record's properties together. RocketMQ reads their length as a signed 16-bit number.
pub const MAX_LEN: usize = i16::MAX as usize;
/// The length of the `__CRC32#` property with its separators.
pub(crate) const CRC_LEN: usize = 20;

/// The property that has a delayed message's delay level.
const DELAY: &str = "DELAY";
const ASCII_ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);

/// The name and value of each property. As in RocketMQ, a property with an empty name or value is skipped.
pub(crate) fn pairs(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let mut pair = take_until(VALUE_END, &mut rest);
            let name = take_until(NAME_END, &mut pair);
            let value = pair;
            if !name.is_empty() && !value.is_empty() {
                return Some((name, value));
            }
        }
        None
    })
}

/// Returns the bytes before the next `separator`, or all of `rest` if it has none, and moves `rest` past the separator.
#[inline(always)]
fn take_until<'a>(separator: u8, rest: &mut &'a [u8]) -> &'a [u8] {
    let len = find_byte(separator, rest).unwrap_or(rest.len());
    let (taken, after) = rest.split_at(len);
    *rest = after.get(1..).unwrap_or_default();
    taken
}

/// The first position of `needle` in `bytes`, searched eight bytes at a time. Names and values are too short to repay
/// the set-up of a vector search.
#[inline(always)]
fn find_byte(needle: u8, bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (word_index, word) in words.iter().enumerate() {
        // A byte of `diff` is zero where `word` has the needle. The lowest bit set in `hits` is in the first such byte.
        let diff = u64::from_le_bytes(*word) ^ (ONES * u64::from(needle));
        let hits = diff.wrapping_sub(ONES) & !diff & (ONES << 7);
        if hits != 0 {
            return Some(word_index * 8 + hits.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|&b| b == needle).map(|at| words.len() * 8 + at)
}

/// The properties that queue entries and index entries are built from. An absent property is an empty slice.
#[derive(Default)]
pub(crate) struct Routing<'a> {
    pub tag: &'a [u8],
    pub(super) delay_level: &'a [u8],
    /// The value of `KEYS`, in which spaces separate keys.
    key_list: &'a [u8],
    /// The keys behind those of `key_list`, in a message that is not encoded yet.
    single_keys: &'a [&'a str],
    unique_key: &'a [u8],
}

impl<'a> Routing<'a> {
    #[inline(always)]
    pub(super) fn parse(properties: &'a [u8]) -> Self {
        let mut routing = Self::default();
        let crc_len = if crc_digits(properties).is_some() { CRC_LEN } else { 0 };
        let mut rest = &properties[..properties.len() - crc_len];
        while !rest.is_empty() {
            let pair = take_until(VALUE_END, &mut rest);
            if let Some(value) = value_of(KEYS, pair) {
                routing.key_list = value;
            } else if let Some(value) = value_of(TAGS, pair) {
                routing.tag = value;
            } else if let Some(value) = value_of(UNIQUE_KEY, pair) {
                routing.unique_key = value;
            } else if let Some(value) = value_of(DELAY, pair) {
                routing.delay_level = value;
            }
        }
        routing
    }

    /// Gives what [`Self::parse`] would find in the record of `message`, but for the delay level.
    #[inline(always)]
    pub fn of_message(message: &'a Message<'a>) -> Self {
        let mut routing = Self {
            tag: message.tag.as_bytes(),
            key_list: message.key_list.as_bytes(),
            single_keys: message.keys.as_slice(),
            ..Self::default()
        };
        for &(name, value) in message.properties.as_slice() {
            if name == UNIQUE_KEY && !value.is_empty() {
                routing.unique_key = value.as_bytes();
            }
        }
        routing
    }

    /// Calls `visit` with each key, in the order in which RocketMQ indexes them: `UNIQ_KEY`, and then `KEYS`.
    #[inline]
    pub fn for_each_key(&self, mut visit: impl FnMut(&'a [u8])) {
        if !self.unique_key.is_empty() {
            visit(self.unique_key);
        }
        let mut rest = self.key_list;
        while !rest.is_empty() {
            let key = take_until(b' ', &mut rest);
            if !key.is_empty() {
                visit(key);
            }
        }
        for key in self.single_keys {
            if !key.is_empty() {
                visit(key.as_bytes());
            }
        }
    }
}

/// The value of the encoded property `pair`, if it is called `name` and its value is not empty.
#[inline(always)]
fn value_of<'a>(name: &str, pair: &'a [u8]) -> Option<&'a [u8]> {
    pair.strip_prefix(name.as_bytes())?
        .strip_prefix(&[NAME_END])
        .filter(|value| !value.is_empty())
}

/// The deduplication id. It counts only as the first property, so that finding it takes no search.
#[inline]
pub(super) fn dedup_id(properties: &[u8]) -> Option<&[u8]> {
    let mut rest = value_of(DEDUP_ID, properties)?;
    Some(take_until(VALUE_END, &mut rest))
}

/// Encodes the `__CRC32#` property. Its value is `crc` in ten decimal digits, the least significant first.
#[inline(always)]
pub(crate) fn crc_property(crc: u32) -> [u8; CRC_LEN] {
    let mut property = [VALUE_END; CRC_LEN];
    property[..8].copy_from_slice(RECORD_CRC.as_bytes());
    property[8] = NAME_END;
    let high = crc / 100_000_000;
    let low = u64::from(crc % 100_000_000);
    // The low eight digits are split within one word: into two lanes of four digits, four lanes of two, and eight
    // lanes of one. Each multiplication and shift divides all lanes at once, by 100 and then by 10.
    let fours = (low % 10_000) | ((low / 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007F_0000_007F;
    let twos = (fours - hundreds * 100) | (hundreds << 16);
    let tens = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    let digits = (twos - tens * 10) | (tens << 8);
    property[9..17].copy_from_slice(&(digits | ASCII_ZEROS).to_le_bytes());
    property[17] = b'0' + (high % 10) as u8;
    property[18] = b'0' + (high / 10) as u8;
    property
}

/// The digits of the `__CRC32#` property, if `properties` end with one.
#[inline(always)]
pub(crate) fn crc_digits(properties: &[u8]) -> Option<&[u8; 10]> {
    let last = properties.last_chunk::<CRC_LEN>()?;
    let is_crc_property = last[..8] == *RECORD_CRC.as_bytes() && last[8] == NAME_END && last[19] == VALUE_END;
    if is_crc_property { last[9..].first_chunk() } else { None }
}

/// Parses the value of `__CRC32#`, least significant digit first. Returns `None` if a byte is not a digit.
///
/// Verification parses the stored digits instead of formatting the computed CRC, because the CPU can parse while it is
/// still computing the CRC.
#[inline(always)]
pub(super) fn parse_crc_digits(digits: &[u8; 10]) -> Option<u64> {
    let [low @ .., ninth, tenth] = *digits;
    let ones = u64::from_le_bytes(low) ^ ASCII_ZEROS;
    let ninth = ninth ^ b'0';
    let tenth = tenth ^ b'0';
    // Adding 0x76 sets the top bit of a byte that is above 9.
    let low_are_digits = (ones | ones.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0;
    if !low_are_digits || ninth > 9 || tenth > 9 {
        return None;
    }
    // The low eight digits are joined within one word: into four lanes of two digits, two of four, and one number.
    let twos = (ones & 0x00FF_00FF_00FF_00FF) + ((ones >> 8) & 0x00FF_00FF_00FF_00FF) * 10;
    let fours = (twos & 0x0000_FFFF_0000_FFFF) + ((twos >> 16) & 0x0000_FFFF_0000_FFFF) * 100;
    let low = (fours & 0xFFFF_FFFF) + (fours >> 32) * 10_000;
    let high = u64::from(ninth + 10 * tenth);
    Some(low + high * 100_000_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_skip_empty_names_and_values() {
        let found: Vec<_> = pairs(b"a\x011\x02\x01x\x02b\x01\x02c\x013").collect();
        assert_eq!(found, [(&b"a"[..], &b"1"[..]), (&b"c"[..], &b"3"[..])]);
    }

    #[test]
    fn the_crc_property_has_its_lowest_digit_first() {
        let property = crc_property(1_234_567_890);
        assert_eq!(&property, b"__CRC32#\x010987654321\x02");
        assert_eq!(crc_digits(&property).and_then(parse_crc_digits), Some(1_234_567_890));
        assert_eq!(parse_crc_digits(b"098765:321"), None);
    }
}
