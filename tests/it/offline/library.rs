//! Every library kernel, in each tiling that the library picks, assembles without a flaw.

use anyhow::{Context, Result};
use zellige::prelude::*;
use zellige_kernels::{dequantize, matmul, quantize};

use super::{Launch, compile, ptxas};
use crate::suite::Suite;

type Activations = Fp8<1, 128>;
type Weights = Fp8<128, 128>;

/// One for each tiling, with and without pairs; then rows that TMA cannot take.
const SHAPES: [[usize; 3]; 8] = [
    [4096, 4096, 4096],
    [384, 16384, 4096],
    [1536, 1536, 4096],
    [1408, 1536, 4096],
    [1024, 1280, 4096],
    [206, 256, 3072],
    [4096, 4096, 4099],
    [206, 255, 103],
];

pub fn product<A: StaticFormat, B: StaticFormat, C: Float>(
    device: &Device,
    [m, n, k]: [usize; 3],
) -> zellige::Result<()> {
    let (a, b) = (device.zeros::<A, 2>([m, k])?, device.zeros::<B, 2>([n, k])?);
    matmul(&a, &b, &mut device.zeros::<C, 2>([m, n])?)
}

pub fn blockwise_gemm(device: &Device) -> zellige::Result<()> {
    product::<Activations, Weights, bf16>(device, SHAPES[0])
}

pub fn quantizer<T: Float, const ROWS: usize>(device: &Device) -> zellige::Result<()> {
    quantize(&device.zeros::<T, 2>([4096; 2])?, &mut device.zeros::<Fp8<ROWS, 128>, 2>([4096; 2])?)
}

fn dequantizer<const ROWS: usize>(device: &Device) -> zellige::Result<()> {
    dequantize(
        &device.zeros::<Fp8<ROWS, 128>, 2>([4096; 2])?,
        &mut device.zeros::<f32, 2>([4096; 2])?,
    )
}

pub fn register(suite: &mut Suite) {
    type Product = fn(&Device, [usize; 3]) -> zellige::Result<()>;
    let products: [(&str, Product); 6] = [
        ("fp8_block", product::<Activations, Weights, bf16>),
        ("fp8_block_to_f32", product::<Activations, Weights, f32>),
        ("fp8_1x128", product::<Activations, Activations, bf16>),
        ("bf16", product::<bf16, bf16, bf16>),
        ("bf16_to_f32", product::<bf16, bf16, f32>),
        ("f16", product::<f16, f16, f16>),
    ];
    for (name, product) in products {
        for shape @ [m, n, k] in SHAPES {
            let name = format!("offline::library::matmul_{name}_{m}x{n}x{k}");
            suite.named_with_ptxas(&name, move || is_flawless(|device| product(device, shape)));
        }
    }
    let converters: [(&str, Launch); 6] = [
        ("quantize_bf16_1x128", quantizer::<bf16, 1>),
        ("quantize_bf16_128x128", quantizer::<bf16, 128>),
        ("quantize_f32_1x128", quantizer::<f32, 1>),
        ("quantize_f32_128x128", quantizer::<f32, 128>),
        ("dequantize_1x128", dequantizer::<1>),
        ("dequantize_128x128", dequantizer::<128>),
    ];
    for (name, launch) in converters {
        suite.named_with_ptxas(&format!("offline::library::{name}"), move || is_flawless(launch));
    }
}

pub fn is_flawless(launch: impl FnOnce(&Device) -> zellige::Result<()>) -> Result<()> {
    let variant = compile(launch)?;
    let (ptx, plan) = variant.assembly().zip(variant.plan()).context("nothing was compiled")?;
    ptxas::assemble(ptx)?.expect_flawless(plan)
}
