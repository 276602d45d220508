//! Chooses the size of the block, and an instruction for each `dot`.
//!
//! A dot gets the target's matrix instruction if there is one for it. Any other is computed with
//! scalar multiply-adds, on operands that are dequantized first.

use std::collections::HashMap;

use zellige_dsl::ir::{Dependence, Dot, Inst, Kernel, Op, Type, Value};
use zellige_dsl::number::DType;

use super::widen::dequantize;
use crate::analysis::{Nesting, block_load, contiguous_axis};
use crate::edit::Cursor;
use crate::layout::Team;
use crate::machine::{Machine, Mma, Product, Reason, Side};

/// How a `dot` is computed.
#[derive(Clone)]
pub enum Instruction {
    Mma(Box<Mma>),
    /// Scalar multiply-adds, for want of a matrix instruction.
    Fma(Reason),
}

/// The outcome of this pass.
#[derive(Clone)]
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

    /// [`Self::mma`], if that runs beside the threads.
    pub fn asynchronous_mma(&self, inst: Inst) -> Option<&Mma> {
        self.mma(inst).filter(|mma| mma.is_asynchronous)
    }

    /// See [`Mma::reads_by_lane`].
    pub fn any_reads_by_lane(&self) -> bool {
        self.dots.keys().any(|&dot| self.mma(dot).is_some_and(|mma| mma.reads_by_lane))
    }

    pub fn any_is_asynchronous(&self) -> bool {
        self.dots.keys().any(|&dot| self.asynchronous_mma(dot).is_some())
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

pub fn choose(kernel: &mut Kernel, machine: &dyn Machine) -> Instructions {
    let dots = dots(kernel);
    // A dot onto another's result takes over its registers.
    let starts_a_sum =
        |dot: &Dot| !matches!(dot.sum.and_then(|s| kernel.defining_op(s)), Some(Op::Dot(_)));
    let sums = dots.iter().filter(|(_, dot)| starts_a_sum(dot));
    let live_sums = sums.map(|(inst, _)| kernel.ty(kernel.result(*inst)).elements()).sum();
    let results = dots.iter().map(|&(inst, _)| kernel.result(inst));
    let from_sums = Dependence::on(kernel, results);
    let is_chained = dots.iter().any(|(_, dot)| from_sums.contains(dot.a));
    let becomes = |inst: Inst| {
        let from_sum = is_chained.then(|| Dependence::on(kernel, [kernel.result(inst)]))?;
        dots.iter().find(|(_, dot)| from_sum.contains(dot.a)).map(|(_, dot)| kernel.ty(dot.a).dtype)
    };
    let in_kernel = |(inst, dot): &(Inst, Dot)| Product {
        live_sums,
        is_chained,
        becomes: becomes(*inst),
        ..product(kernel, dot)
    };
    let products: Vec<_> = dots.iter().map(in_kernel).collect();
    let choose_all = |warps: usize| -> Vec<_> {
        let each = dots.iter().zip(&products);
        each.map(|((_, dot), product)| choose_mma(kernel, machine, dot, product, warps)).collect()
    };

    let served = |&warps: &usize| {
        let mmas: Vec<_> = choose_all(warps).into_iter().flatten().collect();
        (mmas.iter().filter(|mma| mma.declined.is_none()).count(), mmas.len())
    };
    let best = machine.mma_warps(&products).into_iter().rev().max_by_key(served);
    let warps = (kernel.hints.warps.or(best.filter(|warps| served(warps).1 > 0)))
        .unwrap_or_else(|| warps_for_tiles(kernel, machine));

    let (choices, nesting) = (choose_all(warps), Nesting::of(kernel));
    let mut chosen = HashMap::new();
    for ((inst, dot), choice) in dots.into_iter().zip(choices) {
        let mut before = Cursor::before(kernel, nesting.home(inst), inst);
        let [(a, a_scales), (b, b_scales)] =
            operands(&dot).map(|(side, codes, scales)| match scales {
                _ if choice.as_ref().is_ok_and(|mma| mma.scales[side as usize].is_some()) => {
                    (codes, scales)
                }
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
    Instructions { team: Team { lanes: machine.lanes(), warps }, dots: chosen }
}

/// The best matrix instruction for `dot` by itself, in any block that the kernel's hints allow.
pub fn best_mma(kernel: &Kernel, machine: &dyn Machine, dot: &Dot) -> Option<Mma> {
    let product = product(kernel, dot);
    let sizes = kernel.hints.warps.map_or_else(|| machine.mma_warps(&[product]), |hint| vec![hint]);
    let mmas =
        sizes.into_iter().flat_map(|warps| choose_mma(kernel, machine, dot, &product, warps));
    mmas.min_by_key(|mma| mma.declined.is_some())
}

/// The side and the type of each operand's scales.
fn scale_types<'a>(kernel: &'a Kernel, dot: &Dot) -> impl Iterator<Item = (Side, &'a Type)> {
    operands(dot).into_iter().filter_map(|(side, _, scales)| Some((side, kernel.ty(scales?))))
}

/// `dot`, as if it were the kernel's only one.
pub(super) fn product(kernel: &Kernel, dot: &Dot) -> Product {
    let (a, b) = (kernel.ty(dot.a), kernel.ty(dot.b));
    let [m, n, k] = [a.shape[0], b.shape[1], a.shape[1]];
    let depths: Vec<_> =
        scale_types(kernel, dot).map(|(side, ty)| k / ty.shape[side.depth_axis()]).collect();
    let divides_all = |run: &usize| depths.iter().all(|depth| depth.is_multiple_of(*run));
    Product {
        m,
        n,
        k,
        dtypes: [a.dtype, b.dtype],
        scale_depth: depths.first().and_then(|&depth| (1..=depth).rfind(divides_all)),
        scale_sides: operands(dot).map(|(side, codes, scales)| {
            let extent = |x: Value| kernel.ty(x).shape[side.free_axis()];
            scales.map_or(1, |scales| extent(codes) / extent(scales))
        }),
        scales: operands(dot).map(|(side, _, scales)| {
            scales.map(|x| (kernel.ty(x).dtype, k / kernel.ty(x).shape[side.depth_axis()]))
        }),
        has_rows_of_b: block_load(kernel, dot.b)
            .is_some_and(|access| contiguous_axis(kernel, access) == Some(Side::B.free_axis())),
        becomes: None,
        accumulates: dot.sum.is_some(),
        may_lose_bits: kernel.hints.fast_accumulation,
        live_sums: m * n,
        is_computed: [dot.a, dot.b].map(|codes| block_load(kernel, codes).is_none()),
        is_chained: false,
    }
}

fn choose_mma(
    kernel: &Kernel,
    machine: &dyn Machine,
    dot: &Dot,
    product: &Product,
    warps: usize,
) -> Result<Mma, Reason> {
    let mma = machine.mma(product, warps)?;
    match scale_types(kernel, dot).find(|(side, ty)| mma.scales_layout(*side, &ty.shape).is_none())
    {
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
