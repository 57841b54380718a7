//! The ids in memory, in the order of their records. It reads no clock: times are milliseconds from any origin.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use crate::format::dedup::{IdHash, Row};

#[derive(Default)]
pub(super) struct Window {
    entries: VecDeque<Entry>,
    /// The number of the first of `entries`. Entries are numbered as they are added.
    first_number: u64,
    /// The number of each id's newest entry. A hash table would stop all puts while it grows.
    numbers: BTreeMap<IdHash, u64>,
}

/// A [`Row`] that shares its host with its neighbours, and so takes less memory.
struct Entry {
    id: IdHash,
    log_offset: u64,
    queue_offset: u64,
    store_timestamp: i64,
    size: u32,
    store_host: Arc<SocketAddr>,
    expires_at: u64,
}

impl Entry {
    fn row(&self) -> Row {
        Row {
            id: self.id,
            log_offset: self.log_offset,
            queue_offset: self.queue_offset,
            store_timestamp: self.store_timestamp,
            size: self.size,
            store_host: *self.store_host,
        }
    }
}

impl Window {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: IdHash, now: u64) -> Option<Row> {
        let entry = &self.entries[(self.numbers.get(&id)? - self.first_number) as usize];
        (now < entry.expires_at).then(|| entry.row())
    }

    /// Adds a row that lies further into the log than all others.
    pub fn push(&mut self, row: Row, expires_at: u64) {
        let store_host = match self.entries.back() {
            Some(last) if *last.store_host == row.store_host => last.store_host.clone(),
            _ => Arc::new(row.store_host),
        };
        self.numbers
            .insert(row.id, self.first_number + self.entries.len() as u64);
        let Row {
            id,
            log_offset,
            queue_offset,
            store_timestamp,
            size,
            ..
        } = row;
        self.entries.push_back(Entry {
            id,
            log_offset,
            queue_offset,
            store_timestamp,
            size,
            store_host,
            expires_at,
        });
    }

    /// Drops up to `max_count` of the oldest entries if they have expired, and returns how many that were.
    pub fn drop_expired(&mut self, now: u64, max_count: usize) -> usize {
        let mut count = 0;
        while count < max_count
            && let Some(oldest) = self.entries.front().filter(|oldest| oldest.expires_at <= now)
        {
            // The id may have been used again since.
            if self.numbers.get(&oldest.id) == Some(&self.first_number) {
                self.numbers.remove(&oldest.id);
            }
            self.entries.pop_front();
            self.first_number += 1;
            count += 1;
        }
        if self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to(2 * self.entries.len());
        }
        count
    }

    /// The rows whose records start within `log_range`, in order.
    pub fn rows_in(&self, log_range: Range<u64>) -> impl Iterator<Item = Row> {
        let first = self.entries.partition_point(|entry| entry.log_offset < log_range.start);
        self.entries
            .range(first..)
            .take_while(move |entry| entry.log_offset < log_range.end)
            .map(Entry::row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(id: &str, log_offset: u64) -> Row {
        let store_host = ([127, 0, 0, 1], 1).into();
        Row {
            id: IdHash::of(b"t", id.as_bytes()),
            log_offset,
            queue_offset: 0,
            store_timestamp: 0,
            size: 1,
            store_host,
        }
    }

    #[test]
    fn an_id_counts_until_its_time_and_its_reuse_outlives_the_first_entry() {
        let mut window = Window::default();
        window.push(row("a", 0), 100);
        window.push(row("b", 10), 150);
        assert_eq!(window.get(row("a", 0).id, 99), Some(row("a", 0)));
        assert_eq!(window.get(row("a", 0).id, 100), None);
        assert_eq!(window.drop_expired(99, 9), 0);

        window.push(row("a", 20), 220);
        assert_eq!(window.drop_expired(150, 9), 2);
        assert_eq!(window.get(row("a", 0).id, 150), Some(row("a", 20)));
        assert_eq!(window.get(row("b", 0).id, 0), None);
        assert!(window.rows_in(0..21).eq([row("a", 20)]) && window.rows_in(0..20).next().is_none());
    }
}
