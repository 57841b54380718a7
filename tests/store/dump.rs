//! Single files, decoded after every kind of harm.

use std::ops::ControlFlow;
use std::path::Path;

use fastrand::Rng;
use mqstore::{Config, Dump, DumpItem, Error, FileKind, Message, Store};

use crate::support::*;

fn try_items(dir: &Path, bytes: &[u8], kind: Option<FileKind>) -> mqstore::Result<Vec<DumpItem>> {
    let (path, mut items) = (dir.join("unnamed"), Vec::new());
    std::fs::write(&path, bytes).unwrap();
    let gather = |item| {
        items.push(item);
        ControlFlow::Continue(())
    };
    Dump::open(path, kind, &Config::default())?
        .visit(0, gather)
        .map(|()| items)
}

fn faults(items: &[DumpItem]) -> Vec<u64> {
    items
        .iter()
        .filter_map(|item| Some(item.fault.as_ref()?.file_offset))
        .collect()
}

/// The second file of a log, and where its third record is.
fn log_file(dir: &Path) -> (Vec<u8>, std::ops::Range<usize>) {
    let store = Store::open(dir.join("store"), tiny()).unwrap();
    let receipts: Vec<_> = (0..100)
        .map(|n| {
            store
                .put(&Message::new("topic", "some body").tag("tag").key(&format!("k{n}")))
                .unwrap()
        })
        .collect();
    let third = receipts
        .iter()
        .filter(|receipt| receipt.log_offset >= LOG_FILE)
        .nth(2)
        .unwrap();
    let (path, start) = log_place(&dir.join("store"), third.log_offset);
    (
        std::fs::read(path).unwrap(),
        start as usize..start as usize + third.size as usize,
    )
}

#[test]
fn a_flipped_bit_anywhere_in_a_record_is_pointed_at_and_the_rest_is_read() {
    let dir = scratch();
    let (mut bytes, record) = log_file(dir.path());
    let whole = try_items(dir.path(), &bytes, None).unwrap();
    assert_eq!((faults(&whole), whole[0].number), (vec![], Some(LOG_FILE)));
    for (at, bit) in record.clone().flat_map(|at| [0, 4, 7].map(|bit| (at, bit))) {
        bytes[at] ^= 1 << bit;
        let items = try_items(dir.path(), &bytes, None).unwrap();
        assert_eq!(faults(&items), [at as u64], "bit {bit}: {:?}", items[2].fault);
        assert_eq!(items.len(), whole.len());
        bytes[at] ^= 1 << bit;
    }
}

#[test]
fn a_torn_or_truncated_record_is_bad_from_where_it_stops() {
    let dir = scratch();
    let (bytes, record) = log_file(dir.path());
    for end in record.start + 8..record.end {
        assert_eq!(
            faults(&try_items(dir.path(), &bytes[..end], None).unwrap()),
            [end as u64]
        );
        if bytes[end - 1] != 0 {
            let torn = [&bytes[..end], &[0; 1000]].concat();
            assert_eq!(faults(&try_items(dir.path(), &torn, None).unwrap()), [end as u64]);
        }
    }
    let mut unfinished = bytes[..record.end].to_vec();
    unfinished[record.start..record.start + 8].fill(0);
    assert_eq!(
        faults(&try_items(dir.path(), &unfinished, None).unwrap()),
        [record.start as u64]
    );
    assert_eq!(
        try_items(dir.path(), &bytes[record.start + 50..], None).unwrap()[1].number,
        Some(LOG_FILE + record.end as u64)
    );
}

#[test]
fn every_kind_of_file_is_recognised_without_its_name_and_no_damage_makes_a_dump_fail_badly() {
    use FileKind::*;
    let (dir, mut random) = (scratch(), Rng::with_seed(1));
    let kinds = [
        CommitLog,
        ConsumeQueue,
        Index,
        RocketMqCheckpoint,
        Checkpoint,
        QueueTable,
        Removals,
        Manifest,
        Segment,
        KeyLookup,
        Holds,
        DedupJournal,
        BackupOrigin,
        Text,
    ];
    for (path, bytes) in contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join("store-layout/sample")) {
        let in_place = Dump::open(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("store-layout/sample")
                .join(&path),
            None,
            &Config::default(),
        )
        .unwrap();
        if path != Path::new("lock") {
            assert_eq!(
                faults(&try_items(dir.path(), &bytes, None).unwrap()),
                [0; 0],
                "{path:?}"
            );
            assert_eq!(
                Dump::open(dir.path().join("unnamed"), None, &Config::default())
                    .unwrap()
                    .kind(),
                in_place.kind(),
                "{path:?}"
            );
        }
        for round in 0..200 {
            let mut harmed = bytes[..if random.bool() {
                bytes.len()
            } else {
                random.usize(1..=bytes.len())
            }]
                .to_vec();
            for _ in 0..random.u8(1..6) {
                let at = random.usize(..harmed.len().min(300));
                harmed[at] = [0, 0x7F, 0xFF, random.u8(..)][random.usize(..4)];
            }
            let kind = if round % 2 == 0 {
                in_place.kind()
            } else {
                kinds[random.usize(..kinds.len())]
            };
            match try_items(dir.path(), &harmed, Some(kind)) {
                Ok(items) => assert!(items.iter().all(|item| {
                    item.fields.iter().all(|field| field.range.end <= item.bytes.len())
                        && item
                            .fault
                            .as_ref()
                            .is_none_or(|fault| fault.file_offset >= item.file_offset)
                })),
                Err(error) => assert!(
                    kind == Index && matches!(error, Error::InvalidSetting { .. }),
                    "{error}"
                ),
            }
        }
    }
}

#[test]
fn a_record_without_our_checksum_is_blamed_for_its_own_size_and_offset() {
    let dir = scratch();
    let store = Store::open(
        dir.path().join("store"),
        tiny().log_file_size(1 << 20).record_crc(false),
    )
    .unwrap();
    [400_000, 10, 10, 10]
        .iter()
        .for_each(|&len| _ = store.put(&Message::new("t", &vec![7; len]).key("k")).unwrap());
    let whole = std::fs::read(log_place(&dir.path().join("store"), 0).0).unwrap();
    for (at, value) in [(0, 0xFF), (1, 0), (3, 1), (33, 5)] {
        let mut bytes = whole.clone();
        bytes[at] = value;
        let items = try_items(dir.path(), &bytes, None).unwrap();
        assert_eq!(
            (faults(&items), items.len()),
            (vec![at as u64], 5),
            "{:?}",
            items[0].fault
        );
    }
    assert_eq!(
        faults(&try_items(dir.path(), &whole[..400_099], None).unwrap()),
        [400_099]
    );
    assert_eq!(
        faults(&try_items(dir.path(), &whole, Some(FileKind::RocketMqCheckpoint)).unwrap()),
        [0]
    );
}
