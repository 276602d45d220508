//! Which keys a query sees. The last query's own key is the last key, and the others follow suit.

use std::ops::Range;

use zellige::prelude::*;

use super::rows::{Rows, ScorePlace};
use super::schedule::Step;
use super::sequences::bounded;

/// How many keys a query sees before and after its own, if not all. A causal mask has 0 after.
#[derive(Arg, Clone, Copy)]
pub(super) struct Mask {
    pub before: Option<Index>,
    pub after: Option<Index>,
}

/// What the rows of one step see.
#[derive(Clone, Copy)]
pub(super) struct Sight {
    rows: Rows,
    keys: Index,
    /// Added to a query, its first key.
    start: Option<Index>,
    /// Added to a query, the key after its last.
    end: Option<Index>,
}

impl Mask {
    pub fn sight(self, step: Step) -> Sight {
        let (rows, keys) = (step.rows, step.keys.length);
        let surplus = keys - rows.sequence.length;
        let start = self.before.map(|before| surplus - bounded(before));
        Sight { rows, keys, start, end: self.after.map(|after| surplus + bounded(after) + 1) }
    }
}

impl Sight {
    /// The keys that any row sees.
    pub fn keys(self) -> Range<Index> {
        let [first, last] = self.rows.first_and_last();
        let start = self.start.map_or(Index::new(0), |start| (first + start).max(0));
        start..self.end.map_or(self.keys, |end| (last + end).max(0).min(self.keys))
    }

    /// Whether any row misses any of the `n` keys from `key` on.
    #[traced]
    pub fn cuts(self, key: Index, n: usize) -> Val<bool> {
        let [first, last] = self.rows.first_and_last();
        let cuts_end = key + n > self.end.map_or(self.keys, |end| (first + end).min(self.keys));
        self.start.map_or(cuts_end, |start| cuts_end | (key < last + start))
    }

    /// Which of the `n` keys from `key` on each row sees.
    #[traced]
    pub fn sees(self, key: Index, n: usize) -> Tile<bool, 2> {
        // Each row's bounds are brought into the tile, so that the columns compare in 32 bits.
        let column = |offset: Index| (self.rows.queries() + (offset - key)).max(0).min(n);
        let (columns, width) = (iota([1, n], 1), (self.keys - key).max(0).min(n));
        let is_early_enough = match self.end {
            Some(end) => columns < column(end).min(width),
            None => columns < width,
        };
        self.start.map_or(is_early_enough, |start| is_early_enough & (columns >= column(start)))
    }

    pub fn place(self, first_key: Index, columns: usize) -> ScorePlace {
        let surplus = self.keys - self.rows.sequence.length;
        ScorePlace { rows: self.rows, surplus, first_key, columns }
    }
}
