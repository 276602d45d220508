//! How long a user waits: for a kernel's first launch on a GPU, and for the CPU device.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use zellige::prelude::*;
use zellige_kernels::matmul;

use super::Suite;
use crate::bench::Bench;
use crate::bench::problem::{Input, Problem};
use crate::bench::reference::Reference;
use crate::bench::report::{Entry, Row};
use crate::bench::stopwatch::POISON;
use crate::format::{FormatName, Operand};
use crate::matrix::Matrix;
use crate::output::say;
use crate::shape::Shape;

/// The hidden subcommand that calls [`first_launches`].
pub const FIRST_LAUNCHES_COMMAND: &str = "first-launches";

/// The second linear layer of a GPT-2 MLP, cut to 256 outputs, on 206 tokens.
const GPT2: Shape = Shape::new(206, 256, 3072);

type Activations = Fp8<1, 128>;
type Weights = Fp8<128, 128>;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let entries = cpu_products(bench.args.rounds)?;
    bench.report.add(Row::new(Suite::Latency, "CPU device", GPT2, None, entries))?;

    for shape in bench.shapes("latency of first launches", &[Shape::cube(4096)])? {
        let entries = first_launches_in_child(&bench.device, shape)?;
        bench.report.add(Row::new(Suite::Latency, "first launch", shape, None, entries))?;
    }
    Ok(())
}

/// Times the whole way from bf16 values on the host to their fp8 product on the host.
fn cpu_products(rounds: usize) -> Result<Vec<Entry>> {
    let cpu = Device::cpu();
    let values = [Matrix::normal(GPT2.a(), 1.0, 1)?, Matrix::normal(GPT2.b(), 1.0, 2)?];
    let (mut seconds, mut error) = (Vec::new(), 0.0);
    for _ in 0..=rounds {
        let start = Instant::now();
        let (a, b) = (Activations::encode(&values[0], &cpu)?, Weights::encode(&values[1], &cpu)?);
        let mut c = cpu.zeros::<bf16, 2>(GPT2.out())?;
        matmul(&a, &b, &mut c)?;
        let product = Matrix::download(&c)?;
        seconds.push(start.elapsed().as_secs_f64());

        let (a, b) = (Input::checked(a, &values[0])?, Input::checked(b, &values[1])?);
        error = Reference::product(&a, &b).check(&product)?;
    }
    let later = seconds.split_off(1);
    Ok(vec![
        Entry::timed("quantize and multiply, first call", seconds, None, error),
        Entry::timed("quantize and multiply, later calls", later, None, error),
    ])
}

/// A launch is cold only in a process that has compiled nothing, with the driver's cache off.
fn first_launches_in_child(device: &Device, shape: Shape) -> Result<Vec<Entry>> {
    let child = Command::new(std::env::current_exe()?)
        .args([FIRST_LAUNCHES_COMMAND, &shape.to_string(), "--device", &device.to_string()])
        .env("CUDA_CACHE_DISABLE", "1")
        .output()
        .context("cannot start a process for the first launches")?;
    let complaint = String::from_utf8_lossy(&child.stderr);
    ensure!(
        child.status.success(),
        "the first launches failed ({}): {}",
        child.status,
        complaint.trim()
    );
    Ok(serde_json::from_slice(&child.stdout)?)
}

/// Times the first launch of the library's main variants, and prints the entries as JSON.
///
/// The first of them also pays for starting LLVM, as a user's first launch does.
pub fn first_launches(device: &Device, shape: Shape) -> Result<()> {
    let entries = [
        first_quantize::<Activations>(FormatName::Fp8Rows, shape.a(), device)?,
        first_quantize::<Weights>(FormatName::Fp8Blocks, shape.b(), device)?,
        first_matmul::<Activations, Weights, bf16>(FormatName::Fp8Blocks, shape, device)?,
        first_matmul::<Activations, Weights, f32>(FormatName::Fp8Blocks, shape, device)?,
        first_matmul::<bf16, bf16, bf16>(FormatName::Bf16, shape, device)?,
    ];
    say!("{}", serde_json::to_string(&entries)?)
}

fn first_quantize<F: Operand>(
    name: FormatName,
    shape: [usize; 2],
    device: &Device,
) -> Result<Entry> {
    let values = Matrix::normal(shape, 1.0, 1)?;
    let uploaded = values.upload::<bf16>(device)?;
    let (quantized, seconds) = wall_clock(device, || F::quantize(&uploaded))?;
    let error = Input::checked(quantized, &values)?.error;
    Ok(Entry::timed(&format!("quantize to {name}"), vec![seconds], None, error))
}

fn first_matmul<A: Operand, B: Operand, C: Float>(
    name: FormatName,
    shape: Shape,
    device: &Device,
) -> Result<Entry> {
    let Problem { a, b, reference, .. } = Problem::<A, B>::random(shape, device)?;
    let mut c = device.zeros::<C, 2>(shape.out())?;
    c.fill_bytes(POISON)?;
    let ((), seconds) = wall_clock(device, || Ok(matmul(&a.tensor, &b.tensor, &mut c)?))?;
    let error = reference.check(&Matrix::download(&c)?)?;
    Ok(Entry::timed(&format!("matmul {name} to {}", C::INFO), vec![seconds], None, error))
}

/// The seconds from calling `launch` on an idle device until the device is idle again.
fn wall_clock<T>(device: &Device, launch: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    device.synchronize()?;
    let start = Instant::now();
    let result = launch()?;
    device.synchronize()?;
    Ok((result, start.elapsed().as_secs_f64()))
}
