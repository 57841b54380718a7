//! The rules for the names of topics and consumer groups. A topic's name becomes a directory name.

use crate::error::{Error, Result};

const MAX_LEN: usize = 127;
const MAX_RETRY_LEN: usize = 255;
const RETRY_PREFIX: &str = "%RETRY%";
const LIGHT_QUEUE_PREFIX: &str = "%LMQ%";

/// The topic of records that only the store reads. Those records have the rollback flag, so RocketMQ ignores them.
pub(crate) const CONTROL: &str = "%MQS%";
/// The topic in which RocketMQ keeps delayed messages.
pub(crate) const SCHEDULE: &str = "SCHEDULE_TOPIC_XXXX";

/// For each byte value, whether a name may contain it.
static ALLOWED: [bool; 256] = {
    let mut allowed = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        allowed[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'|' | b'_' | b'-');
        byte += 1;
    }
    allowed
};

/// Checks a new message's topic against RocketMQ's rule.
#[inline]
pub(crate) fn check(topic: &str) -> Result<()> {
    // The fast path accepts ordinary names. Retry topics and reserved names start with `%`.
    let is_ordinary = (1..=MAX_LEN).contains(&topic.len()) && !topic.starts_with('%');
    if is_ordinary && topic.bytes().all(|b| ALLOWED[usize::from(b)]) {
        Ok(())
    } else {
        check_slow_path(topic)
    }
}

/// Applies the whole rule for topic names, and says which part of the rule a name breaks.
fn check_slow_path(topic: &str) -> Result<()> {
    let limit = if topic.starts_with(RETRY_PREFIX) {
        MAX_RETRY_LEN
    } else {
        MAX_LEN
    };
    if topic.len() > limit {
        return Err(Error::TooLarge {
            what: "topic",
            size: topic.len() as u64,
            limit: limit as u64,
            limit_name: "RocketMQ allows 127 bytes, or 255 after %RETRY%",
        });
    }
    let reason = if topic.is_empty() {
        "the topic is empty".to_owned()
    } else if let Some(bad) = topic.chars().find(|&c| !c.is_ascii() || !ALLOWED[c as usize]) {
        format!("topic {topic:?} holds {bad:?}; only a-z A-Z 0-9 _ - % | are allowed")
    } else if topic == CONTROL || is_light_queue(topic) {
        format!("topic {topic:?} is reserved")
    } else {
        return Ok(());
    };
    Err(Error::invalid_message(reason))
}

/// Checks a topic's name for a call that is not a put, such as one that stores settings or consumer offsets.
/// The rule is that of [`check`], but a bad name is an [`Error::InvalidRequest`].
pub(crate) fn check_name(topic: &str) -> Result<()> {
    check(topic).map_err(|error| match error {
        Error::InvalidMessage { reason } => Error::invalid_request(reason),
        other => other,
    })
}

/// Checks a consumer group's name against RocketMQ's rule.
pub(crate) fn check_group(group: &str) -> Result<()> {
    if (1..=MAX_RETRY_LEN).contains(&group.len()) && group.bytes().all(|b| ALLOWED[usize::from(b)]) {
        return Ok(());
    }
    let shown: String = group.chars().take(300).collect();
    Err(Error::invalid_request(format!(
        "group {shown:?} is not 1 to 255 of a-z A-Z 0-9 _ - % |"
    )))
}

/// Checks the names and the queue id in a commit of a consumer offset.
pub(crate) fn check_commit(group: &str, topic: &str, queue_id: u32) -> Result<()> {
    check_group(group)?;
    check_name(topic)?;
    if queue_id > i32::MAX as u32 {
        return Err(Error::invalid_request(format!(
            "queue id {queue_id} is outside 0..={}",
            i32::MAX
        )));
    }
    Ok(())
}

/// Whether a name found on disk is safe as a directory name. This is looser than [`check`],
/// because RocketMQ's store, unlike its broker, takes any name.
pub(crate) fn is_path_safe(topic: &[u8]) -> bool {
    !matches!(topic, b"" | b"." | b"..")
        && topic.len() <= MAX_RETRY_LEN
        && !topic.iter().any(|&b| b == b'/' || b == 0)
        && (topic.is_ascii() || str::from_utf8(topic).is_ok())
}

/// Whether RocketMQ treats the topic as a light message queue, whose entries point to other topics' records.
pub(crate) fn is_light_queue(topic: &str) -> bool {
    topic.starts_with(LIGHT_QUEUE_PREFIX)
}
