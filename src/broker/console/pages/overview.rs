//! The first page: whether the broker is healthy, and who is behind.

use indicatif::HumanBytes;
use maud::{Markup, html};

use super::groups;
use crate::broker::console::layout::{Page, Visit, count, omission, rate};
use crate::broker::console::plot::{Series, plot};
use crate::broker::core::acl::Action;
use crate::broker::core::error::Result;
use crate::broker::operations::{BrokerState, ListGroups};

const MAX_GROUPS: usize = 10;

pub fn page(visit: &Visit<'_>) -> Result<Page> {
    let sees_broker = visit.caller.may(Action::InspectCluster);
    let state = sees_broker
        .then(|| visit.operations.broker_state(visit.caller))
        .transpose()?;
    let groups = visit.run(&ListGroups {
        text: String::new(),
        max_rows: Some(MAX_GROUPS),
    })?;
    let dead_letters = visit.operations.dead_letter_counts(visit.caller)?;
    let dead_letter_count = dead_letters.iter().map(|row| row.count).sum();
    let content = html! {
        @if let Some(state) = &state {
            (health(state))
            (figures(state, dead_letter_count))
            (plots(visit))
        } @else {
            p.note { "Your key has no right to see the broker's own state." }
        }
        h2 { "Who is behind" }
        (groups::table_of(&groups.rows))
        (omission(groups.rows.len(), groups.total, "the most lagging"))
        p.note {
            @if visit.form.optional("refresh").is_some() { a href="/" { "Stop refreshing" } }
            @else { a href="/?refresh=on" { "Refresh every 10 seconds" } }
        }
    };
    Ok(Page::new("/", "Overview", content))
}

fn health(state: &BrokerState) -> Markup {
    html! {
        @match &state.fault {
            Some(fault) => p.banner.bad role="alert" { b { "Not ready." } " " (fault) },
            None if state.is_master => p.banner.good { b { "Healthy." } " The broker takes messages." },
            None => p.banner.good { b { "Healthy." } " The broker is a " a href="/replicas" { "replica" } "." },
        }
    }
}

fn figures(state: &BrokerState, dead_letter_count: u64) -> Markup {
    let log_len = state.log_end - state.log_start;
    html! {
        ul.figures {
            li { b { (rate(state.received_rate)) } "sent a second" }
            li { b { (rate(state.delivered_rate)) } "delivered a second" }
            li { a href="/waiting" { b { (count(state.waiting.total().count)) } "waiting or in flight" } }
            li.alarm[dead_letter_count > 0] { a href="/dead-letters" { b { (count(dead_letter_count)) } "dead letters" } }
            li { a href="/log" { b { (HumanBytes(log_len)) } "of log, " (HumanBytes(state.room.free)) " free" } }
        }
    }
}

fn plots(visit: &Visit<'_>) -> Markup {
    let history = visit.history;
    let sent = Series {
        name: "sent",
        points: history.series(|sample| Some(sample.received_rate)),
    };
    let delivered = Series {
        name: "delivered",
        points: history.series(|sample| Some(sample.delivered_rate)),
    };
    let lag = Series {
        name: "all groups",
        points: history.series(|sample| Some(sample.lag as f64)),
    };
    html! { div.columns { (plot("Messages a second", &[sent, delivered])) (plot("Lag in messages", &[lag])) } }
}
