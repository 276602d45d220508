//! Matrix products without a matrix instruction: one multiply-add for each element and each of K.

use std::collections::HashMap;

use zellige_dsl::ir::{Dot, Inst, Value};
use zellige_dsl::number::DType;

use super::Emitter;
use super::registers::is_inside;
use super::shared::Addresses;
use crate::layout::Layout;
use crate::machine::Side;
use crate::mlir::Ssa;
use crate::passes::instructions::operands;

impl<'c> Emitter<'c, '_> {
    pub(super) fn scalar_dot(&mut self, inst: Inst, dot: &Dot) {
        let (b, result) = (self.b, self.kernel.result(inst));
        let (layout, depth) = (self.layout(result), self.kernel.ty(dot.a).shape[1]);
        let initial = self.sum_or_zeros(dot, layout);
        let sum = b.fold([b.i32(0), b.i32(depth), b.i32(1)], &initial, |k, sum| {
            let [column, row] =
                operands(dot).map(|(side, codes, _)| self.line(side, codes, layout, k));
            layout
                .offsets()
                .zip(sum)
                .map(|(at, &sum)| column[&at[0]].fma(row[&at[1]], sum))
                .collect()
        });
        self.define(result, sum);
    }

    /// The elements of `codes` at depth `k` that this thread's part of `sum` needs, by their offset.
    fn line(&self, side: Side, codes: Value, sum: &Layout, k: Ssa<'c>) -> HashMap<usize, Ssa<'c>> {
        let line = sum.collapsed(side.depth_axis());
        let shared = self.decisions.layouts.shared(codes).expect("both operands are shared");
        let (dtype, start, origin) =
            (self.kernel.ty(codes).dtype, self.shared_start(codes), self.origin(&line));
        let mut from = origin.clone();
        from[side.depth_axis()] = k;
        let mut addresses = Addresses::new(shared, start, &from);
        let read = |offset: Vec<usize>| {
            let (address, inside) = (addresses.at(&offset), is_inside(&line, &origin, &offset));
            let code = self.load_shared(
                inside.map_or(address, |inside| inside.select(address, start)),
                dtype,
                1,
            )[0];
            (offset[side.free_axis()], self.cast_pair(dtype, DType::F32, [code; 2])[0])
        };
        line.offsets().map(read).collect()
    }
}
