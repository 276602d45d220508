//! Rust's operators on tiles, run-time scalars and plain numbers.

use std::ops::*;

use super::operand::{LeftOperand, Scalar};
use super::{Bits, Operand, Tile, Val};
use crate::ir::{BinaryOp, UnaryOp};
use crate::number::{Integer, Number};

/// Each operator is named like its [`BinaryOp`] or maps to one, takes elements of `$class`, and
/// accepts the `$plain` types on its left.
macro_rules! binary_operators {
    ($(
        $op:ident = $trait:ident::$method:ident, $assign_trait:ident::$assign:ident
        for $class:ident, $($plain:ty),*;
    )*) => {$(
        impl<T: $class, Rhs: Operand<T, R>, const R: usize> $trait<Rhs> for Tile<T, R> {
            type Output = Self;

            #[track_caller]
            fn $method(self, rhs: Rhs) -> Self {
                Self::from_part(self.part().binary(BinaryOp::$op, rhs.into_part()))
            }
        }

        impl<T: $class, Rhs: Scalar + Operand<T, 0>> $trait<Rhs> for Val<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, rhs: Rhs) -> Self {
                Self::from_part(self.part().binary(BinaryOp::$op, rhs.into_part()))
            }
        }

        impl<T: $class, const R: usize> $trait<Tile<T, R>> for Val<T> {
            type Output = Tile<T, R>;

            #[track_caller]
            fn $method(self, rhs: Tile<T, R>) -> Tile<T, R> {
                Tile::from_part(self.into_part().binary(BinaryOp::$op, rhs.part()))
            }
        }

        impl<T: $class, Rhs: Operand<T, R>, const R: usize> $assign_trait<Rhs> for Tile<T, R> {
            #[track_caller]
            fn $assign(&mut self, rhs: Rhs) {
                *self = self.$method(rhs);
            }
        }

        impl<T: $class, Rhs: Scalar + Operand<T, 0>> $assign_trait<Rhs> for Val<T> {
            #[track_caller]
            fn $assign(&mut self, rhs: Rhs) {
                *self = self.$method(rhs);
            }
        }

        $(
            impl<T: $class> $trait<Val<T>> for $plain
            where
                $plain: LeftOperand<T>,
            {
                type Output = Val<T>;

                #[track_caller]
                fn $method(self, rhs: Val<T>) -> Val<T> {
                    self.into_val().$method(rhs)
                }
            }

            impl<T: $class, const R: usize> $trait<Tile<T, R>> for $plain
            where
                $plain: LeftOperand<T>,
            {
                type Output = Tile<T, R>;

                #[track_caller]
                fn $method(self, rhs: Tile<T, R>) -> Tile<T, R> {
                    self.into_val().$method(rhs)
                }
            }
        )*
    )*};
}

binary_operators! {
    Add = Add::add, AddAssign::add_assign for Number, usize, f32;
    Sub = Sub::sub, SubAssign::sub_assign for Number, usize, f32;
    Mul = Mul::mul, MulAssign::mul_assign for Number, usize, f32;
    Div = Div::div, DivAssign::div_assign for Number, usize, f32;
    Rem = Rem::rem, RemAssign::rem_assign for Number, usize, f32;
    And = BitAnd::bitand, BitAndAssign::bitand_assign for Bits, usize;
    Or = BitOr::bitor, BitOrAssign::bitor_assign for Bits, usize;
    Xor = BitXor::bitxor, BitXorAssign::bitxor_assign for Bits, usize;
    Shl = Shl::shl, ShlAssign::shl_assign for Integer, usize;
    Shr = Shr::shr, ShrAssign::shr_assign for Integer, usize;
}

macro_rules! unary_operators {
    ($($op:ident::$method:ident for $class:ident;)*) => {$(
        impl<T: $class, const R: usize> $op for Tile<T, R> {
            type Output = Self;

            #[track_caller]
            fn $method(self) -> Self {
                Self::from_part(self.part().unary(UnaryOp::$op))
            }
        }

        impl<T: $class> $op for Val<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self) -> Self {
                Self::from_part(self.part().unary(UnaryOp::$op))
            }
        }
    )*};
}

unary_operators! {
    Neg::neg for Number;
    Not::not for Bits;
}
