//! The page of `inspect --html`. It has no script and fetches nothing, and `maud` escapes all that goes into it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::report::{LAG_COLUMNS, QUEUE_COLUMNS, Report, TOPIC_COLUMNS};
use super::{number, picture};
use crate::{text, time};

const MAX_ROWS: usize = 200;
const MAX_QUEUES: usize = 1000;

pub fn page(name: &str, report: &Report<'_>) -> mqstore::Result<String> {
    let name = text::escaped(name.as_bytes());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " · mqstore" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (name) " " small { "as of " (time::format(time::now())) } }
                dl {
                    @for (label, value) in report.facts() {
                        dt { (label) }
                        dd.bad[label == "damage"] { (text::escaped(value.as_bytes())) }
                    }
                }
                h2 { "Log" }
                (picture::draw(report)?)
                div.columns {
                    (table("Topics", "largest", TOPIC_COLUMNS, &report.topic_rows(MAX_ROWS), report.overview.topics.len()))
                    (table("Consumer lag", "largest", LAG_COLUMNS, &report.lag_rows(MAX_ROWS), report.lags.len()))
                }
                (table("Queues", "fullest", QUEUE_COLUMNS, &report.queue_rows(MAX_QUEUES), report.queues.len()))
            }
        }
    };
    Ok(page.into_string())
}

/// A header that starts with `>` is set to the right. `chosen` says which of `all` the rows are.
fn table<const N: usize>(title: &str, chosen: &str, headers: [&str; N], rows: &[[String; N]], all: usize) -> Markup {
    html! {
        section {
            h2 { (title) @if all > rows.len() { " " small { "the " (chosen) " " (number(rows.len() as u64)) " of " (number(all as u64)) } } }
            @if rows.is_empty() {
                p.empty { "None." }
            } @else {
                div.scroll tabindex="0" {
                    table {
                        thead { tr { @for header in headers { th.right[header.starts_with('>')] { (header.trim_start_matches('>')) } } } }
                        tbody {
                            @for row in rows {
                                tr { @for (cell, header) in row.iter().zip(headers) {
                                    @let cell = text::escaped(cell.as_bytes());
                                    td.right[header.starts_with('>')] title=[(cell.len() > 24).then_some(&cell)] { (cell) }
                                } }
                            }
                        }
                    }
                }
            }
        }
    }
}
