//! Quantizing along an axis that is cut into groups of any size.
//!
//! Each group moves to start on a multiple of 128, and zeros fill its last *run* of 128. No block
//! then spans two groups, and a product reads whole steps:
//!
//! ```text
//! ends          130            130   133
//! given   |a a a a a a a a a a||c c c|. . .
//! padded  |a a a a a a a a|a a 0 0 0 0 0 0||c c c 0 0 0 0 0|0 0 0 0 0 0 0 0|
//! ends                                   256  256         384
//! ```

mod runs;
mod tiles;

use zellige::prelude::*;
use zellige::{DType, FormatInfo, Result, Scaling, TensorError};

use super::Rounding;
use super::maxima::{self, Measure};
use super::rules::Rule;
use crate::grouped::DepthEnds;
use runs::RUN;
pub(crate) use tiles::{Coder, Output};

/// Groups of any size along K, each moved to start on a multiple of 128.
///
/// This is how floats become operands of a product whose K is cut into groups, with scales that
/// restart at each group. The sizes stay on the device.
///
/// ```
/// use zellige::prelude::*;
/// use zellige_kernels::{PaddedGroups, Rounding};
///
/// let device = Device::cpu();
/// let groups = PaddedGroups::new(&device.upload(&[130, 130, 133], [3])?, 140)?;
/// assert_eq!(groups.ends().to_vec()?, [256, 256, 384]);
///
/// let a = device.upload(&[1.0f32; 8 * 140], [8, 140])?;
/// let a = groups.quantize(&a, Mxfp8::INFO, Rounding::Rceil)?;
/// assert_eq!(a.shape(), [8, 640]);
/// # Ok::<(), zellige::Error>(())
/// ```
#[derive(Debug)]
pub struct PaddedGroups {
    length: usize,
    /// The ends as given, but in order and inside the axis.
    bounds: Tensor<i64, 1>,
    ends: Tensor<i64, 1>,
    /// See [`runs::Run`].
    runs: Tensor<i64, 2>,
}

impl PaddedGroups {
    /// The groups that stop at `ends`, of an axis of `length` values. An end that is less than an
    /// earlier one makes an empty group, and one past `length` counts as that.
    ///
    /// `length` must be under 2^36, and there may be up to 16384 groups.
    pub fn new<I: Integer>(ends: &Tensor<I, 1>, length: usize) -> Result<Self> {
        let device = ends.device()?;
        let DepthEnds { ends: bounds, padded: ends } =
            DepthEnds::settle(&device, &ends.as_any(), length, 1)?;
        // Enough for any routing, so that the host need not know which it is.
        let count = (length + (RUN - 1) * ends.size(0).min(length)).div_ceil(RUN);
        let mut runs = device.workspace([count, runs::FIELDS])?;
        runs::locate_runs(&bounds, &ends, length.into(), &mut runs)?;
        Ok(Self { length, bounds, ends, runs })
    }

    /// The end of each group after padding.
    pub fn ends(&self) -> &Tensor<i64, 1> {
        &self.ends
    }

    /// The end of each group before padding.
    pub(crate) fn bounds(&self) -> &Tensor<i64, 1> {
        &self.bounds
    }

    /// The extent of the padded axis.
    pub(crate) fn padded_length(&self) -> usize {
        self.runs.size(0) * RUN
    }

    /// `x`, `[rows, length]`, with its groups padded, in `format`. What lies in no group is left out.
    ///
    /// A format with one `f32` scale for each row or matrix gets one for each row or matrix of a
    /// group, and the result holds them as 1x128 scales. A factor covers all groups.
    pub fn quantize<T: Format>(
        &self,
        x: &Tensor<T, 2>,
        format: FormatInfo,
        rounding: Rounding,
    ) -> Result<Tensor<AnyFormat, 2>> {
        let shape = [x.size(0), self.padded_length()];
        let mut q = x.device()?.zeros_in(Self::stored_as(format), shape)?;
        let x = x.as_any();
        let coder = self.coder(&x.t(), format, rounding)?;
        self.write(&x.t(), None, Some(Output { q: q.view_mut(), padded_scales: None, coder }))?;
        Ok(q)
    }

    /// The format that holds the groups of an operand in `format`.
    pub(crate) fn stored_as(format: FormatInfo) -> FormatInfo {
        match format.scaling {
            Some(Scaling { scale: DType::F32, block: [_, Scaling::WHOLE], .. }) => {
                FormatInfo::scaled(format.code, DType::F32, [1, RUN])
            }
            _ => format,
        }
    }

    /// How the columns of `x`, `[length, width]`, get into `format`. This measures what no tile holds.
    pub(crate) fn coder(
        &self,
        x: &Tensor<AnyFormat, 2>,
        format: FormatInfo,
        rounding: Rounding,
    ) -> Result<Coder> {
        const WHOLE: usize = Scaling::WHOLE;
        if format.scaling.is_none() {
            return Ok(Coder::Cast);
        }
        let (rule, device) = (Rule::of(format)?, x.device()?);
        let maxima = || -> Result<_> {
            let mut maxima = device.workspace::<f32, 2>([self.bounds.size(0), x.size(1)])?;
            tiles::measure_groups(x, &self.bounds, &mut maxima)?;
            Ok(maxima.erase())
        };
        match rule.block {
            [rows @ (1 | WHOLE), WHOLE] => {
                let width = if rows == 1 { x.size(1) } else { 1 };
                let mut scales = device.workspace([self.bounds.size(0), width])?;
                let what = Measure::Scale(format.code);
                maxima::measure(&maxima()?, &mut scales.as_any_mut(), [1, rows], what)?;
                Ok(Coder::Measured { rule, scales, each_row: rows == 1 })
            }
            [..=RUN, ..=RUN] => {
                let mut factor = format.has_factor.then(|| device.workspace([1, 1])).transpose()?;
                if let Some(factor) = &mut factor {
                    maxima::measure_factor(&maxima()?, factor, format)?;
                }
                Ok(Coder::Blocks { rule, thresholds: rounding.thresholds(format.code), factor })
            }
            _ => {
                let rule = "blocks restart at each group only if they are rows, matrices, or at \
                            most 128 by 128";
                Err(TensorError::Unsuited { argument: "q", format, rule }.into())
            }
        }
    }

    /// Reads `x`, `[length, width]`, once. `rows` gets it with blocks along its rows, and zeros past
    /// the last group. `columns`, `[width, padded length]`, gets its transpose with the groups padded.
    pub(crate) fn write(
        &self,
        x: &Tensor<AnyFormat, 2>,
        mut rows: Option<Output<'_>>,
        columns: Option<Output<'_>>,
    ) -> Result<()> {
        let sizes = [self.length, self.ends.size(0)].map(|n| Index::new(n as i64));
        let mut padded_scales = rows.as_mut().and_then(|it| it.padded_scales.take());
        let (mut rows, first) = rows.map(|it| (it.q, it.coder)).unzip();
        let (mut columns, second) = columns.map(|it| (it.q, it.coder)).unzip();
        let (runs, scales, coders) = (&self.runs, &mut padded_scales, &[first, second]);
        tiles::quantize_groups(x, sizes, runs, &mut rows, scales, &mut columns, coders)
    }
}
