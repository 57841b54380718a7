//! The formats of the two checkpoint files: `mqstore.checkpoint`, which records log offsets, and RocketMQ's
//! `checkpoint`, which records store times.

use super::index::{Geometry, Header};
use super::{Reader, field};

/// The length of a checkpoint slot. `mqstore.checkpoint` has two, which are written in turn, so that a torn write
/// damages only one.
pub(crate) const SLOT_LEN: usize = 4096;
/// The length of RocketMQ's `checkpoint` file.
pub(crate) const JAVA_LEN: usize = 4096;

pub(crate) const MAGIC: [u8; 8] = *b"MQSTORE\n";
/// Version 2 has the fields from `metadata_mark` on. An earlier release must refuse such a store, since it would neither
/// replay changes of metadata nor truncate an unfinished write.
const VERSION: u32 = 2;
/// The length of the magic and the version, which start a checkpoint slot.
const HEAD_LEN: usize = 12;
/// The length of the CRC that ends a checkpoint slot.
const CRC_LEN: usize = 4;

/// What was durable when a checkpoint was taken, and the sizes of the store's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Of the two checkpoint slots, the one with the higher sequence is the newer.
    pub sequence: u64,
    /// The token that mqstore also wrote to the lock file. RocketMQ overwrites the lock file when it starts, so a
    /// different token there means that this checkpoint is out of date.
    pub token: [u8; 4],
    /// Whether the store was closed cleanly.
    pub clean: bool,
    /// Whether the queue files may contain entries that the queue table does not list, and so must be trimmed.
    pub untrimmed: bool,
    pub index_enabled: bool,
    pub log_file_len: u64,
    pub queue_file_len: u64,
    pub geometry: Geometry,
    /// The log files below this log offset have expired.
    pub log_start: u64,
    /// The log is on disk up to this log offset. A bad record below it is damage, not a torn tail.
    pub log_mark: u64,
    /// The newest queued record below `log_mark`. Recovery looks for it to check that the log is the same log.
    pub last_record: Option<RecordId>,
    /// Every record from this log offset on has `__CRC32#`.
    pub crc_from: u64,
    /// In sync mode, the maximum number of bytes written between two syncs. In other modes it is 0.
    pub sync_group_cap: u64,
    /// The queue files and the queue table cover the log up to this log offset.
    pub queue_mark: u64,
    pub table: TableState,
    pub index: IndexState,
    /// Dispatch hooks have seen the log up to this log offset.
    pub hook_mark: u64,
    /// Whether `mqstore/removals` has been written. If so, a missing file means that its content was lost.
    pub has_removals: bool,
    /// The files in `config/` have every change of metadata below this log offset.
    pub metadata_mark: u64,
    /// Whether the log is known to be no copy of another store's, so that a change of metadata may be appended to it.
    pub owns_log: bool,
    /// The deduplication journal has the ids below this log offset.
    pub dedup_mark: u64,
    pub dedup_journal: TableState,
    /// The deduplication window that an open last named, in milliseconds, or 0 if none has.
    pub dedup_window_ms: u64,
}

/// Identifies a record well enough to tell it from one at the same log offset in a different log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecordId {
    pub log_offset: u64,
    pub store_timestamp: i64,
}

/// The valid part of a journal that alternates between two files: the queue table, or the deduplication journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TableState {
    /// Which of the two files, 0 or 1, is current.
    pub file: u8,
    /// How many bytes at the start of the current file are valid.
    pub len: u64,
    /// The CRC of the valid bytes.
    pub crc: u32,
}

impl TableState {
    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            file: reader.u8()?,
            len: reader.u64()?,
            crc: reader.u32()?,
        })
    }
}

/// The index as it was last published.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexState {
    /// The index covers the log up to this log offset.
    pub mark: u64,
    /// The name of the oldest index file, or 0 if there is none.
    pub first_name: u64,
    /// The name of the newest index file, or 0 if there is none.
    pub last_name: u64,
    /// The header of the newest index file, as of `mark`.
    pub last_header: Header,
    /// The CRC of the names and headers of all index files but the newest.
    pub full_files_crc: u32,
}

/// The result of decoding one checkpoint slot.
pub(crate) enum CheckpointSlot {
    Valid(Box<Checkpoint>),
    /// The checkpoint slot is intact, but a later release wrote it.
    Newer,
    /// The checkpoint slot is unwritten, torn or damaged.
    Invalid,
}

impl Checkpoint {
    /// Encodes one checkpoint slot, of [`SLOT_LEN`] bytes.
    pub fn encode(&self) -> Vec<u8> {
        let last_record = self.last_record.unwrap_or_default();
        let flags = [
            self.clean,
            self.untrimmed,
            self.index_enabled,
            self.last_record.is_some(),
        ];
        let fields: &[&[u8]] = &[
            &MAGIC,
            &VERSION.to_be_bytes(),
            &self.token,
            &self.sequence.to_be_bytes(),
            &flags.map(u8::from),
            &self.log_file_len.to_be_bytes(),
            &self.queue_file_len.to_be_bytes(),
            &self.geometry.slots.to_be_bytes(),
            &self.geometry.entries.to_be_bytes(),
            &self.log_start.to_be_bytes(),
            &self.log_mark.to_be_bytes(),
            &last_record.log_offset.to_be_bytes(),
            &last_record.store_timestamp.to_be_bytes(),
            &self.crc_from.to_be_bytes(),
            &self.sync_group_cap.to_be_bytes(),
            &self.queue_mark.to_be_bytes(),
            &[self.table.file],
            &self.table.len.to_be_bytes(),
            &self.table.crc.to_be_bytes(),
            &self.index.mark.to_be_bytes(),
            &self.index.first_name.to_be_bytes(),
            &self.index.last_name.to_be_bytes(),
            &self.index.last_header.encode(),
            &self.index.full_files_crc.to_be_bytes(),
            &self.hook_mark.to_be_bytes(),
            &[self.has_removals.into()],
            &self.metadata_mark.to_be_bytes(),
            &[self.owns_log.into()],
            &self.dedup_mark.to_be_bytes(),
            &[self.dedup_journal.file],
            &self.dedup_journal.len.to_be_bytes(),
            &self.dedup_journal.crc.to_be_bytes(),
            &self.dedup_window_ms.to_be_bytes(),
        ];
        let mut slot = fields.concat();
        slot.resize(SLOT_LEN - CRC_LEN, 0);
        slot.extend(crc32fast::hash(&slot).to_be_bytes());
        slot
    }

    pub fn decode(slot: &[u8]) -> CheckpointSlot {
        let Some((content, crc)) = slot.split_last_chunk::<CRC_LEN>() else {
            return CheckpointSlot::Invalid;
        };
        let is_intact =
            slot.len() == SLOT_LEN && slot.starts_with(&MAGIC) && crc32fast::hash(content).to_be_bytes() == *crc;
        if !is_intact {
            return CheckpointSlot::Invalid;
        }
        let version = u32::from_be_bytes(field(content, MAGIC.len()));
        if version > VERSION {
            return CheckpointSlot::Newer;
        }
        match Self::decode_fields(&mut Reader(&content[HEAD_LEN..])) {
            Some(mut checkpoint) if checkpoint.is_plausible() => {
                if version == 1 {
                    // The later fields are zeros there. Its writer kept `config/` complete, and knew no ids.
                    checkpoint.metadata_mark = u64::MAX;
                    checkpoint.dedup_mark = checkpoint.queue_mark;
                }
                CheckpointSlot::Valid(Box::new(checkpoint))
            }
            _ => CheckpointSlot::Invalid,
        }
    }

    /// Decodes the fields after the version. They are read in the order in which this function names them.
    fn decode_fields(reader: &mut Reader<'_>) -> Option<Self> {
        let token = reader.array()?;
        let sequence = reader.u64()?;
        let [clean, untrimmed, index_enabled, has_last_record] = reader.array::<4>()?.map(|flag| flag != 0);
        Some(Self {
            sequence,
            token,
            clean,
            untrimmed,
            index_enabled,
            log_file_len: reader.u64()?,
            queue_file_len: reader.u64()?,
            geometry: Geometry {
                slots: reader.u32()?,
                entries: reader.u32()?,
            },
            log_start: reader.u64()?,
            log_mark: reader.u64()?,
            last_record: {
                // The two fields take their place even when there is no last record.
                let record = RecordId {
                    log_offset: reader.u64()?,
                    store_timestamp: reader.i64()?,
                };
                has_last_record.then_some(record)
            },
            crc_from: reader.u64()?,
            sync_group_cap: reader.u64()?,
            queue_mark: reader.u64()?,
            table: TableState::decode(reader)?,
            index: IndexState {
                mark: reader.u64()?,
                first_name: reader.u64()?,
                last_name: reader.u64()?,
                last_header: Header::decode(&reader.array()?),
                full_files_crc: reader.u32()?,
            },
            hook_mark: reader.u64()?,
            has_removals: reader.u8()? != 0,
            metadata_mark: reader.u64()?,
            owns_log: reader.u8()? != 0,
            dedup_mark: reader.u64()?,
            dedup_journal: TableState::decode(reader)?,
            dedup_window_ms: reader.u64()?,
        })
    }

    /// Whether the file sizes and the journals' file numbers are ones that a store can have.
    fn is_plausible(&self) -> bool {
        self.log_file_len > 0
            && self.queue_file_len > 0
            && self.geometry.is_usable()
            && self.table.file < 2
            && self.dedup_journal.file < 2
    }
}

/// The three store times in RocketMQ's `checkpoint`. A lower time than the true one is always safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct JavaCheckpoint {
    /// The store time of a flushed record.
    pub log_time: i64,
    /// After a crash, RocketMQ scans the log from before this time.
    pub queue_time: i64,
    /// After a crash, RocketMQ deletes the index files that end later than this time.
    pub index_time: i64,
}

impl JavaCheckpoint {
    pub fn decode(bytes: &[u8]) -> Self {
        Self {
            log_time: i64::from_be_bytes(field(bytes, 0)),
            queue_time: i64::from_be_bytes(field(bytes, 8)),
            index_time: i64::from_be_bytes(field(bytes, 16)),
        }
    }

    /// Encodes the whole file. The offsets that RocketMQ 5.x keeps after the times are written as 0, which makes
    /// RocketMQ recover by the times.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.log_time, self.queue_time, self.index_time]
            .map(i64::to_be_bytes)
            .concat();
        bytes.resize(JAVA_LEN, 0);
        bytes
    }
}
