//! Which output tiles folding has spoiled, so that the exact loop computes them again.

use zellige::Result;
use zellige::prelude::*;

/// Which rows and columns of output tiles touch a row that did not survive folding.
pub(crate) struct Marks {
    /// Not zero at `[g, i]` if group `g`'s `i`th row of tiles does. A dense product is one group.
    pub rows: Tensor<i32, 2>,
    pub columns: Tensor<i32, 2>,
    /// The greatest of them, so that the usual launch of the exact loop has no tiles to look at.
    pub any: Tensor<i32, 1>,
}

/// [`Marks`], as a kernel reads them.
#[derive(Arg, Clone)]
pub(crate) struct Spoiled<'a> {
    marks: [View<'a, i32, 2>; 2],
    any: View<'a, i32, 1>,
    tile: [usize; 2],
}

impl Marks {
    pub fn workspace(device: &Device, rows: [usize; 2], columns: [usize; 2]) -> Result<Self> {
        let mut any = device.workspace([1])?;
        any.fill_bytes(0)?;
        Ok(Self { rows: device.workspace(rows)?, columns: device.workspace(columns)?, any })
    }

    pub fn spoiled(&self, t: Tiling) -> Spoiled<'_> {
        let marks = [self.rows.view(), self.columns.view()];
        Spoiled { marks, any: self.any.view(), tile: [t.m, t.n] }
    }
}

impl Spoiled<'_> {
    /// Those of the exact loop. In row-major order, the tiles of one row go to different
    /// multiprocessors.
    pub fn hints() -> Hints {
        Hints { band: Some(1), pairs: Some(false), ..Hints::default() }
    }

    /// `extent` if any tile is spoiled, and else zero.
    pub fn if_any(&self, extent: Index) -> Index {
        extent * self.any.get([0]).cast::<i64>()
    }

    /// `groups` says whose marks to read for the row, and whose for the column.
    #[traced]
    pub fn contains(&self, groups: [Index; 2], at: [Index; 2]) -> Val<bool> {
        let mark = |axis: usize| self.marks[axis].get([groups[axis], at[axis] / self.tile[axis]]);
        (mark(0) | mark(1)) != 0
    }
}

/// Writes one mark of [`Marks`].
#[traced]
pub(crate) fn set_mark(
    marks: &mut Tensor<i32, 2>,
    any: &mut Tensor<i32, 1>,
    at: [Index; 2],
    mark: Val<i32>,
) {
    marks.set(at, mark);
    if mark != 0 {
        any.atomic([0]).fetch_max(mark);
    }
}
