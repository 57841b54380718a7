//! Pulls, which push consumers make too. A pull that finds nothing may be held until a message comes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::acl::{Action, Caller};
use super::counts::{Amount, Counts};
use super::error::{BrokerError, Result};
use super::filter::{Expression, Filter};
use super::groups::Groups;
use super::leadership::Leadership;
use super::members::Members;
use super::resets::{GroupQueue, Resets};
use super::settings::{CurrentSettings, READ};
use super::topics::Topics;
use crate::cli_support::records_len;
use crate::{Batch, Clock, GetOptions, GetStatus, Store};

const MAX_MESSAGES: usize = 1024;
/// A pull returns at most this many bytes, or one larger message.
pub const MAX_PULL_BYTES: usize = 1 << 20;
/// A pull that is short of memory for its reply returns at most this many bytes, or one larger message.
const MAX_SMALL_PULL_BYTES: usize = 6 << 10;
const MAX_SMALL_PULL_MESSAGES: usize = 32;
const MAX_HOLD: Duration = Duration::from_secs(60);

pub struct PullRequest<'a> {
    pub queue: GroupQueue<'a>,
    pub max_count: usize,
    pub max_bytes: Option<usize>,
    pub filter: PullFilter<'a>,
}

pub enum PullFilter<'a> {
    Given(Expression<'a>),
    /// The filter in the heartbeats of the group, if it is of this type and at least as new as this version.
    Subscribed {
        min_version: i64,
        is_sql: bool,
    },
}

/// What a pull has found.
pub enum Pulled {
    /// The answer: messages, or why there are none.
    Batch(Batch),
    /// The consumer must go on at another offset.
    Moved { next_offset: u64, queue_range: Range<u64> },
    /// The messages from this offset on are not in the page cache, so [`Pull::read_from_disk`] must get them.
    NotCached { from: u64 },
}

impl Pulled {
    /// The offset at which the pull could wait, if it has found nothing up to the end of its queue.
    pub fn end_of_queue(&self) -> Option<u64> {
        let Self::Batch(batch) = self else { return None };
        let has_nothing = matches!(batch.status(), GetStatus::NothingNew | GetStatus::NothingMatched);
        let is_at_end = batch.next_offset() == batch.queue_range().end;
        (has_nothing && is_at_end).then(|| batch.next_offset())
    }
}

pub struct Pulls {
    pub(super) store: Store,
    pub(super) clock: Clock,
    pub(super) settings: Arc<CurrentSettings>,
    pub(super) leadership: Arc<Leadership>,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
    pub(super) members: Arc<Members>,
    pub(super) resets: Arc<Resets>,
    pub(super) counts: Arc<Counts>,
    pub(super) is_draining: AtomicBool,
}

impl Pulls {
    /// Checks a request, and returns the pull that carries it out.
    pub fn start(self: &Arc<Self>, caller: &Caller, request: &PullRequest<'_>) -> Result<Pull> {
        let GroupQueue { group, topic, queue_id } = request.queue;
        caller.authorize(Action::Pull { group, topic })?;
        self.leadership.require_role()?;
        self.check_allowed(caller, request.queue)?;
        let filter = self.filter_of(request)?;
        let max_count = request.max_count.min(MAX_MESSAGES);
        let max_bytes = request.max_bytes.unwrap_or(MAX_PULL_BYTES).min(MAX_PULL_BYTES);
        let options = filter
            .restrict(GetOptions::default())
            .max_count(max_count)
            .max_bytes(max_bytes)
            .cached_only(true);
        Ok(Pull {
            pulls: self.clone(),
            caller: caller.clone(),
            group: group.to_owned(),
            topic: topic.to_owned(),
            queue_id,
            options,
            max_count,
            max_bytes,
            filter_memory: filter.memory,
        })
    }

    fn check_allowed(&self, caller: &Caller, queue: GroupQueue<'_>) -> Result<()> {
        let GroupQueue { group, topic, queue_id } = queue;
        caller.require_broker_permission(self.settings.get().permission, READ)?;
        let info = self.topics.existing_or_new(topic)?;
        self.groups.admit_consumer(group)?;
        info.check_readable(topic)?;
        if queue_id >= info.readable_queues() {
            return Err(BrokerError::unknown_queue(topic, queue_id, info.read_queues));
        }
        Ok(())
    }

    fn filter_of(&self, request: &PullRequest<'_>) -> Result<Filter> {
        let (min_version, is_sql) = match request.filter {
            PullFilter::Given(expression) => return expression.compile(),
            PullFilter::Subscribed { min_version, is_sql } => (min_version, is_sql),
        };
        let subscribed = self.members.with_group(request.queue.group, |group| {
            let subscription = group.subscription(request.queue.topic)?;
            let is_current = subscription.version >= min_version && subscription.is_sql == is_sql;
            is_current.then(|| subscription.filter.clone())
        });
        match subscribed.flatten() {
            Some(filter) => filter,
            None if is_sql => Err(BrokerError::UnknownSubscription),
            // After a restart the next heartbeat may be half a minute away, and clients check tags themselves too.
            None => Ok(Filter::default()),
        }
    }

    /// Ends the wait of every held pull, and lets none wait from now on.
    pub fn drain(&self) {
        self.is_draining.store(true, SeqCst);
        self.resets.announce();
    }
}

pub struct Pull {
    pulls: Arc<Pulls>,
    caller: Caller,
    group: String,
    topic: String,
    queue_id: u32,
    options: GetOptions,
    max_count: usize,
    max_bytes: usize,
    filter_memory: usize,
}

impl Pull {
    fn queue(&self) -> GroupQueue<'_> {
        GroupQueue {
            group: &self.group,
            topic: &self.topic,
            queue_id: self.queue_id,
        }
    }

    /// About how many bytes the pull's filter takes. A subscription's filter counts too, as the pull may outlive it.
    pub fn filter_memory(&self) -> usize {
        self.filter_memory
    }

    /// Has the pull return only a few KiB, or one larger message.
    pub fn make_small(&mut self) {
        self.options = std::mem::take(&mut self.options)
            .max_count(self.max_count.min(MAX_SMALL_PULL_MESSAGES))
            .max_bytes(self.max_bytes.min(MAX_SMALL_PULL_BYTES));
    }

    /// The answer that sends the consumer to the queue's first message.
    pub fn move_to_start(&self) -> Result<Pulled> {
        let queue_range = self.pulls.store.queue_range(&self.topic, self.queue_id)?;
        Ok(Pulled::Moved {
            next_offset: queue_range.start,
            queue_range,
        })
    }

    /// The answer that sends the consumer to the offset that an admin has chosen, if one has.
    pub fn take_reset(&self) -> Result<Option<Pulled>> {
        let Some(next_offset) = self.pulls.resets.take(self.queue()) else {
            return Ok(None);
        };
        let queue_range = self.pulls.store.queue_range(&self.topic, self.queue_id)?;
        Ok(Some(Pulled::Moved {
            next_offset,
            queue_range,
        }))
    }

    /// Reads from the offset `from` on, without waiting for the disk or for messages.
    pub fn read(&self, from: u64) -> Result<Pulled> {
        let batch = self.pulls.store.get(&self.topic, self.queue_id, from, &self.options)?;
        self.outcome_of(batch)
    }

    /// Like [`Self::read`], but waits for the disk.
    pub fn read_from_disk(&self, from: u64) -> Result<Batch> {
        let options = self.options.clone().cached_only(false);
        let batch = self.pulls.store.get(&self.topic, self.queue_id, from, &options)?;
        self.count(&batch);
        Ok(batch)
    }

    /// Like [`Self::read`], but waits up to `hold` for a message, a reset or the broker's stop.
    pub async fn wait(&self, from: u64, hold: Duration) -> Result<Pulled> {
        let pulls = &self.pulls;
        let deadline = pulls.clock.elapsed() + hold.min(MAX_HOLD);
        loop {
            let announcement = pulls.resets.announcement();
            if let Some(moved) = self.take_reset()? {
                return Ok(moved);
            }
            if pulls.is_draining.load(SeqCst) {
                return self.read(from);
            }
            let options = self
                .options
                .clone()
                .wait(deadline.saturating_sub(pulls.clock.elapsed()));
            tokio::select! {
                biased;
                batch = pulls.store.get_async(&self.topic, self.queue_id, from, &options) => {
                    // An admin may have stopped the group, or closed the topic, while the pull was held.
                    self.caller.authorize(Action::Pull {
                        group: &self.group,
                        topic: &self.topic,
                    })?;
                    pulls.check_allowed(&self.caller, self.queue())?;
                    return self.outcome_of(batch?);
                }
                () = announcement => {}
            }
        }
    }

    fn outcome_of(&self, batch: Batch) -> Result<Pulled> {
        match batch.status() {
            GetStatus::NotCached => {
                return Ok(Pulled::NotCached {
                    from: batch.next_offset(),
                });
            }
            // A consumer that has read further on the master must not be sent back by a replica.
            GetStatus::BeyondEnd => self.pulls.leadership.require_master()?,
            _ => self.count(&batch),
        }
        Ok(Pulled::Batch(batch))
    }

    fn count(&self, batch: &Batch) {
        let counts = &self.pulls.counts;
        if batch.is_empty() {
            counts.missed_pulls.add_one();
            return;
        }
        counts.found_pulls.add_one();
        let amount = Amount {
            count: batch.len() as u64,
            bytes: records_len(batch.records()) as u64,
        };
        let group_meters = counts.by_topic.start_group(&self.topic, &self.group);
        counts.add_delivered(group_meters.as_deref(), amount);
        if let Some(meters) = group_meters {
            meters.note_pull_offset(self.queue_id, batch.next_offset());
        }
    }
}
