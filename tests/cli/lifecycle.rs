//! `topic`, `offset`, `clean`, `compact`, `backup`, and compression.

use serde_json::json;

use crate::command::{SMALL_FILES, command, feed, put, run};
use crate::support::*;

#[test]
fn topics_are_set_listed_purged_and_deleted() {
    let dir = scratch();
    let run = |args: &str| run(dir.path(), args);
    run("topic s set a/b").fails(2, &["'/'"]);
    assert_eq!(names_in(dir.path()).len(), 0);
    run(&format!("topic s set orders --queues 4 --retention 6h {SMALL_FILES}")).ok();
    put(dir.path(), "--topic implied", "1\n2\n").ok();
    assert_eq!(
        run("topic s list").ok().out,
        "TOPIC    QUEUES  MESSAGES  KEEPS\nimplied       1         2  as the log\norders        4         0  6h\n"
    );
    run("topic s set orders --compact").fails(1, &["both"]);
    let changed = run("topic s set orders --compact --no-retention --json").ok().json();
    assert_eq!(
        changed,
        [json!({"topic": "orders", "queues": 4, "retention_ms": null, "compact": true, "messages": 0})]
    );
    assert_eq!(run("get s --topic orders").ok().out, "");
    run("topic s purge implied").ok();
    assert_eq!(run("topic s list --json").column("messages"), json!([0, 0]));
    run("topic s delete implied").ok();
    run("rebuild s").ok();
    run("get s --topic implied").fails(1, &["no topic"]);
    run("topic s delete implied").fails(1, &["no topic"]);
}

#[test]
fn offsets_are_set_and_listed_with_their_lag() {
    let dir = scratch();
    let run = |args: &str| run(dir.path(), args);
    (0..2).for_each(|queue| drop(put(dir.path(), &format!("--topic t --queue {queue}"), "1\n2\n3\n").ok()));
    assert_eq!(
        run("offset s set --group g --topic t --latest --json")
            .ok()
            .column("offset"),
        json!([3, 3])
    );
    assert_eq!(
        run("offset s set --group g --topic t --queue 1 --time 1h --json")
            .ok()
            .column("lag"),
        json!([3])
    );
    run("offset s set --group g --topic t --queue 0 --offset 2").ok();
    run("offset s set --group g --topic t --queue 0 --offset 4").fails(1, &["ends at 3"]);
    run("offset s set --group g --topic typo --queue 0 --offset 0").fails(1, &["no topic"]);
    run("offset s set --group g --topic t --offset 1").fails(2, &["--queue"]);
    assert_eq!(
        run("offset s list").ok().out,
        "GROUP  TOPIC  QUEUE  OFFSET  LAG\ng      t          0       2    1\ng      t          1       0    3\n"
    );
    run("offset s delete --group g").ok();
    run("offset s delete --group g").fails(1, &["no group"]);
    assert_eq!(run("offset s list --json").ok().out, "");
}

#[test]
fn only_clean_with_apply_expires_files_and_a_compacted_topic_outlives_them() {
    let dir = scratch();
    let run = |args: &str| run(dir.path(), args);
    run(&format!("topic s set table --compact {SMALL_FILES}")).ok();
    put(dir.path(), "--topic table --key k", "old\nnew\n").ok();
    put(
        dir.path(),
        "--topic t --set fileReservedTime=0 --set cleanResourceInterval=1",
        "x\n".repeat(200),
    )
    .ok();
    let before = contents(dir.path());
    assert_eq!(run("clean s --json").ok().column("bytes"), json!([0]));
    let mut plan = run("clean s --older-than 0s --json").ok().json().remove(0);
    assert!(plan["bytes"] == 3 * 8192 && contents(dir.path()) == before);
    run("clean s --older-than 5").fails(2, &["unit"]);

    assert_eq!(run("compact s --json").ok().column("removed_messages"), json!([1]));
    plan["applied"] = true.into();
    assert_eq!(run("clean s --older-than 0s --apply --json").ok().json(), [plan]);
    assert_eq!(
        run("backup s copy --json").ok().column("min_physical_offset"),
        json!([3 * 8192])
    );
    assert_eq!(run("verify copy --json").ok().column("compacted_records"), json!([1]));
    assert_eq!(
        (
            run("get copy --topic table --bodies").ok().out,
            run("get copy --topic t").ok().out
        ),
        ("new\n".into(), "".into())
    );
    run("backup s .").fails(1, &["neither an empty directory"]);
}

#[test]
fn bodies_are_compressed_and_decompressed_on_request() {
    let dir = scratch();
    let run = |args: &str| run(dir.path(), args);
    ["zlib", "lz4", "zstd"]
        .iter()
        .for_each(|codec| drop(put(dir.path(), &format!("--topic t --compress {codec}"), *codec).ok()));
    assert_eq!(
        run("get s --topic t --json").ok().column("sys_flag"),
        json!([0x301, 0x101, 0x201])
    );
    assert_eq!(
        run("get s --topic t --bodies --decompress").ok().out,
        "zlib\nlz4\nzstd\n"
    );
    run("get s --topic t --decompress --max-decompressed 3").fails(1, &["offset 0", "limit of 3"]);
    feed(
        command(dir.path(), &format!("put copy --input jsonl {SMALL_FILES}")),
        run("get s --topic t --json --decompress").out,
    )
    .ok();
    assert_eq!(
        run("get copy --topic t --json --decompress").ok().column("body"),
        json!(["zlib", "lz4", "zstd"])
    );
}
