//! Each topic's share of a store. Messages are counted exactly, and their bytes are estimated from queue entries.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use crate::consume_queue::{Queue, QueueFiles};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry};
use crate::queue_view::QueueView;

/// About this many reads of queue files are shared among all topics.
const TOTAL_READS: u64 = 2048;
const MAX_READS_PER_TOPIC: u64 = 64;
const MAX_ENTRIES_PER_READ: usize = 128;

/// One topic's share of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicUse {
    /// The topic's name.
    pub name: String,
    /// The number of the topic's queues that have been put to.
    pub queues: u64,
    /// The number of the topic's messages, in the log or compacted.
    pub messages: u64,
    /// The bytes of those messages' records.
    pub bytes: u64,
    /// False if `bytes` is estimated from a sample of the topic's messages, or from other topics' messages.
    pub is_exact: bool,
}

/// A topic whose compacted messages have been counted, and whose messages in the log have yet to be sampled.
struct ListedTopic {
    usage: TopicUse,
    /// The topic's live queues, in the order of their ids.
    queues: Vec<QueueInLog>,
}

struct QueueInLog {
    queue: Arc<Queue>,
    /// The queue offsets that are read from the log, and not from compacted data.
    offsets: Range<u64>,
}

/// The messages whose queue entries have been read, and the bytes of their records.
#[derive(Clone, Copy, Default)]
struct Sample {
    messages: u64,
    bytes: u64,
}

impl Sample {
    /// The bytes that `messages` records take at the sample's mean size.
    fn extrapolate(self, messages: u64) -> u64 {
        (u128::from(messages) * u128::from(self.bytes) / u128::from(self.messages.max(1))) as u64
    }
}

/// Measures every topic that has a live queue, and returns them with the largest first.
pub(super) fn measure_topics(view: &QueueView) -> Result<Vec<TopicUse>> {
    let mut topics = Vec::new();
    for name in view.queues().topics() {
        let topic = ListedTopic::new(view, name)?;
        if !topic.queues.is_empty() {
            topics.push(topic);
        }
    }
    // If there are more topics than reads, the topics with the most messages get the reads.
    topics.sort_by_cached_key(|topic| (Reverse(topic.messages_in_log()), topic.usage.name.clone()));
    let reads_per_topic = (TOTAL_READS / topics.len().max(1) as u64).clamp(1, MAX_READS_PER_TOPIC);

    let mut all_samples = Sample::default();
    let mut usages = Vec::new();
    for (rank, topic) in topics.into_iter().enumerate() {
        let own_sample = if rank < TOTAL_READS as usize {
            topic.sample(view.queues().files(), reads_per_topic)?
        } else {
            Sample::default()
        };
        all_samples.messages += own_sample.messages;
        all_samples.bytes += own_sample.bytes;
        let best_sample = if own_sample.messages > 0 {
            own_sample
        } else {
            all_samples
        };

        let messages_in_log = topic.messages_in_log();
        let mut usage = topic.usage;
        usage.messages += messages_in_log;
        usage.bytes += best_sample.extrapolate(messages_in_log);
        usage.is_exact = own_sample.messages == messages_in_log;
        usages.push(usage);
    }
    usages.sort_by(|one, other| other.bytes.cmp(&one.bytes).then_with(|| one.name.cmp(&other.name)));
    Ok(usages)
}

impl ListedTopic {
    /// Lists the topic's live queues, and counts its compacted messages from their manifests.
    fn new(view: &QueueView, name: String) -> Result<Self> {
        let mut usage = TopicUse {
            name,
            queues: 0,
            messages: 0,
            bytes: 0,
            is_exact: true,
        };
        let mut queues = Vec::new();
        for queue in view.live_queues_of(&usage.name)? {
            let extent = view.extent(&queue)?;
            let mut offsets = extent.log;
            if let Some(compacted) = &extent.compacted {
                offsets.start = compacted.manifest.end.clamp(offsets.start, offsets.end);
                for segment in &compacted.manifest.segments {
                    usage.messages += segment.records;
                    usage.bytes += segment.records_len();
                }
            }
            usage.queues += 1;
            queues.push(QueueInLog { queue, offsets });
        }
        queues.sort_unstable_by_key(|in_log| in_log.queue.id());
        Ok(Self { usage, queues })
    }

    fn messages_in_log(&self) -> u64 {
        self.queues
            .iter()
            .map(|in_log| in_log.offsets.end - in_log.offsets.start)
            .sum()
    }

    /// Reads about `reads` runs of entries, spread evenly over the topic's queues as if those were laid end to end.
    /// `reads` must not be 0.
    fn sample(&self, files: &QueueFiles, reads: u64) -> Result<Sample> {
        let stride = self.messages_in_log() / reads;
        let can_read_all = stride < MAX_ENTRIES_PER_READ as u64 && self.queues.len() as u64 <= reads;
        let mut buffer = [[0; ENTRY_LEN]; MAX_ENTRIES_PER_READ];
        let mut sample = Sample::default();
        // A stride that passes the end of one queue goes on into the next by this many entries.
        let mut overshoot = 0;
        for QueueInLog { queue, offsets } in &self.queues {
            let mut queue_offset = offsets.start + overshoot;
            while queue_offset < offsets.end {
                let max_count = MAX_ENTRIES_PER_READ.min((offsets.end - queue_offset) as usize);
                let count = queue.read(files, queue_offset, &mut buffer[..max_count])?;
                for entry in buffer[..count].iter().map(Entry::decode) {
                    if entry.is_present() && entry != Entry::FILLER {
                        sample.messages += 1;
                        sample.bytes += u64::from(entry.size);
                    }
                }
                let count = count as u64;
                queue_offset += if can_read_all { count } else { stride.max(count) };
            }
            overshoot = queue_offset - offsets.end;
        }
        Ok(sample)
    }
}
