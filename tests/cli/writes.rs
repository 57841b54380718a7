//! Atomic writes, conditions, deduplication and latest values, and how the tools show them.

use std::path::Path;

use mqstore::{Message, Store, TopicOptions, Write};
use serde_json::{Value, json};

use crate::command::*;
use crate::support::*;

const FIRST_LOG_FILE: &str = "s/commitlog/00000000000000000000";

fn jsonl(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn bodies_of(dir: &Path, topic: &str) -> String {
    run(dir, &format!("get s --topic {topic} --bodies")).ok().out
}

/// The values of all the fields called `name` in a file's dump.
fn dumped(dir: &Path, file: &str, name: &str) -> Value {
    let items = run(dir, &format!("dump {file} --json")).ok().json();
    let fields = items.iter().flat_map(|item| item["fields"].as_array().unwrap());
    let named = fields.filter(|field| field["name"] == name);
    named.map(|field| field["value"].clone()).collect()
}

#[test]
fn each_n_lines_are_one_write_and_so_is_a_short_rest() {
    let dir = scratch();
    let input = "\u{FEFF}a\r\n\r\nb\r\nc\r\nd\r\ne\r\nf\r\ng\r\nh";
    let stored = put(dir.path(), "--topic t --atomic 3 --json", input).ok();
    assert_eq!(stored.column("queue_offset"), json!([0, 1, 2, 3, 4, 5, 6, 7]));
    assert_eq!(stored.column("duplicate"), json!(vec![false; 8]));
    assert_eq!(bodies_of(dir.path(), "t"), "a\nb\nc\nd\ne\nf\ng\nh\n");
    assert_eq!(dumped(dir.path(), FIRST_LOG_FILE, "write_members"), json!([3, 3, 2]));
    for size in ["0", "-1", "two"] {
        put(dir.path(), &format!("--topic t --atomic {size}"), "").fails(2, &["1 or more"]);
    }
}

#[test]
fn a_bad_line_keeps_its_whole_write_out() {
    let line = |body: &str| json!({"topic": "t", "body": body});
    for (bad, cause) in [
        (json!({"topic": "t"}), "line 4: give exactly one"),
        (json!({"topic": "no/name", "body": "d"}), "line 4: "),
        (json!({"topic": "t", "body": "d", "dedup_id": ""}), "line 4: "),
        (json!({"topic": "t", "body": "d", "expect_offset": -1}), "line 4: "),
        (
            json!({"topic": "t", "body": "d", "expect_offset": 2}),
            "ends at offset 3",
        ),
    ] {
        let dir = scratch();
        let input = jsonl(&[line("a"), line("b"), line("c"), bad, line("e")]);
        let refused = put(dir.path(), "--input jsonl --atomic 2", input)
            .fails(1, &["the write that starts at line 3 is not stored", cause]);
        assert_eq!(refused.out, "stored 2 messages\n");
        assert_eq!(bodies_of(dir.path(), "t"), "a\nb\n");
    }
}

#[test]
fn a_write_that_no_log_file_can_take_is_refused_whole() {
    // The command notices the longer one while it reads, and the store the shorter one.
    for line_count in [70, 500] {
        let dir = scratch();
        put(dir.path(), "--topic t --atomic 1000", "m\n".repeat(line_count))
            .fails(1, &["starts at line 1 is not stored", "mappedFileSizeCommitLog"]);
        run(dir.path(), "get s --topic t").fails(1, &["no topic"]);
    }
}

#[test]
fn a_line_is_stored_only_at_the_offset_that_it_expects() {
    let dir = scratch();
    let input = jsonl(&[0, 1, 1].map(|offset| json!({"topic": "t", "body": "m", "expect_offset": offset})));
    put(dir.path(), "--input jsonl", input).fails(1, &["line 3", "ends at offset 2", "expected 1"]);
    assert_eq!(bodies_of(dir.path(), "t"), "m\nm\n");
}

#[test]
fn a_repeated_id_is_stored_once_and_gets_the_first_receipt() {
    let dir = scratch();
    let line = |id: &str, queue_id: u32| json!({"topic": "t", "body": id, "dedup_id": id, "queue_id": queue_id});
    let mut first = put(dir.path(), "--input jsonl --json", jsonl(&[line("a", 1)]))
        .ok()
        .json();
    first[0]["duplicate"] = true.into();
    let again = put(dir.path(), "--input jsonl --json", jsonl(&[line("a", 2)])).ok();
    assert_eq!(again.json(), first);

    let input = jsonl(&[line("b", 1), line("a", 1)]);
    let dropped = put(dir.path(), "--input jsonl --json --atomic 2", &input).ok();
    assert_eq!(dropped.column("duplicate"), json!([true, true]));
    assert_eq!(dropped.column("queue_offset"), json!([null, 0]));
    assert_eq!(
        put(dir.path(), "--input jsonl", &input).ok().out,
        "stored 1 message, and skipped 1 duplicate\n"
    );
    put(dir.path(), "--input jsonl --set maxDedupIds=2", jsonl(&[line("c", 1)]))
        .fails(1, &["line 1", "maxDedupIds", "--set"]);
    assert_eq!(bodies_of(dir.path(), "t"), "a\nb\n");

    let journal = "s/mqstore/dedup.0";
    assert_eq!(dumped(dir.path(), journal, "queue_offset"), json!([0, 1]));
    assert_eq!(
        dumped(dir.path(), journal, "log_offset")[0],
        first[0]["physical_offset"]
    );
    let lengths = dumped(dir.path(), "s/mqstore.checkpoint", "dedup_length");
    assert!(lengths.as_array().unwrap().contains(&json!(128)), "{lengths}");
    let bytes = std::fs::read(dir.path().join(journal)).unwrap();
    std::fs::write(dir.path().join("torn"), &bytes[..100]).unwrap();
    let torn = run(dir.path(), "dump torn --as dedup --faults").fails(1, &[]);
    assert!(torn.out.contains("BAD at byte 100"), "{}", torn.out);
}

#[test]
fn latest_prints_a_keys_newest_value_until_a_tombstone() {
    let dir = scratch();
    let line = |key: &str, queue_id: u32, body: &str| json!({"keys": [key], "queue_id": queue_id, "body": body});
    let input = jsonl(&[line("tea", 1, "3.10"), line("tea", 0, "3.20"), line("rum", 0, "9")]);
    put(dir.path(), "--input jsonl --topic t", input).ok();
    let latest = |key: &str| run(dir.path(), &format!("get s --topic t --latest --key {key} --bodies"));
    assert_eq!(latest("tea").ok().out, "3.20\n");
    run(dir.path(), "topic s set t --compact").ok();
    run(dir.path(), "compact s").ok();
    assert_eq!(latest("tea").ok().out, "3.20\n");
    put(dir.path(), "--input jsonl --topic t", jsonl(&[line("tea", 0, "")])).ok();
    for key in ["tea", "gin"] {
        assert_eq!(latest(key).fails(0, &["has no value"]).out, "");
    }
    let as_json = run(dir.path(), "get s --topic t --latest --key rum --json").ok();
    assert_eq!(as_json.column("body"), json!(["9"]));

    run(dir.path(), "get s --topic u --latest --key tea").fails(1, &["no topic"]);
    for (args, words) in [
        ("--latest", "--key"),
        ("--key tea", "--latest"),
        ("--latest --key=", "blank"),
        ("--key tea --follow", "--follow"),
        ("--latest --key tea --queue 0", "--queue"),
    ] {
        run(dir.path(), &format!("get s --topic t {args}")).fails(2, &[words]);
    }
}

#[test]
fn recover_writes_logged_changes_into_the_json_files() {
    let dir = scratch();
    let store = Store::open(dir.path().join("s"), untimed(tiny())).unwrap();
    store.put(&Message::new("t", "m")).unwrap();
    store.set_topic("late", &TopicOptions::default().queues(3)).unwrap();
    store.create_group("billing").unwrap();
    store.write(Write::new().commit_offset("billing", "t", 0, 1)).unwrap();
    store.flush().unwrap();
    let crashed = copy_of(dir.path());
    let crashed = crashed.path();
    let expected = [
        ("topics.json", "\"late\""),
        ("subscriptionGroup.json", "\"billing\""),
        ("consumerOffset.json", "\"t@billing\""),
    ];
    let is_saved = |(file, words): (&str, &str)| {
        std::fs::read_to_string(crashed.join("s/config").join(file)).is_ok_and(|text| text.contains(words))
    };
    run(crashed, "recover s --dry-run").ok();
    assert_eq!(expected.map(is_saved), [false; 3]);
    let log_end = run(crashed, "recover s --json").ok().column("max_physical_offset");
    assert_eq!(expected.map(is_saved), [true; 3]);
    assert_eq!(log_end, json!([store.status().written]));

    let changes = dumped(crashed, FIRST_LOG_FILE, "change");
    assert!(
        changes[0].as_str().unwrap().starts_with("topics: put late {"),
        "{changes}"
    );
    assert_eq!(changes[2], "offsets: commit t@billing, queue 0, offset 1");
}

#[test]
fn repair_names_the_writes_that_it_leaves_partial() {
    let dir = scratch();
    let store = Store::open(dir.path().join("s"), tiny()).unwrap();
    let writes = [false, false, true, false].map(|has_commit| {
        let start = store.status().written;
        let mut write: Write<'_> = ["a", "b"].into_iter().map(|topic| Message::new(topic, "m")).collect();
        if has_commit {
            write.commit_offset("g", "a", 0, 1);
        }
        let receipt = store.write(&write).unwrap();
        (start, receipt.receipts()[1].log_offset, store.status().written - start)
    });
    store.put(&Message::new("a", "last")).unwrap();
    store.close().unwrap();
    // The first write stays whole, the second loses a message, and the others only their headers' body checksums.
    for log_offset in [writes[1].1 + 88, writes[2].0 + 9, writes[3].0 + 9] {
        let (file, position) = log_place(&dir.path().join("s"), log_offset);
        flip_bit(&file, position, 0);
    }

    let planned = run(dir.path(), "repair s").fails(1, &[]).out;
    let words = format!("the atomic write at offset {} keeps 1 of its 2 messages", writes[1].0);
    assert!(planned.contains(&words), "{planned}");
    let partial = |(start, _, len): (u64, u64, u64), intact: u64| json!({"physical_offset": start, "bytes": len, "messages": 2, "intact_messages": intact});
    assert_eq!(
        run(dir.path(), "repair s --apply --json").ok().json()[0]["partial_writes"],
        json!([partial(writes[1], 1), partial(writes[2], 2)])
    );
    assert_eq!(bodies_of(dir.path(), "a"), "m\nm\nm\nm\nlast\n");
    assert_eq!(bodies_of(dir.path(), "b"), "m\nm\nm\n");
    assert_eq!(
        run(dir.path(), "repair s --json").ok().json()[0]["partial_writes"],
        json!([])
    );
}

#[test]
fn query_finds_a_compacted_key_whose_log_has_expired() {
    let dir = scratch();
    put(dir.path(), "--topic t --key k", "kept\n").ok();
    run(dir.path(), "topic s set t --compact").ok();
    run(dir.path(), "compact s").ok();
    run(dir.path(), "clean s --older-than 0s --apply").ok();
    assert!(!dir.path().join(FIRST_LOG_FILE).exists());
    let found = run(dir.path(), "query s --topic t --key k --json").ok();
    assert_eq!(found.column("body"), json!(["kept"]));
}

#[test]
fn one_cleaning_with_a_long_age_is_not_remembered_and_damaged_holds_are_reported() {
    let dir = scratch();
    let holds = dir.path().join("s/mqstore/holds");
    put(dir.path(), "--topic t", "m\n").ok();
    run(dir.path(), "clean s --older-than 90d --apply").ok();
    assert!(!holds.exists());
    put(dir.path(), "--topic t --set fileReservedTime=forever", "m\n").ok();
    assert!(holds.exists());

    std::fs::write(&holds, [0; 20]).unwrap();
    let recovered = run(dir.path(), "recover s --json").ok();
    assert!(recovered.out.contains("retention deletes nothing"), "{}", recovered.out);
}
