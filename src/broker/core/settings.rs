//! The settings of the broker's rules.

use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::error::{BrokerError, Result};
use crate::cli_support::format_age;

/// A time in the log that is more than this ahead of the clock shows that the clock has been set back since.
/// The store's times stand still during a smaller step.
pub const MAX_CLOCK_JITTER_MS: i64 = 5000;
pub const DEFAULT_CLIENT_MEMORY: usize = 256 << 20;
/// With the quarter more that retry topics may take, this stays below the 256 MiB of a file that the store loads.
pub const DEFAULT_TABLE_MEMORY: usize = 192 << 20;
pub const DEFAULT_METER_MEMORY: usize = 128 << 20;

// RocketMQ's `perm` bits, of a topic or of the whole broker.
pub const READ: u8 = 4;
pub const WRITE: u8 = 2;
pub const INHERIT: u8 = 1;

/// The number of queues that a client asks for unless its application chooses one.
const CLIENTS_DEFAULT_QUEUES: u32 = 4;

/// The settings as they are now. An admin may change some of them while the broker runs.
pub struct CurrentSettings(RwLock<CoreSettings>);

impl CurrentSettings {
    pub fn new(settings: CoreSettings) -> Self {
        Self(RwLock::new(settings))
    }

    #[inline]
    pub fn get(&self) -> CoreSettings {
        *self.0.read()
    }

    pub fn replace(&self, settings: CoreSettings) {
        *self.0.write() = settings;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CoreSettings {
    /// Whether clients may [`READ`] from and [`WRITE`] to this broker (`brokerPermission`).
    pub permission: u8,
    /// Whether clients that trace their messages may do so for this broker's (`traceOn`).
    pub allows_traces: bool,
    /// How a group consumes a topic for which no admin has chosen that (`defaultMessageRequestMode`).
    pub default_request_mode: RequestMode,
    pub creation: CreationSettings,
    pub timers: TimerSettings,
    pub transactions: TransactionSettings,
    /// Whether an acknowledgement waits for the in-sync set.
    pub waits_for_replicas: bool,
    /// Only the simulation sets this, to show that a broker without reserved room gets stuck.
    pub omits_reserve: bool,
    /// The bytes that members, subscriptions, queue locks and pending resets share.
    pub max_client_memory: usize,
    /// The bytes that timers, open transactions and leases share.
    pub max_waiting_memory: usize,
    /// The bytes that the rates of single topics and groups share.
    pub max_meter_memory: usize,
}

impl Default for CoreSettings {
    fn default() -> Self {
        Self {
            permission: READ | WRITE,
            allows_traces: true,
            default_request_mode: RequestMode::Pull,
            creation: CreationSettings::default(),
            timers: TimerSettings::default(),
            transactions: TransactionSettings::default(),
            waits_for_replicas: false,
            omits_reserve: false,
            max_client_memory: DEFAULT_CLIENT_MEMORY,
            max_waiting_memory: usize::MAX,
            max_meter_memory: DEFAULT_METER_MEMORY,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestMode {
    #[default]
    Pull,
    Pop,
}

/// Which topics and groups are created by their first use.
#[derive(Clone, Copy, Debug)]
pub struct CreationSettings {
    pub creates_topics: bool,
    pub creates_groups: bool,
    /// The queues of a new topic whose producer does not choose their number.
    pub default_queues: u32,
    /// The most queues that a producer can choose.
    pub max_asked_queues: u32,
    /// Use creates no topic once there are this many topics, and no group once there are this many groups.
    pub max_count: usize,
    /// No request makes the table of topics, of groups or of offsets take more bytes than this.
    pub max_table_memory: usize,
}

impl CreationSettings {
    /// How many queues a topic gets that is created by a producer who asks for `asked_queues`, or with 0 for nothing.
    pub fn queues_for(self, asked_queues: u32) -> u32 {
        match asked_queues {
            0 | CLIENTS_DEFAULT_QUEUES => self.default_queues,
            _ => asked_queues.min(self.max_asked_queues),
        }
    }
}

impl Default for CreationSettings {
    fn default() -> Self {
        Self {
            creates_topics: true,
            creates_groups: true,
            default_queues: CLIENTS_DEFAULT_QUEUES,
            max_asked_queues: 8,
            max_count: 10_000,
            max_table_memory: DEFAULT_TABLE_MEMORY,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TimerSettings {
    pub max_delay: Duration,
    pub max_pending: usize,
}

impl TimerSettings {
    pub fn check_delay(self, delay_ms: i64) -> Result<()> {
        if delay_ms > millis(self.max_delay) {
            return Err(BrokerError::invalid_message(format!(
                "a message can be held for at most {} (timerMaxDelaySec)",
                format_age(self.max_delay)
            )));
        }
        Ok(())
    }
}

impl Default for TimerSettings {
    fn default() -> Self {
        Self {
            max_delay: Duration::from_secs(3 * 24 * 3600),
            max_pending: 10_000_000,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TransactionSettings {
    /// How long a transaction is open before its producer is first asked about it.
    pub timeout: Duration,
    pub check_interval: Duration,
    pub max_checks: u32,
    pub max_open: usize,
    /// A transaction whose producers stay away is given up once it has been open for this long.
    pub max_age: Duration,
    /// Whether no new transaction is taken (`rejectTransactionMessage`).
    pub are_refused: bool,
}

impl Default for TransactionSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(6),
            check_interval: Duration::from_secs(30),
            max_checks: 15,
            max_open: 1_000_000,
            max_age: Duration::from_secs(72 * 3600),
            are_refused: false,
        }
    }
}

impl TransactionSettings {
    /// As in RocketMQ, a transaction may stay open for as long as the store keeps messages.
    pub fn with_retention(self, retention: Option<Duration>) -> Self {
        Self {
            max_age: self.max_age.max(retention.unwrap_or_default()),
            ..self
        }
    }
}

/// A period in milliseconds, for adding to a time.
pub fn millis(period: Duration) -> i64 {
    period.as_millis().try_into().unwrap_or(i64::MAX)
}
