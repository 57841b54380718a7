//! The workloads that are compared, and their targets.

use std::time::Instant;

use serde_json::json;

use crate::bare::{self, RECORD_LEN, in_scratch};
use crate::peers::compare;
use crate::row::Target::{AtLeast, AtMost};
use crate::row::{Metric, Row, median_of, rounds};
use crate::sides::{ROCKETMQ_SETTINGS, Side};
use crate::{broker, disk, grpc, saved};

/// The arguments that every sync workload has.
const SYNC: &str = "flushDiskType=SYNC_FLUSH size=1024";

/// The name by which the command line selects a workload, and the function that measures its rows.
type Workload = (&'static str, fn() -> Vec<Row>);

const WORKLOADS: &[Workload] = &[
    ("broker", broker::rows),
    ("load-generator", crate::broker_load::rows),
    ("grpc", grpc::rows),
    ("async-small-1", || {
        let metrics = [put_rate("async, 128 B, 1 producer", 8.0), get_rate("get, 128 B", 3.0)];
        against_rocketmq("work=put-get count=4000000", &metrics)
    }),
    ("async-small-4", || {
        against_rocketmq(
            "count=4000000 producers=4",
            &[put_rate("async, 128 B, 4 producers", 8.0)],
        )
    }),
    ("async-large", || {
        let metrics = [put_rate("async, 1 KiB", 4.0), get_rate("get, 1 KiB", 2.0)];
        against_rocketmq("work=put-get size=1024 count=1500000", &metrics)
    }),
    ("disk", disk::sustained_rows),
    ("late-reader", disk::late_reader_rows),
    ("synced-1", || {
        synced("count=5000", put_rate("sync, 1 KiB, 1 producer", 2.0))
    }),
    ("synced-bare", against_bare_syncs),
    ("synced-64", || {
        synced("count=128000 producers=64", put_rate("sync, 1 KiB, 64 producers", 5.0))
    }),
    ("replicated-1", || {
        replicated("count=100000", "with a sync replica, 1 KiB, 1 producer")
    }),
    ("replicated-64", || {
        replicated("count=400000 producers=64", "with a sync replica, 1 KiB, 64 producers")
    }),
    ("queues", || {
        against_rocketmq(
            "count=2000000 queues=10000",
            &[put_rate("async, 128 B, 10,000 queues", 3.0)],
        )
    }),
    ("latency", latency),
    ("restart", restart),
    ("memory-large", memory_with_large_messages),
    ("memory-small", memory_with_small_messages),
    ("chronicle", against_chronicle),
    ("kafka-8-single", || {
        against_kafka("count=1000000", put_rate("128 B, 8 partitions", 1.0))
    }),
    ("kafka-8-batch", || {
        against_kafka(
            "count=8000000 batch=100",
            put_rate("128 B, 8 partitions, batches of 100", 1.5),
        )
    }),
    ("kafka-1000-single", || {
        against_kafka("count=1000000 queues=1000", put_rate("128 B, 1,000 partitions", 1.0))
    }),
    ("kafka-1000-batch", || {
        against_kafka(
            "count=8000000 queues=1000 batch=100",
            put_rate("128 B, 1,000 partitions, batches of 100", 1.0),
        )
    }),
];

pub fn names() -> Vec<&'static str> {
    WORKLOADS.iter().map(|&(name, _)| name).collect()
}

/// Runs the workloads whose names contain one of `filters`, or all of them if there is no filter.
pub fn measure(filters: &[String]) -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, run) in WORKLOADS {
        let is_selected = filters.is_empty() || filters.iter().any(|filter| name.contains(filter.as_str()));
        if !is_selected {
            continue;
        }
        let started = Instant::now();
        for row in run() {
            // A whole run is long, so each row is printed as soon as it is measured.
            saved::print(name, &row);
            rows.push(row);
        }
        eprintln!("{name} took {} s", started.elapsed().as_secs());
    }
    rows
}

fn put_rate(name: &'static str, min_ratio: f64) -> Metric {
    Metric::new(name, "put_per_s", "/s", AtLeast(min_ratio))
}

fn get_rate(name: &'static str, min_ratio: f64) -> Metric {
    Metric::new(name, "get_per_s", "/s", AtLeast(min_ratio))
}

fn against_rocketmq(work: &str, metrics: &[Metric]) -> Vec<Row> {
    compare(&ROCKETMQ_SETTINGS, metrics, |side, dir| side.run(dir, work))
}

fn against_kafka(work: &str, metric: Metric) -> Vec<Row> {
    let work = format!("messageIndexEnable=false {work}");
    compare(&[Side::Kafka], &[metric], |side, dir| side.run(dir, &work))
}

fn against_chronicle() -> Vec<Row> {
    let metric = put_rate("128 B, one queue, key index off", 1.0);
    compare(&[Side::Chronicle], &[metric], |side, dir| {
        side.run(dir, "count=4000000 queues=1 messageIndexEnable=false")
    })
}

fn synced(work: &str, metric: Metric) -> Vec<Row> {
    let work = format!("{SYNC} {work}");
    // RocketMQ's puts time out when its transient pool is combined with sync flush, so that variant is left out.
    compare(&ROCKETMQ_SETTINGS[..2], &[metric], |side, dir| side.run(dir, &work))
}

fn replicated(work: &str, name: &'static str) -> Vec<Row> {
    let work = format!("brokerRole=SYNC_MASTER totalReplicas=2 inSyncReplicas=2 size=1024 {work}");
    compare(&ROCKETMQ_SETTINGS[..1], &[put_rate(name, 2.0)], |side, dir| {
        side.run(dir, &work)
    })
}

fn latency() -> Vec<Row> {
    let metrics = [
        Metric::new("put latency at 100 k/s, p99", "p99_us", "µs", AtMost(0.5)),
        Metric::new("put latency at 100 k/s, p99.9", "p999_us", "µs", AtMost(0.5)),
    ];
    against_rocketmq("work=paced size=1024 rate=100000 count=1900000", &metrics)
}

fn restart() -> Vec<Row> {
    let metric = Metric::new(
        "restart after a kill with 3 GB written",
        "restart_ms",
        "ms",
        AtMost(0.1),
    );
    compare(&ROCKETMQ_SETTINGS[..1], &[metric], |side, dir| {
        // The first run fills the store and exits without closing it.
        side.run(dir, "work=fill size=1024 count=2600000");
        side.run(dir, "work=restart size=1024 count=2600000")
    })
}

fn memory_with_large_messages() -> Vec<Row> {
    let metric = Metric::new("memory that is not page cache", "memory_mib", "MiB", AtMost(1.0 / 3.0));
    compare(&[Side::RocketMqTightHeap], &[metric], |side, dir| {
        side.run(dir, "size=1024 count=1500000")
    })
}

/// The target is an absolute amount, which RocketMQ's figure only turns into a ratio. So RocketMQ runs once.
fn memory_with_small_messages() -> Vec<Row> {
    const MAX_MIB: f64 = 40.0;
    let run_once = |side: Side| in_scratch(|dir| side.run(dir, "count=4000000"));
    let mqstore_results: Vec<_> = (0..rounds()).map(|_| run_once(Side::Mqstore)).collect();
    let peer = Side::RocketMqTightHeap;
    let peer_results = [run_once(peer)];
    let target = AtMost(MAX_MIB / median_of(&peer_results, "memory_mib"));
    let metric = Metric::new("memory with 128 B messages", "memory_mib", "MiB", target);
    vec![metric.row(&mqstore_results, &peer.name(), &peer_results)]
}

/// Compares sync puts with a loop that only writes and syncs each record.
fn against_bare_syncs() -> Vec<Row> {
    let mut mqstore_results = Vec::new();
    let mut bare_results = Vec::new();
    for _ in 0..rounds() {
        mqstore_results.push(in_scratch(|dir| Side::Mqstore.run(dir, &format!("{SYNC} count=10000"))));
        let bare_rate = in_scratch(|dir| bare::write_and_sync_each(dir, 10_000, &[b'x'; RECORD_LEN]));
        bare_results.push(json!({"put_per_s": bare_rate}));
    }
    vec![put_rate("sync, 1 KiB, 1 producer", 0.8).row(&mqstore_results, "`pwrite` + `fdatasync`", &bare_results)]
}
