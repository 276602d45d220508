//! The banks of CDNA 4's shared memory (LDS), and the swizzles in which no two lanes meet in one.
//!
//! Reads of up to a word are served 32 lanes at a time by 32 banks, and those of 8 bytes by 64.
//! Those of 16 bytes are served in sets such as lanes 0-3, 12-15 and 20-27, which are told apart
//! without the third bit of their number. AMD documents none of this; HipKittens measured it.

use zellige_dsl::ir::{BufferClass, Type};

use super::Side;
use crate::layout::{Layout, SharedLayout};

/// The bytes that a lane gets from one transposed read.
pub const TRANSPOSED_BYTES: usize = 8;

const BANK_BYTES: usize = 4;
const SERVED_LANES: usize = 32;

/// The bytes after which the banks repeat, for reads of this many.
fn span(read_bytes: usize) -> usize {
    BANK_BYTES * if read_bytes > BANK_BYTES { 64 } else { 32 }
}

fn read_bytes(shared: &SharedLayout, reader: &Layout) -> usize {
    (reader.run(shared.inner()) * shared.element_bytes()).min(BufferClass::ALIGNMENT)
}

/// `shared` with the swizzle that suits `reader`, each of whose lanes reads its own runs.
pub fn swizzle_for(shared: SharedLayout, reader: &Layout) -> SharedLayout {
    if shared.shape().len() != 2 || !reader.is_binary() {
        return shared;
    }
    let bits = (reader.lanes().iter())
        .flat_map(|digit| (0..digit.radix.ilog2()).map(|bit| (digit.axis, digit.stride << bit)));
    let mut bits: Vec<_> = bits.take(SERVED_LANES.ilog2() as usize).collect();
    let bytes = read_bytes(&shared, reader);
    if bytes == BufferClass::ALIGNMENT {
        bits.remove(2);
    }
    let along = |axis: usize| bits.iter().filter(move |bit| bit.0 == Some(axis)).map(|bit| bit.1);
    let rows: Vec<_> = along(1 - shared.inner()).collect();
    let column_bytes = along(shared.inner()).sum::<usize>() * shared.element_bytes();
    shared.for_row_bits(&rows, column_bytes, span(bytes))
}

/// [`swizzle_for`] a small, plain tile. That is copied in words, so it can be swizzled in them too.
pub fn swizzle_small(plain: SharedLayout, reader: &Layout) -> SharedLayout {
    let in_words = plain.clone().in_words();
    let swizzled = swizzle_for(in_words.clone(), reader);
    if swizzled == in_words || read_bytes(&plain, reader) > BANK_BYTES { plain } else { swizzled }
}

/// Where an operand of type `ty` lies, of which the lanes take the fragments in `reader`.
pub(super) fn operand(ty: &Type, reader: &Layout, side: Side, transposed: bool) -> SharedLayout {
    let inner = if transposed { side.free_axis() } else { side.depth_axis() };
    let shared = SharedLayout::swizzled(ty, inner, ty.shape[inner]);
    let shared = shared.unwrap_or_else(|| SharedLayout::plain(ty, inner));
    if !transposed {
        return swizzle_for(shared, reader);
    }
    // Two groups of lanes are served at a time, and each reads a few rows in turn.
    let rows = (0..(TRANSPOSED_BYTES / ty.dtype.bytes()).ilog2()).map(|bit| 1 << bit);
    let bits: Vec<_> = rows.chain([reader.run(side.depth_axis())]).collect();
    shared.for_row_bits(&bits, 0, span(TRANSPOSED_BYTES))
}
