//! Elements packed into 32-bit words, lowest first, as memory and shuffles move them.

use zellige_dsl::number::DType;

use super::Emitter;
use crate::mlir::Ssa;

const WORD_BYTES: usize = 4;

impl<'c> Emitter<'c, '_> {
    /// A power of two of `elements` as words. A `bool` takes a byte; a part word is zero-extended.
    pub(super) fn pack(&self, dtype: DType, elements: &[Ssa<'c>]) -> Vec<Ssa<'c>> {
        let b = self.b;
        let pack_word = |elements: &[Ssa<'c>]| {
            let bytes: Vec<_> = elements
                .iter()
                .map(|&x| if dtype == DType::Bool { x.to_bits(8) } else { x })
                .collect();
            Ssa::join(&bytes, b.int_ty((8 * dtype.bytes() * elements.len()) as u32)).to_bits(32)
        };
        match WORD_BYTES / dtype.bytes() {
            0 => elements.iter().flat_map(|x| x.split(2, b.int_ty(32))).collect(),
            per_word => elements.chunks(per_word).map(pack_word).collect(),
        }
    }

    /// The `count` elements of `words`.
    pub(super) fn unpack(&self, dtype: DType, words: &[Ssa<'c>], count: usize) -> Vec<Ssa<'c>> {
        let ty = if dtype == DType::Bool { self.b.int_ty(8) } else { self.register_type(dtype) };
        let per_word = count.min(WORD_BYTES / dtype.bytes());
        let unpack_word = |word: &Ssa<'c>| {
            word.to_bits((8 * dtype.bytes() * per_word) as u32).split(per_word, ty)
        };
        match per_word {
            0 => words.chunks(2).map(|halves| Ssa::join(halves, ty)).collect(),
            _ if dtype == DType::Bool => {
                words.iter().flat_map(unpack_word).map(|x| x.to_bits(1)).collect()
            }
            _ => words.iter().flat_map(unpack_word).collect(),
        }
    }
}
