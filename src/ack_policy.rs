//! The acknowledgement rule: what a put waits for before it is acknowledged, and who does that work.
//!
//! The open chooses one [`AckPolicy`]. No other code looks at the flush mode to decide how to write.
//!
//! | Flush mode | Records are encoded into | A put is acknowledged once | Flush services |
//! |---|---|---|---|
//! | Async | the mapped file | written, which there is also committed | FlushRealTime |
//! | Async, where mappings cannot be written safely | the transient pool | committed | GroupCommit, FlushRealTime |
//! | Pool | the transient pool | written | CommitRealTime, FlushRealTime |
//! | Sync | the transient pool | flushed | GroupCommit |
//!
//! With [`Acks::InSync`], a put also waits until the in-sync set has its records.

use crate::config::{Acks, FlushMode};
use crate::message::PutStatus;

/// The position of the local log that must pass a record before its put is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckLevel {
    Written,
    Committed,
    Flushed,
}

/// A background thread that commits or flushes the log, under RocketMQ's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlushService {
    GroupCommit,
    CommitRealTime,
    FlushRealTime,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AckPolicy {
    level: AckLevel,
    uses_pool: bool,
    waits_for_replicas: bool,
}

/// What one put does after its records are written. A wait that times out makes the put `Accepted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AckPlan {
    /// First, the put waits for the group commit that takes its records to the policy's [`AckLevel`].
    pub awaits_commit: bool,
    /// Then the put waits for the in-sync set.
    pub awaits_replicas: bool,
    /// The put's status if those waits end in time.
    pub status: PutStatus,
}

impl AckPolicy {
    /// The policy of a read-only store, which needs no pool and sees all of the log that it found.
    pub const READ_ONLY: Self = Self {
        level: AckLevel::Written,
        uses_pool: false,
        waits_for_replicas: false,
    };

    /// `can_map` says whether the log may be written through a mapping. `acks` is `None` without replication.
    pub fn choose(mode: FlushMode, can_map: bool, acks: Option<Acks>) -> Self {
        let level = match mode {
            FlushMode::Sync => AckLevel::Flushed,
            FlushMode::Async if !can_map => AckLevel::Committed,
            FlushMode::Async | FlushMode::Pool => AckLevel::Written,
        };
        let writes_mapping = mode == FlushMode::Async && can_map;
        Self {
            level,
            uses_pool: !writes_mapping,
            waits_for_replicas: acks == Some(Acks::InSync),
        }
    }

    /// The rule itself, for blocking puts and futures alike. `wants_wait` is the message's `wait` flag, with which a
    /// producer can opt out of waiting for the disk and for replicas, but not for the page cache.
    #[inline]
    pub fn plan(self, wants_wait: bool) -> AckPlan {
        let awaits_commit = match self.level {
            AckLevel::Written => false,
            AckLevel::Committed => true,
            AckLevel::Flushed => wants_wait,
        };
        let has_optional_wait = self.level == AckLevel::Flushed || self.waits_for_replicas;
        let skips_a_wait = has_optional_wait && !wants_wait;
        AckPlan {
            awaits_commit,
            awaits_replicas: self.waits_for_replicas && wants_wait,
            status: if skips_a_wait {
                PutStatus::Accepted
            } else {
                PutStatus::Acknowledged
            },
        }
    }

    /// Whether every put is acknowledged as soon as it is written.
    #[inline]
    pub fn is_immediate(self) -> bool {
        self.level == AckLevel::Written && !self.waits_for_replicas
    }

    #[inline]
    pub fn waits_for_replicas(self) -> bool {
        self.waits_for_replicas
    }

    /// Whether records are encoded into the transient pool, from which a commit takes them to the page cache.
    #[inline]
    pub fn uses_pool(self) -> bool {
        self.uses_pool
    }

    /// Whether records may stay in the pool after their put has returned, as in pool mode.
    #[inline]
    pub fn commits_in_background(self) -> bool {
        self.uses_pool && self.level == AckLevel::Written
    }

    /// Whether each commit also flushes what it commits, as in sync mode.
    #[inline]
    pub fn flushes_each_commit(self) -> bool {
        self.level == AckLevel::Flushed
    }

    pub fn flush_services(self) -> &'static [FlushService] {
        match self.level {
            AckLevel::Written if self.uses_pool => &[FlushService::CommitRealTime, FlushService::FlushRealTime],
            AckLevel::Written => &[FlushService::FlushRealTime],
            AckLevel::Committed => &[FlushService::GroupCommit, FlushService::FlushRealTime],
            AckLevel::Flushed => &[FlushService::GroupCommit],
        }
    }
}

#[cfg(test)]
mod tests {
    use FlushMode::{Async, Pool, Sync};
    use PutStatus::{Accepted, Acknowledged};

    use super::*;

    #[test]
    fn every_combination_has_its_plan() {
        // Mode, can map, waits for replicas, wait flag; then awaits commit, awaits replicas, status.
        let table = [
            (Async, true, false, true, false, false, Acknowledged),
            (Async, true, false, false, false, false, Acknowledged),
            (Async, true, true, true, false, true, Acknowledged),
            (Async, true, true, false, false, false, Accepted),
            (Async, false, false, true, true, false, Acknowledged),
            (Async, false, false, false, true, false, Acknowledged),
            (Async, false, true, true, true, true, Acknowledged),
            (Async, false, true, false, true, false, Accepted),
            (Pool, true, false, true, false, false, Acknowledged),
            (Pool, true, false, false, false, false, Acknowledged),
            (Pool, true, true, true, false, true, Acknowledged),
            (Pool, true, true, false, false, false, Accepted),
            (Sync, true, false, true, true, false, Acknowledged),
            (Sync, true, false, false, false, false, Accepted),
            (Sync, true, true, true, true, true, Acknowledged),
            (Sync, true, true, false, false, false, Accepted),
        ];
        for row @ (mode, can_map, in_sync, wait, awaits_commit, awaits_replicas, status) in table {
            let policy = AckPolicy::choose(mode, can_map, Some(if in_sync { Acks::InSync } else { Acks::Master }));
            assert_eq!(
                policy.plan(wait),
                AckPlan {
                    awaits_commit,
                    awaits_replicas,
                    status
                },
                "{row:?}"
            );
            let never_waits = !policy.plan(true).awaits_commit && !policy.plan(true).awaits_replicas;
            assert_eq!(policy.is_immediate(), never_waits, "{row:?}");
            assert!(
                !awaits_commit || policy.flush_services().contains(&FlushService::GroupCommit),
                "{row:?}"
            );
        }
    }
}
