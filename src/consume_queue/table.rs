//! The queue table: which queues exist, and which offsets their files hold.
//!
//! With it a start reads no queue file, a put never waits for one, and a lost one is noticed.
//! Each checkpoint appends the rows that changed. When that has grown long, all rows are written
//! to the other of two files. The checkpoint names the file, length and checksum that count.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Queue, Queues};
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::format::checkpoint::TableState;
use crate::format::queue_table::{self, ROW_OVERHEAD, Row};
use crate::layout::Layout;

/// A typical topic's length, for judging when the journal has outgrown the rows that count.
const TOPIC_ALLOWANCE: u64 = 40;
const SHORT_JOURNAL: u64 = 64 << 10;

/// The rows that count, or `None` if the file is not what `state` says.
pub(crate) fn load(disk: &Disk, layout: &Layout, state: TableState) -> Result<Option<Vec<Row>>> {
    let bytes = disk.read_start(&layout.queue_table(state.file), state.len)?;
    if bytes.len() as u64 != state.len || crc32fast::hash(&bytes) != state.crc {
        return Ok(None);
    }
    Ok(queue_table::decode(&bytes).map(|rows| {
        let latest: BTreeMap<_, _> = rows.into_iter().map(|row| ((row.topic.clone(), row.queue_id), row)).collect();
        latest.into_values().collect()
    }))
}

/// Durably records the stored range of each queue in `changed`.
pub(crate) fn update(
    queues: &Queues,
    layout: &Layout,
    state: TableState,
    changed: &[Arc<Queue>],
) -> Result<TableState> {
    let all_rows_len = queues.created.get() * (ROW_OVERHEAD as u64 + TOPIC_ALLOWANCE);
    match changed {
        [] => Ok(state),
        _ if state.len > SHORT_JOURNAL.max(2 * all_rows_len) => rewrite(queues, layout, state),
        _ => append(&queues.files.disk, layout, state, changed),
    }
}

/// Durably records every queue, in the file that `state` does not use.
pub(crate) fn rewrite(queues: &Queues, layout: &Layout, state: TableState) -> Result<TableState> {
    append(&queues.files.disk, layout, TableState { file: 1 - state.file, len: 0, crc: 0 }, &queues.all())
}

fn append(disk: &Disk, layout: &Layout, state: TableState, queues: &[Arc<Queue>]) -> Result<TableState> {
    let mut bytes = Vec::new();
    for queue in queues {
        let stored = queue.state.lock();
        queue_table::encode_row(&mut bytes, &queue.topic, queue.id, stored.first, stored.stored);
    }
    let file = disk.open(&layout.queue_table(state.file), Access::Create)?;
    file.write(state.len, &bytes)?;
    file.sync()?;
    if state.len == 0 {
        disk.sync_dir(&layout.own_dir())?;
    }
    let mut crc = crc32fast::Hasher::new_with_initial(state.crc);
    crc.update(&bytes);
    Ok(TableState { file: state.file, len: state.len + bytes.len() as u64, crc: crc.finalize() })
}
