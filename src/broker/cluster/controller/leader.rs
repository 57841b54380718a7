//! Finding the leader among the Controllers, which alone answers for them.

use anyhow::{Result, anyhow};

use crate::broker::cluster::REQUEST_TIMEOUT;
use crate::broker::cluster::role::Cluster;
use crate::broker::remoting::client::Client;
use crate::broker::remoting::wire::Frame;
use crate::broker::remoting::wire::codes::request;

/// Asks the Controllers in turn, and returns a client for the first leader that one of them names.
pub async fn find_leader(cluster: &Cluster) -> Result<Client> {
    let question = Frame::new(request::CONTROLLER_GET_METADATA_INFO);
    let mut last_failure = anyhow!("the Controllers have no leader");
    for address in &cluster.settings.controllers {
        let mut controller = cluster.client(address, REQUEST_TIMEOUT);
        match controller.ask_ok(&question).await {
            Ok(reply) => {
                if let Some(leader) = reply.field("controllerLeaderAddress") {
                    return Ok(cluster.client(leader, REQUEST_TIMEOUT));
                }
            }
            Err(error) => last_failure = error,
        }
    }
    Err(last_failure)
}
