//! What has gone wrong for users of RocketMQ and its peers, each as a test of its own.

use std::fs;
use std::path::Path;

use mqstore::seam::{Call, Op};
use mqstore::{Config, Error, FlushMode, GetOptions, GetStatus, Message, PutStatus, QueryOptions, Store, TimeBound};

use crate::checker::Ledger;
use crate::power_cuts::Session;
use crate::simulator::Simulator;
use crate::support::seams::{Steered, is_log_sync};
use crate::support::*;

/// Enough cuts that some keep none of what was unsynced, and some all of it.
const CUTS: usize = 60;

fn simulated(config: Config) -> (tempfile::TempDir, Session) {
    let dir = scratch();
    let session = Session::open(
        &Simulator::new(dir.path(), 7, Ledger::default()),
        dir.path(),
        &untimed(config),
    )
    .unwrap();
    (dir, session)
}

fn after_each_cut(simulator: &Simulator, mut check: impl FnMut(&Store)) {
    for _ in 0..CUTS {
        let image = simulator.cut();
        check(&Store::open(image.dir.path().join("store"), tiny()).unwrap());
        assert_verifies(&image.dir.path().join("store"), &tiny());
    }
}

/// What a kill leaves of a store with `count` messages, of which the checkpoint covers `covered`.
fn killed(config: Config, covered: usize, count: usize) -> (tempfile::TempDir, Vec<mqstore::PutReceipt>) {
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(config)).unwrap();
    let mut receipts = put_numbered(&store, 0..covered);
    store.checkpoint().unwrap();
    receipts.extend(put_numbered(&store, covered..count));
    (copy_of(dir.path()), receipts)
}

fn as_javas(dir: &Path) {
    fs::write(dir.join("lock"), "lock").unwrap();
    fs::remove_file(dir.join("mqstore.checkpoint")).unwrap();
}

#[test]
fn a_failed_sync_is_final_and_its_pages_are_written_again() {
    let config = tiny().flush_mode(FlushMode::Sync);
    let (dir, session) = simulated(config.clone());
    put_numbered(&session.store, 0..1);
    let flushed = session.store.status().flushed;
    let mut once = Some(libc::EIO);
    session.simulator.state().failure = Some(Box::new(move |call| once.take_if(|_| is_log_sync(call))));
    for body in ["m1", "refused"] {
        assert!(matches!(
            session.store.put(&Message::new("t", &format!("{body:1500}"))),
            Err(Error::Failed { .. })
        ));
    }
    assert!(session.store.flush().is_err() && session.store.status().flushed == flushed);
    assert_eq!(bodies(&session.store, "t", 0), ["m0"]);
    let simulator = session.simulator.clone();
    assert!(session.close().is_err());

    // The record reads well from the cache, which Linux now takes for clean.
    let session = Session::open(&simulator, dir.path(), &config).unwrap();
    put_numbered(&session.store, 2..3);
    after_each_cut(&simulator, |store| {
        assert!(
            bodies(store, "t", 0)
                .iter()
                .map(|body| body.trim())
                .eq(["m0", "m1", "m2"])
        )
    });
}

#[test]
fn the_first_synced_put_in_a_new_file_survives_with_its_directory_entry() {
    let (_dir, session) = simulated(tiny().flush_mode(FlushMode::Sync));
    let offsets = [(); 2].map(|()| session.store.put(&Message::new("t", &[1; 4500])).unwrap().log_offset);
    assert_eq!(offsets, [0, LOG_FILE]);
    // Without its second name, which would save it too.
    for _ in 0..CUTS {
        let dir = session.simulator.cut().dir;
        fs::remove_dir_all(dir.path().join("store/mqstore/staging")).unwrap();
        assert_eq!(
            bodies(&Store::open(dir.path().join("store"), tiny()).unwrap(), "t", 0).len(),
            2
        );
    }
}

#[test]
fn sync_mode_shows_a_reader_nothing_that_a_power_cut_could_take_back() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), tiny().flush_mode(FlushMode::Sync).seam(seam.clone())).unwrap();
    seam.hold(is_log_sync);
    let receipt = store.put(&Message::new("t", "x").key("k").wait(false)).unwrap();
    wait_until("it is written but not synced", || seam.held() == 1);
    assert_eq!(
        store.get("t", 0, 0, &GetOptions::default()).unwrap().status(),
        GetStatus::NothingNew
    );
    assert!(
        store.get_at(receipt.log_offset).unwrap().is_none()
            && store.query("t", "k", &QueryOptions::default()).unwrap().is_empty()
    );
    seam.release();
}

#[test]
fn a_torn_state_file_falls_back_to_the_copy_before() {
    for slot in 0..2 {
        let (dir, _) = killed(tiny(), 20, 30);
        overwrite(&dir.path().join("mqstore.checkpoint"), slot * 4096, &[0; 512]);
        let store = Store::open(dir.path(), tiny()).unwrap();
        assert!(!store.recovery().adopted && !store.recovery().queues_rebuilt);
        assert_eq!(bodies(&store, "t", 0), numbered(0..30));
    }
}

#[test]
fn a_checkpoint_covers_only_queue_entries_that_are_on_disk() {
    let (_dir, session) = simulated(tiny());
    for round in 0..2 {
        put_numbered(&session.store, 13 * round..13 * round + 13);
        session.store.checkpoint().unwrap();
    }
    // No get is made, since it would heal a lost entry before `verify` could see it.
    after_each_cut(&session.simulator, |store| {
        assert_eq!(
            (store.recovery().queues_rebuilt, store.queue_range("t", 0).unwrap()),
            (false, 0..26)
        )
    });
}

#[test]
fn a_queue_that_lost_its_tail_under_javas_checkpoint_is_built_again() {
    let dir = scratch();
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..200);
    as_javas(dir.path());
    fs::write(dir.path().join("abort"), "").unwrap();
    overwrite(
        &dir.path().join("checkpoint"),
        0,
        &[i64::MAX / 2; 2].map(i64::to_be_bytes).concat(),
    );
    for name in &names_in(dir.path().join("consumequeue/t/0"))[5..] {
        fs::remove_file(dir.path().join("consumequeue/t/0").join(name)).unwrap();
    }
    overwrite(
        &dir.path().join("consumequeue/t/0/00000000000000000800"),
        100,
        &[0; 100],
    );
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert_eq!(
        (store.recovery().queues_rebuilt, bodies(&store, "t", 0)),
        (true, numbered(0..200))
    );
}

#[test]
fn queues_that_run_past_a_lost_log_tail_are_cut_back_across_files() {
    let dir = scratch();
    let receipts = put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..35);
    as_javas(dir.path());
    fs::write(dir.path().join("abort"), "").unwrap();
    fs::write(dir.path().join("consumequeue/t/0/00000000000000000800"), [0; 200]).unwrap();
    overwrite(&log_place(dir.path(), 0).0, receipts[14].log_offset, &[0; 3000]);
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert_eq!(bodies(&store, "t", 0), numbered(0..14));
    let queue_files = contents(&dir.path().join("consumequeue/t/0"));
    assert!(queue_files.len() == 2 && queue_files.values().last().unwrap()[80..] == [0; 120]);
}

#[test]
fn a_last_record_with_a_whole_body_and_zeroed_properties_is_cut() {
    for record_crc in [true, false] {
        let (dir, receipts) = killed(tiny().record_crc(record_crc), 1, 3);
        let properties_len = "KEYS\u{1}k2\u{2}".len() + if record_crc { 20 } else { 0 };
        overwrite(
            &log_place(dir.path(), 0).0,
            receipts[2].log_offset + u64::from(receipts[2].size) - properties_len as u64,
            &vec![0; properties_len],
        );
        let store = Store::open(dir.path(), tiny()).unwrap();
        assert_eq!(
            (bodies(&store, "t", 0), store.recovery().torn_tail.is_some()),
            (numbered(0..2), true)
        );
    }
}

#[test]
fn records_beyond_a_cut_never_come_back() {
    for puts_after in 0..3 {
        let dir = scratch();
        // Two full index files would make a checkpoint due.
        let (crashed, receipts) = killed(tiny(), 10, 77);
        assert!(receipts[76].log_offset >= LOG_FILE);
        overwrite(&log_place(crashed.path(), 0).0, receipts[12].log_offset, &[0; 8]);
        fs::rename(crashed.path(), dir.path().join("store")).unwrap();
        let simulator = Simulator::new(dir.path(), 1, Ledger::default());
        let session = Session::open(&simulator, dir.path(), &untimed(tiny())).unwrap();
        // These have the size of the records that were there, so that the stale ones would line up.
        put_numbered(&session.store, 12..12 + puts_after);
        session.store.flush().unwrap();
        after_each_cut(&simulator, |store| {
            assert_eq!(bodies(store, "t", 0), numbered(0..12 + puts_after))
        });
    }
}

#[test]
fn files_left_without_their_length_do_not_block_the_start() {
    for is_javas in [false, true] {
        let (dir, _) = killed(tiny(), 10, 15);
        for path in [
            "commitlog/00000000000000008192",
            "consumequeue/t/0/00000000000000000200",
            "index/29990101000000000",
        ] {
            fs::write(dir.path().join(path), "").unwrap();
        }
        if is_javas {
            as_javas(dir.path());
        }
        let store = Store::open(dir.path(), tiny()).unwrap();
        put_numbered(&store, 15..100);
        assert_eq!(bodies(&store, "t", 0), numbered(0..100));
        store.close().unwrap();
        assert_verifies(dir.path(), &tiny());
    }
}

#[test]
fn the_checkpoint_moves_in_every_mode_even_if_no_put_waits() {
    for mode in MODES {
        let (dir, config) = (
            scratch(),
            crate::workload::hurried(std::time::Duration::from_millis(1)).flush_mode(mode),
        );
        let store = Store::open(dir.path(), config).unwrap();
        (0..300).for_each(|_| _ = store.put(&Message::new("t", "x").wait(false)).unwrap());
        let checkpoint = || {
            Store::open_read_only(dir.path(), Config::default())
                .unwrap()
                .status()
                .flushed
        };
        wait_until("the checkpoint is at the end", || {
            checkpoint() == store.status().written
        });
    }
}

#[test]
fn a_long_recovery_that_is_killed_goes_on_from_where_it_was() {
    let ((dir, _), seam) = (killed(tiny().index_entries(5000), 0, 2000), Steered::new());
    let written = std::sync::atomic::AtomicUsize::new(0);
    let is_late = move |call: &Call<'_>| {
        matches!(call.op, Op::Write(_))
            && call.path.ends_with("00000000000000039800")
            && written.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0
    };
    seam.fail(1, libc::EIO, is_late);
    assert!(
        Store::open(
            dir.path(),
            tiny().index_entries(5000).max_backlog_size(1024).seam(seam.clone())
        )
        .is_err()
            && seam.failed() == 1
    );
    let store = Store::open(dir.path(), Config::default()).unwrap();
    assert!(
        (1..1000).contains(&store.recovery().replayed_records),
        "{:?}",
        store.recovery()
    );
    assert_eq!(bodies(&store, "t", 0), numbered(0..2000));
}

#[test]
fn the_oldest_key_is_found_after_a_kill_many_files_later() {
    for is_javas in [false, true] {
        let config = tiny().index_entries(5000);
        let (dir, receipts) = killed(config.clone(), 300, 400);
        assert!(receipts[399].log_offset > 5 * LOG_FILE);
        if is_javas {
            as_javas(dir.path());
        }
        let store = Store::open(dir.path(), config).unwrap();
        assert!((0..400).all(|n| {
            store
                .query("t", &format!("k{n}"), &QueryOptions::default())
                .unwrap()
                .len()
                == 1
        }));
    }
}

#[test]
fn a_flipped_bit_in_synced_data_is_never_cut_as_a_torn_tail() {
    // Beyond the checkpoint, it is the later sync groups that prove the record had been on disk.
    for (config, covered, filler) in [
        (tiny(), 150, 0),
        (tiny().flush_mode(FlushMode::Sync), 0, 0),
        (tiny().flush_mode(FlushMode::Sync).log_file_size(4 << 20), 0, 1 << 20),
    ] {
        let dir = scratch();
        let store = Store::open(dir.path(), untimed(config.index_entries(5000))).unwrap();
        let receipts = put_numbered(&store, 0..150);
        if covered > 0 {
            store.checkpoint().unwrap();
        }
        store.put(&Message::new("filler", &vec![1; filler])).unwrap();
        put_numbered(&store, 150..151);
        let crashed = copy_of(dir.path());
        let (path, position) = log_place(crashed.path(), receipts[5].log_offset);
        flip_bit(&path, position + 89, 3);

        let opened = Store::open(crashed.path(), Config::default());
        let error = opened
            .and_then(|store| store.get("t", 0, 5, &GetOptions::default()))
            .unwrap_err();
        assert!(
            matches!(&error, Error::Damaged { damage, .. } if (&damage.path, damage.file_offset) == (&path, position)),
            "{error}"
        );
        let lost = mqstore::repair(crashed.path(), &Config::default(), |_| ())
            .unwrap()
            .lost;
        assert_eq!(
            lost.into_iter()
                .map(|lost| (lost.offsets.start, lost.offsets.end))
                .collect::<Vec<_>>(),
            [(5, 6)]
        );
        assert_eq!(
            bodies(&Store::open(crashed.path(), Config::default()).unwrap(), "t", 0),
            numbered((0..151).filter(|&n| n != 5))
        );
    }
}

#[test]
fn a_close_right_after_a_burst_leaves_everything_in_the_queues_and_on_disk() {
    for mode in MODES {
        let (_dir, session) = simulated(tiny().flush_mode(mode));
        session
            .store
            .put_batch(&vec![Message::new("t", "x").wait(false); 60])
            .unwrap();
        session.store.close().unwrap();
        after_each_cut(&session.simulator, |store| {
            assert_eq!(
                (store.recovery().replayed_records, store.queue_range("t", 0).unwrap()),
                (0, 0..60)
            )
        });
    }
}

#[test]
fn in_pool_mode_an_acknowledged_message_is_readable_by_offset_at_once() {
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(tiny()).flush_mode(FlushMode::Pool)).unwrap();
    for n in 0..100 {
        let receipt = put_numbered(&store, n..n + 1)[0];
        assert!(receipt.status == PutStatus::Acknowledged && store.get_by_id(&receipt.message_id()).unwrap().is_some());
    }
}

#[test]
fn a_seek_by_time_gives_the_exact_ends_of_a_run_of_equal_times() {
    let (dir, clock) = (scratch(), Steered::new());
    let store = Store::open(
        dir.path(),
        untimed(tiny()).flush_mode(FlushMode::Pool).seam(clock.clone()),
    )
    .unwrap();
    for (run, time) in [1000, 2000, 3000].into_iter().enumerate() {
        clock.set_time(time);
        put_numbered(&store, 45 * run..45 * run + 45);
    }
    let bounds =
        |time| [TimeBound::Lower, TimeBound::Upper].map(|bound| store.offset_by_time("t", 0, time, bound).unwrap());
    assert_eq!(
        [3000, 3001, 2000, 2500, 999].map(bounds),
        [[90, 134], [135, 134], [45, 89], [90, 89], [0, 0]]
    );
}

#[test]
fn keys_and_topics_with_equal_hashes_are_told_apart() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    store
        .put_batch(&[
            Message::new("AaTopic", "1").key("Aa"),
            Message::new("BBTopic", "2").key("BB"),
        ])
        .unwrap();
    let hits = |(topic, key)| store.query(topic, key, &QueryOptions::default()).unwrap().len();
    assert_eq!(
        [
            ("AaTopic", "BB"),
            ("BBTopic", "Aa"),
            ("AaTopic", "Aa"),
            ("BBTopic", "BB")
        ]
        .map(hits),
        [0, 0, 1, 1]
    );
}

#[test]
fn a_java_store_whose_queue_files_are_damaged_heals_and_its_log_is_not_blamed() {
    let queue_file = |dir: &Path, number: u64| dir.join(format!("consumequeue/t/0/{:020}", number * 200));
    let harms: [&dyn Fn(&Path); 4] = [
        &|dir| fs::remove_file(queue_file(dir, 2)).unwrap(),
        &|dir| fs::remove_file(queue_file(dir, 0)).unwrap(),
        &|dir| flip_bit(&queue_file(dir, 2), 4 * 20 + 1, 0),
        &|dir| flip_bit(&queue_file(dir, 2), 4 * 20 + 5, 0),
    ];
    for harm in harms {
        let dir = scratch();
        let store = Store::open(dir.path(), tiny()).unwrap();
        put_numbered(&store, 0..25);
        store.put(&Message::new("later", "x")).unwrap();
        store.close().unwrap();
        as_javas(dir.path());
        harm(dir.path());
        assert_eq!(
            bodies(&Store::open(dir.path(), tiny()).unwrap(), "t", 0),
            numbered(0..25)
        );
        assert_verifies(dir.path(), &tiny());
    }
}

#[test]
fn a_failure_elsewhere_does_not_keep_the_pool_from_the_log() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(
        dir.path(),
        untimed(tiny()).flush_mode(FlushMode::Pool).seam(seam.clone()),
    )
    .unwrap();
    put_numbered(&store, 0..5);
    seam.hold(|call| call.op == Op::CreateDir);
    seam.fail(1, libc::EIO, |call| call.op == Op::CreateDir);
    std::thread::scope(|scope| {
        let checkpoint = scope.spawn(|| store.checkpoint());
        wait_until("the checkpoint is writing a queue", || seam.held() == 1);
        put_numbered(&store, 5..10);
        seam.hold(|_| false);
        assert!(checkpoint.join().unwrap().is_err());
    });
    assert!(store.put(&Message::new("t", "refused")).is_err() && store.close().is_err());
    assert_eq!(
        bodies(&Store::open(dir.path(), tiny()).unwrap(), "t", 0),
        numbered(0..10)
    );
}
