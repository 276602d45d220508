//! Two kernels from the examples against the library's plain GEMM: what does fusing more cost?

#[path = "../../../../examples/bias_gelu/kernel.rs"]
mod bias_gelu;
#[path = "../../../../examples/gated_pair/kernel.rs"]
mod gated_pair;

use std::f64::consts::FRAC_2_PI;

use anyhow::Result;
use zellige::prelude::*;
use zellige_kernels::{matmul, tiling_for};

use super::Suite;
use crate::bench::Bench;
use crate::bench::problem::{Input, Problem};
use crate::bench::race::Entrant;
use crate::bench::reference::Reference;
use crate::format::{FormatName, Operand, with_recipe};
use crate::matrix::Matrix;
use crate::shape::Shape;

pub fn run(bench: &Bench) -> Result<()> {
    let shapes = bench.shapes(Suite::Fusion, &[Shape::cube(4096)])?;
    for &format in bench.formats() {
        for &shape in &shapes {
            with_recipe!(format.recipe(), A, B => row::<A, B>(bench, format, shape))?;
        }
    }
    Ok(())
}

fn row<A: Operand, B: Operand>(bench: &Bench, format: FormatName, shape: Shape) -> Result<()> {
    let (device, stopwatch) = (&bench.device, &bench.stopwatch);
    let Problem { a, b, reference: plain, .. } = &Problem::<A, B>::random(shape, device)?;
    let gemm = stopwatch.runner(shape.out(), |c| matmul(&a.tensor, &b.tensor, c))?;

    let biases = Matrix::normal([1, shape.n], 1.0, 3)?;
    let bias = device.upload(&biases.elements::<f32>(), [shape.n])?;
    let activated = plain.map(|sum, column| gelu(sum + f64::from(biases.get(0, column))));
    let tiling = tiling_for(&a.tensor, &b.tensor);
    let linear_gelu = stopwatch
        .runner(shape.out(), |c| bias_gelu::linear_gelu(&a.tensor, &b.tensor, &bias, c, tiling))?;

    let up = Input::<B>::weights(shape, 4, device)?;
    let gated = plain.zip(&Reference::product(a, &up), |gate, up| silu(gate) * up);
    // Two sums share the registers, so each is 128 x 128; a step takes 128 bytes of K.
    let tiling = Tiling { m: 128, n: 128, k: 128 / size_of::<A::Code>() };
    let pair = stopwatch.runner(shape.out(), |c| {
        gated_pair::gated_pair(&a.tensor, &b.tensor, &up.tensor, c, tiling)
    })?;

    let entrants = vec![
        Entrant::new("plain", shape.flops(), plain, gemm).baseline(),
        Entrant::new("bias_gelu", shape.flops(), &activated, linear_gelu),
        Entrant::new("gated_pair", 2.0 * shape.flops(), &gated, pair),
    ];
    bench.race(Suite::Fusion, format, shape, entrants)
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}
