use serde_json::json;

use crate::command::*;
use crate::support::*;

#[test]
fn a_damaged_message_is_reported_stepped_over_and_repaired() {
    let dir = scratch();
    let receipts = put(dir.path(), "--topic t --json", "m0\nm1\nm2\n")
        .ok()
        .column("physical_offset");
    assert_eq!(run(dir.path(), "verify s --json").ok().column("records"), json!([3]));
    let at = receipts[1].as_u64().unwrap();
    flip_bit(&log_place(&dir.path().join("s"), 0).0, at + 88, 0);

    let place = format!("byte {at} of");
    assert_eq!(
        run(dir.path(), "get s --topic t --bodies")
            .fails(1, &["skipping offset 1", &place])
            .out,
        "m0\nm2\n"
    );
    assert!(run(dir.path(), "verify s").fails(1, &[]).out.contains(&place));
    run(dir.path(), "rebuild s").fails(1, &[&place, "repair"]);
    let before = contents(dir.path());
    assert!(
        run(dir.path(), "repair s")
            .fails(1, &[])
            .out
            .contains("topic t, queue 0, offset 1\n")
    );
    assert!(before == contents(dir.path()));

    let repaired = run(dir.path(), "repair s --apply --json").ok().json().remove(0);
    assert_eq!(
        repaired["lost"],
        json!([{"topic": "t", "queue_id": 0, "min_offset": 1, "max_offset": 2}])
    );
    assert_eq!(
        std::fs::read(repaired["holes"][0]["saved_to"].as_str().unwrap()).unwrap()
            [repaired["holes"][0]["bytes"].as_u64().unwrap() as usize - 1],
        2
    );
    assert_eq!(
        run(dir.path(), "get s --topic t --json").ok().column("queue_offset"),
        json!([0, 2])
    );
    assert_eq!(
        run(dir.path(), "verify s --json").ok().column("placeholders"),
        json!([1])
    );
    assert!(run(dir.path(), "repair s").ok().out.contains("needs no repair"));
}

#[test]
fn rebuild_mends_what_verify_finds_in_the_index() {
    let dir = scratch();
    put(dir.path(), "--topic t --key k", "m0\nm1\n").ok();
    let index = dir.path().join("s/index");
    flip_bit(&index.join(&names_in(&index)[0]), 40 + 7 * 4 + 20, 0);
    assert!(
        run(dir.path(), "verify s")
            .fails(1, &[])
            .out
            .contains("`mqstore rebuild` mends")
    );
    assert_eq!(
        run(dir.path(), "rebuild s --json").ok().column("replayed_records"),
        json!([2])
    );
    run(dir.path(), "verify s").ok();
    assert_eq!(
        run(dir.path(), "query s --key k --json").ok().column("body"),
        json!(["m0", "m1"])
    );
}

#[test]
fn reads_by_key_and_by_time_report_damage_and_go_around_it() {
    let dir = scratch();
    let receipts = put(dir.path(), "--topic t --key k --json", "m0\nm1\nm2\n")
        .ok()
        .column("physical_offset");
    flip_bit(
        &log_place(&dir.path().join("s"), 0).0,
        receipts[1].as_u64().unwrap() + 4,
        0,
    );
    for args in ["query s --key k --json", "get s --topic t --since 1h --json"] {
        assert_eq!(
            run(dir.path(), args).fails(1, &["damaged"]).column("body"),
            json!(["m0", "m2"])
        );
    }
}
