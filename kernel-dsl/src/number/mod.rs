//! Element types, and the scaled formats built from them.

mod dtype;
mod element;
mod format;
mod fp8;
mod info;
mod mx;

pub use dtype::DType;
pub use element::{Element, Float, Integer, Number};
pub use format::{
    AnyFormat, Format, Fp8, Fp8Row, Fp8Tensor, Mxfp4, Mxfp8, Mxfp8E5m2, Nvfp4, Scaled, StaticFormat,
};
pub use fp8::{e4m3, e5m2};
pub use half::{bf16, f16};
pub use info::{FormatInfo, Scaling, UnknownFormat};
pub use mx::{e2m1, e8m0};
