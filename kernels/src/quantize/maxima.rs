//! The largest magnitudes of blocks that no tile can hold, and the scales that follow from them.

use zellige::prelude::*;
use zellige::{DType, FormatInfo, Result, Scaling};

use super::rules::{f32_scales, factors, magnitudes, max_over_axes};
use super::tiles::{is_column_major, last_two, steps};

const ROW: [usize; 2] = [1, Scaling::WHOLE];
const MATRIX: [usize; 2] = [Scaling::WHOLE; 2];

/// What to make of a block's largest magnitude.
#[derive(Arg, Clone, Copy)]
pub(super) enum Measure {
    Maximum,
    /// The `f32` scale for codes of this type.
    Scale(DType),
    /// The factor for codes of this type.
    Factor(DType),
}

/// Writes the factor of each matrix of `x`.
pub(super) fn measure_factor<const R: usize>(
    x: &Tensor<AnyFormat, R>,
    factor: &mut Tensor<f32, R>,
    format: FormatInfo,
) -> Result<()> {
    measure(x, &mut factor.as_any_mut(), MATRIX, Measure::Factor(format.code))
}

/// Writes one `f32` for each `block` of `x`.
pub(super) fn measure<const R: usize>(
    x: &Tensor<AnyFormat, R>,
    out: &mut Tensor<AnyFormat, R>,
    block: [usize; 2],
    what: Measure,
) -> Result<()> {
    let tile = if is_column_major(x) { [64, 64] } else { [8, 512] };
    if block != MATRIX {
        return measure_blocks(x, out, block, tile, what);
    }
    // One grid step would read a whole matrix alone, so its rows are measured in parallel first.
    let mut shape = x.shape();
    shape[R - 1] = 1;
    let mut rows = x.device()?.zeros::<f32, R>(shape)?.erase();
    measure_blocks(x, &mut rows, ROW, tile, Measure::Maximum)?;
    measure_blocks(&rows, out, MATRIX, [4096, 1], what)
}

/// Each grid step walks one block, or a run of blocks that are one row or one column thick.
#[kernel]
fn measure_blocks<const R: usize>(
    x: &Tensor<AnyFormat, R>,
    out: &mut Tensor<AnyFormat, R>,
    block: [usize; 2],
    tile: [usize; 2],
    what: Measure,
) {
    let is_thin = block.map(|side| side == 1);
    let blocks = [0, 1].map(|axis| if is_thin[axis] { tile[axis] } else { 1 });
    let reach = [0, 1].map(|axis| blocks[axis] * block[axis]);
    let tile = [0, 1].map(|axis| tile[axis].min(reach[axis]));
    for at in grid(out.dims(), steps(blocks)) {
        let (x, first) = (x.matrix(at), last_two(at));
        let [rows, columns] = [0, 1].map(|axis| {
            let start = first[axis] * block[axis];
            (start, (start + reach[axis]).min(x.dim(axis)))
        });
        let mut amax = Tile::zeros(tile);
        for row in (rows.0..rows.1).step_by(tile[0]) {
            for column in (columns.0..columns.1).step_by(tile[1]) {
                amax = amax.max(magnitudes(x.load([row, column], tile).cast()));
            }
        }
        let amax = max_over_axes(amax, [1, 0].into_iter().filter(|&axis| !is_thin[axis]));
        let measured = match what {
            Measure::Maximum => amax.bitcast(),
            Measure::Scale(code) => f32_scales(amax, code),
            Measure::Factor(code) => factors(amax, code),
        };
        out.matrix_mut(at).store(first, measured.erase());
    }
}
