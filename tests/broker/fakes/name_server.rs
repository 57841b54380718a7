//! A NameServer for the brokers of one name. A registration lasts as long as its connection.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::listener::{ConnectionId, Reply, Service};
use crate::client::Frame;

const REGISTER_BROKER: i64 = 103;
const UNREGISTER_BROKER: i64 = 104;
const GET_ROUTEINFO_BY_TOPIC: i64 = 105;
const SYSTEM_ERROR: i64 = 1;
const TOPIC_NOT_EXIST: i64 = 17;
const MASTER_ID: u64 = 0;

#[derive(Clone)]
pub struct Registration {
    pub cluster_name: String,
    pub broker_name: String,
    pub address: String,
    pub ha_address: String,
    /// The broker's `topicConfigTable`.
    pub topics: Value,
    pub data_version: Value,
    connection: ConnectionId,
}

impl Registration {
    /// The broker's epoch.
    fn state_version(&self) -> Option<u64> {
        self.data_version["stateVersion"].as_u64()
    }
}

#[derive(Default)]
pub struct NameServer {
    /// The registrations, by broker id.
    pub brokers: BTreeMap<u64, Registration>,
    /// The ids and addresses of the brokers that have unregistered by request.
    pub unregistered: Vec<(u64, String)>,
}

impl NameServer {
    pub fn address_of(&self, broker_id: u64) -> Option<&str> {
        Some(&self.brokers.get(&broker_id)?.address)
    }

    /// The number of read queues in the topic's route, which comes from the master.
    pub fn queues_of(&self, topic: &str) -> Option<u64> {
        self.brokers.get(&MASTER_ID)?.topics[topic]["readQueueNums"].as_u64()
    }

    fn register(&mut self, connection: ConnectionId, request: &Frame) -> Reply {
        let broker_id = request.number("brokerId");
        let mut wrapper = request.json()["topicConfigSerializeWrapper"].take();
        let mut new = Registration {
            cluster_name: request.text("clusterName").to_owned(),
            broker_name: request.text("brokerName").to_owned(),
            address: request.text("brokerAddr").to_owned(),
            ha_address: request.text("haServerAddr").to_owned(),
            topics: wrapper["topicConfigTable"].take(),
            data_version: wrapper["dataVersion"].take(),
            connection,
        };

        // A broker that has changed its role loses its former id.
        self.brokers
            .retain(|id, old| *id == broker_id || old.address != new.address);
        match self.brokers.get(&broker_id) {
            None if new.topics.as_object().unwrap().len() == 1 => {
                return Reply::error(SYSTEM_ERROR, "a first registration has only one topic");
            }
            // A deposed master cannot take the route back.
            Some(old) if old.address != new.address && old.state_version() > new.state_version() => return Reply::ok(),
            // The topics are read only when their version has changed.
            Some(old) if old.data_version == new.data_version => new.topics = old.topics.clone(),
            _ => {}
        }
        self.brokers.insert(broker_id, new);

        match self.brokers.get(&MASTER_ID) {
            Some(master) if broker_id != MASTER_ID => Reply::ok()
                .field("masterAddr", &master.address)
                .field("haServerAddr", &master.ha_address),
            _ => Reply::ok(),
        }
    }

    fn route(&self, topic: &str) -> Reply {
        let Some(count) = self.queues_of(topic) else {
            return Reply::error(TOPIC_NOT_EXIST, "no route");
        };
        let name = &self.brokers[&MASTER_ID].broker_name;
        let addresses = BTreeMap::from_iter(self.brokers.iter().map(|(id, broker)| (id, &broker.address)));
        Reply::ok().body(&json!({
            "brokerDatas": [{"brokerName": name, "brokerAddrs": addresses}],
            "queueDatas": [{"brokerName": name, "readQueueNums": count, "writeQueueNums": count, "perm": 6}],
        }))
    }

    fn unregister(&mut self, request: &Frame) -> Reply {
        let broker_id = request.number("brokerId");
        let address = request.text("brokerAddr");
        if self.address_of(broker_id) == Some(address) {
            self.brokers.remove(&broker_id);
        }
        self.unregistered.push((broker_id, address.to_owned()));
        Reply::ok()
    }
}

impl Service for NameServer {
    fn new(_address: &str) -> Self {
        Self::default()
    }

    fn handle(&mut self, connection: ConnectionId, request: &Frame) -> Option<Reply> {
        Some(match request.code() {
            REGISTER_BROKER => self.register(connection, request),
            UNREGISTER_BROKER => self.unregister(request),
            GET_ROUTEINFO_BY_TOPIC => self.route(request.text("topic")),
            _ => Reply::not_supported(),
        })
    }

    fn connection_closed(&mut self, connection: ConnectionId) {
        self.brokers.retain(|_, broker| broker.connection != connection);
    }

    fn shut_down(&mut self) {
        self.brokers.clear();
    }
}
