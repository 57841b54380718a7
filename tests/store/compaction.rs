//! Topics that keep the newest message of each key.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use mqstore::{Config, Error, GetOptions, GetStatus, Message, Store, TagFilter, TimeBound, TopicOptions};

use crate::support::seams::Steered;
use crate::support::*;

fn open(dir: &Path, config: &Config) -> Store {
    let store = Store::open(dir, config.clone()).unwrap();
    store.set_topic("t", &TopicOptions::default().compact(true)).unwrap();
    store
}

fn keeping_an_hour(clock: &Arc<Steered>) -> Config {
    on_demand(tiny())
        .retention(Some(HOUR))
        .tombstone_grace(HOUR)
        .seam(clock.clone())
}

fn put(store: &Store, key: &str, body: &str) -> u64 {
    store
        .put(
            &Message::new("t", body)
                .key(key)
                .tag(if body.len().is_multiple_of(2) { "even" } else { "odd" }),
        )
        .unwrap()
        .queue_offset
}

fn messages(store: &Store) -> Vec<(u64, String, String)> {
    read_queue(store, "t", 0, |record| {
        (
            record.queue_offset(),
            record.keys().collect(),
            String::from_utf8_lossy(record.body()).into_owned(),
        )
    })
}

fn offsets(store: &Store) -> Vec<u64> {
    read_queue(store, "t", 0, |record| record.queue_offset())
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let dir = dir.join("mqstore/compacted/t/0");
    names_in(&dir)
        .iter()
        .filter(|name| !["keys", "manifest"].contains(&name.as_str()))
        .map(|name| dir.join(name))
        .collect()
}

#[test]
fn the_newest_of_each_key_is_kept_in_order_with_far_more_keys_than_fit_in_memory() {
    for seed in 0..8 {
        let (dir, clock, mut random) = (scratch(), Steered::at(NOON), Rng::with_seed(seed));
        let config = keeping_an_hour(&clock)
            .compaction_memory(1024)
            .tombstone_grace(Duration::ZERO);
        let (mut store, mut newest) = (open(dir.path(), &config), BTreeMap::new());
        for round in 1..8 {
            for _ in 0..random.usize(..300) {
                let (key, body) = (format!("k{}", random.u8(..150)), "x".repeat(random.usize(..6) * 51));
                newest.insert(key.clone(), (put(&store, &key, &body), key, body));
            }
            match random.u8(..3) {
                0 => drop((clock.set_time(NOON + round * HOUR_MS), store.clean().unwrap())),
                1 => store = (store.close().unwrap(), open(dir.path(), &config)).1,
                _ => drop(store.compact().unwrap()),
            }
            let replayed: BTreeMap<_, _> = messages(&store)
                .into_iter()
                .map(|message| (message.1.clone(), message))
                .collect();
            assert!(
                replayed
                    .values()
                    .filter(|m| !m.2.is_empty())
                    .eq(newest.values().filter(|m| !m.2.is_empty())),
                "seed {seed}"
            );
        }
        let report = store.compact().unwrap();
        let mut expected: Vec<_> = newest.into_values().filter(|message| !message.2.is_empty()).collect();
        expected.sort();
        assert_eq!(
            (report.kept_messages, messages(&store)),
            (expected.len() as u64, expected.clone()),
            "seed {seed}"
        );
        clock.set_time(NOON + 100 * HOUR_MS);
        assert_eq!(store.clean().unwrap().log_start, store.status().written);
        store.close().unwrap();
        mqstore::rebuild(dir.path(), &config, |_| ()).unwrap();
        assert_eq!(
            messages(&Store::open_read_only(dir.path(), config.clone()).unwrap()),
            expected
        );
        assert_verifies(dir.path(), &config);
    }
}

#[test]
fn a_get_crosses_into_the_log_within_its_limits_and_filter() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = open(dir.path(), &keeping_an_hour(&clock));
    for (n, (key, body)) in (0..).zip([("a", "1"), ("b", "22"), ("a", "333"), ("c", "1"), ("c", "4444")]) {
        clock.set_time(NOON + n);
        put(&store, key, body);
    }
    assert_eq!(store.compact().unwrap().removed_messages, 2);
    clock.set_time(NOON + 5);
    put(&store, "a", "55");

    let get = |from, options: GetOptions| {
        let batch = store.get("t", 0, from, &options).unwrap();
        assert_eq!((batch.status(), batch.queue_range()), (GetStatus::Found, 0..6));
        let mut sent = Vec::new();
        for piece in batch.records().file_ranges() {
            let mut bytes = vec![0; (piece.range.end - piece.range.start) as usize];
            std::fs::File::from(piece.file.try_clone_to_owned().unwrap())
                .read_exact_at(&mut bytes, piece.range.start)
                .unwrap();
            sent.extend(bytes);
        }
        assert_eq!(
            sent,
            batch
                .iter()
                .flat_map(|record| record.as_bytes().to_vec())
                .collect::<Vec<_>>()
        );
        (
            batch.iter().map(|record| record.queue_offset()).collect::<Vec<_>>(),
            batch.next_offset(),
        )
    };
    let all = GetOptions::default;
    assert_eq!(get(0, all()), (vec![1, 2, 4, 5], 6));
    assert_eq!(get(3, all()), (vec![4, 5], 6));
    assert_eq!(get(0, all().max_count(2)), (vec![1, 2], 4));
    assert_eq!(get(0, all().max_count(3)), (vec![1, 2, 4], 5));
    assert_eq!(get(4, all().max_bytes(1)), (vec![4], 5));
    assert_eq!(get(0, all().tags(TagFilter::parse("even"))), (vec![1, 4, 5], 6));
    assert_eq!(store.offset_by_time("t", 0, NOON + 3, TimeBound::Upper).unwrap(), 2);
    assert_eq!(
        get(store.offset_by_time("t", 0, NOON + 3, TimeBound::Lower).unwrap(), all()).0,
        [4, 5]
    );
}

#[test]
fn a_tombstone_has_its_grace_after_it_is_applied_and_a_message_without_a_key_follows_the_log() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = open(dir.path(), &keeping_an_hour(&clock).retention(Some(10 * HOUR)));
    [("gone", "1"), ("", "no key"), ("gone", ""), ("kept", "1")]
        .iter()
        .for_each(|(key, body)| _ = put(&store, key, body));
    clock.set_time(NOON + 5 * HOUR_MS);
    store.compact().unwrap();
    assert_eq!(offsets(&store), [1, 2, 3]);
    clock.set_time(NOON + 6 * HOUR_MS - 1);
    store.clean().unwrap();
    assert_eq!(offsets(&store), [1, 2, 3]);
    clock.set_time(NOON + 6 * HOUR_MS);
    store.clean().unwrap();
    assert_eq!(offsets(&store), [1, 3]);
    clock.set_time(NOON + 10 * HOUR_MS);
    store.clean().unwrap();
    assert_eq!(offsets(&store), [3]);
}

#[test]
fn compacted_data_goes_only_when_that_is_asked_for() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = keeping_an_hour(&clock);
    let store = open(dir.path(), &config);
    put(&store, "a", "1");
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    store.close().unwrap();
    for lost in ["config", "consumequeue"] {
        std::fs::remove_dir_all(dir.path().join(lost)).unwrap();
    }
    std::fs::write(dir.path().join("lock"), "lock").unwrap();

    let ends: [fn(&Store); 3] = [
        |store| store.purge_topic("t").unwrap(),
        |store| store.delete_topic("t").unwrap(),
        |store| {
            drop(
                store
                    .set_topic("t", &TopicOptions::default().compact(false))
                    .and_then(|_| store.clean())
                    .unwrap(),
            )
        },
    ];
    for end in ends {
        let (copy, _) = (copy_of(dir.path()), clock.set_time(NOON + HOUR_MS));
        let store = Store::open(copy.path(), config.clone()).unwrap();
        put(&store, "b", "1");
        clock.set_time(NOON + 2 * HOUR_MS);
        store.clean().unwrap();
        assert_eq!(offsets(&store), [0, 1]);
        end(&store);
        assert_eq!(
            (
                store.queue_range("t", 0).unwrap(),
                names_in(copy.path().join("mqstore/compacted")).len()
            ),
            (2..2, 0)
        );
    }
}

#[test]
fn readers_see_every_key_while_retention_and_compaction_run() {
    let (dir, is_done) = (scratch(), AtomicBool::new(false));
    let config = tiny().retention_size(3 * LOG_FILE).delete_interval(Duration::ZERO);
    let store = open(dir.path(), &config);
    (0..40).for_each(|n| _ = put(&store, &format!("k{n}"), "first"));
    let replay = |store: &Store| {
        let (mut from, mut keys, end) = (0, [false; 20], store.queue_range("t", 0).unwrap().end);
        while from < end {
            let batch = store.get("t", 0, from, &GetOptions::default()).unwrap();
            assert!(
                matches!(batch.status(), GetStatus::Found | GetStatus::NothingMatched),
                "{from}: {batch:?}"
            );
            batch
                .iter()
                .filter(|record| record.queue_offset() < 20)
                .for_each(|record| keys[record.queue_offset() as usize] = true);
            from = batch.next_offset();
        }
        assert_eq!(keys, [true; 20]);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::iter::repeat_with(|| replay(&store))
                .take_while(|()| !is_done.load(SeqCst))
                .count()
        });
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                replay(&Store::open_read_only(dir.path(), config.clone()).unwrap());
            }
        });
        let _stop = SetOnDrop(&is_done);
        for n in 0..6000 {
            put(&store, &format!("k{}", 20 + n % 20), "later");
            wait_until("retention has kept up", || {
                store.status().written - store.status().log_start <= 5 * LOG_FILE
            });
            if n % 1000 == 0 {
                store.compact().unwrap();
            }
        }
    });
    store.close().unwrap();
    assert!(
        segments(dir.path())
            .iter()
            .map(|path| path.metadata().unwrap().len())
            .sum::<u64>()
            < 5 * LOG_FILE
    );
}

#[test]
fn damage_in_compacted_data_is_reported_and_repaired() {
    let (dir, config) = (scratch(), on_demand(tiny()));
    let store = open(dir.path(), &config);
    (0..400).for_each(|n| _ = put(&store, &format!("k{n:03}"), "body"));
    store.compact().unwrap();
    store.close().unwrap();
    let (segment, size) = (&segments(dir.path())[0], store_size(dir.path()));
    flip_bit(segment, 12 + 5 * size + 89, 0);
    flip_bit(segment, 12 + 400 * size + 3, 0);
    flip_bit(&segment.with_file_name("manifest"), 20, 0);

    let store = Store::open(dir.path(), config.clone()).unwrap();
    assert_eq!(store.get("t", 0, 0, &GetOptions::default()).unwrap().len(), 5);
    let Err(Error::Damaged { damage, resume_at, .. }) = store.get("t", 0, 5, &GetOptions::default()) else {
        panic!("no damage")
    };
    assert_eq!(
        (&damage.path, damage.file_offset, resume_at),
        (segment, 12 + 5 * size, Some(6))
    );
    put(&store, "k000", "newer");
    assert!(matches!(store.compact(), Err(Error::Damaged { .. })));
    store.close().unwrap();
    assert_eq!(mqstore::verify(dir.path(), &config, |_| ()).unwrap().damage, [damage]);
    assert!(matches!(
        mqstore::backup(dir.path(), scratch().path(), &config, |_| ()),
        Err(Error::Damaged { .. })
    ));

    assert_eq!(
        mqstore::repair(dir.path(), &config, |_| ()).unwrap().lost[0].offsets,
        5..6
    );
    assert_verifies(dir.path(), &config);
    assert_eq!(names_in(dir.path().join("mqstore/saved")).len(), 1);
    assert!(
        offsets(&Store::open(dir.path(), config).unwrap())
            .into_iter()
            .eq((0..401).filter(|&n| n != 5))
    );
}

fn store_size(dir: &Path) -> u64 {
    Store::open_read_only(dir, tiny())
        .unwrap()
        .get_at(0)
        .unwrap()
        .unwrap()
        .record()
        .as_bytes()
        .len() as u64
}

#[test]
fn a_log_file_whose_messages_cannot_be_saved_stays() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    let store = open(dir.path(), &keeping_an_hour(&seam));
    put(&store, "a", "1");
    seam.set_time(NOON + HOUR_MS);
    seam.fail(1, libc::ENOSPC, |call| {
        call.path.ends_with("manifest.tmp") && matches!(call.op, mqstore::seam::Op::Write(_))
    });
    assert!(matches!(store.clean(), Err(Error::DiskFull { .. })));
    assert_eq!(
        (store.status().log_start, store.clean().unwrap().log_start),
        (0, LOG_FILE)
    );
    assert_eq!((offsets(&store), segments(dir.path()).len()), (vec![0], 1));
}

#[test]
fn a_damaged_topics_file_never_costs_a_compacted_topic_its_messages() {
    for (junk, has_bak) in [("{", true), ("", true), ("", false)] {
        let (dir, clock) = (scratch(), Steered::at(NOON));
        Store::open(dir.path(), tiny())
            .unwrap()
            .set_topic("t", &TopicOptions::default())
            .unwrap();
        put(&open(dir.path(), &keeping_an_hour(&clock)), "a", "1");
        std::fs::write(dir.path().join("config/topics.json"), junk).unwrap();
        if !has_bak {
            std::fs::remove_file(dir.path().join("config/topics.json.bak")).unwrap();
            assert!(matches!(
                mqstore::backup(dir.path(), scratch().path(), &tiny(), |_| ()),
                Err(Error::BadMetadata { .. })
            ));
        }
        clock.set_time(NOON + HOUR_MS);
        let store = Store::open(dir.path(), keeping_an_hour(&clock)).unwrap();
        assert_eq!((store.clean().is_ok(), offsets(&store)), (has_bak, vec![0]));
    }
}

#[test]
fn room_is_kept_for_compaction_and_a_backlog_needs_no_more() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    let store = open(dir.path(), &keeping_an_hour(&seam));
    (0..800).for_each(|_| _ = put(&store, "a", "again"));
    seam.set_space(mqstore::seam::Space {
        used: 1 << 30,
        free: 3 * LOG_FILE - 1,
    });
    let refusal = (0..800)
        .find_map(|_| store.put(&Message::new("t", "x").key("a")).err())
        .unwrap();
    assert!(
        refusal.to_string().contains("compacted topics need 16384 bytes"),
        "{refusal}"
    );
    seam.set_time(NOON + HOUR_MS);
    let is_segment = |call: &mqstore::seam::Call<'_>| call.path.to_string_lossy().contains("compacted");
    seam.fail(usize::MAX, libc::ENOSPC, move |call| {
        is_segment(call) && matches!(&call.op, mqstore::seam::Op::Write(range) if range.end > 2 * LOG_FILE)
    });
    assert!(store.clean().unwrap().log_start >= 10 * LOG_FILE);
}
