//! The 1x128 scales of a ragged left operand, with each group moved to start on a multiple of 128.
//!
//! The scales of one step along K lie next to each other, row after row. A bulk copy can neither
//! start on just any of them nor stop at a group's end, so where they are, lanes must fetch them.

use zellige::prelude::*;
use zellige::{FormatInfo, Result};

use super::spans::{RowRuns, Runs};
use crate::matmul::fold::GROUP;

/// The format whose scales can be padded.
pub(super) const FORMAT: FormatInfo = Fp8::<1, GROUP>::INFO;

/// The scales of `a`, padded, as `[K / 128, rows]`. The padding holds anything.
pub(super) fn pad(
    a: &Tensor<AnyFormat, 2>,
    groups: usize,
    runs: &RowRuns,
) -> Result<Tensor<AnyFormat, 2>> {
    let (scales, [rows, blocks]) = (a.scales(), a.scales().shape());
    let padded_rows = rows.next_multiple_of(GROUP) + groups.min(rows) * GROUP;
    let mut padded = a.device()?.workspace::<f32, 2>([blocks, padded_rows])?;
    pad_scales(&scales, runs.view(), &mut padded.t_mut())?;
    Ok(padded.erase())
}

#[kernel]
fn pad_scales(scales: &Tensor<AnyFormat, 2>, runs: Runs<'_>, padded: &mut Tensor<f32, 2>) {
    const BLOCKS: usize = 16;
    for [run, block] in grid([runs.capacity(), scales.dim(1)], [1, BLOCKS]) {
        let (own, top) = (scales.slice(0, runs.get(run).1), runs.padded_top(run));
        let tile = own.load((0, block), [runs.height, BLOCKS]);
        padded.slice_mut(0, top..top + own.dim(0)).store((0, block), tile.cast());
    }
}

/// The tile of `a` at `[row, k]`, under the `padded` scales of the rows from `padded_row` on.
pub(super) fn load_under(
    (a, row): (&Tensor<AnyFormat, 2>, Index),
    (padded, padded_row): (&Tensor<AnyFormat, 2>, Index),
    k: Index,
    t: Tiling,
) -> Tile<AnyFormat, 2> {
    let scales = padded.t().load([padded_row, k / GROUP], [t.m, t.k.div_ceil(GROUP)]);
    a.codes().load([row, k], [t.m, t.k]).scaled_by(scales)
}
