//! A record's properties: `name 01 value 02`, repeated, and the checksum that may end them.

use crate::message::{KEYS, RECORD_CRC, TAGS, UNIQUE_KEY};

pub(crate) const NAME_END: u8 = 1;
pub(crate) const VALUE_END: u8 = 2;
pub(crate) const MAX_LEN: usize = i16::MAX as usize;
/// The length of the `__CRC32#` property with its separators.
pub(crate) const CRC_LEN: usize = 20;

const DELAY: &str = "DELAY";

/// The name and value of each property, less the empty ones that RocketMQ's readers drop.
#[inline]
pub(crate) fn pairs(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let end = find(VALUE_END, rest).unwrap_or(rest.len());
            let pair = &rest[..end];
            rest = rest.get(end + 1..).unwrap_or_default();
            if let Some(at) = find(NAME_END, pair).filter(|&at| at > 0 && at + 1 < pair.len()) {
                return Some((&pair[..at], &pair[at + 1..]));
            }
        }
        None
    })
}

/// The first position of `needle`. Names and values are a few words long, too short to repay
/// the set-up of a vector search.
#[inline(always)]
fn find(needle: u8, bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (n, word) in words.iter().enumerate() {
        let diff = u64::from_le_bytes(*word) ^ (ONES * u64::from(needle));
        let hits = diff.wrapping_sub(ONES) & !diff & (ONES << 7);
        if hits != 0 {
            return Some(n * 8 + hits.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|&b| b == needle).map(|at| words.len() * 8 + at)
}

/// The properties that queues and index are built from; empty where absent.
#[derive(Default)]
pub(crate) struct Routing<'a> {
    pub tag: &'a [u8],
    pub delay_level: &'a [u8],
    key_list: &'a [u8],
    unique_key: &'a [u8],
}

impl<'a> Routing<'a> {
    #[inline]
    pub fn of(properties: &'a [u8]) -> Self {
        let mut routing = Self::default();
        let crc_len = if crc_digits(properties).is_some() { CRC_LEN } else { 0 };
        for (name, value) in pairs(&properties[..properties.len() - crc_len]) {
            if name == TAGS.as_bytes() {
                routing.tag = value;
            } else if name == KEYS.as_bytes() {
                routing.key_list = value;
            } else if name == UNIQUE_KEY.as_bytes() {
                routing.unique_key = value;
            } else if name == DELAY.as_bytes() {
                routing.delay_level = value;
            }
        }
        routing
    }

    /// Calls `visit` with each key, in the order in which Java indexes them.
    #[inline]
    pub fn for_each_key(&self, mut visit: impl FnMut(&'a [u8])) {
        if !self.unique_key.is_empty() {
            visit(self.unique_key);
        }
        let mut rest = self.key_list;
        while !rest.is_empty() {
            let end = find(b' ', rest).unwrap_or(rest.len());
            if end > 0 {
                visit(&rest[..end]);
            }
            rest = rest.get(end + 1..).unwrap_or_default();
        }
    }
}

/// The `__CRC32#` property for `crc`: ten digits, the least significant first.
#[inline]
pub(crate) fn crc_property(crc: u32) -> [u8; CRC_LEN] {
    let mut property = [VALUE_END; CRC_LEN];
    property[..8].copy_from_slice(RECORD_CRC.as_bytes());
    property[8] = NAME_END;
    let (mut low, mut high) = (crc % 100_000, crc / 100_000);
    for place in 0..5 {
        property[9 + place] = b'0' + (low % 10) as u8;
        property[14 + place] = b'0' + (high % 10) as u8;
        (low, high) = (low / 10, high / 10);
    }
    property
}

/// The digits of the `__CRC32#` property, if `properties` end with one.
#[inline]
pub(crate) fn crc_digits(properties: &[u8]) -> Option<&[u8]> {
    let last = properties.last_chunk::<CRC_LEN>()?;
    (last[..8] == *RECORD_CRC.as_bytes() && last[8] == NAME_END && last[19] == VALUE_END).then_some(&last[9..19])
}
