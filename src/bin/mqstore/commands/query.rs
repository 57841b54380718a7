//! `mqstore query`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use mqstore::{Hits, MessageId, QueryOptions, Record, Store};

use crate::output::Output;
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("by").required(true).args(["key", "id"])))]
pub struct Args {
    /// The store's directory
    dir: PathBuf,

    /// Only this topic [default: every topic]
    #[arg(long)]
    topic: Option<String>,

    /// Find the messages that have this key
    #[arg(long)]
    key: Option<String>,

    /// Find the message with this id: the store's offset id, or the producer's UNIQ_KEY
    #[arg(long)]
    id: Option<String>,

    /// Not before this store time: Unix milliseconds, RFC 3339, or an age such as 10m
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    begin: Option<i64>,

    /// Not after this store time
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    end: Option<i64>,

    /// Print at most this many, the newest
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    max: u32,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let store = settings.open_read_only(&args.dir)?;
    let exit_code = super::failure_if(!store.recovery().damage.is_empty());
    // Both kinds of id are 32 hexadecimal digits, so only a look can tell them apart.
    if let Some(id) = args.id.as_ref().and_then(|id| id.trim().parse::<MessageId>().ok())
        && let Some(found) = store.get_by_id(&id)?
        && args.topic.as_ref().is_none_or(|topic| topic == found.record().topic())
    {
        out.message(&found.record(), found.record().topic().len())?;
        return Ok(exit_code);
    }
    let key = args.key.as_deref().or(args.id.as_deref()).unwrap_or_default().trim();
    let hits = by_key(&store, key, args)?;
    let mut records: Vec<Record<'_>> = hits.iter().flatten().collect();
    records.sort_by_key(Record::log_offset);
    let newest = &records[records.len().saturating_sub(args.max as usize)..];
    let topic_width = newest.iter().map(|record| record.topic().len()).max().unwrap_or(0);
    newest.iter().try_for_each(|record| out.message(record, topic_width))?;
    if records.is_empty() {
        log::warn!("no message was found");
    } else if newest.len() < records.len() || hits.iter().any(Hits::has_more) {
        log::warn!("more messages match; these are the newest {}. Raise --max, or narrow the time", args.max);
    }
    Ok(if hits.iter().all(|hits| hits.damage().is_empty()) { exit_code } else { ExitCode::FAILURE })
}

fn by_key(store: &Store, key: &str, args: &Args) -> Result<Vec<Hits>> {
    let mut topics: Vec<String> = match &args.topic {
        Some(topic) => vec![topic.clone()],
        None => store.queues()?.into_iter().map(|queue| queue.topic).collect(),
    };
    topics.dedup();
    let options = QueryOptions::default()
        .max_count(args.max as usize)
        .begin(args.begin.unwrap_or(i64::MIN))
        .end(args.end.unwrap_or(i64::MAX));
    Ok(topics.iter().map(|topic| store.query(topic, key, &options)).collect::<Result<_, _>>()?)
}
