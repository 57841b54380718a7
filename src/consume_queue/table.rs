//! The queue table: which queues exist, and which queue offsets their files contain.
//!
//! With the table, an open reads no queue file, a put never waits for one, and the loss of one is noticed.
//!
//! The table is a journal in which each queue's last row wins. Each checkpoint appends the rows that have changed.
//! When the journal has grown long, all rows are written to the other of two files. The checkpoint records which file
//! is current, and the length and checksum of its valid part.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Queue, Queues};
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::format::checkpoint::TableState;
use crate::format::queue_table::{self, ROW_OVERHEAD, Row};
use crate::layout::Layout;

/// The length of a typical topic name, for estimating how long a rewritten table would be.
const TYPICAL_TOPIC_LEN: u64 = 40;
/// A journal of up to this many bytes is never rewritten for its length.
const SHORT_JOURNAL_LEN: u64 = 64 << 10;

/// Reads each queue's latest row. Returns `None` if the file is malformed, or is not what `state` describes.
pub(crate) fn load(disk: &Disk, layout: &Layout, state: TableState) -> Result<Option<Vec<Row>>> {
    let bytes = disk.read_prefix(&layout.queue_table(state.file), state.len)?;
    if bytes.len() as u64 != state.len || crc32fast::hash(&bytes) != state.crc {
        return Ok(None);
    }
    let Some(rows) = queue_table::decode(&bytes) else {
        return Ok(None);
    };
    let latest_rows: BTreeMap<_, _> = rows
        .into_iter()
        .map(|row| ((row.topic.clone(), row.queue_id), row))
        .collect();
    Ok(Some(latest_rows.into_values().collect()))
}

/// Durably records the stored range of each queue in `changed`, and returns the table's new state.
pub(crate) fn update(
    queues: &Queues,
    layout: &Layout,
    state: TableState,
    changed: &[Arc<Queue>],
) -> Result<TableState> {
    if changed.is_empty() {
        return Ok(state);
    }
    let rewritten_len = queues.count() * (ROW_OVERHEAD as u64 + TYPICAL_TOPIC_LEN);
    let max_journal_len = SHORT_JOURNAL_LEN.max(2 * rewritten_len);
    if state.len > max_journal_len {
        rewrite(queues, layout, state)
    } else {
        append_rows(queues.files.disk(), layout, state, changed)
    }
}

/// Durably records every queue in the file that `state` does not use, and returns the table's new state.
pub(crate) fn rewrite(queues: &Queues, layout: &Layout, state: TableState) -> Result<TableState> {
    let empty_other_file = TableState {
        file: 1 - state.file,
        len: 0,
        crc: 0,
    };
    append_rows(queues.files.disk(), layout, empty_other_file, &queues.all())
}

/// Durably appends a row for each of `queues` to the journal that `state` describes.
fn append_rows(disk: &Disk, layout: &Layout, state: TableState, queues: &[Arc<Queue>]) -> Result<TableState> {
    let mut bytes = Vec::new();
    for queue in queues {
        let stored = queue.stored_range();
        queue_table::encode_row(&mut bytes, queue.topic(), queue.id(), stored.start, stored.end);
    }
    let file = disk.open(&layout.queue_table(state.file), Access::Create)?;
    file.write(state.len, &bytes)?;
    file.sync()?;
    let may_be_new_file = state.len == 0;
    if may_be_new_file {
        disk.sync_dir(&layout.mqstore_dir())?;
    }
    let mut crc = crc32fast::Hasher::new_with_initial(state.crc);
    crc.update(&bytes);
    Ok(TableState {
        file: state.file,
        len: state.len + bytes.len() as u64,
        crc: crc.finalize(),
    })
}
