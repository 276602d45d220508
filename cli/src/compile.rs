//! `zellige compile`: a library kernel at any stage of its compilation, without a GPU.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Subcommand, ValueEnum};
use zellige::Target;
use zellige::prelude::*;

use crate::format::{FloatName, FormatName, Operand, with_float, with_format, with_recipe};
use crate::shape::Shape;
use crate::{WrongCall, matmul, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    operation: Operation,

    /// The GPU to compile for
    #[arg(long, global = true, value_name = "T", default_value = "sm_90a")]
    target: Target,

    /// What to write
    #[arg(long, global = true, value_name = "STAGE", default_value = "ptx", ignore_case = true)]
    emit: Stage,

    /// The sizes that select the variant; the quantizer reads M x K
    #[arg(long, global = true, value_name = "MxNxK", default_value_t = Shape::cube(4096))]
    shape: Shape,

    /// Write to this file instead of standard output
    #[arg(short, long, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Operation {
    /// The GEMM
    Matmul(matmul::Formats),
    /// A quantizer
    Quantize {
        /// fp8-1x128, or fp8-block (128x128)
        #[arg(long, value_name = "F")]
        format: FormatName,

        /// The type of the values
        #[arg(long, value_name = "T", default_value = "bf16", ignore_case = true)]
        in_dtype: FloatName,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// The tile IR, as traced
    Ir,
    /// The MLIR that the compiler emits
    Mlir,
    /// NVIDIA's assembly
    Ptx,
    /// A cubin, made by the ptxas that ZELLIGE_PTXAS or PATH names
    Binary,
    /// The compiler's decisions, by source line
    Plan,
}

pub fn run(args: &Args) -> Result<()> {
    let device = Device::offline(args.target);
    launch(&args.operation, args.shape, &device)?;
    let variant = device
        .variants()
        .pop()
        .with_context(|| format!("no kernel is launched for the shape {}", args.shape))?;
    let (plan, ptx) = variant.plan().zip(variant.assembly()).context("nothing was compiled")?;
    let bytes = match args.emit {
        Stage::Ir => variant.ir().to_string().into_bytes(),
        Stage::Mlir => variant.mlir()?.into_bytes(),
        Stage::Ptx => ptx.into(),
        Stage::Binary => assemble(ptx, args.target)?,
        Stage::Plan => plan.to_string().into_bytes(),
    };
    match &args.output {
        Some(path) => output::write_file(path, &bytes),
        None => output::to_stdout(&bytes),
    }
}

/// Launches the operation's kernel, and no other, on fresh tensors.
fn launch(operation: &Operation, shape: Shape, device: &Device) -> Result<()> {
    match *operation {
        Operation::Matmul(ref formats) => with_recipe!(formats.recipe(), A, B => {
            let (a, b) = (device.zeros::<A, 2>(shape.a())?, device.zeros::<B, 2>(shape.b())?);
            with_float!(formats.out_dtype, C => {
                Ok(zellige_kernels::matmul(&a, &b, &mut device.zeros::<C, 2>(shape.out())?)?)
            })
        }),
        Operation::Quantize { format, in_dtype } => {
            ensure!(
                format.info().scaling.is_some(),
                WrongCall(format!("the format {format} has no scales, and so no quantizer"))
            );
            with_float!(in_dtype, T => {
                let values = device.zeros::<T, 2>(shape.a())?;
                with_format!(format, F => F::quantize(&values).map(drop))
            })
        }
    }
}

/// The cubin of `ptx`. A launch gets it from the driver, which a machine without a GPU lacks.
fn assemble(ptx: &str, target: Target) -> Result<Vec<u8>> {
    let ptxas = std::env::var_os("ZELLIGE_PTXAS").filter(|path| !path.is_empty());
    let ptxas = ptxas.unwrap_or_else(|| "ptxas".into());
    let folder = tempfile::tempdir()?;
    let (source, cubin) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
    fs::write(&source, ptx)?;
    let mut command = Command::new(&ptxas);
    command.arg(format!("--gpu-name={target}")).arg("--output-file").args([&cubin, &source]);
    let finished = command.output().with_context(|| {
        format!(
            "--emit binary needs ptxas. Get it with the CUDA toolkit or with `pip install \
             nvidia-cuda-nvcc`, and put it on PATH or name it in ZELLIGE_PTXAS. Cannot run {ptxas:?}"
        )
    })?;
    let complaint = String::from_utf8_lossy(&finished.stderr);
    ensure!(finished.status.success(), "ptxas failed ({}): {}", finished.status, complaint.trim());
    fs::read(cubin).context("ptxas wrote no cubin")
}
