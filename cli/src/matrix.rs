//! Matrices in host memory whose element type is known only at run time.

use std::borrow::Cow;

use anyhow::{Context, Result};
use bytemuck::allocation::{BoxBytes, box_bytes_of};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use zellige::prelude::*;
use zellige::{DType, Number};

/// A row-major matrix of floats.
pub struct Matrix {
    dtype: DType,
    shape: [usize; 2],
    bytes: BoxBytes,
}

impl Matrix {
    /// The matrix that `bytes` hold, little-endian. They must be as many as `shape` demands.
    pub fn from_bytes(dtype: DType, shape: [usize; 2], bytes: Vec<u8>) -> Self {
        Self { dtype, shape, bytes: box_bytes_of(bytes.into_boxed_slice()) }
    }

    fn from_elements<T: Number>(shape: [usize; 2], elements: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, shape, bytes: box_bytes_of(elements.into_boxed_slice()) }
    }

    /// Normally distributed bf16 values, which depend on `seed` and not on the number of threads.
    pub fn normal(shape: [usize; 2], deviation: f32, seed: u64) -> Result<Self> {
        const CHUNK: usize = 1 << 16;
        let count = shape[0].checked_mul(shape[1]);
        let mut elements = count
            .and_then(|count| bytemuck::try_zeroed_vec::<bf16>(count).ok())
            .with_context(|| format!("a matrix of shape {shape:?} does not fit in memory"))?;
        elements.par_chunks_mut(CHUNK).enumerate().for_each(|(index, chunk)| {
            let mut random = SmallRng::seed_from_u64(seed << 32 | index as u64);
            chunk.fill_with(|| bf16::from_f32(deviation * random.sample::<f32, _>(StandardNormal)));
        });
        Ok(Self::from_elements(shape, elements))
    }

    /// A copy of `tensor`.
    pub fn download<T: Float>(tensor: &Tensor<T, 2>) -> Result<Self> {
        Ok(Self::from_elements(tensor.shape(), tensor.to_vec()?))
    }

    /// A copy on `device`, rounded to `T`.
    pub fn upload<T: Float>(&self, device: &Device) -> Result<Tensor<T, 2>> {
        Ok(device.upload(&self.elements::<T>(), self.shape)?)
    }

    /// The elements, rounded to `T`.
    pub fn elements<T: Float>(&self) -> Cow<'_, [T]> {
        if self.dtype != T::DTYPE {
            return self
                .values()
                .map(|value| T::from_raw(T::DTYPE.encode(value)))
                .collect::<Vec<_>>()
                .into();
        }
        match bytemuck::try_cast_slice(&self.bytes) {
            Ok(aligned) => Cow::Borrowed(aligned),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(&self.bytes)),
        }
    }

    /// Every element, row by row.
    pub fn values(&self) -> impl IndexedParallelIterator<Item = f32> {
        self.bytes.par_chunks_exact(self.dtype.bytes()).map(|element| self.decode(element))
    }

    pub fn get(&self, row: usize, column: usize) -> f32 {
        let width = self.dtype.bytes();
        self.decode(&self.bytes[(row * self.shape[1] + column) * width..][..width])
    }

    fn decode(&self, element: &[u8]) -> f32 {
        self.dtype.decode(element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Matrices are equal if they are so bit for bit.
impl PartialEq for Matrix {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape, self.bytes()) == (other.dtype, other.shape, other.bytes())
    }
}

/// What a tensor of any format stores.
#[derive(PartialEq)]
pub struct Parts {
    pub codes: Matrix,
    /// Row-major, one for each block, if the format has any.
    pub scales: Option<Matrix>,
}
