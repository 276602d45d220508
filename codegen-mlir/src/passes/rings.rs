//! Groups prefetched loads into batches, and gives each batch a ring of stages to arrive in.
//!
//! A *batch* is the prefetches of one block that no loop or branch separates. They fill one stage
//! together, and are waited for together. Producer and consumers meet the batches in the same
//! order, and a stage is released before its ring is entered again, so neither can wait for ever.
//!
//! A ring lasts for the whole kernel: the next grid step is fetched while this one finishes.
//! Batches of one form share a ring unless one is held while the other runs.

use zellige_dsl::ir::{Block, Inst, Kernel};

use super::transfers::{Engine, Transfers};
use crate::analysis::Nesting;
use crate::layout::SharedLayout;

/// The outcome of this pass.
#[derive(Default)]
pub struct Rings {
    pub rings: Vec<Ring>,
    pub batches: Vec<Batch>,
}

/// The form of a ring's stages.
#[derive(PartialEq, Eq)]
pub struct Ring {
    /// One tile for each load of a batch.
    pub slots: Vec<SharedLayout>,
    /// The bytes that the copy engine delivers.
    pub bulk_bytes: usize,
    /// How many of the producer's lanes copy by themselves.
    pub copying_lanes: usize,
    /// Whether the partner block writes here too, and so must hear of each release.
    pub multicast: bool,
    /// How many sequential loops lie around its batches. The innermost rings turn fastest.
    pub loop_depth: usize,
}

pub struct Batch {
    pub block: Block,
    pub loads: Vec<Inst>,
    /// An index into [`Rings::rings`].
    pub ring: usize,
}

impl Rings {
    /// The ring and the slot in which `load` arrives, if it is prefetched.
    pub fn slot(&self, load: Inst) -> Option<(usize, usize)> {
        let slot_in = |batch: &Batch| batch.loads.iter().position(|&other| other == load);
        self.batches.iter().find_map(|batch| Some((batch.ring, slot_in(batch)?)))
    }

    /// The batches of `block`, each with its index.
    pub fn batches_in(&self, block: Block) -> impl Iterator<Item = (usize, &Batch)> {
        self.batches.iter().enumerate().filter(move |(_, batch)| batch.block == block)
    }
}

pub fn form(kernel: &Kernel, transfers: &Transfers, lanes: usize) -> Rings {
    let nesting = Nesting::of(kernel);
    let nested = kernel.walk(kernel.body).into_iter().flat_map(|inst| kernel[inst].op.blocks());
    let mut formed = Rings::default();
    for block in [kernel.body].into_iter().chain(nested) {
        for run in kernel[block].insts.split(|&inst| !kernel[inst].op.blocks().is_empty()) {
            let loads: Vec<_> =
                run.iter().copied().filter(|i| transfers.prefetches.contains_key(i)).collect();
            let Some(&first) = loads.first() else { continue };
            let form = ring_for(&loads, transfers, lanes, nesting.loops(kernel, first).count());

            // Blocks are visited from the outside in, so only an earlier batch can surround this.
            let around: Vec<_> =
                nesting.ancestors(first).chain([first]).map(|i| nesting.home(i)).collect();
            let is_held =
                |ring| formed.batches.iter().any(|b| b.ring == ring && around.contains(&b.block));
            let free =
                (0..formed.rings.len()).find(|&ring| formed.rings[ring] == form && !is_held(ring));
            let ring = free.unwrap_or_else(|| {
                formed.rings.push(form);
                formed.rings.len() - 1
            });
            formed.batches.push(Batch { block, loads, ring });
        }
    }
    formed
}

fn ring_for(loads: &[Inst], transfers: &Transfers, lanes: usize, loop_depth: usize) -> Ring {
    let mut ring =
        Ring { slots: Vec::new(), bulk_bytes: 0, copying_lanes: 0, multicast: false, loop_depth };
    for prefetch in loads.iter().map(|load| &transfers.prefetches[load]) {
        let layout = &prefetch.layout;
        match prefetch.engine {
            Engine::Bulk { multicast, .. } => {
                ring.bulk_bytes += layout.bytes();
                ring.multicast |= multicast;
            }
            Engine::Lanes { vector } => {
                let vectors = layout.bytes() / (vector * layout.element_bytes());
                ring.copying_lanes = ring.copying_lanes.max(vectors.min(lanes));
            }
        }
        ring.slots.push(layout.clone());
    }
    ring
}
