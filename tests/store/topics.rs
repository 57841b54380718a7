//! Creating, changing, purging and deleting topics.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use mqstore::{Error, GetOptions, GetStatus, Message, QueryOptions, Store, TopicOptions};
use serde_json::{Value, json};

use crate::support::seams::Steered;
use crate::support::*;

fn names(store: &Store) -> Vec<String> {
    store.topics().unwrap().into_iter().map(|topic| topic.name).collect()
}

#[test]
fn settings_are_durable_and_members_that_we_do_not_know_are_kept() {
    let dir = scratch();
    let path = dir.path().join("config/topics.json");
    std::fs::create_dir(dir.path().join("config")).unwrap();
    let javas = r#"{"later":[1],"topicConfigTable":{"old":{"perm":4,"readQueueNums":3,"writeQueueNums":3,"attributes":{"message.type":"FIFO"}}}}"#;
    std::fs::write(&path, javas).unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    store.put(&Message::new("implied", "x").queue(11)).unwrap();
    store
        .set_topic("old", &TopicOptions::default().retention(HOUR))
        .unwrap();
    store.set_topic("new", &TopicOptions::default().compact(true)).unwrap();

    let copy = Store::open_read_only(copy_of(dir.path()).path(), tiny()).unwrap();
    let seen: Vec<_> = copy
        .topics()
        .unwrap()
        .into_iter()
        .map(|t| (t.name, t.queues, t.retention, t.compact))
        .collect();
    assert_eq!(
        seen,
        [
            ("implied".into(), 12, None, false),
            ("new".into(), 8, None, true),
            ("old".into(), 3, Some(HOUR), false)
        ]
    );
    store.close().unwrap();
    let written: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let old = &written["topicConfigTable"]["old"];
    assert_eq!(
        (&written["later"], &old["perm"], &old["attributes"]["message.type"]),
        (&json!([1]), &json!(4), &json!("FIFO"))
    );
    assert_eq!(written["dataVersion"]["counter"], 2);
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let plain = TopicOptions::default();
    for (name, options, cause) in [
        ("../x", plain.clone(), "holds '.'"),
        ("%MQS%", plain.clone(), "reserved"),
        ("t", plain.clone().queues(0), "not 0"),
        ("t", plain.clone().compact(true).retention(HOUR), "both"),
    ] {
        let refusal = store.set_topic(name, &options).unwrap_err();
        assert!(
            matches!(refusal, Error::InvalidRequest { .. }) && refusal.to_string().contains(cause),
            "{refusal}"
        );
    }
    assert!(matches!(store.delete_topic("t"), Err(Error::UnknownTopic { .. })));
    assert_eq!((names(&store).len(), store.status().written), (0, 0));
    assert!(matches!(
        Store::open_read_only(dir.path(), tiny()).unwrap().purge_topic("t"),
        Err(Error::ReadOnly)
    ));
}

#[test]
fn a_purge_hides_what_came_before_it_from_every_kind_of_read() {
    for mode in MODES {
        let dir = scratch();
        let store = Store::open(dir.path(), tiny().flush_mode(mode)).unwrap();
        store.set_topic("t", &TopicOptions::default().queues(2)).unwrap();
        let before = put_numbered(&store, 0..25);
        store.put(&Message::new("other", "stays")).unwrap();
        store.commit_offset("g", "t", 0, 3).unwrap();
        store.purge_topic("t").unwrap();
        put_numbered(&store, 25..27);
        assert_eq!(
            (bodies(&store, "t", 0), bodies(&store, "other", 0).len()),
            (numbered(25..27), 1)
        );
        assert_eq!(
            store.get("t", 0, 3, &GetOptions::default()).unwrap().status(),
            GetStatus::Expired
        );
        assert!(store.query("t", "k3", &QueryOptions::default()).unwrap().is_empty());
        assert!(store.get_by_id(&before[3].message_id()).unwrap().is_none());
        assert_eq!(
            (
                store.topic("t").unwrap().unwrap().queues,
                store.consumer_offsets().unwrap()[0].lag
            ),
            (2, 2)
        );
    }
}

#[test]
fn a_deleted_topic_stays_deleted_whatever_is_lost_and_can_be_created_again() {
    let dir = scratch();
    let store = Store::open(dir.path(), untimed(tiny())).unwrap();
    store.set_topic("t", &TopicOptions::default()).unwrap();
    put_numbered(&store, 0..25);
    store.put(&Message::new("t", "x").queue(1)).unwrap();
    store.purge_topic("t").and_then(|()| store.checkpoint()).unwrap();
    let earlier_removals = std::fs::read(dir.path().join("mqstore/removals")).unwrap();
    store.commit_offset("g", "t", 0, 3).unwrap();
    store.delete_topic("t").unwrap();
    let killed = copy_of(dir.path());
    store.close().unwrap();

    let lose: [fn(&std::path::Path); 6] = [
        |_| (),
        |dir| drop(mqstore::rebuild(dir, &tiny(), |_| ()).unwrap()),
        |dir| std::fs::write(dir.join("lock"), "lock").unwrap(),
        |dir| std::fs::remove_file(dir.join("mqstore/removals")).unwrap(),
        |dir| std::fs::write(dir.join("mqstore/removals"), "junk").unwrap(),
        |dir| {
            std::fs::remove_dir_all(dir.join("mqstore"))
                .and_then(|()| std::fs::remove_file(dir.join("mqstore.checkpoint")))
                .unwrap()
        },
    ];
    for (dir, lose) in [dir.path(), killed.path()]
        .into_iter()
        .flat_map(|dir| lose.map(|lose| (copy_of(dir), lose)))
    {
        lose(dir.path());
        let store = Store::open(dir.path(), tiny()).unwrap();
        assert_eq!(
            (
                names(&store),
                store.queues().unwrap(),
                store.consumer_offsets().unwrap()
            ),
            (vec![], vec![], vec![])
        );
        assert_eq!(put_numbered(&store, 25..26)[0].queue_offset, 25);
        assert_eq!(
            (bodies(&store, "t", 0), store.queues().unwrap().len()),
            (numbered(25..26), 1)
        );
        store.close().unwrap();
        assert_verifies(dir.path(), &tiny());
    }
    std::fs::write(dir.path().join("mqstore/removals"), earlier_removals).unwrap();
    assert!(
        mqstore::verify(dir.path(), &tiny(), |_| ()).unwrap().mismatches[0]
            .path
            .ends_with("removals")
    );
}

#[test]
fn a_deleted_topic_loses_its_directory_with_its_log_files() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone());
    let store = Store::open(dir.path(), config.clone()).unwrap();
    put_numbered(&store, 0..25);
    store.delete_topic("t").unwrap();
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    assert_eq!(names_in(dir.path().join("consumequeue")), [""; 0]);
    put_numbered(&store, 25..28);
    store.close().unwrap();
    // As after a run of RocketMQ, the queue's files alone must say where it stands.
    std::fs::write(dir.path().join("lock"), "lock").unwrap();
    let store = Store::open(dir.path(), config).unwrap();
    assert_eq!(
        (store.queue_range("t", 0).unwrap(), store.recovery().queues_rebuilt),
        (25..28, false)
    );
}

#[test]
fn a_queue_that_was_used_after_its_deletion_outlives_its_messages_and_a_rebuild() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone());
    let store = Store::open(dir.path(), config.clone()).unwrap();
    put_numbered(&store, 0..25);
    store
        .put(&Message::new("t", "x").queue(1))
        .and_then(|_| store.delete_topic("t"))
        .unwrap();
    put_numbered(&store, 25..28);
    clock.set_time(NOON + HOUR_MS);
    store.clean().unwrap();
    let queues = store
        .queues()
        .and_then(|queues| store.close().map(|()| queues))
        .unwrap();
    assert_eq!(queues.len(), 1);
    for _ in 0..2 {
        mqstore::rebuild(dir.path(), &config, |_| ()).unwrap();
        assert_verifies(dir.path(), &config);
        let store = Store::open(dir.path(), config.clone()).unwrap();
        assert_eq!(
            (store.queues().unwrap(), store.queue_range("t", 0).unwrap()),
            (queues.clone(), 28..28)
        );
    }
}

#[test]
fn deleting_in_a_loop_under_puts_and_gets_does_no_harm() {
    let (dir, is_done) = (scratch(), AtomicBool::new(false));
    let config = tiny()
        .retention_size(4 * LOG_FILE)
        .delete_interval(std::time::Duration::ZERO);
    let store = Store::open(dir.path(), config.clone()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _stop = SetOnDrop(&is_done);
            (0..4000).for_each(|n| assert_eq!(put_numbered(&store, n..n + 1)[0].queue_offset, n as u64));
        });
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let batch = store
                    .get("t", 0, store.queue_range("t", 0).unwrap().start, &GetOptions::default())
                    .unwrap();
                assert!(
                    batch
                        .iter()
                        .all(|record| record.body() == format!("m{}", record.queue_offset()).as_bytes())
                );
            }
        });
        while !is_done.load(SeqCst) {
            let end = store.queue_range("t", 0).unwrap().end;
            assert!(matches!(
                store.delete_topic("t"),
                Ok(()) | Err(Error::UnknownTopic { .. })
            ));
            assert!(store.queue_range("t", 0).unwrap().start >= end);
        }
    });
    store.close().unwrap();
    assert_verifies(dir.path(), &config);
}

#[test]
fn a_setting_leaves_a_topic_the_queues_that_it_has() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    store.put(&Message::new("used", "x").queue(2)).unwrap();
    let queues = ["used", "new"].map(|name| {
        store
            .set_topic(name, &TopicOptions::default().retention(HOUR))
            .unwrap()
            .queues
    });
    assert_eq!(queues, [3, 8]);
}
