//! Widens the operands of a dot that the target cannot multiply as they are, without rounding.
//!
//! A code of at most 8 bits under a scale of 8 bits is exact in `bf16`, short of the ends of its
//! range, so such scales go into the codes. Wider scales stay with the dot.

use zellige_dsl::ir::{BinaryOp, Dot, Kernel, Op, Type, Value};
use zellige_dsl::number::DType;

use super::instructions::{dots, operands, product};
use crate::analysis::Nesting;
use crate::edit::Cursor;
use crate::machine::Machine;

pub fn widen(kernel: &mut Kernel, machine: &dyn Machine) {
    let nesting = Nesting::of(kernel);
    for (inst, dot) in dots(kernel) {
        if machine.scales_natively(&product(kernel, &dot)) {
            continue;
        }
        let dtypes = [dot.a, dot.b].map(|codes| kernel.ty(codes).dtype);
        let is_native = operands(&dot).into_iter().all(|(side, codes, scales)| {
            let (ty, axis) = (kernel.ty(codes), side.depth_axis());
            let scales = scales.map(|scales| kernel.ty(scales));
            machine.multiplies(
                ty.dtype,
                scales.map(|scales| (scales.dtype, ty.shape[axis] / scales.shape[axis])),
            )
        });
        let has_narrow_scales = (dot.a_scales.into_iter().chain(dot.b_scales))
            .any(|scales| kernel.ty(scales).dtype.bits() <= 8);
        let wide = match dtypes.map(DType::bits) {
            _ if !is_native && has_narrow_scales => DType::BF16,
            [8, 16] => dtypes[1],
            [16, 8] => dtypes[0],
            _ if is_native => continue,
            // Both 8-bit floats are a short step from `f16`.
            _ if dtypes.iter().all(|dtype| matches!(dtype, DType::E4M3 | DType::E5M2)) => {
                DType::F16
            }
            _ => DType::BF16,
        };
        let mut before = Cursor::before(kernel, nesting.home(inst), inst);
        let [(a, a_scales), (b, b_scales)] = operands(&dot).map(|(_, codes, scales)| {
            let is_narrow = |value: Value| before.kernel.ty(value).dtype.bits() <= 8;
            match scales {
                _ if !is_narrow(codes) => (codes, scales),
                Some(scales) if is_narrow(scales) && !is_native => {
                    (dequantize(&mut before, codes, scales, wide), None)
                }
                _ => (before.cast(codes, wide), scales),
            }
        });
        kernel[inst].op = Op::Dot(Dot { a, b, a_scales, b_scales, sum: dot.sum });
    }
}

/// Each of `codes` times the scale of its block, in `dtype`.
pub fn dequantize(cursor: &mut Cursor<'_>, codes: Value, scales: Value, dtype: DType) -> Value {
    let (codes, scales) = (cursor.cast(codes, dtype), cursor.cast(scales, dtype));
    let (ty, blocks) = (cursor.kernel.ty(codes).clone(), cursor.kernel.ty(scales).shape.clone());
    let split =
        |[rows, columns]: [usize; 2]| Type::new(dtype, [blocks[0], rows, blocks[1], columns]);
    let scales = cursor.add(Op::Reshape(scales), split([1, 1]));
    let scales = cursor.add(Op::Broadcast(scales), split([0, 1].map(|a| ty.shape[a] / blocks[a])));
    let scales = cursor.add(Op::Reshape(scales), ty.clone());
    cursor.add(Op::Binary(BinaryOp::Mul, codes, scales), ty)
}
