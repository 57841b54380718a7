//! A query: finding a topic's messages by key, through the index.

use std::ops::ControlFlow;

use super::by_log_offset::Lookup;
use super::{Hits, QueryOptions, Reader, Records};
use crate::error::Result;
use crate::format::hash::JavaHash;
use crate::format::record::Record;

impl Reader {
    pub fn query(&self, topic: &str, key: &str, options: &QueryOptions) -> Result<Hits> {
        self.catch_up()?;
        let files = self.log.files();
        let times = options.begin..=options.end;
        // The index goes by hashes and coarse times, so each record that it names must be checked.
        let is_hit = |record: &Record<'_>| {
            has_key(record, key)
                && record.topic_bytes() == topic.as_bytes()
                && times.contains(&record.store_timestamp())
        };
        let mut hits = Hits {
            records: Records::default(),
            has_more: false,
            damage: Vec::new(),
        };
        let mut last_hit_offset = u64::MAX;
        let visit = |log_offset| {
            // Index entries come newest first, so one that is not older than the last hit repeats a record.
            if log_offset >= last_hit_offset {
                return Ok(ControlFlow::Continue(()));
            }
            // A hit beyond `max_count` is discarded, and only shows that there are more.
            let is_full = hits.records.len() == options.max_count;
            let mut discarded = Records::default();
            let records = if is_full { &mut discarded } else { &mut hits.records };
            match self.add_record_at(records, log_offset, is_hit)? {
                Lookup::Added if is_full => {
                    hits.has_more = true;
                    return Ok(ControlFlow::Break(()));
                }
                Lookup::Added => last_hit_offset = log_offset,
                Lookup::NotFound => {}
                Lookup::Invalid(flaw) => {
                    let damage = files.damage(log_offset, flaw);
                    log::warn!("a message that may have key {key:?} is left out: {damage}");
                    hits.damage.push(damage);
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        let current_log_start = || {
            files.refresh_start()?;
            Ok(files.start())
        };

        let index = self.index.get(self.visible_end())?;
        let key_hash = JavaHash::of_topic(topic.as_bytes()).key(key.as_bytes());
        index.search(key_hash, &times, current_log_start, visit)?;
        hits.records.sort_by_log_offset();
        self.log.positions().check_confirmed()?;
        Ok(hits)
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
