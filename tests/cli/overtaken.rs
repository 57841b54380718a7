//! Commands that wait for their output to be read, while the store's writer goes on.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use mqstore::{Message, Store, TopicOptions};

use crate::command::command;
use crate::support::*;

/// Of the bodies here, the pipe and the buffers on either side hold fewer than this.
const BEYOND_BUFFERS: usize = 300;

fn body(name: &str, number: usize) -> String {
    format!("{name}{number} {}", "-".repeat(1000))
}

/// The command's lines and its warnings, with `meanwhile` run once it has printed the first line.
fn lines_around(dir: &Path, args: &str, meanwhile: impl FnOnce()) -> (Vec<String>, String) {
    let warnings = dir.join("warnings");
    let mut child = command(dir, args)
        .stderr(fs::File::create(&warnings).unwrap())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (done, ended) = std::sync::mpsc::channel::<()>();
    // A `--follow` that misses a message would wait for ever.
    let watchdog = std::thread::spawn(move || {
        if ended.recv_timeout(PATIENCE).is_err() {
            child.kill().unwrap();
        }
        child.wait().unwrap()
    });
    let first = lines.next();
    meanwhile();
    let all = first.into_iter().chain(lines).collect();
    _ = done.send(());
    let (status, warnings) = (watchdog.join().unwrap(), fs::read_to_string(warnings).unwrap());
    assert!(status.success(), "{status}: {warnings}");
    (all, warnings)
}

#[test]
fn query_prints_nothing_in_place_of_a_hit_that_has_expired() {
    let dir = scratch();
    let store = Store::open(dir.path().join("s"), on_demand(tiny()).retention_size(3 * LOG_FILE)).unwrap();
    for number in 0..2 * BEYOND_BUFFERS {
        let name = if number < BEYOND_BUFFERS { "needle" } else { "hay" };
        store.put(&Message::new("t", &body(name, number))).unwrap();
    }
    let args = "query s --contains needle --max 1000 --json --set maxMappedFiles=2";
    let (lines, warnings) = lines_around(dir.path(), args, || drop(store.clean().unwrap()));
    assert!((1..BEYOND_BUFFERS).contains(&lines.len()) && lines.iter().all(|line| line.contains("needle")));
    let missed = format!("{} of the messages found have expired", BEYOND_BUFFERS - lines.len());
    // It may see the log's start move several times, but says so once for each.
    let new_starts: Vec<_> = warnings
        .lines()
        .filter_map(|line| Some(line.split_once(" to ")?.1))
        .collect();
    assert!(
        warnings.contains(&missed) && new_starts.windows(2).all(|pair| pair[0] != pair[1]),
        "{warnings}"
    );
}

#[test]
fn get_prints_each_key_once_of_a_queue_that_is_compacted_under_it() {
    assert_eq!(names_after_compaction(""), ["old2", "old3", "new0", "new1"]);
    let following = format!("--follow --max {}", BEYOND_BUFFERS + 5);
    assert_eq!(
        names_after_compaction(&following),
        ["old2", "old3", "new0", "new1", "last9"]
    );
}

/// What `get` prints of queue 1, which changes while it is at queue 0.
fn names_after_compaction(flags: &str) -> Vec<String> {
    let dir = scratch();
    let store = Store::open(dir.path().join("s"), on_demand(tiny())).unwrap();
    store
        .set_topic("t", &TopicOptions::default().queues(2).compact(true))
        .unwrap();
    let put = |queue_id, name, numbers: std::ops::Range<usize>| {
        for n in numbers {
            store
                .put(&Message::new("t", &body(name, n)).key(&n.to_string()).queue(queue_id))
                .unwrap();
        }
    };
    put(0, "before", 0..BEYOND_BUFFERS);
    put(1, "old", 0..4);
    store.compact().unwrap();
    let (lines, _) = lines_around(dir.path(), &format!("get s --topic t --bodies {flags}"), || {
        put(1, "new", 0..2);
        store.compact().unwrap();
        put(1, "last", 9..10);
    });
    lines[BEYOND_BUFFERS..]
        .iter()
        .map(|line| line.split(' ').next().unwrap().to_owned())
        .collect()
}
