//! What the kernels of both forms do with a tile's sums.

use zellige::prelude::*;

use super::in_group;
use crate::matmul::launches::Epilogue;

/// What becomes of each sum on its way into `c`, for operands of ranks `A` and `B`.
#[derive(Arg, Clone, Default)]
pub(super) struct Finish<'a, const A: usize, const B: usize> {
    /// The tensor factors of operands that were widened without them.
    pub a_factor: Option<View<'a, f32, A>>,
    pub b_factor: Option<View<'a, f32, B>>,
    /// For each group, a scale for each row of `a` and for each row of `b`.
    pub scales: [Option<View<'a, f32, 2>>; 2],
    pub bias: Option<View<'a, AnyFormat, 2>>,
    pub accumulates: bool,
}

impl<const A: usize, const B: usize> Finish<'_, A, B> {
    #[traced]
    pub fn require_shapes(&self, groups: Index, [rows, columns]: [Index; 2]) {
        if let Some(bias) = &self.bias {
            require(bias.dim(0) == groups && bias.dim(1) == columns, "`bias` must be [G, N]");
        }
        let rules = [(rows, "`a` must be [G, M]"), (columns, "`b` must be [G, N]")];
        for (scales, (extent, rule)) in self.scales.iter().zip(rules) {
            if let Some(scales) = scales {
                let fits = scales.dim(0) == groups && scales.dim(1) == extent;
                require(fits, format!("the scales of {rule}"));
            }
        }
    }

    /// Unless it `has_terms`, the sum stays zero, whatever scales and bias its group has.
    pub fn store<C: Float>(
        &self,
        c: &mut Tensor<C, 2>,
        (group, has_terms): (Index, Val<bool>),
        at: [Index; 2],
        mut sum: Tile<f32, 2>,
    ) {
        // Out of bounds, everything reads as zero.
        let group = select(has_terms, group, -1);
        let a_factor = self.a_factor.as_ref().map(|factor| factor.get(in_group::<A>(group)));
        let b_factor = self.b_factor.as_ref().map(|factor| factor.get(in_group::<B>(group)));
        for factor in a_factor.into_iter().chain(b_factor) {
            sum *= select(has_terms, factor, 0.0);
        }
        for (axis, scales) in self.scales.iter().enumerate() {
            let (Some(scales), mut shape) = (scales, [1, 1]) else { continue };
            shape[axis] = sum.shape()[axis];
            sum *= scales.at(group).load([at[axis]], [shape[axis]]).reshape(shape);
        }
        let bias = self.bias.as_ref().map(|bias| bias.at(group));
        Epilogue { bias, accumulates: self.accumulates, ..Epilogue::default() }.store(c, at, sum);
    }
}
