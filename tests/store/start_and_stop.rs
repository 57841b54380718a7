//! The lock, the abort file, the checkpoints, and what an open reports.

use std::fs;
use std::os::fd::AsRawFd;

use mqstore::seam::Op;
use mqstore::{Config, Error, Message, QueryOptions, Shutdown, Store};

use crate::support::seams::Steered;
use crate::support::*;

#[test]
fn the_lock_is_the_one_that_java_takes() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert!(matches!(Store::open(dir.path(), tiny()), Err(Error::Locked { .. })));
    let lock_file = fs::OpenOptions::new()
        .write(true)
        .open(dir.path().join("lock"))
        .unwrap();
    // SAFETY: all zeros is a valid `flock`, the descriptor is open, and the pointer outlives the call.
    let lock_as_java_does = || unsafe {
        let lock = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_len: 1,
            ..std::mem::zeroed()
        };
        libc::fcntl(lock_file.as_raw_fd(), libc::F_SETLK, &lock) == 0
    };
    assert!(!lock_as_java_does());
    store.close().unwrap();
    assert!(lock_as_java_does());
    assert!(matches!(Store::open(dir.path(), tiny()), Err(Error::Locked { .. })));
}

#[test]
fn abort_exists_from_the_open_until_everything_is_durable() {
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(tiny())).unwrap();
    assert_eq!(
        (store.recovery().shutdown, dir.path().join("abort").exists()),
        (Shutdown::New, true)
    );
    let last = *put_numbered(&store, 0..500).last().unwrap();
    drop(store);
    assert!(!dir.path().join("abort").exists());
    assert_eq!(
        fs::read(dir.path().join("checkpoint")).unwrap()[..8],
        last.store_timestamp.to_be_bytes()
    );

    let store = Store::open(dir.path(), Config::default()).unwrap();
    let report = store.recovery();
    assert_eq!(
        (
            report.shutdown,
            report.adopted,
            report.checked_bytes,
            report.replayed_records
        ),
        (Shutdown::Clean, false, 0, 0)
    );
    assert_eq!(bodies(&store, "t", 0), numbered(0..500));
}

#[test]
fn recovery_replays_only_what_follows_the_checkpoint_and_saves_a_torn_tail() {
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(tiny())).unwrap();
    put_numbered(&store, 0..10);
    store.checkpoint().unwrap();
    let receipts = put_numbered(&store, 10..14);
    let crashed = copy_of(dir.path());
    let torn = receipts[3];
    overwrite(&log_place(crashed.path(), 0).0, torn.log_offset + 100, &[0; 20]);
    let torn_bytes =
        fs::read(log_place(crashed.path(), 0).0).unwrap()[torn.log_offset as usize..][..torn.size as usize].to_vec();

    let before = contents(crashed.path());
    let preview = Store::open_read_only(crashed.path(), Config::default()).unwrap();
    assert_eq!(bodies(&preview, "t", 0), numbered(0..13));
    assert!(matches!(preview.put(&Message::new("t", "x")), Err(Error::ReadOnly)));
    assert!(before == contents(crashed.path()));

    let recovered = Store::open(crashed.path(), Config::default()).unwrap();
    for report in [preview.recovery(), recovered.recovery()] {
        assert_eq!(
            (report.shutdown, report.replayed_records, report.log_end),
            (Shutdown::Crashed, 3, torn.log_offset)
        );
        assert_eq!(
            report.torn_tail.as_ref().map(|cut| cut.log_range.clone()),
            Some(torn.log_offset..torn.log_offset + u64::from(torn.size))
        );
    }
    assert_eq!(
        fs::read(&recovered.recovery().torn_tail.as_ref().unwrap().saved_to).unwrap(),
        torn_bytes
    );
    assert_eq!(put_numbered(&recovered, 13..14)[0].log_offset, torn.log_offset);
    assert_eq!(recovered.query("t", "k12", &QueryOptions::default()).unwrap().len(), 1);
}

#[test]
fn a_read_only_open_sees_a_running_store() {
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(tiny())).unwrap();
    put_numbered(&store, 0..150);
    let reader = Store::open_read_only(dir.path(), Config::default()).unwrap();
    assert_eq!(
        (reader.recovery().shutdown, bodies(&reader, "t", 0)),
        (Shutdown::Running, numbered(0..150))
    );
    assert_eq!(reader.query("t", "k149", &QueryOptions::default()).unwrap().len(), 1);
    assert!(matches!(
        Store::open_read_only(dir.path().join("index"), Config::default()),
        Err(Error::NotAStore { .. })
    ));
}

#[test]
fn a_feature_that_we_cannot_serve_is_refused_by_name_and_left_untouched() {
    for (sign, feature) in [
        ("consumequeue/CURRENT", "RocksDB"),
        ("batchconsumequeue/t/0/00000000000000000000", "BatchCQ"),
        ("dledger-n0/data/00000000000000000000", "DLedger"),
        ("consumequeue/%LMQ%a/0/00000000000000000000", "LMQ"),
    ] {
        let dir = scratch();
        fs::create_dir_all(dir.path().join(sign).parent().unwrap()).unwrap();
        fs::write(dir.path().join(sign), "x").unwrap();
        for error in [
            Store::open(dir.path(), tiny()).unwrap_err(),
            Store::open_read_only(dir.path(), tiny()).unwrap_err(),
        ] {
            assert!(
                matches!(error, Error::Unsupported { .. }) && error.to_string().contains(feature),
                "{error}"
            );
        }
        assert_eq!((contents(dir.path()).len(), names_in(dir.path()).len()), (1, 1));
    }
}

#[test]
fn a_size_setting_that_contradicts_the_files_names_both_and_changes_nothing() {
    let dir = scratch();
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..100);
    let before = contents(dir.path());
    for (config, parts) in [
        (
            tiny().log_file_size(4096),
            [
                "mappedFileSizeCommitLog",
                "4096",
                "8192",
                "commitlog/00000000000000000000",
            ],
        ),
        (
            tiny().queue_file_size(400),
            ["mappedFileSizeConsumeQueue", "400", "200", "consumequeue"],
        ),
        (
            tiny().index_slots(12).index_entries(39),
            ["maxHashSlotNum", "12", "7", "index/"],
        ),
    ] {
        let error = Store::open(dir.path(), config).unwrap_err().to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        assert!(before == contents(dir.path()));
    }
}

#[test]
fn an_index_geometry_that_the_files_cannot_tell_is_asked_for() {
    let dir = scratch();
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..5);
    fs::remove_file(dir.path().join("mqstore.checkpoint")).unwrap();
    fs::write(dir.path().join("lock"), "lock").unwrap();
    let asks = |error: Error| {
        assert!(
            error.to_string().contains("give the maxHashSlotNum and maxIndexNum"),
            "{error}"
        )
    };
    asks(Store::open(dir.path(), Config::default()).unwrap_err());
    let reader = Store::open_read_only(dir.path(), Config::default()).unwrap();
    assert_eq!(bodies(&reader, "t", 0), numbered(0..5));
    asks(reader.query("t", "k1", &QueryOptions::default()).unwrap_err());
    assert_eq!(
        Store::open(dir.path(), tiny())
            .unwrap()
            .query("t", "k1", &QueryOptions::default())
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn an_index_that_was_turned_off_catches_up_when_it_is_turned_on() {
    let dir = scratch();
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..50);
    put_numbered(&Store::open(dir.path(), tiny().index_enabled(false)).unwrap(), 50..100);
    assert!(
        Store::open(dir.path(), tiny())
            .unwrap()
            .query("t", "k1", &QueryOptions::default())
            .is_err()
    );
    let store = Store::open(dir.path(), tiny().index_enabled(true)).unwrap();
    assert!((0..100).all(|n| {
        store
            .query("t", &format!("k{n}"), &QueryOptions::default())
            .unwrap()
            .len()
            == 1
    }));
}

#[test]
fn records_with_and_without_the_whole_record_checksum_mix() {
    let dir = scratch();
    for (round, record_crc) in [true, false, true].into_iter().enumerate() {
        put_numbered(
            &Store::open(dir.path(), tiny().record_crc(record_crc)).unwrap(),
            round..round + 1,
        );
    }
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert_eq!(
        read_queue(&store, "t", 0, |record| record.property("__CRC32#").is_some()),
        [true, false, true]
    );
}

#[test]
fn a_later_releases_checkpoint_is_refused() {
    let dir = scratch();
    Store::open(dir.path(), tiny()).unwrap();
    let path = dir.path().join("mqstore.checkpoint");
    let mut slot = fs::read(&path).unwrap()[..4092].to_vec();
    slot[11] += 1;
    slot.extend(crc32fast::hash(&slot).to_be_bytes());
    overwrite(&path, 0, &slot);
    assert!(matches!(
        Store::open(dir.path(), tiny()),
        Err(Error::Unsupported { .. })
    ));
}

#[test]
fn files_that_java_unlinks_under_a_live_store_are_put_back() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), untimed(tiny().index_entries(1000)).seam(seam.clone())).unwrap();
    put_numbered(&store, 0..40);
    store.checkpoint().unwrap();
    let next = log_place(dir.path(), LOG_FILE).0;
    let is_mapped = |(op, path, _): &(_, String, _)| *op == Op::Map && path.ends_with("08192");
    wait_until("the next file is ready", || seam.take_seen().iter().any(is_mapped));
    seam.hold(|call| call.op == Op::Link);
    fs::remove_file(&next).unwrap();
    fs::remove_file(dir.path().join("index").join(&names_in(dir.path().join("index"))[0])).unwrap();
    put_numbered(&store, 40..80);

    let killed_before_it_noticed = copy_of(dir.path());
    assert_eq!(bodies(&store, "t", 0), numbered(0..80));
    seam.release();
    store.close().unwrap();
    for (dir, index_rebuilt) in [(dir.path(), false), (killed_before_it_noticed.path(), true)] {
        let store = Store::open(dir, Config::default()).unwrap();
        assert_eq!(
            (store.recovery().index_rebuilt, bodies(&store, "t", 0)),
            (index_rebuilt, numbered(0..80))
        );
        assert_eq!(store.query("t", "k3", &QueryOptions::default()).unwrap().len(), 1);
    }
}

#[test]
fn an_index_file_unlinked_before_the_first_put_is_put_back() {
    for later in [10..10, 10..20] {
        let (dir, config) = (scratch(), untimed(tiny()));
        put_numbered(&Store::open(dir.path(), config.clone()).unwrap(), 0..10);
        let store = Store::open(dir.path(), config.clone()).unwrap();
        fs::remove_file(dir.path().join("index").join(&names_in(dir.path().join("index"))[0])).unwrap();
        put_numbered(&store, later);
        assert_eq!(store.query("t", "k3", &QueryOptions::default()).unwrap().len(), 1);
        store.close().unwrap();
        assert_verifies(dir.path(), &config);
    }
}

#[test]
fn an_index_files_header_is_on_disk_before_its_name() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), untimed(tiny()).seam(seam.clone())).unwrap();
    put_numbered(&store, 0..100);
    store.close().unwrap();
    let calls: Vec<_> = seam
        .take_seen()
        .into_iter()
        .filter(|(_, path, _)| path.contains("/index/"))
        .collect();
    let is_naming = |pair: &&[(Op, String, String)]| pair[1].0 == Op::Rename;
    let before: Vec<_> = calls.windows(2).filter(is_naming).map(|pair| &pair[0]).collect();
    assert!(
        before.len() >= 3 && before.iter().all(|(op, path, _)| op.is_sync() && path.ends_with("new")),
        "{before:?}"
    );
}

#[test]
fn javas_checkpoint_sends_it_back_before_records_of_the_same_millisecond() {
    let (dir, clock) = (scratch(), Steered::new());
    clock.set_time(5000);
    let store = Store::open(dir.path(), untimed(tiny()).seam(clock)).unwrap();
    put_numbered(&store, 0..10);
    store.checkpoint().unwrap();
    assert_eq!(
        fs::read(dir.path().join("checkpoint")).unwrap()[8..16],
        4999i64.to_be_bytes()
    );
}
