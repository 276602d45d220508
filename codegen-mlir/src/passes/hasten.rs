//! Moves a reduction ahead of the dots that stand between it and its tile.
//!
//! The tile's registers are then free for those dots' sums.

use zellige_dsl::ir::{Kernel, Op};

use crate::analysis::Nesting;

pub fn hasten(kernel: &mut Kernel) {
    let nesting = Nesting::of(kernel);
    for inst in kernel.walk(kernel.body) {
        let Op::Reduce { tile, .. } = kernel[inst].op else { continue };
        let (block, source) = (nesting.home(inst), kernel.defining_inst(tile));
        let insts = &kernel[block].insts;
        let place_of = |wanted| insts.iter().position(|&other| Some(other) == wanted);
        let (Some(made), Some(reduced)) = (place_of(source), place_of(Some(inst))) else {
            continue;
        };
        let is_dot = |&place: &usize| matches!(kernel[insts[place]].op, Op::Dot(_));
        if let Some(dot) = (made + 1..reduced).find(is_dot) {
            kernel[block].insts[dot..=reduced].rotate_right(1);
        }
    }
}
