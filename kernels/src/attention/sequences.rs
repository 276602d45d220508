//! The sequences of a batch: one for each index of the first axis, or many packed end to end.

use zellige::Result;
use zellige::prelude::*;

/// The keys under one scale. Prepared sequences start on a multiple of this, and are padded to one.
pub(super) const BLOCK: usize = 128;

/// No axis may be longer, so that a few positions add up in 32 bits.
pub(super) const LONGEST: usize = 1 << 29;

/// `count`, in a way that tells the compiler of its range, as `clamp` does not.
pub(super) fn bounded(count: Index) -> Index {
    count.max(0).min(LONGEST)
}

/// How the tokens of a tensor `[batch, tokens, ..]` form sequences.
#[derive(Arg, Clone)]
pub(super) enum Batch<'a> {
    Dense {
        entries: Index,
        tokens: Index,
    },
    /// Their ends, from [`settle`]. The first axis has extent 1.
    Packed(View<'a, i64, 1>),
}

/// One sequence of a [`Batch`].
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    /// Which of the batch it is.
    pub index: Index,
    /// Where it lies along the first axis.
    pub entry: Index,
    /// Its first token, if it is packed.
    start: Option<Index>,
    pub length: Index,
}

impl<'a> Batch<'a> {
    pub fn new([entries, tokens]: [usize; 2], ends: Option<&'a Tensor<i64, 1>>) -> Self {
        let dense = Self::Dense { entries: entries.into(), tokens: tokens.into() };
        ends.map_or(dense, |ends| Self::Packed(ends.view()))
    }

    /// Past the last packed sequence, all are empty.
    pub fn sequence(&self, index: Index) -> Sequence {
        match self {
            &Self::Dense { tokens, .. } => {
                Sequence { index, entry: index, start: None, length: bounded(tokens) }
            }
            Self::Packed(ends) => {
                let [start, end] = [index - 1, index].map(|at| bounded(ends.get([at])));
                let length = (end - start).max(0);
                Sequence { index, entry: Index::new(0), start: Some(start), length }
            }
        }
    }

    /// The grid over sequences, `heads` and `tiles(length)`, whose steps may write to `outputs`.
    #[traced]
    pub fn for_each_tile<S: Carry>(
        &self,
        outputs: &mut S,
        heads: Index,
        tiles: impl Fn(Index) -> Index,
        body: impl Fn(&mut S, Sequence, [Index; 2]),
    ) {
        match self {
            &Self::Dense { entries, tokens } => {
                let extents = [bounded(entries), heads, tiles(bounded(tokens))];
                for [index, head, tile] in grid(extents, [1; 3]) {
                    body(outputs, self.sequence(index), [head, tile]);
                }
            }
            Self::Packed(ends) => {
                for [index] in grid(ends.dims(), [1]) {
                    let sequence = self.sequence(index);
                    for at in grid([heads, tiles(sequence.length)], [1; 2]) {
                        body(outputs, sequence, at);
                    }
                }
            }
        }
    }
}

impl Sequence {
    /// Its part of `axis`, along which each token has `stack` rows.
    pub fn cut<'t, F: Format, const R: usize>(
        self,
        tensor: &'t Tensor<F, R>,
        axis: usize,
        stack: usize,
    ) -> View<'t, F, R> {
        match self.start {
            Some(start) => tensor.slice(axis, start * stack..(start + self.length) * stack),
            None => tensor.view(),
        }
    }

    /// [`Self::cut`], to write.
    pub fn cut_mut<'t, F: Format, const R: usize>(
        self,
        tensor: &'t mut Tensor<F, R>,
        axis: usize,
        stack: usize,
    ) -> ViewMut<'t, F, R> {
        match self.start {
            Some(start) => tensor.slice_mut(axis, start * stack..(start + self.length) * stack),
            None => tensor.view_mut(),
        }
    }

    /// Its tokens by their channels in one `head` of `x`, `[batch, tokens, heads, size]`.
    pub fn head_of<F: Format>(self, x: &Tensor<F, 4>, head: Index) -> View<'_, F, 2> {
        self.cut(x, 1, 1).at(self.entry).permute([1, 0, 2]).at(head)
    }

    /// The block in which its prepared keys start. Each sequence before it has a block to spare for
    /// its padding, so no lengths need adding up.
    pub fn first_block(self) -> Index {
        self.start.map_or(Index::new(0), |start| start / BLOCK + self.index)
    }
}

/// The blocks that hold any `packed` sequences of this many `tokens` in all.
pub(super) fn blocks(tokens: usize, packed: Option<usize>) -> usize {
    packed.map_or(tokens.div_ceil(BLOCK), |sequences| tokens / BLOCK + sequences)
}

/// The caller's `ends`, in order and within `tokens`: each becomes the greatest up to its own. With
/// `adds_rest`, the tokens after the last form one more sequence.
pub(super) fn settle(
    ends: &Tensor<AnyFormat, 1>,
    tokens: usize,
    adds_rest: bool,
) -> Result<Tensor<i64, 1>> {
    let mut settled = ends.device()?.workspace([ends.size(0) + usize::from(adds_rest)])?;
    settle_sequences(ends, tokens.into(), &mut settled)?;
    Ok(settled)
}

#[kernel]
fn settle_sequences(ends: &Tensor<AnyFormat, 1>, tokens: Index, settled: &mut Tensor<i64, 1>) {
    const CHUNK: usize = 256;
    let mut floor = Tile::zeros([1]);
    for first in (0..settled.dim(0)).step_by(CHUNK) {
        let given = ends.load([first], [CHUNK]).cast::<i64>().min(tokens);
        let chunk = select(first + iota([CHUNK], 0) < ends.dim(0), given, tokens);
        let chunk = chunk.cummax(0).max(floor);
        settled.store([first], chunk);
        floor = chunk.max_over(0);
    }
}
