//! An open file.

use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Disk, Op, sys};
use crate::error::{Error, Result};

const CHUNK_LEN: u64 = 1 << 20;
static ZEROS: [u8; 1 << 18] = [0; 1 << 18];

/// What the kernel is told of reads to come.
#[derive(Clone, Copy)]
pub(crate) enum Plan {
    ReadSoon,
    /// The pages may leave the cache.
    NeverAgain,
    /// For the whole file: the reader announces what it needs.
    NoReadAhead,
}

pub(crate) struct File {
    file: fs::File,
    path: PathBuf,
    disk: Disk,
}

impl File {
    pub(super) fn new(file: fs::File, path: PathBuf, disk: Disk) -> Self {
        Self { file, path, disk }
    }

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

    /// Has [`Self::may_have_readers`] say so, for as long as this is open or mapped.
    pub fn hold_for_readers(&self) {
        _ = self.call(Op::Lock, |file| Ok(file.try_lock_shared()));
    }

    /// They may be those of an earlier open of the store. Where files cannot be locked, it is always so.
    pub fn may_have_readers(&self) -> Result<bool> {
        self.call(Op::Lock, |file| Ok(file.try_lock().is_err() || file.unlock().is_err()))
    }

    /// Fills `out` from `position`, with zeros past the file's end. Returns the bytes that were there.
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

    /// Up to `len` bytes from `position`.
    pub fn read_vec(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let found = self.read(position, &mut bytes)?;
        bytes.truncate(found);
        Ok(bytes)
    }

    /// Whether reading `range` would not wait for the disk.
    pub fn is_cached(&self, range: Range<u64>) -> bool {
        sys::is_cached(&self.file, range)
    }

    pub fn announce(&self, range: Range<u64>, plan: Plan) {
        sys::announce(&self.file, range, plan);
    }

    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.call(Op::Write(position..position + bytes.len() as u64), |file| file.write_all_at(bytes, position))
    }

    /// Sends `head` and then `range`, straight from the page cache where the system can.
    pub fn send(&self, socket: &TcpStream, head: &[u8], range: Range<u64>) -> io::Result<()> {
        sys::send_file(socket, head, &self.file, range)
    }

    pub fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        pieces(range, ZEROS.len() as u64)
            .try_for_each(|piece| self.write(piece.start, &ZEROS[..(piece.end - piece.start) as usize]))
    }

    /// Copies `range` to `position` in `target`, which may be this file.
    pub fn copy_to(&self, range: Range<u64>, target: &File, position: u64) -> Result<()> {
        let mut buffer = vec![0; CHUNK_LEN.min(range.end - range.start) as usize];
        for piece in pieces(range.clone(), CHUNK_LEN) {
            let found = self.read(piece.start, &mut buffer[..(piece.end - piece.start) as usize])?;
            target.write(position + (piece.start - range.start), &buffer[..found])?;
        }
        Ok(())
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.call(Op::SetLen, |file| file.set_len(len))
    }

    /// Gives the file `len` bytes with blocks under all of them, so that no later write needs space.
    pub fn reserve(&self, len: u64) -> Result<()> {
        let metadata = self.call(Op::Stat, fs::File::metadata)?;
        let missing = len.saturating_sub(metadata.blocks() * 512);
        // A failed allocation would first take all the room there is from everyone else.
        if missing > self.call(Op::Stat, sys::space)?.free {
            return Err(Error::disk_full(&self.path));
        }
        let reserved = match self.call(Op::Reserve, |file| sys::reserve(file, len)) {
            // XFS wants room for the whole range, even where it is allocated already.
            Err(error) if error.is_disk_full() && missing == 0 => true,
            result => result?,
        };
        if reserved { Ok(()) } else { self.write_zeros(metadata.len()..len) }
    }

    /// Makes `range` read as zeros, on disk too after the next sync.
    pub fn zero(&self, range: Range<u64>) -> Result<()> {
        match self.call(Op::Zero(range.clone()), |file| sys::zero(file, range.clone())) {
            Ok(true) => return Ok(()),
            Err(error) if !error.is_disk_full() => return Err(error),
            _ => {}
        }
        self.nonzero_spans(range)?.into_iter().try_for_each(|span| self.write_zeros(span))
    }

    /// The parts of `range` that are not holes, in pieces small enough to read at once.
    pub fn data_pieces(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let extents = self.call(Op::Stat, |file| sys::data_extents(file, range.clone()))?;
        Ok(extents.into_iter().flat_map(|extent| pieces(extent, CHUNK_LEN)).collect())
    }

    /// Spans that together hold every nonzero byte of `range`, each starting and ending with one.
    pub fn nonzero_spans(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let mut buffer = vec![0; CHUNK_LEN.min(range.end.saturating_sub(range.start)) as usize];
        let mut spans = Vec::new();
        for piece in self.data_pieces(range)? {
            let bytes = &mut buffer[..(piece.end - piece.start) as usize];
            self.read(piece.start, bytes)?;
            if bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()]) {
                continue;
            }
            let first = bytes.iter().position(|&b| b != 0).unwrap_or(0) as u64;
            let last = bytes.iter().rposition(|&b| b != 0).unwrap_or(0) as u64;
            spans.push(piece.start + first..piece.start + last + 1);
        }
        Ok(spans)
    }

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

fn pieces(range: Range<u64>, len: u64) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(len as usize).map(move |start| start..range.end.min(start + len))
}
