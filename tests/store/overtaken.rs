//! A reader outside the store, with the writer getting ahead of it just before each of its system calls in turn.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mqstore::seam::{Call, Seam};
use mqstore::{Config, GetOptions, GetStatus, Message, QueryOptions, Store, TimeBound, TopicOptions};

use crate::support::*;

/// The messages that the writer puts meanwhile, and whether it then cleans. About 60 fill a log file, and it keeps three.
const LEAPS: [(usize, bool); 4] = [(70, false), (70, true), (130, true), (300, true)];

struct Writer {
    store: Store,
    /// The reader's calls that are left before the leap.
    countdown: AtomicUsize,
    leap: (usize, bool),
}

impl Writer {
    fn advance(&self, (count, cleans): (usize, bool)) {
        let from = self.store.queue_range("t", 0).unwrap().end as usize;
        put_numbered(&self.store, from..from + count);
        self.store.put(&Message::new("compacted", "later").key("again")).unwrap();
        if cleans {
            self.store.checkpoint().unwrap();
            self.store.clean().unwrap();
        }
    }
}

impl Seam for Writer {
    fn call(&self, _: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        if self.countdown.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
            self.advance(self.leap);
        }
        run()
    }
}

fn at_every_call(read: impl Fn(&Path, Config, &Writer)) {
    for leap in LEAPS {
        let dir = scratch();
        let store = Store::open(dir.path(), on_demand(untimed(tiny())).retention_size(3 * LOG_FILE)).unwrap();
        store.set_topic("compacted", &TopicOptions::default().compact(true)).unwrap();
        store.put(&Message::new("compacted", "first").key("once")).unwrap();
        let writer = Arc::new(Writer { store, countdown: 0.into(), leap });
        writer.advance((300, true));
        let mut call = 0;
        while writer.countdown.load(SeqCst) == 0 {
            call += 1;
            println!("{leap:?} before call {call}");
            // The reader is to replay some records beyond the checkpoint.
            writer.advance((1, true));
            writer.advance((100, false));
            writer.countdown.store(call, SeqCst);
            read(dir.path(), tiny().seam(writer.clone()), &writer);
        }
        assert!(call > 50, "the reader made only {call} calls");
    }
}

/// Whatever the writer still has must be found, and nothing wrong.
fn read_every_way(outside: &Store, writer: &Writer) {
    let is_kept = |n: u64| n >= writer.store.queue_range("t", 0).unwrap().start;
    let range = outside.queue_range("t", 0).unwrap();
    for n in [range.start, range.start.midpoint(range.end), range.end - 1].into_iter().filter(|n| range.contains(n)) {
        let hits = outside.query("t", &format!("k{n}"), &QueryOptions::default()).unwrap();
        assert!(hits.damage().is_empty() && (hits.len() == 1 || !is_kept(n)), "k{n}: {hits:?}");
        let batch = outside.get("t", 0, n, &GetOptions::default().max_count(2)).unwrap();
        assert!(batch.status() == GetStatus::Found || batch.status() == GetStatus::Expired && !is_kept(n), "{batch:?}");
        assert!(batch.iter().zip(n..).all(|(record, n)| record.body() == format!("m{n}").as_bytes()), "{batch:?}");
    }
    let first = outside.offset_by_time("t", 0, 0, TimeBound::Lower).unwrap();
    assert!(first >= range.start && (first == 0 || !is_kept(first - 1)), "{first} of {range:?}");
    let (mut scan, written) = (outside.scan(outside.status().log_start), writer.store.status().written);
    while scan.next_record().unwrap().is_some() {}
    assert!(scan.log_offset() >= written, "{scan:?} of {written}");
    outside.overview().unwrap();
    assert_eq!(bodies(outside, "compacted", 0)[0], "first");
}

#[test]
fn an_open_finds_nothing_amiss_and_follows_later_expiry() {
    at_every_call(|dir, config, writer| {
        let outside = Store::open_read_only(dir, config).unwrap();
        let (report, left) = (outside.recovery(), writer.countdown.swap(0, SeqCst));
        assert!(report.damage.is_empty() && report.notes.is_empty(), "{report:#?}");
        writer.advance((300, true));
        read_every_way(&outside, writer);
        writer.countdown.store(left, SeqCst);
    });
}

#[test]
fn reads_find_all_that_is_kept() {
    at_every_call(|dir, config, writer| {
        let left = writer.countdown.swap(0, SeqCst);
        let outside = Store::open_read_only(dir, config).unwrap();
        writer.countdown.store(left, SeqCst);
        read_every_way(&outside, writer);
    });
}

#[test]
fn verify_finds_nothing_amiss() {
    at_every_call(|dir, config, _| assert_verifies(dir, &config));
}

#[test]
fn a_backup_is_whole() {
    at_every_call(|dir, config, _| {
        let dest = scratch();
        mqstore::backup(dir, dest.path(), &config, |_| ()).unwrap();
        assert_verifies(dest.path(), &tiny());
        let copy = Store::open_read_only(dest.path(), tiny()).unwrap();
        assert_eq!(bodies(&copy, "t", 0), numbered(copy.queue_range("t", 0).unwrap().map(|n| n as usize)));
        assert_eq!(bodies(&copy, "compacted", 0)[0], "first");
    });
}
