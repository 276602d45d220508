//! Streams: ours, and those of other libraries.

use std::any::Any;
use std::sync::Arc;

use super::event::GpuEvent;
use super::{Api, Context, Handle, api, graph};
use crate::Result;
use crate::backend::{Event, Queue};

pub(crate) struct GpuQueue {
    pub context: Arc<Context>,
    tail: Tail,
    /// Owns the event of the tail.
    event: GpuEvent,
}

/// The means to wait for a stream's work.
///
/// On a stream of ours the event is recorded when someone wants to wait. A foreign stream may by
/// then be destroyed, or be captured, so there it is recorded after each piece of work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tail {
    stream: Handle,
    event: Handle,
    is_foreign: bool,
}

impl Tail {
    /// Makes the later work of `other` wait for this stream's.
    ///
    /// # Safety
    ///
    /// Its queue and `other` are alive, and their context is bound.
    pub(super) unsafe fn precede(&self, api: &Api, other: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the handles.
        unsafe {
            if !self.is_foreign {
                api.record_event(self.event, self.stream)?;
            }
            Ok(api.wait_for_event(other, self.event, 0)?)
        }
    }
}

impl GpuQueue {
    /// A new stream, which does not wait for the legacy default one.
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let (_bound, event) = (context.bind()?, GpuEvent::untimed(context)?);
        let mut stream = Handle::NULL;
        // SAFETY: the context is bound, and `stream` is there to be written.
        unsafe { context.api.create_stream(&mut stream, api::STREAM_NON_BLOCKING) }?;
        let tail = Tail { stream, event: event.handle, is_foreign: false };
        Ok(Self { context: context.clone(), tail, event })
    }

    /// # Safety
    ///
    /// `stream` is a stream for as long as the queue is given work.
    pub(super) unsafe fn foreign(context: &Arc<Context>, stream: Handle) -> Result<Self> {
        let refuse =
            |reason| Err(context.cannot_borrow(format!("the stream {:#x}", stream.0), reason));
        if stream == Handle::PER_THREAD_STREAM {
            return refuse("the per-thread default stream is a different one on each thread");
        }
        let _bound = context.bind()?;
        // SAFETY: the caller vouches for the stream.
        if unsafe { context.driver.context_of(stream) }? != context.handle {
            return refuse("it is not of this GPU's primary context");
        }
        let event = GpuEvent::untimed(context)?;
        let tail = Tail { stream, event: event.handle, is_foreign: true };
        Ok(Self { context: context.clone(), tail, event })
    }

    /// Makes [`Context::synchronize`] wait for it.
    pub(super) fn listed(self) -> Self {
        self.context.tails().push(self.tail);
        self
    }

    pub(crate) fn of(queue: &dyn Queue) -> &Self {
        (queue as &dyn Any).downcast_ref().expect("a device is given only its own queues")
    }

    pub(super) fn handle(&self) -> Handle {
        self.tail.stream
    }

    fn record_event(&self, event: &GpuEvent) -> Result<()> {
        let _current = self.context.make_current()?;
        // SAFETY: the event and the stream are alive, and of the current context.
        Ok(unsafe { self.context.api.record_event(event.handle, self.handle()) }?)
    }
}

impl Queue for GpuQueue {
    fn mark(&self) -> Result<()> {
        if self.tail.is_foreign { self.record_event(&self.event) } else { Ok(()) }
    }

    fn follow(&self, other: &dyn Queue) -> Result<()> {
        let _bound = self.context.bind()?;
        // SAFETY: both queues are alive, and of the bound context.
        unsafe { Self::of(other).tail.precede(self.context.api, self.handle()) }
    }

    fn finish(&self) -> Result<()> {
        if self.tail.is_foreign {
            return self.event.synchronize();
        }
        let _bound = self.context.bind()?;
        // SAFETY: the stream is ours, and lives as long as `self`.
        Ok(unsafe { self.context.api.synchronize_stream(self.handle()) }?)
    }

    fn record(&self, event: &mut dyn Event) -> Result<()> {
        self.record_event(GpuEvent::of(event, &self.context).expect("it is of this device"))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        let Some(event) = GpuEvent::of(event, &self.context) else { return event.synchronize() };
        let _bound = self.context.bind()?;
        // SAFETY: both are alive, and a stream may wait for an event of any context.
        Ok(unsafe { self.context.api.wait_for_event(self.handle(), event.handle, 0) }?)
    }

    fn is_captured(&self) -> bool {
        let query = || -> Result<bool> {
            let _current = self.context.make_current()?;
            let mut capture = api::CAPTURE_STATUS_NONE;
            // SAFETY: the stream is alive, and `capture` is there to be written.
            let outcome = unsafe { self.context.api.capture_status(self.handle(), &mut capture) };
            // Work on the legacy stream would break the capture of any stream that waits for it.
            let is_implicit = outcome.is_err_and(|it| it.status == Some(api::CAPTURE_IMPLICIT));
            Ok(is_implicit || capture != api::CAPTURE_STATUS_NONE)
        };
        // No one else has the handles of ours. If the query fails, so will the work that follows.
        self.tail.is_foreign && query().unwrap_or(false)
    }

    fn keep(&self, resources: Box<dyn Send>) -> Result<()> {
        graph::attach(self, resources)
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        let bound = self.context.bind();
        let mut tails = self.context.tails();
        let listed =
            tails.iter().position(|tail| *tail == self.tail).map(|at| tails.swap_remove(at));
        if bound.is_ok() {
            // SAFETY: the context is bound. The driver lets a destroyed stream finish its work.
            unsafe {
                let _ = listed.map(|tail| tail.precede(self.context.api, self.context.stream));
                if !self.tail.is_foreign {
                    let _ = self.context.api.destroy_stream(self.handle());
                }
            }
        }
    }
}
