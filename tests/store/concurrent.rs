//! Many producers and readers at once.

use std::thread;
use std::time::Duration;

use mqstore::{Config, GetOptions, Message, PutStatus, QueryOptions, Store};

use crate::support::*;

const PRODUCERS: usize = 6;
const QUEUES: usize = 3;
const EACH: usize = 900;

fn produce(store: &Store, producer: usize) {
    let mut random = fastrand::Rng::with_seed(producer as u64);
    for number in 0..EACH {
        let (name, queue) = (format!("{producer}-{number}"), (number % QUEUES) as u32);
        let body = format!("{name}-{}", "x".repeat(random.usize(..500)));
        let message = Message::new("t", &body).queue(queue).key(&name);
        let receipt = match random.u8(..3) {
            0 => store.put(&message).unwrap(),
            1 => store.put_batch(&[message]).unwrap()[0],
            _ => pollster::block_on(store.put_async(&message)).unwrap(),
        };
        assert_eq!(receipt.status, PutStatus::Acknowledged);
        // Acknowledged means readable, in each way and at once.
        match random.u8(..12) {
            0 => assert_eq!(
                store
                    .get("t", queue, receipt.queue_offset, &GetOptions::default())
                    .unwrap()
                    .iter()
                    .next()
                    .unwrap()
                    .body(),
                body.as_bytes()
            ),
            1 => assert!(
                !pollster::block_on(store.get_async("t", queue, receipt.queue_offset, &GetOptions::default()))
                    .unwrap()
                    .is_empty()
            ),
            2 => assert_eq!(store.query("t", &name, &QueryOptions::default()).unwrap().len(), 1),
            3 => assert_eq!(
                store.get_at(receipt.log_offset).unwrap().unwrap().record().body(),
                body.as_bytes()
            ),
            _ => {}
        }
    }
}

/// Each producer's messages must come in its order, with none missing or repeated.
fn consume(store: &Store, queue: usize, blocking: bool) {
    let mut next = [queue; PRODUCERS];
    let (mut from, options) = (0, GetOptions::default().wait(PATIENCE));
    while from < (PRODUCERS * EACH / QUEUES) as u64 {
        let batch = match blocking {
            true => store.get("t", queue as u32, from, &options).unwrap(),
            false => pollster::block_on(store.get_async("t", queue as u32, from, &options)).unwrap(),
        };
        assert!(!batch.is_empty(), "no message woke the get at {from}");
        for record in &batch {
            let (producer, number) = record.keys().next().unwrap().split_once('-').unwrap();
            let (producer, number): (usize, usize) = (producer.parse().unwrap(), number.parse().unwrap());
            assert_eq!((record.queue_offset(), number), (from, next[producer]));
            (from, next[producer]) = (from + 1, number + QUEUES);
        }
    }
}

#[test]
fn readers_see_every_message_once_and_in_order() {
    let quick = Duration::from_millis(3);
    let base = Config::default()
        .log_file_size(65536)
        .queue_file_size(2000)
        .index_slots(101)
        .index_entries(1500);
    let base = base
        .pool_size(16384)
        .max_backlog_size(8192)
        .flush_interval(quick)
        .commit_interval(quick)
        .commit_least_pages(0)
        .checkpoint_interval(quick);
    for config in MODES
        .map(|mode| base.clone().flush_mode(mode))
        .into_iter()
        .chain([base.clone().write_without_mmap(true)])
    {
        let dir = scratch();
        let store = Store::open(dir.path(), config.clone()).unwrap();
        thread::scope(|scope| {
            let store = &store;
            (0..2 * QUEUES)
                .for_each(|reader| drop(scope.spawn(move || consume(store, reader % QUEUES, reader < QUEUES))));
            (0..PRODUCERS).for_each(|producer| drop(scope.spawn(move || produce(store, producer))));
        });
        store.close().unwrap();
        let store = Store::open(dir.path(), config).unwrap();
        (0..QUEUES).for_each(|queue| consume(&store, queue, true));
    }
}

#[test]
fn a_close_under_load_keeps_every_put_that_returned() {
    for mode in MODES {
        let dir = scratch();
        let store = Store::open(dir.path(), tiny().index_entries(4000).flush_mode(mode)).unwrap();
        let stored: usize = thread::scope(|scope| {
            let until_closed = || {
                std::iter::repeat_with(|| store.put(&Message::new("t", "x")))
                    .take_while(|put| !matches!(put, Err(mqstore::Error::Closed)))
                    .map(Result::unwrap)
                    .count()
            };
            let producers: Vec<_> = (0..4).map(|_| scope.spawn(until_closed)).collect();
            wait_until("puts are under way", || store.status().written > 20 * LOG_FILE);
            store.close().unwrap();
            producers.into_iter().map(|producer| producer.join().unwrap()).sum()
        });
        let store = Store::open(dir.path(), Config::default()).unwrap();
        assert_eq!(
            (store.recovery().replayed_records, bodies(&store, "t", 0).len()),
            (0, stored)
        );
    }
}
