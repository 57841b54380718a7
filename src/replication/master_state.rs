//! The state that a master's threads share. Every change to the in-sync set is made here, and passed on to puts and
//! readers under the set's lock.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::in_sync::{Connection, ConnectionId, InSyncSet, MemberCounts, Rejected};
use super::{ReplicaStatus, ReplicationContext, Term};
use crate::admission::{Admission, AdmissionState};
use crate::commit_log::CommitLog;
use crate::config::Replication;
use crate::error;
use crate::format::epochs::Epochs;
use crate::metadata_log::MetadataLog;
use crate::rate_limit::RateLimit;
use crate::wait::Sleeper;

const DISCONNECT_WARNING_PERIOD: Duration = Duration::from_secs(30);

pub(super) struct MasterState {
    log: Arc<CommitLog>,
    admission: Arc<Admission>,
    metadata_log: Arc<MetadataLog>,
    options: Replication,
    /// This is `None` in the classic protocol.
    epoch_state: Option<EpochState>,
    in_sync: Mutex<InSyncSet>,
    /// Whether the master has started and not yet stepped down. This changes only while `in_sync` is locked.
    is_serving: AtomicBool,
    is_stopping: AtomicBool,
    sleeper: Sleeper,
    disconnect_warnings: RateLimit<IpAddr>,
}

/// What a master has only in Controller mode.
pub(super) struct EpochState {
    own_id: u64,
    /// The log's epochs, of which the newest is this master's.
    epochs: Epochs,
}

impl EpochState {
    pub fn own_id(&self) -> u64 {
        self.own_id
    }

    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }
}

impl MasterState {
    /// The state of a master in the classic protocol, whose in-sync set starts with no replica.
    pub fn classic(context: &ReplicationContext, options: &Replication) -> Self {
        let in_sync = InSyncSet::new([], 0, options.max_lag, Instant::now());
        Self::new(context, options, None, in_sync)
    }

    /// The state of a master in Controller mode. The newest of `epochs` must be that of `term`.
    pub fn with_epochs(context: &ReplicationContext, options: &Replication, term: &Term, epochs: Epochs) -> Self {
        let own_id = term.own_id;
        let members = term.in_sync.iter().copied().filter(|&id| id != own_id);
        let epoch_start = epochs.0.last().map_or(0, |epoch| epoch.start);
        let in_sync = InSyncSet::new(members, epoch_start, options.max_lag, Instant::now());
        Self::new(context, options, Some(EpochState { own_id, epochs }), in_sync)
    }

    fn new(
        context: &ReplicationContext,
        options: &Replication,
        epoch_state: Option<EpochState>,
        in_sync: InSyncSet,
    ) -> Self {
        Self {
            log: context.log.clone(),
            admission: context.admission.clone(),
            metadata_log: context.metadata_log.clone(),
            options: options.clone(),
            epoch_state,
            in_sync: Mutex::new(in_sync),
            is_serving: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            sleeper: Sleeper::default(),
            disconnect_warnings: RateLimit::new(1, DISCONNECT_WARNING_PERIOD),
        }
    }

    pub fn log(&self) -> &CommitLog {
        &self.log
    }

    pub fn options(&self) -> &Replication {
        &self.options
    }

    pub fn epoch_state(&self) -> Option<&EpochState> {
        self.epoch_state.as_ref()
    }

    /// Admits puts from now on, whenever enough replicas are in sync.
    pub fn start_serving(&self) {
        self.update(|_| self.is_serving.store(true, SeqCst));
    }

    /// Refuses puts from now on, and tells the master's threads to end.
    pub fn step_down(&self) {
        self.update(|_| self.is_serving.store(false, SeqCst));
        // Puts are admitted under the append lock, so taking that lock waits for the last admitted put.
        drop(self.log.lock_writer());
        self.is_stopping.store(true, SeqCst);
        self.sleeper.wake_all();
        self.log.positions().committed().interrupt();
        self.log.positions().locally_visible().interrupt();
    }

    /// Whether the master's threads must end, because it has stepped down or the store has stopped.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst) || self.log.health().is_stopped()
    }

    /// Sleeps until `deadline`, or until the master steps down.
    pub fn sleep_until(&self, deadline: Instant) {
        self.sleeper.sleep_until(Some(deadline), || self.is_stopping());
    }

    /// Asks the rate limit whether a warning may be logged that the replica at `ip` is disconnected.
    pub fn permit_disconnect_warning(&self, ip: IpAddr) -> bool {
        self.disconnect_warnings.permit(ip, Instant::now()).is_some()
    }

    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.in_sync.lock().status()
    }

    /// Whether every connected replica has acknowledged the log up to `log_end`.
    pub fn have_all_acked(&self, log_end: u64) -> bool {
        self.in_sync.lock().have_all_acked(log_end)
    }

    /// Records that a frame which ends at `frame_end` is about to be sent, while the log is committed up to `log_end`.
    /// Returns the high watermark for that frame, which is `log_end` where puts do not wait for replicas.
    pub fn record_send(&self, id: ConnectionId, frame_end: u64, log_end: u64) -> Result<u64, Rejected> {
        let mut in_sync = self.in_sync.lock();
        let high_watermark = if self.log.policy().waits_for_replicas() {
            in_sync.high_watermark()
        } else {
            log_end
        };
        in_sync.record_send(id, frame_end, log_end, Instant::now())?;
        Ok(high_watermark)
    }

    /// Sees to it that a replica which copies the log from the offset `from` on gets all topics, groups and offsets.
    pub fn offer_whole_state(&self, from: u64) -> error::Result<()> {
        // After a failover, a replica's snapshots may have changes from the part of its log that it has truncated.
        let has_failed_over = self.epoch_state.as_ref().is_some_and(|state| state.epochs.0.len() > 1);
        self.metadata_log.offer_whole_state(from, has_failed_over)
    }

    pub fn connect(&self, connection: Connection) {
        self.update(|in_sync| in_sync.connect(connection));
    }

    pub fn disconnect(&self, id: ConnectionId) {
        self.update(|in_sync| in_sync.disconnect(id));
    }

    pub fn acknowledge(&self, id: ConnectionId, acked: u64) -> Result<(), Rejected> {
        self.update(|in_sync| in_sync.acknowledge(id, acked))
    }

    /// See [`InSyncSet::propose`]. The ids do not include the master's.
    pub fn propose(&self) -> Option<BTreeSet<u64>> {
        self.update(|in_sync| in_sync.propose(Instant::now()))
    }

    /// See [`InSyncSet::settle`]. `members` must not include the master.
    pub fn settle(&self, members: &BTreeSet<u64>) {
        self.update(|in_sync| in_sync.settle(members));
    }

    /// Brings the in-sync set, puts and readers up to date with the clock and with the master's own log.
    pub fn refresh(&self) {
        self.update(|_| ());
    }

    /// Does a [`Self::refresh`], and returns whether the master was alone before it: see [`InSyncSet::is_alone`].
    pub fn refresh_and_check_alone(&self) -> bool {
        self.update(|in_sync| in_sync.is_alone())
    }

    /// Applies `change` to the in-sync set, and then updates all that depends on the set: the high watermark, whether
    /// puts are admitted, what readers see, and which puts are acknowledged.
    fn update<T>(&self, change: impl FnOnce(&mut InSyncSet) -> T) -> T {
        let positions = self.log.positions();
        let mut in_sync = self.in_sync.lock();
        let result = change(&mut in_sync);
        self.review(&mut in_sync);

        let counts = in_sync.counts(Instant::now());
        let is_serving = self.is_serving.load(SeqCst);
        let has_admission_changed = self.admission.set(self.admission_state(is_serving, counts));
        if has_admission_changed {
            positions.interrupt_waits_for_replicas();
        }

        // Records become readable before their puts are acknowledged, because an acknowledged message must be readable.
        let high_watermark = in_sync.high_watermark();
        positions.confirm(high_watermark);
        let may_acknowledge = is_serving && counts.members >= self.options.min_in_sync;
        let acknowledges_puts = may_acknowledge && high_watermark > positions.replicated().get();
        if acknowledges_puts {
            positions.replicated().set(high_watermark);
        }
        // The waiting puts are woken only once the lock is free.
        drop(in_sync);
        if acknowledges_puts {
            positions.replicated().notify(high_watermark);
        }
        result
    }

    /// Reviews the in-sync set. In the classic protocol there is no Controller to ask, so the master also accepts its
    /// own proposal at once.
    fn review(&self, in_sync: &mut InSyncSet) {
        let locally_visible = self.log.positions().locally_visible();
        in_sync.review(locally_visible.get(), Instant::now());
        if self.epoch_state.is_some() {
            return;
        }
        let proposal = in_sync.propose(Instant::now());
        if let Some(members) = proposal {
            in_sync.settle(&members);
            in_sync.review(locally_visible.get(), Instant::now());
        }
    }

    fn admission_state(&self, is_serving: bool, counts: MemberCounts) -> AdmissionState {
        let min_in_sync = self.options.min_in_sync;
        if !is_serving {
            AdmissionState::NotMaster
        } else if self.log.policy().waits_for_replicas() && counts.not_lagging < min_in_sync {
            AdmissionState::TooFewInSync {
                in_sync: counts.not_lagging,
                min_in_sync,
            }
        } else {
            AdmissionState::Open
        }
    }
}
