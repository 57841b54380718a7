//! `mqstore bench`

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use indicatif::{HumanBytes, HumanCount};
use mqstore::{FlushMode, GetOptions, Message, PutStatus, QueryOptions, Store};
use serde_json::json;

use crate::output::Output;
use crate::settings::{Settings, UsageError};
use crate::text::counted;

const TOPIC: &str = "bench";
const TAG: &str = "tag";
/// Without `--count`, enough is written to cross the end of a default log file.
const DEFAULT_BYTES: u64 = 1200 << 20;
const DEFAULT_SYNC_COUNT: u64 = 20_000;
/// About what a record takes beside its body.
const RECORD_OVERHEAD: u64 = 148;
/// Reading the clock twice costs a good part of a put that does not wait, so only these are timed.
const TIMED_ONE_IN: u64 = 13;
const KEYS_CHECKED: u64 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty directory. The store is left there
    dir: PathBuf,

    /// Threads that put
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    producers: u32,

    /// Messages in all [default: 1.2 GiB of them, or 20000 in sync mode]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    count: Option<u64>,

    /// Bytes in each body
    #[arg(long, default_value_t = 128, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(0..=1 << 30))]
    size: u32,

    /// Queues to spread the messages over
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    queues: u32,

    /// Messages in each put
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    batch: u32,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    if args.dir.exists()
        && args
            .dir
            .read_dir()
            .map_or(true, |mut entries| entries.any(|entry| entry.is_ok_and(|entry| entry.file_name() != "lost+found")))
    {
        bail!(UsageError(format!("{} is not an empty directory; bench needs a new or empty one", args.dir.display())));
    }
    let config = settings.config(&args.dir)?;
    config
        .check_message(&Message::new(TOPIC, &vec![0; args.size as usize]))
        .map_err(|error| UsageError(error.to_string()))?;
    let store = Store::open(&args.dir, config)?;
    let is_sync = store.status().flush_mode == FlushMode::Sync;
    let count = args.count.unwrap_or(if is_sync {
        DEFAULT_SYNC_COUNT
    } else {
        DEFAULT_BYTES / (u64::from(args.size) + RECORD_OVERHEAD)
    });
    let load =
        Load { args, store: &store, count, timed_one_in: if is_sync || args.batch > 1 { 1 } else { TIMED_ONE_IN } };

    let started = Instant::now();
    let latencies = load.put_all()?;
    let put_time = started.elapsed();
    // This waits for the dispatcher.
    let dispatched: u64 = store.queues()?.iter().map(|queue| queue.offsets.end).sum();
    let dispatch_time = started.elapsed();
    ensure!(dispatched == count, "{count} messages were put, but {dispatched} were dispatched");

    let started = Instant::now();
    load.read_back()?;
    let read_time = started.elapsed();
    load.check_keys()?;
    let status = store.status();
    store.close()?;

    let rate = |time: Duration| (count as f64 / time.as_secs_f64()) as u64;
    let [p50, p99, p999, max] =
        [0.5, 0.99, 0.999, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0);
    let files = status.written.div_ceil(status.log_file_size);
    if out.is_json {
        out.json(&json!({
            "count": count, "size": args.size, "producers": args.producers, "queues": args.queues, "batch": args.batch,
            "log_bytes": status.written, "log_files": files,
            "put_per_s": rate(put_time), "dispatched_per_s": rate(dispatch_time), "read_per_s": rate(read_time),
            "p50_us": p50, "p99_us": p99, "p999_us": p999, "max_us": max,
        }))?;
    } else {
        let log = format!("{} in {}", HumanBytes(status.written), counted(files, "log file"));
        out.fact("wrote", format!("{} of {} bytes, {log}", counted(count, "message"), args.size))?;
        out.fact("put", format!("{} a second", HumanCount(rate(put_time))))?;
        out.fact("dispatched", format!("{} a second", HumanCount(rate(dispatch_time))))?;
        out.fact("read", format!("{} a second, each one checked", HumanCount(rate(read_time))))?;
        out.fact("latency", format!("p50 {p50:.1} µs, p99 {p99:.1} µs, p99.9 {p999:.1} µs, max {max:.1} µs"))?;
    }
    Ok(ExitCode::SUCCESS)
}

struct Load<'a> {
    args: &'a Args,
    store: &'a Store,
    count: u64,
    timed_one_in: u64,
}

/// The body and key of one message, both made from its number.
#[derive(Clone)]
struct Payload {
    body: Vec<u8>,
    key: [u8; 16],
}

impl Payload {
    fn new(size: u32) -> Self {
        Self { body: (0..size).map(|at| b'a' + (at % 26) as u8).collect(), key: [0; 16] }
    }

    fn number(&mut self, number: u64) -> &Self {
        // Multiplying by an odd number keeps keys unique, and scatters them over the index as real ones are.
        let scattered = number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let halves = [scattered, scattered >> 4]
            .map(|half| ((half & 0x0F0F_0F0F_0F0F_0F0F) + 0x6161_6161_6161_6161).to_le_bytes());
        self.key.copy_from_slice(halves.as_flattened());
        match self.body.first_chunk_mut() {
            Some(start) => *start = self.key,
            None => self.body.iter_mut().zip(self.key).for_each(|(byte, of_key)| *byte = of_key),
        }
        self
    }

    fn key(&self) -> &str {
        str::from_utf8(&self.key).expect("keys are letters")
    }

    /// The flag carries the number, so that reading back can tell which message it has.
    fn message(&self, number: u64, queue_id: u32) -> Message<'_> {
        Message::new(TOPIC, &self.body)
            .queue(queue_id)
            .tag(TAG)
            .key(self.key())
            .flag(number as i32)
            .reconsume_times((number >> 32) as i32)
    }
}

impl Load<'_> {
    fn put_all(&self) -> Result<Histogram<u64>> {
        let producers = u64::from(self.args.producers);
        let share = |producer: u64| self.count * producer / producers..self.count * (producer + 1) / producers;
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..producers).map(|producer| scope.spawn(move || self.produce(share(producer)))).collect();
            let mut all = Histogram::new(2)?;
            for thread in threads {
                all.add(thread.join().expect("a producer does not panic")?)?;
            }
            Ok(all)
        })
    }

    fn produce(&self, numbers: Range<u64>) -> Result<Histogram<u64>> {
        let Args { size, queues, batch, .. } = *self.args;
        let mut latencies = Histogram::new_with_max(3_600_000_000_000, 2)?;
        let mut payloads = vec![Payload::new(size); batch as usize];
        let (mut queue_id, mut until_timed) = ((numbers.start % u64::from(queues)) as u32, 1);
        for first in numbers.clone().step_by(batch as usize) {
            queue_id = if queue_id + 1 == queues { 0 } else { queue_id + 1 };
            until_timed -= 1;
            let started = (until_timed == 0).then(Instant::now);
            let status = if batch == 1 {
                self.store.put(&payloads[0].number(first).message(first, queue_id))?.status
            } else {
                let numbered = payloads.iter_mut().zip(first..numbers.end);
                let messages: Vec<_> =
                    numbered.map(|(payload, number)| payload.number(number).message(number, queue_id)).collect();
                self.store.put_batch(&messages)?[0].status
            };
            ensure!(status == PutStatus::Acknowledged, "a put timed out before its sync (syncFlushTimeout)");
            if let Some(started) = started {
                latencies.saturating_record(started.elapsed().as_nanos() as u64);
                until_timed = self.timed_one_in;
            }
        }
        Ok(latencies)
    }

    fn read_back(&self) -> Result<()> {
        let mut seen = vec![0u64; self.count.div_ceil(64) as usize];
        let mut expected = Payload::new(self.args.size);
        let options = GetOptions::default();
        for queue in self.store.queues()? {
            let mut from = 0;
            while from < queue.offsets.end {
                let batch = self.store.get(TOPIC, queue.queue_id, from, &options)?;
                ensure!(!batch.is_empty(), "queue {} has nothing at offset {from}", queue.queue_id);
                for record in &batch {
                    let number = u64::from(record.flag() as u32) | (record.reconsume_times() as u64) << 32;
                    let is_right = number < self.count
                        && record.queue_offset() == from
                        && record.body() == expected.number(number).body;
                    ensure!(is_right, "offset {from} of queue {} is not a message that was put", queue.queue_id);
                    seen[(number / 64) as usize] |= 1 << (number % 64);
                    from += 1;
                }
            }
        }
        let found: u64 = seen.iter().map(|word| u64::from(word.count_ones())).sum();
        ensure!(found == self.count, "only {found} of {} messages were read back", self.count);
        Ok(())
    }

    fn check_keys(&self) -> Result<()> {
        let mut expected = Payload::new(self.args.size);
        let has_index = self.store.status().index_files > 0;
        for number in (0..self.count).step_by(self.count.div_ceil(KEYS_CHECKED) as usize).filter(|_| has_index) {
            let hits = self.store.query(TOPIC, expected.number(number).key(), &QueryOptions::default())?;
            let is_right = |hit: mqstore::Record<'_>| hit.body() == expected.body && hit.tag() == Some(TAG);
            ensure!(
                hits.len() == 1 && hits.iter().all(is_right),
                "key {} does not find its one message",
                expected.key()
            );
        }
        Ok(())
    }
}
