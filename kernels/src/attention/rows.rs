//! The rows of a tile of scores: which queries they are, and of which heads.
//!
//! A few queries would leave most of a tile empty. So the heads that share their keys are then
//! *stacked*: each query has a row for each of them, and they read the keys together.

use zellige::prelude::*;

use super::sequences::Sequence;

/// The rows that a grid step takes.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub sequence: Sequence,
    /// Which stack of heads.
    pub head: Index,
    /// The heads in a stack.
    pub stack: usize,
    pub first: Index,
    pub count: usize,
}

impl Rows {
    /// The queries of the first row and of the last that lies in the sequence.
    pub fn first_and_last(self) -> [Index; 2] {
        let last = (self.first + (self.count - 1)) / self.stack;
        [self.first / self.stack, last.min(self.sequence.length - 1)]
    }

    /// How far each row's query is from the first row's, as a column.
    pub fn offsets(self) -> Tile<i32, 2> {
        let rows = iota([self.count, 1], 0).cast::<i32>();
        match self.stack {
            1 => rows,
            stack => (rows + (self.first % stack).cast::<i32>()) / stack as i32,
        }
    }

    /// The query of each row, as a column.
    pub fn queries(self) -> Tile<i64, 2> {
        self.first / self.stack + self.offsets().cast::<i64>()
    }

    /// The head of each row, as a column.
    pub fn heads(self) -> Tile<i64, 2> {
        match self.stack {
            1 => self.head.broadcast([self.count, 1]),
            stack => self.head * stack + (self.first + iota([self.count, 1], 0)) % stack,
        }
    }

    /// These rows of `x`, `[batch, tokens, heads, size]`, with `depth` channels.
    pub fn load(self, x: &Tensor<bf16, 4>, depth: usize) -> Tile<bf16, 2> {
        if self.stack == 1 {
            return self.sequence.head_of(x, self.head).load((self.first, 0), [self.count, depth]);
        }
        let at = (self.sequence.entry, self.queries(), self.heads(), iota([1, depth], 1));
        self.sequence.cut(x, 1, 1).gather(at)
    }

    /// Writes these rows of `x`, `[tokens, heads, size]`.
    pub fn store<T: Float>(self, x: &mut Tensor<T, 3>, tile: Tile<T, 2>) {
        let mut x = self.sequence.cut_mut(x, 0, 1);
        match self.stack {
            1 => x.permute_mut([1, 0, 2]).at_mut(self.head).store((self.first, 0), tile),
            _ => x.scatter([self.queries(), self.heads(), iota([1, tile.shape()[1]], 1)], tile),
        }
    }
}

/// Where a tile of scores lies. Queries and keys count from the start of their sequence.
///
/// A tile may reach past the last query or key. What is computed there is dropped.
#[derive(Clone, Copy)]
pub struct ScorePlace {
    pub(super) rows: Rows,
    /// The own key of the first row's query.
    pub(super) own: Val<i32>,
    pub(super) first_key: Index,
    pub(super) columns: usize,
}

impl ScorePlace {
    /// Which sequence of the batch, packed or not.
    pub fn sequence(&self) -> Index {
        self.rows.sequence.index
    }

    /// The head of `q` for each row, as a column.
    pub fn heads(&self) -> Tile<i64, 2> {
        self.rows.heads()
    }

    /// The query of each row, as a column.
    pub fn queries(&self) -> Tile<i64, 2> {
        self.rows.queries()
    }

    /// The key of each column, as a row.
    pub fn keys(&self) -> Tile<i64, 2> {
        self.first_key + iota([1, self.columns], 1)
    }

    /// How far each key lies after its query's own: 0 for the last key that a causal mask leaves,
    /// and negative before it.
    pub fn distances(&self) -> Tile<f32, 2> {
        let first_column = self.first_key.cast::<i32>() - self.own - self.rows.offsets();
        let count = |shape, axis| iota(shape, axis).cast::<i32>().cast::<f32>();
        // In each run a thread has the same few columns. So it holds those, and adds constants.
        let run = 1 << self.columns.trailing_zeros().min(3);
        let first_run =
            first_column.cast::<f32>().reshape([self.rows.count, 1, 1]) + count([1, 1, run], 2);
        let runs = count([1, self.columns / run, 1], 1) * run as f32;
        (first_run + runs).reshape([self.rows.count, self.columns])
    }
}
