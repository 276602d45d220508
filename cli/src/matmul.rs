//! `zellige matmul`: the product of two tensors of a checkpoint.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use zellige::FormatInfo;
use zellige::prelude::*;
use zellige_checkpoints::{Checkpoint, Contents, Description, Weight};
use zellige_kernels::{Matmul, Rounding, dequantize};

use crate::options::{FloatName, PrecisionName, RoundingName, format_help, name_of, recipe};
use crate::output::{note, say};
use crate::quantize::convert;

type Operand = Tensor<AnyFormat, 2>;

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file or checkpoint folder with the operands: floats, or codes with scales
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The safetensors file to write `out` to
    #[arg(value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    options: Options,

    /// How operands that are floats get their MX scales
    #[arg(long, value_name = "R", default_value = "rceil", ignore_case = true)]
    rounding: RoundingName,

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

/// The options that choose a product's kernels.
#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_name = "F", help = format_help("The operands' format (fp8-block means 1x128 for `a`)"))]
    format: FormatInfo,

    /// Another format for `b`
    #[arg(long, value_name = "F")]
    format_b: Option<FormatInfo>,

    /// What a product of MX operands may give up for speed
    #[arg(long, value_name = "P", default_value = "checked", ignore_case = true)]
    precision: PrecisionName,

    /// Leave fp8 sums that have no scales along K in the tensor cores
    #[arg(long)]
    fast_accumulation: bool,

    /// The type of the product
    #[arg(long, value_name = "T", default_value = "bf16", ignore_case = true)]
    out_dtype: FloatName,
}

impl Options {
    /// The formats of `a` and `b`.
    pub fn formats(&self) -> [FormatInfo; 2] {
        let [a, b] = recipe(self.format);
        [a, self.format_b.unwrap_or(b)]
    }

    pub fn multiply(&self, a: &Operand, b: &Operand) -> Result<Operand> {
        let product = Matmul::new()
            .precision(self.precision.into())
            .fast_accumulation(self.fast_accumulation);
        match self.out_dtype {
            FloatName::Bf16 => multiply_into::<bf16>(&product, a, b),
            FloatName::F16 => multiply_into::<f16>(&product, a, b),
            FloatName::F32 => multiply_into::<f32>(&product, a, b),
        }
    }
}

fn multiply_into<C: Float>(product: &Matmul, a: &Operand, b: &Operand) -> Result<Operand> {
    let mut out = a.device()?.zeros::<C, 2>([a.size(0), b.size(0)]).context("tensor `out`")?;
    product.run(a, b, &mut out)?;
    Ok(out.erase())
}

pub fn run(args: &Args, device: &Device) -> Result<()> {
    let checkpoint = Checkpoint::open(&args.input)?;
    ensure!(
        checkpoint.weight("offs").is_err(),
        "tensor `offs` asks for a grouped product, which is not supported; matmul takes `a` [M, K] \
         and `b` [N, K]"
    );
    let [format_a, format_b] = args.options.formats();
    let (a, b) = (
        Source::find(&checkpoint, &args.a, format_a)?,
        Source::find(&checkpoint, &args.b, format_b)?,
    );
    let ([m, k], [n, b_k]) = (a.shape, b.shape);
    ensure!(
        k == b_k,
        "tensors `{}` {:?} and `{}` {:?} must agree on K, their last axis",
        args.a,
        a.shape,
        args.b,
        b.shape
    );

    let mut contents = Contents::new();
    contents.declare("out", Description::new(args.options.out_dtype.format(), &[m, n]))?;
    let mut writer = contents.create(&args.output)?;
    // 4-bit codes come in pairs, and a column of zeros changes neither a scale nor a sum.
    let pads = [&a, &b].iter().any(|it| it.format.is_packed())
        && !a.weight.has_scales()
        && !b.weight.has_scales();
    let (depth, rounding) = (if pads { k.next_multiple_of(2) } else { k }, args.rounding.into());
    let (a, b) = (a.load(depth, rounding, device)?, b.load(depth, rounding, device)?);
    note!("formats: {} by {}", name_of(a.format()), name_of(b.format()));
    writer.write("out", &args.options.multiply(&a, &b)?)?;
    writer.finish()?;
    if args.plan { print_plans(device) } else { Ok(()) }
}

/// An operand in its checkpoint.
struct Source<'a> {
    weight: Weight<'a>,
    shape: [usize; 2],
    /// What it becomes, unless it is quantized already.
    format: FormatInfo,
}

impl<'a> Source<'a> {
    fn find(checkpoint: &'a Checkpoint, name: &str, format: FormatInfo) -> Result<Self> {
        let weight = checkpoint.weight(name)?.assuming(format);
        let Description { format: stored, shape, .. } = weight.describe()?;
        ensure!(
            weight.is_float() || weight.has_scales(),
            "tensor `{name}` holds {stored}; it must be F32, F16 or BF16, or come with scales in `{name}_scale`"
        );
        let because = if shape.len() == 3 { ", as grouped operands are not supported" } else { "" };
        let refusal =
            || format!("tensor `{name}` has shape {shape:?}; it must have rank 2{because}");
        Ok(Self { weight, shape: shape[..].try_into().ok().with_context(refusal)?, format })
    }

    /// The operand on `device`, with zeros after its columns up to `depth`.
    fn load(&self, depth: usize, rounding: Rounding, device: &Device) -> Result<Operand> {
        let ([rows, columns], stored) = (self.shape, self.weight.load(device)?);
        if self.weight.has_scales() || stored.format() == self.format && depth == columns {
            return Ok(stored);
        }
        let converted = || {
            if depth == columns {
                return convert(&stored, self.format, rounding);
            }
            let mut padded = device.zeros_in(stored.format(), [rows, depth])?;
            dequantize(&stored, &mut padded.slice_mut(1, ..columns))?;
            convert(&padded, self.format, rounding)
        };
        converted().with_context(|| format!("tensor `{}`", self.weight.name()))
    }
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
