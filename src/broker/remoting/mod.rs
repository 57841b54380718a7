//! RocketMQ's Remoting protocol. It decodes a request, calls the core, and encodes the answer.

pub mod client;
mod client_calls;
pub mod connection;
mod notices;
mod refusals;
mod requests;
pub mod signature;
pub mod wire;

use std::sync::Arc;

use tokio::sync::Notify;

use super::config::live::LiveConfig;
use super::core::Core;
use super::lanes::Lanes;
use super::net::identity::{BrokerNames, Identity};
use super::net::routes::ClusterRoutes;
use super::net::traffic::{NetSettings, Traffic};
use super::operations::Operations;
use super::receivers::Receivers;
use super::supervisor::Supervisor;
use client_calls::ClientCalls;
use signature::Signatures;
use wire::Stamps;

/// A member of a broker's status, which says that its log carries its topics, groups and offsets.
pub const LOGS_METADATA: &str = "mqstoreLogsMetadata";

/// A route request with this field fails while the broker is not ready. A route request needs no access key.
pub const WANTS_HEALTH: &str = "mqstoreHealth";

/// A route request with this field gets, in the same field, the address at which the broker serves gRPC, or nothing.
pub const GRPC_ADDRESS: &str = "mqstoreGrpcAddress";

/// The field that names the operation in a request of the `mqstore` command. The body has the arguments.
pub const OPERATION: &str = "operation";

/// What all Remoting connections share.
pub struct Remoting {
    pub core: Arc<Core>,
    pub lanes: Lanes,
    pub receivers: Arc<Receivers>,
    /// `None` if the broker has no NameServer.
    pub cluster_routes: Option<Arc<dyn ClusterRoutes>>,
    /// What clients are told to dial for gRPC, if the broker serves that.
    pub grpc_address: Option<String>,
    pub traffic: Arc<Traffic>,
    pub supervisor: Arc<Supervisor>,
    /// `None` if the broker has no access keys, and serves anyone.
    pub signatures: Option<Arc<Signatures>>,
    pub identity: Arc<Identity>,
    pub names: BrokerNames,
    pub settings: NetSettings,
    pub live_config: Arc<LiveConfig>,
    pub operations: Arc<Operations>,
    pub client_calls: ClientCalls,
    /// Tells the Controller's client that it should ask for this broker's role now.
    pub role_hint: Arc<Notify>,
    /// When the broker started, in Unix milliseconds.
    pub started_at: i64,
}

impl Remoting {
    #[inline]
    fn stamps(&self) -> Stamps<'_> {
        Stamps::new(&self.names, &self.core.settings)
    }
}
