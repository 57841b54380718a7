use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::command::*;
use crate::support::*;

#[test]
fn lines_are_read_as_people_save_them() {
    let utf16: Vec<u8> = "\u{FEFF}a\r\n订单\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for input in [
        "a\n订单".as_bytes(),
        "\u{FEFF}a\r\n\r\n订单\r\n \r\n".as_bytes(),
        &utf16,
    ] {
        let dir = scratch();
        std::fs::write(dir.path().join("in.txt"), input).unwrap();
        assert_eq!(put(dir.path(), "in.txt --topic t", "").ok().out, "stored 2 messages\n");
        assert_eq!(run(dir.path(), "get s --topic t --bodies").ok().out, "a\n订单\n");
    }
}

#[test]
fn what_get_prints_copies_a_topic() {
    let dir = scratch();
    let full = json!({"topic": "t", "queue_id": 2, "body_base64": "/wA=", "tag": "eu", "keys": ["a", "b"], "properties": {"p": "v"}, "flag": 5,
        "sys_flag": 1, "born_timestamp": 17, "born_host": "[2001:db8::1]:80", "store_host": "192.0.2.1:10911", "reconsume_times": 3});
    let stored = put(
        dir.path(),
        "--input jsonl --json",
        format!("{}\n{full}\n", json!({"topic": "t", "body": "two\nlines"})),
    )
    .ok();
    let printed = run(dir.path(), "get s --topic t --json").ok();
    for member in [
        "topic",
        "queue_id",
        "queue_offset",
        "physical_offset",
        "size",
        "store_timestamp",
        "msg_id",
    ] {
        assert_eq!(stored.column(member), printed.column(member));
    }
    assert_eq!(
        (printed.column("body"), printed.column("sys_flag")),
        (json!(["two\nlines", null]), json!([0, 0x11]))
    );

    feed(
        command(dir.path(), &format!("put copy --input jsonl {SMALL_FILES}")),
        &printed.out,
    )
    .ok();
    let comparable = |ran: Ran| {
        let mut lines = ran.json();
        lines
            .iter_mut()
            .for_each(|line| (line["store_timestamp"], line["properties"]["__CRC32#"]) = (json!(0), json!(0)));
        lines
    };
    assert_eq!(
        comparable(run(dir.path(), "get copy --topic t --json").ok()),
        comparable(printed)
    );
}

#[test]
fn a_bad_line_stops_the_put_with_its_number_and_keeps_the_lines_before() {
    let long = json!({"topic": "t", "body": "x".repeat(101)}).to_string();
    for (bad, cause) in [
        (r#"{"topic":"t","body":"x","queue_id":-1}"#, "queue id -1"),
        (r#"{"topic":"t","body":"x","tags":"a"}"#, "unknown field `tags`"),
        (r#"{"topic":"t"}"#, "`body`"),
        (r#"{"topic":"a/b","body":"x"}"#, "'/'"),
        (r#"{"topic":"t","body_base64":"!"}"#, "Base64"),
        ("plain text", "JSON object"),
        (&long, "maxMessageSize"),
    ] {
        let (dir, good) = (scratch(), r#"{"topic":"t","body":"good"}"#);
        let ran = put(
            dir.path(),
            "--input jsonl --json --flush sync --set maxMessageSize=100",
            format!("{good}\n\n{bad}\n{good}\n"),
        );
        assert_eq!(ran.fails(1, &["line 3", cause]).json().len(), 1);
        assert_eq!(run(dir.path(), "get s --topic t --bodies").ok().out, "good\n");
    }
}

#[test]
fn wrong_usage_creates_nothing() {
    let dir = scratch();
    for (args, cause) in [
        ("", "--topic"),
        ("--topic a.b", "'.'"),
        ("--topic t --queue -1", "queue id -1"),
        ("--topic t --flush soon", "soon"),
    ] {
        put(dir.path(), args, "x\n").fails(2, &[cause]);
    }
    put(dir.path(), "missing.txt --topic t", "").fails(1, &["missing.txt"]);
    run(dir.path(), "recover s").fails(1, &["not a message store"]);
    assert!(names_in(dir.path()).is_empty());
}

#[test]
fn each_line_is_reported_once_acknowledged_and_survives_a_kill() {
    for mode in ["sync", "async"] {
        let dir = scratch();
        let mut child = command(
            dir.path(),
            &format!("put s --topic t --json --flush {mode} {SMALL_FILES}"),
        )
        .spawn()
        .unwrap();
        let mut receipts = BufReader::new(child.stdout.take().unwrap()).lines();
        for offset in 0..3 {
            writeln!(child.stdin.as_ref().unwrap(), "{offset}").unwrap();
            assert!(
                receipts
                    .next()
                    .unwrap()
                    .unwrap()
                    .contains(&format!("\"queue_offset\":{offset}"))
            );
        }
        put(dir.path(), "--topic t", "x\n").fails(1, &["in use"]);
        assert_eq!(
            run(dir.path(), "inspect s --json").ok().column("running"),
            json!([true])
        );
        child.kill().unwrap();
        child.wait().unwrap();

        let before = contents(dir.path());
        let got = run(dir.path(), "get s --topic t --bodies").ok();
        assert!(got.out == "0\n1\n2\n" && got.err.contains("not closed cleanly"));
        assert_eq!(
            run(dir.path(), "recover s --dry-run --json")
                .ok()
                .column("clean_shutdown"),
            json!([false])
        );
        assert!(before == contents(dir.path()));
        assert!(run(dir.path(), "recover s").ok().out.contains("not stopped cleanly"));
        assert_eq!(
            run(dir.path(), "inspect s --json").ok().column("clean_shutdown"),
            json!([true])
        );
    }
}

#[test]
fn bench_checks_what_it_wrote_and_wants_an_empty_directory() {
    for load in [
        "--flush sync --producers 4",
        "--flush async --batch 7 --size 3",
        "--flush pool --queues 50",
    ] {
        let dir = scratch();
        let args = format!("bench s --count 3000 --json --set mappedFileSizeCommitLog=65536 {load}");
        let result = &run(dir.path(), &args).ok().json()[0];
        for member in [
            "put_per_s",
            "dispatched_per_s",
            "read_per_s",
            "p50_us",
            "p99_us",
            "p999_us",
            "max_us",
        ] {
            assert!(result[member].as_f64().unwrap() > 0.0, "{member}");
        }
        assert!(result["log_files"].as_u64().unwrap() > 1);
        assert_eq!(
            run(dir.path(), "get s --topic bench --bodies").ok().out.lines().count(),
            3000
        );
        run(dir.path(), &args).fails(2, &["not an empty directory"]);
    }
}

#[test]
fn a_closed_pipe_does_not_cut_the_input_short() {
    let dir = scratch();
    std::fs::write(dir.path().join("in.txt"), format!("{}\n", "x".repeat(500)).repeat(2000)).unwrap();
    let mut child = command(dir.path(), &format!("put s in.txt --topic t --json {SMALL_FILES}"))
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
    assert_eq!(
        run(dir.path(), "get s --topic t --bodies").ok().out.lines().count(),
        2000
    );
}

#[test]
fn a_strangers_file_called_checkpoint_is_not_overwritten() {
    let dir = scratch();
    std::fs::create_dir(dir.path().join("s")).unwrap();
    std::fs::write(dir.path().join("s/checkpoint"), "model_checkpoint_path").unwrap();
    put(dir.path(), "--topic t", "x\n").fails(1, &["s/checkpoint"]);
    assert_eq!(
        contents(dir.path()).into_values().collect::<Vec<_>>(),
        [b"model_checkpoint_path"]
    );
}
