//! Finding, from the log alone, the oldest record that a waiting message of any kind still needs.

use std::path::Path;

use super::error::Result;
use super::pop::JournalWatch;
use super::reserve::WaitingKind;
use super::scheduled::ScheduledWatch;
use super::transactions;
use crate::Store;

/// RocketMQ can keep transactions in RocksDB, which this broker does not read. Their half messages are in this topic.
const ROCKSDB_HALF_TOPIC: &str = "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC";

/// The oldest record that the waiting messages of one kind need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub kind: WaitingKind,
    pub log_offset: u64,
}

/// Remembers how far it has read, so that each search reads only what is new.
#[derive(Default)]
pub struct WaitingWatch {
    pub scheduled: ScheduledWatch,
    pop: JournalWatch,
}

impl WaitingWatch {
    /// Keeps retention from deleting the waiting messages of a store on which no broker runs.
    pub fn hold_log(store: &Store, dir: &Path) -> Result<()> {
        let needs = Self::default().needs(store, dir)?;
        store.keep_from(needs.first().map(|oldest| oldest.log_offset));
        Ok(())
    }

    /// What a master would need if it started now, the oldest first.
    pub fn needs(&mut self, store: &Store, dir: &Path) -> Result<Vec<Need>> {
        let scheduled = self.scheduled.oldest_log_offsets(store, dir)?;
        let by_kind = [
            (WaitingKind::Delay, scheduled.delay),
            (WaitingKind::Timer, scheduled.timer),
            (WaitingKind::Transaction, transactions::oldest_log_offset(store)?),
            (WaitingKind::InFlight, self.pop.oldest_log_offset(store)?),
        ];
        let mut needs = Vec::new();
        for (kind, log_offset) in by_kind {
            needs.extend(log_offset.map(|log_offset| Need { kind, log_offset }));
        }
        needs.sort_by_key(|need| need.log_offset);
        Ok(needs)
    }

    /// Whether the log says that a message of this kind waits whose record has been deleted.
    pub fn has_lost(&mut self, kind: WaitingKind, store: &Store, dir: &Path) -> Result<bool> {
        match kind {
            WaitingKind::Delay => ScheduledWatch::has_lost_delays(store, dir),
            WaitingKind::Timer => ScheduledWatch::has_lost_timers(store, dir),
            WaitingKind::Transaction => transactions::has_lost_any(store),
            WaitingKind::InFlight => self.pop.has_lost_any(store),
        }
    }
}

/// Describes what RocketMQ has left waiting in the store, and this broker will not deliver.
pub fn foreign_waiting_messages(store: &Store) -> Result<Option<String>> {
    let offsets = store.queue_range(ROCKSDB_HALF_TOPIC, 0)?;
    let count = offsets.end - offsets.start;
    let consequence = "open transactions that RocketMQ kept in RocksDB are not checked or delivered";
    Ok((count > 0)
        .then(|| format!("{consequence}; {ROCKSDB_HALF_TOPIC} has {count} records of them, settled ones included")))
}
