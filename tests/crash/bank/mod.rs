//! Work whose parts must survive together: bank transfers, plain batches, and outputs with their inputs' offsets.
//!
//! `transfers.rs`, `batches.rs` and `relay.rs` each have one kind of work and its audit. The others have the faults.

mod batches;
mod relay;
mod transfers;

mod backups;
mod kills;
mod power_cuts;
mod promotions;

use std::path::Path;
use std::thread;
use std::time::Duration;

use mqstore::{Config, RecoveryReport, Result, Store};

use crate::checker::{Fault, Ledger};
use crate::support::{HOUR, assert_verifies, untimed};
use crate::workload::{Event, hurried, with_write_path};

/// How many threads work at once. Each has the queues whose id is its number.
const WORKERS: u32 = 2;
const LOG_FILE: u64 = 32768;

type Tell<'a> = &'a (dyn Fn(Event) + Sync);
/// How many steps of each worker a store has.
type Progress = [u64; WORKERS as usize];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Transfers,
    Batches,
    Relay,
    RelayWithFlushes,
}

impl Work {
    pub fn named(name: &str) -> Self {
        let all = [Self::Transfers, Self::Batches, Self::Relay, Self::RelayWithFlushes];
        all.into_iter().find(|work| format!("{work:?}") == name).unwrap()
    }

    pub fn config(self, write_path: u64) -> Config {
        let timed = hurried(Duration::from_millis(3));
        let config = match self {
            Self::Transfers | Self::Batches => timed.offset_flush_interval(Duration::from_millis(5)),
            // No timer flushes the outputs, so only the saving of the offsets can.
            Self::Relay | Self::RelayWithFlushes => untimed(timed).offset_flush_interval(Duration::from_millis(1)),
        };
        let config = config.log_file_size(LOG_FILE).queue_file_size(2000).dedup_window(HOUR);
        with_write_path(config, write_path)
    }

    /// Has each worker take `steps` more steps, from where the store says that it was.
    pub fn run(self, store: &Store, steps: u64, tell: Tell<'_>) -> Result<()> {
        let work = |worker| match self {
            Self::Transfers => transfers::run(store, worker, steps, tell),
            Self::Batches => batches::run(store, worker, steps, tell),
            Self::Relay => relay::run(store, worker, steps, false, tell),
            Self::RelayWithFlushes => relay::run(store, worker, steps, true, tell),
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..WORKERS).map(|worker| scope.spawn(move || work(worker))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }

    /// Checks that an idle store is exact, and that it has what `ledger` says must survive `fault`.
    fn audit(self, store: &Store, ledger: &Ledger, fault: Fault) -> Progress {
        std::array::from_fn(|worker| {
            let worker = worker as u32;
            let done = match self {
                Self::Transfers => transfers::audit(store, worker, ledger),
                Self::Batches => batches::audit(store, worker),
                Self::Relay | Self::RelayWithFlushes => relay::audit(store, worker),
            };
            let mut promised = Promise::SurvivesPowerCut.of(worker, ledger);
            if fault == Fault::Kill {
                promised = promised.max(Promise::SurvivesKill.of(worker, ledger));
            }
            assert!(
                done >= promised,
                "worker {worker} has {done} of {promised} promised steps"
            );
            done
        })
    }

    /// The whole check, for the store in `dir` as a fault left it. It recovers the store, works on, and closes it.
    fn check(self, dir: &Path, config: &Config, ledger: &Ledger, fault: Fault) -> Checked {
        let preview = Store::open_read_only(dir, config.clone()).map(|store| self.audit(&store, ledger, fault));
        let store = Store::open(dir, config.clone()).unwrap();
        let progress = self.audit(&store, ledger, fault);
        assert_eq!(preview.unwrap_or_default(), progress, "read-only, and recovered");
        let report = store.recovery().clone();
        assert!(!report.queues_rebuilt && !report.index_rebuilt, "{report:#?}");

        self.run(&store, 2, &|_| ()).unwrap();
        store.close().unwrap();
        let closed = Store::open_read_only(dir, config.clone()).unwrap();
        assert_eq!(self.audit(&closed, ledger, fault), progress.map(|done| done + 2));
        assert_verifies(dir, config);
        Checked { progress, report }
    }
}

struct Checked {
    progress: Progress,
    report: RecoveryReport,
}

/// What a worker has been promised. Each is a count of its steps.
#[derive(Clone, Copy)]
enum Promise {
    /// No promise: the steps have their places in the log.
    Placed,
    SurvivesKill,
    SurvivesPowerCut,
    /// On a master, the in-sync set has the steps.
    Acknowledged,
    /// The topics, groups and flushed offsets that these steps begin with are acknowledged.
    Declared,
}

impl Promise {
    fn index(self, worker: u32) -> usize {
        self as usize * WORKERS as usize + worker as usize
    }

    fn of(self, worker: u32, ledger: &Ledger) -> u64 {
        ledger.promised[self.index(worker)]
    }

    fn event(self, worker: u32, steps: u64) -> Event {
        Event::Promised(self.index(worker), steps)
    }
}

/// Whether a fault took steps that had their places in the log, as some modes allow.
fn lost_steps(progress: Progress, ledger: &Ledger) -> bool {
    (0..WORKERS).any(|worker| progress[worker as usize] < Promise::Placed.of(worker, ledger))
}

/// Makes `ledger` that of a store which was found with `progress`.
fn go_on_from(progress: Progress, ledger: &mut Ledger) {
    for (worker, done) in (0..).zip(progress) {
        ledger.note(Promise::Placed.event(worker, done));
        ledger.note(Promise::SurvivesKill.event(worker, done));
    }
}

/// A body that names its worker and step, and has `padding` more bytes.
fn body(worker: u32, step: u64, padding: usize) -> String {
    format!("{worker} {step} {}", "x".repeat(padding))
}

/// The worker and the step that a body names.
fn parse(body: &[u8]) -> (u32, u64) {
    let mut words = std::str::from_utf8(body).unwrap().split(' ');
    let worker = words.next().unwrap().parse().unwrap();
    (worker, words.next().unwrap().parse().unwrap())
}
