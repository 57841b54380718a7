//! What `serve` and `check` make of the keys of a real `broker.conf`.

use std::path::Path;

use mqstore::{Clock, Store};
use serde_json::Value;

use crate::command::{SMALL_FILES, put, run};
use crate::server::{ANY_PORTS, Server};
use crate::support::{NOON, on_demand, put_numbered, scratch, tiny};

fn write_conf(dir: &Path, text: &str) {
    std::fs::write(dir.join("broker.conf"), text).unwrap();
}

/// The findings with this verdict, each as its subject and detail.
fn findings(report: &Value, verdict: &str) -> Vec<String> {
    let all = report["findings"].as_array().unwrap().iter();
    let chosen = all.filter(|finding| finding["verdict"] == verdict);
    chosen
        .map(|finding| format!("{}: {}", finding["subject"], finding["detail"]))
        .collect()
}

#[test]
fn a_key_whose_loss_is_unsafe_stops_the_start_and_fails_the_check() {
    for (line, advice) in [
        ("enableDLegerCommitLog=true", "enableControllerMode"),
        ("storeType=defaultRocksDB", "convert the store"),
    ] {
        let dir = scratch();
        write_conf(dir.path(), line);
        let key = line.split('=').next().unwrap();
        run(dir.path(), &format!("serve -c broker.conf {ANY_PORTS}")).fails(1, &[key, advice]);

        let report = run(dir.path(), "check -c broker.conf --json")
            .fails(1, &[])
            .json()
            .remove(0);
        assert_eq!(report["would_break"], true);
        assert!(findings(&report, "breaks")[0].contains(key), "{report}");
        assert!(!dir.path().join("store").exists());
    }
}

#[test]
fn authorization_without_keys_or_users_stops_the_start_and_fails_the_check() {
    let dir = scratch();
    write_conf(dir.path(), "authorizationEnabled=true");
    run(dir.path(), &format!("serve -c broker.conf {ANY_PORTS}")).fails(2, &["--access-keys"]);
    let report = run(dir.path(), "check -c broker.conf --json").fails(1, &[]).json();
    assert!(findings(&report[0], "breaks")[0].contains("--access-keys"));
    assert!(!dir.path().join("store").exists());
}

#[test]
fn a_key_that_changes_behaviour_has_its_own_warning_and_harmless_keys_share_one() {
    let dir = scratch();
    let lines = [
        "slaveReadEnable=true",
        "enableRemoteEscape=true",
        "enableDLegerCommitLog=false",
        "useSeparateStorePathForRocksdbCQ=false",
        "pullMessageThreadPoolNums=16",
        "brokerName=east-1",
    ];
    write_conf(dir.path(), &lines.join("\n"));
    let errors = Server::start(dir.path(), "-c broker.conf").errors();
    let lines_with = |words: &str| errors.lines().filter(|line| line.contains(words)).count();
    assert_eq!(
        ["slaveReadEnable", "their own broker group", "broker.conf"].map(lines_with),
        [1, 1, 2],
        "{errors}"
    );

    let report = run(dir.path(), "check -c broker.conf --json").ok().json().remove(0);
    assert_eq!(findings(&report, "differs").len(), 3, "{report}");
    assert_eq!(report["honoured_keys"], serde_json::json!(["brokerName"]));
    assert_eq!(report["harmless_keys"].as_array().unwrap().len(), 3);
}

#[test]
fn an_old_spelling_of_a_file_size_does_not_refuse_a_store_that_rocketmq_ran_with_it() {
    let dir = scratch();
    put(dir.path(), "--topic t", "m\n").ok();
    write_conf(dir.path(), "mapedFileSizeConsumeQueue=300000\n");
    run(dir.path(), &format!("recover s -c broker.conf {SMALL_FILES}")).ok();
}

#[test]
fn a_broker_id_that_is_left_to_a_controller_needs_a_controller() {
    let dir = scratch();
    write_conf(
        dir.path(),
        "brokerId=-1\nbrokerRole=SLAVE\nbrokerName=a\nnamesrvAddr=127.0.0.1:1\n",
    );
    let refused = run(dir.path(), "check -c broker.conf").fails(1, &[]);
    assert!(refused.out.contains("a master has brokerId=0"), "{}", refused.out);
    let controller = "--set enableControllerMode=true --set controllerAddr=127.0.0.1:1";
    run(dir.path(), &format!("check -c broker.conf {controller}")).ok();
}

#[test]
fn check_reads_a_running_store_and_names_the_clients_that_would_be_refused() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "");
    let mut client = broker.client();
    client.send("orders", "TIMER_DELAY_SEC=9000", "later").ok();
    let report = run(dir.path(), "check store --json").ok().json().remove(0);
    assert!(
        findings(&report, "works").join("\n").contains("timed messages wait"),
        "{report}"
    );
    broker.stop();

    let config = dir.path().join("store/config");
    let mappings = r#"{"topicQueueMappingInfoMap": {"spread": {}}}"#;
    std::fs::write(config.join("topicQueueMapping.json"), mappings).unwrap();
    std::fs::write(config.join("consumerFilter.json"), "{cut").unwrap();
    let report = run(dir.path(), "check store --json").fails(1, &[]).json().remove(0);
    let breaks = findings(&report, "breaks");
    assert!(breaks.len() == 1 && breaks[0].contains("spread"), "{report}");
    assert!(
        findings(&report, "differs").concat().contains("consumerFilter.json"),
        "{report}"
    );
}

#[test]
fn check_warns_of_the_messages_that_a_start_would_expire() {
    let dir = scratch();
    let long_ago = on_demand(tiny()).clock(Clock::stopped_at(NOON));
    let store = Store::open(dir.path().join("store"), long_ago).unwrap();
    put_numbered(&store, 0..100);
    store.close().unwrap();
    for (flags, is_warned) in [
        ("", true),
        ("--no-expire", false),
        ("--set fileReservedTime=forever", false),
    ] {
        let report = run(dir.path(), &format!("check store --json {flags}")).ok().json();
        let warnings = findings(&report[0], "differs").concat();
        assert_eq!(warnings.contains("expired log files"), is_warned, "{flags}: {warnings}");
    }
}

#[test]
fn only_the_last_value_of_a_key_counts() {
    let dir = scratch();
    write_conf(
        dir.path(),
        "enableDLegerCommitLog=true\nenableDLegerCommitLog=false\nenableLmq=true",
    );
    run(dir.path(), "check -c broker.conf").fails(1, &[]);
    run(dir.path(), "check -c broker.conf --set enableLmq=false").ok();
}

#[test]
fn check_fails_if_clients_would_be_sent_to_an_address_at_which_the_broker_does_not_listen() {
    let dir = scratch();
    write_conf(dir.path(), "brokerIP1=192.0.2.1");
    let report = run(dir.path(), "check -c broker.conf --json")
        .fails(1, &[])
        .json()
        .remove(0);
    assert!(findings(&report, "breaks")[0].contains("--listen"), "{report}");
    run(
        dir.path(),
        "check -c broker.conf --listen 0.0.0.0:10911 --allow-anonymous",
    )
    .ok();
}
