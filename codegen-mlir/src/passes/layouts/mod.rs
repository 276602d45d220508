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

mod needs;
mod reconcile;
mod spread;

use std::collections::{HashMap, HashSet};

use zellige_dsl::ir::{Block, Inst, Kernel, KernelError, Op, Value};

use super::instructions::Instructions;
use super::simplify::remove_dead_code;
use crate::analysis::{Nesting, use_counts};
use crate::layout::{Layout, Placement, SharedLayout, Swap, Team};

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
    /// Whether lanes read the operands of dots from shared memory by themselves.
    pub reads_by_lane: bool,
    placements: HashMap<Value, Placement>,
    /// The values that something reads.
    read: HashSet<Value>,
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

    pub fn is_read(&self, value: Value) -> bool {
        self.read.contains(&value)
    }

    /// The shuffles by which `inst` moves a tile, if it is a `Copy` that needs no more. They move
    /// whole words.
    pub fn swaps(&self, kernel: &Kernel, inst: Inst) -> Option<Vec<Swap>> {
        let Op::Copy(x) = kernel[inst].op else { return None };
        let (from, to) = (self.registers(x)?, self.registers(kernel.result(inst))?);
        from.swaps_to(to)
            .filter(|_| (from.registers() * kernel.ty(x).dtype.bytes()).is_multiple_of(8))
    }

    /// The most elements that `inst` passes through shared memory, if it moves any between threads.
    pub fn exchanged_elements(&self, kernel: &Kernel, inst: Inst) -> Option<usize> {
        let result = *kernel[inst].results.first()?;
        let to = self.registers(result)?;
        match kernel[inst].op {
            Op::Copy(_) if self.swaps(kernel, inst).is_some() => None,
            Op::Copy(x) | Op::Reshape(x) => {
                let stays = self.registers(x)?.reshaped(to.shape()).as_ref() == Some(to);
                (!stays).then(|| to.elements())
            }
            Op::Slice { tile, axis, start } => {
                let from = self.of(tile);
                (!to.is_slice_of(from, axis, start)).then(|| from.elements())
            }
            Op::Reduce { tile, axis, .. } => {
                let partials = self.of(tile).partials(axis);
                (partials.shape()[axis] > 1).then(|| partials.elements())
            }
            Op::Scan { axis, .. } => {
                let across_warps = to.warps().iter().filter(|digit| digit.axis == Some(axis));
                across_warps.map(|digit| to.totals(axis, digit.stride).elements()).max()
            }
            // One thread makes the change, and tells those that hold copies what it found.
            Op::Atomic { .. } => (self.is_read(result) && to.has_copies()).then(|| to.elements()),
            _ => None,
        }
    }
}

pub fn assign(kernel: &mut Kernel, instructions: &Instructions) -> Result<Layouts, KernelError> {
    let attempt = |first_seed: usize| {
        let mut kernel = kernel.clone();
        let layouts = Pass::new(&mut kernel, instructions).run(first_seed);
        remove_dead_code(&mut kernel);
        let layouts = Layouts { read: use_counts(&kernel).into_keys().collect(), ..layouts };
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
        if let Some(swaps) = layouts.swaps(kernel, inst) {
            return Some(swaps.iter().map(|swap| swap.result.registers() / 2).sum());
        }
        let elements = layouts.exchanged_elements(kernel, inst)?;
        let result = layouts.of(kernel.result(inst));
        Some(result.registers() * elements / result.elements())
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
    fn new(kernel: &'a mut Kernel, instructions: &'a Instructions) -> Self {
        Self {
            insts: kernel.walk(kernel.body),
            nesting: Nesting::of(kernel),
            fluid: fluid_values(kernel),
            layouts: Layouts {
                team: instructions.team,
                reads_by_lane: instructions.any_reads_by_lane(),
                placements: HashMap::new(),
                read: HashSet::new(),
            },
            asked: HashSet::new(),
            versions: HashMap::new(),
            added: HashMap::new(),
            kernel,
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
        self.swizzle_feeders();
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
}
