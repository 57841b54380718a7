//! The console in headless Chromium. The screenshots of every page are left in `target/tmp/console`.

use std::path::Path;

use serde_json::json;

use crate::client::Client;
use crate::jvm;
use crate::network::Host;
use crate::sdks::{node_modules, source};
use crate::servers::{Kind, Server, wait_until};

const UPDATE_CONSUMER_OFFSET: i64 = 15;
const QUERY_CONSUMER_OFFSET: i64 = 14;
const CONSUMER_SEND_MSG_BACK: i64 = 36;

#[test]
#[ignore = "needs Chromium, Node and root"]
fn an_operator_does_the_consoles_jobs_in_a_browser() {
    let node_modules = node_modules();
    let host = Host::alone();
    std::fs::write(host.path("keys"), "ops ops-secret admin").unwrap();
    let flags = ["--access-keys", "keys", "--console", "8080"];
    let _broker = Server::broker(Kind::Ours, &host, "store", "messageDelayLevel=1s", &flags).ready();
    let mut client = Client::over(host.connect(10911).unwrap());
    client.key = Some(("ops", "ops-secret"));

    let send_back = |client: &mut Client, offset: u64, level: i32| {
        let fields = json!({"group": "billing", "offset": offset, "delayLevel": level});
        client.ask(CONSUMER_SEND_MSG_BACK, fields).ok();
    };
    let poisoned = client
        .send("orders", "KEYS=order-7;TAGS=eu;UNIQ_KEY=ORDER7", "poison")
        .ok();
    send_back(&mut client, poisoned.log_offset(), 1);
    let retry = client.await_messages("%RETRY%billing", 1).remove(0);
    send_back(&mut client, retry.log_offset, -1);
    for number in 0..40 {
        let sent = client.send("orders", "", &format!("order {number}")).ok();
        if number < 2 {
            send_back(&mut client, sent.log_offset(), -1);
        }
    }
    client.send("orders", "TIMER_DELAY_SEC=9000", "a reminder").ok();
    client.join("billing-1", "billing", "orders", "eu || us");
    let queue = json!({"consumerGroup": "billing", "topic": "orders", "queueId": 0, "commitOffset": 3});
    client.ask(UPDATE_CONSUMER_OFFSET, queue.clone()).ok();

    let screenshots = Path::new(env!("CARGO_TARGET_TMPDIR")).join("console");
    let mut browser = host.command("node");
    browser
        .arg(source("node/console.js"))
        .arg("http://127.0.0.1:8080/")
        .arg(screenshots);
    jvm::run(browser.env("NODE_PATH", node_modules).env("HOME", host.path(".")));

    assert_eq!(client.await_messages("%RETRY%billing", 2)[1].body, "poison");
    wait_until("the reset shows", || {
        client.ask(QUERY_CONSUMER_OFFSET, queue.clone()).number("offset") == 41
    });
}
