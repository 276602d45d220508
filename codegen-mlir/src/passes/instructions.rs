//! Chooses the size of the block, and an instruction for each `dot`.
//!
//! A dot gets the target's matrix instruction if there is one for it, if need be after an fp8
//! operand is widened to its partner's type. Any other is computed with scalar multiply-adds, on
//! operands that are dequantized first.

use std::collections::HashMap;

use zellige_dsl::ir::{BinaryOp, Block, Dot, Inst, Kernel, KernelError, Op, Position, Type, Value};
use zellige_dsl::number::DType;

use crate::analysis::Nesting;
use crate::layout::Team;
use crate::machine::{Machine, Mma, Product, Reason, Side};

/// How a `dot` is computed.
pub enum Instruction {
    Mma(Box<Mma>),
    /// Scalar multiply-adds, for want of a matrix instruction.
    Fma(Reason),
}

/// The outcome of this pass.
pub struct Instructions {
    /// The threads that compute one grid step.
    pub team: Team,
    pub dots: HashMap<Inst, Instruction>,
}

impl Instructions {
    /// The matrix instruction of `inst`, if it is a dot that has one.
    pub fn mma(&self, inst: Inst) -> Option<&Mma> {
        match self.dots.get(&inst)? {
            Instruction::Mma(mma) => Some(mma),
            Instruction::Fma(_) => None,
        }
    }
}

/// The codes and the scales of each operand.
pub fn operands(dot: &Dot) -> [(Side, Value, Option<Value>); 2] {
    [(Side::A, dot.a, dot.a_scales), (Side::B, dot.b, dot.b_scales)]
}

/// Every dot of the kernel, in order.
pub fn dots(kernel: &Kernel) -> Vec<(Inst, Dot)> {
    let as_dot = |inst: Inst| match kernel[inst].op {
        Op::Dot(dot) => Some((inst, dot)),
        _ => None,
    };
    kernel.walk(kernel.body).into_iter().filter_map(as_dot).collect()
}

pub fn choose(kernel: &mut Kernel, machine: &dyn Machine) -> Result<Instructions, KernelError> {
    let dots = dots(kernel);
    // A dot onto another's result takes over its registers.
    let starts_a_sum =
        |dot: &Dot| !matches!(dot.sum.and_then(|s| kernel.defining_op(s)), Some(Op::Dot(_)));
    let sums = dots.iter().filter(|(_, dot)| starts_a_sum(dot));
    let live_sums = sums.map(|(inst, _)| kernel.ty(kernel.result(*inst)).elements()).sum();
    let choose_all = |warps: usize| -> Vec<_> {
        dots.iter().map(|(_, dot)| choose_mma(kernel, machine, dot, live_sums, warps)).collect()
    };

    let served = |warps: usize| choose_all(warps).iter().flatten().count();
    let best = machine.mma_warps().iter().copied().rev().max_by_key(|&warps| served(warps));
    let warps = match (kernel.hints.warps, best.filter(|&warps| served(warps) > 0)) {
        (Some(warps), _) | (None, Some(warps)) => warps,
        (None, None) => warps_for_tiles(kernel, machine),
    };
    let max_warps = machine.max_threads() / machine.lanes();
    if !(1..=max_warps).contains(&warps) {
        let message = format!("the hint `warps` must be from 1 to {max_warps}, not {warps}");
        return Err(kernel.error(kernel.position, message));
    }

    let (choices, nesting) = (choose_all(warps), Nesting::of(kernel));
    let mut chosen = HashMap::new();
    for ((inst, dot), choice) in dots.into_iter().zip(choices) {
        let mut before =
            Inserter { position: kernel[inst].position, block: nesting.home(inst), inst, kernel };
        let (dot, instruction) = match choice {
            Ok(mma) => (before.cast_operands(dot, mma.dtypes), Instruction::Mma(Box::new(mma))),
            Err(reason) => (before.dequantize_operands(dot), Instruction::Fma(reason)),
        };
        kernel[inst].op = Op::Dot(dot);
        chosen.insert(inst, instruction);
    }
    Ok(Instructions { team: Team { lanes: machine.lanes(), warps }, dots: chosen })
}

fn choose_mma(
    kernel: &Kernel,
    machine: &dyn Machine,
    dot: &Dot,
    live_sums: usize,
    warps: usize,
) -> Result<Mma, Reason> {
    let (a, b) = (kernel.ty(dot.a), kernel.ty(dot.b));
    let k = a.shape[1];
    let scales =
        operands(dot).into_iter().filter_map(|(side, _, scales)| Some((side, kernel.ty(scales?))));
    let depths: Vec<_> = scales.clone().map(|(side, ty)| k / ty.shape[side.depth_axis()]).collect();
    let divides_all = |run: &usize| depths.iter().all(|depth| depth.is_multiple_of(*run));
    let product = Product {
        m: a.shape[0],
        n: b.shape[1],
        k,
        // Every fp8 value is exact in either 16-bit type.
        dtypes: match (a.dtype.bits(), b.dtype.bits()) {
            (8, 16) => [b.dtype; 2],
            (16, 8) => [a.dtype; 2],
            _ => [a.dtype, b.dtype],
        },
        scale_depth: depths.first().and_then(|&depth| (1..=depth).rfind(divides_all)),
        accumulates: dot.sum.is_some(),
        live_sums,
    };
    let mma = machine.mma(&product, warps)?;
    match scales.clone().find(|(side, ty)| mma.scales_layout(*side, &ty.shape).is_none()) {
        Some((_, ty)) => Err(format!("the blocks of the scales {ty} cut across {}", mma.name)),
        None => Ok(mma),
    }
}

/// Enough warps that each thread has a few vectors of the largest tile, and never very many.
fn warps_for_tiles(kernel: &Kernel, machine: &dyn Machine) -> usize {
    const FEW: usize = 8;
    const MANY: usize = 32;
    const USUAL_WARPS: usize = 8;
    let results = kernel.walk(kernel.body).into_iter().flat_map(|inst| &kernel[inst].results);
    let largest = results.map(|&value| kernel.ty(value).elements()).max().unwrap_or(1);
    let warps_with =
        |per_thread: usize| largest.div_ceil(per_thread * machine.lanes()).next_power_of_two();
    warps_with(FEW)
        .min(USUAL_WARPS)
        .max(warps_with(MANY))
        .min(machine.max_threads() / machine.lanes())
}

/// Adds instructions just before `inst`.
struct Inserter<'a> {
    kernel: &'a mut Kernel,
    block: Block,
    inst: Inst,
    position: Position,
}

impl Inserter<'_> {
    fn add(&mut self, op: Op, ty: Type) -> Value {
        let value = self.kernel.append_value(self.block, op, ty, self.position);
        let insts = &mut self.kernel[self.block].insts;
        let at = insts.iter().position(|&inst| inst == self.inst).expect("the block is its home");
        insts[at..].rotate_right(1);
        value
    }

    fn cast(&mut self, x: Value, dtype: DType) -> Value {
        let ty = self.kernel.ty(x);
        if ty.dtype == dtype { x } else { self.add(Op::Cast(x), ty.with_dtype(dtype)) }
    }

    fn cast_operands(&mut self, dot: Dot, [a, b]: [DType; 2]) -> Dot {
        Dot {
            a: self.cast(dot.a, a),
            b: self.cast(dot.b, b),
            a_scales: dot.a_scales.map(|scales| self.cast(scales, DType::F32)),
            b_scales: dot.b_scales.map(|scales| self.cast(scales, DType::F32)),
            sum: dot.sum,
        }
    }

    fn dequantize_operands(&mut self, dot: Dot) -> Dot {
        let [a, b] = operands(&dot).map(|(_, codes, scales)| match scales {
            Some(scales) => self.dequantize(codes, scales),
            None => codes,
        });
        Dot { a, b, a_scales: None, b_scales: None, sum: dot.sum }
    }

    fn dequantize(&mut self, codes: Value, scales: Value) -> Value {
        let (codes, scales) = (self.cast(codes, DType::F32), self.cast(scales, DType::F32));
        let (ty, blocks) = (self.kernel.ty(codes).clone(), self.kernel.ty(scales).shape.clone());
        let split = |[rows, columns]: [usize; 2]| {
            Type::new(DType::F32, [blocks[0], rows, blocks[1], columns])
        };
        let scales = self.add(Op::Reshape(scales), split([1, 1]));
        let scales =
            self.add(Op::Broadcast(scales), split([0, 1].map(|a| ty.shape[a] / blocks[a])));
        let scales = self.add(Op::Reshape(scales), ty.clone());
        self.add(Op::Binary(BinaryOp::Mul, codes, scales), ty)
    }
}
