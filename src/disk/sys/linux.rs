//! The calls that only Linux has.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};

use super::{check, number_in, page_len};
use crate::disk::{Plan, Warmth};

/// These locks belong to the open file, so closing another descriptor of it does not drop them.
pub(super) const SET_LOCK: libc::c_int = libc::F_OFD_SETLK;
pub(super) const GET_LOCK: libc::c_int = libc::F_OFD_GETLK;

/// Returns false if the filesystem does not support `mode`.
fn fallocate(file: &File, mode: libc::c_int, range: Range<u64>) -> io::Result<bool> {
    loop {
        // SAFETY: the descriptor is open, and no memory is passed.
        match check(unsafe {
            libc::fallocate(file.as_raw_fd(), mode, range.start as _, (range.end - range.start) as _)
        }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return Ok(false),
            result => return result.map(|()| true),
        }
    }
}

pub fn reserve(file: &File, len: u64) -> io::Result<bool> {
    fallocate(file, 0, 0..len)
}

pub fn zero(file: &File, range: Range<u64>) -> io::Result<bool> {
    if range.is_empty() { Ok(true) } else { fallocate(file, libc::FALLOC_FL_ZERO_RANGE, range) }
}

pub fn data_extents(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    // SAFETY: the descriptor is open, and nothing else uses its position.
    let seek = |from: u64, whence| u64::try_from(unsafe { libc::lseek(file.as_raw_fd(), from as _, whence) });
    let mut extents = Vec::new();
    let mut from = range.start;
    while from < range.end {
        let extent = match seek(from, libc::SEEK_DATA) {
            Ok(start) => start..seek(start, libc::SEEK_HOLE).unwrap_or(u64::MAX).max(start + 1).min(range.end),
            Err(_) if io::Error::last_os_error().raw_os_error() == Some(libc::ENXIO) => break,
            Err(_) => from..range.end,
        };
        from = extent.end;
        extents.extend(Some(extent).filter(|extent| !extent.is_empty()));
    }
    Ok(extents)
}

fn map_range(file: &File, range: &Range<u64>) -> io::Result<MmapRaw> {
    MmapOptions::new().offset(range.start).len((range.end - range.start) as usize).map_raw_read_only(file)
}

/// `msync` is the one call that makes part of a file durable, and it needs no page to be touched.
/// The file must be open for writing, or the call does nothing.
pub fn sync_range(file: &File, range: Range<u64>) -> io::Result<()> {
    map_range(file, &range)?.flush()
}

pub fn start_writeback(file: &File, range: Range<u64>) {
    if !range.is_empty() {
        // SAFETY: the descriptor is open, and no memory is passed. The sync that follows reports any error.
        unsafe {
            libc::sync_file_range(
                file.as_raw_fd(),
                range.start as _,
                (range.end - range.start) as _,
                libc::SYNC_FILE_RANGE_WRITE,
            )
        };
    }
}

pub fn send_file(socket: &TcpStream, mut head: &[u8], file: &File, mut range: Range<u64>) -> io::Result<()> {
    while !range.is_empty() {
        let (mut offset, len) = (range.start as libc::off_t, (range.end - range.start) as usize);
        // SAFETY: both descriptors are open, and the pointers are to `head` and `offset`.
        let sent = unsafe {
            match head.len() {
                0 => libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut offset, len),
                // The head waits for the bytes that follow it, and shares their packet.
                _ => libc::send(
                    socket.as_raw_fd(),
                    head.as_ptr().cast(),
                    head.len(),
                    libc::MSG_MORE | libc::MSG_NOSIGNAL,
                ),
            }
        };
        match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) if head.is_empty() => range.start += count as u64,
            Ok(count) => head = &head[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn sync_filesystem(dir: &File) -> io::Result<bool> {
    // SAFETY: the descriptor is open, and no memory is passed.
    check(unsafe { libc::syncfs(dir.as_raw_fd()) }).map(|()| true)
}

pub fn honours_reservations(dir: &File) -> io::Result<bool> {
    const BTRFS: u32 = 0x9123_683E;
    const ZFS: u32 = 0x2FC1_2FC1;
    const BCACHEFS: u32 = 0xCA45_1A4E;
    const NFS: u32 = 0x6969;
    const FUSE: u32 = 0x6573_5546;
    let mut stats = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the descriptor is open, and the call fills `stats` when it succeeds.
    let stats = unsafe {
        check(libc::fstatfs(dir.as_raw_fd(), stats.as_mut_ptr()))?;
        stats.assume_init()
    };
    Ok(![BTRFS, ZFS, BCACHEFS, NFS, FUSE].contains(&(stats.f_type as u32)))
}

pub fn is_cached(file: &File, range: Range<u64>) -> bool {
    let page = page_len() as u64;
    let pages = range.start / page * page..range.end.next_multiple_of(page);
    let Ok(map) = map_range(file, &pages) else { return true };
    let mut resident = vec![0u8; map.len() / page as usize];
    // SAFETY: the mapping starts on a page, and `resident` has a byte for each of its pages.
    let answered = unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), resident.as_mut_ptr()) } == 0;
    !answered || resident.iter().all(|flags| flags & 1 == 1)
}

/// Advice is only advice: where the kernel refuses it, the writer takes the faults itself.
pub fn choose_pages(map: &MmapRaw, warmth: Warmth) {
    let advice = match warmth {
        Warmth::Cached => return,
        // Without `Random`, read-ahead would bring in more than was asked for, in sizes of its own.
        Warmth::WritableSmall => [Advice::Random, Advice::NoHugePage],
        // With `Random`, every fault counts as a miss, and after a hundred the pages are small again.
        Warmth::WritableHuge => [Advice::Sequential, Advice::HugePage],
    };
    for advice in advice {
        let _ = map.advise(advice);
    }
}

pub fn warm(map: &MmapRaw, range: Range<usize>, warmth: Warmth) {
    let advise = |advice| map.advise_range(advice, range.start, range.len());
    let populate = if warmth == Warmth::Cached { Advice::PopulateRead } else { Advice::PopulateWrite };
    // Kernels before 5.14 cannot populate.
    if advise(populate).is_err() {
        let _ = advise(Advice::WillNeed);
    }
}

pub fn prefer_huge_pages(map: &MmapMut) {
    let _ = map.advise(Advice::HugePage);
}

pub fn announce(file: &File, range: Range<u64>, plan: Plan) {
    let advice = match plan {
        Plan::ReadSoon => libc::POSIX_FADV_WILLNEED,
        Plan::NeverAgain => libc::POSIX_FADV_DONTNEED,
        Plan::NoReadAhead => libc::POSIX_FADV_RANDOM,
    };
    // SAFETY: the descriptor is open, and no memory is passed.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), range.start as _, (range.end - range.start) as _, advice) };
}

/// The lowest memory limit of this process's control group and those above it, in either version.
pub(super) fn container_memory() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| number_in(&Path::new(root).join(group).join(file))).min()
    });
    limits.min()
}
