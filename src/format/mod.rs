//! Bytes in, values out. Nothing here does I/O, and no input makes a decoder panic.

pub(crate) mod backup_origin;
pub(crate) mod checkpoint;
pub(crate) mod compacted;
pub(crate) mod compression;
pub(crate) mod control;
pub(crate) mod draft;
pub(crate) mod epochs;
#[cfg(feature = "test-seam")]
pub(crate) mod exercise;
pub(crate) mod hash;
pub(crate) mod index;
pub(crate) mod loose_json;
pub(crate) mod properties;
pub(crate) mod queue_entry;
pub(crate) mod queue_table;
pub(crate) mod record;
pub(crate) mod removals;
pub(crate) mod sealed;
pub(crate) mod topic;

/// The name of the log or queue file that starts at `offset`.
pub(crate) fn offset_name(offset: u64) -> String {
    format!("{offset:020}")
}

pub(crate) fn parse_offset_name(name: &str) -> Option<u64> {
    parse_number_name(name, 20)
}

/// The number that a file name of exactly `digits` digits spells.
pub(crate) fn parse_number_name(name: &str, digits: usize) -> Option<u64> {
    let well_formed = name.len() == digits && name.bytes().all(|b| b.is_ascii_digit());
    name.parse::<i64>().ok().filter(|_| well_formed).map(|number| number as u64)
}

/// Takes big-endian fields off the front of a slice.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }
}

/// Fills a slice from the front. The caller sizes the slice, so running out of it is a bug.
struct Writer<'a>(&'a mut [u8]);

impl Writer<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        let (front, rest) = std::mem::take(&mut self.0).split_at_mut(bytes.len());
        front.copy_from_slice(bytes);
        self.0 = rest;
    }
}

/// The `N` bytes at `at`, or zeros if they lie outside `bytes`.
#[inline(always)]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..at + N).and_then(|found| found.try_into().ok()).unwrap_or([0; N])
}
