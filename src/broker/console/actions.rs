//! What the console's forms change. Each needs an admin's key, and one that loses something asks first.

use maud::{Markup, html};

use super::form::link;
use super::layout::{Page, Visit, count, message_url, text};
use crate::Message;
use crate::broker::core::acl::Action;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::operations::{
    ListDeadLetters, ListOffsets, OffsetTarget, PauseGroup, PurgeDeadLetters, ResendDeadLetters, Selection, SetOffsets,
    SetTopic, TopicRetention,
};
use crate::cli_support::{format_time, parse_age, parse_time};

const CONFIRMED: &str = "confirmed";

pub enum Outcome {
    Show(Page),
    GoTo(String),
}

/// `None` if there is no such action.
pub fn perform(visit: &Visit<'_>, path: &str) -> Result<Option<Outcome>> {
    visit.caller.authorize(Action::ActAsAdmin)?;
    let action = match path {
        "/create-topic" => create_topic,
        "/send" => send,
        "/reset" => reset,
        "/pause" => pause,
        "/resend" => resend,
        "/purge" => purge,
        _ => return Ok(None),
    };
    action(visit).map(Some)
}

fn create_topic(visit: &Visit<'_>) -> Result<Outcome> {
    let form = visit.form;
    let name = form.text("name");
    if visit.operations.describe_topic(visit.caller, name).is_ok() {
        return Err(BrokerError::invalid_request(format!("topic {name:?} exists already")));
    }
    let retention = form.optional("retention").map(|_| form.parsed("retention", parse_age));
    visit.run(&SetTopic {
        name: name.to_owned(),
        queues: Some(form.number::<std::num::NonZeroU32>("queues")?.get()),
        retention: retention.transpose()?.map(TopicRetention::For),
        compact: None,
    })?;
    Ok(Outcome::GoTo(link("/topic", &[("name", name), ("done", "created")])))
}

fn send(visit: &Visit<'_>) -> Result<Outcome> {
    let form = visit.form;
    // A browser sends each line break of a text area as CR LF.
    let body = form.raw("body").replace("\r\n", "\n");
    let mut message = Message::new(form.text("topic"), &body);
    if let Some(tag) = form.optional("tag") {
        message = message.tag(tag);
    }
    if let Some(key) = form.optional("key") {
        message = message.key(key);
    }
    let log_offset = visit.operations.send_test_message(visit.caller, message)?;
    Ok(Outcome::GoTo(format!("{}&done=sent", message_url(log_offset))))
}

fn reset(visit: &Visit<'_>) -> Result<Outcome> {
    let form = visit.form;
    let group = form.text("group");
    let topic = form.text("topic");
    let time = match form.text("to") {
        "oldest" => i64::MIN,
        "newest" => i64::MAX,
        _ => form.parsed("time", parse_time)?,
    };
    let back = link("/group", &[("name", group)]);
    if form.optional(CONFIRMED).is_none() {
        let offsets = visit.run(&ListOffsets {
            group: Some(group.to_owned()),
            topic: Some(topic.to_owned()),
        })?;
        let lag = count(offsets.iter().map(|row| row.lag).sum());
        let question = html! {
            "Group " b { (text(group)) } " will go on in topic " b { (text(topic)) } " from "
            @match time {
                i64::MIN => "the oldest message. It gets every message that is kept again.",
                i64::MAX => { "the end. It skips the messages that it has yet to consume: " b { (lag) } " now." },
                _ => { (format_time(time)) ". It skips what is older, and gets what is newer again." },
            }
        };
        return Ok(ask_first(visit, "/reset", "Reset the offsets", &question, &back));
    }
    visit.run(&SetOffsets {
        group: group.to_owned(),
        topic: topic.to_owned(),
        queue_id: None,
        target: OffsetTarget::Time(time),
    })?;
    Ok(Outcome::GoTo(format!("{back}&done=reset")))
}

fn pause(visit: &Visit<'_>) -> Result<Outcome> {
    let name = visit.form.text("group");
    let is_paused = visit.form.text("paused") == "true";
    visit.run(&PauseGroup {
        name: name.to_owned(),
        is_paused,
    })?;
    let done = if is_paused { "paused" } else { "resumed" };
    Ok(Outcome::GoTo(link("/group", &[("name", name), ("done", done)])))
}

fn resend(visit: &Visit<'_>) -> Result<Outcome> {
    let group = visit.form.text("group");
    let resent = visit.run(&ResendDeadLetters {
        group: group.to_owned(),
        selection: Selection {
            id: visit.form.optional("id").map(str::to_owned),
            includes_resent: false,
        },
    })?;
    Ok(to_dead_letters(group, "resent", resent))
}

fn purge(visit: &Visit<'_>) -> Result<Outcome> {
    let group = visit.form.text("group");
    if visit.form.optional(CONFIRMED).is_none() {
        let letters = visit.run(&ListDeadLetters {
            group: group.to_owned(),
            max_rows: 0,
        })?;
        let question = html! {
            "All dead letters of group " b { (text(group)) } " will be deleted for good: " b { (count(letters.total)) } " now."
        };
        let back = link("/dead-letters", &[("group", group)]);
        return Ok(ask_first(visit, "/purge", "Purge the dead letters", &question, &back));
    }
    let purged = visit.run(&PurgeDeadLetters {
        group: group.to_owned(),
    })?;
    Ok(to_dead_letters(group, "purged", purged))
}

fn to_dead_letters(group: &str, done: &str, count: u64) -> Outcome {
    let fields = [("group", group), ("done", done), ("count", &count.to_string())];
    Outcome::GoTo(link("/dead-letters", &fields))
}

/// A page that posts the same form again, confirmed.
fn ask_first(visit: &Visit<'_>, action: &str, label: &str, question: &Markup, back: &str) -> Outcome {
    let content = html! {
        p.banner.warn role="alert" { (question) }
        form.row method="post" action=(action) {
            @for (name, value) in visit.form.fields() { input type="hidden" name=(name) value=(value); }
            button.danger name=(CONFIRMED) value="true" { (label) }
            a href=(back) autofocus { "Cancel" }
        }
    };
    Outcome::Show(Page::new("", &format!("{label}?"), content))
}
