//! What the commands that list messages in brief share.

use mqstore::broker::operations::{MAX_LISTED_MESSAGES, MessageSummary};

use crate::text::escaped;

const MAX_BODY_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Limit {
    /// Show at most this many
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=MAX_LISTED_MESSAGES as i64))]
    pub max: u16,
}

pub fn keys(message: &MessageSummary) -> String {
    escaped(message.keys.as_deref().unwrap_or("-").as_bytes())
}

/// The start of the body, on one line.
pub fn body(message: &MessageSummary) -> String {
    escaped(format!("{:.MAX_BODY_CHARS$}", message.body_start).as_bytes())
}

pub fn note_omitted(shown: usize, total: u64) {
    if (shown as u64) < total {
        log::warn!("these are the first {shown} of {total}; --max shows more");
    }
}

/// A producer chooses the id, so it may have any character.
pub fn id(message: &MessageSummary) -> String {
    escaped(message.msg_id.as_bytes())
}
