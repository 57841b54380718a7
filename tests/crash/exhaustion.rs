//! Running out of descriptors, memory or mappings, which must stop the store only for as long as it lasts.

use std::fs::File;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use mqstore::seam::{Call, Op};
use mqstore::{Config, DispatchHook, Error, Message, QueryOptions, Record, Store, TopicOptions};

use crate::checker::{Fault, Ledger, read_all};
use crate::power_cuts::Session;
use crate::simulator::Simulator;
use crate::support::seams::Steered;
use crate::support::*;
use crate::with_seeds;
use crate::workload::{hurried, with_write_path};

const ERRNOS: [i32; 3] = [libc::EMFILE, libc::ENOMEM, libc::ENFILE];

fn takes_a_resource(call: &Call<'_>) -> bool {
    matches!(call.op, Op::Open | Op::Create | Op::List | Op::Map)
}

/// Tiny files and caches, so that most steps have to open something.
fn config(seed: u64) -> Config {
    let config = hurried(Duration::from_millis(1))
        .index_entries(40)
        .max_mapped_files(2)
        .max_open_queue_files(2);
    with_write_path(config, seed)
}

/// The value of a call that may fail only for lack of resources.
#[track_caller]
fn unless_exhausted<T>(result: mqstore::Result<T>) -> Option<T> {
    match result {
        Err(Error::OutOfResources { .. }) => None,
        result => Some(result.unwrap()),
    }
}

/// Repeats `call` for as long as it fails for lack of resources.
#[track_caller]
fn persist<T>(mut call: impl FnMut() -> mqstore::Result<T>) -> T {
    let mut value = None;
    wait_until("the call succeeds", || {
        value = unless_exhausted(call());
        value.is_some()
    });
    value.unwrap()
}

#[test]
fn a_power_cut_during_or_after_a_shortage_loses_nothing_that_was_promised() {
    with_seeds(12, |seed| {
        let dir = scratch();
        let config = config(seed);
        let simulator = Simulator::new(dir.path(), seed, Ledger::default());
        let session = Session::open(&simulator, dir.path(), &config).unwrap();
        let period = Rng::with_seed(seed).usize(5..30);
        let errno = ERRNOS[seed as usize % 3];
        let mut count = 0;
        simulator.state().failure = Some(Box::new(move |call| {
            count += usize::from(takes_a_resource(call));
            (takes_a_resource(call) && count % period == 0).then_some(errno)
        }));
        let mut images = Vec::new();
        for _ in 0..4 {
            session.produce(60, || _ = unless_exhausted(session.store.checkpoint()));
            images.push(simulator.cut());
        }
        assert!(simulator.state().failures > 10);

        simulator.state().failure = None;
        wait_until("the trouble has passed", || session.store.status().trouble.is_none());
        // The allocator may yet publish a failure that it met before.
        wait_until("no put fails", || session.produce(60, || ()) == 0);
        session.store.flush().unwrap();
        assert!(read_all(&session.store) == simulator.ledger.lock().unwrap().placed);
        session.close().unwrap();
        images.push(simulator.cut());
        for mut image in images {
            let store_dir = image.dir.path().join("store");
            let report = image.ledger.check(&store_dir, &config, Fault::PowerCut).report;
            assert!(!report.queues_rebuilt && !report.index_rebuilt, "{report:#?}");
        }
        1
    });
}

/// A hook that notes the log offset of each record.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<u64>>>);

impl DispatchHook for Seen {
    fn dispatch(&self, record: &Record<'_>) -> io::Result<()> {
        self.0.lock().unwrap().push(record.log_offset());
        Ok(())
    }
}

#[test]
fn retention_compaction_snapshots_and_hooks_go_on_after_a_shortage() {
    const ROUNDS: u64 = 6;
    const PUTS_PER_ROUND: u64 = 60;
    with_seeds(8, |seed| {
        let dir = scratch();
        let seam = Steered::at(NOON);
        let seen = Seen::default();
        let config = config(seed)
            .clean_interval(Duration::from_millis(5))
            .offset_flush_interval(Duration::from_millis(5))
            .delete_interval(Duration::ZERO)
            .seam(seam.clone());
        let store = Store::open(dir.path(), config.clone().hook(seen.clone())).unwrap();
        store
            .set_topic("table", &TopicOptions::default().compact(true))
            .unwrap();
        let random = Mutex::new(Rng::with_seed(seed));
        seam.fail(usize::MAX, ERRNOS[seed as usize % 3], move |call| {
            takes_a_resource(call) && random.lock().unwrap().u8(..12) == 0
        });

        let mut log_offsets = Vec::new();
        for round in 0..ROUNDS {
            seam.set_time(NOON + round as i64 * 72 * HOUR_MS);
            let topic = format!("topic-{round}");
            persist(|| store.set_topic(&topic, &TopicOptions::default()));
            for number in 0..PUTS_PER_ROUND {
                let key = format!("{round}-{number}");
                for topic in [&topic, "table"] {
                    let message = Message::new(topic, &[7; 100]).key(&key);
                    log_offsets.push(persist(|| store.put(&message)).log_offset);
                }
            }
            persist(|| store.commit_offset("group", &topic, 0, PUTS_PER_ROUND));
            unless_exhausted(store.flush_offsets());
            unless_exhausted(store.clean());
        }
        assert!(seam.failed() > 10);

        seam.release();
        wait_until("the trouble has passed", || store.status().trouble.is_none());
        wait_until("the log expires", || store.status().log_start > 0);
        store.close().unwrap();
        assert_eq!(*seen.0.lock().unwrap(), log_offsets);
        assert_verifies(dir.path(), &config);

        let store = Store::open(dir.path(), config).unwrap();
        assert_eq!(store.recovery().shutdown, mqstore::Shutdown::Clean);
        assert_eq!(
            read_queue(&store, "table", 0, |_| ()).len() as u64,
            ROUNDS * PUTS_PER_ROUND
        );
        for round in 0..ROUNDS {
            let offset = store.committed_offset("group", &format!("topic-{round}"), 0);
            assert_eq!(offset.unwrap(), Some(PUTS_PER_ROUND));
        }
        let last_topic = format!("topic-{}", ROUNDS - 1);
        assert_eq!(read_queue(&store, &last_topic, 0, |_| ()).len() as u64, PUTS_PER_ROUND);
        1
    });
}

#[test]
fn an_open_that_lacks_a_descriptor_takes_no_file_for_damaged() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    put_numbered(&store, 0..150);
    for offset in [1, 2] {
        store.commit_offset("group", "t", 0, offset).unwrap();
        store.flush_offsets().unwrap();
    }
    store.close().unwrap();

    for nth in 0.. {
        let copy = copy_of(dir.path());
        let seam = Steered::new();
        let count = Mutex::new(0..);
        seam.fail(1, libc::EMFILE, move |call| {
            takes_a_resource(call) && count.lock().unwrap().next() == Some(nth)
        });
        let store = persist(|| Store::open(copy.path(), tiny().seam(seam.clone())));
        seam.release();
        assert_eq!(store.recovery().notes, Vec::<String>::new(), "call {nth}");
        assert_eq!(store.committed_offset("group", "t", 0).unwrap(), Some(2));
        assert_eq!(bodies(&store, "t", 0), numbered(0..150));
        if seam.failed() == 0 {
            assert!(nth > 10);
            return;
        }
    }
}

#[test]
fn puts_resume_after_the_process_has_really_run_out_of_descriptors() {
    const IS_CHILD: &str = "MQSTORE_HAS_FEW_DESCRIPTORS";
    const LIMIT: u64 = 128;
    if std::env::var_os(IS_CHILD).is_none() {
        let status = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(IS_CHILD, "1")
            .status();
        assert!(status.unwrap().success());
        return;
    }
    let limit = libc::rlimit {
        rlim_cur: LIMIT,
        rlim_max: LIMIT,
    };
    // SAFETY: `limit` outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let take_descriptors = || -> Vec<File> { std::iter::from_fn(|| File::open("/dev/null").ok()).collect() };

    for write_path in 0..4 {
        let dir = scratch();
        let config = with_write_path(hurried(Duration::from_millis(1)), write_path);
        let free_before = take_descriptors().len();
        let store = Store::open(dir.path(), config.clone()).unwrap();
        let put = |number: usize| store.put(&Message::new("t", &format!("m{number}")).key(&format!("k{number}")));

        // Reading many queues, log files and index files fills every cache.
        for queue_id in 0..200 {
            let message = Message::new("wide", &[7; 1000]).queue(queue_id).key("k");
            store.put(&message).unwrap();
        }
        store.checkpoint().unwrap();
        (0..200).for_each(|queue_id| assert_eq!(read_queue(&store, "wide", queue_id, |_| ()).len(), 1));
        assert!(!store.query("wide", "k", &QueryOptions::default()).unwrap().is_empty());
        let mut taken = take_descriptors();
        assert!(free_before - taken.len() <= LIMIT as usize / 4 + 8);

        let mut stored = 0;
        let refusal = loop {
            taken.extend(take_descriptors());
            match put(stored) {
                Ok(_) => stored += 1,
                Err(error) => break error,
            }
        };
        assert!(
            refusal
                .to_string()
                .starts_with("out of file descriptors (ulimit -n): cannot "),
            "{refusal}"
        );
        wait_until("the status shows the shortage", || {
            taken.extend(take_descriptors());
            matches!(store.status().trouble, Some(Error::OutOfResources { .. }))
        });

        drop(taken);
        wait_until("the trouble has passed", || store.status().trouble.is_none());
        (stored..stored + 200).for_each(|number| _ = persist(|| put(number)));
        assert_eq!(bodies(&store, "t", 0), numbered(0..stored + 200));
        store.close().unwrap();
        assert_verifies(dir.path(), &config);
    }
}
