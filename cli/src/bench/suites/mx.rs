//! Products from standard MX bytes: the whole call, with its folding and its check.

use anyhow::Result;
use zellige::prelude::*;
use zellige_kernels::{Matmul, Precision};

use super::Suite;
use crate::bench::Bench;
use crate::bench::operands::{Kind, Pair};
use crate::bench::race::Entrant;
use crate::shape::Shape;

pub fn run(bench: &Bench) -> Result<()> {
    let pairs = bench.pairs(&[Mxfp8::INFO, Mxfp4::INFO].map(Pair::of));
    let shapes = bench.shapes(Suite::Mx, &[Shape::cube(8192)])?;
    bench.products(Suite::Mx, &pairs, &shapes, |pair, shape| entrants(bench, pair, shape))
}

fn entrants<'a>(bench: &'a Bench, pair: Pair, shape: Shape) -> Result<Vec<Entrant<'a>>> {
    let clean = bench.operands.problem(pair, shape)?;
    // The check refuses to fold this row, so the tiles that touch it take the exact path.
    let wide = bench.operands.problem_of([Kind::WithWideRow, Kind::Weights], pair, shape)?;
    let ours = [
        bench.ours("checked", &clean, Matmul::new())?,
        bench.ours("checked, one wide row", &wide, Matmul::new())?.against("checked"),
        bench.ours("exact", &clean, Matmul::new().precision(Precision::Exact))?,
        bench.ours("fast", &clean, Matmul::new().precision(Precision::Fast))?,
    ];
    let peers = bench.baselines(pair, shape)?.into_iter().chain(bench.dot_scaled(&clean)?);
    Ok(peers.chain(ours).collect())
}
