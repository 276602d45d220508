//! The arithmetic of each family of formats, on one tile.

use zellige::prelude::*;
use zellige::{DType, FormatInfo, TensorError};

use super::rounding::{FRACTION_BITS, Rounding, Thresholds, largest_code};
use super::tiles;

/// The least maximum that an `f32` scale is made for, so that a block of zeros has a usable one.
const LEAST_MAXIMUM: f32 = 1e-12;

/// The least normal e4m3.
const LEAST_E4M3_SCALE: f32 = 1.0 / 64.0;

/// Under a smaller factor, the reciprocal of the least scale would overflow.
const LEAST_FACTOR: f32 = f32::MIN_POSITIVE / LEAST_E4M3_SCALE;

const EXPONENT_BIAS: u32 = 127;

/// A format that has a quantizer. The type of its scales tells its family.
#[derive(Arg, Clone, Copy)]
pub(crate) struct Rule {
    code: DType,
    scale: DType,
    pub block: [usize; 2],
}

impl Rule {
    pub fn of(format: FormatInfo) -> Result<Self, TensorError> {
        let refuse = |rule| Err(TensorError::Unsuited { argument: "q", format, rule });
        let Some(scaling) = format.scaling else {
            return refuse("a quantizer needs a format with scales");
        };
        let rule = Self { code: format.code, scale: scaling.scale, block: scaling.block };
        if !matches!(rule.code, DType::E4M3 | DType::E5M2 | DType::E2M1) {
            return refuse("a quantizer writes codes in e4m3, e5m2 or e2m1");
        }
        match rule.scale {
            DType::F32 | DType::E8M0 if format.has_factor => {
                refuse("a quantizer writes a factor only over e4m3 scales")
            }
            DType::E8M0 | DType::E4M3 if rule.outgrows_tiles() => {
                refuse("a quantizer writes 8-bit scales for blocks of at most 16384 values")
            }
            DType::F32 | DType::E8M0 | DType::E4M3 => Ok(rule),
            _ => refuse("a quantizer writes scales in f32, e8m0 or e4m3"),
        }
    }

    /// Whether a block is too large for its scale to be found in one tile.
    pub fn outgrows_tiles(self) -> bool {
        !tiles::holds(&self.block)
    }

    #[track_caller]
    fn require_whole_blocks(self, shape: [usize; 2]) {
        let block = self.block;
        require(
            shape[0].is_multiple_of(block[0]) && shape[1].is_multiple_of(block[1]),
            format!("a tile {shape:?} must hold whole blocks of {block:?}"),
        );
    }

    /// `values`, which are whole blocks, as codes under scales. `factor` is for e4m3 scales.
    #[traced]
    pub fn quantize(
        self,
        values: Tile<f32, 2>,
        thresholds: Thresholds,
        factor: Option<Val<f32>>,
    ) -> Tile<AnyFormat, 2> {
        let (shape, block) = (values.shape(), self.block);
        self.require_whole_blocks(shape);
        let counts = [0, 1].map(|axis| shape[axis].div_ceil(block[axis]).max(1));
        let blocks = into_blocks(values, counts);
        let amax = max_over_axes(magnitudes(blocks), [3, 1]);
        let (scales, quotients) = match self.scale {
            DType::E8M0 => {
                let (scales, reciprocals) = e8m0_scales(amax, self.code, thresholds);
                (scales.reshape(counts).erase(), blocks * reciprocals)
            }
            DType::E4M3 => {
                let factor = factor.unwrap_or(Val::new(1.0));
                let scales = e4m3_scales(amax, self.code, factor);
                (scales.reshape(counts).erase(), blocks * (1.0 / factor / scales.cast::<f32>()))
            }
            _ => {
                let scales = f32_scales(amax, self.code);
                (scales.reshape(counts).erase(), blocks / scales)
            }
        };
        quotients.reshape(shape).cast_to(self.code).scaled_by(scales)
    }

    /// The codes of `values` under `f32` scales that are known already.
    pub fn codes_under(self, values: Tile<f32, 2>, scales: Tile<f32, 2>) -> Tile<AnyFormat, 2> {
        let counts @ [rows, columns] = scales.shape();
        let quotients = into_blocks(values, counts) / scales.reshape([rows, 1, columns, 1]);
        quotients.reshape(values.shape()).cast_to(self.code)
    }
}

/// Quantizes the rows of `values` to an MX format, as part of a kernel. They must be a multiple of
/// 32 long. The result has the bits that [`quantize_with`](super::quantize_with) would give.
#[track_caller]
pub fn to_mx<F: Scaled<Scale = e8m0>>(values: Tile<f32, 2>, rounding: Rounding) -> Tile<F, 2> {
    let rule = Rule { code: F::INFO.code, scale: DType::E8M0, block: F::BLOCK };
    // Here, so that the error has the caller's line.
    rule.require_whole_blocks(values.shape());
    rule.quantize(values, rounding.thresholds(rule.code), None).downcast()
}

/// `values` split into `counts` equal blocks, each of which spans axes 1 and 3.
fn into_blocks(values: Tile<f32, 2>, counts: [usize; 2]) -> Tile<f32, 4> {
    let [rows, columns] = values.shape();
    values.reshape([counts[0], rows / counts[0], counts[1], columns / counts[1]])
}

/// The bits of each magnitude. Among them a NaN is the greatest; a float maximum would pass it over.
pub(crate) fn magnitudes<const R: usize>(values: Tile<f32, R>) -> Tile<u32, R> {
    values.bitcast::<u32>() & (u32::MAX >> 1)
}

pub(super) fn max_over_axes<const R: usize>(
    tile: Tile<u32, R>,
    axes: impl IntoIterator<Item = usize>,
) -> Tile<u32, R> {
    let long_axes = axes.into_iter().filter(|&axis| tile.shape()[axis] > 1);
    long_axes.fold(tile, |tile, axis| tile.max_over(axis))
}

pub(super) fn f32_scales<const R: usize>(amax: Tile<u32, R>, code: DType) -> Tile<f32, R> {
    amax.max(LEAST_MAXIMUM.to_bits()).bitcast::<f32>() / largest_code(code)
}

/// The scales, and their reciprocals. A NaN reciprocal spoils its block at no cost for each value.
#[traced]
pub(super) fn e8m0_scales<const R: usize>(
    amax: Tile<u32, R>,
    code: DType,
    thresholds: Thresholds,
) -> (Tile<e8m0, R>, Tile<f32, R>) {
    let code_exponent = (largest_code(code).to_bits() >> FRACTION_BITS) - EXPONENT_BIAS;
    let field = ((amax + thresholds.carry) >> FRACTION_BITS).max(code_exponent) - code_exponent;
    let reciprocals = (Val::new(2 * EXPONENT_BIAS) - field) << FRACTION_BITS;
    let is_finite = amax < thresholds.overflow;
    let scales = select(is_finite, field, u32::from(u8::MAX)).cast::<u8>().bitcast();
    (scales, select(is_finite, reciprocals.bitcast::<f32>(), f32::NAN))
}

#[traced]
fn e4m3_scales(amax: Tile<u32, 4>, code: DType, factor: Val<f32>) -> Tile<e4m3, 4> {
    let exact = amax.bitcast::<f32>() / largest_code(code) / factor;
    // `max` would lose a NaN. The cast saturates, which is the upper limit.
    select(exact < LEAST_E4M3_SCALE, LEAST_E4M3_SCALE, exact).cast()
}

/// The factor under which the largest block of a matrix gets the largest e4m3 scale.
#[traced]
pub(super) fn factors(amax: Tile<u32, 2>, code: DType) -> Tile<f32, 2> {
    let exact = amax.bitcast::<f32>() / (largest_code(code) * e4m3::MAX.to_f32());
    select(amax == 0u32, 1.0, select(exact < LEAST_FACTOR, LEAST_FACTOR, exact))
}
