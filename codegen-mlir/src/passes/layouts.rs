//! Gives every value a placement, and inserts a `Copy` wherever a user needs another.
//!
//! 1. Matrix instructions *anchor* their results, and the loads that feed them.
//! 2. Layouts spread: forwards as far as they go, then backwards to what is still open.
//! 3. The largest open load or store gets a coalesced layout, which spreads in turn; and so on.
//!    If tiles must then move between threads, another access is tried first.
//! 4. Each operand is brought into the placement that its user needs.
//!
//! Constants, iotas, broadcasts and what is computed from them alone are *fluid*: they take no
//! layout, and are computed again in each one that is asked of them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use zellige_dsl::ir::{
    Access, Block, BufferClass, Definition, Inst, Kernel, KernelError, Op, Value,
};

use super::allocate::exchanged_elements;
use super::instructions::{Instructions, dots, operands};
use super::simplify::remove_dead_code;
use crate::analysis::{Nesting, contiguous_axis, vector_length};
use crate::edit::Cursor;
use crate::layout::{Layout, Placement, SharedLayout, Team, power_of_two_factor};
use crate::machine::{Machine, Side};

/// The most elements of one tile in one thread. Past 255 registers they spill; past this, even
/// compiling them is slow.
const MAX_ELEMENTS_PER_THREAD: usize = 512;

/// The longest chain of operations that is worth computing again.
const MAX_FLUID_DEPTH: usize = 32;

/// How many of the largest accesses are tried as the first seed.
const SEEDS_TRIED: usize = 3;

/// The outcome of this pass.
pub struct Layouts {
    pub team: Team,
    placements: HashMap<Value, Placement>,
}

impl Layouts {
    pub fn placement(&self, value: Value) -> &Placement {
        &self.placements[&value]
    }

    /// The layout of a value that its operation keeps in registers.
    pub fn of(&self, value: Value) -> &Layout {
        self.registers(value).expect("only loads and copies are placed in shared memory")
    }

    pub fn registers(&self, value: Value) -> Option<&Layout> {
        match self.placements.get(&value)? {
            Placement::Registers(layout) => Some(layout),
            Placement::Shared(_) => None,
        }
    }

    pub fn shared(&self, value: Value) -> Option<&SharedLayout> {
        match self.placements.get(&value)? {
            Placement::Shared(layout) => Some(layout),
            Placement::Registers(_) => None,
        }
    }
}

pub fn assign(
    kernel: &mut Kernel,
    machine: &dyn Machine,
    instructions: &Instructions,
) -> Result<Layouts, KernelError> {
    let attempt = |first_seed: usize| {
        let mut kernel = kernel.clone();
        let layouts = Pass::new(&mut kernel, machine, instructions).run(first_seed);
        remove_dead_code(&mut kernel);
        (traffic(&kernel, &layouts), kernel, layouts)
    };
    let mut best = attempt(0);
    for first_seed in 1..SEEDS_TRIED {
        if best.0 > 0 {
            best = std::cmp::min_by_key(best, attempt(first_seed), |(traffic, ..)| *traffic);
        }
    }
    let (_, assigned, layouts) = best;
    *kernel = assigned;
    check_register_counts(kernel, &layouts)?;
    Ok(layouts)
}

/// The elements that each thread reads back because tiles move between threads.
fn traffic(kernel: &Kernel, layouts: &Layouts) -> usize {
    let read_back = |inst: Inst| {
        let elements = exchanged_elements(kernel, layouts, inst)?;
        let result = layouts.of(kernel.result(inst));
        Some(result.registers() * elements / result.shape().iter().product::<usize>())
    };
    kernel.walk(kernel.body).into_iter().filter_map(read_back).sum()
}

fn fluid_values(kernel: &Kernel) -> HashSet<Value> {
    let mut depths = HashMap::new();
    for inst in kernel.walk(kernel.body) {
        let op = &kernel[inst].op;
        let depth_of =
            |x: Value| if kernel.ty(x).is_scalar() { Some(0) } else { depths.get(&x).copied() };
        let deepest =
            || op.operands().into_iter().try_fold(0, |max, x| Some(depth_of(x)?.max(max)));
        let depth = match op {
            Op::Const(_) | Op::Iota { .. } => Some(0),
            Op::Broadcast(x) => depth_of(*x).or(Some(0)),
            Op::Reshape(_) | Op::Permute { .. } => deepest(),
            _ => op.is_elementwise().then(deepest).flatten(),
        };
        if let Some(depth) = depth.filter(|&depth| depth < MAX_FLUID_DEPTH)
            && !kernel.ty(kernel.result(inst)).is_scalar()
        {
            depths.insert(kernel.result(inst), depth + 1);
        }
    }
    depths.into_keys().collect()
}

fn check_register_counts(kernel: &Kernel, layouts: &Layouts) -> Result<(), KernelError> {
    for inst in kernel.walk(kernel.body) {
        for &value in &kernel[inst].results {
            let count = layouts.registers(value).map_or(0, Layout::registers);
            if count > MAX_ELEMENTS_PER_THREAD {
                let message = format!(
                    "the tile {} takes {count} registers in each of {} threads, and the limit is \
                     {MAX_ELEMENTS_PER_THREAD}; use smaller tiles",
                    kernel.ty(value),
                    layouts.team.threads(),
                );
                return Err(kernel.error(kernel[inst].position, message));
            }
        }
    }
    Ok(())
}

struct Pass<'a> {
    kernel: &'a mut Kernel,
    machine: &'a dyn Machine,
    instructions: &'a Instructions,
    insts: Vec<Inst>,
    nesting: Nesting,
    fluid: HashSet<Value>,
    layouts: Layouts,
    /// The layouts that have been asked of fluid values.
    asked: HashSet<(Value, Layout)>,
    /// The stand-ins for values in other placements.
    versions: HashMap<(Value, Placement), Value>,
    /// The blocks in which they are defined.
    added: HashMap<Value, Block>,
}

impl<'a> Pass<'a> {
    fn new(
        kernel: &'a mut Kernel,
        machine: &'a dyn Machine,
        instructions: &'a Instructions,
    ) -> Self {
        Self {
            insts: kernel.walk(kernel.body),
            nesting: Nesting::of(kernel),
            fluid: fluid_values(kernel),
            layouts: Layouts { team: instructions.team, placements: HashMap::new() },
            asked: HashSet::new(),
            versions: HashMap::new(),
            added: HashMap::new(),
            kernel,
            machine,
            instructions,
        }
    }

    fn run(mut self, first_seed: usize) -> Layouts {
        self.anchor();
        self.anchor_feeders();
        self.spread();
        self.seed_staged_operands();
        self.seed_accesses(first_seed);
        self.seed_the_rest();
        self.reconcile();
        self.layouts
    }
    fn shape(&self, value: Value) -> &[usize] {
        &self.kernel.ty(value).shape
    }

    fn is_open(&self, value: Value) -> bool {
        !self.fluid.contains(&value) && !self.layouts.placements.contains_key(&value)
    }

    fn place(&mut self, value: Value, placement: Placement) {
        if self.is_open(value) {
            self.layouts.placements.insert(value, placement);
        }
    }

    fn defined_by(&self, inst: Inst) -> Vec<Value> {
        let params = self.kernel[inst].op.blocks().into_iter().flat_map(|b| &self.kernel[b].params);
        self.kernel[inst].results.iter().chain(params).copied().collect()
    }

    /// The access of the load that defines `value`, if one does.
    fn loaded_from(&self, value: Value) -> Option<&Access> {
        self.kernel.defining_op(value)?.access()
    }

    /// Runs of at most `longest` along `inner`, shortened until every thread has one.
    fn coalesced(&self, value: Value, inner: usize, longest: usize) -> Layout {
        let (ty, team) = (self.kernel.ty(value), self.layouts.team);
        if ty.is_scalar() {
            return Layout::replicated(&[], team);
        }
        let share = ty.elements().div_ceil(team.threads()).next_power_of_two();
        Layout::coalesced(
            &ty.shape,
            inner,
            power_of_two_factor(ty.shape[inner], longest.min(share)),
            team,
        )
    }

    fn default_layout(&self, value: Value) -> Layout {
        let longest = BufferClass::ALIGNMENT / self.kernel.ty(value).dtype.bytes();
        self.coalesced(value, self.shape(value).len().saturating_sub(1), longest)
    }

    fn layout_for_access(&self, value: Value, access: &Access) -> Layout {
        let inner = contiguous_axis(self.kernel, access)
            .unwrap_or(self.shape(value).len().saturating_sub(1));
        self.coalesced(value, inner, vector_length(self.kernel, access, self.shape(value)))
    }

    /// Whether `access` is efficient enough in `layout` to save a trip through shared memory.
    fn suits(&self, layout: &Layout, access: &Access) -> bool {
        let is_small = layout.shape().iter().product::<usize>() <= 4 * self.layouts.team.threads();
        let Some(axis) = contiguous_axis(self.kernel, access) else { return true };
        let lanes = layout.lanes().iter().filter(|digit| digit.axis == Some(axis));
        let adjacent = lanes.fold(layout.run(axis), |run, d| {
            if d.stride <= run { run.max(d.stride * d.radix) } else { run }
        });
        // Beside matrix instructions, shared memory is better spent on stages.
        let enough_bytes = if self.instructions.dots.is_empty() { 64 } else { 16 };
        let enough = enough_bytes / self.kernel[access.buffer].class.dtype.bytes();
        is_small || adjacent >= enough.min(layout.shape()[axis])
    }

    /// The placement that `inst` needs of each operand, if its result is in `result`.
    fn needs(&self, inst: Inst, result: Option<&Layout>) -> Vec<Placement> {
        let op = &self.kernel[inst].op;
        let as_it_is =
            |x: Value| self.layouts.registers(x).cloned().unwrap_or_else(|| self.default_layout(x));
        let layout = |x: Value| match (op, result) {
            _ if self.shape(x).is_empty() => as_it_is(x),
            (Op::Store { access, .. }, _) => {
                let own = self.layouts.registers(x).filter(|layout| self.suits(layout, access));
                own.cloned().unwrap_or_else(|| self.layout_for_access(x, access))
            }
            (Op::Reduce { .. }, _) | (_, None) => as_it_is(x),
            (Op::Unpack { axis, .. }, Some(result)) => {
                result.packed(*axis, 2).expect("`ask` keeps a byte's codes together")
            }
            (Op::Pack { axis, .. }, Some(result)) => result.refined(*axis, 2),
            // A reshape that no layout survives goes through shared memory by itself.
            (Op::Reshape(_), Some(result)) => {
                result.reshaped(self.shape(x)).unwrap_or_else(|| as_it_is(x))
            }
            (Op::Permute { order, .. }, Some(result)) => {
                let mut inverse: Vec<_> = (0..order.len()).collect();
                inverse.sort_by_key(|&axis| order[axis]);
                result.permuted(&inverse)
            }
            (_, Some(result)) => result.resized(self.shape(x)),
        };
        let Op::Dot(dot) = op else {
            return op.operands().into_iter().map(|x| Placement::Registers(layout(x))).collect();
        };
        let mma = self.instructions.mma(inst);
        let codes = operands(dot).map(|(side, codes, _)| self.operand_placement(inst, side, codes));
        let scales = operands(dot)
            .into_iter()
            .filter_map(|(side, _, scales)| mma?.scales_layout(side, self.shape(scales?)));
        codes
            .into_iter()
            .chain(scales.chain(dot.sum.map(layout)).map(Placement::Registers))
            .collect()
    }

    fn operand_placement(&self, dot: Inst, side: Side, codes: Value) -> Placement {
        let (ty, access) = (self.kernel.ty(codes), self.loaded_from(codes));
        match self.instructions.mma(dot) {
            None => Placement::Shared(SharedLayout::plain(ty, 1)),
            Some(mma) if side == Side::A && access.is_none() => Placement::Registers(mma.a.clone()),
            Some(mma) => {
                let contiguous = access.and_then(|access| contiguous_axis(self.kernel, access));
                Placement::Shared(self.machine.operand_layout(mma, side, ty, contiguous))
            }
        }
    }

    fn anchor(&mut self) {
        for value in self.insts.iter().flat_map(|&inst| self.defined_by(inst)).collect::<Vec<_>>() {
            if self.shape(value).is_empty() {
                self.place(value, Placement::Registers(self.default_layout(value)));
            }
        }
        for (inst, dot) in dots(self.kernel) {
            if let Some(mma) = self.instructions.mma(inst) {
                self.place(self.kernel.result(inst), Placement::Registers(mma.sum.clone()));
            }
            for (side, codes, _) in operands(&dot) {
                if self.loaded_from(codes).is_some() {
                    self.place(codes, self.operand_placement(inst, side, codes));
                }
            }
        }
    }

    /// Narrow codes and scales that are widened for a matrix instruction wait in shared memory,
    /// from which each thread can read its own part in any layout.
    fn anchor_feeders(&mut self) {
        let multiplied = dots(self.kernel)
            .into_iter()
            .filter(|(inst, _)| self.instructions.mma(*inst).is_some());
        let mut feeds: HashSet<_> = multiplied.flat_map(|(_, dot)| [dot.a, dot.b]).collect();
        for inst in self.insts.clone().into_iter().rev() {
            let Some(&value) =
                self.kernel[inst].results.iter().find(|result| feeds.contains(result))
            else {
                continue;
            };
            let (op, ty) = (&self.kernel[inst].op, self.kernel.ty(value));
            match op {
                Op::Load { access, .. } if ty.dtype.bytes() == 1 => {
                    if let Some(inner) = contiguous_axis(self.kernel, access) {
                        let swizzled = SharedLayout::swizzled(ty, inner, ty.shape[inner]);
                        self.place(
                            value,
                            Placement::Shared(swizzled.unwrap_or(SharedLayout::plain(ty, inner))),
                        );
                    }
                }
                Op::Load { .. } | Op::Dot(_) | Op::For { .. } | Op::If { .. } => {}
                _ => feeds.extend(op.operands()),
            }
        }
    }

    fn spread(&mut self) {
        let mut settled = usize::MAX;
        while settled != self.layouts.placements.len() {
            settled = self.layouts.placements.len();
            self.insts.clone().into_iter().for_each(|inst| self.spread_forwards(inst));
            if settled == self.layouts.placements.len() {
                self.insts.clone().into_iter().rev().for_each(|inst| self.spread_backwards(inst));
            }
        }
    }

    fn spread_forwards(&mut self, inst: Inst) {
        for variable in self.kernel.carried(inst) {
            // The yield comes before the initial value, so that a conversion stays outside the loop.
            let names: Vec<_> = variable.param.into_iter().chain([variable.result]).collect();
            let mut related = names.iter().chain(variable.sources.iter().rev());
            if let Some(layout) = related.find_map(|&x| self.layouts.registers(x).cloned()) {
                names
                    .into_iter()
                    .for_each(|name| self.place(name, Placement::Registers(layout.clone())));
            }
        }
        let &[result] = &self.kernel[inst].results[..] else { return };
        if !self.is_open(result) {
            return;
        }
        let known = |x: Value| self.layouts.registers(x);
        let layout = match &self.kernel[inst].op {
            Op::Reshape(x) => known(*x).and_then(|layout| layout.reshaped(self.shape(result))),
            Op::Permute { tile, order } => known(*tile).map(|layout| layout.permuted(order)),
            Op::Reduce { tile, axis, .. } => known(*tile).map(|layout| layout.collapsed(*axis)),
            Op::Unpack { tile, axis } => known(*tile).map(|layout| layout.refined(*axis, 2)),
            Op::Pack { tile, axis } => known(*tile).and_then(|layout| layout.packed(*axis, 2)),
            Op::Dot(dot) => dot.sum.and_then(known).cloned(),
            op if op.is_elementwise() => op.operands().into_iter().find_map(known).cloned(),
            _ => None,
        };
        layout.into_iter().for_each(|layout| self.place(result, Placement::Registers(layout)));
    }

    fn spread_backwards(&mut self, inst: Inst) {
        for variable in self.kernel.carried(inst) {
            if let Some(layout) = self.layouts.registers(variable.result).cloned() {
                variable.sources.into_iter().for_each(|source| self.ask(source, layout.clone()));
            }
        }
        let op = &self.kernel[inst].op;
        if let &[result] = &self.kernel[inst].results[..]
            && op.blocks().is_empty()
            && !matches!(op, Op::Reduce { .. })
            && let Some(layout) = self.layouts.registers(result).cloned()
        {
            self.ask_operands(inst, Some(&layout));
        }
    }

    fn ask_operands(&mut self, inst: Inst, result: Option<&Layout>) {
        for (x, need) in self.kernel[inst].op.operands().into_iter().zip(self.needs(inst, result)) {
            if let Placement::Registers(layout) = need {
                self.ask(x, layout);
            }
        }
    }

    /// Gives `value` this layout, if it is open and can be produced in it.
    fn ask(&mut self, value: Value, layout: Layout) {
        let inst = self.kernel.defining_inst(value);
        match inst.map(|inst| (inst, &self.kernel[inst].op)) {
            Some((inst, _)) if self.fluid.contains(&value) => {
                if self.asked.insert((value, layout.clone())) {
                    self.ask_operands(inst, Some(&layout));
                }
            }
            Some((_, Op::Reduce { .. })) => {}
            Some((_, Op::Unpack { axis, .. })) if layout.run(*axis) < 2 => {}
            Some((_, Op::Load { access, .. })) if !self.suits(&layout, access) => {}
            _ => self.place(value, Placement::Registers(layout)),
        }
    }

    /// An operand that is computed and then put in shared memory is computed along its rows there.
    fn seed_staged_operands(&mut self) {
        for (inst, dot) in dots(self.kernel) {
            for (side, codes, _) in operands(&dot) {
                if let Placement::Shared(shared) = self.operand_placement(inst, side, codes)
                    && self.is_open(codes)
                    && self.instructions.mma(inst).is_some()
                {
                    let longest = BufferClass::ALIGNMENT / shared.element_bytes();
                    self.ask(codes, self.coalesced(codes, shared.inner(), longest));
                    self.spread();
                }
            }
        }
    }

    fn seed_accesses(&mut self, first: usize) {
        let moved = |inst: &Inst| match self.kernel[*inst].op {
            Op::Load { .. } => Some((*inst, self.kernel.result(*inst))),
            Op::Store { tile, .. } => Some((*inst, tile)),
            _ => None,
        };
        let mut accesses: Vec<_> = self.insts.iter().filter_map(moved).collect();
        accesses.sort_by_key(|&(_, tile)| Reverse(self.kernel.ty(tile).elements()));
        accesses.retain(|(_, tile)| !self.layouts.placements.contains_key(tile));
        if let Some(largest) = accesses.get_mut(..=first) {
            largest.rotate_right(1);
        }
        for (inst, tile) in accesses {
            if let Some(access) = self.kernel[inst].op.access()
                && !self.layouts.placements.contains_key(&tile)
            {
                self.ask(tile, self.layout_for_access(tile, access));
                self.spread();
            }
        }
    }

    fn seed_the_rest(&mut self) {
        for inst in self.insts.clone() {
            for value in self.defined_by(inst) {
                if self.is_open(value) {
                    let layout = match self.kernel[inst].op {
                        Op::Reduce { tile, axis, .. } => self.default_layout(tile).collapsed(axis),
                        Op::Unpack { tile, axis } => self.default_layout(tile).refined(axis, 2),
                        _ => self.default_layout(value),
                    };
                    self.place(value, Placement::Registers(layout));
                    self.spread();
                }
            }
        }
    }

    fn reconcile(&mut self) {
        for inst in self.insts.clone() {
            let (blocks, results) =
                (self.kernel[inst].op.blocks(), self.kernel[inst].results.clone());
            if blocks.is_empty() && !results.iter().any(|result| self.fluid.contains(result)) {
                let layout =
                    results.first().and_then(|&result| self.layouts.registers(result)).cloned();
                self.kernel[inst].op = self.with_operands_placed(inst, layout.as_ref());
            }
            for (slot, variable) in self.kernel.carried(inst).into_iter().enumerate() {
                let placement = self.layouts.placement(variable.result).clone();
                let [first, second] =
                    variable.sources.map(|source| self.version(source, &placement));
                match &mut self.kernel[inst].op {
                    Op::For { initial, .. } => initial[slot] = first,
                    _ => self.kernel[blocks[0]].yields[slot] = first,
                }
                self.kernel[blocks[blocks.len() - 1]].yields[slot] = second;
            }
        }
    }

    fn with_operands_placed(&mut self, inst: Inst, result: Option<&Layout>) -> Op {
        let mut op = self.kernel[inst].op.clone();
        for (operand, need) in op.operands_mut().into_iter().zip(self.needs(inst, result)) {
            *operand = self.version(*operand, &need);
        }
        op
    }

    /// `value`, or a stand-in for it, in `placement`.
    fn version(&mut self, value: Value, placement: &Placement) -> Value {
        if self.layouts.placements.get(&value) == Some(placement) {
            return value;
        }
        let key = (value, placement.clone());
        if let Some(&version) = self.versions.get(&key) {
            return version;
        }
        let (after, op) = match (placement, self.kernel.defining_inst(value)) {
            (Placement::Registers(layout), Some(inst)) if self.fluid.contains(&value) => {
                (value, self.with_operands_placed(inst, Some(layout)))
            }
            (Placement::Shared(_), _) if self.layouts.registers(value).is_none() => {
                let held = self.version(value, &Placement::Registers(self.default_layout(value)));
                (held, Op::Copy(held))
            }
            _ => (value, Op::Copy(value)),
        };
        let version = self.insert_after(after, op);
        self.layouts.placements.insert(version, placement.clone());
        self.versions.insert(key, version);
        version
    }

    /// Adds `op`, with the type of `value`, right after that is defined: outside its users' loops.
    fn insert_after(&mut self, value: Value, op: Op) -> Value {
        let ty = self.kernel.ty(value).clone();
        let (block, mut cursor) = match self.kernel.definition(value) {
            Definition::Param(block) => {
                let position = self.kernel[self.nesting.owner(block)].position;
                (block, Cursor::at_start(self.kernel, block, position))
            }
            Definition::Result(inst) => {
                let block =
                    self.added.get(&value).copied().unwrap_or_else(|| self.nesting.home(inst));
                (block, Cursor::after(self.kernel, block, inst))
            }
        };
        let version = cursor.add(op, ty);
        self.added.insert(version, block);
        version
    }
}
