//! Java recovers our store from a kill as an index file is made, and at each write of its header or slots.

use std::io;
use std::sync::{Arc, Mutex, RwLock};

use fastrand::Rng;
use mqstore::Store;
use mqstore::seam::{Call, Op, Seam};
use tempfile::TempDir;

use crate::java::{Java, assert_both_have, config};
use crate::jvm::ROCKETMQ_5;
use crate::samples::{self, Sample};
use crate::support::*;

const ENTRIES_START: u64 = 40 + 4 * 31;

struct Witness {
    dir: TempDir,
    /// The clock stands still, so that Java cannot tell index files apart by their times.
    time: i64,
    /// The store, while kills are wanted.
    watched: Mutex<Option<Store>>,
    sent: Mutex<Vec<Sample>>,
    /// What each kill left, and how many messages had been sent.
    kills: Mutex<Vec<(TempDir, usize)>>,
    /// Keeps other calls out while the store is copied.
    calls: RwLock<()>,
}

impl Witness {
    fn put(&self, store: &Store, count: usize) {
        let mut sent = self.sent.lock().unwrap();
        let mut random = Rng::with_seed(sent.len() as u64);
        for samples in (0..count).map(|_| Sample::put_for(ROCKETMQ_5, &mut random)) {
            samples::put(store, &samples);
            sent.extend(samples);
        }
        wait_until("the keys are in", || {
            store.status().dispatched == store.status().written
        });
    }

    fn kill(&self) {
        let _alone = self.calls.write().unwrap();
        self.kills
            .lock()
            .unwrap()
            .push((copy_of(self.dir.path()), self.sent.lock().unwrap().len()));
    }
}

impl Seam for Witness {
    fn call(&self, call: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let result = self.calls.read().map(|_shared| run()).unwrap();
        let is_index = call.path.parent().is_some_and(|dir| dir.ends_with("index"));
        let watched = self.watched.lock().unwrap().clone();
        match (&call.op, watched.filter(|_| is_index)) {
            (Op::Write(range), Some(store)) => {
                // Later keys get into the slots, but not into the header of this checkpoint.
                self.put(&store, 1);
                if range.start < ENTRIES_START {
                    self.kill();
                }
            }
            (Op::SetLen, Some(_)) => self.kill(),
            _ => {}
        }
        result
    }

    fn clock(&self, _: i64) -> i64 {
        self.time
    }
}

#[test]
#[ignore = "needs a JVM"]
fn java_finds_every_key_after_a_kill_among_the_index_writes() {
    let witness = Arc::new(Witness {
        dir: scratch(),
        time: std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
        watched: Mutex::default(),
        sent: Mutex::default(),
        kills: Mutex::default(),
        calls: RwLock::default(),
    });
    let store = Store::open(witness.dir.path(), untimed(config(ROCKETMQ_5)).seam(witness.clone())).unwrap();
    witness.put(&store, 110);
    store.checkpoint().unwrap();
    // The second file is first added to, and then filled.
    for count in [10, 80] {
        *witness.watched.lock().unwrap() = Some(store.clone());
        witness.put(&store, count);
        store.checkpoint().unwrap();
        witness.watched.lock().unwrap().take();
    }
    assert_eq!(names_in(witness.dir.path().join("index")).len(), 3);
    store.close().unwrap();

    let (kills, sent) = (witness.kills.lock().unwrap(), witness.sent.lock().unwrap());
    assert!(kills.len() >= 8, "only {} kills", kills.len());
    for (number, (dir, count)) in kills.iter().enumerate() {
        println!("kill {number}");
        let mut java = Java::start(ROCKETMQ_5, dir.path(), &[]);
        assert_both_have(&java.answers(), dir.path(), ROCKETMQ_5, &sent[..*count]);
        java.close();
        assert_verifies(dir.path(), &config(ROCKETMQ_5));
    }
}
