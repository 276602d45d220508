//! Tiles in shared memory.
//!
//! One axis is *inner*: its neighbours are adjacent. The other axes, in row-major order, number the
//! *rows*. A swizzled layout cuts the inner axis into *strips* of 32, 64 or 128 bytes and stores
//! one whole strip after another. Inside a strip, the number of each 16-byte unit is XORed with the
//! number of its 128-byte line, so that eight rows of one column lie in eight different banks:
//!
//! ```text
//! row 0   0 1 2 3 4 5 6 7
//! row 1   1 0 3 2 5 4 7 6
//! row 2   2 3 0 1 6 7 4 5
//! ```
//!
//! That is the pattern of NVIDIA's copy engine. Where lanes both fill and read a tile by their own
//! addresses, any bits of the row can take the place of the line's number, and a unit can be a word.

use std::fmt;
use std::ops::{Add, BitXor, Div, Mul, Rem};

use zellige_dsl::ir::Type;
use zellige_dsl::number::DType;

use super::power_of_two_factor;

const UNIT_BYTES: usize = 16;
const WORD_BYTES: usize = 4;
const LINE_BYTES: usize = 128;

/// A tile's arrangement in shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharedLayout {
    shape: Vec<usize>,
    element_bytes: usize,
    inner: usize,
    swizzle_bytes: Option<usize>,
    /// How many rows in turn are XORed with the same number.
    twist_rows: usize,
    /// If there are any, they replace that number: bits of a row, each with the bytes that it flips.
    twist_bits: Vec<[usize; 2]>,
    /// The bytes that the swizzle keeps together.
    unit_bytes: usize,
}

impl SharedLayout {
    /// The hardware's swizzles repeat after this many rows.
    pub const SWIZZLE_ROWS: usize = 8;

    /// Dense rows along `inner`. A scalar is one row of one element.
    pub fn plain(ty: &Type, inner: usize) -> Self {
        Self {
            shape: ty.shape.clone(),
            element_bytes: ty.dtype.bytes(),
            inner,
            swizzle_bytes: None,
            twist_rows: 1,
            twist_bits: Vec::new(),
            unit_bytes: UNIT_BYTES,
        }
    }

    /// The widest strips that divide `granule` elements, which in turn divide the inner axis.
    /// `None` if there are none, or the rows do not come in whole periods of the swizzle.
    pub fn swizzled(ty: &Type, inner: usize, granule: usize) -> Option<Self> {
        let plain = Self::plain(ty, inner);
        let width = power_of_two_factor(granule * plain.element_bytes, LINE_BYTES);
        (width > UNIT_BYTES && plain.rows().is_multiple_of(Self::SWIZZLE_ROWS)).then_some(Self {
            swizzle_bytes: Some(width),
            twist_rows: LINE_BYTES / width,
            ..plain
        })
    }

    /// The swizzle for lanes that read columns `rows` rows apart. No hardware unit knows it.
    pub fn for_rows_apart(self, rows: usize) -> Self {
        Self { twist_rows: rows.max(self.twist_rows), ..self }
    }

    /// The swizzle for banks that span `bank_bytes`, if the lanes that are served together read
    /// places that differ in these bits of the row, and in the bits `column_bytes` of the column.
    pub fn for_row_bits(self, bits: &[usize], column_bytes: usize, bank_bytes: usize) -> Self {
        let Some(width) = self.swizzle_bytes else { return self };
        let clashing = bits.iter().copied().filter(|bit| bit * width >= bank_bytes);
        // Words may change rows too, as long as they stay in their line.
        let reach = if self.unit_bytes == WORD_BYTES { LINE_BYTES } else { width };
        let flips = (self.unit_bytes.ilog2()..reach.ilog2()).rev().map(|log| 1 << log);
        let taken = bits.iter().fold(column_bytes, |taken, bit| taken | (bit * width));
        let free = flips.filter(|flip| flip & taken == 0);
        Self { twist_bits: clashing.zip(free).map(<[usize; 2]>::from).collect(), ..self }
    }

    /// This plain layout, with rows that [`Self::for_row_bits`] can swizzle word by word.
    pub fn in_words(self) -> Self {
        let width = self.row_bytes();
        let has_words =
            width.is_power_of_two() && (self.element_bytes..=width).contains(&WORD_BYTES);
        if !has_words || !self.bytes().is_multiple_of(LINE_BYTES) {
            return self;
        }
        let (swizzle_bytes, twist_rows) = (Some(width.min(LINE_BYTES)), self.rows());
        Self { swizzle_bytes, twist_rows, unit_bytes: WORD_BYTES, ..self }
    }

    /// This plain layout, with each element at the low end of a word of its own.
    pub fn one_to_a_word(self) -> Self {
        Self { element_bytes: self.element_bytes.max(WORD_BYTES), ..self }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn inner(&self) -> usize {
        self.inner
    }

    pub fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    /// The most elements of `dtype` that lie side by side and are worth moving at once.
    pub fn longest_vector(&self, dtype: DType) -> usize {
        if dtype.bytes() < self.element_bytes { 1 } else { self.unit_bytes / self.element_bytes }
    }

    pub fn swizzle_bytes(&self) -> Option<usize> {
        self.swizzle_bytes
    }

    fn columns(&self) -> usize {
        self.shape.get(self.inner).copied().unwrap_or(1)
    }

    pub fn rows(&self) -> usize {
        self.shape.iter().product::<usize>() / self.columns()
    }

    /// The elements in one row of a strip. Without a swizzle, the tile is one strip.
    pub fn strip_columns(&self) -> usize {
        self.swizzle_bytes.map_or(self.columns(), |width| width / self.element_bytes)
    }

    /// The distance from one row to the next.
    pub fn row_bytes(&self) -> usize {
        self.strip_columns() * self.element_bytes
    }

    /// The distance from one strip to the next.
    pub fn strip_bytes(&self) -> usize {
        self.rows() * self.row_bytes()
    }

    pub fn bytes(&self) -> usize {
        self.rows() * self.columns() * self.element_bytes
    }

    /// Hardware swizzles by address, so a tile must start where the pattern does.
    pub fn alignment(&self) -> usize {
        self.swizzle_bytes.map_or(LINE_BYTES, |width| Self::SWIZZLE_ROWS * width)
    }

    /// The row and column of `coordinate`, in numbers that are known now or at run time.
    pub fn row_and_column<N: Arithmetic>(&self, zero: N, coordinate: &[N]) -> [N; 2] {
        let outer =
            coordinate.iter().zip(&self.shape).enumerate().filter(|(a, _)| *a != self.inner);
        let row = outer.fold(zero, |row, (_, (&i, &extent))| row * extent + i);
        [row, coordinate.get(self.inner).copied().unwrap_or(zero)]
    }

    /// The distance in bytes from the tile's start to a row and column.
    pub fn offset<N: Arithmetic>(&self, [row, column]: [N; 2]) -> N {
        let Some(width) = self.swizzle_bytes else {
            return row * self.row_bytes() + column * self.element_bytes;
        };
        let (strip, column) = (column / self.strip_columns(), column % self.strip_columns());
        let twist = self.twist(row, width);
        if self.unit_bytes == WORD_BYTES {
            return strip * self.strip_bytes()
                + ((row * width + column * self.element_bytes) ^ twist);
        }
        strip * self.strip_bytes() + row * width + ((column * self.element_bytes) ^ twist)
    }

    /// What the bytes of `row` are XORed with, in a strip of `width`.
    fn twist<N: Arithmetic>(&self, row: N, width: usize) -> N {
        let flips = self.twist_bits.iter().map(|&[bit, flipped]| row / bit % 2 * flipped);
        let (unit, flips) = (self.unit_bytes, flips.reduce(|all, flip| all ^ flip));
        flips.unwrap_or_else(|| row / self.twist_rows % (width / unit) * unit)
    }

    /// The coordinate of the element that lies `bytes` from the tile's start.
    pub fn coordinate_at<N: Arithmetic>(&self, bytes: N) -> Vec<N> {
        let (strip, within) = (bytes / self.strip_bytes(), bytes % self.strip_bytes());
        let straight = |width: usize| within ^ self.twist(within / width, width);
        let within = self.swizzle_bytes.map_or(within, straight);
        let (mut row, byte) = (within / self.row_bytes(), within % self.row_bytes());
        let column = strip * self.strip_columns() + byte / self.element_bytes;
        let mut coordinate = vec![column; self.shape.len()];
        for axis in (0..self.shape.len()).rev().filter(|&axis| axis != self.inner) {
            (coordinate[axis], row) = (row % self.shape[axis], row / self.shape[axis]);
        }
        coordinate
    }

    /// [`Self::offset`] of a coordinate that is known now.
    pub fn offset_of(&self, coordinate: &[usize]) -> usize {
        self.offset(self.row_and_column(0, coordinate))
    }

    /// Splits a move by `[rows, columns]` into a part that the swizzle bends, and bytes that simply
    /// add to any offset. Few moves differ in the first, so few addresses need computing: even
    /// fewer if adding it to a row never `carries` from one bit to the next.
    pub fn split_move(&self, [rows, columns]: [usize; 2], carries: bool) -> ([usize; 2], usize) {
        let bent_rows = |width: usize| match self.twist_bits.iter().map(|[bit, _]| bit).max() {
            None => rows % (self.twist_rows * width / self.unit_bytes),
            Some(highest) if carries => rows % (2 * highest),
            Some(_) => {
                rows & self
                    .twist_bits
                    .iter()
                    .map(|[bit, flipped]| bit + flipped / width)
                    .sum::<usize>()
            }
        };
        let bent = match self.swizzle_bytes {
            Some(width) => [bent_rows(width), columns % self.strip_columns()],
            None => [0, 0],
        };
        (bent, self.offset([rows - bent[0], columns - bent[1]]))
    }
}

/// A non-negative integer of the compiler or of the generated code, so that one formula serves both.
pub trait Arithmetic:
    Copy
    + Add<Output = Self>
    + BitXor<Output = Self>
    + Mul<usize, Output = Self>
    + Div<usize, Output = Self>
    + Rem<usize, Output = Self>
{
}

impl Arithmetic for usize {}

impl fmt::Display for SharedLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shared, axis {} inner", self.inner)?;
        self.swizzle_bytes.map_or(Ok(()), |width| write!(f, ", {width}-byte swizzle"))
    }
}
