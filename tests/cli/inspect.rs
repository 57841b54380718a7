//! `inspect`, `query`, `get --follow`, the help and the snapshots.

use std::io::{BufRead, BufReader};
use std::process::Command;

use mqstore::{Compression, Message, Store};
use serde_json::json;

use crate::command::*;
use crate::support::seams::Steered;
use crate::support::*;

#[test]
fn snapshots() {
    trycmd::TestCases::new()
        .env("COLUMNS", "100")
        .env("RUST_LOG", "warn")
        .case("tests/snapshots/*.md");
}

#[test]
fn every_example_in_the_help_runs() {
    let dir = scratch_on_disk();
    let help = run(dir.path(), "--help").ok().out;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let mut script = format!(
        "set -eo pipefail\nshopt -s expand_aliases\nalias mqstore=\"'{}' {SMALL_FILES}\"\n",
        env!("CARGO_BIN_EXE_mqstore")
    );
    for name in names {
        script += run(dir.path(), &format!("{name} --help"))
            .ok()
            .out
            .split_once("Examples:")
            .expect(name)
            .1;
        // The examples from `serve` to `config` share one broker.
        if name == "config" {
            script += "kill $! && wait\n";
        }
    }
    script += "complete -p mqstore";
    let output = Command::new("bash")
        .current_dir(dir.path())
        .args(["-xc", &script])
        .output()
        .unwrap();
    assert!(
        output.status.success() && script.lines().count() > 30,
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn every_way_of_looking_works_on_javas_stores_and_changes_nothing() {
    for java in java_stores::all() {
        let (before, elsewhere) = (contents(&java.dir), scratch());
        let run = |args: &str| run(elsewhere.path(), &args.replace("DIR", java.dir.to_str().unwrap())).ok();
        let lines = |kind: &'static str| java.expected.iter().filter(move |line| line["type"] == kind);
        let report = run("inspect DIR --json --html page.html").json().remove(0);
        let topics = report["topics"].as_array().unwrap();
        let total = |member: &str| topics.iter().map(|topic| topic[member].as_u64().unwrap()).sum::<u64>();
        assert_eq!(
            (total("messages"), total("bytes")),
            (
                lines("message").count() as u64,
                lines("message").map(|line| line["size"].as_u64().unwrap()).sum()
            )
        );
        assert!(run("inspect DIR").out.lines().count() <= 45 && elsewhere.path().join("page.html").exists());

        let last = lines("message")
            .rfind(|line| line["properties"]["KEYS"].is_string())
            .unwrap();
        let key = last["properties"]["KEYS"]
            .as_str()
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap();
        for by in [
            format!("--key {key}"),
            format!("--contains {key}"),
            format!("--id {}", last["msg_id"].as_str().unwrap()),
        ] {
            let offsets = run(&format!("query DIR --json --max 9999 {by}")).column("physical_offset");
            assert!(
                offsets.as_array().unwrap().contains(&last["physical_offset"]),
                "{} {by}",
                java.name
            );
        }

        let mut records = 0;
        for (path, bytes) in before
            .iter()
            .filter(|(path, _)| !path.starts_with("compaction") && !path.starts_with("timer"))
        {
            let in_place = run(&format!("dump DIR/{} --json", path.display())).json();
            records += in_place.iter().filter(|item| item["item"] == "record").count();
            if in_place.len() > 1 {
                std::fs::write(elsewhere.path().join("unnamed"), bytes).unwrap();
                assert!(
                    run("dump unnamed --json").column("fields")
                        == in_place
                            .iter()
                            .map(|item| item["fields"].clone())
                            .collect::<serde_json::Value>(),
                    "{path:?}"
                );
            }
        }
        assert_eq!(records, lines("message").chain(lines("unqueued")).count());
        assert!(before == contents(&java.dir), "{}", java.name);
    }
}

#[test]
fn inspect_stays_on_one_screen_and_forecasts_the_disk() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let config = on_demand(tiny())
        .log_file_size(1 << 20)
        .index_enabled(false)
        .seam(clock.clone());
    let store = Store::open(dir.path().join("s"), config).unwrap();
    // Commits before the first put stay out of the log, whose growth is then that of the messages alone.
    for number in 0..300 {
        store.commit_offset("g", &format!("topic{number:03}"), 0, 0).unwrap();
    }
    store.flush_offsets().unwrap();
    for number in 0..3000 {
        clock.set_time(NOON + i64::from(number) * 10);
        let topic = format!("topic{:03}", number % 300);
        store
            .put(&Message::new(&topic, &[b'x'; 881]).queue(number / 300))
            .unwrap();
    }
    store.close().unwrap();
    let text = run(dir.path(), "inspect s").ok().out;
    assert!(
        text.lines().count() <= 32
            && text.contains("3,000 messages in 3,000 queues of 300 topics")
            && text.contains("290 more topics"),
        "{text}"
    );
    let report = |args: &str| {
        run(dir.path(), &format!("inspect s --json {args}"))
            .ok()
            .json()
            .remove(0)
    };
    assert!((report("")["growth_bytes_per_s"].as_f64().unwrap() - 100_000.0).abs() < 200.0);
    assert_eq!(report("--set fileReservedTime=10s")["disk_full_in_s"], json!(null));
    assert_eq!(report("--set maxCommitLogBytes=13050000")["disk_full_in_s"], 100);
}

#[test]
fn names_from_the_store_stay_text_in_the_page() {
    let dir = scratch();
    run(dir.path(), &format!("topic <b>s set t {SMALL_FILES}")).ok();
    let page = || {
        (
            run(dir.path(), "inspect <b>s --html page.html").ok(),
            std::fs::read_to_string(dir.path().join("page.html")).unwrap(),
        )
            .1
    };
    assert!(page().contains("The log holds nothing"));
    std::fs::write(
        dir.path().join("<b>s/config/consumerOffset.json"),
        r#"{"offsetTable":{"\"><script>@</td><img src=x>":{0:0}}}"#,
    )
    .unwrap();
    let page = page();
    assert!(
        page.contains("&lt;script&gt;")
            && ["<script", "<img", "<b>s", "http:", "https:"]
                .iter()
                .all(|markup| !page.contains(markup)),
        "{page}"
    );
}

#[test]
fn an_order_is_found_in_a_crashed_copy_wherever_it_went() {
    let dir = scratch();
    let store = Store::open(dir.path().join("s"), untimed(tiny())).unwrap();
    for topic in [
        "orders",
        "%RETRY%billing",
        "%DLQ%billing",
        "SCHEDULE_TOPIC_XXXX",
        "RMQ_SYS_TRANS_HALF_TOPIC",
    ] {
        store
            .put(
                &Message::new(topic, "paid")
                    .key("order-7")
                    .property("REAL_TOPIC", "orders"),
            )
            .unwrap();
    }
    let spoilt = store.put(&Message::new("orders", "spoilt")).unwrap();
    store
        .put(&Message::new("orders", &"about order-7 ".repeat(99)).compress(Compression::Zstd))
        .unwrap();
    store
        .commit_offset("billing", "orders", 0, 1)
        .and_then(|()| store.commit_offset("audit", "orders", 0, 0))
        .unwrap();
    store.flush_offsets().unwrap();
    let copy = copy_of(dir.path());
    store.close().unwrap();

    let hits = run(copy.path(), "query s --key order-7 --json").ok();
    assert_eq!(
        (
            &hits.json()[0]["consumed_by"],
            &hits.json()[0]["not_consumed_by"],
            hits.json().len()
        ),
        (&json!(["billing"]), &json!(["audit"]), 5)
    );
    feed(
        command(copy.path(), &format!("put again --input jsonl {SMALL_FILES}")),
        &hits.out,
    )
    .ok();
    assert_eq!(
        run(
            copy.path(),
            "query s --key order-7 --json --set messageIndexEnable=false"
        )
        .ok()
        .out,
        hits.out
    );
    let text = run(copy.path(), "query s --contains order-7").ok().out;
    assert!(
        text.contains("↳ held for orders")
            && text.contains("not yet consumed by audit, billing")
            && text.contains("about order-7"),
        "{text}"
    );

    flip_bit(&log_place(&dir.path().join("s"), 0).0, spoilt.log_offset + 90, 0);
    assert_eq!(
        run(dir.path(), "query s --contains order-7 --json")
            .fails(1, &["stepping over"])
            .json()
            .len(),
        6
    );
}

#[test]
fn get_follows_a_writer_through_rolls_restarts_and_new_queues() {
    let dir = scratch();
    let open = || Store::open(dir.path().join("s"), tiny()).unwrap();
    let mut store = open();
    let mut follower = command(dir.path(), "get s --topic t --tag wanted --follow --bodies --max 600")
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for number in 0..600 {
        store
            .put_batch(&[Message::new("other", "x").tag("wanted"), Message::new("t", "x")])
            .unwrap();
        store
            .put(&Message::new("t", &number.to_string()).tag("wanted").queue(number / 100))
            .unwrap();
        if number % 100 == 99 {
            (number - 99..=number).for_each(|number| assert_eq!(lines.next().unwrap().unwrap(), number.to_string()));
            store = (store.close().unwrap(), open()).1;
        }
    }
    assert!(follower.wait().unwrap().success());
}

#[test]
fn the_hex_view_points_at_the_bad_byte() {
    let dir = scratch();
    put(dir.path(), "--topic t", "first\nsecond\n").ok();
    flip_bit(&log_place(&dir.path().join("s"), 0).0, 90, 5);
    let shown = run(dir.path(), "dump s/commitlog/00000000000000000000 --faults --hex")
        .fails(1, &[])
        .out;
    let expected = "  00000058  66 69 52 73 74                                   body              \"fiRst\"\n                  \
                    ^^ BAD at byte 90: the checksum fails, and would hold if this byte were 72\n";
    assert!(shown.contains(expected) && !shown.contains("second"), "{shown}");
}

/// A crashed store `s` with `m0` to `m39`, of which `m20` is torn.
fn with_torn_tail() -> tempfile::TempDir {
    let dir = scratch();
    let store = Store::open(dir.path().join("s"), untimed(tiny())).unwrap();
    let (torn, copy) = (put_numbered(&store, 0..40)[20].log_offset, copy_of(dir.path()));
    flip_bit(&log_place(&copy.path().join("s"), 0).0, torn + 89, 0);
    copy
}

#[test]
fn contains_searches_a_torn_tail_too() {
    let hits = run(with_torn_tail().path(), "query s --contains m30 --json").fails(1, &["torn tail"]);
    assert_eq!(
        (hits.column("body"), hits.column("in_torn_tail")),
        (json!(["m30"]), json!([true]))
    );
}

#[test]
fn a_follower_stays_out_of_a_tail_that_recovery_is_about_to_cut() {
    let (dir, seam) = (with_torn_tail(), Steered::new());
    let outside = Store::open_read_only(dir.path().join("s"), tiny()).unwrap();
    let mut scan = outside.scan(outside.status().written);
    seam.hold(|call| call.path.to_string_lossy().contains("saved"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            put_numbered(
                &Store::open(dir.path().join("s"), tiny().seam(seam.clone())).unwrap(),
                50..51,
            )
        });
        wait_until("recovery is under way", || seam.held() > 0);
        assert!(scan.next_record().unwrap().is_none());
        seam.release();
    });
    assert_eq!(scan.next_record().unwrap().unwrap().body(), b"m50");
}

#[test]
fn an_idle_follower_ends_with_its_pipe() {
    let dir = scratch();
    put(dir.path(), "--topic t", "only\n").ok();
    let mut follower = command(dir.path(), "get s --topic t --follow --bodies")
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(follower.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap(),
        "only"
    );
    wait_until("it has ended", || follower.try_wait().unwrap().is_some());
    assert!(follower.wait().unwrap().success());
    run(dir.path(), "inspect s --html s/lock").fails(1, &["one of the store's files"]);
}
