//! Each kind of read, and each field of a record.

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use mqstore::seam::Op;
use mqstore::{Config, Error, GetOptions, GetStatus, Message, MessageId, QueryOptions, Store, TagFilter, Transaction};

use crate::support::seams::Steered;
use crate::support::*;

#[test]
fn every_field_comes_back_with_any_mix_of_hosts_and_record_versions() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let hosts: [SocketAddr; 2] = [
        "192.0.2.1:4000".parse().unwrap(),
        "[2001:db8::a]:10911".parse().unwrap(),
    ];
    let long_topic = format!("%RETRY%{}", "g".repeat(248));
    for (topic, magic) in [("orders", 0xA7), (&long_topic, 0xAB)] {
        for (born, stored) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let message = Message::new(topic, b"body")
                .queue(7)
                .tag("eu")
                .key("a")
                .key("b")
                .key("c")
                .property("KEYS", "x y");
            let message = message
                .property("UNIQ_KEY", "u")
                .property("empty", "")
                .property("__CRC32#", "0123456789")
                .flag(-5);
            let message = message
                .sys_flag(0x301 | 0x30)
                .transaction(Transaction::Commit)
                .born_timestamp(123)
                .born_host(hosts[born]);
            let receipt = store
                .put(
                    &message
                        .store_host(hosts[stored])
                        .reconsume_times(3)
                        .prepared_transaction_offset(99),
                )
                .unwrap();

            let id: MessageId = receipt.message_id().to_string().to_lowercase().parse().unwrap();
            let found = store.get_by_id(&id).unwrap().unwrap();
            let record = found.record();
            assert_eq!(
                (record.as_bytes()[7], record.as_bytes().len() as u32),
                (magic, receipt.size)
            );
            assert_eq!(
                (record.topic(), record.body(), record.queue_id(), record.tag()),
                (topic, &b"body"[..], 7, Some("eu"))
            );
            assert_eq!(record.keys().collect::<Vec<_>>(), ["x", "y", "a", "b", "c"]);
            assert_eq!(
                record.properties().map(|(name, _)| name).collect::<Vec<_>>(),
                ["KEYS", "TAGS", "UNIQ_KEY", "__CRC32#"]
            );
            assert_eq!(
                (record.flag(), record.sys_flag()),
                (-5, 0x309 | (born as i32) << 4 | (stored as i32) << 5)
            );
            assert_eq!(
                (record.born_timestamp(), record.born_host(), record.store_host()),
                (123, hosts[born], hosts[stored])
            );
            assert_eq!(
                (
                    record.reconsume_times(),
                    record.prepared_transaction_offset(),
                    record.store_timestamp()
                ),
                (3, 99, receipt.store_timestamp)
            );
            assert_eq!(
                (record.body_crc(), record.message_id()),
                (crc32fast::hash(b"body") & 0x7FFF_FFFF, id)
            );

            let crc = crc32fast::hash(&record.as_bytes()[..receipt.size as usize - 20]) & 0x7FFF_FFFF;
            assert_eq!(
                record.property("__CRC32#").unwrap(),
                format!("{crc:010}").chars().rev().collect::<String>()
            );
        }
        assert_eq!(store.query(topic, "u", &QueryOptions::default()).unwrap().len(), 4);
    }
}

#[test]
fn an_offset_or_id_that_names_no_record_finds_nothing() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let receipts = put_numbered(&store, 0..100);
    let starts: Vec<u64> = receipts.iter().map(|receipt| receipt.log_offset).collect();
    for offset in (0..store.status().written + 10).chain([u64::MAX, i64::MAX as u64]) {
        assert_eq!(
            store.get_at(offset).unwrap().is_some(),
            starts.contains(&offset),
            "{offset}"
        );
    }
    assert!(
        store
            .get_by_id(&"C000020A00002A9F0000000000000000".parse().unwrap())
            .unwrap()
            .is_none()
    );
    assert!(matches!(
        "+000020A00002A9F0000000000000000".parse::<MessageId>(),
        Err(Error::InvalidMessageId { .. })
    ));
}

#[test]
fn a_get_below_the_oldest_message_says_expired() {
    let dir = scratch();
    let receipts = put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..200);
    // This is how Java leaves a store whose oldest file it has expired.
    std::fs::remove_file(log_place(dir.path(), 0).0).unwrap();
    std::fs::write(dir.path().join("lock"), "lock").unwrap();
    let oldest = receipts
        .iter()
        .position(|receipt| receipt.log_offset >= LOG_FILE)
        .unwrap();

    let store = Store::open(dir.path(), Config::default()).unwrap();
    let batch = store.get("t", 0, 3, &GetOptions::default()).unwrap();
    assert_eq!(
        (batch.status(), batch.next_offset(), batch.queue_range()),
        (GetStatus::Expired, oldest as u64, oldest as u64..200)
    );
    assert!(store.query("t", "k3", &QueryOptions::default()).unwrap().is_empty());
    assert_eq!(bodies(&store, "t", 0), numbered(oldest..200));
}

#[test]
fn a_waiting_get_passes_over_messages_with_other_tags() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    store.put(&Message::new("t", "no").tag("other")).unwrap();
    let options = GetOptions::default().tags(TagFilter::parse(" a ||b"));
    let batch = store
        .get("t", 0, 0, &options.clone().wait(Duration::from_millis(5)))
        .unwrap();
    assert_eq!((batch.status(), batch.next_offset()), (GetStatus::NothingMatched, 1));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| store.get("t", 0, 0, &options.wait(PATIENCE)).unwrap());
        store.put(&Message::new("t", "no")).unwrap();
        store.put(&Message::new("t", "yes").tag("b")).unwrap();
        assert_eq!(
            waiting
                .join()
                .unwrap()
                .iter()
                .map(|record| record.queue_offset())
                .collect::<Vec<_>>(),
            [2]
        );
    });
}

#[test]
fn a_delayed_message_is_filtered_by_its_real_tag() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let receipt = store
        .put(
            &Message::new("SCHEDULE_TOPIC_XXXX", "x")
                .tag("a")
                .property("DELAY", "99"),
        )
        .unwrap();
    let found = |tag| {
        store
            .get(
                "SCHEDULE_TOPIC_XXXX",
                0,
                0,
                &GetOptions::default().tags(TagFilter::any_of([tag])),
            )
            .unwrap()
            .len()
    };
    assert_eq!((found("a"), found("b")), (1, 0));
    store.close().unwrap();
    let entry = std::fs::read(
        dir.path()
            .join("consumequeue/SCHEDULE_TOPIC_XXXX/0/00000000000000000000"),
    )
    .unwrap();
    assert_eq!(entry[12..20], (receipt.store_timestamp + 7_200_000).to_be_bytes());
}

#[test]
fn a_batch_outlives_the_store_and_names_its_bytes_in_the_files() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    put_numbered(&store, 0..100);
    store.put(&Message::new("other", "between")).unwrap();
    put_numbered(&store, 100..110);
    let batch = store.get("t", 0, 0, &GetOptions::default().max_count(110)).unwrap();
    store.close().unwrap();
    assert!(matches!(
        store.get("t", 0, 0, &GetOptions::default()),
        Err(Error::Closed)
    ));
    drop(store);

    let check = move || {
        let mut from_files = Vec::new();
        for part in batch.records().file_ranges() {
            let mut bytes = vec![0; (part.range.end - part.range.start) as usize];
            File::from(part.file.try_clone_to_owned().unwrap())
                .read_exact_at(&mut bytes, part.range.start)
                .unwrap();
            from_files.push(bytes);
        }
        assert_eq!(from_files.len(), 3);
        assert_eq!(
            from_files.concat(),
            batch
                .iter()
                .flat_map(|record| record.as_bytes())
                .copied()
                .collect::<Vec<_>>()
        );
    };
    std::thread::spawn(check).join().unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn a_get_can_decline_to_wait_for_the_disk() {
    let dir = scratch_on_disk();
    put_numbered(&Store::open(dir.path(), tiny().log_file_size(8 << 20)).unwrap(), 0..3);
    Store::open(dir.path(), Config::default())
        .unwrap()
        .put_batch(&vec![Message::new("filler", &[1; 1 << 20]); 7])
        .unwrap();
    put_numbered(&Store::open(dir.path(), Config::default()).unwrap(), 3..4);
    let store = Store::open_read_only(dir.path(), Config::default()).unwrap();
    let log = File::open(log_place(dir.path(), 0).0).unwrap();
    // SAFETY: the descriptor is open, and no memory is passed.
    let evicted = unsafe { libc::posix_fadvise(log.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    assert_eq!(evicted, 0);

    let cached_only = GetOptions::default().cached_only(true).max_count(3);
    let batch = store.get("t", 0, 0, &cached_only).unwrap();
    assert_eq!((batch.status(), batch.next_offset()), (GetStatus::NotCached, 0));
    assert_eq!(bodies(&store, "t", 0), numbered(0..4));
    assert_eq!(store.get("t", 0, 0, &cached_only).unwrap().len(), 3);
}

#[test]
fn a_reader_that_goes_straight_on_reads_entries_ahead_and_still_mends_them() {
    let (dir, seam) = (scratch(), Steered::new());
    let config = on_demand(tiny().queue_file_size(30_000).index_enabled(false)).seam(seam.clone());
    put_numbered(&Store::open(dir.path(), config.clone()).unwrap(), 0..4000);
    let first_file = dir.path().join("consumequeue/t/0").join("0".repeat(20));
    [700, 1499]
        .iter()
        .for_each(|offset| flip_bit(&first_file, 20 * offset + 7, 3));
    let store = Store::open(dir.path(), config).unwrap();
    for is_mended in [false, true] {
        let (mut read, options) = (Vec::new(), GetOptions::default().max_count(10));
        seam.take_seen();
        while read.len() < 4000 {
            let batch = store.get("t", 0, read.len() as u64, &options).unwrap();
            assert_eq!(batch.status(), GetStatus::Found);
            read.extend(
                batch
                    .iter()
                    .map(|record| String::from_utf8_lossy(record.body()).into_owned()),
            );
        }
        assert!(read == numbered(0..4000));
        let reads = seam
            .take_seen()
            .iter()
            .filter(|(op, path, _)| *op == Op::Read && path.contains("consumequeue"))
            .count();
        assert!(!is_mended || reads < 10, "{reads} reads for 400 gets");
    }
}

#[test]
fn a_damaged_entry_that_was_read_ahead_and_then_mended_by_the_writer_is_no_damage() {
    let (dir, config) = (scratch(), tiny().queue_file_size(30_000).index_enabled(false));
    put_numbered(&Store::open(dir.path(), config.clone()).unwrap(), 0..200);
    flip_bit(
        &dir.path().join("consumequeue/t/0").join("0".repeat(20)),
        20 * 100 + 7,
        3,
    );
    let (reader, ten) = (
        Store::open_read_only(dir.path(), config.clone()).unwrap(),
        GetOptions::default().max_count(10),
    );
    for from in [0, 10, 20] {
        assert_eq!(reader.get("t", 0, from, &ten).unwrap().len(), 10);
    }

    let writer = Store::open(dir.path(), config).unwrap();
    assert_eq!(bodies(&writer, "t", 0), numbered(0..200));
    writer.close().unwrap();
    assert_eq!(
        reader.get("t", 0, 100, &ten).unwrap().iter().next().unwrap().body(),
        numbered(100..101)[0].as_bytes()
    );
}
