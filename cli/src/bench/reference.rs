//! The check of a result against f64 arithmetic on the host.
//!
//! The whole product would take minutes. So the reference takes a random one of every 16 rows and
//! of every 16 columns: where they cross lies one element of every 16 x 16 block of the output,
//! which is less than any warp's share of a tile. All other elements need only be finite, which
//! shows that they were written.

use std::rc::Rc;

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use zellige::{DType, FormatInfo};
use zellige_kernels::AttentionVariant;

use super::operands::Pair;
use super::stored::Stored;

/// The side of the blocks in which one element is sampled.
pub const BLOCK: usize = 16;

/// The indices that are sampled along an axis of `extent` elements; always the same ones.
pub fn sample(extent: usize) -> Vec<usize> {
    let mut random = SmallRng::seed_from_u64(extent as u64);
    let starts = (0..extent).step_by(BLOCK);
    starts.map(|start| random.random_range(start..extent.min(start + BLOCK))).collect()
}

/// How far a result may be from its reference.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// An element may be off by this share of itself,
    of_itself: f64,
    /// plus this share of a typical one: a sum that cancels still bears the errors of its terms.
    of_typical: f64,
    /// The limit of the samples' relative error, in the Frobenius norm.
    pub overall: f64,
}

impl Tolerance {
    pub const NONE: Self = Self { of_itself: 0.0, of_typical: 0.0, overall: 0.0 };

    /// Rounding to bf16 gives an error of 0.0017.
    pub const PRODUCT: Self =
        Self { of_itself: 1.0 / 128.0, of_typical: 1.0 / 64.0, overall: 0.005 };

    /// Hopper's tensor cores cut fp8 sums to 14 bits, which can cost percents over a long K.
    pub const FAST_ACCUMULATION: Self =
        Self { of_itself: 1.0 / 16.0, of_typical: 1.0 / 8.0, overall: 0.04 };

    /// e4m3 codes under a scale that lets 512 saturate to 448.
    pub const SATURATING: Self =
        Self { of_itself: 1.0 / 8.0, of_typical: 1.0 / 64.0, overall: 0.05 };

    /// For a product in these formats, whose reference is that of the normal values behind them.
    pub fn of_quantizing(Pair { a, b }: Pair) -> Self {
        let [a, b] = [a, b].map(|format| match format.code {
            DType::E2M1 => 0.12,
            DType::E5M2 => 0.054,
            DType::E4M3 => 0.027,
            _ => 0.0,
        });
        let noise = f64::hypot(a, b);
        Self::PRODUCT.or(Self { of_itself: 0.0, of_typical: 9.0 * noise, overall: 1.35 * noise })
    }

    /// For attention, some of whose channels are many times as large as a typical one.
    pub fn of_attention(variant: AttentionVariant) -> Self {
        let overall = match variant {
            AttentionVariant::Bf16 => 0.008,
            AttentionVariant::Int8Fp8 => 0.06,
            AttentionVariant::Fp8 => 0.1,
            _ => 0.35,
        };
        Self { of_itself: 1.0 / 128.0, of_typical: 16.0 * overall, overall }
    }

    /// Allows what either allows.
    pub fn or(self, other: Self) -> Self {
        Self {
            of_itself: self.of_itself.max(other.of_itself),
            of_typical: self.of_typical.max(other.of_typical),
            overall: self.overall.max(other.overall),
        }
    }

    /// Half a step of the format's codes, for normal values.
    pub fn of_rounding_to(format: FormatInfo) -> Self {
        let (of_itself, of_typical) = match format.code {
            // Half its smallest step is up to a twelfth of a block's largest value.
            DType::E2M1 => (1.0 / 4.0, 1.0 / 2.0),
            DType::E5M2 => (1.0 / 8.0, 1.0 / 64.0),
            _ => (1.0 / 16.0, 1.0 / 64.0),
        };
        Self { of_itself, of_typical, overall: f64::INFINITY }
    }
}

/// What the sampled elements of a result should be.
#[derive(Clone)]
pub struct Reference {
    shape: [usize; 2],
    /// Row, column and value.
    samples: Rc<Vec<(usize, usize, f64)>>,
    /// The size of a typical element.
    typical: f64,
    /// What the samples of each row are counted in, unless that is 1.
    units: Option<Rc<[f64]>>,
    pub tolerance: Tolerance,
}

impl Reference {
    /// For `a` · `b`ᵀ.
    pub fn product(a: &Stored, b: &Stored) -> Self {
        /// So many rows of `a` stay in the cache while `b` streams past.
        const GROUP: usize = 4;
        let shape = [a.shape()[0], b.shape()[0]];
        let (rows, columns) = (sample(shape[0]), sample(shape[1]));
        let decode = |x: &Stored, rows: &[usize]| -> Vec<Vec<f64>> {
            let decode_row = |&row| (0..x.shape()[1]).map(|column| x.get(row, column)).collect();
            rows.par_iter().map(decode_row).collect()
        };
        let (a, b) = (decode(a, &rows), decode(b, &columns));
        let groups = rows.par_chunks(GROUP).zip(a.par_chunks(GROUP));
        let samples = groups.flat_map_iter(|(rows, a)| {
            columns.iter().zip(&b).flat_map(move |(&column, b)| {
                rows.iter().zip(a).map(move |(&row, a)| (row, column, dot(a, b)))
            })
        });
        Self::of_sums(shape, samples.collect())
    }

    fn of_sums(shape: [usize; 2], samples: Vec<(usize, usize, f64)>) -> Self {
        let norm: f64 = samples.iter().map(|(.., value)| value.powi(2)).sum();
        let typical = (norm / samples.len() as f64).sqrt();
        Self { shape, samples: samples.into(), typical, units: None, tolerance: Tolerance::PRODUCT }
    }

    /// For a matrix whose elements `value` gives by row and column, with this standard deviation.
    pub fn values(
        shape: [usize; 2],
        deviation: f64,
        tolerance: Tolerance,
        value: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Self {
        let (columns, value) = (sample(shape[1]), &value);
        let samples = sample(shape[0]).into_par_iter().flat_map_iter(|row| {
            columns.iter().map(move |&column| (row, column, value(row, column)))
        });
        Self {
            shape,
            samples: Rc::new(samples.collect()),
            typical: deviation,
            units: None,
            tolerance,
        }
    }

    /// For a matrix whose rows `row` gives whole.
    pub fn rows(shape: [usize; 2], row: impl Fn(usize) -> Vec<f64> + Sync) -> Self {
        let columns = sample(shape[1]);
        let samples = sample(shape[0]).into_par_iter().flat_map_iter(|index| {
            let values = row(index);
            columns.iter().map(move |&column| (index, column, values[column]))
        });
        Self::of_sums(shape, samples.collect())
    }

    /// For the samples of a result that stays on the device. Its rows may differ in size, so each
    /// is measured by its own.
    pub fn samples(rows: &[Vec<f64>], tolerance: Tolerance) -> Self {
        let size = |row: &Vec<f64>| (dot(row, row) / row.len() as f64).sqrt().max(1e-30);
        let units: Rc<[f64]> = rows.iter().map(size).collect();
        let samples = rows.iter().zip(&*units).enumerate().flat_map(|(i, (row, unit))| {
            row.iter().enumerate().map(move |(j, value)| (i, j, value / unit))
        });
        let (shape, samples) = ([rows.len(), rows[0].len()], Rc::new(samples.collect()));
        Self { shape, samples, typical: 1.0, units: Some(units), tolerance }
    }

    /// For a function of each element of a product and its column.
    pub fn map(&self, f: impl Fn(f64, usize) -> f64) -> Self {
        let samples = self.samples.iter().map(|&(row, column, x)| (row, column, f(x, column)));
        Self::of_sums(self.shape, samples.collect())
    }

    /// For a function of the elements of two products of one shape.
    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Self {
        let pairs = self.samples.iter().zip(&*other.samples);
        let samples = pairs.map(|(&(row, column, x), &(.., y))| (row, column, f(x, y)));
        Self::of_sums(self.shape, samples.collect())
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The relative error of `result`, or why it is wrong.
    pub fn check(&self, result: &Stored) -> Result<f64> {
        ensure!(result.shape() == self.shape, "the result has the shape {:?}", result.shape());
        result.ensure_finite()?;

        let Tolerance { of_itself, of_typical, overall } = self.tolerance;
        let units = self.units.as_deref();
        let found = (self.samples.par_iter())
            .map(|&(row, column, _)| result.get(row, column) / units.map_or(1.0, |it| it[row]));
        let (mut distance, mut norm) = (0.0, 0.0);
        for (&(row, column, expected), found) in self.samples.iter().zip(found.collect::<Vec<_>>())
        {
            ensure!(
                (found - expected).abs() <= of_itself * expected.abs() + of_typical * self.typical,
                "element [{row}, {column}] is {found:.5}, and should be {expected:.5}"
            );
            distance += (found - expected).powi(2);
            norm += expected.powi(2);
        }
        let error = (distance / norm.max(f64::MIN_POSITIVE)).sqrt();
        ensure!(error <= overall, "the relative error is {error:.4}, above {overall}");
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
