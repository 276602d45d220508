//! Where each run of the padded axis comes from. A table spares the quantizer's tiles a search.

use zellige::prelude::*;

use crate::matmul::fold::GROUP;

/// The values in a run: a multiple of every block, and one step of the fp8 loop.
pub(super) const RUN: usize = GROUP;

/// The columns of the table.
pub(super) const FIELDS: usize = 3;

/// A row of the table. The runs after the last group share out what lies in no group.
pub(super) struct Run {
    pub start: Index,
    pub stop: Index,
    /// Its group, or else the number of groups.
    pub group: Index,
}

impl Run {
    pub fn get(runs: &Tensor<i64, 2>, index: Index) -> Self {
        let [start, stop, group] = [0usize, 1, 2].map(|field| runs.get((index, field)));
        Self { start, stop, group }
    }
}

/// Fills in each [`Run`].
#[kernel]
pub(super) fn locate_runs(
    bounds: &Tensor<i64, 1>,
    padded: &Tensor<i64, 1>,
    length: Index,
    runs: &mut Tensor<i64, 2>,
) {
    const CHUNK: [usize; 2] = [256, 1];
    for [group] in grid([bounds.dim(0) + 1], [1]) {
        let is_rest = group == bounds.dim(0);
        let [start, stop] = [group - 1, group].map(|at| bounds.get([at]));
        let [first, last] = [group - 1, group].map(|at| padded.get([at]) / RUN);
        let (stop, last) = (select(is_rest, length, stop), select(is_rest, runs.dim(0), last));
        let mut own = runs.slice_mut(0, first..last);
        for run in (0..own.dim(0)).step_by(CHUNK[0]) {
            let starts = (iota(CHUNK, 0) + run) * RUN + start;
            own.store((run, 0), starts.min(stop));
            own.store((run, 1), (starts + RUN).min(stop));
            own.store((run, 2), group.broadcast(CHUNK));
        }
    }
}
