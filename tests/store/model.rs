//! Random operations, held against a model that is one list of messages.

use mqstore::{
    Config, GetOptions, GetStatus, Message, PutReceipt, PutStatus, QueryOptions, Store, TagFilter, TimeBound,
    Transaction,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config as RunnerConfig, RngSeed};

use crate::support::seams::Steered;
use crate::support::*;

// `Aa` and `BB` have the same Java hash, as tags, as keys and in topics.
const TOPICS: &[&str] = &["AaTopic", "BBTopic"];
const TAGS: &[&str] = &["", "Aa", "BB", "订单"];
const KEYS: &[&str] = &["Aa", "BB", "k1", "k2", "🔑"];

#[derive(Clone, Debug)]
struct Spec {
    topic: &'static str,
    queue: u32,
    tag: &'static str,
    keys: Vec<&'static str>,
    body: (u8, usize),
    transaction: Transaction,
}

#[derive(Clone, Debug)]
enum Op {
    Put(Spec),
    PutAsync(Spec),
    Batch(Vec<Spec>),
    Get {
        topic: &'static str,
        queue: u32,
        from: u64,
        count: usize,
        bytes: usize,
        tag: &'static str,
    },
    Query {
        topic: &'static str,
        key: &'static str,
        count: usize,
        since_ms: i64,
        until_ms: i64,
    },
    Seek {
        topic: &'static str,
        queue: u32,
        ago_ms: i64,
    },
    Tick(i64),
    Flush,
    Checkpoint,
    Reopen(usize),
}

fn spec() -> impl Strategy<Value = Spec> {
    let transaction = prop_oneof![9 => Just(Transaction::None), 2 => select(&[Transaction::Prepared, Transaction::Commit, Transaction::Rollback][..])];
    (
        select(TOPICS),
        0..2u32,
        select(TAGS),
        prop::collection::vec(select(KEYS), 0..4),
        (any::<u8>(), 0..600usize),
        transaction,
    )
        .prop_map(|(topic, queue, tag, keys, body, transaction)| Spec {
            topic,
            queue,
            tag,
            keys,
            body,
            transaction,
        })
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        20 => spec().prop_map(Op::Put),
        5 => spec().prop_map(Op::PutAsync),
        6 => prop::collection::vec(spec(), 0..8).prop_map(Op::Batch),
        10 => (select(TOPICS), 0..3u32, 0..50u64, 1..20usize, 0..5000usize, select(TAGS))
            .prop_map(|(topic, queue, from, count, bytes, tag)| Op::Get { topic, queue, from, count, bytes, tag }),
        6 => (select(TOPICS), select(KEYS), 1..30usize, 0..20_000i64, 0..3000i64)
            .prop_map(|(topic, key, count, since_ms, until_ms)| Op::Query { topic, key, count, since_ms, until_ms }),
        3 => (select(TOPICS), 0..3u32, -2..40i64).prop_map(|(topic, queue, steps)| Op::Seek { topic, queue, ago_ms: steps * 250 }),
        6 => (1..6i64).prop_map(|steps| Op::Tick(steps * 250)),
        1 => Just(Op::Flush),
        1 => Just(Op::Checkpoint),
        1 => (0..3usize).prop_map(Op::Reopen),
    ]
}

impl Spec {
    fn body(&self) -> Vec<u8> {
        vec![self.body.0; self.body.1]
    }

    fn message<'a>(&self, body: &'a [u8]) -> Message<'a> {
        let message = Message::new(self.topic, body)
            .queue(self.queue)
            .tag(self.tag)
            .transaction(self.transaction);
        self.keys.iter().fold(message, |message, key| message.key(key))
    }

    fn is_queued(&self) -> bool {
        matches!(self.transaction, Transaction::None | Transaction::Commit)
    }
}

#[derive(Default)]
struct Model(Vec<(Spec, PutReceipt)>);

impl Model {
    fn queue(&self, topic: &str, queue: u32) -> Vec<&(Spec, PutReceipt)> {
        self.0
            .iter()
            .filter(|(spec, _)| spec.is_queued() && (spec.topic, spec.queue) == (topic, queue))
            .collect()
    }

    fn add(&mut self, spec: &Spec, receipt: PutReceipt, now: i64) {
        let queue_offset = if spec.is_queued() {
            self.queue(spec.topic, spec.queue).len() as u64
        } else {
            0
        };
        assert_eq!(
            (receipt.status, receipt.queue_offset, receipt.store_timestamp),
            (PutStatus::Acknowledged, queue_offset, now)
        );
        let end = self
            .0
            .last()
            .map_or(0, |(_, last)| last.log_offset + u64::from(last.size));
        assert!([end, end.next_multiple_of(LOG_FILE)].contains(&receipt.log_offset));
        self.0.push((spec.clone(), receipt));
    }

    fn check_get(&self, store: &Store, topic: &str, queue: u32, from: u64, (count, bytes): (usize, usize), tag: &str) {
        let all = self.queue(topic, queue);
        let batch = store
            .get(
                topic,
                queue,
                from,
                &GetOptions::default()
                    .max_count(count)
                    .max_bytes(bytes)
                    .tags(TagFilter::parse(tag)),
            )
            .unwrap();
        let passing = |range: std::ops::Range<u64>| {
            all.iter()
                .filter(move |(spec, at)| range.contains(&at.queue_offset) && (tag.is_empty() || spec.tag == tag))
        };
        let found: Vec<_> = batch
            .iter()
            .map(|record| (record.log_offset(), record.body().to_vec()))
            .collect();
        assert_eq!(
            found,
            passing(from..batch.next_offset())
                .map(|(spec, at)| (at.log_offset, spec.body()))
                .collect::<Vec<_>>()
        );
        let taken: usize = batch.iter().map(|record| record.as_bytes().len()).sum();
        assert!(found.len() <= count && (taken <= bytes || found.len() == 1));
        if let Some((_, next)) = all.get(batch.next_offset() as usize) {
            assert!(
                !found.is_empty() && (found.len() == count || taken + next.size as usize > bytes),
                "the get stopped early"
            );
        }
        let status = match from.cmp(&(all.len() as u64)) {
            std::cmp::Ordering::Greater => GetStatus::BeyondEnd,
            std::cmp::Ordering::Equal => GetStatus::NothingNew,
            _ if found.is_empty() => GetStatus::NothingMatched,
            _ => GetStatus::Found,
        };
        assert_eq!(batch.status(), status);
    }

    fn check_query(&self, store: &Store, topic: &str, key: &str, count: usize, times: std::ops::RangeInclusive<i64>) {
        let hits = store
            .query(
                topic,
                key,
                &QueryOptions::default()
                    .max_count(count)
                    .begin(*times.start())
                    .end(*times.end()),
            )
            .unwrap();
        let is_hit = |(spec, at): &&(Spec, PutReceipt)| {
            spec.topic == topic
                && spec.keys.contains(&key)
                && spec.transaction != Transaction::Rollback
                && times.contains(&at.store_timestamp)
        };
        let all: Vec<_> = self.0.iter().filter(is_hit).map(|(_, at)| at.log_offset).collect();
        assert_eq!(
            hits.iter().map(|record| record.log_offset()).collect::<Vec<_>>(),
            all[all.len().saturating_sub(count)..]
        );
        assert_eq!(hits.has_more(), all.len() > count);
    }

    fn check_all(&self, store: &Store) {
        for (topic, key) in TOPICS.iter().flat_map(|topic| KEYS.iter().map(move |key| (topic, key))) {
            self.check_query(store, topic, key, usize::MAX, 0..=i64::MAX);
            (0..2).for_each(|queue| self.check_get(store, topic, queue, 0, (usize::MAX, usize::MAX), ""));
        }
        for (spec, at) in &self.0 {
            assert_eq!(
                store.get_by_id(&at.message_id()).unwrap().unwrap().record().body(),
                spec.body()
            );
        }
    }
}

fn run(mode: usize, ops: &[Op]) {
    let (dir, clock) = (scratch(), Steered::new());
    let mut now = 1_700_000_000_000;
    clock.set_time(now);
    let quick = std::time::Duration::from_millis(2);
    let config = |mode: usize| {
        tiny()
            .flush_mode(MODES[mode])
            .pool_size(8192)
            .flush_interval(quick)
            .checkpoint_interval(quick)
            .seam(clock.clone())
    };
    let mut store = Store::open(dir.path(), config(mode)).unwrap();
    let mut model = Model::default();
    for op in ops {
        match op {
            Op::Put(spec) => model.add(spec, store.put(&spec.message(&spec.body())).unwrap(), now),
            Op::PutAsync(spec) => model.add(
                spec,
                pollster::block_on(store.put_async(&spec.message(&spec.body()))).unwrap(),
                now,
            ),
            Op::Batch(specs) => {
                let bodies: Vec<_> = specs.iter().map(Spec::body).collect();
                let receipts = store
                    .put_batch(
                        &specs
                            .iter()
                            .zip(&bodies)
                            .map(|(spec, body)| spec.message(body))
                            .collect::<Vec<_>>(),
                    )
                    .unwrap();
                assert_eq!(receipts.len(), specs.len());
                assert!(
                    receipts
                        .iter()
                        .all(|at| at.log_offset / LOG_FILE == receipts[0].log_offset / LOG_FILE)
                );
                specs
                    .iter()
                    .zip(receipts)
                    .for_each(|(spec, receipt)| model.add(spec, receipt, now));
            }
            &Op::Get {
                topic,
                queue,
                from,
                count,
                bytes,
                tag,
            } => model.check_get(&store, topic, queue, from, (count, bytes), tag),
            &Op::Query {
                topic,
                key,
                count,
                since_ms,
                until_ms,
            } => model.check_query(&store, topic, key, count, now - since_ms..=now - until_ms),
            &Op::Seek { topic, queue, ago_ms } => {
                let (time, all) = (now - ago_ms, model.queue(topic, queue));
                let lower = all.iter().filter(|(_, at)| at.store_timestamp < time).count() as u64;
                let upper = all
                    .iter()
                    .filter(|(_, at)| at.store_timestamp <= time)
                    .count()
                    .saturating_sub(1) as u64;
                assert_eq!(
                    [TimeBound::Lower, TimeBound::Upper]
                        .map(|bound| store.offset_by_time(topic, queue, time, bound).unwrap()),
                    [lower, upper]
                );
            }
            Op::Tick(ms) => {
                now += ms;
                clock.set_time(now);
            }
            Op::Flush => store.flush().unwrap(),
            Op::Checkpoint => store.checkpoint().unwrap(),
            Op::Reopen(mode) => {
                store.close().unwrap();
                store = Store::open(dir.path(), config(*mode)).unwrap();
                assert_eq!(store.recovery().replayed_records, 0);
            }
        }
    }
    model.check_all(&store);
    model.check_all(&Store::open_read_only(dir.path(), Config::default()).unwrap());
    store.close().unwrap();
    model.check_all(&Store::open_read_only(dir.path(), Config::default()).unwrap());
}

proptest! {
    #![proptest_config(RunnerConfig { cases: 96, rng_seed: RngSeed::Fixed(20), failure_persistence: None, max_shrink_iters: 300, ..RunnerConfig::default() })]

    #[test]
    fn the_store_agrees_with_the_model(mode in 0..3usize, ops in prop::collection::vec(op(), 1..300)) {
        run(mode, &ops);
    }
}
