//! Zellige's compiler: from tile IR to GPU code. It needs no GPU, and knows no kernel.

mod abi;
mod plan;
mod target;

pub use abi::{Launch, Param, TensorMap, TensorMapAxis, TensorMapGeometry};
pub use plan::Plan;
pub use target::{Target, UnknownTarget};

/// What a launch knows and its kernel's IR does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whether the grid is large and even enough for its steps to run in pairs.
    pub pairs: bool,
}

/// A kernel, compiled for one target.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The name of its entry point.
    pub symbol: String,
    /// Its assembly text.
    pub assembly: String,
    /// How to launch it.
    pub launch: Launch,
    /// What the compiler decided, by source line.
    pub plan: Plan,
}

/// Compiles `kernel` to the target's assembly.
#[cfg(feature = "mlir")]
pub fn compile(
    kernel: &zellige_dsl::ir::Kernel,
    _: Target,
    _: Options,
) -> Result<Compiled, zellige_dsl::ir::KernelError> {
    Err(kernel.error(kernel.position, "no back end yet"))
}

/// The MLIR that [`compile`] lowers, as text.
#[cfg(feature = "mlir")]
pub fn mlir(
    kernel: &zellige_dsl::ir::Kernel,
    _: Target,
    _: Options,
) -> Result<String, zellige_dsl::ir::KernelError> {
    Err(kernel.error(kernel.position, "no back end yet"))
}
