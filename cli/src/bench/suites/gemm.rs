//! The library's GEMM against cuBLAS.

use anyhow::Result;
use zellige_kernels::matmul;

use super::Suite;
use crate::bench::Bench;
use crate::bench::problem::Problem;
use crate::bench::race::Entrant;
use crate::format::{FormatName, Operand, with_recipe};
use crate::shape::Shape;

/// Two cubes, and two layers of DeepSeek-V3 at 4096 tokens.
pub const SHAPES: &[Shape] = &[
    Shape::cube(4096),
    Shape::cube(8192),
    Shape::new(4096, 7168, 16384),
    Shape::new(4096, 7168, 2048),
];

pub fn run(bench: &Bench) -> Result<()> {
    let shapes = bench.shapes(Suite::Gemm, SHAPES)?;
    for &format in bench.formats() {
        for &shape in &shapes {
            with_recipe!(format.recipe(), A, B => row::<A, B>(bench, format, shape))?;
        }
    }
    Ok(())
}

fn row<A: Operand, B: Operand>(bench: &Bench, format: FormatName, shape: Shape) -> Result<()> {
    bench.peers.start();
    let problem = Problem::<A, B>::random(shape, &bench.device)?;
    let (a, b) = (&problem.a.tensor, &problem.b.tensor);
    let ours = bench.stopwatch.runner(shape.out(), |c| matmul(a, b, c))?;
    let mut entrants = Vec::from_iter(peer(bench, &problem)?);
    entrants.push(Entrant::new("zellige", shape.flops(), &problem.reference, ours));
    bench.race(Suite::Gemm, format, shape, entrants)
}

/// PyTorch's product of the same bytes, which calls cuBLAS; nothing if there is no PyTorch.
pub fn peer<'a, A: Operand, B: Operand>(
    bench: &'a Bench,
    problem: &'a Problem<A, B>,
) -> Result<Option<Entrant<'a>>> {
    let Problem { shape, a, b, reference } = problem;
    let (a, b) = (&a.parts, &b.parts);
    let runner = match (&a.scales, &b.scales) {
        (Some(a_scales), Some(b_scales)) => bench.peers.runner(
            "scaled_mm",
            vec![&a.codes, &b.codes, a_scales, b_scales],
            shape.out(),
            &bench.report,
        )?,
        _ => bench.peers.runner("mm", vec![&a.codes, &b.codes], shape.out(), &bench.report)?,
    };
    Ok(runner.map(|runner| {
        Entrant::new("torch", shape.flops(), reference, runner).baseline().optional()
    }))
}
