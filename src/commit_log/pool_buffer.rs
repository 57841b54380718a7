//! The transient pool, where records wait for one `pwrite` to take many of them.

use crate::disk::Buffer;
use crate::error::Result;
use crate::format::record::HEAD_LEN;

/// Half of the pool. Puts fill one half while the other is being committed.
pub(super) struct PoolBuffer {
    buffer: Buffer,
    usual_capacity: usize,
    len: usize,
    records: u64,
    /// The log offset and buffer position of each unbroken run; a roll starts a new one.
    runs: Vec<(u64, usize)>,
    /// The log offset just past the last byte staged.
    end: u64,
}

impl PoolBuffer {
    pub fn half_of(pool_size: u64) -> Result<Self> {
        let usual_capacity = (pool_size / 2) as usize;
        Ok(Self {
            buffer: Buffer::new(usual_capacity)?,
            usual_capacity,
            len: 0,
            records: 0,
            runs: Vec::with_capacity(4),
            end: 0,
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether `len` more bytes fit. A put larger than the whole stage gets one of its own size.
    #[inline]
    pub fn make_room(&mut self, len: usize) -> Result<bool> {
        if self.len == 0 && len > self.buffer.len() {
            self.buffer = Buffer::new(len)?;
        }
        Ok(self.len + len <= self.buffer.len())
    }

    #[inline]
    pub fn append(
        &mut self,
        offset: u64,
        opens_file: bool,
        len: usize,
        head: [u8; HEAD_LEN],
        fill: impl FnOnce(&mut [u8]),
    ) {
        if opens_file || self.len == 0 {
            self.runs.push((offset, self.len));
        }
        let (front, rest) = self.buffer[self.len..self.len + len].split_at_mut(HEAD_LEN);
        front.copy_from_slice(&head);
        fill(rest);
        self.len += len;
        self.records += u64::from(len > HEAD_LEN);
        self.end = offset + len as u64;
    }

    /// After a blank, which stands for all the rest of its file.
    pub fn skip_to(&mut self, end: u64) {
        self.end = end;
    }

    /// The staged bytes with their log offsets. No run crosses from one file into the next.
    pub fn runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let ends = self.runs.iter().skip(1).map(|run| run.1).chain([self.len]);
        self.runs
            .iter()
            .zip(ends)
            .map(|(&(offset, start), end)| (offset, &self.buffer[start..end]))
    }

    pub fn clear(&mut self) {
        (self.len, self.records) = (0, 0);
        self.runs.clear();
        if self.buffer.len() > self.usual_capacity
            && let Ok(buffer) = Buffer::new(self.usual_capacity)
        {
            self.buffer = buffer;
        }
    }
}
