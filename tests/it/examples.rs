//! The check of each example, so that none needs a binary of its own.

#![allow(dead_code, reason = "each example has a `main`")]
#![allow(clippy::duplicate_mod, reason = "each example includes the common helpers")]

#[path = "../../examples/common/mod.rs"]
pub mod common;

#[path = "../../examples/10_bias_gelu.rs"]
pub mod bias_gelu;
#[path = "../../examples/09_blockwise_gemm.rs"]
pub mod blockwise_gemm;
#[path = "../../examples/04_dropout.rs"]
pub mod dropout;
#[path = "../../examples/11_gated_pair.rs"]
pub mod gated_pair;
#[path = "../../examples/12_grouped_gemm.rs"]
pub mod grouped_gemm;
#[path = "../../examples/03_layer_norm.rs"]
pub mod layer_norm;
#[path = "../../examples/05_matmul.rs"]
pub mod matmul;
#[path = "../../examples/13_online_softmax.rs"]
pub mod online_softmax;
#[path = "../../examples/08_prebuilt_kernels.rs"]
pub mod prebuilt_kernels;
#[path = "../../examples/07_rms_norm_quantize.rs"]
pub mod rms_norm_quantize;
#[path = "../../examples/14_score_closures.rs"]
pub mod score_closures;
#[path = "../../examples/02_softmax.rs"]
pub mod softmax;
#[path = "../../examples/06_tuning.rs"]
pub mod tuning;
#[path = "../../examples/01_vector_add.rs"]
pub mod vector_add;

use anyhow::{Result, ensure};
use zellige::prelude::*;

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.on_each_device(vector_add::check);
    suite.on_each_device(softmax::check);
    suite.on_each_device(layer_norm::check);
    suite.on_each_device(dropout::check);
    suite.on_each_device(matmul::check);
    suite.on_each_device(tuning::check);
    suite.on_each_device(rms_norm_quantize::check);
    suite.on_each_device(prebuilt_kernels::check);
    suite.on_each_device(blockwise_gemm::check);
    suite.on_each_device(bias_gelu::check);
    suite.on_each_device(gated_pair::check);
    suite.on_each_device(grouped_gemm::check);
    suite.on_each_device(online_softmax::check);
    suite.on_each_device(score_closures::check);
    suite.on_each_device(the_longest_row_is_normalized_and_a_longer_one_refused);
}

fn the_longest_row_is_normalized_and_a_longer_one_refused(device: &Device) -> Result<()> {
    let normalize = |length: usize| -> Result<f64> {
        let x = common::random::<bf16, 2>(device, [1, length], 1.0, 1)?;
        let w = common::random(device, [length], 1.0, 2)?;
        let mut y = common::poisoned(device, x.shape())?;
        layer_norm::layer_norm(&x, &w, &w, &mut y, 1, Hints::default())?;
        let w = common::values(&w)?;
        common::compare(&y, &layer_norm::reference(&common::values(&x)?, &w, &w), 5e-3)
    };
    normalize(common::LONGEST_ROW)?;
    let refusal = normalize(common::LONGEST_ROW + 8).unwrap_err();
    ensure!(refusal.to_string().contains("a row must be 1 to 32768 long"), "{refusal}");
    Ok(())
}
