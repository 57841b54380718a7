//! The topics and properties to which RocketMQ gives a meaning.

/// A member of a broker's status, which says that its log carries its topics, groups and offsets.
pub const LOGS_METADATA: &str = "mqstoreLogsMetadata";

/// A producer that finds no route for its topic uses this one's.
pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
pub const DELAY_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const SETTLED_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// Its offsets say how far transactions are settled.
pub const TRANSACTION_GROUP: &str = "CID_RMQ_SYS_TRANS";

pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QUEUE: &str = "REAL_QID";
pub const DELAY_LEVEL: &str = "DELAY";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const IS_TRANSACTION: &str = "TRAN_MSG";
pub const PRODUCER_GROUP: &str = "PGROUP";

/// Whether only the broker may write to, change or delete the topic.
pub fn is_internal(topic: &str) -> bool {
    matches!(
        topic,
        TEMPLATE_TOPIC | DELAY_TOPIC | HALF_TOPIC | SETTLED_TOPIC | UNDECIDED_TOPIC
    ) || topic.starts_with("rmq_sys_")
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}
