//! A master's view of its replicas: how far each has come, which are in sync, and the watermark that follows.
//!
//! Every member of the set has the log up to the watermark, so any of them can take over. A replica therefore
//! holds the watermark back from before it is proposed as a member until after it has been removed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::ReplicaStatus;

/// A replica that is this close starts to hold the watermark back, which under load it would otherwise never reach.
const NEARLY_CAUGHT_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Outside,
    Joining,
    /// It may be a member already, for all that we know.
    Proposed,
    Member,
}

struct Replica {
    standing: Standing,
    /// It has the log up to here, which is the end of a record.
    reached: u64,
    /// When the master's log last ended at or below that.
    caught_up: Option<Instant>,
    link: Option<Link>,
}

struct Link {
    number: u64,
    address: SocketAddr,
    is_learner: bool,
    acked: u64,
    sent: u64,
    /// Ends that the log has had, and when. RocketMQ's acknowledgements may lie inside a record.
    ends: VecDeque<(u64, Instant)>,
}

/// One connection of one replica.
#[derive(Clone, Copy)]
pub(super) struct LinkId {
    pub replica: u64,
    pub number: u64,
}

pub(super) struct InSync {
    /// By id. The master is not among them.
    replicas: BTreeMap<u64, Replica>,
    watermark: u64,
    /// A member must have all that earlier masters wrote.
    epoch_start: u64,
    max_lag: Duration,
}

impl InSync {
    /// The `members` have until they would count as lagging to connect.
    pub fn new(members: impl Iterator<Item = u64>, epoch_start: u64, max_lag: Duration) -> Self {
        let member = |id| {
            (
                id,
                Replica {
                    standing: Standing::Member,
                    reached: 0,
                    caught_up: Some(Instant::now()),
                    link: None,
                },
            )
        };
        Self {
            replicas: members.map(member).collect(),
            watermark: 0,
            epoch_start,
            max_lag,
        }
    }

    pub fn watermark(&self) -> u64 {
        self.watermark
    }

    /// The replica says that its log ends at `acked`, and is sent the log from `from` on.
    pub fn connect(&mut self, id: LinkId, address: SocketAddr, is_learner: bool, acked: u64, from: u64) {
        let link = Link {
            number: id.number,
            address,
            is_learner,
            acked,
            sent: from,
            ends: VecDeque::new(),
        };
        let outside = Replica {
            standing: Standing::Outside,
            reached: 0,
            caught_up: None,
            link: None,
        };
        let replica = self.replicas.entry(id.replica).or_insert(outside);
        // One that comes back with less than it had has lost some, and must be seen to catch up again.
        if acked < replica.reached {
            (replica.reached, replica.caught_up) = (0, None);
        }
        replica.link = Some(link);
    }

    pub fn disconnect(&mut self, id: LinkId) {
        if let Some(replica) = self.replica_on(id) {
            (replica.link, replica.caught_up) = (None, None);
        }
    }

    fn replica_on(&mut self, id: LinkId) -> Option<&mut Replica> {
        self.replicas
            .get_mut(&id.replica)
            .filter(|replica| replica.link.as_ref().is_some_and(|link| link.number == id.number))
    }

    /// Notes that the log up to `sent` is about to go out, and now ends at `log_end`. False if the link has been replaced.
    pub fn send(&mut self, id: LinkId, sent: u64, log_end: u64) -> bool {
        let Some(link) = self.replica_on(id).and_then(|replica| replica.link.as_mut()) else {
            return false;
        };
        link.sent = sent;
        if link.ends.back().is_none_or(|(end, _)| *end < log_end) {
            link.ends.push_back((log_end, Instant::now()));
        }
        let acked = link.acked;
        self.acknowledge(id, acked).is_ok()
    }

    /// An error says why the acknowledgement cannot be true.
    pub fn acknowledge(&mut self, id: LinkId, acked: u64) -> Result<(), String> {
        let Some(Replica {
            link: Some(link),
            reached,
            caught_up,
            ..
        }) = self.replica_on(id)
        else {
            return Err("a newer connection has its id".to_owned());
        };
        if !(link.acked..=link.sent).contains(&acked) {
            return Err(format!(
                "it acknowledges offset {acked}, having had {} and been sent {}",
                link.acked, link.sent
            ));
        }
        link.acked = acked;
        while let Some(&(end, at)) = link.ends.front().filter(|(end, _)| *end <= acked) {
            (*reached, *caught_up) = (end, Some(at));
            link.ends.pop_front();
        }
        Ok(())
    }

    /// Lets replicas begin to join, or give that up, and moves the watermark. The master's own log is readable up to `log_end`.
    pub fn review(&mut self, log_end: u64) {
        let (now, max_lag) = (Instant::now(), self.max_lag);
        self.replicas.retain(|_, replica| {
            if replica.link.is_some() && replica.caught_up.is_some() && replica.reached >= log_end {
                replica.caught_up = Some(now);
            }
            let may_join = replica.link.as_ref().is_some_and(|link| !link.is_learner);
            replica.standing = match replica.standing {
                Standing::Outside if may_join && !replica.lags(now, NEARLY_CAUGHT_UP.min(max_lag / 2)) => {
                    Standing::Joining
                }
                Standing::Joining if replica.lags(now, max_lag) => Standing::Outside,
                standing => standing,
            };
            replica.link.is_some() || replica.standing != Standing::Outside
        });
        let held = self
            .replicas
            .values()
            .filter(|replica| replica.standing != Standing::Outside);
        self.watermark = held
            .map(|replica| replica.reached)
            .fold(log_end, u64::min)
            .max(self.watermark);
    }

    /// Whether the watermark follows the master's own log.
    pub fn is_alone(&self) -> bool {
        self.replicas
            .values()
            .all(|replica| replica.standing == Standing::Outside)
    }

    /// Whether every connected replica has the log up to `log_end`.
    pub fn have_all(&self, log_end: u64) -> bool {
        self.replicas
            .values()
            .all(|replica| replica.link.as_ref().is_none_or(|link| link.acked >= log_end))
    }

    /// The stores in the set, the master included, and how many of them are not about to be removed.
    pub fn counts(&self) -> (usize, usize) {
        let (now, members) = (
            Instant::now(),
            self.replicas
                .values()
                .filter(|replica| replica.standing == Standing::Member),
        );
        (
            1 + members.clone().count(),
            1 + members.filter(|replica| !replica.lags(now, self.max_lag)).count(),
        )
    }

    /// The replicas that the set should have, unless it has exactly those. [`Self::settle`] must follow.
    pub fn propose(&mut self) -> Option<BTreeSet<u64>> {
        let (now, needed) = (Instant::now(), self.watermark.max(self.epoch_start));
        let (mut proposal, mut is_change) = (BTreeSet::new(), false);
        for (&id, replica) in &mut self.replicas {
            let belongs = match replica.standing {
                Standing::Outside => false,
                Standing::Joining | Standing::Proposed => replica.reached >= needed && !replica.lags(now, self.max_lag),
                Standing::Member => !replica.lags(now, self.max_lag),
            };
            is_change |= belongs != (replica.standing == Standing::Member);
            if belongs && proposal.insert(id) && replica.standing == Standing::Joining {
                replica.standing = Standing::Proposed;
            }
        }
        is_change.then_some(proposal)
    }

    /// The set has exactly these replicas, and no proposal is under way.
    pub fn settle(&mut self, members: &BTreeSet<u64>) {
        for (id, replica) in &mut self.replicas {
            if !members.contains(id) && matches!(replica.standing, Standing::Member | Standing::Proposed) {
                replica.standing = Standing::Outside;
            }
        }
        for &id in members {
            let unknown = Replica {
                standing: Standing::Member,
                reached: 0,
                caught_up: None,
                link: None,
            };
            self.replicas.entry(id).or_insert(unknown).standing = Standing::Member;
        }
    }

    pub fn status(&self) -> Vec<ReplicaStatus> {
        let status = |(&id, replica): (&u64, &Replica)| ReplicaStatus {
            id,
            address: replica.link.as_ref().map(|link| link.address),
            acknowledged: replica.link.as_ref().map_or(replica.reached, |link| link.acked),
            is_in_sync: replica.standing == Standing::Member,
        };
        self.replicas.iter().map(status).collect()
    }
}

impl Replica {
    fn lags(&self, now: Instant, most: Duration) -> bool {
        self.caught_up
            .is_none_or(|since| now.saturating_duration_since(since) > most)
    }
}
