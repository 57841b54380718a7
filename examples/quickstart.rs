//! Stores three messages and reads them back: `cargo run --example quickstart`.

use mqstore::{Config, GetOptions, Message, QueryOptions, Store};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(dir.path(), Config::default().log_file_size(1 << 20))?;
    for event in ["created", "paid", "shipped"] {
        store.put(&Message::new("orders", event).tag("eu").key("order-7"))?;
    }

    for record in &store.get("orders", 0, 0, &GetOptions::default())? {
        println!("{}: {}", record.queue_offset(), String::from_utf8_lossy(record.body()));
    }
    println!(
        "{} messages have the key order-7",
        store.query("orders", "order-7", &QueryOptions::default())?.len()
    );
    Ok(store.close()?)
}
