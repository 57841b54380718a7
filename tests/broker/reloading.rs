//! SIGHUP, the log, the probes, and the notice to systemd.

use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use crate::command::run;
use crate::commands::bury;
use crate::server::{ANY_PORTS, Server};
use crate::support::{PATIENCE, scratch, wait_until};

impl Server {
    /// Sends SIGHUP, and returns what the broker logs up to the end of the reload.
    pub fn reload(&self) -> String {
        let known = self.errors().len();
        self.signal(libc::SIGHUP);
        let has_ended = |news: &str| news.contains("reloaded the keys") || news.contains("the reload has failed");
        wait_until("the reload has ended", || has_ended(&self.errors()[known..]));
        self.errors().split_off(known)
    }
}

#[test]
fn sighup_takes_new_keys_and_settings_and_a_bad_file_changes_nothing() {
    let dir = scratch();
    let write = |name: &str, text: &str| std::fs::write(dir.path().join(name), text).unwrap();
    write("keys", "app old");
    write("broker.conf", "autoCreateTopicEnable=true");
    let server = Server::start(dir.path(), "--access-keys keys -c broker.conf --topic t:1");
    let mut client = server.client();
    let mut accepted = || {
        ["old", "new"].map(|secret| {
            client.key = Some(("app", secret));
            client.send("t", "", "m").code() == 0
        })
    };
    write("keys", "app new\napp old second");
    server.reload();
    assert_eq!(accepted(), [true, true]);
    write("keys", "app new\nhalf-a-line");
    assert!(server.reload().contains("keys line 2"));
    assert_eq!(accepted(), [true, true]);
    write("keys", "app new");
    server.reload();
    assert_eq!(accepted(), [false, true]);

    let value_of = |key: &str| run(dir.path(), &format!("config store get {key} --json")).column("value")[0].take();
    run(dir.path(), "config store set maxAutoCreated=7 traceOn=false").ok();
    write(
        "broker.conf",
        "autoCreateTopicEnable=false\nfileReservedTime=100\nmaxAutoCreated=9\nbrokerName=other",
    );
    assert!(server.reload().contains("brokerName has changed, but"));
    let keys = [
        "autoCreateTopicEnable",
        "fileReservedTime",
        "maxAutoCreated",
        "traceOn",
        "brokerName",
    ];
    assert_eq!(keys.map(value_of), ["false", "100", "9", "false", "broker-a"]);
    write("broker.conf", "autoCreateTopicEnable=true\nfileReservedTime=long");
    assert!(server.reload().contains("fileReservedTime"));
    assert_eq!(value_of("autoCreateTopicEnable"), "false");

    write("broker.conf", "");
    run(dir.path(), "acl store deny app Topic:t Pub").ok();
    write("store/mqstore.private/acl.json", "{\"users\": \"hidden\"}");
    let said = server.reload();
    assert!(said.contains("acl.json") && !said.contains("hidden"), "{said}");
    assert_eq!(accepted(), [false, false]);
    write("store/mqstore.private/acl.json", "{\"users\": {}, \"rules\": {}}");
    server.reload();
    assert_eq!(accepted(), [false, true]);
}

#[test]
fn the_log_has_each_kind_of_event_and_no_flood() {
    let dir = scratch();
    std::fs::write(dir.path().join("keys"), "ops s3cret admin").unwrap();
    let mut server = Server::start(dir.path(), "--access-keys keys --log-format json");
    let mut client = server.client();
    for _ in 0..300 {
        client.key = Some(("s3cret", "ops"));
        client.send("t", "", "m").fails(16, "unknown");
        client.ask(513, json!({})).fails(3, "static");
    }
    client.key = Some(("ops", "s3cret"));
    let sent = client.send("t", "UNIQ_KEY=forged\nline", "m").ok();
    bury(&mut client, "g", sent.log_offset());
    client.delete_topic("t");
    run(dir.path(), "config store set traceOn=false").ok();
    server.signal(libc::SIGTERM);
    server.process.wait().unwrap();

    let text = server.errors();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["time"].as_str().unwrap().ends_with('Z')));
    let count = |level: &str, words: &str| {
        let is_such = |line: &&Value| line["level"] == level && line["message"].as_str().unwrap().contains(words);
        lines.iter().filter(is_such).count()
    };
    for (level, words) in [
        ("info", "has started"),
        ("info", "is the master"),
        ("warning", "request 513: mqstore does not serve static topics"),
        (
            "warning",
            "forged\\nline of topic \"t\" has become a dead letter of group \"g\"",
        ),
        ("info", "key \"ops\" at 127.0.0.1"),
        ("info", "deleted topic \"t\""),
        ("info", "the store's owner set traceOn to false"),
        ("info", "stopping, after SIGTERM"),
        ("info", "stopped"),
    ] {
        assert_eq!(count(level, words), 1, "{words} in {text}");
    }
    assert!(
        (10..=30).contains(&count("warning", "failed to sign in")) && !text.contains("s3cret"),
        "{text}"
    );
}

#[test]
fn a_master_without_its_replica_is_healthy_but_not_ready() {
    let dir = scratch();
    let statuses = |server: &Server| ["/healthz", "/readyz"].map(|path| server.http_get(path)[9..12].to_owned());
    let server = Server::start(dir.path(), "");
    assert_eq!(statuses(&server), ["200", "200"]);
    server.stop();
    let server = Server::start(dir.path(), "--set brokerRole=SYNC_MASTER");
    assert_eq!(statuses(&server), ["200", "503"]);
    assert!(server.http_get("/readyz").ends_with("too_few_in_sync\n"));
}

#[test]
fn systemd_hears_when_the_broker_is_ready_and_when_it_stops() {
    let dir = scratch();
    let path = dir.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut bytes = [0; 64];
        let len = systemd.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..len]).trim().to_owned()
    };
    let mut command = Server::command(dir.path(), ANY_PORTS);
    command.env("NOTIFY_SOCKET", &path);
    let server = Server::of(command);
    assert_eq!(hear(), "READY=1");
    server.stop();
    assert_eq!(hear(), "STOPPING=1");
}
