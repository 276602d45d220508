//! Finds the tiles that are better computed an element at a time, each when it is first needed.
//!
//! An epilogue then runs with few temporaries, and its first piece is on its way to memory while
//! the next is computed. Codes are read and widened while earlier ones are being multiplied.

use std::collections::{HashMap, HashSet};

use zellige_dsl::ir::{Inst, Kernel, Op, Value};

use super::layouts::Layouts;
use crate::analysis::{Nesting, reads};

/// The longest chain of postponed tiles, which bounds the emitter's recursion.
const MAX_DEPTH: usize = 32;

pub fn postponed(kernel: &Kernel, layouts: &Layouts) -> HashSet<Value> {
    let (insts, nesting) = (kernel.walk(kernel.body), Nesting::of(kernel));
    let can_wait = |inst: Inst| match kernel[inst].op {
        Op::Permute { .. } | Op::Unpack { .. } => true,
        // Shared memory is read late where there are no vectors, or dots pace their own reads.
        Op::Copy(x) => (layouts.shared(x).zip(layouts.registers(kernel.result(inst))))
            .is_some_and(|(from, to)| to.run(from.inner()) == 1 || layouts.reads_by_lane),
        ref op => op.is_elementwise(),
    };

    let mut needed_whole = HashSet::new();
    for &inst in &insts {
        let takes_in_pieces = |x: Value| match kernel[inst].op {
            Op::Store { .. } | Op::Atomic { .. } | Op::Pack { .. } => true,
            Op::Dot(dot) => dot.a == x || dot.b == x,
            _ => can_wait(inst),
        };
        // Computed for a reader in another block, an element would not dominate its other uses.
        let is_near =
            |x: Value| kernel.defining_inst(x).map(|i| nesting.home(i)) == Some(nesting.home(inst));
        needed_whole.extend(
            reads(kernel, inst).into_iter().filter(|&x| !takes_in_pieces(x) || !is_near(x)),
        );
    }

    let mut depths = HashMap::new();
    for inst in insts.into_iter().filter(|&inst| can_wait(inst)) {
        let (value, operands) = (kernel.result(inst), kernel[inst].op.operands());
        let depth =
            operands.iter().filter_map(|x| depths.get(x)).max().map_or(0, |depth| depth + 1);
        if depth < MAX_DEPTH && !needed_whole.contains(&value) && !kernel.ty(value).is_scalar() {
            depths.insert(value, depth);
        }
    }
    depths.into_keys().collect()
}
