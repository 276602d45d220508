//! Random operands: on the device for our kernels, and on the host for the peers and the check.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use zellige::prelude::*;

use super::reference::{Reference, sample};
use crate::format::Operand;
use crate::matrix::{Matrix, Parts};
use crate::shape::Shape;

/// Rounding to e4m3 moves a value by at most a sixteenth, and no operand format is coarser.
const MAX_ENCODING_ERROR: f64 = 1.0 / 16.0;

/// An operand, and a copy of what it stores.
pub struct Input<F: Operand> {
    pub tensor: Tensor<F, 2>,
    pub parts: Parts,
    /// The relative distance from the values that it was made of.
    pub error: f64,
}

impl<F: Operand> Input<F> {
    /// Normal values for `a`.
    pub fn activations(shape: Shape, seed: u64, device: &Device) -> Result<Self> {
        let values = Matrix::normal(shape.a(), 1.0, seed)?;
        Self::checked(F::encode(&values, device)?, &values)
    }

    /// Normal values for `b`, so small that the sums are about 1, where activations bend.
    pub fn weights(shape: Shape, seed: u64, device: &Device) -> Result<Self> {
        let values = Matrix::normal(shape.b(), (shape.k as f32).sqrt().recip(), seed)?;
        Self::checked(F::encode(&values, device)?, &values)
    }

    /// Takes `tensor` if it does stand for `values`. Were it zeros, any product would pass its
    /// check, and run faster than on real data.
    pub fn checked(tensor: Tensor<F, 2>, values: &Matrix) -> Result<Self> {
        let mut input = Self { parts: F::download(&tensor)?, tensor, error: 0.0 };
        let parts = &input.parts;
        let squares = |row| {
            let pairs = decode_row::<F>(parts, row).enumerate();
            pairs.fold((0.0, 0.0), |(distance, norm), (column, found)| {
                let value = f64::from(values.get(row, column));
                (distance + (found - value).powi(2), norm + value.powi(2))
            })
        };
        let rows = sample(values.shape()[0]).into_par_iter().map(squares);
        let (distance, norm) = rows.reduce(|| (0.0, 0.0), |x, y| (x.0 + y.0, x.1 + y.1));
        input.error = (distance / norm).sqrt();
        ensure!(
            input.error <= MAX_ENCODING_ERROR,
            "quantizing to {} gave a relative error of {:.3}",
            F::INFO,
            input.error
        );
        Ok(input)
    }

    /// The values of each row that a [`Reference`] samples.
    pub fn sampled_rows(&self) -> Vec<Vec<f64>> {
        let parts = &self.parts;
        let rows = sample(parts.codes.shape()[0]).into_par_iter();
        rows.map(|row| decode_row::<F>(parts, row).collect()).collect()
    }
}

fn decode_row<F: Operand>(parts: &Parts, row: usize) -> impl Iterator<Item = f64> {
    (0..parts.codes.shape()[1]).map(move |column| {
        let scaled = parts.scales.as_ref().zip(F::INFO.scaling);
        let scale = scaled.map_or(1.0, |(scales, scaling)| {
            scales.get(row / scaling.block[0], column / scaling.block[1])
        });
        f64::from(parts.codes.get(row, column)) * f64::from(scale)
    })
}

/// The operands of a product, and what it should be.
pub struct Problem<A: Operand, B: Operand> {
    pub shape: Shape,
    pub a: Input<A>,
    pub b: Input<B>,
    pub reference: Reference,
}

impl<A: Operand, B: Operand> Problem<A, B> {
    pub fn random(shape: Shape, device: &Device) -> Result<Self> {
        let (a, b) = (Input::activations(shape, 1, device)?, Input::weights(shape, 2, device)?);
        Ok(Self { shape, reference: Reference::product(&a, &b), a, b })
    }
}
