//! How log files are allocated, warmed and pinned.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mqstore::{Config, GetOptions, Message, Store};

use crate::support::seams::Steered;
use crate::support::*;

const GIB: u64 = 1 << 30;

fn space_used(dir: &Path) -> u64 {
    let du = std::process::Command::new("du").arg("-sk").arg(dir).output().unwrap();
    String::from_utf8(du.stdout)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        * 1024
}

/// The sum of a `/proc/self/smaps` figure, in bytes, over the writable mappings of a file.
#[cfg(target_os = "linux")]
fn mapped(path: &Path, figure: &str) -> u64 {
    let (mut is_ours, mut sum) = (false, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        if !line.split(' ').next().unwrap().ends_with(':') {
            is_ours = line.ends_with(path.to_str().unwrap()) && line.contains(" rw-s ");
        } else if let Some(kib) = line.strip_prefix(figure).filter(|_| is_ours) {
            sum += kib.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024;
        }
    }
    sum
}

#[test]
fn three_messages_take_one_preallocated_default_file() {
    let dir = scratch_on_disk();
    let store = Store::open(dir.path(), Config::default()).unwrap();
    put_numbered(&store, 0..3);
    store.checkpoint().unwrap();
    assert!((GIB..GIB + (1 << 20)).contains(&space_used(dir.path())));
    store.close().unwrap();
    assert_eq!(names_in(dir.path().join("commitlog")), ["00000000000000000000"]);
    assert!(fs::metadata(log_place(dir.path(), 0).0).unwrap().blocks() * 512 >= GIB);
    let index = dir.path().join("index");
    assert_eq!(
        fs::metadata(index.join(&names_in(&index)[0])).unwrap().len(),
        420_000_040
    );
}

#[test]
fn the_next_file_is_ready_before_the_roll_and_a_put_makes_no_system_call() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), tiny().seam(seam.clone())).unwrap();
    seam.take_seen();
    store.put(&Message::new("t", &[0; 5000])).unwrap();
    wait_until("the next file is there", || log_place(dir.path(), LOG_FILE).0.exists());
    assert_eq!(store.put(&Message::new("t", &[0; 5000])).unwrap().log_offset, LOG_FILE);
    let this_thread = std::thread::current().name().unwrap().to_owned();
    assert_eq!(
        seam.take_seen()
            .into_iter()
            .find(|(_, _, thread)| *thread == this_thread),
        None
    );

    wait_until("the third file is there", || {
        log_place(dir.path(), 2 * LOG_FILE).0.exists()
    });
    store.close().unwrap();
    assert_eq!(
        (
            names_in(dir.path().join("commitlog")).len(),
            names_in(dir.path().join("mqstore/staging")).len()
        ),
        (2, 0)
    );
    let first = fs::read(log_place(dir.path(), 0).0).unwrap();
    assert_eq!(first[5112..5120], [0, 0, 0x0C, 0x08, 0xCB, 0xD4, 0x31, 0x94]);
}

#[test]
fn a_four_gib_file_works_past_two_gib_with_a_warning() {
    let dir = scratch_on_disk();
    was_logged(&[]);
    let store = Store::open(dir.path(), Config::default().log_file_size(4 * GIB)).unwrap();
    assert!(was_logged(&["4294967296", "Java"]));
    let body = vec![9; 4 << 20];
    while store.status().written < 2 * GIB {
        store.put(&Message::new("filler", &body)).unwrap();
    }
    assert!(put_numbered(&store, 0..2)[0].log_offset > i32::MAX as u64);
    store.close().unwrap();
    let store = Store::open(dir.path(), Config::default()).unwrap();
    assert_eq!(
        (bodies(&store, "t", 0), store.status().log_file_size),
        (numbered(0..2), 4 * GIB)
    );
    assert_eq!(
        store
            .get("filler", 0, 511, &GetOptions::default())
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .body(),
        body
    );
}

#[test]
#[cfg(target_os = "linux")]
fn warming_takes_a_window_or_the_whole_file() {
    const FILE: u64 = 64 << 20;
    for whole in [false, true] {
        let dir = scratch();
        let _store = Store::open(dir.path(), tiny().log_file_size(FILE).warm_whole_file(whole)).unwrap();
        let resident = || mapped(&log_place(dir.path(), 0).0, "Rss:");
        wait_until("it is warm", || resident() >= if whole { FILE } else { 256 << 10 });
        assert!(whole || resident() < FILE / 8);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn mlock_pins_the_file_being_written_until_it_is_full() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny().mlock(true)).unwrap();
    let locked = |offset| mapped(&log_place(dir.path(), offset).0, "Locked:") > 0;
    wait_until("the first file is pinned", || locked(0));
    put_numbered(&store, 0..80);
    wait_until("the pin has moved on", || !locked(0) && locked(LOG_FILE));
}

#[test]
fn the_log_can_live_on_another_filesystem() {
    let (dir, elsewhere) = (scratch(), scratch_on_disk());
    let config = tiny().log_dirs([elsewhere.path().join("log")]);
    put_numbered(&Store::open(dir.path(), config.clone()).unwrap(), 0..200);
    assert!(names_in(elsewhere.path().join("log")).len() > 2);
    // Forgetting where the log is must not look like an empty store.
    assert!(matches!(
        Store::open(dir.path(), tiny()),
        Err(mqstore::Error::InvalidSetting {
            key: "storePathCommitLog",
            ..
        })
    ));
    assert_eq!(
        bodies(&Store::open(dir.path(), config).unwrap(), "t", 0),
        numbered(0..200)
    );
}
