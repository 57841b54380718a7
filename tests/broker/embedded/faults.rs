//! Threads that die, files that cannot be written, and disks and replicas that are late.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use mqstore::broker::{Broker, BrokerConfig, BrokerError, ReceiveOptions, SendOptions};
use mqstore::seam::{Call, Seam};
use mqstore::{Config, FlushMode, Message};

use super::fixture::*;
use crate::fakes::{Controller, Fake, NameServer};
use crate::support::seams::{Steered, is_log_sync};
use crate::support::{HOUR, wait_until};

const FLUSH_DISK_TIMEOUT: i64 = 10;
const FLUSH_SLAVE_TIMEOUT: i64 = 12;

/// Once it is armed, this panics in the next system call of a thread with this name.
struct Bug {
    thread_name: &'static str,
    is_armed: AtomicBool,
}

impl Bug {
    fn on(thread_name: &'static str) -> Arc<Self> {
        Arc::new(Self {
            thread_name,
            is_armed: AtomicBool::new(false),
        })
    }
}

impl Seam for Bug {
    fn call(&self, _: &Call<'_>, run: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let is_target = thread::current().name() == Some(self.thread_name);
        if is_target && self.is_armed.swap(false, SeqCst) {
            panic!("a planted bug");
        }
        run()
    }
}

fn config_with(seam: Arc<dyn Seam>) -> BrokerConfig {
    BrokerConfig::default()
        .store(Config::small().seam(seam))
        .listen(any_port())
}

#[track_caller]
fn assert_stops_for_the_bug(broker: &Fixture, thread_name: &str) {
    let clone = broker.broker.clone();
    let waiter = thread::spawn(move || clone.wait());
    wait_until("the broker stops", || waiter.is_finished());

    assert!(!broker.is_master());
    let sent = broker.send(&Message::new(TOPIC, "m"), &SendOptions::default().delay(HOUR));
    assert_fails!(sent, BrokerError::Failed { .. });
    assert_fails!(
        broker.receive(GROUP, TOPIC, &ReceiveOptions::default()),
        BrokerError::Failed { .. }
    );
    for _ in 0..2 {
        let reason = broker.shutdown().unwrap_err().to_string();
        assert!(reason.contains(thread_name), "{reason}");
        assert!(reason.ends_with("panicked: a planted bug"), "{reason}");
    }
}

#[test]
fn a_panic_of_the_scheduler_stops_the_broker() {
    let bug = Bug::on("scheduler");
    let mut broker = Fixture::with(config_with(bug.clone()));
    broker.client().send(TOPIC, "DELAY=1", "delayed").ok();
    bug.is_armed.store(true, SeqCst);
    broker.clock.advance(HOUR);
    assert_stops_for_the_bug(&broker, "scheduler");

    broker.broker = Broker::start(broker.dir.path(), broker.config.clone()).unwrap();
    assert_eq!(broker.take().body(), b"delayed");
}

#[test]
fn a_panic_in_a_cluster_task_stops_the_broker() {
    let name_server = Fake::<NameServer>::start();
    let controller = Fake::<Controller>::start();
    let settings = format!(
        "enableControllerMode=true controllerAddr={} namesrvAddr={} brokerHeartbeatInterval=100 \
         syncBrokerMetadataPeriod=50",
        controller.address, name_server.address
    );
    let bug = Bug::on("control");
    bug.is_armed.store(true, SeqCst);
    let broker = Fixture::with(with_settings(config_with(bug), &settings));
    assert_stops_for_the_bug(&broker, "control");
}

#[test]
fn a_first_message_is_stored_with_its_topic_when_the_table_of_topics_cannot_be_written() {
    let seam = Steered::new();
    let mut broker = Fixture::with(config_with(seam.clone()));
    seam.fail(usize::MAX, libc::EIO, |call| {
        call.path.to_string_lossy().contains("topics.json")
    });
    let mut client = broker.client();
    client.send("new", "", "m").ok();
    let queues = |broker: &Fixture| broker.store().topic_settings("new").unwrap().unwrap().write_queues;
    let queue_count = queues(&broker);
    drop(client);
    // The close cannot write the table either, so the next start has only the log to go by.
    _ = broker.shutdown();
    assert!(seam.failed() > 0);
    seam.release();

    broker.broker = Broker::start(broker.dir.path(), broker.config.clone()).unwrap();
    assert_eq!(queues(&broker), queue_count);
    assert_eq!(broker.client().all_bodies("new"), ["m"]);
}

#[test]
fn a_late_disk_and_a_late_replica_each_have_their_own_code() {
    let sync_config = |seam: &Arc<Steered>| {
        let store = Config::small().flush_mode(FlushMode::Sync).seam(seam.clone());
        BrokerConfig::default().store(store).listen(any_port())
    };
    let master_disk = Steered::new();
    let replica_disk = Steered::new();
    let settings = "brokerRole=SYNC_MASTER syncFlushTimeout=2000 slaveTimeout=500";
    let master = Fixture::with(with_settings(sync_config(&master_disk), settings));
    let _replica = master.start_replica(sync_config(&replica_disk));
    let mut client = master.client();

    for (disk, code) in [(master_disk, FLUSH_DISK_TIMEOUT), (replica_disk, FLUSH_SLAVE_TIMEOUT)] {
        wait_until("a send is acknowledged", || client.send(TOPIC, "", "m").code() == 0);
        disk.hold(is_log_sync);
        let reply = client.send(TOPIC, "", "late");
        disk.release();
        assert_eq!(reply.code(), code, "{}", reply.header);
    }
}
