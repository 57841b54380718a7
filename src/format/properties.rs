//! A record's properties: `name 01 value 02`, repeated, and the checksum that may end them.

use crate::message::{KEYS, RECORD_CRC, TAGS, UNIQUE_KEY};

pub(crate) const NAME_END: u8 = 1;
pub(crate) const VALUE_END: u8 = 2;
pub(crate) const MAX_LEN: usize = i16::MAX as usize;
/// The length of the `__CRC32#` property with its separators.
pub(crate) const CRC_LEN: usize = 20;

const DELAY: &str = "DELAY";

/// The name and value of each property, less the empty ones that RocketMQ's readers drop.
pub(crate) fn pairs(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let all = std::iter::from_fn(move || (!rest.is_empty()).then(|| take_until(VALUE_END, &mut rest)));
    all.filter_map(|mut pair| {
        Some((take_until(NAME_END, &mut pair), pair)).filter(|(name, value)| !name.is_empty() && !value.is_empty())
    })
}

/// Takes what comes before the next `separator` off `rest`, and the separator too.
#[inline(always)]
fn take_until<'a>(separator: u8, rest: &mut &'a [u8]) -> &'a [u8] {
    let (taken, after) = rest.split_at(find(separator, rest).unwrap_or(rest.len()));
    *rest = after.get(1..).unwrap_or_default();
    taken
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
    #[inline(always)]
    pub fn of(properties: &'a [u8]) -> Self {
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

    /// Calls `visit` with each key, in the order in which Java indexes them.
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
    }
}

#[inline(always)]
fn value_of<'a>(name: &str, pair: &'a [u8]) -> Option<&'a [u8]> {
    pair.strip_prefix(name.as_bytes())?.strip_prefix(&[NAME_END]).filter(|value| !value.is_empty())
}

/// The `__CRC32#` property for `crc`: ten digits, the least significant first.
#[inline(always)]
pub(crate) fn crc_property(crc: u32) -> [u8; CRC_LEN] {
    let mut property = [VALUE_END; CRC_LEN];
    property[..8].copy_from_slice(RECORD_CRC.as_bytes());
    property[8] = NAME_END;
    let (high, low) = (crc / 100_000_000, u64::from(crc % 100_000_000));
    // The low eight digits are halved three times over, in all lanes of one word at once.
    let fours = (low % 10_000) | ((low / 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007F_0000_007F;
    let twos = (fours - hundreds * 100) | (hundreds << 16);
    let tens = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    let digits = (twos - tens * 10) | (tens << 8);
    property[9..17].copy_from_slice(&(digits | u64::from_ne_bytes([b'0'; 8])).to_le_bytes());
    (property[17], property[18]) = (b'0' + (high % 10) as u8, b'0' + (high / 10) as u8);
    property
}

/// The digits of the `__CRC32#` property, if `properties` end with one.
#[inline(always)]
pub(crate) fn crc_digits(properties: &[u8]) -> Option<&[u8; 10]> {
    let last = properties.last_chunk::<CRC_LEN>()?;
    (last[..8] == *RECORD_CRC.as_bytes() && last[8] == NAME_END && last[19] == VALUE_END)
        .then_some(last[9..].first_chunk()?)
}

/// The number that those digits spell, lowest first. Reading them need not wait for the checksum, as spelling that would.
#[inline(always)]
pub(crate) fn crc_of_digits(digits: &[u8; 10]) -> Option<u64> {
    let [low @ .., ninth, tenth] = *digits;
    let (ones, high) = (u64::from_le_bytes(low) ^ u64::from_ne_bytes([b'0'; 8]), [ninth ^ b'0', tenth ^ b'0']);
    let are_digits = (ones | ones.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0;
    if !are_digits || high[0] > 9 || high[1] > 9 {
        return None;
    }
    // Neighbours are joined three times over, in all lanes of one word at once.
    let twos = (ones & 0x00FF_00FF_00FF_00FF) + (ones >> 8 & 0x00FF_00FF_00FF_00FF) * 10;
    let fours = (twos & 0x0000_FFFF_0000_FFFF) + (twos >> 16 & 0x0000_FFFF_0000_FFFF) * 100;
    Some((fours & 0xFFFF_FFFF) + (fours >> 32) * 10_000 + u64::from(high[0] + 10 * high[1]) * 100_000_000)
}
