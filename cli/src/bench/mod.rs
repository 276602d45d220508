//! `zellige bench`: our kernels against their peers, on checked results, in alternating rounds.
//!
//! A suite, one file under `suites/`, sets up a [`problem`], names its entrants, and hands them
//! to [`Bench::race`]. Ours run in this process under a [`stopwatch`]; the peers run in one Python
//! process, behind [`peer`]. The rows collect in a [`report`].

mod peer;
mod plot;
mod problem;
mod race;
mod reference;
mod report;
mod stopwatch;
mod suites;

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use zellige::Device;

use self::peer::Peers;
use self::race::Entrant;
use self::report::{Report, Row};
use self::stopwatch::Stopwatch;
pub use self::suites::latency::{FIRST_LAUNCHES_COMMAND, first_launches};
use self::suites::{Suite, tilings};
use crate::format::FormatName;
use crate::shape::Shape;
use crate::{WrongCall, output};

#[derive(clap::Args)]
pub struct Args {
    /// The suites to run [default: gemm fusion latency]
    #[arg(value_name = "SUITE", ignore_case = true)]
    suites: Vec<Suite>,

    /// Write every measurement to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Draw the ratios into this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// How many turns each entrant takes
    #[arg(long, default_value_t = 9, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    rounds: usize,

    /// Time this shape instead of the suites' own, even on the CPU device; may be repeated
    #[arg(long = "shape", value_name = "MxNxK", value_parser = parse_work)]
    shapes: Vec<Shape>,

    /// Time this format instead of fp8-block and bf16; may be repeated
    #[arg(long = "format", value_name = "F")]
    formats: Vec<FormatName>,

    /// For `tilings`, such as 128x256x128,stages=3,pairs=1,unroll=4,band=16; may be repeated
    #[arg(long = "config", value_name = "MxNxK[,HINT=N..]")]
    configs: Vec<tilings::Config>,

    /// The Python that has PyTorch
    #[arg(long, value_name = "PROGRAM", env = "ZELLIGE_PYTHON", default_value = "python3")]
    python: OsString,
}

fn parse_work(text: &str) -> Result<Shape, String> {
    let shape: Shape = text.parse()?;
    if shape.flops() > 0.0 { Ok(shape) } else { Err("an empty product cannot be timed".to_owned()) }
}

/// What the suites share.
struct Bench<'a> {
    args: &'a Args,
    device: Device,
    stopwatch: Stopwatch,
    peers: Peers,
    report: Report,
}

impl Bench<'_> {
    /// The shapes to time: those of the call, or else the suite's own, which need a GPU.
    fn shapes(&self, work: impl Display, own: &[Shape]) -> Result<Vec<Shape>> {
        if !self.args.shapes.is_empty() {
            return Ok(self.args.shapes.clone());
        }
        if self.device.target().is_none() {
            self.report.note(format!("{work}: skipped, as there is no GPU"))?;
            return Ok(Vec::new());
        }
        Ok(own.to_vec())
    }

    fn formats(&self) -> &[FormatName] {
        match &self.args.formats[..] {
            [] => &[FormatName::Fp8Blocks, FormatName::Bf16],
            chosen => chosen,
        }
    }

    /// Checks and times `entrants`, and reports them as one row.
    fn race(
        &self,
        suite: Suite,
        format: FormatName,
        shape: Shape,
        entrants: Vec<Entrant>,
    ) -> Result<()> {
        let (baseline, entries) = race::run(entrants, self.args.rounds);
        self.report.add(Row::new(suite, format.name(), shape, baseline, entries))
    }
}

pub fn run(args: &Args, open_device: impl FnOnce() -> Result<Device>) -> Result<()> {
    let suites = if args.suites.is_empty() { Suite::DEFAULT } else { &args.suites };
    ensure!(
        suites.contains(&Suite::Tilings) != args.configs.is_empty(),
        WrongCall("the suite `tilings` and --config need each other".to_owned())
    );
    args.json.iter().chain(&args.plot).try_for_each(|path| output::ensure_writable(path))?;

    let device = open_device()?;
    let stopwatch = Stopwatch::new(&device)?;
    let peers = Peers::new(&args.python, &device, stopwatch.flush_bytes());
    let report = Report::new(&device, args.rounds, stopwatch.flush_bytes());
    let bench = Bench { args, device, stopwatch, peers, report };

    // A suite that breaks off must not cost the measurements of the others.
    for &suite in suites {
        if let Err(error) = suite.run(&bench) {
            bench.report.fail(format!("{suite}: {error:#}"))?;
        }
        bench.report.summarize(suite)?;
    }

    let results = bench.report.finish(bench.peers.version());
    if let Some(path) = &args.json {
        output::write_file(path, (serde_json::to_string_pretty(&results)? + "\n").as_bytes())?;
    }
    if let Some(path) = &args.plot {
        output::write_file(path, plot::ratios(&results).as_bytes())?;
    }
    ensure!(results.failures.is_empty(), "the benchmark failed: {}", results.failures.join("; "));
    Ok(())
}
