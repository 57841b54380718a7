//! The limits on what network clients can make the broker hold, and the counts of those who were turned away.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::broker::core::budget::{Budget, Charge};
use crate::broker::core::error::{BrokerError, Result};

const MAX_DEFAULT_THREADS: usize = 64;

/// Each connection has this much buffer for requests, so that others' large frames never hold up its small ones.
pub const OWN_BUFFER_LEN: usize = 32 << 10;
/// Each connection has this much memory for the replies in its outbox, and as much for those on their way there.
pub const OWN_REPLY_BYTES: usize = 12 << 10;
/// What a connection takes outside all budgets of bytes, with its task.
pub const CONNECTION_BYTES: usize = OWN_BUFFER_LEN + 2 * OWN_REPLY_BYTES + (8 << 10);
/// About what a held pull takes, beside its filter.
pub const HELD_PULL_BYTES: usize = 2560;
/// Each thread may take this much for the request that it works on, without a charge.
const OWN_SCRATCH_BYTES: usize = 256 << 10;
/// What a frame or a reply takes at most beside its one message's body.
const MESSAGE_OVERHEAD: usize = 320 << 10;
/// The replies that wait for one connection never take more than this, unless one message does.
const MAX_UNREAD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct NetSettings {
    /// How many threads serve connections.
    pub threads: usize,
    /// How many threads read from the disk.
    pub read_threads: usize,
    pub max_connections: usize,
    pub max_held_pulls: usize,
    pub memory: NetMemory,
    /// The kernel's memory counts towards a container's limit too, so a socket may keep only this many bytes unsent.
    pub max_unsent_in_socket: Option<u32>,
    pub stall_timeout: Duration,
    pub idle_timeout: Duration,
    /// A metric that has a series for each topic or group has at most this many.
    pub max_metric_series: usize,
}

/// The network's shares of the memory in bytes, which the start works out. [`Traffic`] says what each is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetMemory {
    pub connections: usize,
    pub in_flight: usize,
    pub scratch: usize,
    pub held_filters: usize,
    pub waiting: usize,
    pub notices: usize,
}

impl Default for NetSettings {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads: cores.min(MAX_DEFAULT_THREADS),
            read_threads: 8,
            max_connections: 4096,
            max_held_pulls: 100_000,
            memory: NetMemory::default(),
            max_unsent_in_socket: None,
            stall_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(120),
            max_metric_series: 1000,
        }
    }
}

pub struct Traffic {
    pub connections: Budget,
    pub held_pulls: Budget,
    /// The bytes of the held pulls' filters.
    pub held_filters: Budget,
    /// The bytes of large requests that are coming in, and of replies that are going out.
    pub bytes_in_flight: Budget,
    /// The part of `bytes_in_flight` that requests may take.
    pub request_bytes: Budget,
    /// The part of `request_bytes` for the longer buffers of connections that send in bursts. It is small, and never
    /// takes the room of the largest message.
    pub burst_bytes: Budget,
    /// The part of `bytes_in_flight` that replies may take.
    pub reply_bytes: Budget,
    /// How much of `reply_bytes` may wait for one connection's outbox.
    pub max_unread_bytes: usize,
    /// The bytes of the sends that wait for the disk or for replicas.
    pub waiting_sends: Budget,
    /// The bytes of the other requests that wait.
    pub waiting_requests: Budget,
    /// The bytes of the notices about groups that have yet to be written.
    pub notice_bytes: Budget,
    /// The bytes that handlers take while they parse a body or build a reply.
    pub scratch: Budget,
    /// The connections that were refused, or closed for a fault or a limit.
    pub dropped_connections: AtomicU64,
    pub refusals: RefusalCounts,
}

#[derive(Default)]
pub struct RefusalCounts {
    pub busy: AtomicU64,
    pub denied: AtomicU64,
    pub not_served: AtomicU64,
}

impl Traffic {
    pub fn new(settings: &NetSettings, max_message_size: usize) -> Self {
        let memory = settings.memory;
        let bytes_in_flight = Budget::new(memory.in_flight);
        let largest_message = max_message_size + MESSAGE_OVERHEAD;
        if max_message_size > memory.in_flight {
            let limit = memory.in_flight;
            log::warn!("messages over {limit} bytes get \"busy\"; raise maxBrokerMemory or maxBytesInFlight");
        }
        // Stalled producers leave a third to the consumers, and the other way round.
        let one_way = largest_message.max(memory.in_flight / 3 * 2);
        let request_bytes = bytes_in_flight.part(one_way);
        Self {
            connections: Budget::new(settings.max_connections),
            held_pulls: Budget::new(settings.max_held_pulls),
            held_filters: Budget::new(memory.held_filters),
            burst_bytes: request_bytes.part((one_way - largest_message) / 8),
            request_bytes,
            reply_bytes: bytes_in_flight.part(one_way),
            bytes_in_flight,
            max_unread_bytes: largest_message.max(MAX_UNREAD_BYTES.min(one_way / 2)),
            waiting_sends: Budget::new(memory.waiting),
            waiting_requests: Budget::new(memory.waiting),
            notice_bytes: Budget::new(memory.notices),
            scratch: Budget::new(memory.scratch),
            dropped_connections: AtomicU64::new(0),
            refusals: RefusalCounts::default(),
        }
    }

    /// Charges for the `bytes` that a handler is about to take. Small requests are never refused.
    pub fn charge_scratch(&self, bytes: usize) -> Result<Option<Charge>> {
        if bytes <= OWN_SCRATCH_BYTES {
            return Ok(None);
        }
        match self.scratch.charge(bytes) {
            Some(charge) => Ok(Some(charge)),
            None => Err(BrokerError::busy(
                "a request this large needs more memory than is free (maxBrokerMemory)",
            )),
        }
    }

    /// Like [`Self::charge_scratch`], for a reply whose size follows from what the broker keeps. No client can ask for
    /// less of that, so an estimate beyond the whole budget only has the reply built alone.
    pub fn charge_to_report(&self, bytes: usize) -> Result<Option<Charge>> {
        self.charge_scratch(bytes.min(self.scratch.limit()))
    }
}
