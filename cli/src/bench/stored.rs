//! What a tensor stores, copied to the host. It is decoded here, so that no check of a kernel
//! rests on another kernel.

use anyhow::{Result, bail};
use rayon::prelude::*;
use zellige::prelude::*;
use zellige::{DType, FormatInfo};

/// The codes, the scales or the factor of a matrix, row-major.
pub struct Plane {
    pub dtype: DType,
    pub shape: [usize; 2],
    pub bytes: Vec<u8>,
}

impl Plane {
    fn download<F: Format>(tensor: &Tensor<F, 2>) -> Result<Self> {
        Ok(Self { dtype: tensor.format().code, shape: tensor.shape(), bytes: tensor.to_bytes()? })
    }

    fn bits(&self, index: usize) -> u64 {
        let width = self.dtype.bytes();
        self.bytes[index * width..][..width].iter().rfold(0, |bits, &x| bits << 8 | u64::from(x))
    }

    fn get(&self, row: usize, column: usize) -> f64 {
        self.dtype.decode(self.bits(row * self.shape[1] + column)).into()
    }

    /// The first element that is NaN or infinite.
    fn first_non_finite(&self) -> Option<[usize; 2]> {
        // A table, as this looks at hundreds of millions of elements.
        fn find<const N: usize>(
            plane: &Plane,
            code: impl Fn([u8; N]) -> usize + Sync,
        ) -> Option<usize> {
            let is_finite: Vec<_> =
                (0..1 << (8 * N)).map(|bits| plane.dtype.decode(bits).is_finite()).collect();
            let rows = plane.bytes.as_chunks().0.par_chunks(plane.shape[1]).enumerate();
            rows.find_map_first(|(index, row)| {
                Some(index * row.len() + row.iter().position(|&x| !is_finite[code(x)])?)
            })
        }
        let is_non_finite = |index| !self.dtype.decode(self.bits(index)).is_finite();
        let index = match self.dtype.bytes() {
            1 => find(self, |[byte]| byte.into()),
            2 => find(self, |bytes| u16::from_le_bytes(bytes).into()),
            width => (0..self.bytes.len() / width).into_par_iter().position_first(is_non_finite),
        }?;
        Some([index / self.shape[1], index % self.shape[1]])
    }
}

/// A matrix in any format that is not transposed.
pub struct Stored {
    format: FormatInfo,
    shape: [usize; 2],
    codes: Plane,
    /// Each level of scales, with the sides of its blocks.
    levels: Vec<(Plane, [usize; 2])>,
}

impl Stored {
    pub fn download<F: Format>(tensor: &Tensor<F, 2>) -> Result<Self> {
        let (format, shape, mut levels) = (tensor.format(), tensor.shape(), Vec::new());
        if let Some(scaling) = format.scaling {
            levels.push((Plane::download(&tensor.scales())?, scaling.block));
        }
        if let Some(factor) = tensor.factor() {
            levels.push((Plane::download(&factor)?, shape));
        }
        Ok(Self { format, shape, codes: Plane::download(&tensor.codes())?, levels })
    }

    /// `bytes` must be as many as `shape` demands.
    pub fn from_bf16_bytes(shape: [usize; 2], bytes: Vec<u8>) -> Self {
        let codes = Plane { dtype: DType::BF16, shape, bytes };
        Self { format: bf16::INFO, shape, codes, levels: Vec::new() }
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The codes, and then each level of scales.
    pub fn planes(&self) -> impl Iterator<Item = &Plane> {
        [&self.codes].into_iter().chain(self.levels.iter().map(|(scales, _)| scales))
    }

    /// The value that an element stands for.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        let code = if self.format.is_packed() {
            let pair = self.codes.bits(row * self.codes.shape[1] + column / 2);
            self.format.code.decode(pair >> (4 * (column % 2)) & 0xf).into()
        } else {
            self.codes.get(row, column)
        };
        let scale = |(scales, [rows, columns]): &(Plane, [usize; 2])| {
            scales.get(row / rows, column / columns)
        };
        code * self.levels.iter().map(scale).product::<f64>()
    }

    /// One row of a matrix in bf16, far sooner than by [`Self::get`].
    pub fn bf16_row(&self, row: usize) -> Vec<f64> {
        let elements = &self.codes.bytes.as_chunks().0[row * self.shape[1]..][..self.shape[1]];
        elements.iter().map(|&[low, high]| f32::from_le_bytes([0, 0, low, high]).into()).collect()
    }

    /// Fails if a code or a scale is NaN or infinite.
    pub fn ensure_finite(&self) -> Result<()> {
        for (plane, part) in self.planes().zip(["element", "scale", "factor"]) {
            if let Some([row, column]) = plane.first_non_finite() {
                bail!("{part} [{row}, {column}] is {}: never written?", plane.get(row, column));
            }
        }
        Ok(())
    }
}
