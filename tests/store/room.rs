//! The log's room, the reserve, privileged writes, and what retention tells an embedder that holds the log.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, io};

use mqstore::seam::{Call, Op, Seam, Space};
use mqstore::{Error, Hold, Message, PutStatus, Replication, Store, Write};

use crate::support::seams::Steered;
use crate::support::*;

const BODY: &[u8] = &[b'x'; 900];

/// A disk of `size` bytes on which only log files take room.
struct SmallDisk {
    root: PathBuf,
    size: u64,
}

impl Seam for SmallDisk {
    fn call(&self, _: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        run()
    }

    fn space(&self, _: &Path, _: Space) -> Space {
        let mut inodes = BTreeSet::new();
        find_log_files(&self.root, &mut inodes);
        let used = inodes.len() as u64 * LOG_FILE;
        Space {
            used,
            free: self.size - used,
        }
    }
}

fn find_log_files(dir: &Path, inodes: &mut BTreeSet<u64>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_checkpoint = entry.file_name() == "mqstore.checkpoint";
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => find_log_files(&entry.path(), inodes),
            Ok(metadata) if metadata.len() == LOG_FILE && !is_checkpoint => _ = inodes.insert(metadata.ino()),
            _ => {}
        }
    }
}

fn small_disk(root: &Path, size: u64) -> Arc<SmallDisk> {
    let root = root.to_owned();
    Arc::new(SmallDisk { root, size })
}

/// A disk that another program fills once the allocator's thread has looked at it `roomy_looks` times.
struct FillingDisk {
    roomy_looks: u32,
    looks: AtomicU32,
}

impl Seam for FillingDisk {
    fn call(&self, _: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        run()
    }

    fn space(&self, _: &Path, _: Space) -> Space {
        let is_allocator = std::thread::current().name().unwrap().ends_with("allocate");
        let looks = self.looks.fetch_add(is_allocator.into(), SeqCst);
        let is_full = looks >= self.roomy_looks;
        let free = if is_full { 0 } else { 1 << 30 };
        Space { used: 1 << 30, free }
    }
}

fn privileged(body: &[u8]) -> Write<'_> {
    let mut write = Write::new();
    write.put(Message::new("own", body)).privileged();
    write
}

/// Puts until a put is refused for lack of room, and returns the error's text.
fn fill(store: &Store) -> String {
    loop {
        if let Err(error) = store.put(&Message::new("t", BODY)) {
            assert!(matches!(error, Error::DiskFull { .. }), "{error}");
            return error.to_string();
        }
    }
}

fn put_until(store: &Store, log_offset: u64) {
    while store.status().written < log_offset {
        store.put(&Message::new("t", BODY)).unwrap();
    }
}

#[test]
fn room_follows_the_tightest_limit_from_the_open() {
    for (config, files) in [
        (tiny(), 10),
        (tiny().max_log_size(4 * LOG_FILE + 100), 4),
        (tiny().disk_min_free(3 * LOG_FILE), 7),
        (tiny().disk_limit_percent(55), 5),
    ] {
        let dir = scratch();
        let config = on_demand(config).seam(small_disk(dir.path(), 10 * LOG_FILE));
        let store = Store::open(dir.path(), config).unwrap();
        let size = files * LOG_FILE;
        assert_eq!((store.room().free, store.room().capacity), (size, size));
        fill(&store);
        let room = store.room();
        assert_eq!((room.free, room.capacity), (size - store.status().written, size));
        assert!(room.free < 1100, "{room:?}");
    }
}

#[test]
fn retention_bytes_caps_the_capacity_but_not_below_two_files() {
    for (retention_size, capacity) in [(1, 2 * LOG_FILE), (3 * LOG_FILE, 3 * LOG_FILE), (1 << 30, 6 * LOG_FILE)] {
        let dir = scratch();
        let config = tiny().max_log_size(6 * LOG_FILE).retention_size(retention_size);
        let room = Store::open(dir.path(), config).unwrap().room();
        assert_eq!((room.free, room.capacity), (6 * LOG_FILE, capacity));
    }
}

#[test]
fn only_privileged_writes_use_the_reserve_and_a_cleaning_gives_room_at_once() {
    for mode in MODES {
        let dir = scratch();
        let config = on_demand(tiny()).flush_mode(mode).retention_size(2 * LOG_FILE);
        let store = Store::open(dir.path(), config.seam(small_disk(dir.path(), 7 * LOG_FILE))).unwrap();
        store.reserve_room(2 * LOG_FILE);
        assert_eq!(store.room().free, 6 * LOG_FILE, "one file's worth is slack");
        assert!(store.status().trouble.is_none());

        let refusal = fill(&store);
        assert!(refusal.contains("last 16384 bytes of room are reserved, and the disk is"));
        assert!((2 * LOG_FILE..2 * LOG_FILE + 1100).contains(&store.room().free));
        assert_eq!(store.status().trouble.unwrap().to_string(), refusal);
        let message = Message::new("t", BODY);
        assert!(pollster::block_on(store.put_async(&message)).is_err());
        assert!(store.write(Write::new().put(message.clone())).is_err());

        for _ in 0..8 {
            store.write(&privileged(BODY)).unwrap();
            pollster::block_on(store.write_async(&privileged(BODY))).unwrap();
        }
        assert!(matches!(store.write(&privileged(BODY)), Err(Error::DiskFull { .. })));
        store.flush().unwrap();
        assert_eq!(store.clean().unwrap().log_start, 4 * LOG_FILE);
        assert!(store.room().free > 2 * LOG_FILE + 1100);
        wait_until("puts resume", || store.put(&message).is_ok());
        assert_eq!(bodies(&store, "own", 0).len(), 16);
    }
}

#[test]
fn the_refusal_names_the_limit_and_ends_with_the_reserve() {
    let dir = scratch();
    let store = Store::open(dir.path(), on_demand(tiny()).max_log_size(6 * LOG_FILE)).unwrap();
    store.reserve_room(3 * LOG_FILE);
    assert!(fill(&store).ends_with("the last 24576 bytes of room are reserved, and maxCommitLogBytes is 49152"));
    store.purge_topic("t").unwrap();
    store.reserve_room(0);
    assert!(store.status().trouble.is_none());
    store.put(&Message::new("t", BODY)).unwrap();
}

#[test]
fn privileged_writes_use_the_files_that_exist_while_a_limit_is_exceeded() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), tiny().disk_min_free(1 << 20).seam(seam.clone())).unwrap();
    put_until(&store, LOG_FILE / 2);
    wait_until("the next file is there", || {
        names_in(dir.path().join("commitlog")).len() == 2
    });
    seam.set_space(Space { used: 1 << 30, free: 0 });
    wait_until("the limit is noticed", || store.status().trouble.is_some());
    assert!(store.put(&Message::new("t", "m")).is_err());
    assert_eq!(store.room().free, 2 * LOG_FILE - store.status().written);
    while store.write(&privileged(BODY)).is_ok() {}
    assert!(store.room().free < 1100);
}

#[test]
fn the_room_is_gone_by_the_time_that_a_full_disk_is_reported() {
    for roomy_looks in 1..=2 {
        let (dir, looks) = (scratch(), AtomicU32::new(0));
        let disk = Arc::new(FillingDisk { roomy_looks, looks });
        let config = on_demand(tiny()).disk_min_free(1 << 20).seam(disk);
        let store = Store::open(dir.path(), config).unwrap();
        wait_until("the limit is noticed", || store.status().trouble.is_some());
        assert_eq!(store.room().free, LOG_FILE);
    }
}

#[test]
fn a_full_disk_is_not_reported_after_a_cleaning_has_freed_it() {
    let (dir, seam) = (scratch(), Steered::new());
    let config = on_demand(tiny()).retention_size(LOG_FILE);
    let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
    let next_name = format!("{:020}", 4 * LOG_FILE);
    let on_next_file = |op: Op| {
        let name = next_name.clone();
        move |call: &Call<'_>| call.op == op && call.path.ends_with(&name)
    };
    seam.fail(1, libc::ENOSPC, on_next_file(Op::Reserve));
    seam.hold(on_next_file(Op::Remove));
    put_until(&store, 3 * LOG_FILE + LOG_FILE / 2);
    wait_until("the allocator meets the full disk", || seam.failed() == 1);

    store.flush().unwrap();
    assert!(store.clean().unwrap().log_start > 0);
    seam.release();
    wait_until("the next file is there", || {
        assert!(store.status().trouble.is_none());
        dir.path().join("commitlog").join(&next_name).exists()
    });
}

#[test]
fn a_privileged_write_overtakes_puts_that_wait_for_a_file() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), tiny().seam(seam.clone())).unwrap();
    seam.hold(|call| call.path.ends_with(format!("{LOG_FILE:020}")));
    put_until(&store, LOG_FILE / 2);
    let waiting = store.put_async(&Message::new("t", &[0; 6000]));
    let blocking = store.write(&privileged(b"first")).unwrap();
    let future = pollster::block_on(store.write_async(&privileged(b"second"))).unwrap();
    assert!(blocking.receipts()[0].log_offset < future.receipts()[0].log_offset);
    let deferred = store.write_async(&privileged(&[b'x'; 6000]));
    let behind = store.write_async(&privileged(b"last"));
    seam.release();
    assert!(pollster::block_on(waiting).unwrap().log_offset >= LOG_FILE);
    assert_eq!(pollster::block_on(behind).unwrap().receipts()[0].queue_offset, 3);
    assert_eq!(pollster::block_on(deferred).unwrap().receipts()[0].queue_offset, 2);
}

#[test]
fn a_privileged_write_needs_only_a_master_and_a_replica_takes_it_whatever_its_limits() {
    let (one, other) = (scratch(), scratch());
    let replication = Replication::default().min_in_sync(2).ack_timeout(NEVER);
    let config = tiny().max_message_size(100).replication(replication);
    let master = Store::open(one.path(), config.clone()).unwrap();
    assert!(matches!(master.write(&privileged(BODY)), Err(Error::NotMaster { .. })));
    let address = master.lead(([127, 0, 0, 1], 0).into()).unwrap();
    let (small, large) = (Message::new("t", "m"), Message::new("t", BODY));
    assert!(matches!(master.put(&small), Err(Error::TooFewInSync { .. })));
    assert!(matches!(master.put(&large), Err(Error::TooLarge { .. })));
    assert_eq!(master.write(&privileged(BODY)).unwrap().status, PutStatus::Accepted);
    let receipt = pollster::block_on(master.write_async(&privileged(BODY))).unwrap();
    assert_eq!(receipt.status, PutStatus::Accepted);
    let too_large = master.write(&privileged(&[0; LOG_FILE as usize]));
    assert!(matches!(too_large, Err(Error::TooLarge { .. })));

    let replica = Store::open(other.path(), config).unwrap();
    replica.reserve_room(u64::MAX);
    replica.follow(&address.to_string()).unwrap();
    wait_until("the replica has both", || {
        replica.queue_range("own", 0).is_ok_and(|range| range == (0..2))
    });
    assert_eq!(bodies(&replica, "own", 0)[1].as_bytes(), BODY);
}

#[test]
fn forced_cleaning_counts_the_reserve_as_missing_room() {
    let dir = scratch();
    let config = on_demand(tiny()).max_log_size(8 * LOG_FILE).clean_forcibly(true);
    let store = Store::open(dir.path(), config).unwrap();
    store.reserve_room(4 * LOG_FILE);
    fill(&store);
    assert_eq!(store.clean().unwrap().log_start, LOG_FILE);
    store.put(&Message::new("t", BODY)).unwrap();
}

#[test]
fn delete_when_does_not_delay_deletion_while_the_reserve_refuses_puts() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    clock.set_space(Space { used: 0, free: 1 << 30 });
    let config = tiny().retention(HOUR).delete_hours(&[3]).roll_interval(100 * HOUR);
    let config = config
        .clean_interval(Duration::from_millis(10))
        .max_log_size(8 * LOG_FILE);
    let store = Store::open(dir.path(), config.seam(clock.clone())).unwrap();
    store.reserve_room(4 * LOG_FILE);
    fill(&store);
    clock.set_time(NOON + HOUR_MS);
    wait_until("the closed files go", || store.status().log_start == 3 * LOG_FILE);
}

#[test]
fn the_wanted_start_allows_for_other_holds_and_moving_keep_from_wakes_the_cleaner() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = tiny().retention(100 * HOUR).clean_interval(NEVER).keep_from(10);
    let store = Store::open(dir.path(), config.seam(clock.clone())).unwrap();
    put_until(&store, 5 * LOG_FILE);
    store.set_hold("export", Hold::From(3 * LOG_FILE + 10)).unwrap();
    assert_eq!(store.wanted_log_start(), 0);
    clock.set_time(NOON + 100 * HOUR_MS);
    assert_eq!(store.clean().unwrap().log_start, 0);
    assert_eq!(store.wanted_log_start(), 3 * LOG_FILE);

    store.keep_from(Some(LOG_FILE + 10));
    wait_until("one file goes", || store.status().log_start == LOG_FILE);
    assert_eq!(store.wanted_log_start(), 3 * LOG_FILE);
    store.keep_from(None);
    wait_until("the others go", || store.status().log_start == 3 * LOG_FILE);
    assert_eq!(store.wanted_log_start(), 3 * LOG_FILE);
}

#[test]
fn a_quiet_log_that_is_held_rolls_once() {
    for is_named_hold in [false, true] {
        let (dir, clock) = (scratch(), Steered::at(NOON));
        let store = Store::open(dir.path(), on_demand(tiny()).retention(HOUR).seam(clock.clone())).unwrap();
        if is_named_hold {
            store.set_hold("export", Hold::From(0)).unwrap();
        } else {
            store.keep_from(Some(0));
        }
        for hours in 1..6 {
            store.put(&Message::new("t", "m")).unwrap();
            clock.set_time(NOON + hours * HOUR_MS);
            assert!(store.clean().unwrap().held_back.is_some());
            assert_eq!(store.status().written / LOG_FILE, 1);
            assert_eq!(store.wanted_log_start(), if is_named_hold { 0 } else { LOG_FILE });
        }
        store.keep_from(None);
        store.release_hold("export").unwrap();
        assert_eq!(store.clean().unwrap().log_start, 2 * LOG_FILE);
    }
}
