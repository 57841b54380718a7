//! A master's in-sync set: how far each replica has come, which replicas are members, and the high watermark.
//!
//! This is a state machine with no socket, lock or clock. Its callers pass in the time.
//!
//! Every member has the log up to the high watermark, so any member can take over as the master. A replica therefore
//! holds the high watermark back from before it is proposed as a member until after it has been removed.
//!
//! | From | To | When |
//! |---|---|---|
//! | `Outside` | `Joining` | `review` finds the replica nearly caught up, and it is not a learner |
//! | `Joining` | `Outside` | `review` finds the replica lagging |
//! | `Joining` | `Proposed` | `propose` finds that the replica has reached the high watermark and the epoch's start |
//! | any | `Member` | `settle` names the replica |
//! | `Proposed`, `Member` | `Outside` | `settle` does not name the replica |

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::ReplicaStatus;

/// A replica that lags by no more than this starts to join, and so to hold the high watermark back. Under load, a
/// replica would never reach a high watermark that did not wait for it.
const NEARLY_CAUGHT_UP: Duration = Duration::from_secs(1);

pub(super) struct InSyncSet {
    /// The replicas that are connected or hold the high watermark back, by id. The master is not among them.
    replicas: BTreeMap<u64, ReplicaState>,
    high_watermark: u64,
    /// The log offset at which this master's epoch starts. A new member must have all that earlier masters wrote.
    epoch_start: u64,
    /// A replica *lags* if it was last caught up longer ago than this.
    max_lag: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Membership {
    Outside,
    /// The replica holds the high watermark back, so that it can reach it.
    Joining,
    /// The replica has been proposed to the Controller, which may already have made it a member.
    Proposed,
    Member,
}

/// What the master knows about one replica.
struct ReplicaState {
    membership: Membership,
    /// The replica has the log up to this log offset, which is the end of a record.
    reached: u64,
    /// The latest time at which the master's log is known to have ended at or below `reached`.
    /// A replica with `None` counts as lagging.
    caught_up_at: Option<Instant>,
    connection: Option<Connection>,
    /// Ends that the master's log has had during this connection and the replica has not acknowledged, oldest first.
    /// `reached` moves only to these, because RocketMQ's acknowledgements may lie inside a record.
    unacked_ends: VecDeque<LogEnd>,
}

/// Where the master's log ended at some time.
#[derive(Clone, Copy)]
struct LogEnd {
    log_offset: u64,
    seen_at: Instant,
}

/// Identifies one connection of one replica.
#[derive(Clone, Copy)]
pub(super) struct ConnectionId {
    pub replica_id: u64,
    /// Tells the connection from the same replica's earlier and later ones.
    pub number: u64,
}

/// A replica's connection, and how far the log has been transferred on it.
pub(super) struct Connection {
    pub id: ConnectionId,
    pub address: SocketAddr,
    /// A learner copies the log, but never joins the in-sync set.
    pub is_learner: bool,
    /// The log offset in the replica's last acknowledgement.
    pub acked: u64,
    /// The log offset at which the next frame starts.
    pub sent: u64,
}

/// The size of the in-sync set. Both counts include the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemberCounts {
    pub members: usize,
    /// The members that are not about to be removed for lagging.
    pub not_lagging: usize,
}

/// Why a connection must end. "It" in the texts is the replica.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Rejected {
    #[error("a newer connection has its id")]
    Replaced,
    #[error("it acknowledges offset {acked}, having had {previous} and been sent {sent}")]
    ImpossibleAck { acked: u64, previous: u64, sent: u64 },
}

impl InSyncSet {
    /// A set whose `members` count as caught up at `now`, which gives them `max_lag` to connect.
    pub fn new(members: impl IntoIterator<Item = u64>, epoch_start: u64, max_lag: Duration, now: Instant) -> Self {
        let member = || ReplicaState {
            membership: Membership::Member,
            caught_up_at: Some(now),
            ..ReplicaState::unknown()
        };
        Self {
            replicas: members.into_iter().map(|id| (id, member())).collect(),
            high_watermark: 0,
            epoch_start,
            max_lag,
        }
    }

    /// The high watermark, as of the last [`Self::review`]. It never falls.
    pub fn high_watermark(&self) -> u64 {
        self.high_watermark
    }

    /// Adds `connection`, which replaces any earlier connection of the same replica.
    pub fn connect(&mut self, connection: Connection) {
        let replica = self.replica_or_insert(connection.id.replica_id);
        // A replica that comes back with less than it had has lost records, and must be seen to catch up again.
        if connection.acked < replica.reached {
            replica.reached = 0;
            replica.caught_up_at = None;
        }
        replica.connection = Some(connection);
        replica.unacked_ends = VecDeque::new();
    }

    /// Removes a connection, unless a newer one has replaced it. Its replica counts as lagging at once.
    pub fn disconnect(&mut self, id: ConnectionId) {
        if let Some(replica) = self.replicas.get_mut(&id.replica_id)
            && replica.current_connection(id).is_ok()
        {
            replica.connection = None;
            replica.unacked_ends = VecDeque::new();
            replica.caught_up_at = None;
        }
    }

    /// Records that the log up to `sent` is about to be sent, and that the master's log ends at `log_end` at the time
    /// `now`. Fails if a newer connection has replaced this one.
    pub fn record_send(&mut self, id: ConnectionId, sent: u64, log_end: u64, now: Instant) -> Result<(), Rejected> {
        let replica = self.replicas.get_mut(&id.replica_id).ok_or(Rejected::Replaced)?;
        let connection = replica.current_connection(id)?;
        connection.sent = sent;
        let acked = connection.acked;
        if replica
            .unacked_ends
            .back()
            .is_none_or(|newest| newest.log_offset < log_end)
        {
            replica.unacked_ends.push_back(LogEnd {
                log_offset: log_end,
                seen_at: now,
            });
        }
        // The replica's last acknowledgement may already cover `log_end`, as it does while the log is idle.
        self.acknowledge(id, acked)
    }

    /// Records that the replica has the log up to `acked`.
    pub fn acknowledge(&mut self, id: ConnectionId, acked: u64) -> Result<(), Rejected> {
        let replica = self.replicas.get_mut(&id.replica_id).ok_or(Rejected::Replaced)?;
        let connection = replica.current_connection(id)?;
        if !(connection.acked..=connection.sent).contains(&acked) {
            return Err(Rejected::ImpossibleAck {
                acked,
                previous: connection.acked,
                sent: connection.sent,
            });
        }
        connection.acked = acked;
        while let Some(&end) = replica.unacked_ends.front()
            && end.log_offset <= acked
        {
            replica.reached = end.log_offset;
            replica.caught_up_at = Some(end.seen_at);
            replica.unacked_ends.pop_front();
        }
        Ok(())
    }

    /// Lets replicas start or stop joining, forgets those that are disconnected and outside the set, and advances the
    /// high watermark. The master's own log is readable up to `log_end`.
    pub fn review(&mut self, log_end: u64, now: Instant) {
        let mut lowest_reached = log_end;
        self.replicas.retain(|_, replica| {
            replica.review(log_end, now, self.max_lag);
            if replica.limits_high_watermark() {
                lowest_reached = lowest_reached.min(replica.reached);
            }
            replica.connection.is_some() || replica.limits_high_watermark()
        });
        self.high_watermark = self.high_watermark.max(lowest_reached);
    }

    /// The replicas that the set should have, or `None` if it has exactly those. [`Self::settle`] must follow a
    /// proposal. Until then, the old members and the proposed ones all hold the high watermark back.
    pub fn propose(&mut self, now: Instant) -> Option<BTreeSet<u64>> {
        let required_offset = self.high_watermark.max(self.epoch_start);
        let mut proposal = BTreeSet::new();
        let mut is_change = false;
        for (&id, replica) in &mut self.replicas {
            let belongs = match replica.membership {
                Membership::Outside => false,
                Membership::Joining | Membership::Proposed => {
                    replica.reached >= required_offset && !replica.lags(now, self.max_lag)
                }
                Membership::Member => !replica.lags(now, self.max_lag),
            };
            if belongs != replica.is_member() {
                is_change = true;
            }
            if belongs {
                proposal.insert(id);
                if replica.membership == Membership::Joining {
                    replica.membership = Membership::Proposed;
                }
            }
        }
        is_change.then_some(proposal)
    }

    /// Records that the set has exactly the replicas `members`, and that no proposal is under way.
    pub fn settle(&mut self, members: &BTreeSet<u64>) {
        for (id, replica) in &mut self.replicas {
            let is_member_or_proposed = matches!(replica.membership, Membership::Member | Membership::Proposed);
            if is_member_or_proposed && !members.contains(id) {
                replica.membership = Membership::Outside;
            }
        }
        for &id in members {
            self.replica_or_insert(id).membership = Membership::Member;
        }
    }

    /// Whether no replica holds the high watermark back, so that it follows the master's own log.
    pub fn is_alone(&self) -> bool {
        !self.replicas.values().any(ReplicaState::limits_high_watermark)
    }

    /// Whether every connected replica has acknowledged the log up to `log_end`.
    pub fn have_all_acked(&self, log_end: u64) -> bool {
        self.replicas
            .values()
            .filter_map(|replica| replica.connection.as_ref())
            .all(|connection| connection.acked >= log_end)
    }

    pub fn counts(&self, now: Instant) -> MemberCounts {
        let mut counts = MemberCounts {
            members: 1,
            not_lagging: 1,
        };
        for member in self.replicas.values().filter(|replica| replica.is_member()) {
            counts.members += 1;
            if !member.lags(now, self.max_lag) {
                counts.not_lagging += 1;
            }
        }
        counts
    }

    pub fn status(&self) -> Vec<ReplicaStatus> {
        self.replicas.iter().map(|(&id, replica)| replica.status(id)).collect()
    }

    fn replica_or_insert(&mut self, id: u64) -> &mut ReplicaState {
        self.replicas.entry(id).or_insert_with(ReplicaState::unknown)
    }
}

impl ReplicaState {
    /// The state of a replica that the master has not heard from.
    fn unknown() -> Self {
        Self {
            membership: Membership::Outside,
            reached: 0,
            caught_up_at: None,
            connection: None,
            unacked_ends: VecDeque::new(),
        }
    }

    /// The replica's connection, if that is still the one with this `id`.
    fn current_connection(&mut self, id: ConnectionId) -> Result<&mut Connection, Rejected> {
        match &mut self.connection {
            Some(connection) if connection.id.number == id.number => Ok(connection),
            _ => Err(Rejected::Replaced),
        }
    }

    fn is_member(&self) -> bool {
        self.membership == Membership::Member
    }

    fn limits_high_watermark(&self) -> bool {
        self.membership != Membership::Outside
    }

    fn lags(&self, now: Instant, max_lag: Duration) -> bool {
        self.caught_up_at
            .is_none_or(|caught_up_at| now.saturating_duration_since(caught_up_at) > max_lag)
    }

    /// Lets the replica start to join if it is nearly caught up, or stop joining if it lags.
    fn review(&mut self, log_end: u64, now: Instant, max_lag: Duration) {
        // A replica that has the whole log stays caught up while the log is idle.
        let is_still_caught_up = self.connection.is_some() && self.caught_up_at.is_some() && self.reached >= log_end;
        if is_still_caught_up {
            self.caught_up_at = Some(now);
        }
        let may_join = self
            .connection
            .as_ref()
            .is_some_and(|connection| !connection.is_learner);
        self.membership = match self.membership {
            Membership::Outside if may_join && !self.lags(now, NEARLY_CAUGHT_UP.min(max_lag / 2)) => {
                Membership::Joining
            }
            Membership::Joining if self.lags(now, max_lag) => Membership::Outside,
            unchanged => unchanged,
        };
    }

    fn status(&self, id: u64) -> ReplicaStatus {
        let connection = self.connection.as_ref();
        ReplicaStatus {
            id,
            address: connection.map(|connection| connection.address),
            acknowledged: connection.map_or(self.reached, |connection| connection.acked),
            is_in_sync: self.is_member(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_LAG: Duration = Duration::from_secs(15);
    const MOMENT: Duration = Duration::from_millis(1);

    /// A master with a clock that the test moves. Like the real master, it reviews the set after each event.
    struct TestMaster {
        set: InSyncSet,
        now: Instant,
        log_end: u64,
        connection_count: u64,
    }

    impl TestMaster {
        /// A master whose epoch starts at its log's end, 100.
        fn with_members(members: &[u64]) -> Self {
            let now = Instant::now();
            let mut master = Self {
                set: InSyncSet::new(members.iter().copied(), 100, MAX_LAG, now),
                now,
                log_end: 100,
                connection_count: 0,
            };
            master.review();
            master
        }

        fn review(&mut self) {
            self.set.review(self.log_end, self.now);
        }

        fn pass(&mut self, time: Duration) {
            self.now += time;
            self.review();
        }

        fn append_up_to(&mut self, log_end: u64) {
            self.log_end = log_end;
            self.review();
        }

        fn connect(&mut self, replica_id: u64, acked: u64) -> ConnectionId {
            self.connect_with(replica_id, acked, false)
        }

        fn connect_learner(&mut self, replica_id: u64) -> ConnectionId {
            self.connect_with(replica_id, 0, true)
        }

        fn connect_with(&mut self, replica_id: u64, acked: u64, is_learner: bool) -> ConnectionId {
            self.connection_count += 1;
            let id = ConnectionId {
                replica_id,
                number: self.connection_count,
            };
            self.set.connect(Connection {
                id,
                address: ([127, 0, 0, 1], 0).into(),
                is_learner,
                acked,
                sent: acked,
            });
            self.review();
            id
        }

        fn send_all(&mut self, id: ConnectionId) {
            self.set.record_send(id, self.log_end, self.log_end, self.now).unwrap();
        }

        fn ack(&mut self, id: ConnectionId, acked: u64) {
            self.set.acknowledge(id, acked).unwrap();
            self.review();
        }

        fn catch_up(&mut self, id: ConnectionId) {
            self.send_all(id);
            self.ack(id, self.log_end);
        }

        fn propose(&mut self) -> Option<Vec<u64>> {
            self.set.propose(self.now).map(Vec::from_iter)
        }

        fn settle(&mut self, members: &[u64]) {
            self.set.settle(&members.iter().copied().collect());
            self.review();
        }

        fn high_watermark(&self) -> u64 {
            self.set.high_watermark()
        }

        #[track_caller]
        fn assert_counts(&self, members: usize, not_lagging: usize) {
            assert_eq!(self.set.counts(self.now), MemberCounts { members, not_lagging });
        }
    }

    #[test]
    fn a_replica_joins_once_it_is_nearly_caught_up_and_has_reached_the_high_watermark() {
        let mut master = TestMaster::with_members(&[]);
        let replica = master.connect(2, 0);

        // The first acknowledgement is too late for the replica to start joining.
        master.send_all(replica);
        master.append_up_to(200);
        master.pass(NEARLY_CAUGHT_UP + MOMENT);
        master.ack(replica, 100);
        assert!(master.set.is_alone());

        // The second is in time, so the high watermark stops and waits for the replica.
        master.send_all(replica);
        master.append_up_to(300);
        master.pass(NEARLY_CAUGHT_UP);
        master.ack(replica, 200);
        master.append_up_to(400);
        assert_eq!(master.high_watermark(), 300);
        assert_eq!(master.propose(), None);

        master.catch_up(replica);
        assert_eq!(master.propose(), Some(vec![2]));
        master.assert_counts(1, 1);
        master.settle(&[2]);
        master.assert_counts(2, 2);
        assert_eq!(master.propose(), None);
    }

    #[test]
    fn a_joining_replica_that_lags_releases_the_high_watermark() {
        let mut master = TestMaster::with_members(&[]);
        let replica = master.connect(2, 0);
        master.catch_up(replica);
        master.append_up_to(200);
        master.pass(MAX_LAG);
        assert_eq!(master.high_watermark(), 100);
        master.pass(MOMENT);
        assert_eq!(master.high_watermark(), 200);
    }

    #[test]
    fn a_member_that_lags_limits_the_high_watermark_until_its_removal_is_settled() {
        let mut master = TestMaster::with_members(&[2]);
        let member = master.connect(2, 100);
        master.catch_up(member);

        // An idle log makes no member lag.
        master.pass(MAX_LAG * 10);
        master.append_up_to(200);
        master.pass(MAX_LAG);
        assert_eq!(master.propose(), None);

        master.pass(MOMENT);
        master.assert_counts(2, 1);
        assert_eq!(master.propose(), Some(vec![]));
        master.pass(MAX_LAG);
        assert_eq!(master.high_watermark(), 100);
        master.settle(&[]);
        assert_eq!(master.high_watermark(), 200);
    }

    #[test]
    fn elected_members_have_max_lag_to_connect_but_lag_as_soon_as_they_disconnect() {
        let mut master = TestMaster::with_members(&[2, 3]);
        master.pass(MAX_LAG);
        master.assert_counts(3, 3);
        let member = master.connect(2, 100);
        master.catch_up(member);
        master.pass(MOMENT);
        assert_eq!(master.propose(), Some(vec![2]));
        master.set.disconnect(member);
        assert_eq!(master.propose(), Some(vec![]));
    }

    #[test]
    fn a_proposed_replica_limits_the_high_watermark_until_the_proposal_is_settled() {
        let mut master = TestMaster::with_members(&[]);
        let replica = master.connect(2, 0);
        master.catch_up(replica);
        assert_eq!(master.propose(), Some(vec![2]));

        // The Controller may have accepted the proposal, whatever has become of the replica since.
        master.set.disconnect(replica);
        master.append_up_to(200);
        master.pass(MAX_LAG * 10);
        assert_eq!(master.high_watermark(), 100);

        master.settle(&[]);
        assert_eq!(master.high_watermark(), 200);
        assert_eq!(master.set.status(), []);
    }

    #[test]
    fn the_high_watermark_never_passes_a_member_and_stays_on_record_ends() {
        let mut master = TestMaster::with_members(&[2, 3]);
        let fast = master.connect(2, 0);
        let slow = master.connect(3, 0);
        for log_end in [100, 200, 300] {
            master.append_up_to(log_end);
            master.catch_up(fast);
            master.send_all(slow);
        }
        for (acked, high_watermark) in [(0, 0), (99, 0), (100, 100), (250, 200), (300, 300)] {
            master.ack(slow, acked);
            assert_eq!(master.high_watermark(), high_watermark, "after {acked}");
        }
    }

    #[test]
    fn a_member_that_comes_back_with_less_lags_and_does_not_lower_the_high_watermark() {
        let mut master = TestMaster::with_members(&[2]);
        let old = master.connect(2, 0);
        master.catch_up(old);
        let new = master.connect(2, 50);
        master.assert_counts(2, 1);
        assert_eq!(master.high_watermark(), 100);

        // The old connection's threads no longer affect the replica.
        assert_eq!(master.set.acknowledge(old, 100), Err(Rejected::Replaced));
        assert_eq!(
            master.set.record_send(old, 100, 100, master.now),
            Err(Rejected::Replaced)
        );
        master.set.disconnect(old);
        master.catch_up(new);
        master.assert_counts(2, 2);
    }

    #[test]
    fn an_acknowledgement_may_neither_go_back_nor_pass_what_was_sent() {
        let mut master = TestMaster::with_members(&[2]);
        let member = master.connect(2, 50);
        master.send_all(member);
        for acked in [49, 101] {
            let expected = Rejected::ImpossibleAck {
                acked,
                previous: 50,
                sent: 100,
            };
            assert_eq!(master.set.acknowledge(member, acked), Err(expected));
        }
    }

    #[test]
    fn a_learner_never_joins() {
        let mut master = TestMaster::with_members(&[]);
        let learner = master.connect_learner(2);
        for log_end in [200, 300] {
            master.catch_up(learner);
            master.pass(MOMENT);
            assert_eq!(master.propose(), None);
            master.append_up_to(log_end);
            assert_eq!(master.high_watermark(), log_end);
        }
    }
}
