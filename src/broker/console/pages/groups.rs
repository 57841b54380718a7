//! The list of groups, and one group with its members.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use maud::{Markup, html};

use crate::broker::console::form::link;
use crate::broker::console::layout::{
    MAX_ROWS, Page, Visit, action_button, age, count, group_link, message_url, name_filter, omission, table, text,
    topic_link,
};
use crate::broker::console::plot::{Series, plot};
use crate::broker::core::error::Result;
use crate::broker::operations::{Client, GroupDetail, GroupSummary, ListGroups, QueueLag, ShowGroup};

/// A group counts as behind once its oldest message has waited this long.
const BEHIND_AFTER_MS: u64 = 60_000;

pub fn list(visit: &Visit<'_>) -> Result<Page> {
    let asked = visit.form.text("q");
    let groups = visit.run(&ListGroups {
        text: asked.to_owned(),
        max_rows: Some(MAX_ROWS),
    })?;
    let content = html! {
        (name_filter("/groups", "Name contains", asked))
        @if groups.rows.is_empty() && !asked.is_empty() { p.empty { "No group has that in its name." } }
        @else { (table_of(&groups.rows)) }
        (omission(groups.rows.len(), groups.total, "the most lagging"))
    };
    Ok(Page::new("/groups", "Groups", content))
}

pub fn table_of(groups: &[GroupSummary]) -> Markup {
    let row = |group: &GroupSummary| {
        html! {
            td { (group_link(&group.group)) }
            td { (state(group)) }
            td.right { (count(group.lag)) }
            td.right { (age(group.lag_ms)) }
            td.right { (group.members.unwrap_or(0)) }
            td.right { (dead_letter_link(group)) }
        }
    };
    let headers = [
        "Group",
        "State",
        ">Lag",
        ">Oldest has waited",
        ">Members",
        ">Dead letters",
    ];
    let if_empty =
        html! { "There is no group yet, or none that you may see. Start a consumer, and its group appears here." };
    table(&headers, groups.iter().map(row), &if_empty)
}

fn state(group: &GroupSummary) -> Markup {
    let (class, word) = if group.paused {
        ("warn", "paused")
    } else if group.lag > 0 && group.members == Some(0) {
        ("bad", "no consumer")
    } else if group.lag_ms >= BEHIND_AFTER_MS {
        ("warn", "behind")
    } else if group.lag > 0 {
        ("good", "keeping up")
    } else {
        ("good", "up to date")
    };
    html! { span class=(format!("tag {class}")) { (word) } }
}

fn dead_letter_link(group: &GroupSummary) -> Markup {
    html! {
        @if group.dead_letters == 0 { "0" }
        @else { a href=(link("/dead-letters", &[("group", &group.group)])) { (count(group.dead_letters)) } }
    }
}

pub fn one(visit: &Visit<'_>) -> Result<Page> {
    let name = visit.form.text("name");
    let mut group = visit.run(&ShowGroup { name: name.to_owned() })?;
    group.queues.sort_by_key(|queue| Reverse(queue.lag));
    let summary = &group.summary;
    let lag = Series {
        name: "this group",
        points: visit.history.series(|sample| Some(sample.lag_of(name)? as f64)),
    };
    let content = html! {
        @for problem in &group.problems { p.banner.warn { (text(problem)) } }
        div.columns {
            dl {
                dt { "State" } dd { (state(summary)) }
                dt { "Lag" } dd { (count(summary.lag)) }
                dt { "Oldest has waited" } dd { (age(summary.lag_ms)) }
                dt { "Dead letters" } dd { (dead_letter_link(summary)) }
                dt { "Retries" } dd { (group.max_retries) @if group.fifo { ", in order (FIFO)" } }
            }
            (plot("Lag in messages", &[lag]))
        }
        h2 { "Members" }
        (members(&group.clients))
        h2 { "Queues" }
        (queues(&group.queues))
        @if visit.is_admin() { (forms(&group)) }
    };
    Ok(Page::new("/groups", &format!("Group {name}"), content))
}

fn members(clients: &[Client]) -> Markup {
    let row = |client: &Client| {
        html! {
            td { (text(&client.client_id)) }
            td { (client.address) }
            td { (text(&client.language)) }
            td { @for (topic, filter) in client.subscriptions.iter().take(MAX_ROWS) {
                div { (topic_link(topic)) " " code { (text(filter)) } }
            } }
        }
    };
    let if_empty = html! { "No client is connected. Workers within the broker's own process are not listed." };
    html! {
        (table(&["Client", "Address", "Language", "Subscriptions"], clients.iter().take(MAX_ROWS).map(row), &if_empty))
        (omission(clients.len().min(MAX_ROWS), clients.len() as u64, "the first"))
    }
}

fn queues(queues: &[QueueLag]) -> Markup {
    let row = |queue: &QueueLag| {
        html! {
            td { (topic_link(&queue.topic)) }
            td.right { (queue.queue_id) }
            td.right { (queue.offset) }
            td.right { (count(queue.lag)) }
            td.right {
                @if let Some(log_offset) = queue.oldest_physical_offset { a href=(message_url(log_offset)) { (age(queue.lag_ms.max(1))) } }
                @else { "–" }
            }
        }
    };
    let if_empty = html! { "The group has committed no offset yet." };
    html! {
        (table(&["Topic", ">Queue", ">Offset", ">Lag", ">Oldest has waited"], queues.iter().take(MAX_ROWS).map(row), &if_empty))
        (omission(queues.len().min(MAX_ROWS), queues.len() as u64, "the most lagging"))
    }
}

fn forms(group: &GroupDetail) -> Markup {
    let name = group.summary.group.as_str();
    let subscribed = group.clients.iter().flat_map(|client| client.subscriptions.keys());
    let topics = BTreeSet::from_iter(group.queues.iter().map(|queue| &queue.topic).chain(subscribed));
    html! {
        @if !topics.is_empty() {
            h2 { "Reset the offsets" }
            form.row method="post" action="/reset" {
                input type="hidden" name="group" value=(name);
                label { "Topic" select name="topic" {
                    // Retry topics sort first, and are seldom the ones that are meant.
                    @for topic in topics.iter().filter(|topic| !topic.starts_with('%')) { option { (topic) } }
                    @for topic in topics.iter().filter(|topic| topic.starts_with('%')) { option { (topic) } }
                } }
                label { "To" select name="to" {
                    option value="time" { "a time" }
                    option value="oldest" { "the oldest message" }
                    option value="newest" { "the end" }
                } }
                label { "Time" input name="time" placeholder="10m, or 2026-01-31T12:00:00Z"; }
                button { "Reset…" }
            }
        }
        h2 { "Consumption" }
        @if group.summary.paused { (action_button("/pause", "Resume", &[("group", name), ("paused", "false")])) }
        @else { (action_button("/pause", "Pause", &[("group", name), ("paused", "true")])) }
    }
}
