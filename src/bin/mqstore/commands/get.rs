//! `mqstore get`: prints a topic's messages in queue order, and with `--follow` goes on as new ones arrive.
//! With `--latest` it prints only the latest value of a key.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use mqstore::{Error, GetOptions, GetStatus, QueueStatus, Record, Store, TagFilter, TimeBound};

use crate::output::Output;
use crate::settings::Settings;

/// The most messages that one get asks for.
const BATCH_SIZE: u64 = 512;
/// How often `--follow` looks for new messages.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// The options that select messages by their place or their tag, and so do not go with a key.
const SELECTING_OPTIONS: [&str; 6] = ["queue", "from", "since", "max", "tag", "follow"];

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,

    /// The topic
    #[arg(long)]
    topic: String,

    /// Only this queue [default: every queue, one after another]
    #[arg(long, value_parser = super::parse_queue_id, allow_negative_numbers = true)]
    queue: Option<u32>,

    /// Start at this queue offset
    #[arg(long, value_name = "N", conflicts_with = "since")]
    from: Option<u64>,

    /// Start at this store time: Unix milliseconds, RFC 3339, or an age such as 10m
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    since: Option<i64>,

    /// Print at most this many messages
    #[arg(long, value_name = "N")]
    max: Option<u64>,

    /// Only messages with one of these tags, as in 'a || b'
    #[arg(long, value_name = "TAGS")]
    tag: Option<String>,

    /// Go on printing what another process puts, until interrupted or --max is reached
    #[arg(long, short = 'f')]
    follow: bool,

    /// Print only the latest value of --key: its newest message in any queue, unless that has an empty body
    #[arg(long, requires = "key", conflicts_with_all = SELECTING_OPTIONS)]
    latest: bool,

    /// The key for --latest. That of a message with several keys is all of them, as in 'a b'
    #[arg(long, requires = "latest", conflicts_with_all = SELECTING_OPTIONS, value_parser = parse_key)]
    key: Option<String>,
    #[command(flatten)]
    decompress: super::Decompress,
    /// Print only the bodies, one a line
    #[arg(long, conflicts_with = "json")]
    bodies: bool,
}

impl Args {
    fn tag_filter(&self) -> TagFilter {
        TagFilter::parse(self.tag.as_deref().unwrap_or_default())
    }

    fn print_record(&self, record: &Record<'_>, out: &mut Output) -> io::Result<()> {
        if self.bodies {
            out.body(record)
        } else {
            out.message(record, self.topic.len())
        }
    }
}

fn parse_key(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("a key cannot be blank")
    } else {
        Ok(text.to_owned())
    }
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let mut store = settings.open_read_only(&args.dir)?;
    // An empty store does not show how large its log files will be, so `--follow` reopens it until there is a log.
    while args.follow && store.status().written == 0 {
        out.flush_and_sleep(POLL_PERIOD)?;
        store = Store::open_read_only(&args.dir, settings.config(&args.dir)?)?;
    }
    args.decompress.apply(out);
    let queues = select_queues(&store, args)?;
    if let Some(key) = &args.key {
        return print_latest(&store, key, args, out);
    }
    let mut consumer = Consumer {
        store: &store,
        args,
        remaining: args.max.unwrap_or(u64::MAX),
        last_printed: BTreeMap::new(),
        damage_found: !store.recovery().damage.is_empty(),
    };
    for queue in &queues {
        consumer.print_queue(queue, out)?;
    }
    if args.follow {
        consumer.follow(out)?;
    }
    Ok(super::failure_if(consumer.damage_found || out.decompression_failed()))
}

fn print_latest(store: &Store, key: &str, args: &Args, out: &mut Output) -> Result<ExitCode> {
    match store.get_latest(&args.topic, key)? {
        Some(latest) => args.print_record(&latest.record(), out)?,
        None => log::warn!("key {key:?} has no value in topic {:?}", args.topic),
    }
    let damage_found = !store.recovery().damage.is_empty();
    Ok(super::failure_if(damage_found || out.decompression_failed()))
}

/// The queues that `--topic` and `--queue` select. An unknown topic is an error, except with `--follow`.
fn select_queues(store: &Store, args: &Args) -> Result<Vec<QueueStatus>> {
    let mut queues = store.queues()?;
    queues.retain(|queue| queue.topic == args.topic);
    let topic_exists = !queues.is_empty() || matches!(store.topic(&args.topic), Ok(Some(_)));
    if !topic_exists {
        ensure!(
            args.follow,
            "the store has no topic {:?}; `mqstore inspect` lists the topics",
            args.topic
        );
        log::warn!("the store has no topic {:?} yet", args.topic);
    }
    if let Some(queue_id) = args.queue {
        queues.retain(|queue| queue.queue_id == queue_id);
        if queues.is_empty() && !args.follow {
            log::warn!("that queue of topic {:?} has never had a message", args.topic);
        }
    }
    Ok(queues)
}

/// Reads and prints the selected messages, and skips damaged ones.
struct Consumer<'a> {
    store: &'a Store,
    args: &'a Args,
    /// How many more messages `--max` allows.
    remaining: u64,
    /// For each queue id, the log offset of the last message that `print_queue` printed. After a compaction this may
    /// lie beyond where the log ended when the store was opened, and `follow` must not print those messages again.
    last_printed: BTreeMap<u32, u64>,
    damage_found: bool,
}

impl Consumer<'_> {
    /// Prints one queue, from the start that the options choose to the queue's end.
    fn print_queue(&mut self, queue: &QueueStatus, out: &mut Output) -> Result<()> {
        let queue_id = queue.queue_id;
        let mut queue_offset = match self.args.since {
            Some(time) => self
                .store
                .offset_by_time(&queue.topic, queue_id, time, TimeBound::Lower)?,
            None => self.args.from.unwrap_or(queue.offsets.start),
        };
        let base_options = GetOptions::default().tags(self.args.tag_filter());
        while self.remaining > 0 {
            let options = base_options.clone().max_count(BATCH_SIZE.min(self.remaining) as usize);
            let batch = match self.store.get(&queue.topic, queue_id, queue_offset, &options) {
                Err(Error::Damaged {
                    damage,
                    resume_at: Some(resume_at),
                    ..
                }) => {
                    log::error!("skipping offset {} of queue {queue_id}: {damage}", resume_at - 1);
                    self.damage_found = true;
                    queue_offset = resume_at;
                    continue;
                }
                result => result?,
            };
            match batch.status() {
                GetStatus::NothingNew => break,
                GetStatus::BeyondEnd if self.args.follow => break,
                GetStatus::BeyondEnd => {
                    log::warn!(
                        "queue {queue_id} ends at offset {}, before {queue_offset}",
                        queue.offsets.end
                    );
                    break;
                }
                GetStatus::Expired => log::warn!("queue {queue_id} has expired below offset {}", batch.next_offset()),
                _ => {}
            }
            for record in &batch {
                self.args.print_record(&record, out)?;
            }
            if let Some(record) = batch.iter().last() {
                self.last_printed.insert(queue_id, record.log_offset());
            }
            self.remaining -= batch.len() as u64;
            queue_offset = batch.next_offset();
        }
        Ok(())
    }

    /// Prints new messages as another process puts them. This scans the log itself, so new queues show up too.
    fn follow(&mut self, out: &mut Output) -> Result<()> {
        let tags = self.args.tag_filter();
        let mut scan = self.store.scan(self.store.status().written);
        while self.remaining > 0 {
            match scan.next_record() {
                Ok(Some(record)) if self.is_wanted(&record, &tags) => {
                    self.args.print_record(&record, out)?;
                    self.remaining -= 1;
                }
                Ok(Some(_)) => {}
                Ok(None) => out.flush_and_sleep(POLL_PERIOD)?,
                Err(Error::Damaged { damage, .. }) => {
                    log::error!("skipping what cannot be read: {damage}");
                    self.damage_found = true;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Whether a record from the log matches the options, and has not been printed already.
    fn is_wanted(&self, record: &Record<'_>, tags: &TagFilter) -> bool {
        let args = self.args;
        record.topic() == args.topic
            && super::is_queued(record)
            && args.queue.is_none_or(|queue_id| record.queue_id() == queue_id)
            && self
                .last_printed
                .get(&record.queue_id())
                .is_none_or(|&last| record.log_offset() > last)
            && args.from.is_none_or(|from| record.queue_offset() >= from)
            && args.since.is_none_or(|since| record.store_timestamp() >= since)
            && tags.lets_through(record)
    }
}
