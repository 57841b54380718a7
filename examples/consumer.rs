//! A producer in sync mode, and a consumer that waits for its messages: `cargo run --example consumer`.

use std::time::Duration;

use mqstore::{Config, FlushMode, GetOptions, Message, Store, TagFilter};

const PAYMENTS: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(
        dir.path(),
        Config::default().log_file_size(1 << 20).flush_mode(FlushMode::Sync),
    )?;
    let consumer = std::thread::spawn({
        let store = store.clone();
        move || consume(&store)
    });

    // Each future has its place in the log once it is made, so one sync can serve them all.
    let puts: Vec<_> = (0..2 * PAYMENTS)
        .map(|n| store.put_async(&Message::new("orders", &format!("order {}", n / 2)).tag(["created", "paid"][n % 2])))
        .collect();
    for put in puts {
        pollster::block_on(put)?;
    }
    consumer.join().expect("the consumer does not panic")?;
    Ok(store.close()?)
}

fn consume(store: &Store) -> mqstore::Result<()> {
    let options = GetOptions::default()
        .tags(TagFilter::any_of(["paid"]))
        .wait(Duration::from_secs(10));
    let (mut from, mut seen) = (0, 0);
    while seen < PAYMENTS {
        let batch = store.get("orders", 0, from, &options)?;
        for record in &batch {
            println!("paid: {}", String::from_utf8_lossy(record.body()));
        }
        (from, seen) = (batch.next_offset(), seen + batch.len());
    }
    Ok(())
}
