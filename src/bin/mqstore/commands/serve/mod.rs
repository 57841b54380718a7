//! `mqstore serve`

mod signals;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use mqstore::broker::operations::is_reloadable;
use mqstore::broker::{Broker, BrokerConfig};
use mqstore::{Config, Message};
use serde_json::json;

use crate::output::Output;
use crate::settings::{Settings, as_usage_error};
use crate::{access_keys, conf_file, logging, time};
use signals::Signals;

/// The port at which clients expect a NameServer.
const ROUTE_PORT: u16 = 9876;
/// The port at which gRPC clients expect a proxy.
const GRPC_PORT: u16 = 8081;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory [default: storePathRootDir, or else store]
    dir: Option<PathBuf>,
    /// Where to serve clients [default: 127.0.0.1:10911]
    #[arg(long, value_name = "ADDR", value_parser = ListenAddress::parse)]
    listen: Option<ListenAddress>,
    /// Where to answer as their NameServer, or off [default: port 9876 of the same address, or off with namesrvAddr]
    #[arg(long, value_name = "ADDR", value_parser = ListenAddress::parse_or_off)]
    route_listen: Option<ListenAddress>,
    /// Where to serve gRPC clients, or off [default: port 8081 of the same address, if that is free]
    #[arg(long, value_name = "ADDR", value_parser = ListenAddress::parse_or_off)]
    grpc_listen: Option<ListenAddress>,
    /// The address that clients are told to dial, where it is not the one listened on
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Serve only signed requests. Each line of FILE is NAME SECRET, or NAME SECRET admin
    #[arg(long, value_name = "FILE", conflicts_with = "allow_anonymous")]
    access_keys: Option<PathBuf>,
    /// Let anyone who can reach an address other than loopback read, write and delete
    #[arg(long)]
    allow_anonymous: bool,
    /// Create a topic, or give it this many queues; may be repeated
    #[arg(long, value_name = "NAME:QUEUES", value_parser = parse_topic)]
    topic: Vec<(String, u32)>,
    /// Have a group receive each queue's messages in their order; may be repeated
    #[arg(long, value_name = "NAME")]
    fifo_group: Vec<String>,
    /// Serve the console's pages here
    #[arg(long, value_name = "ADDR", value_parser = ListenAddress::parse)]
    console: Option<ListenAddress>,
    /// How each line of the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,
    /// Serve /metrics for Prometheus here, with /healthz and /readyz
    #[arg(long, value_name = "ADDR", value_parser = ListenAddress::parse)]
    metrics: Option<ListenAddress>,
    /// Delete nothing, however old
    #[arg(long)]
    no_expire: bool,
}

#[derive(Clone, Copy)]
enum ListenAddress {
    Address(SocketAddr),
    /// Of the broker's own address.
    Port(u16),
    Off,
}

impl ListenAddress {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let address = || {
            text.to_socket_addrs()
                .ok()?
                .min_by_key(SocketAddr::is_ipv6)
                .map(Self::Address)
        };
        text.parse()
            .ok()
            .map(Self::Port)
            .or_else(address)
            .ok_or("expected HOST:PORT, such as 127.0.0.1:10911, or a port")
    }

    fn parse_or_off(text: &str) -> Result<Self, &'static str> {
        if text.eq_ignore_ascii_case("off") {
            Ok(Self::Off)
        } else {
            Self::parse(text)
        }
    }

    fn on(self, ip: IpAddr) -> Option<SocketAddr> {
        match self {
            Self::Address(address) => Some(address),
            Self::Port(port) => Some((ip, port).into()),
            Self::Off => None,
        }
    }
}

fn parse_topic(text: &str) -> Result<(String, u32), String> {
    let parts = text
        .rsplit_once(':')
        .and_then(|(name, queues)| Some((name, u32::from(queues.parse::<u16>().ok()?))));
    let (name, queues) = parts
        .filter(|(_, queues)| *queues > 0)
        .ok_or("expected NAME:QUEUES, with 1 to 65535 queues")?;
    Config::default()
        .check_message(&Message::new(name, b""))
        .map_err(|error| error.to_string())?;
    Ok((name.to_owned(), queues))
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let dir = args.dir(settings)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let file_at_start = settings.file_values()?;
    let config = args.read_config(&dir, settings)?;
    let name_servers = config.name_servers().join(";");

    let mut signals = runtime.block_on(async { Signals::catch() })?;
    let broker = Broker::start(&dir, config).map_err(as_usage_error)?;
    let facts = facts_of(&broker, &dir, name_servers)?;
    log_start(&facts);
    // A broker outlives whoever reads its output.
    _ = print_facts(&facts, out);
    let reload = || match reload(&broker, &dir, args, settings, &file_at_start) {
        Ok(()) => log::info!("reloaded the keys, rules, certificates and settings"),
        Err(error) => log::error!("the reload has failed, and the old values stay where this applies: {error:#}"),
    };
    runtime.block_on(signals.serve_until_stopped(&broker, reload));
    broker.shutdown_now()?;
    log::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// In lower case, as the file's keys are compared.
const RETENTION_KEY: &str = "filereservedtime";

fn reload(
    broker: &Broker,
    dir: &Path,
    args: &Args,
    settings: &Settings,
    file_at_start: &BTreeMap<String, conf_file::Entry>,
) -> Result<()> {
    broker.reload(&args.read_config(dir, settings)?)?;
    let file = settings.file_values()?;
    let removed = file_at_start.iter().filter(|(key, _)| !file.contains_key(*key));
    if file_at_start.contains_key(RETENTION_KEY) && !file.contains_key(RETENTION_KEY) {
        log::warn!("fileReservedTime is gone from the file, but the retention stays as it is until a start");
    }
    let is_changed =
        |(key, now): &(&String, &conf_file::Entry)| file_at_start.get(*key).is_none_or(|old| old.value != now.value);
    for (_, entry) in file.iter().filter(is_changed).chain(removed) {
        if !is_reloadable(&entry.key) {
            log::warn!("{} has changed, but that takes effect only at a start", entry.key);
        }
    }
    Ok(())
}

impl Args {
    pub fn dir(&self, settings: &Settings) -> Result<PathBuf> {
        Ok(match &self.dir {
            Some(dir) => dir.clone(),
            None => settings.root_dir()?.unwrap_or("store".into()),
        })
    }

    fn read_config(&self, dir: &Path, settings: &Settings) -> Result<BrokerConfig> {
        let mut config = BrokerConfig::default().take_commands(true);
        let store_config = settings.configure_broker(dir, &mut config)?.accept()?;
        self.apply_to(config, store_config, settings)
    }

    /// Completes the configuration that the settings have given with the flags and the environment.
    pub fn apply_to(
        &self,
        mut config: BrokerConfig,
        mut store_config: Config,
        settings: &Settings,
    ) -> Result<BrokerConfig> {
        if config.name_servers().is_empty() {
            self.use_name_servers_of_environment(&mut config, settings);
        }
        if self.no_expire {
            store_config = store_config.clean_in_background(false);
        }
        config = self.with_listeners(config.store(store_config));
        if let Some(address) = &self.advertise {
            config = config.advertise(address);
        }
        if let Some(path) = &self.access_keys {
            config = access_keys::add_to(config, path)?;
        }
        for (name, queues) in &self.topic {
            config = config.topic(name, *queues);
        }
        for name in &self.fifo_group {
            config = config.fifo_group(name);
        }
        Ok(config.allow_anonymous(self.allow_anonymous))
    }

    /// Takes the NameServers from `NAMESRV_ADDR`, as RocketMQ does. A shell may have that variable only for its clients,
    /// so the broker must also have a file of settings, or have been told not to be a NameServer itself.
    fn use_name_servers_of_environment(&self, config: &mut BrokerConfig, settings: &Settings) {
        let is_route_port_off = matches!(self.route_listen, Some(ListenAddress::Off));
        let may_register = is_route_port_off || (self.route_listen.is_none() && settings.has_file());
        let Some(list) = std::env::var("NAMESRV_ADDR").ok().filter(|_| may_register) else {
            return;
        };
        let mut with_list = config.clone();
        if let Err(error) = with_list.set("namesrvAddr", &list) {
            log::warn!("NAMESRV_ADDR is ignored: {error}");
        } else if !is_route_port_off && is_own_route_address(with_list.name_servers()) {
            log::warn!("the broker itself answers at NAMESRV_ADDR; to register there instead, give --route-listen off");
        } else {
            *config = with_list;
        }
    }

    fn with_listeners(&self, mut config: BrokerConfig) -> BrokerConfig {
        let configured = config.listen_address();
        let address = self.listen.and_then(|given| given.on(configured.ip()));
        let address = address.unwrap_or(configured);
        config = config.listen(address);
        let default_routes = config
            .name_servers()
            .is_empty()
            .then_some(ListenAddress::Port(ROUTE_PORT));
        if let Some(routes) = self
            .route_listen
            .or(default_routes)
            .and_then(|given| given.on(address.ip()))
        {
            config = config.route_listen(routes);
        }
        if let Some(metrics) = self.metrics.and_then(|given| given.on(address.ip())) {
            config = config.metrics_listen(metrics);
        }
        if let Some(console) = self.console.and_then(|given| given.on(address.ip())) {
            config = config.console_listen(console);
        }
        match self.grpc_listen.map(|given| given.on(address.ip())) {
            Some(Some(grpc)) => config.grpc_listen(grpc),
            Some(None) => config,
            None => config.grpc_listen_if_free((address.ip(), GRPC_PORT).into()),
        }
    }
}

/// Whether `name_servers` is only the route port of this machine.
fn is_own_route_address(name_servers: &[String]) -> bool {
    let [only] = name_servers else {
        return false;
    };
    // Only an address of this machine can be bound.
    let is_own = |address: SocketAddr| address.port() == ROUTE_PORT && UdpSocket::bind((address.ip(), 0)).is_ok();
    only.to_socket_addrs().is_ok_and(|mut addresses| addresses.any(is_own))
}

/// One thing that the broker says of itself once it is ready.
struct Fact {
    json_member: &'static str,
    label: &'static str,
    text: Option<String>,
}

fn facts_of(broker: &Broker, dir: &Path, name_servers: String) -> Result<Vec<Fact>> {
    let status = broker.store().status();
    let addresses = broker.addresses();
    let dir = std::path::absolute(dir)?.display().to_string();
    let flush = format!("{:?}", status.flush_mode).to_lowercase();
    let retention = status.retention.map_or("forever".to_owned(), time::format_age);
    let access = if broker.needs_signatures() {
        "signed requests"
    } else {
        "anonymous"
    };
    let fact = |json_member, label, text| Fact {
        json_member,
        label,
        text,
    };
    let text_of = |address: Option<SocketAddr>| address.map(|address| address.to_string());
    Ok(vec![
        fact("dir", "store", Some(dir)),
        fact("flush", "flush", Some(flush)),
        fact("retention", "retention", Some(retention)),
        fact("access", "access", Some(access.to_owned())),
        fact("listen", "broker", text_of(addresses.listen)),
        fact("advertise", "advertised", addresses.advertised),
        fact("grpc_listen", "gRPC", text_of(addresses.grpc_listen)),
        fact("console", "console", text_of(addresses.console)),
        fact("metrics", "metrics", text_of(addresses.metrics)),
        fact("route_listen", "NameServer", text_of(addresses.route_listen)),
        fact("ha_listen", "replicas", text_of(addresses.ha_listen)),
        fact(
            "name_servers",
            "NameServer",
            Some(name_servers).filter(|list| !list.is_empty()),
        ),
    ])
}

fn log_start(facts: &[Fact]) {
    let describe = |fact: &Fact| Some(format!("{} {}", fact.label, fact.text.as_ref()?));
    let facts: Vec<String> = facts.iter().filter_map(describe).collect();
    log::info!(
        "mqstore {} has started: {}",
        env!("CARGO_PKG_VERSION"),
        facts.join(", ")
    );
}

fn print_facts(facts: &[Fact], out: &mut Output) -> std::io::Result<()> {
    if out.is_json {
        let members = facts.iter().map(|fact| (fact.json_member.to_owned(), json!(fact.text)));
        out.json(&serde_json::Map::from_iter(members))?;
    } else {
        for fact in facts {
            if let Some(text) = &fact.text {
                out.fact(fact.label, text)?;
            }
        }
        out.line("ready")?;
    }
    out.flush()
}
