//! A broker among others: its role, and the tasks that keep it in touch with NameServers, Controllers and its master.

mod claim;
mod controller;
mod copier;
mod registrar;
pub mod settings;
mod suspicion;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use mqstore::Term;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Broker;
use super::wire::codes::response;
use super::wire::{Frame, Refusal};
use settings::FixedRole;
pub use suspicion::forget_leading;

/// How long another server may take to answer.
const PATIENCE: Duration = Duration::from_secs(3);
/// How often a replica looks whether its log has changed a topic or a group.
const REFRESH_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Standing {
    /// What routes call it: 0 for a master. Absent until it has a role.
    pub route_id: Option<u64>,
    /// 0 without a Controller.
    epoch: u32,
    /// Where a replica's master serves clients, once that is known.
    master: Option<String>,
    /// Where it listens for replicas, once this one follows it.
    followed: Option<String>,
}

pub struct Cluster {
    standing: watch::Sender<Standing>,
    /// The same in short, for every request.
    is_master: AtomicBool,
    /// Held while the role changes, and for what must not overlap with that.
    turn: Mutex<()>,
    /// Where it listens for replicas, if it replicates.
    ha_address: Mutex<Option<SocketAddr>>,
    pub role_has_changed: Notify,
    pub waits_for_replicas: bool,
}

impl Cluster {
    pub fn new(ha_address: Option<SocketAddr>, waits_for_replicas: bool) -> Self {
        Self {
            standing: watch::Sender::default(),
            is_master: false.into(),
            turn: Mutex::default(),
            ha_address: ha_address.into(),
            role_has_changed: Notify::new(),
            waits_for_replicas,
        }
    }

    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    pub fn ha_address(&self) -> Option<SocketAddr> {
        *self.ha_address.lock()
    }

    pub fn is_master(&self) -> bool {
        self.is_master.load(SeqCst)
    }

    pub fn require_master(&self) -> Result<(), Refusal> {
        if self.is_master() {
            Ok(())
        } else {
            Err(Refusal::new(response::UNAVAILABLE, "this broker is not the master"))
        }
    }

    /// What routes call it.
    pub fn require_role(&self) -> Result<u64, Refusal> {
        let id = if self.is_master() {
            Some(0)
        } else {
            self.standing.borrow().route_id
        };
        id.ok_or_else(|| {
            Refusal::new(
                response::UNAVAILABLE,
                "the Controller has yet to give this broker a role",
            )
        })
    }

    fn publish(&self, standing: Standing) {
        self.is_master.store(standing.route_id == Some(0), SeqCst);
        self.standing.send_replace(standing);
    }
}

/// Takes up the role that the settings give, unless a Controller will.
pub(super) fn assume_fixed_role(broker: &Broker) -> Result<()> {
    let settings = &broker.settings.cluster;
    match settings.role {
        _ if settings.has_controller => {
            // Once it is elected, no other can be, so what would keep it from leading must show now.
            broker.cluster.ha_address().map(super::server::listen).transpose()?;
            claim::kept_id(broker).map(drop)
        }
        Some(FixedRole::Replica) => {
            demote(
                broker,
                Standing {
                    route_id: Some(settings.broker_id),
                    ..Standing::default()
                },
            );
            if settings.name_servers.is_empty() {
                log::warn!(
                    "without namesrvAddr this replica copies only the log, which does not say what delayed messages \
                     are delivered. The log of Apache's broker has no topic settings, groups or consumer offsets either"
                );
            }
            settings
                .ha_master
                .iter()
                .try_for_each(|address| follow(broker, None, address))
        }
        _ => promote(broker, 0, None),
    }
}

/// The tasks end when the broker stops.
pub(super) fn start(broker: &Arc<Broker>, tasks: &mut JoinSet<()>) {
    let settings = &broker.settings.cluster;
    for address in &settings.name_servers {
        tasks.spawn(registrar::run(broker.clone(), address.clone()));
    }
    if broker.cluster.ha_address().is_some() {
        tasks.spawn(until_stopped(broker.clone(), copier::run(broker.clone())));
        tasks.spawn(until_stopped(broker.clone(), keep_catalog_fresh(broker.clone())));
    }
    if settings.has_controller {
        tasks.spawn(until_stopped(broker.clone(), controller::run(broker.clone())));
    }
}

/// Has a replica's catalog follow the topics and groups that its log brings, or that a truncation takes back.
async fn keep_catalog_fresh(broker: Arc<Broker>) {
    let mut trouble = Trouble::default();
    loop {
        if !broker.cluster.is_master() && broker.catalog.is_stale() {
            let refreshed = blocking(&broker, |broker| match broker.catalog.refresh() {
                Err(mqstore::Error::CatchingUp) => Ok(()),
                result => Ok(result?),
            });
            trouble.note("loading the topics and groups", refreshed.await);
        }
        sleep(REFRESH_PERIOD).await;
    }
}

async fn until_stopped(broker: Arc<Broker>, work: impl Future<Output = ()>) {
    tokio::select! {
        () = work => {}
        () = broker.stopped() => {}
    }
}

async fn blocking<T: Send + 'static>(
    broker: &Arc<Broker>,
    work: impl FnOnce(&Broker) -> Result<T> + Send + 'static,
) -> Result<T> {
    let broker = broker.clone();
    tokio::task::spawn_blocking(move || work(&broker)).await?
}

fn promote(broker: &Broker, epoch: u32, term: Option<&Term>) -> Result<()> {
    demote(broker, Standing::default());
    let (cluster, _turn) = (&broker.cluster, broker.cluster.turn.lock());
    broker.held.start_afresh(|| {
        if let Some(address) = cluster.ha_address() {
            let store = &broker.store;
            let bound = term.map_or_else(|| store.lead(address), |term| store.lead_with_epochs(address, term))?;
            *cluster.ha_address.lock() = Some(bound);
        }
        super::held::pull_back(&broker.store)?;
        broker.catalog.refresh()
    })?;
    cluster.publish(Standing {
        route_id: Some(0),
        epoch,
        ..Standing::default()
    });
    Ok(())
}

/// It follows no one until it has learnt where its master listens.
fn demote(broker: &Broker, standing: Standing) {
    let _turn = broker.cluster.turn.lock();
    broker.cluster.publish(standing);
    broker.store.stand_by();
}

/// Follows at `ha_address`, unless a NameServer is out of date in saying that this is the master's.
fn follow(broker: &Broker, master: Option<&str>, ha_address: &str) -> Result<()> {
    let (cluster, _turn) = (&broker.cluster, broker.cluster.turn.lock());
    let before = cluster.standing();
    let (Some(id @ 1..), has_controller) = (before.route_id, before.epoch > 0) else {
        return Ok(());
    };
    let after = Standing {
        master: master.map(str::to_owned),
        followed: Some(ha_address.to_owned()),
        ..before.clone()
    };
    if after == before || has_controller && after.master != before.master {
        return Ok(());
    }
    if after.followed != before.followed {
        if has_controller {
            broker.store.follow_with_epochs(ha_address, id)
        } else {
            broker.store.follow(ha_address)
        }?;
    }
    cluster.publish(after);
    Ok(())
}

fn named(broker: &Broker, code: i32) -> Frame {
    Frame::new(code)
        .with("clusterName", &broker.settings.cluster_name)
        .with("brokerName", &broker.settings.broker_name)
}

/// Logs a task's failure when it begins, and its end.
#[derive(Default)]
struct Trouble(bool);

impl Trouble {
    fn note<T>(&mut self, task: &str, result: Result<T>) -> Option<T> {
        match (&result, std::mem::replace(&mut self.0, result.is_err())) {
            (Err(error), false) => log::warn!("{task} fails, and is tried again: {error:#}"),
            (Ok(_), true) => log::warn!("{task} works again"),
            _ => {}
        }
        result.ok()
    }
}
