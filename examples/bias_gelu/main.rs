//! A linear layer with bias and GELU: the library's product, with an epilogue of our own.
//!
//! The epilogue is a closure. It is traced into the one kernel, and works on sums in registers.

#[path = "../common/mod.rs"]
mod common;
pub mod kernel;

use std::f64::consts::FRAC_2_PI;

use zellige::prelude::*;

/// Checks the kernel against plain loops.
pub fn check(device: &Device) -> anyhow::Result<()> {
    let [m, n, k] = [200, 264, 232];
    let a = common::random::<bf16, 2>(device, [m, k], 1.0, 1)?;
    let b = common::random::<bf16, 2>(device, [n, k], 0.1, 2)?;
    let bias = common::random(device, [n], 1.0, 3)?;
    let mut c = common::poisoned(device, [m, n])?;
    kernel::linear_gelu(&a, &b, &bias, &mut c, Tiling { m: 128, n: 128, k: 64 })?;

    let gelu = |x: f64| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    let sums = common::product(&common::values(&a)?, &common::values(&b)?, k);
    let biases = common::values(&bias)?.into_iter().cycle();
    let expected: Vec<_> = sums.iter().zip(biases).map(|(sum, bias)| gelu(sum + bias)).collect();
    common::compare(&c, &expected, 5e-3).map(drop)
}

fn main() -> anyhow::Result<()> {
    common::run(check)
}
