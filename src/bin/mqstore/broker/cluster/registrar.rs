//! Telling one NameServer of this broker and its topics. The open connection shows that it is alive.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, Standing, Trouble, blocking, follow, named};
use crate::broker::Broker;
use crate::broker::catalog::{TOPIC_TABLE, Topic};
use crate::broker::client::Client;
use crate::broker::identity::with_port;
use crate::broker::wire::Frame;
use crate::broker::wire::codes::request;

/// The pause doubles from the first to the second while it fails, or a replica has found no master.
const RETRY_PERIODS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// Topics that are created together are registered together.
const GATHERING: Duration = Duration::from_millis(10);

pub async fn run(broker: Arc<Broker>, address: String) {
    let mut client = Client::new(&address, PATIENCE);
    tokio::select! {
        () = keep_registered(&broker, &mut client) => {}
        () = broker.stopped() => {}
    }
    if let Some(id) = broker.cluster.standing().route_id {
        _ = timeout(
            PATIENCE / 3,
            client.ask(&about(&broker, request::UNREGISTER_BROKER, id)),
        )
        .await;
    }
}

async fn keep_registered(broker: &Arc<Broker>, client: &mut Client) {
    let (mut standings, mut topics) = (broker.cluster.standing.subscribe(), broker.catalog.version.subscribe());
    let (mut trouble, mut retry) = (Trouble::default(), RETRY_PERIODS.0);
    let task = format!("registering with {}", client.address);
    loop {
        let (standing, version) = (standings.borrow_and_update().clone(), *topics.borrow_and_update());
        let is_settled = trouble.note(&task, register(broker, client, &standing, version).await) == Some(true);
        retry = if is_settled {
            RETRY_PERIODS.0
        } else {
            RETRY_PERIODS.1.min(retry * 2)
        };
        tokio::select! {
            _ = standings.changed() => retry = RETRY_PERIODS.0,
            _ = topics.changed() => sleep(GATHERING).await,
            () = sleep(if is_settled { broker.settings.cluster.register_period } else { retry }) => {}
            // A NameServer that restarts has forgotten us.
            () = client.closed() => {}
        }
    }
}

fn about(broker: &Broker, code: i32, id: u64) -> Frame {
    named(broker, code)
        .with("brokerId", id)
        .with("brokerAddr", broker.identity.address().text)
}

/// Returns false if it should soon be done again.
async fn register(broker: &Arc<Broker>, client: &mut Client, standing: &Standing, version: u64) -> Result<bool> {
    let Some(id) = standing.route_id else { return Ok(true) };
    let mut topics = blocking(broker, |broker| Ok(broker.catalog.topics_json()?[TOPIC_TABLE].take())).await?;
    // Tools find brokers by these, and a NameServer refuses a first list of just one topic.
    for name in [
        &broker.settings.cluster_name,
        &broker.settings.broker_name,
        "SELF_TEST_TOPIC",
    ] {
        if topics.get(name).is_none() {
            topics[name] = Topic {
                read_queues: 1,
                write_queues: 1,
                permission: 0,
                exists: true,
            }
            .to_json(name);
        }
    }
    // A NameServer believes the master with the highest stateVersion.
    let version = json!({"counter": version, "timestamp": broker.started, "stateVersion": standing.epoch});
    let body =
        json!({"filterServerList": [], "topicConfigSerializeWrapper": {"dataVersion": version, TOPIC_TABLE: topics}});
    let own = broker.identity.address().text;
    let ha_host = broker
        .settings
        .cluster
        .ha_host
        .as_deref()
        .or(own.rsplit_once(':').map(|(host, _)| host))
        .unwrap_or_default();
    let ha_address = with_port(ha_host, broker.cluster.ha_address().map_or(0, |address| address.port()))?;
    let frame = about(broker, request::REGISTER_BROKER, id)
        .with("haServerAddr", ha_address)
        .with("compressed", false);
    let reply = client.ask_ok(&frame.with("bodyCrc32", 0).json(&body)).await?;
    if id == 0 {
        return Ok(true);
    }
    let found = reply.field("masterAddr").zip(
        broker
            .settings
            .cluster
            .ha_master
            .as_deref()
            .or(reply.field("haServerAddr")),
    );
    let Some((master, ha_address)) = found.map(|(master, ha)| (master.to_owned(), ha.to_owned())) else {
        return Ok(false);
    };
    blocking(broker, move |broker| {
        follow(broker, Some(&master), &ha_address)?;
        Ok(matches!(
            broker.store.role(),
            mqstore::Role::Replica { is_following: true, .. }
        ))
    })
    .await
}
