//! Softmax over rows of any length: reductions, broadcasting, and loops that carry tiles.
//!
//! A first loop keeps each row's running maximum and sum, and a second writes the row.

#[path = "common/mod.rs"]
mod common;

use zellige::prelude::*;

/// `y[i] = exp(x[i]) / sum(exp(x[i]))` for each row `i`, in tiles of shape `tile`.
#[kernel]
pub fn row_softmax(x: &Tensor<f32, 2>, y: &mut Tensor<f32, 2>, tile: [usize; 2]) {
    require(x.dim(0) == y.dim(0) && x.dim(1) == y.dim(1), "`x` and `y` must have the same shape");
    let [rows, columns] = tile;
    for [row] in grid([x.dim(0)], [rows]) {
        // Past the end of a row, `exp` turns this fill into zeros.
        let load = |col| x.load_or([row, col], tile, f32::NEG_INFINITY);
        let (mut max, mut sum) = (Tile::full([rows, 1], f32::MIN), Tile::zeros([rows, 1]));
        for col in (0..x.dim(1)).step_by(columns) {
            let values = load(col);
            let top = values.max_over(1).max(max);
            sum = sum * (max - top).exp() + (values - top).exp().sum_over(1);
            max = top;
        }
        for col in (0..x.dim(1)).step_by(columns) {
            y.store([row, col], (load(col) - max).exp() / sum);
        }
    }
}

/// Checks the kernel against plain loops.
pub fn check(device: &Device) -> anyhow::Result<()> {
    let shape = [37, 1500];
    let x = common::random(device, shape, 3.0, 1)?;
    let mut y = common::poisoned(device, shape)?;
    row_softmax(&x, &mut y, [4, 512])?;

    let mut expected = Vec::new();
    for row in common::values(&x)?.chunks(shape[1]) {
        let sum: f64 = row.iter().map(|x| x.exp()).sum();
        expected.extend(row.iter().map(|x| x.exp() / sum));
    }
    common::compare(&y, &expected, 1e-5).map(drop)
}

fn main() -> anyhow::Result<()> {
    common::run(check)
}
