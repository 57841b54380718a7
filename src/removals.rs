//! What has been purged, deleted or has outlived its topic's retention, and is still in the log.
//!
//! These are log offsets, so they hold whatever becomes of the queues' files. Control records
//! put them right after a crash, and a rebuild finds those again.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::format::removals::{self, ByTopic, MAGIC, Removal};
use crate::format::sealed::{self, Unreadable};
use crate::layout::Layout;

const MAX_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub(crate) struct Removals {
    by_topic: RwLock<ByTopic>,
    /// Spares the gets of most stores the lock.
    has_any: AtomicBool,
    is_unsaved: AtomicBool,
}

impl Removals {
    /// What the file says, and whether it is missing or damaged and so says nothing.
    pub fn load(disk: &Disk, layout: &Layout, is_expected: bool) -> Result<(Self, bool)> {
        let path = layout.removals();
        if !is_expected && !disk.exists(&path)? {
            return Ok((Self::default(), false));
        }
        let found = match sealed::open(MAGIC, &disk.read_start(&path, MAX_BYTES)?) {
            Err(Unreadable::Newer) => return Err(Error::of_later_release(path)),
            content => content.ok().and_then(removals::decode),
        };
        let is_damaged = found.is_none();
        Ok((
            Self { by_topic: found.unwrap_or_default().into(), has_any: true.into(), is_unsaved: is_damaged.into() },
            is_damaged,
        ))
    }

    #[inline]
    pub fn of(&self, topic: &str) -> Removal {
        if self.has_any.load(SeqCst) {
            self.by_topic.read().get(topic).copied().unwrap_or_default()
        } else {
            Removal::default()
        }
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    pub fn all(&self) -> ByTopic {
        self.by_topic.read().clone()
    }

    /// Carries out a control record that ends at `end`.
    pub fn obey(&self, control: Control<'_>, end: u64) {
        let deleted_at = if matches!(control, Control::Delete(_)) { end } else { 0 };
        self.raise(control.topic(), Removal { floor: end, deleted_at });
    }

    pub fn raise(&self, topic: &str, to: Removal) {
        let mut by_topic = self.by_topic.write();
        let before = by_topic.get(topic).copied().unwrap_or_default();
        let after = Removal { floor: before.floor.max(to.floor), deleted_at: before.deleted_at.max(to.deleted_at) };
        if after != before {
            by_topic.insert(topic.to_owned(), after);
            self.is_unsaved.store(true, SeqCst);
            self.has_any.store(true, SeqCst);
        }
    }

    /// Where a log has lost its end, the messages that take those offsets must not count as gone.
    pub fn lower_to(&self, log_end: u64) {
        for removal in self.by_topic.write().values_mut().filter(|removal| removal.floor > log_end) {
            *removal = Removal { floor: log_end, deleted_at: removal.deleted_at.min(log_end) };
            self.is_unsaved.store(true, SeqCst);
        }
    }

    /// Forgets the removals of each topic that has one beyond `log_offset`. Returns whether any had.
    pub fn forget_beyond(&self, log_offset: u64) -> bool {
        let mut by_topic = self.by_topic.write();
        let before = by_topic.len();
        by_topic.retain(|_, removal| removal.floor <= log_offset);
        self.is_unsaved.fetch_or(by_topic.len() < before, SeqCst);
        by_topic.len() < before
    }

    /// Writes what has changed, once `flush_to` has made the log durable as far as it is named. Calls must not overlap.
    pub fn save(&self, disk: &Disk, layout: &Layout, flush_to: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        if !self.is_unsaved.swap(false, SeqCst) {
            return Ok(());
        }
        let all = self.all();
        flush_to(all.values().map(|removal| removal.floor).max().unwrap_or(0))
            .and_then(|()| disk.replace(&layout.removals(), &sealed::seal(MAGIC, &removals::encode(&all))))
            .inspect_err(|_| self.is_unsaved.store(true, SeqCst))
    }
}
