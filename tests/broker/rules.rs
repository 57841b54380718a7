//! Access rules for each topic and group, on every way into the broker.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mqstore::broker::operations;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Client, pull_fields, send_fields, with};
use crate::command::{command, feed, run};
use crate::commands::bury;
use crate::grpc::client::{normal, receive_request};
use crate::grpc::proto::{Proto, period, proto, resource};
use crate::popping::pop_fields;
use crate::server::Server;
use crate::support::{scratch, wait_until};

const NO_PERMISSION: i64 = 16;
const NOT_SUPPORTED: i64 = 3;
const MQSTORE_OPERATION: i64 = 7700;

type Key = (&'static str, &'static str);
const ADMIN: Key = ("ops", "ops-secret");
const APP: Key = ("app", "app-secret");

/// A broker with the keys [`ADMIN`] and [`APP`], and a topic and a group that are both called `secret`.
fn start(args: &str) -> (TempDir, Server) {
    let dir = scratch();
    std::fs::write(dir.path().join("keys"), "ops ops-secret admin\napp app-secret\n").unwrap();
    let server = Server::start(
        dir.path(),
        &format!("--access-keys keys --topic secret:1 --topic open:1 {args}"),
    );
    run(dir.path(), "offset store set --group secret --topic secret --earliest").ok();
    (dir, server)
}

fn signed(server: &Server, key: Key) -> Client {
    let mut client = server.client();
    client.key = Some(key);
    client
}

fn acl(dir: &Path, args: &str) {
    run(dir, &format!("acl store {args}")).ok();
}

/// Every request is well formed, and about the topic, the group or the message that is `secret`.
#[test]
fn a_key_without_rights_is_refused_every_request_but_those_that_tell_nothing() {
    let (dir, server) = start("--set authorizationEnabled=true");
    let mut admin = signed(&server, ADMIN);
    let half = admin.send("secret", "TRAN_MSG=true;PGROUP=secret;UNIQ_KEY=H", "m").ok();
    let timer = admin.send("secret", "TIMER_DELAY_SEC=999;UNIQ_KEY=T", "m").ok();
    let mut fields = with(
        pull_fields("secret", "secret", 0, 0),
        send_fields("secret", "REPLY_TO_CLIENT=c"),
    );
    fields = with(fields, pop_fields("secret", "secret", 0));
    fields = with(
        fields,
        json!({
            "queueId": 0, "offset": 0, "group": "secret", "producerGroup": "secret", "clientID": "c", "delayLevel": 0,
            "defaultTopic": "TBW102", "defaultTopicQueueNums": 4, "bornTimestamp": 1, "flag": 0, "properties": "REPLY_TO_CLIENT\u{1}c",
            "commitLogOffset": half.log_offset(), "tranStateTableOffset": 0, "commitOrRollback": 8, "timestamp": 0,
            "recallHandle": timer.text("recallHandle"), "extraInfo": "0 1 1 0 0 broker-a 0 0", "operation": "Compact",
        }),
    );
    let body = json!({
        "clientID": "c", "clientId": "c", "consumerGroup": "secret", "topic": "secret",
        "consumerDataSet": [{"groupName": "secret"}],
        "acks": [{"c": "secret", "t": "secret", "q": 0, "so": 0, "pt": 1, "b": "AQ=="}],
        "subscriptionData": {"topic": "secret", "subString": "*"},
    });
    // A batch has its own form of body.
    let batch = [&[0; 19][..], &[1, b'm', 0, 0]].concat();

    let mut app = signed(&server, APP);
    let mut not_refused = BTreeSet::new();
    let mut refused_count = 0;
    for code in (0..8000).chain(200_000..200_200) {
        let body = if code == 320 {
            batch.clone()
        } else {
            body.to_string().into_bytes()
        };
        match app.ask_with(code, fields.clone(), body).code() {
            NOT_SUPPORTED => {}
            NO_PERMISSION => refused_count += 1,
            _ => _ = not_refused.insert(code),
        }
    }
    // The check of a filter's syntax, a route, the broker's name and address, and the Controller's hint.
    assert_eq!(not_refused, BTreeSet::from([46, 105, 106, 304, 1008]));
    assert!(refused_count > 80, "{refused_count}");
    assert_eq!(run(dir.path(), "get store --topic secret --bodies").ok().out, "");
}

#[test]
fn a_key_without_rights_is_refused_every_grpc_call_that_is_about_something() {
    let (_dir, server) = start("--set authorizationEnabled=true");
    let mut client = server.grpc();
    client.key = Some(ADMIN);
    client.send(normal("secret", "m")).ok();
    let handle = client.take(&receive_request("secret", "secret"), 1).remove(0).handle;
    let half = crate::grpc::client::message("secret", "m", Proto::default().with_number(6, 4));
    let transaction_id = client.send(half).ok().at(2).text(3);
    let timer = signed(&server, ADMIN).send("secret", "TIMER_DELAY_SEC=999;UNIQ_KEY=T", "m");

    client.key = Some(APP);
    let one = proto(1, resource("secret"));
    let both = one.clone().with(2, resource("secret"));
    let calls = [
        ("QueryRoute", one.clone()),
        ("QueryAssignment", both.clone()),
        ("Telemetry", proto(2, proto(6, &one))),
        ("SendMessage", proto(1, normal("secret", "m"))),
        ("EndTransaction", one.clone().with(3, transaction_id).with_number(4, 1)),
        ("RecallMessage", one.clone().with(2, timer.text("recallHandle"))),
        ("ReceiveMessage", receive_request("secret", "secret")),
        ("AckMessage", both.clone().with(3, proto(2, &handle))),
        (
            "ChangeInvisibleDuration",
            both.clone().with(3, &handle).with(4, period(Default::default())),
        ),
        ("ForwardMessageToDeadLetterQueue", both.with(3, &handle)),
    ];
    for (method, request) in &calls {
        assert_eq!(client.call(method, request).code(), 40300, "{method}");
    }
    let source = include_str!("../../src/broker/grpc/calls/mod.rs");
    let served = source
        .lines()
        .filter_map(|line| Some(line.trim().strip_prefix('"')?.split_once("\" => Self::")?.0));
    let unchecked = Vec::from_iter(served.filter(|method| !calls.iter().any(|(name, _)| name == method)));
    // The first two are only about their caller, and the third is refused to everyone.
    assert_eq!(
        unchecked,
        ["Heartbeat", "NotifyClientTermination", "SyncLiteSubscription"]
    );
}

#[test]
fn a_key_without_rights_is_refused_every_operation_or_is_shown_nothing() {
    let (_dir, server) = start("--set authorizationEnabled=true");
    signed(&server, ADMIN).send("secret", "TIMER_DELAY_SEC=999", "m").ok();
    let arguments = json!({
        "name": "secret", "group": "secret", "topic": "secret", "target": {"Time": 0}, "applies": false, "text": "",
        "is_paused": true, "max_rows": 9, "id": "X", "settings": [], "users": [], "rules": [], "policy": "Custom",
        "change": {"keeps_old_secret": false},
    });
    let mut app = signed(&server, APP);
    for name in operations::NAMES {
        let arguments = match *name {
            "Put" => json!({"One": {"topic": "secret"}}),
            _ => arguments.clone(),
        };
        let reply = app.ask_with(MQSTORE_OPERATION, json!({"operation": name}), arguments.to_string());
        let is_empty_list =
            name.starts_with("List") && reply.code() == 0 && !reply.json().to_string().contains("secret");
        assert!(reply.code() == NO_PERMISSION || is_empty_list, "{name}: {reply:?}");
    }
}

#[test]
fn a_topic_that_is_denied_cannot_be_read_in_any_other_way() {
    let (dir, server) = start("--set transactionTimeOut=50 --set transactionCheckInterval=50");
    let [mut admin, mut app] = [ADMIN, APP].map(|key| signed(&server, key));
    let held = app.start(11, pull_fields("g", "secret", 0, 60_000), b"");
    wait_until("it is held", || server.metric("held_pulls") == 1.0);
    acl(dir.path(), "deny app Topic:secret All");
    let stored = admin.send("secret", "KEYS=k", "m").ok();
    app.reply(held).fails(NO_PERMISSION, "Sub on Topic:secret");

    let waiting = admin.send("secret", "DELAY=18", "m").ok();
    for offset in [stored.log_offset(), waiting.log_offset()] {
        app.ask(33, json!({"topic": "open", "offset": offset}))
            .fails(NO_PERMISSION, "Topic:secret");
        app.ask(36, json!({"group": "g", "offset": offset, "delayLevel": 0}))
            .fails(NO_PERMISSION, "Topic:secret");
    }
    app.ask(12, json!({"topic": "secret", "key": "k"}))
        .fails(NO_PERMISSION, "Topic:secret");
    bury(&mut admin, "g", stored.log_offset());
    for topic in ["SCHEDULE_TOPIC_XXXX", "TRANS_CHECK_MAX_TIME_TOPIC", "%DLQ%g"] {
        app.pull(topic, 0).fails(NO_PERMISSION, "other topics");
    }

    // The key's client claims the producer group, and is asked only about the transaction of the topic that it may use.
    admin.send("secret", "TRAN_MSG=true;PGROUP=p;UNIQ_KEY=A", "hidden").ok();
    drop(admin);
    app.send("open", "TRAN_MSG=true;PGROUP=p;UNIQ_KEY=B", "own").ok();
    for _ in 0..3 {
        assert_eq!(app.notice(39).bodies(), ["own"]);
    }
    acl(dir.path(), "remove app Topic:secret");
    assert_eq!(app.pull("secret", 0).bodies(), ["m"]);
}

#[test]
fn a_rule_that_replaces_another_names_it() {
    let (dir, _server) = start("");
    acl(dir.path(), "deny app Topic:secret All");
    let warning = run(dir.path(), "acl store deny app Topic:secret Pub").ok().err;
    assert!(
        warning.contains("replaces the rule: Deny All on Topic:secret"),
        "{warning}"
    );
}

#[test]
fn a_consumer_that_may_not_look_messages_up_can_still_fail_one() {
    let (dir, server) = start("");
    acl(dir.path(), "deny app Topic:secret Get");
    let mut app = signed(&server, APP);
    let offset = app.send("secret", "", "m").ok().log_offset();
    bury(&mut app, "g", offset);
    assert_eq!(signed(&server, ADMIN).await_bodies("%DLQ%g", 1), ["m"]);
}

#[test]
fn a_reload_without_the_file_of_rules_lifts_no_denial_and_admits_no_key() {
    let (dir, server) = start("");
    acl(dir.path(), "deny app Topic:secret All");
    std::fs::remove_file(dir.path().join("store/mqstore.private/acl.json")).unwrap();
    std::fs::write(dir.path().join("keys"), "app app-secret\nnew new-secret\n").unwrap();
    server.signal(libc::SIGHUP);
    wait_until("the reload has failed", || server.errors().contains("acl.json"));
    signed(&server, APP)
        .pull("secret", 0)
        .fails(NO_PERMISSION, "Topic:secret");
    assert_ne!(signed(&server, ("new", "new-secret")).send("open", "", "m").code(), 0);
}

#[test]
fn a_link_in_place_of_the_private_directory_is_refused() {
    let dir = scratch();
    run(
        dir.path(),
        &format!("topic store set t {}", crate::command::SMALL_FILES),
    )
    .ok();
    std::fs::create_dir(dir.path().join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", dir.path().join("store/mqstore.private")).unwrap();
    feed(
        command(dir.path(), "acl store set-user shop --secret-file /dev/stdin"),
        "some-secret",
    )
    .fails(1, &["private"]);
    assert_eq!(std::fs::read_dir(dir.path().join("elsewhere")).unwrap().count(), 0);
}

#[test]
fn the_console_needs_keys_beyond_loopback_even_where_clients_do_not() {
    let report = run(scratch().path(), "check --console 0.0.0.0:0 --allow-anonymous")
        .fails(1, &[])
        .out;
    assert!(report.contains("the console needs access keys"), "{report}");
}

#[test]
fn a_stored_user_has_only_its_rules_and_two_secrets_during_a_rotation() {
    let dir = scratch();
    let set_secret = |secret: &str, flag: &str| {
        let args = format!(
            "acl store set-user shop --secret-file /dev/stdin {flag} {}",
            crate::command::SMALL_FILES
        );
        feed(command(dir.path(), &args), format!("\u{feff}{secret}\r\n")).ok();
    };
    set_secret("first-secret", "");
    acl(dir.path(), "allow shop Topic:orders* Pub,Create");
    acl(dir.path(), "allow shop Topic:far Pub --from 10.0.0.0/8");
    let args = format!(
        "serve --json {} --set authenticationEnabled=true",
        crate::server::ANY_PORTS
    );
    let server = Server::of(command(dir.path(), &args));
    let sends = |secret, topic| signed(&server, ("shop", secret)).send(topic, "", "m").code() == 0;
    assert_eq!(
        ["orders-eu", "far", "other"].map(|topic| sends("first-secret", topic)),
        [true, false, false]
    );
    let mut shop = signed(&server, ("shop", "first-secret"));
    shop.set_topic("orders-us", 2);
    shop.ask(215, json!({"topic": "orders-us"}))
        .fails(NO_PERMISSION, "Delete on Topic:orders-us");
    shop.pull("orders-eu", 0).fails(NO_PERMISSION, "Sub on Group:readers");

    let accepted = || ["first-secret", "next-secret"].map(|secret| sends(secret, "orders"));
    set_secret("next-secret", "--keep-old-secret");
    assert_eq!(accepted(), [true, true]);
    set_secret("next-secret", "");
    assert_eq!(accepted(), [false, true]);
    acl(dir.path(), "set-user shop --disabled true");
    assert_eq!(accepted(), [false, false]);
    run(dir.path(), "acl store allow typo Topic:a Pub").fails(1, &["no user or access key"]);

    let file = std::fs::metadata(dir.path().join("store/mqstore.private/acl.json")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    let said = server.errors() + &run(dir.path(), "acl store list --json").ok().out;
    assert!(
        said.contains("wrong secret for key \"shop\"") && !said.contains("-secret"),
        "{said}"
    );
    let log = std::fs::read(dir.path().join("store/commitlog/00000000000000000000")).unwrap();
    assert!(!String::from_utf8_lossy(&log).contains("-secret"));
}

#[test]
fn mqadmins_requests_keep_users_and_rules_as_rocketmq_answers_them() {
    let (_dir, server) = start("");
    let mut admin = signed(&server, ADMIN);
    let user = json!({"username": "shop"});
    let create = |admin: &mut Client| admin.ask_with(3001, user.clone(), r#"{"password": "shop-secret"}"#);
    create(&mut admin).ok();
    create(&mut admin).fails(1, "exists already");
    let entry = json!({"resource": "Topic:open", "actions": ["Pub"], "sourceIps": [], "decision": "Allow"});
    let subject = json!({"subject": "User:shop"});
    let acl = with(
        subject.clone(),
        json!({"policies": [{"policyType": "Custom", "entries": [entry]}]}),
    );
    admin.ask_with(3006, subject.clone(), acl.to_string()).ok();
    assert_eq!(admin.ask(3009, subject.clone()).json(), acl);
    assert_eq!(admin.ask(3010, json!({"resourceFilter": "open"})).json(), json!([acl]));
    let described =
        json!({"username": "shop", "password": "shop-secret", "userType": "Normal", "userStatus": "enable"});
    assert_eq!(admin.ask(3004, user.clone()).json(), described);
    let without_password = with(described, json!({"password": null}));
    assert_eq!(admin.ask(3005, json!({})).json(), Value::from(vec![without_password]));

    let mut shop = signed(&server, ("shop", "shop-secret"));
    shop.send("open", "", "m").ok();
    admin.ask(3008, subject).ok();
    shop.send("open", "", "m").fails(NO_PERMISSION, "Pub on Topic:open");
    admin.ask(3003, user.clone()).ok();
    shop.send("open", "", "m").fails(NO_PERMISSION, "unknown");
    admin
        .ask(3003, json!({"username": "app"}))
        .fails(1, "file of access keys");
}

#[test]
fn an_imported_plain_acl_means_what_it_did() {
    let (dir, server) = start("");
    let text = "\u{feff}globalWhiteRemoteAddresses:\r\n  - 10.10.103.*\r\naccounts:\r\n  - accessKey: shop\r\n    secretKey: 01234567\r\n    \
                whiteRemoteAddress:\r\n    defaultTopicPerm: PUB|SUB\r\n    defaultGroupPerm: SUB\r\n    topicPerms:\r\n      \
                - secret=DENY\r\n      - open = SUB\r\n";
    std::fs::write(dir.path().join("plain_acl.yml"), text).unwrap();
    assert!(
        run(dir.path(), "acl store import plain_acl.yml")
            .ok()
            .err
            .contains("white lists")
    );
    let mut shop = signed(&server, ("shop", "01234567"));
    let mut rights =
        |topic| [shop.send(topic, "", "m"), shop.pull(topic, 0)].map(|reply| reply.code() != NO_PERMISSION);
    assert_eq!(
        ["secret", "open", "other"].map(&mut rights),
        [[false, false], [false, true], [true, true]]
    );

    for (text, words) in [
        ("accounts:\n  - accessKey: a\n    secretKey: [hidden]", "line 3"),
        (
            "accounts:\n  - {accessKey: a, secretKey: hidden, topicPerms: [t=READ]}",
            "READ",
        ),
        ("", "no account"),
    ] {
        std::fs::write(dir.path().join("plain_acl.yml"), text).unwrap();
        assert!(
            !run(dir.path(), "acl store import plain_acl.yml")
                .fails(1, &[words])
                .err
                .contains("hidden")
        );
    }
}
