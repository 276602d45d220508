//! What a kind of device must provide.
//!
//! A device has one queue. Its work happens in the order of the calls, perhaps after they return.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use zellige_codegen::{Compiled, Options};
use zellige_dsl::host::Arguments;
use zellige_dsl::ir::Kernel;
use zellige_dsl::number::DType;

use crate::Result;
use crate::gpu::Gpu;

/// One device.
pub(crate) trait Backend: Send + Sync {
    /// The GPU that kernels are compiled for, unless they are interpreted.
    fn gpu(&self) -> Option<Gpu>;

    /// Zeroed memory for elements of type `dtype`, aligned to 16 bytes or more. `None` if there is
    /// not enough.
    fn allocate(&self, dtype: DType, bytes: usize) -> Result<Option<Box<dyn Memory>>>;

    /// As [`Self::allocate`], for memory that is soon dropped and may start out holding anything.
    fn allocate_workspace(&self, dtype: DType, bytes: usize) -> Result<Option<Box<dyn Memory>>> {
        // NaNs give away a kernel that reads what it has not written.
        let memory = self.allocate(dtype, bytes)?;
        memory.iter().try_for_each(|memory| memory.fill(0, bytes, 0xFF))?;
        Ok(memory)
    }

    /// Makes a verified kernel ready to run.
    fn load(&self, kernel: &Arc<Kernel>, options: Options) -> Result<Box<dyn Executable>>;

    /// Queues the start of a timer.
    fn start_timer(&self) -> Result<Box<dyn Timer>>;

    /// Waits until the queue is empty.
    fn synchronize(&self) -> Result<()>;
}

/// An allocation, which may be dropped while queued work still uses it.
///
/// Offsets are in bytes. Callers ask for whole elements that lie inside it.
pub(crate) trait Memory: Any + Send + Sync {
    /// The device address of the first byte.
    fn address(&self) -> u64;

    /// Copies from the host.
    fn write(&self, offset: usize, source: &[u8]) -> Result<()>;

    /// Copies to the host, once all queued work is done.
    fn read(&self, offset: usize, destination: &mut [u8]) -> Result<()>;

    /// Queues the setting of `bytes` bytes to `value`.
    fn fill(&self, offset: usize, bytes: usize, value: u8) -> Result<()>;
}

/// A kernel, ready to run on one device.
pub(crate) trait Executable: Send + Sync {
    /// Queues a launch. The arrays are on this device and of the classes that the kernel was traced
    /// for. `steps` counts the steps of all its grids, if the host can tell.
    fn launch(&self, arguments: &Arguments<'_>, steps: Option<u64>) -> Result<()>;

    /// What the compiler made of the kernel, unless it is interpreted.
    fn compiled(&self) -> Option<&Compiled>;

    /// Its machine code.
    fn binary(&self) -> Result<Vec<u8>>;
}

/// Two marks in the queue.
pub(crate) trait Timer: Send + Sync {
    /// Queues the second mark.
    fn stop(&mut self) -> Result<()>;

    /// Waits for the second mark, and tells how long after the first it came.
    fn elapsed(&self) -> Result<Duration>;
}
