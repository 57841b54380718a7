//! Writing the index to its files. A spill writes entries, at any time. A publish writes the slots after their entries
//! are synced, and the header last.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::slots::PageBatch;
use super::{FIRST_ENTRY, Index, LiveFile, RawEntry, State, survey};
use crate::disk::{Access, File};
use crate::error::Result;
use crate::format::checkpoint::IndexState;
use crate::format::index::{HEADER_LEN, Header};

/// Where a publish gives its caller a turn, with no lock of the index taken.
#[derive(Clone, Copy)]
pub(crate) enum Turn {
    /// A batch of slots follows, which takes a sync.
    BeforeSlots,
    /// A header follows, so the caller must have the log flushed up to the snapshot's mark.
    BeforeHeader,
}

/// The index as it was at one log offset, its *mark*.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// What the checkpoint records once the snapshot is published.
    pub state: IndexState,
    /// The end time of the newest full file, which RocketMQ's checkpoint records.
    pub last_full_end_time: i64,
    /// The name and header of each file that was live. These are the files that the publish writes.
    live_files: Vec<(u64, Header)>,
}

impl State {
    /// The part in memory of the file called `name`, which must be live.
    fn live_mut(&mut self, name: u64) -> &mut LiveFile {
        let file = self.files.iter_mut().rev().find(|file| file.name == name);
        file.and_then(|file| file.live.as_mut())
            .expect("only a publish ends a file's time in memory")
    }

    /// The names of the live files, oldest first.
    fn live_names(&self) -> Vec<u64> {
        let mut names: Vec<u64> = self
            .files
            .iter()
            .rev()
            .take_while(|file| file.live.is_some())
            .map(|file| file.name)
            .collect();
        names.reverse();
        names
    }

    /// The form in which `header` is written while the file may contain keys that `header` does not count.
    ///
    /// After a crash, RocketMQ keeps a file that ends no later than the last full file, and drops the chain of each
    /// slot that is ahead of the header. A provisional header ends later, which makes RocketMQ rebuild the file.
    fn provisional_header(&self, name: u64, header: Header) -> Header {
        let older_files = self.files.iter().take_while(|file| file.name < name);
        let latest_end_time = older_files
            .map(|file| file.header.end_time)
            .fold(header.end_time, i64::max);
        Header {
            end_time: latest_end_time.saturating_add(1),
            ..header
        }
    }

    /// The header that a file must have before new slots are written: the last published header, made provisional.
    fn header_before_slots(&mut self, name: u64) -> Header {
        let published = self.live_mut(name).published;
        self.provisional_header(name, published)
    }

    /// The header to write after the slots: the snapshot's, made provisional if the file has gained keys since.
    fn header_after_slots(&self, name: u64, snapshot_header: Header) -> Header {
        let is_current = self
            .files
            .iter()
            .rev()
            .any(|file| file.name == name && file.header == snapshot_header);
        if is_current {
            snapshot_header
        } else {
            self.provisional_header(name, snapshot_header)
        }
    }
}

impl Index {
    /// Moves the entries that are in memory to their files, where no slot points at them yet.
    pub fn spill(&self) -> Result<()> {
        let mut buffer = self.write_lock.lock();
        self.spill_locked(&mut buffer)
    }

    /// Spills the entries that are in memory, but does not wait for a publish, which may take seconds.
    /// It does nothing if another thread has the write lock.
    pub fn try_spill(&self) -> Result<()> {
        let Some(mut buffer) = self.write_lock.try_lock() else {
            return Ok(());
        };
        self.spill_locked(&mut buffer)
    }

    /// Spills through the write lock's `buffer`, so that the state is unlocked during each write.
    fn spill_locked(&self, buffer: &mut Vec<RawEntry>) -> Result<()> {
        let names = self.state.lock().live_names();
        for name in names {
            let mut state = self.state.lock();
            let live = state.live_mut(name);
            let first_number = live.spilled_end;
            buffer.clone_from(&live.pending);
            drop(state);
            if buffer.is_empty() {
                continue;
            }

            let file = self.writable_file(name)?;
            file.write(self.dir.geometry.entry_position(first_number), buffer.as_flattened())?;

            let mut state = self.state.lock();
            let live = state.live_mut(name);
            live.spilled_end += buffer.len() as u32;
            live.pending.drain(..buffer.len());
            self.entries_in_memory.fetch_sub(buffer.len() as u64, Relaxed);
        }
        Ok(())
    }

    /// The live file called `name`, which is created and opened if need be. The caller must have the write lock.
    fn writable_file(&self, name: u64) -> Result<Arc<File>> {
        let mut state = self.state.lock();
        if let Some(file) = &state.live_mut(name).file {
            return Ok(file.clone());
        }
        let header = state.header_before_slots(name);
        let has_no_entries_on_disk = state.live_mut(name).spilled_end == FIRST_ENTRY;
        drop(state);
        if has_no_entries_on_disk {
            // RocketMQ would keep a file without a header, and add to it again the keys of the file before.
            self.create_file(name, |file| file.write(0, &header.encode()))?;
        }
        self.open_for_writing(name)
    }

    /// Creates a file that gets its name only once what `fill` writes is durable. The caller must have the write lock.
    fn create_file(&self, name: u64, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        self.dir
            .disk
            .write_and_rename(&self.dir.temp_path(), &self.dir.path(name), |file| {
                file.set_len(self.dir.geometry.file_len())?;
                fill(file)
            })
    }

    /// Opens the live file called `name`, and keeps it open for later writes.
    fn open_for_writing(&self, name: u64) -> Result<Arc<File>> {
        let file = Arc::new(self.dir.disk.open(&self.dir.path(name), Access::Write)?);
        self.state.lock().live_mut(name).file = Some(file.clone());
        Ok(file)
    }

    /// Restores, from its open descriptor, each live file that has been unlinked.
    /// RocketMQ, when started on a running store, unlinks the newest index file before it fails on the lock.
    pub fn restore_unlinked(&self) -> Result<()> {
        let _write_guard = self.write_lock.lock();
        let names = self.state.lock().live_names();
        for name in names {
            let open_file = self.state.lock().live_mut(name).file.clone();
            let Some(file) = open_file else { continue };
            if file.is_linked()? {
                continue;
            }
            log::warn!(
                "{} was removed by another process, and is being put back",
                file.path().display()
            );
            self.create_file(name, |copy| {
                for piece in file.data_pieces(0..self.dir.geometry.file_len())? {
                    file.copy_to(piece.clone(), copy, piece.start)?;
                }
                Ok(())
            })?;
            self.dir.disk.sync_dir(&self.dir.dir)?;
            self.open_for_writing(name)?;
        }
        Ok(())
    }

    /// Prepares the newest file for more keys, when a store is opened for writing.
    /// The file stays open from here on, so that [`Self::restore_unlinked`] can restore it.
    pub fn resume(&self) -> Result<()> {
        let newest_name = self.state.lock().live_names().pop();
        let Some(name) = newest_name else { return Ok(()) };
        self.open_for_writing(name)?;
        // If the open rolled the slots back in memory, the file's slots must follow before new entries overwrite the
        // ones that they point at.
        let is_rolled_back = self.state.lock().live_mut(name).slots.is_dirty();
        if is_rolled_back {
            self.publish(&self.snapshot(), |_| Ok(()))?;
        }
        Ok(())
    }

    /// Takes a snapshot, which must be published before the next is taken.
    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let live_files = state
            .files
            .iter()
            .filter(|file| file.live.is_some())
            .map(|file| (file.name, file.header))
            .collect();
        let all_files = state.names_and_headers();
        Snapshot {
            state: survey::checkpoint_state_of(&all_files, state.mark),
            last_full_end_time: survey::last_full_end_time(&self.dir, &all_files),
            live_files,
        }
    }

    /// Makes `snapshot` durable. The call can be repeated after an error.
    pub fn publish(&self, snapshot: &Snapshot, mut give_turn: impl FnMut(Turn) -> Result<()>) -> Result<()> {
        self.spill()?;
        for &(name, header) in &snapshot.live_files {
            self.publish_file(name, header, &mut give_turn)?;
        }
        let _write_guard = self.write_lock.lock();
        if !snapshot.live_files.is_empty() {
            // RocketMQ, when started on a running store, leaves an index file of its own.
            // Removing such files also syncs the directory, which makes the names of new files durable.
            survey::remove_files_except(&self.dir, &self.files())?;
        }
        self.record_published(snapshot);
        Ok(())
    }

    /// Durably writes one file's slots, and then its header.
    fn publish_file(
        &self,
        name: u64,
        snapshot_header: Header,
        mut give_turn: impl FnMut(Turn) -> Result<()>,
    ) -> Result<()> {
        let file = {
            let _write_guard = self.write_lock.lock();
            self.writable_file(name)?
        };
        let header_before = self.state.lock().header_before_slots(name);
        file.write(0, &header_before.encode())?;
        self.write_slots(name, &file, &mut give_turn)?;
        give_turn(Turn::BeforeHeader)?;
        let header_after = self.state.lock().header_after_slots(name, snapshot_header);
        file.write(0, &header_after.encode())?;
        file.sync_range(0..HEADER_LEN as u64)
    }

    /// Durably writes the slots that have changed, a batch at a time. The slots may be newer than the snapshot.
    fn write_slots(&self, name: u64, file: &File, mut give_turn: impl FnMut(Turn) -> Result<()>) -> Result<()> {
        let mut batch = PageBatch::new()?;
        let mut next_page = 0;
        loop {
            give_turn(Turn::BeforeSlots)?;
            next_page = self.state.lock().live_mut(name).slots.take_dirty(next_page, &mut batch);
            if batch.is_empty() {
                return file.sync_range(0..self.dir.geometry.entry_position(0));
            }
            if let Err(error) = self.write_slot_batch(&batch, file) {
                self.state.lock().live_mut(name).slots.restore_dirty(&batch);
                return Err(error);
            }
        }
    }

    /// Syncs every entry that `batch` points at, and then writes `batch`.
    /// An open needs those entries to roll back the slots that are newer than the snapshot.
    fn write_slot_batch(&self, batch: &PageBatch, file: &File) -> Result<()> {
        self.spill()?;
        file.sync()?;
        batch.write_to(file)
    }

    /// Records the headers of `snapshot` as published, and frees the memory of each file that was published full.
    fn record_published(&self, snapshot: &Snapshot) {
        let mut state = self.state.lock();
        for &(name, header) in &snapshot.live_files {
            state.live_mut(name).published = header;
        }
        let mut finished = Vec::new();
        for file in &mut state.files {
            if let Some(live) = file.live.take_if(|live| self.dir.is_full(&live.published)) {
                finished.push(live);
            }
        }
        // The finished files are closed, and their slots freed, with the state unlocked.
        drop(state);
        drop(finished);
    }
}
