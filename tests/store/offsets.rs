//! Consumer offsets and groups, in RocketMQ's files.

use std::fs;
use std::path::{Path, PathBuf};

use mqstore::{Error, Store};
use serde_json::{Value, json};

use crate::support::seams::Steered;
use crate::support::*;

fn file(dir: &Path) -> PathBuf {
    dir.join("config/consumerOffset.json")
}

/// A closed store with ten messages, and this as its offsets file.
fn with_file(text: &str) -> tempfile::TempDir {
    let dir = scratch();
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..10);
    fs::create_dir(dir.path().join("config")).unwrap();
    fs::write(file(dir.path()), text).unwrap();
    dir
}

fn offset_in(dir: &Path) -> Option<u64> {
    Store::open_read_only(dir, tiny())
        .unwrap()
        .committed_offset("g", "t", 0)
        .unwrap()
}

#[test]
fn javas_form_is_read_and_what_we_do_not_know_is_kept() {
    let dir = with_file(
        "\u{feff}{\r\n\t\"note\":\"{1:2,}\\\"\",\"offsetTable\":{\"t@g\":{0:\"4\",1:-1\n\t},\"odd\":7,},\"more\":{-5 :[1.5e3]}}",
    );
    let store = Store::open(dir.path(), tiny()).unwrap();
    let seen: Vec<_> = store
        .consumer_offsets()
        .unwrap()
        .into_iter()
        .map(|o| (o.group, o.topic, o.queue_id, o.offset, o.lag))
        .collect();
    assert_eq!(seen, [("g".into(), "t".into(), 0, 4, 6)]);
    store.commit_offset("g", "t", 0, 9).unwrap();
    store.flush_offsets().unwrap();
    let mut written: Value = serde_json::from_slice(&fs::read(file(dir.path())).unwrap()).unwrap();
    written.as_object_mut().unwrap().remove("dataVersion").unwrap();
    assert_eq!(
        written,
        json!({"note": "{1:2,}\"", "offsetTable": {"t@g": {"0": 9, "1": -1}, "odd": 7}, "more": {"-5": [1500.0]}})
    );
}

#[test]
fn a_commit_reaches_the_disk_by_itself_and_at_the_close() {
    let dir = with_file("{}");
    let store = Store::open(dir.path(), tiny()).unwrap();
    store.commit_offset("g", "t", 0, 1).unwrap();
    wait_until("it is written", || offset_in(dir.path()) == Some(1));
    store.commit_offset("g", "t", 0, 2).unwrap();
    store.close().unwrap();
    assert!(matches!(store.commit_offset("g", "t", 0, 3), Err(Error::Closed)));
    assert_eq!(offset_in(dir.path()), Some(2));
}

#[test]
fn a_bad_file_gives_way_to_its_backup_and_never_replaces_it() {
    let dir = with_file(r#"{"offsetTable":{"t@g":{0:"#);
    let (bak, good) = (
        dir.path().join("config/consumerOffset.json.bak"),
        r#"{"offsetTable":{"t@g":{0:3}}}"#,
    );

    let store = Store::open(dir.path(), tiny()).unwrap();
    assert!(matches!(
        store.commit_offset("g", "t", 0, 1),
        Err(Error::BadMetadata { .. })
    ));
    assert_eq!(bodies(&store, "t", 0).len(), 10);
    store.close().unwrap();
    assert_eq!(names_in(dir.path().join("config")).len(), 1);

    fs::write(&bak, good).unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert!(store.recovery().notes[0].contains(".bak in place of"));
    assert_eq!(store.committed_offset("g", "t", 0).unwrap(), Some(3));
    store
        .commit_offset("g", "t", 0, 4)
        .and_then(|()| store.flush_offsets())
        .unwrap();
    assert_eq!(fs::read_to_string(&bak).unwrap(), good);
    store
        .commit_offset("g", "t", 0, 5)
        .and_then(|()| store.close())
        .unwrap();
    fs::write(file(dir.path()), "").unwrap();
    assert_eq!(offset_in(dir.path()), Some(4));
}

#[test]
fn an_offset_beyond_its_queue_is_pulled_back_durably_before_the_first_put() {
    let dir = with_file(r#"{"offsetTable":{"t@g":{0:15,1:2}}}"#);
    let store = Store::open(dir.path(), tiny().offset_flush_interval(NEVER)).unwrap();
    put_numbered(&store, 10..20);
    assert_eq!(
        (
            offset_in(copy_of(dir.path()).path()),
            store.committed_offset("g", "t", 1).unwrap()
        ),
        (Some(10), Some(0))
    );
}

#[test]
fn a_full_disk_keeps_commits_in_memory() {
    let (dir, seam) = (with_file("{}"), Steered::new());
    let store = Store::open(dir.path(), tiny().seam(seam.clone())).unwrap();
    seam.fail(usize::MAX, libc::ENOSPC, |call| {
        call.path.extension().is_some_and(|extension| extension == "tmp")
    });
    store.commit_offset("g", "t", 0, 7).unwrap();
    assert!(matches!(store.flush_offsets(), Err(Error::DiskFull { .. })) && store.status().trouble.is_some());
    assert!(store.create_group("new").is_err() && store.groups().unwrap() == ["g"]);
    seam.release();
    wait_until("it is written", || offset_in(dir.path()) == Some(7));
}

#[test]
fn groups_are_reset_by_time_and_bad_commits_are_refused() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), on_demand(tiny()).seam(clock.clone())).unwrap();
    for n in 0..10 {
        clock.set_time(NOON + n);
        store.put(&mqstore::Message::new("t", "x").queue(n as u32 % 2)).unwrap();
    }
    let reset = |time| {
        store
            .reset_offsets("g", "t", time)
            .unwrap()
            .iter()
            .map(|found| (found.offset, found.lag))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [reset(NOON + 3), reset(i64::MIN), reset(i64::MAX)],
        [[(2, 3), (1, 4)], [(0, 5); 2], [(5, 0); 2]]
    );
    assert!(matches!(
        store.reset_offsets("g", "none", 0),
        Err(Error::UnknownTopic { .. })
    ));
    for (group, topic, offset, cause) in [
        ("g", "t", 6, "ends at 5"),
        ("a@b", "t", 0, "group"),
        ("g", "t@u", 0, "'@'"),
    ] {
        assert!(
            store
                .commit_offset(group, topic, 0, offset)
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
    }
    store.create_group("idle").unwrap();
    assert_eq!(store.groups().unwrap(), ["g", "idle"]);
    store.delete_group("g").unwrap();
    assert_eq!(
        Store::open_read_only(dir.path(), tiny()).unwrap().groups().unwrap(),
        ["idle"]
    );
}
