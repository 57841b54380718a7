//! The state of the whole broker, as the console shows it.

use std::time::Duration;

use maud::Markup;

use super::Operations;
use super::groups::total_lag;
use super::picture::draw_log;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::counts::Window;
use crate::broker::core::error::Result;
use crate::broker::core::reserve::Loads;
use crate::{Role, Room};

pub struct BrokerState {
    /// Why the broker is not ready, if it is not.
    pub fault: Option<String>,
    pub is_master: bool,
    pub replication: Role,
    /// The messages for each second of the last ten.
    pub received_rate: f64,
    pub delivered_rate: f64,
    pub waiting: Loads,
    pub log_start: u64,
    pub log_end: u64,
    pub room: Room,
    pub retention: Option<Duration>,
}

/// A group's name, and how many messages it has yet to consume.
pub struct GroupLag {
    pub group: String,
    pub lag: u64,
}

impl Operations {
    pub(in crate::broker) fn broker_state(&self, caller: &Caller) -> Result<BrokerState> {
        caller.authorize(Action::InspectCluster)?;
        let core = &self.require_running()?.core;
        let status = self.store.status();
        Ok(BrokerState {
            fault: core.health.fault().map(|fault| fault.to_string()),
            is_master: core.leadership.is_master(),
            replication: self.store.role(),
            received_rate: core.counts.received.rate(Window::TenSeconds),
            delivered_rate: core.counts.delivered.rate(Window::TenSeconds),
            waiting: core.reserve.loads(),
            log_start: status.log_start,
            log_end: status.written,
            room: self.store.room(),
            retention: status.retention,
        })
    }

    /// The lag of every group, whoever may see it.
    pub(in crate::broker) fn group_lags(&self) -> Result<Vec<GroupLag>> {
        let lag_of = |(group, offsets): (String, Vec<_>)| GroupLag {
            lag: total_lag(&offsets),
            group,
        };
        Ok(self.offsets_by_group()?.into_iter().map(lag_of).collect())
    }

    pub(in crate::broker) fn log_picture(&self, caller: &Caller) -> Result<Markup> {
        caller.authorize(Action::InspectCluster)?;
        caller.authorize(Action::ListTopics)?;
        Ok(draw_log(&self.store, &self.store.status(), &self.store.overview()?)?)
    }
}
