//! The border with MLIR: building a module, and lowering it to assembly.

pub mod amdgpu;
mod builder;
mod lower;
mod ssa;

pub use builder::{Builder, PendingOp, Variable};
pub use lower::{Failure, Session};
pub use ssa::Ssa;
