//! Which keys a query sees. The last query's own key is the last key, and the others follow suit.
//!
//! What the loop reads of this has 32 bits, since registers are scarce there.

use std::ops::Range;

use zellige::prelude::*;

use super::rows::{Rows, ScorePlace};
use super::schedule::Step;

/// How many keys a query sees before and after its own, if not all. A causal mask has 0 after.
#[derive(Arg, Clone, Copy)]
pub(super) struct Mask {
    pub before: Option<Val<i32>>,
    pub after: Option<Val<i32>>,
}

/// What the rows of one step see.
#[derive(Clone, Copy)]
pub(super) struct Sight {
    rows: Rows,
    keys: Val<i32>,
    /// The own key of the first row's query.
    own: Val<i32>,
    /// How many queries after that one the last row's is.
    height: Val<i32>,
    /// The first key of the first row, which may be negative.
    start: Option<Val<i32>>,
    /// The key after its last, which may lie past the keys.
    end: Option<Val<i32>>,
}

impl Mask {
    pub fn sight(self, Step { rows, keys, .. }: Step) -> Sight {
        let [first, last] = rows.first_and_last();
        let own = (first + keys.length - rows.sequence.length).cast::<i32>();
        Sight {
            rows,
            keys: keys.length.cast(),
            own,
            height: (last - first).cast(),
            start: self.before.map(|before| own - before),
            end: self.after.map(|after| own + after + 1),
        }
    }
}

impl Sight {
    /// The keys that any row sees.
    pub fn keys(self) -> Range<Index> {
        let start = self.start.unwrap_or(Val::new(0));
        let end = self.end.map_or(self.keys, |end| (end + self.height).min(self.keys));
        start.max(0).cast()..end.max(0).cast()
    }

    /// Whether any row misses any of the `n` keys from `key` on.
    #[traced]
    pub fn cuts(self, key: Index, n: usize) -> Val<bool> {
        let key = key.cast::<i32>();
        let cuts_end = key > self.end.map_or(self.keys, |end| end.min(self.keys)) - n as i32;
        self.start.map_or(cuts_end, |start| cuts_end | (key < start + self.height))
    }

    /// Which of the `n` keys from `key` on each row sees.
    #[traced]
    pub fn sees(self, key: Index, n: usize) -> Tile<bool, 2> {
        let (key, columns) = (key.cast::<i32>(), iota([1, n], 1).cast::<i32>());
        let of_each_row = |edge: Val<i32>| self.rows.offsets() + (edge - key);
        // With edges that cannot be negative, the compiler holds no column's index in a register.
        let is_early_enough = match self.end {
            Some(end) => columns < of_each_row(end).min(self.keys - key).max(0),
            None => columns < (self.keys - key).max(0),
        };
        let is_late_enough = self.start.map(|start| columns >= of_each_row(start).max(0));
        is_late_enough.map_or(is_early_enough, |it| it & is_early_enough)
    }

    pub fn place(self, first_key: Index, columns: usize) -> ScorePlace {
        ScorePlace { rows: self.rows, own: self.own, first_key, columns }
    }
}
