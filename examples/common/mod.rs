//! What the examples' checks share: seeded inputs, poisoned outputs and comparison.

#![allow(dead_code, reason = "no example uses every helper")]

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, StandardNormal};
use zellige::prelude::*;

/// A tensor of normally distributed numbers, the same for each `seed`.
pub fn random<T: Float, const R: usize>(
    device: &Device,
    shape: [usize; R],
    deviation: f32,
    seed: u64,
) -> Result<Tensor<T, R>> {
    let samples = StandardNormal.sample_iter(Xoshiro256PlusPlus::seed_from_u64(seed));
    let round = |sample: f32| T::from_raw(T::DTYPE.encode(sample * deviation));
    let elements: Vec<T> = samples.take(shape.iter().product()).map(round).collect();
    Ok(device.upload(&elements, shape)?)
}

/// A tensor of NaNs, so that an element which a kernel fails to write cannot pass for a result.
pub fn poisoned<F: StaticFormat, const R: usize>(
    device: &Device,
    shape: [usize; R],
) -> Result<Tensor<F, R>> {
    let mut tensor = device.zeros(shape)?;
    tensor.fill_bytes(0xFF)?;
    Ok(tensor)
}

/// The elements of `tensor`, in row-major order.
pub fn values<T: Float, const R: usize>(tensor: &Tensor<T, R>) -> Result<Vec<f64>> {
    Ok(tensor.to_vec()?.into_iter().map(|x| T::DTYPE.decode(x.to_raw()).into()).collect())
}

/// `a · bᵀ` for row-major matrices with rows of `depth` elements.
pub fn product(a: &[f64], b: &[f64], depth: usize) -> Vec<f64> {
    let inner = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum();
    a.chunks(depth).flat_map(|x| b.chunks(depth).map(move |y| inner(x, y))).collect()
}

/// Checks each element of `actual`, and returns the greatest error. An error is relative to the
/// size of the expected element plus that of a typical one, and a NaN fails.
pub fn compare<T: Float, const R: usize>(
    actual: &Tensor<T, R>,
    expected: &[f64],
    tolerance: f64,
) -> Result<f64> {
    let actual = values(actual)?;
    ensure!(actual.len() == expected.len(), "{} elements, not {}", actual.len(), expected.len());
    let typical = (expected.iter().map(|x| x * x).sum::<f64>() / expected.len() as f64).sqrt();
    let mut greatest = 0.0;
    for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
        let error = (actual - expected).abs() / (expected.abs() + typical).max(f64::MIN_POSITIVE);
        ensure!(error <= tolerance, "element {index} is {actual}, but should be {expected}");
        greatest = error.max(greatest);
    }
    Ok(greatest)
}

/// Runs `check` on the best device of this machine.
pub fn run(check: fn(&Device) -> Result<()>) -> Result<()> {
    let device = Device::auto()?;
    check(&device)?;
    println!("Correct on {device} ({}).", device.name());
    Ok(())
}
