//! The frame around every page, and the pieces that pages share. `maud` escapes all text that goes into them.

use std::time::Duration;

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::form::{Form, link};
use super::history::History;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::Result;
use crate::broker::operations::{MessageSummary, Operation, Operations, PICTURE_STYLE};
use crate::cli_support::{escaped, format_roughly, format_time};

/// A table has at most this many rows.
pub const MAX_ROWS: usize = 200;
const MAX_PREVIEW_CHARS: usize = 80;

const SECTIONS: [(&str, &str); 8] = [
    ("/", "Overview"),
    ("/topics", "Topics"),
    ("/groups", "Groups"),
    ("/messages", "Messages"),
    ("/dead-letters", "Dead letters"),
    ("/waiting", "Waiting"),
    ("/log", "Log"),
    ("/replicas", "Replicas"),
];

/// One request of someone who may use the console.
pub struct Visit<'a> {
    pub operations: &'a Operations,
    pub history: &'a History,
    pub broker_name: &'a str,
    pub caller: &'a Caller,
    pub form: &'a Form,
}

impl Visit<'_> {
    pub fn run<O: Operation>(&self, operation: &O) -> Result<O::Output> {
        operation.run(self.operations, self.caller)
    }

    pub fn is_admin(&self) -> bool {
        self.caller.may(Action::ActAsAdmin)
    }
}

pub struct Page {
    /// The path of the section that the page belongs to.
    pub section: &'static str,
    pub title: String,
    pub content: Markup,
}

impl Page {
    pub fn new(section: &'static str, title: &str, content: Markup) -> Self {
        Self {
            section,
            title: text(title),
            content,
        }
    }

    pub fn problem(title: &str, cause: &str) -> Self {
        let content = html! {
            p.banner.bad role="alert" { (text(cause)) }
            p { "Your browser's Back button returns to what you typed." }
        };
        Self::new("", title, content)
    }
}

/// What an action has done. A link names one of these, so that no link can put words of its own on a page.
fn notice(form: &Form) -> Option<String> {
    let count = form.number::<u64>("count").unwrap_or(0);
    Some(match form.text("done") {
        "created" => "The topic is created.".to_owned(),
        "sent" => "The message is sent.".to_owned(),
        "reset" => "The group's offsets are reset.".to_owned(),
        "paused" => "The group is paused.".to_owned(),
        "resumed" => "The group is resumed.".to_owned(),
        "resent" => format!("Dead letters resent: {count}."),
        "purged" => format!("Dead letters purged: {count}."),
        _ => return None,
    })
}

pub fn frame(visit: &Visit<'_>, page: &Page) -> Markup {
    let body = html! {
        a.skip href="#content" { "Skip to the content" }
        header {
            b { "mqstore " small { (visit.broker_name) } }
            nav aria-label="Sections" {
                @for (path, name) in SECTIONS {
                    a href=(path) aria-current=[(path == page.section).then_some("page")] { (name) }
                }
            }
            @if let Some(name) = visit.caller.key_name() {
                form method="post" action="/sign-out" { button.plain { "Sign out " (text(name)) } }
            }
        }
        main #content tabindex="-1" {
            h1 { (page.title) }
            @if let Some(notice) = notice(visit.form) { p.banner.good role="status" { (notice) } }
            (page.content)
        }
    };
    let refreshes = page.section == "/" && visit.form.optional("refresh").is_some();
    document(&page.title, visit.broker_name, refreshes, &body)
}

pub fn sign_in_page(broker_name: &str, failure: Option<&str>) -> Markup {
    let body = html! {
        main.narrow {
            h1 { "Sign in to " (broker_name) }
            @if let Some(failure) = failure { p.banner.bad role="alert" { (failure) } }
            form.stack method="post" action="/sign-in" {
                label { "Access key" input name="name" required autofocus autocomplete="username" autocapitalize="none"; }
                label { "Secret" input name="secret" type="password" required autocomplete="current-password"; }
                button { "Sign in" }
            }
            p.note { "Any key can look at what its rules allow. Changes need an admin's key." }
        }
    };
    document("Sign in", broker_name, false, &body)
}

fn document(title: &str, broker_name: &str, refreshes: bool, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if refreshes { meta http-equiv="refresh" content="10"; }
                link rel="icon" href="data:,";
                title { (title) " · " (broker_name) " · mqstore" }
                style { (PreEscaped(PICTURE_STYLE)) (PreEscaped(include_str!("console.css"))) }
            }
            body { (body) }
        }
    }
}

/// A user's text, with the characters made visible that would hide or reorder what is around them.
pub fn text(users_text: &str) -> String {
    escaped(users_text.as_bytes())
}

pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".to_owned(),
        ..10.0 => format!("{per_second:.1}"),
        _ => count(per_second as u64),
    }
}

pub fn age(millis: u64) -> String {
    match millis {
        0 => "–".to_owned(),
        _ => format_roughly(Duration::from_millis(millis)),
    }
}

pub fn topic_link(name: &str) -> Markup {
    html! { a href=(link("/topic", &[("name", name)])) { (text(name)) } }
}

pub fn group_link(name: &str) -> Markup {
    html! { a href=(link("/group", &[("name", name)])) { (text(name)) } }
}

pub fn message_url(log_offset: u64) -> String {
    format!("/message?offset={log_offset}")
}

/// A table in which a header that starts with `>` heads a column of numbers. Without rows, it is the text `if_empty`.
pub fn table(headers: &[&str], rows: impl IntoIterator<Item = Markup>, if_empty: &Markup) -> Markup {
    let rows: Vec<Markup> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() {
            p.empty { (if_empty) }
        } @else {
            div.wide tabindex="0" {
                table {
                    thead { tr { @for header in headers {
                        th.right[header.starts_with('>')] scope="col" { (header.trim_start_matches('>')) }
                    } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

/// Says that a table has only some of its rows, if so. `which` names those, as in "the busiest".
pub fn omission(shown: usize, total: u64, which: &str) -> Markup {
    html! {
        @if (shown as u64) < total { p.note { "These are " (which) " " (count(shown as u64)) " of " (count(total)) "." } }
    }
}

pub fn name_filter(action: &str, label: &str, value: &str) -> Markup {
    html! {
        form.row role="search" action=(action) {
            label { (label) input type="search" name="q" value=(value); }
            button { "Filter" }
        }
    }
}

pub const MESSAGE_HEADERS: [&str; 5] = ["Stored", "Topic", "Tag", "Keys", "Body"];

pub fn message_cells(message: &MessageSummary) -> Markup {
    html! {
        td { a href=(message_url(message.physical_offset)) { (format_time(message.store_timestamp)) } }
        td { (topic_link(&message.topic)) }
        td { (text(message.tag.as_deref().unwrap_or_default())) }
        td { (text(message.keys.as_deref().unwrap_or_default())) }
        td { code { (text(&format!("{:.MAX_PREVIEW_CHARS$}", message.body_start))) } }
    }
}

/// A button that posts `fields` to `action`.
pub fn action_button(action: &str, label: &str, fields: &[(&str, &str)]) -> Markup {
    html! {
        form.inline method="post" action=(action) {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button { (label) }
        }
    }
}
