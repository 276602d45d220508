//! [`Matmul`]: the options of a product, and the launches that carry it out.

use zellige::Result;
use zellige::prelude::*;

use super::fold::{Folded, mark_failures};
use super::launches::{self, Epilogue, Schedule};
use super::share_a_device;
use super::spoiled::{Marks, Spoiled};
use super::strategy::{Problem, Strategy, has_native_mx, is_mx};
use super::widen::Widened;

type Operand = Tensor<AnyFormat, 2>;

/// What a product of MX operands may give up for speed, on a GPU that has no MX instructions.
///
/// There, *folding* the scales into fp8 codes doubles the speed. It rounds the elements that lie far
/// below the largest of their row in `b`, or of their 128 neighbours in `a`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Folds where no element moves by more than 2^-8 of the largest in its own block. The output
    /// tiles that touch any other row are computed exactly. The device decides which they are.
    #[default]
    Checked,
    /// Never folds.
    Exact,
    /// Folds without the check.
    Fast,
}

/// A matrix product with options. [`matmul`](crate::matmul) is the one without.
///
/// ```
/// use zellige::prelude::*;
/// use zellige_kernels::{Matmul, Precision, quantize};
///
/// let device = Device::cpu();
/// let x = device.upload(&[bf16::from_f32(0.5); 64], [1, 64])?;
/// let mut w: Tensor<Mxfp4, 2> = device.zeros([2, 64])?;
/// quantize(&device.upload(&[3.0; 2 * 64], [2, 64])?, &mut w)?;
/// let bias = device.upload(&[1.0, 2.0], [2])?;
///
/// let mut y = device.upload(&[100.0, 200.0], [1, 2])?;
/// Matmul::new().precision(Precision::Exact).bias(&bias).accumulate(true).run(&x, &w, &mut y)?;
/// assert_eq!(y.to_vec()?, [197.0, 298.0]);
/// # Ok::<(), zellige::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is computed before `run`"]
pub struct Matmul<'a> {
    precision: Precision,
    bias: Option<View<'a, AnyFormat, 1>>,
    accumulates: bool,
    fast_accumulation: bool,
    pinned: Pinned,
}

/// Choices that are taken from the library, in order to test or to time them.
#[derive(Clone, Copy, Debug, Default)]
struct Pinned {
    strategy: Option<Strategy>,
    tiling: Option<Tiling>,
    hints: Option<Hints>,
    splits: Option<usize>,
}

/// The right operand of many products, kept with its folded form so that none of them folds it.
///
/// That takes one more byte for each value. Weights that are not MX are only held, and so are all
/// on a GPU with MX instructions.
#[derive(Debug)]
pub struct FoldedWeights<F: Format, const R: usize = 2> {
    weights: Tensor<F, R>,
    pub(crate) folded: Option<Folded<Fp8Row, R>>,
}

impl<F: Format, const R: usize> FoldedWeights<F, R> {
    /// Folds `weights`: `[N, K]` for [`Matmul::run_folded`], or `[G, N, K]` for a
    /// [`GroupedMatmul`](crate::GroupedMatmul).
    pub fn new(weights: Tensor<F, R>) -> Result<Self> {
        let fold = || Folded::right_to_keep(&weights.as_any());
        let folds = is_mx(weights.format()) && !has_native_mx(&weights.device()?);
        Ok(Self { folded: folds.then(fold).transpose()?, weights })
    }

    /// The weights as they were given, which skinny and exact products read.
    pub fn weights(&self) -> &Tensor<F, R> {
        &self.weights
    }
}

impl<'a> Matmul<'a> {
    /// `c = a · bᵀ`, in [`Precision::Checked`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what a product of MX operands may give up for speed.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Adds `bias`, `[N]`, to each row of the product.
    pub fn bias<T: Float>(self, bias: &'a Tensor<T, 1>) -> Self {
        Self { bias: Some(bias.as_any()), ..self }
    }

    /// Whether to add what `c` holds. The total is rounded once.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// Whether a sum of fp8 products with no scales along K may stay in the tensor cores, which on
    /// Hopper keep about 14 bits of it.
    pub fn fast_accumulation(self, fast_accumulation: bool) -> Self {
        Self { fast_accumulation, ..self }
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

    /// Pins the number of parts of K. A checked fold always has one.
    #[doc(hidden)]
    pub fn splits(self, splits: usize) -> Self {
        Self { pinned: Pinned { splits: Some(splits), ..self.pinned }, ..self }
    }

    /// Queues the product of `a`, `[M, K]`, and the transpose of `b`, `[N, K]`, into `c`, `[M, N]`.
    pub fn run<A: Format, B: Format, C: Float>(
        &self,
        a: &Tensor<A, 2>,
        b: &Tensor<B, 2>,
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        self.dispatch(&a.as_any(), &b.as_any(), None, c)
    }

    /// [`Self::run`], with weights that are folded already.
    pub fn run_folded<A: Format, B: Format, C: Float>(
        &self,
        a: &Tensor<A, 2>,
        b: &FoldedWeights<B>,
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        self.dispatch(&a.as_any(), &b.weights.as_any(), b.folded.as_ref(), c)
    }

    fn dispatch<C: Float>(
        &self,
        a: &Operand,
        b: &Operand,
        kept: Option<&Folded<Fp8Row>>,
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        let (problem, epilogue) = (Problem::of(a, b), self.epilogue());
        if !is_work(a, b, c) {
            // The kernel's errors name the caller's arguments, where later ones name workspaces.
            return self.main_loop(a, b, c, &epilogue, None, self.schedule(&problem));
        }
        match self.pinned.strategy.unwrap_or(problem.strategy(self.precision, kept.is_some())) {
            Strategy::Direct => self.multiply(a, b, c, &epilogue),
            Strategy::Widen => {
                let (a, b) = (Widened::new(a)?, Widened::new(b)?);
                let epilogue = Epilogue { factors: [a.factor(), b.factor()], ..epilogue };
                self.multiply(&a.values(), &b.values(), c, &epilogue)
            }
            Strategy::Fold => {
                let left = is_mx(a.format()).then(|| Folded::left(a)).transpose()?;
                let needs_folding = kept.is_none() && is_mx(b.format());
                let right = needs_folding.then(|| Folded::right(b)).transpose()?;
                self.multiply_folded((a, left.as_ref()), (b, kept.or(right.as_ref())), c)
            }
        }
    }

    fn epilogue(&self) -> Epilogue<'_> {
        Epilogue { bias: self.bias.clone(), accumulates: self.accumulates, ..Epilogue::default() }
    }

    fn schedule(&self, problem: &Problem) -> Schedule {
        let chosen = problem.tiling_to_add(self.bias.is_some(), self.accumulates);
        let t = self.pinned.tiling.unwrap_or(chosen);
        let mut hints = self.pinned.hints.unwrap_or(problem.hints(t));
        hints.fast_accumulation |= self.fast_accumulation;
        let is_pinned = self.pinned.tiling.is_some() || self.pinned.hints.is_some();
        Schedule { usual: t, hints, has_rivals: problem.is_worth_tuning() && !is_pinned }
    }

    fn main_loop<C: Float>(
        &self,
        a: &Operand,
        b: &Operand,
        c: &mut Tensor<C, 2>,
        epilogue: &Epilogue<'_>,
        except: Option<Spoiled<'_>>,
        mut schedule: Schedule,
    ) -> Result<()> {
        // The tiles that are left out are those of the usual tiling.
        schedule.has_rivals &= except.is_none();
        match self.pinned.tiling {
            Some(t) => launches::matmul_pinned(a, b, c, epilogue, except, schedule, t),
            None if schedule.has_rivals => launches::matmul(a, b, c, epilogue, except, schedule),
            None => Tuning::Off.during(|| launches::matmul(a, b, c, epilogue, except, schedule)),
        }
    }

    /// Multiplies the operands as they are.
    fn multiply<C: Float>(
        &self,
        a: &Operand,
        b: &Operand,
        c: &mut Tensor<C, 2>,
        epilogue: &Epilogue<'_>,
    ) -> Result<()> {
        let problem = Problem::of(a, b);
        let schedule = self.schedule(&problem);
        let splits = self.pinned.splits.unwrap_or_else(|| problem.splits(schedule.usual));
        if splits <= 1 {
            return self.main_loop(a, b, c, epilogue, None, schedule);
        }
        let mut parts = c.device()?.workspace([splits, c.size(0), c.size(1)])?;
        match self.pinned.tiling {
            Some(t) => launches::matmul_parts_pinned(a, b, &mut parts, schedule, t)?,
            None => Tuning::Off.during(|| launches::matmul_parts(a, b, &mut parts, schedule))?,
        }
        launches::add_parts(&parts, c, epilogue)
    }

    /// Multiplies the folded forms of the operands that have one, and then checks them if asked.
    fn multiply_folded<C: Float>(
        &self,
        (a, left): (&Operand, Option<&Folded<Fp8<1, 128>>>),
        (b, right): (&Operand, Option<&Folded<Fp8Row>>),
        c: &mut Tensor<C, 2>,
    ) -> Result<()> {
        let folded_a = left.map_or_else(|| a.view(), |left| left.values.as_any());
        let folded_b = right.map_or_else(|| b.view(), |right| right.values.as_any());
        let epilogue = self.epilogue();
        if self.precision == Precision::Fast {
            return self.multiply(&folded_a, &folded_b, c, &epilogue);
        }

        let schedule @ Schedule { usual: t, .. } =
            self.schedule(&Problem::of(&folded_a, &folded_b));
        let tiles = |axis: usize, side: usize| [1, c.size(axis).div_ceil(side.max(1))];
        let mut marks = Marks::workspace(&c.device()?, tiles(0, t.m), tiles(1, t.n))?;
        let failures = [left.map(|it| it.failures.view()), right.map(|it| it.failures.view())];
        let Marks { rows, columns, reach } = &mut marks;
        mark_failures(failures, [t.m, t.n], rows, columns, reach)?;
        let spoiled = marks.spoiled(t);
        // Unless `c` is read, the exact tiles can simply overwrite the spoiled ones.
        let except = self.accumulates.then(|| spoiled.clone());
        self.main_loop(&folded_a, &folded_b, c, &epilogue, except, schedule)?;
        launches::matmul_spoiled(a, b, c, &epilogue, spoiled, Problem::of(a, b).tiling_within(t))
    }
}

/// Whether the arguments make a product, and one that has something to sum.
fn is_work<C: Float>(a: &Operand, b: &Operand, c: &Tensor<C, 2>) -> bool {
    let ([m, k], [n, b_k]) = (a.shape(), b.shape());
    let (agrees, has_terms) = (k == b_k && c.shape() == [m, n], ![m, n, k].contains(&0));
    agrees && has_terms && share_a_device([a.device(), b.device(), c.device()])
}
