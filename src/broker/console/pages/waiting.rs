//! The messages that wait: scheduled ones, open transactions, and those in flight.

use maud::html;

use crate::broker::console::layout::{
    MAX_ROWS, MESSAGE_HEADERS, Page, Visit, count, group_link, message_cells, omission, table,
};
use crate::broker::core::acl::Action;
use crate::broker::core::error::Result;
use crate::broker::core::reserve::WaitingKind;
use crate::broker::operations::{ListScheduled, ScheduledMessage};
use crate::cli_support::format_time;

/// The page reads at most this many records of each queue of scheduled messages, so that it stays quick.
const MAX_READ: u64 = 50_000;

const KINDS: [(WaitingKind, &str); 4] = [
    (WaitingKind::Timer, "timed"),
    (WaitingKind::Delay, "delayed, or retries"),
    (WaitingKind::Transaction, "open transactions"),
    (WaitingKind::InFlight, "in flight"),
];

pub fn page(visit: &Visit<'_>) -> Result<Page> {
    let sees_broker = visit.caller.may(Action::InspectCluster);
    let state = sees_broker
        .then(|| visit.operations.broker_state(visit.caller))
        .transpose()?;
    let scheduled = visit.run(&ListScheduled {
        topic: None,
        max_rows: MAX_ROWS,
        max_read: Some(MAX_READ),
    })?;
    let row = |row: &ScheduledMessage| {
        html! {
            td { (format_time(row.due_timestamp)) }
            (message_cells(&row.message))
            td { @if let Some(group) = &row.retry_of_group { (group_link(group)) } }
        }
    };
    let headers = [&["Due"][..], &MESSAGE_HEADERS, &["Retry of"]].concat();
    let if_empty = html! { "No message is scheduled, or none that you may see. Those that producers delay, and consumers' retries, wait here." };
    let content = html! {
        @if let Some(state) = state.filter(|state| state.is_master) {
            ul.figures { @for (kind, label) in KINDS { li { b { (count(state.waiting.of(kind).count)) } (label) } } }
        }
        h2 { "Scheduled" }
        (table(&headers, scheduled.rows.iter().map(row), &if_empty))
        @if scheduled.is_complete { (omission(scheduled.rows.len(), scheduled.total, "the next")) }
        @else { p.note { "These are the next of the oldest " (count(scheduled.total)) ". " code { "mqstore scheduled DIR list" } " looks at all." } }
    };
    Ok(Page::new("/waiting", "Waiting messages", content))
}
