//! `kill -9` of a real process at work, round after round on the same directory, with each way to the disk in turn.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use fastrand::Rng;

use super::{Work, go_on_from, lost_steps};
use crate::checker::{Fault, Ledger};
use crate::child::{self, Child, SelfKill};
use crate::support::{copy_of, scratch};
use crate::{from_env, with_seeds};

const ROUNDS_ON_ONE_DIRECTORY: u64 = 8;
const STEPS: u64 = 40;

/// Kills `work` at least `total` times.
fn kill(work: Work, total: u64) {
    child::take_over();
    let mut killed_in: BTreeMap<String, u64> = BTreeMap::new();
    let (mut losses, mut furthest) = (0, 0);
    let kills = with_seeds(total, |seed| {
        let (dir, mut random, mut ledger, mut kills) = (scratch(), Rng::with_seed(seed), Ledger::default(), 0);
        for round in 0..ROUNDS_ON_ONE_DIRECTORY {
            let write_path = seed + round;
            let self_kill = match random.u8(..8) {
                0 => Some(("recovery", 30)),
                1 => Some(("close", 20)),
                2 | 3 => Some(("puts", 60)),
                _ => None,
            };
            let self_kill = self_kill.map(|(phase, max_calls)| SelfKill {
                phase,
                nth: random.i64(1..max_calls),
            });
            // A child that the test kills has work enough to be busy when the signal comes.
            let kill_at_event = self_kill.is_none().then(|| random.u64(1..2 * STEPS));
            let steps = if self_kill.is_some() { STEPS } else { 20 * STEPS };
            let mut child = Child::start_work(dir.path(), work, write_path, steps, self_kill);
            let mut event_count = 0;
            while let Some(event) = child.next_event() {
                ledger.note(event);
                event_count += 1;
                if Some(event_count) == kill_at_event {
                    child.kill();
                }
            }
            let status = child.wait();
            if status.signal() == Some(libc::SIGKILL) {
                kills += 1;
                *killed_in.entry(child.last_seen_in.clone()).or_default() += 1;
            } else {
                assert!(status.success(), "{status} in {}", child.last_seen_in);
            }

            // The copy is recovered here, so that the next child has the crash itself to recover from.
            let copy = copy_of(dir.path());
            let checked = work.check(copy.path(), &work.config(write_path), &ledger, Fault::Kill);
            losses += u64::from(lost_steps(checked.progress, &ledger));
            furthest = furthest.max(checked.progress[0]);
            go_on_from(checked.progress, &mut ledger);
        }
        kills
    });
    println!("{work:?}: {kills} kills, of which {losses} took steps that were not promised: {killed_in:?}");
    assert!(killed_in.contains_key("puts") && furthest > 0, "{killed_in:?}");
}

#[test]
fn transfers_stay_exact() {
    kill(Work::Transfers, from_env("MQSTORE_KILLS", 20));
}

#[test]
fn a_plain_batch_to_three_topics_is_never_split() {
    kill(Work::Batches, from_env("MQSTORE_KILLS", 60) / 4);
}

#[test]
fn an_offset_is_never_saved_before_earlier_puts() {
    for work in [Work::Relay, Work::RelayWithFlushes] {
        kill(work, from_env("MQSTORE_KILLS", 60) / 10);
    }
}
