//! `kill -9` of a real process, round after round on the same directory.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use fastrand::Rng;
use mqstore::Store;

use crate::checker::{Fault, Ledger};
use crate::child::{self, Child, SelfKill};
use crate::support::*;
use crate::{from_env, with_seeds};

const ROUNDS_ON_ONE_DIRECTORY: usize = 20;

#[test]
fn a_kill_at_any_moment_loses_nothing_that_was_promised() {
    child::take_over();
    let mut killed_in: BTreeMap<String, u64> = BTreeMap::new();
    let (mut lost_from_the_pool, mut longest_round) = (0, 0);
    let kills = with_seeds(from_env("MQSTORE_KILLS", 240), |seed| {
        let (dir, mut random, mut ledger, mut kills) = (scratch(), Rng::with_seed(seed), Ledger::default(), 0);
        for _ in 0..ROUNDS_ON_ONE_DIRECTORY {
            // Short rounds hide faults, so some last through many checkpoints and rolls.
            let (write_path, puts) = (random.u64(..), if random.u8(..5) == 0 { 500 } else { 60 });
            let self_kill = match random.u8(..6) {
                0 => Some(SelfKill {
                    phase: "recovery",
                    nth: random.i64(1..35),
                }),
                1 => Some(SelfKill {
                    phase: "close",
                    nth: random.i64(1..40),
                }),
                2 | 3 => Some(SelfKill {
                    phase: "puts",
                    nth: random.i64(1..2 * puts as i64),
                }),
                _ => None,
            };
            let mut events_until_kill = self_kill.is_none().then(|| random.u64(1..12 * puts));
            let before = ledger.placed.values().map(|place| place.end).max().unwrap_or(0);
            let mut child = Child::start(dir.path(), &mut ledger, write_path, puts, self_kill);
            while let Some(event) = child.next_event() {
                ledger.note(event);
                events_until_kill =
                    events_until_kill.and_then(|left| left.checked_sub(1).or_else(|| (child.kill(), None).1));
            }
            match child.wait() {
                status if status.signal() == Some(libc::SIGKILL) => {
                    kills += 1;
                    *killed_in.entry(child.last_seen_in.clone()).or_default() += 1;
                }
                status => assert!(status.success(), "{status} in {}", child.last_seen_in),
            }

            // The copy is recovered here, so that the next child has the crash itself to recover from.
            let (config, mut after_copy) = (child::config(write_path), ledger.clone());
            let outcome = after_copy.check(copy_of(dir.path()).path(), &config, Fault::Kill);
            assert!(
                !outcome.report.queues_rebuilt && !outcome.report.index_rebuilt,
                "{:#?}",
                outcome.report
            );
            if let Ok(store) = Store::open_read_only(dir.path(), config) {
                ledger.settle(&store, Fault::Kill);
            }
            lost_from_the_pool += outcome.lost;
            longest_round = longest_round.max(outcome.report.log_end.saturating_sub(before));
        }
        kills
    });
    println!("{kills} kills: {killed_in:?}");
    for moment in ["recovery", "puts", "allocate", "checkpoint", "close"] {
        assert!(
            killed_in.contains_key(moment),
            "no kill came in {moment}: {killed_in:?}"
        );
    }
    assert!(lost_from_the_pool > 0 && longest_round > 5 * 32768);
}
