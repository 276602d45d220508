//! The measurements: printed as they arrive, and kept for the JSON file and the plot.

use std::cell::RefCell;
use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use zellige::Device;

use super::suites::Suite;
use super::{race, reference};
use crate::output::say;
use crate::shape::Shape;

/// Raised when a field of the JSON goes or changes its meaning.
const FORMAT_VERSION: u32 = 1;

/// A whole run. The JSON file is this.
#[derive(Serialize)]
pub struct Results {
    format_version: u32,
    zellige: &'static str,
    device: String,
    pub card: String,
    torch: Option<String>,
    method: Method,
    pub rows: Vec<Row>,
    pub geometric_means: Vec<Mean>,
    notes: Vec<String>,
    pub failures: Vec<String>,
}

#[derive(Serialize)]
struct Method {
    summary: &'static str,
    rounds: usize,
    turn_seconds: f64,
    l2_flush_bytes: usize,
    check_block: usize,
    max_error: f64,
}

/// Entrants that did the same work, or work to compare.
#[derive(Serialize)]
pub struct Row {
    pub suite: Suite,
    /// The format, or what else tells this row from its suite's others of that shape.
    pub case: &'static str,
    pub shape: Shape,
    pub baseline: Option<String>,
    pub entries: Vec<Entry>,
}

/// How one entrant did.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    status: Status,
    /// Why it has no time.
    reason: Option<String>,
    /// The median of the rounds.
    seconds: Option<f64>,
    round_seconds: Vec<f64>,
    pub tflops: Option<f64>,
    /// Relative, in the Frobenius norm.
    error: Option<f64>,
    /// Its TFLOPS over the baseline's.
    pub ratio: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It refused to launch, and need not.
    Unavailable,
    Failed,
    Wrong,
}

/// The geometric mean of one entrant's ratios over all the shapes of a case.
#[derive(Serialize)]
pub struct Mean {
    pub suite: Suite,
    pub case: &'static str,
    pub name: String,
    pub baseline: String,
    shapes: usize,
    pub ratio: f64,
}

impl Row {
    pub fn new(
        suite: Suite,
        case: &'static str,
        shape: Shape,
        baseline: Option<String>,
        entries: Vec<Entry>,
    ) -> Self {
        Self { suite, case, shape, baseline, entries }
    }
}

impl Entry {
    pub fn timed(name: &str, round_seconds: Vec<f64>, flops: Option<f64>, error: f64) -> Self {
        let seconds = race::median(&round_seconds);
        Self {
            seconds: Some(seconds),
            round_seconds,
            tflops: flops.map(|flops| flops / seconds / 1e12),
            error: Some(error),
            ..Self::blank(name, Status::Ok)
        }
    }

    pub fn untimed(name: &str, status: Status, reason: String) -> Self {
        Self { reason: Some(reason), ..Self::blank(name, status) }
    }

    fn blank(name: &str, status: Status) -> Self {
        Self {
            name: name.to_owned(),
            status,
            reason: None,
            seconds: None,
            round_seconds: Vec::new(),
            tflops: None,
            error: None,
            ratio: None,
        }
    }
}

/// The columns after the name.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason =
            self.reason.as_deref().and_then(|text| text.lines().next()).unwrap_or_default();
        match self.status {
            Status::Ok => {}
            Status::Unavailable => write!(f, "unavailable: {reason}")?,
            Status::Failed => write!(f, "FAILED: {reason}")?,
            Status::Wrong => write!(f, "WRONG: {reason}")?,
        }
        self.seconds.map_or(Ok(()), |seconds| write!(f, "{:9.4} ms", seconds * 1e3))?;
        self.tflops.map_or(Ok(()), |tflops| write!(f, "  {tflops:6.1} TFLOPS"))?;
        self.error.map_or(Ok(()), |error| write!(f, "  error {error:.4}"))?;
        self.ratio.map_or(Ok(()), |ratio| write!(f, "  {ratio:.3}x"))
    }
}

/// [`Results`] in the making.
pub struct Report(RefCell<Results>);

impl Report {
    pub fn new(device: &Device, rounds: usize, l2_flush_bytes: usize) -> Self {
        let method = Method {
            summary: "The entrants of a row get the same normal random data, and take turns in \
                rotating order. A turn is the median of event-timed launches, each after an L2 \
                flush; a time is the median of the turns. Every result is first checked against \
                f64, at one element of every block. The latency suite reads the wall clock.",
            rounds,
            turn_seconds: race::TURN_SECONDS,
            l2_flush_bytes,
            check_block: reference::BLOCK,
            max_error: reference::MAX_ERROR,
        };
        Self(RefCell::new(Results {
            format_version: FORMAT_VERSION,
            zellige: env!("CARGO_PKG_VERSION"),
            device: device.to_string(),
            card: device.name().to_owned(),
            torch: None,
            method,
            rows: Vec::new(),
            geometric_means: Vec::new(),
            notes: Vec::new(),
            failures: Vec::new(),
        }))
    }

    pub fn add(&self, row: Row) -> Result<()> {
        let results = &mut *self.0.borrow_mut();
        let title = format!("{} {} {}", row.suite, row.case, row.shape);
        say!("{title}")?;
        let width = row.entries.iter().map(|entry| entry.name.len()).max().unwrap_or(0);
        for entry in &row.entries {
            say!("  {:width$}  {entry}", entry.name)?;
            if matches!(entry.status, Status::Failed | Status::Wrong) {
                results.failures.push(format!("{title}, {} {entry}", entry.name));
            }
        }
        results.rows.push(row);
        Ok(())
    }

    /// Says something that the reader of the numbers should know, once.
    pub fn note(&self, note: String) -> Result<()> {
        let notes = &mut self.0.borrow_mut().notes;
        if !notes.contains(&note) {
            say!("{note}")?;
            notes.push(note);
        }
        Ok(())
    }

    /// Records a failure that belongs to no entrant.
    pub fn fail(&self, failure: String) -> Result<()> {
        say!("FAILED {failure}")?;
        self.0.borrow_mut().failures.push(failure);
        Ok(())
    }

    /// Adds the geometric means of `suite`, whose rows are all in.
    pub fn summarize(&self, suite: Suite) -> Result<()> {
        let results = &mut *self.0.borrow_mut();
        let rows: Vec<_> = results.rows.iter().filter(|row| row.suite == suite).collect();
        for case in rows.chunk_by(|x, y| x.case == y.case).filter(|case| case.len() > 1) {
            for mean in (0..case[0].entries.len()).filter_map(|index| geometric_mean(case, index)) {
                let Mean { case, name, baseline, shapes, ratio, .. } = &mean;
                say!("{suite} {case}, mean of {shapes} shapes: {ratio:.3}x {baseline}  {name}")?;
                results.geometric_means.push(mean);
            }
        }
        Ok(())
    }

    pub fn finish(self, torch: Option<String>) -> Results {
        Results { torch, ..self.0.into_inner() }
    }
}

/// The mean of the entrant at `index`, if it has a ratio to the same baseline in all of `rows`.
fn geometric_mean(rows: &[&Row], index: usize) -> Option<Mean> {
    let Row { suite, case, baseline, entries, .. } = rows[0];
    let logarithms = rows.iter().map(|row| {
        row.entries.get(index)?.ratio.filter(|_| row.baseline == *baseline).map(f64::ln)
    });
    let ratio = (logarithms.sum::<Option<f64>>()? / rows.len() as f64).exp();
    let (name, baseline) = (entries[index].name.clone(), baseline.clone()?);
    Some(Mean { suite: *suite, case, name, baseline, shapes: rows.len(), ratio })
}
