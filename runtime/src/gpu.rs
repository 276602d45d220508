//! What all GPUs share, whoever makes them: compiling, and sizing a launch.

use zellige_codegen::{Compiled, Launch, Options, Target};
use zellige_dsl::ir::Kernel;

use crate::Result;

/// Why a build without the compiler cannot use a GPU.
pub(crate) const NO_JIT: &str =
    "Zellige was built without its `jit` feature, so kernels run on the CPU device only";

/// What compilation needs to know of a GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gpu {
    pub target: Target,
    pub multiprocessors: u32,
}

/// The target's assembly for `kernel`.
#[cfg(feature = "jit")]
pub(crate) fn compile(kernel: &Kernel, target: Target, options: Options) -> Result<Compiled> {
    Ok(zellige_codegen::compile(kernel, target, options)?)
}

/// The MLIR that [`compile`] lowers.
#[cfg(feature = "jit")]
pub(crate) fn mlir(kernel: &Kernel, target: Target, options: Options) -> Result<String> {
    Ok(zellige_codegen::mlir(kernel, target, options)?)
}

#[cfg(not(feature = "jit"))]
pub(crate) fn compile(_: &Kernel, _: Target, _: Options) -> Result<Compiled> {
    Err(crate::Error::Unsupported(NO_JIT))
}

#[cfg(not(feature = "jit"))]
pub(crate) fn mlir(_: &Kernel, _: Target, _: Options) -> Result<String> {
    Err(crate::Error::Unsupported(NO_JIT))
}

/// How many blocks to launch for grids of `steps` steps, if `capacity` blocks can run at once.
pub(crate) fn blocks(launch: &Launch, steps: Option<u64>, capacity: u32) -> u32 {
    let largest = i32::MAX as u32 / launch.cluster * launch.cluster;
    let limit = if launch.persistent { capacity } else { largest };
    let wanted = steps.map_or(capacity, |steps| steps.min(limit.into()) as u32);
    wanted.max(1).next_multiple_of(launch.cluster)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_a_positive_number_of_whole_clusters() {
        let count = |cluster, persistent, steps| {
            let params = vec![];
            blocks(
                &Launch { threads: 128, shared_bytes: 0, cluster, persistent, params },
                steps,
                132,
            )
        };
        assert_eq!(count(1, true, Some(0)), 1);
        assert_eq!(count(2, true, Some(0)), 2);
        assert_eq!(count(2, true, Some(7)), 8);
        assert_eq!(count(2, true, Some(1000)), 132);
        assert_eq!(count(1, false, Some(1000)), 1000);
        assert_eq!(count(1, false, None), 132);
        assert_eq!(count(2, false, Some(u64::MAX)), (1 << 31) - 2);
    }
}
