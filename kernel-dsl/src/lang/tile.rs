//! Tiles: how they are made, reshaped, reduced and multiplied.

use std::marker::PhantomData;
use std::{array, fmt};

use super::Val;
use super::part::{NotSend, Part};
use crate::ir::{BinaryOp, Dot, Op, Type};
use crate::number::{DType, Element, Format, FormatInfo, Number, Scaled};
use crate::trace::{self, Handle, record_value};

/// A small array of `R` axes in the format `F`, held by one grid step. Its shape is known at JIT
/// time, and may be any that has from 1 to 2^20 elements.
///
/// Operators work on each element, and stretch scalars and axes of extent 1 to fit. Floats
/// narrower than `f32` compute in `f32` and round after each operation. A scaled tile has no
/// arithmetic: pass it to [`dot`], or [`cast`](Self::cast) it.
#[derive(Clone, Copy)]
pub struct Tile<F: Format, const R: usize> {
    pub(crate) codes: Part<R>,
    /// They split the codes into equal blocks.
    pub(crate) scales: Option<Part<R>>,
    format: PhantomData<(F, NotSend)>,
}

impl<F: Format, const R: usize> Tile<F, R> {
    pub(crate) fn new(codes: Part<R>, scales: Option<Part<R>>) -> Self {
        Self { codes, scales, format: PhantomData }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> [usize; R] {
        self.codes.shape
    }

    /// The format as a value. A scale block has the sides that it has in this tile, which a
    /// transpose swaps and a small or unaligned load shortens.
    pub fn format(&self) -> FormatInfo {
        let mut format = F::INFO;
        if let (Some(scaling), Some(scales)) = (&mut format.scaling, self.scales) {
            let side = |axis: usize| self.codes.shape[axis] / scales.shape[axis].max(1);
            scaling.block = [2, 1].map(|from_end| R.checked_sub(from_end).map_or(1, side));
        }
        format
    }

    /// The nearest values in `U`.
    ///
    /// Floats round to nearest even, and 8-bit floats saturate. Casts to and between integers
    /// follow Rust's `as`; any number but zero is `true`. A scaled tile is first multiplied out in
    /// `f32`.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Tile<U, R> {
        let values = match self.scales {
            Some(scales) => self.codes.zip(scales, |trace, x, y| trace.dequantize(x, y)),
            None => self.codes,
        };
        Tile::from_part(values.cast(U::DTYPE))
    }

    /// The tile whose axis `i` is this one's axis `order[i]`.
    #[track_caller]
    pub fn permute(mut self, order: [usize; R]) -> Self {
        self.codes = self.codes.permute(order);
        if let Some(scales) = &mut self.scales {
            *scales = scales.permute(order);
        }
        self
    }

    /// This tile with its last two axes swapped.
    #[track_caller]
    pub fn t(self) -> Self {
        const { assert!(R >= 2, "only a tile of two or more axes can be transposed") };
        let mut order = array::from_fn(|axis| axis);
        order.swap(R - 2, R - 1);
        self.permute(order)
    }
}

impl<T: Element, const R: usize> Tile<T, R> {
    pub(super) fn from_part(part: Part<R>) -> Self {
        Self::new(part, None)
    }

    pub(super) fn part(self) -> Part<R> {
        self.codes
    }

    /// A tile of zeros.
    #[track_caller]
    pub fn zeros(shape: [usize; R]) -> Self {
        Self::full(shape, T::from_raw(0))
    }

    /// A tile with `value` in every element. For a run-time value, see [`Val::broadcast`].
    #[track_caller]
    pub fn full(shape: [usize; R], value: T) -> Self {
        Self::generate(Op::Const(value.to_raw()), shape)
    }

    #[track_caller]
    fn generate(op: Op, shape: [usize; R]) -> Self {
        let handle = record_value(|trace| trace.emit(op, Type::new(T::DTYPE, shape)));
        Self::from_part(Part { handle, shape })
    }

    /// The same bits as `U`s, which must be as wide as `T`s.
    #[track_caller]
    pub fn bitcast<U: Element>(self) -> Tile<U, R> {
        Tile::from_part(self.codes.bitcast(U::DTYPE))
    }

    /// The same elements, in row-major order, in another shape.
    #[track_caller]
    pub fn reshape<const N: usize>(self, shape: [usize; N]) -> Tile<T, N> {
        Tile::from_part(self.codes.reshape(shape))
    }

    /// This tile repeated along its axes of extent 1.
    #[track_caller]
    pub fn broadcast(self, shape: [usize; R]) -> Self {
        Self::from_part(self.codes.broadcast(shape))
    }

    /// The element of a tile that has just one.
    #[track_caller]
    pub fn item(self) -> Val<T> {
        Val::from_part(self.codes.reshape([]))
    }
}

/// Reductions keep their axis, with extent 1, so that the result broadcasts against the tile.
impl<T: Number, const R: usize> Tile<T, R> {
    /// The sums along `axis`, added in any order. Floats add in `f32`, and integers wrap.
    #[track_caller]
    pub fn sum_over(self, axis: usize) -> Self {
        Self::from_part(self.codes.reduce(BinaryOp::Add, axis))
    }

    /// The greatest elements along `axis`, passing over NaN.
    #[track_caller]
    pub fn max_over(self, axis: usize) -> Self {
        Self::from_part(self.codes.reduce(BinaryOp::Max, axis))
    }

    /// The least elements along `axis`, passing over NaN.
    #[track_caller]
    pub fn min_over(self, axis: usize) -> Self {
        Self::from_part(self.codes.reduce(BinaryOp::Min, axis))
    }
}

impl<const R: usize> Tile<bool, R> {
    /// Whether any element along `axis` is true. The axis stays, with extent 1.
    #[track_caller]
    pub fn any_over(self, axis: usize) -> Self {
        Self::from_part(self.codes.reduce(BinaryOp::Or, axis))
    }

    /// Whether every element along `axis` is true. The axis stays, with extent 1.
    #[track_caller]
    pub fn all_over(self, axis: usize) -> Self {
        Self::from_part(self.codes.reduce(BinaryOp::And, axis))
    }
}

impl<F: Scaled, const R: usize> Tile<F, R> {
    /// Joins codes with scales that split them into equal blocks.
    #[track_caller]
    pub fn from_parts(codes: Tile<F::Code, R>, scales: Tile<F::Scale, R>) -> Self {
        let (outer, inner) = (codes.shape(), scales.shape());
        if !(0..R).all(|axis| outer[axis].is_multiple_of(inner[axis])) {
            trace::fail(format!("scales {inner:?} do not split codes {outer:?} into equal blocks"));
        }
        Self::new(codes.codes, Some(scales.codes))
    }

    /// The codes alone.
    pub fn codes(self) -> Tile<F::Code, R> {
        Tile::from_part(self.codes)
    }

    /// The scales alone. A tile that was loaded from inside a block has more than the tensor, as
    /// they repeat; [`Self::format`] tells how many codes each covers.
    pub fn scales(self) -> Tile<F::Scale, R> {
        Tile::from_part(self.scales.unwrap_or(Part::scalar(Handle::Dead)))
    }
}

impl<F: Format, const R: usize> fmt::Debug for Tile<F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tile<{}>{:?}", self.format(), self.shape())
    }
}

/// A tile in which each element is its own coordinate along `axis`.
#[track_caller]
pub fn iota<const R: usize>(shape: [usize; R], axis: usize) -> Tile<i64, R> {
    Tile::generate(Op::Iota { axis }, shape)
}

/// The matrix product of `a`, `[M, K]`, and `b`, `[K, N]`, summed in `f32`.
///
/// The operands may be in any float or scaled formats. `sum + dot(a, b)` accumulates in place.
#[track_caller]
pub fn dot<A: Format, B: Format>(a: Tile<A, 2>, b: Tile<B, 2>) -> Tile<f32, 2> {
    let shape = [a.shape()[0], b.shape()[1]];
    let handle = record_value(|trace| {
        let dot = Dot {
            a: trace.value(a.codes.handle)?,
            b: trace.value(b.codes.handle)?,
            a_scales: a.scales.map(|scales| trace.value(scales.handle)).transpose()?,
            b_scales: b.scales.map(|scales| trace.value(scales.handle)).transpose()?,
            sum: None,
        };
        trace.emit(Op::Dot(dot), Type::new(DType::F32, shape))
    });
    Tile::from_part(Part { handle, shape })
}
