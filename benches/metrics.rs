//! What the metrics cost a put: short rounds with and without them, in turn.
//!
//!     cargo bench --bench metrics
//!
//! The store is in memory and its pages are warm, so that puts are as quick as they get and the
//! cost is as large a share as it gets.

use std::time::{Duration, Instant};

use mqstore::{Config, Message, Store};

const ROUNDS: usize = 400;
const PUTS: u32 = 10_000;

fn round(store: &Store) -> f64 {
    let started = Instant::now();
    for number in 0..PUTS {
        store
            .put(
                &Message::new("bench", &[7; 128])
                    .queue(number % 8)
                    .tag("tag")
                    .key("0123456789abcdef"),
            )
            .unwrap();
    }
    let nanos_each = started.elapsed().as_nanos() as f64 / f64::from(PUTS);
    // The dispatcher and the warm window catch up outside the timing.
    store.queue_range("bench", 0).unwrap();
    std::thread::sleep(Duration::from_millis(5));
    nanos_each
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let open = |name: &str, is_on| {
        Store::open(
            dir.path().join(name),
            Config::default().log_file_size(256 << 20).metrics(is_on),
        )
        .unwrap()
    };
    let (with, without) = (open("with", true), open("without", false));
    let pair = |number: usize| match number % 2 {
        0 => (round(&with), round(&without)),
        _ => {
            let first = round(&without);
            (round(&with), first)
        }
    };
    let pairs: Vec<(f64, f64)> = (0..ROUNDS).map(pair).collect();
    let of_pairs = |figure: fn(&(f64, f64)) -> f64| median(pairs.iter().map(figure).collect());
    let (with, without, cost) = (
        of_pairs(|pair| pair.0),
        of_pairs(|pair| pair.1),
        of_pairs(|pair| (pair.0 / pair.1 - 1.0) * 100.0),
    );
    println!(
        "a put takes {with:.0} ns with metrics and {without:.0} ns without; they cost {cost:.1}%, and the target is under 3%"
    );
}
