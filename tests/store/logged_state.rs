//! Topics, groups and consumer offsets as changes in the log, with `config/*.json` as their snapshots.

use std::path::Path;

use mqstore::seam::Op;
use mqstore::{Config, Message, Store, TopicOptions, Write};
use serde_json::Value;

use crate::support::seams::Steered;
use crate::support::*;

/// No change is logged or saved unless the test asks.
fn quiet() -> Config {
    on_demand(untimed(tiny()))
}

fn snapshot(dir: &Path, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(dir.join("config").join(name)).unwrap()).unwrap()
}

/// Puts two messages, creates the topic `made` and the group `idle`, and commits offset 1 for the group `g`.
fn change_state(store: &Store) {
    put_numbered(store, 0..2);
    store.set_topic("made", &TopicOptions::default().queues(3)).unwrap();
    store.create_group("idle").unwrap();
    store.commit_offset("g", "t", 0, 1).unwrap();
    store.flush_offsets().unwrap();
}

#[track_caller]
fn assert_has_state(store: &Store) {
    assert_eq!(store.topic("made").unwrap().unwrap().queues, 3);
    assert_eq!(store.groups().unwrap(), ["g", "idle"]);
    assert_eq!(store.committed_offset("g", "t", 0).unwrap(), Some(1));
}

/// What `change` adds to the log, and how often it writes to `config/`.
fn cost_of(store: &Store, seam: &Steered, change: impl FnOnce()) -> (u64, usize) {
    let start = store.status().written;
    seam.take_seen();
    change();
    let seen = seam.take_seen();
    let saves = seen
        .iter()
        .filter(|(op, path, _)| matches!(op, Op::Write(_)) && path.contains("/config/"));
    (store.status().written - start, saves.count())
}

#[test]
fn changes_that_are_only_in_the_log_reach_recovery_read_only_opens_and_backups() {
    for mode in MODES {
        let (dir, config) = (scratch(), quiet().flush_mode(mode));
        let store = Store::open(dir.path(), config.clone()).unwrap();
        change_state(&store);
        assert!(!dir.path().join("config/topics.json").exists());
        assert_has_state(&Store::open_read_only(dir.path(), config.clone()).unwrap());

        let killed = copy_of(dir.path());
        let recovered = Store::open(killed.path(), config.clone()).unwrap();
        assert_has_state(&recovered);
        recovered.close().unwrap();
        let topics = snapshot(killed.path(), "topics.json");
        assert_eq!(topics["topicConfigTable"]["made"]["writeQueueNums"], 3);

        let backup = scratch();
        mqstore::backup(dir.path(), backup.path().join("b"), &config, |_| ()).unwrap();
        assert_has_state(&Store::open(backup.path().join("b"), config).unwrap());
    }
}

#[test]
fn an_edit_by_hand_on_a_stopped_store_counts_through_a_rebuild_and_a_kill() {
    let dir = scratch();
    let store = Store::open(dir.path(), quiet()).unwrap();
    change_state(&store);
    store.close().unwrap();
    let mut topics = snapshot(dir.path(), "topics.json");
    topics["topicConfigTable"].as_object_mut().unwrap().remove("made");
    std::fs::write(dir.path().join("config/topics.json"), topics.to_string()).unwrap();
    let offsets = r#"{"offsetTable":{"t@g":{0:2}}}"#;
    std::fs::write(dir.path().join("config/consumerOffset.json"), offsets).unwrap();
    mqstore::rebuild(dir.path(), &quiet(), |_| ()).unwrap();

    let store = Store::open(dir.path(), quiet()).unwrap();
    put_numbered(&store, 2..3);
    let killed = copy_of(dir.path());
    for store in [store, Store::open(killed.path(), quiet()).unwrap()] {
        assert!(store.topic("made").unwrap().is_none());
        assert_eq!(store.committed_offset("g", "t", 0).unwrap(), Some(2));
    }
}

#[test]
fn a_tool_that_takes_no_put_leaves_the_log_as_it_is() {
    let dir = scratch();
    let end = {
        let store = Store::open(dir.path(), quiet()).unwrap();
        change_state(&store);
        store.status().written
    };
    let store = Store::open(dir.path(), quiet()).unwrap();
    store.set_topic("made", &TopicOptions::default().queues(5)).unwrap();
    store.commit_offset("g", "t", 0, 2).unwrap();
    store.flush_offsets().unwrap();
    assert_eq!(store.status().written, end);

    let killed = copy_of(dir.path());
    let store = Store::open(killed.path(), quiet()).unwrap();
    assert_eq!(store.topic("made").unwrap().unwrap().queues, 5);
    assert_eq!(store.committed_offset("g", "t", 0).unwrap(), Some(2));
}

#[test]
fn the_ten_thousandth_topic_costs_what_the_tenth_did() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), quiet().log_file_size(16 << 20).seam(seam.clone())).unwrap();
    put_numbered(&store, 0..1);
    let create = |n: usize| _ = store.set_topic(&format!("t{n:05}"), &TopicOptions::default()).unwrap();
    (1..10).for_each(create);
    let (tenth, saves) = cost_of(&store, &seam, || create(10));
    assert_eq!(saves, 0);
    (11..10_000).for_each(create);
    let version = store.metadata_version();
    assert_eq!(cost_of(&store, &seam, || create(10_000)), (tenth, 0));
    assert!(store.metadata_version() > version);
}

#[test]
fn saving_offsets_costs_what_changed_and_an_idle_store_writes_nothing() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), quiet().log_file_size(16 << 20).seam(seam.clone())).unwrap();
    put_numbered(&store, 0..2);
    for group in 0..1000 {
        for queue_id in 0..100 {
            store.commit_offset(&format!("g{group}"), "t", queue_id, 0).unwrap();
        }
    }
    store.flush_offsets().unwrap();
    let commit = || {
        store.commit_offset("g7", "t", 0, 2).unwrap();
        store.flush_offsets().unwrap();
    };
    let (logged, saves) = cost_of(&store, &seam, commit);
    assert!(
        (1..300).contains(&logged) && saves == 0,
        "{logged} bytes, {saves} saves"
    );
    assert_eq!(cost_of(&store, &seam, commit), (0, 0));

    let killed = copy_of(dir.path());
    let store = Store::open(killed.path(), quiet().log_file_size(16 << 20)).unwrap();
    assert_eq!(store.committed_offset("g7", "t", 0).unwrap(), Some(2));
    assert_eq!(store.committed_offset("g999", "t", 99).unwrap(), Some(0));
}

#[test]
fn retention_deletes_no_change_that_the_snapshots_lack() {
    let (dir, config) = (scratch(), quiet().retention(std::time::Duration::ZERO));
    let store = Store::open(dir.path(), config.clone()).unwrap();
    change_state(&store);
    for _ in 0..30 {
        store.put(&Message::new("filler", &[7; 1000])).unwrap();
    }
    store.checkpoint().unwrap();
    wait_until("the first file has expired", || {
        store.clean().unwrap();
        store.status().log_start > 0
    });
    let killed = copy_of(dir.path());
    assert_has_state(&Store::open(killed.path(), config).unwrap());
}

#[test]
fn a_deleted_topic_and_group_stay_deleted_through_a_kill() {
    let dir = scratch();
    let store = Store::open(dir.path(), quiet()).unwrap();
    change_state(&store);
    store.commit_offset("g", "t", 0, 2).unwrap();
    store.delete_topic("t").unwrap();
    store.delete_topic("made").unwrap();
    store.delete_group("idle").unwrap();
    store.flush_offsets().unwrap();
    let killed = copy_of(dir.path());
    for store in [store, Store::open(killed.path(), quiet()).unwrap()] {
        assert!(store.topics().unwrap().is_empty());
        assert!(store.groups().unwrap().is_empty());
    }
}

#[test]
fn a_deferred_write_does_not_overwrite_a_later_commit() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), quiet().seam(seam.clone())).unwrap();
    put_numbered(&store, 0..2);
    seam.hold(|call| call.op == Op::Reserve);
    for _ in 0..4 {
        drop(store.put_async(&Message::new("filler", &[7; 5000])));
    }
    let deferred = store.write_async(Write::new().commit_offset("g", "t", 0, 1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the next log file is held back", || seam.held() > 0);
            seam.release();
        });
        store.commit_offset("g", "t", 0, 2).unwrap();
    });
    pollster::block_on(deferred).unwrap();
    assert_eq!(store.committed_offset("g", "t", 0).unwrap(), Some(2));
}

#[test]
fn changes_to_a_table_that_cannot_be_read_wait_in_the_log() {
    let dir = scratch();
    let store = Store::open(dir.path(), quiet()).unwrap();
    change_state(&store);
    let killed = copy_of(dir.path());
    let offsets = killed.path().join("config/consumerOffset.json");
    std::fs::create_dir_all(offsets.parent().unwrap()).unwrap();
    std::fs::write(&offsets, "junk").unwrap();
    let store = Store::open(killed.path(), quiet()).unwrap();
    store.committed_offset("g", "t", 0).unwrap_err();
    store.close().unwrap();

    std::fs::remove_file(&offsets).unwrap();
    assert_has_state(&Store::open(killed.path(), quiet()).unwrap());
}
