//! A seeded simulation of the core: random calls, clock steps, retention and restarts over simulated days, against a
//! simple model. Nothing may be lost, early or repeated beyond what is promised, and nothing deleted may return.
//! Most seeds add size limits, full disks and lost replicas, after which the brokers must get going again.
//!
//! `MQSTORE_SEEDS` says how many seeds run. `MQSTORE_SEED` names the first, and by itself replays that one seed.
//! A failure then shows all its steps. The stores' own threads decide when a full disk is noticed, so a replay of a
//! seed with limits may take another course. `MQSTORE_STEPS` sets the length of a run, and `MQSTORE_OMITS_RESERVE`
//! takes the reserved room out.

mod checks;
mod cluster;
mod disk;
mod drain;
mod limits;
mod model;
mod node;
mod producer;
mod progress;
mod steps;
mod trace;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use trace::{Event, Trace};
use world::World;

const DEFAULT_SEED_COUNT: u64 = 18;
const DEFAULT_STEP_COUNT: u64 = 500;
const MAX_REPORTED_LINES: usize = 60;
/// A run spends much of its time waiting for the threads of its stores.
const THREAD_COUNT: usize = 6;

#[derive(Clone, Copy)]
struct RunSettings {
    step_count: u64,
    omits_reserve: bool,
}

struct Run {
    seed: u64,
    trace: Trace,
    failure: Option<String>,
}

impl Run {
    fn is_stuck(&self) -> bool {
        let failure = self.failure.as_ref();
        failure.is_some_and(|failure| failure.starts_with(progress::STUCK))
    }
}

/// In this run, a full log sees four restarts and failovers in a row, and each has the master log its whole state.
#[test]
fn replicas_that_keep_connecting_do_not_use_up_the_reserve() {
    assert_short_run_passes(171);
}

/// In this run, a group receives expired messages, the master fails, and its successor cleans before any review.
#[test]
fn a_new_master_keeps_the_messages_in_flight() {
    assert_short_run_passes(552);
}

/// In this run, a replica stays full for so long that it drops the note that its lost timer has been delivered.
#[test]
fn a_replica_that_was_far_too_small_can_be_elected_once_it_has_room() {
    assert_short_run_passes(396);
}

#[test]
fn the_core_keeps_its_promises() {
    let named_seed = number_from_env("MQSTORE_SEED");
    let default_count = if named_seed.is_some() { 1 } else { DEFAULT_SEED_COUNT };
    let seed_count = number_from_env("MQSTORE_SEEDS").unwrap_or(default_count);
    let first_seed = named_seed.unwrap_or(1);
    let settings = RunSettings {
        step_count: number_from_env("MQSTORE_STEPS").unwrap_or(DEFAULT_STEP_COUNT),
        omits_reserve: std::env::var_os("MQSTORE_OMITS_RESERVE").is_some(),
    };
    let runs = run_all(first_seed..first_seed + seed_count, settings);

    let max_lines = if named_seed.is_some() {
        usize::MAX
    } else {
        MAX_REPORTED_LINES
    };
    let mut failed_seeds = Vec::new();
    for run in &runs {
        if let Some(failure) = &run.failure {
            let steps = run.trace.last_lines(max_lines);
            println!("{steps}\nseed {} failed after those steps: {failure}\n", run.seed);
            failed_seeds.push(run.seed);
        }
    }
    assert!(
        failed_seeds.is_empty(),
        "{} of {seed_count} seeds failed, {} of them stuck: {failed_seeds:?}\n\
         replay one with: MQSTORE_SEED=N cargo test --lib keeps_its_promises",
        failed_seeds.len(),
        runs.iter().filter(|run| run.is_stuck()).count()
    );
    if seed_count >= DEFAULT_SEED_COUNT {
        let seen: BTreeSet<&Event> = runs.iter().flat_map(|run| run.trace.counts().keys()).collect();
        let missing: Vec<&Event> = Event::ALL.iter().filter(|event| !seen.contains(event)).collect();
        assert!(missing.is_empty(), "no seed came to {missing:?}");
    }
}

#[test]
fn a_broker_without_reserved_room_gets_stuck() {
    let settings = RunSettings {
        step_count: DEFAULT_STEP_COUNT,
        omits_reserve: true,
    };
    assert!(run_all(2..8, settings).iter().any(Run::is_stuck));
}

fn assert_short_run_passes(seed: u64) {
    let settings = RunSettings {
        step_count: 250,
        omits_reserve: false,
    };
    assert_eq!(run_all(seed..seed + 1, settings)[0].failure, None);
}

fn run_all(seeds: Range<u64>, settings: RunSettings) -> Vec<Run> {
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().next();
    let runs = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..THREAD_COUNT {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let run = run(seed, settings);
                    runs.lock().push(run);
                }
            });
        }
    });
    runs.into_inner()
}

fn run(seed: u64, settings: RunSettings) -> Run {
    let mut world = World::new(seed, settings.omits_reserve);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for _ in 0..settings.step_count {
            world.take_random_step();
        }
        world.check_progress();
        world.drain();
    }));
    let failure = outcome.err().map(|panic| match panic.downcast::<String>() {
        Ok(message) => format!("{message}\n{:?}", world.limits),
        Err(_) => "see the panic above".to_owned(),
    });
    if failure.is_none() {
        world.trace.forget_lines();
    }
    Run {
        seed,
        trace: world.trace,
        failure,
    }
}

fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
