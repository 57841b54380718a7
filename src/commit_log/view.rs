//! A hold on some bytes of the log.

use std::sync::Arc;

use crate::disk::{File, ReadMap};

/// Part of one log file, valid for as long as it is held.
#[derive(Clone)]
pub(crate) enum View {
    Mapped {
        base: u64,
        map: Arc<ReadMap>,
    },
    Copied {
        base: u64,
        start: u64,
        bytes: Vec<u8>,
        file: Arc<File>,
    },
}

impl View {
    #[inline]
    pub fn covers(&self, offset: u64, len: usize) -> bool {
        let (start, available) = match self {
            Self::Mapped { base, map } => (*base, map.len()),
            Self::Copied { start, bytes, .. } => (*start, bytes.len()),
        };
        offset >= start && (offset - start).saturating_add(len as u64) <= available as u64
    }

    /// The `len` bytes at log offset `offset`, which must end at or below the visible mark.
    #[inline]
    pub fn bytes(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let within = |start: u64| {
            let at = usize::try_from(offset.checked_sub(start)?).ok()?;
            Some(at..at.checked_add(len)?)
        };
        match self {
            Self::Mapped { base, map } => map.bytes(within(*base)?),
            Self::Copied { start, bytes, .. } => bytes.get(within(*start)?),
        }
    }

    #[inline]
    pub fn prefetch(&self, offset: u64, len: usize) {
        if let Self::Mapped { base, map } = self
            && self.covers(offset, len)
        {
            map.prefetch((offset - base) as usize..(offset - base) as usize + len);
        }
    }

    /// The log offset of the file's first byte.
    #[inline]
    pub fn base(&self) -> u64 {
        let (Self::Mapped { base, .. } | Self::Copied { base, .. }) = self;
        *base
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Mapped { map, .. } => map.file(),
            Self::Copied { file, .. } => file,
        }
    }
}
