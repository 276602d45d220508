//! The types of IR values.

use std::fmt;

use crate::number::DType;

/// A tile's element type and shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each element.
    pub dtype: DType,
    /// The extent of each axis; empty for a scalar.
    pub shape: Vec<usize>,
}

impl Type {
    /// The type of coordinates, extents and loop counters.
    pub const INDEX: Type = Type::scalar(DType::I64);

    /// A tile.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// A tile of rank 0.
    pub const fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Vec::new() }
    }

    /// Whether the rank is 0.
    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    /// The number of elements, saturating so that absurd shapes can still be refused.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// The same shape with other elements.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, self.shape.clone())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.dtype)?;
        if self.is_scalar() { Ok(()) } else { write!(f, "{:?}", self.shape) }
    }
}
