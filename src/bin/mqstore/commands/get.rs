//! `mqstore get`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use mqstore::{Error, GetOptions, GetStatus, QueueStatus, Store, TagFilter, TimeBound};

use crate::output::Output;
use crate::settings::Settings;

const BATCH: u64 = 512;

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

    #[command(flatten)]
    decompress: super::Decompress,
    /// Print only the bodies, one a line
    #[arg(long, conflicts_with = "json")]
    bodies: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let store = settings.open_read_only(&args.dir)?;
    args.decompress.apply(out);
    let mut queues = store.queues()?;
    queues.retain(|queue| queue.topic == args.topic);
    if queues.is_empty() && !matches!(store.topic(&args.topic), Ok(Some(_))) {
        bail!("the store has no topic {:?}; `mqstore inspect` lists the topics", args.topic);
    }
    queues.retain(|queue| args.queue.is_none_or(|wanted| queue.queue_id == wanted));
    if queues.is_empty() && args.queue.is_some() {
        log::warn!("that queue of topic {:?} has never had a message", args.topic);
    }
    let mut left = args.max.unwrap_or(u64::MAX);
    let mut damage_found = !store.recovery().damage.is_empty();
    for queue in &queues {
        damage_found |= print_queue(&store, queue, args, &mut left, out)?;
    }
    Ok(super::failure_if(damage_found || out.has_failed))
}

/// Returns whether a damaged message was stepped over.
fn print_queue(store: &Store, queue: &QueueStatus, args: &Args, left: &mut u64, out: &mut Output) -> Result<bool> {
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
            GetStatus::BeyondEnd => {
                log::warn!("queue {queue_id} ends at offset {}, before {from}", offsets.end);
                break;
            }
            GetStatus::Expired => log::warn!("queue {queue_id} has expired below offset {}", batch.next_offset()),
            _ => {}
        }
        for record in &batch {
            if args.bodies { out.body(&record)? } else { out.message(&record, topic.len())? }
        }
        *left -= batch.len() as u64;
        from = batch.next_offset();
    }
    Ok(damage_found)
}
