//! Elements packed into 32-bit words, lowest first, as memory and shuffles move them.

use melior::ir::Type;
use zellige_dsl::number::DType;

use super::Emitter;
use crate::mlir::{Builder, Ssa};

pub(super) const WORD_BYTES: usize = 4;

/// The type that moves `bytes` at once.
pub(super) fn vector_type<'c>(b: &Builder<'c>, bytes: usize) -> Type<'c> {
    match bytes {
        ..=WORD_BYTES => b.int_ty(8 * bytes as u32),
        _ => Type::vector(&[(bytes / WORD_BYTES) as u64], b.int_ty(32)),
    }
}

/// The first `bytes` of `words`, in their [`vector_type`].
pub(super) fn join_words<'c>(b: &Builder<'c>, words: &[Ssa<'c>], bytes: usize) -> Ssa<'c> {
    let words = words.iter().map(|word| word.to_bits(8 * bytes.min(WORD_BYTES) as u32));
    Ssa::join(&words.collect::<Vec<_>>(), vector_type(b, bytes))
}

/// The inverse of [`join_words`], except that a part word stays short.
pub(super) fn split_words<'c>(b: &Builder<'c>, vector: Ssa<'c>, bytes: usize) -> Vec<Ssa<'c>> {
    vector.split(bytes.div_ceil(WORD_BYTES), vector_type(b, bytes.min(WORD_BYTES)))
}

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
