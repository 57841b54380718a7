//! The format of `mqstore/holds`, which records what retention must leave: the named holds, the positions of the named
//! hooks, and the retention period that the store remembers.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Reader;

pub(crate) const MAGIC: [u8; 8] = *b"MQSHOLD\n";

// Each row starts with its kind, which is one of these, and its name.
pub(crate) const OFFSET_HOLD: u8 = 1;
pub(crate) const GROUP_HOLD: u8 = 2;
pub(crate) const HOOK: u8 = 3;
pub(crate) const RETENTION: u8 = 4;

/// The number of milliseconds that stands for a retention without end.
const FOR_EVER_MS: u64 = u64::MAX;
const MAX_NAME_LEN: usize = 127;

/// What a hold keeps retention from deleting. See [`Store::set_hold`](crate::Store::set_hold).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hold {
    /// The log from this log offset on.
    From(u64),
    /// What this consumer group has yet to read, in every queue of each topic in which it has committed an offset.
    Group(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HoldRows {
    pub holds: BTreeMap<String, Hold>,
    /// For each named hook, the log offset below which it has flushed its work.
    pub hooks: BTreeMap<String, u64>,
    /// The remembered retention period. `Duration::MAX` is for ever.
    pub retention: Option<Duration>,
}

impl HoldRows {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (name, hold) in &self.holds {
            match hold {
                Hold::From(log_offset) => push_number_row(&mut bytes, OFFSET_HOLD, name, *log_offset),
                Hold::Group(group) => {
                    bytes.push(GROUP_HOLD);
                    push_text(&mut bytes, name);
                    push_text(&mut bytes, group);
                }
            }
        }
        for (name, position) in &self.hooks {
            push_number_row(&mut bytes, HOOK, name, *position);
        }
        if let Some(period) = self.retention {
            let period_ms = period.as_millis().try_into().unwrap_or(FOR_EVER_MS);
            push_number_row(&mut bytes, RETENTION, "", period_ms);
        }
        bytes
    }

    /// Returns `None` if a row is malformed.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut rows = Self::default();
        while let Some(kind) = reader.u8() {
            let name = read_text(&mut reader)?;
            match kind {
                OFFSET_HOLD => _ = rows.holds.insert(name, Hold::From(reader.u64()?)),
                GROUP_HOLD => _ = rows.holds.insert(name, Hold::Group(read_text(&mut reader)?)),
                HOOK => _ = rows.hooks.insert(name, reader.u64()?),
                RETENTION => {
                    rows.retention = Some(match reader.u64()? {
                        FOR_EVER_MS => Duration::MAX,
                        period_ms => Duration::from_millis(period_ms),
                    });
                }
                _ => return None,
            }
        }
        Some(rows)
    }
}

/// Checks the name of a hold or a hook. The error gives the rule.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.%|".contains(&byte);
    if (1..=MAX_NAME_LEN).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let shown: String = name.chars().take(MAX_NAME_LEN + 1).collect();
    Err(format!(
        "the name {shown:?} is not 1 to {MAX_NAME_LEN} characters of a-z A-Z 0-9 _ - . % |"
    ))
}

fn push_number_row(bytes: &mut Vec<u8>, kind: u8, name: &str, number: u64) {
    bytes.push(kind);
    push_text(bytes, name);
    bytes.extend(number.to_be_bytes());
}

fn push_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.push(text.len() as u8);
    bytes.extend(text.as_bytes());
}

fn read_text(reader: &mut Reader<'_>) -> Option<String> {
    let len = reader.u8()?;
    let text = str::from_utf8(reader.bytes(usize::from(len))?).ok()?;
    Some(text.to_owned())
}
