//! The broker's own settings, under the names that `broker.conf` gives them.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::time::Duration;

use mqstore::Replication;
use mqstore::cli_support::{Setter, Table, assign, boolean, integer, invalid_value, period_in, size};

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

const SETTINGS: Table<Setter<BrokerSettings>> = Table(&[
    ("brokerClusterName", |broker, text| {
        assign(&mut broker.cluster_name, name(text))
    }),
    ("brokerName", |broker, text| assign(&mut broker.broker_name, name(text))),
    ("bindAddress", |broker, text| {
        assign(&mut broker.bind_address, ip_address(text))
    }),
    ("listenPort", |broker, text| assign(&mut broker.listen_port, port(text))),
    ("brokerIP1", |broker, text| {
        assign(&mut broker.advertised_host, Ok(text.to_owned()))
    }),
    ("aclEnable", set_wants_keys),
    ("authenticationEnabled", set_wants_keys),
    ("autoCreateTopicEnable", |broker, text| {
        assign(&mut broker.creates_topics, boolean(text))
    }),
    ("autoCreateSubscriptionGroup", |broker, text| {
        assign(&mut broker.creates_groups, boolean(text))
    }),
    ("defaultTopicQueueNums", |broker, text| {
        assign(&mut broker.new_topic_queues, positive::<u32>(text))
    }),
    ("maxAutoCreated", |broker, text| {
        assign(&mut broker.most_created, positive::<usize>(text))
    }),
    ("brokerThreads", |broker, text| {
        assign(&mut broker.threads, integer::<usize>(text, 1..=255))
    }),
    ("maxConnections", |broker, text| {
        assign(&mut broker.most_connections, positive::<usize>(text))
    }),
    ("maxHeldPulls", |broker, text| {
        assign(&mut broker.most_held_pulls, positive::<usize>(text))
    }),
    ("maxBytesInFlight", |broker, text| {
        assign(&mut broker.most_bytes_in_flight, size::<usize>(text))
    }),
    ("stalledClientTimeout", |broker, text| {
        assign(&mut broker.stall_timeout, millis(text))
    }),
    ("serverChannelMaxIdleTimeSeconds", |broker, text| {
        assign(&mut broker.idle_timeout, seconds(text))
    }),
    ("timerMaxDelaySec", |broker, text| {
        assign(&mut broker.longest_timer, seconds(text))
    }),
    ("maxPendingTimers", |broker, text| {
        assign(&mut broker.most_timers, positive::<usize>(text))
    }),
    ("transactionTimeOut", |broker, text| {
        assign(&mut broker.transaction_timeout, millis(text))
    }),
    ("transactionCheckInterval", |broker, text| {
        assign(&mut broker.transaction_check_interval, millis(text))
    }),
    ("transactionCheckMax", |broker, text| {
        assign(&mut broker.most_transaction_checks, positive::<u32>(text))
    }),
    ("maxOpenTransactions", |broker, text| {
        assign(&mut broker.most_open_transactions, positive::<usize>(text))
    }),
    ("namesrvAddr", |broker, text| {
        assign(&mut broker.cluster.name_servers, servers(text, 9876))
    }),
    ("registerNameServerPeriod", |broker, text| {
        assign(&mut broker.cluster.register_period, millis(text))
    }),
    ("brokerId", |broker, text| {
        assign(&mut broker.cluster.broker_id, non_negative::<u64>(text))
    }),
    ("brokerRole", |broker, text| {
        assign(&mut broker.cluster.role, role(text))
    }),
    ("haListenPort", |broker, text| {
        assign(&mut broker.cluster.ha_port, port(text))
    }),
    ("brokerIP2", |broker, text| {
        assign(&mut broker.cluster.ha_host, host(text))
    }),
    ("haMasterAddress", |broker, text| {
        assign(&mut broker.cluster.ha_master, server(text, 10912))
    }),
    ("haAllowedAddresses", |broker, text| {
        assign(&mut broker.cluster.allowed, ip_addresses(text))
    }),
    ("slaveCopyPeriod", |broker, text| {
        assign(&mut broker.cluster.copy_period, millis(text))
    }),
    ("minInSyncReplicas", |broker, text| {
        set_replication(broker, Replication::min_in_sync, positive(text))
    }),
    ("slaveTimeout", |broker, text| {
        set_replication(broker, Replication::ack_timeout, millis(text))
    }),
    ("haMaxTimeSlaveNotCatchup", |broker, text| {
        set_replication(broker, Replication::max_lag, millis(text))
    }),
    ("haSendHeartbeatInterval", |broker, text| {
        set_replication(broker, Replication::heartbeat_interval, millis(text))
    }),
    ("haHousekeepingInterval", |broker, text| {
        set_replication(broker, Replication::silence_timeout, millis(text))
    }),
    ("haResyncOnGap", |broker, text| {
        set_replication(broker, Replication::resync, boolean(text))
    }),
    ("enableControllerMode", |broker, text| {
        assign(&mut broker.cluster.has_controller, boolean(text))
    }),
    ("controllerAddr", |broker, text| {
        assign(&mut broker.cluster.controllers, servers(text, 9878))
    }),
    ("allAckInSyncStateSet", |broker, text| {
        assign(&mut broker.cluster.waits_for_all, boolean(text))
    }),
    ("brokerHeartbeatInterval", |broker, text| {
        assign(&mut broker.cluster.heartbeat_interval, millis(text))
    }),
    ("controllerHeartBeatTimeoutMills", |broker, text| {
        assign(&mut broker.cluster.heartbeat_timeout, millis(text))
    }),
    ("syncBrokerMetadataPeriod", |broker, text| {
        assign(&mut broker.cluster.poll_period, millis(text))
    }),
    ("brokerElectionPriority", |broker, text| {
        assign(&mut broker.cluster.election_priority, non_negative::<i32>(text))
    }),
]);

/// The periods that the broker's settings may have: 1 ms to 10 years.
const PERIOD_RANGE: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3653 * 24 * 3600);

impl MoreSettings for BrokerSettings {
    fn names(&self) -> Vec<&'static str> {
        SETTINGS.names().collect()
    }

    fn set(&mut self, key: &str, value: &str) -> Option<Result<(), String>> {
        let (name, setter) = SETTINGS.find(key)?;
        Some(setter(self, value).map_err(|reason| format!("setting {name}: {reason}")))
    }
}

/// Two settings ask for access keys. If either is true, a `false` in the other does not undo it.
fn set_wants_keys(broker: &mut BrokerSettings, text: &str) -> Result<(), String> {
    broker.wants_keys |= boolean(text)?;
    Ok(())
}

/// Passes a parsed value to one of the builder methods of [`Replication`].
fn set_replication<V>(
    broker: &mut BrokerSettings,
    method: fn(Replication, V) -> Replication,
    parsed: Result<V, String>,
) -> Result<(), String> {
    broker.cluster.replication = method(broker.cluster.replication.clone(), parsed?);
    Ok(())
}

/// Parses a number from 1 up to the limit of Java's `int`.
fn positive<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    integer(text, 1..=i32::MAX.into())
}

/// Parses a number from 0 up to the limit of Java's `int`.
fn non_negative<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    integer(text, 0..=i32::MAX.into())
}

fn role(text: &str) -> Result<FixedRole, String> {
    match text.to_ascii_uppercase().as_str() {
        "ASYNC_MASTER" => Ok(FixedRole::AsyncMaster),
        "SYNC_MASTER" => Ok(FixedRole::SyncMaster),
        "SLAVE" => Ok(FixedRole::Replica),
        _ => Err(invalid_value(text, "ASYNC_MASTER, SYNC_MASTER or SLAVE")),
    }
}

fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',', ' ']).filter(|item| !item.is_empty())
}

/// Checks `HOST` or `HOST:PORT`, and returns it as it was written.
fn host(text: &str) -> Result<String, String> {
    server(text, 0)?;
    Ok(text.to_owned())
}

/// Parses `HOST` or `HOST:PORT`, and returns it with a port.
fn server(text: &str, default_port: u16) -> Result<String, String> {
    with_port(text, default_port).map_err(|_| invalid_value(text, "HOST:PORT"))
}

fn servers(text: &str, default_port: u16) -> Result<Vec<String>, String> {
    let servers: Result<_, _> = list_items(text).map(|item| server(item, default_port)).collect();
    servers.map_err(|_| invalid_value(text, "a list of HOST:PORT, with ; between"))
}

fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| invalid_value(text, "a port"))
}

fn ip_address(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| invalid_value(text, "an IP address"))
}

fn ip_addresses(text: &str) -> Result<Vec<IpAddr>, String> {
    let addresses: Result<_, _> = list_items(text).map(str::parse).collect();
    addresses.map_err(|_| invalid_value(text, "an IP address"))
}

/// Parses the name of a cluster or a broker. Most punctuation is refused, because the Go client splits routes at it.
fn name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.|%@".contains(c));
    if !is_plain || !(1..=127).contains(&text.len()) {
        return Err(invalid_value(
            text,
            "a name of up to 127 letters, digits and - _ . | % @",
        ));
    }
    Ok(text.to_owned())
}

/// Parses a period. A number without a unit is milliseconds.
fn millis(text: &str) -> Result<Duration, String> {
    period(text, Duration::from_millis(1))
        .ok_or_else(|| invalid_value(text, "a period of 1 ms to 10 years, such as 500 (ms) or 2s"))
}

/// Parses a period. A number without a unit is seconds.
fn seconds(text: &str) -> Result<Duration, String> {
    period(text, Duration::from_secs(1))
        .ok_or_else(|| invalid_value(text, "a period of 1 ms to 10 years, such as 90 (seconds) or 2h"))
}

/// Takes the forms that the store's settings take, and also those of the command's flags, such as `1h30m`.
fn period(text: &str, default_unit: Duration) -> Option<Duration> {
    // `parse_age` would drop a minus sign.
    if text.starts_with('-') {
        return None;
    }
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let period = period_in(unsigned, default_unit).or_else(|| time::parse_age(text).ok())?;
    PERIOD_RANGE.contains(&period).then_some(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_take_the_forms_of_both_parsers_within_their_range() {
        for (text, secs) in [
            ("90", 90),
            ("+90", 90),
            ("2000ms", 2),
            ("2d", 172_800),
            ("1h30m", 5400),
            ("PT1M", 60),
        ] {
            assert_eq!(seconds(text), Ok(Duration::from_secs(secs)), "{text}");
        }
        for text in ["0", "-5", "-5s", "500us", "3654d", "soon"] {
            assert!(millis(text).is_err(), "{text}");
        }
    }
}
