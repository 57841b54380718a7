//! `mqstore serve`

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use mqstore::{Config, Message, Store, TopicOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::broker::Setup;
use crate::broker::access::Keys;
use crate::broker::identity::Identity;
use crate::broker::server::{Listeners, Server, StopSignals, listen};
use crate::broker::settings::BrokerSettings;
use crate::output::Output;
use crate::settings::{Settings, UsageError};
use crate::time;

const ROUTE_PORT: u16 = 9876;
/// For the requests that wait for the disk.
const MAX_BLOCKING_THREADS: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory [default: storePathRootDir, or else store]
    dir: Option<PathBuf>,
    /// Where to serve clients [default: 127.0.0.1:10911]
    #[arg(long, value_name = "ADDR", value_parser = Place::parse)]
    listen: Option<Place>,
    /// Where to answer as their NameServer, or off [default: port 9876 of the same address, or off with namesrvAddr]
    #[arg(long, value_name = "ADDR", value_parser = Place::parse_or_off)]
    route_listen: Option<Place>,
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
    /// Serve /metrics for Prometheus here
    #[arg(long, value_name = "ADDR", value_parser = Place::parse)]
    metrics: Option<Place>,
    /// Delete nothing, however old
    #[arg(long)]
    no_expire: bool,
}

#[derive(Clone, Copy)]
enum Place {
    Address(SocketAddr),
    /// Of the broker's own address.
    Port(u16),
    Off,
}

impl Place {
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
    let dir = args
        .dir
        .clone()
        .map_or_else(|| settings.root_dir(), |dir| Ok(Some(dir)))?
        .unwrap_or("store".into());
    let mut own = BrokerSettings::default();
    let config = settings.config_with(&dir, &mut own)?;
    // The limit is often 1024, which the store and a thousand clients would share.
    let open_files = getrlimit(Resource::Nofile);
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: open_files.maximum,
            ..open_files
        },
    );
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(own.threads)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_name("serve");
    let runtime = runtime.enable_all().build()?;
    let within_runtime = runtime.enter();

    let signals = StopSignals::catch()?;
    let keys = args.access_keys.as_deref().map(Keys::read).transpose()?;
    let replication = own.cluster.replication(args.main_address(&own))?;
    let (listeners, identity) = args.bind(&own)?;
    // Nothing may expire before the broker has seen what it has yet to deliver.
    let mut config = config.store_host(identity.address().store_host).keep_from(0);
    let (ha_address, replication) = replication.unzip();
    config = replication.into_iter().fold(config, Config::replication);
    let store = Store::open(
        &dir,
        if args.no_expire {
            config.clean_in_background(false)
        } else {
            config
        },
    )?;
    for (name, queues) in &args.topic {
        store.set_topic(name, &TopicOptions::default().queues(*queues))?;
    }
    let mut facts = Facts::of(&dir, &store, &listeners, &identity, keys.is_some())?;
    let name_servers = Some(own.cluster.name_servers.join(";")).filter(|list| !list.is_empty());
    let server = Server::start(Setup {
        dir: dir.clone(),
        store: store.clone(),
        settings: own,
        identity,
        keys,
        ha_address,
    })?;
    facts.0.push((
        "ha_listen",
        "replicas",
        server.ha_address().map(|address| address.to_string()),
    ));
    facts.0.push(("name_servers", "NameServer", name_servers));
    // A broker outlives whoever reads its output.
    _ = facts.print(out);
    let was_master = runtime.block_on(server.run(listeners, signals));
    drop(within_runtime);
    drop(runtime);
    store.close()?;
    if was_master {
        crate::broker::cluster::forget_leading(&dir)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn main_address(&self, own: &BrokerSettings) -> SocketAddr {
        let usual = SocketAddr::new(own.bind_address, own.listen_port);
        self.listen.and_then(|place| place.on(usual.ip())).unwrap_or(usual)
    }

    fn bind(&self, own: &BrokerSettings) -> Result<(Listeners, Identity)> {
        let (main, is_in_cluster) = (self.main_address(own), !own.cluster.name_servers.is_empty());
        let routes = self
            .route_listen
            .unwrap_or(if is_in_cluster {
                Place::Off
            } else {
                Place::Port(ROUTE_PORT)
            })
            .on(main.ip());
        let vip_port = main.port().checked_sub(2).filter(|_| is_in_cluster);
        let metrics = self.metrics.and_then(|place| place.on(main.ip()));
        if own.wants_keys && self.access_keys.is_none() {
            bail!(UsageError(
                "the settings ask for authentication; give the keys with --access-keys FILE".to_owned()
            ));
        }
        let exposed = [Some(main), routes, metrics]
            .into_iter()
            .flatten()
            .find(|at| !at.ip().to_canonical().is_loopback());
        if let Some(address) = exposed.filter(|_| self.access_keys.is_none() && !self.allow_anonymous) {
            bail!(UsageError(format!(
                "{address} is not a loopback address; give --access-keys FILE, or --allow-anonymous to let anyone in"
            )));
        }
        let advertise = self.advertise.as_deref().or(own.advertised_host.as_deref());
        if is_in_cluster && advertise.is_none() && main.ip().is_unspecified() {
            bail!(UsageError(format!(
                "a NameServer cannot send clients to {main}; give --advertise, or set brokerIP1"
            )));
        }
        let listeners = Listeners {
            main: listen(main)?,
            routes: routes
                .filter(|routes| *routes != main || main.port() == 0)
                .map(listen)
                .transpose()
                .context("cannot answer route requests; see --route-listen")?,
            metrics: metrics.map(listen).transpose()?,
            vip: vip_port.and_then(|port| {
                listen((main.ip(), port).into())
                    .inspect_err(|error| log::warn!("{error:#}"))
                    .ok()
            }),
        };
        let identity = Identity::new(listeners.main.local_addr()?, advertise)?;
        let told = identity.address();
        if main.ip().is_loopback() && !told.store_host.ip().is_loopback() {
            log::warn!(
                "clients are told to dial {}, but the broker listens only on {main}; see --listen",
                told.text
            );
        }
        Ok((listeners, identity))
    }
}

/// What the broker says of itself once it is ready: each with its JSON member, its label and its text.
struct Facts(Vec<(&'static str, &'static str, Option<String>)>);

impl Facts {
    fn of(dir: &Path, store: &Store, listeners: &Listeners, identity: &Identity, has_keys: bool) -> Result<Self> {
        let status = store.status();
        let place =
            |listener: &Option<tokio::net::TcpListener>| Some(listener.as_ref()?.local_addr().ok()?.to_string());
        Ok(Self(vec![
            ("dir", "store", Some(std::path::absolute(dir)?.display().to_string())),
            (
                "flush",
                "flush",
                Some(format!("{:?}", status.flush_mode).to_lowercase()),
            ),
            (
                "retention",
                "retention",
                Some(status.retention.map_or("forever".to_owned(), time::format_age)),
            ),
            (
                "access",
                "access",
                Some(if has_keys { "signed requests" } else { "anonymous" }.to_owned()),
            ),
            ("listen", "broker", Some(identity.listen.to_string())),
            (
                "advertise",
                "advertised",
                identity.advertised.as_ref().map(|address| address.text.to_string()),
            ),
            ("metrics", "metrics", place(&listeners.metrics)),
            ("route_listen", "NameServer", place(&listeners.routes)),
        ]))
    }

    fn print(&self, out: &mut Output) -> std::io::Result<()> {
        if out.is_json {
            out.json(&serde_json::Map::from_iter(
                self.0
                    .iter()
                    .map(|(member, _, text)| ((*member).to_owned(), json!(text))),
            ))?;
        } else {
            self.0
                .iter()
                .try_for_each(|(_, label, text)| text.iter().try_for_each(|text| out.fact(label, text)))?;
            out.line("ready")?;
        }
        out.flush()
    }
}
