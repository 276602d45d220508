//! [`GroupedMatmul`]: the options of a grouped product, and a method for each form.

use zellige::Result;
use zellige::prelude::*;

use super::depth::DepthProduct;
use super::finish::Finish;
use super::rows::RowProduct;
use crate::matmul::strategy::Problem;
use crate::{FoldedWeights, Precision, Strategy};

/// A grouped product with options. [`grouped_matmul`](crate::grouped_matmul),
/// [`grouped_matmul_along_k`](crate::grouped_matmul_along_k) and
/// [`masked_matmul`](crate::masked_matmul) are those without, and describe the three forms.
///
/// ```
/// use zellige::prelude::*;
/// use zellige_kernels::GroupedMatmul;
///
/// let device = Device::cpu();
/// let x = device.upload(&[1.0, 2.0, 3.0], [3, 1])?;
/// let w = device.upload(&[10.0, 100.0], [2, 1, 1])?;
/// let ends = device.upload(&[2, 3], [2])?;
///
/// let mut y = device.upload(&[0.5; 3], [3, 1])?;
/// GroupedMatmul::new().accumulate(true).run(&x, &w, &ends, &mut y)?;
/// assert_eq!(y.to_vec()?, [10.5, 20.5, 300.5]);
/// # Ok::<(), zellige::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is computed before `run`"]
pub struct GroupedMatmul<'a> {
    pub(super) precision: Precision,
    bias: Option<View<'a, AnyFormat, 2>>,
    pub(super) accumulates: bool,
    fast_accumulation: bool,
    pub(super) expected_rows: Option<usize>,
    pub(super) pinned: Pinned,
}

/// Choices that are taken from the library, in order to test or to time them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pinned {
    pub strategy: Option<Strategy>,
    pub tiling: Option<Tiling>,
    hints: Option<Hints>,
}

/// The choices for a main loop. None is tuned, as the best depends on a routing that changes.
#[derive(Arg, Clone, Copy)]
pub(super) struct Schedule {
    pub usual: Tiling,
    pub hints: Hints,
}

impl<'a> GroupedMatmul<'a> {
    /// The plain product, in [`Precision::Checked`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what a product of MX operands may give up for speed.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Adds row `g` of `bias`, `[G, N]`, to each row of group `g`, unless that group is empty.
    pub fn bias<T: Float>(self, bias: &'a Tensor<T, 2>) -> Self {
        Self { bias: Some(bias.as_any()), ..self }
    }

    /// Whether to add what `c` holds. The total is rounded once, and whatever would have become
    /// zero for want of a group is left as it is.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// As [`Matmul::fast_accumulation`](crate::Matmul::fast_accumulation).
    pub fn fast_accumulation(self, fast_accumulation: bool) -> Self {
        Self { fast_accumulation, ..self }
    }

    /// Tells how many rows a group usually has, which guides the choice of tiles and whether to
    /// fold. Any routing stays right. The guess is otherwise M / G, or a full slab.
    pub fn expected_rows(self, rows: usize) -> Self {
        Self { expected_rows: Some(rows), ..self }
    }

    /// Pins what happens to the operands that it applies to, whatever the precision.
    #[doc(hidden)]
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { pinned: Pinned { strategy: Some(strategy), ..self.pinned }, ..self }
    }

    /// Pins the tiling of the main loop.
    #[doc(hidden)]
    pub fn tiling(self, tiling: Tiling) -> Self {
        Self { pinned: Pinned { tiling: Some(tiling), ..self.pinned }, ..self }
    }

    /// Pins the hints of the main loop.
    #[doc(hidden)]
    pub fn hints(self, hints: Hints) -> Self {
        Self { pinned: Pinned { hints: Some(hints), ..self.pinned }, ..self }
    }

    /// Queues the product of `a`, `[M, K]`, whose rows `ends` cuts into groups, and `b`,
    /// `[G, N, K]`, into `c`, `[M, N]`.
    pub fn run<A: Format, B: Format, I: Integer, C: Float>(
        &self,
        a: &Tensor<A, 2>,
        b: &Tensor<B, 3>,
        ends: &Tensor<I, 1>,
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        self.run_under(&a.as_any(), None, &b.as_any(), &ends.as_any(), c)
    }

    /// [`Self::run`], where `a` may be bare e4m3 codes under 1x128 `padded_scales`, which are
    /// `[K / 128, rows]` with each group moved to start on a multiple of 128.
    pub(crate) fn run_under<C: Float>(
        &self,
        a: &Tensor<AnyFormat, 2>,
        padded_scales: Option<&Tensor<AnyFormat, 2>>,
        b: &Tensor<AnyFormat, 3>,
        offsets: &Tensor<AnyFormat, 1>,
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        RowProduct { options: self, a, b, kept: None, offsets, padded_scales }.run(c)
    }

    /// [`Self::run`], with weights that are folded already.
    pub fn run_folded<A: Format, B: Format, I: Integer, C: Float>(
        &self,
        a: &Tensor<A, 2>,
        b: &FoldedWeights<B, 3>,
        ends: &Tensor<I, 1>,
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        let (a, kept, offsets) = (&a.as_any(), b.folded.as_ref(), &ends.as_any());
        RowProduct {
            options: self,
            a,
            b: &b.weights().as_any(),
            kept,
            offsets,
            padded_scales: None,
        }
        .run(c)
    }

    /// Queues the product of the first `counts[g]` rows of each slab of `a`, `[G, S, K]`, and `b`,
    /// `[G, N, K]`, into those rows of `c`, `[G, S, N]`.
    pub fn run_masked<A: Format, B: Format, I: Integer, C: Float>(
        &self,
        a: &Tensor<A, 3>,
        b: &Tensor<B, 3>,
        counts: &Tensor<I, 1>,
        c: &mut Tensor<C, 3>,
    ) -> Result<()> {
        let (a, b, offsets) = (&a.as_any(), &b.as_any(), &counts.as_any());
        RowProduct { options: self, a, b, kept: None, offsets, padded_scales: None }.run(c)
    }

    /// [`Self::run_masked`], with weights that are folded already.
    pub fn run_masked_folded<A: Format, B: Format, I: Integer, C: Float>(
        &self,
        a: &Tensor<A, 3>,
        b: &FoldedWeights<B, 3>,
        counts: &Tensor<I, 1>,
        c: &mut Tensor<C, 3>,
    ) -> Result<()> {
        let (a, kept, offsets) = (&a.as_any(), b.folded.as_ref(), &counts.as_any());
        RowProduct {
            options: self,
            a,
            b: &b.weights().as_any(),
            kept,
            offsets,
            padded_scales: None,
        }
        .run(c)
    }

    /// Queues the products of `a`, `[M, K]`, and `b`, `[N, K]`, whose K `ends` cuts into groups,
    /// into `c`, `[G, M, N]`.
    pub fn run_along_k<A: Format, B: Format, I: Integer, C: Float>(
        &self,
        a: &Tensor<A, 2>,
        b: &Tensor<B, 2>,
        ends: &Tensor<I, 1>,
        c: &mut Tensor<C, 3>,
    ) -> Result<()> {
        self.run_along_k_scaled(a, b, [None; 2], ends, c)
    }

    /// [`Self::run_along_k`], where an operand may have one more scale for each group and row:
    /// `[G, M]` for `a`, and `[G, N]` for `b`. On bare fp8 codes, that is torch's rowwise scaling.
    pub fn run_along_k_scaled<A: Format, B: Format, I: Integer, C: Float>(
        &self,
        a: &Tensor<A, 2>,
        b: &Tensor<B, 2>,
        scales: [Option<&Tensor<f32, 2>>; 2],
        ends: &Tensor<I, 1>,
        c: &mut Tensor<C, 3>,
    ) -> Result<()> {
        let (a, b, offsets) = (&a.as_any(), &b.as_any(), &ends.as_any());
        DepthProduct { options: self, a, b, scales, offsets }.run(c)
    }

    pub(super) fn finish<const A: usize, const B: usize>(&self) -> Finish<'_, A, B> {
        Finish { bias: self.bias.clone(), accumulates: self.accumulates, ..Finish::default() }
    }

    pub(super) fn tiling_for(&self, problem: &Problem) -> Tiling {
        let chosen = problem.tiling_to_add(self.bias.is_some(), self.accumulates);
        self.pinned.tiling.unwrap_or(chosen)
    }

    pub(super) fn schedule(&self, usual: Tiling, hints: Hints) -> Schedule {
        let mut hints = self.pinned.hints.unwrap_or(hints);
        hints.fast_accumulation |= self.fast_accumulation;
        Schedule { usual, hints }
    }
}
