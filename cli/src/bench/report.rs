//! The measurements: printed as they arrive, and kept for the JSON file and the plot.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use zellige::Device;

use super::accuracy::Accuracy;
use super::race::{self, Outcome};
use super::reference::{self, Tolerance};
use super::step::Step;
use super::stopwatch::Flush;
use super::suites::Suite;
use crate::output::say;

/// Raised when a field of the JSON goes or changes its meaning.
const FORMAT_VERSION: u32 = 2;

/// How much of a refusal the table shows. The JSON has it whole.
const REFUSAL_CHARACTERS: usize = 160;

/// A whole run. The JSON file is this.
#[derive(Serialize)]
pub struct Results {
    format_version: u32,
    zellige: &'static str,
    device: String,
    pub card: String,
    /// The version of each library that took part.
    peers: BTreeMap<&'static str, String>,
    method: Method,
    pub rows: Vec<Row>,
    pub geometric_means: Vec<Mean>,
    pub steps: Vec<Step>,
    notes: Vec<String>,
    pub failures: Vec<String>,
}

#[derive(Serialize)]
struct Method {
    summary: &'static str,
    rounds: usize,
    turn_seconds: f64,
    l2_flush: Flush,
    check_block: usize,
    max_error: f64,
}

/// Entrants that did the same work, or work to compare.
#[derive(Serialize)]
pub struct Row {
    pub suite: Suite,
    /// The formats, or what else tells this row from its suite's others of that shape.
    pub case: String,
    /// M, N and K of a product; the rows and columns that a quantizer reads; the batch, heads,
    /// queries, keys and head size of attention.
    shape: Vec<usize>,
    /// How often each flush repeated its write.
    flush_writes: usize,
    pub entries: Vec<Entry>,
}

/// What one launch gets done.
#[derive(Clone, Copy)]
pub enum Work {
    Flops(f64),
    /// Read plus written.
    Bytes(usize),
    /// Of a product, whole or not.
    Tiles(usize),
}

/// How one entrant did.
#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    status: Status,
    /// Why it has no time.
    reason: Option<String>,
    /// The median of the rounds.
    pub seconds: Option<f64>,
    round_seconds: Vec<f64>,
    /// What the tuner's cost model expects.
    pub predicted_seconds: Option<f64>,
    /// What the host took to queue a launch with its flush.
    host_seconds: Option<f64>,
    tflops: Option<f64>,
    gigabytes_per_second: Option<f64>,
    seconds_per_tile: Option<f64>,
    /// What reading a grouped product's weights takes at the bandwidth of a copy.
    pub weights_alone_seconds: Option<f64>,
    /// Relative, in the Frobenius norm.
    error: Option<f64>,
    /// Of quantized attention, against our own in bf16.
    pub accuracy: Option<Accuracy>,
    /// Its speed over that of the entrant that `baseline` names.
    pub ratio: Option<f64>,
    pub baseline: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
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
    pub case: String,
    pub name: String,
    pub shapes: usize,
    pub ratio: f64,
}

impl Row {
    pub fn new(suite: Suite, case: impl ToString, shape: &[usize], outcome: Outcome) -> Self {
        let Outcome { flush_writes, entries } = outcome;
        Self { suite, case: case.to_string(), shape: shape.to_vec(), flush_writes, entries }
    }

    pub fn shape(&self) -> String {
        self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
    }
}

impl Entry {
    pub fn timed(name: &str, round_seconds: Vec<f64>, error: f64) -> Self {
        let (name, seconds) = (name.to_owned(), Some(race::median(&round_seconds)));
        Self { name, seconds, round_seconds, error: Some(error), ..Self::default() }
    }

    pub fn untimed(name: &str, status: Status, reason: String) -> Self {
        Self { name: name.to_owned(), status, reason: Some(reason), ..Self::default() }
    }

    /// Adds what a race knows beyond the times.
    pub fn raced(mut self, work: Work, host_seconds: f64) -> Self {
        let rate = |amount: f64| self.seconds.map(|seconds| amount / seconds);
        match work {
            Work::Flops(flops) => self.tflops = rate(flops / 1e12),
            Work::Bytes(bytes) => self.gigabytes_per_second = rate(bytes as f64 / 1e9),
            Work::Tiles(tiles) => self.seconds_per_tile = rate(tiles as f64).map(f64::recip),
        }
        Self { host_seconds: Some(host_seconds), ..self }
    }

    pub fn speed(&self) -> Option<f64> {
        self.tflops.or(self.gigabytes_per_second).or(self.seconds_per_tile.map(f64::recip))
    }
}

/// The columns after the name.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason =
            self.reason.as_deref().and_then(|text| text.lines().next()).unwrap_or_default();
        match self.status {
            Status::Ok => {}
            Status::Unavailable => write!(f, "unavailable: {reason:.REFUSAL_CHARACTERS$}")?,
            Status::Failed => write!(f, "FAILED: {reason}")?,
            Status::Wrong => write!(f, "WRONG: {reason}")?,
        }
        self.seconds.map_or(Ok(()), |seconds| write!(f, "{:7.4} ms", seconds * 1e3))?;
        self.predicted_seconds
            .map_or(Ok(()), |time| write!(f, " ({:.4} predicted)", time * 1e3))?;
        self.tflops.map_or(Ok(()), |tflops| write!(f, " {tflops:6.1} TFLOPS"))?;
        self.gigabytes_per_second.map_or(Ok(()), |rate| write!(f, " {rate:5.0} GB/s"))?;
        self.seconds_per_tile.map_or(Ok(()), |time| write!(f, " {:6.1} ns a tile", time * 1e9))?;
        self.weights_alone_seconds
            .map_or(Ok(()), |time| write!(f, " (the weights alone: {:.4} ms)", time * 1e3))?;
        self.error.map_or(Ok(()), |error| write!(f, "  error {error:.4}"))?;
        self.accuracy.map_or(Ok(()), |accuracy| write!(f, "  {accuracy}"))?;
        let compared = self.ratio.zip(self.baseline.as_ref());
        compared.map_or(Ok(()), |(ratio, baseline)| write!(f, "  {ratio:.3}x {baseline}"))
    }
}

/// [`Results`] in the making.
pub struct Report(RefCell<Results>);

impl Report {
    pub fn new(device: &Device, rounds: usize, l2_flush: Flush) -> Self {
        let method = Method {
            summary: "The entrants of a row get the same normal random data, and take turns in \
                rotating order. A turn is the median of event-timed launches, each after an L2 \
                flush; a time is the median of the turns. Every result is first checked against \
                f64, at one element of every block, or for a layer of experts at a few thousand. \
                The latency suite reads the wall clock.",
            rounds,
            turn_seconds: race::TURN_SECONDS,
            l2_flush,
            check_block: reference::BLOCK,
            max_error: Tolerance::PRODUCT.overall,
        };
        Self(RefCell::new(Results {
            format_version: FORMAT_VERSION,
            zellige: env!("CARGO_PKG_VERSION"),
            device: device.to_string(),
            card: device.name().to_owned(),
            peers: BTreeMap::new(),
            method,
            rows: Vec::new(),
            geometric_means: Vec::new(),
            steps: Vec::new(),
            notes: Vec::new(),
            failures: Vec::new(),
        }))
    }

    pub fn add(&self, row: Row) -> Result<()> {
        let results = &mut *self.0.borrow_mut();
        let title = format!("{} {} {}", row.suite, row.case, row.shape());
        say!("{title}")?;
        let width = row.entries.iter().map(|entry| entry.name.len()).max().unwrap_or(0);
        for entry in &row.entries {
            say!("  {:width$} {entry}", entry.name)?;
            if matches!(entry.status, Status::Failed | Status::Wrong) {
                results.failures.push(format!("{title}, {} {entry}", entry.name));
            }
        }
        results.rows.push(row);
        Ok(())
    }

    pub fn add_step(&self, step: Step) -> Result<()> {
        say!("{step}")?;
        self.0.borrow_mut().steps.push(step);
        Ok(())
    }

    /// Records that a peer library took part.
    pub fn credit(&self, library: &'static str, version: String) {
        self.0.borrow_mut().peers.insert(library, version);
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
            for mean in case[0].entries.iter().filter_map(|x| geometric_mean(case, &x.name)) {
                let Mean { case, name, shapes, ratio, .. } = &mean;
                say!("{suite} {case}, mean of {shapes} shapes: {ratio:.3}x  {name}")?;
                results.geometric_means.push(mean);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Results {
        self.0.into_inner()
    }
}

/// The mean of the entrant called `name`, if it has a ratio in all of `rows`.
fn geometric_mean(rows: &[&Row], name: &str) -> Option<Mean> {
    let logarithm = |row: &&Row| Some(row.entries.iter().find(|x| x.name == name)?.ratio?.ln());
    let ratio = (rows.iter().map(logarithm).sum::<Option<f64>>()? / rows.len() as f64).exp();
    let Row { suite, case, .. } = rows[0];
    Some(Mean { suite: *suite, case: case.clone(), name: name.into(), shapes: rows.len(), ratio })
}
