//! Tensors on the host: strided arrays, and the arithmetic of their views.

use super::TensorError;
use crate::host::Array;
use crate::ir::BufferClass;
use crate::number::{DType, FormatInfo};

/// The arrays behind a tensor on the host. Every element lies inside its storage.
#[derive(Clone, Debug)]
pub(super) struct HostTensor {
    pub codes: Array,
    pub scales: Option<Array>,
}

impl HostTensor {
    /// Checks that the arrays make a tensor of this format and rank.
    pub fn new(
        format: FormatInfo,
        rank: usize,
        codes: Array,
        scales: Option<Array>,
    ) -> Result<Self, TensorError> {
        let has_rank = |array: &Array| array.shape.len() == rank && array.strides.len() == rank;
        if codes.dtype != format.code
            || scales.as_ref().map(|scales| scales.dtype) != format.scaling.map(|s| s.scale)
            || !std::iter::once(&codes).chain(&scales).all(has_rank)
        {
            return Err(TensorError::WrongArrays { format, rank });
        }
        std::iter::once(&codes).chain(&scales).try_for_each(check_bounds)?;
        if let Some(scales) = &scales {
            let blocks = |axis: usize| codes.shape[axis].div_ceil(block(format, axis, rank));
            let (expected, found) = ((0..rank).map(blocks).collect(), scales.shape.clone());
            if expected != found {
                let codes = codes.shape;
                return Err(TensorError::ScalesShape { format, codes, expected, found });
            }
        }
        Ok(Self { codes, scales })
    }

    pub fn extent(&self, axis: usize) -> Result<usize, TensorError> {
        let rank = self.codes.shape.len();
        self.codes.shape.get(axis).copied().ok_or(TensorError::NoSuchAxis { axis, rank })
    }

    /// The part of `start..end` that lies inside this tensor.
    pub fn slice(
        &self,
        format: FormatInfo,
        axis: usize,
        [start, end]: [i64; 2],
    ) -> Result<Self, TensorError> {
        let extent = self.extent(axis)? as i64;
        let [start, end] = [start, end].map(|bound| bound.clamp(0, extent) as usize);
        let (start, length) = if start < end { (start, end - start) } else { (0, 0) };
        let block = block(format, axis, self.codes.shape.len());
        if !start.is_multiple_of(block) {
            return Err(TensorError::SplitsBlock { axis, start, block });
        }
        Ok(self.narrow(axis, start, length, block))
    }

    pub fn at(&self, format: FormatInfo, index: i64) -> Result<Self, TensorError> {
        let extent = self.extent(0)?;
        if !(0..extent as i64).contains(&index) {
            return Err(TensorError::IndexOutOfBounds { index, extent });
        }
        let row = self.narrow(0, index as usize, 1, block(format, 0, self.codes.shape.len()));
        Ok(row.map(|array| {
            array.shape.remove(0);
            array.strides.remove(0);
        }))
    }

    pub fn swap_axes(&self, a: usize, b: usize) -> Self {
        self.clone().map(|array| {
            array.shape.swap(a, b);
            array.strides.swap(a, b);
        })
    }

    fn narrow(&self, axis: usize, start: usize, length: usize, block: usize) -> Self {
        let narrow = |array: &Array, block: usize| {
            let mut array = array.clone();
            array.shape[axis] = length.div_ceil(block);
            // An empty array's strides may lead out of the storage.
            if !array.shape.contains(&0) {
                array.offset += start / block * array.strides[axis];
            }
            array
        };
        let scales = self.scales.as_ref().map(|scales| narrow(scales, block));
        Self { codes: narrow(&self.codes, 1), scales }
    }

    fn map(mut self, change: impl Fn(&mut Array)) -> Self {
        std::iter::once(&mut self.codes).chain(&mut self.scales).for_each(change);
        self
    }
}

fn block(format: FormatInfo, axis: usize, rank: usize) -> usize {
    format.scaling.map_or(1, |scaling| scaling.block_along(axis, rank))
}

fn check_bounds(array: &Array) -> Result<(), TensorError> {
    if array.dtype == DType::Bool {
        return Err(TensorError::Bool);
    }
    let (offset, shape, strides) = (array.offset, array.shape.clone(), array.strides.clone());
    let limit = isize::MAX as usize / array.dtype.bytes();
    let elements = shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent));
    if shape.iter().any(|&extent| extent > BufferClass::MAX_EXTENT)
        || strides.iter().chain([&elements]).any(|&distance| distance > limit)
    {
        return Err(TensorError::TooLarge { shape, strides });
    }
    let capacity = array.storage.bytes() / array.dtype.bytes();
    let reach = |(&extent, &stride): (&usize, &usize)| (extent as u128 - 1) * stride as u128;
    let span =
        if elements == 0 { 0 } else { 1 + shape.iter().zip(&strides).map(reach).sum::<u128>() };
    if offset as u128 + span > capacity as u128 {
        return Err(TensorError::OutsideStorage { offset, shape, strides, capacity });
    }
    Ok(())
}
