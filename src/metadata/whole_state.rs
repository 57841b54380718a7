//! Stating all three tables as changes, for a replica that may lack any earlier change.
//!
//! Each row is put, and each gap between two keys is cleared. Any part of that is right by itself, so it can be spread
//! over many records, with other changes between them.

use serde_json::Value;

use super::Metadata;
use super::json::whole_number;
use crate::format::changes::{Change, MAX_KEY_LEN, TableId};

/// How far the stating has come.
#[derive(Clone, Default)]
pub(crate) struct WholeStateCursor {
    /// The index of the current table in [`TableId::ALL`].
    table: usize,
    /// The key of the last row that is stated in full.
    after: Option<String>,
    /// In a row of offsets that is too large for one change, how many queues are stated.
    queues_done: usize,
}

impl Metadata {
    /// Encodes the next part of the whole state, and moves `cursor` past it. The result is empty at the end.
    /// It has about `target_len` bytes, and at most `max_len`.
    pub fn encode_whole_state(&self, cursor: &mut WholeStateCursor, target_len: usize, max_len: usize) -> Vec<u8> {
        let tables = self.tables.lock();
        let mut changes = Vec::new();
        while changes.len() < target_len
            && let Some(&id) = TableId::ALL.get(cursor.table)
        {
            let table = tables.table(id);
            if table.head().load_error.is_some() {
                cursor.table += 1;
                continue;
            }
            let mut next = cursor.clone();
            let row = table
                .rows_after(cursor.after.as_deref())
                .find(|(key, _)| key.len() <= MAX_KEY_LEN);
            let step = encode_step(id, &mut next, row, max_len);
            if changes.len() + step.len() > max_len {
                break;
            }
            changes.extend(step);
            *cursor = next;
        }
        changes
    }
}

/// Encodes the gap after `cursor` and the `row` that ends the gap, in at most `max_len` bytes.
fn encode_step(table: TableId, cursor: &mut WholeStateCursor, row: Option<(&str, Value)>, max_len: usize) -> Vec<u8> {
    let mut step = Vec::new();
    let before = row.as_ref().map(|(key, _)| *key);
    Change::RemoveBetween {
        table,
        after: cursor.after.as_deref(),
        before,
    }
    .encode(&mut step);
    if step.len() > max_len {
        step.clear();
    }
    let Some((key, json)) = row else {
        *cursor = WholeStateCursor {
            table: cursor.table + 1,
            ..WholeStateCursor::default()
        };
        return step;
    };
    Change::Put {
        table,
        key,
        json: json.to_string().as_bytes(),
    }
    .encode(&mut step);
    if step.len() > max_len {
        step.clear();
        if table != TableId::Offsets {
            log::warn!("the settings of {key:.300?} do not fit in a log file, so replicas do not get them");
        } else if !encode_commits(key, &json, &mut cursor.queues_done, &mut step, max_len) {
            return step;
        }
    }
    cursor.after = Some(key.to_owned());
    cursor.queues_done = 0;
    step
}

/// Encodes as many more of a row's offsets as fit in `max_len` bytes. Returns whether no more can follow.
fn encode_commits(key: &str, row: &Value, queues_done: &mut usize, step: &mut Vec<u8>, max_len: usize) -> bool {
    for (queue_id, offset) in row.as_object().into_iter().flatten().skip(*queues_done) {
        let len_before = step.len();
        if let (Ok(queue_id), Some(offset)) = (queue_id.parse(), whole_number(offset)) {
            Change::Commit { key, queue_id, offset }.encode(step);
        }
        if step.len() > max_len {
            step.truncate(len_before);
            return step.is_empty();
        }
        *queues_done += 1;
    }
    true
}
