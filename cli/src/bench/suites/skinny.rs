//! Products of few rows, as in decoding, whose time goes into reading the weights.

use anyhow::Result;
use zellige::prelude::*;

use super::{Suite, gemm};
use crate::bench::Bench;
use crate::bench::operands::Pair;
use crate::shape::Shape;

/// A layer of DeepSeek-V3.
const fn layer(tokens: usize) -> Shape {
    Shape::new(tokens, 7168, 16384)
}

const SHAPES: &[Shape] = &[layer(1), layer(16), layer(128)];

pub fn run(bench: &Bench) -> Result<()> {
    let four_bits = Pair { a: bf16::INFO, b: Mxfp4::INFO };
    for pair in bench.pairs(&[Pair::of(Fp8::<128, 128>::INFO), four_bits]) {
        // At 128 rows, bf16 arithmetic takes longer than reading weights of four bits.
        let own = if pair == four_bits { &SHAPES[..2] } else { SHAPES };
        let shapes = bench.shapes(Suite::Skinny, own)?;
        let entrants = |pair, shape| gemm::entrants(bench, pair, shape);
        bench.products(Suite::Skinny, &[pair], &shapes, entrants)?;
    }
    Ok(())
}
