//! Timing work on a device.

use std::fmt;
use std::time::{Duration, Instant};

use crate::backend::Timer;
use crate::{Device, Result};

/// A measurement that the device may not have finished. See [`Device::queue_timed`].
pub struct Timing(Box<dyn Timer>);

impl Timing {
    /// Waits for the timed work, and tells how long the device took over it.
    pub fn elapsed(&self) -> Result<Duration> {
        self.0.elapsed()
    }
}

impl fmt::Debug for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timing").finish_non_exhaustive()
    }
}

impl Device {
    /// How long this device takes over what `work` launches: by events on a GPU, else by the clock.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.queue_timed(work)?.elapsed()
    }

    /// [`Self::time`] without the wait.
    ///
    /// A benchmark should queue all its rounds before it reads any. The host then stays ahead of
    /// the GPU, and its own cost stays out of the measurement.
    pub fn queue_timed(&self, work: impl FnOnce() -> Result<()>) -> Result<Timing> {
        let mut timer = self.backend().start_timer()?;
        work()?;
        timer.stop()?;
        Ok(Timing(timer))
    }
}

/// The timer of a device whose work is done when the call that asks for it returns.
pub(crate) struct HostTimer {
    start: Instant,
    elapsed: Duration,
}

impl HostTimer {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now(), elapsed: Duration::ZERO }
    }
}

impl Timer for HostTimer {
    fn stop(&mut self) -> Result<()> {
        self.elapsed = self.start.elapsed();
        Ok(())
    }

    fn elapsed(&self) -> Result<Duration> {
        Ok(self.elapsed)
    }
}
