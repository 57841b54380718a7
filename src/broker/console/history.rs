//! The last hour of rates and lag, for the plots. It starts afresh with the broker.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval};

use super::Console;
use crate::Clock;
use crate::broker::core::acl::Caller;
use crate::broker::core::error::Result;
use crate::broker::operations::{GroupLag, Operations};

pub const SPAN: Duration = Duration::from_secs(3600);
pub const SAMPLE_PERIOD: Duration = Duration::from_secs(10);
/// Each sample has the lag of so many groups, those that lag most.
const MAX_GROUPS: usize = 16;

pub struct Sample {
    /// By the clock's elapsed time.
    taken_at: Duration,
    pub received_rate: f64,
    pub delivered_rate: f64,
    pub lag: u64,
    lagging: Vec<GroupLag>,
}

impl Sample {
    /// `None` if the group was not among those that lagged most, and others lagged that were left out too.
    pub fn lag_of(&self, group: &str) -> Option<u64> {
        let found = self.lagging.iter().find(|row| row.group == group);
        found
            .map(|row| row.lag)
            .or((self.lagging.len() < MAX_GROUPS).then_some(0))
    }
}

/// A value, and how long ago it was taken.
pub struct Point {
    pub age: Duration,
    pub value: f64,
}

pub struct History {
    clock: Clock,
    samples: Mutex<VecDeque<Sample>>,
}

impl History {
    pub fn new(clock: &Clock) -> Self {
        Self {
            clock: clock.clone(),
            samples: Mutex::default(),
        }
    }

    /// What `value_of` makes of each sample, oldest first.
    pub fn series(&self, value_of: impl Fn(&Sample) -> Option<f64>) -> Vec<Point> {
        let now = self.clock.elapsed();
        let to_point = |sample: &Sample| {
            Some(Point {
                age: now.saturating_sub(sample.taken_at),
                value: value_of(sample)?,
            })
        };
        self.samples.lock().iter().filter_map(to_point).collect()
    }

    /// This may wait for the disk.
    fn take_sample(&self, operations: &Operations) -> Result<()> {
        let state = operations.broker_state(&Caller::APPLICATION)?;
        let mut lags = operations.group_lags()?;
        lags.retain(|row| row.lag > 0);
        lags.sort_by_key(|row| Reverse(row.lag));
        let sample = Sample {
            taken_at: self.clock.elapsed(),
            received_rate: state.received_rate,
            delivered_rate: state.delivered_rate,
            lag: lags.iter().map(|row| row.lag).sum(),
            lagging: lags.drain(..).take(MAX_GROUPS).collect(),
        };
        let mut samples = self.samples.lock();
        samples.retain(|old| old.taken_at + SPAN >= sample.taken_at);
        samples.push_back(sample);
        Ok(())
    }
}

/// Takes the samples. It never ends.
pub async fn record_history(console: Arc<Console>) {
    let mut rounds = interval(SAMPLE_PERIOD);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let sampled = console.clone();
        // A sample that cannot be taken is missing from the plot.
        _ = console
            .lane
            .run(move || sampled.history.take_sample(&sampled.operations))
            .await;
    }
}
