//! Our side, step for step as `RocketBench.java`.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use mqstore::{Config, GetOptions, Message, PutStatus, Replication, Role, Store};
use serde_json::json;

pub const COMMAND: &str = "--as-mqstore";
const TOPIC: &str = "bench";

struct Bench {
    store: Store,
    body: Vec<u8>,
    count: u64,
    queues: u64,
    batch: u64,
}

pub fn run(dir: &Path, args: &[String]) {
    let args: HashMap<_, _> = args.iter().filter_map(|arg| arg.split_once('=')).collect();
    let number = |key: &str| args[key].parse::<u64>().unwrap();
    let mut config = Config::default();
    for (key, value) in &args {
        assert!(matches!(config.set(key, value), Ok(None) | Err(mqstore::Error::UnknownSetting { .. })), "{key}");
    }
    let is_replicated = args.get("brokerRole") == Some(&"SYNC_MASTER");
    let started = Instant::now();
    let (store, _replica) = match is_replicated {
        true => pair(dir, config.replication(Replication::default())),
        false => (Store::open(dir.join("store"), config).unwrap(), None),
    };
    let bench = Bench {
        store,
        body: vec![b'x'; number("size") as usize],
        count: number("count"),
        queues: number("queues"),
        batch: number("batch"),
    };
    let result = match args["work"] {
        "restart" => {
            bench.await_dispatch();
            json!({"restart_ms": started.elapsed().as_secs_f64() * 1e3})
        }
        "paced" => {
            let latencies = bench.paced(number("rate"));
            let quantile = |share: f64| latencies[(bench.count as f64 * share) as usize].as_secs_f64() * 1e6;
            json!({"p99_us": quantile(0.99), "p999_us": quantile(0.999)})
        }
        "to-disk" => {
            bench.put(number("producers"), started);
            bench.store.checkpoint().unwrap();
            let status = bench.store.status();
            let index_bytes = 20 * status.index_keys + 20_000_040 * status.index_files as u64;
            json!({"seconds": started.elapsed().as_secs_f64(), "stored_bytes": status.written + 20 * bench.count + index_bytes})
        }
        work => {
            json!({"put_per_s": bench.put(number("producers"), started), "get_per_s": if work == "put-get" { bench.get() } else { 0.0 }})
        }
    };
    println!("@{result}");
    // Like the other side, this ends as in a kill.
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(0) }
}

/// A master, and a replica that is in sync with it.
fn pair(dir: &Path, config: Config) -> (Store, Option<Store>) {
    let [master, replica] = ["store", "replica"].map(|name| Store::open(dir.join(name), config.clone()).unwrap());
    replica.follow(&master.lead(([127, 0, 0, 1], 0).into()).unwrap().to_string()).unwrap();
    while !matches!(master.role(), Role::Master { replicas, .. } if replicas.iter().any(|one| one.is_in_sync)) {
        std::thread::yield_now();
    }
    (master, Some(replica))
}

/// Sixteen hexadecimal digits, scattered as real keys are.
fn key_of(number: u64) -> [u8; 16] {
    let scattered = number.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1 << 63;
    std::array::from_fn(|place| b"0123456789abcdef"[(scattered >> (60 - 4 * place)) as usize & 15])
}

impl Bench {
    fn message<'a>(&'a self, queue: u64, key: &'a [u8; 16]) -> Message<'a> {
        Message::new(TOPIC, &self.body).queue(queue as u32).tag("tag").key(str::from_utf8(key).unwrap())
    }

    fn put_one(&self, number: u64) {
        assert_eq!(
            self.store.put(&self.message(number % self.queues, &key_of(number))).unwrap().status,
            PutStatus::Acknowledged
        );
    }

    /// The time runs from before the open, which makes the first file. Java makes that in its first put.
    fn put(&self, producers: u64, started: Instant) -> f64 {
        let produce = |producer: u64| {
            let share = self.count * producer / producers..self.count * (producer + 1) / producers;
            if self.batch == 1 {
                return share.for_each(|number| self.put_one(number));
            }
            // Kafka's side makes its batch beforehand too.
            let keys: Vec<_> = (0..self.batch).map(key_of).collect();
            for first in share.step_by(self.batch as usize) {
                let queue = first / self.batch % self.queues;
                self.store.put_batch(&keys.iter().map(|key| self.message(queue, key)).collect::<Vec<_>>()).unwrap();
            }
        };
        std::thread::scope(|scope| (0..producers).for_each(|producer| drop(scope.spawn(move || produce(producer)))));
        self.await_dispatch();
        self.count as f64 / started.elapsed().as_secs_f64()
    }

    fn await_dispatch(&self) {
        assert_eq!(
            (0..self.queues).map(|queue| self.store.queue_range(TOPIC, queue as u32).unwrap().end).sum::<u64>(),
            self.count
        );
    }

    fn paced(&self, rate: u64) -> Vec<Duration> {
        let mut latencies = vec![Duration::MAX; self.count as usize];
        self.put_one(self.count);
        let started = Instant::now();
        for (number, latency) in (0..).zip(&mut latencies) {
            let due = started + Duration::from_nanos(number * 1_000_000_000 / rate);
            while Instant::now() < due {
                std::hint::spin_loop();
            }
            self.put_one(number);
            *latency = due.elapsed();
        }
        latencies.sort_unstable();
        latencies
    }

    fn get(&self) -> f64 {
        let (started, options) = (Instant::now(), GetOptions::default().max_count(32));
        let (mut read, mut touched) = (0, 0);
        for queue in 0..self.queues as u32 {
            let (mut from, end) = (0, self.store.queue_range(TOPIC, queue).unwrap().end);
            while from < end {
                let batch = self.store.get(TOPIC, queue, from, &options).unwrap();
                touched += batch
                    .iter()
                    .map(|record| record.body().iter().step_by(64).map(|&byte| u64::from(byte)).sum::<u64>())
                    .sum::<u64>();
                (read, from) = (read + batch.len() as u64, batch.next_offset());
            }
        }
        assert!(read == self.count && touched > 0);
        self.count as f64 / started.elapsed().as_secs_f64()
    }
}
