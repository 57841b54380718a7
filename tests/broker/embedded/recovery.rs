//! What is in flight survives a restart, a kill and a failover.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use mqstore::broker::{Broker, BrokerConfig, BrokerError, ReceiptHandle, ReceiveOptions, SendOptions};
use mqstore::{Clock, Config, FlushMode, Message};

use super::fixture::*;
use crate::support::{HOUR, MODES, NOON, bodies, log_records, scratch, wait_until};

/// The child process has its store's directory and the index of its flush mode in these variables.
const CHILD_DIR: &str = "MQSTORE_TEST_BROKER_DIR";
const CHILD_MODE: &str = "MQSTORE_TEST_BROKER_MODE";
const HANDLE_PREFIX: &str = "handle=";

fn config_for(mode: FlushMode) -> BrokerConfig {
    let store = Config::small().flush_mode(mode);
    with_settings(BrokerConfig::default().store(store), "defaultTopicQueueNums=1")
}

/// Leaves a message in each state, and returns the handle of the one that is named `kept` as text.
fn leave_work(broker: &Broker) -> String {
    for body in ["abandoned", "acknowledged", "retried", "kept", "dead"] {
        broker.send_job(body);
    }
    let jobs = broker.take_all();
    broker.send_job("new");
    let delayed = SendOptions::default().delay(HOUR);
    broker.send(&Message::new(TOPIC, "delayed"), &delayed).unwrap();
    broker.retry(&jobs[2]).unwrap();
    broker.dead_letter(&jobs[4]).unwrap();
    broker.ack(&jobs[1]).unwrap();
    jobs[3].handle().to_string()
}

#[track_caller]
fn assert_work_goes_on(broker: &Broker, clock: &Clock, kept_handle: &str) {
    let finish_next = |body: &str, attempt| {
        let job = broker.take();
        assert_eq!((&*body_of(&job), job.attempt()), (body, attempt));
        assert_eq!(bodies_of(&broker.take_all()), NOTHING);
        broker.ack(job).unwrap();
    };
    finish_next("new", 1);
    broker.ack(kept_handle.parse::<ReceiptHandle>().unwrap()).unwrap();
    clock.advance(INVISIBLE_TIME / 2);
    finish_next("retried", 2);
    clock.advance(INVISIBLE_TIME / 2);
    finish_next("abandoned", 2);
    clock.advance(HOUR);
    finish_next("delayed", 1);
    assert_eq!(bodies(broker.store(), DEAD_LETTERS, 0), ["dead"]);
    assert_eq!(broker.store().committed_offset(GROUP, TOPIC, 0).unwrap(), Some(7));
}

#[test]
fn work_goes_on_after_clean_restarts() {
    for mode in MODES {
        let mut broker = Fixture::with(config_for(mode));
        let handle = leave_work(&broker);
        broker.restart();
        broker.restart();
        assert_work_goes_on(&broker, &broker.clock, &handle);
    }
}

/// Leaves work in the store, and waits to be killed. It ends by itself if its parent does.
fn run_as_child(dir: &str, mode: FlushMode) {
    let broker = Broker::start(dir, config_for(mode).clock(Clock::stopped_at(NOON))).unwrap();
    let handle = leave_work(&broker);
    // Pool mode promises nothing of what has not been flushed.
    if mode == FlushMode::Pool {
        broker.store().flush().unwrap();
    }
    println!("{HANDLE_PREFIX}{handle}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
fn work_goes_on_after_a_kill() {
    if let Ok(dir) = std::env::var(CHILD_DIR) {
        let index: usize = std::env::var(CHILD_MODE).unwrap().parse().unwrap();
        return run_as_child(&dir, MODES[index]);
    }
    for (index, mode) in MODES.into_iter().enumerate() {
        let dir = scratch();
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "embedded::recovery::work_goes_on_after_a_kill",
                "--nocapture",
            ])
            .env(CHILD_DIR, dir.path())
            .env(CHILD_MODE, index.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let handle = lines.find_map(|line| Some(line.ok()?.split_once(HANDLE_PREFIX)?.1.to_owned()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(dir.path().join("abort").exists());

        let clock = Clock::stopped_at(NOON);
        let broker = Broker::start(dir.path(), config_for(mode).clock(clock.clone())).unwrap();
        assert_work_goes_on(&broker, &clock, &handle.unwrap());
    }
}

#[test]
fn work_goes_on_in_a_promoted_replica() {
    for mode in MODES {
        let master = Fixture::with(with_settings(config_for(mode), "brokerRole=SYNC_MASTER"));
        let mut replica = master.start_replica(config_for(mode));
        let handle = leave_work(&master);

        // The replica stops first, so it gets nothing of what the master writes as it stops.
        replica.config = config_for(mode).clock(master.clock.clone());
        replica.restart();
        assert_work_goes_on(&replica, &replica.clock, &handle);
    }
}

#[test]
fn a_replica_refuses_the_calls_and_gets_its_masters_starting_topics() {
    let config = BrokerConfig::small().topic(TOPIC, 3);
    let master = Fixture::with(with_settings(config, "brokerRole=SYNC_MASTER"));
    let replica = master.start_replica(BrokerConfig::small());
    master.send_job("m");
    let job = master.take();

    assert!(!replica.is_master());
    assert_eq!(replica.store().topic_settings(TOPIC).unwrap().unwrap().write_queues, 3);
    assert_fails!(
        replica.send(&Message::new(TOPIC, "m"), &SendOptions::default()),
        BrokerError::NotMaster { .. }
    );
    assert_fails!(
        replica.receive(GROUP, TOPIC, &ReceiveOptions::default()),
        BrokerError::NotMaster { .. }
    );
    assert_fails!(replica.ack(&job), BrokerError::NotMaster { .. });
    assert_fails!(replica.delete_topic(TOPIC), BrokerError::NotMaster { .. });
}

#[test]
fn a_replica_with_starting_topics_follows_its_master_across_restarts() {
    let master = Fixture::with(with_settings(
        BrokerConfig::small().topic(TOPIC, 1),
        "brokerRole=SYNC_MASTER",
    ));
    let mut replica = master.start_replica(BrokerConfig::small().topic(TOPIC, 1).topic("other", 2));
    master.send_job("before");
    replica.restart();
    master.await_in_sync(&replica);
    master.send_job("after");
    wait_until("the replica has both", || bodies(replica.store(), TOPIC, 0).len() == 2);
    assert_eq!(log_records(replica.store()), log_records(master.store()));
}
