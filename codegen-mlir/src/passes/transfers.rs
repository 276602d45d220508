//! Chooses how each tile travels between global memory and the block.
//!
//! The operands of matrix instructions are fetched ahead into shared memory, by a *producer* warp
//! that drives the copy engine. Once there is a producer, small tiles such as scales and biases
//! come the same way. Sums leave through the copy engine. Everything else is an ordinary access.

use std::collections::{BTreeMap, HashMap};

use zellige_dsl::ir::{Access, Dependence, Inst, Kernel, Op};

use super::instructions::Instructions;
use super::layouts::Layouts;
use super::pairs::{PAIR, Pairs};
use crate::TensorMap;
use crate::analysis::{Nesting, contiguous_axis, vector_length};
use crate::layout::SharedLayout;
use crate::machine::{Machine, Reason};

/// The most bytes in a tile that rides along although no matrix instruction reads it.
const MAX_RIDER_BYTES: usize = 2048;

/// The fewest bytes that one lane can copy asynchronously.
const MIN_ASYNC_BYTES: usize = 4;

/// The outcome of this pass. Accesses that it does not list are ordinary.
#[derive(Default)]
pub struct Transfers {
    pub prefetches: BTreeMap<Inst, Prefetch>,
    pub bulk_stores: BTreeMap<Inst, BulkStore>,
    /// Why an access that could have used the copy engine does not.
    pub declined: HashMap<Inst, Reason>,
    pub pairs: Option<Pairs>,
}

/// A load that the producer issues ahead of time.
pub struct Prefetch {
    pub layout: SharedLayout,
    pub engine: Engine,
}

pub enum Engine {
    /// One thread starts the copy engine on boxes of `box_rows`. With `multicast`, each block of a
    /// pair fetches half the boxes for both.
    Bulk { map: TensorMap, box_rows: usize, multicast: bool },
    /// Each lane starts asynchronous copies of `vector` elements.
    Lanes { vector: usize },
}

/// A store that each warp stages in shared memory for the copy engine, a piece at a time.
pub struct BulkStore {
    pub piece: SharedLayout,
    pub map: TensorMap,
}

pub fn choose(
    kernel: &Kernel,
    machine: &dyn Machine,
    instructions: &Instructions,
    layouts: &Layouts,
    wants_pairs: bool,
) -> Transfers {
    let insts = kernel.walk(kernel.body);
    let producer = Producer::new(kernel, machine);
    let mut transfers = Transfers::default();

    let multiplies = instructions.dots.keys().any(|&dot| instructions.mma(dot).is_some());
    let loads = insts.iter().copied().filter(|&inst| matches!(kernel[inst].op, Op::Load { .. }));
    for load in loads.filter(|_| multiplies) {
        match layouts.shared(kernel.result(load)).map(|layout| producer.bulk(load, layout, false)) {
            Some(Ok(prefetch)) => drop(transfers.prefetches.insert(load, prefetch)),
            Some(Err(reason)) => drop(transfers.declined.insert(load, reason)),
            None => {}
        }
    }

    if wants_pairs && let Some(pairs) = Pairs::choose(kernel, &transfers.prefetches) {
        for load in &pairs.common_loads {
            if let Ok(halved) = producer.bulk(*load, &transfers.prefetches[load].layout, true) {
                transfers.prefetches.insert(*load, halved);
            }
        }
        transfers.pairs = Some(pairs);
    }

    let has_producer = !transfers.prefetches.is_empty();
    for inst in insts {
        match &kernel[inst].op {
            Op::Load { .. } if has_producer && !transfers.prefetches.contains_key(&inst) => {
                let rider = producer.rider(inst, layouts.shared(kernel.result(inst)));
                transfers.prefetches.extend(rider.map(|prefetch| (inst, prefetch)));
            }
            Op::Store { access, tile } => {
                let dtype = kernel.ty(*tile).dtype;
                if let Some(piece) =
                    machine.store_piece(layouts.of(*tile), dtype, layouts.team.warps)
                {
                    match bulk_store(kernel, machine, access, piece) {
                        Ok(store) => drop(transfers.bulk_stores.insert(inst, store)),
                        Err(reason) => drop(transfers.declined.insert(inst, reason)),
                    }
                }
            }
            _ => {}
        }
    }
    transfers
}

fn bulk_store(
    kernel: &Kernel,
    machine: &dyn Machine,
    access: &Access,
    piece: SharedLayout,
) -> Result<BulkStore, Reason> {
    let mut tile_axes = access.axes.iter().filter(|axis| axis.tile_axis.is_some());
    if !tile_axes.all(|axis| kernel.facts(axis.start).is_non_negative()) {
        return Err("a bulk store needs a start that cannot be negative".to_owned());
    }
    let map = machine.tensor_map(kernel, access, &piece, piece.rows())?;
    // TMA clips loads to the element, but stores only to 16 bytes (seen on an H200).
    if !kernel[access.buffer].class.whole_vectors {
        return Err("a bulk store needs rows that end on a multiple of 16 bytes".to_owned());
    }
    Ok(BulkStore { map, piece })
}

/// What a warp that runs ahead of the others can fetch.
struct Producer<'a> {
    kernel: &'a Kernel,
    machine: &'a dyn Machine,
    nesting: Nesting,
    /// What it cannot compute: tiles, and whatever the kernel may have written.
    unknown: Dependence,
    /// Whether it can follow the block from one grid step to the next.
    follows_grids: bool,
}

impl<'a> Producer<'a> {
    fn new(kernel: &'a Kernel, machine: &'a dyn Machine) -> Self {
        let insts = kernel.walk(kernel.body);
        let seeds = insts.iter().flat_map(|&inst| {
            let reads_output = kernel[inst].op.access().is_some_and(|a| kernel[a.buffer].mutable);
            let results = kernel[inst].results.iter().copied();
            results.filter(move |&value| reads_output || !kernel.ty(value).is_scalar())
        });
        let (unknown, nesting) = (Dependence::on(kernel, seeds), Nesting::of(kernel));
        let follows_grids = (insts
            .iter()
            .filter(|&&inst| matches!(kernel[inst].op, Op::Grid { .. })))
        .all(|&grid| {
            !unknown.steers(kernel, grid) && !unknown.steers_any(kernel, nesting.ancestors(grid))
        });
        Self { kernel, machine, nesting, unknown, follows_grids }
    }

    /// The access of `load`, if it can be issued ahead of time.
    fn reach(&self, load: Inst) -> Result<&'a Access, Reason> {
        let Op::Load { access, fill: 0 } = &self.kernel[load].op else {
            return Err("a prefetch fills with zeros only".to_owned());
        };
        if self.kernel[access.buffer].mutable {
            return Err("a load from a `&mut` tensor keeps its place".to_owned());
        }
        let is_hidden = self.unknown.steers(self.kernel, load)
            || self.unknown.steers_any(self.kernel, self.nesting.ancestors(load));
        if is_hidden || !self.follows_grids {
            return Err("its place depends on a tile or on a `&mut` tensor".to_owned());
        }
        Ok(access)
    }

    fn bulk(&self, load: Inst, layout: &SharedLayout, multicast: bool) -> Result<Prefetch, Reason> {
        let fetchers = if multicast { PAIR } else { 1 };
        if !layout.rows().is_multiple_of(fetchers) {
            return Err("the blocks of a pair cannot fetch equal shares of its rows".to_owned());
        }
        let share = layout.rows() / fetchers;
        // Each box starts where the layout's pattern does.
        let fits = |rows: &usize| {
            let is_aligned = (rows * layout.row_bytes()).is_multiple_of(layout.alignment());
            share.is_multiple_of(*rows) && (is_aligned || *rows == layout.rows())
        };
        let box_rows = (1..=share.min(self.machine.max_box_side())).rfind(fits);
        let box_rows = box_rows.ok_or("the tile cannot be cut into aligned boxes")?;
        let map = self.machine.tensor_map(self.kernel, self.reach(load)?, layout, box_rows)?;
        Ok(Prefetch { layout: layout.clone(), engine: Engine::Bulk { map, box_rows, multicast } })
    }

    /// A small tile that comes along, in the layout that it has been `given` if any.
    fn rider(&self, load: Inst, given: Option<&SharedLayout>) -> Option<Prefetch> {
        let (access, ty) = (self.reach(load).ok()?, self.kernel.ty(self.kernel.result(load)));
        let inner = contiguous_axis(self.kernel, access).unwrap_or(ty.shape.len().checked_sub(1)?);
        let layout = given.cloned().unwrap_or_else(|| SharedLayout::plain(ty, inner));
        // Matrix instructions see the copy engine's writes, but not the lanes' without a fence.
        if layout.swizzle_bytes().is_some()
            || layout.inner() != inner
            || layout.bytes() > MAX_RIDER_BYTES
        {
            return None;
        }
        let vector = vector_length(self.kernel, access, &ty.shape);
        self.bulk(load, &layout, false).ok().or_else(|| {
            let is_wide = vector * ty.dtype.bytes() >= MIN_ASYNC_BYTES;
            is_wide.then_some(Prefetch { layout, engine: Engine::Lanes { vector } })
        })
    }
}
