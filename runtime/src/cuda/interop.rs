//! Working on cudarc's streams, and in its memory.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
use zellige_dsl::host::Array;
use zellige_dsl::number::Number;
use zellige_dsl::{Tensor, View, ViewMut};

use super::calls;
use crate::driver::{DeviceMemory, GpuQueue};
use crate::storage::Allocation;
use crate::stream::Users;
use crate::{Device, Result, Stream};

/// A stream of cudarc as a [`Stream`], which can also borrow cudarc's memory.
#[derive(Debug)]
pub struct CudarcStream {
    stream: Stream,
    cudarc: Arc<CudaStream>,
}

impl CudarcStream {
    /// `stream` must be of its GPU's primary context, as those of `CudaContext::new` are.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let device = Device::cuda(stream.context().ordinal())?;
        // SAFETY: the handle is a stream until cudarc's is dropped, which is after ours.
        let ours = unsafe { device.stream_from_raw(stream.cu_stream().expose_provenance()) }?;
        let stream = Self { stream: ours, cudarc: stream.clone() };
        // The default stream has one handle in all contexts, so the driver cannot have told.
        stream.check_context(stream.cudarc.context(), "cudarc's stream")?;
        Ok(stream)
    }

    /// [`Stream::run`], with the means to make tensors of cudarc's slices.
    ///
    /// The launches wait for cudarc's earlier work on those slices, and its later work and frees
    /// wait for the launches. The host waits for neither.
    pub fn borrow<'a, T>(&'a self, work: impl FnOnce(&Loans<'a>) -> T) -> T {
        self.run(|| work(&Loans { stream: self, open: RefCell::default() }))
    }

    fn check_context(&self, context: &CudaContext, what: &str) -> Result<()> {
        let ours = &GpuQueue::of(&*self.lane.queue).context;
        if calls::handle(context.cu_ctx()) == ours.handle {
            return Ok(());
        }
        let reason = match context.ordinal() {
            ordinal if ordinal as i32 != ours.card.ordinal => format!("it is on cuda:{ordinal}"),
            _ => "it is not of this GPU's primary context".to_owned(),
        };
        Err(ours.cannot_borrow(what.to_owned(), reason))
    }
}

impl Deref for CudarcStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

/// The slices that one call of [`CudarcStream::borrow`] has borrowed.
///
/// A [`Graph`](crate::Graph) that captured one of them refuses to replay after that call.
pub struct Loans<'a> {
    stream: &'a CudarcStream,
    /// Each with the guard that tells cudarc when its use has ended.
    open: RefCell<Vec<(Arc<Allocation>, SyncOnDrop<'a>)>>,
}

impl<'a> Loans<'a> {
    /// A tensor over `slice`, to read. `strides` count elements, and must stay inside the slice.
    pub fn view<T: Number, const R: usize>(
        &self,
        slice: &'a impl DevicePtr<T>,
        shape: [usize; R],
        strides: [usize; R],
    ) -> Result<View<'_, T, R>> {
        self.stream.check_context(slice.stream().context(), "cudarc's slice")?;
        let (bytes, loan) = (slice.num_bytes(), slice.device_ptr(&self.stream.cudarc));
        Ok(self.tensor(loan, bytes, shape, strides)?.into_view())
    }

    /// [`Self::view`], to write.
    pub fn view_mut<T: Number, const R: usize>(
        &self,
        slice: &'a mut impl DevicePtrMut<T>,
        shape: [usize; R],
        strides: [usize; R],
    ) -> Result<ViewMut<'_, T, R>> {
        self.stream.check_context(slice.stream().context(), "cudarc's slice")?;
        let (bytes, loan) = (slice.num_bytes(), slice.device_ptr_mut(&self.stream.cudarc));
        Ok(self.tensor(loan, bytes, shape, strides)?.into_view_mut())
    }

    fn tensor<T: Number, const R: usize>(
        &self,
        (address, guard): (u64, SyncOnDrop<'a>),
        bytes: usize,
        shape: [usize; R],
        strides: [usize; R],
    ) -> Result<Tensor<T, R>> {
        let (device, lane) = (self.stream.device(), &self.stream.lane);
        device.check_range(T::DTYPE, address, &shape, &strides)?;
        // cudarc has made this stream wait for the slice, and any other will wait for this one.
        if !lane.queue.is_captured() {
            lane.queue.mark()?;
        }
        let memory = Box::new(DeviceMemory { address, bytes });
        let storage = Allocation::borrowed(device, (memory, bytes), Users::written_on(lane), None);
        self.open.borrow_mut().push((storage.clone(), guard));
        let (shape, strides) = (shape[..].into(), strides[..].into());
        Ok(Tensor::from_arrays(
            Array { storage, dtype: T::DTYPE, offset: 0, shape, strides },
            None,
        )?)
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        for (allocation, _guard) in self.open.get_mut().drain(..) {
            // It fails only if the context is lost, which the next call reports.
            let _ = allocation.users.retire(&self.stream.lane);
        }
    }
}

impl fmt::Debug for Loans<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loans").field("stream", self.stream).finish_non_exhaustive()
    }
}
