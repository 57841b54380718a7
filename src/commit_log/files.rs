//! The log's files as readers see them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::disk::{Access, Cache, Disk, File, Limit, ReadMap};
use crate::error::{Damage, Result};
use crate::format::{offset_name, parse_number_name};
use crate::layout::Layout;

pub(crate) struct LogFiles {
    pub disk: Disk,
    pub layout: Layout,
    pub file_len: u64,
    start: u64,
    crc_from: AtomicU64,
    /// Files whose only name, when the store was opened, was the one in the staging directory.
    rescued: Vec<u64>,
    trusts_staging: AtomicBool,
    source: Source,
}

enum Source {
    Mapped(Cache<u64, ReadMap>),
    /// For a store that we do not hold: another process may shorten a file under a mapping.
    Copied(Cache<u64, File>),
}

impl LogFiles {
    pub fn new(disk: Disk, layout: Layout, file_len: u64, start: u64, rescued: Vec<u64>, mapped: bool) -> Self {
        let capacity = (Limit::OpenFiles.value() / 8).clamp(4, 1024) as usize;
        let source = if mapped { Source::Mapped(Cache::new(capacity)) } else { Source::Copied(Cache::new(capacity)) };
        Self { disk, layout, file_len, start, crc_from: u64::MAX.into(), rescued, trusts_staging: false.into(), source }
    }

    /// The offset of the oldest byte kept.
    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The offset of the file that holds `offset`.
    #[inline]
    pub fn base_of(&self, offset: u64) -> u64 {
        offset - offset % self.file_len
    }

    pub fn path(&self, base: u64) -> PathBuf {
        self.layout.log_dir.join(offset_name(base))
    }

    pub fn staging_path(&self, base: u64) -> PathBuf {
        self.layout.staging_dir().join(offset_name(base))
    }

    /// The offset of each file there is, in order.
    pub fn bases(&self) -> Result<Vec<u64>> {
        let names = self.disk.list(&self.layout.log_dir)?;
        let mut bases: Vec<u64> =
            names.iter().filter_map(|name| parse_number_name(name, 20)).chain(self.rescued.iter().copied()).collect();
        bases.retain(|&base| base >= self.start && base == self.base_of(base));
        bases.sort_unstable();
        bases.dedup();
        Ok(bases)
    }

    /// Gives the rescued files their names in the log again. The caller syncs the directory.
    pub fn restore_rescued(&self) -> Result<()> {
        self.rescued.iter().try_for_each(|&base| self.disk.link(&self.staging_path(base), &self.path(base)))
    }

    pub fn require_crc_from(&self, offset: u64) {
        self.crc_from.store(offset, Relaxed);
    }

    #[inline]
    pub fn requires_crc(&self, offset: u64) -> bool {
        offset >= self.crc_from.load(Relaxed)
    }

    pub fn damage(&self, log_offset: u64, reason: impl ToString) -> Damage {
        let base = self.base_of(log_offset);
        Damage { path: self.path(base), file_offset: log_offset - base, log_offset, reason: reason.to_string() }
    }

    pub fn open(&self, base: u64, access: Access) -> Result<Option<File>> {
        match self.disk.open_if_present(&self.path(base), access)? {
            // Another process may have just unlinked a file that is being written.
            None if self.rescued.contains(&base) || self.trusts_staging.load(Relaxed) => {
                self.disk.open_if_present(&self.staging_path(base), access)
            }
            found => Ok(found),
        }
    }

    /// From now on the staging directory holds only what this process has put there.
    pub fn trust_staging(&self) {
        self.trusts_staging.store(true, Relaxed);
    }

    /// A view of `len` bytes at `offset`, as far as that file has them; `None` if it is missing.
    pub fn view(&self, offset: u64, len: usize) -> Result<Option<View>> {
        let base = self.base_of(offset);
        match &self.source {
            Source::Mapped(maps) => {
                let map = maps.get_or_open(base, || self.open(base, Access::Read)?.map(ReadMap::new).transpose())?;
                Ok(map.map(|map| View::Mapped { base, map }))
            }
            Source::Copied(files) => {
                let Some(file) = files.get_or_open(base, || self.open(base, Access::Read))? else { return Ok(None) };
                let bytes = file.read_vec(offset - base, len.min((base + self.file_len - offset) as usize))?;
                Ok(Some(View::Copied { base, start: offset, bytes, file }))
            }
        }
    }

    /// Whether reading `len` bytes at `offset` would not wait for the disk.
    pub fn is_cached(&self, offset: u64, len: u64) -> Result<bool> {
        let position = offset - self.base_of(offset);
        Ok(self.view(offset, 0)?.is_none_or(|view| view.file().is_cached(position..position + len)))
    }

    /// Lets go of every file that no reader holds.
    pub fn release(&self) {
        match &self.source {
            Source::Mapped(maps) => maps.clear(),
            Source::Copied(files) => files.clear(),
        }
    }
}

/// Part of one log file, valid for as long as it is held.
pub(crate) enum View {
    Mapped { base: u64, map: Arc<ReadMap> },
    Copied { base: u64, start: u64, bytes: Vec<u8>, file: Arc<File> },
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
