//! The shapes of a file's scales, and the place of each in the blocked layout.

use crate::ScaleLayout;
use crate::scheme::WHOLE;

const TILE: [usize; 2] = [128, 4];

/// The scales of a stack of matrices.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// `None` for a weight of rank 2.
    pub stack: Option<usize>,
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    /// One scale for each `block` of values of `shape`, which has rank 2 or 3.
    pub fn new(shape: &[usize], block: [usize; 2]) -> Self {
        let count = |axis: usize| match block[axis] {
            WHOLE => 1,
            side => shape[shape.len() - 2 + axis].div_ceil(side),
        };
        Self { stack: (shape.len() == 3).then(|| shape[0]), rows: count(0), columns: count(1) }
    }

    pub fn matrices(self) -> usize {
        self.stack.unwrap_or(1)
    }

    pub fn shape(self, layout: ScaleLayout) -> Vec<usize> {
        let [rows, columns] = self.sides(layout);
        match (self.stack, layout) {
            (None, _) => vec![rows, columns],
            (Some(stack), ScaleLayout::Plain) => vec![stack, rows, columns],
            (Some(stack), ScaleLayout::Blocked) => vec![stack, rows.saturating_mul(columns)],
        }
    }

    /// The matrix, row and column of each scale, in row-major order.
    pub fn positions(self) -> impl Iterator<Item = [usize; 3]> {
        let Self { rows, columns, .. } = self;
        (0..self.matrices() * rows * columns)
            .map(move |index| [index / columns / rows, index / columns % rows, index % columns])
    }

    /// Where a scale lies among those of a file.
    pub fn offset(self, layout: ScaleLayout, [matrix, row, column]: [usize; 3]) -> usize {
        let [rows, columns] = self.sides(layout);
        let within = match layout {
            ScaleLayout::Plain => row * columns + column,
            ScaleLayout::Blocked => {
                let tile = row / 128 * (columns / 4) + column / 4;
                tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4
            }
        };
        matrix * rows * columns + within
    }

    /// The sides of one matrix of scales, with its padding.
    fn sides(self, layout: ScaleLayout) -> [usize; 2] {
        let [rows, columns] = if layout == ScaleLayout::Blocked { TILE } else { [1, 1] };
        [self.rows.next_multiple_of(rows), self.columns.next_multiple_of(columns)]
    }
}
