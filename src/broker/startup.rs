//! The steps of a start, with the checks that keep a broker from being open to strangers by accident.

use std::net::SocketAddr;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::admin::owner_socket::OwnerSocket;
use super::config::{BrokerConfig, GrpcListen};
use super::core::acl::has_users;
use super::core::error::{BrokerError, Result};
use super::net::identity::{Endpoint, Identity, with_port};
use super::net::listener::Listener;
use super::net::tls::settings::{ClientAuth, TlsMode};
use crate::{GroupOptions, Replication, Store, TopicOptions};

/// The sockets that the configuration names. They are bound before the store is opened, so that a taken port fails early.
pub struct Listeners {
    pub clients: Option<Listener>,
    pub routes: Option<Listener>,
    /// RocketMQ's replicas, its Dashboard and old clients dial two ports below the one for clients.
    pub vip: Option<Listener>,
    pub metrics: Option<Listener>,
    pub grpc: Option<Listener>,
    pub console: Option<Listener>,
    /// This one is bound once the store is open.
    pub owner: Option<OwnerSocket>,
}

impl Listeners {
    pub fn bind(config: &BrokerConfig) -> Result<Self> {
        let clients = client_address(config);
        let is_same_port = |routes: &SocketAddr| Some(*routes) == clients && routes.port() != 0;
        let routes = config.listen.routes.filter(|routes| !is_same_port(routes));
        let bind = |address: Option<SocketAddr>, purpose| address.map(|address| Listener::bind(address, purpose));
        Ok(Self {
            clients: bind(clients, "clients").transpose()?,
            routes: bind(routes, "route requests (--route-listen)").transpose()?,
            metrics: bind(config.listen.metrics, "metrics").transpose()?,
            console: bind(config.listen.console, "the console").transpose()?,
            owner: None,
            vip: bind_vip(config),
            grpc: config.listen.grpc.map(bind_grpc).transpose()?.flatten(),
        })
    }

    pub fn is_empty(&self) -> bool {
        let listeners = [&self.clients, &self.grpc, &self.metrics, &self.console];
        listeners.into_iter().all(Option::is_none) && self.owner.is_none()
    }

    /// A broker whose socket cannot be made, as on a full disk, goes on without it.
    pub fn bind_owner_socket(&mut self, dir: &Path) {
        let warn = |error: &BrokerError| log::warn!("commands cannot reach the broker through its directory: {error}");
        self.owner = OwnerSocket::bind(dir).inspect_err(warn).ok();
    }
}

fn client_address(config: &BrokerConfig) -> Option<SocketAddr> {
    config.listen.serves_clients.then(|| config.listen_address())
}

/// The broker can do without this port, so a failure is only a warning.
fn bind_vip(config: &BrokerConfig) -> Option<Listener> {
    let mut address = client_address(config)?;
    let port = address.port().checked_sub(2)?;
    if Some(port) == config.cluster.ha_port {
        return None;
    }
    address.set_port(port);
    let bound = Listener::bind(address, "the VIP channel, which RocketMQ's replicas and Dashboard use");
    bound.inspect_err(|error| log::warn!("{error}")).ok()
}

fn bind_grpc(listen: GrpcListen) -> Result<Option<Listener>> {
    match Listener::bind(listen.address, "gRPC clients (--grpc-listen)") {
        Err(error) if listen.is_optional => {
            log::warn!("{error}; the broker runs without gRPC");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}

/// Refuses a configuration that would serve strangers, or send clients to an address that they cannot dial.
pub fn check(config: &BrokerConfig, dir: &Path) -> Result<()> {
    let refuse = |reason: String| Err(BrokerError::invalid_config(reason));
    let clients = client_address(config);
    let grpc = config.listen.grpc.map(|grpc| grpc.address);
    let has_keys = config.access.needs_signatures();
    check_keys(config, dir)?;
    let listen = &config.listen;
    let is_exposed = |address: &SocketAddr| !address.ip().to_canonical().is_loopback();
    if let Some(exposed) = listen.console.filter(is_exposed)
        && !has_keys
    {
        return refuse(format!(
            "{exposed} is not a loopback address, so the console needs access keys (--access-keys FILE)"
        ));
    }
    let mut addresses = [clients, listen.routes, grpc, listen.metrics].into_iter().flatten();
    if let Some(exposed) = addresses.find(is_exposed)
        && !has_keys
        && !config.access.allows_anonymous
    {
        return refuse(format!(
            "{exposed} is not a loopback address; give access keys (--access-keys FILE), or let anyone in (--allow-anonymous)"
        ));
    }
    let is_in_cluster = !config.cluster.name_servers.is_empty();
    match clients {
        None if is_in_cluster || config.listen.routes.is_some() => {
            refuse("routes need an address for clients; call BrokerConfig::listen".to_owned())
        }
        Some(address) if is_in_cluster && address.ip().is_unspecified() && config.listen.advertise.is_none() => refuse(
            format!("a NameServer cannot send clients to {address}; give --advertise, or set brokerIP1"),
        ),
        _ => Ok(()),
    }
}

pub fn check_keys(config: &BrokerConfig, dir: &Path) -> Result<()> {
    let access = &config.access;
    if access.needs_signatures() && access.keys.keys.is_empty() && !has_users(dir)? {
        return Err(BrokerError::invalid_config(
            "the settings ask for authentication; give access keys (--access-keys FILE), or store users (mqstore acl)",
        ));
    }
    access.keys.check()
}

/// What is allowed in a configuration, but is likely not what was meant.
pub fn warnings(config: &BrokerConfig, dir: &Path) -> Vec<String> {
    let cluster = &config.cluster;
    let mut warnings = Vec::new();
    if !config.access.needs_signatures() && has_users(dir).unwrap_or(false) {
        warnings.push("the stored users count for nothing, since authenticationEnabled is off".to_owned());
    }
    if !cluster.name_servers.is_empty() && !config.given_names.contains("brokerName") {
        warnings.push(format!(
            "brokerName is not set, so it is {}, where RocketMQ would take the host's name. \
             Brokers with one name count as a master and its replicas",
            config.names.broker
        ));
    }
    if cluster.required_copies > 1 && !cluster.waits_for_replicas() && !cluster.is_fixed_replica() {
        warnings.push("inSyncReplicas has no effect, since only brokerRole=SYNC_MASTER waits for replicas".to_owned());
    }
    let tls = &config.tls;
    if tls.client_auth == ClientAuth::Required && tls.mode != TlsMode::Enforcing {
        warnings.push("a client without TLS needs no certificate, since tls.server.mode is not enforcing".to_owned());
    }
    if tls.mode == TlsMode::Enforcing && !tls.dials_with_tls && !cluster.name_servers.is_empty() {
        warnings.push("brokers that enforce TLS refuse this one's requests, since useTLS is off".to_owned());
    }
    warnings
}

/// The address that clients are told to dial. A broker without a listener has one too, for its records.
pub fn identity(config: &BrokerConfig, listeners: &Listeners) -> Result<Identity> {
    let listen = listeners
        .clients
        .as_ref()
        .map_or(config.listen_address(), Listener::address);
    let identity = Identity::new(listen, config.listen.advertise.as_deref())?;
    if let Some(reason) = unreachable_address(listen, &identity).filter(|_| listeners.clients.is_some()) {
        log::warn!("{reason}");
    }
    Ok(identity)
}

/// The names of the console: those of its setting, and the one that clients are told to dial.
pub fn console_host_names(config: &BrokerConfig) -> Vec<String> {
    let advertised = config
        .listen
        .advertise
        .as_deref()
        .and_then(|text| Endpoint::parse(text, 0).ok());
    let mut names = config.listen.console_host_names.clone();
    names.extend(advertised.map(|endpoint| endpoint.host.to_owned()));
    names
}

/// Where the routes of a cluster send gRPC clients, if the broker serves them.
pub fn grpc_address(config: &BrokerConfig, listeners: &Listeners, identity: &Identity) -> Result<Option<String>> {
    let Some(listen) = listeners.grpc.as_ref().map(Listener::address) else {
        return Ok(None);
    };
    let advertised = identity.address().text;
    let shares_host = listen.ip().is_unspecified() || listen.ip() == config.listen.bind_address;
    Ok(Some(match &config.listen.grpc_advertise {
        Some(given) => with_port(given, listen.port())?,
        None if shares_host => with_port(Endpoint::parse(&advertised, 0)?.host, listen.port())?,
        None => listen.to_string(),
    }))
}

/// Says why no client could dial the address that it is told, if none could.
pub fn unreachable_address(listen: SocketAddr, identity: &Identity) -> Option<String> {
    let told = identity.address();
    let is_unreachable = listen.ip().is_loopback() && !told.store_host.ip().is_loopback();
    let told = told.text;
    is_unreachable
        .then(|| format!("clients are told to dial {told}, but the broker listens only on {listen}; see --listen"))
}

/// Raises the process's limit on open files as far as it may. The limit is often 1024, which the store and a thousand
/// clients would share.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    _ = setrlimit(Resource::Nofile, raised);
}

pub fn open_store(
    dir: &Path,
    config: &BrokerConfig,
    identity: &Identity,
    replication: Option<Replication>,
) -> Result<Store> {
    // Nothing may expire before the broker has seen what it has yet to deliver.
    let mut store_config = config.store.clone().keep_from(0);
    store_config = store_config.store_host(identity.address().store_host);
    if let Some(clock) = &config.clock {
        store_config = store_config.clock(clock.clone());
    }
    if let Some(replication) = replication {
        store_config = store_config.replication(replication);
    }
    let store = Store::open(dir, store_config)?;
    for topic in &config.topics {
        store.set_topic(&topic.name, &TopicOptions::default().queues(topic.queues))?;
    }
    for group in &config.fifo_groups {
        if !store.group_settings(group)?.is_some_and(|settings| settings.fifo) {
            store.set_group(group, &GroupOptions::default().fifo(true))?;
        }
    }
    let trace_topic = &config.trace_topic;
    if trace_topic.is_created && store.topic_settings(&trace_topic.name)?.is_none() {
        store.set_topic(&trace_topic.name, &TopicOptions::default().queues(1))?;
    }
    Ok(store)
}
