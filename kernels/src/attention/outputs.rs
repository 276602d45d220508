//! Where a step's results go, and how those for parts of the keys are combined.

use zellige::Result;
use zellige::prelude::*;

use super::schedule::{MAX_PARTS, Step};

#[derive(Arg, Carry)]
pub(super) enum Outputs<'a> {
    Whole {
        out: ViewMut<'a, bf16, 4>,
        lse: Option<ViewMut<'a, f32, 3>>,
    },
    /// The fields of [`Parts`].
    Parts {
        out: ViewMut<'a, f32, 4>,
        lse: ViewMut<'a, f32, 3>,
    },
}

impl Outputs<'_> {
    pub fn store(&mut self, step: Step, values: Tile<f32, 2>, log_sums: Tile<f32, 2>) {
        let (rows, sequence) = (step.rows, step.rows.sequence);
        let entry = step.part.map_or(sequence.entry, |[part, parts]| sequence.entry * parts + part);
        let lse = match self {
            Self::Whole { out, lse } => {
                rows.store(&mut out.at_mut(entry), values.cast());
                lse.as_mut()
            }
            Self::Parts { out, lse } => {
                rows.store(&mut out.at_mut(entry), values);
                Some(lse)
            }
        };
        if let Some(lse) = lse {
            sequence.cut_mut(lse, 2, 1).scatter((entry, rows.heads(), rows.queries()), log_sums);
        }
    }
}

/// Attention to each part of the keys alone. The parts of an entry follow each other on axis 0.
pub(super) struct Parts {
    count: usize,
    out: Tensor<f32, 4>,
    lse: Tensor<f32, 3>,
}

impl Parts {
    pub fn new(device: &Device, shape: [usize; 4], count: usize) -> Result<Self> {
        let [entries, tokens, heads, size] = shape;
        let out = device.workspace([entries * count, tokens, heads, size])?;
        Ok(Self { count, out, lse: device.workspace([entries * count, heads, tokens])? })
    }

    pub fn outputs(&mut self) -> Outputs<'_> {
        Outputs::Parts { out: self.out.view_mut(), lse: self.lse.view_mut() }
    }

    pub fn combine(
        &self,
        depth: usize,
        out: &mut Tensor<bf16, 4>,
        lse: Option<&mut Tensor<f32, 3>>,
    ) -> Result<()> {
        let mut lse = lse.map(Tensor::view_mut);
        combine_parts(&self.out, &self.lse, self.count.into(), depth, out, &mut lse)
    }
}

/// Weighs each part by its share of the softmax's sum.
#[kernel]
fn combine_parts(
    part_outs: &Tensor<f32, 4>,
    part_lses: &Tensor<f32, 3>,
    parts: Index,
    depth: usize,
    out: &mut Tensor<bf16, 4>,
    lse: &mut Option<ViewMut<f32, 3>>,
) {
    const CHUNK: usize = 8;
    for [entry, token, head] in grid([out.dim(0), out.dim(1), out.dim(2)], [1; 3]) {
        let span = entry * parts..(entry + 1) * parts;
        let outs = part_outs.slice(0, span.clone()).permute([1, 2, 0, 3]).at(token).at(head);
        let lses = part_lses.slice(0, span).permute([1, 0, 2]).at(head);
        let log_sums =
            |first: Index, count| lses.load_or([first, token], [count, 1], -f32::INFINITY);

        let all = log_sums(Index::new(0), MAX_PARTS);
        let top = all.max_over(0).item().max(f32::MIN);
        let sum = (all - top).exp().sum_over(0).item();
        let mut sums = Tile::zeros([CHUNK, depth]);
        for first in (0..parts).step_by(CHUNK) {
            sums += (log_sums(first, CHUNK) - top).exp() * outs.load((first, 0), [CHUNK, depth]);
        }
        let mean = sums.sum_over(0) * select(sum == 0.0, 0.0, sum.recip());
        out.at_mut(entry).at_mut(token).store((head, 0), mean.cast());
        if let Some(lse) = lse {
            lse.set([entry, head, token], top + sum.ln());
        }
    }
}
