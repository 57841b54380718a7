//! A broker among others: its role, and the tasks that keep it in touch with NameServers, Controllers and its master.

mod broker_id;
mod broker_info;
mod controller;
mod failure_log;
mod metadata_sync;
mod registrar;
mod role;
mod routes;
mod unclean_leader;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

pub use role::Cluster;
pub use routes::NameServerRoutes;

use super::core::request_modes::RequestModes;
use super::core::topics::Topics;
use super::lanes::Lanes;
use super::remoting::signature::Signatures;
use super::remoting::wire::Frame;
use super::supervisor::Supervisor;

/// How long another server may take to answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// What the cluster's tasks need of the running server.
#[derive(Clone)]
pub struct Links {
    pub lanes: Lanes,
    pub topics: Arc<Topics>,
    pub request_modes: Arc<RequestModes>,
    pub signatures: Option<Arc<Signatures>>,
}

impl Links {
    /// Signs a request to another broker, if this one has access keys.
    fn signed(&self, request: Frame) -> Frame {
        match &self.signatures {
            Some(signatures) => signatures.sign(request),
            None => request,
        }
    }
}

/// Starts the tasks that the settings call for. They end when the broker stops.
pub fn spawn_tasks(cluster: &Arc<Cluster>, links: &Links, supervisor: &Arc<Supervisor>, tasks: &mut JoinSet<()>) {
    for address in &cluster.settings.name_servers {
        let registrar = registrar::run(cluster.clone(), links.clone(), supervisor.clone(), address.clone());
        tasks.spawn(supervisor.watch("NameServer client", registrar));
    }
    if cluster.ha_address().is_some() {
        let sync = metadata_sync::run(cluster.clone(), links.clone());
        tasks.spawn(supervisor.watch_until_stopped("metadata sync", sync));
    }
    if cluster.settings.has_controller {
        let session = controller::run(cluster.clone(), links.lanes.control.clone(), supervisor.clone());
        tasks.spawn(supervisor.watch_until_stopped("Controller client", session));
    }
}
