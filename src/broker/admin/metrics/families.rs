//! The metric families of the broker as a whole, and where each gets its values.

use std::sync::atomic::Ordering::Relaxed;

use super::exposition::Exposition;
use crate::broker::core::Core;
use crate::broker::core::counts::Counts;
use crate::broker::core::error::Result;
use crate::broker::core::health::Cause;
use crate::broker::core::reserve::WaitingKind;
use crate::broker::net::traffic::Traffic;
use crate::{FailedPuts, Metrics, Role};

/// Reads the current values. This may wait for the disk.
pub fn collect(core: &Core, traffic: &Traffic) -> Result<Exposition> {
    let store = core.queries.store_metrics()?;
    let has_trouble = core.queries.store_status().trouble.is_some();
    let mut out = Exposition::default();
    add_store(&mut out, &store, has_trouble);
    add_failed_puts(&mut out, &store.failed_puts);
    add_latencies(&mut out, &store);
    add_message_counts(&mut out, &core.counts);
    add_traffic(&mut out, traffic);
    add_waiting_messages(&mut out, core);
    add_health(&mut out, core);
    add_role(
        &mut out,
        core.leadership.is_master(),
        &core.queries.replication_role(),
        store.written,
    );
    Ok(out)
}

fn add_store(out: &mut Exposition, store: &Metrics, has_trouble: bool) {
    out.counter(
        "log_written_bytes",
        "The end of the log, which is all that was ever written to it",
    )
    .set(store.written);
    out.counter("deleted_log_files", "Log files that retention has deleted")
        .set(store.deleted_log_files);
    out.counter("major_faults", "Page faults that waited for a disk")
        .set(store.major_faults);
    out.gauge("trouble", "1 while puts, retention or the saving of offsets fail")
        .set(has_trouble.into());
    out.gauge("mapped_files", "Log files that are mapped")
        .set(store.mapped_files);
    out.gauge("mapped_resident_bytes", "How much of those is in memory")
        .set(store.resident_bytes);
    out.gauge("store_bytes", "The room that the store takes on disk")
        .set(store.disk.total());
    out.gauge("disk_free_bytes", "The room left on the log's disk")
        .set(store.disk.filesystem_free);
    out.gauge("flush_lag_bytes", "What is stored and not yet on disk")
        .set(store.flush_lag.bytes);
    out.gauge("dispatch_lag_bytes", "What is stored and not yet in its queue")
        .set(store.dispatch_lag.bytes);
}

fn add_failed_puts(out: &mut Exposition, failed: &FailedPuts) {
    out.counter("failed_puts", "Puts that failed")
        .add(&[("cause", "invalid")], failed.invalid)
        .add(&[("cause", "disk_full")], failed.disk_full)
        .add(&[("cause", "busy")], failed.busy)
        .add(&[("cause", "store_failed")], failed.store_failed);
}

fn add_latencies(out: &mut Exposition, store: &Metrics) {
    out.latency("put_seconds", "The time that a put takes", &store.put_latency);
    out.latency(
        "get_seconds",
        "The time that a read of a queue takes",
        &store.get_latency,
    );
    out.latency(
        "sync_seconds",
        "The time that a sync of the log takes",
        &store.sync_latency,
    );
}

fn add_message_counts(out: &mut Exposition, counts: &Counts) {
    out.counter("received_messages", "Messages from producers")
        .set(counts.received.total().count);
    out.counter("delivered_messages", "Messages to consumers")
        .set(counts.delivered.total().count);
    out.counter("dead_letters", "Messages that have had all their retries")
        .set(counts.dead_letters.load(Relaxed));
}

fn add_traffic(out: &mut Exposition, traffic: &Traffic) {
    out.counter(
        "dropped_connections",
        "Connections refused or closed for a fault or a limit",
    )
    .set(traffic.dropped_connections.load(Relaxed));
    out.gauge("connections", "Open connections")
        .set(traffic.connections.used() as u64);
    out.gauge("held_pulls", "Pulls that wait for a message")
        .set(traffic.held_pulls.used() as u64);
    out.gauge(
        "in_flight_bytes",
        "Large requests and bursts coming in, and replies going out",
    )
    .set(traffic.bytes_in_flight.used() as u64);
    out.counter("refused_requests", "Requests that were refused")
        .add(&[("reason", "busy")], traffic.refusals.busy.load(Relaxed))
        .add(&[("reason", "denied")], traffic.refusals.denied.load(Relaxed))
        .add(&[("reason", "not_served")], traffic.refusals.not_served.load(Relaxed));
}

fn add_waiting_messages(out: &mut Exposition, core: &Core) {
    let loads = core.reserve.loads();
    let counts = out.gauge("held_messages", "Messages that are held back");
    for kind in WaitingKind::ALL {
        counts.add(&[("kind", kind.label())], loads.of(kind).count);
    }
    let sizes = out.gauge("held_bytes", "The room that held messages take in the log");
    for kind in WaitingKind::ALL {
        sizes.add(&[("kind", kind.label())], loads.of(kind).bytes);
    }
    out.counter(
        "carried_messages",
        "Held messages that were copied forward, so that their log file could expire",
    )
    .set(core.counts.carried.load(Relaxed));
    out.gauge(
        "log_free_bytes",
        "How much more the log could take within the disk and its limits",
    )
    .set(core.queries.store_room().free);
    out.gauge(
        "log_reserved_bytes",
        "How much of that producers must leave for the broker's own writes",
    )
    .set(core.reserve.reserved_bytes());
}

fn add_health(out: &mut Exposition, core: &Core) {
    let cause = core.health.fault().map(|fault| fault.cause);
    let causes = out.gauge(
        "not_ready",
        "1 for the cause for which a master refuses sends, or a replica cannot copy",
    );
    for possible in Cause::ALL {
        causes.add(&[("cause", possible.label())], (cause == Some(possible)).into());
    }
    let holder = core.retention.holder().map(|need| need.kind);
    let holders = out.gauge(
        "retention_held_up",
        "1 for the kind of held message that keeps an expired log file",
    );
    for kind in WaitingKind::ALL {
        holders.add(&[("kind", kind.label())], (holder == Some(kind)).into());
    }
}

fn add_role(out: &mut Exposition, is_master: bool, role: &Role, log_end: u64) {
    let is_following = matches!(role, Role::Replica { is_following: true, .. });
    let replicas = match role {
        Role::Master { replicas, .. } => replicas.as_slice(),
        _ => &[],
    };
    let in_sync_count = replicas.iter().filter(|replica| replica.is_in_sync).count();
    let lags = replicas
        .iter()
        .map(|replica| log_end.saturating_sub(replica.acknowledged));
    out.gauge("master", "1 while this broker takes messages as the master")
        .set(is_master.into());
    out.gauge("following", "1 while it copies a master's log")
        .set(is_following.into());
    out.gauge("in_sync_replicas", "A master's replicas that are in sync")
        .set(in_sync_count as u64);
    out.gauge("replica_lag_bytes", "How far its slowest replica is behind")
        .set(lags.max().unwrap_or(0));
}
