//! Controller mode: Apache's Controller elects the master, and keeps the in-sync set from which it elects.

mod heartbeat;
mod leader;
mod replica_info;
mod session;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::failure_log::FailureLog;
use super::role::Cluster;
use super::unclean_leader::LostTailRisk;
use crate::broker::lanes::Lane;
use crate::broker::supervisor::Supervisor;
use heartbeat::Heartbeat;
use leader::find_leader;
use session::Session;

/// How often a master checks whether its in-sync set should change.
const STEP_PERIOD: Duration = Duration::from_millis(20);
const RETRY_PERIOD: Duration = Duration::from_millis(300);
/// Anyone may send the hint that the broker's role has changed, so this pause bounds the polls that hints cause.
const PAUSE_AFTER_HINT: Duration = Duration::from_millis(5);

/// Obtains the broker's id, and then sends heartbeats and follows the Controller's decisions until it is dropped.
pub async fn run(cluster: Arc<Cluster>, control: Lane, supervisor: Arc<Supervisor>) {
    let mut failures = FailureLog::new("asking the Controller");
    let broker_id = loop {
        match failures.note(obtain_broker_id(&cluster).await) {
            Some(broker_id) => break broker_id,
            None => sleep(RETRY_PERIOD).await,
        }
    };
    let lost_tail_risk = LostTailRisk::detect(&cluster.store, &cluster.dir);
    let is_silent = watch::Sender::new(lost_tail_risk.is_some());

    let mut heartbeats = JoinSet::new();
    for address in &cluster.settings.controllers {
        let heartbeat = Heartbeat::new(&cluster, &control, address, broker_id);
        heartbeats.spawn(supervisor.watch("Controller heartbeat", heartbeat.run(is_silent.subscribe())));
    }
    let session = Session::new(&cluster, control, broker_id, lost_tail_risk, is_silent);
    keep_stepping(&cluster, session, failures).await;
}

async fn obtain_broker_id(cluster: &Cluster) -> Result<u64> {
    let files = cluster.broker_id_files();
    if let Some(broker_id) = files.granted_id()? {
        return Ok(broker_id);
    }
    let mut leader = find_leader(cluster).await?;
    files.apply_for_id(&mut leader, &cluster.store.clock()).await
}

async fn keep_stepping(cluster: &Cluster, mut session: Session, mut failures: FailureLog) {
    let role_hint = cluster.role_hint();
    loop {
        let has_succeeded = failures.note(session.step().await).is_some();
        let pause = if has_succeeded { STEP_PERIOD } else { RETRY_PERIOD };
        let is_hinted = timeout(pause, role_hint.notified()).await.is_ok();
        if is_hinted {
            session.poll_at_next_step();
            sleep(PAUSE_AFTER_HINT).await;
        }
    }
}
