//! Topics: their settings and their queues taken together, and the removal of their messages.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::append::Appender;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::format::topic;
use crate::metadata::TopicOptions;
use crate::metrics::Event;
use crate::parts::Parts;
use crate::read::Reader;

/// As in RocketMQ.
const DEFAULT_QUEUES: u32 = 8;

/// A topic that has settings, or queues that have been put to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// The number of queues that it was given, or else one more than its highest queue id.
    pub queues: u32,
    /// Its own retention, if it has one.
    pub retention: Option<Duration>,
    /// Whether the newest message of each key is kept for ever.
    pub compact: bool,
}

pub(crate) fn get(parts: &Parts, name: &str) -> Result<Option<Topic>> {
    let settings = parts.metadata.topics.get(name)?;
    let queues = match settings {
        Some(settings) => Some(settings.queues),
        None => parts.live_queues_of(name)?.iter().map(|queue| queue.id + 1).max(),
    };
    let (retention, compact) = (settings.and_then(|settings| settings.retention), parts.is_compacted(name)?);
    Ok(queues.map(|queues| Topic { name: name.to_owned(), queues, retention, compact }))
}

pub(crate) fn require(parts: &Parts, name: &str) -> Result<Topic> {
    get(parts, name)?.ok_or_else(|| Error::UnknownTopic { topic: name.chars().take(300).collect() })
}

pub(crate) fn list(parts: &Parts) -> Result<Vec<Topic>> {
    let names: BTreeSet<String> = parts.metadata.topics.all()?.into_keys().chain(parts.queues.topics()).collect();
    names.iter().filter_map(|name| get(parts, name).transpose()).collect()
}

pub(crate) fn set(parts: &Parts, name: &str, options: &TopicOptions) -> Result<Topic> {
    topic::check_name(name)?;
    parts.metadata.topics.set(name, options, get(parts, name)?.map_or(DEFAULT_QUEUES, |topic| topic.queues))?;
    parts.keep_room_for_compaction();
    require(parts, name)
}

/// The messages go first. A crash before the rest leaves an empty topic, which can be deleted again.
pub(crate) fn remove(parts: &Parts, appender: &Appender, reader: &Reader, control: Control<'_>) -> Result<()> {
    let (name, metadata) = (control.topic(), &parts.metadata);
    appender.await_deferred()?;
    parts.log.commit()?;
    reader.catch_up()?;
    require(parts, name)?;
    if topic::is_path_safe(name.as_bytes()) {
        appender.put_control(&control)?;
        parts.log.flush()?;
        appender.await_replicas()?;
        reader.catch_up()?;
        parts.log.meters.notices.log(Event::Deletion, format_args!("carried out: {}", control.body()));
    }
    if let Control::Delete(_) = control {
        metadata.offsets.forget(|_, topic| topic == name)?;
        metadata.offsets.save()?;
        metadata.topics.remove(name)?;
    }
    Ok(())
}
