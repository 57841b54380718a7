//! What the screen and the page both say of a store.

use std::cmp::Reverse;

use indicatif::HumanBytes;
use mqstore::{ConsumerOffset, Durable, GetOptions, Overview, QueueStatus, Shutdown, Status, Store, TopicUse};

use super::number;
use crate::commands::recover;
use crate::text::counted;
use crate::time;

pub const TOPIC_COLUMNS: [&str; 5] = ["TOPIC", ">QUEUES", ">MESSAGES", ">SIZE", ">SHARE"];
pub const QUEUE_COLUMNS: [&str; 5] = ["TOPIC", ">QUEUE", ">MIN", ">MAX", ">MESSAGES"];
pub const LAG_COLUMNS: [&str; 4] = ["GROUP", "TOPIC", ">LAG", "OLDEST UNREAD"];

/// The oldest unread message is looked for in this many of a subscription's queues, those that lag most.
const QUEUES_ASKED: usize = 16;
const MAX_NOTES: usize = 5;

pub struct Report<'a> {
    pub store: &'a Store,
    pub status: Status,
    pub overview: Overview,
    pub queues: Vec<QueueStatus>,
    pub offsets: Vec<ConsumerOffset>,
    /// Each group's offsets in one topic, by falling lag.
    pub lags: Vec<Vec<ConsumerOffset>>,
}

impl<'a> Report<'a> {
    pub fn of(store: &'a Store) -> mqstore::Result<Self> {
        // Offsets that cannot be read are among the notes.
        let offsets = store.consumer_offsets().unwrap_or_default();
        let mut lags: Vec<_> = offsets
            .chunk_by(|one, next| (&one.group, &one.topic) == (&next.group, &next.topic))
            .map(<[_]>::to_vec)
            .collect();
        lags.iter_mut().for_each(|queues| queues.sort_by_key(|at| Reverse(at.lag)));
        lags.sort_by_cached_key(|queues| Reverse(total_lag(queues)));
        Ok(Self { store, status: store.status(), overview: store.overview()?, queues: store.queues()?, offsets, lags })
    }

    pub fn log_files(&self) -> u64 {
        (self.status.written - self.status.log_start).div_ceil(self.status.log_file_size).max(1)
    }

    /// Labels and what they say.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (Self { status, overview, .. }, recovery) = (self, self.store.recovery());
        let Status { log_start, written, log_file_size, .. } = *status;
        let messages = counted(overview.topics.iter().map(|topic| topic.messages).sum(), "message");
        let (queues, topics) =
            (counted(self.queues.len() as u64, "queue"), counted(overview.topics.len() as u64, "topic"));
        let files = format!("{} of {}", counted(self.log_files(), "file"), HumanBytes(log_file_size));
        let mut facts = vec![("state", self.state()), ("content", format!("{messages} in {queues} of {topics}"))];
        let aged = |label, stored| {
            (label, format!("{}, {} ago", time::format(stored), time::rough(time::between(stored, time::now()))))
        };
        facts.extend(
            overview
                .oldest_timestamp
                .map(|stored| aged("oldest", stored))
                .into_iter()
                .chain(overview.newest_timestamp.map(|stored| aged("newest", stored))),
        );
        facts
            .push(("log", format!("{} in {files}, offsets {log_start} to {written}", HumanBytes(written - log_start))));
        let (keys, index_files) = (counted(status.index_keys, "key"), counted(status.index_files as u64, "file"));
        let is_behind = matches!(recovery.shutdown, Shutdown::Crashed | Shutdown::Running) || recovery.index_rebuilt;
        facts.push((
            "index",
            format!("{keys} in {index_files}{}", if is_behind { "; newer keys are taken from the log" } else { "" }),
        ));
        facts.extend([("on disk", self.durable()), ("space", self.space()), ("forecast", self.forecast())]);
        facts.extend(recovery.torn_tail.iter().map(|cut| ("torn tail", recover::describe_cut(cut, false))));
        let troubles = recovery.damage.iter().map(|damage| ("damage", damage.to_string()));
        let mut troubles = troubles.chain(recovery.notes.iter().map(|note| ("note", note.clone())));
        facts.extend(troubles.by_ref().take(MAX_NOTES));
        facts.extend(
            Some(troubles.count())
                .filter(|&more| more > 0)
                .map(|more| ("", format!("… and {more} more; --json lists all"))),
        );
        facts
    }

    fn state(&self) -> String {
        let recovery = self.store.recovery();
        let state = match recovery.shutdown {
            Shutdown::New => "empty",
            Shutdown::Clean => "stopped cleanly",
            Shutdown::Running => "in use by another process",
            _ => "not stopped cleanly; this is what recovery would keep",
        };
        format!("{state}{}", if recovery.adopted { " (no current checkpoint of mqstore's)" } else { "" })
    }

    fn durable(&self) -> String {
        let at = |name: &str, mark: u64| match self.status.written.saturating_sub(mark) {
            0 => format!("{name} to the end"),
            behind => format!("{name} to {mark} ({} behind)", HumanBytes(behind)),
        };
        let until = |name: &str, time: i64| (time > 0).then(|| format!("{name} to {}", time::format(time)));
        let marks = match self.overview.durable {
            Durable::Offsets { log, queues, index, .. } => {
                [Some(at("log", log)), Some(at("queues", queues)), index.map(|index| at("index", index))]
            }
            Durable::Times { log, queues, index, .. } => {
                [until("log", log), until("queues", queues), until("index", index)]
            }
            _ => Default::default(),
        };
        let marks = marks.into_iter().flatten().reduce(|all, mark| format!("{all}, {mark}"));
        let marks = marks.unwrap_or("no marks".to_owned());
        let is_all = self.store.recovery().shutdown == Shutdown::Clean && self.store.recovery().adopted;
        if is_all { format!("all of it; the checkpoint has {marks}") } else { marks }
    }

    fn space(&self) -> String {
        let disk = &self.overview.disk;
        let parts = [("log", disk.log), ("queues", disk.queues), ("index", disk.index), ("compacted", disk.compacted)];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(_, bytes)| *bytes > 0)
            .map(|(name, bytes)| format!("{name} {}", HumanBytes(*bytes)))
            .collect();
        let parts = if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) };
        format!("{}{parts}; {} free", HumanBytes(disk.total()), HumanBytes(disk.filesystem_free))
    }

    fn forecast(&self) -> String {
        let Overview { growth_bytes_per_s: growth, full_in, retention, .. } = self.overview;
        let Some(growth) = growth else { return "too little has been written to tell a rate".to_owned() };
        let when = if self.store.recovery().shutdown == Shutdown::Running { "the last hour's" } else { "its last" };
        let rate = format!("at {when} rate of {} an hour", HumanBytes((growth * 3600.0) as u64));
        match (full_in, retention) {
            _ if growth == 0.0 => "nothing has been written in the last hour".to_owned(),
            (Some(period), _) => format!("{rate}, the disk is full in {}", time::rough(period)),
            (None, Some(period)) => {
                format!("{rate}, the disk lasts if messages expire after {}", time::format_age(period))
            }
            (None, None) => format!("{rate}, the disk lasts"),
        }
    }

    pub fn topic_rows(&self, most: usize) -> Vec<[String; 5]> {
        let total: u64 = self.overview.topics.iter().map(|topic| topic.bytes).sum();
        let row = |TopicUse { name, queues, messages, bytes, is_exact, .. }: &TopicUse| {
            let size = format!("{}{}", if *is_exact { "" } else { "~" }, HumanBytes(*bytes));
            [
                name.clone(),
                number(*queues),
                number(*messages),
                size,
                format!("{:.1}%", *bytes as f64 * 100.0 / total.max(1) as f64),
            ]
        };
        self.overview.topics.iter().take(most).map(row).collect()
    }

    /// Those of the queues that hold most, in the order of their names.
    pub fn queue_rows(&self, most: usize) -> Vec<[String; 5]> {
        let mut queues: Vec<_> = self.queues.iter().enumerate().collect();
        queues.sort_by_key(|(_, queue)| Reverse(queue.offsets.end - queue.offsets.start));
        queues.truncate(most);
        queues.sort_by_key(|(place, _)| *place);
        let row = |(_, QueueStatus { topic, queue_id, offsets, .. }): (usize, &QueueStatus)| {
            [
                topic.clone(),
                queue_id.to_string(),
                offsets.start.to_string(),
                offsets.end.to_string(),
                number(offsets.end - offsets.start),
            ]
        };
        queues.into_iter().map(row).collect()
    }

    pub fn lag_rows(&self, most: usize) -> Vec<[String; 4]> {
        let row = |queues: &Vec<ConsumerOffset>| {
            let oldest =
                queues.iter().take(QUEUES_ASKED).filter(|at| at.lag > 0).filter_map(|at| self.next_unread(at)).min();
            [
                queues[0].group.clone(),
                queues[0].topic.clone(),
                number(total_lag(queues)),
                oldest.map_or("-".to_owned(), time::format),
            ]
        };
        self.lags.iter().take(most).map(row).collect()
    }

    /// Its store time. Damage there is for `verify` to report.
    fn next_unread(&self, at: &ConsumerOffset) -> Option<i64> {
        let from = at.offset.max(self.store.queue_range(&at.topic, at.queue_id).ok()?.start);
        let batch = self.store.get(&at.topic, at.queue_id, from, &GetOptions::default().max_count(1)).ok()?;
        batch.iter().next().map(|record| record.store_timestamp())
    }
}

fn total_lag(queues: &[ConsumerOffset]) -> u64 {
    queues.iter().map(|at| at.lag).sum()
}
