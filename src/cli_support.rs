//! For the broker and the mqstore command. Not a stable interface.

use std::fmt::Write;
use std::net::SocketAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

pub use crate::config::parser::{Setter, Table, assign, boolean, integer, invalid_value, period_in, size};
use crate::config::{Config, RetentionSource};
pub use crate::config::{MemoryLimit, MemoryShare};
use crate::disk::Disk;
use crate::error::Result;
pub use crate::format::compression::{COMPRESSED, COMPRESSION_BITS};
pub use crate::format::epochs::Epoch;
pub use crate::format::properties::MAX_LEN as MAX_PROPERTIES_LEN;
pub use crate::metadata::RowGrowth;
pub use crate::rate_limit::{Permit, RateLimit};
use crate::read::Predicate;
use crate::retention::Trigger;
use crate::{Cleaning, GetOptions, GroupOptions, Message, MetadataFile, Record, Records, Store, TopicOptions};

/// Like [`Store::clean`], with a retention period for this cleaning alone.
///
/// # Errors
/// As for [`Store::clean`].
pub fn clean_older_than(store: &Store, age: Duration) -> Result<Cleaning> {
    store.clean_for(Trigger::OlderThan(age))
}

/// What [`clean_older_than`] would do.
///
/// # Errors
/// As for [`Store::plan_clean`].
pub fn plan_clean_older_than(store: &Store, age: Duration) -> Result<Cleaning> {
    store.plan_clean_for(Trigger::OlderThan(age))
}

/// The retention period that `config` has, and whether it was named and is not only the default.
pub fn configured_retention(config: &Config) -> (Option<Duration>, bool) {
    (config.retention, config.retention_source == RetentionSource::Named)
}

/// Whether a store that is opened with `config` deletes expired files by itself.
pub fn cleans_in_background(config: &Config) -> bool {
    config.clean_in_background
}

/// Has an open store keep its log for another period, or with `None` for ever.
///
/// # Errors
/// The store is read-only or closed, or cannot save the period.
pub fn change_retention(store: &Store, retention: Option<Duration>) -> Result<()> {
    store.change_retention(retention)
}

/// The directory that the store was opened in.
pub fn store_dir(store: &Store) -> PathBuf {
    store.dir()
}

/// Durably creates a directory, as the store creates its own.
///
/// # Errors
/// The disk is full, or a system call fails.
pub fn create_dir(path: &Path) -> Result<()> {
    Disk::default().create_dir_durably(path)
}

/// Gives what root has just created to the owner of the directory that it is in, as the store does with its own files.
pub fn give_to_owner(path: &Path) {
    crate::disk::give_to_owner(path);
}

/// Returns `bytes` as text, escaping invalid UTF-8 and every character that a terminal would act on.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let is_bidi_control = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || is_bidi_control {
                text.extend(c.escape_default());
            } else {
                text.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Formats a time as RFC 3339, or as the plain number if it is out of range.
pub fn format_time(unix_ms: i64) -> String {
    match Timestamp::from_millisecond(unix_ms) {
        Ok(time) => format!("{time:.3}"),
        Err(_) => unix_ms.to_string(),
    }
}

/// Parses a time into Unix milliseconds. `text` is Unix milliseconds, RFC 3339, or an age such as `10m`.
///
/// # Errors
/// `text` is none of these. The error says what was expected.
pub fn parse_time(text: &str) -> Result<i64, String> {
    if let Ok(unix_ms) = text.parse::<i64>() {
        return Ok(unix_ms);
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    if let Ok(age) = parse_age(text)
        && let Ok(time) = Timestamp::now().checked_sub(age)
    {
        return Ok(time.as_millisecond());
    }
    Err("expected Unix milliseconds, RFC 3339 with its zone (2026-01-31T12:00:00Z), or an age such as 10m".to_owned())
}

/// Durably replaces the file at `path` with `bytes`, or creates it. A crash leaves either the old content or the new.
///
/// # Errors
/// The directory of `path` is missing, the disk is full, or a system call fails.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    Disk::default().replace(path, bytes)
}

/// The bytes of memory that `records` keep allocated. Records that are mapped take next to none.
#[inline]
pub fn records_memory(records: &Records) -> usize {
    records.memory()
}

/// Has a get return only the records for which `passes` holds.
pub fn with_predicate(
    mut options: GetOptions,
    passes: impl Fn(&Record<'_>) -> bool + Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
) -> GetOptions {
    options.predicate = Some(Predicate(Arc::new(passes)));
    options
}

/// Makes the last few puts readable on this thread, if a reader waits for a message.
#[inline]
pub fn serve_waiting_readers(store: &Store) {
    store.serve_waiting_readers();
}

/// The sum of the records' sizes in bytes.
#[inline]
pub fn records_len(records: &Records) -> usize {
    records.total_size()
}

/// What [`Record::as_bytes`](crate::Record::as_bytes) gives for each of `records`, without the cost of parsing them.
#[inline]
pub fn record_slices(records: &Records) -> impl Iterator<Item = &[u8]> {
    records.slices()
}

/// About how many bytes the table behind `file` takes in memory. The file itself is never larger.
pub fn table_footprint(store: &Store, file: MetadataFile) -> usize {
    let footprint = |table| store.with_metadata(|metadata| metadata.footprint(table));
    file.table().map_or(0, footprint)
}

/// What [`Store::set_topic`] would add to the [footprint](table_footprint) of the topics.
///
/// # Errors
/// `options` are invalid, or the table could not be loaded.
pub fn topic_growth(store: &Store, name: &str, options: &TopicOptions) -> Result<RowGrowth> {
    store.with_metadata(|metadata| Ok(metadata.growth_by(metadata.edits_to_set_topic(name, options, 1)?)))
}

/// What [`Store::set_group`] would add to the [footprint](table_footprint) of the groups.
///
/// # Errors
/// The table could not be loaded.
pub fn group_growth(store: &Store, name: &str, options: &GroupOptions) -> Result<RowGrowth> {
    store.with_metadata(|metadata| Ok(metadata.growth_by(metadata.edits_to_set_group(name, options)?)))
}

/// Parses a period such as `30s` or `7d`. A sign is ignored.
///
/// # Errors
/// `text` is no period with a unit. The error says what was expected.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    let parsed = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match parsed {
        Ok(age) => Ok(age.unsigned_abs()),
        Err(_) => Err("expected a period with its unit, such as 30s, 10m, 72h or 7d".to_owned()),
    }
}

/// Formats a period so that [`parse_age`] can read it.
pub fn format_age(age: Duration) -> String {
    match SignedDuration::try_from(age) {
        Ok(signed) => format!("{signed:#}"),
        Err(_) => format!("{age:?}"),
    }
}

/// Formats a period approximately, in the largest unit that fits into it twice, such as `2.5 hours` or `40 days`.
pub fn format_roughly(period: Duration) -> String {
    const UNITS: [(f64, &str); 4] = [
        (31_557_600.0, "years"),
        (86_400.0, "days"),
        (3600.0, "hours"),
        (60.0, "minutes"),
    ];
    let seconds = period.as_secs_f64();
    let largest_fitting = UNITS
        .into_iter()
        .find(|(unit_seconds, _)| seconds >= 2.0 * unit_seconds);
    let (unit_seconds, unit) = largest_fitting.unwrap_or((1.0, "seconds"));
    let decimals = if seconds < 10.0 * unit_seconds { 1 } else { 0 };
    format!("{:.decimals$} {unit}", seconds / unit_seconds)
}

/// The text of a message id, without the cost of formatting.
#[inline]
pub fn message_id_text(id: &crate::MessageId) -> crate::message::MessageIdText {
    crate::message::MessageIdText::of(id)
}

/// About how many bytes the properties of a message take in its record.
pub fn properties_len(message: &crate::Message<'_>) -> usize {
    message.approximate_properties_len()
}

/// Like [`Store::delete_group`], but keeps the group's offsets.
///
/// # Errors
/// As for [`Store::delete_group`].
pub fn delete_group_settings(store: &Store, group: &str) -> Result<()> {
    store.delete_group_settings(group)
}

/// The epochs of the store's log, oldest first.
///
/// # Errors
/// As for [`Store::epoch`].
pub fn epochs(store: &Store) -> Result<Vec<Epoch>> {
    Ok(store.epochs()?.0)
}

/// The fields of a message that a client has sent, each as the method of [`Message`] with its name takes it.
#[allow(missing_docs)]
#[derive(Debug)]
pub struct SentFields {
    pub queue: u32,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub reconsume_times: i32,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
}

/// Sets a message's fields in place. Each of its own methods copies it, and that took a fifth of a pipelined send.
#[inline]
pub fn set_fields(message: &mut Message<'_>, sent: &SentFields) {
    let fields = &mut message.fields;
    fields.queue_id = sent.queue;
    fields.is_queue_chosen = true;
    fields.flag = sent.flag;
    fields.sys_flag = sent.sys_flag;
    fields.born_timestamp = Some(sent.born_timestamp);
    fields.reconsume_times = sent.reconsume_times;
    fields.born_host = sent.born_host;
    fields.store_host = Some(sent.store_host);
}

/// Does what [`Message::property`] does, in place.
#[inline]
pub fn add_property<'a>(message: &mut Message<'a>, name: &'a str, value: &'a str) {
    message.add_property(name, value);
}

/// The hash of a tag that a queue's entry has.
pub fn tag_code(tag: &str) -> i64 {
    crate::format::hash::tag_code(tag.as_bytes())
}

/// Parses the JSON of one of RocketMQ's files in `config/`.
///
/// # Errors
/// Why `text` is no such JSON.
pub fn parse_loose_json(text: &[u8]) -> Result<serde_json::Value, String> {
    crate::format::loose_json::parse(text).map(serde_json::Value::Object)
}
