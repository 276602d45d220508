//! What a matrix loses by quantization.

use std::fmt;

use anyhow::Result;
use rayon::prelude::*;
use zellige::prelude::*;
use zellige_checkpoints::Axis;
use zellige_kernels::dequantize;

/// About how many values are compared at a time, so that measuring takes little memory.
const BAND_VALUES: usize = 1 << 21;

/// A band starts at a multiple of every format's block.
const BAND_ROWS: usize = 128;

/// The distance between original and dequantized values. Those that were not finite are only counted.
#[derive(Clone, Copy, Default)]
pub struct Loss {
    squared_values: f64,
    squared_errors: f64,
    largest_error: f64,
    not_finite: usize,
}

impl Loss {
    /// Compares `original` with `quantized`, which for [`Axis::Columns`] holds its transpose.
    pub fn between(
        original: &Tensor<AnyFormat, 2>,
        quantized: &Tensor<AnyFormat, 2>,
        axis: Axis,
    ) -> Result<Self> {
        let [rows, columns] = original.shape();
        let Some(height) = BAND_VALUES.checked_div(columns) else { return Ok(Self::default()) };
        let height = height.max(1).next_multiple_of(BAND_ROWS);
        (0..rows).step_by(height).try_fold(Self::default(), |total, top| {
            let (band, along) = (top..top + height, usize::from(axis == Axis::Columns));
            let expected = values(&original.slice(0, band.clone()))?;
            let found = values(&quantized.slice(along, band))?;
            let strides = [[columns, 1], [1, expected.len() / columns]][along];
            let of_row = |(row, expected): (usize, &[f32])| {
                let found = found[row * strides[0]..].iter().step_by(strides[1]);
                expected.iter().zip(found).map(Self::of_pair).fold(Self::default(), Self::and)
            };
            Ok(total.and(
                expected
                    .par_chunks(columns)
                    .enumerate()
                    .map(of_row)
                    .reduce(Self::default, Self::and),
            ))
        })
    }

    fn of_pair((&expected, &found): (&f32, &f32)) -> Self {
        if !expected.is_finite() {
            return Self { not_finite: 1, ..Self::default() };
        }
        let (value, error) = (f64::from(expected), (f64::from(found) - f64::from(expected)).abs());
        Self {
            squared_values: value * value,
            squared_errors: error * error,
            largest_error: error,
            not_finite: 0,
        }
    }

    /// The loss of both together.
    pub fn and(self, other: Self) -> Self {
        Self {
            squared_values: self.squared_values + other.squared_values,
            squared_errors: self.squared_errors + other.squared_errors,
            // In this order a NaN is the greatest.
            largest_error: std::cmp::max_by(
                self.largest_error,
                other.largest_error,
                f64::total_cmp,
            ),
            not_finite: self.not_finite + other.not_finite,
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relative = (self.squared_errors / self.squared_values.max(f64::MIN_POSITIVE)).sqrt();
        let decibels = -20.0 * relative.log10();
        write!(
            f,
            "relative error {relative:.2e} ({decibels:.1} dB), largest {:.2e}",
            self.largest_error
        )?;
        match self.not_finite {
            0 => Ok(()),
            count => write!(f, "; NaN or infinite in the input: {count}"),
        }
    }
}

/// The values of `tensor`, row by row.
fn values<const R: usize>(tensor: &Tensor<AnyFormat, R>) -> Result<Vec<f32>> {
    let mut values = tensor.device()?.zeros(tensor.shape())?;
    dequantize(tensor, &mut values)?;
    Ok(values.to_vec()?)
}
