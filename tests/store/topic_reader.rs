//! Consuming: the reader of a whole topic, whom a message wakes, gets that may not wait, and records that are kept.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use mqstore::seam::Op;
use mqstore::{
    Acks, Error, GetOptions, GetStatus, Message, OwnedRecord, QueryOptions, Record, Replication, StartAt, Store,
    TagFilter, Term, TopicOptions, TopicReader, Transaction,
};
use pollster::block_on;

use crate::support::process::deleted_files_held_in;
use crate::support::seams::Steered;
use crate::support::*;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Wakes {
    /// Polls a future that must then wait, and counts its wakes from there on.
    #[track_caller]
    fn of(future: Pin<&mut impl Future>) -> Arc<Self> {
        let wakes = Arc::new(Self::default());
        let waker = Waker::from(wakes.clone());
        assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
        wakes
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

fn for_ever() -> GetOptions {
    GetOptions::default().wait(Duration::MAX)
}

/// Puts a message, and returns once it has woken whoever it wakes.
fn put(store: &Store, topic: &str, queue_id: u32, body: &str) {
    store.put(&Message::new(topic, body).queue(queue_id)).unwrap();
    store.queue_range(topic, queue_id).unwrap();
}

fn text(record: Record<'_>) -> String {
    String::from_utf8_lossy(record.body()).into_owned()
}

fn earliest(store: &Store) -> TopicReader {
    store.read_topic("t", "g", StartAt::Earliest).unwrap()
}

/// The bodies of all that the reader has yet to read.
#[track_caller]
fn drain(reader: &mut TopicReader) -> Vec<String> {
    let mut bodies = Vec::new();
    while let Some(batch) = reader.next_batch(&GetOptions::default()).unwrap() {
        assert_eq!(batch.status(), GetStatus::Found);
        bodies.extend(batch.iter().map(text));
    }
    bodies
}

/// The calls that this thread has made to read files or directories since the last time this was asked.
fn own_reads(seam: &Steered) -> Vec<String> {
    let thread = std::thread::current();
    let seen = seam.take_seen().into_iter();
    seen.filter(|(op, _, name)| matches!(op, Op::Read | Op::List) && Some(name.as_str()) == thread.name())
        .map(|(_, path, _)| path)
        .collect()
}

#[test]
fn a_get_is_woken_only_by_its_own_queue() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let names = [("t", 0), ("t", 0), ("t", 1), ("u", 0)];
    let mut gets = names.map(|(topic, queue_id)| Box::pin(store.get_async(topic, queue_id, 0, &for_ever())));
    let wakes = gets.each_mut().map(|get| Wakes::of(get.as_mut()));
    let counts = || wakes.each_ref().map(|wakes| wakes.count());
    assert!(is_pending(store.get_async("t", 0, 0, &for_ever())));

    put(&store, "t", 2, "other queue");
    put(&store, "v", 0, "other topic");
    assert_eq!(counts(), [0, 0, 0, 0]);
    put(&store, "t", 0, "own");
    assert_eq!(counts(), [1, 1, 0, 0]);
    store.close().unwrap();
    assert_eq!(counts(), [1, 1, 1, 1]);
}

#[test]
fn a_reader_is_woken_only_by_its_own_topic_and_by_the_close() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let (mut reader, options) = (earliest(&store), for_ever());
    // The topic is new, then one of its queues, and then neither.
    for (queue_id, next_offset) in [(4, 1), (9, 1), (4, 2)] {
        let mut next = Box::pin(reader.next_batch_async(&options));
        let wakes = Wakes::of(next.as_mut());
        put(&store, "other", queue_id, "no");
        assert_eq!(wakes.count(), 0);
        put(&store, "t", queue_id, "yes");
        assert_eq!(wakes.count(), 1);
        let batch = block_on(next).unwrap().unwrap();
        assert_eq!((batch.queue_id(), batch.next_offset()), (queue_id, next_offset));
    }

    let mut of_no_topic = store.read_topic("never", "g", StartAt::Latest).unwrap();
    let mut waiting = [&mut reader, &mut of_no_topic].map(|reader| Box::pin(reader.next_batch_async(&options)));
    let wakes = waiting.each_mut().map(|next| Wakes::of(next.as_mut()));
    store.close().unwrap();
    assert_eq!(wakes.map(|wakes| wakes.count()), [1, 1]);
    for next in waiting {
        assert!(matches!(block_on(next), Err(Error::Closed)));
    }
}

#[test]
fn a_dropped_future_loses_nothing_and_leaves_no_waker() {
    fn sendable<T: Send>(value: T) -> T {
        value
    }
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let (mut reader, options) = (sendable(earliest(&store)), GetOptions::default().wait(HOUR));
    for body in ["new queue", "old queue"] {
        let mut next = Box::pin(sendable(reader.next_batch_async(&options)));
        let wakes = Wakes::of(next.as_mut());
        drop(next);
        assert_eq!(Arc::strong_count(&wakes), 1);

        let mut next = Box::pin(reader.next_batch_async(&options));
        Wakes::of(next.as_mut());
        put(&store, "t", 0, body);
        drop(next);
        assert_eq!(drain(&mut reader), [body]);
    }
    let briefly = GetOptions::default().wait(Duration::from_millis(2));
    assert!(reader.next_batch(&briefly).unwrap().is_none());
    assert!(block_on(reader.next_batch_async(&briefly)).unwrap().is_none());
}

#[test]
fn a_reader_starts_at_the_committed_offsets_and_else_where_it_is_told() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    for (queue_id, body) in [(0, "a0"), (0, "a1"), (1, "b0")] {
        put(&store, "t", queue_id, body);
    }
    store.commit_offset("g", "t", 0, 1).unwrap();
    assert_eq!(drain(&mut earliest(&store)), ["a1", "b0"]);

    let mut latest = store.read_topic("t", "late", StartAt::Latest).unwrap();
    latest.commit().unwrap();
    assert_eq!(store.committed_offset("late", "t", 1).unwrap(), Some(1));
    put(&store, "t", 2, "c0");
    assert_eq!(drain(&mut latest), ["c0"]);
    put(&store, "t", 1, "b1");
    store.close().unwrap();

    let store = Store::open(dir.path(), tiny()).unwrap();
    let mut latest = store.read_topic("t", "late", StartAt::Latest).unwrap();
    assert_eq!(drain(&mut latest), ["b1", "c0"], "c0 was read and not committed");
    for (topic, group) in [("a/b", "g"), ("t", "a@b")] {
        let refused = store.read_topic(topic, group, StartAt::Earliest);
        assert!(matches!(refused, Err(Error::InvalidRequest { .. })));
    }
}

#[test]
fn queues_take_turns_and_a_busy_one_starves_no_other() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    for queue_id in [[0; 12].as_slice(), &[1; 4], &[2; 1]].concat() {
        put(&store, "t", queue_id, "m");
    }
    let mut reader = earliest(&store);
    let two = GetOptions::default().max_count(2);
    let mut next_queue = || reader.next_batch(&two).unwrap().unwrap().queue_id();
    assert_eq!([(); 6].map(|()| next_queue()), [0, 1, 2, 0, 1, 0]);
    put(&store, "t", 2, "m");
    put(&store, "t", 7, "m");
    assert_eq!([(); 4].map(|()| next_queue()), [0, 2, 7, 0]);
}

#[test]
fn idle_queues_cost_a_batch_no_get() {
    const QUEUES: u32 = 1000;
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(tiny().log_file_size(1 << 20))).unwrap();
    let messages: Vec<_> = (0..QUEUES).map(|id| Message::new("t", "m").queue(id)).collect();
    store.put_batch(&messages).unwrap();
    let mut reader = earliest(&store);
    assert_eq!(drain(&mut reader).len(), QUEUES as usize);

    let gets = || store.metrics().unwrap().get_latency.count();
    let before = gets();
    for n in 0..200 {
        put(&store, "t", n * 7 % QUEUES, "m");
        assert_eq!(drain(&mut reader).len(), 1);
    }
    // The count of gets is an estimate from samples.
    assert!((100..400).contains(&(gets() - before)), "{}", gets() - before);
}

#[test]
fn a_waiting_reader_gets_each_message_of_concurrent_producers_once_and_in_order() {
    const EACH: usize = 400;
    for mode in MODES {
        let dir = scratch();
        let store = Store::open(dir.path(), tiny().log_file_size(1 << 20).flush_mode(mode)).unwrap();
        std::thread::scope(|scope| {
            for producer in 0..2 {
                let store = &store;
                scope.spawn(move || {
                    for n in 0..EACH {
                        let queue_id = (n / 10 + producer) as u32;
                        store.put(&Message::new("t", "m").queue(queue_id)).unwrap();
                    }
                });
            }
            let (mut reader, options) = (earliest(&store), GetOptions::default().max_count(3).wait(PATIENCE));
            let mut next_offsets = [0; EACH / 10 + 1];
            while next_offsets.iter().sum::<u64>() < 2 * EACH as u64 {
                let batch = reader.next_batch(&options).unwrap().expect("a wake-up was lost");
                for record in &batch {
                    let next_offset = &mut next_offsets[batch.queue_id() as usize];
                    assert_eq!(record.queue_offset(), *next_offset);
                    *next_offset += 1;
                }
            }
        });
    }
}

#[test]
fn what_the_filter_rejects_is_committed_and_a_long_run_of_it_ends_a_call() {
    let dir = scratch();
    let config = tiny().log_file_size(8 << 20).queue_file_size(400_000);
    let store = Store::open(dir.path(), config).unwrap();
    let us = Message::new("t", "no").tag("us");
    for _ in 0..17 {
        store.put_batch(&vec![us.clone(); 1000]).unwrap();
    }
    store.put(&us.clone().queue(1)).unwrap();
    store.put(&Message::new("t", "yes").tag("eu")).unwrap();

    let (mut reader, eu) = (earliest(&store), GetOptions::default().tags(TagFilter::parse("eu")));
    let skipped = reader.next_batch(&eu).unwrap().unwrap();
    assert_eq!(skipped.status(), GetStatus::NothingMatched);
    let found = reader.next_batch(&eu).unwrap().unwrap();
    assert_eq!(found.iter().map(text).collect::<Vec<_>>(), ["yes"]);
    assert!(reader.next_batch(&eu).unwrap().is_none());
    reader.commit().unwrap();
    let offsets = store.consumer_offsets().unwrap();
    assert_eq!(offsets.iter().map(|row| row.offset).collect::<Vec<_>>(), [17_001, 1]);
}

#[test]
fn a_reader_passes_over_expiry_a_purge_and_a_deletion() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone())).unwrap();
    let mut reader = earliest(&store);
    put_numbered(&store, 0..150);
    clock.set_time(NOON + 1000);
    put_numbered(&store, 150..200);
    reader.next_batch(&GetOptions::default()).unwrap().unwrap();
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    let first = store.queue_range("t", 0).unwrap().start as usize;
    assert!((33..=150).contains(&first));
    assert_eq!(drain(&mut reader), numbered(first..200));

    put_numbered(&store, 200..205);
    store.purge_topic("t").unwrap();
    put_numbered(&store, 205..207);
    assert_eq!(drain(&mut reader), numbered(205..207));

    put_numbered(&store, 207..209);
    store.delete_topic("t").unwrap();
    assert_eq!(drain(&mut reader), numbered([]));
    reader.commit().unwrap();
    assert_eq!(store.consumer_offsets().unwrap(), []);
    put_numbered(&store, 209..210);
    assert_eq!(drain(&mut reader), ["m209"]);
    reader.commit().unwrap();
    assert_eq!(store.committed_offset("g", "t", 0).unwrap(), Some(210));
}

#[test]
fn a_reader_reads_a_compacted_topic() {
    let dir = scratch();
    let store = Store::open(dir.path(), on_demand(tiny())).unwrap();
    store.set_topic("t", &TopicOptions::default().compact(true)).unwrap();
    let mut reader = earliest(&store);
    put_numbered(&store, 0..5);
    put_numbered(&store, 0..3);
    store.compact().unwrap();
    assert_eq!(drain(&mut reader), numbered([3, 4, 0, 1, 2]));
}

#[test]
fn damage_is_reported_once_and_a_failed_read_skips_nothing() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), on_demand(tiny()).seam(seam.clone())).unwrap();
    let receipts = put_numbered(&store, 0..3);
    store.checkpoint().unwrap();
    let (path, position) = log_place(dir.path(), receipts[1].log_offset);
    flip_bit(&path, position + 88, 0);

    let (mut reader, options) = (earliest(&store), GetOptions::default());
    seam.fail(1, libc::EIO, |call| {
        call.op == Op::Read && call.path.to_string_lossy().contains("consumequeue")
    });
    assert!(matches!(reader.next_batch(&options), Err(Error::Io { .. })));
    assert_eq!(reader.next_batch(&options).unwrap().unwrap().next_offset(), 1);
    assert!(matches!(reader.next_batch(&options), Err(Error::Damaged { .. })));
    assert_eq!(drain(&mut reader), ["m2"]);
}

#[test]
fn a_reader_of_a_replica_goes_back_to_the_cut() {
    let replication = Replication::default().acks(Acks::Master);
    let config = on_demand(tiny()).replication(replication.heartbeat_interval(Duration::from_millis(20)));
    let dirs = [scratch(), scratch()];
    let [old, new] = dirs
        .each_ref()
        .map(|dir| Store::open(dir.path(), config.clone()).unwrap());
    let lead = |store: &Store, epoch: u32| {
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let address = store.lead_with_epochs(any_port, &Term::new(epoch, epoch.into(), []));
        address.unwrap().to_string()
    };
    let await_end = |store: &Store, end| {
        wait_until("the replica has caught up", || {
            store.queue_range("t", 0).is_ok_and(|range| range.end == end)
        });
    };
    new.follow_with_epochs(&lead(&old, 1), 2).unwrap();
    put_numbered(&old, 0..10);
    await_end(&new, 10);
    let address = lead(&new, 2);
    put_numbered(&old, 10..20);
    put(&old, "t", 1, "cut");
    put_numbered(&new, 20..35);

    let [mut waiting, mut idle, mut behind] = [(); 3].map(|()| earliest(&old));
    assert_eq!((drain(&mut waiting).len(), drain(&mut idle).len()), (21, 21));
    behind.next_batch(&GetOptions::default().max_count(4)).unwrap();
    let options = for_ever();
    let mut next = Box::pin(waiting.next_batch_async(&options));
    let wakes = Wakes::of(next.as_mut());
    old.follow_with_epochs(&address, 1).unwrap();
    await_end(&old, 25);
    assert_eq!(wakes.count(), 1);
    assert!(matches!(block_on(next), Err(Error::CatchingUp)));

    assert_eq!(drain(&mut waiting), numbered(20..35));
    assert_eq!(drain(&mut behind), numbered((4..10).chain(20..35)));
    idle.commit().unwrap();
    assert_eq!(old.committed_offset("g", "t", 0).unwrap(), Some(10));
    put(&new, "t", 1, "kept");
    let batch = waiting
        .next_batch(&GetOptions::default().wait(PATIENCE))
        .unwrap()
        .unwrap();
    assert_eq!(batch.iter().map(text).collect::<Vec<_>>(), ["kept"]);
}

#[test]
fn a_read_only_store_refuses_only_a_wait_that_would_be_in_vain() {
    let dir = scratch();
    let writer = Store::open(dir.path(), tiny()).unwrap();
    put_numbered(&writer, 0..2);
    let store = Store::open_read_only(dir.path(), tiny()).unwrap();
    let waiting = GetOptions::default().wait(PATIENCE);
    assert_eq!(store.get("t", 0, 0, &waiting).unwrap().len(), 2);
    assert_eq!(store.get("t", 0, 3, &waiting).unwrap().status(), GetStatus::BeyondEnd);
    let mut reader = earliest(&store);
    assert_eq!(reader.next_batch(&waiting).unwrap().unwrap().len(), 2);
    assert_eq!(drain(&mut reader), numbered([]));
    assert!(matches!(reader.commit(), Err(Error::ReadOnly)));

    for error in [
        store.get("t", 0, 2, &waiting).unwrap_err(),
        block_on(store.get_async("never", 0, 0, &waiting)).unwrap_err(),
        reader.next_batch(&waiting).unwrap_err(),
        block_on(reader.next_batch_async(&waiting)).unwrap_err(),
    ] {
        assert!(matches!(error, Error::InvalidRequest { .. }));
        assert!(error.to_string().contains("read-only"), "{error}");
    }
}

#[test]
fn a_cached_only_get_does_not_search_for_the_start_of_a_queue() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    let config = on_demand(tiny().queue_file_size(20_000)).retention(Some(HOUR));
    let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
    put_numbered(&store, 0..150);
    seam.set_time(NOON + 1000);
    put_numbered(&store, 150..200);
    put(&store, "t", 1, "other queue");
    store.checkpoint().unwrap();
    let mut reader = earliest(&store);
    seam.set_time(NOON + HOUR_MS);
    assert!(store.clean().unwrap().log_start > 0);

    let cached_only = GetOptions::default().cached_only(true);
    let get = |from, options: &GetOptions| {
        let batch = store.get("t", 0, from, options).unwrap();
        (batch.status(), batch.next_offset())
    };
    own_reads(&seam);
    assert_eq!(get(0, &cached_only), (GetStatus::NotCached, 0));
    assert_eq!(get(199, &cached_only), (GetStatus::NotCached, 199));
    assert_eq!(get(200, &cached_only), (GetStatus::NothingNew, 200));
    assert_eq!(get(201, &cached_only), (GetStatus::BeyondEnd, 200));
    let not_cached = reader.next_batch(&cached_only).unwrap().unwrap();
    assert_eq!((not_cached.queue_id(), not_cached.status()), (0, GetStatus::NotCached));
    assert_eq!(own_reads(&seam), [""; 0]);

    let found = reader.next_batch(&GetOptions::default()).unwrap().unwrap();
    assert_eq!((found.queue_id(), found.status()), (0, GetStatus::Found));
    assert!(!own_reads(&seam).is_empty());
    assert_eq!(get(0, &cached_only), (GetStatus::Expired, found.queue_range().start));
    assert_eq!(get(199, &cached_only), (GetStatus::Found, 200));
}

#[test]
fn a_cached_only_get_does_not_heal() {
    let (dir, config) = (scratch(), on_demand(tiny().queue_file_size(20_000)));
    put_numbered(&Store::open(dir.path(), config.clone()).unwrap(), 0..100);
    flip_bit(&dir.path().join("consumequeue/t/0").join("0".repeat(20)), 20 * 5 + 7, 3);
    let store = Store::open(dir.path(), config).unwrap();
    let cached_only = GetOptions::default().cached_only(true);
    assert_eq!(store.get("t", 0, 0, &cached_only).unwrap().len(), 5);
    let stopped = store.get("t", 0, 5, &cached_only).unwrap();
    assert_eq!((stopped.status(), stopped.next_offset()), (GetStatus::NotCached, 5));
    assert_eq!(store.get("t", 0, 5, &GetOptions::default()).unwrap().len(), 32);
    assert_eq!(store.get("t", 0, 5, &cached_only).unwrap().len(), 32);
}

#[test]
fn a_copied_record_keeps_no_file() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone())).unwrap();
    put_numbered(&store, 0..200);
    let batch = store.get("t", 0, 0, &GetOptions::default().max_count(1)).unwrap();
    let hits = store.query("t", "k1", &QueryOptions::default()).unwrap();
    let kept: Vec<OwnedRecord> = batch.iter().chain(&hits).map(OwnedRecord::from).collect();
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    store.close().unwrap();
    assert!(deleted_files_held_in(dir.path()) > 0);
    drop((batch, hits, store));
    assert_eq!(deleted_files_held_in(dir.path()), 0);
    let bodies: Vec<_> = kept.iter().map(|owned| text(owned.record())).collect();
    assert_eq!(bodies, ["m0", "m1"]);
}

#[test]
fn a_message_made_from_a_record_has_the_producers_parts_and_no_others() {
    const ZSTD_COMPRESSED: i32 = 0x201;
    const BORN_HOST_V6: i32 = 0x10;
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let born_host: SocketAddr = "[::1]:7".parse().unwrap();
    let original = Message::new("t", "body").queue(3).tag("eu").key("a").key("b").flag(9);
    let original = original
        .property("colour", "red")
        .born_timestamp(5)
        .born_host(born_host);
    let original = original.sys_flag(ZSTD_COMPRESSED).transaction(Transaction::Commit);
    let original = original.reconsume_times(2).prepared_transaction_offset(77);
    let found = store.get_at(store.put(&original).unwrap().log_offset).unwrap().unwrap();

    for (message, topic) in [
        (Message::from(&found.record()), "t"),
        (Message::from(&found.record()).topic("u"), "u"),
    ] {
        let stored = store.get_at(store.put(&message).unwrap().log_offset).unwrap().unwrap();
        let copy = stored.record();
        assert_eq!((copy.topic(), copy.queue_id(), copy.body()), (topic, 3, &b"body"[..]));
        assert_eq!(
            (copy.flag(), copy.born_timestamp(), copy.born_host()),
            (9, 5, born_host)
        );
        assert_eq!(copy.sys_flag(), ZSTD_COMPRESSED | BORN_HOST_V6);
        assert_eq!((copy.reconsume_times(), copy.prepared_transaction_offset()), (0, 0));
        let mut properties: Vec<_> = copy.properties().collect();
        assert_eq!(properties.pop().unwrap().0, "__CRC32#");
        properties.sort_unstable();
        assert_eq!(properties, [("KEYS", "a b"), ("TAGS", "eu"), ("colour", "red")]);
    }
}
