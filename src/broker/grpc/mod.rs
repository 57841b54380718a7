//! RocketMQ 5's gRPC `MessagingService`. It decodes a call, calls the core, and encodes the answer.
//!
//! A refusal is a status in a successful reply, as in Apache's proxy. The SDKs act on nothing else.

mod calls;
mod clients;
mod connection;
mod message;
mod refusal;
mod schema;
mod transport;

use std::sync::Arc;

pub use calls::look_after_clients;
pub use clients::Clients;
pub use connection::serve;

use super::core::Core;
use super::lanes::Lanes;
use super::net::identity::{BrokerNames, Identity};
use super::net::keyring::Keyring;
use super::net::routes::ClusterRoutes;
use super::net::traffic::{NetSettings, Traffic};
use super::receivers::Receivers;
use super::supervisor::Supervisor;

/// What all gRPC connections share.
pub struct Grpc {
    pub core: Arc<Core>,
    pub lanes: Lanes,
    pub receivers: Arc<Receivers>,
    /// `None` if the broker has no NameServer.
    pub cluster_routes: Option<Arc<dyn ClusterRoutes>>,
    pub traffic: Arc<Traffic>,
    pub supervisor: Arc<Supervisor>,
    /// `None` if the broker has no access keys, and serves anyone.
    pub keyring: Option<Arc<Keyring>>,
    pub identity: Arc<Identity>,
    pub names: BrokerNames,
    pub settings: NetSettings,
    pub clients: Clients,
}
