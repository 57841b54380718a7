//! Changes to topics, groups and consumer offsets, as a write header carries them through the log.
//!
//! Each change sets or removes something outright, so applying a run of them again does no harm.

use super::Reader;

/// The longest key that a change can name. One more stands for "no bound".
pub(crate) const MAX_KEY_LEN: usize = u16::MAX as usize - 1;
const UNBOUNDED: u16 = u16::MAX;

const PUT: u8 = 1;
const REMOVE: u8 = 2;
const REMOVE_BETWEEN: u8 = 3;
const COMMIT: u8 = 4;

/// A table of metadata. Its rows are those of the JSON file of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableId {
    Topics = 0,
    Groups = 1,
    /// The keys of this table are `TOPIC@GROUP`.
    Offsets = 2,
}

impl TableId {
    pub const ALL: [Self; 3] = [Self::Topics, Self::Groups, Self::Offsets];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change<'a> {
    /// Replaces a row by this JSON.
    Put {
        table: TableId,
        key: &'a str,
        json: &'a [u8],
    },
    Remove {
        table: TableId,
        key: &'a str,
    },
    /// Removes the rows whose keys lie strictly between two. With a `Put` for each row, these state a whole table.
    RemoveBetween {
        table: TableId,
        after: Option<&'a str>,
        before: Option<&'a str>,
    },
    /// Sets one queue's offset in a row of [`TableId::Offsets`].
    Commit {
        key: &'a str,
        queue_id: u32,
        offset: u64,
    },
}

impl<'a> Change<'a> {
    pub fn table(&self) -> TableId {
        match *self {
            Self::Put { table, .. } | Self::Remove { table, .. } | Self::RemoveBetween { table, .. } => table,
            Self::Commit { .. } => TableId::Offsets,
        }
    }

    /// Appends the change to `out`. No key may be longer than [`MAX_KEY_LEN`].
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Put { table, key, json } => {
                out.extend([PUT, table as u8]);
                encode_key(out, Some(key));
                out.extend((json.len() as u32).to_be_bytes());
                out.extend_from_slice(json);
            }
            Self::Remove { table, key } => {
                out.extend([REMOVE, table as u8]);
                encode_key(out, Some(key));
            }
            Self::RemoveBetween { table, after, before } => {
                out.extend([REMOVE_BETWEEN, table as u8]);
                encode_key(out, after);
                encode_key(out, before);
            }
            Self::Commit { key, queue_id, offset } => {
                out.extend([COMMIT, TableId::Offsets as u8]);
                encode_key(out, Some(key));
                out.extend(queue_id.to_be_bytes());
                out.extend(offset.to_be_bytes());
            }
        }
    }

    /// The changes in `bytes`, up to the first that cannot be decoded.
    pub fn decode_all(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut reader = Reader(bytes);
        std::iter::from_fn(move || Self::decode(&mut reader)).fuse()
    }

    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        let kind = reader.u8()?;
        let table = *TableId::ALL.get(usize::from(reader.u8()?))?;
        let key = decode_key(reader)?;
        match kind {
            PUT => {
                let len = reader.u32()?;
                Some(Self::Put {
                    table,
                    key: key?,
                    json: reader.bytes(len as usize)?,
                })
            }
            REMOVE => Some(Self::Remove { table, key: key? }),
            REMOVE_BETWEEN => Some(Self::RemoveBetween {
                table,
                after: key,
                before: decode_key(reader)?,
            }),
            COMMIT => Some(Self::Commit {
                key: key?,
                queue_id: reader.u32()?,
                offset: reader.u64()?,
            }),
            _ => None,
        }
    }
}

fn encode_key(out: &mut Vec<u8>, key: Option<&str>) {
    let len = key.map_or(UNBOUNDED, |key| key.len() as u16);
    out.extend(len.to_be_bytes());
    out.extend_from_slice(key.unwrap_or_default().as_bytes());
}

/// The outer `None` is a decoding error, and the inner one is "no bound".
fn decode_key<'a>(reader: &mut Reader<'a>) -> Option<Option<&'a str>> {
    match reader.u16()? {
        UNBOUNDED => Some(None),
        len => str::from_utf8(reader.bytes(len.into())?).ok().map(Some),
    }
}

/// The key of a group's offsets in a topic.
pub(crate) fn offsets_key(group: &str, topic: &str) -> String {
    [topic, "@", group].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_decode_as_they_were_encoded_and_a_cut_one_ends_the_list() {
        let changes = [
            Change::Put {
                table: TableId::Topics,
                key: "t",
                json: b"{}",
            },
            Change::Remove {
                table: TableId::Groups,
                key: "",
            },
            Change::RemoveBetween {
                table: TableId::Offsets,
                after: None,
                before: Some("t@g"),
            },
            Change::Commit {
                key: "t@g",
                queue_id: 3,
                offset: u64::MAX,
            },
        ];
        let mut bytes = Vec::new();
        changes.iter().for_each(|change| change.encode(&mut bytes));
        assert!(Change::decode_all(&bytes).eq(changes));
        assert!(Change::decode_all(&bytes[..bytes.len() - 1]).eq(changes[..3].iter().copied()));
    }
}
