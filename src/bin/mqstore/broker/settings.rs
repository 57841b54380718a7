//! The broker's own settings, under the names that `broker.conf` gives them.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::time::Duration;

use super::cluster::settings::{ClusterSettings, FixedRole};
use super::identity::with_port;
use crate::settings::MoreSettings;
use crate::time;

pub struct BrokerSettings {
    pub cluster_name: String,
    pub broker_name: String,
    pub bind_address: IpAddr,
    pub listen_port: u16,
    pub advertised_host: Option<String>,
    pub wants_keys: bool,
    pub creates_topics: bool,
    pub creates_groups: bool,
    pub new_topic_queues: u32,
    pub most_created: usize,
    pub threads: usize,
    pub most_connections: usize,
    pub most_held_pulls: usize,
    pub most_bytes_in_flight: usize,
    pub stall_timeout: Duration,
    pub idle_timeout: Duration,
    pub longest_timer: Duration,
    pub most_timers: usize,
    pub transaction_timeout: Duration,
    pub transaction_check_interval: Duration,
    pub most_transaction_checks: u32,
    pub most_open_transactions: usize,
    pub cluster: ClusterSettings,
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self {
            cluster_name: "DefaultCluster".to_owned(),
            broker_name: "broker-a".to_owned(),
            bind_address: Ipv4Addr::LOCALHOST.into(),
            listen_port: 10911,
            advertised_host: None,
            wants_keys: false,
            creates_topics: true,
            creates_groups: true,
            new_topic_queues: 4,
            most_created: 10_000,
            // The other half is for the store's threads and the kernel's.
            threads: std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8)),
            most_connections: 4096,
            most_held_pulls: 100_000,
            most_bytes_in_flight: 256 << 20,
            stall_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(120),
            longest_timer: Duration::from_secs(3 * 24 * 3600),
            most_timers: 10_000_000,
            transaction_timeout: Duration::from_secs(6),
            transaction_check_interval: Duration::from_secs(30),
            most_transaction_checks: 15,
            most_open_transactions: 1_000_000,
            cluster: ClusterSettings::default(),
        }
    }
}

type Setter = fn(&mut BrokerSettings, &str) -> Result<(), String>;

macro_rules! plain {
    ($($field:ident).+, $parse:expr) => {
        |settings, text| $parse(text).map(|value| settings.$($field).+ = value)
    };
}

macro_rules! of_replication {
    ($setter:ident, $parse:expr) => {
        |settings, text| {
            $parse(text).map(|value| settings.cluster.replication = settings.cluster.replication.clone().$setter(value))
        }
    };
}

const SETTINGS: &[(&str, Setter)] = &[
    ("brokerClusterName", plain!(cluster_name, name)),
    ("brokerName", plain!(broker_name, name)),
    ("bindAddress", plain!(bind_address, ip_address)),
    ("listenPort", plain!(listen_port, port)),
    ("brokerIP1", plain!(advertised_host, |text: &str| Ok(Some(text.to_owned())))),
    ("aclEnable", wants_keys),
    ("authenticationEnabled", wants_keys),
    ("autoCreateTopicEnable", plain!(creates_topics, boolean)),
    ("autoCreateSubscriptionGroup", plain!(creates_groups, boolean)),
    ("defaultTopicQueueNums", plain!(new_topic_queues, count)),
    ("maxAutoCreated", plain!(most_created, count)),
    ("brokerThreads", plain!(threads, |text| count::<u8>(text).map(usize::from))),
    ("maxConnections", plain!(most_connections, count)),
    ("maxHeldPulls", plain!(most_held_pulls, count)),
    ("maxBytesInFlight", plain!(most_bytes_in_flight, size)),
    ("stalledClientTimeout", plain!(stall_timeout, millis)),
    ("serverChannelMaxIdleTimeSeconds", plain!(idle_timeout, seconds)),
    ("timerMaxDelaySec", plain!(longest_timer, seconds)),
    ("maxPendingTimers", plain!(most_timers, count)),
    ("transactionTimeOut", plain!(transaction_timeout, millis)),
    ("transactionCheckInterval", plain!(transaction_check_interval, millis)),
    ("transactionCheckMax", plain!(most_transaction_checks, count)),
    ("maxOpenTransactions", plain!(most_open_transactions, count)),
    ("namesrvAddr", plain!(cluster.name_servers, |text| servers(text, 9876))),
    ("registerNameServerPeriod", plain!(cluster.register_period, millis)),
    ("brokerId", plain!(cluster.broker_id, |text| whole(text).map(|id| id as u64))),
    ("brokerRole", plain!(cluster.role, |text| role(text).map(Some))),
    ("haListenPort", plain!(cluster.ha_port, |text| port(text).map(Some))),
    ("brokerIP2", plain!(cluster.ha_host, |text: &str| server(text, 0).map(|_| Some(text.to_owned())))),
    ("haMasterAddress", plain!(cluster.ha_master, |text| server(text, 10912).map(Some))),
    ("haAllowedAddresses", plain!(cluster.allowed, |text| items(text).map(ip_address).collect::<Result<_, _>>())),
    ("slaveCopyPeriod", plain!(cluster.copy_period, millis)),
    ("minInSyncReplicas", of_replication!(min_in_sync, count)),
    ("slaveTimeout", of_replication!(ack_timeout, millis)),
    ("haMaxTimeSlaveNotCatchup", of_replication!(max_lag, millis)),
    ("haSendHeartbeatInterval", of_replication!(heartbeat_interval, millis)),
    ("haHousekeepingInterval", of_replication!(silence_timeout, millis)),
    ("haResyncOnGap", of_replication!(resync, boolean)),
    ("enableControllerMode", plain!(cluster.has_controller, boolean)),
    ("controllerAddr", plain!(cluster.controllers, |text| servers(text, 9878))),
    ("allAckInSyncStateSet", plain!(cluster.waits_for_all, boolean)),
    ("brokerHeartbeatInterval", plain!(cluster.heartbeat_interval, millis)),
    ("controllerHeartBeatTimeoutMills", plain!(cluster.heartbeat_timeout, millis)),
    ("syncBrokerMetadataPeriod", plain!(cluster.poll_period, millis)),
    ("brokerElectionPriority", plain!(cluster.election_priority, whole)),
];

impl MoreSettings for BrokerSettings {
    fn names(&self) -> Vec<&'static str> {
        SETTINGS.iter().map(|(name, _)| *name).collect()
    }

    fn set(&mut self, key: &str, value: &str) -> Option<Result<(), String>> {
        let (name, setter) = SETTINGS.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(setter(self, value).map_err(|expected| format!("setting {name}: {value:?} is not {expected}")))
    }
}

fn wants_keys(settings: &mut BrokerSettings, text: &str) -> Result<(), String> {
    boolean(text).map(|wants| settings.wants_keys |= wants)
}

fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "true or false".to_owned())
}

fn count<T: TryFrom<i32>>(text: &str) -> Result<T, String> {
    let count = text.parse::<i32>().ok().filter(|count| *count > 0).and_then(|count| count.try_into().ok());
    count.ok_or_else(|| "a whole number above 0, and within reason".to_owned())
}

fn whole(text: &str) -> Result<i32, String> {
    text.parse().ok().filter(|number| *number >= 0).ok_or_else(|| "a whole number".to_owned())
}

fn role(text: &str) -> Result<FixedRole, String> {
    match text.to_ascii_uppercase().as_str() {
        "ASYNC_MASTER" => Ok(FixedRole::AsyncMaster),
        "SYNC_MASTER" => Ok(FixedRole::SyncMaster),
        "SLAVE" => Ok(FixedRole::Replica),
        _ => Err("ASYNC_MASTER, SYNC_MASTER or SLAVE".to_owned()),
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',', ' ']).filter(|item| !item.is_empty())
}

fn server(text: &str, usual_port: u16) -> Result<String, String> {
    with_port(text, usual_port).map_err(|_| "HOST:PORT".to_owned())
}

fn servers(text: &str, usual_port: u16) -> Result<Vec<String>, String> {
    items(text).map(|item| server(item, usual_port).map_err(|one| format!("a list of {one}, with ; between"))).collect()
}

fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| "a port".to_owned())
}

fn ip_address(text: &str) -> Result<IpAddr, String> {
    IpAddr::from_str(text).map_err(|_| "an IP address".to_owned())
}

/// Go's client cuts routes apart at punctuation.
fn name(text: &str) -> Result<String, String> {
    let is_plain = (1..=127).contains(&text.len()) && text.chars().all(|c| c.is_alphanumeric() || "-_.|%@".contains(c));
    if is_plain { Ok(text.to_owned()) } else { Err("a name of up to 127 letters, digits and - _ . | % @".to_owned()) }
}

fn size(text: &str) -> Result<usize, String> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok().and_then(|size| size.try_into().ok());
    size.ok_or_else(|| "a size, such as 65536 or 64MiB".to_owned())
}

fn millis(text: &str) -> Result<Duration, String> {
    period(text, Duration::from_millis).ok_or_else(|| "a period of 1 ms to 10 years, such as 500 (ms) or 2s".to_owned())
}

fn seconds(text: &str) -> Result<Duration, String> {
    period(text, Duration::from_secs)
        .ok_or_else(|| "a period of 1 ms to 10 years, such as 90 (seconds) or 2h".to_owned())
}

fn period(text: &str, unit: fn(u64) -> Duration) -> Option<Duration> {
    let period = text.parse().map(unit).or_else(|_| time::parse_age(text)).ok().filter(|_| !text.starts_with('-'))?;
    (Duration::from_millis(1)..=Duration::from_secs(3653 * 24 * 3600)).contains(&period).then_some(period)
}
