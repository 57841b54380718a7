use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::client::{pull_fields, send_fields};
use crate::command::{feed, run};
use crate::server::{ANY_PORTS, Server, send_signal};
use crate::support::{names_in, scratch, wait_until};

#[test]
fn a_signal_answers_what_is_under_way_and_closes_the_store() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let dir = scratch();
        let mut server = Server::start(dir.path(), "--flush sync");
        let mut client = server.client();
        let held = client.start(11, pull_fields("g", "quiet", 0, 60_000), b"");
        wait_until("it is held", || server.metric("held_pulls") == 1.0);
        (0..200).for_each(|_| _ = client.start(310, send_fields("t", ""), b"m"));
        server.signal(signal);
        let (pulls, sends): (Vec<_>, _) =
            std::iter::from_fn(|| client.read()).partition(|reply| reply.header["opaque"] == held);
        assert!(pulls[0].code() == 19 && sends.iter().all(|reply| reply.code() == 0));
        assert!(server.process.wait().unwrap().success());
        let report = run(dir.path(), "inspect store --json").ok().json().remove(0);
        assert_eq!(
            (
                &report["clean_shutdown"],
                report["queues"][0]["max_offset"].as_u64().unwrap_or(0)
            ),
            (&json!(true), sends.len() as u64)
        );
    }
}

#[test]
fn it_stops_cleanly_as_the_first_process_of_a_container() {
    let (dir, in_namespace) = (scratch(), ["--map-root-user", "--pid", "--kill-child"]);
    if !Command::new("unshare")
        .args(in_namespace)
        .arg("true")
        .status()
        .is_ok_and(|status| status.success())
    {
        return eprintln!("skipped: this user cannot make a PID namespace");
    }
    let (inner, mut outer) = (Server::command(dir.path(), ANY_PORTS), Command::new("unshare"));
    outer
        .args(in_namespace)
        .arg(inner.get_program())
        .args(inner.get_args())
        .current_dir(dir.path())
        .stdout(Stdio::piped());
    let mut server = Server::of(outer);
    server.client().send("t", "", "m").ok();
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", server.process.id())).unwrap();
    send_signal(children.trim().parse().unwrap(), libc::SIGTERM);
    assert!(server.process.wait().unwrap().success() && !dir.path().join("store/abort").exists());
}

#[test]
fn routes_and_ids_name_the_advertised_address() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--advertise localhost:1234");
    let mut client = server.client();
    assert_eq!(
        client.ask(105, json!({"topic": "t"})).json()["brokerDatas"][0]["brokerAddrs"],
        json!({"0": "localhost:1234"})
    );
    assert!(client.send("t", "", "m").text("msgId").starts_with("7F000001000004D2"));
    for (advertise, words) in [("a:b", "HOST:PORT"), ("a,b", "HOST:PORT"), ("0.0.0.0", "cannot dial")] {
        feed(
            Server::command(dir.path(), &format!("{ANY_PORTS} --advertise {advertise}")),
            "",
        )
        .fails(2, &[words]);
    }
}

#[test]
fn what_keeps_it_from_starting_is_named() {
    let (dir, other) = (scratch(), scratch());
    let server = Server::start(dir.path(), "");
    feed(Server::command(dir.path(), ANY_PORTS), "").fails(1, &["the store is in use"]);
    feed(
        Server::command(other.path(), &format!("--listen {}", server.address())),
        "",
    )
    .fails(1, &["cannot listen on", "in use"]);
    run(other.path(), "serve --set maxConections=1").fails(2, &["did you mean maxConnections"]);
    run(other.path(), "serve --set maxConnections=none").fails(2, &["maxConnections", "whole number"]);
    run(other.path(), "serve --topic orders").fails(2, &["NAME:QUEUES"]);
    assert!(names_in(other.path()).is_empty());

    let address = server.address().to_owned();
    assert_eq!(
        run(dir.path(), &format!("ping {address} --json")).ok().column("ready"),
        json!([true])
    );
    drop(server);
    run(dir.path(), "ping 127.0.0.1:0").fails(1, &["cannot ask 127.0.0.1:0"]);
}

#[test]
fn it_expires_files_unless_told_not_to_and_serves_what_the_commands_have_put() {
    let dir = scratch();
    std::fs::write(
        dir.path().join("conf"),
        "storePathRootDir=s\nfileReservedTime=48\nbrokerName=east",
    )
    .unwrap();
    feed(
        crate::command::command(dir.path(), "put s --topic t --set mappedFileSizeCommitLog=16MiB"),
        "by hand",
    )
    .ok();
    for (flag, retention) in [("", "48h"), ("--no-expire", "forever")] {
        let server = Server::of(crate::command::command(
            dir.path(),
            &format!("serve --json -c conf {ANY_PORTS} {flag}"),
        ));
        assert_eq!(
            (&server.facts["retention"], server.client().pull("t", 0).bodies()),
            (&json!(retention), vec!["by hand".to_owned()])
        );
        assert_eq!(
            server.client().ask(106, json!({})).json()["clusterAddrTable"],
            json!({"DefaultCluster": ["east"]})
        );
    }
}

#[test]
fn a_topic_that_a_group_has_left_counts_towards_no_lag() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    client.send("left", "", "m").ok();
    let commit = json!({"consumerGroup": "readers", "topic": "left", "queueId": 0, "commitOffset": 0});
    client.ask(15, commit).ok();
    let lag = r#"consumer_lag_messages{group="readers",topic="left"}"#;
    assert_eq!(server.metric(lag), 1.0);
    client.join("member", "readers", "other", "*");
    assert!(!server.http_get("/metrics").contains(lag));
}

#[test]
fn the_dashboard_and_the_alerts_use_only_metrics_that_exist() {
    let dir = scratch();
    std::fs::create_dir_all(dir.path().join("store/config")).unwrap();
    std::fs::write(
        dir.path().join("store/config/consumerOffset.json"),
        r#"{"offsetTable":{"t@a\"b\nc":{0:0}}}"#,
    )
    .unwrap();
    let server = Server::start(dir.path(), "");
    let failed = server.client().send("t", "", "m").ok().log_offset();
    assert_eq!(
        (
            server.metric("received_messages_total"),
            server.metric(r#"consumer_lag_messages{group="a\"b\nc",topic="t"}"#)
        ),
        (1.0, 1.0)
    );
    assert!(server.http_get("/").starts_with("HTTP/1.1 404"));
    let mut client = server.client();
    client.join("member", "readers", "t", "*");
    client.await_bodies("t", 1);
    client
        .ask(36, json!({"group": "readers", "offset": failed, "delayLevel": -1}))
        .ok();
    client.await_bodies("%DLQ%readers", 1);
    let names_in = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words
            .filter(|word| word.starts_with("mqstore_"))
            .map(str::to_owned)
            .collect()
    };
    let page = server.http_get("/metrics");
    let served = names_in(
        &page
            .lines()
            .filter(|line| !line.starts_with('#'))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    let dashboard = include_str!("../../docs/monitoring/dashboard.json");
    serde_json::from_str::<serde_json::Value>(dashboard).unwrap();
    for used in [dashboard, include_str!("../../docs/monitoring/alerts.yml")].map(names_in) {
        assert!(
            used.len() > 3 && used.is_subset(&served),
            "{:?}",
            used.difference(&served)
        );
    }
    assert!(page.contains(r#"mqstore_put_seconds_bucket{le="0.1"}"#));
}

#[test]
fn the_manual_lists_every_setting_of_the_broker() {
    let page = include_str!("../../docs/settings.md");
    let table = include_str!("../../src/broker/config/by_name.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("    (\""));
    let names: Vec<_> = table.map(|line| line.split('"').next().unwrap()).collect();
    assert!(names.len() > 40);
    assert_eq!(
        names.into_iter().find(|name| !page.contains(&format!("`{name}`"))),
        None
    );
}

#[test]
fn a_replica_serves_what_its_master_has_acknowledged_and_takes_nothing_itself() {
    let dirs = [scratch(), scratch()];
    let master = Server::start(dirs[0].path(), "--set brokerRole=SYNC_MASTER");
    let mut client = master.client();
    client.send("t", "", "m").fails(14, "minInSyncReplicas");
    let follow = format!(
        "--set brokerRole=SLAVE --set brokerId=1 --set haMasterAddress={}",
        master.facts["ha_listen"].as_str().unwrap()
    );
    let replica = Server::start(dirs[1].path(), &follow);
    wait_until("it is in sync", || master.metric("in_sync_replicas") == 1.0);
    client.send("t", "", "m").ok();
    drop(master);
    assert_eq!(replica.client().pull("t", 0).bodies(), ["m"]);
    replica.client().pull("t", 2).fails(14, "not the master");
    replica.client().send("t", "", "m").fails(14, "not the master");
    for (settings, words) in [
        ("brokerRole=SLAVE", "haMasterAddress"),
        ("brokerId=1", "brokerId=0"),
        ("enableControllerMode=true", "controllerAddr"),
    ] {
        run(dirs[0].path(), &format!("serve --set {settings}")).fails(2, &[words]);
    }
}
