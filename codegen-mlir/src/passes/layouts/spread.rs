//! Anchors and seeds, and the spreading of their layouts to the values around them.

use std::cmp::Reverse;
use std::collections::HashSet;

use zellige_dsl::ir::{BufferClass, Inst, Op, Value};

use super::Pass;
use crate::analysis::{block_load, contiguous_axis, moved_tile};
use crate::layout::{Layout, Placement, SharedLayout};
use crate::machine::lds;
use crate::passes::instructions::{dots, operands};

impl Pass<'_> {
    pub(super) fn anchor(&mut self) {
        for value in self.insts.iter().flat_map(|&inst| self.defined_by(inst)).collect::<Vec<_>>() {
            if self.shape(value).is_empty() {
                self.place(value, Placement::Registers(self.default_layout(value)));
            }
        }
        for (inst, dot) in dots(self.kernel) {
            if let Some(mma) = self.instructions.mma(inst) {
                self.place(self.kernel.result(inst), Placement::Registers(mma.sum.layout.clone()));
            }
            for (side, codes, _) in operands(&dot) {
                // A loop carries an operand as it is multiplied, so no move holds up the dot.
                let placement = self.operand_placement(inst, side, codes);
                let is_carried = self.kernel.defining_inst(codes).is_none()
                    && matches!(placement, Placement::Registers(_));
                if is_carried || block_load(self.kernel, codes).is_some() {
                    self.place(codes, placement);
                }
            }
        }
    }

    /// Narrow codes and scales that are widened for a matrix instruction wait in shared memory,
    /// from which each thread can read its own part in any layout.
    pub(super) fn anchor_feeders(&mut self) {
        let multiplied = dots(self.kernel)
            .into_iter()
            .filter(|(inst, _)| self.instructions.mma(*inst).is_some());
        let mut feeds: HashSet<_> = multiplied.flat_map(|(_, dot)| [dot.a, dot.b]).collect();
        for inst in self.insts.clone().into_iter().rev() {
            let Some(&value) =
                self.kernel[inst].results.iter().find(|result| feeds.contains(result))
            else {
                continue;
            };
            let (op, ty) = (&self.kernel[inst].op, self.kernel.ty(value));
            match op {
                Op::Load { access, .. }
                    if ty.dtype.bytes() == 1
                        && !access.is_scattered(self.kernel)
                        && !self.rides_in_any_layout(ty.elements(), ty.dtype) =>
                {
                    if let Some(inner) = contiguous_axis(self.kernel, access) {
                        let swizzled = SharedLayout::swizzled(ty, inner, ty.shape[inner]);
                        self.place(
                            value,
                            Placement::Shared(swizzled.unwrap_or(SharedLayout::plain(ty, inner))),
                        );
                    }
                }
                _ if op.access().is_some() || !op.blocks().is_empty() => {}
                Op::Dot(_) => {}
                _ => feeds.extend(op.operands()),
            }
        }
    }

    /// Where no hardware prescribes the swizzle of those codes, it suits the lanes that read them.
    pub(super) fn swizzle_feeders(&mut self) {
        if !self.layouts.reads_by_lane {
            return;
        }
        let dots = dots(self.kernel);
        for inst in self.kernel.walk(self.kernel.body) {
            if let Op::Copy(codes) = self.kernel[inst].op
                && let Some(shared) = self.layouts.shared(codes)
                && let Some(reader) = self.layouts.registers(self.kernel.result(inst))
                && dots.iter().all(|(_, dot)| dot.a != codes && dot.b != codes)
            {
                let swizzled = lds::swizzle_for(shared.clone(), reader);
                self.layouts.placements.insert(codes, Placement::Shared(swizzled));
            }
        }
    }

    pub(super) fn spread(&mut self) {
        let mut settled = usize::MAX;
        while settled != self.layouts.placements.len() {
            settled = self.layouts.placements.len();
            self.insts.clone().into_iter().for_each(|inst| self.spread_forwards(inst));
            if settled == self.layouts.placements.len() {
                self.insts.clone().into_iter().rev().for_each(|inst| self.spread_backwards(inst));
            }
        }
    }

    fn spread_forwards(&mut self, inst: Inst) {
        for variable in self.kernel.carried(inst) {
            // The yield comes before the initial value, so that a conversion stays outside the loop.
            let names: Vec<_> = variable.param.into_iter().chain([variable.result]).collect();
            let mut related = names.iter().chain(variable.sources.iter().rev());
            if let Some(layout) = related.find_map(|&x| self.layouts.registers(x).cloned()) {
                names
                    .into_iter()
                    .for_each(|name| self.place(name, Placement::Registers(layout.clone())));
            }
        }
        let &[result] = &self.kernel[inst].results[..] else { return };
        if !self.is_open(result) {
            return;
        }
        let known = |x: Value| self.layouts.registers(x);
        let layout = match &self.kernel[inst].op {
            Op::Reshape(x) => known(*x).and_then(|layout| layout.reshaped(self.shape(result))),
            Op::Permute { tile, order } => known(*tile).map(|layout| layout.permuted(order)),
            Op::Reduce { tile, axis, .. } => known(*tile).map(|layout| layout.collapsed(*axis)),
            Op::Unpack { tile, axis } => known(*tile).map(|layout| layout.refined(*axis, 2)),
            Op::Pack { tile, axis } => known(*tile).and_then(|layout| layout.packed(*axis, 2)),
            Op::Dot(dot) => dot.sum.and_then(known).cloned(),
            Op::Scan { tile, .. } => known(*tile).cloned(),
            &Op::Slice { tile, axis, start } => known(tile).and_then(|from| {
                let to = from.resized(self.shape(result));
                (to.is_slice_of(from, axis, start) && self.is_spread_out(result, &to)).then_some(to)
            }),
            op @ (Op::Load { access, .. } | Op::Atomic { access, .. }) => {
                let mut layouts = op.operands().into_iter().rev().filter_map(known);
                layouts.find(|x| x.shape() == self.shape(result) && self.suits(x, access)).cloned()
            }
            op if op.is_elementwise() => op.operands().into_iter().find_map(known).cloned(),
            _ => None,
        };
        layout.into_iter().for_each(|layout| self.place(result, Placement::Registers(layout)));
    }

    fn spread_backwards(&mut self, inst: Inst) {
        for variable in self.kernel.carried(inst) {
            if let Some(layout) = self.layouts.registers(variable.result).cloned() {
                variable.sources.into_iter().for_each(|source| self.ask(source, layout.clone()));
            }
        }
        let op = &self.kernel[inst].op;
        if let &[result] = &self.kernel[inst].results[..]
            && op.blocks().is_empty()
            && !matches!(op, Op::Reduce { .. })
            && let Some(layout) = self.layouts.registers(result).cloned()
        {
            self.ask_operands(inst, Some(&layout));
        } else if let Op::Store { tile, .. } = *op
            && self.layouts.registers(tile).is_some()
        {
            self.ask_operands(inst, None);
        }
    }

    fn ask_operands(&mut self, inst: Inst, result: Option<&Layout>) {
        for (x, need) in self.kernel[inst].op.operands().into_iter().zip(self.needs(inst, result)) {
            if let Placement::Registers(layout) = need {
                self.ask(x, layout);
            }
        }
    }

    /// Gives `value` this layout, if it is open and can be produced in it.
    fn ask(&mut self, value: Value, layout: Layout) {
        let inst = self.kernel.defining_inst(value);
        match inst.map(|inst| (inst, &self.kernel[inst].op)) {
            Some((inst, _)) if self.fluid.contains(&value) => {
                if self.asked.insert((value, layout.clone())) {
                    self.ask_operands(inst, Some(&layout));
                }
            }
            Some((_, Op::Reduce { .. })) => {}
            Some((_, Op::Unpack { axis, .. })) if layout.run(*axis) < 2 => {}
            Some((_, op)) if op.access().is_some_and(|access| !self.suits(&layout, access)) => {}
            _ => self.place(value, Placement::Registers(layout)),
        }
    }

    /// An operand that is computed and then put in shared memory is computed along its rows there.
    pub(super) fn seed_staged_operands(&mut self) {
        for (inst, dot) in dots(self.kernel) {
            for (side, codes, _) in operands(&dot) {
                if let Placement::Shared(shared) = self.operand_placement(inst, side, codes)
                    && self.is_open(codes)
                    && self.instructions.mma(inst).is_some()
                {
                    let longest = BufferClass::ALIGNMENT / shared.element_bytes();
                    self.ask(codes, self.coalesced(codes, shared.inner(), longest));
                    self.spread();
                }
            }
        }
    }

    pub(super) fn seed_accesses(&mut self, first: usize) {
        let moved = |&inst: &Inst| Some((inst, moved_tile(self.kernel, inst)?));
        let mut accesses: Vec<_> = self.insts.iter().filter_map(moved).collect();
        accesses.sort_by_key(|&(_, tile)| Reverse(self.kernel.ty(tile).elements()));
        accesses.retain(|(_, tile)| !self.layouts.placements.contains_key(tile));
        if let Some(largest) = accesses.get_mut(..=first) {
            largest.rotate_right(1);
        }
        for (inst, tile) in accesses {
            if !self.layouts.placements.contains_key(&tile) {
                self.ask(tile, self.layout_for_access(tile, inst));
                self.spread();
            }
        }
    }

    pub(super) fn seed_the_rest(&mut self) {
        for inst in self.insts.clone() {
            for value in self.defined_by(inst) {
                if self.is_open(value) {
                    let layout = match self.kernel[inst].op {
                        Op::Reduce { tile, axis, .. } => self.default_layout(tile).collapsed(axis),
                        Op::Unpack { tile, axis } => self.default_layout(tile).refined(axis, 2),
                        _ => self.default_layout(value),
                    };
                    self.place(value, Placement::Registers(layout));
                    self.spread();
                }
            }
        }
    }
}
