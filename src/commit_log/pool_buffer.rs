//! The transient pool, where records wait in memory so that one `pwrite` can take many of them.

use crate::disk::Buffer;
use crate::error::Result;
use crate::format::record::HEAD_LEN;

/// Half of the pool. Puts fill one half while the other is being committed.
pub(super) struct PoolBuffer {
    buffer: Buffer,
    /// The length of `buffer`, except while it contains an oversized put.
    default_capacity: usize,
    len: usize,
    records: u64,
    runs: Vec<RunStart>,
    end: u64,
    /// Whether the next record starts a new run.
    is_run_closed: bool,
}

/// The start of a *run*: bytes that are consecutive in the buffer and in one log file. A commit writes
/// each run with its first head last, so a kill keeps all of a run or none.
struct RunStart {
    log_offset: u64,
    buffer_position: usize,
}

impl PoolBuffer {
    pub fn half_of(pool_size: u64) -> Result<Self> {
        let default_capacity = (pool_size / 2) as usize;
        Ok(Self {
            buffer: Buffer::new(default_capacity)?,
            default_capacity,
            len: 0,
            records: 0,
            runs: Vec::with_capacity(4),
            end: 0,
            is_run_closed: false,
        })
    }

    /// How many bytes the buffer contains.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many records the buffer contains, not counting blanks.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The log offset up to which the log is committed once this buffer is.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns whether `len` more bytes fit. An empty buffer grows to fit a put that is larger than its capacity.
    #[inline]
    pub fn make_room(&mut self, len: usize) -> Result<bool> {
        if self.len == 0 && len > self.buffer.len() {
            self.buffer = Buffer::new(len)?;
        }
        Ok(self.len + len <= self.buffer.len())
    }

    /// Ends the current run if `len` more bytes would make it longer than `max_run_len`.
    #[inline]
    pub fn limit_run(&mut self, len: usize, max_run_len: usize) {
        let run_start = self.runs.last().map_or(0, |run| run.buffer_position);
        self.is_run_closed = self.len - run_start + len > max_run_len;
    }

    /// Appends a record or blank of `len` bytes: `head`, and the rest as `fill` encodes it.
    /// `starts_file` says that `log_offset` is the base of a log file.
    #[inline]
    pub fn append(
        &mut self,
        log_offset: u64,
        starts_file: bool,
        len: usize,
        head: [u8; HEAD_LEN],
        fill: impl FnOnce(&mut [u8]),
    ) {
        if starts_file || self.len == 0 || self.is_run_closed {
            self.is_run_closed = false;
            self.runs.push(RunStart {
                log_offset,
                buffer_position: self.len,
            });
        }
        let (head_out, rest_out) = self.buffer[self.len..self.len + len].split_at_mut(HEAD_LEN);
        head_out.copy_from_slice(&head);
        fill(rest_out);
        self.len += len;
        let is_record = len > HEAD_LEN;
        self.records += u64::from(is_record);
        self.end = log_offset + len as u64;
    }

    /// Moves [`Self::end`] to the end of a file after a blank, which stands for all the rest of that file.
    pub fn skip_to(&mut self, end: u64) {
        self.end = end;
    }

    /// The log offset and the bytes of each run.
    pub fn runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.runs.iter().enumerate().map(|(index, run)| {
            let next_run = self.runs.get(index + 1);
            let end = next_run.map_or(self.len, |next| next.buffer_position);
            (run.log_offset, &self.buffer[run.buffer_position..end])
        })
    }

    /// Empties the buffer, and shrinks it again if it has grown for an oversized put.
    pub fn clear(&mut self) {
        self.len = 0;
        self.records = 0;
        self.runs.clear();
        if self.buffer.len() > self.default_capacity
            && let Ok(buffer) = Buffer::new(self.default_capacity)
        {
            self.buffer = buffer;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(buffer: &mut PoolBuffer, log_offset: u64, starts_file: bool, len: usize) {
        assert!(buffer.make_room(len).unwrap());
        buffer.append(log_offset, starts_file, len, [0; HEAD_LEN], |_| ());
    }

    #[test]
    fn a_roll_starts_a_new_run() {
        let mut buffer = PoolBuffer::half_of(8192).unwrap();
        append(&mut buffer, 800, false, 100);
        append(&mut buffer, 900, false, HEAD_LEN);
        append(&mut buffer, 1000, true, 200);
        let runs: Vec<_> = buffer.runs().map(|(start, bytes)| (start, bytes.len())).collect();
        assert_eq!(runs, [(800, 100 + HEAD_LEN), (1000, 200)]);
        assert_eq!(buffer.records(), 2);
        assert_eq!(buffer.end(), 1200);
    }

    #[test]
    fn only_an_empty_buffer_grows_for_an_oversized_put() {
        let mut buffer = PoolBuffer::half_of(8192).unwrap();
        append(&mut buffer, 0, true, 1 << 20);
        buffer.clear();
        append(&mut buffer, 1 << 20, false, 100);
        assert!(!buffer.make_room(1 << 19).unwrap());
    }
}
