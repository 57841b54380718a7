//! Once a cause is gone, or retention can remove it, sends and deliveries resume without an operator.

use std::time::Duration;

use mqstore::broker::{Broker, BrokerConfig, BrokerError, ReceiveOptions, SendOptions};
use mqstore::{Error, Message, PutStatus};
use serde_json::json;

use super::fixture::*;
use crate::support::{HOUR, bodies, names_in, wait_until};

const FILE_SIZE: u64 = 256 << 10;
const DAY: Duration = Duration::from_secs(24 * 3600);
const COMMIT: u8 = 8;

/// A broker that cleans by itself, and keeps messages for an hour.
fn config(settings: &str) -> BrokerConfig {
    let cleaning = "retentionEnable=true fileReservedTime=1h cleanResourceInterval=10 timerMaxDelaySec=60d";
    let config = BrokerConfig::small().topic(TOPIC, 1).listen(any_port());
    with_settings(config, &format!("{cleaning} {settings}"))
}

fn send_filler(broker: &Broker) -> Result<PutStatus, BrokerError> {
    let receipt = broker.send(&Message::new("filler", &[0; 20_000]), &SendOptions::default())?;
    Ok(receipt.status)
}

fn send_delayed(broker: &Broker, body: &[u8], delay: Duration) -> Result<(), BrokerError> {
    broker.send(&Message::new(TOPIC, body), &SendOptions::default().delay(delay))?;
    Ok(())
}

#[track_caller]
fn fill_until_refused(broker: &Broker) {
    let refusal = (0..1000).find_map(|_| send_filler(broker).err());
    assert!(
        matches!(refusal, Some(BrokerError::Store(Error::DiskFull { .. }))),
        "{refusal:?}"
    );
}

/// Fills the file being written, and returns its end. A record that the broker writes by itself right after a jump of
/// the clock would otherwise keep that file young. A log that refuses fillers ends where it does now.
fn close_log_file(broker: &Broker) -> u64 {
    let written = || broker.store().status().written;
    let file_end = written().next_multiple_of(FILE_SIZE);
    while written() < file_end && send_filler(broker).is_ok() {}
    written().min(file_end)
}

/// Lets two hours pass, and waits until all that the log has now has expired.
#[track_caller]
fn expire_the_log(broker: &Fixture) {
    let log_end = close_log_file(broker);
    broker.clock.advance(2 * HOUR);
    wait_until("the log has expired", || broker.store().status().log_start >= log_end);
}

#[test]
fn every_kind_of_waiting_message_outlives_its_log_file_several_times() {
    let mut broker = Fixture::with(config("messageDelayLevel=10h transactionTimeOut=70h"));
    broker.send_job("in flight");
    let options = ReceiveOptions::default().invisible_for(12 * HOUR);
    let job = broker.receive(GROUP, TOPIC, &options).unwrap().remove(0);
    send_delayed(&broker, b"timer", 30 * DAY).unwrap();
    broker.client().send(TOPIC, "DELAY=1", "level").ok();
    let half = broker
        .client()
        .send(TOPIC, "TRAN_MSG=true;PGROUP=deciders", "half")
        .ok();

    for _ in 0..4 {
        expire_the_log(&broker);
        broker.restart();
    }
    assert!(names_in(broker.dir.path().join("commitlog")).len() <= 2);
    assert_eq!(bodies_of(&broker.take_all()), NOTHING);

    let end = json!({
        "producerGroup": "deciders", "commitLogOffset": half.log_offset(),
        "tranStateTableOffset": half.number("queueOffset"), "commitOrRollback": COMMIT,
    });
    broker.client().ask(37, end).ok();
    assert_takes(&broker, "half");
    broker.change_invisible_time(&job, Duration::ZERO).unwrap();
    let again = broker.take();
    assert_eq!(
        (again.body(), again.topic(), again.attempt()),
        (&b"in flight"[..], TOPIC, 2)
    );
    broker.ack(again).unwrap();

    broker.clock.advance(2 * HOUR);
    assert_takes(&broker, "level");
    broker.clock.advance(30 * DAY - 10 * HOUR);
    assert_takes(&broker, "timer");
    assert_eq!(bodies_of(&broker.take_all()), NOTHING);
}

#[track_caller]
fn assert_takes(broker: &Broker, body: &str) {
    let job = broker.take();
    assert_eq!(body_of(&job), body);
    broker.ack(job).unwrap();
}

#[test]
fn a_message_that_its_group_has_abandoned_is_not_carried_for_ever() {
    let broker = Fixture::with(config(""));
    broker.send_job("m");
    broker.take();
    expire_the_log(&broker);
    assert_eq!(bodies(broker.store(), DEAD_LETTERS, 0), NOTHING);
    expire_the_log(&broker);
    wait_until("it is a dead letter", || {
        bodies(broker.store(), DEAD_LETTERS, 0) == ["m"]
    });
}

#[test]
fn a_far_timer_keeps_neither_forced_cleaning_nor_the_size_limit_from_working() {
    for settings in [
        "maxCommitLogBytes=1536k cleanFileForciblyEnable=true",
        "retentionBytes=1m",
    ] {
        let broker = Fixture::with(config(settings));
        send_delayed(&broker, b"timer", 2 * DAY).unwrap();
        for _ in 0..200 {
            wait_until("a send succeeds", || send_filler(&broker).is_ok());
        }
        wait_until("the log is within its size", || {
            let status = broker.store().status();
            status.written - status.log_start <= 6 * FILE_SIZE
        });
        broker.clock.advance(2 * DAY);
        assert_takes(&broker, "timer");
    }
}

#[test]
fn timers_take_only_a_share_of_the_room_and_are_delivered_on_a_full_disk() {
    let broker = Fixture::with(config("maxCommitLogBytes=2m"));
    let body = [0; 5000];
    let accepted = (0..1000)
        .take_while(|_| send_delayed(&broker, &body, HOUR / 2).is_ok())
        .count();
    assert_fails!(send_delayed(&broker, &body, HOUR / 2), BrokerError::Busy { .. });
    assert!((50..84).contains(&accepted), "{accepted}");

    fill_until_refused(&broker);
    let fault = broker.check_health().unwrap_err().to_string();
    assert!(
        fault.contains("maxCommitLogBytes") && fault.contains("held messages"),
        "{fault}"
    );
    broker.clock.advance(HOUR / 2);
    wait_until("all are delivered", || {
        broker.store().queue_range(TOPIC, 0).unwrap().end == accepted as u64
    });

    expire_the_log(&broker);
    wait_until("it is healthy", || broker.check_health().is_ok());
    assert_eq!(send_filler(&broker).unwrap(), PutStatus::Acknowledged);
}

#[test]
fn workers_go_on_while_producers_are_refused() {
    let broker = Fixture::with(config("maxCommitLogBytes=2m"));
    for _ in 0..20 {
        broker.send_job("m");
    }
    fill_until_refused(&broker);
    for _ in 0..20 {
        assert_takes(&broker, "m");
    }
}

#[test]
fn a_full_replica_drops_a_file_with_a_timer_and_is_whole_again_once_it_has_the_copy() {
    let master = Fixture::with(config(
        "brokerRole=SYNC_MASTER slaveTimeout=200 haMaxTimeSlaveNotCatchup=200",
    ));
    let mut replica = master.start_replica(config("maxCommitLogBytes=1m"));
    send_delayed(&master, b"timer", DAY).unwrap();
    while replica.check_health().is_ok() {
        _ = send_filler(&master);
    }
    let fault = replica.check_health().unwrap_err().to_string();
    assert!(fault.contains("maxCommitLogBytes"), "{fault}");

    master.clock.advance(2 * HOUR);
    master.await_in_sync(&replica);
    let marker = replica.dir.path().join("mqstore.incomplete");
    wait_until("the replica is whole", || {
        replica.store().status().log_start > 0 && !marker.exists()
    });

    master.shutdown().unwrap();
    replica.config = with_settings(replica.config.clone(), "brokerRole=ASYNC_MASTER brokerId=0");
    replica.restart();
    replica.clock.advance(DAY);
    assert_takes(&replica, "timer");
}

#[test]
fn the_transactions_of_an_absent_producer_hold_up_no_other_check() {
    let broker = Fixture::with(config("fileReservedTime=forever"));
    let mut gone = broker.client();
    for _ in 0..3000 {
        gone.send(TOPIC, "TRAN_MSG=true;PGROUP=gone", "m").ok();
    }
    gone.ask(35, json!({"clientID": "c", "producerGroup": "gone"})).ok();
    broker.clock.advance(Duration::from_secs(1));
    let mut live = broker.client();
    live.send(TOPIC, "TRAN_MSG=true;PGROUP=live", "live").ok();
    // The clock stands still from here on, so every abandoned transaction stays overdue, and longer than this one.
    broker.clock.advance(Duration::from_secs(7));
    assert_eq!(live.notice(39).bodies(), ["live"]);
}

#[test]
fn a_clock_that_was_an_hour_fast_holds_nothing_up_once_it_is_corrected() {
    let broker = Fixture::with(config("fileReservedTime=forever"));
    let true_time = broker.clock.now_ms();
    broker.clock.step_to(true_time + HOUR.as_millis() as i64);
    let mut client = broker.client();
    broker.send_job("in flight");
    broker.take();
    client.send("delayed", "DELAY=1", "before").ok();
    client.send("t", "TRAN_MSG=true;PGROUP=deciders", "half").ok();

    broker.clock.step_to(true_time);
    client.send("delayed", "DELAY=1", "after").ok();
    let mut again = Vec::new();
    wait_until("the invisible time is over", || {
        broker.clock.advance(MILLISECOND * 100);
        again = broker.take_all();
        !again.is_empty()
    });
    assert_eq!(bodies_of(&again), ["in flight"]);
    assert!(broker.clock.now_ms() < true_time + HOUR.as_millis() as i64);
    assert_eq!(client.await_messages("delayed", 2).len(), 2);
    assert_eq!(client.notice(39).bodies(), ["half"]);
}

#[test]
fn restarts_while_the_timers_are_being_read_lose_and_repeat_none() {
    const FAR_COUNT: u64 = 60_000;
    let mut broker = Fixture::with(config("fileReservedTime=forever messageIndexEnable=false"));
    send_delayed(&broker, b"first", HOUR).unwrap();
    for _ in 0..FAR_COUNT {
        send_delayed(&broker, b"far", DAY).unwrap();
    }
    send_delayed(&broker, b"last", HOUR).unwrap();
    let timer_queue = broker.store().queue_range("rmq_sys_wheel_timer", 0).unwrap();
    assert_eq!(timer_queue.end, FAR_COUNT + 2);
    broker.restart();
    send_delayed(&broker, b"new", HOUR).unwrap();
    broker.shutdown().unwrap();

    broker.clock.advance(HOUR);
    broker.restart();
    let delivered_count = |broker: &Fixture| broker.store().queue_range(TOPIC, 0).unwrap().end;
    wait_until("a timer is delivered", || delivered_count(&broker) > 0);
    broker.restart();
    wait_until("the due timers are delivered", || delivered_count(&broker) >= 3);
    let mut bodies = bodies_of(&broker.take_all());
    bodies.sort();
    assert_eq!(bodies, ["first", "last", "new"]);
    assert_eq!(broker.store().queue_range(TOPIC, 0).unwrap().end, 3);
}

#[test]
fn rolls_for_retention_leave_the_reserve_alone() {
    let broker = Fixture::with(config("maxCommitLogBytes=4m commitLogRollInterval=1s"));
    send_delayed(&broker, b"far", DAY).unwrap();
    for seconds in 1..=20 {
        send_delayed(&broker, b"near", Duration::from_secs(2 * seconds)).unwrap();
    }
    fill_until_refused(&broker);
    for _ in 1..=20 {
        broker.clock.advance(Duration::from_secs(2));
        assert_takes(&broker, "near");
        broker.store().clean().unwrap();
    }
    broker.clock.advance(2 * HOUR);
    wait_until("a send succeeds", || send_filler(&broker).is_ok());
    broker.clock.advance(DAY);
    assert_takes(&broker, "far");
}

#[test]
fn no_message_has_too_many_properties_to_be_carried() {
    let broker = Fixture::with(config(""));
    let long_value = "v".repeat(32_700);
    let message = Message::new(TOPIC, "full").property("name", &long_value);
    let long_half = format!("TRAN_MSG=true;PGROUP=deciders;name={}", &long_value[..32_600]);
    broker
        .client()
        .send(TOPIC, &long_half, "half")
        .fails(13, "must leave 512");

    broker.send(&message, &SendOptions::default()).unwrap();
    let options = ReceiveOptions::default().invisible_for(12 * HOUR);
    broker.receive(GROUP, TOPIC, &options).unwrap().remove(0);
    expire_the_log(&broker);
    broker.clock.advance(12 * HOUR);
    assert_takes(&broker, "full");
}

#[test]
fn a_refused_timer_fails_the_health_check_until_retention_makes_room() {
    let broker = Fixture::with(config("maxCommitLogBytes=4m commitLogRollInterval=1d"));
    let body = [0; 20_000];
    let refusal = (0..1000).find_map(|_| {
        let refusal = send_delayed(&broker, &body, MILLISECOND).err();
        let delivered_count = broker.store().queue_range("rmq_sys_wheel_timer", 0).unwrap().end;
        broker.clock.advance(MILLISECOND);
        wait_until("the timer is delivered", || {
            broker.store().queue_range(TOPIC, 0).unwrap().end == delivered_count
        });
        refusal
    });
    assert!(
        matches!(refusal, Some(BrokerError::Store(Error::DiskFull { .. }))),
        "{refusal:?}"
    );
    wait_until("timers are refused for good", || {
        send_delayed(&broker, &body, HOUR).is_err() && broker.check_health().is_err()
    });
    broker.clock.advance(2 * HOUR);
    wait_until("a timer is taken", || send_delayed(&broker, &body, HOUR).is_ok());
}
