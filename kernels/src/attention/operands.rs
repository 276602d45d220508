//! Q, K and V as the loop sees them, in bf16 or prepared.

use zellige::Target;
use zellige::prelude::*;

use super::rows::Rows;
use super::schedule::Step;
use super::sequences::BLOCK;
use super::survey::Statistic;

/// Weights in e4m3 are `2^8` times too large, or all under `2^-10` would vanish.
const E4M3_HEADROOM: f32 = 8.0;

#[derive(Arg)]
pub(super) enum Queries<'a> {
    Floats(View<'a, bf16, 4>),
    /// The fields of [`super::PreparedQueries`].
    Coded {
        codes: View<'a, AnyFormat, 4>,
        terms: View<'a, f32, 4>,
    },
}

/// The queries of one step.
#[derive(Clone, Copy)]
pub(super) struct QueryTile {
    pub codes: Tile<AnyFormat, 2>,
    /// One for each row.
    pub scales: Tile<f32, 2>,
    /// Each row's product with the mean that was taken from the keys.
    shifts: Option<Tile<f32, 2>>,
}

impl Queries<'_> {
    pub fn load(&self, rows: Rows, depth: usize) -> QueryTile {
        let Rows { sequence, head, stack, first, count } = rows;
        match self {
            Self::Floats(q) => {
                let scales = Tile::full([count, 1], 1.0);
                QueryTile { codes: rows.load(q, depth).erase(), scales, shifts: None }
            }
            Self::Coded { codes, terms } => {
                let codes = sequence.cut(codes, 2, stack).at(sequence.entry).at(head);
                let terms = sequence.cut(terms, 3, stack).at(sequence.entry).at(head).t();
                let [scales, shifts] = [0, 1].map(|term| terms.load((first, term), [count, 1]));
                let codes = codes.load((first, 0), [count, depth]);
                QueryTile { codes, scales, shifts: Some(shifts) }
            }
        }
    }
}

impl QueryTile {
    /// `scores`, with what smoothing the keys took from them. The softmax itself does not miss it.
    pub fn unsmoothed(self, scores: Tile<f32, 2>, scale: Val<f32>) -> Tile<f32, 2> {
        self.shifts.map_or(scores, |shifts| scores + shifts * scale)
    }
}

#[derive(Arg, Clone)]
#[expect(clippy::large_enum_variant, reason = "a call has one, on its stack")]
pub(super) enum Kv<'a> {
    Floats {
        k: View<'a, bf16, 4>,
        v: View<'a, bf16, 4>,
    },
    /// The fields of [`super::prepare::CodedKv`].
    Coded {
        keys: View<'a, AnyFormat, 4>,
        key_scales: View<'a, f32, 3>,
        values: View<'a, e4m3, 4>,
        order: KeyOrder,
        statistics: View<'a, f32, 4>,
    },
}

/// The keys of one head of one sequence.
pub(super) enum Keys<'a> {
    Floats(View<'a, bf16, 2>),
    Coded { codes: View<'a, AnyFormat, 2>, scales: View<'a, f32, 1>, first_block: Index },
}

/// The values of one head of one sequence.
#[expect(clippy::large_enum_variant, reason = "it lives only while a kernel is traced")]
pub(super) enum Values<'a> {
    Floats(View<'a, bf16, 2>),
    Coded {
        codes: View<'a, e4m3, 2>,
        statistics: View<'a, f32, 2>,
        order: KeyOrder,
        first_block: Index,
    },
}

impl Kv<'_> {
    /// One of its tensors, which tells its device.
    pub fn any_tensor(&self) -> View<'_, AnyFormat, 4> {
        match self {
            Self::Floats { k, .. } => k.as_any(),
            Self::Coded { keys, .. } => keys.view(),
        }
    }

    pub fn keys(&self, Step { keys: sequence, key_head, .. }: Step) -> Keys<'_> {
        match self {
            Self::Floats { k, .. } => Keys::Floats(sequence.head_of(k, key_head)),
            Self::Coded { keys, key_scales, .. } => Keys::Coded {
                codes: keys.at(sequence.entry).at(key_head),
                scales: key_scales.at(sequence.entry).at(key_head),
                first_block: sequence.first_block(),
            },
        }
    }

    pub fn values(&self, Step { keys: sequence, key_head, .. }: Step) -> Values<'_> {
        match self {
            Self::Floats { v, .. } => Values::Floats(sequence.head_of(v, key_head)),
            Self::Coded { values, order, statistics, .. } => Values::Coded {
                codes: values.at(sequence.entry).at(key_head),
                statistics: statistics.at(sequence.index).at(key_head),
                order: *order,
                first_block: sequence.first_block(),
            },
        }
    }
}

impl Keys<'_> {
    /// The scale of the tile that starts at `key`.
    pub fn scale(&self, key: Index) -> Val<f32> {
        match self {
            Self::Floats(_) => Val::new(1.0),
            Self::Coded { codes, .. } if codes.format().scaling.is_some() => Val::new(1.0),
            // As a tile it is fetched ahead with the keys, and its address takes no registers.
            Self::Coded { scales, first_block, .. } => {
                scales.load([*first_block + key / BLOCK], [1]).item()
            }
        }
    }

    pub fn load(&self, key: Index, shape: [usize; 2]) -> Tile<AnyFormat, 2> {
        match self {
            Self::Floats(k) => k.load((key, 0), shape).erase(),
            Self::Coded { codes, first_block, .. } => {
                require(BLOCK.is_multiple_of(shape[0]), "a tile of keys must lie under one scale");
                codes.load((*first_block * BLOCK + key, 0), shape)
            }
        }
    }
}

impl Values<'_> {
    /// The exponent of 2 that suits the greatest weight.
    pub fn headroom(&self) -> f32 {
        if matches!(self, Self::Floats(_)) { 0.0 } else { E4M3_HEADROOM }
    }

    /// The product of `weights` with the codes from `key` on, which have `depth` channels.
    pub fn weigh(&self, weights: Tile<f32, 2>, key: Index, depth: usize) -> Tile<f32, 2> {
        let keys = weights.shape()[1];
        match self {
            Self::Floats(v) => dot(weights.cast::<bf16>(), v.load((key, 0), [keys, depth])),
            Self::Coded { codes, order, first_block, .. } => {
                let at = [(*first_block + key / BLOCK) * depth, key % BLOCK];
                dot(order.arrange(weights).cast::<e4m3>(), codes.load(at, [depth, keys]).t())
            }
        }
    }

    /// Sums of codes as sums of values.
    pub fn unscaled(&self, sums: Tile<f32, 2>) -> Tile<f32, 2> {
        match self {
            Self::Floats(_) => sums,
            Self::Coded { statistics, .. } => {
                sums * Statistic::ValueScale.load(statistics, sums.shape()[1])
            }
        }
    }
}

/// The order in which the keys of V are stored. Any gives the same result.
///
/// A product leaves each of some `lanes` with `runs` runs of `run` scores, interleaved with the other
/// lanes'. The next product wants each lane's weights side by side. If V's keys are reordered to
/// match, no weight need leave its lane.
#[derive(Arg, Clone, Copy, Debug)]
pub(super) struct KeyOrder {
    runs: usize,
    lanes: usize,
    run: usize,
}

impl KeyOrder {
    /// The order that suits `target`.
    pub fn of(target: Target) -> Self {
        match target {
            // One multiplies in 16 bits, and the other leaves each lane the run that it needs.
            Target::Sm80 | Target::Gfx950 => Self { runs: 1, lanes: 1, run: 1 },
            // 0, 1, 8, 9, 2, 3, 10, 11 and so on, for each 16.
            _ => Self { runs: 2, lanes: 4, run: 2 },
        }
    }

    /// `tile`, with its columns in this order.
    pub fn arrange<T: Element>(self, tile: Tile<T, 2>) -> Tile<T, 2> {
        let (Self { runs, lanes, run }, [rows, keys]) = (self, tile.shape());
        if runs == 1 {
            return tile;
        }
        let digits = tile.reshape([rows, keys / (runs * lanes * run), runs, lanes, run]);
        digits.permute([0, 1, 3, 2, 4]).reshape([rows, keys])
    }
}
