//! The list of topics, and one topic.

use maud::{Markup, html};

use crate::broker::console::form::link;
use crate::broker::console::layout::{
    MAX_ROWS, Page, Visit, count, group_link, name_filter, omission, rate, table, topic_link,
};
use crate::broker::core::error::Result;
use crate::broker::operations::{QueueDetail, TopicSummary};
use crate::cli_support::{format_age, format_time};

pub fn list(visit: &Visit<'_>) -> Result<Page> {
    let asked = visit.form.text("q");
    let topics = visit.operations.find_topics(visit.caller, asked, MAX_ROWS)?;
    let row = |topic: &TopicSummary| {
        html! {
            td { (topic_link(&topic.name)) }
            td.right { (count(topic.messages)) }
            td.right { (rate(topic.rate)) }
            td.right { (topic.queues) }
            td { (keeps(topic)) }
        }
    };
    let if_empty = html! {
        @if asked.is_empty() { "There is no topic yet, or none that you may see. A producer's first message creates one, and so can an admin here." }
        @else { "No topic has that in its name." }
    };
    let content = html! {
        (name_filter("/topics", "Name contains", asked))
        (table(&["Topic", ">Messages", ">Sent a second", ">Queues", "Keeps"], topics.rows.iter().map(row), &if_empty))
        (omission(topics.rows.len(), topics.total, "the busiest"))
        @if asked.is_empty() { p.note { "A filter also finds retry topics, dead-letter topics and the broker's own." } }
        @if visit.is_admin() { (creation_form()) }
    };
    Ok(Page::new("/topics", "Topics", content))
}

fn keeps(topic: &TopicSummary) -> String {
    if topic.compact {
        return "the newest of each key".to_owned();
    }
    topic.retention.map_or("as the log".to_owned(), format_age)
}

fn creation_form() -> Markup {
    html! {
        h2 { "Create a topic" }
        form.row method="post" action="/create-topic" {
            label { "Name" input name="name" required; }
            label { "Queues" input name="queues" type="number" min="1" max="65536" value="4" required; }
            label { "Retention" input name="retention" placeholder="as the log, or 6h"; }
            button { "Create" }
        }
    }
}

pub fn one(visit: &Visit<'_>) -> Result<Page> {
    let name = visit.form.text("name");
    let topic = visit.operations.describe_topic(visit.caller, name)?;
    let row = |queue: &QueueDetail| {
        html! {
            td.right { (queue.queue_id) }
            td.right { (count(queue.offsets.end - queue.offsets.start)) }
            td.right { (queue.offsets.start) }
            td.right { (queue.offsets.end) }
            td { (queue.last_stored_at.map(format_time).unwrap_or_default()) }
        }
    };
    let shown_queues = topic.queues.iter().take(MAX_ROWS);
    let content = html! {
        dl {
            @if let Some(summary) = &topic.summary {
                dt { "Messages" }
                dd { (count(summary.messages)) " · " a href=(link("/messages", &[("topic", name)])) { "see the newest" } }
                dt { "Sent a second" } dd { (rate(summary.rate)) }
                dt { "Keeps" }
                dd { @if summary.compact { (keeps(summary)) } @else { (topic.kept_for.map_or("for ever".to_owned(), format_age)) } }
            }
            dt { "Groups" }
            dd {
                @if topic.groups.is_empty() { "None consumes it yet." }
                @for (index, group) in topic.groups.iter().take(MAX_ROWS).enumerate() { @if index > 0 { ", " } (group_link(group)) }
            }
        }
        h2 { "Queues" }
        (table(&[">Queue", ">Messages", ">First offset", ">Next offset", "Last message"], shown_queues.map(row), &html! { "The topic has no queue." }))
        (omission(topic.queues.len().min(MAX_ROWS), topic.queues.len() as u64, "the first"))
        @if visit.is_admin() { (send_form(name)) }
    };
    Ok(Page::new("/topics", &format!("Topic {name}"), content))
}

fn send_form(topic: &str) -> Markup {
    html! {
        h2 { "Send a test message" }
        form.stack method="post" action="/send" {
            input type="hidden" name="topic" value=(topic);
            label { "Body" textarea name="body" rows="3" required {} }
            div.row {
                label { "Tag" input name="tag"; }
                label { "Key" input name="key"; }
                button { "Send" }
            }
            p.note { "Every group of the topic gets it, as if a producer had sent it." }
        }
    }
}
