//! From the caller's offsets, which may hold anything, to spans that are in order and in bounds.
//!
//! A group ends at the greatest of the ends up to its own, clamped to the axis, and starts where the
//! one before it ends. So each index belongs to at most one group.

use std::ops::Range;

use zellige::Result;
use zellige::prelude::*;

use crate::matmul::fold::GROUP;

/// Listing the tiles takes time in proportion to the square of this.
const MAX_GROUPS: usize = 1 << 14;

/// The groups that are looked at together.
const CHUNK: [usize; 2] = [1, 256];

/// The tiles that one step lists.
const ENTRIES: usize = 8;

/// What is listed of each run.
const FIELDS: usize = 4;

/// The offsets from `first` on. Those of groups that do not exist are zero.
fn load_chunk(offsets: &Tensor<AnyFormat, 1>, first: Index) -> Tile<i64, 2> {
    offsets.load([first], [CHUNK[1]]).cast::<i64>().reshape(CHUNK)
}

/// The starts and the ends of the groups from `first` on. None of them starts before `floor`.
fn spans_of_chunk(
    ends: &Tensor<AnyFormat, 1>,
    first: Index,
    floor: Tile<i64, 2>,
    extent: Index,
) -> [Tile<i64, 2>; 2] {
    let starts = load_chunk(ends, first - 1).cummax(1).max(floor).min(extent);
    [starts, load_chunk(ends, first).max(starts).min(extent)]
}

#[traced]
fn require_few_groups(ends: &Tensor<AnyFormat, 1>) {
    require(ends.dim(0) <= MAX_GROUPS, format!("there may be at most {MAX_GROUPS} groups"));
}

/// Writes the end of each group to `ends`, given its size, as FBGEMM describes groups. A negative
/// size counts as zero.
pub fn ends_from_sizes<I: Integer>(sizes: &Tensor<I, 1>, ends: &mut Tensor<i64, 1>) -> Result<()> {
    add_up_sizes(&sizes.as_any(), ends)
}

#[kernel]
fn add_up_sizes(sizes: &Tensor<AnyFormat, 1>, ends: &mut Tensor<i64, 1>) {
    /// No axis is longer, and no sum of these wraps.
    const LARGEST: usize = 1 << 40;
    require(sizes.dim(0) == ends.dim(0), "`sizes` [G] and `ends` [G] must agree on G");
    require_few_groups(sizes);
    let mut total = Tile::zeros([1, 1]);
    for first in (0..sizes.dim(0)).step_by(CHUNK[1]) {
        let sums = load_chunk(sizes, first).max(0).min(LARGEST).cumsum(1) + total;
        ends.store([first], sums.reshape([CHUNK[1]]));
        total = sums.max_over(1);
    }
}

/// How offsets give each group its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rows {
    /// They are ends in one matrix. With `has_rest`, the rows past the last are one more group.
    Ragged { has_rest: bool },
    /// They count rows from the top of each group's own matrix.
    Masked,
}

/// The rows of all groups, cut into runs that are at most `height` rows high.
///
/// The runs stand one below the other, each padded to that height, which makes one plain grid of
/// all the groups' tiles. Finding a tile's group then costs the same for any number of groups.
pub(super) struct RowRuns {
    /// The group, the first row, the end and the [`Runs::padded_top`] of each run.
    table: Tensor<i64, 2>,
    count: Tensor<i64, 1>,
    height: usize,
}

/// [`RowRuns`], as a kernel takes them.
#[derive(Arg, Clone)]
pub(super) struct Runs<'a> {
    table: View<'a, i64, 2>,
    count: View<'a, i64, 1>,
    pub height: usize,
}

impl RowRuns {
    /// `rows` is the height of the one matrix, or of each.
    pub fn list(
        device: &Device,
        offsets: &Tensor<AnyFormat, 1>,
        form: Rows,
        rows: usize,
        height: usize,
    ) -> Result<Self> {
        let (groups, runs) = (offsets.size(0).min(MAX_GROUPS), rows.div_ceil(height.max(1)));
        // Each end may cut one run in two.
        let most = if form == Rows::Masked { groups * runs } else { groups + runs };
        let mut table = device.workspace([FIELDS, most.max(1).next_multiple_of(ENTRIES)])?;
        let (mut count, has_rest) =
            (device.workspace([1])?, form == Rows::Ragged { has_rest: true });
        let [rows, step] = [rows, height].map(Index::from);
        list_runs(
            offsets,
            form == Rows::Masked,
            Index::from(usize::from(has_rest)),
            rows,
            step,
            &mut table,
            &mut count,
        )?;
        Ok(Self { table, count, height })
    }

    /// The most that there can be.
    pub fn capacity(&self) -> usize {
        self.table.size(1)
    }

    pub fn view(&self) -> Runs<'_> {
        Runs { table: self.table.view(), count: self.count.view(), height: self.height }
    }
}

impl Runs<'_> {
    pub fn count(&self) -> Index {
        self.count.get([0])
    }

    /// The most that there can be, which the host knows. Those past [`Self::count`] have no rows.
    pub fn capacity(&self) -> Index {
        self.table.dim(1)
    }

    /// The group and the rows of a run.
    pub fn get(&self, run: Index) -> (Index, Range<Index>) {
        (self.table.get((0, run)), self.table.get((1, run))..self.table.get((2, run)))
    }

    /// The first row of a run if each group is padded to a multiple of [`GROUP`] rows, in a way that
    /// tells the compiler what divides it.
    pub fn padded_top(&self, run: Index) -> Index {
        self.table.get((3, run)).next_multiple_of(1usize << (self.height | GROUP).trailing_zeros())
    }
}

/// Each step goes through all the groups, and keeps what concerns its own entries of the table.
#[kernel]
fn list_runs(
    ends: &Tensor<AnyFormat, 1>,
    is_masked: bool,
    rests: Index,
    rows: Index,
    height: Index,
    table: &mut Tensor<i64, 2>,
    count: &mut Tensor<i64, 1>,
) {
    require_few_groups(ends);
    for [entry] in grid([table.dim(1)], [ENTRIES]) {
        let wanted = iota([ENTRIES, 1], 0) + entry;
        let mut found = [Tile::<i64, 2>::zeros([ENTRIES, CHUNK[1]]); FIELDS];
        let [mut floor, mut listed, mut padded] = [Tile::<i64, 2>::zeros([1, 1]); 3];
        for first in (0..ends.dim(0) + rests).step_by(CHUNK[1]) {
            let groups = iota(CHUNK, 1) + first;
            let [starts, stops] = if is_masked {
                [Tile::zeros(CHUNK), load_chunk(ends, first).max(0).min(rows)]
            } else {
                spans_of_chunk(ends, first, floor, rows)
            };
            let stops = select((groups == ends.dim(0)) & (rests > 0), rows, stops);
            let runs = (stops - starts).div_ceil(height);
            let totals = runs.cumsum(1) + listed;
            let place = wanted - (totals - runs);
            let (is_here, top) = ((place >= 0) & (place < runs), starts + place * height);
            let padded_size = (stops - starts).next_multiple_of(GROUP);
            let padded_stops = padded_size.cumsum(1) + padded;
            let padded_top = padded_stops - padded_size + place * height;
            let fields = [groups, top, (top + height).min(stops), padded_top];
            for field in unroll(0..FIELDS) {
                found[field] = select(is_here, fields[field], found[field]);
            }
            [floor, listed, padded] = [starts, totals, padded_stops].map(|it| it.max_over(1));
        }
        for field in unroll(0..FIELDS) {
            table.store((field, entry), found[field].max_over(1).reshape([1, ENTRIES]));
        }
        if entry == 0 {
            count.store([0], listed.reshape([1]));
        }
    }
}

/// The ends of groups that cut K.
pub(crate) struct DepthEnds {
    pub ends: Tensor<i64, 1>,
    /// The ends that the groups have if each is padded to whole runs of [`GROUP`].
    pub padded: Tensor<i64, 1>,
}

impl DepthEnds {
    /// Each end moves up to a multiple of `block`, or to `depth`.
    pub fn settle(
        device: &Device,
        offsets: &Tensor<AnyFormat, 1>,
        depth: usize,
        block: usize,
    ) -> Result<Self> {
        let shape = [offsets.size(0).min(MAX_GROUPS)];
        let (mut ends, mut padded) = (device.workspace(shape)?, device.workspace(shape)?);
        let depth = Index::new(depth.try_into().unwrap_or(i64::MAX));
        settle_ends(offsets, depth, block.into(), &mut ends, &mut padded)?;
        Ok(Self { ends, padded })
    }
}

#[kernel]
fn settle_ends(
    ends: &Tensor<AnyFormat, 1>,
    depth: Index,
    block: Index,
    settled: &mut Tensor<i64, 1>,
    padded: &mut Tensor<i64, 1>,
) {
    require_few_groups(ends);
    require(depth < Index::new(1 << 36), "the length of the grouped axis must be under 2^36");
    let [mut floor, mut total] = [Tile::<i64, 2>::zeros([1, 1]); 2];
    for first in (0..ends.dim(0)).step_by(CHUNK[1]) {
        let spans = spans_of_chunk(ends, first, floor, depth);
        let [starts, stops] = spans.map(|bounds| bounds.next_multiple_of(block).min(depth));
        let totals = (stops - starts).next_multiple_of(GROUP).cumsum(1) + total;
        settled.store([first], stops.reshape([CHUNK[1]]));
        padded.store([first], totals.reshape([CHUNK[1]]));
        [floor, total] = [starts.max_over(1), totals.max_over(1)];
    }
}

/// The span of a group among settled `ends`, in a way that tells the compiler of their `block`.
pub(super) fn span(ends: &Tensor<i64, 1>, group: Index, block: usize) -> Range<Index> {
    let [start, end] = [group - 1, group].map(|at| ends.get([at]).next_multiple_of(block));
    start..end
}
