//! What the examples share: a tile for rows, seeded inputs, poisoned outputs, comparison and timing.

#![allow(dead_code, reason = "no example uses every helper")]

pub mod transformer;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, StandardNormal};
use zellige::prelude::*;

/// The longest row that the examples keep in registers.
pub const LONGEST_ROW: usize = 32 << 10;

/// A tile that spans rows of this `length`, up to [`LONGEST_ROW`], and several if they are short.
///
/// Each shape of tile is compiled anew, so nearby lengths share one.
pub fn row_tile(length: usize) -> [usize; 2] {
    let length = length.clamp(128, LONGEST_ROW);
    let columns = length.next_power_of_two().min(length.next_multiple_of(1024));
    [(8192 / columns.next_power_of_two()).max(1), columns]
}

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

/// A tensor of 0xFF bytes, which are NaN in every float type, so that an element which a kernel
/// fails to write cannot pass for a result.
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

/// Each code of `matrix` times the scale of its block, in row-major order.
pub fn dequantized<F: Scaled<Stored: Float>>(matrix: &Tensor<F, 2>) -> Result<Vec<f64>> {
    let (codes, scales) = (values(&matrix.codes())?, values(&matrix.scales())?);
    let ([rows, columns], length, blocks) = (F::BLOCK, matrix.size(1), matrix.scales().size(1));
    let scale = |index: usize| scales[index / length / rows * blocks + index % length / columns];
    Ok(codes.iter().enumerate().map(|(index, code)| code * scale(index)).collect())
}

/// `a · bᵀ` for row-major matrices with rows of `depth` elements.
pub fn product(a: &[f64], b: &[f64], depth: usize) -> Vec<f64> {
    let inner = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum();
    a.chunks(depth).flat_map(|x| b.chunks(depth).map(move |y| inner(x, y))).collect()
}

/// The mean of `values`, rows of this `size`, under the softmax of `scores`, and the logarithm of
/// its sum. Without scores they are zeros and -∞.
pub fn softmax_mean(
    scores: &[f64],
    values: impl IntoIterator<Item: AsRef<[f64]>>,
    size: usize,
) -> (Vec<f64>, f64) {
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    let log_sum = top + scores.iter().map(|score| (score - top).exp()).sum::<f64>().ln();
    let mut mean = vec![0.0; size];
    for (score, value) in scores.iter().zip(values) {
        let weight = (score - log_sum).exp();
        mean.iter_mut().zip(value.as_ref()).for_each(|(mean, value)| *mean += weight * value);
    }
    (mean, log_sum)
}

/// How far `actual` is from `expected`, relative to the latter's length.
pub fn distance(actual: &[f64], expected: &[f64]) -> f64 {
    let squares: f64 = actual.iter().zip(expected).map(|(x, y)| (x - y).powi(2)).sum();
    (squares / expected.iter().map(|x| x * x).sum::<f64>().max(f64::MIN_POSITIVE)).sqrt()
}

/// Checks each element of `actual`, and returns the greatest error. An error is relative to the
/// size of the expected element plus that of a typical one, and a NaN fails.
pub fn compare<T: Float, const R: usize>(
    actual: &Tensor<T, R>,
    expected: &[f64],
    tolerance: f64,
) -> Result<f64> {
    compare_values(&values(actual)?, expected, tolerance)
}

/// [`compare`] for elements that are on the host already.
pub fn compare_values(actual: &[f64], expected: &[f64], tolerance: f64) -> Result<f64> {
    ensure!(actual.len() == expected.len(), "{} elements, not {}", actual.len(), expected.len());
    let typical = (expected.iter().map(|x| x * x).sum::<f64>() / expected.len() as f64).sqrt();
    let mut greatest = 0.0;
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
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

/// [`run`], and then on a GPU `time`. The CPU device is an interpreter, and not worth timing.
pub fn run_and_time(
    check: fn(&Device) -> Result<()>,
    time: fn(&Device) -> Result<String>,
) -> Result<()> {
    run(check)?;
    let device = Device::auto()?;
    if device.target().is_some() {
        println!("{}", time(&device)?);
    }
    Ok(())
}

/// The mean time of a launch. The first one compiles, and does not count.
pub fn seconds(device: &Device, mut launch: impl FnMut() -> zellige::Result<()>) -> Result<f64> {
    const LAUNCHES: u32 = 50;
    launch()?;
    let total = device.time(|| (0..LAUNCHES).try_for_each(|_| launch()))?;
    Ok((total / LAUNCHES).as_secs_f64())
}

/// The speed of a launch that has to read and write so many `bytes` in all.
pub fn bandwidth(
    device: &Device,
    bytes: usize,
    launch: impl FnMut() -> zellige::Result<()>,
) -> Result<String> {
    let rate = bytes as f64 / seconds(device, launch)?;
    Ok(format!("It moves {} MB at {:.0} GB/s.", bytes / 1_000_000, rate / 1e9))
}

/// The speed of a launch that multiplies two square matrices with this `side`.
pub fn throughput(
    device: &Device,
    side: usize,
    launch: impl FnMut() -> zellige::Result<()>,
) -> Result<String> {
    let rate = 2.0 * (side as f64).powi(3) / seconds(device, launch)?;
    Ok(format!("At {side} cubed it reaches {:.0} TFLOPS.", rate / 1e12))
}
