//! Reading a topic by key: a query, and a key's latest value.
//!
//! Both go from the newest record to the oldest: through the key index, and then through the compacted data.

use std::ops::{ControlFlow, RangeInclusive};

use super::by_log_offset::Lookup;
use super::compacted_keys::Wanted;
use super::{Hits, OwnedRecord, QueryOptions, Reader, Records};
use crate::error::{Error, Result};
use crate::format::compacted::compaction_key;
use crate::format::hash::JavaHash;
use crate::format::record::Record;

impl Reader {
    pub fn query(&self, topic: &str, key: &str, options: &QueryOptions) -> Result<Hits> {
        self.catch_up()?;
        let indexed_end = self.visible_end();
        let times = options.begin..=options.end;
        // The index goes by hashes and coarse times, so each record that it names must be checked.
        let is_hit = |record: &Record<'_>| {
            has_key(record, key)
                && record.topic_bytes() == topic.as_bytes()
                && times.contains(&record.store_timestamp())
        };
        let mut records = Records::default();
        let mut damage = Vec::new();
        let mut has_more = false;
        // The log offset of the oldest hit so far.
        let mut before = options.before;
        self.search_index(topic, key, &times, options.before, |log_offset| {
            // Index entries come newest first, so one that is not older than the last hit repeats a record.
            if log_offset >= before {
                return Ok(ControlFlow::Continue(()));
            }
            // A hit beyond `max_count` is discarded, and only shows that there are more.
            let is_full = records.len() == options.max_count;
            let mut discarded = Records::default();
            let target = if is_full { &mut discarded } else { &mut records };
            match self.add_record_at(target, log_offset, is_hit)? {
                Lookup::Added if is_full => {
                    has_more = true;
                    return Ok(ControlFlow::Break(()));
                }
                Lookup::Added => before = log_offset,
                Lookup::NotFound => {}
                Lookup::Invalid(flaw) => damage.push(self.log.files().damage(log_offset, flaw)),
            }
            Ok(ControlFlow::Continue(()))
        })?;

        if !has_more {
            let matches = self.find_compacted(&Wanted {
                topic,
                key,
                is_match: &is_hit,
                before,
                count: (options.max_count - records.len()).saturating_add(1),
                indexed_end,
            })?;
            damage.extend(matches.damage());
            for (log_offset, record) in matches.into_newest_first() {
                has_more = records.len() == options.max_count;
                if !has_more {
                    record.add_to(&mut records);
                    before = log_offset;
                }
            }
        }
        for damage in &damage {
            log::warn!("a message that may have key {key:?} is left out: {damage}");
        }
        records.reverse();
        self.log.positions().check_confirmed()?;
        Ok(Hits {
            records,
            next_page: has_more.then(|| options.clone().before(before)),
            damage,
        })
    }

    /// The newest message whose compaction key is `key`, unless that message is a tombstone.
    pub fn get_latest(&self, topic: &str, key: &str) -> Result<Option<OwnedRecord>> {
        // The index lists a message under each of its keys, so any one of them leads to it.
        let Some(indexed_key) = key.split(' ').find(|part| !part.is_empty()) else {
            return Err(Error::invalid_request(format!("the key {key:?} is blank")));
        };
        self.catch_up()?;
        let indexed_end = self.visible_end();
        let is_match = |record: &Record<'_>| {
            compaction_key(record) == Some(key)
                && record.topic_bytes() == topic.as_bytes()
                && record.transaction().is_queued()
        };
        let mut records = Records::default();
        self.search_index(topic, indexed_key, &(i64::MIN..=i64::MAX), u64::MAX, |log_offset| {
            match self.add_record_at(&mut records, log_offset, is_match)? {
                Lookup::Added => Ok(ControlFlow::Break(())),
                Lookup::NotFound => Ok(ControlFlow::Continue(())),
                // An older value must not pass for the latest.
                Lookup::Invalid(flaw) => Err(self.log.files().damage(log_offset, flaw).into()),
            }
        })?;

        if records.is_empty() {
            let matches = self.find_compacted(&Wanted {
                topic,
                key,
                is_match: &is_match,
                before: u64::MAX,
                count: 1,
                indexed_end,
            })?;
            if let Some(damage) = matches.damage().next() {
                return Err(damage.into());
            }
            if let Some((_, record)) = matches.into_newest_first().next() {
                record.add_to(&mut records);
            }
        }
        self.log.positions().check_confirmed()?;
        let has_value = records.iter().any(|record| !record.body().is_empty());
        Ok(has_value.then_some(OwnedRecord::in_file(records)))
    }

    /// Calls `visit` with each log offset below `before` that the index has for the key and the times, newest first.
    fn search_index(
        &self,
        topic: &str,
        key: &str,
        times: &RangeInclusive<i64>,
        before: u64,
        mut visit: impl FnMut(u64) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let files = self.log.files();
        let current_log_start = || {
            files.refresh_start()?;
            Ok(files.start())
        };
        let index = self.index.get(self.visible_end())?;
        let key_hash = JavaHash::of_topic(topic.as_bytes()).key(key.as_bytes());
        let floor = self.queue_view.removals().of(topic).floor;
        index.search(key_hash, times, before, current_log_start, |log_offset| {
            // What is older than an expired or purged record is gone too.
            if log_offset < floor.max(files.start()) {
                return Ok(ControlFlow::Break(()));
            }
            visit(log_offset)
        })
    }
}

/// Whether `key` is one of the keys under which `record` is indexed.
fn has_key(record: &Record<'_>, key: &str) -> bool {
    let mut is_found = false;
    record
        .routing()
        .for_each_key(|other| is_found |= other == key.as_bytes());
    is_found
}
