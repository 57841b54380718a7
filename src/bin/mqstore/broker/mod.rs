//! The broker: RocketMQ's Remoting protocol over one store.

pub mod access;
mod budget;
mod catalog;
pub mod client;
mod clients;
pub mod cluster;
mod connection;
mod counts;
mod envelope;
mod held;
pub mod identity;
mod locks;
mod metrics;
mod names;
mod records;
mod requests;
mod resets;
pub mod server;
pub mod settings;
pub mod wire;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use mqstore::Store;
use mqstore::cli_support::RateLimit;
use tokio::sync::{Notify, watch};

pub use held::oldest_needed;

use access::Keys;
use budget::Budget;
use catalog::Catalog;
use clients::Clients;
use cluster::Cluster;
use counts::Counts;
use held::Held;
use identity::Identity;
use locks::Locks;
use resets::Resets;
use settings::BrokerSettings;

/// As in RocketMQ, unless a message may be larger.
const USUAL_FRAME_LEN: usize = 16 << 20;
/// For members, subscriptions and locks, and as much again for the requests that wait for the disk.
const MOST_CLIENT_MEMORY: usize = 64 << 20;
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// What a broker is made of.
pub struct Setup {
    pub dir: PathBuf,
    pub store: Store,
    pub settings: BrokerSettings,
    pub identity: Identity,
    pub keys: Option<Keys>,
    /// Where it listens for replicas, if its store replicates.
    pub ha_address: Option<SocketAddr>,
}

/// What all connections share.
struct Broker {
    dir: PathBuf,
    store: Store,
    settings: BrokerSettings,
    identity: Identity,
    keys: Option<Keys>,
    cluster: Cluster,
    catalog: Catalog,
    /// Requests take this in turn to change topics, groups or offsets durably, which may wait for the replicas.
    change_turn: tokio::sync::Mutex<()>,
    clients: Clients,
    locks: Locks,
    resets: Resets,
    held: Held,
    counts: Counts,
    most_frame_len: usize,
    connections: Budget,
    held_pulls: Budget,
    /// Bytes of large requests that are coming in, and of replies that are going out.
    in_flight: Budget,
    client_memory: Budget,
    waiting_memory: Budget,
    /// Has the held pulls look whether they were reset, or the broker is stopping.
    wake_pulls: Notify,
    is_stopping: watch::Sender<bool>,
    started: i64,
    warnings: RateLimit,
}

impl Broker {
    fn new(
        Setup {
            dir,
            store,
            settings,
            identity,
            keys,
            ha_address,
        }: Setup,
    ) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::open(&store, &settings)?,
            held: Held::new(&store),
            cluster: Cluster::new(ha_address, settings.cluster.waits()),
            change_turn: tokio::sync::Mutex::default(),
            clients: Clients::default(),
            locks: Locks::default(),
            resets: Resets::default(),
            counts: Counts::default(),
            most_frame_len: USUAL_FRAME_LEN.max(store.status().max_message_size as usize + wire::MOST_HEADER_LEN),
            connections: Budget::new(settings.most_connections),
            held_pulls: Budget::new(settings.most_held_pulls),
            in_flight: Budget::new(settings.most_bytes_in_flight),
            client_memory: Budget::new(MOST_CLIENT_MEMORY),
            waiting_memory: Budget::new(MOST_CLIENT_MEMORY),
            wake_pulls: Notify::new(),
            is_stopping: watch::Sender::new(false),
            started: crate::time::now(),
            warnings: RateLimit::new(1, WARNING_INTERVAL),
            dir,
            store,
            settings,
            identity,
            keys,
        })
    }

    fn stop(&self) {
        self.is_stopping.send_replace(true);
        self.wake_pulls.notify_waiters();
    }

    fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    async fn stopped(&self) {
        _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// For what clients can cause at will. One a second is a warning, so that they cannot fill the disk with them.
    fn warn(&self, what: fmt::Arguments<'_>) {
        let is_due = self.warnings.permit((), Instant::now()).is_some();
        log::log!(if is_due { log::Level::Warn } else { log::Level::Debug }, "{what}");
    }
}
