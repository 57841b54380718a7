//! The broker's runtime, on which the listeners, the connections and the cluster's tasks run.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::admin::metrics::Exporter;
use super::cluster::{self, Cluster, NameServerRoutes};
use super::config::BrokerConfig;
use super::config::live::LiveConfig;
use super::console::{self, Console, History, Sessions};
use super::core::Core;
use super::core::budget::Budget;
use super::core::error::{BrokerError, Result};
use super::grpc::{self, Grpc};
use super::lanes::{Lane, LaneThreads, Lanes};
use super::net::identity::Identity;
use super::net::keyring::Keyring;
use super::net::listener::{Acceptor, Listener};
use super::net::opening::{Opened, Opener};
use super::net::tls::{Protocol, Tls};
use super::net::traffic::Traffic;
use super::operations::Operations;
use super::receivers::Receivers;
use super::remoting::signature::Signatures;
use super::remoting::{Remoting, connection};
use super::startup::{self, Listeners};
use super::supervisor::Supervisor;

/// How long clients get to take their last replies.
const DRAIN_TIME: Duration = Duration::from_secs(6);
/// Members hear within this time that their group has changed.
const ANNOUNCEMENT_PERIOD: Duration = Duration::from_millis(50);
const TIDY_PERIOD: Duration = Duration::from_secs(1);
const CERTIFICATE_CHECK_PERIOD: Duration = Duration::from_secs(1);
const MAX_SCRAPES: usize = 16;
const MAX_BROWSER_CONNECTIONS: usize = 64;

/// A running server. Dropping it stops the broker, and waits until the requests under way are answered.
pub struct Server {
    supervisor: Arc<Supervisor>,
    runtime_thread: Option<JoinHandle<()>>,
    _lane_threads: LaneThreads,
}

/// What the start has made before the server.
pub struct ServerParts {
    pub live_config: Arc<LiveConfig>,
    pub operations: Arc<Operations>,
    pub supervisor: Arc<Supervisor>,
    pub core: Arc<Core>,
    pub cluster: Arc<Cluster>,
    pub identity: Arc<Identity>,
    pub tls: Arc<Tls>,
}

/// What the tasks of a server share.
struct Services {
    supervisor: Arc<Supervisor>,
    core: Arc<Core>,
    cluster: Arc<Cluster>,
    links: cluster::Links,
    lanes: Lanes,
    traffic: Arc<Traffic>,
    opener: Arc<Opener>,
    remoting: Arc<Remoting>,
    grpc: Arc<Grpc>,
    console: Arc<Console>,
}

impl Server {
    pub fn start(config: &BrokerConfig, parts: ServerParts, listeners: Listeners) -> Result<Self> {
        let supervisor = parts.supervisor.clone();
        let mut lane_threads = LaneThreads::new();
        let lanes = lane_threads.start_lanes(&supervisor, config.net.read_threads, parts.cluster.task_count())?;
        let grpc_address = startup::grpc_address(config, &listeners, &parts.identity)?;
        let services = Services::new(config, parts, lanes, grpc_address);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(config.net.threads)
            .thread_name("serve")
            .enable_all()
            .build()
            .map_err(|error| BrokerError::failed(format!("cannot start the broker's runtime: {error}")))?;
        // The runtime ends on a thread of its own, since the application may stop the broker from within another one.
        let runtime_thread = supervisor.spawn_thread("server", move || runtime.block_on(services.run(listeners)))?;
        Ok(Self {
            supervisor,
            runtime_thread: Some(runtime_thread),
            _lane_threads: lane_threads,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.supervisor.stop();
        if let Some(thread) = self.runtime_thread.take() {
            // The supervisor has reported any panic.
            _ = thread.join();
        }
    }
}

impl Services {
    fn new(config: &BrokerConfig, parts: ServerParts, lanes: Lanes, grpc_address: Option<String>) -> Self {
        let ServerParts {
            supervisor,
            core,
            cluster,
            identity,
            ..
        } = parts;
        let traffic = Arc::new(Traffic::new(&config.net, core.producers.max_message_size()));
        let keyring = config.access.needs_signatures().then(|| {
            Arc::new(Keyring {
                accounts: core.accounts.clone(),
                events: core.events.clone(),
            })
        });
        let receivers = Arc::new(Receivers::new(&core.pop, &core.clock, &lanes, &supervisor));
        let signatures = keyring.clone().map(Signatures).map(Arc::new);
        let links = cluster::Links {
            lanes: lanes.clone(),
            topics: core.topics.clone(),
            request_modes: core.request_modes.clone(),
            signatures: signatures.clone(),
        };
        let cluster_routes = NameServerRoutes::new(&cluster, &links).map(|routes| Arc::new(routes) as _);
        let remoting = Arc::new(Remoting {
            core: core.clone(),
            lanes: lanes.clone(),
            receivers: receivers.clone(),
            cluster_routes: cluster_routes.clone(),
            grpc_address,
            traffic: traffic.clone(),
            supervisor: supervisor.clone(),
            signatures,
            identity: identity.clone(),
            names: config.names.clone(),
            settings: config.net,
            live_config: parts.live_config,
            operations: parts.operations.clone(),
            client_calls: Default::default(),
            role_hint: cluster.role_hint(),
            started_at: core.clock.now_ms(),
        });
        let console = Arc::new(Console {
            operations: parts.operations,
            health: core.health.clone(),
            keyring: keyring.clone(),
            lane: lanes.operations.clone(),
            supervisor: supervisor.clone(),
            broker_name: config.names.broker.clone(),
            host_names: startup::console_host_names(config),
            sessions: Sessions::new(&core.clock),
            history: History::new(&core.clock),
        });
        let grpc = Arc::new(Grpc {
            clients: grpc::Clients::new(&core.client_memory, &traffic, core.producers.max_message_size()),
            core: core.clone(),
            lanes: lanes.clone(),
            receivers,
            cluster_routes,
            traffic: traffic.clone(),
            supervisor: supervisor.clone(),
            keyring,
            identity,
            names: config.names.clone(),
            settings: config.net,
        });
        let opener = Arc::new(Opener {
            tls: parts.tls,
            settings: config.net,
            supervisor: supervisor.clone(),
            traffic: traffic.clone(),
            warnings: core.warnings.clone(),
        });
        Self {
            supervisor,
            core,
            cluster,
            links,
            lanes,
            traffic,
            opener,
            remoting,
            grpc,
            console,
        }
    }

    async fn run(self, listeners: Listeners) {
        let mut tasks = JoinSet::new();
        self.spawn_listeners(&mut tasks, listeners);
        cluster::spawn_tasks(&self.cluster, &self.links, &self.supervisor, &mut tasks);
        let housekeeping = keep_house(self.core.clone());
        tasks.spawn(self.supervisor.watch_until_stopped("housekeeping", housekeeping));
        let following = follow_certificates(self.opener.tls.clone(), self.lanes.reads.clone());
        tasks.spawn(self.supervisor.watch_until_stopped("certificate watch", following));

        self.supervisor.stopped().await;
        self.core.pulls.drain();
        tokio::select! {
            () = async { while tasks.join_next().await.is_some() {} } => {}
            () = sleep(DRAIN_TIME) => {}
            () = self.supervisor.hurried() => {}
        }
        tasks.shutdown().await;
    }

    fn spawn_listeners(&self, tasks: &mut JoinSet<()>, listeners: Listeners) {
        for listener in [listeners.clients, listeners.routes, listeners.vip]
            .into_iter()
            .flatten()
        {
            let remoting = self.remoting.clone();
            self.spawn_protocol(tasks, listener, Protocol::OfClients, move |opened| {
                connection::serve(remoting.clone(), opened)
            });
        }
        if let Some(listener) = listeners.grpc {
            let grpc = self.grpc.clone();
            self.spawn_protocol(tasks, listener, Protocol::OfClients, move |opened| {
                grpc::serve(grpc.clone(), opened)
            });
            let upkeep = grpc::look_after_clients(self.grpc.clone());
            tasks.spawn(self.supervisor.watch_until_stopped("gRPC upkeep", upkeep));
        }
        if let Some(listener) = listeners.console {
            let console = self.console.clone();
            self.spawn_protocol(tasks, listener, Protocol::OfBrowsers, move |opened| {
                console::serve(console.clone(), opened)
            });
            let recording = console::record_history(self.console.clone());
            tasks.spawn(self.supervisor.watch_until_stopped("console history", recording));
        }
        if let Some(socket) = listeners.owner {
            let operations = self.remoting.operations.clone();
            let serving = socket.serve(operations, self.lanes.operations.clone(), self.supervisor.clone());
            tasks.spawn(self.supervisor.watch("listener", serving));
        }
        if let Some(listener) = listeners.metrics {
            let exporter = Arc::new(Exporter {
                core: self.core.clone(),
                traffic: self.traffic.clone(),
                max_series: self.remoting.settings.max_metric_series,
                reads: self.lanes.reads.clone(),
                supervisor: self.supervisor.clone(),
            });
            let serve = move |socket, _| exporter.clone().serve(socket);
            let accepting = self.acceptor(Budget::new(MAX_SCRAPES)).run(listener, serve);
            tasks.spawn(self.supervisor.watch("listener", accepting));
        }
    }

    fn spawn_protocol<S, F>(&self, tasks: &mut JoinSet<()>, listener: Listener, protocol: Protocol, serve: S)
    where
        S: Fn(Opened) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let opener = self.opener.clone();
        let open_and_serve = move |socket, address| opener.clone().run(socket, address, protocol, serve.clone());
        // An operator must get in while clients have taken all of their connections.
        let connections = match protocol {
            Protocol::OfClients => self.traffic.connections.clone(),
            Protocol::OfBrowsers => Budget::new(MAX_BROWSER_CONNECTIONS),
        };
        let accepting = self.acceptor(connections).run(listener, open_and_serve);
        tasks.spawn(self.supervisor.watch("listener", accepting));
    }

    fn acceptor(&self, connections: Budget) -> Acceptor {
        Acceptor {
            supervisor: self.supervisor.clone(),
            traffic: self.traffic.clone(),
            warnings: self.core.warnings.clone(),
            connections,
        }
    }
}

async fn keep_house(core: Arc<Core>) {
    let mut announcements = interval(ANNOUNCEMENT_PERIOD);
    announcements.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut tidying = interval(TIDY_PERIOD);
    tidying.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = announcements.tick() => core.members.announce_changes(),
            _ = tidying.tick() => core.tidy(),
        }
    }
}

async fn follow_certificates(tls: Arc<Tls>, reads: Lane) {
    loop {
        sleep(CERTIFICATE_CHECK_PERIOD).await;
        if !tls.has_files() {
            continue;
        }
        let tls = tls.clone();
        let follow = move || {
            tls.follow_files();
            Ok::<_, BrokerError>(())
        };
        _ = reads.run(follow).await;
    }
}
