//! What handles stand for. Each belongs to a GPU, and is refused on another.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::status::{Failure, Result, Status, require};

pub type Handle = usize;

thread_local! {
    /// The thread's current GPU.
    pub static CURRENT: Cell<i32> = const { Cell::new(0) };
}

/// The living objects of one kind.
pub struct Objects<T> {
    kind: &'static str,
    all: Mutex<BTreeMap<Handle, (i32, Arc<T>)>>,
}

impl<T> Objects<T> {
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, all: Mutex::new(BTreeMap::new()) }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<Handle, (i32, Arc<T>)>> {
        self.all.lock().unwrap()
    }

    /// Adds one on the current GPU. No handle comes twice.
    pub fn add(&self, object: impl Into<Arc<T>>) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        self.add_as(handle, object);
        handle
    }

    pub fn add_as(&self, handle: Handle, object: impl Into<Arc<T>>) {
        self.all().insert(handle, (CURRENT.get(), object.into()));
    }

    /// An object of any GPU, and which that is.
    pub fn anywhere(&self, handle: Handle) -> Result<(i32, Arc<T>)> {
        let absent = || format!("there is no {} {handle:#x}", self.kind);
        self.all().get(&handle).cloned().ok_or_else(|| Failure(Status::InvalidHandle, absent()))
    }

    /// An object of the current GPU.
    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        let (gpu, object) = self.anywhere(handle)?;
        let words = format!("the {} is not of the current GPU", self.kind);
        require(gpu == CURRENT.get(), Status::InvalidHandle, &words).map(|()| object)
    }

    pub fn remove(&self, handle: Handle) -> Result {
        // Outside the lock, since dropping it may call the program back.
        let _object = self.anywhere(handle)?;
        self.all().remove(&handle);
        Ok(())
    }
}
