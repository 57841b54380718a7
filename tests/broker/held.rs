use std::collections::BTreeSet;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use mqstore::{Config, Message, Store};
use serde_json::json;

use crate::client::{Client, Frame};
use crate::server::Server;
use crate::support::{names_in, scratch, wait_until};

const TRANSACTION: &str = "TRAN_MSG=true;PGROUP=deciders";
const COMMIT: u8 = 8;
const ROLL_BACK: u8 = 12;

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn start(dir: &Path, settings: &str) -> Server {
    std::fs::write(
        dir.join("conf"),
        format!("messageDelayLevel=100ms 400ms 1500ms\n{}", settings.replace(' ', "\n")),
    )
    .unwrap();
    Server::start(
        dir,
        if settings.contains("mappedFile") {
            "-c conf --set mappedFileSizeCommitLog=4096"
        } else {
            "-c conf"
        },
    )
}

fn end(client: &mut Client, (log_offset, queue_offset): (u64, u64), verdict: u8) -> Frame {
    let fields = json!({"producerGroup": "deciders", "commitLogOffset": log_offset, "tranStateTableOffset": queue_offset, "commitOrRollback": verdict});
    client.ask(37, fields)
}

fn prepare(client: &mut Client, body: &str) -> (u64, u64) {
    let sent = client.send("t", TRANSACTION, body).ok();
    (sent.log_offset(), sent.number("queueOffset"))
}

fn announce_producer(client: &mut Client) {
    client
        .ask_with(
            34,
            json!({}),
            json!({"clientID": "c", "producerDataSet": [{"groupName": "deciders"}]}).to_string(),
        )
        .ok();
}

fn bodies(client: &mut Client, topic: &str, count: usize) -> Vec<String> {
    client
        .await_messages(topic, count)
        .into_iter()
        .map(|record| record.body)
        .collect()
}

#[test]
fn across_kills_no_held_message_is_lost_and_none_is_early() {
    let (dir, mut random, mut sent) = (scratch(), fastrand::Rng::with_seed(7), BTreeSet::new());
    for _ in 0..6 {
        let server = start(dir.path(), "");
        let mut client = server.client();
        for _ in 0..30 {
            let (level, delay) = (random.usize(0..3), random.i64(1..1500));
            let (property, earliest) = match random.u8(0..3) {
                0 => (format!("DELAY={}", level + 1), now() + [100, 400, 1500][level]),
                1 => (format!("TIMER_DELAY_MS={delay}"), now() + delay),
                _ => Some(now() + delay)
                    .map(|due| (format!("TIMER_DELIVER_MS={due}"), due))
                    .unwrap(),
            };
            let body = format!("{earliest} {}", sent.len());
            client.send("t", &property, &body).ok();
            sent.insert(body);
        }
        let delivered = client.pull("t", 0).number("maxOffset") as usize;
        let kill_at = delivered + random.usize(1..15);
        client.await_messages("t", kill_at.min(sent.len()));
    }
    let server = start(dir.path(), "");
    let mut client = server.client();
    wait_until("all are delivered", || {
        BTreeSet::from_iter(client.pull("t", 0).bodies()) == sent
    });
    for record in client.pull("t", 0).records() {
        assert!(
            record.store_timestamp >= record.body.split(' ').next().unwrap().parse().unwrap(),
            "{record:?} is early"
        );
    }
}

#[test]
fn after_a_clean_stop_nothing_is_delivered_twice() {
    let dir = scratch();
    let server = start(dir.path(), "");
    let mut client = server.client();
    for (property, body) in [
        ("TIMER_DELAY_MS=1700", "4"),
        ("DELAY=9", "3"),
        ("TIMER_DELAY_MS=300", "2"),
        ("DELAY=1", "1"),
    ] {
        client.send("t", property, body).ok();
    }
    client.await_messages("t", 2);
    drop(client);
    server.stop();
    let server = start(dir.path(), "");
    let mut delivered = bodies(&mut server.client(), "t", 4);
    delivered.sort();
    assert_eq!(delivered, ["1", "2", "3", "4"]);
}

#[test]
fn a_transaction_ends_once_and_an_open_one_is_asked_about_after_a_kill() {
    let dir = scratch();
    let server = start(dir.path(), "transactionTimeOut=1h");
    let mut client = server.client();
    let [open, committed, rolled_back] = ["open", "committed", "rolled back"].map(|body| prepare(&mut client, body));
    end(&mut client, (open.0, 1), COMMIT).fails(1, "has no transaction");
    for (half, verdict) in [
        (open, 0),
        (committed, COMMIT),
        (committed, COMMIT),
        (rolled_back, ROLL_BACK),
        (rolled_back, COMMIT),
    ] {
        end(&mut client, half, verdict).ok();
    }
    assert_eq!(client.pull("t", 0).bodies(), ["committed"]);
    drop(server);

    let server = start(dir.path(), "transactionTimeOut=1");
    let mut client = server.client();
    announce_producer(&mut client);
    let asked = client.notice(39);
    let record = asked.records().remove(0);
    assert_eq!((record.topic.as_str(), record.body.as_str()), ("t", "open"));
    assert_eq!(
        (asked.number("commitLogOffset"), asked.number("tranStateTableOffset")),
        open
    );
    _ = [rolled_back, committed, open].map(|half| end(&mut client, half, COMMIT).ok());
    assert_eq!(client.pull("t", 0).bodies(), ["committed", "open"]);
    wait_until("none is open", || {
        server.metric(r#"held_messages{kind="transaction"}"#) == 0.0
    });
}

#[test]
fn a_transaction_that_no_one_decides_is_set_aside() {
    let dir = scratch();
    let server = start(
        dir.path(),
        "transactionTimeOut=1 transactionCheckInterval=1 transactionCheckMax=2",
    );
    let mut client = server.client();
    prepare(&mut client, "undecided");
    assert_eq!(
        [(); 2].map(|()| client.notice(39).records()[0].properties["TRANSACTION_CHECK_TIMES"].clone()),
        ["1", "2"]
    );
    assert_eq!(bodies(&mut client, "TRANS_CHECK_MAX_TIME_TOPIC", 1), ["undecided"]);
    assert_eq!(client.pull("t", 0).code(), 19);
}

#[test]
fn a_transaction_can_be_committed_after_its_log_file_has_expired_and_a_kill() {
    let (dir, settings) = (
        scratch(),
        "mappedFileSizeCommitLog=4096 retentionBytes=8192 cleanResourceInterval=10 deleteCommitLogFilesInterval=0",
    );
    let server = start(dir.path(), settings);
    let (mut client, filler) = (server.client(), "x".repeat(3000));
    let first_file = || names_in(dir.path().join("store/commitlog"))[0].parse::<u64>().unwrap();
    (0..3).for_each(|_| drop(client.send("filler", "", &filler).ok()));
    let half = prepare(&mut client, "kept");
    (0..9).for_each(|_| drop(client.send("filler", "", &filler).ok()));
    wait_until("its first file has expired", || first_file() > half.0);
    drop(server);

    let server = start(dir.path(), settings);
    let mut client = server.client();
    end(&mut client, half, COMMIT).ok();
    assert_eq!(bodies(&mut client, "t", 1), ["kept"]);
}

#[test]
fn what_rocketmq_has_delivered_recalled_or_copied_is_not_delivered_again() {
    let dir = scratch();
    let config = Config::default()
        .log_file_size(16 << 20)
        .index_slots(101)
        .index_entries(4000);
    let store = Store::open(dir.path().join("store"), config).unwrap();
    let second = now() / 1000 * 1000;
    let hold = |body: &str, key: &str, due: i64, (name, value): (&str, &str)| {
        let due = due.to_string();
        let message = Message::new("rmq_sys_wheel_timer", body)
            .property("REAL_TOPIC", "t")
            .property("REAL_QID", "0");
        store
            .put(
                &message
                    .property("TIMER_OUT_MS", &due)
                    .property("UNIQ_KEY", key)
                    .property(name, value),
            )
            .unwrap();
    };
    hold("delivered", "A", second - 9000, ("X", ""));
    hold("recalled", "B", second, ("X", ""));
    hold("the recall", "C", second, ("TIMER_DEL_UNIQKEY", "t+B"));
    hold("before its copy", "D", second, ("X", ""));
    hold("copy", "D", second, ("TIMER_ROLL_TIMES", "1"));
    store.close().unwrap();
    std::fs::create_dir_all(dir.path().join("store/config")).unwrap();
    std::fs::write(
        dir.path().join("store/config/timercheck"),
        [second - 8000, 0, 5, 5].map(i64::to_be_bytes).concat(),
    )
    .unwrap();

    let server = start(dir.path(), "");
    let delivered = server.client().await_messages("t", 1);
    assert!(
        delivered.len() == 1 && delivered[0].body == "copy" && delivered[0].store_timestamp >= second + 1000,
        "{delivered:?}"
    );
}

#[test]
fn on_a_full_disk_ping_and_the_metrics_name_the_cause_and_a_commit_goes_through() {
    let dir = scratch();
    let server = start(dir.path(), "mappedFileSizeCommitLog=4096 maxCommitLogBytes=16384");
    let ping = || crate::command::run(dir.path(), &format!("ping {}", server.address()));
    let mut client = server.client();
    let half = prepare(&mut client, "held");
    ping().ok();
    wait_until("sends are refused", || {
        client.send("filler", "", &"x".repeat(500)).code() == 14
    });
    ping().fails(1, &["is not ready", "maxCommitLogBytes", "1 held messages"]);
    assert_eq!(server.metric(r#"not_ready{cause="disk_full"}"#), 1.0);
    assert!(server.metric("log_reserved_bytes") > server.metric(r#"held_bytes{kind="transaction"}"#));
    wait_until("the log says so", || {
        server.errors().contains("the broker is not ready")
    });

    end(&mut client, half, COMMIT).ok();
    assert_eq!(bodies(&mut client, "t", 1), ["held"]);
}

#[test]
fn the_clean_command_keeps_what_is_held() {
    let dir = scratch();
    let server = start(dir.path(), "mappedFileSizeCommitLog=4096");
    server.client().send("t", "TIMER_DELAY_SEC=3600", "held").ok();
    server.stop();
    crate::command::run(dir.path(), "clean store --older-than 0s --apply").ok();
    assert_eq!(
        bodies(
            &mut start(dir.path(), "mappedFileSizeCommitLog=4096").client(),
            "rmq_sys_wheel_timer",
            1
        ),
        ["held"]
    );
}

#[test]
fn a_held_message_is_delivered_although_the_size_limit_has_been_lowered() {
    let dir = scratch();
    let large = "x".repeat(2000);
    let server = start(dir.path(), "messageDelayLevel=1h transactionTimeOut=1h");
    let mut client = server.client();
    client.send("t", "DELAY=1", &large).ok();
    let half = prepare(&mut client, &large);
    drop(server);

    let server = start(dir.path(), "maxMessageSize=1000");
    let mut client = server.client();
    client.send("t", "", &large).fails(13, "maxMessageSize");
    end(&mut client, half, COMMIT).ok();
    assert_eq!(bodies(&mut client, "t", 2), [&*large, &*large]);
}

#[test]
fn many_settled_transactions_behind_an_open_one_stay_settled_after_a_restart() {
    let dir = scratch();
    let server = start(dir.path(), "transactionTimeOut=1h");
    let mut client = server.client();
    let halves: Vec<_> = (0..200).map(|n| prepare(&mut client, &n.to_string())).collect();
    let is_left_open = |n: usize| [0, 63, 64, 130, 199].contains(&n);
    (0..200)
        .rev()
        .filter(|&n| !is_left_open(n))
        .for_each(|n| _ = end(&mut client, halves[n], ROLL_BACK).ok());
    drop(client);
    server.stop();
    let server = start(dir.path(), "transactionTimeOut=1h");
    let mut client = server.client();
    halves.iter().for_each(|&half| _ = end(&mut client, half, COMMIT).ok());
    assert_eq!(bodies(&mut client, "t", 5), ["0", "63", "64", "130", "199"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_broker_is_not_ready_while_it_has_no_descriptor_for_the_next_log_file() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let dir = scratch();
    let server = start(dir.path(), "mappedFileSizeCommitLog=4096");
    let mut client = server.client();
    client.send("t", "", "first").ok();
    let limit = getrlimit(Resource::Nofile);
    let set_limit = |limit| prlimit(Some(Pid::from_child(&server.process)), Resource::Nofile, limit).unwrap();
    set_limit(Rlimit {
        current: Some(3),
        ..limit
    });
    wait_until("the log says that sends are refused", || {
        let is_refused = client.send("t", "", &"x".repeat(3000)).code() == 14;
        is_refused && server.errors().contains("the broker is not ready")
    });
    set_limit(limit);
    wait_until("sends resume", || client.send("t", "", "m").code() == 0);
    crate::command::run(dir.path(), &format!("ping {} --wait 30s", server.address())).ok();
}
