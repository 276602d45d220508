//! Sequential loops and branches. A tile crosses them as the list of its registers.

use zellige_dsl::ir::{Block, Carried, Inst, Type, Value};

use super::Emitter;
use super::words::WORD_BYTES;
use crate::mlir::Ssa;

impl<'c> Emitter<'c, '_> {
    /// The variables of `inst` that this role computes.
    fn live_variables(&self, inst: Inst) -> Vec<Carried> {
        let mut variables = self.kernel.carried(inst);
        variables.retain(|variable| self.program.live.has_value(variable.result));
        variables
    }

    /// Whether `value` crosses as whole words. Narrow floats are made and used so.
    fn crosses_packed(&self, value: Value) -> bool {
        let (Type { dtype, shape }, layout) = (self.kernel.ty(value), self.layout(value));
        let run = shape.len().checked_sub(1).map_or(1, |last| layout.run(last));
        dtype.is_float() && dtype.bytes() < WORD_BYTES && run * dtype.bytes() >= WORD_BYTES
    }

    fn gather_sources(&mut self, variables: &[Carried], source: usize) -> Vec<Ssa<'c>> {
        let registers = |variable: &Carried| {
            let value = variable.sources[source];
            let tile = self.tile(value);
            if self.crosses_packed(value) {
                self.pack(self.kernel.ty(value).dtype, &tile)
            } else {
                tile
            }
        };
        variables.iter().flat_map(registers).collect()
    }

    fn define_all(&mut self, values: impl Iterator<Item = Value>, registers: &[Ssa<'c>]) {
        let mut registers = registers.iter().copied();
        for value in values {
            let (dtype, count) = (self.kernel.ty(value).dtype, self.layout(value).registers());
            if self.crosses_packed(value) {
                let words: Vec<_> =
                    registers.by_ref().take(count * dtype.bytes() / WORD_BYTES).collect();
                self.define(value, self.unpack(dtype, &words, count));
            } else {
                self.define(value, registers.by_ref().take(count));
            }
        }
    }

    pub(super) fn branch(&mut self, inst: Inst, condition: Value, arms: [Block; 2]) {
        let (b, variables) = (self.b, self.live_variables(inst));
        let results = b.branch(self.scalar(condition), |taken| {
            let arm = usize::from(!taken);
            self.block(arms[arm]);
            self.gather_sources(&variables, arm)
        });
        self.define_all(variables.iter().map(|variable| variable.result), &results);
    }

    pub(super) fn while_loop(&mut self, inst: Inst, body: Block) {
        let (b, variables) = (self.b, self.live_variables(inst));
        let mut state = self.gather_sources(&variables, 0);
        if self.program.solitary.contains(&inst) {
            state[0] = state[0] & self.may_store;
        }
        self.forget_partial_sums(body);
        let results = b.fold_while(&state, |state| {
            self.define_all(variables.iter().filter_map(|variable| variable.param), state);
            self.block(body);
            self.gather_sources(&variables, 1)
        });
        self.define_all(variables.iter().map(|variable| variable.result), &results);
    }

    pub(super) fn for_loop(&mut self, inst: Inst, bounds: [Value; 2], step: usize, body: Block) {
        let (b, variables) = (self.b, self.live_variables(inst));
        let [mut start, end] = bounds.map(|bound| self.scalar(bound));
        let mut state = self.gather_sources(&variables, 0);
        let factor = self.program.unroll.get(&inst).copied().unwrap_or(1);
        self.forget_partial_sums(body);

        let mut trip = |counter: Ssa<'c>, state: &[Ssa<'c>]| {
            self.define(self.kernel[body].params[0], [counter]);
            self.define_all(variables.iter().filter_map(|variable| variable.param), state);
            self.block(body);
            self.gather_sources(&variables, 1)
        };
        if factor > 1 {
            let trips = (end.signed_max(start) - start + (step - 1)) / step;
            let rest = start + trips / factor * (factor * step);
            state = b.fold([start, rest, b.i64(factor * step)], &state, |first, state| {
                (0..factor).fold(state.to_vec(), |state, i| trip(first + i * step, &state))
            });
            start = rest;
        }
        let results = b.fold([start, end, b.i64(step)], &state, trip);
        self.define_all(variables.iter().map(|variable| variable.result), &results);
    }
}
