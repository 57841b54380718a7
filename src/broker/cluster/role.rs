//! The broker's role, and the changes from one role to another.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::broker_id::BrokerIdFiles;
use super::broker_info::BrokerInfo;
use super::unclean_leader;
use crate::broker::config::BrokerConfig;
use crate::broker::config::cluster::ClusterSettings;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::upkeep::Upkeep;
use crate::broker::net::identity::Identity;
use crate::broker::net::listener::Listener;
use crate::broker::net::tls::Tls;
use crate::broker::remoting::client::Client;
use crate::{Store, Term};

/// The id under which routes list a master.
pub const MASTER_ID: u64 = 0;

/// A broker's role, with what it knows of its master.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Standing {
    /// The broker's id in routes, which is [`MASTER_ID`] for a master. `None` while the broker has no role.
    pub route_id: Option<u64>,
    /// The Controller's epoch, or 0 without a Controller.
    pub epoch: u32,
    /// Where a replica's master serves clients, once that is known.
    pub master: Option<String>,
    /// Where a replica's master listens for replicas, once this broker follows it.
    pub followed: Option<String>,
}

/// The broker's place in its cluster, which the cluster's tasks share.
pub struct Cluster {
    pub(super) settings: ClusterSettings,
    pub(super) info: BrokerInfo,
    pub(super) store: Store,
    pub(super) dir: PathBuf,
    upkeep: Arc<Upkeep>,
    tls: Arc<Tls>,
    standing: watch::Sender<Standing>,
    /// This lock is held while the role changes, and for what must not overlap with that.
    role_lock: Mutex<()>,
    /// Where the broker listens for replicas as the master; `None` if its store does not replicate.
    ha_address: Mutex<Option<SocketAddr>>,
    role_hint: Arc<Notify>,
}

impl Cluster {
    pub fn new(
        config: &BrokerConfig,
        store: &Store,
        dir: &Path,
        upkeep: &Arc<Upkeep>,
        identity: &Identity,
        tls: &Arc<Tls>,
        ha_address: Option<SocketAddr>,
    ) -> Self {
        Self {
            settings: config.cluster.clone(),
            info: BrokerInfo::new(&config.names, identity),
            store: store.clone(),
            dir: dir.to_owned(),
            upkeep: upkeep.clone(),
            tls: tls.clone(),
            standing: watch::Sender::default(),
            role_lock: Mutex::default(),
            ha_address: Mutex::new(ha_address),
            role_hint: Arc::default(),
        }
    }

    /// A client of another server of the cluster.
    pub(super) fn client(&self, address: &str, timeout: Duration) -> Client {
        Client::new(address, timeout).with_tls(&self.tls)
    }

    /// How many of the cluster's tasks can have work in the control lane at once: one for each NameServer, a heartbeat
    /// for each Controller, and the Controller's session.
    pub fn task_count(&self) -> usize {
        let settings = &self.settings;
        settings.name_servers.len() + settings.controllers.len() + usize::from(settings.has_controller)
    }

    /// A notification here has the Controller's client ask for the broker's role at once.
    pub fn role_hint(&self) -> Arc<Notify> {
        self.role_hint.clone()
    }

    pub(super) fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    pub(super) fn watch_standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    pub(super) fn is_master(&self) -> bool {
        self.standing.borrow().route_id == Some(MASTER_ID)
    }

    pub(super) fn ha_address(&self) -> Option<SocketAddr> {
        *self.ha_address.lock()
    }

    pub fn ha_address_unless_replica(&self) -> Option<SocketAddr> {
        let is_replica = self.standing().route_id.is_some_and(|id| id != MASTER_ID);
        self.ha_address().filter(|_| !is_replica)
    }

    /// Takes up the role that the settings give, unless a Controller will give one.
    pub fn assume_fixed_role(&self) -> Result<()> {
        if self.settings.has_controller {
            self.check_can_lead()
        } else if self.settings.is_fixed_replica() {
            self.assume_fixed_replica()
        } else {
            self.promote(0, None)
        }
    }

    /// Once a broker is elected no other can be, so what would keep it from leading must show at its start.
    fn check_can_lead(&self) -> Result<()> {
        if let Some(address) = self.ha_address() {
            Listener::bind(address, "replicas")?;
        }
        self.broker_id_files().granted_id().map_err(failed)?;
        Ok(())
    }

    fn assume_fixed_replica(&self) -> Result<()> {
        self.demote(Standing {
            route_id: self.settings.broker_id,
            ..Standing::default()
        });
        if self.settings.name_servers.is_empty() {
            log::warn!(
                "without namesrvAddr this replica copies only the log. If its master is Apache's broker or mqstore 0.1.0, \
                 that log has no topic settings, groups or consumer offsets, and does not say what is delivered"
            );
        }
        match &self.settings.ha_master {
            Some(ha_address) => self.follow(None, ha_address),
            None => Ok(()),
        }
    }

    /// Why this broker must not be elected, if it must not.
    pub(super) fn obstacle_to_election(&self) -> Result<Option<&'static str>> {
        if self.settings.is_learner {
            return Ok(Some("it is a learner (asyncLearner)"));
        }
        let has_every_waiting_message = self.upkeep.can_be_elected()?;
        Ok((!has_every_waiting_message).then_some("it has dropped held messages (mqstore.incomplete)"))
    }

    /// Makes this broker the master. `term` is what the Controller has decided, if there is a Controller.
    pub(super) fn promote(&self, epoch: u32, term: Option<&Term>) -> Result<()> {
        if term.is_some()
            && let Some(obstacle) = self.obstacle_to_election()?
        {
            return Err(BrokerError::failed(format!(
                "this broker has been elected, but does not lead, since {obstacle}"
            )));
        }
        self.demote(Standing::default());
        let _role_lock = self.role_lock.lock();
        self.upkeep.promote(|| self.lead(term))?;
        log::info!("this broker is the master");
        self.standing.send_replace(Standing {
            route_id: Some(MASTER_ID),
            epoch,
            ..Standing::default()
        });
        Ok(())
    }

    fn lead(&self, term: Option<&Term>) -> Result<()> {
        let Some(address) = self.ha_address() else {
            return Ok(());
        };
        let bound = match term {
            Some(term) => self.store.lead_with_epochs(address, term)?,
            None => self.store.lead(address)?,
        };
        *self.ha_address.lock() = Some(bound);
        Ok(())
    }

    /// Ends the broker's role. A replica follows no one until it has learnt where its master listens.
    pub(super) fn demote(&self, standing: Standing) {
        let _role_lock = self.role_lock.lock();
        let replica_id = standing.route_id;
        let id_before = self.standing.send_replace(standing).route_id;
        match replica_id {
            _ if replica_id == id_before => {}
            Some(id) => log::info!("this broker is a replica, with the id {id}"),
            None => log::info!("this broker has given its role up"),
        }
        self.upkeep.step_down(replica_id);
    }

    /// Has a replica follow the master at `ha_address`, unless the Controller has named another master than `master`.
    pub(super) fn follow(&self, master: Option<&str>, ha_address: &str) -> Result<()> {
        let _role_lock = self.role_lock.lock();
        let before = self.standing();
        let Some(own_id) = before.route_id.filter(|id| *id != MASTER_ID) else {
            return Ok(());
        };
        let after = Standing {
            master: master.map(str::to_owned),
            followed: Some(ha_address.to_owned()),
            ..before.clone()
        };
        let has_controller = before.epoch > 0;
        let is_out_of_date = has_controller && after.master != before.master;
        if after == before || is_out_of_date {
            return Ok(());
        }
        if after.followed != before.followed {
            if has_controller {
                self.store.follow_with_epochs(ha_address, own_id)?;
            } else {
                self.store.follow(ha_address)?;
            }
        }
        self.standing.send_replace(after);
        Ok(())
    }

    /// Runs `work` unless the broker's standing has changed, and keeps it from changing meanwhile.
    pub(super) fn if_standing_is(&self, standing: &Standing, work: impl FnOnce() -> crate::Result<()>) -> Result<()> {
        let _role_lock = self.role_lock.lock();
        if self.standing() == *standing {
            work()?;
        }
        Ok(())
    }

    /// Records that a master has closed its store, and so has lost nothing that its replicas have.
    pub fn note_clean_close(&self) -> Result<()> {
        if self.is_master() {
            unclean_leader::forget_leading(&self.dir).map_err(failed)?;
        }
        Ok(())
    }

    pub(super) fn broker_id_files(&self) -> BrokerIdFiles<'_> {
        BrokerIdFiles::new(&self.dir, self.settings.id_file.as_deref(), &self.info)
    }
}

fn failed(error: anyhow::Error) -> BrokerError {
    BrokerError::failed(format!("{error:#}"))
}
