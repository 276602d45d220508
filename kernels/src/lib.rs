//! Block-scaled matrix products, quantizers and attention, written in Zellige's public language.
//!
//! DeepSeek's recipe, from bf16 activations and weights:
//!
//! ```
//! use zellige::prelude::*;
//! use zellige_kernels::{matmul, quantize};
//!
//! let device = Device::cpu();
//! let x = device.upload(&[bf16::from_f32(0.5); 4 * 256], [4, 256])?;
//! let w = device.upload(&[bf16::from_f32(2.0); 8 * 256], [8, 256])?;
//!
//! let mut a: Tensor<Fp8<1, 128>, 2> = device.zeros(x.shape())?;
//! let mut b: Tensor<Fp8<128, 128>, 2> = device.zeros(w.shape())?;
//! let mut c: Tensor<bf16, 2> = device.zeros([4, 8])?;
//! quantize(&x, &mut a)?;
//! quantize(&w, &mut b)?;
//! matmul(&a, &b, &mut c)?;
//! assert_eq!(c.to_vec()?, [bf16::from_f32(256.0); 4 * 8]);
//! # Ok::<(), zellige::Error>(())
//! ```

mod attention;
mod grouped;
mod matmul;
mod moe;
mod quantize;

#[doc(hidden)]
pub use attention::PreparedQueries;
pub use attention::{Attention, AttentionTask, AttentionVariant, PreparedKv, ScorePlace, attend};
pub use grouped::{
    GroupedMatmul, ends_from_sizes, grouped_matmul, grouped_matmul_along_k, masked_matmul,
};
#[doc(hidden)]
pub use matmul::Strategy;
pub use matmul::{FoldedWeights, Matmul, Precision, gemm, matmul, matmul_with, tiling_for};
pub use moe::{KeptInput, Moe, MoeWorkspace};
pub use quantize::{
    BlockedScales, BlockedTensor, BlockedView, GroupedScales, Grouping, PaddedGroups, Rounding,
    dequantize, quantize, quantize_blocked, quantize_pinned, quantize_with, to_mx,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/matmul.md")]
struct MatmulManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/grouped.md")]
struct GroupedManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/formats.md")]
struct FormatsManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/moe.md")]
struct MoeManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/attention.md")]
struct AttentionManual;
