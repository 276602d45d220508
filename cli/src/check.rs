//! `zellige check`: every library kernel on a device, against the CPU device.

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use zellige::prelude::*;

use crate::format::FloatName::{Bf16, F16, F32};
use crate::format::{FloatName, FormatName, Operand, with_float, with_format};
use crate::input::Stored;
use crate::matmul::multiply;
use crate::matrix::Matrix;
use crate::output::{note, say};
use crate::shape::Shape;

/// Several tiles, the last of them short, in rows that are aligned for bulk copies.
const ALIGNED: Shape = Shape::new(328, 392, 656);
/// Likewise, with work for every multiprocessor at the largest tiles.
const LARGE: Shape = Shape::new(1544, 2824, 272);
/// Odd rows, which only ordinary loads can read.
const UNALIGNED: Shape = Shape::new(131, 67, 261);

pub fn run(device: &Device) -> Result<()> {
    if device.target().is_none() {
        note!("the CPU device is its own reference, so this shows only that the kernels run");
    }
    let (mut total, mut failed) = (0, 0);
    let mut report = |case: String, outcome: Result<String>| {
        total += 1;
        failed += usize::from(outcome.is_err());
        match outcome {
            Ok(agreement) => say!("ok      {case:<44} {agreement}"),
            Err(error) => say!("FAILED  {case:<44} {error:#}"),
        }
    };

    for &format in FormatName::ALL.iter().filter(|format| format.info().scaling.is_some()) {
        for (float, shape) in [(Bf16, ALIGNED), (F16, ALIGNED), (F32, ALIGNED), (Bf16, UNALIGNED)] {
            let outcome = with_format!(format, F => {
                with_float!(float, T => check_quantize::<T, F>(shape.a(), device))
            });
            report(format!("quantize {} to {format} {:?}", float.dtype(), shape.a()), outcome)?;
        }
        let outcome = with_format!(format, F => check_dequantize::<F>(ALIGNED.a(), device));
        report(format!("dequantize {format} {:?}", ALIGNED.a()), outcome)?;
    }
    for &format in FormatName::ALL {
        for (out, shape) in [(Bf16, LARGE), (F32, ALIGNED), (Bf16, UNALIGNED)] {
            let outcome = check_matmul(format, out, shape, device);
            report(format!("matmul {format} to {} {shape}", out.dtype()), outcome)?;
        }
    }

    ensure!(failed == 0, "{failed} of {total} checks failed on {device}");
    say!("all {total} checks passed on {device}")
}

fn check_quantize<T: Float, F: Operand>(shape: [usize; 2], device: &Device) -> Result<String> {
    let values = Matrix::normal(shape, 1.0, 1)?;
    let parts_on = |device| F::download(&F::quantize(&values.upload::<T>(device)?)?);
    let (found, expected) = (parts_on(device)?, parts_on(&Device::cpu())?);
    ensure!(found.scales == expected.scales, "the scales differ from the CPU device's");
    ensure!(found.codes == expected.codes, "the codes differ from the CPU device's");
    Ok("same bits".to_owned())
}

fn check_dequantize<F: Operand>(shape: [usize; 2], device: &Device) -> Result<String> {
    let cpu = Device::cpu();
    let quantized = F::encode(&Matrix::normal(shape, 1.0, 2)?, &cpu)?;
    let found = F::decode(&F::upload(&F::download(&quantized)?, device)?)?;
    ensure!(found == F::decode(&quantized)?, "the values differ from the CPU device's");
    Ok("same bits".to_owned())
}

fn check_matmul(
    format: FormatName,
    out: FloatName,
    shape: Shape,
    device: &Device,
) -> Result<String> {
    // At this deviation, the elements of the product have a deviation of 1.
    let a = Stored::Floats(Matrix::normal(shape.a(), 1.0, 3)?);
    let b = Stored::Floats(Matrix::normal(shape.b(), (shape.k as f32).sqrt().recip(), 4)?);
    let found = multiply(&a, &b, format.recipe(), out, device)?;
    let expected = multiply(&a, &b, format.recipe(), out, &Device::cpu())?;

    // The devices sum in different orders, Hopper's fp8 sums keep only 14 bits between promotions,
    // and a sum may then round to the next bf16.
    let is_close =
        |found: f32, expected: f32| (found - expected).abs() <= (0.5 + expected.abs()) / 128.0;
    let pairs = || found.values().zip(expected.values());
    if let Some(index) = pairs().position_first(|(found, expected)| !is_close(found, expected)) {
        let (row, column) = (index / shape.n, index % shape.n);
        let (found, expected) = (found.get(row, column), expected.get(row, column));
        bail!("element [{row}, {column}] is {found}, and {expected} on the CPU device");
    }
    let largest =
        pairs().map(|(found, expected)| (found - expected).abs()).reduce(|| 0.0, f32::max);
    Ok(format!("differs by at most {largest:.1e}"))
}
