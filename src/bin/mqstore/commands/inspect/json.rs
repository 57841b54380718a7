//! The object that `inspect --json` prints. Unlike the text and the page, it lists every topic, queue and offset.

use mqstore::{Durable, QueueStatus, Shutdown, TopicUse};
use serde_json::{Value, json};

use super::report::Report;
use crate::commands::offset::consumer_offset_json;
use crate::commands::recovery_report::damage_json;

pub fn report_json(report: &Report<'_>) -> Value {
    let Report {
        store,
        status,
        overview,
        queues,
        consumer_offsets,
        ..
    } = report;
    let recovery = store.recovery();
    let disk = &overview.disk;
    json!({
        "clean_shutdown": matches!(recovery.shutdown, Shutdown::Clean | Shutdown::New),
        "running": recovery.shutdown == Shutdown::Running,
        "min_physical_offset": status.log_start,
        "max_physical_offset": status.written,
        "checkpoint_offset": status.flushed,
        "checkpoint": checkpoint_json(overview.durable),
        "log_file_size": status.log_file_size,
        "log_files": report.log_file_count(),
        "queue_file_size": status.queue_file_size,
        "index_files": status.index_files,
        "oldest_timestamp": overview.oldest_timestamp,
        "newest_timestamp": overview.newest_timestamp,
        "disk": {
            "log": disk.log,
            "queues": disk.queues,
            "index": disk.index,
            "compacted": disk.compacted,
            "free": disk.filesystem_free,
        },
        "growth_bytes_per_s": overview.growth_bytes_per_s,
        "disk_full_in_s": overview.full_in.map(|period| period.as_secs()),
        "topics": overview.topics.iter().map(topic_json).collect::<Vec<_>>(),
        "queues": queues.iter().map(queue_json).collect::<Vec<_>>(),
        "offsets": consumer_offsets.iter().map(consumer_offset_json).collect::<Vec<_>>(),
        "damage": recovery.damage.iter().map(damage_json).collect::<Vec<_>>(),
        "notes": recovery.notes,
    })
}

fn checkpoint_json(durable: Durable) -> Value {
    match durable {
        Durable::Offsets { log, queues, index, .. } => {
            json!({"log_offset": log, "queue_offset": queues, "index_offset": index})
        }
        Durable::Times { log, queues, index, .. } => {
            json!({"log_timestamp": log, "queue_timestamp": queues, "index_timestamp": index})
        }
        _ => Value::Null,
    }
}

fn topic_json(topic: &TopicUse) -> Value {
    json!({
        "topic": topic.name,
        "queues": topic.queues,
        "messages": topic.messages,
        "bytes": topic.bytes,
        "bytes_exact": topic.is_exact,
    })
}

fn queue_json(queue: &QueueStatus) -> Value {
    json!({
        "topic": queue.topic,
        "queue_id": queue.queue_id,
        "min_offset": queue.offsets.start,
        "max_offset": queue.offsets.end,
    })
}
