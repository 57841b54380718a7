//! Messages that can be made again from their ids, and the putting of them.

use std::time::Duration;

use fastrand::Rng;
use mqstore::{Config, FlushMode, Message, PutStatus, Store};

use crate::support::tiny;

pub const TOPICS: [&str; 2] = ["orders", "%RETRY%billing"];
pub const QUEUES: u32 = 3;
pub const LARGEST_BATCH: u32 = 4;

/// A producer is never used again after a crash, so no id is put twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub producer: u32,
    pub number: u32,
}

pub struct Spec {
    pub topic: &'static str,
    pub queue_id: u32,
    pub tag: &'static str,
    pub key: String,
    pub body: Vec<u8>,
}

impl Id {
    pub fn spec(self) -> Spec {
        let mut random = Rng::with_seed(u64::from(self.producer) << 32 | u64::from(self.number));
        let mut body = vec![
            0;
            if random.u8(..20) == 0 {
                random.usize(..1500)
            } else {
                random.usize(..200)
            }
        ];
        random.fill(&mut body);
        let (topic, queue_id, tag) = (
            TOPICS[random.usize(..2)],
            random.u32(..QUEUES),
            ["", "a", "b"][random.usize(..3)],
        );
        Spec {
            topic,
            queue_id,
            tag,
            key: format!("{}-{}", self.producer, self.number),
            body,
        }
    }

    pub fn of_key(key: &str) -> Option<Self> {
        let (producer, number) = key.split_once('-')?;
        Some(Self {
            producer: producer.parse().ok()?,
            number: number.parse().ok()?,
        })
    }
}

impl Spec {
    pub fn message(&self) -> Message<'_> {
        Message::new(self.topic, &self.body)
            .queue(self.queue_id)
            .tag(self.tag)
            .key(&self.key)
    }
}

/// Where a put said that its message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub queue_offset: u64,
    pub log_offset: u64,
    pub end: u64,
}

/// What a producer learns, in the order in which it learns it.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Messages up to this one are about to be put.
    Trying(Id),
    Placed(Id, Place),
    /// The mode's promise, or a mark, says that a kill spares the log up to here.
    SurvivesKill(u64),
    SurvivesPowerCut(u64),
    /// One of a suite's numbered promises, and its new value.
    Promised(usize, u64),
}

pub struct Producer {
    next: Id,
    random: Rng,
}

impl Producer {
    pub fn new(producer: u32) -> Self {
        Self {
            next: Id { producer, number: 0 },
            random: Rng::with_seed(producer.into()),
        }
    }

    /// Makes one put of some kind.
    pub fn put(&mut self, store: &Store, mut tell: impl FnMut(Event)) -> mqstore::Result<()> {
        let count = if self.random.u8(..4) == 0 {
            self.random.u32(1..=LARGEST_BATCH)
        } else {
            1
        };
        let ids: Vec<Id> = (0..count)
            .map(|n| Id {
                number: self.next.number + n,
                ..self.next
            })
            .collect();
        self.next.number += count;
        tell(Event::Trying(ids[ids.len() - 1]));
        let specs: Vec<Spec> = ids.iter().map(|id| id.spec()).collect();
        let wait = self.random.u8(..8) > 0;
        let messages: Vec<_> = specs.iter().map(|spec| spec.message().wait(wait)).collect();
        let receipts = match (self.random.u8(..4), count) {
            (0, _) => pollster::block_on(store.put_batch_async(&messages))?,
            (_, 1) => vec![store.put(&messages[0])?],
            _ => store.put_batch(&messages)?,
        };
        let status = store.status();
        for (id, receipt) in ids.into_iter().zip(receipts) {
            let end = receipt.log_offset + u64::from(receipt.size);
            tell(Event::Placed(
                id,
                Place {
                    queue_offset: receipt.queue_offset,
                    log_offset: receipt.log_offset,
                    end,
                },
            ));
            match (receipt.status, status.flush_mode) {
                (PutStatus::Acknowledged, FlushMode::Sync) => tell(Event::SurvivesPowerCut(end)),
                (PutStatus::Acknowledged, FlushMode::Async) => tell(Event::SurvivesKill(end)),
                _ => {}
            }
        }
        tell(Event::SurvivesKill(status.committed));
        tell(Event::SurvivesPowerCut(status.flushed));
        Ok(())
    }
}

/// Every way that a record can take to the disk.
pub fn with_write_path(config: Config, path: u64) -> Config {
    match path % 4 {
        0 => config.flush_mode(FlushMode::Sync),
        1 => config.flush_mode(FlushMode::Async),
        2 => config.flush_mode(FlushMode::Pool),
        _ => config.flush_mode(FlushMode::Async).write_without_mmap(true),
    }
}

/// Tiny files and quick timers, so that even a short run lasts through rolls and checkpoints.
pub fn hurried(period: Duration) -> Config {
    let config = tiny()
        .index_entries(150)
        .pool_size(16384)
        .flush_least_pages(0)
        .commit_least_pages(0);
    config
        .flush_interval(period)
        .commit_interval(period)
        .checkpoint_interval(2 * period)
        .index_checkpoint_interval(7 * period)
}
