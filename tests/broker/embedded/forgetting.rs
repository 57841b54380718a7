//! What happens to messages in flight when the log is cleaned, an offset is reset, or a topic or a group is deleted.

use mqstore::broker::{Broker, BrokerConfig, BrokerError, Delivery, SendOptions, keep_waiting_messages};
use mqstore::{Config, Message, Store};
use serde_json::json;

use super::fixture::*;
use crate::command::run;
use crate::support::{HOUR, numbered, wait_until};

/// Fills several log files with messages that no one needs.
fn fill_log(broker: &Broker) {
    let filler = [0; 100_000];
    for _ in 0..8 {
        broker.store().put(&Message::new("filler", &filler)).unwrap();
    }
}

/// Leaves one message in flight in the middle of the log, and returns its log offset.
fn leave_in_flight_amid_filler(broker: &Fixture) -> u64 {
    fill_log(broker);
    let log_offset = broker.send_job("m").log_offset;
    broker.take();
    fill_log(broker);
    broker.clock.advance(100 * HOUR);
    log_offset
}

#[track_caller]
fn clean_until(broker: &Broker, is_done: impl Fn(u64) -> bool) {
    wait_until("the log is cleaned", || {
        broker.store().checkpoint().unwrap();
        broker.store().clean().unwrap();
        is_done(broker.store().status().log_start)
    });
}

#[track_caller]
fn assert_only_the_filler_before_it_is_gone(broker: &Broker, log_offset: u64) {
    let status = broker.store().status();
    assert_eq!(status.log_start, log_offset - log_offset % status.log_file_size);
    let job = broker.take();
    assert_eq!((job.body(), job.attempt()), (&b"m"[..], 2));
}

#[test]
fn retention_loses_no_message_in_flight() {
    let broker = Fixture::new();
    let log_offset = leave_in_flight_amid_filler(&broker);
    clean_until(&broker, |log_start| log_start > log_offset);
    let job = broker.take();
    assert_eq!((job.body(), job.attempt()), (&b"m"[..], 2));
}

#[test]
fn the_clean_command_keeps_a_message_in_flight() {
    let mut broker = Fixture::new();
    let log_offset = leave_in_flight_amid_filler(&broker);
    broker.shutdown().unwrap();
    run(broker.dir.path(), "clean . --older-than 0s --apply").ok();
    broker.restart();
    assert_only_the_filler_before_it_is_gone(&broker, log_offset);
}

#[test]
fn a_tool_can_clean_and_keep_a_message_in_flight() {
    let mut broker = Fixture::new();
    let log_offset = leave_in_flight_amid_filler(&broker);
    broker.shutdown().unwrap();
    let store = Store::open(broker.dir.path(), Config::small()).unwrap();
    keep_waiting_messages(&store).unwrap();
    store.clean().unwrap();
    store.close().unwrap();
    broker.restart();
    assert_only_the_filler_before_it_is_gone(&broker, log_offset);
}

/// Sends `m0` to `m2`, acknowledges the first, and returns the two that stay in flight.
fn leave_two_in_flight(broker: &Fixture) -> Vec<Delivery> {
    for body in numbered(0..3) {
        broker.send_job(&body);
    }
    broker.ack(broker.take()).unwrap();
    broker.take_all()
}

#[test]
fn a_deleted_topic_takes_its_scheduled_messages_and_those_in_flight_along() {
    for restarts in [false, true] {
        let mut broker = Fixture::with(with_settings(BrokerConfig::small(), "defaultTopicQueueNums=1"));
        let old_jobs = leave_two_in_flight(&broker);
        let delayed = SendOptions::default().delay(HOUR);
        broker.send(&Message::new(TOPIC, "old"), &delayed).unwrap();
        broker.delete_topic(TOPIC).unwrap();
        if restarts {
            broker.restart();
        }
        broker.send(&Message::new(TOPIC, "new"), &delayed).unwrap();
        broker.clock.advance(HOUR);

        let job = broker.take();
        assert_eq!((job.body(), job.attempt()), (&b"new"[..], 1));
        assert_eq!(bodies_of(&broker.take_all()), NOTHING);
        assert_fails!(broker.retry(&old_jobs[0]), BrokerError::StaleHandle);
    }
}

#[test]
fn a_deleted_group_starts_again() {
    let deletions: [fn(&Broker); 3] = [
        |broker| broker.store().delete_group(GROUP).unwrap(),
        |broker| broker.delete_group(GROUP).unwrap(),
        |broker| {
            _ = broker
                .client()
                .ask(207, json!({"groupName": GROUP, "cleanOffset": true}))
                .ok()
        },
    ];
    for delete in deletions {
        let broker = Fixture::listening();
        let old_jobs = leave_two_in_flight(&broker);
        delete(&broker);
        assert_fails!(broker.ack(&old_jobs[0]), BrokerError::StaleHandle);
        assert_eq!(broker.committed_offset(), None);
        assert_fails!(broker.retry(&old_jobs[1]), BrokerError::StaleHandle);

        let jobs = broker.take_all();
        assert_eq!(bodies_of(&jobs), numbered(0..3));
        assert!(jobs.iter().all(|job| job.attempt() == 1));
    }
}

#[test]
fn a_reset_by_a_client_forgets_what_is_in_flight() {
    for offset in 0..=3 {
        let mut broker = Fixture::listening();
        let old_jobs = leave_two_in_flight(&broker);
        let reset = json!({"topic": TOPIC, "group": GROUP, "queueId": 0, "offset": offset, "timestamp": 0});
        broker.client().ask(222, reset).ok();
        assert_fails!(broker.retry(&old_jobs[0]), BrokerError::StaleHandle);
        broker.restart();
        assert_eq!(bodies_of(&broker.take_all()), numbered(offset..3));
    }
}

#[test]
fn an_offset_that_is_moved_in_the_store_forgets_what_is_in_flight() {
    for offset in [0, 2, 3] {
        let broker = Fixture::new();
        let old_jobs = leave_two_in_flight(&broker);
        broker.store().commit_offset(GROUP, TOPIC, 0, offset as u64).unwrap();
        let is_skipped = old_jobs[0].record().queue_offset() < offset as u64;
        assert_eq!(broker.ack(&old_jobs[0]).is_ok(), is_skipped);
        assert_eq!(bodies_of(&broker.take_all()), numbered(offset..3));
    }
}

#[test]
fn a_topic_that_is_deleted_in_the_store_takes_what_is_in_flight_along() {
    let broker = Fixture::with(with_settings(BrokerConfig::small(), "defaultTopicQueueNums=1"));
    let old_jobs = leave_two_in_flight(&broker);
    broker.store().delete_topic(TOPIC).unwrap();
    for body in numbered(3..6) {
        broker.send_job(&body);
    }
    assert_eq!(bodies_of(&broker.take_all()), numbered(3..6));

    // An old handle must not end a new message.
    for job in old_jobs {
        _ = broker.ack(job);
    }
    broker.clock.advance(INVISIBLE_TIME);
    assert_eq!(bodies_of(&broker.take_all()), numbered(3..6));
}

#[test]
fn a_reset_to_the_oldest_message_in_flight_repeats_the_acknowledged_ones_too() {
    let broker = Fixture::new();
    for body in numbered(0..3) {
        broker.send_job(&body);
    }
    let jobs = broker.take_all();
    broker.ack(&jobs[1]).unwrap();
    broker.reset_offsets(GROUP, TOPIC, i64::MIN).unwrap();
    assert_eq!(bodies_of(&broker.take_all()), numbered(0..3));
}
