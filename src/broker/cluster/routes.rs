//! Looking a topic up in the NameServers, and asking its brokers where they serve gRPC.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::timeout;

use super::role::{Cluster, MASTER_ID};
use super::{Links, REQUEST_TIMEOUT};
use crate::broker::core::admin::MAX_QUEUES;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::names::TEMPLATE_TOPIC;
use crate::broker::core::recall::{RecallHandle, cannot_recall};
use crate::broker::core::topics::TopicInfo;
use crate::broker::net::routes::{BrokerRoute, ClusterRoutes};
use crate::broker::remoting::GRPC_ADDRESS;
use crate::broker::remoting::client::Client;
use crate::broker::remoting::wire::Frame;
use crate::broker::remoting::wire::codes::{request, response};
use crate::cli_support::parse_loose_json;

/// A client waits 3 seconds for its route, within which a second server must be tried.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// A broker is asked again for its gRPC address after this time.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopicRouteData {
    broker_datas: Vec<BrokerData>,
    queue_datas: Vec<QueueData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    broker_name: String,
    /// By broker id.
    broker_addrs: HashMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u8,
}

impl TopicRouteData {
    fn masters(self) -> Vec<BrokerRoute> {
        let to_route = |queues: QueueData| {
            let broker = self
                .broker_datas
                .iter()
                .find(|broker| broker.broker_name == queues.broker_name)?;
            let mut topic = TopicInfo::new(queues.read_queue_nums.min(MAX_QUEUES), queues.perm);
            topic.write_queues = queues.write_queue_nums.min(MAX_QUEUES);
            Some(BrokerRoute {
                address: broker.broker_addrs.get(&MASTER_ID.to_string())?.clone(),
                broker_name: queues.broker_name,
                topic,
            })
        };
        let mut masters: Vec<BrokerRoute> = self.queue_datas.into_iter().filter_map(to_route).collect();
        masters.sort_by(|one, other| one.broker_name.cmp(&other.broker_name));
        masters
    }
}

#[derive(Clone)]
struct KnownAddress {
    grpc_address: Option<String>,
    asked_at: Instant,
}

pub struct NameServerRoutes {
    cluster: Arc<Cluster>,
    links: Links,
    name_servers: Vec<tokio::sync::Mutex<Client>>,
    /// The index of the NameServer that has answered last.
    preferred: AtomicUsize,
    /// By the broker's Remoting address.
    grpc_addresses: Mutex<HashMap<String, KnownAddress>>,
}

impl NameServerRoutes {
    /// Returns `None` if the broker has no NameServer.
    pub fn new(cluster: &Arc<Cluster>, links: &Links) -> Option<Self> {
        let addresses = &cluster.settings.name_servers;
        let clients = addresses
            .iter()
            .map(|address| cluster.client(address, LOOKUP_TIMEOUT).into());
        (!addresses.is_empty()).then(|| Self {
            cluster: cluster.clone(),
            links: links.clone(),
            name_servers: clients.collect(),
            preferred: AtomicUsize::new(0),
            grpc_addresses: Mutex::default(),
        })
    }

    async fn find_masters(&self, topic: &str) -> Result<Vec<BrokerRoute>> {
        self.links.topics.check_name(topic)?;
        let masters = match self.look_up(topic).await? {
            Some(route) => route.masters(),
            None => self.masters_that_would_create(topic).await?,
        };
        if masters.is_empty() {
            return Err(BrokerError::failed(format!(
                "no broker of topic {topic:?} has a master now"
            )));
        }
        Ok(masters)
    }

    async fn masters_that_would_create(&self, topic: &str) -> Result<Vec<BrokerRoute>> {
        let new_topic = self.links.topics.route(topic)?;
        let Some(template) = self.look_up(TEMPLATE_TOPIC).await? else {
            return Err(BrokerError::unknown_topic(
                topic,
                Some("no broker that the NameServers know creates topics"),
            ));
        };
        let mut masters = template.masters();
        for master in &mut masters {
            master.topic.read_queues = new_topic.read_queues;
            master.topic.write_queues = new_topic.write_queues;
        }
        Ok(masters)
    }

    /// `None` if the NameServer that answers does not know the topic.
    async fn look_up(&self, topic: &str) -> Result<Option<TopicRouteData>> {
        let question = Frame::new(request::GET_ROUTEINFO_BY_TOPIC).with("topic", topic);
        let first = self.preferred.load(Relaxed);
        let mut failure = String::new();
        for index in (first..self.name_servers.len()).chain(0..first) {
            match ask_for_route(&self.name_servers[index], &question).await {
                Ok(route) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(route);
                }
                Err(error) => failure = format!("{error:#}"),
            }
        }
        Err(BrokerError::failed(format!("no NameServer gives a route: {failure}")))
    }

    /// A broker that does not answer keeps the address that it had, so that a short fault changes no route.
    async fn find_grpc_address(&self, address: &str) -> Option<String> {
        let known = self.grpc_addresses.lock().get(address).cloned();
        if let Some(known) = known
            .as_ref()
            .filter(|known| known.asked_at.elapsed() < ADDRESS_LIFETIME)
        {
            return known.grpc_address.clone();
        }
        let question = Frame::new(request::GET_ROUTEINFO_BY_TOPIC)
            .with("topic", TEMPLATE_TOPIC)
            .with(GRPC_ADDRESS, true);
        let grpc_address = match self.cluster.client(address, LOOKUP_TIMEOUT).ask(&question).await {
            // Apache's broker has no such request, and so no gRPC.
            Ok(reply) if matches!(reply.code, response::SUCCESS | response::REQUEST_CODE_NOT_SUPPORTED) => reply
                .field(GRPC_ADDRESS)
                .filter(|text| !text.is_empty())
                .map(str::to_owned),
            _ => known?.grpc_address,
        };
        let answer = KnownAddress {
            grpc_address: grpc_address.clone(),
            asked_at: Instant::now(),
        };
        self.grpc_addresses.lock().insert(address.to_owned(), answer);
        grpc_address
    }

    async fn pass_recall_on(&self, handle: &RecallHandle) -> Result<()> {
        let masters = self.find_masters(&handle.topic).await?;
        let Some(master) = masters.iter().find(|master| master.broker_name == handle.broker_name) else {
            return Err(cannot_recall("its broker has no master now"));
        };
        let recall = Frame::new(request::RECALL_MESSAGE)
            .with("topic", &handle.topic)
            .with("recallHandle", handle.encode());
        let mut client = self.cluster.client(&master.address, REQUEST_TIMEOUT);
        let reply = client.ask(&self.links.signed(recall)).await;
        let reply = reply.map_err(|error| BrokerError::failed(format!("{error:#}")))?;
        match reply.code {
            response::SUCCESS => Ok(()),
            response::ILLEGAL_OPERATION => Err(BrokerError::invalid_request(reply.remark)),
            _ => Err(BrokerError::failed(reply.remark)),
        }
    }
}

async fn ask_for_route(
    name_server: &tokio::sync::Mutex<Client>,
    question: &Frame,
) -> anyhow::Result<Option<TopicRouteData>> {
    let mut name_server = timeout(LOOKUP_TIMEOUT, name_server.lock()).await?;
    let reply = match name_server.ask(question).await {
        // The connection may only have been closed while it was idle.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some() => name_server.ask(question).await?,
        reply => reply?,
    };
    if reply.code == response::TOPIC_NOT_EXIST {
        return Ok(None);
    }
    let body = name_server.check(reply)?.body;
    let route = parse_loose_json(&body).map_err(anyhow::Error::msg)?;
    Ok(Some(serde_json::from_value(route)?))
}

impl ClusterRoutes for NameServerRoutes {
    fn masters<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Vec<BrokerRoute>>> {
        Box::pin(self.find_masters(topic))
    }

    fn grpc_address<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(self.find_grpc_address(address))
    }

    fn recall<'a>(&'a self, handle: &'a RecallHandle) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.pass_recall_on(handle))
    }
}
