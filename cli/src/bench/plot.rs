//! The ratios of a run as a bar chart.

use svg::Document;
use svg::node::element::{Line, Rectangle, Text};

use super::report::Results;

// In pixels.
const MARGIN: f64 = 16.0;
const LINE: f64 = 22.0;
const CHARACTER: f64 = 7.3;
const LONGEST_BAR: f64 = 420.0;

/// An SVG image with a bar for each ratio and each mean, and a line at 1.
pub fn ratios(results: &Results) -> String {
    let bars = bars(results);
    let title = match bars.len() {
        0 => format!("No ratios were measured on {}", results.card),
        _ => format!("TFLOPS over the baseline's, on {}", results.card),
    };
    let text_width = |text: &str| text.chars().count() as f64 * CHARACTER;
    let left = 2.0 * MARGIN + bars.iter().map(|(label, _)| text_width(label)).fold(0.0, f64::max);
    let largest = bars.iter().map(|&(_, ratio)| ratio).fold(1.0, f64::max);
    let x = |ratio: f64| left + LONGEST_BAR * ratio / largest;
    let y = |bar: usize| MARGIN + LINE * (bar as f64 + 1.5);
    let width = (x(largest) + 4.0 * MARGIN).max(text_width(&title) + 2.0 * MARGIN).ceil();
    let height = y(bars.len()) + MARGIN;

    let text = |content: &str, x: f64, y: f64| Text::new(content).set("x", x).set("y", y + 13.0);
    let mut image = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "monospace")
        .set("font-size", 12)
        .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
        .add(text(&title, MARGIN, MARGIN).set("font-weight", "bold"));
    for (index, (label, ratio)) in bars.iter().enumerate() {
        let bar = Rectangle::new()
            .set("x", left)
            .set("y", y(index))
            .set("width", x(*ratio) - left)
            .set("height", LINE - 5.0)
            .set("fill", if *ratio >= 1.0 { "#1f77b4" } else { "#e08a2e" });
        let value = text(&format!("{ratio:.3}"), x(largest) + 8.0, y(index));
        image = image.add(text(label, MARGIN, y(index))).add(bar).add(value);
    }
    let parity = Line::new()
        .set("x1", x(1.0))
        .set("x2", x(1.0))
        .set("y1", y(0) - 5.0)
        .set("y2", y(bars.len()))
        .set("stroke", "black")
        .set("stroke-dasharray", 3);
    image.add(parity).to_string() + "\n"
}

/// The label and the ratio of each bar.
fn bars(results: &Results) -> Vec<(String, f64)> {
    let rows = results.rows.iter().flat_map(|row| {
        row.entries.iter().filter_map(move |entry| {
            let (name, baseline) = (&entry.name, row.baseline.as_ref()?);
            let label = format!("{} {} {}: {name} / {baseline}", row.suite, row.case, row.shape);
            Some((label, entry.ratio?))
        })
    });
    let means = results.geometric_means.iter().map(|mean| {
        let (name, baseline) = (&mean.name, &mean.baseline);
        (format!("{} {} geometric mean: {name} / {baseline}", mean.suite, mean.case), mean.ratio)
    });
    rows.chain(means).collect()
}
