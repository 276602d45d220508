//! GPU memory, allocated and freed in the order of a stream.

use std::ops::Range;
use std::ptr;

use super::context::Bound;
use super::{Api, Context, GpuQueue, Handle, api, graph};
use crate::Result;
use crate::backend::{Memory, Queue};

/// A range of addresses. Dropping it frees nothing, as that takes a stream.
pub(crate) struct DeviceMemory {
    pub address: u64,
    pub bytes: usize,
}

/// Binds the context of `queue`, and gives its driver and its stream.
fn bind(queue: &dyn Queue) -> Result<(Bound, &'static Api, Handle)> {
    let queue = GpuQueue::of(queue);
    Ok((queue.context.bind()?, queue.context.api, queue.handle()))
}

impl DeviceMemory {
    /// `None` if the GPU has no room.
    pub(super) fn zeroed(queue: &dyn Queue, bytes: usize) -> Result<Option<Self>> {
        let Some(mut memory) = Self::new(queue, None, bytes)? else { return Ok(None) };
        match memory.fill(queue, 0, memory.bytes, 0) {
            Ok(()) => Ok(Some(memory)),
            Err(error) => memory.free(queue).and(Err(error)),
        }
    }

    /// Memory that holds anything, from `pool` or else the GPU's own. `None` if there is no room.
    pub(super) fn new(
        queue: &dyn Queue,
        pool: Option<Handle>,
        bytes: usize,
    ) -> Result<Option<Self>> {
        let context = &GpuQueue::of(queue).context;
        if bytes > context.card.memory_bytes {
            return Ok(None);
        }
        graph::drop_released();
        // The driver refuses to allocate nothing, and an atomic on 16 bits may touch its whole word.
        let attempt = || Self::attempt(queue, pool, bytes.max(1).next_multiple_of(4));
        if let Some(memory) = attempt()? {
            return Ok(Some(memory));
        }
        // Frees that are still queued, or the idle memory of the workspaces, may make the room.
        let _bound = context.bind()?;
        context.synchronize()?;
        if let Some(workspaces) = context.workspaces {
            // SAFETY: the pool lives as long as the context, and keeps what is in use.
            unsafe { context.api.trim_pool(workspaces, 0) }?;
        }
        attempt()
    }

    fn attempt(queue: &dyn Queue, pool: Option<Handle>, bytes: usize) -> Result<Option<Self>> {
        let ((_bound, api, stream), mut address) = (bind(queue)?, 0);
        // SAFETY: the context is bound and owns the pool, and `address` is there to be written.
        let outcome = unsafe {
            if let Some(pool) = pool {
                api.allocate_from_pool(&mut address, bytes, pool, stream)
            } else if GpuQueue::of(queue).context.card.has_memory_pools {
                api.allocate(&mut address, bytes, stream)
            } else {
                api.allocate_now(&mut address, bytes)
            }
        };
        match outcome {
            Ok(()) => Ok(Some(Self { address, bytes })),
            Err(failure) if failure.status == Some(api::OUT_OF_MEMORY) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The address of `bytes` bytes at `offset`.
    fn locate(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "outside the allocation");
        self.address + offset as u64
    }
}

/// Refuses a range whose first or last byte is not memory of this GPU.
pub(super) fn check_pointer(context: &Context, address: u64, bytes: usize) -> Result<()> {
    let Some(last) = bytes.checked_sub(1) else { return Ok(()) };
    let _bound = context.bind()?;
    for (end, byte) in [("first", address), ("last", address + last as u64)] {
        let (mut ordinal, attribute) = (0i32, api::POINTER_DEVICE_ORDINAL);
        let out = ptr::from_mut(&mut ordinal).cast();
        // SAFETY: the attribute is an `int`, and the driver only looks the address up.
        let reason = match unsafe { context.api.pointer_attribute(out, attribute, byte) } {
            Ok(()) if ordinal == context.card.ordinal => continue,
            Ok(()) => format!("its {end} element is on {}:{ordinal}", context.kind),
            Err(failure) if failure.status == Some(api::INVALID_VALUE) => {
                format!("its {end} element is not in the memory of any GPU")
            }
            Err(failure) => return Err(failure.into()),
        };
        return Err(context.cannot_borrow(format!("the memory at {address:#x}"), reason));
    }
    Ok(())
}

impl Memory for DeviceMemory {
    fn address(&self) -> u64 {
        self.address
    }

    fn write(&self, queue: &dyn Queue, offset: usize, source: &[u8]) -> Result<()> {
        let ((_bound, api, stream), bytes) = (bind(queue)?, source.len());
        let to = self.locate(offset, bytes);
        // SAFETY: both ranges are valid, and `source` stays borrowed until the copy is done.
        unsafe {
            api.upload(to, source.as_ptr().cast(), bytes, stream)?;
            Ok(api.synchronize_stream(stream)?)
        }
    }

    fn read(&self, queue: &dyn Queue, offset: usize, destination: &mut [u8]) -> Result<()> {
        let ((_bound, api, stream), bytes) = (bind(queue)?, destination.len());
        let from = self.locate(offset, bytes);
        // SAFETY: both ranges are valid, and `destination` stays borrowed until the copy is done.
        unsafe {
            api.download(destination.as_mut_ptr().cast(), from, bytes, stream)?;
            Ok(api.synchronize_stream(stream)?)
        }
    }

    fn fill(&self, queue: &dyn Queue, offset: usize, bytes: usize, value: u8) -> Result<()> {
        let ((_bound, api, stream), to) = (bind(queue)?, self.locate(offset, bytes));
        // SAFETY: the range is inside the allocation, whose free would wait for this.
        Ok(unsafe { api.fill(to, value, bytes, stream) }?)
    }

    fn copy(
        &self,
        queue: &dyn Queue,
        offset: usize,
        (source, range): (&dyn Memory, Range<usize>),
    ) -> Result<()> {
        let source: &Self = (source as &dyn std::any::Any).downcast_ref().expect("of this device");
        let ((_bound, api, stream), bytes) = (bind(queue)?, range.len());
        let (to, from) = (self.locate(offset, bytes), source.locate(range.start, bytes));
        // SAFETY: the ranges are inside the allocations, whose frees would wait for this.
        Ok(unsafe { api.copy(to, from, bytes, stream) }?)
    }

    fn free(&mut self, queue: &dyn Queue) -> Result<()> {
        let (_bound, api, stream) = bind(queue)?;
        // SAFETY: all that uses the memory is ahead of the free in this stream.
        unsafe {
            if GpuQueue::of(queue).context.card.has_memory_pools {
                return Ok(api.free(self.address, stream)?);
            }
            api.synchronize_stream(stream)?;
            Ok(api.free_now(self.address)?)
        }
    }
}
