//! What `for` means in a kernel: a run-time loop over a range, a parallel one over a [`grid`], and
//! a JIT-time one over any other iterator.

use std::array;

use super::carry::{self, State};
use super::{Coordinates, Index, IntoIndex};
use crate::trace::{self, record};

/// What the head of a `for` may be, given the state `S` that its body mentions.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot loop over `{Self}`",
    note = "write `a..b` or `(a..b).step_by(n)` in the head of the `for`, or use `grid` or `unroll`"
)]
pub trait Loop<S> {
    type Item;

    #[track_caller]
    fn run(self, names: &[&str], state: S, body: &dyn Fn(Self::Item, S) -> S) -> S;
}

/// `for item in head { body }`. The body is `Fn + Sync`, so it can change nothing but `state`.
#[track_caller]
pub fn for_each<H: Loop<S>, S>(
    head: H,
    names: &[&str],
    state: S,
    body: impl Fn(H::Item, S) -> ((), S) + Sync,
) -> S {
    head.run(names, state, &|item, state| body(item, state).1)
}

impl<I: IntoIterator, S> Loop<S> for I {
    type Item = I::Item;

    fn run(self, _: &[&str], state: S, body: &dyn Fn(I::Item, S) -> S) -> S {
        unroll(self).fold(state, |state, item| body(item, state))
    }
}

/// Runs a `for` at JIT time: its body is recorded once for each item, which is a plain value.
///
/// Without this, a range in the head of a `for` is a run-time loop even if its bounds are plain.
pub fn unroll<I: IntoIterator>(items: I) -> impl Iterator<Item = I::Item> {
    // A kernel that is too long fails, and that must end the loop.
    items.into_iter().take_while(|_| !trace::has_failed())
}

/// The head of a `for` whose body has an early exit.
#[diagnostic::on_unimplemented(
    message = "a run-time loop cannot be left by `break`, `continue`, `return` or `?`",
    label = "the body of this loop has such an exit",
    note = "only `if condition {{ continue; }}`, directly in the body, works at run time",
    note = "to loop at JIT time, write `unroll(a..b)`"
)]
pub trait JitTimeIterator: IntoIterator {}

#[diagnostic::do_not_recommend]
impl<I: IntoIterator> JitTimeIterator for I {}

/// The items of a `for` that has an early exit.
pub fn jit_time_iterator<I: JitTimeIterator>(items: I) -> impl Iterator<Item = I::Item> {
    unroll(items)
}

/// A range in the head of a `for`.
pub struct Range {
    start: Index,
    end: Index,
    step: usize,
}

/// `start..end` in the head of a `for`.
pub fn range(start: impl IntoIndex, end: impl IntoIndex) -> Range {
    Range { start: start.into_index(), end: end.into_index(), step: 1 }
}

/// `start..=last` in the head of a `for`.
#[track_caller]
pub fn range_inclusive(start: impl IntoIndex, last: impl IntoIndex) -> Range {
    range(start, last.into_index() + 1)
}

impl Range {
    pub fn step_by(self, step: usize) -> Self {
        Self { step, ..self }
    }
}

impl<S: State> Loop<S> for Range {
    type Item = Index;

    fn run(self, names: &[&str], mut state: S, body: &dyn Fn(Index, S) -> S) -> S {
        let bounds = [self.start.handle, self.end.handle];
        let initial = carry::read_all(names, &mut state);
        let Some(open) = record(|trace| trace.open_for(bounds, self.step, &initial)) else {
            return state;
        };
        carry::write(state.variables(), &open.params[1..]);
        let before = carry::read_all(names, &mut state);
        let mut state = body(Index::from_handle(open.params[0]), state);
        let after = carry::read_all(names, &mut state);
        let results = record(|trace| {
            trace.check_alike(&before, &after)?;
            trace.close_loop(open, &after)
        });
        let results = carry::settle(results, [&before, &after], &initial);
        carry::write(state.variables(), &results);
        state
    }
}

/// The head of a parallel loop: see [`grid`].
#[must_use = "a grid does nothing until a `for` loops over it"]
pub struct Grid<const N: usize> {
    extents: [Index; N],
    steps: [usize; N],
}

/// The parallel loop: `for [i, j] in grid([m, n], [64, 32])` visits each `i` in `0, 64, ..` below
/// `m` with each `j` in `0, 32, ..` below `n`.
///
/// Its steps run in any order, so no variable may change across it, and two steps must not touch
/// an element that either writes. Grids nest, and their extents may be loaded from tensors. Nothing
/// orders a grid against the rest of its kernel.
pub fn grid<const N: usize>(extents: impl Coordinates<N>, steps: [usize; N]) -> Grid<N> {
    Grid { extents: extents.into_indices(), steps }
}

impl<S: State, const N: usize> Loop<S> for Grid<N> {
    type Item = [Index; N];

    fn run(self, names: &[&str], mut state: S, body: &dyn Fn([Index; N], S) -> S) -> S {
        let extents = self.extents.map(Index::handle);
        let Some(open) = record(|trace| trace.open_grid(&extents, &self.steps)) else {
            return state;
        };
        let before = carry::read_all(names, &mut state);
        let mut state = body(array::from_fn(|axis| Index::from_handle(open.params[axis])), state);
        let after = carry::read_all(names, &mut state);
        record(|trace| match before.iter().zip(&after).find(|(before, after)| before != after) {
            Some((changed, _)) => Err(format!(
                "{} changes across a `grid`, whose steps run in parallel; declare it inside the \
                 grid, or use a sequential `for`",
                changed.name
            )),
            None => trace.close_loop(open, &[]),
        });
        state
    }
}
