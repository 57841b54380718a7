//! Listing, changing, purging and deleting topics.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Operation, Operations, Page};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::admin::check_queue_count;
use crate::broker::core::counts::Window;
use crate::broker::core::error::Result;
use crate::broker::core::names;
use crate::{Topic, TopicOptions};

#[derive(Serialize, Deserialize)]
pub struct TopicSummary {
    pub name: String,
    pub queues: u32,
    /// The topic's own retention, if it has one.
    pub retention: Option<Duration>,
    pub compact: bool,
    /// The number of queue offsets that the topic's queues span. A compacted topic may have fewer messages.
    pub messages: u64,
    /// The messages sent for each second of the last minute.
    pub rate: f64,
}

impl Operations {
    fn summarize_topics(&self, topics: Vec<Topic>) -> Result<Vec<TopicSummary>> {
        // The store returns the queues sorted by topic.
        let queues = self.store.queues()?;
        let summarize = |topic: Topic| {
            let first = queues.partition_point(|queue| queue.topic < topic.name);
            let own_queues = queues[first..].iter().take_while(|queue| queue.topic == topic.name);
            let meter = self.core().and_then(|core| core.counts.by_topic.received(&topic.name));
            TopicSummary {
                messages: own_queues.map(|queue| queue.offsets.end - queue.offsets.start).sum(),
                rate: meter.map_or(0.0, |meter| meter.rate(Window::Minute)),
                name: topic.name,
                queues: topic.queues,
                retention: topic.retention,
                compact: topic.compact,
            }
        };
        Ok(topics.into_iter().map(summarize).collect())
    }

    fn visible_topics(&self, caller: &Caller) -> Result<Vec<Topic>> {
        let mut topics = self.store.topics()?;
        topics.retain(|topic| caller.may(Action::InspectTopic { topic: &topic.name }));
        Ok(topics)
    }

    /// The busiest of the topics whose names contain `text`. Without a text, the broker's own topics and the retry and
    /// dead-letter topics are left out.
    pub(in crate::broker) fn find_topics(
        &self,
        caller: &Caller,
        text: &str,
        max_rows: usize,
    ) -> Result<Page<TopicSummary>> {
        let is_users = |name: &str| !names::is_internal_topic(name) && names::group_of_topic(name).is_none();
        let mut topics = self.visible_topics(caller)?;
        topics.retain(|topic| super::has_text(&topic.name, text) && (!text.is_empty() || is_users(&topic.name)));
        let mut summaries = self.summarize_topics(topics)?;
        summaries.sort_by_key(|topic| Reverse((topic.rate.to_bits(), topic.messages)));
        Ok(Page::first_of(summaries, Some(max_rows)))
    }

    pub(in crate::broker) fn describe_topic(&self, caller: &Caller, name: &str) -> Result<TopicDetail> {
        caller.authorize(Action::InspectTopic { topic: name })?;
        let core = &self.require_running()?.core;
        let stats = core.queries.topic_stats(name)?;
        let mut groups = Vec::from_iter(core.progress.groups_of_topic(name)?);
        groups.retain(|group| caller.may(Action::InspectGroup { group }));
        let queues = stats.into_iter().map(|queue| QueueDetail {
            queue_id: queue.queue_id,
            last_stored_at: Some(queue.last_timestamp).filter(|time| *time > 0),
            offsets: queue.offsets,
        });
        Ok(TopicDetail {
            summary: self.summarize_topics(Vec::from_iter(self.store.topic(name)?))?.pop(),
            kept_for: self.store.effective_retention(name)?,
            queues: queues.collect(),
            groups,
        })
    }
}

pub struct TopicDetail {
    /// `None` for a topic that only the broker knows, and not its store.
    pub summary: Option<TopicSummary>,
    pub kept_for: Option<Duration>,
    pub queues: Vec<QueueDetail>,
    pub groups: Vec<String>,
}

pub struct QueueDetail {
    pub queue_id: u32,
    pub offsets: Range<u64>,
    pub last_stored_at: Option<i64>,
}

/// Lists the topics that the caller may see, by name.
#[derive(Serialize, Deserialize)]
pub struct ListTopics {}

impl Operation for ListTopics {
    const NAME: &str = "ListTopics";
    type Output = Vec<TopicSummary>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        on.summarize_topics(on.visible_topics(caller)?)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum TopicRetention {
    AsTheLog,
    For(Duration),
}

/// Creates a topic, or changes the settings that are given.
#[derive(Default, Serialize, Deserialize)]
pub struct SetTopic {
    pub name: String,
    pub queues: Option<u32>,
    pub retention: Option<TopicRetention>,
    pub compact: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct ChangedTopic {
    pub summary: TopicSummary,
    /// How long the topic's messages are kept, which the log's retention may shorten.
    pub kept_for: Option<Duration>,
}

impl SetTopic {
    fn options(&self) -> TopicOptions {
        let mut options = TopicOptions::default();
        if let Some(queues) = self.queues {
            options = options.queues(queues);
        }
        options = match self.retention {
            Some(TopicRetention::For(period)) => options.retention(period),
            Some(TopicRetention::AsTheLog) => options.retention(None),
            None => options,
        };
        if let Some(compact) = self.compact {
            options = options.compact(compact);
        }
        options
    }
}

impl Operation for SetTopic {
    const NAME: &str = "SetTopic";
    type Output = ChangedTopic;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        match on.core() {
            Some(core) => {
                check_queue_count(self.queues.unwrap_or(0))?;
                core.admin.set_topic_options(caller, &self.name, &self.options())?;
            }
            None => _ = on.store.set_topic(&self.name, &self.options())?,
        }
        let topic = on.require_topic(&self.name)?;
        Ok(ChangedTopic {
            summary: on.summarize_topics(vec![topic])?.remove(0),
            kept_for: on.store.effective_retention(&self.name)?,
        })
    }
}

/// Removes a topic's messages, and keeps its settings and offsets.
#[derive(Serialize, Deserialize)]
pub struct PurgeTopic {
    pub name: String,
}

impl Operation for PurgeTopic {
    const NAME: &str = "PurgeTopic";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        match on.core() {
            Some(core) => core.admin.purge_topic(caller, &self.name),
            None => Ok(on.store.purge_topic(&self.name)?),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct DeleteTopic {
    pub name: String,
}

impl Operation for DeleteTopic {
    const NAME: &str = "DeleteTopic";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        let Some(core) = on.core() else {
            return Ok(on.store.delete_topic(&self.name)?);
        };
        // RocketMQ's tools count the deletion of an unknown topic, and one on a replica, as done. A person should know.
        caller.authorize(Action::DeleteTopic { topic: &self.name })?;
        core.leadership.require_master()?;
        on.require_topic(&self.name)?;
        core.admin.delete_topic(caller, &self.name)
    }
}
