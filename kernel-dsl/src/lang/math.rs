//! The functions that tiles and run-time scalars share. Those that the IR lacks are composed here.

use std::f32::consts::{LN_2, LOG2_E};

use super::compare::{ge, lt, ne};
use super::{Operand, Tile, Val, select};
use crate::ir::{BinaryOp, UnaryOp};
use crate::number::{Float, Integer, Number};

/// Below this, `1 - 2 / (e^2x + 1)` cancels too much, and the Taylor series has converged.
const TANH_SERIES_LIMIT: f32 = 0.3;

/// The Taylor coefficients of `tanh(x) / x` in powers of `x²`, the highest first.
const TANH_SERIES: [f32; 5] = [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];

macro_rules! functions {
    (impl<T $(, const $r:ident)?> $type:ty, rank $rank:tt) => {
        impl<T: Number $(, const $r: usize)?> $type {
            /// The lesser of the two. NaN gives way to a number.
            #[track_caller]
            pub fn min(self, other: impl Operand<T, $rank>) -> Self {
                Self::from_part(self.part().binary(BinaryOp::Min, other.into_part()))
            }

            /// The greater of the two. NaN gives way to a number.
            #[track_caller]
            pub fn max(self, other: impl Operand<T, $rank>) -> Self {
                Self::from_part(self.part().binary(BinaryOp::Max, other.into_part()))
            }

            /// The magnitude. The least signed integer wraps to itself.
            #[track_caller]
            pub fn abs(self) -> Self {
                self.unary(UnaryOp::Abs)
            }

            #[track_caller]
            fn unary(self, op: UnaryOp) -> Self {
                Self::from_part(self.part().unary(op))
            }
        }

        impl<T: Integer $(, const $r: usize)?> $type {
            /// The quotient, rounded towards positive infinity.
            #[track_caller]
            pub fn div_ceil(self, divisor: impl Operand<T, $rank>) -> Self {
                let (divisor, zero) = (divisor.into_part(), Val::new(T::from_raw(0)));
                let quotient = Self::from_part(self.part().binary(BinaryOp::Div, divisor));
                let rest = Self::from_part(self.part().binary(BinaryOp::Rem, divisor));
                let signs = Self::from_part(rest.part().binary(BinaryOp::Xor, divisor));
                quotient + (ne(&rest, &zero) & ge(&signs, &zero)).cast::<T>()
            }

            /// The nearest multiple of `step` at or above this, for a positive `step`. The compiler
            /// knows that it is one.
            #[track_caller]
            pub fn next_multiple_of(self, step: impl Operand<T, $rank>) -> Self {
                Self::from_part(self.div_ceil(step).part().binary(BinaryOp::Mul, step.into_part()))
            }
        }

        impl<T: Float $(, const $r: usize)?> $type {
            /// The next whole number down.
            #[track_caller]
            pub fn floor(self) -> Self {
                self.unary(UnaryOp::Floor)
            }

            /// The square root, correctly rounded.
            #[track_caller]
            pub fn sqrt(self) -> Self {
                self.unary(UnaryOp::Sqrt)
            }

            /// `1 / x`, faster than dividing. A GPU may be off by an ulp, and flush subnormals.
            #[track_caller]
            pub fn recip(self) -> Self {
                self.unary(UnaryOp::Recip)
            }

            /// `2^x`. A GPU may be off by two ulps, and flush subnormals.
            #[track_caller]
            pub fn exp2(self) -> Self {
                self.unary(UnaryOp::Exp2)
            }

            /// The binary logarithm. A GPU may be off by 2^-22, or by two ulps if that is more.
            #[track_caller]
            pub fn log2(self) -> Self {
                self.unary(UnaryOp::Log2)
            }

            /// The hyperbolic tangent in one GPU instruction, to 2^-11 of the result.
            #[track_caller]
            pub fn tanh_approx(self) -> Self {
                self.unary(UnaryOp::TanhApprox)
            }

            /// `e^x`, through [`Self::exp2`]. The error grows by about an ulp for each unit of `x`.
            #[track_caller]
            pub fn exp(self) -> Self {
                (self.cast::<f32>() * LOG2_E).exp2().cast()
            }

            /// The natural logarithm, through [`Self::log2`].
            #[track_caller]
            pub fn ln(self) -> Self {
                (self.cast::<f32>().log2() * LN_2).cast()
            }

            /// `1 / (1 + e^-x)`.
            #[track_caller]
            pub fn sigmoid(self) -> Self {
                ((self.cast::<f32>() * -LOG2_E).exp2() + 1.0).recip().cast()
            }

            /// The hyperbolic tangent, to about 1e-6 of the result.
            #[track_caller]
            pub fn tanh(self) -> Self {
                let x = self.cast::<f32>();
                let (magnitude, square) = (x.abs(), x * x);
                let mut series = square * TANH_SERIES[0] + TANH_SERIES[1];
                for coefficient in &TANH_SERIES[2..] {
                    series = series * square + *coefficient;
                }
                let far = ((magnitude * (2.0 * LOG2_E)).exp2() + 1.0).recip() * -2.0 + 1.0;
                let far = select(lt(&x, &0.0), -far, far);
                select(lt(&magnitude, &TANH_SERIES_LIMIT), x * series, far).cast()
            }
        }
    };
}

functions!(impl<T> Val<T>, rank 0);
functions!(impl<T, const R> Tile<T, R>, rank R);
