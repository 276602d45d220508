//! What may stand where a tile, a scalar or an index is expected.

use super::part::Part;
use super::{Index, Tile, Val};
use crate::number::{Element, Float, Integer, bf16, e2m1, e4m3, e5m2, e8m0, f16};
use crate::trace;

/// What combines with a tile of `T` and rank `R`: another such tile, a `Val<T>` or a plain `T`.
///
/// A plain `f32` also serves any float type, and a `usize` or `i32` serves `i64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not combine with run-time values of `{T}` and rank {R}",
    note = "element types must agree: convert with `.cast()`",
    note = "tiles must have the same rank: add axes of extent 1 with `.reshape(..)`"
)]
pub trait Operand<T: Element, const R: usize>: Copy {
    #[doc(hidden)]
    fn into_part(self) -> Part<R>;
}

/// An operand that is no tile. Having no parameters, this can keep impls for the two apart.
pub trait Scalar: Copy {}

impl<T: Element, const R: usize> Operand<T, R> for Tile<T, R> {
    fn into_part(self) -> Part<R> {
        self.part()
    }
}

impl<T: Element> Scalar for Val<T> {}
impl<T: Element> Scalar for T {}
impl Scalar for usize {}

impl<T: Element, const R: usize> Operand<T, R> for Val<T> {
    fn into_part(self) -> Part<R> {
        Part::scalar(self.handle())
    }
}

impl<T: Float, const R: usize> Operand<T, R> for f32 {
    fn into_part(self) -> Part<R> {
        Val::new(T::from_raw(T::DTYPE.encode(self))).into_part()
    }
}

macro_rules! plain_operands {
    ($($plain:ty),*) => {$(
        impl<const R: usize> Operand<$plain, R> for $plain {
            fn into_part(self) -> Part<R> {
                Val::new(self).into_part()
            }
        }
    )*};
}

plain_operands!(bool, i8, u8, i16, u16, i32, u32, i64, u64, e2m1, e4m3, e5m2, e8m0, f16, bf16);

impl<const R: usize> Operand<i64, R> for usize {
    fn into_part(self) -> Part<R> {
        Index::new(self.try_into().unwrap_or(i64::MAX)).into_part()
    }
}

/// Both `i64` and `usize` would suit a bare literal, so Rust makes it an `i32`.
impl<const R: usize> Operand<i64, R> for i32 {
    fn into_part(self) -> Part<R> {
        Index::new(self.into()).into_part()
    }
}

/// A plain number to the left of a run-time `T`.
///
/// There is one such type for integers and one for floats, or `(2 * n).min(4)` could not be typed.
pub trait LeftOperand<T: Element>: Copy {
    #[track_caller]
    fn into_val(self) -> Val<T>;
}

impl<T: Integer> LeftOperand<T> for usize {
    fn into_val(self) -> Val<T> {
        if self as i128 > T::DTYPE.integer_bounds().1 {
            trace::fail(format!("{self} does not fit in {}", T::DTYPE));
        }
        Val::new(T::from_raw(self as u64))
    }
}

impl<T: Float> LeftOperand<T> for f32 {
    fn into_val(self) -> Val<T> {
        Val::from_part(Operand::<T, 0>::into_part(self))
    }
}

/// An element that has `&`, `|`, `^` and `!`: an integer or `bool`.
pub trait Bits: Element {}

impl<T: Integer> Bits for T {}
impl Bits for bool {}

/// An [`Index`], or a plain `usize`, `i64` or `i32`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index",
    note = "an index is an `Index` or a plain integer; convert another `Val` with `.cast::<i64>()`"
)]
pub trait IntoIndex: Copy {
    /// This index as a run-time value.
    fn into_index(self) -> Index;
}

impl<I: Scalar + Operand<i64, 0>> IntoIndex for I {
    fn into_index(self) -> Index {
        Index::from_part(self.into_part())
    }
}

/// `R` indices: an array, or a tuple if their types differ, as in `(row, 0)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of {R} indices",
    note = "give one index for each axis, as an array `[i, j]` or a tuple `(i, 0)`"
)]
pub trait Coordinates<const R: usize> {
    /// These indices as run-time values.
    fn into_indices(self) -> [Index; R];
}

impl<I: IntoIndex, const R: usize> Coordinates<R> for [I; R] {
    fn into_indices(self) -> [Index; R] {
        self.map(I::into_index)
    }
}

macro_rules! tuple_coordinates {
    ($($rank:literal: $($index:ident $field:tt),*;)*) => {$(
        impl<$($index: IntoIndex),*> Coordinates<$rank> for ($($index,)*) {
            fn into_indices(self) -> [Index; $rank] {
                [$(self.$field.into_index()),*]
            }
        }
    )*};
}

tuple_coordinates! {
    2: A 0, B 1;
    3: A 0, B 1, C 2;
    4: A 0, B 1, C 2, D 3;
}
