//! The test seam, through which tests watch the store's system calls, make them fail, or move the store's clock.
#![cfg_attr(not(feature = "test-seam"), expect(dead_code, reason = "only a seam reads a call"))]

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

/// Intercepts the store's system calls.
pub trait Seam: Send + Sync {
    /// Makes the system call by calling `run`, or returns an error instead.
    #[allow(clippy::missing_errors_doc)]
    fn call(&self, call: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;

    /// Returns the disk space that the store should see for `dir`, given the `real` figures.
    fn space(&self, _dir: &Path, real: super::Space) -> super::Space {
        real
    }

    /// Returns the time that the store should see, given the real time.
    fn clock(&self, unix_ms: i64) -> i64 {
        unix_ms
    }
}

/// One system call.
#[derive(Debug)]
pub struct Call<'a> {
    /// The kind of call.
    pub op: Op,
    /// The path that the call works on. For a link or a rename, this is the new name.
    pub path: &'a Path,
    /// The open file, if the call works on one.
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

    /// The verb for an error message, as in "cannot sync PATH".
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
