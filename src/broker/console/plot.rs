//! Line plots of the last hour.

use std::time::Duration;

use maud::{Markup, html};

use super::history::{Point, SAMPLE_PERIOD, SPAN};
use super::layout::count;

const WIDTH: f64 = 360.0;
const HEIGHT: f64 = 100.0;
/// A young broker's plot covers the shortest of these that has all its samples.
const SPANS: [Duration; 3] = [Duration::from_secs(300), Duration::from_secs(900), SPAN];

pub struct Series {
    pub name: &'static str,
    pub points: Vec<Point>,
}

pub fn plot(title: &str, series: &[Series]) -> Markup {
    let points = || series.iter().flat_map(|series| &series.points);
    let top = round_up(points().map(|point| point.value).fold(1.0, f64::max));
    let oldest = points().map(|point| point.age).max().unwrap_or_default();
    let span = SPANS.into_iter().find(|span| oldest <= *span).unwrap_or(SPAN);
    html! {
        figure.plot {
            figcaption {
                b { (title) }
                @for (index, series) in series.iter().enumerate() {
                    span class=(format!("key s{index}")) { (series.name) }
                }
            }
            @if series.iter().all(|series| series.points.len() < 2) {
                p.empty { "The plot starts within " (SAMPLE_PERIOD.as_secs()) " seconds." }
            } @else {
                div.axis { span { (count(top as u64)) } span { "0" } }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) preserveAspectRatio="none" role="img" aria-label=(describe(title, series)) {
                    @for (index, series) in series.iter().enumerate() {
                        polyline class=(format!("s{index}")) points=(coordinates(&series.points, span, top)) {}
                    }
                }
                div.times { span { (span.as_secs() / 60) " minutes ago" } span { "now" } }
            }
        }
    }
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
    steps.into_iter().find(|step| *step >= value).unwrap_or(10.0 * power)
}

fn coordinates(points: &[Point], span: Duration, top: f64) -> String {
    let place = |point: &Point| {
        let x = WIDTH * (1.0 - point.age.as_secs_f64() / span.as_secs_f64()).max(0.0);
        format!("{x:.1},{:.1}", HEIGHT * (1.0 - point.value / top))
    };
    Vec::from_iter(points.iter().map(place)).join(" ")
}

/// The plot in words, for a screen reader.
fn describe(title: &str, series: &[Series]) -> String {
    let describe_one = |series: &Series| {
        let last = series.points.last().map_or(0.0, |point| point.value);
        let highest = series.points.iter().map(|point| point.value).fold(0.0, f64::max);
        format!("{} is {last:.0}, and was at most {highest:.0}", series.name)
    };
    format!(
        "{title}: {}",
        Vec::from_iter(series.iter().map(describe_one)).join("; ")
    )
}
