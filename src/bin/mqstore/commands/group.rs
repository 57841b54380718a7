//! `mqstore group`: shows consumer groups with their lag, and pauses or resumes one.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use mqstore::broker::operations::{GroupDetail, GroupSummary, ListGroups, PauseGroup, ShowGroup};
use serde_json::json;

use crate::output::Output;
use crate::settings::Settings;
use crate::target::{Place, Use};
use crate::time;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every group, those that lag most first
    List,
    /// Show a group's members, subscriptions and queues, and what holds it up
    Show(Named),
    /// Give the group no more messages. Its offsets stay, and retention goes on
    Pause(Named),
    /// Let a paused group go on
    Resume(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The consumer group
    name: String,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let place = &args.place;
    match &args.action {
        Action::List => {
            let groups = place.run(settings, Use::Read, &ListGroups::default())?;
            let headers = ["GROUP", "STATE", ">MEMBERS", ">LAG", ">OLDEST", ">DEAD LETTERS"];
            out.rows(headers, &groups.rows, summary_row)?;
        }
        Action::Show(Named { name }) => {
            let group = place.run(settings, Use::Read, &ShowGroup { name: name.clone() })?;
            if out.is_json {
                out.json(&group)?;
            } else {
                print_group(&group, out)?;
            }
        }
        Action::Pause(Named { name }) | Action::Resume(Named { name }) => {
            let is_paused = matches!(args.action, Action::Pause(_));
            let pause = PauseGroup {
                name: name.clone(),
                is_paused,
            };
            place.run(settings, Use::Change, &pause)?;
            let verb = if is_paused { "paused" } else { "resumed" };
            out.either(&json!({"group": name, "paused": is_paused}), format!("{verb} {name}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn age(millis: u64) -> String {
    match millis {
        0 => "-".to_owned(),
        _ => time::format_roughly(Duration::from_millis(millis)),
    }
}

fn summary_row(group: &GroupSummary) -> [String; 6] {
    [
        group.group.clone(),
        if group.paused { "paused" } else { "active" }.to_owned(),
        group.members.map_or("-".to_owned(), |count| count.to_string()),
        HumanCount(group.lag).to_string(),
        age(group.lag_ms),
        HumanCount(group.dead_letters).to_string(),
    ]
}

fn print_group(group: &GroupDetail, out: &mut Output) -> io::Result<()> {
    let [name, state, _, lag, oldest, dead_letters] = summary_row(&group.summary);
    out.fact(
        "group",
        format!("{name}, {state}{}", if group.fifo { ", FIFO" } else { "" }),
    )?;
    out.fact("lag", lag)?;
    out.fact("oldest", oldest)?;
    out.fact(
        "retries",
        format!("up to {}; dead letters: {dead_letters}", group.max_retries),
    )?;
    for problem in &group.problems {
        out.fact("problem", problem)?;
    }
    for client in &group.clients {
        out.fact(
            "member",
            format!("{} at {} ({})", client.client_id, client.address, client.language),
        )?;
        for (topic, filter) in &client.subscriptions {
            out.fact("", format!("{topic}: {filter}"))?;
        }
    }
    if group.queues.is_empty() {
        return Ok(());
    }
    out.line("")?;
    out.rows(
        ["TOPIC", ">QUEUE", ">OFFSET", ">LAG", ">OLDEST"],
        &group.queues,
        |queue| {
            [
                queue.topic.clone(),
                queue.queue_id.to_string(),
                queue.offset.to_string(),
                HumanCount(queue.lag).to_string(),
                age(queue.lag_ms),
            ]
        },
    )
}
