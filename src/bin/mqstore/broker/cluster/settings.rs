//! A broker's place in a cluster, as its settings give it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use mqstore::{Acks, Replication};

use crate::settings::UsageError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FixedRole {
    AsyncMaster,
    SyncMaster,
    Replica,
}

pub struct ClusterSettings {
    pub name_servers: Vec<String>,
    pub register_period: Duration,
    pub broker_id: u64,
    pub role: Option<FixedRole>,
    pub ha_port: Option<u16>,
    pub ha_host: Option<String>,
    pub ha_master: Option<String>,
    pub allowed: Vec<IpAddr>,
    pub copy_period: Duration,
    pub replication: Replication,
    pub has_controller: bool,
    pub controllers: Vec<String>,
    pub waits_for_all: bool,
    pub heartbeat_interval: Duration,
    pub heartbeat_timeout: Duration,
    pub poll_period: Duration,
    pub election_priority: i32,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            name_servers: Vec::new(),
            register_period: Duration::from_secs(30),
            broker_id: 0,
            role: None,
            ha_port: None,
            ha_host: None,
            ha_master: None,
            allowed: Vec::new(),
            copy_period: Duration::from_secs(1),
            replication: Replication::default(),
            has_controller: false,
            controllers: Vec::new(),
            waits_for_all: true,
            heartbeat_interval: Duration::from_secs(1),
            heartbeat_timeout: Duration::from_secs(10),
            poll_period: Duration::from_secs(5),
            election_priority: i32::MAX,
        }
    }
}

impl ClusterSettings {
    /// Whether a send waits for the replicas.
    pub fn waits(&self) -> bool {
        if self.has_controller {
            self.waits_for_all
        } else {
            self.role == Some(FixedRole::SyncMaster)
        }
    }

    /// Where a broker that serves at `main` listens for replicas, and its store's settings; `None` if it does not replicate.
    pub fn replication(&self, main: SocketAddr) -> Result<Option<(SocketAddr, Replication)>> {
        let refuse = |reason: &str| bail!(UsageError(reason.to_owned()));
        let is_replica = !self.has_controller && self.role == Some(FixedRole::Replica);
        if self.has_controller && (self.controllers.is_empty() || self.name_servers.is_empty()) {
            return refuse("enableControllerMode needs controllerAddr and namesrvAddr");
        } else if is_replica && self.name_servers.is_empty() && self.ha_master.is_none() {
            return refuse("brokerRole=SLAVE needs namesrvAddr, or haMasterAddress");
        } else if !self.has_controller && is_replica != (self.broker_id > 0) {
            return refuse("a master has brokerId=0, and a replica has brokerRole=SLAVE and a brokerId above 0");
        }
        let waits = self.waits();
        let can_admit = main.ip().to_canonical().is_loopback() || !self.allowed.is_empty();
        if !can_admit && (waits || self.has_controller) {
            return refuse("replicas connect from beyond loopback, so list their addresses in haAllowedAddresses");
        }
        let is_wanted =
            self.has_controller || self.role.is_some() || self.ha_port.is_some() || !self.name_servers.is_empty();
        if is_wanted && !can_admit && !is_replica {
            log::warn!("no replica can connect, since haAllowedAddresses lists none");
        }
        let port = self.ha_port.unwrap_or(if main.port() == 0 {
            0
        } else {
            main.port().wrapping_add(1)
        });
        let options = self
            .replication
            .clone()
            .acks(if waits { Acks::InSync } else { Acks::Master })
            .allowed(&self.allowed)
            .source(main.ip());
        Ok((is_wanted && (can_admit || is_replica)).then(|| ((main.ip(), port).into(), options)))
    }
}
