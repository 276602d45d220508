//! Comparisons and [`select`].
//!
//! Rust's comparisons must give `bool`, so the macros turn them into the functions here. Those give
//! `bool` for plain values, and a `Val<bool>` or a tile of `bool` for run-time ones.

use super::operand::{LeftOperand, Scalar};
use super::{Operand, Tile, Val};
use crate::ir::Predicate;
use crate::number::Element;

/// The kind of `==` and `!=`.
pub struct Equality;
/// The kind of `<`, `<=`, `>` and `>=`.
pub struct Order;
/// The stage of plain values.
pub struct JitTime;
/// The stage of `Val`s and tiles.
pub struct RunTime;

/// `Self` compared with `Rhs`. Inference finds the `Stage`, which keeps the blanket impls for
/// plain values apart from the rest.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be compared with `{Rhs}`",
    note = "run-time values must agree in element type and rank: see `.cast()` and `.reshape(..)`"
)]
pub trait Compare<Kind, Rhs: ?Sized, Stage> {
    type Output;

    #[track_caller]
    fn compare(&self, predicate: Predicate, rhs: &Rhs) -> Self::Output;
}

impl<A: PartialEq<B> + ?Sized, B: ?Sized> Compare<Equality, B, JitTime> for A {
    type Output = bool;

    fn compare(&self, predicate: Predicate, rhs: &B) -> bool {
        (self == rhs) == (predicate == Predicate::Eq)
    }
}

impl<A: PartialOrd<B> + ?Sized, B: ?Sized> Compare<Order, B, JitTime> for A {
    type Output = bool;

    fn compare(&self, predicate: Predicate, rhs: &B) -> bool {
        match predicate {
            Predicate::Eq => self == rhs,
            Predicate::Ne => self != rhs,
            Predicate::Lt => self < rhs,
            Predicate::Le => self <= rhs,
            Predicate::Gt => self > rhs,
            Predicate::Ge => self >= rhs,
        }
    }
}

impl<K, T: Element, B: Operand<T, R>, const R: usize> Compare<K, B, RunTime> for Tile<T, R> {
    type Output = Tile<bool, R>;

    fn compare(&self, predicate: Predicate, rhs: &B) -> Tile<bool, R> {
        Tile::from_part(self.part().compare(predicate, rhs.into_part()))
    }
}

impl<K, T: Element, B: Scalar + Operand<T, 0>> Compare<K, B, RunTime> for Val<T> {
    type Output = Val<bool>;

    fn compare(&self, predicate: Predicate, rhs: &B) -> Val<bool> {
        Val::from_part(self.part().compare(predicate, rhs.into_part()))
    }
}

impl<K, T: Element, const R: usize> Compare<K, Tile<T, R>, RunTime> for Val<T> {
    type Output = Tile<bool, R>;

    fn compare(&self, predicate: Predicate, rhs: &Tile<T, R>) -> Tile<bool, R> {
        Tile::from_part(self.into_part().compare(predicate, rhs.part()))
    }
}

macro_rules! plain_on_the_left {
    ($($plain:ty),*) => {$(
        impl<K, T: Element> Compare<K, Val<T>, RunTime> for $plain
        where
            $plain: LeftOperand<T>,
        {
            type Output = Val<bool>;

            fn compare(&self, predicate: Predicate, rhs: &Val<T>) -> Val<bool> {
                Val::from_part(self.into_val().part().compare(predicate, rhs.part()))
            }
        }

        impl<K, T: Element, const R: usize> Compare<K, Tile<T, R>, RunTime> for $plain
        where
            $plain: LeftOperand<T>,
        {
            type Output = Tile<bool, R>;

            fn compare(&self, predicate: Predicate, rhs: &Tile<T, R>) -> Tile<bool, R> {
                Tile::from_part(self.into_val().into_part().compare(predicate, rhs.part()))
            }
        }
    )*};
}

plain_on_the_left!(usize, f32);

macro_rules! comparisons {
    ($($name:ident = $predicate:ident of $kind:ident),*) => {$(
        #[doc = concat!("The comparison `", stringify!($name), "`, at either stage.")]
        #[track_caller]
        pub fn $name<A, B, Stage>(a: &A, b: &B) -> A::Output
        where
            A: Compare<$kind, B, Stage> + ?Sized,
            B: ?Sized,
        {
            a.compare(Predicate::$predicate, b)
        }
    )*};
}

comparisons!(eq = Eq of Equality, ne = Ne of Equality);
comparisons!(lt = Lt of Order, le = Le of Order, gt = Gt of Order, ge = Ge of Order);

/// A condition that chooses between an `A` and a `B`, both of element type `T`.
#[diagnostic::on_unimplemented(
    message = "`select` cannot choose between `{A}` and `{B}` by `{Self}`",
    note = "the condition is a `Val<bool>` or a tile of `bool`; for a plain `bool`, use `if`"
)]
pub trait Select<T, A, B> {
    type Output;

    #[track_caller]
    fn select(self, if_true: A, if_false: B) -> Self::Output;
}

macro_rules! selections {
    ($(impl[$($generics:tt)*] $condition:ty, $a:ty, $b:ty => $output:ty;)*) => {$(
        impl<T: Element, $($generics)*> Select<T, $a, $b> for $condition {
            type Output = $output;

            fn select(self, if_true: $a, if_false: $b) -> $output {
                <$output>::from_part(self.into_part().select(if_true.into_part(), if_false.into_part()))
            }
        }
    )*};
}

selections! {
    impl[A: Operand<T, R>, B: Operand<T, R>, const R: usize] Tile<bool, R>, A, B => Tile<T, R>;
    impl[B: Operand<T, R>, const R: usize] Val<bool>, Tile<T, R>, B => Tile<T, R>;
    impl[A: Scalar + Operand<T, R>, const R: usize] Val<bool>, A, Tile<T, R> => Tile<T, R>;
    impl[A: Scalar + Operand<T, 0>, B: Scalar + Operand<T, 0>] Val<bool>, A, B => Val<T>;
}

/// For each element, `if_true` where `condition` holds and `if_false` elsewhere.
///
/// The three broadcast against each other. The result is a tile if any of them is, else a [`Val`].
#[track_caller]
pub fn select<T, C: Select<T, A, B>, A, B>(condition: C, if_true: A, if_false: B) -> C::Output {
    condition.select(if_true, if_false)
}
