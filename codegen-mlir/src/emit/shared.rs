//! Tiles on their way through shared memory: changes of layout, and slices.

use std::collections::HashMap;

use zellige_dsl::ir::{self, Inst, Value};
use zellige_dsl::number::DType;

use super::registers::{is_inside, run_around, runs, with};
use super::words::{join_words, split_words, vector_type};
use super::{Emitter, Held};
use crate::layout::{Layout, SharedLayout};
use crate::mlir::Ssa;
use crate::passes::allocate::Area;

/// A thread's addresses in a shared tile, as moves from one place in it.
pub(super) struct Addresses<'c, 'a> {
    layout: &'a SharedLayout,
    start: Ssa<'c>,
    from: [Ssa<'c>; 2],
    bent: HashMap<[usize; 2], Ssa<'c>>,
    carries: bool,
}

impl<'c, 'a> Addresses<'c, 'a> {
    pub(super) fn new(layout: &'a SharedLayout, start: Ssa<'c>, from: &[Ssa<'c>]) -> Self {
        Self {
            layout,
            start,
            from: layout.row_and_column(start.like(0), from),
            bent: HashMap::new(),
            carries: true,
        }
    }

    /// For moves by the offsets of `layout`, from an origin of it.
    pub(super) fn within(self, layout: &Layout) -> Self {
        Self { carries: !layout.is_binary(), ..self }
    }

    pub(super) fn at(&mut self, offset: &[usize]) -> Ssa<'c> {
        let (bent, bytes) =
            self.layout.split_move(self.layout.row_and_column(0, offset), self.carries);
        let moved = || self.start + self.layout.offset([0, 1].map(|i| self.from[i] + bent[i]));
        *self.bent.entry(bent).or_insert_with(moved) + bytes
    }
}

/// Reads a thread's elements of `layout` from a shared tile.
pub(super) struct Reader<'c, 'a> {
    dtype: DType,
    layout: &'a Layout,
    origin: Vec<Ssa<'c>>,
    addresses: Addresses<'c, 'a>,
}

/// A thread's vectors of a tile that is in `layout` and in `shared`.
fn vectors(dtype: DType, layout: &Layout, shared: &SharedLayout) -> Vec<(Vec<usize>, Vec<usize>)> {
    runs(layout, shared.inner(), vector_length(dtype, layout, shared))
}

fn vector_length(dtype: DType, layout: &Layout, shared: &SharedLayout) -> usize {
    let widest = shared.longest_vector(dtype);
    if layout.shape().is_empty() { 1 } else { layout.run(shared.inner()).min(widest) }
}

/// A swizzle in which `from` writes whole vectors, and the lanes of `to` read from different banks.
fn between(ty: &ir::Type, from: &Layout, to: &Layout) -> Option<SharedLayout> {
    let inner = from.fastest_axis();
    let shared = SharedLayout::swizzled(ty, inner, *ty.shape.get(inner)?)?;
    let across = to.lanes().iter().find(|digit| digit.axis.is_some_and(|axis| axis != inner));
    Some(shared.for_rows_apart(across.map_or(1, |digit| digit.stride)))
}

impl<'c> Emitter<'c, '_> {
    pub(super) fn store_shared(&self, address: Ssa<'c>, words: &[Ssa<'c>], bytes: usize) {
        let op = self.isa.access_shared("llvm.store", &[join_words(self.b, words, bytes)], address);
        op.attribute("alignment", &format!("{bytes} : i64")).emit();
    }

    /// `count` elements from `address` on.
    pub(super) fn load_shared(&self, address: Ssa<'c>, dtype: DType, count: usize) -> Vec<Ssa<'c>> {
        self.unpack(dtype, &self.load_shared_words(address, count * dtype.bytes()), count)
    }

    pub(super) fn load_shared_words(&self, address: Ssa<'c>, bytes: usize) -> Vec<Ssa<'c>> {
        let op = self.isa.access_shared("llvm.load", &[], address);
        let op = op.attribute("alignment", &format!("{bytes} : i64"));
        split_words(self.b, op.result(vector_type(self.b, bytes)), bytes)
    }

    pub(super) fn scatter(
        &self,
        tile: &[Ssa<'c>],
        dtype: DType,
        layout: &Layout,
        shared: &SharedLayout,
        start: Ssa<'c>,
    ) {
        let origin = self.origin(layout);
        let mut addresses = Addresses::new(shared, start, &origin);
        for (offset, registers) in vectors(dtype, layout, shared) {
            let elements: Vec<_> = registers.iter().map(|&register| tile[register]).collect();
            let (address, words) = (addresses.at(&offset), self.pack(dtype, &elements));
            let store = || self.store_shared(address, &words, elements.len() * dtype.bytes());
            match is_inside(layout, &origin, &offset) {
                Some(inside) => self.b.when(inside, store),
                None => store(),
            }
        }
    }

    pub(super) fn reader<'a>(
        &self,
        dtype: DType,
        layout: &'a Layout,
        shared: &'a SharedLayout,
        start: Ssa<'c>,
    ) -> Reader<'c, 'a> {
        let origin = self.origin(layout);
        Reader {
            dtype,
            layout,
            addresses: Addresses::new(shared, start, &origin).within(layout),
            origin,
        }
    }

    /// `count` elements from `offset` on. Padding reads the tile's first instead.
    pub(super) fn read(
        &self,
        reader: &mut Reader<'c, '_>,
        offset: &[usize],
        count: usize,
    ) -> Vec<Ssa<'c>> {
        let (address, start) = (reader.addresses.at(offset), reader.addresses.start);
        let inside = is_inside(reader.layout, &reader.origin, offset);
        self.load_shared(
            inside.map_or(address, |inside| inside.select(address, start)),
            reader.dtype,
            count,
        )
    }

    /// The registers and the elements of the vector that holds `register`.
    pub(super) fn read_around(
        &self,
        reader: &mut Reader<'c, '_>,
        register: usize,
    ) -> Vec<(usize, Ssa<'c>)> {
        let (layout, shared) = (reader.layout, reader.addresses.layout);
        let length = vector_length(reader.dtype, layout, shared);
        let (offset, registers) = run_around(layout, shared.inner(), length, register);
        registers.into_iter().zip(self.read(reader, &offset, length)).collect()
    }

    pub(super) fn gather(
        &self,
        dtype: DType,
        layout: &Layout,
        shared: &SharedLayout,
        start: Ssa<'c>,
    ) -> Vec<Ssa<'c>> {
        let mut reader = self.reader(dtype, layout, shared, start);
        let mut tile = vec![start; layout.registers()];
        for (offset, registers) in vectors(dtype, layout, shared) {
            let elements = self.read(&mut reader, &offset, registers.len());
            registers
                .into_iter()
                .zip(elements)
                .for_each(|(register, element)| tile[register] = element);
        }
        tile
    }

    /// Has `write` fill the shared memory of `value`, between its old readers and its new ones.
    pub(super) fn write_shared_tile(
        &mut self,
        value: Value,
        write: impl FnOnce(&mut Self, Ssa<'c>),
    ) -> Ssa<'c> {
        let start = self.b.i32(self.span(Area::Tile(value)).start);
        self.sync_consumers();
        write(self, start);
        if self.decisions.instructions.any_is_asynchronous() {
            self.engines().publish_shared();
        }
        self.sync_consumers();
        start
    }

    /// Has `write` fill the scratch area of `inst`, likewise.
    pub(super) fn write_scratch(&self, inst: Inst, write: impl FnOnce(Ssa<'c>)) -> Ssa<'c> {
        let start = self.b.i32(self.span(Area::Scratch(inst)).start);
        self.sync_consumers();
        write(start);
        self.sync_consumers();
        start
    }

    /// The same elements, in row-major order, in another layout.
    pub(super) fn exchange(
        &self,
        inst: Inst,
        tile: &[Ssa<'c>],
        from: &Layout,
        to: &Layout,
    ) -> Vec<Ssa<'c>> {
        let dtype = self.kernel.ty(self.kernel.result(inst)).dtype;
        // Only in plain rows is the place of an element the same in every shape.
        let [written, read] = [from, to].map(|layout| {
            let ty = ir::Type::new(dtype, layout.shape());
            let swizzled = (from.shape() == to.shape()).then(|| between(&ty, from, to)).flatten();
            swizzled.unwrap_or_else(|| SharedLayout::plain(&ty, ty.shape.len().saturating_sub(1)))
        });
        let start =
            self.write_scratch(inst, |start| self.scatter(tile, dtype, from, &written, start));
        self.gather(dtype, to, &read, start)
    }

    /// A `Copy` or `Reshape` of `x`.
    pub(super) fn relocate(&mut self, inst: Inst, x: Value) {
        let (result, layouts) = (self.kernel.result(inst), &self.decisions.layouts);
        let dtype = self.kernel.ty(x).dtype;
        if let Some(shared) = layouts.shared(result) {
            let (tile, layout) = (self.tile(x), self.layout(x));
            let start = self.write_shared_tile(result, |emitter, start| {
                emitter.scatter(&tile, dtype, layout, shared, start)
            });
            self.values.insert(result, Held::Shared(start));
            return;
        }
        let tile = match layouts.shared(x) {
            Some(shared) if self.decisions.postponed.contains(&result) => {
                let reader = self.reader(dtype, self.layout(result), shared, self.shared_start(x));
                self.readers.insert(result, reader);
                return self.compute(inst);
            }
            Some(shared) => self.gather(dtype, self.layout(result), shared, self.shared_start(x)),
            None if let Some(swaps) = layouts.swaps(self.kernel, inst) => {
                let tile = self.tile(x);
                self.swap_lanes(dtype, tile, self.layout(x), &swaps)
            }
            None if layouts.exchanged_elements(self.kernel, inst).is_none() => self.tile(x),
            None => {
                let tile = self.tile(x);
                self.exchange(inst, &tile, self.layout(x), self.layout(result))
            }
        };
        self.define(result, tile);
    }

    /// Elements `start..` of `x` along `axis`, and zeros beyond its ends.
    pub(super) fn slice(&mut self, inst: Inst, x: Value, axis: usize, start: isize) {
        let (result, ty) = (self.kernel.result(inst), self.kernel.ty(x));
        let (from, to, zero) = (self.layout(x), self.layout(result), self.literal(ty.dtype, 0));
        let tile = self.tile(x);
        if to.is_slice_of(from, axis, start) {
            let element = |offset: Vec<usize>| {
                let source = offset[axis].checked_add_signed(start).filter(|&i| i < ty.shape[axis]);
                source.map_or(zero, |i| tile[from.register_at(&with(&offset, axis, i))])
            };
            return self.define(result, to.offsets().map(element));
        }

        let shared = SharedLayout::plain(ty, ty.shape.len() - 1);
        let scratch =
            self.write_scratch(inst, |start| self.scatter(&tile, ty.dtype, from, &shared, start));
        // No tile is as long as this, so farther starts change nothing.
        let start = start.clamp(-(1 << 24), 1 << 24);
        let origin = self.origin(to);
        let first = origin[axis] + self.b.i32(start as usize);
        let mut moved = origin.clone();
        moved[axis] = first;
        let mut addresses = Addresses::new(&shared, scratch, &moved);
        let element = |offset: Vec<usize>| {
            let exists = (first + offset[axis]).below(ty.shape[axis]);
            let exists = is_inside(to, &origin, &offset).map_or(exists, |inside| exists & inside);
            let address = exists.select(addresses.at(&offset), scratch);
            exists.select(self.load_shared(address, ty.dtype, 1)[0], zero)
        };
        let elements: Vec<_> = to.offsets().map(element).collect();
        self.define(result, elements);
    }
}
