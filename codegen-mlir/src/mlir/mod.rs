//! The border with MLIR: building a module, and lowering it to assembly.

mod builder;
mod lower;
mod ssa;

pub use builder::{Builder, Variable};
pub use lower::{Failure, Session};
pub use ssa::Ssa;
