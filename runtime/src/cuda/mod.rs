//! NVIDIA GPUs, through the driver alone: users need no CUDA toolkit.

mod context;
mod driver;
mod jit;
mod memory;
mod module;
mod tensor_map;
mod timer;

use std::sync::Arc;

use zellige_codegen::{Options, Target};
use zellige_dsl::ir::Kernel;
use zellige_dsl::number::DType;

use crate::backend::{Backend, Executable, Memory, Timer};
use crate::gpu::{self, Gpu};
use crate::{DeviceInfo, Error, Result};
use context::{Card, Context};
use memory::DeviceMemory;
use module::Module;
use timer::EventTimer;

pub(crate) struct Cuda {
    context: Arc<Context>,
    gpu: Gpu,
}

impl Cuda {
    pub(crate) fn open(ordinal: usize) -> Result<(DeviceInfo, Self)> {
        let unavailable = |reason| Error::Unavailable { device: format!("cuda:{ordinal}"), reason };
        if !driver::is_installed() {
            return Err(unavailable("the NVIDIA driver (libcuda) is not installed".to_owned()));
        }
        let cards = Card::all().map_err(|error| unavailable(error.to_string()))?;
        let Some(card) = cards.get(ordinal) else {
            return Err(unavailable(format!("the number of NVIDIA GPUs is {}", cards.len())));
        };
        let target = target(card).map_err(unavailable)?;
        let gpu = Gpu { target, multiprocessors: card.multiprocessors };
        Ok((describe(ordinal, card), Self { context: Arc::new(Context::new(card)?), gpu }))
    }
}

/// Every NVIDIA GPU; none without a working driver.
pub(crate) fn list() -> Vec<DeviceInfo> {
    let cards = Card::all().unwrap_or_default();
    cards.iter().enumerate().map(|(ordinal, card)| describe(ordinal, card)).collect()
}

/// The cubin for `ptx`, from the driver of any GPU of that target.
pub(crate) fn assemble(wanted: Target, ptx: &str) -> Result<Vec<u8>> {
    let cards = Card::all().unwrap_or_default();
    let card = cards.iter().find(|card| target(card) == Ok(wanted)).ok_or(Error::Unsupported(
        "the NVIDIA driver makes the machine code, and needs a GPU of that target to do so; \
         without one, give the PTX to ptxas",
    ))?;
    jit::cubin(&Context::new(card)?, ptx)
}

fn target(card: &Card) -> Result<Target, String> {
    let [major, minor] = card.compute_capability;
    Target::for_compute_capability(major, minor)
        .ok_or_else(|| format!("Zellige has no back end for compute capability {major}.{minor}"))
}

fn describe(ordinal: usize, card: &Card) -> DeviceInfo {
    let no_jit = || cfg!(not(feature = "jit")).then(|| gpu::NO_JIT.to_owned());
    DeviceInfo {
        id: format!("cuda:{ordinal}"),
        name: card.name.clone(),
        target: target(card).ok(),
        unusable: target(card).err().or_else(no_jit),
    }
}

impl Backend for Cuda {
    fn gpu(&self) -> Option<Gpu> {
        Some(self.gpu)
    }

    fn allocate(&self, _: DType, bytes: usize) -> Result<Option<Box<dyn Memory>>> {
        Ok(DeviceMemory::zeroed(&self.context, bytes)?.map(|memory| Box::new(memory) as _))
    }

    fn allocate_workspace(&self, _: DType, bytes: usize) -> Result<Option<Box<dyn Memory>>> {
        let memory = DeviceMemory::new(&self.context, self.context.workspaces, bytes)?;
        Ok(memory.map(|memory| Box::new(memory) as _))
    }

    fn load(&self, kernel: &Arc<Kernel>, options: Options) -> Result<Box<dyn Executable>> {
        let compiled = gpu::compile(kernel, self.gpu.target, options)?;
        Ok(Box::new(Module::load(&self.context, compiled)?))
    }

    fn start_timer(&self) -> Result<Box<dyn Timer>> {
        Ok(Box::new(EventTimer::start(&self.context)?))
    }

    fn synchronize(&self) -> Result<()> {
        self.context.synchronize()
    }
}
