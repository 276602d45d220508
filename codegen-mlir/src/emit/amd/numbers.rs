//! Approximations, and conversions of narrow floats. The 8-bit ones are OCP's here, as on NVIDIA's.

use zellige_dsl::ir::UnaryOp;
use zellige_dsl::number::{DType, e4m3, e5m2};

use super::Amd;
use crate::emit::casts::halves;
use crate::emit::isa::{Numbers, WordCasts};
use crate::mlir::Ssa;

/// What the instructions call a type of codes.
fn code_name(dtype: DType) -> &'static str {
    match dtype {
        DType::E4M3 => "fp8",
        DType::E5M2 => "bf8",
        _ => "fp4",
    }
}

impl<'c> Amd<'c> {
    /// The operand that selects a pair of codes in a word.
    fn selector(&self, dtype: DType, pair: usize) -> Ssa<'c> {
        if dtype == DType::E2M1 { self.b.i32(pair) } else { self.b.bool(pair > 0) }
    }

    /// One `pair` of the codes in `word`, times `scale`, as a vector of `to`.
    fn widen_at(
        &self,
        [from, to]: [DType; 2],
        word: Ssa<'c>,
        pair: usize,
        scale: Ssa<'c>,
    ) -> Ssa<'c> {
        let name = format!("llvm.amdgcn.cvt.scalef32.pk.{to}.{}", code_name(from));
        let operands = [word.to_bits(32), scale, self.selector(from, pair)];
        self.b.intrinsic(&name, &operands, self.b.ty(&format!("vector<2x{to}>")))
    }

    /// The two floats of `vector`, as registers hold them.
    fn elements(&self, dtype: DType, vector: Ssa<'c>) -> [Ssa<'c>; 2] {
        halves(vector, if dtype == DType::F32 { self.b.ty("f32") } else { self.b.int_ty(16) })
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

    fn to_fp8_pair(&self, dtype: DType, pair: [Ssa<'c>; 2]) -> Option<Ssa<'c>> {
        Some(self.narrow(dtype, &pair).to_bits(16))
    }

    fn to_e2m1_pair(&self, pair: [Ssa<'c>; 2]) -> Ssa<'c> {
        self.narrow(DType::E2M1, &pair).to_bits(8)
    }

    fn widen_fp8_pair(&self, dtype: DType, bits: Ssa<'c>) -> Option<Ssa<'c>> {
        Some(self.widen_at([dtype, DType::F16], bits, 0, self.b.f32(1.0)))
    }

    fn widen_pair(&self, from: DType, to: DType, pair: [Ssa<'c>; 2]) -> Option<[Ssa<'c>; 2]> {
        let bits = match from {
            _ if !matches!(to, DType::F32 | DType::BF16) => return None,
            DType::E8M0 => return Some(pair.map(|code| self.widen_e8m0(to, code))),
            DType::E2M1 => pair[0] | (pair[1] << 4),
            DType::E4M3 | DType::E5M2 => Ssa::join(&pair, self.b.int_ty(16)),
            _ => return None,
        };
        Some(self.elements(to, self.widen_at([from, to], bits, 0, self.b.f32(1.0))))
    }
}

impl<'c> WordCasts<'c> for Amd<'c> {
    fn widen(&self, from: DType, to: DType, word: Ssa<'c>, scale: Ssa<'c>) -> Vec<Ssa<'c>> {
        let pairs = 0..16 / from.bits() as usize;
        pairs
            .flat_map(|pair| self.elements(to, self.widen_at([from, to], word, pair, scale)))
            .collect()
    }

    fn narrow(&self, to: DType, values: &[Ssa<'c>]) -> Ssa<'c> {
        let (b, ty) = (self.b, self.b.int_ty(32));
        // To 8 bits, the instruction saturates only in a mode in which `f16` would too.
        let largest = if to == DType::E4M3 { e4m3::MAX.to_f32() } else { e5m2::MAX.to_f32() };
        let clamp_keeping_nan = |x: Ssa<'c>| {
            x.binary("arith.minimumf", b.f32(largest)).binary("arith.maximumf", b.f32(-largest))
        };
        values.chunks(2).enumerate().fold(b.poison(ty), |word, (place, pair)| {
            let place = self.selector(to, place);
            if to == DType::E2M1 {
                let operands = [word, pair[0], pair[1], b.f32(1.0), place];
                return b.intrinsic("llvm.amdgcn.cvt.scalef32.pk.fp4.f32", &operands, ty);
            }
            let operands = [clamp_keeping_nan(pair[0]), clamp_keeping_nan(pair[1]), word, place];
            b.intrinsic(&format!("llvm.amdgcn.cvt.pk.{}.f32", code_name(to)), &operands, ty)
        })
    }
}
