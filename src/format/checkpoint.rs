//! The two checkpoints: ours, which goes by offset, and Java's, which goes by time.

use super::index::{Geometry, Header};
use super::{Reader, field};

/// Ours has two slots of this length, written in turn, so that a torn write spoils only one.
pub(crate) const SLOT_LEN: usize = 4096;
pub(crate) const JAVA_LEN: usize = 4096;

pub(crate) const MAGIC: [u8; 8] = *b"MQSTORE\n";
const VERSION: u32 = 1;

/// What was durable when a checkpoint was taken, and the sizes of the store's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// The slot with the higher sequence is the newer.
    pub sequence: u64,
    /// Also in the lock file, until Java overwrites it.
    pub token: [u8; 4],
    pub clean: bool,
    /// The queue files may hold entries that the table does not vouch for, and must be trimmed.
    pub untrimmed: bool,
    pub index_enabled: bool,
    pub log_file_len: u64,
    pub queue_file_len: u64,
    pub geometry: Geometry,
    pub log_start: u64,
    /// The log is on disk up to here. A bad record below it is damage.
    pub log_mark: u64,
    /// The newest queued record below `log_mark`, by which the log is recognised.
    pub last_record: Option<RecordId>,
    /// Every record from here on carries `__CRC32#`.
    pub crc_from: u64,
    /// In sync mode, the most bytes written between two syncs; otherwise 0.
    pub sync_group_cap: u64,
    /// The queue files and the queue table cover the log up to here.
    pub queue_mark: u64,
    pub table: TableState,
    pub index: IndexState,
    /// Dispatch hooks have seen the log up to here.
    pub hook_mark: u64,
    /// `mqstore/removals` has been written, so that without it something is lost.
    pub has_removals: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecordId {
    pub log_offset: u64,
    pub store_timestamp: i64,
}

/// Which bytes of which queue table file count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TableState {
    pub file: u8,
    pub len: u64,
    pub crc: u32,
}

/// The index as it was last published.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexState {
    /// The index covers the log up to here.
    pub mark: u64,
    /// The names of the oldest and newest files; 0 if there are none.
    pub first_name: u64,
    pub last_name: u64,
    pub last_header: Header,
    /// Of the names and headers of all files but the newest.
    pub full_files_crc: u32,
}

/// What a slot holds.
pub(crate) enum Slot {
    Valid(Box<Checkpoint>),
    /// Intact, but written by a later release.
    Newer,
    Invalid,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let last_record = self.last_record.unwrap_or_default();
        let flags = [self.clean, self.untrimmed, self.index_enabled, self.last_record.is_some()];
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
        ];
        let mut slot = fields.concat();
        slot.resize(SLOT_LEN - 4, 0);
        slot.extend(crc32fast::hash(&slot).to_be_bytes());
        slot
    }

    pub fn decode(slot: &[u8]) -> Slot {
        let Some((content, crc)) = slot.split_last_chunk::<4>() else { return Slot::Invalid };
        if slot.len() != SLOT_LEN || !slot.starts_with(&MAGIC) || crc32fast::hash(content).to_be_bytes() != *crc {
            return Slot::Invalid;
        }
        if u32::from_be_bytes(field(content, 8)) > VERSION {
            return Slot::Newer;
        }
        match Self::decode_fields(&mut Reader(&content[12..])).filter(Self::is_possible) {
            Some(checkpoint) => Slot::Valid(Box::new(checkpoint)),
            None => Slot::Invalid,
        }
    }

    fn decode_fields(reader: &mut Reader<'_>) -> Option<Self> {
        let (token, sequence) = (reader.array()?, reader.u64()?);
        let [clean, untrimmed, index_enabled, has_last_record] = reader.array::<4>()?.map(|flag| flag != 0);
        Some(Self {
            sequence,
            token,
            clean,
            untrimmed,
            index_enabled,
            log_file_len: reader.u64()?,
            queue_file_len: reader.u64()?,
            geometry: Geometry { slots: reader.u32()?, entries: reader.u32()? },
            log_start: reader.u64()?,
            log_mark: reader.u64()?,
            last_record: Some(RecordId { log_offset: reader.u64()?, store_timestamp: reader.i64()? })
                .filter(|_| has_last_record),
            crc_from: reader.u64()?,
            sync_group_cap: reader.u64()?,
            queue_mark: reader.u64()?,
            table: TableState { file: reader.u8()?, len: reader.u64()?, crc: reader.u32()? },
            index: IndexState {
                mark: reader.u64()?,
                first_name: reader.u64()?,
                last_name: reader.u64()?,
                last_header: Header::decode(&reader.array()?),
                full_files_crc: reader.u32()?,
            },
            hook_mark: reader.u64()?,
            has_removals: reader.u8()? != 0,
        })
    }

    fn is_possible(&self) -> bool {
        self.log_file_len > 0 && self.queue_file_len > 0 && self.geometry.is_usable() && self.table.file < 2
    }
}

/// The three times in Java's `checkpoint`. Lower is always safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct JavaCheckpoint {
    /// The store time of a flushed record.
    pub log_time: i64,
    /// After a crash Java scans the log from before this time.
    pub queue_time: i64,
    /// After a crash Java deletes the index files that end later than this.
    pub index_time: i64,
}

impl JavaCheckpoint {
    pub fn decode(bytes: &[u8]) -> Self {
        let [log_time, queue_time, index_time] = [0, 8, 16].map(|at| i64::from_be_bytes(field(bytes, at)));
        Self { log_time, queue_time, index_time }
    }

    /// The offsets that 5.x keeps after the times are zeroed, which makes it go by the times.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.log_time, self.queue_time, self.index_time].map(i64::to_be_bytes).concat();
        bytes.resize(JAVA_LEN, 0);
        bytes
    }
}
