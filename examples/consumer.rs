//! A producer in sync mode, and a consumer of all its queues: `cargo run --example consumer`.

use std::time::Duration;

use mqstore::{Config, FlushMode, GetOptions, Message, StartAt, Store, TagFilter};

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
        .map(|n| {
            let order = n / 2;
            let body = format!("order {order}");
            let tag = ["created", "paid"][n % 2];
            store.put_async(&Message::new("orders", &body).queue(order as u32 % 3).tag(tag))
        })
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
    let mut reader = store.read_topic("orders", "billing", StartAt::Earliest)?;
    let mut seen = 0;
    while seen < PAYMENTS
        && let Some(batch) = reader.next_batch(&options)?
    {
        for record in &batch {
            let order = String::from_utf8_lossy(record.body());
            println!("paid: {order}, in queue {}", batch.queue_id());
        }
        reader.commit()?;
        seen += batch.len();
    }
    Ok(())
}
