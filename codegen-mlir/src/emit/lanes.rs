//! The operands of matrix instructions whose lanes each read their own: from shared memory, as it
//! lies or transposed; packed two to a byte; and their MX scales.

use zellige_dsl::ir::{Dot, Op, Value};
use zellige_dsl::number::DType;

use super::Emitter;
use super::registers::with;
use super::shared::Addresses;
use super::words::WORD_BYTES;
use crate::layout::SharedLayout;
use crate::machine::cdna::{SIDE, TRANSPOSED_BYTES};
use crate::machine::{Fragments, Mma, Side};
use crate::mlir::Ssa;
use crate::passes::instructions::operands;

/// How a lane reads its fragments of a tile in shared memory.
pub(super) struct Lanes<'c, 'a> {
    addresses: Addresses<'c, 'a>,
    /// Where each read of a fragment begins.
    offsets: Vec<[usize; 2]>,
    bytes: usize,
    transposed: Option<DType>,
}

impl<'c, 'a> Emitter<'c, 'a> {
    pub(super) fn lanes(
        &self,
        side: Side,
        Fragments { layout, offsets }: &Fragments,
        shared: &'a SharedLayout,
        codes: Value,
    ) -> Lanes<'c, 'a> {
        let (free, depth, dtype) =
            (side.free_axis(), side.depth_axis(), self.kernel.ty(codes).dtype);
        let is_transposed = shared.inner() == free;
        let length =
            if is_transposed { TRANSPOSED_BYTES / dtype.bytes() } else { layout.run(depth) };
        let mut from = self.origin(layout);
        if is_transposed {
            // The lanes of a group cover `length` rows of the group's columns, one row after another.
            let (lane, per_row) = (self.lane % SIDE, SIDE / length);
            from[free] = self.warp_origin(layout)[free] + lane % per_row * length;
            from[depth] = from[depth] + lane / per_row;
        }
        Lanes {
            addresses: Addresses::new(shared, self.shared_start(codes), &from).within(layout),
            offsets: offsets.iter().copied().step_by(length).collect(),
            bytes: length * dtype.bytes(),
            transposed: is_transposed.then_some(dtype),
        }
    }

    /// The words of the fragment that begins at `corner`.
    pub(super) fn read_lanes(&self, lanes: &mut Lanes<'c, '_>, corner: [usize; 2]) -> Vec<Ssa<'c>> {
        let Lanes { addresses, offsets, bytes, transposed } = lanes;
        let read = |at: &[usize; 2]| {
            let address = addresses.at(&[corner[0] + at[0], corner[1] + at[1]]);
            match transposed {
                Some(_) => self.isa.load_blocks(address, *bytes / WORD_BYTES, *transposed),
                None => self.load_shared_words(address, *bytes),
            }
        };
        offsets.iter().flat_map(read).collect()
    }

    /// The same, of `e2m1` in registers.
    pub(super) fn packed_words(
        &mut self,
        side: Side,
        codes: Value,
        fragments: &Fragments,
        [row, column]: [usize; 2],
    ) -> Vec<Ssa<'c>> {
        let pairs = fragments.offsets.iter().step_by(2).map(|at| [row + at[0], column + at[1]]);
        let bytes: Vec<_> = pairs.map(|at| self.byte(codes, &at, side.depth_axis())).collect();
        self.pack(DType::U8, &bytes)
    }

    /// The code at `offset` and the next along `axis`: the very byte that they came from, if they did.
    fn byte(&mut self, codes: Value, offset: &[usize], axis: usize) -> Ssa<'c> {
        match self.kernel.defining_op(codes) {
            Some(&Op::Unpack { tile, axis: packed }) if packed == axis => {
                let halved = with(offset, axis, offset[axis] / 2);
                self.element(tile, self.layout(tile).register_at(&halved))
            }
            Some(&Op::Permute { tile, ref order }) => {
                let mut source = offset.to_vec();
                order.iter().zip(offset).for_each(|(&axis, &i)| source[axis] = i);
                self.byte(tile, &source, order[axis])
            }
            _ => {
                let [low, high] = [0, 1].map(|i| {
                    let register =
                        self.layout(codes).register_at(&with(offset, axis, offset[axis] + i));
                    self.element(codes, register)
                });
                low | (high << 4)
            }
        }
    }

    /// This lane's scales for the instruction at `corner` and depth `k`, of those that it applies.
    pub(super) fn native_scales(
        &mut self,
        dot: &Dot,
        mma: &Mma,
        corner: [usize; 2],
        k: usize,
    ) -> [Option<Ssa<'c>>; 2] {
        operands(dot).map(|(side, codes, scales)| {
            let scales = scales.filter(|_| mma.scales[side as usize].is_some())?;
            let [fine, coarse] = [codes, scales].map(|tile| &self.kernel.ty(tile).shape);
            let at = with(&corner, side.depth_axis(), k);
            let block = [0, 1].map(|axis| at[axis] / (fine[axis] / coarse[axis]));
            Some(self.element(scales, self.layout(scales).register_at(&block)))
        })
    }
}
