//! A broker to embed in an application: a job queue with in-process calls, and a server for RocketMQ's clients.
//!
//! ```
//! use std::time::Duration;
//!
//! use mqstore::Message;
//! use mqstore::broker::{Broker, BrokerConfig, ReceiveOptions, SendOptions};
//!
//! # let scratch = tempfile::tempdir().unwrap();
//! # let dir = scratch.path();
//! let broker = Broker::start(dir, BrokerConfig::small())?;
//! broker.send(&Message::new("jobs", "resize 7"), &SendOptions::default())?;
//!
//! let options = ReceiveOptions::default().invisible_for(Duration::from_secs(60));
//! for job in broker.receive("workers", "jobs", &options)? {
//!     assert_eq!(job.body(), b"resize 7");
//!     broker.ack(&job)?;
//! }
//! broker.shutdown()?;
//! # Ok::<(), mqstore::broker::BrokerError>(())
//! ```
//!
//! The broker brings its own threads, and listens only where [`BrokerConfig`] says. Its calls block, so an async
//! application makes them where it may block.

// `tests/broker_boundary.rs` compiles this module in another crate, where a non-exhaustive unit variant needs `{ .. }`.
#![allow(clippy::unneeded_struct_pattern)]

mod admin;
mod cluster;
mod config;
#[doc(hidden)]
#[allow(missing_debug_implementations, reason = "not part of the public API")]
pub mod connection;
mod console;
#[allow(
    missing_docs,
    clippy::missing_errors_doc,
    missing_debug_implementations,
    reason = "only the hidden `operations` expose the core's own types"
)]
mod core;
#[cfg(feature = "test-seam")]
pub(crate) mod exercise;
mod grpc;
mod in_process;
mod lanes;
mod net;
#[doc(hidden)]
#[allow(missing_debug_implementations, reason = "not part of the public API")]
pub mod operations;
#[doc(hidden)]
pub mod preflight;
mod receivers;
mod remoting;
mod server;
mod startup;
mod supervisor;
mod tools;
mod upkeep_thread;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::config::BrokerConfig;
pub use self::core::error::BrokerError;
pub use self::core::pop::{Delivery, ReceiptHandle};
pub use self::in_process::{ReceiveOptions, SendOptions};
pub use self::tools::keep_waiting_messages;
#[doc(hidden)]
pub use self::tools::{broker_address, ping};

use self::cluster::Cluster;
use self::config::live::{self, LiveConfig};
use self::core::Core;
use self::core::error::Result;
use self::core::turns::Turns;
use self::net::listener::Listener;
use self::net::tls::Tls;
use self::operations::Operations;
use self::server::{Server, ServerParts};
use self::startup::Listeners;
use self::supervisor::Supervisor;
use self::upkeep_thread::UpkeepThread;
use crate::Store;

/// A running broker. Clones share it, and it shuts down when the last is dropped.
#[derive(Clone)]
pub struct Broker(Arc<Inner>);

struct Inner {
    store: Store,
    dir: PathBuf,
    core: Arc<Core>,
    live_config: Arc<LiveConfig>,
    tls: Arc<Tls>,
    needs_signatures: bool,
    cluster: Arc<Cluster>,
    supervisor: Arc<Supervisor>,
    watchers: Turns<Mutex<()>>,
    addresses: Addresses,
    life: Mutex<Life>,
}

enum Life {
    Running {
        /// A broker that listens nowhere has no server.
        server: Option<Server>,
        upkeep_thread: UpkeepThread,
    },
    /// The broker has shut down, with this result.
    Ended(Result<()>),
}

/// Where a broker listens, with the ports that the system has chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// Where clients are served. They can use it as their NameServer too.
    pub listen: Option<SocketAddr>,
    /// What clients are told to dial; `None` if each is told the address at which it has reached the broker.
    pub advertised: Option<String>,
    /// The second address for clients, if there is one.
    pub route_listen: Option<SocketAddr>,
    /// Where gRPC clients are served.
    pub grpc_listen: Option<SocketAddr>,
    /// Where `/metrics` is served.
    pub metrics: Option<SocketAddr>,
    /// Where the console is served.
    pub console: Option<SocketAddr>,
    /// Where the broker listens for replicas, unless it is one or does not replicate.
    pub ha_listen: Option<SocketAddr>,
}

impl Broker {
    /// Opens the store in `dir`, creating or recovering it if need be, and starts to deliver and to serve.
    ///
    /// A broker that listens raises the process's limit on open files as far as it may.
    ///
    /// # Errors
    /// [`BrokerError::InvalidConfig`], as for an address beyond loopback without access keys; [`BrokerError::Listen`];
    /// or whatever [`Store::open`] fails with.
    pub fn start(dir: impl AsRef<Path>, mut config: BrokerConfig) -> Result<Self> {
        let dir = dir.as_ref();
        let replication = config.cluster.replication(&config.listen)?;
        startup::check(&config, dir)?;
        for warning in startup::warnings(&config, dir) {
            log::warn!("{warning}");
        }
        let tls = Arc::new(Tls::load(&config.tls)?);
        let mut listeners = Listeners::bind(&config)?;
        if !listeners.is_empty() {
            startup::raise_open_file_limit();
        }
        config.divide_memory();
        if listeners.clients.is_some() || listeners.grpc.is_some() {
            config.limit_connections();
        }
        let identity = Arc::new(startup::identity(&config, &listeners)?);
        let ha_address = replication.as_ref().map(|plan| plan.ha_address);
        let changed_config = live::with_saved_changes(&config, dir)?;
        let store = startup::open_store(dir, &changed_config, &identity, replication.map(|plan| plan.options))?;
        if config.listen.takes_commands {
            listeners.bind_owner_socket(dir);
        }

        config.core.waits_for_replicas = config.cluster.waits_for_replicas();
        config.listen.port = listeners
            .clients
            .as_ref()
            .map_or(config.listen.port, |clients| clients.address().port());
        let core = Arc::new(Core::new(
            &store,
            dir,
            &store.clock(),
            config.core,
            &config.names.cluster,
        )?);
        core.accounts.set_keys(&config.access.keys);
        let live_config = Arc::new(LiveConfig::load(
            &config,
            &store,
            dir,
            &core.settings,
            &core.topics,
            &core.events,
        )?);
        let cluster = Arc::new(Cluster::new(
            &config,
            &store,
            dir,
            &core.upkeep,
            &identity,
            &tls,
            ha_address,
        ));
        cluster.assume_fixed_role()?;

        let leadership = core.leadership.clone();
        let supervisor = Supervisor::new(move || leadership.halt());
        let upkeep_thread = UpkeepThread::start(&supervisor, &core.upkeep, &core.health)?;
        let advertised = identity.advertised().filter(|_| listeners.clients.is_some());
        let addresses = Addresses {
            listen: listeners.clients.as_ref().map(Listener::address),
            advertised: advertised.map(|address| address.text.to_string()),
            route_listen: listeners.routes.as_ref().map(Listener::address),
            grpc_listen: listeners.grpc.as_ref().map(Listener::address),
            metrics: listeners.metrics.as_ref().map(Listener::address),
            console: listeners.console.as_ref().map(Listener::address),
            ha_listen: None,
        };
        let parts = ServerParts {
            operations: Arc::new(Operations::of_broker(&store, dir, &core, &live_config)),
            live_config: live_config.clone(),
            supervisor: supervisor.clone(),
            core: core.clone(),
            cluster: cluster.clone(),
            identity,
            tls: tls.clone(),
        };
        let server = Some(listeners)
            .filter(|listeners| !listeners.is_empty())
            .map(|listeners| Server::start(&config, parts, listeners))
            .transpose()?;
        Ok(Self(Arc::new(Inner {
            store,
            dir: dir.to_owned(),
            core,
            live_config,
            tls,
            needs_signatures: config.access.needs_signatures(),
            cluster,
            supervisor,
            watchers: Turns::default(),
            addresses,
            life: Mutex::new(Life::Running { server, upkeep_thread }),
        })))
    }

    /// The broker's store, which the application can use beside the broker's clients. Topics and groups that it sets
    /// there count at once.
    ///
    /// Leave the store's role, its [`keep_from`](Store::keep_from) and its closing to the broker. While workers run,
    /// delete and reset with [`Broker::delete_topic`], [`Broker::delete_group`] and [`Broker::reset_offsets`].
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Where the broker listens.
    pub fn addresses(&self) -> Addresses {
        Addresses {
            ha_listen: self.0.cluster.ha_address_unless_replica(),
            ..self.0.addresses.clone()
        }
    }

    /// Whether the broker serves only signed requests.
    #[doc(hidden)]
    pub fn needs_signatures(&self) -> bool {
        self.0.needs_signatures
    }

    /// Whether the broker is a running master, as a lone broker is until it stops. A master may still refuse sends:
    /// see [`Broker::check_health`].
    pub fn is_master(&self) -> bool {
        self.0.core.leadership.require_master().is_ok()
    }

    /// Checks what `mqstore ping` checks: that a master takes sends, and that a replica has room for its master's log.
    ///
    /// # Errors
    /// [`BrokerError::Failed`], with the cause and with what keeps it in place. Most causes pass by themselves.
    pub fn check_health(&self) -> Result<()> {
        match self.0.core.health.fault() {
            Some(fault) => Err(BrokerError::failed(fault.to_string())),
            None => Ok(()),
        }
    }

    /// Takes the access keys, the TLS settings and the settings that can change from `config`, and reads the stored users
    /// and rules again. All else in `config` is ignored. This is what `mqstore serve` does on SIGHUP.
    ///
    /// # Errors
    /// The first fault that was found. The part that has it keeps its old values, and the other parts take their new ones.
    pub fn reload(&self, config: &BrokerConfig) -> Result<()> {
        let inner = &self.0;
        // A new key must not count without its rules.
        let access_result = inner
            .core
            .accounts
            .reload_file()
            .and_then(|()| inner.reload_keys(config));
        let results = [
            access_result,
            inner.tls.reconfigure(&config.tls),
            inner.live_config.reconfigure(config),
        ];
        results.into_iter().collect()
    }

    /// Blocks until the broker begins to stop: another thread has shut it down, or one of its own threads has died.
    /// [`Broker::shutdown`] then says which.
    pub fn wait(&self) {
        pollster::block_on(self.0.supervisor.stopped());
    }

    /// Closes the listeners, answers the requests under way for up to 6 seconds, and closes the store, for every clone.
    /// Waiting receives end with [`BrokerError::Stopped`]. What is scheduled or in flight stays so for the next start.
    ///
    /// # Errors
    /// [`BrokerError::Failed`] if the broker had stopped by itself, or whatever kept the store from closing cleanly.
    /// A later call has the same result.
    pub fn shutdown(&self) -> Result<()> {
        self.0.shutdown()
    }

    /// Like [`Broker::shutdown`], but does not wait for the requests under way. It also cuts short the wait of a
    /// shutdown that another thread has begun.
    ///
    /// # Errors
    /// As for [`Broker::shutdown`].
    pub fn shutdown_now(&self) -> Result<()> {
        self.0.supervisor.hurry();
        self.0.shutdown()
    }
}

impl Inner {
    fn reload_keys(&self, config: &BrokerConfig) -> Result<()> {
        if config.access.needs_signatures() != self.needs_signatures {
            return Err(BrokerError::invalid_config(
                "only a restart turns authentication on or off",
            ));
        }
        startup::check_keys(config, &self.dir)?;
        self.core.accounts.set_keys(&config.access.keys);
        Ok(())
    }

    fn shutdown(&self) -> Result<()> {
        self.supervisor.stop();
        let mut life = self.life.lock();
        let result = match std::mem::replace(&mut *life, Life::Ended(Err(BrokerError::Stopped))) {
            Life::Running { server, upkeep_thread } => {
                drop(server);
                drop(upkeep_thread);
                self.close_store()
            }
            Life::Ended(result) => result,
        };
        *life = Life::Ended(result.clone());
        result
    }

    fn close_store(&self) -> Result<()> {
        self.core.leadership.halt();
        let closed = self.store.close();
        if closed.is_ok() {
            self.cluster.note_clean_close()?;
        }
        match self.supervisor.failure() {
            Some(failure) => Err(failure),
            None => Ok(closed?),
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let is_running = matches!(self.life.get_mut(), Life::Running { .. });
        if is_running && let Err(error) = self.shutdown() {
            log::error!("the broker did not stop cleanly: {error}");
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("store", &self.0.store)
            .field("addresses", &self.addresses())
            .finish_non_exhaustive()
    }
}
