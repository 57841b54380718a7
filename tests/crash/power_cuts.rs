//! Simulated power cuts.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use mqstore::{Config, Store};

use crate::checker::{Fault, Ledger};
use crate::simulator::{Image, Process, Simulator};
use crate::support::*;
use crate::workload::{hurried, with_write_path};
use crate::{from_env, with_seeds};

/// A store on the simulated disk.
pub struct Session {
    pub simulator: Arc<Simulator>,
    pub process: Arc<Process>,
    pub store: Store,
}

impl Session {
    pub fn open(simulator: &Arc<Simulator>, dir: &std::path::Path, config: &Config) -> mqstore::Result<Self> {
        let process = simulator.process();
        let store = Store::open(dir.join("store"), config.clone().seam(process.clone()))?;
        Ok(Self {
            simulator: simulator.clone(),
            process,
            store,
        })
    }

    /// Holds the store against the ledger, as after a kill.
    pub fn settled(self) -> Self {
        // The simulator reads the ledger during calls, so it cannot stay locked over them.
        let mut ledger = self.simulator.ledger.lock().unwrap().clone();
        ledger.settle(&self.store, Fault::Kill);
        *self.simulator.ledger.lock().unwrap() = ledger;
        self
    }

    /// Makes `count` puts as a new producer, calling `between` after each. Returns how many failed.
    pub fn produce(&self, count: usize, mut between: impl FnMut()) -> usize {
        let ledger = &self.simulator.ledger;
        let mut producer = ledger.lock().unwrap().new_producer();
        let mut put = || producer.put(&self.store, |event| ledger.lock().unwrap().note(event));
        (0..count).filter(|_| (put().is_err(), between()).0).count()
    }

    pub fn kill(self) {
        self.process.kill();
        assert!(self.store.close().is_err());
    }

    pub fn close(self) -> mqstore::Result<()> {
        self.store.close()?;
        self.simulator.ledger.lock().unwrap().promise_everything();
        Ok(())
    }
}

#[derive(Default, Debug)]
struct Tally {
    cuts: u64,
    lost_sectors: u64,
    lost_messages: u64,
    torn_tails: u64,
}

impl Tally {
    fn check(
        &mut self,
        Image {
            dir,
            mut ledger,
            lost_something,
        }: Image,
        config: &Config,
    ) {
        let outcome = ledger.check(&dir.path().join("store"), config, Fault::PowerCut);
        // Starting over from the whole log would hide a mark that ran ahead of the disk.
        let report = &outcome.report;
        assert!(!report.queues_rebuilt && !report.index_rebuilt, "{report:#?}");
        self.cuts += 1;
        self.lost_sectors += u64::from(lost_something);
        self.lost_messages += u64::from(outcome.lost > 0);
        self.torn_tails += u64::from(report.torn_tail.is_some());
    }

    fn check_all(&mut self, simulator: &Simulator, config: &Config) {
        let images = std::mem::take(&mut simulator.state().images);
        images.into_iter().for_each(|image| self.check(image, config));
    }

    fn assert_faults_happened(&self) {
        println!("{self:?}");
        assert!(
            self.lost_sectors > self.cuts / 4 && self.lost_messages > 0 && self.torn_tails > 0,
            "{self:?}"
        );
    }
}

fn quota() -> u64 {
    from_env("MQSTORE_CUTS", 1600) / 2
}

/// Timers are off and the test flushes, so that a seed gives nearly the same calls each time.
#[test]
fn a_cut_at_every_sync_point_of_a_short_run() {
    let mut tally = Tally::default();
    with_seeds(quota(), |seed| {
        let (dir, mut random, before) = (scratch(), Rng::with_seed(seed), tally.cuts);
        let config = with_write_path(untimed(tiny()), seed).record_crc(seed % 7 != 6);
        let simulator = Simulator::new(dir.path(), seed, Ledger::default());
        simulator.state().cut_chance = 1.0;
        for ends_with_kill in [true, false] {
            let session = Session::open(&simulator, dir.path(), &config).unwrap().settled();
            session.produce(18, || match random.u8(..12) {
                0 => session.store.flush().unwrap(),
                1 => session.store.checkpoint().unwrap(),
                _ => {}
            });
            if ends_with_kill {
                session.kill()
            } else {
                session.close().unwrap()
            }
            tally.check_all(&simulator, &config);
        }
        tally.cuts - before
    });
    tally.assert_faults_happened();
}

/// Each life lasts through several rolls and checkpoints, and the next goes on from one of its
/// cuts or from a kill, in another mode. Recovery itself is cut too.
#[test]
fn cuts_at_random_in_long_runs_and_again_after_recovery() {
    let mut tally = Tally::default();
    with_seeds(quota(), |seed| {
        let (mut dir, mut random, before) = (scratch(), Rng::with_seed(seed), tally.cuts);
        let mut simulator = Simulator::new(dir.path(), seed, Ledger::default());
        let mut after_cut = false;
        for _life in 0..6 {
            let config = with_write_path(hurried(Duration::from_millis(random.u64(1..6))), random.u64(..));
            simulator.state().cut_chance = 0.2;
            let session = Session::open(&simulator, dir.path(), &config).unwrap();
            simulator.state().cut_chance = 0.0;
            tally.check_all(&simulator, &config);
            if after_cut {
                let mut ledger = simulator.ledger.lock().unwrap().clone();
                ledger.settle(&session.store, Fault::PowerCut);
                *simulator.ledger.lock().unwrap() = ledger;
            }
            let session = session.settled();
            simulator.state().cut_chance = 0.03;
            // A few puts over a longer tail that was cut are what would bring stale records back.
            let puts = if random.u8(..3) == 0 {
                random.usize(..4)
            } else {
                random.usize(20..70)
            };
            std::thread::scope(|scope| {
                (0..2).for_each(|_| drop(scope.spawn(|| assert_eq!(session.produce(puts, || ()), 0))))
            });
            if random.bool() {
                let flushed = session.store.status().flushed;
                wait_until("the flush has moved on", || {
                    session.store.status().flushed > flushed || flushed >= session.store.status().written
                });
            }
            let last = simulator.cut();
            session.kill();
            tally.check_all(&simulator, &config);
            tally.check(simulator.cut(), &config);
            after_cut = random.u8(..3) > 0;
            if after_cut {
                dir = last.dir;
                simulator = Simulator::new(dir.path(), random.u64(..), last.ledger);
            }
        }
        tally.cuts - before
    });
    tally.assert_faults_happened();
}

/// Under a long backlog, a checkpoint writes the index's slots before the log is flushed, and drains the queues between
/// its syncs.
#[test]
fn cuts_while_only_the_backlog_has_the_log_flushed() {
    let mut tally = Tally::default();
    with_seeds(quota() / 4, |seed| {
        let (dir, before) = (scratch(), tally.cuts);
        let config = untimed(tiny())
            .checkpoint_interval(Duration::from_millis(1))
            .index_checkpoint_interval(Duration::from_millis(1))
            .index_entries(if seed % 2 == 0 { 40 } else { 5000 })
            .max_backlog_size(1024);
        let simulator = Simulator::new(dir.path(), seed, Ledger::default());
        let session = Session::open(&simulator, dir.path(), &config).unwrap();
        simulator.state().cut_chance = 0.3;
        // Each look at a queue brings the dispatcher level, so that the next put sees the backlog as it is.
        let failed = session.produce(200, || drop(session.store.queue_range("orders", 0)));
        assert_eq!(failed, 0);
        session.kill();
        tally.check_all(&simulator, &config);
        tally.cuts - before
    });
    tally.assert_faults_happened();
}

/// The last checkpoint of the first process is never synced, and the next process's first one is cut.
#[test]
fn a_cut_in_recovery_never_tears_both_checkpoint_slots() {
    for seed in 0..60 {
        let (dir, config) = (scratch(), untimed(tiny()));
        let simulator = Simulator::new(dir.path(), seed, Ledger::default());
        let session = Session::open(&simulator, dir.path(), &config).unwrap();
        session.produce(3, || ());
        let is_checkpoint_sync =
            |call: &mqstore::seam::Call<'_>| call.op.is_sync() && call.path.ends_with("mqstore.checkpoint");
        simulator.state().failure = Some(Box::new(move |call| is_checkpoint_sync(call).then_some(libc::EIO)));
        assert!(session.store.checkpoint().is_err());
        session.kill();
        simulator.state().failure = None;
        simulator.state().cut_chance = 1.0;
        Session::open(&simulator, dir.path(), &config).unwrap().kill();
        for image in std::mem::take(&mut simulator.state().images) {
            let store = Store::open_read_only(image.dir.path().join("store"), config.clone()).unwrap();
            assert!(!store.recovery().adopted, "seed {seed}");
        }
    }
}

/// With this many files, the checkpoint syncs the whole filesystem and not each of them.
#[test]
fn a_checkpoint_of_many_queues_survives() {
    let dir = scratch();
    let simulator = Simulator::new(dir.path(), 1, Ledger::default());
    let session = Session::open(&simulator, dir.path(), &untimed(tiny())).unwrap();
    (0..100).for_each(|queue| {
        _ = session
            .store
            .put(&mqstore::Message::new("t", "x").queue(queue))
            .unwrap()
    });
    session.store.checkpoint().unwrap();
    for _ in 0..20 {
        let image = simulator.cut();
        let store = Store::open(image.dir.path().join("store"), tiny()).unwrap();
        assert_eq!(
            (store.recovery().replayed_records, store.recovery().queues_rebuilt),
            (0, false)
        );
        store.close().unwrap();
        assert_verifies(&image.dir.path().join("store"), &tiny());
    }
}
