//! Java's gRPC SDK, with its default settings, while our brokers are killed, fail over, and share a NameServer.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;

use crate::clients::{SETTINGS, pass};
use crate::failover::{CLUSTER, CONTROLLER, last_term};
use crate::jvm::{APACHE_5, JAVA_SDK, Speaker};
use crate::network::{Host, MODEST};
use crate::servers::{Kind, Server, mqadmin, wait_until};

const KILLS: usize = 4;
const BROKER_FLAGS: [&str; 4] = ["--flush", "sync", "--fifo-group", "fifo"];

/// A Java program that is given the gRPC addresses of these hosts.
fn sdk_program(host: &Host, brokers: &[&Host], class: &str) -> Command {
    let endpoints: Vec<_> = brokers.iter().map(|broker| format!("{}:8081", broker.ip)).collect();
    let mut command = host.java(JAVA_SDK, &MODEST, class);
    command.env("ENDPOINTS", endpoints.join(";"));
    command
}

/// `SdkLoad.java`: one process, whose clients live through all faults.
struct Load {
    program: Speaker,
    /// When each killed broker was known to be dead.
    kills_at_ms: Vec<u64>,
}

impl Load {
    fn start(host: &Host, brokers: &[&Host]) -> Self {
        Self {
            program: Speaker::start(sdk_program(host, brokers, "SdkLoad")),
            kills_at_ms: Vec::new(),
        }
    }

    /// For each topic, how many messages have been sent and how many handled.
    fn progress(&mut self) -> Vec<u64> {
        self.program.tell("progress");
        Vec::deserialize(&self.program.hear()["progress"]).unwrap()
    }

    #[track_caller]
    fn await_more(&mut self, count: u64) {
        let before = self.progress();
        wait_until("more messages of each topic are sent and handled", || {
            let now = self.progress();
            now.iter().zip(&before).all(|(now, before)| *now >= before + count)
        });
    }

    fn kill(&mut self, broker: Server) {
        drop(broker);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        self.kills_at_ms.push(now.as_millis() as u64);
    }

    fn finish_and_check(mut self) {
        self.program.tell("finish");
        let histories = BTreeMap::<String, History>::deserialize(self.program.hear()).unwrap();
        for (topic, history) in &histories {
            history.report(topic, &self.kills_at_ms);
            history.assert_spans(&self.kills_at_ms);
            history.assert_every_send_is_received();
            history.assert_nothing_acknowledged_returns();
        }
        histories["fifo"].assert_senders_keep_their_order();
    }
}

/// A message, and when its send was acknowledged or when it was received. Each sender counts from 0.
#[derive(Debug, Deserialize)]
struct Event {
    sender: String,
    number: u64,
    at_ms: u64,
}

#[derive(Debug, Deserialize)]
struct Delivery {
    #[serde(flatten)]
    event: Event,
    /// `group:topic:queue id:` and more.
    handle: String,
    offset: u64,
    /// Whether the consumer left it unacknowledged on purpose.
    ignored: bool,
    /// Whether the broker answered an acknowledgement with OK.
    acknowledged: bool,
}

impl Delivery {
    /// The queue id and offset, which tell apart the copies of a send that was stored twice. The SDK shows the queue
    /// that it asked, so the message's own queue is known only from the handle.
    fn place(&self) -> (u32, u64) {
        let queue_id = self.handle.split(':').nth(2).unwrap();
        (queue_id.parse().unwrap(), self.offset)
    }
}

/// What happened on one topic. The deliveries are in the order in which its only consumer handled them.
#[derive(Deserialize)]
struct History {
    sends: Vec<Event>,
    deliveries: Vec<Delivery>,
    failed_sends: u64,
}

impl History {
    fn report(&self, topic: &str, kills_at_ms: &[u64]) {
        let places: BTreeSet<_> = self.deliveries.iter().map(Delivery::place).collect();
        let acknowledged = self.deliveries.iter().filter(|delivery| delivery.acknowledged);
        eprintln!(
            "{topic}: {} sends acknowledged, {} failed, {} stored, {} deliveries; \
             the kills stopped sends for {:?} ms and receives for {:?} ms",
            self.sends.len(),
            self.failed_sends,
            places.len(),
            self.deliveries.len(),
            outages_ms(self.sends.iter(), kills_at_ms),
            outages_ms(acknowledged.map(|delivery| &delivery.event), kills_at_ms),
        );
    }

    /// Every broker's life had work to lose, and the clients noticed the kills.
    fn assert_spans(&self, kills_at_ms: &[u64]) {
        let bounds = [&[0], kills_at_ms, &[u64::MAX]].concat();
        for life in bounds.windows(2).map(|pair| pair[0]..pair[1]) {
            let is_acknowledged = |delivery: &Delivery| delivery.acknowledged && life.contains(&delivery.event.at_ms);
            assert!(self.sends.iter().any(|send| life.contains(&send.at_ms)), "{life:?}");
            assert!(self.deliveries.iter().any(is_acknowledged), "{life:?}");
        }
        assert!(self.failed_sends > 0, "no send met a dead broker");
    }

    /// A delivery that the consumer ignored does not count, as its message must come again.
    fn assert_every_send_is_received(&self) {
        let handled = self.deliveries.iter().filter(|delivery| !delivery.ignored);
        let events = handled.map(|delivery| &delivery.event);
        let received: BTreeSet<_> = events.map(|event| (&event.sender, event.number)).collect();
        for send in &self.sends {
            assert!(received.contains(&(&send.sender, send.number)), "{send:?} is lost");
        }
    }

    fn assert_nothing_acknowledged_returns(&self) {
        let mut latest = BTreeMap::new();
        let mut redeliveries = 0;
        for delivery in &self.deliveries {
            if let Some(earlier) = latest.insert(delivery.place(), delivery) {
                assert!(!earlier.acknowledged, "{earlier:?} has returned as {delivery:?}");
                redeliveries += 1;
            }
        }
        assert!(redeliveries > 0, "not even an unacknowledged message has returned");
    }

    /// A message may repeat, as a second copy or a redelivery, but only before its sender's next one.
    fn assert_senders_keep_their_order(&self) {
        let mut latest = BTreeMap::new();
        for delivery @ Delivery { event, .. } in &self.deliveries {
            let allowed = match latest.insert(&event.sender, event.number) {
                Some(previous) => previous..=previous + 1,
                None => 0..=0,
            };
            assert!(allowed.contains(&event.number), "{delivery:?} is not in {allowed:?}");
        }
        assert!(latest.len() > 1 && latest.values().all(|&number| number > 0));
    }
}

/// For each kill, the time until events resume. A client may note a dead broker's last answers just after the kill.
fn outages_ms<'a>(events: impl Iterator<Item = &'a Event>, kills_at_ms: &[u64]) -> Vec<u64> {
    const GRACE_MS: u64 = 200;
    let times: BTreeSet<u64> = events.map(|event| event.at_ms).collect();
    let outage = |&kill_at: &u64| Some(times.range(kill_at + GRACE_MS..).next()? - kill_at);
    kills_at_ms.iter().filter_map(outage).collect()
}

#[test]
#[ignore = "needs a JVM and root"]
fn grpc_clients_lose_nothing_when_their_broker_is_killed() {
    let host = Host::alone();
    let start = || Server::broker(Kind::Ours, &host, "store", SETTINGS, &BROKER_FLAGS).ready();
    let mut broker = start();
    let mut load = Load::start(&host, &[&host]);
    for _ in 0..KILLS {
        load.await_more(200);
        load.kill(broker);
        broker = start();
    }
    load.await_more(500);
    load.finish_and_check();
}

/// A killed master stays dead until the load has resumed, so the clients must get their new route from their other
/// address. They ask 10 s after their start and then every 30 s, so the second failover waits out most of a period.
#[test]
#[ignore = "needs a JVM and root"]
fn grpc_clients_lose_nothing_in_two_failovers() {
    let [services, controllers, first, second] = Host::joined();
    let _servers = [
        Server::name_server(&services, ""),
        Server::controller(&controllers, CONTROLLER),
    ]
    .map(Server::ready);
    let settings = format!("{CLUSTER}\nminInSyncReplicas=1");
    let start = |host| Server::broker(Kind::Ours, host, "store", &settings, &BROKER_FLAGS).ready();
    let mut master = start(&first);
    wait_until("the first broker is the master", || last_term(&master).is_some());
    await_route(&services, "TBW102", &["broker-a"]);

    let mut load = Load::start(&services, &[&first, &second]);
    for replicas_host in [&second, &first] {
        let replica = start(replicas_host);
        wait_until("both brokers are in sync", || {
            last_term(&master).is_some_and(|(_, size)| size == 2)
        });
        load.await_more(300);
        let old_term = last_term(&master);
        load.kill(master);
        wait_until("the replica is the master", || last_term(&replica) > old_term);
        master = replica;
        load.await_more(100);
    }
    load.await_more(500);
    load.finish_and_check();
}

#[test]
#[ignore = "needs a JVM and root"]
fn one_grpc_address_leads_to_every_master_that_serves_grpc() {
    let [services, a, b, c] = Host::joined();
    let _name_server = Server::name_server(&services, "").ready();
    let start = |host, name: &str, flags: &[&str]| {
        let settings = format!("{SETTINGS}\nnamesrvAddr={}:9876\nbrokerName={name}", services.ip);
        let flags = [flags, &["--topic", "everywhere:4"]].concat();
        Server::broker(Kind::Ours, host, "store", &settings, &flags).ready()
    };
    let _brokers = [
        start(&a, "broker-a", &[]),
        start(&b, "broker-b", &[]),
        start(&c, "broker-c", &["--grpc-listen", "off"]),
    ];
    await_route(&services, "everywhere", &["broker-a", "broker-b", "broker-c"]);
    pass(
        sdk_program(&services, &[&a], "Scenarios"),
        "SdkCluster.newTopic SdkCluster.brokerWithoutGrpc SdkCluster.recallOnOtherBroker",
    );
}

/// Waits until the topic's route in the host's NameServer has all of these brokers.
fn await_route(host: &Host, topic: &str, brokers: &[&str]) {
    wait_until("the NameServer knows the brokers", || {
        let route = mqadmin(host, APACHE_5, &format!("topicRoute -t {topic}"));
        brokers.iter().all(|broker| route.contains(broker))
    });
}
