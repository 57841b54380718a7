//! What the system says of this process's memory.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Default)]
pub(crate) struct Mappings {
    pub files: u64,
    pub bytes: u64,
    pub resident: u64,
    pub locked: u64,
}

/// The mappings of files in `dirs`; none where the system has no `/proc`.
pub(crate) fn mappings_in(dirs: &[PathBuf]) -> Mappings {
    let (mut total, mut files) = (Mappings::default(), BTreeSet::new());
    let Ok(smaps) = std::fs::File::open("/proc/self/smaps") else { return total };
    let (mut is_ours, mut resident) = (false, 0);
    for line in BufReader::new(smaps).split(b'\n').map_while(Result::ok) {
        let text = String::from_utf8_lossy(&line);
        let mut words = text.split_whitespace();
        let (name, value) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let bytes = value.parse::<u64>().unwrap_or(0) * 1024;
        match name {
            _ if !name.ends_with(':') => {
                let path = line.iter().position(|&byte| byte == b'/').map_or(&[][..], |at| &line[at..]);
                let dir = &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
                is_ours = dirs.iter().any(|ours| {
                    ours.as_os_str().as_bytes().strip_suffix(b"/").unwrap_or(ours.as_os_str().as_bytes()) == dir
                });
                files.extend(is_ours.then(|| path[dir.len()..].to_vec()));
            }
            "Size:" if is_ours => total.bytes += bytes,
            // A page that both the writer and the readers have mapped is half in each.
            "Pss:" if is_ours => total.resident += bytes,
            "Rss:" => resident = bytes,
            "VmFlags:" if is_ours && text.contains(" lo") => total.locked += resident,
            _ => {}
        }
    }
    Mappings { files: files.len() as u64, ..total }
}

pub(crate) fn major_faults() -> u64 {
    // SAFETY: all zeros is a valid `rusage`, and the pointer is valid for the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_majflt as u64
    }
}
