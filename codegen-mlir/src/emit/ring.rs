//! The protocol of a ring of stages.
//!
//! Each stage has two barriers. The producer waits on `empty` and has its copies complete `full`;
//! the consumers wait on `full`, and each of their warps arrives at `empty` when it has read the
//! stage. A barrier flips once a lap, so each role counts its laps modulo two.

use zellige_dsl::ir::Value;

use super::global::Vectors;
use super::{Emitter, Held};
use crate::mlir::{Ssa, Variable};
use crate::passes::allocate::Area;
use crate::passes::transfers::{Engine, PAIR};

/// One role's place in one ring.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'c> {
    pub stage: Variable<'c>,
    lap: Variable<'c>,
    /// A stage that is passed but not yet released, or [`NO_STAGE`].
    kept: Variable<'c>,
    /// Whether the stage is already known to be full.
    is_full: Variable<'c>,
}

const NO_STAGE: usize = u32::MAX as usize;

impl<'c> Emitter<'c, '_> {
    fn item(&self, area: Area, stage: Ssa<'c>) -> Ssa<'c> {
        stage * self.span(area).stride + self.span(area).start
    }

    pub(super) fn slot_start(&self, ring: usize, slot: usize, stage: Ssa<'c>) -> Ssa<'c> {
        self.item(Area::Slot { ring, slot }, stage)
    }

    pub(super) fn init_rings(&self) {
        let (decisions, warps) = (self.decisions, self.decisions.layouts.team.warps);
        for (ring, form) in decisions.rings.rings.iter().enumerate() {
            let writers = usize::from(form.bulk_bytes > 0) + form.copying_lanes;
            let readers = warps * if form.multicast { PAIR } else { 1 };
            for stage in (0..decisions.allocation.stages(ring)).map(|stage| self.b.i32(stage)) {
                self.engines().init_barrier(self.item(Area::Full { ring }, stage), writers);
                self.engines().init_barrier(self.item(Area::Empty { ring }, stage), readers);
            }
        }
    }

    pub(super) fn start_rings(&mut self) {
        let variable = |initial| self.b.variable(self.b.i32(initial));
        let cursor = |_| Cursor {
            stage: variable(0),
            lap: variable(0),
            kept: variable(NO_STAGE),
            is_full: self.b.variable(self.b.bool(false)),
        };
        self.cursors = self.decisions.rings.rings.iter().map(cursor).collect();
    }

    pub(super) fn advance(&self, ring: usize) {
        let Cursor { stage, lap, .. } = self.cursors[ring];
        let wraps = stage.get().equals(self.decisions.allocation.stages(ring) - 1);
        stage.set(wraps.select(self.b.i32(0), stage.get() + 1));
        lap.set(lap.get() ^ wraps.to_bits(32));
    }

    fn await_empty(&self, ring: usize) {
        let Cursor { stage, lap, .. } = self.cursors[ring];
        // In the first lap this waits for the lap before, which counts as over.
        self.engines().wait(self.item(Area::Empty { ring }, stage.get()), lap.get() ^ 1);
    }

    pub(super) fn fill(&mut self, batch: usize) {
        let (b, decisions) = (self.b, self.decisions);
        let batch = &decisions.rings.batches[batch];
        let ring = &decisions.rings.rings[batch.ring];
        let stage = self.cursors[batch.ring].stage.get();
        let full = self.full_barrier(batch.ring);
        let loads = batch.loads.iter().enumerate().map(|(slot, load)| {
            let access = decisions.kernel[*load].op.access().expect("a batch holds loads");
            (access, &decisions.transfers.prefetches[load], slot)
        });

        self.await_empty(batch.ring);
        if ring.bulk_bytes > 0 {
            b.when(self.engines().elect(), || {
                self.engines().arrive_expecting(full, ring.bulk_bytes);
                for (access, prefetch, slot) in loads.clone() {
                    self.bulk_load(
                        access,
                        prefetch,
                        self.slot_start(batch.ring, slot, stage),
                        full,
                    );
                }
            });
        }
        for (access, prefetch, slot) in loads {
            if let Engine::Lanes { vector } = prefetch.engine {
                self.copy_by_lanes(
                    &Vectors { access, layout: &prefetch.layout, length: vector },
                    self.slot_start(batch.ring, slot, stage),
                );
            }
        }
        if ring.copying_lanes > 0 {
            b.when(self.lane.below(ring.copying_lanes), || {
                self.engines().arrive_after_copies(full)
            });
            // Lanes that ran on to the next wait would hold up those that copy.
            self.engines().sync_warp();
        }
        self.advance(batch.ring);
    }

    /// Keeps the block alive until its partner has made its last arrival here: one more lap of waits.
    pub(super) fn outlive_partner(&self) {
        let (b, decisions) = (self.b, self.decisions);
        for (ring, form) in decisions.rings.rings.iter().enumerate() {
            if form.multicast {
                b.repeat([b.i32(0), b.i32(decisions.allocation.stages(ring)), b.i32(1)], |_| {
                    self.await_empty(ring);
                    self.advance(ring);
                });
            }
        }
    }

    fn copy_by_lanes(&mut self, vectors: &Vectors<'_>, start: Ssa<'c>) {
        /// The most copies of a lane that are written out.
        const UNROLLED: usize = 4;
        let (b, lanes) = (self.b, self.decisions.layouts.team.lanes);
        let (lane, count) = (self.lane, vectors.count());
        let mut copy = |index: Ssa<'c>| {
            let (address, valid, offset) = self.locate_vector(vectors, index);
            self.engines().copy(start + offset, address, valid, vectors.bytes_each());
        };
        // Along one row the addresses differ by constants, so unrolling costs no registers.
        if vectors.layout.rows() == 1 && count.is_multiple_of(lanes) && count <= UNROLLED * lanes {
            (0..count).step_by(lanes).for_each(|first| copy(lane + first));
        } else {
            b.repeat([lane, b.i32(count), b.i32(lanes)], copy);
        }
    }

    fn full_barrier(&self, ring: usize) -> Ssa<'c> {
        self.item(Area::Full { ring }, self.cursors[ring].stage.get())
    }

    pub(super) fn acquire(&self, ring: usize) {
        let Cursor { lap, is_full, .. } = self.cursors[ring];
        self.b.when(is_full.get().equals(0), || {
            self.engines().wait(self.full_barrier(ring), lap.get())
        });
        is_full.set(self.b.bool(false));
    }

    /// Defines `tile` from its slot of the acquired stage.
    pub(super) fn take_from_ring(&mut self, tile: Value, ring: usize, slot: usize) {
        let decisions = self.decisions;
        let start = self.slot_start(ring, slot, self.cursors[ring].stage.get());
        match decisions.layouts.registers(tile) {
            Some(layout) => {
                let shared = &decisions.rings.rings[ring].slots[slot];
                self.define(tile, self.gather(self.kernel.ty(tile).dtype, layout, shared, start));
            }
            None => drop(self.values.insert(tile, Held::Shared(start))),
        }
    }

    /// Tells the producers that this warp has read `stage`, if `condition` holds.
    fn free(&self, ring: usize, stage: Ssa<'c>, condition: Ssa<'c>) {
        let empty = self.item(Area::Empty { ring }, stage);
        let multicast = self.decisions.rings.rings[ring].multicast;
        self.engines().sync_warp();
        // Lane i tells block i.
        let speaks = self.lane.below(if multicast { PAIR } else { 1 });
        self.b.when(speaks & condition, || {
            self.engines().arrive(empty, multicast.then_some(self.lane))
        });
    }

    pub(super) fn release(&self, ring: usize) {
        self.free(ring, self.cursors[ring].stage.get(), self.b.bool(true));
        self.advance(ring);
        // Asking now hides the question's latency behind the arithmetic that follows.
        let Cursor { lap, is_full, .. } = self.cursors[ring];
        is_full.set(self.engines().has_flipped(self.full_barrier(ring), lap.get()));
    }

    pub(super) fn release_kept(&self, ring: usize) {
        let kept = self.cursors[ring].kept;
        self.free(ring, kept.get(), kept.get().compare("ne", NO_STAGE));
        kept.set(self.b.i32(NO_STAGE));
    }

    pub(super) fn keep(&self, ring: usize) {
        self.release_kept(ring);
        self.cursors[ring].kept.set(self.cursors[ring].stage.get());
        self.advance(ring);
    }
}
