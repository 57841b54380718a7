//! The broker's rules, over the store's public API.
//!
//! The core takes typed requests with the caller's identity, and returns typed results and errors. It has no socket,
//! frame or response code, starts no thread, and reads only the [`Clock`] that it is given.

pub mod acl;
pub mod admin;
mod admission;
pub mod assignment;
pub mod budget;
mod carry_lap;
pub mod counts;
pub mod dead_letters;
pub mod envelope;
pub mod error;
pub mod event_log;
pub mod filter;
mod gaps;
mod groups;
pub mod health;
pub mod heartbeats;
pub mod json_file;
pub mod key_values;
pub mod leadership;
pub mod locks;
mod log_hold;
pub mod members;
pub mod names;
pub mod offsets;
mod own_writes;
pub mod peer;
pub mod plain_sends;
pub mod pop;
pub mod produce;
pub mod progress;
pub mod pull;
pub mod queries;
pub mod recall;
pub mod records;
pub mod request_modes;
pub mod reserve;
pub mod resets;
pub mod retention;
pub mod retry;
pub mod route_changes;
pub mod scheduled;
pub mod settings;
#[cfg(test)]
mod simulation;
mod table_limits;
pub mod topics;
pub mod transactions;
pub mod turns;
pub mod upkeep;
pub mod waiting;
pub mod warnings;

use std::path::Path;
use std::sync::Arc;

use crate::{Clock, Store};
use acl::Accounts;
use admin::Admin;
use admission::Admission;
use budget::Budget;
use counts::Counts;
use dead_letters::DeadLetters;
use error::Result;
use event_log::EventLog;
use gaps::Gaps;
use groups::Groups;
use health::{Health, LastSend};
use heartbeats::Heartbeats;
use key_values::KeyValues;
use leadership::Leadership;
use locks::QueueLocks;
use log_hold::LogHold;
use members::Members;
use offsets::Offsets;
use own_writes::OwnWrites;
use pop::Pop;
use produce::Producers;
use progress::GroupProgress;
use pull::Pulls;
use queries::Queries;
use recall::Recall;
use request_modes::RequestModes;
use reserve::Reserve;
use resets::Resets;
use retention::Retention;
use retry::Retries;
use scheduled::{Delays, Scheduler};
use settings::{CoreSettings, CurrentSettings};
use topics::Topics;
use transactions::Transactions;
use upkeep::Upkeep;
use warnings::Warnings;

/// The components that a protocol calls. No component knows this struct: each is handed the handles that it uses.
pub struct Core {
    pub clock: Clock,
    pub settings: Arc<CurrentSettings>,
    pub leadership: Arc<Leadership>,
    pub topics: Arc<Topics>,
    pub members: Arc<Members>,
    pub heartbeats: Heartbeats,
    pub locks: Arc<QueueLocks>,
    pub producers: Arc<Producers>,
    pub transactions: Arc<Transactions>,
    pub scheduler: Arc<Scheduler>,
    pub pulls: Arc<Pulls>,
    pub offsets: Offsets,
    pub retries: Arc<Retries>,
    pub pop: Arc<Pop>,
    pub admin: Admin,
    pub queries: Queries,
    pub progress: GroupProgress,
    pub key_values: KeyValues,
    pub request_modes: Arc<RequestModes>,
    pub recall: Recall,
    pub dead_letters: DeadLetters,
    pub accounts: Arc<Accounts>,
    pub events: Arc<EventLog>,
    /// The memory for what the broker keeps of its clients.
    pub client_memory: Budget,
    pub upkeep: Arc<Upkeep>,
    pub reserve: Arc<Reserve>,
    pub retention: Arc<Retention>,
    pub health: Arc<Health>,
    pub counts: Arc<Counts>,
    pub warnings: Arc<Warnings>,
    resets: Arc<Resets>,
}

impl Core {
    /// Wires the components over the store in `dir`. The broker has no role until [`Upkeep::promote`] or
    /// [`Upkeep::step_down`] gives it one. `clock` must be the store's, since records' store times are compared with it.
    pub fn new(store: &Store, dir: &Path, clock: &Clock, settings: CoreSettings, cluster: &str) -> Result<Self> {
        if let Some(description) = waiting::foreign_waiting_messages(store)? {
            log::warn!("{description}");
        }
        let client_memory = Budget::new(settings.max_client_memory);
        let current_settings = Arc::new(CurrentSettings::new(settings));
        let counts = Arc::new(Counts::new(clock, settings.max_meter_memory));
        let warnings = Arc::new(Warnings::new(clock));
        let events = Arc::new(EventLog::new(clock));
        let leadership = Arc::new(Leadership::new(store));
        let own_writes = Arc::new(OwnWrites::new(store, settings.waits_for_replicas));
        let log_hold = Arc::new(LogHold::new(store));
        let reserve = Arc::new(Reserve::new(
            store,
            settings.max_waiting_memory,
            !settings.omits_reserve,
        ));
        let admission = Arc::new(Admission {
            reserve: reserve.clone(),
            max_pending_timers: settings.timers.max_pending,
            max_open_transactions: settings.transactions.max_open,
        });
        let last_send = Arc::new(LastSend::default());
        let resets = Arc::new(Resets::new(clock, &client_memory));
        let groups = Arc::new(Groups::new(store, &current_settings)?);
        let topics = Arc::new(Topics::new(store, &groups, &current_settings, cluster)?);
        let members = Arc::new(Members::new(clock, &client_memory));
        let locks = Arc::new(QueueLocks::new(clock, &client_memory, &topics, &groups));
        let delays = Arc::new(Delays::new(store, clock, &current_settings));
        let scheduler = Arc::new(Scheduler::new(store, dir, clock, &leadership, &own_writes)?);
        let transactions = Arc::new(Transactions {
            store: store.clone(),
            clock: clock.clone(),
            settings: settings.transactions.with_retention(store.status().retention),
            leadership: leadership.clone(),
            own_writes: own_writes.clone(),
            delays: delays.clone(),
            members: members.clone(),
            warnings: warnings.clone(),
            table: Default::default(),
        });
        let retries = Arc::new(Retries {
            store: store.clone(),
            settings: current_settings.clone(),
            leadership: leadership.clone(),
            admission: admission.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            locks: locks.clone(),
            delays: delays.clone(),
            counts: counts.clone(),
            events: events.clone(),
        });
        let pop = Arc::new(Pop {
            store: store.clone(),
            clock: clock.clone(),
            delay_levels: store.status().delay_levels,
            leadership: leadership.clone(),
            own_writes: own_writes.clone(),
            log_hold: log_hold.clone(),
            reserve: reserve.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            counts: counts.clone(),
            warnings: warnings.clone(),
            settings: current_settings.clone(),
            events: events.clone(),
            subscriptions: Default::default(),
            adoption: Default::default(),
        });
        let retention = Arc::new(Retention {
            store: store.clone(),
            dir: dir.to_owned(),
            log_file_size: store.status().log_file_size,
            own_writes: own_writes.clone(),
            log_hold,
            reserve: reserve.clone(),
            scheduler: scheduler.clone(),
            transactions: transactions.clone(),
            pop: pop.clone(),
            counts: counts.clone(),
            gaps: Gaps::new(dir),
            clock: clock.clone(),
            lap: Default::default(),
            watch: Default::default(),
            oldest_need: Default::default(),
        });
        let producers = Arc::new(Producers {
            store: store.clone(),
            settings: current_settings.clone(),
            leadership: leadership.clone(),
            admission,
            last_send: last_send.clone(),
            topics: topics.clone(),
            delays,
            transactions: transactions.clone(),
            retries: retries.clone(),
            counts: counts.clone(),
            max_message_size: store.status().max_message_size as usize,
            waits_for_replicas: settings.waits_for_replicas,
            queue_turn: Default::default(),
        });
        Ok(Self {
            health: Arc::new(Health {
                store: store.clone(),
                leadership: leadership.clone(),
                reserve: reserve.clone(),
                retention: retention.clone(),
                last_send: last_send.clone(),
                logged_cause: Default::default(),
            }),
            heartbeats: Heartbeats {
                store: store.clone(),
                leadership: leadership.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                members: members.clone(),
            },
            recall: Recall {
                clock: clock.clone(),
                leadership: leadership.clone(),
                topics: topics.clone(),
                producers: producers.clone(),
                scheduler: scheduler.clone(),
            },
            request_modes: Arc::new(RequestModes::load(dir, &topics, &groups, &current_settings, &events)),
            producers,
            client_memory,
            pulls: Arc::new(Pulls {
                store: store.clone(),
                settings: current_settings.clone(),
                clock: clock.clone(),
                leadership: leadership.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                members: members.clone(),
                resets: resets.clone(),
                counts: counts.clone(),
                is_draining: Default::default(),
            }),
            offsets: Offsets {
                store: store.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                resets: resets.clone(),
            },
            admin: Admin {
                store: store.clone(),
                leadership: leadership.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                members: members.clone(),
                resets: resets.clone(),
                pop: pop.clone(),
                counts: counts.clone(),
                events: events.clone(),
            },
            dead_letters: DeadLetters {
                store: store.clone(),
                leadership: leadership.clone(),
                own_writes,
                topics: topics.clone(),
                members: members.clone(),
                pop: pop.clone(),
                events: events.clone(),
                resending: Default::default(),
            },
            accounts: Arc::new(Accounts::load(dir, cluster, &events)?),
            queries: Queries {
                store: store.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
            },
            progress: GroupProgress {
                store: store.clone(),
                clock: clock.clone(),
                topics: topics.clone(),
                members: members.clone(),
                counts: counts.clone(),
            },
            key_values: KeyValues::new(dir, &events),
            upkeep: Arc::new(Upkeep {
                store: store.clone(),
                leadership: leadership.clone(),
                reserve: reserve.clone(),
                retention: retention.clone(),
                groups,
                scheduler: scheduler.clone(),
                transactions: transactions.clone(),
                pop: pop.clone(),
            }),
            clock: clock.clone(),
            settings: current_settings,
            leadership,
            topics,
            members,
            locks,
            transactions,
            scheduler,
            retries,
            pop,
            reserve,
            retention,
            counts,
            warnings,
            events,
            resets,
        })
    }

    /// Forgets the members, locks and resets that have expired, and moves the rates on. It never waits for the disk.
    pub fn tidy(&self) {
        self.members.tidy();
        self.locks.tidy();
        self.resets.tidy();
        self.counts.sample();
        self.events.tidy();
    }
}
