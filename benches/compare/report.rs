//! The results as a table, as JSON and as a chart.

use std::fmt::Write;
use std::path::Path;

use serde_json::json;

use crate::rows::{Row, Target};

impl Row {
    fn ratio(&self) -> f64 {
        self.ours / self.theirs
    }

    /// The ratio and its target, turned so that more is better.
    fn lead(&self) -> (f64, f64) {
        match self.target {
            Target::AtLeast(least) => (self.ratio(), least),
            Target::AtMost(most) => (1.0 / self.ratio(), 1.0 / most),
        }
    }

    fn is_met(&self) -> bool {
        self.lead().0 >= self.lead().1
    }

    fn target(&self) -> String {
        match self.target {
            Target::AtLeast(least) => format!("≥ {least}"),
            Target::AtMost(most) => format!("≤ {most:.2}"),
        }
    }
}

fn amount(value: f64, unit: &str) -> String {
    match unit {
        "/s" if value >= 1e6 => format!("{:.2} M/s", value / 1e6),
        "/s" if value >= 1e5 => format!("{:.0} k/s", value / 1e3),
        "/s" => format!("{:.1} k/s", value / 1e3),
        _ if value < 10.0 => format!("{value:.1} {unit}"),
        _ => format!("{value:.0} {unit}"),
    }
}

/// Each row is printed as soon as it is measured, since a whole run is long.
pub fn print_json(row: &Row) {
    let mut line = json!(row);
    (line["ratio"], line["met"]) = (row.ratio().into(), row.is_met().into());
    println!("{line}");
}

/// The rows among the lines that earlier runs printed.
pub fn load(path: &str) -> Vec<Row> {
    std::fs::read_to_string(path).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

pub fn print(rows: &[Row]) {
    println!("| Work | mqstore | Peer | Its figure | Ratio | Target | Met |\n|---|--:|---|--:|--:|---|---|");
    for row in rows {
        let (ours, theirs, met) =
            (amount(row.ours, &row.unit), amount(row.theirs, &row.unit), if row.is_met() { "yes" } else { "**no**" });
        let (ratio, digits) = (row.ratio(), if row.ratio() < 0.01 { 4 } else { 2 });
        println!("| {} | {ours} | {} | {theirs} | {ratio:.digits$} | {} | {met} |", row.name, row.peer, row.target());
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("benchmarks.svg");
    std::fs::write(&path, chart(rows)).unwrap();
    eprintln!("the chart is in {}", path.display());
}

/// A bar for each row, from parity to our lead on a logarithmic scale, with a tick at the target.
fn chart(rows: &[Row]) -> String {
    let x = |lead: f64| 520.0 + 55.0 * lead.log2().clamp(-2.0, 5.5);
    let bottom = 44 + 22 * rows.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{}" font-family="sans-serif" font-size="12">"##,
        bottom + 26
    );
    svg += r##"<rect width="100%" height="100%" fill="#fff"/><text x="10" y="22" font-size="14">How many times better mqstore is than the peer. The tick is the target; orange misses it.</text>"##;
    for lead in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
        let (at, colour) = (x(lead), if lead == 1.0 { "#555" } else { "#ddd" });
        write!(svg, r#"<path d="M{at} 38V{bottom}" stroke="{colour}"/><text x="{at}" y="{}" text-anchor="middle">{lead}×</text>"#, bottom + 16).unwrap();
    }
    for (row, y) in rows.iter().zip((42..).step_by(22)) {
        let ((lead, target), parity) = (row.lead(), x(1.0));
        let (peer, colour) =
            (row.peer.split(',').next().unwrap().replace('`', ""), if row.is_met() { "#2b6cb0" } else { "#dd6b20" });
        write!(svg, r#"<text x="10" y="{}">{} ({peer})</text>"#, y + 12, row.name).unwrap();
        write!(
            svg,
            r#"<rect x="{:.1}" y="{y}" width="{:.1}" height="16" fill="{colour}"/>"#,
            parity.min(x(lead)),
            (x(lead) - parity).abs()
        )
        .unwrap();
        write!(svg, r##"<path d="M{:.1} {}v20" stroke="#000" stroke-width="2"/>"##, x(target), y - 2).unwrap();
        writeln!(svg, r#"<text x="{:.1}" y="{}">{lead:.2}×</text>"#, x(lead.max(target).max(1.0)) + 6.0, y + 12)
            .unwrap();
    }
    svg + "</svg>\n"
}
