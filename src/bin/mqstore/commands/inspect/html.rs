//! The page of `inspect --html`. It has no script and fetches nothing, and `maud` escapes all that goes into it.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use mqstore::broker::operations::{PICTURE_STYLE, draw_log};

use super::format_count;
use super::report::{LAG_COLUMNS, QUEUE_COLUMNS, Report, TOPIC_COLUMNS};
use crate::{text, time};

/// The most rows in the tables of topics and of consumer lag.
const MAX_ROWS: usize = 200;
const MAX_QUEUE_ROWS: usize = 1000;
/// The style sheet may clip a cell that is longer than this, so such a cell repeats its text in a tooltip.
const MAX_LEN_WITHOUT_TOOLTIP: usize = 24;

pub fn page(store_name: &str, report: &Report<'_>) -> mqstore::Result<String> {
    let name = text::escaped(store_name.as_bytes());
    let topic_count = report.overview.topics.len();
    let subscription_count = report.subscription_count();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " · mqstore" }
                style { (PreEscaped(PICTURE_STYLE)) }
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
                (draw_log(report.store, &report.status, &report.overview)?)
                div.columns {
                    (section("Topics", "largest", TOPIC_COLUMNS, &report.topic_rows(MAX_ROWS), topic_count))
                    (section("Consumer lag", "largest", LAG_COLUMNS, &report.lag_rows(MAX_ROWS), subscription_count))
                }
                (section("Queues", "fullest", QUEUE_COLUMNS, &report.queue_rows(MAX_QUEUE_ROWS), report.queues.len()))
            }
        }
    };
    Ok(page.into_string())
}

/// A table under a heading. If `rows` are fewer than `total`, the heading says how they were chosen, using
/// `superlative`: "the largest 200 of 5,000".
fn section<const N: usize>(
    title: &str,
    superlative: &str,
    headers: [&str; N],
    rows: &[[String; N]],
    total: usize,
) -> Markup {
    html! {
        section {
            h2 {
                (title)
                @if total > rows.len() {
                    " "
                    small {
                        "the " (superlative) " " (format_count(rows.len() as u64)) " of " (format_count(total as u64))
                    }
                }
            }
            @if rows.is_empty() {
                p.empty { "None." }
            } @else {
                div.scroll tabindex="0" { (table(headers, rows)) }
            }
        }
    }
}

/// A table in which a header that starts with `>` right-aligns its column.
fn table<const N: usize>(headers: [&str; N], rows: &[[String; N]]) -> Markup {
    html! {
        table {
            thead {
                tr {
                    @for header in headers {
                        th.right[header.starts_with('>')] { (header.trim_start_matches('>')) }
                    }
                }
            }
            tbody {
                @for row in rows {
                    tr {
                        @for (cell, header) in row.iter().zip(headers) {
                            @let cell = text::escaped(cell.as_bytes());
                            @let tooltip = (cell.len() > MAX_LEN_WITHOUT_TOOLTIP).then_some(&cell);
                            td.right[header.starts_with('>')] title=[tooltip] { (cell) }
                        }
                    }
                }
            }
        }
    }
}
