//! The topics, groups and properties that have a meaning to RocketMQ or to this broker.

use crate::Record;

/// A producer that finds no route for its topic uses the route of this topic.
pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
/// The last message of this topic says which timers have been delivered.
pub const TIMER_PROGRESS_TOPIC: &str = "rmq_sys_mqstore_timer_progress";
/// The messages of this topic say which received messages are in flight.
pub const POP_JOURNAL_TOPIC: &str = "rmq_sys_mqstore_pop_journal";
/// The messages of this topic say which dead letters have been resent.
pub const RESENT_TOPIC: &str = "rmq_sys_mqstore_resent";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const OP_HALF_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
pub const CHECK_MAX_TIME_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// Clients send their traces to this topic unless they are told another.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// RocketMQ's broker has this topic for a test of its own.
pub const SELF_TEST_TOPIC: &str = "SELF_TEST_TOPIC";

/// The offsets of this group say from where a start must read half messages and op messages.
pub const TRANSACTION_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// The offsets of this group say how far each delay level is delivered, and from where a start must read the POP journal.
pub const BROKER_GROUP: &str = "CID_RMQ_SYS_MQSTORE";

pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QUEUE: &str = "REAL_QID";
pub const DELAY_LEVEL: &str = "DELAY";
pub const TIMER_DELAY_SEC: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
/// The time at which a message in [`TIMER_TOPIC`] is due.
pub const TIMER_OUT_MS: &str = "TIMER_OUT_MS";
/// A timer has this property if its time is round, and yet has not been rounded down as RocketMQ does.
pub const TIMER_IS_EXACT: &str = "MQS_TIMER_EXACT";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const IS_TRANSACTION: &str = "TRAN_MSG";
pub const PRODUCER_GROUP: &str = "PGROUP";
/// A half message can put its first check off by this many seconds.
pub const FIRST_CHECK_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const TRANSACTION_CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
/// The topic that a retry or a dead letter was first sent to.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
/// RocketMQ gives this property to its copy of a popped message that was not acknowledged in time.
/// A dead letter has it if its group had received the message, and not pulled it.
pub const FIRST_POP_TIME: &str = "1ST_POP_TIME";
pub const RECORD_CRC: &str = "__CRC32#";

/// A topic with this attribute set to `true` stores a client's sends once for each [`UNIQUE_KEY`].
pub const DEDUP_ATTRIBUTE: &str = "mqstore.dedup";

/// The attribute that declares which type of message a topic takes.
pub const MESSAGE_TYPE_ATTRIBUTE: &str = "message.type";

/// Whether only the broker may write to, change or delete the topic.
pub fn is_internal_topic(topic: &str) -> bool {
    matches!(
        topic,
        TEMPLATE_TOPIC | SCHEDULE_TOPIC | HALF_TOPIC | OP_HALF_TOPIC | CHECK_MAX_TIME_TOPIC
    ) || topic.starts_with("rmq_sys_")
}

/// Whether tools should list the topic among the system's, and not among the users'.
pub fn is_system_topic(topic: &str) -> bool {
    const OF_ROCKETMQ: [&str; 4] = [TRACE_TOPIC, SELF_TEST_TOPIC, "BenchmarkTest", "OFFSET_MOVED_EVENT"];
    is_internal_topic(topic) || OF_ROCKETMQ.contains(&topic)
}

/// Whether only the broker may move or delete the group's offsets.
pub fn is_internal_group(group: &str) -> bool {
    matches!(group, TRANSACTION_GROUP | BROKER_GROUP)
}

/// The topic to which the consumers of requests address their replies.
pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// RocketMQ's topic for the retries of a group's POP consumption of a topic.
pub fn pop_retry_topic(group: &str, topic: &str) -> String {
    format!("{RETRY_PREFIX}{group}_{topic}")
}

/// The group whose retry topic or dead-letter topic this is, if it is one.
pub fn group_of_topic(topic: &str) -> Option<&str> {
    topic
        .strip_prefix(RETRY_PREFIX)
        .or_else(|| topic.strip_prefix(DEAD_LETTER_PREFIX))
}

/// The topic that the record is in, or waits to go to.
pub fn real_topic<'a>(record: &Record<'a>) -> &'a str {
    let diverted_from = record
        .property(REAL_TOPIC)
        .filter(|_| is_internal_topic(record.topic()));
    diverted_from.unwrap_or(record.topic())
}

/// The id by which a message's producer knows it.
pub fn shown_id(record: &Record<'_>) -> String {
    let given = record
        .property(UNIQUE_KEY)
        .or_else(|| record.property(ORIGIN_MESSAGE_ID));
    given.map_or_else(|| record.message_id().to_string(), str::to_owned)
}

/// Whether `id` is the record's own id, that of its first message, or the one that its producer gave it.
pub fn has_id(record: &Record<'_>, id: &str) -> bool {
    let own_id = record.message_id().to_string();
    let ids = [
        Some(own_id.as_str()),
        record.property(ORIGIN_MESSAGE_ID),
        record.property(UNIQUE_KEY),
    ];
    ids.into_iter().flatten().any(|other| other.eq_ignore_ascii_case(id))
}
