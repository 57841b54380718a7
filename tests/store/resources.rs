//! Several disks, and the caps on mappings, descriptors and the page cache.

use std::path::Path;

use mqstore::seam::{Op, Space};
use mqstore::{Error, GetOptions, Message, Store};

use crate::support::process::{cached_bytes, mappings_in, open_files_in};
use crate::support::seams::Steered;
use crate::support::*;

fn file_numbers(dir: &Path) -> Vec<u64> {
    names_in(dir)
        .iter()
        .map(|name| name.parse::<u64>().unwrap() / LOG_FILE)
        .collect()
}

#[test]
fn the_log_takes_its_directories_in_turn_and_passes_over_full_and_read_only_ones() {
    let (root, elsewhere, seam) = (scratch(), scratch_on_disk(), Steered::at(NOON));
    let mut dirs = [root.path().join("a"), root.path().join("b"), elsewhere.path().join("c")];
    dirs.sort();
    let (dir, mut config) = (root.path().join("store"), on_demand(tiny()).seam(seam.clone()));
    config
        .set(
            "storePathCommitLog",
            &format!("{}, {},{}", dirs[2].display(), dirs[0].display(), dirs[1].display()),
        )
        .unwrap();
    put_numbered(&Store::open(&dir, config.clone()).unwrap(), 0..300);
    assert_eq!(
        dirs.each_ref().map(|dir| file_numbers(dir)),
        [vec![0, 3], vec![1, 4], vec![2]]
    );

    seam.set_space_in(&dirs[0], Space { used: 1 << 30, free: 0 });
    put_numbered(
        &Store::open(&dir, config.clone().read_only_log_dirs([&dirs[1]])).unwrap(),
        300..500,
    );
    assert_eq!(
        dirs.each_ref().map(|dir| file_numbers(dir)),
        [vec![0, 3], vec![1, 4], vec![2, 5, 6, 7]]
    );
    assert_verifies(&dir, &config);
    for wrong in [config.clone().log_dirs(&dirs[..2]), tiny()] {
        assert!(matches!(
            mqstore::repair(&dir, &wrong, |_| ()),
            Err(Error::InvalidSetting {
                key: "storePathCommitLog",
                ..
            })
        ));
    }
    let store = Store::open(&dir, config.clone()).unwrap();
    assert!(matches!(
        Store::open(scratch().path(), config.clone()),
        Err(Error::Locked { .. })
    ));
    store.close().unwrap();
    let copy = scratch();
    mqstore::backup(&dir, copy.path(), &config, |_| ()).unwrap();
    assert_eq!(
        bodies(&Store::open_read_only(copy.path(), tiny()).unwrap(), "t", 0),
        numbered(0..500)
    );

    assert!(
        Store::open(copy.path(), config.clone())
            .unwrap_err()
            .to_string()
            .contains("which it leaves out")
    );
    let twice = dirs[1].join(format!("{:020}", 0));
    std::fs::write(&twice, "").unwrap();
    assert!(
        Store::open(&dir, config.clone())
            .unwrap_err()
            .to_string()
            .contains("in two of its directories")
    );
    std::fs::remove_file(twice).unwrap();
    seam.set_time(NOON + 72 * HOUR_MS);
    assert_eq!(Store::open(&dir, config).unwrap().clean().unwrap().log_files.len(), 8);
    assert_eq!(dirs.iter().flat_map(|dir| file_numbers(dir)).collect::<Vec<_>>(), [8]);
}

#[test]
fn mappings_and_descriptors_stay_within_their_caps() {
    let dir = scratch();
    let store = Store::open(
        dir.path(),
        tiny().max_mapped_files(3).max_open_queue_files(5).index_enabled(false),
    )
    .unwrap();
    (0..4000).for_each(|n| _ = store.put(&Message::new("t", "x").queue(n % 500)).unwrap());
    store.checkpoint().unwrap();
    (0..500).for_each(|queue| assert_eq!(bodies(&store, "t", queue).len(), 8));
    // The writer has up to three log files of its own, and the dispatcher one.
    wait_until("full files are let go", || mappings_in(dir.path()).len() <= 3 + 4);
    assert!(
        open_files_in(dir.path()).len() <= 3 + 4 + 5 + 3,
        "{:#?}",
        open_files_in(dir.path())
    );
}

#[test]
fn a_checkpoint_touches_only_the_queues_that_changed() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), untimed(tiny()).seam(seam.clone())).unwrap();
    (0..300).for_each(|n| _ = store.put(&Message::new("t", "x").queue(n)).unwrap());
    store.checkpoint().unwrap();
    seam.take_seen();
    store.put(&Message::new("t", "x").queue(7)).unwrap();
    store.checkpoint().unwrap();
    let touched: Vec<_> = seam
        .take_seen()
        .into_iter()
        .filter(|(_, path, _)| path.contains("consumequeue"))
        .collect();
    assert!(
        touched.iter().all(|(_, path, _)| path.contains("/t/7/")) && touched.iter().any(|(op, ..)| op.is_sync()),
        "{touched:?}"
    );
}

#[test]
fn a_reader_far_behind_maps_nothing_and_leaves_little_in_the_page_cache() {
    const MIB: u64 = 1 << 20;
    let (dir, seam) = (scratch_on_disk(), Steered::new());
    let config = tiny()
        .log_file_size(64 * MIB)
        .queue_file_size(2_000_000)
        .index_enabled(false)
        .max_mapped_size(4 * MIB);
    let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
    let count = (0..)
        .take_while(|_| store.put(&Message::new("t", &[7; 2000])).unwrap().log_offset < 70 * MIB)
        .count();
    store.checkpoint().unwrap();
    let first = dir.path().join(format!("commitlog/{:020}", 0));
    wait_until("the old file is unmapped", || {
        !mappings_in(dir.path())
            .iter()
            .any(|line| line.ends_with(&format!("{:020}", 0)))
    });
    seam.take_seen();
    assert_eq!(
        read_queue(&store, "t", 0, |record| assert_eq!(record.body(), [7; 2000])).len(),
        count + 1
    );
    let reads = seam
        .take_seen()
        .iter()
        .filter(|(op, path, _)| *op == Op::Read && *path == first.to_string_lossy())
        .count();
    assert!((1..=count / 30).contains(&reads), "{reads}");
    assert!(cached_bytes(&first) <= 24 * MIB, "{}", cached_bytes(&first));
    assert_eq!(
        store
            .get("t", 0, 0, &GetOptions::default().cached_only(true))
            .unwrap()
            .status(),
        mqstore::GetStatus::NotCached
    );
}

#[test]
fn after_a_crash_a_directory_with_the_newest_file_cannot_be_left_out() {
    let root = scratch();
    let config =
        |root: &Path, dirs: &[&str]| untimed(tiny()).log_dirs(dirs.iter().map(|dir| root.join("store").join(dir)));
    let store = Store::open(root.path().join("store"), config(root.path(), &["a", "b"])).unwrap();
    put_numbered(&store, 0..80);
    let killed = copy_of(root.path());
    assert!(
        Store::open(killed.path().join("store"), config(killed.path(), &["a"]))
            .unwrap_err()
            .to_string()
            .contains("Give that list")
    );
    assert_eq!(
        bodies(
            &Store::open(killed.path().join("store"), config(killed.path(), &["a", "b"])).unwrap(),
            "t",
            0
        )
        .len(),
        80
    );
}
