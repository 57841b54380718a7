//! Backups of a store at work.

use std::sync::Mutex;
use std::{fs, thread};

use mqstore::{Message, Store, Write};

use super::{Promise, Work};
use crate::checker::{Fault, Ledger};
use crate::support::*;
use crate::{from_env, with_seeds};

const STEPS: u64 = 30;

#[test]
fn a_backup_under_load_has_whole_writes_and_the_offsets_of_its_log() {
    with_seeds(from_env("MQSTORE_KILLS", 160) / 10, |seed| {
        let work = if seed % 8 < 4 { Work::Transfers } else { Work::Relay };
        let (dir, dest, config) = (scratch(), scratch(), work.config(seed));
        let store = Store::open(dir.path(), config.clone()).unwrap();
        let ledger = Mutex::new(Ledger::default());
        let tell = |event| ledger.lock().unwrap().note(event);
        for round in 0..2 {
            let promised = thread::scope(|scope| {
                let workers = scope.spawn(|| work.run(&store, STEPS, &tell).unwrap());
                wait_until("the work is under way", || {
                    workers.is_finished() || Promise::Placed.of(0, &ledger.lock().unwrap()) > round * STEPS
                });
                let promised = ledger.lock().unwrap().clone();
                mqstore::backup(dir.path(), dest.path(), &config, |_| ()).unwrap();
                promised
            });
            work.check(copy_of(dest.path()).path(), &config, &promised, Fault::Kill);
        }
        2
    });
}

/// A backup can meet the log like this while the store commits a write, but too seldom for a test to wait for it.
#[test]
fn a_backup_leaves_out_a_write_whose_end_is_not_in_the_file_yet() {
    let (dir, dest, config) = (scratch(), scratch(), untimed(tiny()));
    let store = Store::open(dir.path(), config.clone()).unwrap();
    store.put(&Message::new("orders", "order")).unwrap();
    let mut write = Write::from_iter([Message::new("debits", "debit"), Message::new("credits", "credit")]);
    write.commit_offset("tellers", "orders", 0, 1);
    let credit = store.write(&write).unwrap().receipt(1).unwrap();
    let (path, position) = log_place(dir.path(), credit.log_offset);
    let whole_file = fs::read(&path).unwrap();
    let back_up = || {
        mqstore::backup(dir.path(), dest.path(), &config, |_| ()).unwrap();
        assert_verifies(dest.path(), &config);
        let copy = Store::open_read_only(dest.path(), config.clone()).unwrap();
        let counts = ["orders", "debits", "credits"].map(|topic| bodies(&copy, topic, 0).len());
        (counts, copy.committed_offset("tellers", "orders", 0).unwrap())
    };

    overwrite(&path, position, &vec![0; credit.size as usize]);
    assert_eq!(back_up(), ([1, 0, 0], None));
    overwrite(&path, 0, &whole_file);
    assert_eq!(back_up(), ([1, 1, 1], Some(1)));
}
