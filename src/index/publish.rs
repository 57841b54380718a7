//! Writing the index to its files: entries at any time, then slots, then the header.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::slots::Pages;
use super::{Index, IndexFile, Live, State, survey};
use crate::disk::{Access, File};
use crate::error::Result;
use crate::format::checkpoint::IndexState;
use crate::format::index::{ENTRY_LEN, HEADER_LEN, Header};

/// The index as it was at one log offset. It may be published once the log is flushed that far.
pub(crate) struct Snapshot {
    pub state: IndexState,
    /// The end time of the newest full file, which is what Java's checkpoint keeps.
    pub full_until: i64,
    changed: Vec<(u64, Header)>,
}

impl State {
    fn live(&mut self, name: u64) -> &mut Live {
        let file = self.files.iter_mut().rev().find(|file| file.name == name);
        file.and_then(|file| file.live.as_mut()).expect("only a publish ends a file's time in memory")
    }

    /// `header` as it is written while the file has later keys. After a crash Java keeps a file that ends no later than
    /// the last full one, and drops the chain of each slot that is ahead of its header. This has it build the file anew.
    fn provisional(&self, name: u64, header: Header) -> Header {
        let earlier = self.files.iter().take_while(|file| file.name < name).map(|file| file.header.end_time);
        Header { end_time: earlier.fold(header.end_time, i64::max).saturating_add(1), ..header }
    }

    fn provisional_published(&mut self, name: u64) -> Header {
        let published = self.live(name).published;
        self.provisional(name, published)
    }

    /// The header to write after the slots, for a snapshot that has `header`.
    fn concluding(&self, name: u64, header: Header) -> Header {
        let is_current = self.files.iter().rev().any(|file| (file.name, file.header) == (name, header));
        if is_current { header } else { self.provisional(name, header) }
    }

    fn live_names(&self) -> Vec<u64> {
        let mut names: Vec<u64> =
            self.files.iter().rev().take_while(|file| file.live.is_some()).map(|file| file.name).collect();
        names.reverse();
        names
    }
}

impl Index {
    /// Moves the entries in memory to their files, where nothing points at them yet.
    pub fn spill(&self) -> Result<()> {
        self.spill_through(&mut self.writing.lock())
    }

    /// Like [`Self::spill`], unless a publish is under way, which may take seconds.
    pub fn try_spill(&self) -> Result<()> {
        self.writing.try_lock().map_or(Ok(()), |mut buffer| self.spill_through(&mut buffer))
    }

    fn spill_through(&self, buffer: &mut Vec<[u8; ENTRY_LEN]>) -> Result<()> {
        let names = self.state.lock().live_names();
        for name in names {
            let mut state = self.state.lock();
            let live = state.live(name);
            let from = live.stored;
            buffer.clone_from(&live.pending);
            drop(state);
            if buffer.is_empty() {
                continue;
            }
            self.writable(name)?.write(self.dir.geometry.entry_position(from), buffer.as_flattened())?;
            let mut state = self.state.lock();
            let live = state.live(name);
            live.stored += buffer.len() as u32;
            live.pending.drain(..buffer.len());
            self.entries_in_memory.fetch_sub(buffer.len() as u64, Relaxed);
        }
        Ok(())
    }

    /// The open file of a live index file, created if need be. The caller holds the writing lock.
    fn writable(&self, name: u64) -> Result<Arc<File>> {
        let mut state = self.state.lock();
        if let Some(file) = &state.live(name).file {
            return Ok(file.clone());
        }
        let (header, is_empty) = (state.provisional_published(name), state.live(name).stored == 1);
        drop(state);
        if is_empty {
            // Java would keep a file without a header, and enter in it again what the one before has.
            self.create(name, |file| file.write(0, &header.encode()))?;
        }
        self.hold(name)
    }

    /// Makes a file that gets its name only once it is durably filled. The caller holds the writing lock.
    fn create(&self, name: u64, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        self.dir.disk.write_and_rename(&self.dir.spare(), &self.dir.path(name), |file| {
            file.set_len(self.dir.geometry.file_len())?;
            fill(file)
        })
    }

    fn hold(&self, name: u64) -> Result<Arc<File>> {
        let file = Arc::new(self.dir.disk.open(&self.dir.path(name), Access::Write)?);
        self.state.lock().live(name).file = Some(file.clone());
        Ok(file)
    }

    /// Puts back any file in use that has lost its name. Java, started on a live store, unlinks
    /// the newest index file before it fails on the lock.
    pub fn restore_unlinked(&self) -> Result<()> {
        let _writing = self.writing.lock();
        let names = self.state.lock().live_names();
        for name in names {
            let Some(unlinked) = self.state.lock().live(name).file.clone() else { continue };
            if unlinked.is_linked()? {
                continue;
            }
            log::warn!("{} was removed by another process, and is being put back", unlinked.path().display());
            self.create(name, |copy| {
                let pieces = unlinked.data_pieces(0..self.dir.geometry.file_len())?;
                pieces.into_iter().try_for_each(|piece| unlinked.copy_to(piece.clone(), copy, piece.start))
            })?;
            self.dir.disk.sync_dir(&self.dir.dir)?;
            self.hold(name)?;
        }
        Ok(())
    }

    /// Readies the file that a writer's open goes on with. It is held from now on, so that it can be put back.
    pub fn resume(&self) -> Result<()> {
        let Some(name) = self.state.lock().live_names().pop() else { return Ok(()) };
        self.hold(name)?;
        // If the slots were rolled back at the open, so must the file's be before its later entries are overwritten.
        let is_rolled_back = self.state.lock().live(name).slots.is_dirty();
        if is_rolled_back { self.publish(&self.snapshot()) } else { Ok(()) }
    }

    /// Takes a snapshot, which must be published before the next is taken.
    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let changed =
            state.files.iter().filter(|file| file.live.is_some()).map(|file| (file.name, file.header)).collect();
        let files: Vec<_> = state.files.iter().map(|file| (file.name, file.header)).collect();
        Snapshot {
            state: survey::state_of(&files, state.mark),
            full_until: survey::full_until(&self.dir, &files),
            changed,
        }
    }

    /// Makes the snapshot durable. After an error it can be called again.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<()> {
        self.spill()?;
        for (name, header) in &snapshot.changed {
            let file = {
                let _writing = self.writing.lock();
                self.writable(*name)?
            };
            let opening = self.state.lock().provisional_published(*name);
            file.write(0, &opening.encode())?;
            self.write_slots(*name, &file)?;
            let concluding = self.state.lock().concluding(*name, *header);
            file.write(0, &concluding.encode())?;
            file.sync_range(0..HEADER_LEN as u64)?;
        }
        let _writing = self.writing.lock();
        if !snapshot.changed.is_empty() {
            // Java, started on a live store, leaves an index file of its own. This also syncs the directory.
            survey::remove_others(&self.dir, &self.files())?;
        }
        let mut state = self.state.lock();
        for (name, header) in &snapshot.changed {
            state.live(*name).published = *header;
        }
        let is_done = |file: &&mut IndexFile| file.live.as_ref().is_some_and(|live| self.dir.is_full(&live.published));
        let done: Vec<_> = state.files.iter_mut().filter(is_done).map(|file| file.live.take()).collect();
        drop(state);
        drop(done);
        Ok(())
    }

    /// Durably writes the slots that have changed. They may be newer than the snapshot: an open
    /// rolls them back through their entries, which is why those are synced first.
    fn write_slots(&self, name: u64, file: &File) -> Result<()> {
        let (mut pages, mut next_page) = (Pages::new()?, 0);
        loop {
            next_page = self.state.lock().live(name).slots.take_dirty(next_page, &mut pages);
            if pages.is_empty() {
                return file.sync_range(0..self.dir.geometry.entry_position(0));
            }
            let written = self.spill().and_then(|()| file.sync()).and_then(|()| pages.write_to(file));
            written.inspect_err(|_| self.state.lock().live(name).slots.restore_dirty(&pages))?;
        }
    }
}
