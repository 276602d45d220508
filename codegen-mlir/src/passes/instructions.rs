//! Chooses the size of the block, and an instruction for each `dot`.
//!
//! A dot gets the target's matrix instruction if there is one for it. Any other is computed with
//! scalar multiply-adds, on operands that are dequantized first.

use std::collections::HashMap;

use zellige_dsl::ir::{Dot, Inst, Kernel, KernelError, Op, Value};
use zellige_dsl::number::DType;

use super::widen::dequantize;
use crate::analysis::Nesting;
use crate::edit::Cursor;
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
        let mut before = Cursor::before(kernel, nesting.home(inst), inst);
        let [(a, a_scales), (b, b_scales)] =
            operands(&dot).map(|(_, codes, scales)| match scales {
                Some(scales) if choice.is_err() => {
                    (dequantize(&mut before, codes, scales, DType::F32), None)
                }
                _ => (codes, scales.map(|scales| before.cast(scales, DType::F32))),
            });
        kernel[inst].op = Op::Dot(Dot { a, b, a_scales, b_scales, sum: dot.sum });
        let instruction =
            choice.map_or_else(Instruction::Fma, |mma| Instruction::Mma(Box::new(mma)));
        chosen.insert(inst, instruction);
    }
    Ok(Instructions { team: Team { lanes: machine.lanes(), warps }, dots: chosen })
}

/// Whether some block that the kernel's hints allow has a matrix instruction for `dot`.
pub fn has_mma(kernel: &Kernel, machine: &dyn Machine, dot: &Dot) -> bool {
    let mut sizes = machine
        .mma_warps()
        .iter()
        .filter(|&&warps| kernel.hints.warps.is_none_or(|hint| hint == warps));
    sizes.any(|&warps| choose_mma(kernel, machine, dot, 0, warps).is_ok())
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
        dtypes: [a.dtype, b.dtype],
        scale_depth: depths.first().and_then(|&depth| (1..=depth).rfind(divides_all)),
        accumulates: dot.sum.is_some(),
        may_lose_bits: kernel.hints.fast_accumulation,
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
