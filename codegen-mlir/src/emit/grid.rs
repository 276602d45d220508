//! Grids. The steps of all innermost grids, in program order, form one pool, which the blocks (or
//! their pairs) take in turn. Every block walks the grids around those in full, as sequential loops.

use zellige_dsl::ir::{Block, Inst, Value};

use super::Emitter;
use crate::Param;
use crate::mlir::Ssa;
use crate::passes::transfers::PAIR;

impl<'c> Emitter<'c, '_> {
    /// The blocks that take one step of the pool together.
    pub(super) fn cluster(&self) -> usize {
        if self.decisions.transfers.pairs.is_some() { PAIR } else { 1 }
    }

    /// Which of those this one is.
    pub(super) fn rank(&self) -> Ssa<'c> {
        self.isa.block_index() % self.cluster()
    }

    pub(super) fn start_grids(&self) {
        self.next_step.set((self.isa.block_index() / self.cluster()).to_bits(64));
    }

    pub(super) fn grid(&mut self, inst: Inst, extents: &[Value], steps: &[usize], body: Block) {
        let b = self.b;
        let paired = self
            .decisions
            .transfers
            .pairs
            .as_ref()
            .and_then(|pairs| pairs.axes.get(&inst))
            .copied();
        let stride = |axis: usize| steps[axis] * if paired == Some(axis) { PAIR } else { 1 };
        let extents: Vec<_> = extents.iter().map(|&extent| self.scalar(extent)).collect();
        let count = |axis: usize| (extents[axis].signed_max(0) + (stride(axis) - 1)) / stride(axis);
        let counts: Vec<_> = (0..steps.len()).map(count).collect();
        let total = counts[1..].iter().fold(counts[0], |total, &count| total * count);

        if self.kernel.contains_grid(body) {
            return b.repeat([b.i64(0), total, b.i64(1)], |step| {
                let corner =
                    row_major(step, &counts).into_iter().zip(steps).map(|(i, &step)| i * step);
                self.grid_step(body, corner.collect());
            });
        }

        let band = self.band(steps).div_ceil(if paired == steps.len().checked_sub(2) {
            self.cluster()
        } else {
            1
        });
        let blocks = self.isa.block_count().unwrap_or_else(|| self.param(Param::Blocks));
        let takers = (blocks / self.cluster()).to_bits(64);
        let dies = if band > 1 { self.decisions.machine().dies() } else { 1 };
        let (beside_grids, zero, lane) = (self.may_store, self.zero, self.lane);
        b.repeat([self.next_step.get(), total, takers], |step| {
            let place = if dies > 1 { by_dies(step, total, dies) } else { step };
            let indices =
                if band > 1 { in_bands(place, &counts, band) } else { row_major(place, &counts) };
            let mut corner: Vec<_> =
                indices.iter().enumerate().map(|(axis, &i)| i * stride(axis)).collect();
            self.may_store = b.bool(true);
            // The assembler cannot tell that this adds zero, and hoists nothing that follows from it.
            if !self.hoisting_pays() {
                self.zero = step >> 62;
                self.lane = (lane + self.zero.to_bits(32)) % self.decisions.machine().lanes();
            }
            if let Some(axis) = paired {
                // At an odd edge, the second block stands in only to fetch its half for the first.
                corner[axis] = corner[axis] + self.rank().to_bits(64) * steps[axis];
                self.may_store = corner[axis].below(extents[axis]);
            }
            self.grid_step(body, corner);
            self.next_step.set(step + takers);
        });
        self.next_step.set(self.next_step.get() - total);
        (self.may_store, self.zero, self.lane) = (beside_grids, zero, lane);
    }

    /// Whether addresses are worth keeping in registers from one step to the next. Without a
    /// producer most blocks take one step, and a large block or a skewed loop has none to spare.
    fn hoisting_pays(&self) -> bool {
        const AMPLE_REGISTERS: usize = 192;
        let registers = self.decisions.machine().registers(self.decisions.layouts.team.warps);
        self.decisions.schedule.producer.is_some()
            && registers >= AMPLE_REGISTERS
            && self.decisions.skews.loops.is_empty()
    }

    fn grid_step(&mut self, body: Block, corner: Vec<Ssa<'c>>) {
        for (&param, coordinate) in self.kernel[body].params.iter().zip(corner) {
            self.define(param, [coordinate]);
        }
        self.forget_partial_sums(body);
        self.block(body);
    }

    /// How many rows of steps to walk together. The blocks that run at once share most operands
    /// when their tiles form a square.
    fn band(&self, steps: &[usize]) -> usize {
        let &[.., rows, columns] = steps else { return 1 };
        let shares_operands =
            !self.decisions.instructions.dots.is_empty() && rows > 1 && columns > 1;
        let square = if columns > rows { 16 } else { 8 };
        self.kernel.hints.band.unwrap_or(if shares_operands { square } else { 1 })
    }
}

fn row_major<'c>(mut step: Ssa<'c>, counts: &[Ssa<'c>]) -> Vec<Ssa<'c>> {
    let mut indices = vec![step; counts.len()];
    for axis in (1..counts.len()).rev() {
        [step, indices[axis]] = step.div_rem(counts[axis]);
    }
    indices[0] = step;
    indices
}

/// Dies take the steps in turn. This gives each a run of the `total` instead, whose operands then
/// meet in its cache.
fn by_dies<'c>(step: Ssa<'c>, total: Ssa<'c>, dies: usize) -> Ssa<'c> {
    let die = step % dies;
    die * (total / dies) + die.signed_min(total % dies) + step / dies
}

/// Walks the last two axes in bands of `band` rows, each column by column.
fn in_bands<'c>(step: Ssa<'c>, counts: &[Ssa<'c>], band: usize) -> Vec<Ssa<'c>> {
    let (outer, &[rows, columns]) = counts.split_last_chunk().expect("a band spans two axes");
    let mut indices = row_major(step, &[outer, &[rows * columns]].concat());
    let step = indices.remove(outer.len());
    let first_row = step.div_rem(columns * band)[0] * band;
    let (height, within) = ((rows - first_row).signed_min(band), step - first_row * columns);
    let [column, row] = within.div_rem(height);
    indices.extend([first_row + row, column]);
    indices
}
