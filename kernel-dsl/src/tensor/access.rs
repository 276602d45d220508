//! What only a kernel can do with a tensor: read its run-time extents, load and store.

use super::Tensor;
use crate::lang::{Coordinates, Index, Part, Tile, Val};
use crate::number::{Format, Number};
use crate::trace::Handle;

impl<F: Format, const R: usize> Tensor<F, R> {
    /// The extent of `axis`, at run time.
    #[track_caller]
    pub fn dim(&self, axis: usize) -> Index {
        let extent = self
            .raw
            .record(|trace, tensor| tensor.dim(trace, axis).map(|extent| trace.handle(extent)));
        Val::from_handle(extent.unwrap_or(Handle::Dead))
    }

    /// The [`dim`](Self::dim) of every axis.
    #[track_caller]
    pub fn dims(&self) -> [Index; R] {
        let mut dims = [Index::new(0); R];
        for (axis, extent) in dims.iter_mut().enumerate() {
            *extent = self.dim(axis);
        }
        dims
    }

    /// The tile of this `shape` whose first element is at `start`. What lies beyond an edge, on
    /// either side, reads as zero. A scaled tile comes with its scales, wherever it starts.
    #[track_caller]
    pub fn load(&self, start: impl Coordinates<R>, shape: [usize; R]) -> Tile<F, R> {
        self.read(start.into_indices(), shape, 0)
    }

    /// Writes `tile` with its first element at `start`, dropping what lies beyond an edge.
    ///
    /// A scaled tile replaces the scales of its blocks, so it must start on a block and span whole
    /// blocks.
    #[track_caller]
    pub fn store(&mut self, start: impl Coordinates<R>, tile: Tile<F, R>) {
        self.write(start.into_indices(), tile.codes.handle, tile.scales.map(|part| part.handle));
    }

    #[track_caller]
    fn read<const N: usize>(&self, start: [Index; R], shape: [usize; N], fill: u64) -> Tile<F, N> {
        let tile = self.raw.record(|trace, tensor| {
            let start = trace.values(&start.map(Index::handle))?;
            let (codes, scales) = tensor.load(trace, &start, &shape, fill)?;
            Ok(Tile::new(Part::of(trace, codes), scales.map(|scales| Part::of(trace, scales))))
        });
        tile.unwrap_or(Tile::new(Part { handle: Handle::Dead, shape }, None))
    }

    #[track_caller]
    fn write(&mut self, start: [Index; R], codes: Handle, scales: Option<Handle>) {
        self.raw.record(|trace, tensor| {
            let start = trace.values(&start.map(Index::handle))?;
            let codes = trace.value(codes)?;
            let scales = scales.map(|scales| trace.value(scales)).transpose()?;
            tensor.store(trace, &start, codes, scales)
        });
    }
}

impl<T: Number, const R: usize> Tensor<T, R> {
    /// [`Self::load`], with `fill` beyond the edges.
    #[track_caller]
    pub fn load_or(&self, start: impl Coordinates<R>, shape: [usize; R], fill: T) -> Tile<T, R> {
        self.read(start.into_indices(), shape, fill.to_raw())
    }

    /// One element, or zero if `at` is out of bounds.
    #[track_caller]
    pub fn get(&self, at: impl Coordinates<R>) -> Val<T> {
        Val::from_handle(self.read(at.into_indices(), [], 0).codes.handle)
    }

    /// Writes one element, unless `at` is out of bounds.
    #[track_caller]
    pub fn set(&mut self, at: impl Coordinates<R>, value: Val<T>) {
        self.write(at.into_indices(), value.handle(), None);
    }
}
