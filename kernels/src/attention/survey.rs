//! What preparation must know of each channel of K and V, over all the tokens of a sequence.
//!
//! One launch sums shares of the tokens, and a second adds up the shares. No atomic takes part, so
//! each run gives the same bits.

use zellige::Result;
use zellige::prelude::*;

use super::coding::{hadamard, rotate_row, scale_for};
use super::sequences::Batch;
use crate::quantize::magnitudes;

/// The tokens that a step takes at once.
const ROWS: usize = 32;

/// Steps enough to fill any GPU.
const STEPS: usize = 1024;

/// No share is planned shorter.
const LEAST_SHARE: usize = 256;

/// The share of the mean variance that each channel counts as having besides its own. It keeps a
/// flat channel from being magnified without bound.
const VARIANCE_FLOOR: f32 = 1.0 / 16.0;

/// The rows that [`sum_channels`] leaves for each share.
const SUMS: usize = 3;

/// A row of the statistics of one head.
#[derive(Clone, Copy)]
pub(super) enum Statistic {
    /// Multiplies each query, so that it shares the keys' uneven spread. It is exact in bf16.
    QueryBalance,
    /// Multiplies each key: the inverse of that, rounded to bf16.
    KeyBalance,
    /// The rotated mean, which is taken from each rotated key. All the scores of a query move alike.
    KeyMean,
    /// Its product with a rotated query is how far they move.
    Shift,
    /// The scale of V's codes.
    ValueScale,
}

impl Statistic {
    const COUNT: usize = 5;

    /// Its value for each channel, as a row.
    pub fn load(self, statistics: &Tensor<f32, 2>, depth: usize) -> Tile<f32, 2> {
        statistics.load([self as usize, 0], [1, depth])
    }
}

/// An operand of the first product.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// What the survey found.
#[derive(Arg)]
pub(super) struct Findings<'a> {
    pub statistics: View<'a, f32, 4>,
    /// The [`hadamard`] matrix of each [`Side`]'s balance, if they have a [`rotations_shape`].
    pub rotations: Option<View<'a, bf16, 4>>,
}

impl<'a> Findings<'a> {
    pub fn new(statistics: &'a Tensor<f32, 4>, rotations: Option<&'a Tensor<bf16, 4>>) -> Self {
        Self { statistics: statistics.view(), rotations: rotations.map(Tensor::view) }
    }

    /// The rows of `tile`, balanced and rotated for a head of a sequence. Only their sums round.
    pub fn rotate(&self, tile: Tile<bf16, 2>, side: Side, at: [Index; 2]) -> Tile<f32, 2> {
        let depth = tile.shape()[1];
        let matrix = match (&self.rotations, side) {
            (Some(all), _) => all.at(at[0]).at(at[1]).load([side as usize * depth, 0], [depth; 2]),
            (None, Side::Queries) => hadamard(self.row(Statistic::QueryBalance, at)).cast(),
            (None, Side::Keys) => hadamard(self.row(Statistic::KeyBalance, at)).cast(),
        };
        dot(tile, matrix.t())
    }

    pub fn row(&self, statistic: Statistic, [sequence, head]: [Index; 2]) -> Tile<f32, 2> {
        statistic.load(&self.statistics.at(sequence).at(head), self.statistics.size(3))
    }
}

/// The shape of the statistics.
pub(super) fn shape(sequences: usize, heads: usize, depth: usize) -> [usize; 4] {
    [sequences, heads, Statistic::COUNT, depth]
}

/// The shape of the rotations for sequences of this many `tokens` in all. Short sequences have none,
/// as they would outweigh the codes: each step then computes its own.
pub(super) fn rotations_shape(statistics: [usize; 4], tokens: usize) -> Option<[usize; 4]> {
    let [sequences, heads, _, depth] = statistics;
    (tokens / sequences.max(1) >= 2 * depth).then_some([sequences, heads, 2 * depth, depth])
}

/// Fills `statistics`, which has the [`shape`] for `k` and `v`, and any `rotations`.
pub(super) fn survey(
    [k, v]: [&Tensor<bf16, 4>; 2],
    batch: &Batch,
    statistics: &mut Tensor<f32, 4>,
    rotations: Option<&mut Tensor<bf16, 4>>,
) -> Result<()> {
    let [sequences, heads, _, depth] = statistics.shape();
    let length = (k.size(0) * k.size(1)).div_ceil(sequences.max(1));
    let shares = (STEPS / (sequences * heads).max(1)).min(length / LEAST_SHARE).max(1);
    let mut sums = k.device()?.workspace([sequences, heads, shares, SUMS * depth])?;
    sum_channels(k, v, batch, depth, &mut sums)?;
    describe_channels(&sums, batch, statistics, &mut rotations.map(Tensor::view_mut))
}

/// For each share, side by side: the sums of K and of its squares, and the largest magnitudes of V.
#[kernel]
fn sum_channels(
    k: &Tensor<bf16, 4>,
    v: &Tensor<bf16, 4>,
    batch: &Batch,
    depth: usize,
    sums: &mut Tensor<f32, 4>,
) {
    let (shares, tile) = (sums.dim(2), [ROWS, depth]);
    let each = |_| shares;
    batch.for_each_tile(sums, k.dim(2), each, |sums: &mut _, sequence, [head, share]| {
        let (k, v) = (sequence.head_of(k, head), sequence.head_of(v, head));
        let trips = sequence.length.div_ceil(ROWS);
        let (mut sum, mut squares, mut amax) =
            (Tile::zeros(tile), Tile::zeros(tile), Tile::zeros(tile));
        for trip in trips * share / shares..trips * (share + 1) / shares {
            let keys = k.load((trip * ROWS, 0), tile).cast::<f32>();
            (sum, squares) = (sum + keys, squares + keys * keys);
            amax = amax.max(magnitudes(v.load((trip * ROWS, 0), tile).cast()));
        }
        let rows: [_; SUMS] = [sum.sum_over(0), squares.sum_over(0), amax.max_over(0).bitcast()];
        for (index, row) in rows.into_iter().enumerate() {
            sums.at_mut(sequence.index).at_mut(head).store((share, index * depth), row);
        }
    });
}

#[kernel]
fn describe_channels(
    sums: &Tensor<f32, 4>,
    batch: &Batch,
    statistics: &mut Tensor<f32, 4>,
    rotations: &mut Option<ViewMut<bf16, 4>>,
) {
    let depth = statistics.size(3);
    let tile = [ROWS, depth];
    for [index, head] in grid([sums.dim(0), sums.dim(1)], [1; 2]) {
        let sums = sums.at(index).at(head);
        let (mut sum, mut squares, mut amax) =
            (Tile::zeros(tile), Tile::zeros(tile), Tile::zeros(tile));
        for share in (0..sums.dim(0)).step_by(ROWS) {
            sum += sums.load((share, 0), tile);
            squares += sums.load((share, depth), tile);
            amax = amax.max(magnitudes(sums.load((share, 2 * depth), tile)));
        }
        let tokens = batch.sequence(index).length.max(1).cast::<f32>();
        let mean = sum.sum_over(0) / tokens;
        let variance = (squares.sum_over(0) / tokens - mean * mean).max(0.0);
        // `max` passes over the NaN of keys that are all alike. Any positive balance is correct.
        let spread = (variance / (variance.sum_over(1) / depth as f32)).max(0.0);
        let rounded = |row: Tile<f32, 2>| row.cast::<bf16>().cast::<f32>();
        let balance = rounded((spread + VARIANCE_FLOOR).sqrt().sqrt());
        let inverse = rounded(1.0 / balance);
        for (statistic, row) in [
            (Statistic::QueryBalance, balance),
            (Statistic::KeyBalance, inverse),
            (Statistic::KeyMean, rotate_row(mean * inverse)),
            // A large mean would magnify the rounding of `inverse`.
            (Statistic::Shift, rotate_row(mean / balance) / depth as f32),
            (Statistic::ValueScale, scale_for(amax.max_over(0), e4m3::MAX.to_f32())),
        ] {
            statistics.at_mut(index).at_mut(head).store([statistic as usize, 0], row);
        }
        for (side, factors) in [(Side::Queries, balance), (Side::Keys, inverse)] {
            if let Some(rotations) = rotations {
                let at = [side as usize * depth, 0];
                rotations.at_mut(index).at_mut(head).store(at, hadamard(factors).cast());
            }
        }
    }
}
