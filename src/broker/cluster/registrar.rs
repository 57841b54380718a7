//! Registering this broker and its topics with one NameServer. The open connection shows that the broker is alive.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::failure_log::FailureLog;
use super::role::{Cluster, MASTER_ID, Standing};
use super::{Links, REQUEST_TIMEOUT};
use crate::Role;
use crate::broker::core::names::{SELF_TEST_TOPIC, reply_topic};
use crate::broker::core::topics::{TOPIC_TABLE, TopicInfo};
use crate::broker::net::identity::with_port;
use crate::broker::remoting::client::Client;
use crate::broker::remoting::wire::codes::request;
use crate::broker::remoting::wire::{Frame, Request};
use crate::broker::supervisor::Supervisor;

/// The pause before the next registration doubles while registering fails, or a replica follows no master.
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(50);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Topics that are created within this time are registered together.
const TOPIC_GATHERING_TIME: Duration = Duration::from_millis(10);
const VERSION_CHECK_PERIOD: Duration = Duration::from_millis(200);
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(1);

struct Registrar {
    cluster: Arc<Cluster>,
    links: Links,
    name_server: Client,
    /// When this registrar started, in Unix milliseconds.
    started_at: i64,
    /// How often the topics have changed between two registrations, and the checksum of the last ones.
    change_count: u64,
    topics_checksum: u32,
}

/// Keeps the broker registered with the NameServer at `address`, and unregisters it when the broker stops.
pub async fn run(cluster: Arc<Cluster>, links: Links, supervisor: Arc<Supervisor>, address: String) {
    let mut registrar = Registrar {
        started_at: cluster.store.clock().now_ms(),
        change_count: 0,
        topics_checksum: 0,
        name_server: cluster.client(&address, REQUEST_TIMEOUT),
        cluster,
        links,
    };
    tokio::select! {
        () = registrar.keep_registered() => {}
        () = supervisor.stopped() => {}
    }
    registrar.unregister().await;
}

impl Registrar {
    async fn keep_registered(&mut self) {
        let mut standings = self.cluster.watch_standing();
        let mut route_changes = self.links.topics.route_changes.add_publisher();
        let mut failures = FailureLog::new(format!("registering with {}", self.name_server.address));
        let mut retry_pause = MIN_RETRY_PAUSE;
        loop {
            let standing = standings.borrow_and_update().clone();
            let route_change = *route_changes.latest.borrow_and_update();
            let metadata_version = self.cluster.store.metadata_version();
            let result = self.register(&standing).await;
            route_changes.published.send_replace(route_change);
            let is_settled = failures.note(result).unwrap_or(false);
            let pause = if is_settled {
                retry_pause = MIN_RETRY_PAUSE;
                self.cluster.settings.register_period
            } else {
                retry_pause = MAX_RETRY_PAUSE.min(retry_pause * 2);
                retry_pause
            };
            tokio::select! {
                _ = standings.changed() => retry_pause = MIN_RETRY_PAUSE,
                _ = route_changes.latest.changed() => sleep(TOPIC_GATHERING_TIME).await,
                () = sleep(pause) => {}
                () = metadata_change(&self.cluster, metadata_version) => {}
                // A NameServer that restarts has forgotten this broker.
                () = self.name_server.closed() => {}
            }
        }
    }

    /// Returns false if this broker is a replica that follows no master yet, and so should soon register again.
    async fn register(&mut self, standing: &Standing) -> Result<bool> {
        let Some(route_id) = standing.route_id else {
            return Ok(true);
        };
        let topics = self.topic_table().await?;
        let checksum = crc32fast::hash(topics.to_string().as_bytes());
        if std::mem::replace(&mut self.topics_checksum, checksum) != checksum {
            self.change_count += 1;
        }
        // A NameServer takes a broker's topics anew whenever this version has changed.
        // Of two masters, it believes the one with the higher `stateVersion`.
        let version =
            json!({"counter": self.change_count, "timestamp": self.started_at, "stateVersion": standing.epoch});
        let wrapper = json!({"dataVersion": version, TOPIC_TABLE: topics});
        let registration = self
            .request(request::REGISTER_BROKER, route_id)
            .with("haServerAddr", self.ha_server_address()?)
            .with("compressed", false)
            .with("bodyCrc32", 0)
            .json(&json!({"filterServerList": [], "topicConfigSerializeWrapper": wrapper}));
        let reply = self.name_server.ask_ok(&registration).await?;
        if route_id == MASTER_ID {
            return Ok(true);
        }
        self.follow_master_named_in(&reply).await
    }

    async fn topic_table(&self) -> Result<Value> {
        let topics = self.links.topics.clone();
        let mut exported = self.links.lanes.control.run(move || topics.export_all()).await?;
        let mut table = exported[TOPIC_TABLE].take();
        for row in table.as_object_mut().into_iter().flat_map(|rows| rows.values_mut()) {
            if let Some(permission) = row["perm"].as_u64() {
                row["perm"] = self.links.topics.route_permission(permission as u8).into();
            }
        }
        // Tools find brokers by these topics, and a NameServer refuses a first list of just one topic.
        let names = &self.cluster.info.names;
        for name in [&names.cluster, &names.broker, SELF_TEST_TOPIC] {
            if table.get(name).is_none() {
                table[name] = TopicInfo::new(1, 0).to_json(name);
            }
        }
        // The first reply creates this topic, and must find it first.
        let reply_topic = reply_topic(&names.cluster);
        if table.get(&reply_topic).is_none()
            && let Ok(route) = self.links.topics.route(&reply_topic)
        {
            table[&reply_topic] = route.to_json(&reply_topic);
        }
        Ok(table)
    }

    /// The address that replicas dial while this broker is the master.
    fn ha_server_address(&self) -> Result<String> {
        let own_host = self.cluster.info.address.rsplit_once(':').map(|(host, _port)| host);
        let host = self.cluster.settings.ha_host.as_deref().or(own_host);
        let port = self.cluster.ha_address().map_or(0, |address| address.port());
        Ok(with_port(host.unwrap_or_default(), port)?)
    }

    /// Returns whether the store is following a master.
    async fn follow_master_named_in(&self, reply: &Request<'_>) -> Result<bool> {
        let Some(master) = reply.field("masterAddr").map(str::to_owned) else {
            return Ok(false);
        };
        let configured = self.cluster.settings.ha_master.as_deref();
        let Some(ha_address) = configured.or(reply.field("haServerAddr")).map(str::to_owned) else {
            return Ok(false);
        };
        let cluster = self.cluster.clone();
        let follow = move || {
            cluster.follow(Some(&master), &ha_address)?;
            Ok(matches!(cluster.store.role(), Role::Replica { is_following: true, .. }))
        };
        self.links.lanes.control.run(follow).await
    }

    /// A failure is ignored, since a NameServer also drops a broker whose connection closes.
    async fn unregister(&mut self) {
        if let Some(route_id) = self.cluster.standing().route_id {
            let farewell = self.request(request::UNREGISTER_BROKER, route_id);
            _ = timeout(UNREGISTER_TIMEOUT, self.name_server.ask(&farewell)).await;
        }
    }

    fn request(&self, code: i32, route_id: u64) -> Frame {
        let info = &self.cluster.info;
        info.request(code)
            .with("brokerId", route_id)
            .with("brokerAddr", &info.address)
    }
}

/// Resolves once the store's topics or groups have changed without the broker: by the application, or by a master's log.
async fn metadata_change(cluster: &Cluster, known_version: u64) {
    while cluster.store.metadata_version() == known_version {
        sleep(VERSION_CHECK_PERIOD).await;
    }
}
