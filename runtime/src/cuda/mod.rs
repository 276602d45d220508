//! NVIDIA GPUs, through the driver alone: users need no CUDA toolkit.

mod calls;
mod interop;
mod jit;
mod kernel;
mod ptx_compiler;
mod tensor_map;

use std::ptr;
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use zellige_codegen::{Compiled, Target};

use crate::Result;
use crate::backend::Executable;
use crate::driver::{self, Api, Card, Context, Driver, Handle, Maker};
use calls::call;
pub use interop::{CudarcStream, Loans};
use kernel::CudaKernel;
pub(crate) use ptx_compiler::assemble;

pub(crate) static NVIDIA: Maker = Maker { name: "NVIDIA", kind: "cuda", driver: Cuda::get };

struct Cuda(Api);

impl Cuda {
    fn get() -> Result<&'static dyn Driver, String> {
        static CUDA: LazyLock<Option<Cuda>> = LazyLock::new(|| {
            // SAFETY: it is CUDA's driver.
            calls::library().map(|library| Cuda(unsafe { Api::find(library, &calls::DIALECT) }))
        });
        Ok(CUDA.as_ref().ok_or("the NVIDIA driver (libcuda) is not installed")?)
    }
}

impl Driver for Cuda {
    fn api(&self) -> &Api {
        &self.0
    }

    fn cards(&self) -> Result<Vec<Card>> {
        let mut count = 0;
        // SAFETY: `cuInit` may be repeated, and `count` is there to be written.
        unsafe {
            call!(cuInit(0))?;
            call!(cuDeviceGetCount(&mut count))?;
        }
        (0..count).map(card).collect()
    }

    fn retain_context(&self, card: &Card) -> Result<Handle> {
        let mut context = ptr::null_mut();
        // SAFETY: `context` is there to be written.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, card.handle)) }?;
        Ok(calls::handle(context))
    }

    unsafe fn release_context(&self, card: &Card) {
        // SAFETY: the caller is done with the context.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(card.handle)) };
    }

    fn current_context(&self) -> Result<Option<Handle>> {
        let mut context = ptr::null_mut();
        // SAFETY: `context` is there to be written.
        unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
        Ok((!context.is_null()).then(|| calls::handle(context)))
    }

    unsafe fn set_context(&self, context: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the context.
        unsafe { call!(cuCtxSetCurrent(calls::pointer(context))) }
    }

    unsafe fn context_of(&self, stream: Handle) -> Result<Handle> {
        let mut context = ptr::null_mut();
        // SAFETY: the caller vouches for the stream, and `context` is there to be written.
        unsafe { call!(cuStreamGetCtx(calls::pointer(stream), &mut context)) }?;
        Ok(calls::handle(context))
    }

    fn load(&self, context: &Arc<Context>, compiled: Compiled) -> Result<Box<dyn Executable>> {
        Ok(Box::new(CudaKernel::load(context, compiled)?))
    }
}

fn card(ordinal: i32) -> Result<Card> {
    let (mut handle, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
    // SAFETY: each pointer is to a local of the type and length that the call writes.
    unsafe {
        call!(cuDeviceGet(&mut handle, ordinal))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, handle))?;
        call!(cuDeviceTotalMem_v2(&mut memory_bytes, handle))?;
    }
    let [major, minor] = compute_capability(handle)?;
    let targets = Target::ALL.iter().copied().filter(|target| target.runs_on(major, minor));
    Ok(Card {
        ordinal,
        handle,
        name: driver::text(&name),
        chip: format!("compute capability {major}.{minor}"),
        targets: Ok(targets.collect()),
        multiprocessors: attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        memory_bytes,
        has_memory_pools: attribute(handle, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
            .is_ok_and(|supported| supported != 0),
    })
}

fn compute_capability(gpu: CUdevice) -> Result<[u32; 2]> {
    Ok([
        attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ])
}

fn attribute(gpu: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` is there to be written.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, gpu)) }?;
    Ok(value as u32)
}
