//! Finding messages, and one message with its journey.

use indicatif::HumanBytes;
use maud::{Markup, html};

use crate::broker::console::form::{Form, link};
use crate::broker::console::layout::{
    MESSAGE_HEADERS, Page, Visit, group_link, message_cells, message_url, table, text, topic_link,
};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::operations::{Journey, Progress, Search, Step, StepKind};
use crate::cli_support::{format_time, parse_time};

/// `None` if the form is empty.
fn search_of(form: &Form) -> Result<Option<Search<'_>>> {
    let topic = form.text("topic");
    Ok(Some(match (form.text("by"), form.optional("value")) {
        (_, None) if topic.is_empty() => return Ok(None),
        (_, None) => Search::Newest { topic },
        ("id", Some(id)) => Search::Id { topic, id },
        _ if topic.is_empty() => return Err(BrokerError::invalid_request("a search by key or time needs a topic")),
        ("time", Some(_)) => Search::Time {
            topic,
            unix_ms: form.parsed("value", parse_time)?,
        },
        (_, Some(key)) => Search::Key { topic, key },
    }))
}

pub fn search(visit: &Visit<'_>) -> Result<Page> {
    let form = visit.form;
    let run = |search: Search<'_>| visit.operations.search(visit.caller, &search);
    let hits = search_of(form).and_then(|search| search.map(run).transpose());
    let content = html! {
        form.row role="search" action="/messages" {
            label { "Topic" input name="topic" value=(form.text("topic")); }
            label { "By" select name="by" {
                @for by in ["key", "id", "time"] { option selected[form.text("by") == by] { (by) } }
            } }
            label { "Key, id or time" input name="value" size="36" value=(form.text("value")); }
            button { "Find" }
        }
        @match hits {
            Ok(None) => p.empty {
                "Give a topic to see its newest messages, and a key, an id or a time to find others. "
                "A time is an age such as 10m, or a date such as 2026-01-31T12:00:00Z. An id needs no topic."
            },
            Ok(Some(hits)) => (table(&MESSAGE_HEADERS, hits.iter().map(message_cells), &html! { "No such message is kept." })),
            Err(error) => p.banner.bad role="alert" { (text(&error.to_string())) },
        }
    };
    Ok(Page::new("/messages", "Messages", content))
}

pub fn one(visit: &Visit<'_>) -> Result<Page> {
    let message = visit
        .operations
        .describe_message(visit.caller, visit.form.number("offset")?)?;
    let summary = &message.summary;
    let property_row =
        |(name, value): &(String, String)| html! { td { (text(name)) } td.wrap { code { (text(value)) } } };
    let content = html! {
        dl {
            dt { "Id" } dd { code { (text(&summary.msg_id)) } }
            dt { "Topic" } dd { (topic_link(&summary.topic)) }
            dt { "Stored" } dd { (format_time(summary.store_timestamp)) ", from " (message.born_host) }
            dt { "Place" }
            dd {
                @if message.stored_in != summary.topic { (text(&message.stored_in)) ", " }
                "queue " (message.queue_id) ", offset " (message.queue_offset)
                @if let Some(original) = message.original { " · a copy of " a href=(message_url(original)) { "the first message" } }
            }
        }
        h2 { "Body " small { (HumanBytes(summary.body_size as u64)) } }
        pre tabindex="0" { @for line in summary.body_start.split('\n') { (text(line)) "\n" } }
        @if summary.body_start.len() < summary.body_size { p.note { "This is its start. " code { "mqstore query" } " prints all of it." } }
        h2 { "Journey" }
        @if message.journeys.is_empty() { p.empty { "No group consumes the topic yet." } }
        @for journey in &message.journeys { (describe_journey(journey)) }
        h2 { "Properties" }
        (table(&["Name", "Value"], message.properties.iter().map(property_row), &html! { "It has none." }))
    };
    Ok(Page::new("/messages", "Message", content))
}

fn describe_journey(journey: &Journey) -> Markup {
    html! {
        p {
            (group_link(&journey.group))
            @match &journey.progress {
                Some(Progress::Waiting) => " has yet to consume it.",
                Some(Progress::InFlight(attempt)) => {
                    " has it in flight, in attempt " (attempt.count) ". It comes again at " (format_time(attempt.visible_at)) "."
                },
                Some(Progress::Passed) if journey.steps.is_empty() => " has consumed it, or moved past it.",
                None if journey.steps.is_empty() => " has no retry of it.",
                Some(Progress::Passed) | None => " has failed it:",
            }
        }
        @if !journey.steps.is_empty() {
            ol.journey { @for step in &journey.steps { li { (describe_step(&journey.group, step)) } } }
        }
    }
}

fn describe_step(group: &str, step: &Step) -> Markup {
    html! {
        a href=(message_url(step.physical_offset)) { (format_time(step.at)) } " "
        @match step.kind {
            StepKind::SentBack => { "sent back for retry " (step.retry_count) },
            StepKind::Retried if step.retry_count == 0 => "given to the group again",
            StepKind::Retried => { "retry " (step.retry_count) " given to the group" },
            StepKind::DeadLetter => { "became a " a href=(link("/dead-letters", &[("group", group)])) { "dead letter" } },
            StepKind::ResentDeadLetter => "became a dead letter, which has been resent",
        }
    }
}
