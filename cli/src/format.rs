//! The formats that the command line names, and the one place where a name becomes a type.
//!
//! A new format needs a variant of [`FormatName`], an arm in [`with_format!`], and [`Operand`].

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::ValueEnum;
use zellige::prelude::*;
use zellige::{DType, FormatInfo};
use zellige_kernels::{dequantize, quantize};

use crate::matrix::{Matrix, Parts};

/// The format of one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatName {
    Bf16,
    F16,
    Fp8Rows,
    Fp8Blocks,
}

/// Evaluates `$body` with `$F` standing for the [`Operand`] that `$name` names.
macro_rules! with_format {
    ($name:expr, $F:ident => $body:expr) => {{
        use $crate::format::FormatName;
        match $name {
            FormatName::Bf16 => $crate::format::with_type!($F = zellige::bf16 => $body),
            FormatName::F16 => $crate::format::with_type!($F = zellige::f16 => $body),
            FormatName::Fp8Rows => $crate::format::with_type!($F = zellige::Fp8<1, 128> => $body),
            FormatName::Fp8Blocks => $crate::format::with_type!($F = zellige::Fp8<128, 128> => $body),
        }
    }};
}

/// Evaluates `$body` with `$A` and `$B` standing for the two formats of a [`Recipe`].
macro_rules! with_recipe {
    ($recipe:expr, $A:ident, $B:ident => $body:expr) => {{
        use $crate::format::with_format;
        with_format!($recipe.a, $A => with_format!($recipe.b, $B => $body))
    }};
}

/// Evaluates `$body` with `$T` standing for the float that `$name`, a [`FloatName`], names.
macro_rules! with_float {
    ($name:expr, $T:ident => $body:expr) => {{
        use $crate::format::FloatName;
        match $name {
            FloatName::Bf16 => $crate::format::with_type!($T = zellige::bf16 => $body),
            FloatName::F16 => $crate::format::with_type!($T = zellige::f16 => $body),
            FloatName::F32 => $crate::format::with_type!($T = f32 => $body),
        }
    }};
}

macro_rules! with_type {
    ($alias:ident = $type:ty => $body:expr) => {{
        type $alias = $type;
        $body
    }};
}

pub(crate) use {with_float, with_format, with_recipe, with_type};

impl FormatName {
    pub const ALL: &[Self] = &[Self::Bf16, Self::F16, Self::Fp8Rows, Self::Fp8Blocks];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::Fp8Rows => "fp8-1x128",
            Self::Fp8Blocks => "fp8-block",
        }
    }

    pub fn info(self) -> FormatInfo {
        with_format!(self, F => F::INFO)
    }

    /// What this name means for a product. `fp8-block` is DeepSeek's recipe, with `a` in 1x128.
    pub fn recipe(self) -> Recipe {
        Recipe { a: if self == Self::Fp8Blocks { Self::Fp8Rows } else { self }, b: self }
    }
}

impl fmt::Display for FormatName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FormatName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wanted = text.to_ascii_lowercase().replace('_', "-");
        Self::ALL.iter().copied().find(|format| format.name() == wanted).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|format| format.name()).collect();
            format!("no such format is supported; the formats are: {}", names.join(", "))
        })
    }
}

/// The formats of a product's two operands.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub a: FormatName,
    pub b: FormatName,
}

/// The floats that a quantizer reads and a product writes.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum FloatName {
    Bf16,
    F16,
    F32,
}

impl FloatName {
    pub fn dtype(self) -> DType {
        with_float!(self, T => T::INFO.code)
    }

    pub fn of(dtype: DType) -> Option<Self> {
        Self::value_variants().iter().copied().find(|name| name.dtype() == dtype)
    }
}

/// A format that a product's operand can have.
pub trait Operand: StaticFormat {
    /// Rounds or quantizes `values` onto `device`.
    fn encode(values: &Matrix, device: &Device) -> Result<Tensor<Self, 2>>;

    /// Runs this format's quantizer.
    fn quantize<T: Float>(_values: &Tensor<T, 2>) -> Result<Tensor<Self, 2>> {
        bail!("{} has no scales, and so no quantizer", Self::INFO)
    }

    /// The values of `tensor`.
    fn decode(tensor: &Tensor<Self, 2>) -> Result<Matrix>;

    /// The tensor on `device` that stores `parts`.
    fn upload(parts: &Parts, device: &Device) -> Result<Tensor<Self, 2>>;

    /// What `tensor` stores.
    fn download(tensor: &Tensor<Self, 2>) -> Result<Parts>;
}

macro_rules! plain_operands {
    ($($float:ty),*) => {$(
        impl Operand for $float {
            fn encode(values: &Matrix, device: &Device) -> Result<Tensor<Self, 2>> {
                values.upload(device)
            }

            fn decode(tensor: &Tensor<Self, 2>) -> Result<Matrix> {
                Matrix::download(tensor)
            }

            fn upload(parts: &Parts, device: &Device) -> Result<Tensor<Self, 2>> {
                parts.codes.upload(device)
            }

            fn download(tensor: &Tensor<Self, 2>) -> Result<Parts> {
                Ok(Parts { codes: Matrix::download(tensor)?, scales: None })
            }
        }
    )*};
}

plain_operands!(bf16, f16);

impl<const R: usize, const C: usize> Operand for Fp8<R, C> {
    fn encode(values: &Matrix, device: &Device) -> Result<Tensor<Self, 2>> {
        let float = FloatName::of(values.dtype()).unwrap_or(FloatName::F32);
        with_float!(float, T => Self::quantize(&values.upload::<T>(device)?))
    }

    fn quantize<T: Float>(values: &Tensor<T, 2>) -> Result<Tensor<Self, 2>> {
        let mut quantized = values.device()?.zeros(values.shape())?;
        quantize(values, &mut quantized)?;
        Ok(quantized)
    }

    fn decode(tensor: &Tensor<Self, 2>) -> Result<Matrix> {
        let mut values = tensor.device()?.zeros::<f32, 2>(tensor.shape())?;
        dequantize(tensor, &mut values)?;
        Matrix::download(&values)
    }

    fn upload(parts: &Parts, device: &Device) -> Result<Tensor<Self, 2>> {
        let Some(scales) = &parts.scales else { bail!("{} needs its scales", Self::INFO) };
        Ok(Tensor::from_parts(parts.codes.upload(device)?, scales.upload(device)?)?)
    }

    fn download(tensor: &Tensor<Self, 2>) -> Result<Parts> {
        let scales = Some(Matrix::download(&tensor.scales())?);
        Ok(Parts { codes: Matrix::download(&tensor.codes())?, scales })
    }
}
