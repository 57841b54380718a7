//! The log's files as readers see them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use super::View;
use super::cold::Cold;
use crate::config::Config;
use crate::disk::{Access, Cache, Disk, File, Plan, ReadMap};
use crate::error::{Damage, Result};
use crate::format::{offset_name, parse_offset_name};
use crate::layout::Layout;

pub(crate) struct LogFiles {
    disk: Disk,
    layout: Layout,
    file_len: u64,
    start: AtomicU64,
    crc_from: AtomicU64,
    /// The bytes of disk that a new file must leave to others in the store.
    pub(super) kept_free: AtomicU64,
    /// Files whose only name, when the store was opened, was the one in the staging directory.
    rescued: Vec<u64>,
    trusts_staging: AtomicBool,
    follows_expiry: AtomicBool,
    /// Absent for a store that we do not hold: another process may shorten a file under a mapping.
    pub(super) maps: Option<Cache<u64, ReadMap>>,
    pub(super) unmapped: Cache<u64, File>,
    pub(super) cold: Cold,
}

impl LogFiles {
    pub fn new(config: &Config, layout: Layout, file_len: u64, start: u64, rescued: Vec<u64>, mapped: bool) -> Self {
        let (most_files, mapped_len) = (config.log_files_cap(), config.mapped_size_cap());
        Self {
            disk: config.disk.clone(),
            layout,
            file_len,
            start: start.into(),
            crc_from: u64::MAX.into(),
            kept_free: 0.into(),
            rescued,
            trusts_staging: false.into(),
            follows_expiry: false.into(),
            maps: mapped.then(|| Cache::new(most_files.min((mapped_len / file_len + 2) as usize))),
            unmapped: Cache::new(most_files),
            cold: Cold::beyond(mapped_len),
        }
    }

    #[inline]
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub fn file_len(&self) -> u64 {
        self.file_len
    }

    /// The offset of the oldest byte kept.
    #[inline]
    pub fn start(&self) -> u64 {
        self.start.load(SeqCst)
    }

    /// Gives up the files below `start`. Readers that hold one go on reading it.
    pub fn raise_start(&self, start: u64) {
        self.start.fetch_max(start, SeqCst);
    }

    pub fn reserve_free_space(&self, bytes: u64) {
        self.kept_free.store(bytes, SeqCst);
    }

    /// Whether another process may be writing the store.
    pub fn is_read_only(&self) -> bool {
        self.maps.is_none()
    }

    /// Whether the store's lock is held now, by this process or another.
    pub fn has_writer(&self) -> Result<bool> {
        crate::disk::DirLock::is_held(&self.disk, &self.layout.lock())
    }

    /// From now on the start moves with another process's retention. During the open it must hold still.
    pub fn follow_expiry(&self) {
        self.follows_expiry.store(true, Relaxed);
    }

    /// Learns which files that retention has deleted.
    pub fn refresh_start(&self) -> Result<()> {
        if self.follows_expiry.load(Relaxed) {
            self.raise_start(self.bases()?.first().copied().unwrap_or(0));
        }
        Ok(())
    }

    /// The offset of the file that holds `offset`.
    #[inline]
    pub fn base_of(&self, offset: u64) -> u64 {
        offset - offset % self.file_len
    }

    pub fn path(&self, base: u64) -> PathBuf {
        let planned = || {
            self.layout
                .log_dirs_for_file(base / self.file_len)
                .next()
                .map(|dir| dir.join(offset_name(base)))
        };
        self.layout
            .find_log_file(&self.disk, base)
            .or_else(planned)
            .expect("a layout has a directory for new files")
    }

    pub fn staging_path(&self, base: u64) -> PathBuf {
        self.layout.staging_dir().join(offset_name(base))
    }

    /// The offset of each file there is, in order.
    pub fn bases(&self) -> Result<Vec<u64>> {
        let mut bases = self.bases_on_disk()?;
        bases.retain(|&base| base >= self.start());
        Ok(bases)
    }

    /// The same, with the expired files that are yet to be deleted.
    pub fn bases_on_disk(&self) -> Result<Vec<u64>> {
        let mut bases = Vec::new();
        for &base in self.rescued.iter().filter(|&&base| base >= self.start()) {
            // Another process may have put it back since, and then let it expire.
            bases.extend(self.disk.exists(&self.staging_path(base))?.then_some(base));
        }
        for dir in self.layout.log_dirs() {
            bases.extend(self.disk.list(dir)?.iter().filter_map(|name| parse_offset_name(name)));
        }
        bases.retain(|&base| base == self.base_of(base));
        bases.sort_unstable();
        bases.dedup();
        Ok(bases)
    }

    /// Gives the rescued files their names in the log again. The caller syncs the directory.
    pub fn restore_rescued(&self) -> Result<()> {
        self.rescued
            .iter()
            .try_for_each(|&base| self.disk.link(&self.staging_path(base), &self.path(base)))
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
        Damage {
            path: self.path(base),
            file_offset: log_offset - base,
            log_offset: Some(log_offset),
            reason: reason.to_string(),
        }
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
        if let Some(maps) = self.maps.as_ref().filter(|_| !self.cold.holds(offset)) {
            let map = maps.get_or_open(base, || self.open(base, Access::Read)?.map(ReadMap::new).transpose())?;
            return Ok(map.map(|map| View::Mapped { base, map }));
        }
        let Some(file) = self.open_unmapped(base)? else {
            return self.refresh_start().map(|()| None);
        };
        let mut end = (base + self.file_len).min(offset.saturating_add(len as u64));
        if !self.is_read_only() {
            end = end.min(self.cold.settled_end());
            self.count_cold_read(offset..end);
        }
        let bytes = file.read_vec(offset - base, (end - offset) as usize)?;
        Ok(Some(View::Copied {
            base,
            start: offset,
            bytes,
            file,
        }))
    }

    /// Whether the bytes at `offset` are read by copying them.
    #[inline]
    pub fn is_unmapped(&self, offset: u64) -> bool {
        self.is_read_only() || self.cold.holds(offset)
    }

    pub fn open_unmapped(&self, base: u64) -> Result<Option<Arc<File>>> {
        self.unmapped.get_or_open(base, || {
            let file = self.open(base, Access::Read)?;
            if let Some(file) = file.as_ref().filter(|_| !self.is_read_only()) {
                file.advise(0..0, Plan::NoReadAhead);
                file.register_reader();
            }
            Ok(file)
        })
    }

    /// Whether reading `len` bytes at `offset` would not wait for the disk.
    pub fn is_cached(&self, offset: u64, len: u64) -> Result<bool> {
        let position = offset - self.base_of(offset);
        Ok(self
            .view(offset, 0)?
            .is_none_or(|view| view.file().is_cached(position..position + len)))
    }

    /// Lets go of the expired files, and returns a watch on each, which ends when its last reader does.
    pub fn release_expired(&self) -> Vec<(u64, Weak<dyn Send + Sync>)> {
        let is_expired = |base: &u64| *base < self.start();
        let maps = self.maps.iter().flat_map(|maps| maps.remove_matching(is_expired));
        let files = self
            .unmapped
            .remove_matching(is_expired)
            .into_iter()
            .map(|(base, file)| (base, Arc::downgrade(&file) as _));
        maps.map(|(base, map)| (base, Arc::downgrade(&map) as _))
            .chain(files)
            .collect()
    }

    /// Syncs every directory of the log.
    pub fn sync_dirs(&self) -> Result<()> {
        self.layout
            .log_dirs()
            .iter()
            .try_for_each(|dir| self.disk.sync_dir(dir))
    }

    /// Lets go of every file that no reader holds.
    pub fn release(&self) {
        self.maps.iter().for_each(Cache::clear);
        self.unmapped.clear();
    }
}
