//! A GPU as the driver describes it, and the context and stream through which it is used.

use std::ptr;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
use cudarc::driver::sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUmemLocation, CUmemPoolProps, CUmemoryPool, CUstream, CUstream_flags,
};

use super::driver::{self, call};
use crate::Result;

/// What the driver tells of a GPU without opening it.
#[derive(Clone)]
pub(super) struct Card {
    handle: CUdevice,
    pub name: String,
    pub compute_capability: [u32; 2],
    pub multiprocessors: u32,
    pub memory_bytes: usize,
    /// Whether it can allocate and free in stream order. Some virtual GPUs cannot.
    pub has_memory_pools: bool,
}

impl Card {
    /// Every GPU, by ordinal.
    pub(super) fn all() -> Result<Vec<Self>> {
        let mut count = 0;
        // SAFETY: `cuInit` may be repeated, and `count` is there to be written.
        unsafe {
            call!(cuInit(0))?;
            call!(cuDeviceGetCount(&mut count))?;
        }
        (0..count).map(Self::query).collect()
    }

    fn query(ordinal: i32) -> Result<Self> {
        let (mut handle, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
        // SAFETY: each pointer is to a local of the type and length that the call writes.
        unsafe {
            call!(cuDeviceGet(&mut handle, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, handle))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, handle))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: `value` is there to be written.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, handle)) }
                .map(|()| value as u32)
        };
        Ok(Self {
            handle,
            name: driver::text(&name),
            compute_capability: [
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ],
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory_bytes,
            has_memory_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
                .is_ok_and(|supported| supported != 0),
        })
    }
}

/// A GPU's primary context, which other CUDA libraries in the process share, and our stream in it.
pub(super) struct Context {
    pub card: Card,
    handle: CUcontext,
    stream: CUstream,
    /// The pool of workspaces, if the GPU has pools. Its default pool hands all free memory back at
    /// each synchronization, and mapping that again takes longer than most kernels.
    pub workspaces: Option<CUmemoryPool>,
}

// SAFETY: the driver lets any thread use a context and its streams, once it has bound the context.
unsafe impl Send for Context {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new(card: &Card) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is there to be written.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, card.handle)) }?;
        let mut context =
            Self { card: card.clone(), handle, stream: ptr::null_mut(), workspaces: None };
        context.bind()?;
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is bound, and `stream` is there to be written.
        unsafe { call!(cuStreamCreate(&mut context.stream, flags)) }?;
        if card.has_memory_pools {
            context.create_workspace_pool()?;
        }
        Ok(context)
    }

    fn create_workspace_pool(&mut self) -> Result<()> {
        /// The pool keeps free memory until it holds one part in this many of the GPU's.
        const SHARE: usize = 32;
        let (mut pool, mut kept_bytes) = (ptr::null_mut(), (self.card.memory_bytes / SHARE) as u64);
        // SAFETY: the properties are plain data, in which zeros are the defaults. A location is a
        // kind and an id in every version of CUDA, though the id's field changes its name. The
        // context is bound, and the threshold is the `u64` that the driver reads.
        unsafe {
            let location = [CU_MEM_LOCATION_TYPE_DEVICE as i32, self.card.handle];
            let properties = CUmemPoolProps {
                allocType: CU_MEM_ALLOCATION_TYPE_PINNED,
                location: std::mem::transmute::<[i32; 2], CUmemLocation>(location),
                ..std::mem::zeroed()
            };
            call!(cuMemPoolCreate(&mut pool, &properties))?;
            self.workspaces = Some(pool);
            let threshold = ptr::from_mut(&mut kept_bytes).cast();
            call!(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold))
        }
    }

    /// Makes this the calling thread's context, and gives its stream. Every use begins so, as the
    /// thread may be new, or may have used another GPU since.
    pub(super) fn bind(&self) -> Result<CUstream> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.handle)) }?;
        Ok(self.stream)
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        let stream = self.bind()?;
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!(cuStreamSynchronize(stream)) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made in this context holds a reference to it, so nothing is left.
        unsafe {
            if self.bind().is_ok_and(|stream| !stream.is_null()) {
                let _ = call!(cuStreamDestroy_v2(self.stream));
            }
            if let Some(pool) = self.workspaces {
                let _ = call!(cuMemPoolDestroy(pool));
            }
            let _ = call!(cuDevicePrimaryCtxRelease_v2(self.card.handle));
        }
    }
}
