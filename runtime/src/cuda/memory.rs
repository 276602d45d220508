//! GPU memory, allocated and freed in the order of the stream.

use std::sync::Arc;

use cudarc::driver::sys::{CUdeviceptr, CUmemoryPool, CUresult};

use super::context::Context;
use super::driver::{call, check, status};
use crate::Result;
use crate::backend::Memory;

pub(super) struct DeviceMemory {
    context: Arc<Context>,
    address: CUdeviceptr,
    bytes: usize,
}

impl DeviceMemory {
    /// `None` if the GPU has no room.
    pub(super) fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Option<Self>> {
        let memory = Self::new(context, None, bytes)?;
        memory.iter().try_for_each(|memory| memory.fill(0, memory.bytes, 0))?;
        Ok(memory)
    }

    /// Memory that holds anything, from `pool` or else the GPU's own. `None` if there is no room.
    pub(super) fn new(
        context: &Arc<Context>,
        pool: Option<CUmemoryPool>,
        bytes: usize,
    ) -> Result<Option<Self>> {
        if bytes > context.card.memory_bytes {
            return Ok(None);
        }
        let stream = context.bind()?;
        // The driver refuses to allocate nothing.
        let (mut address, bytes) = (0, bytes.max(1));
        // SAFETY: the context is bound and owns the pool, and `address` is there to be written.
        let (function, status) = unsafe {
            if let Some(pool) = pool {
                let status = status!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream))?;
                ("cuMemAllocFromPoolAsync", status)
            } else if context.card.has_memory_pools {
                ("cuMemAllocAsync", status!(cuMemAllocAsync(&mut address, bytes, stream))?)
            } else {
                ("cuMemAlloc", status!(cuMemAlloc_v2(&mut address, bytes))?)
            }
        };
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Ok(None);
        }
        check(function, status)?;
        Ok(Some(Self { context: context.clone(), address, bytes }))
    }

    /// The address of `bytes` bytes at `offset`.
    fn locate(&self, offset: usize, bytes: usize) -> CUdeviceptr {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "outside the allocation");
        self.address + offset as u64
    }

    fn free(&self) -> Result<()> {
        let stream = self.context.bind()?;
        if self.context.card.has_memory_pools {
            // SAFETY: all that uses the memory is on this stream, ahead of the free.
            unsafe { call!(cuMemFreeAsync(self.address, stream)) }
        } else {
            self.context.synchronize()?;
            // SAFETY: all that used the memory is done.
            unsafe { call!(cuMemFree_v2(self.address)) }
        }
    }
}

impl Memory for DeviceMemory {
    fn address(&self) -> u64 {
        self.address
    }

    fn write(&self, offset: usize, source: &[u8]) -> Result<()> {
        let (stream, bytes) = (self.context.bind()?, source.len());
        let to = self.locate(offset, bytes);
        // SAFETY: both ranges are valid, and `source` stays borrowed until the copy is done.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, source.as_ptr().cast(), bytes, stream)) }?;
        self.context.synchronize()
    }

    fn read(&self, offset: usize, destination: &mut [u8]) -> Result<()> {
        let (stream, bytes) = (self.context.bind()?, destination.len());
        let from = self.locate(offset, bytes);
        // SAFETY: both ranges are valid, and `destination` stays borrowed until the copy is done.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(destination.as_mut_ptr().cast(), from, bytes, stream))
        }?;
        self.context.synchronize()
    }

    fn fill(&self, offset: usize, bytes: usize, value: u8) -> Result<()> {
        let (stream, to) = (self.context.bind()?, self.locate(offset, bytes));
        // SAFETY: the range is inside the allocation, whose free would be queued after this.
        unsafe { call!(cuMemsetD8Async(to, value, bytes, stream)) }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // It fails only if the context is lost, which the next call reports.
        let _ = self.free();
    }
}
