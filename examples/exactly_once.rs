//! A pipeline that turns each order into one invoice and one shipment, exactly once:
//! `cargo run --example exactly_once`.
//!
//! A step's results and its progress are one atomic write. After a crash the pipeline goes on from its committed
//! offset, and the store has the results of precisely the orders before that.

use mqstore::{Config, GetOptions, Message, Store, Write};

const ORDERS: u64 = 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let open = || Store::open(dir.path(), Config::default().log_file_size(1 << 20));

    let store = open()?;
    for order in 0..ORDERS {
        let id = format!("order {order}");
        // The id lets a producer that is in doubt send again.
        let message = Message::new("orders", &id).dedup_id(&id);
        store.put(&message)?;
        assert!(store.put(&message)?.duplicate);
    }
    step(&store)?;
    store.close()?;

    let store = open()?;
    while step(&store)? {}
    for topic in ["invoices", "shipments"] {
        assert_eq!(store.queue_range(topic, 0)?, 0..ORDERS);
    }
    Ok(store.close()?)
}

/// Deals with the next few orders. Returns false if there were none.
fn step(store: &Store) -> mqstore::Result<bool> {
    let from = store.committed_offset("fulfilment", "orders", 0)?.unwrap_or(0);
    let orders = store.get("orders", 0, from, &GetOptions::default().max_count(4))?;
    if orders.next_offset() == from {
        return Ok(false);
    }
    let mut write = Write::new();
    for order in &orders {
        write.put(Message::new("invoices", order.body()));
        write.put(Message::new("shipments", order.body()));
    }
    write.commit_offset("fulfilment", "orders", 0, orders.next_offset());
    store.write(&write)?;
    println!("fulfilled orders {:?}", from..orders.next_offset());
    Ok(true)
}
