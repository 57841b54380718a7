//! Where a topic's queues are, and which of them a push consumer should ask.

use std::net::IpAddr;

use futures_util::future::join_all;
use prost::Message;

use super::context::{Call, Decoded};
use crate::broker::core::acl::Action;
use crate::broker::core::error::BrokerError;
use crate::broker::core::settings::{READ, WRITE};
use crate::broker::core::topics::{self, TopicInfo};
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{
    Address, AddressScheme, Assignment, Broker, Code, Endpoints, MessageQueue, MessageType, Permission,
    QueryAssignmentRequest, QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse, Resource, Status, name_of,
};
use crate::broker::grpc::transport::Response;
use crate::broker::net::identity::Endpoint;
use crate::broker::net::routes::{BrokerRoute, ClusterRoutes};

/// A route shows at most this many queues of each broker. The broker chooses a message's queue in any case, so they
/// only give the broker its weight.
const MAX_SHOWN_QUEUES: u32 = 64;
/// The most bytes in the endpoints and the topic of a request, which each queue of the route repeats.
const MAX_ECHOED_LEN: usize = 2048;
/// The id of the queue that stands for all of a broker's.
const ALL_QUEUES: i32 = -1;

/// A topic's queues on one master.
struct Master {
    broker: Broker,
    topic: TopicInfo,
}

pub async fn route(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<QueryRouteRequest>().await?;
    let topic = request.topic.unwrap_or_default();
    call.caller.authorize(Action::InspectTopic { topic: &topic.name })?;
    let mut message_queues = Vec::new();
    for master in masters(&call, &topic, request.endpoints).await? {
        let count = master
            .topic
            .read_queues
            .max(master.topic.write_queues)
            .min(MAX_SHOWN_QUEUES);
        message_queues.extend((0..count).map(|queue_id| master.queue(&topic, queue_id)));
    }
    let response = QueryRouteResponse {
        status: Some(Status::ok()),
        message_queues,
    };
    Ok(call.respond(response))
}

/// Any receive takes from all of its broker's queues. A FIFO consumer works off each assignment in order, so it gets
/// one for each queue.
pub async fn assignment(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<QueryAssignmentRequest>().await?;
    let group = name_of(&request.group);
    let topic = request.topic.unwrap_or_default();
    call.caller.authorize(Action::Pull {
        group,
        topic: &topic.name,
    })?;
    let is_fifo = call.core().pop.group_settings(group)?.fifo;
    let mut masters = masters(&call, &topic, request.endpoints).await?;
    masters.retain(|master| master.topic.permission & READ != 0);
    let mut queues = Vec::new();
    for master in masters {
        if is_fifo {
            let count = master.topic.read_queues.min(MAX_SHOWN_QUEUES);
            queues.extend((0..count).map(|queue_id| master.queue(&topic, queue_id)));
        } else {
            queues.push(MessageQueue {
                id: ALL_QUEUES,
                ..master.queue(&topic, 0)
            });
        }
    }
    let to_assignment = |queue| Assignment {
        message_queue: Some(queue),
    };
    let response = QueryAssignmentResponse {
        status: Some(Status::ok()),
        assignments: queues.into_iter().map(to_assignment).collect(),
    };
    Ok(call.respond(response))
}

async fn masters(call: &Call, topic: &Resource, dialled: Option<Endpoints>) -> Result<Vec<Master>> {
    let grpc = call.grpc();
    grpc.core.topics.check_name(&topic.name)?;
    if topic.encoded_len() + dialled.as_ref().map_or(0, Message::encoded_len) > MAX_ECHOED_LEN {
        let text = format!("the endpoints and the namespace have more than {MAX_ECHOED_LEN} bytes");
        return Err(Refusal::new(Code::IllegalAccessPoint, text));
    }
    let own_route = grpc.core.topics.client_route(&topic.name);
    let message_type = own_route.as_ref().ok().and_then(|topic| topic.message_type);
    if message_type == Some(topics::MessageType::Lite) {
        return Err(Refusal::lite_topics());
    }
    if let Some(cluster) = &grpc.cluster_routes {
        let mut masters = masters_in_cluster(&**cluster, &topic.name).await?;
        masters
            .iter_mut()
            .for_each(|master| master.topic.message_type = message_type);
        return Ok(masters);
    }
    grpc.core.leadership.require_master()?;
    // What the client has dialled leads here, even through a remapped port.
    let endpoints = match dialled.filter(|endpoints| !endpoints.addresses.is_empty()) {
        Some(dialled) => dialled,
        None => endpoints_of(&call.session.local.to_string())?,
    };
    Ok(vec![Master::new(grpc.names.broker.clone(), endpoints, own_route?)])
}

async fn masters_in_cluster(cluster: &dyn ClusterRoutes, topic: &str) -> Result<Vec<Master>> {
    let routes = cluster.masters(topic).await?;
    let addresses = join_all(routes.iter().map(|route| cluster.grpc_address(&route.address))).await;
    let mut masters = Vec::new();
    for (BrokerRoute { broker_name, topic, .. }, address) in routes.into_iter().zip(addresses) {
        if let Some(address) = address {
            masters.push(Master::new(broker_name, endpoints_of(&address)?, topic));
        }
    }
    if masters.is_empty() {
        return Err(BrokerError::failed(format!("no master of topic {topic:?} serves gRPC")).into());
    }
    Ok(masters)
}

fn endpoints_of(address: &str) -> Result<Endpoints> {
    let Endpoint { host, port } = Endpoint::parse(address, 0)?;
    let scheme = match host.parse() {
        Ok(IpAddr::V4(_)) => AddressScheme::Ipv4,
        Ok(IpAddr::V6(_)) => AddressScheme::Ipv6,
        Err(_) => AddressScheme::DomainName,
    };
    Ok(Endpoints {
        scheme: scheme.into(),
        addresses: vec![Address {
            host: host.to_owned(),
            port: port.into(),
        }],
    })
}

impl Master {
    fn new(name: String, endpoints: Endpoints, topic: TopicInfo) -> Self {
        let broker = Broker {
            name,
            id: 0,
            endpoints: Some(endpoints),
        };
        Self { broker, topic }
    }

    fn queue(&self, topic: &Resource, queue_id: u32) -> MessageQueue {
        let is_readable = self.topic.permission & READ != 0 && queue_id < self.topic.read_queues;
        let is_writable = self.topic.permission & WRITE != 0 && queue_id < self.topic.write_queues;
        let permission = match (is_readable, is_writable) {
            (true, true) => Permission::ReadWrite,
            (true, false) => Permission::Read,
            (false, true) => Permission::Write,
            (false, false) => Permission::None,
        };
        let is_accepted = |kind: &topics::MessageType| self.topic.message_type.is_none_or(|declared| declared == *kind);
        let accepted = topics::MessageType::ALL.into_iter().filter(is_accepted);
        MessageQueue {
            topic: Some(topic.clone()),
            id: queue_id as i32,
            permission: permission.into(),
            broker: Some(self.broker.clone()),
            accept_message_types: accepted.map(|kind| wire_type(kind).into()).collect(),
        }
    }
}

/// A topic that declares no type lists lite messages too, so that their sender gets the broker's refusal, which names them.
fn wire_type(kind: topics::MessageType) -> MessageType {
    match kind {
        topics::MessageType::Normal => MessageType::Normal,
        topics::MessageType::Fifo => MessageType::Fifo,
        topics::MessageType::Delay => MessageType::Delay,
        topics::MessageType::Transaction => MessageType::Transaction,
        topics::MessageType::Priority => MessageType::Priority,
        topics::MessageType::Lite => MessageType::Lite,
    }
}
