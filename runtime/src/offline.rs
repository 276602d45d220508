//! A device that compiles as a GPU would, with no GPU behind it.

use std::sync::Arc;

use zellige_codegen::{Compiled, Options, Target};
use zellige_dsl::host::Arguments;
use zellige_dsl::ir::Kernel;
use zellige_dsl::number::DType;

use crate::backend::{Backend, Executable, Memory, Timer};
use crate::gpu::{self, Gpu};
use crate::timing::HostTimer;
use crate::{DeviceInfo, Error, Result, cuda};

pub(crate) struct Offline(Gpu);

impl Offline {
    /// As many as an H100 SXM has.
    const MULTIPROCESSORS: u32 = 132;

    pub(crate) fn new(target: Target) -> Self {
        Self(Gpu { target, multiprocessors: Self::MULTIPROCESSORS })
    }

    pub(crate) fn info(&self) -> DeviceInfo {
        let target = self.0.target;
        DeviceInfo {
            id: format!("offline:{target}"),
            name: format!("a stand-in for {target}"),
            target: Some(target),
            unusable: None,
        }
    }
}

impl Backend for Offline {
    fn gpu(&self) -> Option<Gpu> {
        Some(self.0)
    }

    fn allocate(&self, _: DType, _: usize) -> Result<Option<Box<dyn Memory>>> {
        Ok(Some(Box::new(NoMemory)))
    }

    fn load(&self, kernel: &Arc<Kernel>, options: Options) -> Result<Box<dyn Executable>> {
        let target = self.0.target;
        Ok(Box::new(Unloaded { target, compiled: gpu::compile(kernel, target, options)? }))
    }

    fn start_timer(&self) -> Result<Box<dyn Timer>> {
        Ok(Box::new(HostTimer::start()))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

struct NoMemory;

impl Memory for NoMemory {
    fn address(&self) -> u64 {
        0
    }

    fn write(&self, _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: usize, _: &mut [u8]) -> Result<()> {
        Err(Error::Unsupported("a tensor on an offline device has no contents to read"))
    }

    fn fill(&self, _: usize, _: usize, _: u8) -> Result<()> {
        Ok(())
    }
}

struct Unloaded {
    target: Target,
    compiled: Compiled,
}

impl Executable for Unloaded {
    fn launch(&self, _: &Arguments<'_>, _: Option<u64>) -> Result<()> {
        Ok(())
    }

    fn compiled(&self) -> Option<&Compiled> {
        Some(&self.compiled)
    }

    fn binary(&self) -> Result<Vec<u8>> {
        cuda::assemble(self.target, &self.compiled.assembly)
    }
}
