//! MFMA, and the transposed reads that feed it.

use zellige_dsl::number::DType;

use super::Amd;
use crate::emit::isa::{Memory, WarpMatrices};
use crate::machine::Mma;
use crate::mlir::Ssa;

/// The `e8m0` of 1.
const UNIT_SCALE: usize = 127;

impl<'c> Amd<'c> {
    /// `words` as the operands of whole instructions, with zeros for any part of K that is not used.
    fn operands(&self, dtype: DType, words: &[Ssa<'c>]) -> Vec<Ssa<'c>> {
        let (count, ty) = match dtype {
            DType::BF16 | DType::F16 => (4, format!("vector<8x{dtype}>")),
            DType::E4M3 | DType::E5M2 => (8, "vector<8xi32>".to_owned()),
            _ => (4, "vector<4xi32>".to_owned()),
        };
        let mut words = words.to_vec();
        words.resize(words.len().max(count), self.b.i32(0));
        words.chunks(count).map(|words| Ssa::join(words, self.b.ty(&ty))).collect()
    }

    /// The words whose low bytes are the scales. LLVM takes two constant zeros for the instruction
    /// without any, so a constant that is meant gets a bit that the hardware ignores.
    fn scale_words(&self, scales: [Option<Ssa<'c>>; 2]) -> [Ssa<'c>; 2] {
        let absent = self.b.i32(if scales.iter().any(Option::is_some) { UNIT_SCALE } else { 0 });
        let word = |scale: Ssa<'c>| {
            let is_constant = scale.convert("llvm.intr.is.constant", self.b.int_ty(1));
            scale.to_bits(32) | (is_constant.to_bits(32) << 8)
        };
        scales.map(|scale| scale.map_or(absent, word))
    }
}

impl<'c> WarpMatrices<'c> for Amd<'c> {
    fn multiply_add(
        &self,
        mma: &Mma,
        operands: [&[Ssa<'c>]; 2],
        scales: [Option<Ssa<'c>>; 2],
        sum: &[Ssa<'c>],
    ) -> Vec<Ssa<'c>> {
        let zero = self.b.i32(0);
        let (name, modifiers) = match mma.dtypes[0] {
            dtype @ (DType::BF16 | DType::F16) => (format!("f32.16x16x32.{dtype}"), vec![zero; 3]),
            DType::I8 => ("i32.16x16x64.i8".to_owned(), vec![zero; 3]),
            _ => {
                let [a_format, b_format] = mma.dtypes.map(|dtype| match dtype {
                    DType::E4M3 => zero,
                    DType::E5M2 => self.b.i32(1),
                    _ => self.b.i32(4),
                });
                let [a_scale, b_scale] = self.scale_words(scales);
                let modifiers = vec![b_format, a_format, zero, b_scale, zero, a_scale];
                ("scale.f32.16x16x128.f8f6f4".to_owned(), modifiers)
            }
        };
        let [a, b] = [0, 1].map(|side| self.operands(mma.dtypes[side], operands[side]));
        let new = a.into_iter().zip(b).fold(Ssa::vector(sum), |old, (a, b)| {
            // The machine's layouts are those of the transposed product.
            let operands = [&[b, a, old], &modifiers[..]].concat();
            self.b.intrinsic(&format!("llvm.amdgcn.mfma.{name}"), &operands, old.ty())
        });
        new.split(sum.len(), sum[0].ty())
    }

    // To save registers, LLVM would read each operand just before its use, and then wait for it.
    fn keep_order(&self) {
        self.b.op("rocdl.sched.barrier").attribute("mask", "0 : i32").emit();
    }

    /// Each group of 16 lanes joins its reads in order, and lane `n` gets every 16th element of
    /// them, from the `n`th on.
    fn load_blocks(
        &self,
        address: Ssa<'c>,
        count: usize,
        transposed: Option<DType>,
    ) -> Vec<Ssa<'c>> {
        let (name, ty) = match transposed.map(DType::bits) {
            Some(16) => ("rocdl.ds.read.tr16.b64", "vector<4xi16>"),
            Some(8) => ("rocdl.ds.read.tr8.b64", "vector<2xi32>"),
            _ => unreachable!("lanes read all other fragments by themselves"),
        };
        self.access_shared(name, &[], address).result(self.b.ty(ty)).split(count, self.b.int_ty(32))
    }
}
