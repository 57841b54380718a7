//! The picture of the log on the page of `inspect --html` and in the console: a bar for each log file, coloured by the topics of sampled bytes.

use std::ops::Range;

use indicatif::HumanBytes;
use maud::{Markup, html};

use crate::cli_support::format_time;
use crate::{Durable, Error, Overview, Status, Store};

/// The style sheet of a page that has the picture.
pub const PICTURE_STYLE: &str = include_str!("picture.css");

/// If the log has more files than this, each bar stands for several files.
const MAX_BARS: u64 = 16;
const COLUMNS_PER_BAR: u64 = 32;
const SAMPLES_PER_COLUMN: u64 = 10;
/// The fractional part of the golden ratio.
const GOLDEN_RATIO_STEP: f64 = 0.618_033_988_75;

/// The number in one of the classes `p0` to `p9` of `picture.css`. Below `TOPIC_COLOURS`, it is a topic's rank by size.
type Colour = usize;

/// This many of the largest topics get a colour each, from a set that colour-blind readers can tell apart.
const TOPIC_COLOURS: usize = 7;
const OTHER_TOPICS: Colour = TOPIC_COLOURS;
const NO_MESSAGE: Colour = TOPIC_COLOURS + 1;
const DAMAGE: Colour = TOPIC_COLOURS + 2;

/// A checkpointed log offset or the log's end, drawn as a line across a bar.
struct Mark {
    letter: &'static str,
    name: &'static str,
    log_offset: u64,
}

/// One row of the picture.
struct Bar {
    /// The part of the log that the bar shows.
    log_range: Range<u64>,
    /// The bytes that the bar's full width stands for. The last bar's `log_range` may be shorter.
    capacity: u64,
    columns: Vec<Column>,
    /// The store time of the record at the bar's start, if that can be read.
    first_store_time: Option<i64>,
}

/// A vertical slice of a bar.
struct Column {
    /// The fraction of the column's width that the log fills.
    filled: f64,
    /// The colour of each sample, sorted.
    colours: Vec<Colour>,
}

/// What is drawn.
struct Report<'a> {
    store: &'a Store,
    status: &'a Status,
    overview: &'a Overview,
}

pub fn draw_log(store: &Store, status: &Status, overview: &Overview) -> crate::Result<Markup> {
    let report = &Report {
        store,
        status,
        overview,
    };
    let log = report.status.log_start..report.status.written;
    if log.is_empty() {
        return Ok(html! { p.empty { "The log holds nothing." } });
    }
    let file_count = (log.end - log.start).div_ceil(status.log_file_size);
    let is_single_file = file_count == 1;
    let bar_capacity = if is_single_file {
        // A log that is all in one file gets the whole width, however little of the file it fills.
        log.end - log.start
    } else {
        file_count.div_ceil(MAX_BARS) * report.status.log_file_size
    };
    let marks = marks(report);
    let mut bars = Vec::new();
    for start in log.clone().step_by(bar_capacity as usize) {
        let end = log.end.min(start + bar_capacity);
        bars.push(sample_bar(report, start..end, bar_capacity)?);
    }
    Ok(html! {
        (draw_colour_legend(report, &bars))
        @for bar in &bars { (draw_bar(report, bar, &marks)) }
        ul.legend {
            @for mark in &marks {
                li { b.letter { (mark.letter) } (mark.name) " " code { (mark.log_offset) } }
            }
        }
        p.note {
            @if is_single_file { "The bar is the " (HumanBytes(bar_capacity)) " that the only file holds. " }
            @else { "Each bar is " (HumanBytes(bar_capacity)) " of log. " }
            "A column's colours are the topics of " (SAMPLES_PER_COLUMN) " bytes picked from it."
        }
    })
}

/// Lists the largest topics, and those of the other colours that occur in `bars`.
fn draw_colour_legend(report: &Report<'_>, bars: &[Bar]) -> Markup {
    let largest_topics = report.overview.topics.iter().take(TOPIC_COLOURS);
    let mut entries: Vec<(Colour, &str)> = largest_topics.map(|topic| topic.name.as_str()).enumerate().collect();
    for (colour, name) in [
        (OTHER_TOPICS, "other topics"),
        (NO_MESSAGE, "unused or purged"),
        (DAMAGE, "damaged"),
    ] {
        let occurs = bars
            .iter()
            .flat_map(|bar| &bar.columns)
            .any(|column| column.colours.contains(&colour));
        if occurs {
            entries.push((colour, name));
        }
    }
    html! {
        ul.legend {
            @for (colour, name) in entries {
                li { i class=(format!("p{colour}")) {} span.name title=(name) { (name) } }
            }
        }
    }
}

fn draw_bar(report: &Report<'_>, bar: &Bar, marks: &[Mark]) -> Markup {
    let Range { start, end } = bar.log_range;
    let file_size = report.status.log_file_size;
    let is_last_bar = end == report.status.written;
    let is_on_bar = |mark: &&Mark| bar.log_range.contains(&mark.log_offset) || (is_last_bar && mark.log_offset == end);
    let view_box = format!("0 0 {COLUMNS_PER_BAR} {SAMPLES_PER_COLUMN}");
    html! {
        div.file {
            div.label {
                code { (format!("{start:020}")) }
                @if bar.capacity > file_size {
                    @let further_files = (end - start).div_ceil(file_size) - 1;
                    small { " +" (further_files) }
                }
                br;
                small { (bar.first_store_time.map(format_time).unwrap_or_default()) }
            }
            div.bar {
                svg viewBox=(view_box) preserveAspectRatio="none" role="img" {
                    title { (HumanBytes(end - start)) " of log from offset " (start) }
                    @for (x, column) in bar.columns.iter().enumerate() { (draw_column(x, column)) }
                }
                @for mark in marks.iter().filter(is_on_bar) { (draw_mark(mark, bar)) }
            }
        }
    }
}

/// Draws a stack of rectangles, one for each colour, as high as the number of samples with that colour.
fn draw_column(x: usize, column: &Column) -> Markup {
    let width = format!("{:.3}", column.filled);
    html! {
        @for samples in column.colours.chunk_by(|left, right| left == right) {
            @let colour = samples[0];
            @let y = column.colours.partition_point(|&other| other < colour);
            rect class=(format!("p{colour}")) x=(x) y=(y) width=(width) height=(samples.len()) {}
        }
    }
}

fn draw_mark(mark: &Mark, bar: &Bar) -> Markup {
    let percent = (mark.log_offset - bar.log_range.start) as f64 * 100.0 / bar.capacity as f64;
    let tooltip = format!("{}: {}", mark.name, mark.log_offset);
    html! {
        span class=(format!("mark {}", mark.letter)) style=(format!("left:{percent:.3}%")) title=(tooltip) {
            b { (mark.letter) }
        }
    }
}

fn marks(report: &Report<'_>) -> Vec<Mark> {
    let status = report.status;
    let mut marks = Vec::new();
    let mut add_mark = |letter, name, log_offset: u64| {
        // A running store's checkpoint may have advanced since the log's range was read.
        let log_offset = log_offset.clamp(status.log_start, status.written);
        marks.push(Mark {
            letter,
            name,
            log_offset,
        });
    };
    if let Durable::Offsets { log, queues, index, .. } = report.overview.durable {
        if let Some(index) = index {
            add_mark("I", "index on disk to", index);
        }
        add_mark("Q", "queues on disk to", queues);
        add_mark("L", "log on disk to", log);
    } else {
        add_mark("L", "log known to be on disk to", status.flushed);
    }
    add_mark("E", "end of the log", status.written);
    marks
}

/// Samples each column that `log_range` reaches into, of a bar whose full width stands for `capacity` bytes.
fn sample_bar(report: &Report<'_>, log_range: Range<u64>, capacity: u64) -> crate::Result<Bar> {
    let column_start = |column: u64| log_range.start + capacity * column / COLUMNS_PER_BAR;
    let mut columns = Vec::new();
    for column in 0..COLUMNS_PER_BAR {
        let start = column_start(column);
        if start >= log_range.end {
            break;
        }
        let end = column_start(column + 1);
        let filled_len = end.min(log_range.end) - start;
        let mut colours = Vec::new();
        for sample in 0..SAMPLES_PER_COLUMN {
            // Evenly spaced samples could fall into step with topics that take turns. Golden-ratio steps do not.
            let fraction = ((column * SAMPLES_PER_COLUMN + sample) as f64 * GOLDEN_RATIO_STEP).fract();
            colours.push(colour_at(report, start + (fraction * filled_len as f64) as u64)?);
        }
        colours.sort_unstable();
        columns.push(Column {
            filled: filled_len as f64 / (end - start).max(1) as f64,
            colours,
        });
    }
    let first_record = report.store.get_at(log_range.start).ok().flatten();
    let first_store_time = first_record.map(|found| found.record().store_timestamp());
    Ok(Bar {
        log_range,
        capacity,
        columns,
        first_store_time,
    })
}

/// The colour for the byte at `log_offset`.
fn colour_at(report: &Report<'_>, log_offset: u64) -> crate::Result<Colour> {
    match report.store.get_covering(log_offset) {
        Ok(Some(found)) => {
            let mut largest_topics = report.overview.topics.iter().take(TOPIC_COLOURS);
            let rank = largest_topics.position(|topic| topic.name == found.record().topic());
            Ok(rank.unwrap_or(OTHER_TOPICS))
        }
        Ok(None) => Ok(NO_MESSAGE),
        Err(Error::Damaged { .. }) => Ok(DAMAGE),
        Err(error) => Err(error),
    }
}
