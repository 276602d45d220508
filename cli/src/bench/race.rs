//! The method: check every entrant, then time them in turns.
//!
//! A GPU slows as it heats, by more than the differences that we look for. So entrants take short
//! turns, one at a time, in an order that rotates from round to round.

use anyhow::Result;

use super::reference::Reference;
use super::report::{Entry, Status};
use crate::matrix::Matrix;

/// About how long the timed launches of one turn take together.
pub const TURN_SECONDS: f64 = 0.03;
const MIN_LAUNCHES: usize = 3;
const MAX_LAUNCHES: usize = 200;

/// Something that computes a result, in this process or in another.
pub trait Runner {
    /// Fills the output with NaN, launches once, and fetches the output.
    fn result(&mut self) -> Result<Matrix>;

    /// Queues `launches` launches, each after a flush of the L2 cache and between two events, and
    /// only then waits. Returns the seconds of each.
    fn time(&mut self, launches: usize) -> Result<Vec<f64>>;
}

/// A runner, with what it is judged by.
pub struct Entrant<'a> {
    name: String,
    flops: f64,
    reference: &'a Reference,
    runner: Box<dyn Runner + 'a>,
    is_baseline: bool,
    is_optional: bool,
}

impl<'a> Entrant<'a> {
    pub fn new(name: &str, flops: f64, reference: &'a Reference, runner: impl Runner + 'a) -> Self {
        let (name, runner) = (name.to_owned(), Box::new(runner));
        Self { name, flops, reference, runner, is_baseline: false, is_optional: false }
    }

    /// Lets the others' ratios be to this entrant. Of several, the first that gets timed serves.
    pub fn baseline(self) -> Self {
        Self { is_baseline: true, ..self }
    }

    /// Lets this entrant refuse to launch without failing the command. It still may not be wrong.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Checks the result, and finds out how many launches fill a turn.
    fn qualify(&mut self) -> Result<Progress, Dropout> {
        let refusal = if self.is_optional { Status::Unavailable } else { Status::Failed };
        let result = self.runner.result().map_err(|reason| (refusal, reason))?;
        let error = self.reference.check(&result).map_err(|reason| (Status::Wrong, reason))?;
        let launches = (TURN_SECONDS / self.turn(MIN_LAUNCHES)?) as usize;
        let launches = launches.clamp(MIN_LAUNCHES, MAX_LAUNCHES);
        Ok(Progress { error, launches, turns: Vec::new() })
    }

    fn turn(&mut self, launches: usize) -> Result<f64, Dropout> {
        Ok(median(&self.runner.time(launches).map_err(|reason| (Status::Failed, reason))?))
    }
}

/// How an entrant left the race, and why.
type Dropout = (Status, anyhow::Error);

/// An entrant that is still in the race.
struct Progress {
    error: f64,
    launches: usize,
    turns: Vec<f64>,
}

/// Races `entrants`, and returns the baseline's name with an entry for each. One that fails drops
/// out, and the others go on.
pub fn run(mut entrants: Vec<Entrant>, rounds: usize) -> (Option<String>, Vec<Entry>) {
    let mut states: Vec<_> = entrants.iter_mut().map(Entrant::qualify).collect();
    let count = entrants.len();
    for index in (0..rounds).flat_map(|round| (round..round + count).map(|turn| turn % count)) {
        let Ok(progress) = &mut states[index] else { continue };
        match entrants[index].turn(progress.launches) {
            Ok(seconds) => progress.turns.push(seconds),
            Err(dropout) => states[index] = Err(dropout),
        }
    }

    let finished = entrants.iter().zip(states).map(|(entrant, state)| match state {
        Ok(Progress { error, turns, .. }) => {
            Entry::timed(&entrant.name, turns, Some(entrant.flops), error)
        }
        Err((status, reason)) => Entry::untimed(&entrant.name, status, format!("{reason:#}")),
    });
    let mut entries: Vec<_> = finished.collect();
    let baseline = (0..count).find(|&i| entrants[i].is_baseline && entries[i].tflops.is_some());
    if let Some(baseline) = baseline {
        let base = entries[baseline].tflops;
        for (_, entry) in entries.iter_mut().enumerate().filter(|(index, _)| *index != baseline) {
            entry.ratio = entry.tflops.zip(base).map(|(tflops, base)| tflops / base);
        }
    }
    (baseline.map(|index| entries[index].name.clone()), entries)
}

/// The median of `values`; NaN if there are none.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0,
    }
}
