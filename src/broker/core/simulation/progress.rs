//! The promise of progress: once the faults have ended, the brokers get going again by themselves.

use std::time::Duration;

use super::model::{Delay, QueueName, Send, TOPICS};
use super::node::{LOG_FILE_SIZE, Node, RETENTION};
use super::trace::Event;
use super::world::World;
use crate::Error;
use crate::broker::core::carry_lap::MAX_REST;
use crate::broker::core::reserve::MAX_WAITING_PERCENT;
use crate::broker::core::settings::millis;

/// The failure of a run that has made no progress starts with this.
pub const STUCK: &str = "stuck";
const ROUNDS_PER_RETENTION: u32 = 2;
/// A file is closed after one retention period, and deleted after another.
const MAX_ROUNDS: u32 = 2 * ROUNDS_PER_RETENTION + 3;
/// A store notices by the real time that someone else has freed room, or that its replica has.
/// The retries are counted and not timed, so that a busy machine does not use them up.
const REAL_RETRIES: u32 = 12;
/// In this time a full replica has looked at its disk again, and has connected again.
const REAL_RETRY_PERIOD: Duration = Duration::from_millis(220);

impl World {
    /// Ends all faults, and lets time pass until the brokers do their job.
    pub fn check_progress(&mut self) {
        self.log("check progress");
        self.end_faults();
        let mut outcome = self.try_progress();
        // Files from before a step back of the clock start to age again when the clock reaches their times.
        let has_stepped_back = self.time_before_step > self.now() - millis(RETENTION);
        let extra_rounds = if has_stepped_back { 2 * ROUNDS_PER_RETENTION } else { 0 };
        for _ in 0..MAX_ROUNDS + extra_rounds {
            let Err(obstacle) = &outcome else { return };
            self.log(format_args!("no progress yet: {obstacle}"));
            self.trace.count(Event::WaitForProgress);
            if self.is_replica_behind {
                std::thread::sleep(REAL_RETRY_PERIOD);
                self.check_queues();
            }
            self.advance(RETENTION / ROUNDS_PER_RETENTION);
            outcome = self.try_progress();
        }
        for _ in 0..REAL_RETRIES {
            if outcome.is_ok() {
                return;
            }
            std::thread::sleep(REAL_RETRY_PERIOD);
            // A broker that has only now noticed the room may rest between two laps of carrying.
            self.advance(MAX_REST);
            outcome = self.try_progress();
        }
        let Err(obstacle) = outcome else { return };
        assert!(self.grow_undersized_replica(), "{STUCK}: {obstacle}\n{}", self.cluster);
        self.check_progress();
    }

    /// Does what the manual tells an operator whose replica reports a full disk, if the master holds more messages than
    /// a disk of the replica's size would let it. No broker can mend that. Returns whether the replica was such a one.
    fn grow_undersized_replica(&mut self) -> bool {
        let master = self.cluster.master();
        let Some(replica) = self.cluster.replica() else {
            return false;
        };
        let waiting_cost = master.core.reserve.loads().total().cost();
        let is_undersized = replica.disk.size() < master.disk.size()
            && waiting_cost > replica.disk.size() / 100 * MAX_WAITING_PERCENT
            && matches!(replica.store.status().trouble, Some(Error::DiskFull { .. }));
        if is_undersized {
            replica.disk.grow_to(master.disk.size());
            self.log("the replica gets a disk as large as the master's");
        }
        is_undersized
    }

    fn try_progress(&mut self) -> Result<(), String> {
        self.free_room();
        if !self.deliver_all() {
            return Err("deliveries fail".to_owned());
        }
        self.find_pinned_log()?;
        let send = Send {
            ids: vec![self.model.new_small_id()],
            queue: QueueName::new(TOPICS[0], 0),
            delay: Delay::None,
            is_transaction: false,
        };
        self.send(&send).ok_or("a send is refused")?;
        self.check_queues();
        if self.is_replica_behind {
            return Err("the replica is behind".to_owned());
        }
        for node in self.cluster.nodes() {
            if let Some(fault) = node.core.health.fault() {
                return Err(fault.to_string());
            }
            if !node.core.upkeep.can_be_elected().unwrap() {
                return Err("the replica cannot be elected".to_owned());
            }
            let max_log_files = self.limits.max_log_files.unwrap_or(u64::MAX);
            assert!(node.disk.log_bytes() / LOG_FILE_SIZE <= max_log_files);
        }
        Ok(())
    }

    /// After upkeep and cleaning, a log must start where retention wants it to.
    fn find_pinned_log(&self) -> Result<(), String> {
        let master = self.cluster.master();
        // Carrying a log that is mostly waiting messages would free nothing.
        let waiting = self.core().reserve.loads().total();
        // A limit on the size may also want the files of fresh copies, which have their notes between them.
        let has_only_copies =
            self.limits.deletes_by_size() && log_len(master) <= waiting.cost() / 2 * 3 + LOG_FILE_SIZE;
        if waiting.bytes > log_len(master) / 4 * 3 || (has_only_copies && waiting.count > 0) {
            return Ok(());
        }
        let masters_start = master.store.status().log_start;
        if masters_start < master.store.wanted_log_start() {
            return Err("the master's log is pinned".to_owned());
        }
        if let Some(count) = self.limits.retained_files
            && log_len(master) > count * LOG_FILE_SIZE
        {
            return Err("the master's log exceeds retentionBytes".to_owned());
        }
        // A replica with a smaller disk may want to delete what its master has yet to carry forward.
        if let Some(replica) = self.cluster.replica()
            && replica.store.status().log_start < replica.store.wanted_log_start().min(masters_start)
        {
            return Err("the replica's log is pinned".to_owned());
        }
        Ok(())
    }
}

fn log_len(node: &Node) -> u64 {
    let status = node.store.status();
    status.written - status.log_start
}
