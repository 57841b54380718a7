//! Statistics about this process's memory, for the store's metrics.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Totals over a set of file mappings.
#[derive(Default)]
pub(crate) struct Mappings {
    /// The number of distinct files that are mapped.
    pub files: u64,
    /// The size of the mappings.
    pub bytes: u64,
    /// The mapped bytes that are in memory.
    pub resident: u64,
    /// The bytes in memory that belong to pinned mappings.
    pub locked: u64,
}

/// Adds up this process's mappings of the files directly in `dirs`. The totals are zero if the system has no `/proc`.
pub(crate) fn mappings_in(dirs: &[PathBuf]) -> Mappings {
    let mut total = Mappings::default();
    let Ok(smaps) = std::fs::File::open("/proc/self/smaps") else {
        return total;
    };
    let mut file_names = BTreeSet::new();
    // Each mapping has a header line that ends with the file's path, and then `Field: value` lines.
    let mut is_in_dirs = false;
    let mut rss_bytes = 0;
    for line in BufReader::new(smaps).split(b'\n').map_while(Result::ok) {
        let text = String::from_utf8_lossy(&line);
        let mut words = text.split_whitespace();
        let field = words.next().unwrap_or_default();
        let is_header = !field.ends_with(':');
        if is_header {
            let (dir, file_name) = split_mapped_path(&line);
            is_in_dirs = dirs.iter().any(|wanted| without_trailing_slash(wanted) == dir);
            if is_in_dirs {
                file_names.insert(file_name.to_vec());
            }
            continue;
        }
        let kib: u64 = words.next().unwrap_or_default().parse().unwrap_or(0);
        let bytes = kib * 1024;
        match field {
            "Size:" if is_in_dirs => total.bytes += bytes,
            // Pss counts half of a page in each mapping if both the writer and the readers have it mapped.
            "Pss:" if is_in_dirs => total.resident += bytes,
            "Rss:" => rss_bytes = bytes,
            // The flag `lo` marks a mapping that is locked in memory.
            "VmFlags:" if is_in_dirs && text.contains(" lo") => total.locked += rss_bytes,
            _ => {}
        }
    }
    total.files = file_names.len() as u64;
    total
}

/// Splits the path in a header line of `smaps` before its last slash. Both parts are empty if the line has no path.
fn split_mapped_path(header: &[u8]) -> (&[u8], &[u8]) {
    let path_start = header.iter().position(|&byte| byte == b'/').unwrap_or(header.len());
    let path = &header[path_start..];
    let last_slash = path.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
    path.split_at(last_slash)
}

fn without_trailing_slash(dir: &Path) -> &[u8] {
    let bytes = dir.as_os_str().as_bytes();
    bytes.strip_suffix(b"/").unwrap_or(bytes)
}

/// The number of this process's page faults that had to read from the disk.
pub(crate) fn major_faults() -> u64 {
    // SAFETY: all zeros is a valid `rusage`, and the pointer is valid for the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_majflt as u64
    }
}
