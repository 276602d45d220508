//! Streams and events, and the way from a call to a device's queue.
//!
//! A launch, fill or copy finds the thread's current lane (`scope`), makes it wait for the earlier
//! work on the same memory (`order`), and is queued there. During a capture it is kept as a
//! [`Command`] for a [`Graph`] instead.

mod command;
mod graph;
mod order;
pub(crate) mod scope;

use std::fmt;
use std::sync::Arc;

use crate::backend::{self, Queue};
use crate::journal::Wait;
use crate::{Device, Error, Result};
pub(crate) use command::Command;
pub use graph::Graph;
pub(crate) use order::{Lane, Lanes, Users};

/// A sequence of work that a GPU may overlap with that of other streams.
///
/// Work on one tensor takes effect in the order of the calls, whatever its streams: a stream waits
/// for another wherever one of them writes memory that both use. On the CPU device all work is done
/// when its call returns.
///
/// ```
/// # use zellige_runtime::{Device, OnDevice};
/// # let device = Device::cpu();
/// let mut x = device.zeros::<u8, 1>([2])?;
/// device.stream()?.run(|| x.fill_bytes(7))?;
/// assert_eq!(x.to_vec()?, [7, 7]);
/// # Ok::<(), zellige_runtime::Error>(())
/// ```
pub struct Stream {
    device: Device,
    pub(crate) lane: Arc<Lane>,
}

impl Device {
    /// A new stream. Any thread may use it, and it may be dropped before its work is done.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream::new(self, self.backend().queue()?))
    }

    /// Another library's stream, by its handle: a `cudaStream_t` or `hipStream_t`, such as
    /// PyTorch's `current_stream().cuda_stream`. Zero is the legacy default stream.
    ///
    /// That library may capture the stream. Its graph then keeps alive the tensors and kernels that
    /// Zellige launched into it, but Zellige does not see the replays, and cannot order them.
    ///
    /// # Safety
    ///
    /// `handle` must be a stream, and stay one until the result is dropped.
    pub unsafe fn stream_from_raw(&self, handle: usize) -> Result<Stream> {
        // SAFETY: the caller vouches for the handle, and only a current stream's is used.
        Ok(Stream::new(self, unsafe { self.backend().foreign_queue(handle) }?))
    }

    /// Whether this thread's work for the device goes into a graph, be it [`Self::capture`]'s or
    /// that of a library which is capturing the current stream.
    pub fn is_capturing(&self) -> bool {
        scope::is_recording(self) || self.lane().queue.is_captured()
    }

    /// Fails if a graph is being captured, which could not repeat `action`.
    pub(crate) fn refuse_in_capture(&self, action: &'static str) -> Result<()> {
        if self.is_capturing() { Err(Error::Capturing { action }) } else { Ok(()) }
    }
}

impl Stream {
    fn new(device: &Device, queue: Box<dyn Queue>) -> Self {
        Self { device: device.clone(), lane: Lane::new(queue) }
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Calls `work` with this as the thread's current stream for its device: the launches, copies
    /// and allocations go here. Other threads and other devices are not affected.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _scope = scope::enter_lane(&self.device, &self.lane);
        work()
    }

    /// Waits for the stream's work, and reports any fault.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_in_capture("wait for a stream")?;
        self.lane.queue.mark()?;
        self.lane.queue.finish()?;
        self.run(|| self.device.read_journals(Wait::Stream(&self.lane)))
    }

    /// An event that is done when all that the stream holds now is.
    pub fn record(&self) -> Result<Event> {
        self.refuse_in_capture("record an event")?;
        let mut event = self.device.backend().event()?;
        self.lane.queue.record(&mut *event)?;
        Ok(Event(event))
    }

    /// Makes the stream's later work wait for `event`, which may be another device's. The host
    /// does not wait, unless this is a stream of the CPU device.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.refuse_in_capture("wait for an event")?;
        self.lane.queue.wait(&*event.0)
    }

    fn refuse_in_capture(&self, action: &'static str) -> Result<()> {
        self.run(|| self.device.refuse_in_capture(action))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.lane.close();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.device)
    }
}

/// A point in a stream. See [`Stream::record`]; [`Device::time`] measures between two.
pub struct Event(Box<dyn backend::Event>);

impl Event {
    /// Whether the stream has reached it. This does not wait.
    pub fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    /// Waits until the stream has reached it.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}
