//! `mqstore get`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use mqstore::{Error, GetOptions, GetStatus, QueueStatus, Record, Store, TagFilter, TimeBound, Transaction};

use crate::output::Output;
use crate::settings::Settings;

const BATCH: u64 = 512;
const POLL_PERIOD: Duration = Duration::from_millis(20);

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
    #[command(flatten)]
    decompress: super::Decompress,
    /// Print only the bodies, one a line
    #[arg(long, conflicts_with = "json")]
    bodies: bool,
}

struct Printed {
    /// How many more messages `--max` allows.
    left: u64,
    /// The log offset of each queue's last. After a compaction that may lie beyond the log's end at the open.
    last: BTreeMap<u32, u64>,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let mut store = settings.open_read_only(&args.dir)?;
    // Until there is a log, nothing says how large its files will be.
    while args.follow && store.status().written == 0 {
        out.rest(POLL_PERIOD)?;
        store = Store::open_read_only(&args.dir, settings.config(&args.dir)?)?;
    }
    args.decompress.apply(out);
    let mut queues = store.queues()?;
    queues.retain(|queue| queue.topic == args.topic);
    if queues.is_empty() && !matches!(store.topic(&args.topic), Ok(Some(_))) {
        ensure!(args.follow, "the store has no topic {:?}; `mqstore inspect` lists the topics", args.topic);
        log::warn!("the store has no topic {:?} yet", args.topic);
    }
    queues.retain(|queue| args.queue.is_none_or(|wanted| queue.queue_id == wanted));
    if queues.is_empty() && args.queue.is_some() && !args.follow {
        log::warn!("that queue of topic {:?} has never had a message", args.topic);
    }
    let mut printed = Printed { left: args.max.unwrap_or(u64::MAX), last: BTreeMap::new() };
    let mut damage_found = !store.recovery().damage.is_empty();
    for queue in &queues {
        damage_found |= print_queue(&store, queue, args, &mut printed, out)?;
    }
    if args.follow {
        damage_found |= follow(&store, args, printed, out)?;
    }
    Ok(super::failure_if(damage_found || out.has_failed))
}

/// Returns whether a damaged message was stepped over.
fn print_queue(
    store: &Store,
    queue: &QueueStatus,
    args: &Args,
    printed: &mut Printed,
    out: &mut Output,
) -> Result<bool> {
    let Printed { left, last } = printed;
    let QueueStatus { topic, queue_id, offsets, .. } = queue;
    let mut from = match args.since {
        Some(time) => store.offset_by_time(topic, *queue_id, time, TimeBound::Lower)?,
        None => args.from.unwrap_or(offsets.start),
    };
    let options = GetOptions::default().tags(TagFilter::parse(args.tag.as_deref().unwrap_or_default()));
    let mut damage_found = false;
    while *left > 0 {
        let batch = match store.get(topic, *queue_id, from, &options.clone().max_count(BATCH.min(*left) as usize)) {
            Err(Error::Damaged { damage, resume_at: Some(resume_at), .. }) => {
                log::error!("skipping offset {} of queue {queue_id}: {damage}", resume_at - 1);
                (from, damage_found) = (resume_at, true);
                continue;
            }
            result => result?,
        };
        match batch.status() {
            GetStatus::NothingNew => break,
            GetStatus::BeyondEnd if args.follow => break,
            GetStatus::BeyondEnd => {
                log::warn!("queue {queue_id} ends at offset {}, before {from}", offsets.end);
                break;
            }
            GetStatus::Expired => log::warn!("queue {queue_id} has expired below offset {}", batch.next_offset()),
            _ => {}
        }
        for record in &batch {
            print(&record, args, out)?;
        }
        last.extend(batch.iter().last().map(|record| (*queue_id, record.log_offset())));
        *left -= batch.len() as u64;
        from = batch.next_offset();
    }
    Ok(damage_found)
}

fn print(record: &Record<'_>, args: &Args, out: &mut Output) -> std::io::Result<()> {
    if args.bodies { out.body(record) } else { out.message(record, args.topic.len()) }
}

/// Reads on in the log itself, where new queues show too. Returns whether damage was stepped over.
fn follow(store: &Store, args: &Args, printed: Printed, out: &mut Output) -> Result<bool> {
    let Printed { mut left, last } = printed;
    let tags = TagFilter::parse(args.tag.as_deref().unwrap_or_default());
    let is_wanted = |record: &Record<'_>| {
        record.topic() == args.topic
            && matches!(record.transaction(), Transaction::None | Transaction::Commit)
            && args.queue.is_none_or(|queue_id| record.queue_id() == queue_id)
            && last.get(&record.queue_id()).is_none_or(|&last| record.log_offset() > last)
            && args.from.is_none_or(|from| record.queue_offset() >= from)
            && args.since.is_none_or(|since| record.store_timestamp() >= since)
            && tags.lets_through(record)
    };
    let (mut scan, mut damage_found) = (store.scan(store.status().written), false);
    while left > 0 {
        match scan.next_record() {
            Ok(Some(record)) if is_wanted(&record) => {
                print(&record, args, out)?;
                left -= 1;
            }
            Ok(Some(_)) => {}
            Ok(None) => out.rest(POLL_PERIOD)?,
            Err(Error::Damaged { damage, .. }) => {
                log::error!("skipping what cannot be read: {damage}");
                damage_found = true;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(damage_found)
}
