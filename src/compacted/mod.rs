//! The files of compacted queues, in `mqstore/compacted/TOPIC/QUEUE_ID/`.
//!
//! Segments are built aside and never changed. Replacing the manifest switches to them, and a file
//! that it does not name is a leftover.

mod segment;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

pub(crate) use segment::{OpenSegment, SegmentWriter};

use crate::disk::{Access, Cache, Disk};
use crate::error::{Damage, Error, Result};
use crate::format::compacted::{MANIFEST_MAGIC, Manifest, Segment};
use crate::format::sealed::{self, Unreadable};
use crate::format::{offset_name, parse_offset_name};
use crate::layout::queue_names;

pub(crate) const MANIFEST: &str = "manifest";
const MAX_MANIFEST_BYTES: u64 = 64 << 20;
const OPEN_SEGMENTS: usize = 32;

/// One queue's directory, and what its manifest said at some moment.
pub(crate) struct CompactedQueue {
    pub topic: String,
    pub queue_id: u32,
    pub dir: PathBuf,
    pub manifest: Manifest,
}

impl CompactedQueue {
    pub fn path(&self, segment_id: u64) -> PathBuf {
        self.dir.join(offset_name(segment_id))
    }
}

pub(crate) struct Compacted {
    pub disk: Disk,
    dir: PathBuf,
    queues: RwLock<BTreeMap<String, BTreeMap<u32, Arc<CompactedQueue>>>>,
    /// Spares the gets of most stores the lock.
    has_any: AtomicBool,
    open: Cache<PathBuf, OpenSegment>,
    last_id: AtomicU64,
    /// Keeps a slow thread from putting an older manifest over a newer.
    reloading: Mutex<()>,
}

impl Compacted {
    pub fn new(disk: &Disk, dir: PathBuf) -> Self {
        Self {
            disk: disk.clone(),
            dir,
            queues: RwLock::default(),
            has_any: false.into(),
            open: Cache::new(OPEN_SEGMENTS),
            last_id: 0.into(),
            reloading: Mutex::default(),
        }
    }

    /// Reads every manifest, and returns the damage of those that cannot be read.
    pub fn load(&self) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        for (topic, queue_id) in queue_names(&self.disk, &self.dir)? {
            match self.reload(&topic, queue_id) {
                Err(Error::Damaged { damage: found, .. }) => damage.push(found),
                result => result?,
            }
        }
        Ok(damage)
    }

    /// Reads one manifest again, in a store that another process holds.
    pub fn reload(&self, topic: &str, queue_id: u32) -> Result<()> {
        let (_turn, path) = (self.reloading.lock(), self.queue_dir(topic, queue_id).join(MANIFEST));
        let Some(file) = self.disk.open_if_present(&path, Access::Read)? else {
            self.forget(topic, queue_id);
            return Ok(());
        };
        let manifest =
            match sealed::open(MANIFEST_MAGIC, &file.read_vec(0, file.len()?.min(MAX_MANIFEST_BYTES) as usize)?) {
                Err(Unreadable::Newer) => return Err(Error::of_later_release(path)),
                content => content.ok().and_then(Manifest::decode),
            };
        self.remember(topic, queue_id, manifest.ok_or_else(|| Damage::outside_log(path, 0, "neither copy is intact"))?);
        Ok(())
    }

    #[inline]
    pub fn get(&self, topic: &str, queue_id: u32) -> Option<Arc<CompactedQueue>> {
        self.has_any.load(SeqCst).then(|| self.queues.read().get(topic)?.get(&queue_id).cloned())?
    }

    pub fn of_topic(&self, topic: &str) -> Vec<Arc<CompactedQueue>> {
        self.queues.read().get(topic).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<CompactedQueue>> {
        self.queues.read().values().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn queue_dir(&self, topic: &str, queue_id: u32) -> PathBuf {
        self.dir.join(topic).join(queue_id.to_string())
    }

    /// `None` if the file is gone, as it is once a newer manifest has taken over.
    pub fn open(&self, queue: &CompactedQueue, segment: &Segment) -> Result<Option<Arc<OpenSegment>>> {
        let path = queue.path(segment.id);
        let open =
            || self.disk.open_if_present(&path, Access::Read)?.map(|file| OpenSegment::new(file, *segment)).transpose();
        self.open.get_or_open(path.clone(), open)
    }

    /// Names come from the clock, so that none returns after a purge, where a backup would take it for the old file.
    pub fn start_segment(&self, topic: &str, queue_id: u32) -> Result<SegmentWriter> {
        let (dir, now) = (self.queue_dir(topic, queue_id), self.disk.now_ms().max(0) as u64);
        if self.get(topic, queue_id).is_none() {
            self.disk.create_dir_durably(&dir)?;
        }
        self.last_id.fetch_max(now, SeqCst);
        let id = self.last_id.fetch_add(1, SeqCst) + 1;
        SegmentWriter::new(&self.disk, dir.join(offset_name(id)), id)
    }

    /// Durably switches a queue to `manifest`, whose segments have been synced.
    pub fn commit(&self, topic: &str, queue_id: u32, manifest: &Manifest) -> Result<()> {
        let dir = self.queue_dir(topic, queue_id);
        if self.get(topic, queue_id).is_none() {
            // A process that was killed may have made any of them, and not synced it.
            dir.ancestors().take(3).try_for_each(|dir| self.disk.create_dir_durably(dir))?;
        }
        self.disk.sync_dir(&dir)?;
        self.disk.replace(&dir.join(MANIFEST), &sealed::seal(MANIFEST_MAGIC, &manifest.encode()))?;
        self.remember(topic, queue_id, manifest.clone());
        self.remove_leftovers_of(topic, queue_id)
    }

    /// Deletes all of one queue's files.
    pub fn remove(&self, topic: &str, queue_id: u32) -> Result<()> {
        self.disk.remove_durably(&self.queue_dir(topic, queue_id).join(MANIFEST))?;
        self.forget(topic, queue_id);
        self.remove_leftovers_of(topic, queue_id)
    }

    pub fn forget(&self, topic: &str, queue_id: u32) {
        self.queues.write().get_mut(topic).map(|queues| queues.remove(&queue_id));
    }

    /// Deletes what an interrupted compaction left. Every manifest must have been read.
    pub fn remove_leftovers(&self) -> Result<()> {
        for (topic, queue_id) in queue_names(&self.disk, &self.dir)? {
            // A killed process may have switched manifests without the sync that makes the old segments dispensable.
            self.disk.sync_dir(&self.queue_dir(&topic, queue_id))?;
            self.remove_leftovers_of(&topic, queue_id)?;
        }
        Ok(())
    }

    fn remove_leftovers_of(&self, topic: &str, queue_id: u32) -> Result<()> {
        let dir = self.queue_dir(topic, queue_id);
        let Some(queue) = self.get(topic, queue_id) else {
            drop(self.open.take_out(|path| path.starts_with(&dir)));
            self.disk.remove_tree(&dir)?;
            return self.disk.remove_dir_if_empty(&self.dir.join(topic));
        };
        let is_named = |id| queue.manifest.segments.iter().any(|segment| segment.id == id);
        for name in self.disk.list(&dir)?.iter().filter(|name| parse_offset_name(name).is_some_and(|id| !is_named(id)))
        {
            self.disk.remove(&dir.join(name))?;
            self.open.forget(&dir.join(name));
        }
        Ok(())
    }

    fn remember(&self, topic: &str, queue_id: u32, manifest: Manifest) {
        self.last_id.fetch_max(manifest.segments.iter().map(|segment| segment.id).max().unwrap_or(0), SeqCst);
        let queue =
            CompactedQueue { topic: topic.to_owned(), queue_id, dir: self.queue_dir(topic, queue_id), manifest };
        self.queues.write().entry(topic.to_owned()).or_default().insert(queue_id, Arc::new(queue));
        self.has_any.store(true, SeqCst);
    }

    /// Closes every file that no reader holds.
    pub fn release(&self) {
        self.open.clear();
    }
}
