//! Retention by age and size, and the disk limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use mqstore::seam::{Op, Space};
use mqstore::{Config, DispatchHook, Error, GetOptions, GetStatus, Message, QueryOptions, Record, Store, TopicOptions};

use crate::support::process::deleted_files_held_in;
use crate::support::seams::{Steered, is_log};
use crate::support::*;

fn keeping_an_hour(clock: &Arc<Steered>) -> Config {
    on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone())
}

fn log_files(dir: &std::path::Path) -> Vec<u64> {
    names_in(dir.join("commitlog"))
        .iter()
        .map(|name| name.parse().unwrap())
        .collect()
}

/// The store's own threads may be at a file as it expires, and the next cleaning lets go of what they opened.
#[track_caller]
fn wait_until_held(store: &Store, dir: &std::path::Path, deleted_files: usize) {
    wait_until("only readers hold deleted files", || {
        deleted_files_held_in(dir) == deleted_files || store.clean().map(|_| false).unwrap()
    });
}

#[test]
fn a_file_goes_once_its_newest_record_is_old_enough_and_queues_and_index_follow() {
    for mode in MODES {
        let (dir, clock) = (scratch(), Steered::at(NOON));
        let config = keeping_an_hour(&clock).flush_mode(mode);
        let store = Store::open(dir.path(), config.clone()).unwrap();
        let old = put_numbered(&store, 0..300);
        clock.set_time(NOON + 1000);
        let new = put_numbered(&store, 300..500);
        store.checkpoint().unwrap();
        let index_files = names_in(dir.path().join("index")).len();

        clock.set_time(NOON + HOUR_MS - 1);
        assert_eq!(store.clean().unwrap().log_files.len(), 0);
        clock.set_time(NOON + HOUR_MS);
        let start = new[0].log_offset / LOG_FILE * LOG_FILE;
        let plan = store.plan_clean().unwrap();
        assert_eq!((plan.log_start, store.status().log_start), (start, 0));
        assert_eq!(store.clean().unwrap(), plan);

        let first = old.iter().position(|receipt| receipt.log_offset >= start).unwrap();
        assert_eq!((log_files(dir.path())[0], plan.log_bytes), (start, start));
        assert_eq!(
            names_in(dir.path().join("consumequeue/t/0"))[0],
            format!("{:020}", first / 10 * 200)
        );
        assert_eq!(names_in(dir.path().join("index")).len(), index_files - first / 39);
        let check = |store: &Store| {
            assert_eq!(bodies(store, "t", 0), numbered(first..500));
            let expired = store.get("t", 0, 0, &GetOptions::default()).unwrap();
            assert_eq!(
                (expired.status(), expired.next_offset()),
                (GetStatus::Expired, first as u64)
            );
            let hits = |n: usize| {
                store
                    .query("t", &format!("k{n}"), &QueryOptions::default())
                    .unwrap()
                    .len()
            };
            assert_eq!((hits(0), hits(first - 1), hits(first)), (0, 0, 1));
        };
        check(&store);
        let killed = copy_of(dir.path());
        store.close().unwrap();
        for dir in [dir.path(), killed.path()] {
            assert_verifies(dir, &config);
            let store = Store::open(dir, config.clone()).unwrap();
            assert!(!store.recovery().queues_rebuilt && !store.recovery().index_rebuilt);
            check(&store);
        }
    }
}

#[test]
fn a_quiet_store_rolls_and_expires_by_itself_and_keeps_its_offsets() {
    for mode in MODES {
        let dir = scratch();
        let config = tiny().flush_mode(mode).retention(Some(Duration::from_millis(200)));
        let store = Store::open(dir.path(), config.clone()).unwrap();
        store.put_batch(&vec![Message::new("t", "m"); 5]).unwrap();
        wait_until("the only file has expired", || log_files(dir.path())[0] == LOG_FILE);
        assert_eq!(store.queue_range("t", 0).unwrap(), 5..5);
        wait_until_held(&store, dir.path(), 0);
        store.close().unwrap();
        mqstore::rebuild(dir.path(), &config, |_| ()).unwrap();
        let store = Store::open(dir.path(), on_demand(config)).unwrap();
        let next = put_numbered(&store, 5..6)[0];
        assert_eq!((next.queue_offset, next.log_offset), (5, LOG_FILE));
    }
}

#[test]
fn the_log_is_kept_within_its_size() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny().retention_size(3 * LOG_FILE).clean_interval(NEVER)).unwrap();
    put_numbered(&store, 0..1000);
    while store.status().written % LOG_FILE > 200 {
        put_numbered(&store, 0..1);
    }
    let len = || store.status().written - store.status().log_start;
    wait_until("a roll has woken retention", || len() <= 3 * LOG_FILE);
    assert!(len() > 2 * LOG_FILE);
}

#[test]
fn expired_files_wait_for_their_hour_unless_the_disk_is_filling() {
    for (used, waits) in [(10, true), (80, false)] {
        let (dir, clock) = (scratch(), Steered::at(NOON));
        clock.set_space(Space {
            used: used << 30,
            free: (100 - used) << 30,
        });
        let later = NOON + 2 * HOUR_MS;
        let config = keeping_an_hour(&clock)
            .clean_in_background(true)
            .clean_interval(Duration::from_millis(1));
        let store = Store::open(dir.path(), config.delete_hours(&[local_hour(later + HOUR_MS)])).unwrap();
        put_numbered(&store, 0..100);
        clock.set_time(later);
        if waits {
            wait_until("the log has rolled by age", || store.status().written == 2 * LOG_FILE);
            assert_eq!(store.compact().map(|_| store.status().log_start).unwrap(), 0);
            clock.set_time(later + HOUR_MS);
        }
        wait_until("the files are gone", || store.status().log_start == 2 * LOG_FILE);
    }
}

fn local_hour(unix_ms: i64) -> u8 {
    // SAFETY: all zeros is a valid `tm`, and both pointers are valid for the call.
    unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(unix_ms / 1000), &mut time);
        time.tm_hour as u8
    }
}

#[test]
fn wrong_clocks_neither_stop_retention_nor_hasten_it() {
    let (dir, clock) = (scratch(), Steered::at(NOON + 100_000 * HOUR_MS));
    let store = Store::open(dir.path(), keeping_an_hour(&clock).roll_interval(NEVER * 100)).unwrap();
    put_numbered(&store, 0..100);
    clock.set_time(NOON);
    put_numbered(&store, 100..230);
    clock.set_time(1000);
    let stamped_1970 = put_numbered(&store, 230..260);
    assert!(stamped_1970[29].log_offset / LOG_FILE > stamped_1970[0].log_offset / LOG_FILE);

    clock.set_time(NOON + 1);
    assert_eq!(store.plan_clean().unwrap().log_start, 0);
    clock.set_time(NOON + HOUR_MS);
    assert_eq!(
        store.clean().unwrap().log_start,
        store.status().written / LOG_FILE * LOG_FILE
    );
}

#[test]
fn a_held_record_stays_valid_and_its_space_returns_when_it_is_dropped() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), keeping_an_hour(&clock)).unwrap();
    put_numbered(&store, 0..300);
    let held = store.get("t", 0, 0, &GetOptions::default()).unwrap();
    clock.set_time(NOON + HOUR_MS);
    assert_eq!(store.clean().unwrap().log_start, store.status().written);
    assert_eq!(
        held.iter()
            .map(|record| String::from_utf8_lossy(record.body()).into_owned())
            .collect::<Vec<_>>(),
        numbered(0..32)
    );
    wait_until_held(&store, dir.path(), 1);
    drop(held);
    wait_until("the file is let go", || deleted_files_held_in(dir.path()) == 0);
}

#[test]
fn readers_in_this_process_and_outside_it_never_meet_a_wrong_file() {
    let (dir, is_done) = (scratch(), AtomicBool::new(false));
    let config = tiny()
        .retention_size(4 * LOG_FILE)
        .delete_interval(Duration::ZERO)
        .max_mapped_size(2 * LOG_FILE);
    let store = Store::open(dir.path(), config.clone()).unwrap();
    let read_oldest = |store: &Store| {
        let from = store.queue_range("t", 0).unwrap().start;
        let batch = store.get("t", 0, from, &GetOptions::default()).unwrap();
        assert!(
            batch
                .iter()
                .zip(from..)
                .all(|(record, n)| record.body() == format!("m{n}").as_bytes()),
            "from {from}: {batch:?}"
        );
        assert_eq!(
            store
                .query("t", &format!("k{from}"), &QueryOptions::default())
                .unwrap()
                .damage(),
            []
        );
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::iter::repeat_with(|| read_oldest(&store))
                .take_while(|()| !is_done.load(SeqCst))
                .count()
        });
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let outside = Store::open_read_only(dir.path(), config.clone()).unwrap();
                (0..50).for_each(|_| read_oldest(&outside));
            }
        });
        let _stop = SetOnDrop(&is_done);
        for from in (0..12_000).step_by(100) {
            put_numbered(&store, from..from + 100);
            wait_until("retention has kept up", || {
                store.status().written - store.status().log_start <= 6 * LOG_FILE
            });
        }
    });
}

#[test]
fn a_read_only_store_learns_what_has_expired_since_its_open() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), keeping_an_hour(&clock)).unwrap();
    put_numbered(&store, 0..300);
    clock.set_time(NOON + 1000);
    put_numbered(&store, 300..400);
    store.checkpoint().unwrap();
    let outside = Store::open_read_only(dir.path(), tiny()).unwrap();
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    let batch = outside.get("t", 0, 0, &GetOptions::default()).unwrap();
    assert_eq!(
        (batch.status(), batch.queue_range()),
        (GetStatus::Expired, store.queue_range("t", 0).unwrap())
    );
    assert!(outside.query("t", "k0", &QueryOptions::default()).unwrap().is_empty());
}

#[test]
fn a_read_only_store_finds_the_keys_that_outlive_its_last_index_file() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), untimed(keeping_an_hour(&clock))).unwrap();
    put_numbered(&store, 0..20);
    store.checkpoint().unwrap();
    put_numbered(&store, 20..300);
    clock.set_time(NOON + 1000);
    put_numbered(&store, 300..400);
    // Its first query goes on with the half-full index file, from whatever log is left by then.
    let outside = Store::open_read_only(dir.path(), tiny().max_mapped_files(2)).unwrap();
    let half_full = names_in(dir.path().join("index")).remove(0);
    store.checkpoint().unwrap();
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    assert!(!names_in(dir.path().join("index")).contains(&half_full));
    let kept = store.queue_range("t", 0).unwrap();
    for n in 0..400 {
        let hits = outside.query("t", &format!("k{n}"), &QueryOptions::default()).unwrap();
        assert_eq!(
            (hits.len(), hits.damage()),
            (usize::from(kept.contains(&n)), &[][..]),
            "k{n}"
        );
    }
}

#[test]
fn a_slow_deletion_holds_up_no_put_and_the_next_waits_its_turn() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    let store = Store::open(
        dir.path(),
        keeping_an_hour(&seam).delete_interval(Duration::from_secs(60)),
    )
    .unwrap();
    put_numbered(&store, 0..300);
    seam.set_time(NOON + HOUR_MS);
    seam.hold(|call| is_log(call) && call.op == Op::Remove);
    std::thread::scope(|scope| {
        let cleaning = scope.spawn(|| store.clean());
        wait_until("a deletion is held", || seam.held() > 0);
        put_numbered(&store, 300..600);
        store.checkpoint().unwrap();
        assert_eq!(bodies(&store, "t", 0), numbered(300..600));
        seam.release();
        wait_until("the first file is gone", || log_files(dir.path())[0] > 0);
        store.close().unwrap();
        assert!(matches!(cleaning.join().unwrap(), Err(Error::Closed)));
    });
    assert_eq!(log_files(dir.path())[0], LOG_FILE);
    let store = Store::open(dir.path(), keeping_an_hour(&seam)).unwrap();
    assert_eq!(store.recovery().notes, [""; 0]);
    assert_eq!(store.clean().unwrap().log_start, log_files(dir.path())[0]);
}

#[test]
fn retention_waits_for_the_hooks() {
    struct Gated(Arc<AtomicBool>);
    impl DispatchHook for Gated {
        fn dispatch(&self, _: &Record<'_>) -> std::io::Result<()> {
            wait_until("the gate opens", || self.0.load(SeqCst));
            Ok(())
        }
    }
    let (dir, clock, gate) = (scratch(), Steered::at(NOON), Arc::new(AtomicBool::new(false)));
    let config = keeping_an_hour(&clock)
        .checkpoint_interval(Duration::from_millis(2))
        .hook(Gated(gate.clone()));
    let store = Store::open(dir.path(), config).unwrap();
    put_numbered(&store, 0..300);
    clock.set_time(NOON + HOUR_MS);
    let cleaning = store.clean().unwrap();
    assert!(cleaning.log_start == 0 && cleaning.held_back.unwrap().contains("hooks"));
    gate.store(true, SeqCst);
    wait_until("the files are gone", || {
        store.clean().unwrap().log_start == store.status().written
    });
}

#[test]
fn a_topic_can_keep_its_messages_for_less_long() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = keeping_an_hour(&clock)
        .log_file_size(1 << 20)
        .queue_file_size(20_000)
        .index_entries(20_000);
    let store = Store::open(dir.path(), config.clone()).unwrap();
    store
        .set_topic("t", &TopicOptions::default().retention(Duration::from_secs(60)))
        .unwrap();
    store.put(&Message::new("other", "stays")).unwrap();
    for n in 0..12_000 {
        clock.set_time(NOON + n as i64);
        put_numbered(&store, n..n + 1);
    }
    clock.set_time(NOON + 60_000 + 9000);
    assert_eq!(store.clean().unwrap().trimmed_topics, ["t"]);
    assert!(store.query("t", "k9000", &QueryOptions::default()).unwrap().is_empty());
    store.set_topic("t", &TopicOptions::default().retention(None)).unwrap();
    let killed = copy_of(dir.path());
    let store = Store::open(killed.path(), config).unwrap();
    assert_eq!(
        (store.queue_range("t", 0).unwrap(), bodies(&store, "other", 0).len()),
        (9001..12_000, 1)
    );
}

fn put_until_refused(store: &Store) -> Error {
    (0..10_000)
        .find_map(|_| store.put(&Message::new("t", "x")).err())
        .expect("a put is refused")
}

#[test]
fn at_a_limit_in_bytes_puts_are_refused_with_the_figures_until_files_expire() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = keeping_an_hour(&clock)
        .clean_in_background(true)
        .clean_interval(Duration::from_millis(1))
        .max_log_size(3 * LOG_FILE);
    let store = Store::open(dir.path(), config).unwrap();
    let refusal = put_until_refused(&store);
    assert!(matches!(refusal, Error::DiskFull { limit: Some(_), .. }));
    assert!(
        refusal
            .to_string()
            .contains("maxCommitLogBytes is 24576; the log has 24576 bytes"),
        "{refusal}"
    );
    assert_eq!(
        (log_files(dir.path()).len(), store.queue_range("t", 0).unwrap().start),
        (3, 0)
    );
    clock.set_time(NOON + HOUR_MS);
    wait_until("puts resume", || store.put(&Message::new("t", "x")).is_ok());
    assert!(matches!(
        Store::open(scratch().path(), tiny().max_log_size(LOG_FILE)),
        Err(Error::InvalidSetting { .. })
    ));
}

#[test]
fn a_nearly_full_laptop_works_unless_a_limit_says_otherwise() {
    let (laptop, roomy) = (
        Space {
            used: 460 << 30,
            free: 40 << 30,
        },
        Space {
            used: 400 << 30,
            free: 100 << 30,
        },
    );
    for (config, figures) in [
        (tiny(), None),
        (
            tiny().disk_limit_percent(90),
            Some("diskSpaceWarningLevelRatio is 90%; 493921239040 of 536870912000 bytes (92%)"),
        ),
        (
            tiny().disk_min_free(50 << 30),
            Some("diskMinFreeBytes is 53687091200; 42949672960 bytes are free"),
        ),
    ] {
        let (dir, seam) = (scratch(), Steered::new());
        seam.set_space(roomy);
        put_numbered(
            &Store::open(dir.path(), config.clone().seam(seam.clone())).unwrap(),
            0..200,
        );
        seam.set_space(laptop);
        let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
        assert_eq!(store.clean().unwrap().log_start, 0);
        if let Some(figures) = figures {
            let refusal = store.put(&Message::new("t", "x")).unwrap_err().to_string();
            assert!(refusal.contains(figures), "{refusal}");
            assert!(pollster::block_on(store.put_async(&Message::new("t", "x"))).is_err());
            seam.set_space(roomy);
            wait_until("puts resume", || store.status().trouble.is_none());
        }
        put_numbered(&store, 200..400);
        assert_eq!(bodies(&store, "t", 0), numbered(0..400));
    }
}

#[test]
fn unexpired_files_are_deleted_only_on_request_and_no_more_than_it_takes() {
    let dir = scratch();
    let config = on_demand(tiny()).max_log_size(4 * LOG_FILE);
    let store = Store::open(dir.path(), config.clone()).unwrap();
    put_until_refused(&store);
    assert_eq!(store.clean().unwrap().log_start, 0);
    store.close().unwrap();
    let store = Store::open(dir.path(), config.clean_forcibly(true)).unwrap();
    assert_eq!(
        (store.clean().unwrap().log_start, store.clean().unwrap().log_start),
        (LOG_FILE, LOG_FILE)
    );
    wait_until("puts resume", || store.put(&Message::new("t", "x")).is_ok());
}

#[test]
fn a_clock_that_is_briefly_in_the_past_makes_nothing_old() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), keeping_an_hour(&clock)).unwrap();
    put_numbered(&store, 0..300);
    for time in [1000, NOON + 1] {
        clock.set_time(time);
        assert_eq!(store.clean().unwrap().log_start, 0);
    }
}

#[test]
fn a_held_record_does_not_stop_forced_cleaning() {
    let dir = scratch();
    let store = Store::open(
        dir.path(),
        on_demand(tiny()).max_log_size(3 * LOG_FILE).clean_forcibly(true),
    )
    .unwrap();
    put_numbered(&store, 0..1);
    let _held = store.get_at(0).unwrap();
    for round in 1..4 {
        put_until_refused(&store);
        assert_eq!(store.clean().unwrap().log_start, round * LOG_FILE);
        wait_until("puts resume", || store.put(&Message::new("t", "x")).is_ok());
    }
}

#[test]
fn queue_files_that_an_interrupted_cleaning_left_go_at_the_next() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), keeping_an_hour(&seam)).unwrap();
    put_numbered(&store, 0..95);
    seam.set_time(NOON + HOUR_MS);
    seam.fail(1, libc::EIO, |call| {
        call.op == Op::Remove && call.path.to_string_lossy().contains("consumequeue")
    });
    assert!(store.clean().is_err());
    store.close().unwrap();
    Store::open(dir.path(), keeping_an_hour(&seam))
        .unwrap()
        .clean()
        .unwrap();
    assert_eq!(names_in(dir.path().join("consumequeue/t/0")).len(), 1);
}

#[test]
fn verify_is_not_misled_by_files_that_expire_under_it() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), keeping_an_hour(&clock)).unwrap();
    put_numbered(&store, 0..500);
    clock.set_time(NOON + 1000);
    put_numbered(&store, 500..600);
    store.checkpoint().unwrap();
    clock.set_time(NOON + HOUR_MS);
    let found = mqstore::verify(dir.path(), &tiny(), |_| drop(store.clean().unwrap())).unwrap();
    assert!(
        found.is_clean() && found.log_range.start == store.status().log_start && found.log_range.start > 0,
        "{found:#?}"
    );
}
