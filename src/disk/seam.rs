//! Where tests watch the store's system calls, fail them, or move its clock.
#![cfg_attr(not(feature = "test-seam"), expect(dead_code, reason = "only a seam reads a call"))]

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

/// Stands between the store and the system.
pub trait Seam: Send + Sync {
    /// Makes the call with `run`, or fails in its place.
    #[allow(clippy::missing_errors_doc)]
    fn call(&self, call: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;

    /// The room that the store is to see where `dir` is.
    fn space(&self, _dir: &Path, real: super::Space) -> super::Space {
        real
    }

    /// The time that the store is to see.
    fn clock(&self, unix_ms: i64) -> i64 {
        unix_ms
    }
}

/// One system call.
#[derive(Debug)]
pub struct Call<'a> {
    /// What it does.
    pub op: Op,
    /// What it does it to; for a link or a rename, the new name.
    pub path: &'a Path,
    /// The open file, if it works on one.
    pub file: Option<&'a fs::File>,
}

/// A kind of system call. Ranges are positions in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Op {
    Open,
    Create,
    CreateDir,
    Stat,
    List,
    Remove,
    Link,
    Rename,
    Lock,
    Map,
    Read,
    Write(Range<u64>),
    Zero(Range<u64>),
    SetLen,
    Reserve,
    Sync(Range<u64>),
    SyncDir,
    SyncFilesystem,
}

impl Op {
    /// Whether the call makes something durable.
    pub fn is_sync(&self) -> bool {
        matches!(self, Self::Sync(_) | Self::SyncDir | Self::SyncFilesystem)
    }

    pub(super) fn action(&self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Create | Self::CreateDir | Self::Link | Self::Rename => "create",
            Self::Stat => "examine",
            Self::List => "list",
            Self::Remove => "remove",
            Self::Lock => "lock",
            Self::Map => "map",
            Self::Read => "read",
            Self::Write(_) | Self::Zero(_) => "write",
            Self::SetLen | Self::Reserve => "allocate",
            Self::Sync(_) | Self::SyncDir | Self::SyncFilesystem => "sync",
        }
    }
}
