//! Matrix products.
//!
//! A dot is a grid of matrix instructions. Without promotion they all add into the sum, as one
//! asynchronous group. With it, each *chunk* of the sum is multiplied over a short run of K into
//! the partial sums, which are then scaled and added in true `f32`. All chunks share one set of
//! partial sums, so each is promoted before the next is issued.

use std::collections::HashMap;

use zellige_dsl::ir::{Block, Dot, Inst, Op, Value};
use zellige_dsl::number::DType;

use super::Emitter;
use super::isa::{LeftOperand, SharedOperand};
use super::registers::is_inside;
use super::shared::Addresses;
use crate::layout::{Layout, coordinates};
use crate::machine::{Mma, Side};
use crate::mlir::{Builder, Ssa, Variable};
use crate::passes::instructions::{Instructions, operands};

/// What the dots of a kernel keep between their steps.
pub(super) struct InFlight<'c> {
    /// These are carried through loops although each chunk overwrites them. An instruction's old
    /// sums count as live even where it ignores them, so fresh ones would take more registers.
    partial_sums: Vec<Variable<'c>>,
    /// For each issued dot, the chunk that still awaits promotion.
    unpromoted: HashMap<Value, Chunk<'c>>,
}

impl<'c> InFlight<'c> {
    pub(super) fn new(b: &'c Builder<'c>, instructions: &Instructions) -> Self {
        let promoted = instructions.dots.keys().filter_map(|&inst| instructions.mma(inst));
        let most = promoted
            .filter(|mma| mma.promotion_depth.is_some())
            .map(|mma| mma.sum_fragment.len())
            .max();
        let partial_sums = (0..most.unwrap_or(0)).map(|_| b.variable(b.f32(0.0))).collect();
        Self { partial_sums, unpromoted: HashMap::new() }
    }
}

struct Chunk<'c> {
    /// The registers of the sum that it adds to.
    registers: Vec<usize>,
    partial_sums: Vec<Ssa<'c>>,
    /// The scale of each, if there are scales.
    factors: Vec<Option<Ssa<'c>>>,
}

/// The register of each offset of `fragment`, moved to `corner`.
fn fragment_registers(layout: &Layout, fragment: &[[usize; 2]], corner: [usize; 2]) -> Vec<usize> {
    fragment.iter().map(|at| layout.register_at(&[corner[0] + at[0], corner[1] + at[1]])).collect()
}

/// The left operand, for the corner of each instruction.
type LeftOperands<'c, 'a> = HashMap<[usize; 2], LeftOperand<'c, 'a>>;

impl<'c, 'a> Emitter<'c, 'a> {
    /// Ends the life of the partial sums before `body`, so that they leave their registers free
    /// between one loop and the next.
    pub(super) fn forget_partial_sums(&self, body: Block) {
        let mut mmas = self
            .kernel
            .walk(body)
            .into_iter()
            .filter_map(|inst| self.decisions.instructions.mma(inst));
        if mmas.any(|mma| mma.promotion_depth.is_some()) {
            self.dots.partial_sums.iter().for_each(|partial| partial.set(self.b.f32(0.0)));
        }
    }

    fn pin_all(&self, registers: &[Ssa<'c>]) -> Vec<Ssa<'c>> {
        registers.iter().map(|&register| self.isa.pin(register)).collect()
    }

    fn sum_or_zeros(&mut self, dot: &Dot, layout: &Layout) -> Vec<Ssa<'c>> {
        match dot.sum {
            Some(sum) => self.tile(sum),
            None => vec![self.b.f32(0.0); layout.registers()],
        }
    }

    fn shared_operand(&self, codes: Value, corner: [usize; 2]) -> Option<SharedOperand<'c, 'a>> {
        let layout = self.decisions.layouts.shared(codes)?;
        Some(SharedOperand { layout, start: self.shared_start(codes), corner })
    }

    fn left_operands(&mut self, a: Value, mma: &Mma) -> LeftOperands<'c, 'a> {
        let (ty, [rows, _, depth]) = (self.kernel.ty(a), mma.shape);
        let operand = |at: Vec<usize>| {
            let corner = [at[0] * rows, at[1] * depth];
            let operand =
                self.shared_operand(a, corner).map(LeftOperand::Shared).unwrap_or_else(|| {
                    let registers = fragment_registers(&mma.a, &mma.a_fragment, corner).into_iter();
                    let elements: Vec<_> =
                        registers.map(|register| self.element(a, register)).collect();
                    LeftOperand::Words(self.pin_all(&self.pack(ty.dtype, &elements)))
                });
            (corner, operand)
        };
        coordinates(&[ty.shape[0] / rows, ty.shape[1] / depth]).map(operand).collect()
    }

    pub(super) fn issue(&mut self, inst: Inst, follows_on: bool) {
        let (kernel, result) = (self.kernel, self.kernel.result(inst));
        let (Op::Dot(dot), Some(mma)) = (&kernel[inst].op, self.decisions.instructions.mma(inst))
        else {
            unreachable!("only dots with a matrix instruction are issued")
        };
        self.b.set_position(kernel[inst].position);
        let ([rows, columns, depth], shape) = (mma.shape, mma.sum.shape());
        let total_depth = kernel.ty(dot.a).shape[1];
        let corners: Vec<_> = coordinates(&[shape[0] / rows, shape[1] / columns])
            .map(|at| [at[0] * rows, at[1] * columns])
            .collect();
        let a = self.left_operands(dot.a, mma);
        let multiply = |emitter: &Self,
                        [row, column]: [usize; 2],
                        k: usize,
                        sum: &[Ssa<'c>],
                        accumulates: bool| {
            let b = emitter
                .shared_operand(dot.b, [k, column])
                .expect("the right operand is always shared");
            emitter.isa.multiply(mma, emitter.warp, (&a[&[row, k]], b), sum, accumulates)
        };

        let Some(run) = mma.promotion_depth else {
            let mut sum = match dot.sum {
                Some(sum) if follows_on => self.tile(sum),
                Some(sum) => {
                    let tile = self.tile(sum);
                    self.pin_all(&tile)
                }
                None => vec![self.b.poison(self.register_type(DType::F32)); mma.sum.registers()],
            };
            self.isa.begin_group();
            for (k, &corner) in
                (0..total_depth).step_by(depth).flat_map(|k| corners.iter().map(move |c| (k, c)))
            {
                let registers = fragment_registers(&mma.sum, &mma.sum_fragment, corner);
                let old: Vec<_> = registers.iter().map(|&register| sum[register]).collect();
                let new = multiply(self, corner, k, &old, k > 0 || dot.sum.is_some());
                registers
                    .into_iter()
                    .zip(new)
                    .for_each(|(register, element)| sum[register] = element);
            }
            self.isa.commit_group();
            return self.define(result, sum);
        };

        let sum = self.sum_or_zeros(dot, &mma.sum);
        self.define(result, sum);
        for (first, &corner) in
            (0..total_depth).step_by(run).flat_map(|k| corners.iter().map(move |c| (k, c)))
        {
            if self.dots.unpromoted.contains_key(&result) {
                self.isa.await_groups(0);
                self.collect(result);
            }
            let mut partial_sums: Vec<_> =
                self.dots.partial_sums[..mma.sum_fragment.len()].iter().map(|x| x.get()).collect();
            self.isa.begin_group();
            for k in (first..first + run).step_by(depth) {
                partial_sums = multiply(self, corner, k, &partial_sums, k > first);
            }
            self.isa.commit_group();
            let registers = fragment_registers(&mma.sum, &mma.sum_fragment, corner);
            let factors = self.factors(dot, mma, corner, first);
            self.dots.unpromoted.insert(result, Chunk { registers, partial_sums, factors });
        }
    }

    /// The product of the scales for each partial sum of the chunk at `corner` and depth `k`.
    fn factors(
        &mut self,
        dot: &Dot,
        mma: &Mma,
        corner: [usize; 2],
        k: usize,
    ) -> Vec<Option<Ssa<'c>>> {
        let kernel = self.kernel;
        let mut products = HashMap::new();
        let factor = |offset: &[usize; 2]| {
            let scale_register = |(side, codes, scales): (Side, Value, Option<Value>)| {
                let (scales, free) = (scales?, side.free_axis());
                let mut at = [k; 2];
                at[free] = corner[free] + offset[free];
                let block = |axis: usize| {
                    at[axis] / (kernel.ty(codes).shape[axis] / kernel.ty(scales).shape[axis])
                };
                Some((scales, self.layout(scales).register_at(&[block(0), block(1)])))
            };
            let scales = operands(dot).map(scale_register);
            *products.entry(scales).or_insert_with(|| {
                let scales: Vec<_> = scales
                    .iter()
                    .flatten()
                    .map(|&(x, register)| self.element(x, register))
                    .collect();
                scales.into_iter().reduce(|x, y| x.binary("arith.mulf", y))
            })
        };
        mma.sum_fragment.iter().map(factor).collect()
    }

    pub(super) fn collect(&mut self, value: Value) {
        let mut sum = self.tile(value);
        let Some(chunk) = self.dots.unpromoted.remove(&value) else {
            return self.define(value, self.pin_all(&sum));
        };
        for (i, partial) in self.pin_all(&chunk.partial_sums).into_iter().enumerate() {
            self.dots.partial_sums[i].set(partial);
            let element = &mut sum[chunk.registers[i]];
            let promoted = match chunk.factors[i] {
                Some(factor) => partial.fma(factor, *element),
                None => partial.binary("arith.addf", *element),
            };
            // Moved past the next instruction, this would need a copy of its partial sum.
            *element = self.isa.pin(promoted);
        }
        self.define(value, sum);
    }

    /// A dot without a matrix instruction: one multiply-add for each element and each of K.
    pub(super) fn scalar_dot(&mut self, inst: Inst, dot: &Dot) {
        let (b, kernel, result) = (self.b, self.kernel, self.kernel.result(inst));
        let layout = self.layout(result);
        let initial = self.sum_or_zeros(dot, layout);
        let origin = self.origin(layout);
        let sum =
            b.fold([b.i32(0), b.i32(kernel.ty(dot.a).shape[1]), b.i32(1)], &initial, |k, sum| {
                let lines = operands(dot).map(|(side, codes, _)| {
                    let line = layout.collapsed(side.depth_axis());
                    let shared =
                        self.decisions.layouts.shared(codes).expect("the operands are shared");
                    let (dtype, start) = (kernel.ty(codes).dtype, self.shared_start(codes));
                    let mut from = origin.clone();
                    from[side.depth_axis()] = k;
                    let mut addresses = Addresses::new(shared, start, &from);
                    let read = |offset: Vec<usize>| {
                        let address = addresses.at(&offset);
                        let inside = is_inside(&line, &self.origin(&line), &offset);
                        let code = self.load_shared(
                            inside.map_or(address, |inside| inside.select(address, start)),
                            dtype,
                            1,
                        )[0];
                        (offset[side.free_axis()], self.cast_pair(dtype, DType::F32, [code; 2])[0])
                    };
                    line.offsets().map(read).collect::<HashMap<_, _>>()
                });
                layout
                    .offsets()
                    .zip(sum)
                    .map(|(at, &sum)| lines[0][&at[0]].fma(lines[1][&at[1]], sum))
                    .collect()
            });
        self.define(result, sum);
    }
}
