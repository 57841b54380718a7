//! A reader outside the store and its writer, each getting ahead between two of the other's system calls.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use mqstore::seam::{Call, Op, Seam};
use mqstore::{Config, GetOptions, GetStatus, Message, Progress, QueryOptions, Store, TimeBound, TopicOptions};
use tempfile::TempDir;

use crate::support::*;

/// The messages that the writer puts, and whether it then cleans. About 60 fill a log file, and it keeps three.
type Leap = (usize, bool);
const LEAPS: [Leap; 3] = [(70, false), (130, true), (300, true)];

/// Does something before each call.
struct Meanwhile<F>(F);

impl<F: Fn() + Send + Sync> Seam for Meanwhile<F> {
    fn call(&self, _: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        (self.0)();
        run()
    }
}

/// A reader that keeps a file open does not miss it.
fn forgetful() -> Config {
    tiny().max_mapped_files(2).max_open_queue_files(1)
}

fn open_writer(config: Config) -> (TempDir, Store) {
    let dir = scratch();
    let store = Store::open(dir.path(), on_demand(untimed(config)).retention_size(3 * LOG_FILE)).unwrap();
    store
        .set_topic("compacted", &TopicOptions::default().compact(true))
        .unwrap();
    store.put(&Message::new("compacted", "first").key("once")).unwrap();
    (dir, store)
}

fn advance(writer: &Store, (count, cleans): Leap) {
    let from = writer.queue_range("t", 0).unwrap().end as usize;
    put_numbered(writer, from..from + count);
    writer.put(&Message::new("compacted", "later").key("again")).unwrap();
    if cleans {
        writer.clean().unwrap();
    }
}

/// Runs `read` again and again, with the writer leaping at ever later calls of those that its config makes.
/// The counter holds the calls that are left until then; while it is 0, none are counted.
fn with_leaps(read: impl Fn(&Path, Config, &Store, &AtomicUsize)) {
    for leap in LEAPS {
        let ((dir, writer), countdown) = (open_writer(tiny()), Arc::new(AtomicUsize::new(0)));
        let (leaper, counter) = (writer.clone(), countdown.clone());
        let config = forgetful().seam(Arc::new(Meanwhile(move || {
            if counter.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
                advance(&leaper, leap);
            }
        })));
        let mut call = 0;
        while countdown.load(SeqCst) == 0 {
            // The listings come first, and later calls are much alike.
            call += 1 + call / 50 * 4;
            println!("{leap:?} before call {call}");
            advance(&writer, (1, true));
            writer.checkpoint().unwrap();
            advance(&writer, (100, false));
            countdown.store(call, SeqCst);
            read(dir.path(), config.clone(), &writer, &countdown);
        }
        assert!(call > 30, "the reader made only {call} calls");
    }
}

/// Every message from `first_kept` on must be found, and nothing wrong.
fn read_every_way(outside: &Store, first_kept: impl Fn() -> u64) {
    let range = outside.queue_range("t", 0).unwrap();
    assert!(range.start <= first_kept(), "{range:?}");
    for n in [range.start, range.start.midpoint(range.end), range.end - 1]
        .into_iter()
        .filter(|n| range.contains(n))
    {
        let hits = outside.query("t", &format!("k{n}"), &QueryOptions::default()).unwrap();
        assert!(
            hits.damage().is_empty() && (hits.len() == 1 || n < first_kept()),
            "k{n}: {hits:?}"
        );
        let batch = outside.get("t", 0, n, &GetOptions::default().max_count(2)).unwrap();
        let has_expired = batch.status() == GetStatus::Expired && n < first_kept();
        assert!(batch.status() == GetStatus::Found || has_expired, "{n}: {batch:?}");
        assert!(
            batch
                .iter()
                .zip(n..)
                .all(|(record, n)| record.body() == format!("m{n}").as_bytes()),
            "{batch:?}"
        );
    }
    let oldest = outside.offset_by_time("t", 0, 0, TimeBound::Lower).unwrap();
    assert!((range.start..=first_kept()).contains(&oldest), "{oldest} of {range:?}");
    let mut scan = outside.scan(outside.status().log_start);
    while scan.next_record().unwrap().is_some() {}
    assert!(scan.log_offset() >= outside.status().written, "{scan:?}");
    outside.overview().unwrap();
    assert_has_both_keys(outside);
}

fn assert_has_both_keys(store: &Store) {
    assert_eq!(bodies(store, "compacted", 0)[..2], ["first", "later"]);
}

fn open_sound(dir: &Path, config: Config) -> Store {
    let outside = Store::open_read_only(dir, config).unwrap();
    assert!(
        outside.recovery().damage.is_empty() && outside.recovery().notes.is_empty(),
        "{:#?}",
        outside.recovery()
    );
    outside
}

#[test]
fn an_open_finds_nothing_amiss_and_follows_later_expiry() {
    with_leaps(|dir, config, writer, countdown| {
        let outside = open_sound(dir, config);
        let left = countdown.swap(0, SeqCst);
        advance(writer, (300, true));
        read_every_way(&outside, || writer.queue_range("t", 0).unwrap().start);
        countdown.store(left, SeqCst);
    });
}

#[test]
fn reads_find_all_that_is_kept() {
    with_leaps(|dir, config, writer, countdown| {
        let left = countdown.swap(0, SeqCst);
        let outside = open_sound(dir, config);
        countdown.store(left, SeqCst);
        read_every_way(&outside, || writer.queue_range("t", 0).unwrap().start);
    });
}

#[test]
fn verify_finds_nothing_amiss() {
    with_leaps(|dir, config, _, _| assert_verifies(dir, &config));
}

#[test]
fn a_repair_finds_nothing_to_do() {
    with_leaps(|dir, config, _, _| {
        let plan = mqstore::plan_repair(dir, &config, |_| ()).unwrap();
        assert!(plan.damage.is_empty() && plan.lost.is_empty(), "{plan:#?}");
    });
}

#[test]
fn verify_allows_for_a_writer_that_starts_after_it() {
    let dir = scratch();
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..600);
    let clean = || {
        Store::open(dir.path(), on_demand(tiny()).retention_size(3 * LOG_FILE))
            .unwrap()
            .clean()
            .unwrap()
    };
    let found = mqstore::verify(dir.path(), &forgetful(), |_| drop(clean())).unwrap();
    assert!(found.is_clean() && found.log_range.start > 0, "{found:#?}");
}

#[test]
fn a_short_file_beyond_a_running_stores_checkpoint_is_still_damage() {
    let (dir, writer) = open_writer(tiny());
    put_numbered(&writer, 0..200);
    let path = log_place(dir.path(), LOG_FILE).0;
    // The writer has mapped the file, so that one must keep its length.
    let start = std::fs::read(&path).unwrap()[..3000].to_vec();
    std::fs::remove_file(&path)
        .and_then(|()| std::fs::write(&path, start))
        .unwrap();
    let found = mqstore::verify(dir.path(), &tiny(), |_| ()).unwrap();
    assert!(found.damage.iter().any(|damage| damage.path == path), "{found:#?}");
}

#[test]
fn a_backup_is_whole() {
    with_leaps(|dir, config, _, _| {
        let dest = scratch();
        mqstore::backup(dir, dest.path(), &config, |_| ()).unwrap();
        assert_verifies(dest.path(), &tiny());
        let copy = open_sound(dest.path(), tiny());
        assert_eq!(
            bodies(&copy, "t", 0),
            numbered(copy.queue_range("t", 0).unwrap().map(|n| n as usize))
        );
        assert_has_both_keys(&copy);
    });
}

#[test]
fn readers_old_and_new_find_all_that_is_kept_at_each_step_of_a_cleaning() {
    type Check = Box<dyn Fn() + Send>;
    let (check, steps) = (Arc::new(Mutex::new(None::<Check>)), Arc::new(AtomicUsize::new(0)));
    let (to_run, counter, cleaner) = (check.clone(), steps.clone(), std::thread::current().id());
    let (dir, writer) = open_writer(tiny().seam(Arc::new(Meanwhile(move || {
        // A failed check must not run again while the writer closes.
        if std::thread::current().id() == cleaner
            && let Ok(Some(check)) = to_run.lock().as_deref()
        {
            counter.fetch_add(1, SeqCst);
            check();
        }
    }))));
    advance(&writer, (300, false));
    let (old, path) = (open_sound(dir.path(), forgetful()), dir.path().to_owned());
    *check.lock().unwrap() = Some(Box::new(move || {
        [&old, &open_sound(&path, forgetful())]
            .into_iter()
            .for_each(|outside| read_every_way(outside, || 200));
        assert_verifies(&path, &tiny());
    }));
    let cleaning = writer.clean().unwrap();
    *check.lock().unwrap() = None;
    assert!(cleaning.log_files.len() >= 2 && steps.load(SeqCst) > 50, "{cleaning:?}");
}

/// Starts a cleaning that stops before it deletes its only log file, and returns what finishes it and closes the store.
fn half_cleaned() -> (TempDir, impl FnOnce() + Send) {
    let seam = seams::Steered::new();
    let (dir, writer) = open_writer(tiny().seam(seam.clone()));
    // Most of the queue goes, so that no search finds its start by luck.
    advance(&writer, (70, false));
    (0..20).for_each(|_| _ = writer.put(&Message::new("other", &[0; 1000])).unwrap());
    seam.hold(|call| call.op == Op::Remove && seams::is_log(call));
    let cleaner = std::thread::spawn(move || writer.clean().and_then(|_| writer.close()).unwrap());
    wait_until("the log's start has moved", || seam.held() == 1);
    (dir, move || {
        seam.release();
        cleaner.join().unwrap();
    })
}

#[test]
fn verify_allows_for_a_cleaning_that_began_before_it() {
    for call in (1..).step_by(5) {
        let (dir, finish) = half_cleaned();
        let (finish, calls) = (Arc::new(Mutex::new(Some(finish))), AtomicUsize::new(0));
        let finish_early = finish.clone();
        let seam = Meanwhile(move || {
            if calls.fetch_add(1, SeqCst) == call {
                finish_early.lock().unwrap().take().unwrap()();
            }
        });
        assert_verifies(dir.path(), &forgetful().seam(Arc::new(seam)));
        if let Some(finish) = finish.lock().unwrap().take() {
            finish();
            return assert!(call > 50, "verify made only {call} calls");
        }
    }
}

#[test]
fn a_get_allows_for_a_cleaning_that_began_before_the_open() {
    let (dir, finish) = half_cleaned();
    let outside = open_sound(dir.path(), forgetful());
    finish();
    let kept = open_sound(dir.path(), tiny()).queue_range("t", 0).unwrap();
    let batch = outside.get("t", 0, 0, &GetOptions::default()).unwrap();
    assert_eq!((batch.status(), batch.next_offset()), (GetStatus::Expired, kept.start));
}

#[test]
fn real_damage_is_told_from_what_expires_under_the_check() {
    let (dir, writer) = open_writer(tiny());
    let (path, position) = log_place(dir.path(), put_numbered(&writer, 0..600)[550].log_offset);
    writer.checkpoint().unwrap();
    writer.compact().unwrap();
    flip_bit(&path, position + 60, 1);
    let plan = mqstore::plan_repair(dir.path(), &forgetful(), |_| drop(writer.clean().unwrap())).unwrap();
    assert!(writer.status().log_start > 0);
    assert_eq!(
        plan.lost
            .iter()
            .map(|lost| (lost.offsets.start, lost.offsets.end))
            .collect::<Vec<_>>(),
        [(550, 551)]
    );
}

#[test]
fn damage_in_compacted_data_is_found_although_files_expire_in_every_check() {
    let (dir, writer) = open_writer(tiny());
    advance(&writer, (300, true));
    // A later merge would meet the damage too.
    writer.compact().unwrap();
    let queue_dir = dir.path().join("mqstore/compacted/compacted/0");
    let segment = queue_dir.join(&names_in(&queue_dir)[0]);
    flip_bit(&segment, 60, 1);
    let expire_more = |progress: Progress| {
        if progress.done == progress.total {
            put_numbered(&writer, 0..140);
            assert!(!writer.clean().unwrap().log_files.is_empty());
        }
    };
    let found = mqstore::verify(dir.path(), &tiny(), expire_more).unwrap();
    assert_eq!(
        found.damage.iter().map(|damage| &damage.path).collect::<Vec<_>>(),
        [&segment]
    );
    assert_eq!(
        mqstore::plan_repair(dir.path(), &tiny(), expire_more).unwrap().damage,
        found.damage
    );
}

#[test]
fn damage_all_over_the_log_is_found_although_some_of_it_expires_in_every_check() {
    let (dir, files) = (scratch(), AtomicUsize::new(30));
    let receipts = put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..2000);
    for receipt in receipts[..1800].iter().step_by(30) {
        let (path, position) = log_place(dir.path(), receipt.log_offset);
        flip_bit(&path, position + 60, 1);
    }
    let expire_more = |progress: Progress| {
        if progress.done == progress.total {
            let config = on_demand(tiny()).retention_size(files.fetch_sub(1, SeqCst) as u64 * LOG_FILE);
            assert!(
                !Store::open(dir.path(), config)
                    .unwrap()
                    .clean()
                    .unwrap()
                    .log_files
                    .is_empty()
            );
        }
    };
    let found = mqstore::verify(dir.path(), &tiny(), expire_more).unwrap();
    assert_eq!(
        found.damage.last().and_then(|damage| damage.log_offset),
        Some(receipts[1770].log_offset)
    );
    let plan = mqstore::plan_repair(dir.path(), &tiny(), expire_more).unwrap();
    assert_eq!(plan.lost.last().map(|lost| lost.offsets.clone()), Some(1770..1771));
}

/// Expires some files as each check begins, and returns what verify and a repair's plan then say.
fn errors_when_always_overtaken(dir: &Path) -> [String; 2] {
    let files = AtomicUsize::new(names_in(dir.join("commitlog")).len());
    let expire_more = |progress: Progress| {
        if progress.done == 0 {
            let config = on_demand(tiny()).retention_size((files.fetch_sub(3, SeqCst) - 3) as u64 * LOG_FILE);
            assert!(!Store::open(dir, config).unwrap().clean().unwrap().log_files.is_empty());
        }
    };
    [
        mqstore::verify(dir, &forgetful(), expire_more).unwrap_err().to_string(),
        mqstore::plan_repair(dir, &forgetful(), expire_more)
            .unwrap_err()
            .to_string(),
    ]
}

#[test]
fn checks_that_are_always_overtaken_give_no_result_but_name_the_real_damage() {
    let dir = scratch();
    let damaged = put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..5000)[4800].log_offset;
    let (path, position) = log_place(dir.path(), damaged);
    flip_bit(&path, position + 60, 1);
    for error in errors_when_always_overtaken(dir.path()) {
        assert!(
            error.contains(&format!("only have expired: the log is damaged at offset {damaged} ")),
            "{error}"
        );
    }
}
