//! The check of a result against f64 arithmetic on the host.
//!
//! The whole product would take minutes. So the reference takes a random one of every 16 rows and
//! of every 16 columns: where they cross lies one element of every 16 x 16 block of the output,
//! which is less than any warp's share of a tile. All other elements need only be finite, which
//! shows that they were written.

use anyhow::{Result, bail, ensure};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::problem::Input;
use crate::format::Operand;
use crate::matrix::Matrix;

/// The side of the blocks in which one element is sampled.
pub const BLOCK: usize = 16;

/// The limit of the samples' relative error, in the Frobenius norm. Rounding to bf16 gives 0.0017.
pub const MAX_ERROR: f64 = 0.005;

/// The indices that are sampled along an axis of `extent` elements; always the same ones.
pub fn sample(extent: usize) -> Vec<usize> {
    let mut random = SmallRng::seed_from_u64(extent as u64);
    let starts = (0..extent).step_by(BLOCK);
    starts.map(|start| random.random_range(start..extent.min(start + BLOCK))).collect()
}

/// What the sampled elements of a result should be.
pub struct Reference {
    shape: [usize; 2],
    /// Row, column and value.
    samples: Vec<(usize, usize, f64)>,
}

impl Reference {
    /// For `a` · `b`ᵀ.
    pub fn product<A: Operand, B: Operand>(a: &Input<A>, b: &Input<B>) -> Self {
        let shape = [a.tensor.shape()[0], b.tensor.shape()[0]];
        Self::of_rows(shape, &a.sampled_rows(), &b.sampled_rows())
    }

    fn of_rows(shape: [usize; 2], a: &[Vec<f64>], b: &[Vec<f64>]) -> Self {
        /// So many rows of `a` stay in the cache while `b` streams past.
        const GROUP: usize = 4;
        let (rows, columns) = (sample(shape[0]), sample(shape[1]));
        let groups = rows.par_chunks(GROUP).zip(a.par_chunks(GROUP));
        let samples = groups.flat_map_iter(|(rows, a)| {
            columns.iter().zip(b).flat_map(move |(&column, b)| {
                rows.iter().zip(a).map(move |(&row, a)| (row, column, dot(a, b)))
            })
        });
        Self { shape, samples: samples.collect() }
    }

    /// For a function of each element and its column.
    pub fn map(&self, f: impl Fn(f64, usize) -> f64) -> Self {
        let samples = self.samples.iter().map(|&(row, column, x)| (row, column, f(x, column)));
        Self { shape: self.shape, samples: samples.collect() }
    }

    /// For a function of the elements of two results of one shape.
    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Self {
        let pairs = self.samples.iter().zip(&other.samples);
        let samples = pairs.map(|(&(row, column, x), &(.., y))| (row, column, f(x, y)));
        Self { shape: self.shape, samples: samples.collect() }
    }

    /// The relative error of `result`, or why it is wrong.
    pub fn check(&self, result: &Matrix) -> Result<f64> {
        ensure!(result.shape() == self.shape, "the result has the shape {:?}", result.shape());
        if let Some(index) = result.values().position_first(|value| !value.is_finite()) {
            let (row, column) = (index / self.shape[1], index % self.shape[1]);
            bail!("element [{row}, {column}] is {}: never written?", result.get(row, column));
        }

        let norm: f64 = self.samples.iter().map(|(.., value)| value.powi(2)).sum();
        let typical = (norm / self.samples.len() as f64).sqrt();
        let mut distance = 0.0;
        for &(row, column, expected) in &self.samples {
            let found = f64::from(result.get(row, column));
            // A sum that cancels still bears the rounding errors of its terms.
            let tolerance = expected.abs() / 128.0 + typical / 64.0;
            ensure!(
                (found - expected).abs() <= tolerance,
                "element [{row}, {column}] is {found:.5}, and should be {expected:.5}"
            );
            distance += (found - expected).powi(2);
        }
        let error = (distance / norm.max(f64::MIN_POSITIVE)).sqrt();
        ensure!(error <= MAX_ERROR, "the relative error is {error:.4}, above {MAX_ERROR}");
        Ok(error)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Separate sums, so that the compiler may use vectors.
    let mut sums = [0.0; 8];
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
