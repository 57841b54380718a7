//! The queue side of dispatch: adding each record's entry to its queue.

use std::sync::Arc;
use std::task::Waker;

use super::run::Run;
use crate::commit_log::LogFiles;
use crate::consume_queue::{Queue, Queues};
use crate::error::Damage;
use crate::format::properties::Routing;
use crate::format::queue_entry::Entry;
use crate::format::record::{FIXED_LEN, Record};
use crate::queue_map::QueueMap;

pub(super) struct QueueEntries {
    log_files: Arc<LogFiles>,
    queues: Arc<Queues>,
    /// The queues that have been pushed to, which are found here without the lock in `queues`.
    known: QueueMap<Arc<Queue>>,
    run: Run,
    delay_levels_ms: Vec<i64>,
    /// How many entries have been pushed, and not yet counted towards the backlog.
    uncounted: u64,
    /// The readers that wait for one of the pushed entries.
    to_wake: Vec<Waker>,
    saw_gap: bool,
    restarted_a_queue: bool,
}

/// How to bring a queue's end to the queue offset of a record that is out of sequence.
enum Adjustment {
    /// The queue ends at that offset already.
    None,
    /// The queue is truncated, or starts afresh, at that offset.
    Restart,
    /// The messages in between are lost, and each gets this entry.
    Pad(Entry),
}

impl QueueEntries {
    pub fn new(log_files: Arc<LogFiles>, queues: Arc<Queues>, delay_levels_ms: Vec<i64>) -> Self {
        Self {
            log_files,
            queues,
            known: QueueMap::default(),
            run: Run::default(),
            delay_levels_ms,
            uncounted: 0,
            to_wake: Vec::new(),
            saw_gap: false,
            restarted_a_queue: false,
        }
    }

    pub fn saw_gap(&self) -> bool {
        self.saw_gap
    }

    pub fn restarted_a_queue(&self) -> bool {
        self.restarted_a_queue
    }

    /// Adds the entry of `record`. `last_damage` is the latest damage in the log that was stepped over.
    #[inline]
    pub fn push(
        &mut self,
        record: &Record<'_>,
        routing: &Routing<'_>,
        last_damage: Option<&Damage>,
    ) -> Result<(), Damage> {
        let entry = Entry::of(record, routing, &self.delay_levels_ms);
        if !self.try_push(record.topic_bytes(), record.queue_id(), record.queue_offset(), &entry) {
            self.push_out_of_sequence(record, &entry, last_damage)?;
            self.uncounted += 1;
        }
        Ok(())
    }

    /// Adds `entry` if its queue has been pushed to before and ends at `queue_offset`. Returns whether it has.
    #[inline(always)]
    pub fn try_push(&mut self, topic: &[u8], queue_id: u32, queue_offset: u64, entry: &Entry) -> bool {
        let known_queue = self.known.get_mut(topic, queue_id);
        if let Some(queue) = &known_queue
            && self.run.try_extend(queue, queue_offset, entry)
        {
            self.uncounted += 1;
            return true;
        }
        self.run.end(&self.queues, &mut self.to_wake);
        let Some(queue) = known_queue else { return false };
        let is_pushed = queue.push(&self.queues, queue_offset, entry, &mut self.to_wake);
        if is_pushed {
            self.run.start_after(queue, queue_offset);
            self.uncounted += 1;
        }
        is_pushed
    }

    /// Counts the pushed entries towards the backlog, and wakes the readers that waited for them.
    pub fn publish(&mut self) {
        self.run.end(&self.queues, &mut self.to_wake);
        self.queues.count_pushed(std::mem::take(&mut self.uncounted));
        self.to_wake.drain(..).for_each(Waker::wake);
    }

    /// Adds the entry of the first record that is seen of a queue, or of one whose queue offset is not the next.
    /// Our own puts never cause the latter. In RocketMQ's log, an offset that goes back marks a topic created again.
    #[cold]
    fn push_out_of_sequence(
        &mut self,
        record: &Record<'_>,
        entry: &Entry,
        last_damage: Option<&Damage>,
    ) -> Result<(), Damage> {
        record
            .check_topic_and_queue()
            .map_err(|flaw| self.log_files.damage(entry.log_offset, flaw))?;
        let create = || self.queues.get_or_create(record.topic(), record.queue_id());
        let queue = self
            .known
            .get_or_insert_with(record.topic_bytes(), record.queue_id(), create)
            .clone();
        let queue_offset = record.queue_offset();
        let queue_end = queue.entries().end;
        // A restart takes entries off the backlog, so they must have been counted first.
        self.queues.count_pushed(std::mem::take(&mut self.uncounted));
        self.saw_gap |= queue_offset > queue_end;

        match self.adjustment(&queue, record, last_damage)? {
            Adjustment::None => {}
            Adjustment::Restart => {
                queue.restart_at(&self.queues, queue_offset);
                self.restarted_a_queue = true;
            }
            Adjustment::Pad(padding) => {
                for lost_offset in queue_end..queue_offset {
                    let is_pushed = queue.push(&self.queues, lost_offset, &padding, &mut self.to_wake);
                    self.uncounted += u64::from(is_pushed);
                }
            }
        }
        queue.push(&self.queues, queue_offset, entry, &mut self.to_wake);
        Ok(())
    }

    fn adjustment(
        &self,
        queue: &Queue,
        record: &Record<'_>,
        last_damage: Option<&Damage>,
    ) -> Result<Adjustment, Damage> {
        let queue_offset = record.queue_offset();
        let entries = queue.entries();
        if queue_offset == entries.end {
            return Ok(Adjustment::None);
        }
        if queue_offset < entries.end {
            return Ok(Adjustment::Restart);
        }
        // No more messages can be lost than records fit in the log before this one.
        let max_lost = (record.log_offset() - self.log_files.start()) / FIXED_LEN as u64;
        let could_be_lost = queue_offset - entries.end <= max_lost;
        match last_damage {
            // The padding points at the damage and passes every tag filter, so that a get reports the loss.
            Some(damage) if could_be_lost => Ok(match damage.log_offset {
                Some(log_offset) => Adjustment::Pad(Entry {
                    log_offset,
                    size: FIXED_LEN as u32,
                    tag_code: i64::MAX,
                }),
                None => Adjustment::Restart,
            }),
            _ if entries.is_empty() => Ok(Adjustment::Restart),
            _ if could_be_lost => Ok(Adjustment::Pad(Entry::FILLER)),
            _ => {
                let reason = format!("its queue offset {queue_offset} cannot follow {}", entries.end - 1);
                Err(self.log_files.damage(record.log_offset(), reason))
            }
        }
    }
}
