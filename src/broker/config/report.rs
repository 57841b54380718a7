//! The values of the settings, as RocketMQ's tools show them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::BrokerConfig;
use super::cluster::FixedRole;
use crate::cli_support::{Table, configured_retention};
use crate::{FlushMode, Status};

pub const RETENTION: &str = "fileReservedTime";

type Getter<T> = fn(&T) -> String;

const BROKER_VALUES: Table<Getter<BrokerConfig>> = Table(&[
    ("brokerClusterName", |config| config.names.cluster.clone()),
    ("brokerName", |config| config.names.broker.clone()),
    ("regionId", |config| config.names.region.clone()),
    ("bindAddress", |config| config.listen.bind_address.to_string()),
    ("listenPort", |config| config.listen.port.to_string()),
    ("namesrvAddr", |config| config.cluster.name_servers.join(";")),
    ("brokerPermission", |config| config.core.permission.to_string()),
    ("authenticationEnabled", |config| {
        config.access.needs_signatures().to_string()
    }),
    ("autoCreateTopicEnable", |config| {
        config.core.creation.creates_topics.to_string()
    }),
    ("autoCreateSubscriptionGroup", |config| {
        config.core.creation.creates_groups.to_string()
    }),
    ("defaultTopicQueueNums", |config| {
        config.core.creation.default_queues.to_string()
    }),
    ("maxAutoCreated", |config| config.core.creation.max_count.to_string()),
    ("traceOn", |config| config.core.allows_traces.to_string()),
    ("traceTopicEnable", |config| config.trace_topic.is_created.to_string()),
    ("msgTraceTopicName", |config| config.trace_topic.name.clone()),
    ("brokerThreads", |config| config.net.threads.to_string()),
    ("maxConnections", |config| config.net.max_connections.to_string()),
    ("maxHeldPulls", |config| config.net.max_held_pulls.to_string()),
    ("maxBytesInFlight", |config| config.net.memory.in_flight.to_string()),
    ("timerMaxDelaySec", |config| {
        config.core.timers.max_delay.as_secs_f64().to_string()
    }),
    ("maxPendingTimers", |config| config.core.timers.max_pending.to_string()),
    ("rejectTransactionMessage", |config| {
        config.core.transactions.are_refused.to_string()
    }),
    ("transactionTimeOut", |config| {
        config.core.transactions.timeout.as_millis().to_string()
    }),
    ("transactionCheckInterval", |config| {
        config.core.transactions.check_interval.as_millis().to_string()
    }),
    ("transactionCheckMax", |config| {
        config.core.transactions.max_checks.to_string()
    }),
    ("maxOpenTransactions", |config| {
        config.core.transactions.max_open.to_string()
    }),
    ("enableControllerMode", |config| {
        config.cluster.has_controller.to_string()
    }),
    ("controllerAddr", |config| config.cluster.controllers.join(";")),
    ("allAckInSyncStateSet", |config| {
        config.cluster.waits_for_replicas().to_string()
    }),
    ("minInSyncReplicas", |config| {
        config.cluster.min_in_sync_set_len().to_string()
    }),
    ("asyncLearner", |config| config.cluster.is_learner.to_string()),
]);

const STORE_VALUES: Table<Getter<Status>> = Table(&[
    ("flushDiskType", |status| match status.flush_mode {
        FlushMode::Sync => "SYNC_FLUSH".to_owned(),
        _ => "ASYNC_FLUSH".to_owned(),
    }),
    ("transientStorePoolEnable", |status| {
        (status.flush_mode == FlushMode::Pool).to_string()
    }),
    ("mappedFileSizeCommitLog", |status| status.log_file_size.to_string()),
    ("mappedFileSizeConsumeQueue", |status| {
        status.queue_file_size.to_string()
    }),
    ("maxMessageSize", |status| status.max_message_size.to_string()),
    ("maxMappedBytes", |status| status.max_mapped_size.to_string()),
    (RETENTION, |status| retention_text(status.retention)),
    ("messageDelayLevel", |status| {
        let levels = status
            .delay_levels
            .iter()
            .map(|level| format!("{}s", level.as_secs_f64()));
        levels.collect::<Vec<_>>().join(" ")
    }),
]);

/// In hours, as RocketMQ has it, unless that would take a fraction.
fn retention_text(retention: Option<Duration>) -> String {
    match retention {
        Some(period) if period.as_millis() % 3_600_000 == 0 => (period.as_secs() / 3600).to_string(),
        Some(period) if period.subsec_nanos() == 0 => format!("{}s", period.as_secs()),
        Some(period) => format!("{}ms", period.as_millis()),
        None => "forever".to_owned(),
    }
}

impl BrokerConfig {
    /// The value of the retention or of one of the broker's own settings, if it is among those that are reported.
    pub(super) fn value_of(&self, name: &str) -> Option<String> {
        if name == RETENTION {
            return Some(retention_text(configured_retention(&self.store).0));
        }
        BROKER_VALUES.find(name).map(|(_, value_of)| value_of(self))
    }

    /// The main settings of the broker and of its store. `route_id` is the broker's id now, if it has a role.
    pub(super) fn report(&self, store: &Status, route_id: Option<u64>) -> BTreeMap<&'static str, String> {
        let mut values = BTreeMap::new();
        values.extend(BROKER_VALUES.0.iter().map(|(name, value_of)| (*name, value_of(self))));
        values.extend(STORE_VALUES.0.iter().map(|(name, value_of)| (*name, value_of(store))));
        let role = match route_id {
            Some(0) if self.cluster.waits_for_replicas() => FixedRole::SyncMaster,
            Some(0) => FixedRole::AsyncMaster,
            _ => FixedRole::Replica,
        };
        values.insert("brokerRole", role.name().to_owned());
        values.insert("brokerId", route_id.map_or("-1".to_owned(), |id| id.to_string()));
        values
    }
}
