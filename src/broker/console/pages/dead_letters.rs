//! The groups that have dead letters, and those of one group.

use maud::html;

use crate::broker::console::form::link;
use crate::broker::console::layout::{
    MAX_ROWS, MESSAGE_HEADERS, Page, Visit, action_button, count, group_link, message_cells, omission, table, text,
};
use crate::broker::core::error::Result;
use crate::broker::operations::{DeadLetterCount, ListDeadLetters, MessageSummary};

const SECTION: &str = "/dead-letters";

pub fn page(visit: &Visit<'_>) -> Result<Page> {
    match visit.form.optional("group") {
        Some(group) => of_group(visit, group),
        None => of_all_groups(visit),
    }
}

fn of_all_groups(visit: &Visit<'_>) -> Result<Page> {
    let counts = visit.operations.dead_letter_counts(visit.caller)?;
    let row = |row: &DeadLetterCount| {
        html! {
            td { a href=(link(SECTION, &[("group", &row.group)])) { (text(&row.group)) } }
            td.right { (count(row.count)) }
        }
    };
    let if_empty =
        html! { "There is no dead letter. A message appears here once its group has failed its last retry." };
    let content = html! {
        (table(&["Group", ">Dead letters"], counts.iter().take(MAX_ROWS).map(row), &if_empty))
        (omission(counts.len().min(MAX_ROWS), counts.len() as u64, "the fullest"))
    };
    Ok(Page::new(SECTION, "Dead letters", content))
}

fn of_group(visit: &Visit<'_>, group: &str) -> Result<Page> {
    let letters = visit.run(&ListDeadLetters {
        group: group.to_owned(),
        max_rows: MAX_ROWS,
    })?;
    let is_admin = visit.is_admin();
    let row = |letter: &MessageSummary| {
        html! {
            (message_cells(letter))
            @if is_admin { td { (action_button("/resend", "Resend", &[("group", group), ("id", &letter.msg_id)])) } }
        }
    };
    let headers = [&MESSAGE_HEADERS[..], if is_admin { &["Action"] } else { &[] }].concat();
    let content = html! {
        p { "A resent message goes only to " (group_link(group)) ", and starts with no retry counted." }
        @if is_admin && !letters.rows.is_empty() {
            div.row {
                (action_button("/resend", "Resend all", &[("group", group)]))
                (action_button("/purge", "Purge all…", &[("group", group)]))
            }
        }
        (table(&headers, letters.rows.iter().map(row), &html! { "The group has no dead letter." }))
        (omission(letters.rows.len(), letters.total, "the oldest"))
    };
    Ok(Page::new(SECTION, &format!("Dead letters of {group}"), content))
}
