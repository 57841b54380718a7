//! Packing a chunk of queue entries, so that a long burst of puts takes little memory.
//!
//! Neighbouring entries differ little, so a packed entry takes 3 to 10 bytes in place of 20.

use crate::format::queue_entry::{Entry, RawEntry};

const WORD_LEN: usize = size_of::<u64>();

/// Entries that no longer change, with one column for each field.
pub(super) struct PackedEntries {
    log_offsets: Column,
    sizes: Column,
    tag_codes: Column,
}

impl PackedEntries {
    pub fn new(entries: &[RawEntry]) -> Self {
        let decoded = entries.iter().map(Entry::decode);
        Self {
            log_offsets: Column::new(decoded.clone().map(|entry| entry.log_offset as i64)),
            sizes: Column::new(decoded.clone().map(|entry| i64::from(entry.size))),
            tag_codes: Column::new(decoded.map(|entry| entry.tag_code)),
        }
    }

    /// Fills `out` with the entries from `first_index` on. The chunk must have that many.
    #[inline]
    pub fn unpack(&self, first_index: usize, out: &mut [RawEntry]) {
        for (index, raw) in (first_index..).zip(out) {
            let entry = Entry {
                log_offset: self.log_offsets.get(index) as u64,
                size: self.sizes.get(index) as u32,
                tag_code: self.tag_codes.get(index),
            };
            *raw = entry.encode();
        }
    }
}

/// Numbers, each kept as its distance from the smallest, in as many bytes as the largest distance needs.
struct Column {
    min: i64,
    /// The bytes of each distance. It is 0 if all numbers are equal.
    width: usize,
    /// Has the lowest `width` bytes set.
    mask: u64,
    /// The distances in little-endian order, and then padding, so that each can be read as a whole word.
    bytes: Box<[u8]>,
}

impl Column {
    #[inline(always)]
    fn new(numbers: impl ExactSizeIterator<Item = i64> + Clone) -> Self {
        let min = numbers.clone().min().unwrap_or(0);
        let max = numbers.clone().max().unwrap_or(0);
        let unused_bytes = max.abs_diff(min).leading_zeros() / u8::BITS;
        let width = WORD_LEN - unused_bytes as usize;
        let mut bytes = vec![0; numbers.len() * width + WORD_LEN];
        if width > 0 {
            for (index, number) in numbers.enumerate() {
                bytes[index * width..][..WORD_LEN].copy_from_slice(&number.abs_diff(min).to_le_bytes());
            }
        }
        Self {
            min,
            width,
            mask: u64::MAX.unbounded_shr(unused_bytes * u8::BITS),
            bytes: bytes.into(),
        }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> i64 {
        let word = self.bytes[index * self.width..].first_chunk();
        let distance = u64::from_le_bytes(*word.expect("the column is padded")) & self.mask;
        self.min.wrapping_add_unsigned(distance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_whatever_their_spread() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let base = random.u64(..);
            let shifts = [random.u32(0..=64), random.u32(0..=64), random.u32(0..=64)];
            let entries: Vec<RawEntry> = (0..random.usize(1..20))
                .map(|_| {
                    let [log_offset, size, tag_code] =
                        shifts.map(|shift| base.wrapping_add(random.u64(..).unbounded_shr(shift)));
                    let entry = Entry {
                        log_offset,
                        size: size as u32,
                        tag_code: tag_code as i64,
                    };
                    entry.encode()
                })
                .collect();
            let first_index = random.usize(..entries.len());
            let mut unpacked = vec![RawEntry::default(); entries.len() - first_index];
            PackedEntries::new(&entries).unpack(first_index, &mut unpacked);
            assert_eq!(unpacked, entries[first_index..]);
        }
    }

    #[test]
    fn a_column_takes_the_bytes_of_its_spread_and_not_of_its_numbers() {
        let width = |numbers: [i64; 2]| Column::new(numbers.into_iter()).width;
        assert_eq!(width([1 << 40, 1 << 40]), 0);
        assert_eq!(width([1 << 40, (1 << 40) + 255]), 1);
        assert_eq!(width([1 << 40, (1 << 40) + 256]), 2);
        assert_eq!(width([i32::MIN.into(), i32::MAX.into()]), 4);
        assert_eq!(width([i64::MIN, i64::MAX]), 8);
    }
}
