//! The broker's session with the Controllers' leader: proposing in-sync sets, and taking up the role that it decides.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::leader::find_leader;
use super::replica_info::{Master, ReplicaInfo, SyncStateSet};
use crate::Term;
use crate::broker::cluster::role::{Cluster, Standing};
use crate::broker::cluster::unclean_leader::{LostTailRisk, forget_leading, note_leading};
use crate::broker::lanes::Lane;
use crate::broker::remoting::client::Client;
use crate::broker::remoting::wire::codes::{request, response};

/// An election that is asked for under this id deposes a master that is not alive, even if it finds no successor.
const NO_BROKER_ID: i64 = -1;

pub struct Session {
    cluster: Arc<Cluster>,
    control: Lane,
    broker_id: u64,
    /// The Controllers' leader, once this broker has registered with it. A failed request clears this.
    leader: Option<Client>,
    /// The in-sync set as of the last successful poll.
    in_sync: SyncStateSet,
    /// The in-sync set that this master asks for. It may have taken effect, so it stays until a poll has succeeded.
    proposal: Option<BTreeSet<u64>>,
    next_poll: Instant,
    /// Set from a start after a crash until the broker has taken up a role.
    lost_tail_risk: Option<LostTailRisk>,
    /// While this is true the broker sends no heartbeats, so that the Controller does not elect it.
    is_silent: watch::Sender<bool>,
}

/// What the broker must do to agree with the Controller.
enum RoleChange {
    Promote { epoch: u32, term: Term },
    Demote(Standing),
    KeepRole { in_sync: BTreeSet<u64> },
}

impl Session {
    pub fn new(
        cluster: &Arc<Cluster>,
        control: Lane,
        broker_id: u64,
        lost_tail_risk: Option<LostTailRisk>,
        is_silent: watch::Sender<bool>,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            control,
            broker_id,
            leader: None,
            in_sync: SyncStateSet::default(),
            proposal: None,
            next_poll: Instant::now(),
            lost_tail_risk,
            is_silent,
        }
    }

    pub fn poll_at_next_step(&mut self) {
        self.next_poll = Instant::now();
    }

    /// Proposes a new in-sync set if the store wants one. Polls for the broker's role after that, or when a poll is due.
    pub async fn step(&mut self) -> Result<()> {
        if self.proposal.is_none() && self.cluster.is_master() {
            self.proposal = self.next_proposal();
        }
        if self.proposal.is_none() && Instant::now() < self.next_poll {
            return Ok(());
        }
        let mut leader = match self.leader.take() {
            Some(leader) => leader,
            None => self.register().await?,
        };
        let refusal = self.propose(&mut leader).await?;
        self.poll(&mut leader).await?;
        self.leader = Some(leader);
        if let Some(reason) = refusal {
            bail!(reason);
        }
        Ok(())
    }

    /// Removals are proposed by themselves: the Controller refuses a set with a newcomer that it cannot reach, and that
    /// must not hold up a removal.
    fn next_proposal(&self) -> Option<BTreeSet<u64>> {
        let wanted = self.cluster.store.propose_in_sync()?;
        let members = &self.in_sync.members;
        if members.is_subset(&wanted) {
            return Some(wanted);
        }
        Some(members.intersection(&wanted).copied().collect())
    }

    async fn register(&self) -> Result<Client> {
        let mut leader = find_leader(&self.cluster).await?;
        let info = &self.cluster.info;
        let registration = info
            .request(request::CONTROLLER_REGISTER_BROKER)
            .with("brokerId", self.broker_id)
            .with("brokerAddress", &info.address);
        leader.ask_ok(&registration).await?;
        Ok(leader)
    }

    /// Sends the proposal, if there is one, and returns the Controller's reason if it refuses.
    /// Unless this fails, the proposal has taken effect or never will.
    async fn propose(&self, leader: &mut Client) -> Result<Option<String>> {
        let Some(proposal) = &self.proposal else {
            return Ok(None);
        };
        let alteration = self
            .cluster
            .info
            .request(request::CONTROLLER_ALTER_SYNC_STATE_SET)
            .with("masterBrokerId", self.broker_id)
            .with("masterEpoch", self.cluster.standing().epoch)
            .json(&json!({"syncStateSet": proposal, "syncStateSetEpoch": self.in_sync.epoch}));
        let reply = leader.ask(&alteration).await?;
        if response::SYNC_STATE_SET_REFUSALS.contains(&reply.code) {
            return Ok(Some(reply.remark.into_owned()));
        }
        leader.check(reply)?;
        Ok(None)
    }

    /// Asks who the master is, and takes up the role that follows from the answer.
    async fn poll(&mut self, leader: &mut Client) -> Result<()> {
        let info = self.fetch_replica_info(leader).await?;
        let standing = self.cluster.standing();
        if self.is_out_of_date(&info, &standing) {
            bail!("it is out of date, at epoch {}", info.master_epoch);
        }
        self.step_aside_if_unclean(leader, &info).await?;

        let change = self.role_change(&info, &standing);
        let is_new_role = !matches!(change, RoleChange::KeepRole { .. });
        let cluster = self.cluster.clone();
        self.control.run(move || change.apply(&cluster)).await?;
        self.log_news(&info, is_new_role);

        self.in_sync = info.in_sync;
        self.proposal = None;
        self.lost_tail_risk = None;
        self.next_poll = Instant::now() + self.cluster.settings.poll_period;
        Ok(())
    }

    /// If there is no master, this broker stands for election and asks again.
    async fn fetch_replica_info(&mut self, leader: &mut Client) -> Result<ReplicaInfo> {
        let question = self.cluster.info.request(request::CONTROLLER_GET_REPLICA_INFO);
        let mut reply = leader.ask_ok(&question).await?;
        if Master::named_in(&reply).is_none() {
            let in_sync: SyncStateSet = reply.json()?;
            self.stand_for_election(leader, &in_sync).await?;
            reply = leader.ask_ok(&question).await?;
        }
        ReplicaInfo::parse(&reply)
    }

    async fn stand_for_election(&mut self, leader: &mut Client, in_sync: &SyncStateSet) -> Result<()> {
        if let Some(obstacle) = self.cluster.obstacle_to_election()? {
            bail!("this broker waits until another is elected, since {obstacle}");
        }
        let has_other_members = in_sync.members.iter().any(|member| *member != self.broker_id);
        if has_other_members
            && let Some(risk) = &mut self.lost_tail_risk
            && risk.waits_for_others(self.cluster.settings.heartbeat_timeout)
        {
            bail!("this broker has crashed, and waits until another is elected");
        }
        self.is_silent.send_replace(false);
        self.ask_for_election(leader, self.broker_id).await
    }

    /// Fails, and asks for an election, if this broker is still the master after a crash and another member could lead.
    async fn step_aside_if_unclean(&self, leader: &mut Client, info: &ReplicaInfo) -> Result<()> {
        let steps_aside = self.lost_tail_risk.is_some() && self.is_master_in(info) && info.in_sync.members.len() > 1;
        self.is_silent.send_replace(steps_aside);
        if steps_aside {
            // Silence is not enough: a Controller that has restarted never sees a silent broker die.
            self.ask_for_election(leader, NO_BROKER_ID).await?;
            bail!("this broker has crashed as the master, and waits until another is elected");
        }
        Ok(())
    }

    /// The reply's code is ignored, since the next poll shows what the election has come to.
    async fn ask_for_election(&self, leader: &mut Client, asking_id: impl Display) -> Result<()> {
        let election = self
            .cluster
            .info
            .request(request::CONTROLLER_ELECT_MASTER)
            .with("brokerId", asking_id)
            .with("designateElect", false);
        leader.ask(&election).await?;
        Ok(())
    }

    /// Whether `info` is older than what this broker has already acted on.
    fn is_out_of_date(&self, info: &ReplicaInfo, standing: &Standing) -> bool {
        let has_older_set = info.master_epoch == standing.epoch && info.in_sync.epoch < self.in_sync.epoch;
        info.master_epoch < standing.epoch || has_older_set
    }

    fn is_master_in(&self, info: &ReplicaInfo) -> bool {
        info.master.broker_id == self.broker_id
    }

    fn role_change(&self, info: &ReplicaInfo, standing: &Standing) -> RoleChange {
        let epoch = info.master_epoch;
        let is_new_epoch = epoch > standing.epoch;
        let in_sync = info.in_sync.members.clone();
        if self.is_master_in(info) {
            if is_new_epoch {
                let term = Term::new(epoch, self.broker_id, in_sync);
                return RoleChange::Promote { epoch, term };
            }
        } else if is_new_epoch || standing.master.as_ref() != Some(&info.master.address) {
            return RoleChange::Demote(Standing {
                route_id: Some(self.broker_id),
                epoch,
                master: Some(info.master.address.clone()),
                followed: None,
            });
        }
        RoleChange::KeepRole { in_sync }
    }

    fn log_news(&self, info: &ReplicaInfo, is_new_role: bool) {
        let epoch = info.master_epoch;
        let members = &info.in_sync.members;
        if self.is_master_in(info) && (is_new_role || *members != self.in_sync.members) {
            log::warn!("epoch {epoch}: the master is this broker, and in sync are {members:?}");
        } else if is_new_role {
            log::warn!("epoch {epoch}: the master is {}", info.master.address);
        }
    }
}

impl RoleChange {
    /// This may wait for the disk.
    fn apply(self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::Promote { epoch, term } => {
                note_leading(&cluster.store, &cluster.dir)?;
                cluster.promote(epoch, Some(&term))?;
            }
            Self::Demote(standing) => {
                cluster.demote(standing);
                forget_leading(&cluster.dir)?;
            }
            Self::KeepRole { in_sync } => cluster.store.settle_in_sync(in_sync),
        }
        Ok(())
    }
}
