//! The library's GEMM against PyTorch's (cuBLAS or hipBLASLt), in each mode that both have.

use anyhow::Result;
use zellige::prelude::*;
use zellige_kernels::Matmul;

use super::Suite;
use crate::bench::Bench;
use crate::bench::operands::Pair;
use crate::bench::race::Entrant;
use crate::shape::Shape;

/// Two cubes, and two layers of DeepSeek-V3 at 4096 tokens.
pub const SHAPES: &[Shape] = &[
    Shape::cube(4096),
    Shape::cube(8192),
    Shape::new(4096, 7168, 16384),
    Shape::new(4096, 7168, 2048),
];

pub fn run(bench: &Bench) -> Result<()> {
    let formats =
        [Fp8::<128, 128>::INFO, Fp8Tensor::INFO, Fp8Row::INFO, Fp8::<1, 128>::INFO, bf16::INFO];
    let (pairs, shapes) = (bench.pairs(&formats.map(Pair::of)), bench.shapes(Suite::Gemm, SHAPES)?);
    bench.products(Suite::Gemm, &pairs, &shapes, |pair, shape| entrants(bench, pair, shape))
}

/// PyTorch, and the plain call of `matmul`.
pub fn entrants<'a>(bench: &'a Bench, pair: Pair, shape: Shape) -> Result<Vec<Entrant<'a>>> {
    let ours = bench.ours("zellige", &bench.operands.problem(pair, shape)?, Matmul::new())?;
    let mut entrants = bench.baselines(pair, shape)?;
    entrants.push(ours);
    Ok(entrants)
}
