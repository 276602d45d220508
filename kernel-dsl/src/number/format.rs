//! Formats: what a tensor or tile holds, with or without scales.

use std::fmt;

use super::{DType, Element, Float, e4m3};

/// The element type of a tensor or tile: a plain [`Element`], or codes under block scales.
pub trait Format: Copy + Send + Sync + 'static {
    /// The type of the stored elements.
    type Code: Element;

    /// This format as a run-time value.
    const INFO: FormatInfo;
}

/// A format in which a value is its code times the scale of its block.
pub trait Scaled: Format<Code: Float> {
    /// The type of the scales.
    type Scale: Float;

    /// The extent of a block along a tensor's last two axes.
    const BLOCK: [usize; 2];
}

/// A [`Format`] as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FormatInfo {
    /// The type of the stored elements.
    pub code: DType,
    /// The scales, if the format has any.
    pub scaling: Option<Scaling>,
}

/// How a scaled format's scales cover its codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scaling {
    /// The type of the scales.
    pub scale: DType,
    /// The extent of a block along a tensor's last two axes. The last block of each may be short.
    pub block: [usize; 2],
}

impl Scaling {
    /// The extent of a block along `axis` of a tensor with `rank` axes.
    pub fn block_along(&self, axis: usize, rank: usize) -> usize {
        (axis + 2).checked_sub(rank).map_or(1, |last_two| self.block[last_two])
    }

    /// The shape of the scales that cover codes of shape `shape`.
    pub fn scales_shape<const R: usize>(&self, shape: [usize; R]) -> [usize; R] {
        std::array::from_fn(|axis| shape[axis].div_ceil(self.block_along(axis, R)))
    }
}

impl<T: Element> Format for T {
    type Code = T;
    const INFO: FormatInfo = FormatInfo { code: T::DTYPE, scaling: None };
}

/// [`e4m3`] codes with one `f32` scale for each block of `ROWS` by `COLUMNS`, both powers of two.
///
/// DeepSeek's recipe multiplies `Fp8<1, 128>` activations by `Fp8<128, 128>` weights.
#[derive(Clone, Copy, Debug)]
pub struct Fp8<const ROWS: usize, const COLUMNS: usize>;

impl<const ROWS: usize, const COLUMNS: usize> Format for Fp8<ROWS, COLUMNS> {
    type Code = e4m3;
    const INFO: FormatInfo = {
        assert!(
            ROWS.is_power_of_two() && COLUMNS.is_power_of_two(),
            "the sides of a scale block must be powers of two"
        );
        let scaling = Scaling { scale: DType::F32, block: Self::BLOCK };
        FormatInfo { code: DType::E4M3, scaling: Some(scaling) }
    };
}

impl<const ROWS: usize, const COLUMNS: usize> Scaled for Fp8<ROWS, COLUMNS> {
    type Scale = f32;
    const BLOCK: [usize; 2] = [ROWS, COLUMNS];
}

impl fmt::Display for FormatInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.code)?;
        match self.scaling {
            Some(Scaling { scale, block: [rows, columns] }) => {
                write!(f, " with {scale} scales per {rows}x{columns}")
            }
            None => Ok(()),
        }
    }
}
