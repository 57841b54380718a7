//! The broker's configuration.

mod by_name;
pub mod cluster;
mod limits;
pub mod live;
mod report;
mod values;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::core::acl::{AccessKey, Keys, Secret};
use super::core::names::TRACE_TOPIC;
use super::core::settings::CoreSettings;
use super::net::identity::BrokerNames;
use super::net::tls::settings::TlsSettings;
use super::net::traffic::NetSettings;
use crate::{Clock, Config};
use cluster::ClusterSettings;
use limits::MemorySettings;

/// How a [`Broker`](super::Broker) runs. By default it is a lone master that listens nowhere.
///
/// The methods cover what most applications need, and [`BrokerConfig::set`] takes any setting of `broker.conf`.
#[derive(Clone, Debug)]
#[must_use]
pub struct BrokerConfig {
    pub(super) store: Config,
    pub(super) clock: Option<Clock>,
    pub(super) names: BrokerNames,
    /// The broker's settings that have been set by name.
    pub(super) given_names: BTreeSet<&'static str>,
    pub(super) listen: ListenSettings,
    pub(super) access: AccessSettings,
    pub(super) tls: TlsSettings,
    pub(super) topics: Vec<StartingTopic>,
    pub(super) fifo_groups: Vec<String>,
    pub(super) trace_topic: TraceTopic,
    pub(super) core: CoreSettings,
    pub(super) net: NetSettings,
    memory: MemorySettings,
    pub(super) cluster: ClusterSettings,
}

#[derive(Clone, Debug)]
pub struct ListenSettings {
    /// Whether clients are served at `bind_address` and `port`.
    pub serves_clients: bool,
    pub bind_address: IpAddr,
    pub port: u16,
    pub routes: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub console: Option<SocketAddr>,
    /// The names under which a browser may reach the console, beside `localhost` and IP addresses.
    pub console_host_names: Vec<String>,
    /// Whether the commands of the store's owner can reach the broker.
    pub takes_commands: bool,
    pub grpc: Option<GrpcListen>,
    /// `HOST` or `HOST:PORT`, for the gRPC routes of a cluster.
    pub grpc_advertise: Option<String>,
    /// `HOST` or `HOST:PORT`.
    pub advertise: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct GrpcListen {
    pub address: SocketAddr,
    /// Whether the broker starts without gRPC if it cannot have the address.
    pub is_optional: bool,
}

#[derive(Clone, Debug, Default)]
pub struct AccessSettings {
    pub keys: Keys,
    /// Whether a setting asks for authentication, so that the broker must not start without keys or stored users.
    pub needs_keys: bool,
    pub allows_anonymous: bool,
}

impl AccessSettings {
    /// Whether the broker serves only signed requests.
    pub fn needs_signatures(&self) -> bool {
        self.needs_keys || self.keys.need_rules || !self.keys.keys.is_empty()
    }
}

/// A topic that the start creates, or gives this many queues.
#[derive(Clone, Debug)]
pub struct StartingTopic {
    pub name: String,
    pub queues: u32,
}

/// The topic to which clients send their traces.
#[derive(Clone, Debug)]
pub struct TraceTopic {
    pub name: String,
    /// Whether the start creates the topic (`traceTopicEnable`).
    pub is_created: bool,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            store: Config::default(),
            clock: None,
            names: BrokerNames::default(),
            given_names: BTreeSet::new(),
            listen: ListenSettings {
                serves_clients: false,
                bind_address: Ipv4Addr::LOCALHOST.into(),
                port: 10911,
                routes: None,
                metrics: None,
                console: None,
                console_host_names: Vec::new(),
                takes_commands: false,
                grpc: None,
                grpc_advertise: None,
                advertise: None,
            },
            access: AccessSettings::default(),
            tls: TlsSettings::default(),
            topics: Vec::new(),
            fifo_groups: Vec::new(),
            trace_topic: TraceTopic {
                name: TRACE_TOPIC.to_owned(),
                is_created: false,
            },
            core: CoreSettings::default(),
            net: NetSettings::default(),
            memory: MemorySettings::default(),
            cluster: ClusterSettings::default(),
        }
    }
}

impl BrokerConfig {
    /// Settings for tests: the default, over a store with [`Config::small`], which runs no retention by itself.
    pub fn small() -> Self {
        Self::default().store(Config::small())
    }

    /// Replaces all settings of the store, including those that [`BrokerConfig::set`] has made so far.
    /// The broker itself sets the store's host and its replication.
    pub fn store(mut self, config: Config) -> Self {
        self.store = config;
        self
    }

    /// Has the broker and its store go by `clock`, which a test can move.
    ///
    /// A thread delivers a delayed message within 50 ms of such a move, so receive that message with a
    /// [wait](super::ReceiveOptions::wait).
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Serves RocketMQ's Remoting clients at `address`, which they can also use as their NameServer.
    /// Port 0 takes a free port, which [`Broker::addresses`](super::Broker::addresses) then has.
    ///
    /// An address that is not loopback needs [`BrokerConfig::access_key`] or [`BrokerConfig::allow_anonymous`].
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen.serves_clients = true;
        self.listen.bind_address = address.ip();
        self.listen.port = address.port();
        self
    }

    /// The address that `bindAddress` and `listenPort` name, or that [`BrokerConfig::listen`] was given.
    /// It is `127.0.0.1:10911` by default.
    pub fn listen_address(&self) -> SocketAddr {
        SocketAddr::new(self.listen.bind_address, self.listen.port)
    }

    /// Serves the same requests at a second address, such as the port 9876 at which clients expect a NameServer.
    /// It needs [`BrokerConfig::listen`], whose rules hold for it too.
    pub fn route_listen(mut self, address: SocketAddr) -> Self {
        self.listen.routes = Some(address);
        self
    }

    /// Serves the gRPC clients of RocketMQ 5 at `address`. The rules of [`BrokerConfig::listen`] hold for it too.
    pub fn grpc_listen(self, address: SocketAddr) -> Self {
        self.with_grpc(address, false)
    }

    /// Like [`BrokerConfig::grpc_listen`], but an address that is taken only causes a warning.
    #[doc(hidden)]
    pub fn grpc_listen_if_free(self, address: SocketAddr) -> Self {
        self.with_grpc(address, true)
    }

    fn with_grpc(mut self, address: SocketAddr, is_optional: bool) -> Self {
        self.listen.grpc = Some(GrpcListen { address, is_optional });
        self
    }

    /// Serves the console's pages at `address`. An address that is not loopback needs an access key.
    pub fn console_listen(mut self, address: SocketAddr) -> Self {
        self.listen.console = Some(address);
        self
    }

    /// Lets the `mqstore` command change topics, offsets and the like while the broker runs. The command reaches it
    /// through a Unix socket in the store's directory, which only the store's owner can use.
    pub fn take_commands(mut self, takes_commands: bool) -> Self {
        self.listen.takes_commands = takes_commands;
        self
    }

    /// Serves `/metrics` for Prometheus at `address`, with the probes `/healthz` and `/readyz`.
    /// The rules of [`BrokerConfig::listen`] hold for it too.
    pub fn metrics_listen(mut self, address: SocketAddr) -> Self {
        self.listen.metrics = Some(address);
        self
    }

    /// Tells clients to dial `HOST` or `HOST:PORT`, where that is not the address listened on (`brokerIP1`).
    pub fn advertise(mut self, address: &str) -> Self {
        self.listen.advertise = Some(address.to_owned());
        self
    }

    /// Adds a key that may send and consume, unless a rule denies it. With any key, the broker serves only signed requests.
    pub fn access_key(self, name: &str, secret: &str) -> Self {
        self.with_key(name, secret, false)
    }

    /// Adds a key that may also change and delete topics and groups, and reset offsets.
    pub fn admin_key(self, name: &str, secret: &str) -> Self {
        self.with_key(name, secret, true)
    }

    /// Has the key `name` take a second secret too, while its clients move from one secret to the other.
    pub fn second_secret(mut self, name: &str, secret: &str) -> Self {
        let second_secrets = &mut self.access.keys.second_secrets;
        second_secrets.insert(name.to_owned(), Secret(secret.to_owned()));
        self
    }

    fn with_key(mut self, name: &str, secret: &str, is_admin: bool) -> Self {
        self.access.keys.keys.push(AccessKey {
            name: name.to_owned(),
            secret: Secret(secret.to_owned()),
            is_admin,
        });
        self
    }

    /// Lets a broker without keys listen beyond loopback, where anyone who reaches it can read, write and delete.
    /// The console is excepted: beyond loopback it always needs keys.
    pub fn allow_anonymous(mut self, allow: bool) -> Self {
        self.access.allows_anonymous = allow;
        self
    }

    /// Creates a topic at the start, or gives it this many queues. Other topics are created by their first message.
    pub fn topic(mut self, name: &str, queues: u32) -> Self {
        self.topics.push(StartingTopic {
            name: name.to_owned(),
            queues,
        });
        self
    }

    /// Makes a group [FIFO](crate::GroupOptions::fifo) at the start, and creates it if need be.
    pub fn fifo_group(mut self, name: &str) -> Self {
        self.fifo_groups.push(name.to_owned());
        self
    }

    /// The NameServers that `namesrvAddr` names, each as `HOST:PORT`.
    #[doc(hidden)]
    pub fn name_servers(&self) -> &[String] {
        &self.cluster.name_servers
    }
}
