//! How far held messages have been delivered, kept where RocketMQ looks for it.

use std::collections::BTreeMap;
use std::path::Path;

use mqstore::{MetadataFile, Result, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::broker::names::{HALF_TOPIC, SETTLED_TOPIC, TRANSACTION_GROUP};
use crate::broker::wire::Cursor;

/// Our member of `delayOffset.json`.
pub const TIMERS: &str = "mqstoreTimers";
pub const MASTERS_TIMERS: &str = "mqstoreMastersTimers";
pub const TRANSACTION_TOPICS: [&str; 2] = [HALF_TOPIC, SETTLED_TOPIC];

#[derive(PartialEq, Eq)]
pub struct Progress {
    /// The next queue offset, by level.
    pub delays: BTreeMap<u32, u64>,
    pub timers: TimerProgress,
    /// What RocketMQ has delivered in this directory, and as this replica's master.
    pub javas: [TimerProgress; 2],
    /// The oldest open transaction, and the oldest note that may settle it or a later one.
    pub transactions: [u64; 2],
}

/// Delivered are the timers below `oldest`, and those below `scanned` that were due by `through`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerProgress {
    pub oldest: u64,
    pub scanned: u64,
    pub through: i64,
}

impl TimerProgress {
    pub fn covers(&self, offset: u64, due: i64) -> bool {
        offset < self.scanned && due <= self.through
    }

    /// From RocketMQ's `config/timercheck`. Without that file, nothing counts as delivered.
    fn of_java(dir: &Path) -> Self {
        std::fs::read(dir.join("config/timercheck"))
            .ok()
            .and_then(|bytes| Self::decode(&bytes))
            .unwrap_or_default()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut rest = Cursor(bytes);
        let [next_slot, _, own_offset, masters_offset] = [(); 4].map(|()| rest.array().map(i64::from_be_bytes));
        Some(Self {
            oldest: 0,
            scanned: own_offset?.min(masters_offset?).try_into().ok()?,
            through: next_slot?.saturating_sub(1),
        })
    }

    /// RocketMQ reads on from a whole second, and takes a message for due a second after its own time says.
    pub fn encode_for_java(self) -> Vec<u8> {
        let (next_slot, offset) = ((self.through / 1000 - 1) * 1000, self.scanned as i64);
        [next_slot, 0, offset, offset, 0, next_slot, 0]
            .map(i64::to_be_bytes)
            .concat()
    }
}

/// A master's `delayOffset.json`, with its timer checkpoint added if it is RocketMQ, which keeps that apart.
pub fn with_timer_checkpoint(mut file: Vec<u8>, checkpoint: Option<&[u8]>) -> Vec<u8> {
    let is_ours = file.windows(TIMERS.len()).any(|window| window == TIMERS.as_bytes());
    let javas = checkpoint
        .and_then(TimerProgress::decode)
        .filter(|javas| javas.scanned > 0 && !is_ours);
    // Its integer keys keep it from being parsed here.
    if let (Some(javas), Some(at)) = (javas, file.iter().position(|&byte| byte == b'{')) {
        file.splice(
            at + 1..at + 1,
            format!("{MASTERS_TIMERS:?}:{},", json!(javas)).into_bytes(),
        );
    }
    file
}

impl Progress {
    pub fn load(store: &Store, dir: &Path) -> Result<Self> {
        let file = delay_offsets(store)?;
        let level = |(level, next): (&String, &Value)| Some((level.parse().ok()?, next.as_u64()?));
        let [half, settled] = TRANSACTION_TOPICS.map(|topic| store.committed_offset(TRANSACTION_GROUP, topic, 0));
        Ok(Self {
            delays: file["offsetTable"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(level)
                .collect(),
            timers: TimerProgress::deserialize(&file[TIMERS]).unwrap_or_default(),
            javas: [
                TimerProgress::of_java(dir),
                TimerProgress::deserialize(&file[MASTERS_TIMERS]).unwrap_or_default(),
            ],
            transactions: [half?.unwrap_or(0), settled?.unwrap_or(0)],
        })
    }

    /// The deliveries that it speaks of must be durable.
    pub fn save(&self, broker: &Broker, before: &Self) -> Result<()> {
        let store = &broker.store;
        if (&self.delays, self.timers) != (&before.delays, before.timers) {
            let mut file = json!({"offsetTable": self.delays, TIMERS: self.timers});
            if self.javas[1] != TimerProgress::default() {
                file[MASTERS_TIMERS] = json!(self.javas[1]);
            }
            store.import_metadata(MetadataFile::DelayOffsets, file.to_string())?;
        }
        if self.transactions != before.transactions {
            for (topic, offset) in TRANSACTION_TOPICS.into_iter().zip(self.transactions) {
                store.commit_offset(TRANSACTION_GROUP, topic, 0, offset)?;
            }
        }
        Ok(())
    }
}

pub fn delay_offsets(store: &Store) -> Result<Value> {
    Ok(serde_json::from_str(&store.export_metadata(MetadataFile::DelayOffsets)?).unwrap_or_default())
}
