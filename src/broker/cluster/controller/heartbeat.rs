//! Heartbeats to one Controller. An election ranks the live members of the in-sync set by what their heartbeats say.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Error;
use crate::broker::cluster::REQUEST_TIMEOUT;
use crate::broker::cluster::role::Cluster;
use crate::broker::lanes::Lane;
use crate::broker::remoting::wire::Frame;
use crate::broker::remoting::wire::codes::request;

pub struct Heartbeat {
    cluster: Arc<Cluster>,
    control: Lane,
    controller_address: String,
    broker_id: u64,
}

impl Heartbeat {
    pub fn new(cluster: &Arc<Cluster>, control: &Lane, controller_address: &str, broker_id: u64) -> Self {
        Self {
            cluster: cluster.clone(),
            control: control.clone(),
            controller_address: controller_address.to_owned(),
            broker_id,
        }
    }

    /// Sends heartbeats while `is_silent` is false.
    /// Falling silent closes the connection, which the Controller takes for the broker's death.
    pub async fn run(self, mut is_silent: watch::Receiver<bool>) {
        while is_silent.wait_for(|is_silent| !is_silent).await.is_ok() {
            tokio::select! {
                () = self.keep_beating() => {}
                _ = is_silent.wait_for(|is_silent| *is_silent) => {}
            }
        }
    }

    async fn keep_beating(&self) {
        let mut controller = self.cluster.client(&self.controller_address, REQUEST_TIMEOUT);
        loop {
            let cluster = self.cluster.clone();
            let broker_id = self.broker_id;
            let heartbeat = self.control.run(move || heartbeat_request(&cluster, broker_id)).await;
            if let Ok(Some(heartbeat)) = heartbeat
                && let Err(error) = controller.tell(&heartbeat).await
            {
                log::debug!("{error:#}");
            }
            // If the Controller closes the connection, the next heartbeat goes out early.
            _ = timeout(self.cluster.settings.heartbeat_interval, controller.closed()).await;
        }
    }
}

/// Returns `None` if the store has failed, or the broker must not be elected. The Controller then misses the heartbeats, and
/// neither keeps nor elects this broker as the master.
fn heartbeat_request(cluster: &Cluster, broker_id: u64) -> Result<Option<Frame>> {
    let epoch = cluster.store.epoch()?;
    let status = cluster.store.status();
    if matches!(status.trouble, Some(Error::Failed { .. })) || cluster.obstacle_to_election()?.is_some() {
        return Ok(None);
    }
    let heartbeat = cluster
        .info
        .request(request::BROKER_HEARTBEAT)
        .with("brokerAddr", &cluster.info.address)
        .with("brokerId", broker_id)
        .with("epoch", epoch)
        .with("maxOffset", status.written)
        .with("confirmOffset", status.dispatched)
        .with("heartbeatTimeoutMills", cluster.settings.heartbeat_timeout.as_millis())
        .with("electionPriority", cluster.settings.election_priority);
    Ok(Some(heartbeat))
}
