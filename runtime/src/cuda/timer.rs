//! Timing by events, which the GPU stamps as its stream reaches them.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult};

use super::context::Context;
use super::driver::{self, call};
use crate::Result;
use crate::backend::Timer;

pub(super) struct EventTimer {
    start: Event,
    end: Event,
}

impl EventTimer {
    pub(super) fn start(context: &Arc<Context>) -> Result<Self> {
        let timer = Self { start: Event::new(context)?, end: Event::new(context)? };
        timer.start.record()?;
        Ok(timer)
    }
}

impl Timer for EventTimer {
    fn stop(&mut self) -> Result<()> {
        self.end.record()
    }

    fn elapsed(&self) -> Result<Duration> {
        // Every driver has this function, but cudarc declares it only when built for CUDA 12.
        const NAME: &str = "cuEventElapsedTime";
        type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

        self.end.context.bind()?;
        let mut milliseconds = 0.0;
        // SAFETY: that is the function's type, and both events are alive in the bound context.
        unsafe {
            call!(cuEventSynchronize(self.end.handle))?;
            let elapsed =
                driver::function::<ElapsedTime>(NAME).ok_or_else(|| driver::missing(NAME))?;
            driver::check(NAME, elapsed(&mut milliseconds, self.start.handle, self.end.handle))?;
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

struct Event {
    context: Arc<Context>,
    handle: CUevent,
}

// SAFETY: the driver lets any thread use an event, once it has bound the context.
unsafe impl Send for Event {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Event {}

impl Event {
    fn new(context: &Arc<Context>) -> Result<Self> {
        context.bind()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the context is bound, and `handle` is there to be written.
        unsafe { call!(cuEventCreate(&mut handle, CUevent_flags::CU_EVENT_DEFAULT as u32)) }?;
        Ok(Self { context: context.clone(), handle })
    }

    fn record(&self) -> Result<()> {
        let stream = self.context.bind()?;
        // SAFETY: the event and the stream are alive, and of the bound context.
        unsafe { call!(cuEventRecord(self.handle, stream)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: nothing else holds the event; if it is still queued, the driver waits.
            let _ = unsafe { call!(cuEventDestroy_v2(self.handle)) };
        }
    }
}
