//! Simulated power cuts at work and in recovery. Each life goes on from a cut or a kill of the last, in another mode.

use std::fs;

use fastrand::Rng;
use mqstore::{Config, RecoveryReport};

use super::{Work, go_on_from, lost_steps};
use crate::checker::{Fault, Ledger};
use crate::power_cuts::Session;
use crate::simulator::{Image, Simulator};
use crate::support::scratch;
use crate::{from_env, with_seeds};

const LIVES: u64 = 4;

#[derive(Default, Debug)]
struct Tally {
    cuts: u64,
    in_recovery: u64,
    lost_steps: u64,
    /// Recoveries that truncated the log at a write's header.
    torn_writes: u64,
    furthest: u64,
}

fn truncated_a_write(report: &RecoveryReport) -> bool {
    // A write header's body, which follows the record's 88 bytes of fields, starts with a magic.
    let torn_bytes = report.torn_tail.as_ref().and_then(|tail| fs::read(&tail.saved_to).ok());
    torn_bytes.is_some_and(|bytes| bytes.get(88..91) == Some(b"\0WR"))
}

impl Tally {
    fn check(&mut self, work: Work, image: &Image, config: &Config) {
        let checked = work.check(&image.dir.path().join("store"), config, &image.ledger, Fault::PowerCut);
        self.cuts += 1;
        self.lost_steps += u64::from(lost_steps(checked.progress, &image.ledger));
        self.torn_writes += u64::from(truncated_a_write(&checked.report));
        self.furthest = self.furthest.max(checked.progress[0]);
    }

    /// Checks the cuts that the simulator has made by itself, and returns their count.
    fn check_all(&mut self, work: Work, simulator: &Simulator, config: &Config) -> u64 {
        let images = std::mem::take(&mut simulator.state().images);
        images.iter().for_each(|image| self.check(work, image, config));
        images.len() as u64
    }
}

/// Audits a store that has just been opened after `fault`, and has the simulator's ledger go on from there.
fn settle(work: Work, session: &Session, fault: Fault) {
    // The simulator reads the ledger during calls, so it cannot stay locked over them.
    let ledger = session.simulator.ledger.lock().unwrap().clone();
    let progress = work.audit(&session.store, &ledger, fault);
    go_on_from(progress, &mut session.simulator.ledger.lock().unwrap());
}

/// Cuts the power under `work` at least `total` times.
fn cut(work: Work, total: u64) -> Tally {
    let mut tally = Tally::default();
    with_seeds(total, |seed| {
        let (mut dir, mut random, before) = (scratch(), Rng::with_seed(seed), tally.cuts);
        let mut simulator = Simulator::new(dir.path(), seed, Ledger::default());
        let mut fault = Fault::Kill;
        for life in 0..LIVES {
            let config = work.config(seed + life);
            simulator.state().cut_chance = if life == 0 { 0.0 } else { 0.15 };
            let session = Session::open(&simulator, dir.path(), &config).unwrap();
            simulator.state().cut_chance = 0.0;
            tally.in_recovery += tally.check_all(work, &simulator, &config);
            settle(work, &session, fault);

            // A few writes over a longer tail that was truncated are what would bring stale records back.
            let steps = if random.u8(..4) == 0 { 2 } else { random.u64(10..30) };
            let tell = |event| simulator.ledger.lock().unwrap().note(event);
            simulator.state().cut_chance = 0.05;
            work.run(&session.store, steps, &tell).unwrap();
            simulator.state().cut_chance = 0.0;
            // These writes have had no time to reach the disk.
            work.run(&session.store, 3, &tell).unwrap();
            session.kill();
            tally.check_all(work, &simulator, &config);
            for _ in 0..4 {
                tally.check(work, &simulator.cut(), &config);
            }

            fault = if random.u8(..4) == 0 {
                Fault::Kill
            } else {
                Fault::PowerCut
            };
            if fault == Fault::PowerCut {
                let image = simulator.cut();
                dir = image.dir;
                simulator = Simulator::new(dir.path(), random.u64(..), image.ledger);
            }
        }
        tally.cuts - before
    });
    println!("{work:?}: {tally:?}");
    tally
}

#[test]
fn transfers_stay_exact() {
    let tally = cut(Work::Transfers, from_env("MQSTORE_CUTS", 120));
    assert!(tally.in_recovery > 0 && tally.lost_steps > 0 && tally.torn_writes > 0);
}

#[test]
fn an_offset_is_never_durable_before_earlier_puts() {
    for work in [Work::Relay, Work::RelayWithFlushes] {
        let tally = cut(work, from_env("MQSTORE_CUTS", 400) / 10);
        assert!(tally.lost_steps > 0 && tally.furthest > 0);
    }
}
