//! The check of each example, so that none needs a binary of its own on a GPU machine.

#![allow(dead_code, reason = "each example has a `main`")]
#![allow(clippy::duplicate_mod, reason = "each example includes the common helpers")]

#[path = "../../examples/bias_gelu/main.rs"]
pub mod bias_gelu;
#[path = "../../examples/blockwise_gemm.rs"]
mod blockwise_gemm;
#[path = "../../examples/gated_pair/main.rs"]
pub mod gated_pair;
#[path = "../../examples/grouped_gemm.rs"]
pub mod grouped_gemm;
#[path = "../../examples/online_softmax.rs"]
pub mod online_softmax;
#[path = "../../examples/row_softmax.rs"]
mod row_softmax;
#[path = "../../examples/vector_add.rs"]
mod vector_add;

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.on_each_device(vector_add::check);
    suite.on_each_device(row_softmax::check);
    suite.on_each_device(blockwise_gemm::check);
    suite.on_each_device(bias_gelu::check);
    suite.on_each_device(gated_pair::check);
    suite.on_each_device(grouped_gemm::check);
    suite.on_each_device(online_softmax::check);
}
