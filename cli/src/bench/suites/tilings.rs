//! The GEMM in configurations from the command line, all in the same rounds as cuBLAS.

use std::str::FromStr;

use anyhow::Result;
use zellige::prelude::*;
use zellige_kernels::{matmul, matmul_with};

use super::{Suite, gemm};
use crate::bench::Bench;
use crate::bench::problem::Problem;
use crate::bench::race::Entrant;
use crate::format::{FormatName, Operand, with_recipe};
use crate::shape::Shape;

/// A tiling with hints, written `128x256x128,stages=3,pairs=1`.
#[derive(Clone)]
pub struct Config {
    text: String,
    tiling: Tiling,
    hints: Hints,
}

impl FromStr for Config {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut fields = text.split(',');
        let Shape { m, n, k } = fields.next().unwrap_or_default().parse()?;
        let mut hints = Hints::default();
        for field in fields {
            match field.split_once('=').map(|(name, value)| (name, value.parse())) {
                Some(("warps", Ok(warps))) => hints.warps = Some(warps),
                Some(("stages", Ok(stages))) => hints.stages = Some(stages),
                Some(("pairs", Ok(flag @ (0 | 1)))) => hints.pairs = Some(flag == 1),
                Some(("unroll", Ok(steps))) => hints.unroll = Some(steps),
                Some(("band", Ok(rows))) => hints.band = Some(rows),
                _ => {
                    return Err(format!(
                        "`{field}` is none of warps=N, stages=N, pairs=0|1, unroll=N and band=N"
                    ));
                }
            }
        }
        Ok(Self { text: text.to_owned(), tiling: Tiling { m, n, k }, hints })
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let shapes = bench.shapes(Suite::Tilings, gemm::SHAPES)?;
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
    let mut entrants = Vec::from_iter(gemm::peer(bench, &problem)?);

    // Without a peer, the library's own choice is the first baseline.
    let chosen = bench.stopwatch.runner(shape.out(), |c| matmul(a, b, c))?;
    entrants.push(Entrant::new("default", shape.flops(), &problem.reference, chosen).baseline());
    for Config { text, tiling, hints } in &bench.args.configs {
        let runner =
            bench.stopwatch.runner(shape.out(), |c| matmul_with(a, b, c, *tiling, *hints))?;
        entrants.push(Entrant::new(text, shape.flops(), &problem.reference, runner).optional());
    }
    bench.race(Suite::Tilings, format, shape, entrants)
}
