//! Takes a common factor out of a sum of products: `Σ dot(..) * f` becomes `(Σ dot(..)) * f`.
//!
//! Scales that do not change along K are recorded as such factors. Inside the loop they would cost
//! a multiplication for each element at each step, and registers that the sums need.

use zellige_dsl::ir::{BinaryOp, Inst, Kernel, Op, Predicate, Type, Value};
use zellige_dsl::number::DType;

use super::simplify::simplify;
use crate::analysis::{Nesting, movable_slice, use_counts};
use crate::edit::{Copies, Cursor, replace_uses};

pub fn factor_out(kernel: &mut Kernel) {
    while let Some(found) = find(kernel) {
        rewrite(kernel, found);
        simplify(kernel);
    }
}

/// A loop that computes `sum = sum + term * factor`, from zero.
struct Found {
    looping: Inst,
    result: Value,
    product: Inst,
    term: Value,
    factor: Value,
    /// The instructions of the loop's body that compute the factor, in order.
    moved: Vec<Inst>,
}

fn find(kernel: &Kernel) -> Option<Found> {
    let uses = use_counts(kernel);
    // Both orders of the operands of `value`, if only one instruction reads it.
    let operands = |value: Value, wanted: BinaryOp| match kernel.defining_op(value) {
        Some(&Op::Binary(op, x, y)) if op == wanted && uses[&value] == 1 => vec![(x, y), (y, x)],
        _ => Vec::new(),
    };
    for looping in kernel.walk(kernel.body) {
        let Op::For { body, .. } = kernel[looping].op else { continue };
        for variable in kernel.carried(looping) {
            let [initial, next] = variable.sources;
            let is_own_sum = |sum: Value| Some(sum) == variable.param && uses[&sum] == 1;
            let added = operands(next, BinaryOp::Add).into_iter().find(|&(sum, _)| is_own_sum(sum));
            let (Some((_, product)), Some(0)) = (added, kernel.constant(initial)) else { continue };
            for (term, factor) in operands(product, BinaryOp::Mul) {
                if kernel.ty(term).dtype.is_float()
                    && is_scaled_dot(kernel, term)
                    && let Some((moved, params)) = movable_slice(kernel, body, vec![factor])
                    && params.is_empty()
                {
                    let (result, product) = (variable.result, kernel.defining_inst(product)?);
                    return Some(Found { looping, result, product, term, factor, moved });
                }
            }
        }
    }
    None
}

/// Whether `value` is a dot, perhaps times factors. Only there is the order of rounding ours.
fn is_scaled_dot(kernel: &Kernel, value: Value) -> bool {
    let inner = |&value: &Value| match kernel.defining_op(value)? {
        &Op::Binary(BinaryOp::Mul, x, y) => {
            Some(if matches!(kernel.defining_op(x), Some(Op::Dot(_) | Op::Binary(..))) {
                x
            } else {
                y
            })
        }
        _ => None,
    };
    let core = std::iter::successors(Some(value), inner).last();
    matches!(core.and_then(|core| kernel.defining_op(core)), Some(Op::Dot(_)))
}

fn rewrite(kernel: &mut Kernel, found: Found) {
    let Op::For { start, end, .. } = kernel[found.looping].op else { return };
    kernel[found.product].op = Op::Copy(found.term);

    let (home, ty) = (Nesting::of(kernel).home(found.looping), kernel.ty(found.result).clone());
    let mut after = Cursor::after(kernel, home, found.looping);
    let mut copies = Copies::default();
    for inst in found.moved {
        after.copy(inst, &mut copies);
    }
    // A loop without steps gives zero even if the factor is not finite.
    let ran = after.add(Op::Compare(Predicate::Lt, start, end), Type::scalar(DType::Bool));
    let condition = after.add(Op::Broadcast(ran), ty.with_dtype(DType::Bool));
    let if_true = copies.of(found.factor);
    let if_false = after.add(Op::Const(0), ty.clone());
    let factor = after.add(Op::Select { condition, if_true, if_false }, ty.clone());
    let scaled = after.add(Op::Binary(BinaryOp::Mul, found.result, factor), ty);
    replace_uses(kernel, found.result, scaled);
}
