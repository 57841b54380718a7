//! The log, and its replicas.

use indicatif::HumanBytes;
use maud::html;

use crate::broker::console::layout::{Page, Visit, table};
use crate::broker::core::error::Result;
use crate::cli_support::format_age;
use crate::{ReplicaStatus, Role};

pub fn log(visit: &Visit<'_>) -> Result<Page> {
    let state = visit.operations.broker_state(visit.caller)?;
    let content = html! {
        dl {
            dt { "Size" } dd { (HumanBytes(state.log_end - state.log_start)) ", from offset " (state.log_start) " to " (state.log_end) }
            dt { "Free" } dd { (HumanBytes(state.room.free)) }
            dt { "Kept for" } dd { (state.retention.map_or("ever".to_owned(), format_age)) }
        }
        h2 { "What fills it" }
        (visit.operations.log_picture(visit.caller)?)
    };
    Ok(Page::new("/log", "Log", content))
}

pub fn replicas(visit: &Visit<'_>) -> Result<Page> {
    let state = visit.operations.broker_state(visit.caller)?;
    let row = |replica: &ReplicaStatus| {
        html! {
            td { (replica.address.map_or("not connected".to_owned(), |address| address.to_string())) }
            td { @if replica.is_in_sync { span.tag.good { "in sync" } } @else { span.tag.warn { "not in sync" } } }
            td.right { (HumanBytes(state.log_end.saturating_sub(replica.acknowledged))) }
        }
    };
    let content = html! {
        @match &state.replication {
            Role::Master { address, replicas, .. } => {
                p { "This broker is the master. Replicas connect at " code { (address) } "." }
                (table(&["Replica", "State", ">Behind by"], replicas.iter().map(row), &html! {
                    "No replica is connected. Start one with " code { "brokerRole=SLAVE" } " and this address as its " code { "haMasterAddress" } "."
                }))
            },
            Role::Replica { master, is_following: true, .. } => p.banner.good { "This broker is a replica, and follows " code { (master) } "." },
            Role::Replica { master, trouble, .. } => p.banner.bad {
                "This broker is a replica, but does not follow " code { (master) } ". "
                @if let Some(trouble) = trouble { (trouble) }
            },
            _ if state.is_master => p.empty {
                "This broker has the only copy of its messages. For a second copy, start it with "
                code { "brokerRole=SYNC_MASTER" } ", and another with " code { "brokerRole=SLAVE" } "."
            },
            _ => p.banner.warn { "This broker is not the master, and has yet to learn which is." },
        }
    };
    Ok(Page::new("/replicas", "Replicas", content))
}
