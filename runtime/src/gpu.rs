//! What all GPUs share, whoever makes them: their description, and the size of a launch.

use zellige_codegen::{Launch, Target};

/// What compilation knows of a GPU.
///
/// A [`Target`] converts to the flagship of its generation. Describe a smaller GPU from there:
///
/// ```
/// # use zellige_runtime::{Device, Gpu, Target};
/// let a10 = Gpu::from(Target::Sm80).with_multiprocessors(72).with_shared_bytes(101_376);
/// let stand_in = Device::offline(a10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// What its kernels are compiled for.
    pub target: Target,
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The shared memory that one block may use.
    pub shared_bytes: u32,
}

impl From<Target> for Gpu {
    fn from(target: Target) -> Self {
        // The A100, L40, B200, RTX 5090, MI355X and H100 SXM.
        let multiprocessors = match target {
            Target::Sm80 => 108,
            Target::Sm89 => 142,
            Target::Sm100 => 148,
            Target::Sm120 => 170,
            Target::Gfx950 => 256,
            _ => 132,
        };
        Self { target, multiprocessors, shared_bytes: target.shared_bytes() }
    }
}

impl Gpu {
    /// The environment variable that makes every GPU run an older target's code.
    pub(crate) const TARGET_VARIABLE: &str = "ZELLIGE_TARGET";

    /// The same GPU with `count` multiprocessors, and at least one.
    #[must_use]
    pub fn with_multiprocessors(self, count: u32) -> Self {
        Self { multiprocessors: count.max(1), ..self }
    }

    /// The same GPU with `bytes` of shared memory for a block, and no more than its target has.
    #[must_use]
    pub fn with_shared_bytes(self, bytes: u32) -> Self {
        Self { shared_bytes: bytes.min(self.target.shared_bytes()), ..self }
    }

    /// No less than its largest cache holds.
    #[doc(hidden)]
    pub fn cache_bytes(self) -> usize {
        match self.target {
            // The Infinity Cache, which lies behind the L2 caches.
            Target::Gfx950 => (self.multiprocessors as usize) << 20,
            _ => 128 << 20,
        }
    }

    /// Whether every GPU that runs our target runs the code of `target` too.
    pub(crate) fn runs(self, target: Target) -> bool {
        let [major, minor] = self.target.compute_capability();
        target == self.target || target.runs_on(major, minor)
    }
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
