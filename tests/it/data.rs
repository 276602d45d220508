//! The embedded test data. `tests/data/README.md` tells where it comes from.

use anyhow::{Context, Result, ensure};
use safetensors::SafeTensors;
use zellige::prelude::*;

use crate::matrix::Matrix;

/// The bytes of a safetensors file.
pub struct File(&'static [u8]);

pub static FORMATS: File = File(include_bytes!("../data/formats.safetensors"));
pub static FP8_SCALED: File = File(include_bytes!("../data/fp8_scaled.safetensors"));
pub static MX_QUANT: File = File(include_bytes!("../data/mx_quant.safetensors"));
pub static MX_CORNER: File = File(include_bytes!("../data/mx_corner_dev.safetensors"));
pub static LAYOUTS: File = File(include_bytes!("../data/layouts.safetensors"));
pub static GROUPED_GEMM: File = File(include_bytes!("../data/grouped_gemm.safetensors"));
pub static MOE: File = File(include_bytes!("../data/moe.safetensors"));
pub static GPT2_LINEAR: File = File(include_bytes!("../data/gpt2_linear.safetensors"));
pub static GPT2_ATTENTION: File = File(include_bytes!("../data/gpt2_attention.safetensors"));

impl File {
    /// The bits of the tensor `name`, as `T`s. A vector becomes one row.
    pub fn get<T: Number>(&self, name: &str) -> Result<Matrix<T>> {
        let file = SafeTensors::deserialize(self.0)?;
        let tensor = file.tensor(name).with_context(|| name.to_owned())?;
        ensure!(tensor.dtype().bitsize() == 8 * size_of::<T>(), "{name} holds {}", tensor.dtype());
        let elements = bytemuck::pod_collect_to_vec(tensor.data());
        let columns = *tensor.shape().last().context("a scalar is no matrix")?;
        Ok(Matrix { shape: [elements.len() / columns, columns], elements })
    }
}
