//! What a half message says of its transaction, and the op message that ends it.

use serde::{Deserialize, Serialize};

use crate::broker::core::envelope::Envelope;
use crate::broker::core::names::{FIRST_CHECK_SECONDS, OP_HALF_TOPIC, TRANSACTION_CHECK_TIMES};
use crate::{Message, Record};

/// The tag of an op message, whose body lists the queue offsets of the half messages that it ends.
const OP_TAG: &str = "d";
/// RocketMQ gives this property to its copy of a half message. An op message for that offset ends the copy too.
const FIRST_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
/// The copy of a half message that has been carried forward has its [`History`] in this property.
const HISTORY: &str = "MQS_TRANSACTION_HISTORY";
/// A half message can put its first check off by at most this.
const MAX_FIRST_CHECK_MS: u64 = 72 * 3_600_000;

pub fn op_message(half_offsets: &str) -> Message<'_> {
    Message::new(OP_HALF_TOPIC, half_offsets).tag(OP_TAG).wait(false)
}

/// The offsets of the half messages that an op message ends.
pub fn ended_by<'a>(op: &Record<'a>) -> impl Iterator<Item = u64> + use<'a> {
    let list = str::from_utf8(op.body()).ok().filter(|_| op.tag() == Some(OP_TAG));
    list.unwrap_or_default()
        .split(',')
        .filter_map(|offset| offset.parse().ok())
}

/// Where a half message is. A producer names its transaction by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HalfPlace {
    pub offset: u64,
    pub log_offset: u64,
}

impl HalfPlace {
    pub fn of(half: &Record<'_>) -> Self {
        Self {
            offset: half.queue_offset(),
            log_offset: half.log_offset(),
        }
    }
}

/// What the copy of a half message must remember of the original. Times are in Unix milliseconds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub opened_at: i64,
    pub check_at: i64,
    /// The first place, which the producer's send was told, and the latest, which a check may just have told.
    pub former_places: Vec<HalfPlace>,
}

impl History {
    /// `timeout_ms` is how long a transaction is open before its first check, unless its half message asks for longer.
    pub fn of(half: &Record<'_>, timeout_ms: i64) -> Self {
        if let Some(carried) = half.property(HISTORY).and_then(|text| serde_json::from_str(text).ok()) {
            return carried;
        }
        let asked_ms = number(half, FIRST_CHECK_SECONDS).unwrap_or(0).saturating_mul(1000);
        let wait_ms = timeout_ms.max(asked_ms.min(MAX_FIRST_CHECK_MS) as i64);
        Self {
            opened_at: half.store_timestamp(),
            check_at: half.store_timestamp().saturating_add(wait_ms),
            former_places: Vec::new(),
        }
    }
}

/// The copy that takes the place of `half` at the end of the queue.
pub fn carried_copy<'a>(half: &Record<'a>, mut history: History, check_count: u32) -> Envelope<'a> {
    history.former_places.truncate(1);
    history.former_places.push(HalfPlace::of(half));
    let mut copy = Envelope::copy_of(half);
    remove_bookkeeping(&mut copy);
    copy.push(HISTORY, serde_json::to_string(&history).expect("numbers are JSON"));
    copy.push(TRANSACTION_CHECK_TIMES, check_count.to_string());
    copy
}

/// Removes the properties that only a broker may give a half message.
pub fn remove_bookkeeping(envelope: &mut Envelope<'_>) {
    envelope.remove(&[FIRST_OFFSET, HISTORY, TRANSACTION_CHECK_TIMES]);
}

/// The offset of the half message of which RocketMQ has made this copy.
pub fn original_offset(half: &Record<'_>) -> Option<u64> {
    number(half, FIRST_OFFSET)
}

pub fn check_count(half: &Record<'_>) -> u32 {
    number(half, TRANSACTION_CHECK_TIMES).unwrap_or(0) as u32
}

fn number(half: &Record<'_>, property: &str) -> Option<u64> {
    half.property(property)?.parse().ok()
}
