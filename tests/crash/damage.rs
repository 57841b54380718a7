//! Flipped bits, and truncated, empty, missing or foreign files, anywhere in the directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use mqstore::{Config, Error, GetOptions, GetStatus, Repair, Store};

use crate::checker::{Fault, Ledger, read_all};
use crate::power_cuts::Session;
use crate::simulator::Simulator;
use crate::support::*;
use crate::workload::{Id, Place};
use crate::{from_env, with_seeds};

type Address = (String, u32, u64);

/// A store whose checkpoint covers all of it: stopped cleanly, or killed.
fn sample(seed: u64) -> (tempfile::TempDir, Ledger, Config) {
    let (dir, mut ledger, config) = (scratch(), Ledger::default(), untimed(tiny().index_entries(100)));
    let store = Store::open(dir.path(), config.clone()).unwrap();
    let mut producer = crate::workload::Producer::new(1000 + seed as u32);
    (0..100).for_each(|_| producer.put(&store, |event| ledger.note(event)).unwrap());
    store.checkpoint().unwrap();
    ledger.promise_everything();
    let killed = copy_of(dir.path());
    store.close().unwrap();
    // The second name of a log file would be a spare copy here, which a real one is not.
    drop(fs::remove_dir_all(killed.path().join("mqstore/staging")));
    (if seed.is_multiple_of(2) { dir } else { killed }, ledger, config)
}

/// Harms the file in one of six ways.
fn harm(path: &Path, random: &mut Rng) {
    let mut bytes = fs::read(path).unwrap();
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    match random.u8(..9) {
        0 => return fs::remove_file(path).unwrap(),
        1 => bytes.clear(),
        2 => bytes.truncate(random.usize(..=used)),
        3 => random.fill(&mut bytes),
        4 if used > 0 => bytes.chunks_mut(512).nth(random.usize(..used) / 512).unwrap().fill(0),
        _ if used > 0 => bytes[random.usize(..used)] ^= 1 << random.u8(..8),
        _ => bytes.push(1),
    }
    fs::write(path, bytes).unwrap();
}

fn files_where(dir: &Path, in_log: bool) -> Vec<PathBuf> {
    contents(dir)
        .into_keys()
        .filter(|path| path.starts_with("commitlog") == in_log)
        .map(|path| dir.join(path))
        .collect()
}

#[test]
fn damage_outside_the_log_heals_from_the_log() {
    let mut needed_rebuild = 0;
    with_seeds(from_env("MQSTORE_DAMAGE", 300), |seed| {
        let ((dir, mut ledger, config), mut random) = (sample(seed), Rng::with_seed(seed));
        let files = files_where(dir.path(), false);
        // The small files in the root are few, and matter most.
        let is_small = |path: &&PathBuf| !path.starts_with(dir.path().join("consumequeue"));
        let candidates: Vec<_> = files.iter().filter(|path| seed % 3 == 0 || is_small(path)).collect();
        let path = candidates[random.usize(..candidates.len())];
        harm(path, &mut random);

        // Every message is there at once, with no step by hand.
        assert!(
            read_all(&Store::open_read_only(dir.path(), config.clone()).unwrap()) == ledger.placed,
            "{path:?}"
        );
        let store = Store::open(dir.path(), config.clone()).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        assert!(read_all(&store) == ledger.placed, "{path:?}");
        store.close().unwrap();
        // Index entries and tag codes have no checksum, so it takes `verify` to see damage in them.
        let found = mqstore::verify(dir.path(), &config, |_| ()).unwrap();
        assert!(found.damage.is_empty());
        if !found.is_clean() {
            needed_rebuild += 1;
            mqstore::rebuild(dir.path(), &config, |_| ()).unwrap();
        }
        assert_eq!(ledger.check(dir.path(), &config, Fault::PowerCut).lost, 0);
        1
    });
    assert!(needed_rebuild > 0);
}

#[test]
fn verify_sees_any_flipped_bit_that_could_change_an_answer() {
    let (dir, _, config) = sample(0);
    let (queue, index) = (
        dir.path().join("consumequeue/orders/0/00000000000000000000"),
        dir.path().join("index"),
    );
    let index = index.join(&names_in(&index)[0]);
    // In the index: header and slots, then entries from the second on. The first's seconds count from another file.
    for (path, positions) in [(&queue, 0..60), (&index, 0..68), (&index, 108..148)] {
        for position in positions {
            flip_bit(path, position, position as u8 % 8);
            let found = mqstore::verify(dir.path(), &config, |_| ()).unwrap();
            assert!(
                found.damage.is_empty() && !found.mismatches.is_empty(),
                "{path:?} at {position}"
            );
            flip_bit(path, position, position as u8 % 8);
        }
    }
    assert_verifies(dir.path(), &config);
}

#[test]
fn foreign_files_anywhere_do_no_harm() {
    for seed in 0..2 {
        let (dir, mut ledger, config) = sample(seed);
        for place in [
            "",
            "commitlog",
            "consumequeue",
            "consumequeue/orders",
            "consumequeue/orders/0",
            "index",
            "mqstore",
        ] {
            for name in [".DS_Store", "00000000000000000000.bak", "123", "99999999999999999999"] {
                fs::write(dir.path().join(place).join(name), "foreign").unwrap();
            }
            fs::create_dir(dir.path().join(place).join("lost+found")).unwrap();
        }
        fs::write(dir.path().join("index/99990101000000000"), "foreign").unwrap();
        fs::write(log_place(dir.path(), 1 << 50).0, [7; LOG_FILE as usize]).unwrap();
        let outcome = ledger.check(dir.path(), &config, Fault::PowerCut);
        assert!(outcome.lost == 0 && outcome.report.notes.iter().any(|note| note.contains(".DS_Store")));
    }
}

fn address(id: Id, place: &Place) -> Address {
    (id.spec().topic.to_owned(), id.spec().queue_id, place.queue_offset)
}

/// Harms the log, and returns the messages whose bytes changed.
fn harm_log(dir: &Path, ledger: &Ledger, random: &mut Rng) -> BTreeSet<Address> {
    let (files, before) = (files_where(dir, true), contents(&dir.join("commitlog")));
    (0..random.usize(1..3))
        .map(|_| &files[random.usize(..files.len())])
        .collect::<BTreeSet<_>>()
        .into_iter()
        .for_each(|path| harm(path, random));
    let after = contents(&dir.join("commitlog"));
    let bytes = |files: &BTreeMap<PathBuf, Vec<u8>>, place: &Place| {
        let (path, start) = log_place(Path::new(""), place.log_offset);
        Some(
            files
                .get(path.strip_prefix("commitlog").unwrap())?
                .get(start as usize..)?
                .get(..(place.end - place.log_offset) as usize)?
                .to_vec(),
        )
    };
    ledger
        .placed
        .iter()
        .filter(|(_, place)| bytes(&before, place) != bytes(&after, place))
        .map(|(&id, place)| address(id, place))
        .collect()
}

/// Reads every queue, stepping past damage as its error says. Returns what was read, and what was reported.
fn read_around_damage(store: &Store, ledger: &Ledger) -> (BTreeSet<Address>, BTreeSet<Address>) {
    let (mut read, mut reported) = (BTreeSet::new(), BTreeSet::new());
    for queue in store.queues().unwrap() {
        let mut from = queue.offsets.start;
        loop {
            from = match store.get(&queue.topic, queue.queue_id, from, &GetOptions::default()) {
                Ok(batch) if batch.status() == GetStatus::NothingNew => break,
                Ok(batch) => {
                    for record in &batch {
                        let id = Id::of_key(record.keys().next().unwrap()).unwrap();
                        assert!(
                            record.body() == id.spec().body && record.log_offset() == ledger.placed[&id].log_offset
                        );
                        read.insert((queue.topic.clone(), queue.queue_id, record.queue_offset()));
                    }
                    batch.next_offset()
                }
                Err(Error::Damaged {
                    damage,
                    resume_at: Some(resume_at),
                    ..
                }) => {
                    assert!(damage.path.ends_with(format!(
                        "commitlog/{:020}",
                        damage.log_offset.unwrap() - damage.file_offset
                    )));
                    reported.insert((queue.topic.clone(), queue.queue_id, resume_at - 1));
                    resume_at
                }
                Err(error) => panic!("{error}"),
            };
        }
    }
    (read, reported)
}

fn listed(repair: &Repair) -> BTreeSet<Address> {
    repair
        .lost
        .iter()
        .flat_map(|lost| {
            lost.offsets
                .clone()
                .map(|offset| (lost.topic.clone(), lost.queue_id, offset))
        })
        .collect()
}

fn assert_repaired(dir: &Path, config: &Config, ledger: &Ledger, lost: &BTreeSet<Address>) {
    assert_verifies(dir, config);
    let all: BTreeSet<Address> = ledger.placed.iter().map(|(&id, place)| address(id, place)).collect();
    let store = Store::open(dir, config.clone()).unwrap();
    assert_eq!(read_around_damage(&store, ledger), (&all - lost, BTreeSet::new()));
    // No lost message's offset goes to a new one.
    for (topic, queue_id) in all
        .iter()
        .map(|(topic, queue_id, _)| (topic, *queue_id))
        .collect::<BTreeSet<_>>()
    {
        let count = all
            .iter()
            .filter(|other| (&other.0, other.1) == (topic, queue_id))
            .count() as u64;
        assert_eq!(
            store
                .put(&mqstore::Message::new(topic, "new").queue(queue_id))
                .unwrap()
                .queue_offset,
            count
        );
    }
}

#[test]
fn damage_in_the_log_is_reported_and_repair_lists_exactly_what_is_lost() {
    let (mut refused_opens, mut lost_in_all) = (0, 0);
    with_seeds(from_env("MQSTORE_DAMAGE", 300), |seed| {
        let ((dir, ledger, config), mut random) = (sample(seed), Rng::with_seed(seed));
        let lost = harm_log(dir.path(), &ledger, &mut random);
        let damaged = contents(dir.path());
        let found = mqstore::verify(dir.path(), &config, |_| ()).unwrap();
        assert!(lost.is_empty() || !found.damage.is_empty());
        let (read, reported) = read_around_damage(&Store::open_read_only(dir.path(), config.clone()).unwrap(), &ledger);
        assert!(read.len() + lost.len() == ledger.placed.len() && reported.is_subset(&lost) && read.is_disjoint(&lost));
        assert_eq!(
            listed(&mqstore::plan_repair(dir.path(), &config, |_| ()).unwrap()),
            lost
        );
        if !found.damage.is_empty() {
            assert!(matches!(
                mqstore::rebuild(dir.path(), &config, |_| ()),
                Err(Error::Damaged { .. })
            ));
        }
        assert!(damaged == contents(dir.path()));

        // An open looks only at the tail. Damage elsewhere shows when it is read.
        match Store::open(copy_of(dir.path()).path(), config.clone()) {
            Ok(store) => assert_eq!(read_around_damage(&store, &ledger), (read, lost.clone())),
            Err(Error::Damaged { .. }) => refused_opens += 1,
            Err(error) => panic!("{error}"),
        }

        let repair = mqstore::repair(dir.path(), &config, |_| ()).unwrap();
        assert_eq!(listed(&repair), lost);
        for hole in repair
            .holes
            .iter()
            .filter(|hole| hole.log_range.end <= hole.log_range.start.next_multiple_of(LOG_FILE))
        {
            let (path, start) = log_place(Path::new(""), hole.log_range.start);
            let saved = hole
                .saved_to
                .as_ref()
                .map_or(Vec::new(), |path| fs::read(path).unwrap());
            assert!(
                damaged
                    .get(&path)
                    .and_then(|bytes| bytes.get(start as usize..))
                    .unwrap_or_default()
                    .starts_with(&saved)
            );
        }
        assert_repaired(dir.path(), &config, &ledger, &lost);
        lost_in_all += lost.len();
        1
    });
    assert!(refused_opens > 0 && lost_in_all > 0);
}

#[test]
fn a_repair_can_be_cut_off_anywhere_and_run_again() {
    with_seeds(from_env("MQSTORE_DAMAGE", 300), |seed| {
        let ((dir, ledger, config), mut random) = (sample(seed), Rng::with_seed(seed));
        // The loss of the oldest file is listed from the old queues, which a half-done repair may have replaced.
        let lost = harm_log(dir.path(), &ledger, &mut random);
        let keeps_its_start = log_place(dir.path(), 0).0.exists();
        if seed.is_multiple_of(4) && keeps_its_start {
            // Now it is a store that Java stopped cleanly.
            fs::write(dir.path().join("lock"), "lock").unwrap();
        }
        let simulator = Simulator::new(dir.path(), seed, Ledger::default());
        simulator.state().cut_chance = 0.5;
        mqstore::repair(dir.path(), &config.clone().seam(simulator.process()), |_| ()).unwrap();
        let images = std::mem::take(&mut simulator.state().images);
        for image in &images {
            let (dir, was_finished) = (
                image.dir.path(),
                mqstore::verify(image.dir.path(), &config, |_| ())
                    .unwrap()
                    .damage
                    .is_empty(),
            );
            let again = mqstore::repair(dir, &config, |_| ()).unwrap();
            assert!(was_finished || !keeps_its_start || listed(&again) == lost, "{again:#?}");
            assert_repaired(dir, &config, &ledger, &lost);
        }
        images.len() as u64 + 1
    });
}

#[test]
fn an_interrupted_rebuild_is_finished_by_the_next_open() {
    let (dir, config) = (scratch(), untimed(tiny()).max_backlog_size(1024));
    let simulator = Simulator::new(dir.path(), 1, Ledger::default());
    let session = Session::open(&simulator, dir.path(), &config).unwrap();
    session.produce(150, || ());
    session.close().unwrap();
    simulator.state().cut_chance = 0.3;
    let mut reports = Vec::new();
    mqstore::rebuild(
        dir.path().join("store"),
        &config.clone().seam(simulator.process()),
        |progress| reports.push(progress),
    )
    .unwrap();
    assert!(
        reports
            .last()
            .is_some_and(|last| last.pass == "dispatching" && last.done == last.total && last.total > 0)
    );
    let images = std::mem::take(&mut simulator.state().images);
    assert!(images.len() > 10);
    for mut image in images {
        assert_eq!(
            image
                .ledger
                .check(&image.dir.path().join("store"), &config, Fault::PowerCut)
                .lost,
            0
        );
    }
}

fn repaired_losses(dir: &Path) -> Vec<std::ops::Range<u64>> {
    let planned = mqstore::plan_repair(dir, &tiny(), |_| ()).unwrap().lost;
    assert_eq!(mqstore::repair(dir, &tiny(), |_| ()).unwrap().lost, planned);
    assert_verifies(dir, &tiny());
    assert_eq!(Store::open(dir, tiny()).unwrap().queue_range("t", 0).unwrap().end, 200);
    planned.into_iter().map(|lost| lost.offsets).collect()
}

fn numbered_store(is_javas: bool) -> (tempfile::TempDir, Vec<mqstore::PutReceipt>) {
    let dir = scratch();
    let receipts = put_numbered(&Store::open(dir.path(), tiny().record_crc(!is_javas)).unwrap(), 0..200);
    if is_javas {
        fs::write(dir.path().join("lock"), "lock").unwrap();
    }
    (dir, receipts)
}

fn flip_in_record(dir: &Path, receipt: &mqstore::PutReceipt, at: u64, bit: u8) {
    let (path, position) = log_place(dir, receipt.log_offset);
    flip_bit(&path, position + at, bit);
}

#[test]
fn a_flipped_queue_offset_without_a_record_checksum_is_damage_and_hides_nothing() {
    for (number, at, bit) in [(95, 23, 0), (95, 27, 6), (64, 27, 6), (199, 27, 7)] {
        let (dir, receipts) = numbered_store(true);
        flip_in_record(dir.path(), &receipts[number], at, bit);
        assert!(matches!(
            mqstore::rebuild(dir.path(), &tiny(), |_| ()),
            Err(Error::Damaged { .. })
        ));
        assert!(repaired_losses(dir.path()).into_iter().flatten().eq([number as u64]));
        assert_eq!(
            bodies(&Store::open(dir.path(), tiny()).unwrap(), "t", 0),
            numbered((0..200).filter(|&n| n != number))
        );
    }
}

#[test]
fn losses_are_listed_when_more_than_the_log_is_damaged() {
    let (dir, receipts) = numbered_store(false);
    fs::remove_dir_all(dir.path().join("consumequeue")).unwrap();
    flip_in_record(dir.path(), &receipts[199], 4, 0);
    assert!(repaired_losses(dir.path()).into_iter().flatten().eq([199]));

    let (dir, _) = numbered_store(false);
    fs::remove_dir_all(dir.path().join("commitlog")).unwrap();
    assert!(repaired_losses(dir.path()).into_iter().flatten().eq(0..200));

    // Java has expired the oldest file, and both ends of what is left are damaged.
    let (dir, receipts) = numbered_store(true);
    fs::remove_file(log_place(dir.path(), 0).0).unwrap();
    let oldest = receipts
        .iter()
        .position(|receipt| receipt.log_offset == LOG_FILE)
        .unwrap();
    [oldest, 199]
        .into_iter()
        .for_each(|number| flip_in_record(dir.path(), &receipts[number], 4, 0));
    assert!(
        repaired_losses(dir.path())
            .into_iter()
            .flatten()
            .eq([oldest as u64, 199])
    );
}

#[test]
fn a_lost_queue_heals_even_without_the_lock_file() {
    let (dir, _) = numbered_store(false);
    fs::remove_file(dir.path().join("lock")).unwrap();
    fs::remove_dir_all(dir.path().join("consumequeue/t")).unwrap();
    assert_eq!(
        bodies(&Store::open(dir.path(), tiny()).unwrap(), "t", 0),
        numbered(0..200)
    );
}

#[test]
fn a_last_file_that_lost_only_zeros_gets_its_length_back() {
    let (dir, receipts) = numbered_store(false);
    let (path, position) = log_place(dir.path(), receipts[199].log_offset);
    fs::File::options()
        .write(true)
        .open(path)
        .unwrap()
        .set_len(position + 500)
        .unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    put_numbered(&store, 200..300);
    assert_eq!(bodies(&store, "t", 0), numbered(0..300));
}

/// Recovery checks a tail of this length in several pieces at once, whose edges fall inside atomic writes.
#[test]
fn a_long_tail_is_kept_up_to_the_write_with_its_first_bad_record() {
    let config = untimed(tiny()).log_file_size(160 << 20).queue_file_size(20_000);
    let dir = scratch();
    let store = Store::open(dir.path(), config.clone()).unwrap();
    let body = vec![b'x'; 100_000];
    let write = mqstore::Write::from_iter(vec![mqstore::Message::new("t", &body); 10]);
    let writes = Vec::from_iter((0..110).map(|_| store.write(&write).unwrap()));
    for bad_write in [None, Some(33), Some(70)] {
        let killed = copy_of(dir.path());
        if let Some(index) = bad_write {
            let log_offset = writes[index].receipts()[8].log_offset;
            overwrite(&log_place(killed.path(), 0).0, log_offset + 500, b"y");
        }
        let recovered = Store::open(killed.path(), config.clone()).unwrap();
        let kept_writes = bad_write.unwrap_or(writes.len()) as u64;
        assert_eq!(recovered.queue_range("t", 0).unwrap(), 0..10 * kept_writes);
    }
}
