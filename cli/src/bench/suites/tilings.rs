//! The GEMM in configurations from the command line, all in the same rounds as its peers.

use anyhow::Result;
use rayon::prelude::*;
use zellige::prelude::*;

use super::{Suite, gemm};
use crate::bench::Bench;
use crate::bench::operands::Pair;
use crate::bench::race::Entrant;
use crate::shape::Shape;

pub fn run(bench: &Bench) -> Result<()> {
    let pairs = bench.pairs(&[Fp8::<128, 128>::INFO, bf16::INFO].map(Pair::of));
    let shapes = bench.shapes(Suite::Tilings, gemm::SHAPES)?;
    bench.products(Suite::Tilings, &pairs, &shapes, |pair, shape| entrants(bench, pair, shape))
}

fn entrants<'a>(bench: &'a Bench, pair: Pair, shape: Shape) -> Result<Vec<Entrant<'a>>> {
    let problem = bench.operands.problem(pair, shape)?;
    let (a, b, device) = (&problem.a.tensor, &problem.b.tensor, &bench.device);
    // This compiles on all cores. A configuration that fails here will say so in the race.
    bench.args.configs.par_iter().for_each(|config| {
        let out = device.zeros::<bf16, 2>(shape.out());
        let _ = out.and_then(|mut out| config.matmul().run(a, b, &mut out));
    });

    let mut entrants = gemm::entrants(bench, pair, shape)?;
    for config in &bench.args.configs {
        let entrant = bench.ours(&config.text, &problem, config.matmul())?;
        entrants.push(entrant.fast_accumulation(config.fast_accumulation).optional());
    }
    Ok(entrants)
}
