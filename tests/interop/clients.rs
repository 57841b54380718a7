//! Unmodified clients against our broker. Apache's own broker runs the same scenarios, to show that they are right.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::history::Load;
use crate::jvm::{self, APACHE_5, CLIENTS_4, Peer, SPRING, Speaker};
use crate::network::{Host, MODEST};
use crate::servers::{Kind, Server, single, wait_until};

/// Short delays and checks, and small files. Level 5 is ten seconds.
pub const SETTINGS: &str = "messageDelayLevel=1s 2s 1s 1s 10s\ntransactionTimeOut=1000\ntransactionCheckInterval=1000\n\
    transactionCheckMax=1000\nmappedFileSizeCommitLog=8388608\nwaitTimeMillsInSendQueue=30000\nosPageCacheBusyTimeOutMills=30000\n\
    traceTopicEnable=true\nenablePropertyFilter=true\nrecallMessageEnable=true";
const JAVA: &str = "Consuming.retries Holding.transaction Holding.delays Producing.everyWay Producing.lookups Consuming.tags \
    Consuming.pull Consuming.litePull Consuming.rebalance Consuming.broadcast Consuming.inOrder Consuming.storedOffsets \
    Consuming.beforeItsTopic Consuming.sql Tracing.traces";
const GO: &str = "everyWay tags inOrder retries delay transaction traces";
/// Apache's broker needs these to be quick, and allowance for its rounding and its repeated checks.
/// Ours meets clients as they come.
const FOR_APACHE: [&str; 4] = [
    "-DrouteInterval=200",
    "-DheartbeatInterval=1000",
    "-DmayBeEarlyMs=1000",
    "-DanswersOnce=true",
];

#[track_caller]
pub fn pass(mut command: Command, scenarios: &str) {
    let names: Vec<_> = scenarios.split_whitespace().collect();
    command.args(&names);
    assert_eq!(Speaker::start(command).hear()["passed"], json!(names));
}

#[track_caller]
pub fn java(host: &Host, kind: Kind, peer: Peer, options: &[&str], scenarios: &str) {
    let for_kind = if kind == Kind::Apaches { &FOR_APACHE[..] } else { &[] };
    pass(
        host.java(peer, &[&MODEST[..], for_kind, options].concat(), "Scenarios"),
        scenarios,
    );
}

fn go(host: &Host, key: &str, scenarios: &str) {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    let program = PROGRAM.get_or_init(|| {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-scenarios");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/go");
        jvm::run(
            Command::new("go")
                .current_dir(source)
                .args(["build", "-buildvcs=false", "-o"])
                .arg(&program),
        );
        program
    });
    let mut command = host.command(program);
    command
        .env("NAMESRV_ADDR", "127.0.0.1:9876")
        .env("ACCESS_KEY", key)
        .env("HOME", host.path("."));
    pass(command, scenarios);
}

/// For a run that has no mqstore in it, and only shows that the scenarios are right. Apache's races are not ours to find.
pub fn with_a_second_try(run: fn()) {
    if std::panic::catch_unwind(run).is_err() {
        run();
    }
}

fn java_scenarios(kind: Kind, peer: Peer) {
    let host = Host::alone();
    let _servers = single(kind, &host, SETTINGS);
    java(&host, kind, peer, &[], JAVA);
}

#[test]
#[ignore = "needs a JVM and root"]
fn java_5_clients_work_with_our_broker() {
    java_scenarios(Kind::Ours, APACHE_5);
}

#[test]
#[ignore = "needs a JVM and root"]
fn java_4_clients_work_with_our_broker() {
    java_scenarios(Kind::Ours, CLIENTS_4);
}

#[test]
#[ignore = "needs a JVM and root"]
fn java_5_scenarios_hold_for_apaches_broker() {
    with_a_second_try(|| java_scenarios(Kind::Apaches, APACHE_5));
}

#[test]
#[ignore = "needs a JVM and root"]
fn java_4_scenarios_hold_for_apaches_broker() {
    with_a_second_try(|| java_scenarios(Kind::Apaches, CLIENTS_4));
}

#[test]
#[ignore = "needs a JVM and root"]
fn a_spring_boot_application_works_with_our_broker() {
    let host = Host::alone();
    let _servers = single(Kind::Ours, &host, SETTINGS);
    let heard = Speaker::start(host.java(SPRING, &MODEST, "shop.ShopApplication")).hear();
    assert_eq!(
        heard["received"],
        json!(["committed", "delayed", "in order", "one-way", "sync"])
    );
}

#[test]
#[ignore = "needs Go and root"]
fn go_clients_work_with_our_broker() {
    let host = Host::alone();
    let _servers = single(Kind::Ours, &host, SETTINGS);
    go(&host, "", &format!("{GO} beforeItsTopic"));
}

#[test]
#[ignore = "needs a JVM, Go and root"]
fn go_scenarios_hold_for_apaches_broker() {
    with_a_second_try(|| {
        let host = Host::alone();
        let _servers = single(Kind::Apaches, &host, SETTINGS);
        go(&host, "", GO);
    });
}

#[test]
#[ignore = "needs a JVM, Go and root"]
fn every_client_signs_its_requests_as_we_check_them() {
    for peer in [APACHE_5, CLIENTS_4] {
        let host = Host::alone();
        std::fs::write(host.path("keys"), "app app-secret\n").unwrap();
        let _broker = Server::broker(Kind::Ours, &host, "store", SETTINGS, &["--access-keys", "keys"]).ready();
        // 4.9 also gets the binary header, which no other scenario uses.
        let form = if peer == CLIENTS_4 {
            "-Drocketmq.serialize.type=ROCKETMQ"
        } else {
            "-Drocketmq.serialize.type=JSON"
        };
        let scenarios =
            "Producing.everyWay Producing.lookups Producing.withoutTheRightKey Consuming.inOrder Holding.transaction";
        java(&host, Kind::Ours, peer, &["-Dkey=app:app-secret", form], scenarios);
        if peer == APACHE_5 {
            go(&host, "app:app-secret", "everyWay inOrder");
        }
    }
}

#[test]
#[ignore = "needs a JVM and root"]
fn every_acknowledged_message_is_consumed_across_kills() {
    let host = Host::alone();
    let start = || {
        Server::broker(
            Kind::Ours,
            &host,
            "store",
            "mappedFileSizeCommitLog=65536\ntransactionTimeOut=1000\ntransactionCheckInterval=1000",
            &["--topic", "load:4"],
        )
        .ready()
    };
    let (mut broker, mut load) = (start(), Load::with_held(&host, 4));
    for _ in 0..8 {
        load.await_more(300);
        drop(broker);
        broker = start();
    }
    load.await_more(300);
    load.finish().check(&[("broker-a", &host.path("store"))]);
}

/// The brokers take turns on one directory. Each delivers what the last has left, and repeats nothing.
fn take_turns(kinds: &[Kind]) {
    let host = Host::alone();
    for (turn, &kind) in kinds.iter().enumerate() {
        let (broker, _name_server) = single(kind, &host, SETTINGS);
        let run = |scenarios| java(&host, kind, APACHE_5, &[&format!("-Dturn={turn}")], scenarios);
        run(if turn == 0 {
            "Handover.goOn"
        } else {
            "Handover.goOn Handover.takeHeld"
        });
        if turn + 1 < kinds.len() {
            run("Handover.leaveHeld");
        }
        broker.stop();
    }
}

#[test]
#[ignore = "needs a JVM and root"]
fn a_directory_goes_from_apaches_broker_to_ours_and_back() {
    take_turns(&[Kind::Apaches, Kind::Ours, Kind::Apaches, Kind::Ours]);
}

#[test]
#[ignore = "needs a JVM and root"]
fn a_directory_that_our_broker_began_goes_to_apaches() {
    take_turns(&[Kind::Ours, Kind::Apaches]);
}

#[test]
#[ignore = "needs a JVM and root"]
fn apaches_broker_delivers_what_ours_has_carried_out_of_expired_files() {
    let host = Host::alone();
    let settings = format!("{SETTINGS}\nmappedFileSizeCommitLog=1048576\nmessageDelayLevel=30s");
    let short_retention = format!("{settings}\nfileReservedTime=2s");
    let ours = Server::broker(Kind::Ours, &host, "store", &short_retention, &["--topic", "carried:4"]).ready();
    java(&host, Kind::Ours, APACHE_5, &[], "Handover.leaveToBeCarried");
    let log_files = || {
        let entries = std::fs::read_dir(host.path("store/commitlog")).unwrap();
        entries.map(|entry| entry.unwrap().path())
    };
    // The newest file may be an empty one that is made in advance.
    let has_records = |path: &PathBuf| std::fs::read(path).is_ok_and(|bytes| bytes.iter().any(|byte| *byte != 0));
    let first_files: Vec<PathBuf> = log_files().filter(has_records).collect();
    assert!(!first_files.is_empty());
    wait_until("the first files have expired", || {
        first_files.iter().all(|path| !path.exists())
    });
    ours.stop();

    let stopped_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let _servers = single(Kind::Apaches, &host, &settings);
    let option = format!("-DstoppedAt={stopped_at}");
    java(&host, Kind::Apaches, APACHE_5, &[&option], "Handover.takeCarried");
}
