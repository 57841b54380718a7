//! The picture of the log: a bar for each file, coloured by the topics that samples of it have.

use std::ops::Range;

use indicatif::HumanBytes;
use maud::{Markup, html};
use mqstore::{Durable, Error};

use super::report::Report;
use crate::time;

/// Beyond this, a bar stands for several files.
const MAX_BARS: u64 = 16;
const COLUMNS: u64 = 32;
const SAMPLES_IN_A_COLUMN: u64 = 10;
/// The largest topics get a colour each, from a set that the colour-blind can tell apart.
pub const COLOURS: usize = 7;

/// What a sample fell on: a topic by its rank, then the other topics, no message, and damage.
const OTHER: usize = COLOURS;
const NO_MESSAGE: usize = COLOURS + 1;
const DAMAGE: usize = COLOURS + 2;

pub fn draw(report: &Report<'_>) -> mqstore::Result<Markup> {
    let (status, topics) = (&report.status, &report.overview.topics);
    let (log, file_len) = (status.log_start..status.written, status.log_file_size);
    if log.is_empty() {
        return Ok(html! { p.empty { "The log holds nothing." } });
    }
    // A log that is all in one file gets the whole width, however little of the file it fills.
    let bar_len =
        if report.log_files() == 1 { log.end - log.start } else { report.log_files().div_ceil(MAX_BARS) * file_len };
    let marks = marks(report);
    let (mut bars, mut seen) = (Vec::new(), [false; DAMAGE + 1]);
    for start in log.clone().step_by(bar_len as usize) {
        let span = start..log.end.min(start + bar_len);
        let columns = sample(report, &span, bar_len)?;
        columns.iter().flat_map(|(_, paints)| paints).for_each(|&paint| seen[paint] = true);
        let first =
            report.store.get_at(start).ok().flatten().map(|found| time::format(found.record().store_timestamp()));
        let is_here = |offset: u64| span.contains(&offset) || offset == log.end && span.end == log.end;
        let percent = |offset: u64| format!("{:.3}%", (offset - start) as f64 * 100.0 / bar_len as f64);
        bars.push(html! {
            div.file {
                div.label {
                    code { (format!("{start:020}")) }
                    @if bar_len > file_len { small { " +" ((span.end - start).div_ceil(file_len) - 1) } }
                    br;
                    small { (first.unwrap_or_default()) }
                }
                div.bar {
                    svg viewBox=(format!("0 0 {COLUMNS} {SAMPLES_IN_A_COLUMN}")) preserveAspectRatio="none" role="img" {
                        title { (HumanBytes(span.end - start)) " of log from offset " (start) }
                        @for (x, (width, paints)) in columns.iter().enumerate() {
                            @for run in paints.chunk_by(|one, next| one == next) {
                                @let y = paints.partition_point(|&paint| paint < run[0]);
                                rect class=(format!("p{}", run[0])) x=(x) y=(y) width=(format!("{width:.3}")) height=(run.len()) {}
                            }
                        }
                    }
                    @for (letter, name, offset) in marks.iter().filter(|mark| is_here(mark.2)) {
                        span class=(format!("mark {letter}")) style=(format!("left:{}", percent(*offset))) title=(format!("{name}: {offset}")) { b { (letter) } }
                    }
                }
            }
        });
    }
    let names = topics.iter().take(COLOURS).map(|topic| topic.name.as_str()).enumerate();
    let rest = [(OTHER, "other topics"), (NO_MESSAGE, "unused or purged"), (DAMAGE, "damaged")];
    Ok(html! {
        ul.legend {
            @for (paint, name) in names.chain(rest.into_iter().filter(|(paint, _)| seen[*paint])) {
                li { i class=(format!("p{paint}")) {} span.name title=(name) { (name) } }
            }
        }
        @for bar in bars { (bar) }
        ul.legend { @for (letter, name, offset) in &marks { li { b.letter { (letter) } (name) " " code { (offset) } } } }
        p.note {
            @if report.log_files() == 1 { "The bar is the " (HumanBytes(bar_len)) " that the only file holds. " }
            @else { "Each bar is " (HumanBytes(bar_len)) " of log. " }
            "A column's colours are the topics of " (SAMPLES_IN_A_COLUMN) " bytes picked from it."
        }
    })
}

/// Each mark's letter, name and log offset.
fn marks(report: &Report<'_>) -> Vec<(&'static str, &'static str, u64)> {
    let status = &report.status;
    let mut marks = match report.overview.durable {
        Durable::Offsets { log, queues, index, .. } => {
            let index = index.map(|index| ("I", "index on disk to", index));
            index.into_iter().chain([("Q", "queues on disk to", queues), ("L", "log on disk to", log)]).collect()
        }
        _ => vec![("L", "log known to be on disk to", status.flushed)],
    };
    marks.push(("E", "end of the log", status.written));
    // A running store's checkpoint may have moved on since its log was looked at.
    marks.iter_mut().for_each(|mark| mark.2 = mark.2.clamp(status.log_start, status.written));
    marks
}

/// For each column that `span` reaches into: how much of it is filled, and its samples' paints in order.
fn sample(report: &Report<'_>, span: &Range<u64>, bar_len: u64) -> mqstore::Result<Vec<(f64, Vec<usize>)>> {
    let paint_at = |offset| match report.store.get_covering(offset) {
        Ok(Some(found)) => Ok(report
            .overview
            .topics
            .iter()
            .take(COLOURS)
            .position(|topic| topic.name == found.record().topic())
            .unwrap_or(OTHER)),
        Ok(None) => Ok(NO_MESSAGE),
        Err(Error::Damaged { .. }) => Ok(DAMAGE),
        Err(error) => Err(error),
    };
    let edge = |column: u64| span.start + bar_len * column / COLUMNS;
    let column = |number: u64| {
        let (start, len) = (edge(number), span.end.min(edge(number + 1)) - edge(number));
        // Steps by the golden ratio do not fall into step with topics that take turns.
        let place = |sample: u64| {
            start + (((number * SAMPLES_IN_A_COLUMN + sample) as f64 * 0.618_033_988_75).fract() * len as f64) as u64
        };
        let mut paints =
            (0..SAMPLES_IN_A_COLUMN).map(|sample| paint_at(place(sample))).collect::<mqstore::Result<Vec<_>>>()?;
        paints.sort_unstable();
        Ok((len as f64 / (edge(number + 1) - start).max(1) as f64, paints))
    };
    (0..COLUMNS).take_while(|&number| edge(number) < span.end).map(column).collect()
}
