//! Filling the log's holes with valid records.
//!
//! RocketMQ takes a blank for the end of a file, so a blank can fill only a hole that reaches that end. RocketMQ also
//! appends queue entries without checking their offsets, so each lost message needs a *placeholder* record with its
//! queue offset. The rest of a hole is filled with *padding*: rolled-back records, which get no queue entry.

use std::net::Ipv4Addr;
use std::ops::Range;

use super::losses::{Gap, LostMessages};
use crate::commit_log::LogFiles;
use crate::consume_queue::Queues;
use crate::disk::{Access, File};
use crate::error::Result;
use crate::format::draft::{Draft, Placement, Rules};
use crate::format::properties::CRC_LEN;
use crate::format::record::{self, HEAD_LEN, PLACEHOLDER_MARKER};
use crate::format::topic;
use crate::message::{Message, Transaction};

/// Padding is split into records of about this size, because RocketMQ allocates a record's whole size to check it.
const PADDING_RECORD_SIZE: u64 = 1 << 20;
/// The topic of a padding record that has no room for [`topic::CONTROL`], because the lost record's topic was shorter.
const SHORTEST_TOPIC: &str = "_";

/// A hole, and the store time for the records that will fill it.
pub(super) struct HoleToFill {
    pub log_range: Range<u64>,
    pub store_timestamp: i64,
}

/// Which placeholders go into which hole.
pub(super) struct FillPlan {
    gaps: Vec<Gap>,
    /// The parts of all holes, in log order.
    parts: Vec<HolePart>,
}

/// The part of a hole that lies in one log file.
struct HolePart {
    log_range: Range<u64>,
    store_timestamp: i64,
    placeholders: Vec<Placeholder>,
    /// The bytes that are left for more placeholders. Their checksums count only where the log requires checksums.
    free_bytes: u64,
}

struct Placeholder {
    /// The index in [`FillPlan::gaps`] of the gap that has the message's topic and queue.
    gap_index: usize,
    queue_offset: u64,
}

/// Whether a record ends with the checksum of the whole record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RecordCrc {
    With,
    Without,
}

impl FillPlan {
    /// Finds a place in `holes`, which are in log order, for each lost message in `gaps`.
    pub fn new(files: &LogFiles, queues: &Queues, holes: &[HoleToFill], gaps: Vec<Gap>) -> Result<Self> {
        let mut parts = split_at_file_ends(files, holes);
        for (gap_index, gap) in gaps.iter().enumerate() {
            assign_placeholders(files, queues, &mut parts, gap_index, gap)?;
        }
        Ok(Self { gaps, parts })
    }

    /// Durably fills every hole, and creates the log files that are missing.
    pub fn write(&self, files: &LogFiles) -> Result<()> {
        for part in &self.parts {
            let base = files.base_of(part.log_range.start);
            let file = files.disk().open(&files.path(base), Access::Create)?;
            file.set_len(files.file_len())?;
            let mut writer = PartWriter {
                file: &file,
                base,
                log_offset: part.log_range.start,
                end: part.log_range.end,
                reaches_file_end: part.log_range.end == base + files.file_len(),
                store_timestamp: part.store_timestamp,
            };
            self.write_placeholders(&mut writer, &part.placeholders)?;
            if writer.reaches_file_end {
                writer.write_blank()?;
            } else {
                writer.write_padding()?;
            }
            file.sync()?;
        }
        files.sync_dirs()
    }

    /// Writes the placeholders of one part. They get whole-record checksums if the part has room for all of those.
    fn write_placeholders(&self, writer: &mut PartWriter<'_>, placeholders: &[Placeholder]) -> Result<()> {
        let size_with_crcs: u64 = placeholders
            .iter()
            .map(|placeholder| min_record_size(&self.messages_of(placeholder).topic, RecordCrc::With))
            .sum();
        let blank_len = if writer.reaches_file_end { HEAD_LEN as u64 } else { 0 };
        let crc = if size_with_crcs + blank_len <= writer.bytes_left() {
            RecordCrc::With
        } else {
            RecordCrc::Without
        };

        for (index, placeholder) in placeholders.iter().enumerate() {
            let LostMessages { topic, queue_id, .. } = self.messages_of(placeholder);
            let mut size = min_record_size(topic, crc);
            // The last placeholder grows to take up a remainder that would be too small for a padding record.
            let remainder = writer.bytes_left() - size;
            let is_last = index + 1 == placeholders.len();
            if is_last && !writer.reaches_file_end && remainder < min_padding_size() {
                size += remainder;
            }
            let message = Message::new(topic, b"")
                .queue(*queue_id)
                .prepared_transaction_offset(PLACEHOLDER_MARKER);
            writer.write_record(message, placeholder.queue_offset, size, crc)?;
        }
        Ok(())
    }

    fn messages_of(&self, placeholder: &Placeholder) -> &LostMessages {
        &self.gaps[placeholder.gap_index].messages
    }
}

fn split_at_file_ends(files: &LogFiles, holes: &[HoleToFill]) -> Vec<HolePart> {
    let mut parts = Vec::new();
    for hole in holes {
        let Range { start, end } = hole.log_range;
        for base in (files.base_of(start)..end).step_by(files.file_len() as usize) {
            let file_end = base + files.file_len();
            let log_range = start.max(base)..end.min(file_end);
            // The last bytes of a file are reserved for the blank that closes it.
            let records_end = log_range.end.min(file_end - HEAD_LEN as u64);
            parts.push(HolePart {
                free_bytes: records_end.saturating_sub(log_range.start),
                log_range,
                store_timestamp: hole.store_timestamp,
                placeholders: Vec::new(),
            });
        }
    }
    parts
}

/// Gives each lost message of `gap` a placeholder in one of `parts`, keeping the messages in queue order.
/// A message goes to the part that its queue entry points at, or failing that to the first part in which it fits.
fn assign_placeholders(
    files: &LogFiles,
    queues: &Queues,
    parts: &mut [HolePart],
    gap_index: usize,
    gap: &Gap,
) -> Result<()> {
    let LostMessages {
        topic,
        queue_id,
        offsets,
    } = &gap.messages;
    let queue = queues.get(topic, *queue_id);
    let size_without_crc = min_record_size(topic, RecordCrc::Without);
    let size_in = |part: &HolePart| {
        if files.requires_crc(part.log_range.start) {
            size_without_crc + CRC_LEN as u64
        } else {
            size_without_crc
        }
    };
    let first_allowed = parts.partition_point(|part| part.log_range.start < gap.log_range.start);
    let end_of_allowed = parts.partition_point(|part| part.log_range.end <= gap.log_range.end);
    let mut allowed = first_allowed..end_of_allowed;

    for queue_offset in offsets.clone() {
        let mut preferred = None;
        if let Some(queue) = &queue {
            let entry = queue.entry(queues.files(), queue_offset)?;
            preferred = Some(parts.partition_point(|part| part.log_range.end <= entry.log_offset));
        }
        let fits = |&index: &usize| allowed.contains(&index) && parts[index].free_bytes >= size_in(&parts[index]);
        let chosen = preferred.filter(fits).or_else(|| allowed.clone().find(fits));
        // A message that fits nowhere gets a filler entry in its queue. Only a rebuild by RocketMQ would miss it.
        let Some(part_index) = chosen else { continue };

        let part = &mut parts[part_index];
        part.free_bytes -= size_in(part);
        part.placeholders.push(Placeholder {
            gap_index,
            queue_offset,
        });
        allowed.start = part_index;
    }
    Ok(())
}

/// Writes records one after another into one [`HolePart`].
struct PartWriter<'a> {
    file: &'a File,
    /// The log offset at which the file starts.
    base: u64,
    /// The log offset of the next record.
    log_offset: u64,
    /// The log offset at which the part ends.
    end: u64,
    reaches_file_end: bool,
    store_timestamp: i64,
}

impl PartWriter<'_> {
    fn bytes_left(&self) -> u64 {
        self.end - self.log_offset
    }

    /// Closes the file with a blank, which stands for the rest of the part.
    fn write_blank(&self) -> Result<()> {
        let blank = record::blank(self.bytes_left());
        self.file.write(self.log_offset - self.base, &blank)
    }

    /// Fills the rest of the part with rolled-back records.
    fn write_padding(&mut self) -> Result<()> {
        let min_size = min_padding_size();
        while self.log_offset < self.end {
            let has_room_for_another = self.bytes_left() >= PADDING_RECORD_SIZE + min_size;
            let size = if has_room_for_another {
                PADDING_RECORD_SIZE
            } else {
                self.bytes_left()
            };
            let topic = if size < min_size {
                SHORTEST_TOPIC
            } else {
                topic::CONTROL
            };
            let crc = if size >= min_record_size(topic, RecordCrc::With) {
                RecordCrc::With
            } else {
                RecordCrc::Without
            };
            let message = Message::new(topic, b"")
                .transaction(Transaction::Rollback)
                .prepared_transaction_offset(PLACEHOLDER_MARKER);
            self.write_record(message, 0, size, crc)?;
        }
        Ok(())
    }

    /// Writes `message` with a body of zeros that brings its record to `size`.
    fn write_record(&mut self, message: Message<'_>, queue_offset: u64, size: u64, crc: RecordCrc) -> Result<()> {
        let body_len = size.saturating_sub(min_record_size(message.topic, crc));
        let body = vec![0; body_len as usize];
        let message = Message { body: &body, ..message };
        let draft = Draft::unchecked(&message, &encoding_rules(crc));
        let placement = Placement {
            log_offset: self.log_offset,
            queue_offset,
            store_timestamp: self.store_timestamp,
        };
        let mut bytes = draft.head().to_vec();
        bytes.resize(draft.size, 0);
        draft.encode_rest(placement, &mut bytes[HEAD_LEN..]);
        // A hole consists of whole records, so the record should always fit in `size`. If it does not, it is written
        // only in part, so that it cannot overwrite the good record after the hole.
        self.file.write(self.log_offset - self.base, &bytes[..size as usize])?;
        self.log_offset += size;
        Ok(())
    }
}

fn encoding_rules(crc: RecordCrc) -> Rules {
    Rules {
        // `Draft::unchecked` applies no limit.
        max_body_len: usize::MAX,
        record_crc: crc == RecordCrc::With,
        // With IPv4 hosts, no placeholder is larger than the record that it replaces.
        store_host: (Ipv4Addr::LOCALHOST, 0).into(),
    }
}

/// The size of a record of `topic` that has an empty body.
fn min_record_size(topic: &str, crc: RecordCrc) -> u64 {
    Draft::unchecked(&Message::new(topic, b""), &encoding_rules(crc)).size as u64
}

/// The size of the smallest padding record that has the control topic and a checksum.
fn min_padding_size() -> u64 {
    min_record_size(topic::CONTROL, RecordCrc::With)
}
