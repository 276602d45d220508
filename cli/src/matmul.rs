//! `zellige matmul`: the product of two tensors in a file.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use zellige::prelude::*;

use crate::format::{FloatName, FormatName, Recipe, with_float, with_recipe};
use crate::input::{Stored, TensorFile, file_dtype};
use crate::matrix::Matrix;
use crate::output::{self, note, say};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file with the operands: floats, or codes with `a_scale` and `b_scale`
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The safetensors file to write `out` to
    #[arg(value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    formats: Formats,

    /// The tensor to take as `a`
    #[arg(long, value_name = "NAME", default_value = "a")]
    a: String,

    /// The tensor to take as `b`
    #[arg(long, value_name = "NAME", default_value = "b")]
    b: String,

    /// Print the compiler's plan for each kernel that ran
    #[arg(long)]
    plan: bool,
}

/// The options that choose a product's variant.
#[derive(clap::Args)]
pub struct Formats {
    /// bf16, f16, fp8-1x128, or fp8-block (1x128 for `a`, 128x128 for `b`)
    #[arg(long, value_name = "F")]
    format: FormatName,

    /// Another format for `b`
    #[arg(long, value_name = "F")]
    format_b: Option<FormatName>,

    /// The type of the product
    #[arg(long, value_name = "T", default_value = "bf16", ignore_case = true)]
    pub out_dtype: FloatName,
}

impl Formats {
    pub fn recipe(&self) -> Recipe {
        let recipe = self.format.recipe();
        Recipe { b: self.format_b.unwrap_or(recipe.b), ..recipe }
    }
}

pub fn run(args: &Args, device: &Device) -> Result<()> {
    output::ensure_writable(&args.output)?;
    let [a, b] = read_operands(args).with_context(|| args.input.display().to_string())?;
    let out = multiply(&a, &b, args.formats.recipe(), args.formats.out_dtype, device)?;

    let view = TensorView::new(file_dtype(out.dtype())?, out.shape().to_vec(), out.bytes())?;
    output::write_file(&args.output, &safetensors::serialize([("out", view)], None)?)?;
    if args.plan { print_plans(device) } else { Ok(()) }
}

fn read_operands(args: &Args) -> Result<[Stored; 2]> {
    let file = TensorFile::open(&args.input)?;
    ensure!(
        !file.contains("offs"),
        "tensor `offs` asks for a grouped product, which is not supported; matmul takes `a` [M, K] \
         and `b` [N, K]"
    );
    let recipe = args.formats.recipe();
    let (a, b) = (file.operand(&args.a, recipe.a)?, file.operand(&args.b, recipe.b)?);
    ensure!(
        a.shape()[1] == b.shape()[1],
        "tensors `{}` {:?} and `{}` {:?} must agree on K, their last axis",
        args.a,
        a.shape(),
        args.b,
        b.shape()
    );
    Ok([a, b])
}

/// `a` · `b`ᵀ in the formats of `recipe`, on `device`.
pub fn multiply(
    a: &Stored,
    b: &Stored,
    recipe: Recipe,
    out: FloatName,
    device: &Device,
) -> Result<Matrix> {
    let shape = [a.shape()[0], b.shape()[0]];
    with_recipe!(recipe, A, B => {
        let (a, b) = (a.upload::<A>(device)?, b.upload::<B>(device)?);
        with_float!(out, C => {
            let mut c = device.zeros::<C, 2>(shape).context("tensor `out`")?;
            zellige_kernels::matmul(&a, &b, &mut c)?;
            Matrix::download(&c)
        })
    })
}

fn print_plans(device: &Device) -> Result<()> {
    if device.target().is_none() {
        note!("the CPU device makes no plans; `zellige compile matmul --emit plan` shows a GPU's");
    }
    for plan in device.variants().iter().filter_map(|variant| variant.plan()) {
        say!("{plan}")?;
    }
    Ok(())
}
