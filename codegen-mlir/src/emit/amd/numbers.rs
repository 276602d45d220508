//! Approximations, and conversions of narrow floats. The 8-bit ones are OCP's here, as on NVIDIA's.

use zellige_dsl::ir::UnaryOp;
use zellige_dsl::number::{DType, e4m3, e5m2};

use super::Amd;
use crate::emit::casts::halves;
use crate::emit::isa::Numbers;
use crate::mlir::Ssa;

/// What the instructions call a type of codes.
fn code_name(dtype: DType) -> Option<&'static str> {
    match dtype {
        DType::E4M3 => Some("fp8"),
        DType::E5M2 => Some("bf8"),
        DType::E2M1 => Some("fp4"),
        _ => None,
    }
}

impl<'c> Amd<'c> {
    /// The two codes at the low end of `bits`, as a vector of `to`.
    fn widen(&self, from: DType, to: DType, bits: Ssa<'c>) -> Option<Ssa<'c>> {
        let b = self.b;
        let name = format!("llvm.amdgcn.cvt.scalef32.pk.{to}.{}", code_name(from)?);
        let low_end = if from == DType::E2M1 { b.i32(0) } else { b.bool(false) };
        let ty = b.ty(&format!("vector<2x{to}>"));
        Some(b.intrinsic(&name, &[bits.to_bits(32), b.f32(1.0), low_end], ty))
    }

    /// A code is the exponent field of its value, except that 0 stands for 2^-127 and 255 for NaN.
    /// Both have the first bit of the fraction.
    fn widen_e8m0(&self, to: DType, code: Ssa<'c>) -> Ssa<'c> {
        let is_special = (code + 1).below(2);
        let bits = (code.to_bits(32) << 23) | is_special.select(self.b.i32(1 << 22), 0);
        if to == DType::F32 { bits.bitcast(self.b.ty("f32")) } else { (bits >> 16).to_bits(16) }
    }

    /// `1 - 2 / (e^2x + 1)`, except near zero, where that cancels and `x` is close enough.
    fn tanh(&self, x: Ssa<'c>) -> Ssa<'c> {
        let b = self.b;
        let exponent = x.binary("arith.mulf", b.f32(2.0 * std::f32::consts::LOG2_E));
        let sum = self.approximate(UnaryOp::Exp2, exponent).binary("arith.addf", b.f32(1.0));
        let tanh = self.approximate(UnaryOp::Recip, sum).fma(b.f32(-2.0), b.f32(1.0));
        x.unary("llvm.intr.fabs").compare_floats("olt", b.f32(1.0 / 64.0)).select(x, tanh)
    }
}

impl<'c> Numbers<'c> for Amd<'c> {
    fn approximate(&self, op: UnaryOp, x: Ssa<'c>) -> Ssa<'c> {
        let name = match op {
            UnaryOp::Recip => "llvm.amdgcn.rcp",
            UnaryOp::Rsqrt => "llvm.amdgcn.rsq",
            UnaryOp::Exp2 => "llvm.amdgcn.exp2",
            // The bare instruction takes a subnormal for zero.
            UnaryOp::Log2 => "llvm.log2",
            UnaryOp::TanhApprox => return self.tanh(x),
            _ => unreachable!("{op:?} is exact"),
        };
        self.b.intrinsic(name, &[x], x.ty())
    }

    // The instruction saturates only in a mode that would make `f16` do so too. This clamp keeps NaN.
    fn to_fp8_pair(&self, dtype: DType, pair: [Ssa<'c>; 2]) -> Option<Ssa<'c>> {
        let (b, word) = (self.b, self.b.int_ty(32));
        let largest = if dtype == DType::E4M3 { e4m3::MAX.to_f32() } else { e5m2::MAX.to_f32() };
        let [low, high] = pair.map(|x| {
            x.binary("arith.minimumf", b.f32(largest)).binary("arith.maximumf", b.f32(-largest))
        });
        let name = format!("llvm.amdgcn.cvt.pk.{}.f32", code_name(dtype)?);
        Some(b.intrinsic(&name, &[low, high, b.poison(word), b.bool(false)], word).to_bits(16))
    }

    fn to_e2m1_pair(&self, [low, high]: [Ssa<'c>; 2]) -> Ssa<'c> {
        let (b, word) = (self.b, self.b.int_ty(32));
        let operands = [b.poison(word), low, high, b.f32(1.0), b.i32(0)];
        b.intrinsic("llvm.amdgcn.cvt.scalef32.pk.fp4.f32", &operands, word).to_bits(8)
    }

    fn widen_fp8_pair(&self, dtype: DType, bits: Ssa<'c>) -> Option<Ssa<'c>> {
        self.widen(dtype, DType::F16, bits)
    }

    fn widen_pair(&self, from: DType, to: DType, pair: [Ssa<'c>; 2]) -> Option<[Ssa<'c>; 2]> {
        let ty = match to {
            DType::F32 => self.b.ty("f32"),
            DType::BF16 => self.b.int_ty(16),
            _ => return None,
        };
        let bits = match from {
            DType::E8M0 => return Some(pair.map(|code| self.widen_e8m0(to, code))),
            DType::E2M1 => pair[0] | (pair[1] << 4),
            DType::E4M3 | DType::E5M2 => Ssa::join(&pair, self.b.int_ty(16)),
            _ => return None,
        };
        Some(halves(self.widen(from, to, bits)?, ty))
    }
}
