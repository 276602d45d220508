//! Operations that stay inside one thread, computed an element at a time.
//!
//! A tile that only feeds such operations and stores is *postponed*: each element is computed when
//! it is first needed. An epilogue thus runs element by element, with few temporaries, and its
//! first piece is on its way to memory while the next is computed.

use std::collections::{HashMap, HashSet};

use zellige_dsl::ir::{Inst, Kernel, Op, Value};
use zellige_dsl::number::DType;

use super::{Emitter, Held};
use crate::Param;
use crate::analysis::{Nesting, reads};
use crate::layout::{Digit, Layout};
use crate::mlir::Ssa;

/// The longest chain of postponed tiles, which bounds the recursion of [`Emitter::element`].
const MAX_POSTPONED_DEPTH: usize = 32;

fn is_postponable(op: &Op) -> bool {
    op.is_elementwise() || matches!(op, Op::Permute { .. })
}

pub(super) struct Postponed(HashMap<Value, usize>);

impl Postponed {
    pub(super) fn of(kernel: &Kernel, nesting: &Nesting) -> Self {
        let insts = kernel.walk(kernel.body);
        // Computed for a reader in another block, an element would not dominate its other uses.
        let mut needed_whole = HashSet::new();
        for &inst in &insts {
            let op = &kernel[inst].op;
            let is_piecewise =
                is_postponable(op) || matches!(op, Op::Store { .. } | Op::Pack { .. });

            let in_pieces = |x: Value| is_piecewise || matches!(op, Op::Dot(dot) if dot.a == x);
            let is_near = |x: Value| {
                kernel.defining_inst(x).map(|i| nesting.home(i)) == Some(nesting.home(inst))
            };
            needed_whole
                .extend(reads(kernel, inst).into_iter().filter(|&x| !in_pieces(x) || !is_near(x)));
        }
        let mut depths = HashMap::new();
        for inst in insts.into_iter().filter(|&inst| is_postponable(&kernel[inst].op)) {
            let (value, operands) = (kernel.result(inst), kernel[inst].op.operands());
            let depth =
                operands.iter().filter_map(|x| depths.get(x)).max().map_or(0, |depth| depth + 1);
            if depth < MAX_POSTPONED_DEPTH
                && !needed_whole.contains(&value)
                && !kernel.ty(value).is_scalar()
            {
                depths.insert(value, depth);
            }
        }
        Self(depths)
    }
}

impl<'c> Emitter<'c, '_> {
    pub(super) fn compute(&mut self, inst: Inst) {
        let (b, kernel, result) = (self.b, self.kernel, self.kernel.result(inst));
        let (layout, dtype) = (self.layout(result), kernel.ty(result).dtype);
        let registers: Vec<_> = match kernel[inst].op {
            Op::Const(bits) => vec![self.literal(dtype, bits); layout.registers()],
            Op::Scalar(scalar) => {
                let bits = self.param(Param::Scalar(scalar));
                vec![self.with_bits(dtype, bits)]
            }
            Op::Dim { buffer, axis } => vec![self.param(Param::Extent(buffer, axis))],
            Op::Iota { axis } => {
                let origin = self.origin(layout)[axis];
                layout
                    .offsets()
                    .map(|offset| (origin + b.i32(offset[axis])).to_bits(dtype.bits()))
                    .collect()
            }
            Op::Broadcast(x) => self.rearrange(x, layout, |offset| {
                kernel.ty(x).shape.iter().zip(offset).map(|(&extent, &i)| i % extent).collect()
            }),
            Op::Unpack { tile, axis } => {
                let bytes =
                    self.rearrange(tile, layout, |offset| with(offset, axis, offset[axis] / 2));
                let nibble =
                    |(byte, offset): (Ssa<'c>, Vec<usize>)| (byte >> (offset[axis] % 2 * 4)) & 0xf;
                bytes.into_iter().zip(layout.offsets()).map(nibble).collect()
            }
            Op::Pack { tile, axis } => {
                let [low, high] = [0, 1].map(|i| {
                    self.rearrange(tile, layout, |offset| with(offset, axis, 2 * offset[axis] + i))
                });
                low.into_iter().zip(high).map(|(low, high)| low | (high << 4)).collect()
            }
            _ => {
                self.values.insert(result, Held::Registers(vec![None; layout.registers()]));
                if self.postponed.0.contains_key(&result) {
                    return;
                }
                self.tile(result)
            }
        };
        self.define(result, registers);
    }

    /// The registers of `layout`, each taken from the offset of `tile` that `source` names.
    fn rearrange(
        &mut self,
        tile: Value,
        layout: &Layout,
        source: impl Fn(&[usize]) -> Vec<usize>,
    ) -> Vec<Ssa<'c>> {
        let from = self.layout(tile);
        layout
            .offsets()
            .map(|offset| self.element(tile, from.register_at(&source(&offset))))
            .collect()
    }

    fn registers_mut(&mut self, value: Value) -> &mut [Option<Ssa<'c>>] {
        match self.values.get_mut(&value) {
            Some(Held::Registers(registers)) => registers,
            _ => unreachable!("{value} is defined before its use, and placed in registers"),
        }
    }

    pub(super) fn element(&mut self, value: Value, register: usize) -> Ssa<'c> {
        if let Some(element) = self.registers_mut(value)[register] {
            return element;
        }
        let kernel = self.kernel;
        let (op, dtype) = (
            kernel.defining_op(value).expect("only results are postponed"),
            kernel.ty(value).dtype,
        );
        if let Op::Permute { tile, ref order } = *op {
            let offset = self.layout(value).offset_of(register);
            let mut source = offset.clone();
            order.iter().zip(offset).for_each(|(&axis, i)| source[axis] = i);
            return self.element(tile, self.layout(tile).register_at(&source));
        }
        // Hardware converts and multiplies narrow floats two at a time.
        let in_pairs = matches!((op, dtype), (Op::Cast(_), _) | (Op::Binary(..), DType::BF16));
        if !in_pairs {
            let operands: Vec<_> =
                op.operands().into_iter().map(|x| self.element(x, register)).collect();
            let element = self.elementwise(op, dtype, &operands);
            return *self.registers_mut(value)[register].insert(element);
        }
        let pair = self.layout(value).pair_of(register);
        let operands: Vec<_> =
            op.operands().into_iter().map(|x| pair.map(|r| self.element(x, r))).collect();
        let results = match *op {
            Op::Cast(x) => self.cast_pair(kernel.ty(x).dtype, dtype, operands[0]),
            _ => self.multiply_bf16_pairs(operands[0], operands[1]),
        };
        pair.into_iter()
            .zip(results)
            .for_each(|(r, result)| self.registers_mut(value)[r] = Some(result));
        results[usize::from(register == pair[1])]
    }

    /// Each digit of this thread's lane and warp numbers in `layout`, with its value.
    fn digits(&self, layout: &Layout) -> Vec<(Digit, Ssa<'c>)> {
        let mut values = Vec::new();
        for (digits, mut number) in [(layout.lanes(), self.lane), (layout.warps(), self.warp)] {
            for &digit in digits {
                values.push((digit, number % digit.radix));
                number = number / digit.radix;
            }
        }
        values
    }

    /// This thread's origin in `layout`, in `i32`.
    pub(super) fn origin(&self, layout: &Layout) -> Vec<Ssa<'c>> {
        let mut origin = vec![self.b.i32(0); layout.shape().len()];
        for (digit, value) in self.digits(layout) {
            if let Some(axis) = digit.axis {
                origin[axis] = origin[axis] + value * digit.stride;
            }
        }
        origin
    }

    /// Whether this thread is the first of those that hold its elements.
    pub(super) fn is_first_copy(&self, layout: &Layout) -> Ssa<'c> {
        let copies = self.digits(layout).into_iter().filter(|(digit, _)| digit.axis.is_none());
        copies.fold(self.b.bool(true), |all, (_, value)| all & value.equals(0))
    }
}

/// Whether the element at `offset` from `origin` is inside the tile, unless it is for all threads.
pub(super) fn is_inside<'c>(
    layout: &Layout,
    origin: &[Ssa<'c>],
    offset: &[usize],
) -> Option<Ssa<'c>> {
    let doubtful = (0..offset.len()).filter(|&axis| layout.overshoots(axis, offset[axis]));
    doubtful
        .map(|axis| origin[axis].below(layout.shape()[axis] - offset[axis]))
        .reduce(|x, y| x & y)
}

/// A thread's runs of `length` along `axis`: the offset at which each begins, and its registers.
pub(super) fn runs(layout: &Layout, axis: usize, length: usize) -> Vec<(Vec<usize>, Vec<usize>)> {
    let starts =
        layout.offsets().filter(|offset| length == 1 || offset[axis].is_multiple_of(length));
    let with_registers = |start: Vec<usize>| {
        let register = |i| {
            layout.register_at(&if i == 0 {
                start.clone()
            } else {
                with(&start, axis, start[axis] + i)
            })
        };
        let registers = (0..length).map(register).collect();
        (start, registers)
    };
    starts.map(with_registers).collect()
}

/// `offset`, but `value` along `axis`.
fn with(offset: &[usize], axis: usize, value: usize) -> Vec<usize> {
    let mut changed = offset.to_vec();
    changed[axis] = value;
    changed
}
