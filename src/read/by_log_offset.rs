//! Reading by key, by log offset and by time.

use std::ops::{ControlFlow, Range};

use super::{GetOptions, GetStatus, Hits, OwnedRecord, QueryOptions, Reader, Records, TimeBound};
use crate::commit_log::{Check, Cursor, Step};
use crate::consume_queue::partition_point;
use crate::error::{Error, Result};
use crate::format::hash::JavaHash;
use crate::format::record::{Flaw, Record};

impl Reader {
    pub fn query(&self, topic: &str, key: &str, options: &QueryOptions) -> Result<Hits> {
        self.catch_up()?;
        let times = options.begin..=options.end;
        let is_hit = |record: &Record<'_>| {
            let mut has_key = false;
            record
                .routing()
                .for_each_key(|other| has_key |= other == key.as_bytes());
            has_key && record.topic_bytes() == topic.as_bytes() && times.contains(&record.store_timestamp())
        };
        let mut hits = Hits {
            records: Records::default(),
            has_more: false,
            damage: Vec::new(),
        };
        // Entries come newest first, so one that is not older than the last hit repeats a record.
        let mut below = u64::MAX;
        let files = self.log.files();
        let log_start = || files.refresh_start().map(|()| files.start());
        self.index.get(self.log.positions().visible().get())?.search(
            JavaHash::of_topic(topic.as_bytes()).key(key.as_bytes()),
            &times,
            log_start,
            |log_offset| {
                let is_full = hits.records.len() == options.max_count;
                let mut beyond_count = Records::default();
                let into = if is_full { &mut beyond_count } else { &mut hits.records };
                match if log_offset < below {
                    self.add_if(into, log_offset, is_hit)?
                } else {
                    Ok(false)
                } {
                    Ok(true) => (below, hits.has_more) = (log_offset, is_full),
                    Ok(false) => {}
                    Err(flaw) => {
                        let damage = self.log.files().damage(log_offset, flaw);
                        log::warn!("a message that may have key {key:?} is left out: {damage}");
                        hits.damage.push(damage);
                    }
                }
                Ok(if hits.has_more {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            },
        )?;
        hits.records.sort();
        self.log.positions().check_confirmed().map(|()| hits)
    }

    pub fn get_at(&self, log_offset: u64) -> Result<Option<OwnedRecord>> {
        self.check_open()?;
        if log_offset >= self.log.positions().visible().get() {
            self.catch_up()?;
        }
        let mut records = Records::default();
        match self.add_if(&mut records, log_offset, |_| true)? {
            Ok(true) => self
                .log
                .positions()
                .check_confirmed()
                .map(|()| Some(OwnedRecord(records))),
            // Any other flaw could as well mean that no record ever started here.
            Err(flaw @ (Flaw::BodyCrc | Flaw::RecordCrc | Flaw::NoRecordCrc | Flaw::Properties)) => {
                Err(self.log.files().damage(log_offset, flaw).into())
            }
            _ => Ok(None),
        }
    }

    /// Adds the record at `log_offset` if it is kept and wanted, or says why no good one starts there.
    fn add_if(
        &self,
        records: &mut Records,
        log_offset: u64,
        is_wanted: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Result<bool, Flaw>> {
        let files = self.log.files();
        if log_offset < files.start() {
            return Ok(Ok(false));
        }
        let mut cursor = Cursor::at(log_offset);
        let size = match cursor.next(files, self.log.positions().visible().get(), Check::Checksums)? {
            Step::Record(record)
                if record.log_offset() == log_offset && self.is_shown(&record) && is_wanted(&record) =>
            {
                record.as_bytes().len()
            }
            Step::Invalid(flaw) if log_offset >= files.start() => return Ok(Err(flaw)),
            _ => return Ok(Ok(false)),
        };
        Ok(Ok(cursor
            .into_view()
            .map(|view| records.keep_with(view, &[(log_offset, size as u32)]))
            .is_some()))
    }

    pub(super) fn is_shown(&self, record: &Record<'_>) -> bool {
        !record.is_internal() && record.log_offset() >= self.queue_view.removals().of(record.topic()).floor
    }

    pub fn queue_range(&self, topic: &str, queue_id: u32) -> Result<Range<u64>> {
        self.catch_up()?;
        self.queue_view.range_of(topic, queue_id)
    }

    pub fn offset_by_time(&self, topic: &str, queue_id: u32, unix_ms: i64, bound: TimeBound) -> Result<u64> {
        let range = self.queue_range(topic, queue_id)?;
        let one = GetOptions::default().max_count(1);
        // An offset whose message is lost or damaged takes the time of the next that is not.
        let time_at = |mut offset| loop {
            offset = match self.get(topic, queue_id, offset, &one) {
                Ok(batch) if matches!(batch.status, GetStatus::NothingMatched | GetStatus::Expired) => {
                    batch.next_offset
                }
                Err(Error::Damaged {
                    resume_at: Some(resume_at),
                    ..
                }) => resume_at,
                result => return result.map(|batch| batch.iter().next().map(|record| record.store_timestamp())),
            };
        };
        let is_before = |time: i64| {
            if bound == TimeBound::Lower {
                time < unix_ms
            } else {
                time <= unix_ms
            }
        };
        let first_after = partition_point(range.clone(), |offset| {
            time_at(offset).map(|time| time.is_some_and(is_before))
        })?;
        Ok(if bound == TimeBound::Lower {
            first_after
        } else {
            first_after.saturating_sub(1).max(range.start)
        })
    }
}
