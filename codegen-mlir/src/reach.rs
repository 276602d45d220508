//! Whether the tiles of a launch are *near*: each within 32-bit offsets of its first element.
//!
//! AMD's buffer instructions take such offsets from a 64-bit base, and silently drop what lies past
//! their range. Every tile gets a base of its own, so the size of a tensor does not matter. But its
//! strides do, and only a launch knows them.

use cranelift_entity::EntityRef;
use zellige_dsl::host::Arguments;
use zellige_dsl::ir::{Buffer, Inst, Kernel};

use crate::analysis::moved_tile;

/// The bytes that a near tile may span.
pub(crate) const NEAR_BYTES: usize = 1 << 30;

/// The elements that a kernel's tiles span along each axis of their buffers.
#[derive(Debug)]
pub struct Reach(Vec<(Buffer, Vec<usize>)>);

impl Reach {
    /// The reach of each access of `kernel`.
    pub fn of(kernel: &Kernel) -> Self {
        let reach = |inst: Inst| {
            let access = kernel[inst].op.access()?;
            let shape = &kernel.ty(moved_tile(kernel, inst)?).shape;
            let extents = access.axes.iter().map(|axis| match axis.tile_axis {
                Some(tile_axis) => shape[tile_axis],
                // The compiler may find that a gather's indices count along a side of the tile.
                None => kernel.ty(axis.start).shape.iter().copied().max().unwrap_or(1),
            });
            Some((access.buffer, extents.collect()))
        };
        let mut accesses: Vec<_> = kernel.walk(kernel.body).into_iter().filter_map(reach).collect();
        accesses.sort();
        accesses.dedup();
        Self(accesses)
    }

    /// Whether some tile of these `arguments` is not near.
    pub fn has_far_tiles(&self, arguments: &Arguments<'_>) -> bool {
        self.0.iter().any(|(buffer, extents)| {
            // The journal is no argument, and is small.
            arguments.arrays.get(buffer.index()).is_some_and(|argument| {
                let axes = extents.iter().zip(&argument.array.strides).filter(|(n, _)| **n > 1);
                let spans = axes.map(|(extent, &stride)| extent.saturating_mul(stride));
                spans.fold(1, usize::saturating_add) > NEAR_BYTES / argument.array.dtype.bytes()
            })
        })
    }
}
