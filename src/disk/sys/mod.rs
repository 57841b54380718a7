//! Raw system calls: here those that every Unix has, and beside them those that only Linux does.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod os;
mod process;

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

pub(super) use os::*;
pub(crate) use process::{major_faults, mappings_in};

fn check(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The room on a filesystem, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What anyone has taken.
    pub used: u64,
    /// What this user may still take.
    pub free: u64,
}

#[allow(clippy::unnecessary_cast, reason = "the field types differ between systems")]
pub(super) fn space(file: &File) -> io::Result<Space> {
    let mut stats = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the descriptor is open, and the call fills `stats` when it succeeds.
    let stats = unsafe {
        check(libc::fstatvfs(file.as_raw_fd(), stats.as_mut_ptr()))?;
        stats.assume_init()
    };
    // A filesystem that reports no size at all, as some in memory do, has no known limit.
    let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize as u64);
    let free = if stats.f_blocks == 0 { u64::MAX / 2 } else { bytes(stats.f_bavail as u64) };
    Ok(Space { used: bytes((stats.f_blocks as u64).saturating_sub(stats.f_bfree as u64)), free })
}

/// A limit that the system sets on this process.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    OpenFiles,
    LockedBytes,
}

impl Limit {
    #[allow(clippy::unnecessary_cast, reason = "the field type differs between systems")]
    pub fn value(self) -> u64 {
        let resource = match self {
            Self::OpenFiles => libc::RLIMIT_NOFILE,
            Self::LockedBytes => libc::RLIMIT_MEMLOCK,
        };
        let mut limit = libc::rlimit { rlim_cur: 256, rlim_max: 256 };
        // SAFETY: `limit` is valid for writing. With these resources the call cannot fail.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur as u64
    }
}

fn page_len() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The machine's memory, or the container's limit if that is lower.
pub(crate) fn usable_memory() -> u64 {
    // SAFETY: the call has no preconditions.
    let pages = u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).unwrap_or(1 << 18);
    (pages * page_len() as u64).min(os::container_memory().unwrap_or(u64::MAX))
}

/// How many mappings a process may have.
pub(crate) fn most_mappings() -> u64 {
    number_in("/proc/sys/vm/max_map_count".as_ref()).unwrap_or(65_530)
}

fn number_in(path: &std::path::Path) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number that spells `unix_ms` as `yyyyMMddHHmmssSSS` in the local time zone.
pub(crate) fn local_time_digits(unix_ms: i64) -> u64 {
    let seconds = (unix_ms / 1000) as libc::time_t;
    // SAFETY: all zeros is a valid `tm`, and both pointers are valid for the call.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut time);
        time
    };
    let year = (time.tm_year + 1900).clamp(1970, 9000) as u64;
    let parts = [time.tm_mon + 1, time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec];
    parts.iter().fold(year, |digits, &part| digits * 100 + part as u64) * 1000 + unix_ms.rem_euclid(1000) as u64
}

fn first_byte_lock(file: &File, command: libc::c_int, kind: libc::c_short) -> io::Result<libc::c_short> {
    // SAFETY: all zeros is a valid `flock`, the descriptor is open, and the pointer outlives the call.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_whence, lock.l_len) = (kind, libc::SEEK_SET as libc::c_short, 1);
        check(libc::fcntl(file.as_raw_fd(), command, &mut lock))?;
        Ok(lock.l_type)
    }
}

/// Takes or releases the lock. Returns false if someone else has it.
pub(super) fn set_lock(file: &File, locked: bool) -> io::Result<bool> {
    let kind = if locked { libc::F_WRLCK } else { libc::F_UNLCK };
    match first_byte_lock(file, os::SET_LOCK, kind as libc::c_short) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        result => result.map(|_| true),
    }
}

pub(super) fn is_locked(file: &File) -> io::Result<bool> {
    Ok(first_byte_lock(file, os::GET_LOCK, libc::F_RDLCK as libc::c_short)? != libc::F_UNLCK as libc::c_short)
}
