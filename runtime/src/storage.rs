//! The storage behind tensors, and how an array lies in it.

use std::any::Any;
use std::fmt;

use zellige_dsl::host::{Array, Storage};
use zellige_dsl::number::DType;

use crate::backend::Memory;
use crate::{Device, Error, Result};

/// Memory that knows its device.
pub(crate) struct Allocation {
    pub device: Device,
    pub memory: Box<dyn Memory>,
    bytes: usize,
}

/// What new memory is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A tensor that starts as zeros.
    Zeros,
    /// A short-lived tensor that is written before it is read.
    Workspace,
}

impl Allocation {
    /// `bytes` bytes on `device`, for elements of type `dtype`.
    pub(crate) fn new(
        device: &Device,
        dtype: DType,
        bytes: usize,
        purpose: Purpose,
    ) -> Result<Self> {
        let memory = match purpose {
            Purpose::Zeros => device.backend().allocate(dtype, bytes)?,
            Purpose::Workspace => device.backend().allocate_workspace(dtype, bytes)?,
        };
        match memory {
            Some(memory) => Ok(Self { device: device.clone(), memory, bytes }),
            None => Err(Error::OutOfMemory { device: device.to_string(), bytes }),
        }
    }

    /// The allocation that holds `array`, which errors call `argument`.
    pub(crate) fn of<'a>(array: &'a Array, argument: &'static str) -> Result<&'a Self> {
        (&*array.storage as &dyn Any).downcast_ref().ok_or(Error::NotOnDevice { argument })
    }
}

impl Storage for Allocation {
    fn address(&self) -> u64 {
        self.memory.address()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on {}", self.bytes, self.device)
    }
}

/// One axis of an array, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Axis {
    pub stride: usize,
    pub extent: usize,
}

/// The axes of `array` along which there is more than one element.
pub(crate) fn long_axes(array: &Array) -> impl Iterator<Item = Axis> {
    let axes = array.strides.iter().zip(&array.shape);
    axes.map(|(&stride, &extent)| Axis { stride, extent }).filter(|axis| axis.extent > 1)
}

/// How many elements of storage lie from the first element of these axes to the last, inclusive.
pub(crate) fn span(axes: impl Iterator<Item = Axis>) -> usize {
    1 + axes.map(|axis| (axis.extent - 1) * axis.stride).sum::<usize>()
}

/// Whether `array` has no elements.
pub(crate) fn is_empty(array: &Array) -> bool {
    array.shape.contains(&0)
}
