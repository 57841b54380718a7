//! An outbox: `cargo run --example outbox`.
//!
//! A change to an account and the event that announces it are one atomic write, so neither exists without the other.
//! A relay passes the events on to another store, whose deduplication drops those that a crash makes it send twice.

use mqstore::{Config, Error, FlushMode, GetOptions, Message, StartAt, Store, Write};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let config = Config::default().log_file_size(1 << 20).flush_mode(FlushMode::Sync);
    let bank = Store::open(dir.path().join("bank"), config.clone())?;
    let mailer = Store::open(dir.path().join("mailer"), config)?;

    deposit(&bank, 0, 50)?;
    deposit(&bank, 1, 20)?;
    // A writer that has missed a change is refused, and its event with it.
    let stale = deposit(&bank, 1, 99);
    assert!(matches!(stale, Err(Error::QueueEndMismatch { actual: 2, .. })));

    relay(&bank, &mailer)?;
    // This is what a crash before the relay's commit leaves.
    bank.commit_offset("relay", "outbox", 0, 0)?;
    relay(&bank, &mailer)?;
    assert_eq!(mailer.queue_range("mail", 0)?, 0..2);

    bank.close()?;
    Ok(mailer.close()?)
}

/// Records a deposit, provided that the account has had exactly `version` changes.
fn deposit(bank: &Store, version: u64, amount: u32) -> mqstore::Result<()> {
    let change = format!("+{amount}");
    let event = format!("account 7 has received {amount}");
    let mut write = Write::new();
    write.put(Message::new("account-7", &change).expect_offset(version));
    write.put(Message::new("outbox", &event));
    bank.write(&write)?;
    Ok(())
}

fn relay(bank: &Store, mailer: &Store) -> mqstore::Result<()> {
    let mut reader = bank.read_topic("outbox", "relay", StartAt::Earliest)?;
    while let Some(batch) = reader.next_batch(&GetOptions::default())? {
        for record in &batch {
            let id = record.message_id().to_string();
            let receipt = mailer.put(&Message::from(&record).topic("mail").dedup_id(&id))?;
            let outcome = if receipt.duplicate { "already sent" } else { "sent" };
            println!("{outcome}: {}", String::from_utf8_lossy(record.body()));
        }
        // The events must be safe over there before they count as sent here.
        mailer.flush()?;
        reader.commit()?;
    }
    Ok(())
}
