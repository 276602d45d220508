//! Builds the skewed loop, with the first step's early part before it and the last one's late part
//! after it.

use zellige_dsl::ir::{BinaryOp, Block, Facts, Inst, Kernel, Op, Predicate, Type, Value};
use zellige_dsl::number::DType;

use super::Skew;
use super::parts::Parts;
use crate::analysis::Nesting;
use crate::edit::{Copies, Cursor};
use crate::passes::instructions::Instructions;

/// Replaces the loop of `parts`, and returns the new loop's body.
pub fn rewrite(
    kernel: &mut Kernel,
    instructions: &mut Instructions,
    parts: &Parts,
) -> (Block, Skew) {
    let Op::For { start, end, step, initial, .. } = kernel[parts.looping].op.clone() else {
        unreachable!("only a `for` is divided")
    };
    let position = kernel[parts.looping].position;
    let (old, [then, otherwise, body]) =
        (kernel[parts.body].clone(), [(); 3].map(|()| kernel.create_block()));
    let mut builder = Builder { parts, instructions, params: &old.params, yields: &old.yields };

    let mut outside = Cursor::at_start(kernel, then, position);
    let mut first = builder.step(start, &initial);
    builder.copy(&mut outside, &parts.early, &mut first);
    let state = builder.handed_on(&first, |slot| initial[slot]);

    let mut param = |like: Value, is_counter: bool| {
        let (ty, facts) = (outside.kernel.ty(like).clone(), outside.kernel.facts(like));
        let facts = if is_counter { facts } else { Facts::unknown(ty.dtype) };
        outside.kernel.append_param(body, ty, facts)
    };
    let counter = param(old.params[0], true);
    let params: Vec<_> = state.iter().map(|&value| param(value, false)).collect();
    let stride = outside.add(Op::Const(step as u64), Type::INDEX);
    let mut inside = Cursor::at_start(outside.kernel, body, position);
    // Each `Max` changes nothing, but keeps what is known of the counter's range.
    let previous = index(&mut inside, counter, [(BinaryOp::Sub, stride), (BinaryOp::Max, start)]);
    let (skew, yields) = builder.steady_step(&mut inside, [counter, previous], &params);
    outside.kernel[body].yields = yields;

    let second = index(&mut outside, start, [(BinaryOp::Add, stride)]);
    let types = state.iter().map(|&value| outside.kernel.ty(value).clone()).collect();
    let looping =
        outside.add_inst(Op::For { start: second, end, step, initial: state, body }, types);
    let state = outside.kernel[looping].results.clone();

    let one = outside.add(Op::Const(1), Type::INDEX);
    let to_last = [(BinaryOp::Sub, one), (BinaryOp::Sub, start), (BinaryOp::Div, stride)];
    let steps = index(&mut outside, end, to_last);
    let from_first = [(BinaryOp::Mul, stride), (BinaryOp::Add, start), (BinaryOp::Max, start)];
    let mut last = builder.step(index(&mut outside, steps, from_first), &state);
    builder.copy(&mut outside, &parts.late, &mut last);
    let finals = (0..initial.len())
        .map(|slot| if parts.is_late[slot] { last.of(old.yields[slot]) } else { state[slot] });
    (kernel[then].yields, kernel[otherwise].yields) = (finals.collect(), initial);

    instructions.dots.retain(|inst, _| !old.insts.contains(inst));
    let home = Nesting::of(kernel).home(parts.looping);
    let condition = Cursor::before(kernel, home, parts.looping)
        .add(Op::Compare(Predicate::Lt, start, end), Type::scalar(DType::Bool));
    kernel[parts.looping].op = Op::If { condition, then, otherwise };
    (body, skew)
}

/// `first`, combined with each of the others in turn.
fn index<const N: usize>(at: &mut Cursor<'_>, first: Value, rest: [(BinaryOp, Value); N]) -> Value {
    rest.into_iter().fold(first, |x, (op, y)| at.add(Op::Binary(op, x, y), Type::INDEX))
}

/// Copies parts of the old body. The *state* of the new loop is the old one's variables, and then
/// the values that cross from the early part to the late one.
struct Builder<'a> {
    parts: &'a Parts,
    instructions: &'a mut Instructions,
    params: &'a [Value],
    yields: &'a [Value],
}

impl Builder<'_> {
    /// The old body's view of `counter` and `state`. A variable that crosses has its older value.
    fn step(&self, counter: Value, state: &[Value]) -> Copies {
        let names = self.params.iter().chain(&self.parts.crossing).copied();
        names.zip([counter].into_iter().chain(state.iter().copied())).collect()
    }

    /// Returns the last copy.
    fn copy(&mut self, at: &mut Cursor<'_>, insts: &[Inst], copies: &mut Copies) -> Option<Inst> {
        let copy = |inst: &Inst| {
            let copy = at.copy(*inst, copies);
            let instruction = self.instructions.dots.get(inst).cloned();
            self.instructions.dots.extend(instruction.map(|instruction| (copy, instruction)));
            copy
        };
        insts.iter().map(copy).fold(None, |_, copy| Some(copy))
    }

    /// The state after `early`, given the value of each `late` variable.
    fn handed_on(&self, early: &Copies, late: impl Fn(usize) -> Value) -> Vec<Value> {
        let next = |(slot, &next): (usize, &Value)| match self.parts.is_late[slot] {
            true => late(slot),
            false => early.of(next),
        };
        let crossing = self.parts.crossing.iter().map(|&value| early.of(value));
        self.yields.iter().enumerate().map(next).chain(crossing).collect()
    }

    /// One step's early part, around the late part of the step before.
    fn steady_step(
        &mut self,
        at: &mut Cursor<'_>,
        [counter, previous]: [Value; 2],
        state: &[Value],
    ) -> (Skew, Vec<Value>) {
        let Parts { early, late, leader, laggard, cover, .. } = self.parts;
        let (leading, working) = split_after(early, Some(*leader));
        let (covering, rest) = split_after(working, *cover);
        let (lagging, finishing) = split_after(late, Some(*laggard));
        let mut now = self.step(counter, &state[..self.yields.len()]);
        let mut before = self.step(previous, state);

        let leader = self.copy(at, leading, &mut now).expect("it ends with the leader");
        let laggard = self.copy(at, lagging, &mut before).expect("it ends with the laggard");
        let cover = self.copy(at, covering, &mut now).unwrap_or(laggard);
        self.copy(at, finishing, &mut before);
        self.copy(at, rest, &mut now);
        (Skew { leader, laggard, cover }, self.handed_on(&now, |slot| before.of(self.yields[slot])))
    }
}

/// `insts` up to and including `last`, if any, and the rest.
fn split_after(insts: &[Inst], last: Option<Inst>) -> (&[Inst], &[Inst]) {
    insts.split_at(insts.iter().position(|&inst| Some(inst) == last).map_or(0, |place| place + 1))
}
