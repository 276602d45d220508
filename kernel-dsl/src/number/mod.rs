//! Element types, and the scaled formats built from them.

mod dtype;
mod element;
mod format;
mod fp8;
mod mx;

pub use dtype::DType;
pub use element::{Element, Float, Integer, Number};
pub use format::{Format, FormatInfo, Fp8, Scaled, Scaling};
pub use fp8::{e4m3, e5m2};
pub use half::{bf16, f16};
pub use mx::{e2m1, e8m0};
