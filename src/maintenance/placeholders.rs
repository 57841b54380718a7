//! Filling holes with valid records. Java takes a blank for the end of a file and appends queue
//! entries blindly, so each lost message needs a placeholder, and the rest rolled-back records.

use std::ops::Range;

use super::losses::Gap;
use crate::commit_log::LogFiles;
use crate::config::Config;
use crate::disk::{Access, File};
use crate::error::Result;
use crate::format::draft::{Draft, Placement, Rules};
use crate::format::properties::CRC_LEN;
use crate::format::record::{self, HEAD_LEN, PLACEHOLDER_MARKER};
use crate::format::topic;
use crate::message::{Message, Transaction};
use crate::recovery::StoreState;

/// Java allocates a record's whole size to check it.
const LARGEST_PADDING: u64 = 1 << 20;
/// For the padding of a hole left by a record with a shorter topic than ours.
const SHORTEST_TOPIC: &str = "_";

/// The part of a hole that lies in one file.
struct Segment {
    range: Range<u64>,
    store_timestamp: i64,
    /// Its placeholders: the number of the gap, and the queue offset.
    lost: Vec<(usize, u64)>,
    /// The bytes that they leave, not counting their checksums unless those are required.
    room: u64,
}

pub(super) struct Fill {
    gaps: Vec<Gap>,
    segments: Vec<Segment>,
}

impl Fill {
    /// Finds each lost message a place: where its queue entry says it was, or else the first that fits.
    pub fn plan(state: &StoreState, holes: impl Iterator<Item = (Range<u64>, i64)>, gaps: Vec<Gap>) -> Result<Self> {
        let files = state.log().files();
        let mut segments = Vec::new();
        for (hole, store_timestamp) in holes {
            for base in (files.base_of(hole.start)..hole.end).step_by(files.file_len() as usize) {
                let range = hole.start.max(base)..hole.end.min(base + files.file_len());
                let room = range
                    .end
                    .min(base + files.file_len() - HEAD_LEN as u64)
                    .saturating_sub(range.start);
                segments.push(Segment {
                    range,
                    store_timestamp,
                    lost: Vec::new(),
                    room,
                });
            }
        }
        for (number, Gap { messages, between }) in gaps.iter().enumerate() {
            let queue = state.queues().get(&messages.topic, messages.queue_id);
            let bare_size = least_size(state.config(), &messages.topic, false);
            let size_in = |segment: &Segment| {
                bare_size
                    + if files.requires_crc(segment.range.start) {
                        CRC_LEN as u64
                    } else {
                        0
                    }
            };
            let mut allowed = segments.partition_point(|segment| segment.range.start < between.start)
                ..segments.partition_point(|segment| segment.range.end <= between.end);
            for offset in messages.offsets.clone() {
                let stated = queue
                    .as_ref()
                    .map(|queue| queue.entry(state.queues().files(), offset))
                    .transpose()?;
                let preferred =
                    stated.map(|entry| segments.partition_point(|segment| segment.range.end <= entry.log_offset));
                let fits = |at: &usize| allowed.contains(at) && segments[*at].room >= size_in(&segments[*at]);
                // Without a place the queue gets a filler entry instead, which only Java's rebuild would miss.
                let Some(at) = preferred.filter(fits).or_else(|| allowed.clone().find(fits)) else {
                    continue;
                };
                segments[at].room -= size_in(&segments[at]);
                segments[at].lost.push((number, offset));
                allowed.start = at;
            }
        }
        Ok(Self { gaps, segments })
    }

    pub fn write(&self, files: &LogFiles, config: &Config) -> Result<()> {
        for segment in &self.segments {
            let base = files.base_of(segment.range.start);
            let file = files.disk().open(&files.path(base), Access::Create)?;
            file.set_len(files.file_len())?;
            let mut writer = Writer {
                file: &file,
                base,
                position: segment.range.start,
                config,
                store_timestamp: segment.store_timestamp,
            };
            self.write_segment(&mut writer, segment, base + files.file_len())?;
            file.sync()?;
        }
        files.sync_dirs()
    }

    fn write_segment(&self, writer: &mut Writer<'_>, segment: &Segment, file_end: u64) -> Result<()> {
        let (config, end) = (writer.config, segment.range.end);
        let topic_of = |gap: usize| self.gaps[gap].messages.topic.as_str();
        let blank_len = if end == file_end { HEAD_LEN as u64 } else { 0 };
        let needed = |crc| {
            segment
                .lost
                .iter()
                .map(|&(gap, _)| least_size(config, topic_of(gap), crc))
                .sum::<u64>()
        };
        let crc = needed(true) + blank_len <= end - segment.range.start;
        let least_padding = least_size(config, topic::CONTROL, true);

        for (at, &(gap, queue_offset)) in segment.lost.iter().enumerate() {
            let mut size = least_size(config, topic_of(gap), crc);
            let left = end - writer.position - size;
            if at + 1 == segment.lost.len() && end < file_end && left < least_padding {
                size += left;
            }
            let message = Message::new(topic_of(gap), b"").queue(self.gaps[gap].messages.queue_id);
            writer.write(
                message.prepared_transaction_offset(PLACEHOLDER_MARKER),
                queue_offset,
                size,
                crc,
            )?;
        }
        if end == file_end {
            return writer
                .file
                .write(writer.position - writer.base, &record::blank(end - writer.position));
        }
        while writer.position < end {
            let left = end - writer.position;
            let size = if left < LARGEST_PADDING + least_padding {
                left
            } else {
                LARGEST_PADDING
            };
            let topic = if size < least_padding {
                SHORTEST_TOPIC
            } else {
                topic::CONTROL
            };
            let message = Message::new(topic, b"")
                .transaction(Transaction::Rollback)
                .prepared_transaction_offset(PLACEHOLDER_MARKER);
            writer.write(message, 0, size, size >= least_size(config, topic, true))?;
        }
        Ok(())
    }
}

struct Writer<'a> {
    file: &'a File,
    base: u64,
    position: u64,
    config: &'a Config,
    store_timestamp: i64,
}

impl Writer<'_> {
    /// Writes `message` with a body of zeros that brings its record to `size`.
    fn write(&mut self, message: Message<'_>, queue_offset: u64, size: u64, crc: bool) -> Result<()> {
        let body = vec![0; size.saturating_sub(least_size(self.config, message.topic, crc)) as usize];
        let message = Message { body: &body, ..message };
        let draft = Draft::unchecked(&message, &rules(self.config, crc));
        let mut bytes = draft.head().to_vec();
        bytes.resize(draft.size, 0);
        draft.encode_rest(
            Placement {
                log_offset: self.position,
                queue_offset,
                store_timestamp: self.store_timestamp,
            },
            &mut bytes[HEAD_LEN..],
        );
        // A hole is made of whole records, so it is never too small; but no good record may pay if it is.
        self.file.write(self.position - self.base, &bytes[..size as usize])?;
        self.position += size;
        Ok(())
    }
}

/// IPv4 hosts, so that no placeholder is larger than the record that it replaces.
fn rules(config: &Config, record_crc: bool) -> Rules {
    Rules {
        record_crc,
        store_host: (std::net::Ipv4Addr::LOCALHOST, 0).into(),
        ..config.rules()
    }
}

fn least_size(config: &Config, topic: &str, crc: bool) -> u64 {
    Draft::unchecked(&Message::new(topic, b""), &rules(config, crc)).size as u64
}
