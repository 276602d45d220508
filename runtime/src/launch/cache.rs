//! A device's variants, in memory.
//!
//! ```text
//! kernel, JIT-time values, classes of the arrays  ->  its traces
//! size guards                                     ->  one trace
//! options, which only its IR can tell             ->  one variant
//! ```

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use cranelift_entity::EntityRef;
use zellige_codegen::Options;
use zellige_dsl::host::Arguments;
use zellige_dsl::ir::{BufferClass, Kernel, KernelError};

use super::preflight::Preflight;
use crate::backend::Backend;
use crate::{Result, Variant};

#[derive(Default)]
pub(crate) struct Cache {
    traces: RwLock<HashMap<Key, Arc<Shelf<Traced>>>>,
    history: Mutex<Vec<Variant>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    kernel: TypeId,
    values: Vec<u8>,
    classes: Vec<BufferClass>,
}

/// A verified trace, and what has been compiled from it.
pub(super) struct Traced {
    kernel: Arc<Kernel>,
    pub preflight: Preflight,
    variants: Shelf<Variant>,
}

impl Cache {
    /// The trace that serves `arguments`.
    pub(super) fn traced(
        &self,
        kernel: TypeId,
        arguments: &Arguments<'_>,
        trace: &dyn Fn() -> Result<Kernel, KernelError>,
    ) -> Result<Arc<Traced>> {
        let classes = arguments.arrays.iter().map(|argument| argument.array.class()).collect();
        let key = Key { kernel, values: arguments.key.clone(), classes };
        let found = self.traces.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        let traces = found.unwrap_or_else(|| {
            let mut traces = self.traces.write().unwrap_or_else(PoisonError::into_inner);
            traces.entry(key).or_default().clone()
        });
        let serves = |traced: &Traced| {
            traced.kernel.guards.iter().all(|guard| {
                arguments.arrays[guard.buffer.index()].array.shape[guard.axis] == guard.extent
            })
        };
        traces.find_or_make(serves, || {
            let kernel = Arc::new(trace()?);
            kernel.verify()?;
            let preflight = Preflight::new(kernel.clone());
            Ok(Traced { kernel, preflight, variants: Shelf::default() })
        })
    }

    /// The variant of `traced` for `options`.
    pub(super) fn variant(
        &self,
        traced: &Traced,
        backend: &dyn Backend,
        options: Options,
    ) -> Result<Arc<Variant>> {
        let load = || {
            let variant = Variant::load(backend, &traced.kernel, options)?;
            self.history.lock().unwrap_or_else(PoisonError::into_inner).push(variant.clone());
            Ok(variant)
        };
        traced.variants.find_or_make(|variant| variant.options == options, load)
    }

    /// Every variant, oldest first.
    pub(crate) fn variants(&self) -> Vec<Variant> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// A short list of costly things. Each is made once, and finding one never waits for the making of
/// another. A maker that fails or panics leaves the list as it was.
struct Shelf<T> {
    items: RwLock<Vec<Arc<T>>>,
    making: Mutex<()>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { items: RwLock::default(), making: Mutex::default() }
    }
}

impl<T> Shelf<T> {
    fn find_or_make(
        &self,
        serves: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let find = || {
            let items = self.items.read().unwrap_or_else(PoisonError::into_inner);
            items.iter().find(|item| serves(item)).cloned()
        };
        if let Some(item) = find() {
            return Ok(item);
        }
        let _turn = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(item) = find() {
            return Ok(item);
        }
        let item = Arc::new(make()?);
        self.items.write().unwrap_or_else(PoisonError::into_inner).push(item.clone());
        Ok(item)
    }
}
