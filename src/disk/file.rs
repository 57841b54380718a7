//! An open file: reads and writes at a file position, block reservation, syncs and page cache advice.

use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::sys::{self, Fallocate};
use super::{Disk, Op};
use crate::error::{Error, Result};

/// The maximum number of bytes that a copy or a scan reads at once.
const CHUNK_LEN: u64 = 1 << 20;
/// The unit of `st_blocks`, whatever the block size of the filesystem.
const STAT_BLOCK_LEN: u64 = 512;
static ZEROS: [u8; 1 << 18] = [0; 1 << 18];

/// Advice to the kernel about future reads, as `posix_fadvise` takes it.
#[derive(Clone, Copy)]
pub(crate) enum Plan {
    /// The range will be read soon, so the kernel should start loading it.
    WillNeed,
    /// The range will not be read again, so its pages may leave the page cache.
    DontNeed,
    /// Turns read-ahead off for the whole file. The reader asks for the ranges that it needs with `WillNeed`.
    NoReadAhead,
}

/// An open file that knows its path, for errors, and makes its calls through its [`Disk`].
pub(crate) struct File {
    file: fs::File,
    path: PathBuf,
    disk: Disk,
}

impl File {
    pub(super) fn new(file: fs::File, path: PathBuf, disk: Disk) -> Self {
        Self { file, path, disk }
    }

    /// Makes a system call on this file. See [`Disk::call`].
    pub(super) fn call<T>(&self, op: Op, mut run: impl FnMut(&fs::File) -> io::Result<T>) -> Result<T> {
        self.disk.call(op, &self.path, Some(&self.file), || run(&self.file))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn len(&self) -> Result<u64> {
        self.call(Op::Stat, |file| Ok(file.metadata()?.len()))
    }

    /// Whether some directory still has a name for the file.
    pub fn is_linked(&self) -> Result<bool> {
        self.call(Op::Stat, |file| Ok(file.metadata()?.nlink() > 0))
    }

    /// Takes a shared lock, which [`Self::may_have_readers`] detects for as long as this file is open or mapped.
    pub fn register_reader(&self) {
        _ = self.call(Op::Lock, |file| Ok(file.try_lock_shared()));
    }

    /// Whether a reader has the file open, as [`Self::register_reader`] signals. The reader may belong to an earlier
    /// open of the store. On a filesystem that cannot lock files, the answer is always true.
    pub fn may_have_readers(&self) -> Result<bool> {
        self.call(Op::Lock, |file| {
            if file.try_lock().is_err() {
                return Ok(true);
            }
            let unlocked = file.unlock();
            Ok(unlocked.is_err())
        })
    }

    /// Fills `out` from `position`, with zeros past the file's end. Returns how many bytes the file supplied.
    pub fn read(&self, position: u64, out: &mut [u8]) -> Result<usize> {
        self.call(Op::Read, |file| {
            let mut filled = 0;
            while filled < out.len() {
                match file.read_at(&mut out[filled..], position + filled as u64) {
                    Ok(0) => break,
                    Ok(count) => filled += count,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            out[filled..].fill(0);
            Ok(filled)
        })
    }

    /// Reads `len` bytes from `position`, or fewer if the file ends first.
    pub fn read_vec(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read_len = self.read(position, &mut bytes)?;
        bytes.truncate(read_len);
        Ok(bytes)
    }

    /// Whether reading `range` would not wait for the disk.
    pub fn is_cached(&self, range: Range<u64>) -> bool {
        sys::is_cached(&self.file, range)
    }

    /// Tells the kernel how `range` will be read. Errors are ignored, since the call is only a hint.
    pub fn advise(&self, range: Range<u64>, plan: Plan) {
        sys::advise(&self.file, range, plan);
    }

    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.call(Op::Write(position..position + bytes.len() as u64), |file| {
            file.write_all_at(bytes, position)
        })
    }

    /// Sends `head` and then `range`, straight from the page cache where the system can.
    pub fn send(&self, socket: &TcpStream, head: &[u8], range: Range<u64>) -> io::Result<()> {
        sys::send_file(socket, head, &self.file, range)
    }

    pub fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        for piece in pieces(range, ZEROS.len() as u64) {
            self.write(piece.start, &ZEROS[..(piece.end - piece.start) as usize])?;
        }
        Ok(())
    }

    /// Copies `range` to `position` in `target`, which may be this file.
    pub fn copy_to(&self, range: Range<u64>, target: &File, position: u64) -> Result<()> {
        let mut buffer = vec![0; CHUNK_LEN.min(range.end - range.start) as usize];
        for piece in pieces(range.clone(), CHUNK_LEN) {
            let read_len = self.read(piece.start, &mut buffer[..(piece.end - piece.start) as usize])?;
            target.write(position + (piece.start - range.start), &buffer[..read_len])?;
        }
        Ok(())
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.call(Op::SetLen, |file| file.set_len(len))
    }

    /// Extends the file to `len` bytes and allocates all their blocks, so that no later write needs disk space.
    pub fn reserve(&self, len: u64) -> Result<()> {
        let metadata = self.call(Op::Stat, fs::File::metadata)?;
        let unallocated = len.saturating_sub(metadata.blocks() * STAT_BLOCK_LEN);
        // The free space is checked first, because an allocation that fails takes all of it from other writers.
        let free = self.call(Op::Stat, sys::space)?.free;
        if unallocated > free {
            return Err(Error::disk_full(&self.path));
        }
        match self.call(Op::Reserve, |file| sys::reserve(file, len)) {
            Ok(Fallocate::Done) => Ok(()),
            Ok(Fallocate::Unsupported) => self.write_zeros(metadata.len()..len),
            // XFS wants free space for the whole range, even where it is allocated already.
            Err(error) if error.is_disk_full() && unallocated == 0 => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Makes `range` read as zeros. The change is durable after the next sync.
    pub fn zero(&self, range: Range<u64>) -> Result<()> {
        match self.call(Op::Zero(range.clone()), |file| sys::zero(file, range.clone())) {
            Ok(Fallocate::Done) => return Ok(()),
            Ok(Fallocate::Unsupported) => {}
            Err(error) if error.is_disk_full() => {}
            Err(error) => return Err(error),
        }
        // The fallback overwrites only the spans that contain data, so it does not fill the file's holes.
        for span in self.nonzero_spans(range)? {
            self.write_zeros(span)?;
        }
        Ok(())
    }

    /// The parts of `range` that are not holes, in pieces small enough to read at once.
    pub fn data_pieces(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let extents = self.call(Op::Stat, |file| sys::data_extents(file, range.clone()))?;
        Ok(extents
            .into_iter()
            .flat_map(|extent| pieces(extent, CHUNK_LEN))
            .collect())
    }

    /// Finds spans that together contain every nonzero byte of `range`. Each span starts and ends with a nonzero byte.
    pub fn nonzero_spans(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let mut buffer = vec![0; CHUNK_LEN.min(range.end.saturating_sub(range.start)) as usize];
        let mut spans = Vec::new();
        for piece in self.data_pieces(range)? {
            let bytes = &mut buffer[..(piece.end - piece.start) as usize];
            self.read(piece.start, bytes)?;
            let is_all_zeros = bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()]);
            if is_all_zeros {
                continue;
            }
            let first = bytes.iter().position(|&b| b != 0).unwrap_or(0) as u64;
            let last = bytes.iter().rposition(|&b| b != 0).unwrap_or(0) as u64;
            spans.push(piece.start + first..piece.start + last + 1);
        }
        Ok(spans)
    }

    /// Syncs the whole file, with `fdatasync`.
    pub fn sync(&self) -> Result<()> {
        self.call(Op::Sync(0..u64::MAX), fs::File::sync_data)
    }

    /// Syncs `range` alone, and leaves the warmed pages beyond it dirty and writable.
    pub fn sync_range(&self, range: Range<u64>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.call(Op::Sync(range.clone()), |file| sys::sync_range(file, range.clone()))
    }

    /// Starts writing `range` out, so that the disk has work while an earlier range is synced.
    pub fn start_writeback(&self, range: Range<u64>) {
        sys::start_writeback(&self.file, range);
    }
}

/// Splits `range` into consecutive pieces of `len` bytes. The last piece may be shorter.
fn pieces(range: Range<u64>, len: u64) -> impl Iterator<Item = Range<u64>> {
    range
        .clone()
        .step_by(len as usize)
        .map(move |start| start..range.end.min(start + len))
}
