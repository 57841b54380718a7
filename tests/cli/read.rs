use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};

use serde_json::json;

use crate::command::*;
use crate::support::*;

fn sample() -> tempfile::TempDir {
    let dir = scratch();
    put(dir.path(), "--topic a --tag x --key k", "a0\na1\na2\n").ok();
    put(
        dir.path(),
        "--topic b --input jsonl",
        r#"{"body":"b0","keys":["k"],"properties":{"UNIQ_KEY":"C000020A14D28885529923B50000001B"}}"#,
    )
    .ok();
    put(dir.path(), "--topic a --queue 1 --tag y --key k --key other", "a3\n").ok();
    dir
}

#[test]
fn get_selects_by_queue_offset_time_tag_and_count() {
    let dir = sample();
    for (args, expected) in [
        ("", json!(["a0", "a1", "a2", "a3"])),
        ("--queue 1", json!(["a3"])),
        ("--queue 0 --from 1 --max 1", json!(["a1"])),
        ("--tag y||z", json!(["a3"])),
        ("--since 1h", json!(["a0", "a1", "a2", "a3"])),
        ("--since 2999-01-01T00:00:00+08:00", json!([])),
    ] {
        assert_eq!(
            run(dir.path(), &format!("get s --topic a --json {args}"))
                .ok()
                .column("body"),
            expected,
            "{args}"
        );
    }
    run(dir.path(), "get s --topic c").fails(1, &["no topic \"c\""]);
    run(dir.path(), "get s --topic a --since yesterday").fails(2, &["RFC 3339"]);
    let table = run(dir.path(), "get s --topic a --queue 1").ok().out;
    assert!(
        table.starts_with("TOPIC  QUEUE") && table.ends_with("y           k other       a3\n"),
        "{table}"
    );
}

#[test]
fn query_finds_by_key_in_every_topic_and_by_either_id() {
    let dir = sample();
    let bodies = |args: &str| run(dir.path(), &format!("query s --json {args}")).ok().column("body");
    assert_eq!(bodies("--key k"), json!(["a0", "a1", "a2", "b0", "a3"]));
    assert_eq!(
        (bodies("--key k --topic b"), bodies("--key k --end 1000")),
        (json!(["b0"]), json!([]))
    );
    let newest = run(dir.path(), "query s --json --key k --max 2").ok();
    assert!(newest.column("body") == json!(["b0", "a3"]) && newest.err.contains("more messages match"));
    assert_eq!(
        bodies(&format!("--id {}", newest.json()[1]["msg_id"].as_str().unwrap())),
        json!(["a3"])
    );
    assert_eq!(bodies("--id C000020A14D28885529923B50000001B"), json!(["b0"]));
}

#[test]
fn inspect_shows_the_queues() {
    let dir = sample();
    let report = &run(dir.path(), "inspect s --json").ok().json()[0];
    assert_eq!(
        (
            &report["min_physical_offset"],
            report["queues"].as_array().unwrap().len()
        ),
        (&json!(0), 3)
    );
    assert_eq!(
        report["queues"][0],
        json!({"topic": "a", "queue_id": 0, "min_offset": 0, "max_offset": 3})
    );
    assert!(
        run(dir.path(), "inspect s")
            .ok()
            .out
            .contains("5 messages in 3 queues of 2 topics")
    );
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let dir = scratch();
    put(dir.path(), "--topic t", "a line\n".repeat(3000)).ok();
    let mut child = command(dir.path(), "get s --topic t --json").spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn control_characters_are_escaped_on_a_terminal() {
    let dir = scratch();
    put(dir.path(), "--topic t --tag \u{1b}[1m", "\u{1b}[2J\u{9b}\n").ok();
    assert_eq!(
        run(dir.path(), "get s --topic t --bodies").ok().out,
        "\u{1b}[2J\u{9b}\n"
    );
    for args in ["get s --topic t", "get s --topic t --json"] {
        let (mut main, mut terminal) = (0, 0);
        let none = std::ptr::null_mut::<u8>();
        // SAFETY: the call fills both descriptors, which nothing else owns.
        let (mut screen, terminal) = unsafe {
            assert_eq!(
                libc::openpty(&mut main, &mut terminal, none.cast(), none.cast(), none.cast()),
                0
            );
            (std::fs::File::from_raw_fd(main), OwnedFd::from_raw_fd(terminal))
        };
        assert!(
            command(dir.path(), args)
                .stdout(terminal.try_clone().unwrap())
                .status()
                .unwrap()
                .success()
        );
        let mut shown = String::new();
        while !shown.contains("2J") || !shown.ends_with('\n') {
            let mut bytes = [0; 4096];
            let len = screen.read(&mut bytes).unwrap();
            shown += &String::from_utf8_lossy(&bytes[..len]);
        }
        assert!(!shown.contains(['\u{1b}', '\u{9b}']), "{shown:?}");
    }
}
