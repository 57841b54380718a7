//! Where in a cluster a topic's queues are.

use futures_util::future::BoxFuture;

use crate::broker::core::error::Result;
use crate::broker::core::recall::RecallHandle;
use crate::broker::core::topics::TopicInfo;

/// A topic's queues on the master of one broker group.
pub struct BrokerRoute {
    pub broker_name: String,
    /// Where the master serves Remoting, as `HOST:PORT`.
    pub address: String,
    pub topic: TopicInfo,
}

/// The cluster's routes, as its NameServers have them.
pub trait ClusterRoutes: Send + Sync {
    /// The masters that have the topic, or else those on which use would create it, sorted by name.
    fn masters<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Vec<BrokerRoute>>>;

    /// Where the broker at this Remoting address serves gRPC, as `HOST:PORT`, if it does.
    fn grpc_address<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Option<String>>;

    /// Has the master of the handle's broker recall the message. The caller's right to that must have been checked.
    fn recall<'a>(&'a self, handle: &'a RecallHandle) -> BoxFuture<'a, Result<()>>;
}
