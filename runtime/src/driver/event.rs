//! Events, which the GPU stamps as a stream reaches them.

use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::{Context, Handle, api};
use crate::Result;
use crate::backend::Event;

pub(super) struct GpuEvent {
    context: Arc<Context>,
    pub handle: Handle,
}

impl GpuEvent {
    pub(super) fn timed(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, api::EVENT_DEFAULT)
    }

    /// An event that only orders work, and costs less.
    pub(super) fn untimed(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, api::EVENT_DISABLE_TIMING)
    }

    fn new(context: &Arc<Context>, flags: u32) -> Result<Self> {
        let (_bound, mut handle) = (context.bind()?, Handle::NULL);
        // SAFETY: the context is bound, and `handle` is there to be written.
        unsafe { context.api.create_event(&mut handle, flags) }?;
        Ok(Self { context: context.clone(), handle })
    }

    /// `None` unless the driver of `context` made the event.
    pub(super) fn of<'a>(event: &'a dyn Event, context: &Context) -> Option<&'a Self> {
        let event = (event as &dyn Any).downcast_ref::<Self>();
        event.filter(|event| ptr::eq(event.context.api, context.api))
    }
}

impl Event for GpuEvent {
    fn is_done(&self) -> Result<bool> {
        let _bound = self.context.bind()?;
        // SAFETY: the event is alive in the bound context.
        match unsafe { self.context.api.query_event(self.handle) } {
            Ok(()) => Ok(true),
            Err(failure) if failure.status == Some(api::NOT_READY) => Ok(false),
            Err(failure) => Err(failure.into()),
        }
    }

    fn synchronize(&self) -> Result<()> {
        let _bound = self.context.bind()?;
        // SAFETY: the event is alive in the bound context.
        Ok(unsafe { self.context.api.synchronize_event(self.handle) }?)
    }

    fn since(&self, start: &dyn Event) -> Result<Duration> {
        let start = Self::of(start, &self.context).expect("it is of this device");
        let (_bound, mut milliseconds) = (self.context.bind()?, 0.0);
        // SAFETY: both events are alive in the bound context.
        unsafe { self.context.api.elapsed_time(&mut milliseconds, start.handle, self.handle) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for GpuEvent {
    fn drop(&mut self) {
        if let Ok(_bound) = self.context.bind() {
            // SAFETY: nothing else holds the event; if it is still queued, the driver frees it later.
            let _ = unsafe { self.context.api.destroy_event(self.handle) };
        }
    }
}
