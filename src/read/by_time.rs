//! Finding a queue offset by store time, with a binary search over the queue's messages.

use super::{GetOptions, GetStatus, Reader, TimeBound};
use crate::consume_queue::partition_point;
use crate::error::{Error, Result};

impl Reader {
    pub fn offset_by_time(&self, topic: &str, queue_id: u32, unix_ms: i64, bound: TimeBound) -> Result<u64> {
        let queue_range = self.queue_range(topic, queue_id)?;
        let is_early = |store_time: i64| match bound {
            TimeBound::Lower => store_time < unix_ms,
            TimeBound::Upper => store_time <= unix_ms,
        };
        let first_late_offset = partition_point(queue_range.clone(), |queue_offset| {
            self.store_time_from(topic, queue_id, queue_offset)
                .map(|store_time| store_time.is_some_and(is_early))
        })?;
        match bound {
            TimeBound::Lower => Ok(first_late_offset),
            TimeBound::Upper => Ok(first_late_offset.saturating_sub(1).max(queue_range.start)),
        }
    }

    /// The store time of the first readable message at or after `queue_offset`. An offset whose message is lost or
    /// damaged thus takes the time of the next message that is not.
    fn store_time_from(&self, topic: &str, queue_id: u32, mut queue_offset: u64) -> Result<Option<i64>> {
        let one_message = GetOptions::default().max_count(1);
        loop {
            match self.get(topic, queue_id, queue_offset, &one_message) {
                Ok(batch) if matches!(batch.status, GetStatus::NothingMatched | GetStatus::Expired) => {
                    queue_offset = batch.next_offset;
                }
                Ok(batch) => return Ok(batch.iter().next().map(|record| record.store_timestamp())),
                Err(Error::Damaged {
                    resume_at: Some(resume_at),
                    ..
                }) => queue_offset = resume_at,
                Err(error) => return Err(error),
            }
        }
    }
}
