//! Topics: their settings and their queues taken together, and the removal of their messages.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::append::Appender;
use crate::commit_log::CommitLog;
use crate::compacted_topics::CompactedTopics;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::format::topic;
use crate::holds::LogHolds;
use crate::metadata::{Metadata, TopicOptions};
use crate::metadata_log::MetadataLog;
use crate::metrics::Event;
use crate::queue_view::QueueView;
use crate::read::Reader;

/// A new topic gets as many queues as RocketMQ gives it.
const DEFAULT_QUEUES: u32 = 8;
/// An error repeats no more of an unknown topic's name than this many characters.
const MAX_ECHOED_CHARS: usize = 300;

/// A topic that has settings, or queues that have been put to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// The number of queues that it was given, or else one more than its highest queue id.
    pub queues: u32,
    /// Its own retention, if it has one. [`Store::effective_retention`](crate::Store::effective_retention) has the
    /// period that counts.
    pub retention: Option<Duration>,
    /// Whether the newest message of each key is kept for ever.
    pub compact: bool,
}

pub(crate) struct TopicAdmin {
    metadata: Arc<Metadata>,
    queue_view: Arc<QueueView>,
    compacted_topics: Arc<CompactedTopics>,
    holds: Arc<LogHolds>,
}

impl TopicAdmin {
    pub fn new(
        metadata: Arc<Metadata>,
        queue_view: Arc<QueueView>,
        compacted_topics: Arc<CompactedTopics>,
        holds: Arc<LogHolds>,
    ) -> Self {
        Self {
            metadata,
            queue_view,
            compacted_topics,
            holds,
        }
    }

    pub fn get(&self, name: &str) -> Result<Option<Topic>> {
        let settings = self.metadata.topic(name)?;
        let queues = match &settings {
            Some(settings) => Some(settings.queues()),
            None => self
                .queue_view
                .live_queues_of(name)?
                .iter()
                .map(|queue| queue.id() + 1)
                .max(),
        };
        let retention = settings.and_then(|settings| settings.retention);
        let compact = self.compacted_topics.contains(name)?;
        Ok(queues.map(|queues| Topic {
            name: name.to_owned(),
            queues,
            retention,
            compact,
        }))
    }

    pub fn require(&self, name: &str) -> Result<Topic> {
        self.get(name)?.ok_or_else(|| Error::UnknownTopic {
            topic: name.chars().take(MAX_ECHOED_CHARS).collect(),
        })
    }

    /// The shorter of the topic's own retention and the log's, or `None` for ever.
    pub fn effective_retention(&self, topic: &Topic) -> Option<Duration> {
        topic.retention.into_iter().chain(self.holds.retention()).min()
    }

    pub fn list(&self) -> Result<Vec<Topic>> {
        let mut names: BTreeSet<String> = self.metadata.topics()?.into_keys().collect();
        names.extend(self.queue_view.queues().topics());
        names.iter().filter_map(|name| self.get(name).transpose()).collect()
    }

    pub fn set(&self, name: &str, options: &TopicOptions, metadata_log: &MetadataLog) -> Result<Topic> {
        topic::check_name(name)?;
        let before = self.get(name)?;
        let default_queues = before.as_ref().map_or(DEFAULT_QUEUES, |topic| topic.queues);
        let retention_before = before.as_ref().and_then(|topic| topic.retention);
        let edited = metadata_log.edit(|metadata| metadata.edits_to_set_topic(name, options, default_queues));
        // The update looks at every topic, so it is left out where it can change nothing.
        if before.is_some_and(|topic| topic.compact) != self.compacted_topics.contains(name)? {
            self.compacted_topics.update_disk_reserve();
        }
        edited?;
        let topic = self.require(name)?;
        if let (Some(own), Some(effective)) = (topic.retention, self.effective_retention(&topic))
            && effective < own
            && topic.retention != retention_before
        {
            log::warn!(
                "topic {name:?} is kept for {} seconds and not for {}: no topic is kept for longer than the log (fileReservedTime)",
                effective.as_secs_f64(),
                own.as_secs_f64()
            );
        }
        Ok(topic)
    }

    /// Removes a topic's messages, and with [`Control::Delete`] its queues too.
    pub fn remove_messages(
        &self,
        control: Control<'_>,
        log: &CommitLog,
        appender: &Appender,
        reader: &Reader,
    ) -> Result<()> {
        let name = control.topic();
        appender.await_deferred()?;
        log.commit()?;
        reader.catch_up()?;
        self.require(name)?;
        // A name that cannot be a directory's can stand in `topics.json`, but has no messages.
        if topic::is_path_safe(name.as_bytes()) {
            let end = appender.put_control(&control)?;
            if let Control::Delete(_) = control {
                self.queue_view.removals().note_placed_deletion(name, end);
            }
            log.flush()?;
            appender.await_replicas()?;
            reader.catch_up()?;
            log.meters()
                .log_event(Event::Deletion, format_args!("carried out: {}", control.body()));
        }
        Ok(())
    }
}
