//! Reading by key: a key's latest value, queries in compacted data, and paging.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use mqstore::seam::Op;
use mqstore::{Config, Dump, Error, FileKind, Message, QueryOptions, Store, TopicOptions};

use crate::support::seams::Steered;
use crate::support::*;

/// A store with the compacted topic `t`, whose log expires when the test says so.
struct Table {
    store: Store,
    config: Config,
    seam: Arc<Steered>,
    now: i64,
    dir: tempfile::TempDir,
}

impl Table {
    fn new() -> Self {
        Self::with(tiny())
    }

    fn with(config: Config) -> Self {
        let (dir, seam) = (scratch(), Steered::at(NOON));
        let config = on_demand(config)
            .retention(Some(HOUR))
            .compaction_memory(1024)
            .seam(seam.clone());
        let store = Store::open(dir.path(), config.clone()).unwrap();
        store.set_topic("t", &TopicOptions::default().compact(true)).unwrap();
        Self {
            store,
            config,
            seam,
            now: NOON,
            dir,
        }
    }

    /// Returns the message's log offset.
    fn put(&self, queue_id: u32, key: &str, body: &str) -> u64 {
        let message = Message::new("t", body).key(key).queue(queue_id);
        self.store.put(&message).unwrap().log_offset
    }

    fn expire_log(&mut self) {
        self.now += 2 * HOUR_MS;
        self.seam.set_time(self.now);
        assert_eq!(self.store.clean().unwrap().log_start, self.store.status().written);
    }

    fn reopen(&mut self) {
        self.store.close().unwrap();
        self.store = Store::open(self.dir.path(), self.config.clone()).unwrap();
    }

    fn read_only(&self) -> Store {
        Store::open_read_only(self.dir.path(), self.config.clone()).unwrap()
    }

    fn queue_dir(&self) -> PathBuf {
        self.dir.path().join("mqstore/compacted/t/0")
    }

    fn lookup(&self) -> PathBuf {
        self.queue_dir().join("keys")
    }

    /// How many reads of compacted files the latest value of `key` takes, with none of them open yet.
    fn cold_reads(&mut self, key: &str, expected: Option<&str>) -> usize {
        self.reopen();
        self.seam.take_seen();
        assert_eq!(latest(&self.store, key).as_deref(), expected);
        let seen = self.seam.take_seen().into_iter();
        seen.filter(|(op, path, _)| *op == Op::Read && path.contains("compacted"))
            .count()
    }
}

fn latest(store: &Store, key: &str) -> Option<String> {
    let found = store.get_latest("t", key).unwrap()?;
    Some(String::from_utf8_lossy(found.record().body()).into_owned())
}

/// The log offsets of all the pages of a query, oldest first.
fn paged(store: &Store, key: &str, page_len: usize) -> Vec<u64> {
    let mut page = Some(QueryOptions::default().max_count(page_len));
    let mut log_offsets = Vec::new();
    while let Some(options) = page {
        let hits = store.query("t", key, &options).unwrap();
        assert!(hits.damage().is_empty() && (hits.len() == page_len || !hits.has_more()));
        assert!(log_offsets.is_empty() || !hits.is_empty());
        log_offsets.splice(..0, hits.iter().map(|record| record.log_offset()));
        page = hits.next_page();
    }
    log_offsets
}

fn dump_faults(path: &Path) -> usize {
    let dump = Dump::open(path, None, &Config::default()).unwrap();
    assert_eq!(dump.kind(), FileKind::KeyLookup);
    let mut faults = 0;
    dump.visit(0, |item| {
        faults += usize::from(item.fault.is_some());
        ControlFlow::Continue(())
    })
    .unwrap();
    faults
}

#[test]
fn the_latest_value_is_the_last_put_to_any_queue_whatever_compaction_does() {
    for seed in 0..6 {
        let mut table = Table::with(tiny().tombstone_grace(Duration::ZERO));
        let (mut random, mut model) = (Rng::with_seed(seed), BTreeMap::new());
        for round in 0..10 {
            for n in 0..random.usize(..80) {
                let key = format!("k{}", random.u8(..40));
                let body = (random.u8(..4) > 0).then(|| format!("{round}.{n}"));
                table.put(random.u32(..3), &key, body.as_deref().unwrap_or_default());
                model.insert(key, body);
            }
            match random.u8(..10) {
                0..4 => table.expire_log(),
                4..7 => drop(table.store.compact().unwrap()),
                7 => table.reopen(),
                8 => (table.store.purge_topic("t").unwrap(), model.clear()).1,
                _ => {
                    table.store.delete_topic("t").unwrap();
                    let options = TopicOptions::default().compact(true);
                    table.store.set_topic("t", &options).unwrap();
                    model.clear();
                }
            }
            for store in [table.store.clone(), table.read_only()] {
                for key in (0..41).map(|n| format!("k{n}")) {
                    let expected = model.get(&key).cloned().flatten();
                    assert_eq!(latest(&store, &key), expected, "seed {seed}, round {round}, {key}");
                }
            }
        }
    }
}

#[test]
fn a_tombstone_stays_only_while_it_hides_a_value_in_another_queue() {
    let mut table = Table::with(tiny().tombstone_grace(Duration::ZERO));
    table.put(1, "moved", "old");
    table.put(0, "moved", "");
    table.put(0, "stayed", "old");
    table.put(0, "stayed", "");
    assert_eq!(table.store.compact().unwrap().kept_messages, 2);
    table.expire_log();
    assert_eq!(latest(&table.store, "moved"), None);
    assert_eq!(read_queue(&table.store, "t", 0, |record| record.queue_offset()), [0]);
}

#[test]
fn the_reads_grow_neither_with_the_records_nor_with_the_segments() {
    let measure = |keys: usize, later_segments: usize| {
        let mut table = Table::with(
            tiny()
                .log_file_size(1 << 20)
                .queue_file_size(200_000)
                .index_entries(20_000),
        );
        put_numbered(&table.store, 0..keys);
        table.expire_log();
        for n in 0..later_segments {
            table.put(0, &format!("later{n}"), "x");
            table.expire_log();
        }
        assert_eq!(names_in(table.queue_dir()).len(), 3 + later_segments);
        assert!(
            (0..keys)
                .step_by(37)
                .all(|n| latest(&table.store, &format!("k{n}")) == Some(format!("m{n}")))
        );
        [("k0", Some("m0")), ("later0", Some("x")), ("absent", None)].map(|(key, body)| table.cold_reads(key, body))
    };
    assert_eq!(measure(100, 1), [5, 5, 3]);
    assert_eq!(measure(5000, 20), [5, 5, 3]);
}

#[test]
fn a_missing_or_damaged_lookup_costs_only_speed_until_the_next_cleaning() {
    let mut table = Table::new();
    put_numbered(&table.store, 0..70);
    table.expire_log();
    let intact = fs::read(table.lookup()).unwrap();
    assert_eq!(dump_faults(&table.lookup()), 0);
    let harms: [fn(&Path); 7] = [
        |path| fs::remove_file(path).unwrap(),
        |path| flip_bit(path, 11, 1),
        |path| flip_bit(path, 35, 0),
        |path| flip_bit(path, 64 + 15, 0),
        |path| flip_bit(path, 1000, 3),
        |path| overwrite(path, 64, &[0; 1000]),
        |path| fs::write(path, &fs::read(path).unwrap()[..500]).unwrap(),
    ];
    for harm in harms {
        table.store.close().unwrap();
        harm(&table.lookup());
        assert!(!table.lookup().exists() || dump_faults(&table.lookup()) > 0);
        assert_verifies(table.dir.path(), &table.config);
        table.reopen();
        for store in [table.read_only(), table.store.clone()] {
            for n in 0..70 {
                assert_eq!(latest(&store, &format!("k{n}")), Some(format!("m{n}")));
                assert_eq!(paged(&store, &format!("k{n}"), 1).len(), 1);
            }
        }
        table.store.clean().unwrap();
        assert_eq!(fs::read(table.lookup()).unwrap(), intact);
    }
    flip_bit(&table.lookup(), 1000, 3);
    table.store.compact().unwrap();
    assert_eq!(fs::read(table.lookup()).unwrap(), intact);
}

#[test]
fn a_full_disk_leaves_the_old_lookup_and_stops_neither_retention_nor_reads() {
    let mut table = Table::new();
    put_numbered(&table.store, 0..100);
    table.expire_log();
    let old = fs::read(table.lookup()).unwrap();
    table.seam.fail(usize::MAX, libc::ENOSPC, |call| {
        call.path.ends_with("keys.tmp") && matches!(call.op, Op::Write(_))
    });
    table.put(0, "k1", "newer");
    table.put(0, "k2", "");
    for _ in ["copied", "merged"] {
        table.expire_log();
        let values = ["k0", "k1", "k2"].map(|key| latest(&table.store, key));
        assert_eq!(values, [Some("m0".into()), Some("newer".into()), None]);
        table.store.compact().unwrap();
    }
    assert_eq!(fs::read(table.lookup()).unwrap(), old);
    table.seam.release();
    table.store.clean().unwrap();
    assert_ne!(fs::read(table.lookup()).unwrap(), old);

    for leftover in ["keys.tmp", "keys.runs"] {
        fs::write(table.queue_dir().join(leftover), "torn").unwrap();
    }
    table.reopen();
    assert_eq!(names_in(table.queue_dir())[1..], ["keys", "manifest"]);
}

#[test]
fn compacted_data_of_an_earlier_release_answers_at_once_and_gains_a_lookup() {
    let dir = released("0.1-every-file");
    let (dir, config) = (dir.path().join("copy"), on_demand(Config::default()).retention(None));
    let check = |store: &Store| {
        let mut newest = BTreeMap::new();
        read_queue(store, "prices", 0, |record| {
            newest.insert(record.keys().collect::<String>(), record.log_offset())
        });
        assert!(newest.values().any(|&offset| offset < store.status().log_start));
        for (key, log_offset) in newest {
            let found = store.get_latest("prices", &key).unwrap().unwrap();
            assert_eq!(found.record().log_offset(), log_offset);
        }
    };
    check(&Store::open_read_only(&dir, config.clone()).unwrap());
    let store = Store::open(&dir, config).unwrap();
    check(&store);
    let lookup = dir.join("mqstore/compacted/prices/0/keys");
    assert!(!lookup.exists());
    store.clean().unwrap();
    assert!(lookup.exists());
    check(&store);
}

#[test]
fn a_backup_answers_after_each_run() {
    let (mut table, copy) = (Table::new(), scratch());
    for body in ["first", "second"] {
        table.put(0, "a", body);
        table.expire_log();
        mqstore::backup(table.dir.path(), copy.path(), &table.config, |_| ()).unwrap();
        assert_verifies(copy.path(), &table.config);
        let restored = Store::open_read_only(copy.path(), table.config.clone()).unwrap();
        assert_eq!(latest(&restored, "a").unwrap(), body);
    }
}

#[test]
fn a_damaged_latest_value_is_an_error_and_never_an_older_value() {
    let mut table = Table::new();
    put_numbered(&table.store, 0..20);
    table.expire_log();
    let (log_file, position) = log_place(table.dir.path(), table.put(0, "k1", "newer"));
    table.store.checkpoint().unwrap();
    flip_bit(&log_file, position + 89, 0);
    assert!(matches!(table.store.get_latest("t", "k1"), Err(Error::Damaged { .. })));
    flip_bit(&log_file, position + 89, 0);

    let segment = table.queue_dir().join(&names_in(table.queue_dir())[0]);
    flip_bit(&segment, 12 + 89, 0);
    assert!(matches!(table.store.get_latest("t", "k0"), Err(Error::Damaged { .. })));
    let hits = table.store.query("t", "k0", &QueryOptions::default()).unwrap();
    assert_eq!((hits.len(), &hits.damage()[0].path), (0, &segment));
    assert_eq!(latest(&table.store, "k2").unwrap(), "m2");

    table.store.close().unwrap();
    mqstore::repair(table.dir.path(), &table.config, |_| ()).unwrap();
    table.reopen();
    let values = ["k0", "k1", "k2"].map(|key| latest(&table.store, key));
    assert_eq!(values, [None, Some("newer".into()), Some("m2".into())]);
}

#[test]
fn the_key_of_a_value_is_all_its_keys_and_a_query_finds_each_after_the_log_has_expired() {
    let mut table = Table::new();
    table.put(0, "a", "alone");
    let both = Message::new("t", "both").key("a").key("b").property("UNIQ_KEY", "id");
    table.store.put(&both).unwrap();
    for _ in ["in the log", "compacted"] {
        let values = ["a", "a b", "b", "id"].map(|key| latest(&table.store, key));
        assert_eq!(values, [Some("alone".into()), Some("both".into()), None, None]);
        let counts = ["a", "a b", "b", "id"].map(|key| paged(&table.store, key, 64).len());
        assert_eq!(counts, [2, 0, 1, 1]);
        let too_late = QueryOptions::default().begin(NOON + 1);
        assert!(table.store.query("t", "a", &too_late).unwrap().is_empty());
        table.expire_log();
    }
    assert!(matches!(
        table.store.get_latest("t", " "),
        Err(Error::InvalidRequest { .. })
    ));
}

#[test]
fn a_value_in_a_topic_that_is_not_compacted_lasts_as_long_as_its_log_file() {
    let mut table = Table::new();
    table
        .store
        .set_topic("t", &TopicOptions::default().compact(false))
        .unwrap();
    table.put(1, "a", "old");
    table.put(0, "a", "new");
    assert_eq!(latest(&table.store, "a").unwrap(), "new");
    assert!(table.store.get_latest("unknown", "a").unwrap().is_none());
    table.expire_log();
    assert_eq!(latest(&table.store, "a"), None);
}

#[test]
fn no_older_value_comes_back_when_a_topic_is_no_longer_compacted() {
    let mut table = Table::new();
    table.put(0, "a", "old");
    table.put(1, "a", "new");
    table.expire_log();
    table.put(0, "b", "in the log");
    table.store.compact().unwrap();
    table
        .store
        .set_topic("t", &TopicOptions::default().compact(false))
        .unwrap();
    table.store.clean().unwrap();
    assert_eq!(latest(&table.store, "a").unwrap(), "new");
    table.expire_log();
    assert_eq!(latest(&table.store, "a"), None);
}

#[test]
fn a_store_without_a_key_index_says_so() {
    let mut config = tiny();
    config.set("messageIndexEnable", "false").unwrap();
    let error = Table::with(config).store.get_latest("t", "a").unwrap_err();
    assert_eq!(
        error.to_string(),
        "setting messageIndexEnable: the store keeps no key index"
    );
}

#[test]
fn pages_have_each_message_of_one_key_and_one_timestamp_once() {
    let table = Table::new();
    let log_offsets: Vec<_> = (0..200).map(|n| table.put(n % 3, "a", "again")).collect();
    for page_len in [1, 64, 100, 200, usize::MAX] {
        assert_eq!(paged(&table.store, "a", page_len), log_offsets);
    }
    let none = QueryOptions::default().before(log_offsets[0]);
    assert!(table.store.query("t", "a", &none).unwrap().is_empty());
}

#[test]
fn pages_go_on_from_the_log_into_the_compacted_queues() {
    let mut table = Table::new();
    let put_all = |table: &Table, numbers: std::ops::Range<u32>| -> Vec<u64> {
        let put = |n| {
            let own_key = format!("own{n}");
            let message = Message::new("t", "x").key("shared").key(&own_key).queue(n % 3 / 2);
            table.store.put(&message).unwrap().log_offset
        };
        numbers.map(put).collect()
    };
    let mut log_offsets = put_all(&table, 0..400);
    table.expire_log();
    log_offsets.extend(put_all(&table, 400..430));
    table.store.compact().unwrap();
    log_offsets.extend(put_all(&table, 430..450));
    for page_len in [7, 50, 450] {
        assert_eq!(paged(&table.store, "shared", page_len), log_offsets);
    }
    fs::remove_file(table.lookup()).unwrap();
    assert_eq!(paged(&table.read_only(), "shared", 64), log_offsets);
}

#[test]
fn readers_never_see_a_value_go_back_while_retention_and_compaction_run() {
    let (dir, is_done, acknowledged) = (scratch(), AtomicBool::new(false), AtomicU64::new(0));
    let config = tiny().retention_size(3 * LOG_FILE).delete_interval(Duration::ZERO);
    let store = Store::open(dir.path(), config.clone()).unwrap();
    store.set_topic("t", &TopicOptions::default().compact(true)).unwrap();
    let put = |key: &str, n: u64| store.put(&Message::new("t", &n.to_string()).key(key)).unwrap();
    put("still", 0);
    put("rare", 0);
    let check = |open: &dyn Fn() -> Store| {
        while !is_done.load(SeqCst) {
            let at_least = acknowledged.load(SeqCst);
            let store = open();
            for _ in 0..20 {
                assert_eq!(latest(&store, "still").unwrap(), "0");
                assert!(latest(&store, "rare").unwrap().parse::<u64>().unwrap() >= at_least);
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(&|| store.clone()));
        scope.spawn(|| check(&|| Store::open_read_only(dir.path(), config.clone()).unwrap()));
        let _stop = SetOnDrop(&is_done);
        for n in 1..3000 {
            put(&format!("k{}", n % 20), n);
            wait_until("retention has kept up", || {
                store.status().written - store.status().log_start <= 5 * LOG_FILE
            });
            if n % 400 == 0 {
                put("rare", n);
                acknowledged.store(n, SeqCst);
                store.compact().unwrap();
            }
        }
    });
}
