//! Making tensors on a device, and reading them back.

use zellige_dsl::Tensor;
use zellige_dsl::number::{Format, Number, Scaling};

use crate::storage::Allocation;
use crate::transfer::{self, Order};
use crate::{Device, Result};

impl Device {
    /// A row-major tensor of zeros. An axis holds at most 2^40 elements.
    ///
    /// If a scale block is one row high, the scales of a column of blocks are contiguous, because a
    /// matrix product reads them together.
    pub fn zeros<F: Format, const R: usize>(&self, shape: [usize; R]) -> Result<Tensor<F, R>> {
        let codes = transfer::zeros(self, F::INFO.code, &shape, Order::RowMajor)?;
        let scales = |scaling: Scaling| {
            let order = if scaling.block[0] == 1 { Order::AlignedColumns } else { Order::RowMajor };
            transfer::zeros(self, scaling.scale, &scaling.scales_shape(shape), order)
        };
        Ok(Tensor::from_arrays(codes, F::INFO.scaling.map(scales).transpose()?)?)
    }

    /// A row-major tensor that holds a copy of `elements`.
    pub fn upload<T: Number, const R: usize>(
        &self,
        elements: &[T],
        shape: [usize; R],
    ) -> Result<Tensor<T, R>> {
        Ok(Tensor::from_arrays(transfer::upload(self, elements, &shape)?, None)?)
    }
}

/// What the host can do with a [`Tensor`] through its device.
pub trait OnDevice<F: Format> {
    /// The device that holds it. A view that could not be made has none.
    fn device(&self) -> Result<Device>;

    /// Its elements in row-major order, whatever its strides. This waits for the device's launches.
    fn to_vec(&self) -> Result<Vec<F>>
    where
        F: Number;

    /// Sets every byte of its elements, and of their scales, to `value`. Like a launch, this does
    /// not wait for a GPU. `0xFF` makes a NaN in every float type.
    fn fill_bytes(&mut self, value: u8) -> Result<()>;
}

impl<F: Format, const R: usize> OnDevice<F> for Tensor<F, R> {
    #[track_caller]
    fn device(&self) -> Result<Device> {
        Ok(Allocation::of(self.arrays()?.0, "self")?.device.clone())
    }

    #[track_caller]
    fn to_vec(&self) -> Result<Vec<F>>
    where
        F: Number,
    {
        transfer::download(self.arrays()?.0)
    }

    #[track_caller]
    fn fill_bytes(&mut self, value: u8) -> Result<()> {
        let (codes, scales) = self.arrays()?;
        std::iter::once(codes).chain(scales).try_for_each(|array| transfer::fill(array, value))
    }
}
