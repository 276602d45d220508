//! The smallest kernel: a grid, two loads and a store.
//!
//! The last tile hangs over the end of the vectors. There is no mask to write: a load past an edge
//! reads zeros, and a store there is dropped.

#[path = "common/mod.rs"]
mod common;

use zellige::prelude::*;

/// `sum = x + y`.
#[kernel]
pub fn vector_add<T: Number>(x: &Tensor<T, 1>, y: &Tensor<T, 1>, sum: &mut Tensor<T, 1>) {
    const TILE: [usize; 1] = [1024];
    require(x.dim(0) == sum.dim(0) && y.dim(0) == sum.dim(0), "the vectors must be equally long");
    for at in grid(sum.dims(), TILE) {
        sum.store(at, x.load(at, TILE) + y.load(at, TILE));
    }
}

/// Checks the kernel against plain loops.
pub fn check(device: &Device) -> anyhow::Result<()> {
    let shape = [10_004];
    let x = common::random::<f32, 1>(device, shape, 1.0, 1)?;
    let y = common::random(device, shape, 1.0, 2)?;
    let mut sum = common::poisoned(device, shape)?;
    vector_add(&x, &y, &mut sum)?;

    let (x, y) = (common::values(&x)?, common::values(&y)?);
    let expected: Vec<_> = x.iter().zip(y).map(|(x, y)| x + y).collect();
    common::compare(&sum, &expected, 1e-7).map(drop)
}

fn main() -> anyhow::Result<()> {
    common::run(check)
}
