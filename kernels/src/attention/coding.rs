//! The variants, and the arithmetic by which each turns a tile of Q or K into codes.

use zellige::FormatInfo;
use zellige::prelude::*;

use crate::quantize::magnitudes;
use crate::{Rounding, to_mx};

/// The least maximum that a scale is made for. The product of two such scales is still positive.
const LEAST_MAXIMUM: f32 = 1e-12;

/// The greatest power of two that e4m3 holds 1.5 times over.
const FOLDED_MAXIMUM: f32 = 256.0;

/// The formats in which attention multiplies. Inputs and outputs are always bf16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttentionVariant {
    /// Both products in bf16, with nothing to prepare.
    #[default]
    Bf16,
    /// Both products in e4m3.
    Fp8,
    /// `q · kᵀ` in 8-bit integers, and the product with `v` in e4m3. The closest to bf16.
    Int8Fp8,
    /// `q · kᵀ` in mxfp4, and the product with `v` in e4m3. A GPU without MX instructions folds the
    /// scales into e4m3 codes, as [`Precision::Fast`](crate::Precision::Fast) does.
    Mxfp4Fp8,
}

impl AttentionVariant {
    /// Every variant.
    pub const ALL: &[Self] = &[Self::Bf16, Self::Fp8, Self::Int8Fp8, Self::Mxfp4Fp8];

    /// Its name on the command line, such as `int8-fp8`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::Fp8 => "fp8",
            Self::Int8Fp8 => "int8-fp8",
            Self::Mxfp4Fp8 => "mxfp4-fp8",
        }
    }

    /// How it stores Q and K, unless it leaves them as they are.
    pub(super) fn coding(self, folds: bool) -> Option<Coding> {
        match self {
            Self::Bf16 => None,
            Self::Fp8 => Some(Coding::E4m3),
            Self::Int8Fp8 => Some(Coding::Int8),
            Self::Mxfp4Fp8 => Some(if folds { Coding::FoldedMxfp4 } else { Coding::Mxfp4 }),
        }
    }
}

#[derive(Arg, Clone, Copy, Debug)]
pub(super) enum Coding {
    E4m3,
    Int8,
    FoldedMxfp4,
    /// The codes have scales of their own, and those beside them are 1.
    Mxfp4,
}

impl Coding {
    pub fn format(self) -> FormatInfo {
        match self {
            Self::E4m3 | Self::FoldedMxfp4 => e4m3::INFO,
            Self::Int8 => i8::INFO,
            Self::Mxfp4 => Mxfp4::INFO,
        }
    }

    /// The codes of `values` and their positive scales, one for each row or else one for all.
    pub fn encode(self, values: Tile<f32, 2>, by_row: bool) -> (Tile<AnyFormat, 2>, Tile<f32, 2>) {
        let amax = |values| {
            let rows = magnitudes(values).max_over(1);
            if by_row { rows } else { rows.max_over(0) }
        };
        let mx = || to_mx::<Mxfp4>(values, Rounding::Even);
        match self {
            Self::E4m3 => {
                let scales = scale_for(amax(values), e4m3::MAX.to_f32());
                ((values * (1.0 / scales)).cast::<e4m3>().erase(), scales)
            }
            Self::Int8 => {
                let scales = scale_for(amax(values), i8::MAX.into());
                ((values * (1.0 / scales)).round_ties_even().cast::<i8>().erase(), scales)
            }
            // Under a power of two, each value within 14 binades of the largest keeps its bits.
            Self::FoldedMxfp4 => {
                let values = mx().cast::<f32>();
                let scales = scale_for(amax(values), FOLDED_MAXIMUM).bitcast::<u32>();
                let scales = (scales & f32::INFINITY.to_bits()).bitcast::<f32>();
                ((values * (1.0 / scales)).cast::<e4m3>().erase(), scales)
            }
            Self::Mxfp4 => {
                let rows = if by_row { values.shape()[0] } else { 1 };
                (mx().erase(), Tile::full([rows, 1], 1.0))
            }
        }
    }
}

/// The scales under which maxima with the bits `amax` become the `largest` code. NaN stays NaN.
pub(super) fn scale_for(amax: Tile<u32, 2>, largest: f32) -> Tile<f32, 2> {
    amax.max(LEAST_MAXIMUM.to_bits()).bitcast::<f32>() / largest
}

/// Sylvester's Hadamard matrix, with its columns times the row `factors`. It spreads an outlier over
/// all the channels, and makes products as many times too large as there are channels.
pub(super) fn hadamard(factors: Tile<f32, 2>) -> Tile<f32, 2> {
    let depth = factors.shape()[1];
    let [rows, columns] = [0, 1].map(|axis| iota([depth; 2], axis).cast::<u32>());
    let parity = [4u32, 2, 1].into_iter().fold(rows & columns, |bits, by| bits ^ (bits >> by));
    ((parity << 31u32) ^ factors.bitcast::<u32>()).bitcast()
}

/// `row` times that matrix, in `f32`. The matrix is the Kronecker product of two small ones.
pub(super) fn rotate_row(row: Tile<f32, 2>) -> Tile<f32, 2> {
    const RUN: usize = 16;
    let runs = row.shape()[1] / RUN;
    let signs = |side| hadamard(Tile::full([1, side], 1.0));
    let within = (row.reshape([runs, 1, RUN]) * signs(RUN).reshape([1, RUN, RUN])).sum_over(2);
    let across = within.reshape([1, runs, RUN]) * signs(runs).reshape([runs, runs, 1]);
    across.sum_over(1).reshape(row.shape())
}
