//! The context through which a GPU is used.

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::api::{self, PoolProperties};
use super::queue::Tail;
use super::{Api, Card, Driver, Handle};
use crate::{Error, Result};

/// A GPU's primary context, which other libraries in the process share.
pub(crate) struct Context {
    /// What the ids of its maker's devices begin with.
    pub kind: &'static str,
    pub driver: &'static dyn Driver,
    pub api: &'static Api,
    pub card: Card,
    pub handle: Handle,
    /// A stream that does nothing but wait for the others. Synchronizing the whole context instead
    /// would break any capture in the process.
    pub stream: Handle,
    /// The ends of those others.
    tails: Mutex<Vec<Tail>>,
    /// The pool of workspaces, if the GPU has pools. Its default pool hands all free memory back at
    /// each synchronization, and mapping that again takes longer than most kernels.
    pub workspaces: Option<Handle>,
}

impl Context {
    pub(super) fn new(
        kind: &'static str,
        driver: &'static dyn Driver,
        card: &Card,
    ) -> Result<Self> {
        let (api, handle) = (driver.api(), driver.retain_context(card)?);
        let (card, stream, tails) = (card.clone(), Handle::NULL, Mutex::default());
        let mut context = Self { kind, driver, api, card, handle, stream, tails, workspaces: None };
        let _bound = context.bind()?;
        // SAFETY: the context is bound, and `stream` is there to be written.
        unsafe { api.create_stream(&mut context.stream, api::STREAM_NON_BLOCKING) }?;
        if context.card.has_memory_pools {
            context.create_workspace_pool()?;
        }
        Ok(context)
    }

    fn create_workspace_pool(&mut self) -> Result<()> {
        /// The pool keeps free memory until it holds one part in this many of the GPU's.
        const SHARE: usize = 32;
        let (mut pool, mut kept_bytes) = (Handle::NULL, (self.card.memory_bytes / SHARE) as u64);
        let properties = PoolProperties {
            allocation_type: api::ALLOCATION_PINNED,
            location_type: api::LOCATION_DEVICE,
            location_id: self.card.handle,
            ..PoolProperties::default()
        };
        // SAFETY: the context is bound, and the threshold is the `u64` that the driver reads.
        unsafe {
            self.api.create_pool(&mut pool, &properties)?;
            self.workspaces = Some(pool);
            let threshold = ptr::from_mut(&mut kept_bytes).cast();
            Ok(self.api.set_pool_attribute(pool, api::POOL_RELEASE_THRESHOLD, threshold)?)
        }
    }

    /// Makes this the calling thread's context while the guard lives. Every use begins so, as the
    /// thread may be new, or may have used another GPU since.
    ///
    /// It also lets the thread allocate, load and wait while another library captures a graph. The
    /// driver forbids that by default, in case the graph depends on it unawares.
    pub(crate) fn bind(&self) -> Result<Bound> {
        let (mut bound, mut mode) = (self.make_current()?, api::CAPTURE_MODE_RELAXED);
        // SAFETY: `mode` is there to be read and written.
        unsafe { self.api.exchange_capture_mode(&mut mode) }?;
        bound.mode = Some(mode);
        Ok(bound)
    }

    /// The first half of [`Self::bind`], which is enough to queue work.
    pub(crate) fn make_current(&self) -> Result<Bound> {
        let previous = self.driver.current_context()?;
        if previous != Some(self.handle) {
            // SAFETY: the context lives as long as `self`.
            unsafe { self.driver.set_context(self.handle) }?;
        }
        // A thread that had no context keeps this one, which spares its later calls the switch.
        let displaced = previous.filter(|&it| it != self.handle);
        Ok(Bound { driver: self.driver, displaced, mode: None })
    }

    /// The ends of the streams that [`Self::synchronize`] waits for.
    pub(super) fn tails(&self) -> MutexGuard<'_, Vec<Tail>> {
        self.tails.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for all the work that Zellige has queued.
    pub(super) fn synchronize(&self) -> Result<()> {
        let _bound = self.bind()?;
        // SAFETY: the context is bound, and a queue takes its tail off the list before it goes.
        self.tails().iter().try_for_each(|tail| unsafe { tail.precede(self.api, self.stream) })?;
        // SAFETY: the stream lives as long as `self`.
        Ok(unsafe { self.api.synchronize_stream(self.stream) }?)
    }

    /// The error for something foreign that does not suit this GPU.
    pub(crate) fn cannot_borrow(&self, what: String, reason: impl Into<String>) -> Error {
        let device = format!("{}:{}", self.kind, self.card.ordinal);
        Error::CannotBorrow { device, what, reason: reason.into() }
    }
}

/// Gives the thread back the context and the capture mode that it had.
#[must_use = "the context is bound only while this lives"]
pub(crate) struct Bound {
    driver: &'static dyn Driver,
    displaced: Option<Handle>,
    mode: Option<u32>,
}

impl Drop for Bound {
    fn drop(&mut self) {
        // SAFETY: both are what the driver said that this thread had.
        unsafe {
            if let Some(mode) = &mut self.mode {
                let _ = self.driver.api().exchange_capture_mode(mode);
            }
            if let Some(context) = self.displaced {
                let _ = self.driver.set_context(context);
            }
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made in this context holds a reference to it, so nothing is left.
        unsafe {
            if let Ok(_bound) = self.bind()
                && self.stream != Handle::NULL
            {
                let _ = self.api.destroy_stream(self.stream);
            }
            if let Some(pool) = self.workspaces {
                let _ = self.api.destroy_pool(pool);
            }
            self.driver.release_context(&self.card);
        }
    }
}
