//! The commands that work on a running broker: through its directory, and from afar.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::client::{Client, pull_fields};
use crate::command::{command, feed, run};
use crate::grpc::client::{bodies, normal, receive_request};
use crate::server::Server;
use crate::support::{scratch, wait_until};

const CONSUMER_SEND_MSG_BACK: i64 = 36;

/// Has `group` give up the message at `log_offset` at once.
pub fn bury(client: &mut Client, group: &str, log_offset: u64) {
    let fields = json!({"group": group, "offset": log_offset, "delayLevel": -1});
    client.ask(CONSUMER_SEND_MSG_BACK, fields).ok();
}

/// What a series of commands prints and how each ends. `PLACE` stands for `place`.
fn transcript(dir: &Path, place: &str) -> String {
    let once = r#"{"topic": "t", "body": "once", "dedup_id": "7", "keys": ["k"]}"#;
    let mut transcript = String::new();
    for (args, input) in [
        ("topic PLACE set t --queues 2 --retention 6h", ""),
        ("topic PLACE set prices --compact --json", ""),
        ("put PLACE --topic prices --key tea --atomic 2", "3.10\n3.20\n3.30"),
        ("put PLACE --input jsonl", &format!("{once}\n{once}\nrubbish")),
        ("put PLACE --topic t --queue 1 --compress zstd", "a\nb"),
        ("offset PLACE set --group g --topic t --earliest", ""),
        ("offset PLACE set --group g --topic t --queue 1 --offset 1 --json", ""),
        ("offset PLACE set --group g --topic missing --latest", ""),
        ("offset PLACE list --group g", ""),
        ("compact PLACE", ""),
        ("group PLACE pause g", ""),
        ("group PLACE pause nobody", ""),
        ("dlq PLACE list --group g", ""),
        ("topic PLACE purge t", ""),
        ("topic PLACE list", ""),
        ("offset PLACE delete --group g", ""),
        ("offset PLACE delete --group g", ""),
        ("topic PLACE delete prices --json", ""),
        ("topic PLACE delete prices", ""),
        ("clean PLACE --apply", ""),
    ] {
        let ran = feed(command(dir, &args.replace("PLACE", place)), input);
        transcript += &format!("$ {args}\n{}exit {}\n", ran.out, ran.code);
    }
    transcript
}

#[test]
fn the_commands_print_the_same_offline_through_the_directory_and_from_afar() {
    let dirs = [scratch(), scratch(), scratch()];
    let [stopped, near, far] = dirs.each_ref().map(|dir| dir.path());
    Server::start(stopped, "").stop();
    let offline = transcript(stopped, "store");
    assert_eq!(offline.matches("exit 0").count(), 15, "{offline}");

    let _server = Server::start(near, "");
    assert_eq!(transcript(near, "store"), offline);

    std::fs::write(far.join("keys"), "ops s3cret admin").unwrap();
    let server = Server::start(far, "--access-keys keys --set tls.server.mode=enforcing");
    let place = format!("--broker {} --set useTLS=true", server.address());
    assert_eq!(transcript(far, &format!("{place} --access-keys keys")), offline);
    run(far, &format!("topic {place} list")).fails(1, &["signed", "--access-keys"]);
    run(far, &format!("topic store {place} list")).fails(2, &["either"]);
}

#[test]
fn only_the_owner_reaches_the_socket_however_long_its_path_and_a_kill_leaves_no_obstacle() {
    let scratch = scratch();
    let dir = scratch.path().join("long".repeat(50));
    std::fs::create_dir(&dir).unwrap();
    let store = dir.join("store").display().to_string();
    let server = Server::start(&dir, &store);
    run(&dir, &format!("config {store} get brokerName")).ok();
    let private_dir = std::fs::metadata(dir.join("store/mqstore.private")).unwrap();
    assert_eq!(private_dir.permissions().mode() & 0o777, 0o700);
    drop(server);

    run(&dir, "config store get").fails(1, &["needs a running broker"]);
    run(&dir, "topic store set t").ok();
    let server = Server::start(&dir, &store);
    run(&dir, "topic store delete t").ok();
    server.stop();
    assert!(!dir.join("store/mqstore.private/broker.sock").exists());
}

#[test]
fn a_cleaning_on_request_keeps_what_waits_and_a_new_retention_lasts_through_a_restart() {
    let dir = scratch();
    let small_files = "--set mappedFileSizeCommitLog=65536 --set deleteCommitLogFilesInterval=0";
    let server = Server::start(dir.path(), small_files);
    let mut client = server.client();
    for _ in 0..20 {
        client.send("t", "", &"x".repeat(10_000)).ok();
    }
    client.send("t", "TIMER_DELAY_SEC=9000", "later").ok();
    let plan = run(dir.path(), "clean store --older-than 0s --json")
        .ok()
        .json()
        .remove(0);
    assert_eq!(client.pull("t", 0).records().len(), 20, "{plan}");
    wait_until("the old files are gone", || {
        run(dir.path(), "clean store --older-than 0s --apply").ok();
        client.pull("t", 0).code() == 21
    });
    assert_eq!(
        run(dir.path(), "scheduled store list --json").column("body_start"),
        json!(["later"])
    );

    run(dir.path(), "config store set fileReservedTime=90m brokerName=b").fails(2, &["brokerName cannot be changed"]);
    run(dir.path(), "config store set fileReservedTime=soon").fails(2, &["fileReservedTime"]);
    run(dir.path(), "config store set fileReservedTime=90m").ok();
    drop(server);
    let server = Server::start(dir.path(), small_files);
    assert_eq!(server.facts["retention"], "1h 30m");
    let mut client = server.client();
    client.send("t", "", "short-lived").ok();
    run(dir.path(), "config store set fileReservedTime=1s").ok();
    wait_until("it has expired", || {
        run(dir.path(), "clean store --apply").ok();
        run(dir.path(), "get store --topic t --bodies").out.is_empty()
    });
}

#[test]
fn a_resent_dead_letter_goes_once_to_its_own_group() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut client = server.client();
    for id in ["A", "B", "C"] {
        let sent = client.send("t", &format!("UNIQ_KEY={id}"), id).ok();
        bury(&mut client, "g", sent.log_offset());
    }
    let listed = |dir: &Path| run(dir, "dlq store list --group g --json").ok().column("msg_id");
    assert_eq!(listed(dir.path()), json!(["A", "B", "C"]));
    run(dir.path(), "dlq store resend --group g --id B").ok();
    run(dir.path(), "dlq store resend --group g --id B").fails(1, &["resent already"]);
    run(dir.path(), "dlq store resend --group typo").fails(1, &["no group"]);
    drop(server);
    assert_eq!(listed(dir.path()), json!(["A", "C"]));

    let server = Server::start(dir.path(), "");
    assert_eq!(
        run(dir.path(), "dlq store resend --group g --json").column("resent"),
        json!([2])
    );
    let mut client = server.client();
    let retries = client.await_messages("%RETRY%g", 3);
    assert_eq!(Vec::from_iter(retries.iter().map(|retry| &retry.body)), ["B", "A", "C"]);
    assert!(
        retries
            .iter()
            .all(|retry| retry.reconsume_times == 0 && retry.properties["RETRY_TOPIC"] == "t")
    );
    assert_eq!(client.queue_end("t"), 3);

    bury(&mut client, "g", retries[0].log_offset);
    assert_eq!(listed(dir.path()), json!(["B"]));
    assert_eq!(
        run(dir.path(), "dlq store purge --group g --json").column("purged"),
        json!([1])
    );
    assert_eq!(listed(dir.path()), json!([]));
}

#[test]
fn a_group_that_receives_gets_its_resent_dead_letters_in_flight() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let client = server.grpc();
    for body in ["one", "two"] {
        client.send(normal("t", body)).ok();
    }
    for job in client.take(&receive_request("g", "t"), 2) {
        client.bury("g", "t", &job.handle).ok();
    }
    run(dir.path(), "dlq store resend --group g").ok();
    drop(server);

    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    let jobs = client.take(&receive_request("g", "t"), 2);
    let delivered = Vec::from_iter(jobs.iter().map(|job| (job.body.as_str(), job.attempt)));
    assert_eq!(delivered, [("one", 1), ("two", 1)]);
    for job in jobs {
        client.ack("g", "t", &job.handle).ok();
    }
    assert!(client.receive(&receive_request("g", "t")).is_empty());
    let group = run(dir.path(), "group store show g --json").ok().json().remove(0);
    assert_eq!([&group["lag"], &group["dead_letters"]], [0, 0]);
}

#[test]
fn a_letter_of_a_deleted_topic_holds_up_no_other_and_a_reset_one_can_be_resent_again() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic gone:1 --topic t:1");
    let client = server.grpc();
    for topic in ["t", "gone"] {
        client.send(normal(topic, topic)).ok();
        let job = client.take(&receive_request("g", topic), 1).remove(0);
        client.bury("g", topic, &job.handle).ok();
    }
    run(dir.path(), "topic store delete gone").ok();
    run(dir.path(), "dlq store resend --group g").fails(1, &["1 resent, and 1 left", "deleted"]);
    run(dir.path(), "offset store set --group g --topic t --latest").ok();
    assert!(client.receive(&receive_request("g", "t")).is_empty());
    run(dir.path(), "dlq store resend --group g --again").fails(1, &["1 resent, and 1 left"]);
    assert_eq!(bodies(&client.take(&receive_request("g", "t"), 1)), ["t"]);
}

#[test]
fn cancelling_one_groups_retry_leaves_those_of_the_others() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut client = server.client();
    let offset = client.send("t", "UNIQ_KEY=X", "m").ok().log_offset();
    for group in ["first", "second"] {
        client
            .ask(
                CONSUMER_SEND_MSG_BACK,
                json!({"group": group, "offset": offset, "delayLevel": 18}),
            )
            .ok();
    }
    run(dir.path(), "scheduled store cancel --id X").fails(1, &["no message with this id waits"]);
    run(dir.path(), "scheduled store cancel --id X --group first").ok();
    let waiting = run(dir.path(), "scheduled store list --json").ok();
    assert_eq!(waiting.column("retry_of_group"), json!(["second"]));
}

#[test]
fn a_list_reads_the_files_of_a_broker_that_does_not_answer() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    run(dir.path(), "clean store --apply --set fileReservedTime=1000").fails(2, &["its own settings"]);
    run(dir.path(), "topic store set t").ok();
    server.signal(libc::SIGSTOP);
    let listed = run(dir.path(), "topic store list --json");
    server.signal(libc::SIGCONT);
    assert!(listed.ok().json().iter().any(|row| row["topic"] == "t"));
}

#[test]
fn a_cancelled_message_never_comes_and_those_around_it_do() {
    let dir = scratch();
    let levels = "-c levels.conf";
    std::fs::write(dir.path().join("levels.conf"), "messageDelayLevel=4s").unwrap();
    let server = Server::start(dir.path(), &format!("--topic t:1 {levels}"));
    let mut client = server.client();
    for (properties, body) in [
        ("DELAY=1", "before"),
        ("DELAY=1;UNIQ_KEY=X", "cancelled in a level"),
        ("DELAY=1", "after"),
        ("TIMER_DELAY_SEC=4;UNIQ_KEY=X", "cancelled timer"),
        ("TIMER_DELAY_SEC=4", "cancelled without a key"),
        ("TIMER_DELAY_SEC=4", "last"),
    ] {
        client.send("t", properties, body).ok();
    }
    let waiting = run(dir.path(), "scheduled store list --topic t --json").ok().json();
    let keyless = waiting
        .iter()
        .find(|row| row["body_start"] == "cancelled without a key");
    let keyless_id = keyless.unwrap()["msg_id"].as_str().unwrap();
    run(dir.path(), &format!("scheduled store cancel --id {keyless_id}")).ok();
    assert_eq!(
        run(dir.path(), "scheduled store cancel --id X --json").column("cancelled"),
        json!([2])
    );
    run(dir.path(), "scheduled store cancel --id X").fails(1, &["no message with this id waits"]);
    drop(server);

    let server = Server::start(dir.path(), levels);
    let mut delivered = server.client().await_bodies("t", 3);
    delivered.sort();
    assert_eq!(delivered, ["after", "before", "last"]);
    assert_eq!(
        run(dir.path(), "scheduled store list --json").ok().json(),
        [] as [Value; 0]
    );
}

#[test]
fn a_groups_report_says_what_holds_it_up_and_a_pause_stops_it() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let [mut first, mut second] = [server.client(), server.client()];
    first.send("t", "", "m").ok();
    run(dir.path(), "offset store set --group g --topic t --earliest").ok();
    let show = || run(dir.path(), "group store show g").ok().out;
    assert!(show().contains("No client of the group is connected"), "{}", show());

    first.join("one", "g", "t", "eu");
    second.join("two\u{1b}[2J", "g", "t", "us");
    assert!(
        show().contains("subscribe differently") && show().contains("t: eu"),
        "{}",
        show()
    );
    run(dir.path(), "group store pause g").ok();
    first.ask(11, pull_fields("g", "t", 0, 0)).fails(16, "consumeEnable");
    let listed = run(dir.path(), "group store list --json").ok().json().remove(0);
    assert_eq!(
        [&listed["paused"], &listed["members"], &listed["lag"]],
        [&json!(true), &json!(2), &json!(1)]
    );
    run(dir.path(), "group store resume g").ok();
    assert_ne!(first.ask(11, pull_fields("g", "t", 0, 0)).code(), 16);
}

#[test]
fn a_replica_shows_its_state_and_refuses_every_change() {
    let cluster = crate::cluster::Cluster::new("--topic t:1");
    let pair = cluster.start_pair();
    let mut client = pair.master.client();
    let sent = client.send("t", "", "m").ok();
    bury(&mut client, "g", sent.log_offset());
    let on_replica = |args: &str| feed(command(cluster.dir(2), args), "m");
    wait_until("the replica has the letter", || {
        on_replica("dlq store list --group g --json").json().len() == 1
    });
    for args in [
        "topic store set t --queues 9",
        "topic store purge t",
        "topic store delete t",
        "put store --topic t",
        "offset store set --group g --topic t --latest",
        "dlq store resend --group g",
        "dlq store purge --group g",
        "scheduled store cancel --id X",
    ] {
        on_replica(args).fails(1, &["not the master"]);
    }
    run(cluster.dir(1), "dlq store resend --group g").ok();
    wait_until("the replica knows of the resend", || {
        on_replica("dlq store list --group g --json").json().is_empty()
    });
}
