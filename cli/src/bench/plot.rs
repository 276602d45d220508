//! The ratios of a run as a bar chart, with a section for each suite.

use svg::Document;
use svg::node::element::{Line, Rectangle, Text};

use super::report::{Results, Row};

// In pixels.
const MARGIN: f64 = 16.0;
const LINE: f64 = 18.0;
const CHARACTER: f64 = 7.3;
const LONGEST_BAR: f64 = 380.0;

struct Bar {
    /// The case, the shape and the entrant.
    labels: [String; 3],
    ratio: f64,
    baseline: String,
}

/// An SVG image with a bar for each ratio and each mean, and a line at 1.
pub fn ratios(results: &Results) -> String {
    let suites = results.rows.chunk_by(|x, y| x.suite == y.suite);
    let mut sections: Vec<_> = suites.map(|rows| (rows[0].suite, bars(rows, results))).collect();
    sections.retain(|(_, bars)| !bars.is_empty());
    let title = match sections.len() {
        0 => format!("No ratios were measured on {}", results.card),
        _ => format!("Speed over the baseline's, on {}", results.card),
    };

    let all = || sections.iter().flat_map(|(_, bars)| bars);
    let text_width = |text: &str| text.chars().count() as f64 * CHARACTER + MARGIN;
    let widest =
        |label: &dyn Fn(&Bar) -> &str| all().map(|bar| text_width(label(bar))).fold(0.0, f64::max);
    let column = |index: usize| {
        2.0 * MARGIN + (0..index).map(|before| widest(&|bar| &bar.labels[before])).sum::<f64>()
    };
    let (left, largest) = (column(3), all().map(|bar| bar.ratio).fold(1.0, f64::max));
    let x = |ratio: f64| left + LONGEST_BAR * ratio / largest;
    let right = x(largest) + text_width("00.000x") + widest(&|bar| &bar.baseline) + MARGIN;
    let width = right.max(text_width(&title) + MARGIN).ceil();
    let height = 2.0 * MARGIN + LINE * (1 + all().count() + 2 * sections.len()) as f64;

    let text = |content: &str, x: f64, y: f64| Text::new(content).set("x", x).set("y", y + 11.0);
    let mut image = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "monospace")
        .set("font-size", 12)
        .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
        .add(text(&title, MARGIN, MARGIN).set("font-weight", "bold"));
    let mut y = MARGIN;
    for (suite, bars) in &sections {
        y += 2.0 * LINE;
        image = image.add(text(&suite.to_string(), MARGIN, y).set("font-weight", "bold"));
        let top = y + LINE - 3.0;
        for (number, Bar { labels, ratio, baseline }) in bars.iter().enumerate() {
            y += LINE;
            // As in a table, a case or shape is named only where it begins.
            let above = number.checked_sub(1).map(|above| &bars[above].labels);
            let repeated =
                |&index: &usize| above.is_some_and(|above| above[index] == labels[index]);
            for index in (0..3).skip_while(repeated) {
                image = image.add(text(&labels[index], column(index), y));
            }
            let bar = Rectangle::new()
                .set("x", left)
                .set("y", y)
                .set("width", x(*ratio) - left)
                .set("height", LINE - 4.0)
                .set("fill", if *ratio >= 1.0 { "#1f77b4" } else { "#e08a2e" });
            image =
                image.add(bar).add(text(&format!("{ratio:.3}x {baseline}"), x(largest) + 8.0, y));
        }
        let parity =
            Line::new().set("x1", x(1.0)).set("x2", x(1.0)).set("y1", top).set("y2", y + LINE);
        image = image.add(parity.set("stroke", "black").set("stroke-dasharray", 3));
    }
    image.to_string() + "\n"
}

/// The bars of one suite's rows, with each case's means after its shapes.
fn bars(rows: &[Row], results: &Results) -> Vec<Bar> {
    let mut bars = Vec::new();
    for rows in rows.chunk_by(|x, y| x.case == y.case) {
        let Row { suite, case, .. } = &rows[0];
        for (row, entry) in rows.iter().flat_map(|row| row.entries.iter().map(move |x| (row, x))) {
            if let Some((ratio, baseline)) = entry.ratio.zip(entry.baseline.clone()) {
                let labels = [case.clone(), row.shape(), entry.name.clone()];
                bars.push(Bar { labels, ratio, baseline });
            }
        }
        for mean in results.geometric_means.iter().filter(|x| (&x.suite, &x.case) == (suite, case))
        {
            let labels = [case.clone(), "geometric mean".to_owned(), mean.name.clone()];
            bars.push(Bar { labels, ratio: mean.ratio, baseline: String::new() });
        }
    }
    bars
}
