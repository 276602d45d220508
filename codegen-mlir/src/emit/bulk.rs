//! Loads and stores by the copy engine, which checks bounds itself.

use zellige_dsl::ir::{Access, Value};

use super::Emitter;
use super::shared::Addresses;
use crate::layout::{SharedLayout, coordinates};
use crate::mlir::Ssa;
use crate::passes::allocate::Area;
use crate::passes::transfers::{BulkStore, Engine, PAIR, Prefetch};
use crate::{Param, TensorMap, TensorMapAxis};

/// A coordinate that is past the end of any axis that a tensor map can have.
const BEYOND: usize = TensorMap::RAGGED_EXTENT as usize;

/// The side of the square that [`super::isa::Matrices::store_fragment`] writes.
const FRAGMENT_SIDE: usize = 16;

/// The coordinates in a tensor map of a tile's first element.
struct Corner<'c> {
    coordinates: Vec<Ssa<'c>>,
    /// The coordinate that moves with the rows of the shared tile, unless there is only one row.
    row_axis: Option<usize>,
}

impl<'c> Corner<'c> {
    fn moved(&self, rows: Ssa<'c>, columns: usize) -> Vec<Ssa<'c>> {
        let mut moved = self.coordinates.clone();
        moved[0] = moved[0] + columns;
        self.row_axis.into_iter().for_each(|axis| moved[axis] = moved[axis] + rows);
        moved
    }
}

impl<'c> Emitter<'c, '_> {
    pub(super) fn prefetch_tensor_maps(&mut self) {
        let transfers = &self.decisions.transfers;
        let loads = transfers.prefetches.values().filter_map(|prefetch| match &prefetch.engine {
            Engine::Bulk { map, .. } => Some(map),
            _ => None,
        });
        for map in loads.chain(transfers.bulk_stores.values().map(|store| &store.map)) {
            self.engines().prefetch_tensor_map(self.param(Param::TensorMap(map.clone())));
        }
    }

    fn corner(&mut self, access: &Access, map: &TensorMap, shape: &[usize]) -> Corner<'c> {
        let mut corner = Corner { coordinates: Vec::new(), row_axis: None };
        for (place, &(map_axis, _)) in map.axes.iter().enumerate() {
            let (TensorMapAxis::Whole(index)
            | TensorMapAxis::Ragged(index)
            | TensorMapAxis::Forward(index)
            | TensorMapAxis::Backward(index)) = map_axis;
            let axis = access.axes[index];
            let (start, is_long) =
                (self.scalar(axis.start), axis.tile_axis.is_some_and(|a| shape[a] > 1));
            let coordinate = match (map_axis, axis.window.map(|_| self.bounds(access, index))) {
                (TensorMapAxis::Backward(_), _) => self.b.i64(BEYOND),
                // Coordinates have 32 bits, so those far out of bounds must not wrap back in.
                (_, None) if !is_long => start.below(BEYOND).select(start, BEYOND),
                (_, None) => start.signed_min(BEYOND).signed_max(start.like(-(BEYOND as i64))),
                (TensorMapAxis::Whole(_), Some(window)) => {
                    start.below(window.extent).select((window.offset + start) / axis.block, BEYOND)
                }
                (TensorMapAxis::Ragged(_), Some(window)) => {
                    start.signed_min(window.extent) - window.extent + BEYOND
                }
                (TensorMapAxis::Forward(_), Some(window)) => window.offset + window.extent,
            };
            corner.coordinates.push(coordinate.to_bits(32));
            if place > 0 && is_long {
                corner.row_axis.get_or_insert(place);
            }
        }
        corner
    }

    /// Starts the copy of a tile to `start`, if it is the copy engine's to make.
    pub(super) fn bulk_load(
        &mut self,
        access: &Access,
        prefetch: &Prefetch,
        start: Ssa<'c>,
        barrier: Ssa<'c>,
    ) {
        let Prefetch { layout, engine: Engine::Bulk { map, box_rows, multicast } } = prefetch
        else {
            return;
        };
        let (corner, map) =
            (self.corner(access, map, layout.shape()), self.param(Param::TensorMap(map.clone())));
        let share = layout.rows() / if *multicast { PAIR } else { 1 };
        let first_row = if *multicast { self.rank() * share } else { self.b.i32(0) };
        for strip in 0..layout.bytes() / layout.strip_bytes() {
            for row in (0..share).step_by(*box_rows).map(|row| first_row + row) {
                let target = start + row * layout.row_bytes() + strip * layout.strip_bytes();
                let corner = corner.moved(row, strip * layout.strip_columns());
                self.engines().bulk_load(map, &corner, target, barrier, *multicast);
            }
        }
    }

    /// Each warp stages its own rows, so that no warp waits for another.
    pub(super) fn bulk_store(
        &mut self,
        access: &Access,
        tile: Value,
        BulkStore { piece, map }: &BulkStore,
    ) {
        let (b, staging, warps) =
            (self.b, self.span(Area::Staging), self.decisions.layouts.team.warps);
        let (shape, buffers) = (self.layout(tile).shape(), staging.count);
        let (corner, map) =
            (self.corner(access, map, shape), self.param(Param::TensorMap(map.clone())));
        let [rows, columns] = [piece.rows(), piece.strip_columns()];
        let band = rows * warps;
        let first_buffer = self.warp * (staging.stride / warps) + staging.start;

        for (index, at) in coordinates(&[shape[0] / band, shape[1] / columns]).enumerate() {
            let first = [at[0] * band, at[1] * columns];
            let buffer = first_buffer + index % buffers * staging.stride;
            let vectors = self.pack_piece(tile, piece, first);
            // The last tile's pieces are long gone, so waiting for all of them costs nothing.
            if index == 0 || index >= buffers {
                self.engines().await_bulk_reads(if index == 0 { 0 } else { buffers - 1 });
                self.engines().sync_warp();
            }
            self.stage_piece(tile, piece, buffer, vectors);
            self.engines().publish_shared();
            self.engines().sync_warp();
            b.when(self.engines().elect() & self.may_store, || {
                self.engines().bulk_store(
                    map,
                    &corner.moved(self.warp * rows + first[0], first[1]),
                    buffer,
                );
            });
        }
    }

    /// The words of each of this thread's runs in the piece that begins at `first`, with the run's
    /// offset in the piece, column by column.
    fn pack_piece(
        &mut self,
        tile: Value,
        piece: &SharedLayout,
        first: [usize; 2],
    ) -> Vec<([usize; 2], Vec<Ssa<'c>>)> {
        let (layout, dtype) = (self.layout(tile), self.kernel.ty(tile).dtype);
        let (own, run) = (layout.resized(piece.shape()), layout.run(1));
        let mut starts: Vec<_> =
            own.offsets().map(|at| [at[0], at[1]]).filter(|at| at[1].is_multiple_of(run)).collect();
        starts.sort_by_key(|&[row, column]| [column, row]);
        let pack = |[row, column]: [usize; 2]| {
            let registers =
                (0..run).map(|i| layout.register_at(&[first[0] + row, first[1] + column + i]));
            let elements: Vec<_> = registers.map(|register| self.element(tile, register)).collect();
            ([row, column], self.pack(dtype, &elements))
        };
        starts.into_iter().map(pack).collect()
    }

    fn stage_piece(
        &self,
        tile: Value,
        piece: &SharedLayout,
        buffer: Ssa<'c>,
        runs: Vec<([usize; 2], Vec<Ssa<'c>>)>,
    ) {
        let (layout, dtype) = (self.layout(tile), self.kernel.ty(tile).dtype);
        if dtype.bits() == 16 {
            for fragment in
                runs.chunk_by(|(x, _), (y, _)| x[1] / FRAGMENT_SIDE == y[1] / FRAGMENT_SIDE)
            {
                let words: Vec<_> = fragment.iter().map(|(_, words)| words[0]).collect();
                let mut address_of =
                    |from: [Ssa<'c>; 2]| Addresses::new(piece, buffer, &from).at(&fragment[0].0);
                self.engines().store_fragment(self.lane, &words, &mut address_of);
            }
            return;
        }
        let mut addresses =
            Addresses::new(piece, buffer, &self.origin(&layout.resized(piece.shape())));
        for (offset, words) in runs {
            self.store_shared(addresses.at(&offset), &words, layout.run(1) * dtype.bytes());
        }
    }
}
