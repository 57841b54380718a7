//! What this process holds, as Linux shows it.

use std::os::fd::AsRawFd;
use std::path::Path;

/// The files under `dir` that are open. A deleted one ends in ` (deleted)`.
pub fn open_files_in(dir: &Path) -> Vec<String> {
    let targets = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
    targets
        .filter(|target| target.starts_with(dir))
        .map(|target| target.display().to_string())
        .collect()
}

pub fn mappings_in(dir: &Path) -> Vec<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines()
        .filter(|line| line.contains(dir.to_str().unwrap()))
        .map(str::to_owned)
        .collect()
}

/// How many deleted files under `dir` still take up space, being open or mapped.
pub fn deleted_files_held_in(dir: &Path) -> usize {
    let held = open_files_in(dir)
        .into_iter()
        .chain(mappings_in(dir))
        .filter(|line| line.ends_with("(deleted)"));
    held.map(|line| line[line.find('/').unwrap()..].to_owned())
        .collect::<std::collections::BTreeSet<_>>()
        .len()
}

/// How much of a file is in the page cache.
pub fn cached_bytes(path: &Path) -> u64 {
    let file = std::fs::File::open(path).unwrap();
    let len = file.metadata().unwrap().len() as usize;
    let mut pages = vec![0u8; len.div_ceil(4096)];
    // SAFETY: the mapping is this function's own and is never read, and `pages` has a byte for each page of it.
    unsafe {
        let map = libc::mmap(
            std::ptr::null_mut(),
            len,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        assert_eq!(
            (libc::mincore(map, len, pages.as_mut_ptr()), libc::munmap(map, len)),
            (0, 0)
        );
    }
    pages.iter().filter(|&&flags| flags & 1 == 1).count() as u64 * 4096
}
