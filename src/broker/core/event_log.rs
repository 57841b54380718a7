//! What an operator wants to find in the log. Each kind of event has a limit of its own, so no flood hides another kind.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use log::Level;
use parking_lot::Mutex;

use crate::Clock;

/// The limits are for each period of this length.
const PERIOD: Duration = Duration::from_secs(10);
/// Each kind of request that is not served is logged once in this time.
const UNSERVED_PERIOD: Duration = Duration::from_secs(600);
const MAX_UNSERVED_KINDS: usize = 64;
/// A line is cut to this length, since it may quote a client's text.
const MAX_LINE_CHARS: usize = 2000;

struct Quota {
    /// What the events are called in the line that counts those that were left out.
    name: &'static str,
    level: Level,
    max_lines: u64,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    since: Duration,
    count: u64,
}

#[derive(Default)]
struct Unserved {
    since: Duration,
    names: HashSet<String>,
}

pub struct EventLog {
    clock: Clock,
    changes: Quota,
    refusals: Quota,
    dead_letters: Quota,
    unserved: Mutex<Unserved>,
}

impl EventLog {
    pub fn new(clock: &Clock) -> Self {
        Self {
            clock: clock.clone(),
            changes: Quota::new("administrative changes", Level::Info, 1000),
            refusals: Quota::new("refusals", Level::Warn, 10),
            dead_letters: Quota::new("dead letters", Level::Warn, 10),
            unserved: Mutex::default(),
        }
    }

    /// An administrative change. `deed` goes on from the caller's name, as in "deleted topic orders".
    pub fn change(&self, caller: &impl fmt::Display, deed: fmt::Arguments<'_>) {
        self.changes.log(self.clock.elapsed(), format_args!("{caller} {deed}"));
    }

    /// A failed sign-in, or a call that its caller's rights or settings keep from working.
    pub fn refusal(&self, text: fmt::Arguments<'_>) {
        self.refusals.log(self.clock.elapsed(), text);
    }

    pub fn dead_letter(&self, group: &str, topic: &str, id: &impl fmt::Display) {
        let now = self.clock.elapsed();
        self.dead_letters.log(
            now,
            format_args!("message {id} of topic {topic:?} has become a dead letter of group {group:?}"),
        );
    }

    /// A request of a kind that is not served. `name` says which kind.
    pub fn not_served(&self, client: &impl fmt::Display, name: &str) {
        let now = self.clock.elapsed();
        let mut unserved = self.unserved.lock();
        if now >= unserved.since + UNSERVED_PERIOD {
            unserved.since = now;
            unserved.names.clear();
        }
        if unserved.names.len() < MAX_UNSERVED_KINDS && unserved.names.insert(name.to_owned()) {
            log::warn!("a client at {client} has asked for what is not served: {name:.MAX_LINE_CHARS$}");
        }
    }

    /// Says how many events of a period that has ended were left out. It should be called about every second.
    pub(super) fn tidy(&self) {
        for quota in [&self.changes, &self.refusals, &self.dead_letters] {
            quota.end_period(&mut quota.used.lock(), self.clock.elapsed());
        }
    }
}

impl Quota {
    fn new(name: &'static str, level: Level, max_lines: u64) -> Self {
        Self {
            name,
            level,
            max_lines,
            used: Mutex::default(),
        }
    }

    fn log(&self, now: Duration, text: fmt::Arguments<'_>) {
        if self.admit(now) {
            log::log!(self.level, "{:.MAX_LINE_CHARS$}", text.to_string());
        }
    }

    fn admit(&self, now: Duration) -> bool {
        let mut used = self.used.lock();
        self.end_period(&mut used, now);
        used.count += 1;
        used.count <= self.max_lines
    }

    fn end_period(&self, used: &mut Used, now: Duration) {
        if now < used.since + PERIOD {
            return;
        }
        if used.count > self.max_lines {
            let omitted = used.count - self.max_lines;
            log::log!(self.level, "{omitted} more {} are left out of the log", self.name);
        }
        *used = Used { since: now, count: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_its_quota_in_each_period() {
        let quota = Quota::new("events", Level::Debug, 3);
        let admitted = (0..300).filter(|tenths| quota.admit(Duration::from_millis(100 * tenths)));
        assert_eq!(Vec::from_iter(admitted), [0, 1, 2, 100, 101, 102, 200, 201, 202]);
    }
}
