//! Splits `sum * factor + dot(..)` again where the dot could not add in place anyway.
//!
//! A promoted dot sums into registers of its own, and then adds those to the sum. If it does so just
//! once, and without scales, that addition may as well be the multiply-add that applies the factor.

use zellige_dsl::ir::{BinaryOp, Dot, Kernel, Op};

use super::instructions::{best_mma, dots};
use crate::analysis::Nesting;
use crate::edit::Cursor;
use crate::machine::Machine;

pub fn unfuse(kernel: &mut Kernel, machine: &dyn Machine) {
    let nesting = Nesting::of(kernel);
    for (inst, dot) in dots(kernel) {
        let Dot { sum: Some(sum), a_scales: None, b_scales: None, .. } = dot else { continue };
        let Some(Op::Binary(BinaryOp::Mul, ..)) = kernel.defining_op(sum) else { continue };
        let promotion = best_mma(kernel, machine, &dot).and_then(|mma| mma.promotion_depth);
        if promotion == Some(kernel.ty(dot.a).shape[1]) {
            let ty = kernel.ty(sum).clone();
            let mut before = Cursor::before(kernel, nesting.home(inst), inst);
            let product = before.add(Op::Dot(Dot { sum: None, ..dot }), ty);
            kernel[inst].op = Op::Binary(BinaryOp::Add, sum, product);
        }
    }
}
