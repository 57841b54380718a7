//! The broker's own settings, under the names that `broker.conf` gives them.

use std::path::PathBuf;

use super::BrokerConfig;
use super::values::{
    client_auth, host, host_names, ip_address, ip_addresses, memory_size, millis, name, non_negative, port, positive,
    request_mode, role, seconds, server, servers, tls_mode,
};
use crate::Replication;
use crate::broker::core::admin::MAX_QUEUES;
use crate::broker::core::error::{BrokerError, Result};
use crate::cli_support::{Setter, Table, assign, boolean, integer, size};
use crate::{Config, Message};

const DEFAULT_NAME_SERVER_PORT: u16 = 9876;
const DEFAULT_CONTROLLER_PORT: u16 = 9878;
const DEFAULT_HA_PORT: u16 = 10912;

const SETTINGS: Table<Setter<BrokerConfig>> = Table(&[
    ("brokerClusterName", |config, text| {
        assign(&mut config.names.cluster, name(text))
    }),
    ("brokerName", |config, text| {
        assign(&mut config.names.broker, name(text))
    }),
    ("regionId", |config, text| assign(&mut config.names.region, name(text))),
    ("brokerPermission", |config, text| {
        assign(&mut config.core.permission, integer::<u8>(text, 0..=7))
    }),
    ("traceOn", |config, text| {
        assign(&mut config.core.allows_traces, boolean(text))
    }),
    ("traceTopicEnable", |config, text| {
        assign(&mut config.trace_topic.is_created, boolean(text))
    }),
    ("msgTraceTopicName", |config, text| {
        let checked = Config::default().check_message(&Message::new(text, ""));
        checked.map_err(|error| error.to_string())?;
        assign(&mut config.trace_topic.name, name(text))
    }),
    ("rejectTransactionMessage", |config, text| {
        assign(&mut config.core.transactions.are_refused, boolean(text))
    }),
    ("maxMetricSeries", |config, text| {
        assign(&mut config.net.max_metric_series, non_negative::<usize>(text))
    }),
    ("bindAddress", |config, text| {
        assign(&mut config.listen.bind_address, ip_address(text))
    }),
    ("listenPort", |config, text| assign(&mut config.listen.port, port(text))),
    ("brokerIP1", |config, text| {
        assign(&mut config.listen.advertise, Ok(text.to_owned()))
    }),
    ("grpcAdvertise", |config, text| {
        assign(&mut config.listen.grpc_advertise, host(text))
    }),
    ("tls.server.mode", |config, text| {
        assign(&mut config.tls.mode, tls_mode(text))
    }),
    ("tls.server.certPath", |config, text| {
        set_path(&mut config.tls.server.certificate, text)
    }),
    ("tls.server.keyPath", |config, text| {
        set_path(&mut config.tls.server.key, text)
    }),
    ("tls.server.trustCertPath", |config, text| {
        set_path(&mut config.tls.server.authorities, text)
    }),
    ("tls.server.need.client.auth", |config, text| {
        assign(&mut config.tls.client_auth, client_auth(text))
    }),
    ("useTLS", |config, text| {
        assign(&mut config.tls.dials_with_tls, boolean(text))
    }),
    ("tls.client.certPath", |config, text| {
        set_path(&mut config.tls.client.certificate, text)
    }),
    ("tls.client.keyPath", |config, text| {
        set_path(&mut config.tls.client.key, text)
    }),
    ("tls.client.trustCertPath", |config, text| {
        set_path(&mut config.tls.client.authorities, text)
    }),
    ("defaultMessageRequestMode", |config, text| {
        assign(&mut config.core.default_request_mode, request_mode(text))
    }),
    ("consoleHostNames", |config, text| {
        assign(&mut config.listen.console_host_names, host_names(text))
    }),
    ("authorizationEnabled", |config, text| {
        assign(&mut config.access.keys.need_rules, boolean(text))
    }),
    ("aclEnable", set_needs_keys),
    ("authenticationEnabled", set_needs_keys),
    ("autoCreateTopicEnable", |config, text| {
        assign(&mut config.core.creation.creates_topics, boolean(text))
    }),
    ("autoCreateSubscriptionGroup", |config, text| {
        assign(&mut config.core.creation.creates_groups, boolean(text))
    }),
    ("defaultTopicQueueNums", |config, text| {
        let creation = &mut config.core.creation;
        creation.default_queues = integer(text, 1..=MAX_QUEUES.into())?;
        creation.max_asked_queues = creation.default_queues;
        Ok(())
    }),
    ("maxAutoCreated", |config, text| {
        assign(&mut config.core.creation.max_count, positive::<usize>(text))
    }),
    ("brokerThreads", |config, text| {
        assign(&mut config.memory.threads, integer::<usize>(text, 1..=255))
    }),
    ("maxConnections", |config, text| {
        assign(&mut config.net.max_connections, positive::<usize>(text))
    }),
    ("maxHeldPulls", |config, text| {
        assign(&mut config.net.max_held_pulls, positive::<usize>(text))
    }),
    ("maxBytesInFlight", |config, text| {
        assign(&mut config.memory.max_bytes_in_flight, size::<usize>(text))
    }),
    ("maxBrokerMemory", |config, text| {
        assign(&mut config.memory.max_total, memory_size(text))
    }),
    ("stalledClientTimeout", |config, text| {
        assign(&mut config.net.stall_timeout, millis(text))
    }),
    ("serverChannelMaxIdleTimeSeconds", |config, text| {
        assign(&mut config.net.idle_timeout, seconds(text))
    }),
    ("timerMaxDelaySec", |config, text| {
        assign(&mut config.core.timers.max_delay, seconds(text))
    }),
    ("maxPendingTimers", |config, text| {
        assign(&mut config.core.timers.max_pending, positive::<usize>(text))
    }),
    ("transactionTimeOut", |config, text| {
        assign(&mut config.core.transactions.timeout, millis(text))
    }),
    ("transactionCheckInterval", |config, text| {
        assign(&mut config.core.transactions.check_interval, millis(text))
    }),
    ("transactionCheckMax", |config, text| {
        assign(&mut config.core.transactions.max_checks, positive::<u32>(text))
    }),
    ("maxOpenTransactions", |config, text| {
        assign(&mut config.core.transactions.max_open, positive::<usize>(text))
    }),
    ("namesrvAddr", |config, text| {
        assign(
            &mut config.cluster.name_servers,
            servers(text, DEFAULT_NAME_SERVER_PORT),
        )
    }),
    ("registerNameServerPeriod", |config, text| {
        assign(&mut config.cluster.register_period, millis(text))
    }),
    ("brokerId", |config, text| {
        let id: i64 = integer(text, -1..=i32::MAX.into())?;
        config.cluster.broker_id = id.try_into().ok();
        Ok(())
    }),
    ("brokerRole", |config, text| {
        assign(&mut config.cluster.role, role(text))
    }),
    ("haListenPort", |config, text| {
        assign(&mut config.cluster.ha_port, port(text))
    }),
    ("brokerIP2", |config, text| {
        assign(&mut config.cluster.ha_host, host(text))
    }),
    ("haMasterAddress", |config, text| {
        assign(&mut config.cluster.ha_master, server(text, DEFAULT_HA_PORT))
    }),
    ("haAllowedAddresses", |config, text| {
        assign(&mut config.cluster.allowed, ip_addresses(text))
    }),
    ("slaveCopyPeriod", |config, text| {
        assign(&mut config.cluster.copy_period, millis(text))
    }),
    ("minInSyncReplicas", |config, text| {
        assign(&mut config.cluster.min_in_sync, positive::<usize>(text))
    }),
    ("inSyncReplicas", |config, text| {
        assign(&mut config.cluster.required_copies, positive::<usize>(text))
    }),
    ("enableAutoInSyncReplicas", |config, text| {
        assign(&mut config.cluster.may_have_fewer_copies, boolean(text))
    }),
    ("asyncLearner", |config, text| {
        assign(&mut config.cluster.is_learner, boolean(text))
    }),
    ("storePathBrokerIdentity", |config, text| {
        set_path(&mut config.cluster.id_file, text)
    }),
    ("slaveTimeout", |config, text| {
        set_replication(config, Replication::ack_timeout, millis(text))
    }),
    ("haMaxTimeSlaveNotCatchup", |config, text| {
        set_replication(config, Replication::max_lag, millis(text))
    }),
    ("haSendHeartbeatInterval", |config, text| {
        set_replication(config, Replication::heartbeat_interval, millis(text))
    }),
    ("haHousekeepingInterval", |config, text| {
        set_replication(config, Replication::silence_timeout, millis(text))
    }),
    ("haResyncOnGap", |config, text| {
        set_replication(config, Replication::resync, boolean(text))
    }),
    ("enableControllerMode", |config, text| {
        assign(&mut config.cluster.has_controller, boolean(text))
    }),
    ("controllerAddr", |config, text| {
        assign(&mut config.cluster.controllers, servers(text, DEFAULT_CONTROLLER_PORT))
    }),
    ("allAckInSyncStateSet", |config, text| {
        assign(&mut config.cluster.waits_for_all, boolean(text))
    }),
    ("brokerHeartbeatInterval", |config, text| {
        assign(&mut config.cluster.heartbeat_interval, millis(text))
    }),
    ("controllerHeartBeatTimeoutMills", |config, text| {
        assign(&mut config.cluster.heartbeat_timeout, millis(text))
    }),
    ("syncBrokerMetadataPeriod", |config, text| {
        assign(&mut config.cluster.poll_period, millis(text))
    }),
    ("brokerElectionPriority", |config, text| {
        assign(&mut config.cluster.election_priority, non_negative::<i32>(text))
    }),
]);

impl BrokerConfig {
    /// Sets one setting of the broker or of its store under its `broker.conf` name, in any letter case.
    /// As [`Config::set`](crate::Config::set) does, it returns advice if the setting is taken with a reservation.
    ///
    /// `bindAddress` and `listenPort` only choose the [address](BrokerConfig::listen_address): the broker listens
    /// once [`BrokerConfig::listen`] is called.
    ///
    /// # Errors
    /// [`BrokerError::InvalidConfig`] for a bad value of one of the broker's settings, and otherwise as for the store's.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        let Some((name, setter)) = SETTINGS.find(key.trim()) else {
            let advice = self.store.set(key, value)?;
            return Ok(advice.map(|advice| advice.to_string()));
        };
        match setter(self, value.trim()) {
            Ok(()) => {
                self.given_names.insert(name);
                Ok(None)
            }
            Err(reason) => Err(BrokerError::invalid_config(format!("setting {name}: {reason}"))),
        }
    }

    /// The names of the broker's own settings. [`Config::setting_names`](crate::Config::setting_names) has the store's.
    pub fn setting_names() -> impl Iterator<Item = &'static str> {
        SETTINGS.names()
    }
}

/// An empty text names no file.
fn set_path(path: &mut Option<PathBuf>, text: &str) -> Result<(), String> {
    *path = (!text.is_empty()).then(|| text.into());
    Ok(())
}

/// Two settings ask for access keys. If either is true, a `false` in the other does not undo it.
fn set_needs_keys(config: &mut BrokerConfig, text: &str) -> Result<(), String> {
    config.access.needs_keys |= boolean(text)?;
    Ok(())
}

/// Passes a parsed value to one of the builder methods of [`Replication`].
fn set_replication<V>(
    config: &mut BrokerConfig,
    method: fn(Replication, V) -> Replication,
    parsed: Result<V, String>,
) -> Result<(), String> {
    config.cluster.replication = method(config.cluster.replication.clone(), parsed?);
    Ok(())
}
