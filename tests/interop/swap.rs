//! Putting our broker in the place of Apache's, with the file and the store that Apache's has written.

use serde_json::{Value, json};

use crate::client::Client;
use crate::network::Host;
use crate::servers::{Kind, Server, wait_until};

fn mqstore(host: &Host, arguments: &str) -> (i32, Value) {
    let mut command = host.command(env!("CARGO_BIN_EXE_mqstore"));
    let output = command.args(arguments.split(' ')).arg("--json").output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).expect(&errors),
    )
}

#[test]
#[ignore = "needs a JVM and root"]
fn check_finds_what_would_break_and_the_file_that_apache_rewrites_is_known_and_starts() {
    let host = Host::alone();
    let apaches = Server::broker(Kind::Apaches, &host, "store", "mappedFileSizeCommitLog=8388608", &[]).ready();
    let mut client = Client::over(host.connect(10911).unwrap());
    client.send("gone", "KEYS=k", "deleted").ok();
    client.send("orders", "", "kept").ok();
    client.send("orders", "TIMER_DELAY_SEC=9000", "later").ok();
    wait_until("the message is in its queue", || {
        client.ask(30, json!({"topic": "gone", "queueId": 0})).number("offset") == 1
    });
    client.ask(215, json!({"topic": "gone"})).ok();
    let pop = json!({"topic": "orders", "consumerGroup": "poppers", "mode": "POP", "popShareQueueNum": 0});
    client.ask_with(401, json!({}), pop.to_string()).ok();
    let consumer = |group: &str, expression: &str| {
        let subscription =
            json!({"topic": "orders", "subString": expression, "expressionType": "SQL92", "subVersion": 1});
        json!({
            "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
            "subscriptionDataSet": [subscription],
        })
    };
    // Apache's broker has no limit on an expression's depth.
    let too_deep = format!("{}a > 1{}", "(".repeat(65), ")".repeat(65));
    let consumers = [consumer("pickers", "a > 1"), consumer("nesters", &too_deep)];
    client
        .ask_with(
            34,
            json!({}),
            json!({"clientID": "c", "consumerDataSet": consumers}).to_string(),
        )
        .ok();
    client.ask_with(25, json!({}), "slaveReadEnable=true").ok();
    apaches.stop();
    let conf = std::fs::read_to_string(host.path("store.conf")).unwrap();
    assert!(conf.lines().count() > 450);

    let (code, report) = mqstore(&host, "check store -c store.conf");
    let about = |verdict: &str, words: &str| {
        let findings = report["findings"].as_array().unwrap().iter();
        findings
            .filter(|finding| finding["verdict"] == verdict && finding.to_string().contains(words))
            .count()
    };
    assert_eq!((code, about("breaks", "")), (1, 1), "{report:#}");
    assert_eq!(
        (about("breaks", "nesters"), about("breaks", "pickers")),
        (1, 0),
        "{report:#}"
    );
    assert_eq!(
        (about("differs", "slaveReadEnable"), about("differs", "unknown key")),
        (1, 0),
        "{report:#}"
    );
    assert_eq!(about("works", "timed messages wait"), 1, "{report:#}");

    let (code, verification) = mqstore(&host, "verify store -c store.conf");
    assert_eq!(
        (code, &verification["deleted_topics"]),
        (0, &json!(["gone"])),
        "{verification:#}"
    );

    let ours = Server::broker(Kind::Ours, &host, "store", &conf, &[]).ready();
    let mut client = Client::over(host.connect(10911).unwrap());
    assert_eq!(client.pull("orders", 0).bodies(), ["kept"]);
    let modes = client.ask(402, json!({})).ok().json();
    assert_eq!(modes["messageRequestModeMap"]["orders"]["poppers"], pop);
    assert!(ours.output().matches("warning").count() < 12, "{}", ours.output());
}
