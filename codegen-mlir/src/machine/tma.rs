//! Hopper's tensor memory accelerator (TMA), which copies boxes that a descriptor describes.

use zellige_dsl::ir::{Access, AccessAxis, BufferClass, Kernel, Type};
use zellige_dsl::number::DType;

use super::hopper::fragments;
use super::nvidia::{GROUP_WARPS, MAX_REGISTERS, WARP_ROWS, equal_share_of_registers};
use super::{CopyEngine, Reason};
use crate::layout::{Layout, SharedLayout};
use crate::{TensorMap, TensorMapAxis};

pub struct Tma;

const MAX_MAP_AXES: usize = 5;

impl CopyEngine for Tma {
    fn name(&self) -> &'static str {
        "TMA"
    }

    /// One warp would do, but only whole warpgroups can give their registers away.
    fn producer_warps(&self) -> usize {
        GROUP_WARPS
    }

    fn most_registers(&self, warps: usize) -> usize {
        /// The least that `setmaxnreg` takes.
        const FEWEST: usize = 24;
        let all = equal_share_of_registers(warps + GROUP_WARPS) * (warps + GROUP_WARPS);
        ((all - FEWEST * GROUP_WARPS) / warps / 8 * 8).min(MAX_REGISTERS)
    }

    fn tensor_map(
        &self,
        kernel: &Kernel,
        access: &Access,
        shared: &SharedLayout,
        box_rows: usize,
    ) -> Result<TensorMap, Reason> {
        const ALIGNMENT: usize = BufferClass::ALIGNMENT;
        let class = kernel[access.buffer].class;
        let needs =
            |holds: bool, what: &str| if holds { Ok(()) } else { Err(format!("TMA needs {what}")) };
        needs(class.moderate, "extents from 1 to 2^30 and strides under 2^34 bytes")?;
        let unit = class.unit_axis.filter(|&a| access.axes[a].tile_axis == Some(shared.inner()));
        let unit =
            unit.ok_or(format!("TMA needs axis {} of the tile contiguous", shared.inner()))?;
        needs(class.aligned, "the address and the strides in multiples of 16 bytes")?;
        let inner = &access.axes[unit];
        needs(inner.window.is_none(), "the contiguous axis uncut")?;
        let starts_aligned =
            kernel.facts(inner.start).is_multiple_of(ALIGNMENT / class.dtype.bytes());
        needs(starts_aligned, "the tile to start on a known multiple of 16 bytes")?;
        needs(shared.row_bytes().is_multiple_of(ALIGNMENT), "rows in multiples of 16 bytes")?;
        needs(shared.strip_columns() <= self.max_box_side(), "rows of at most 256 elements")?;

        let mut axes = vec![(TensorMapAxis::Whole(unit), shared.strip_columns() as u32)];
        for (index, axis) in access.axes.iter().enumerate().rev().filter(|(a, _)| *a != unit) {
            let extent = axis.tile_axis.map_or(1, |tile_axis| shared.shape()[tile_axis]);
            if extent == 1 {
                // One position is in bounds or not as a whole, whatever its window and block.
                axes.push((TensorMapAxis::Whole(index), 1));
                continue;
            }
            needs(extent == shared.rows(), "a tile with at most two long axes")?;
            needs(axis.is_dense(), "one element for each position")?;
            if axis.window.is_none() {
                axes.push((TensorMapAxis::Whole(index), box_rows as u32));
                continue;
            }
            needs(
                kernel.facts(axis.start).is_non_negative(),
                "a start in a cut that cannot be negative",
            )?;
            axes.push((TensorMapAxis::Ragged(index), box_rows as u32));
            axes.extend([(TensorMapAxis::Forward(index), 1), (TensorMapAxis::Backward(index), 1)]);
        }
        if axes.len() > MAX_MAP_AXES {
            // No axis is empty, so one that is fixed at 0 neither moves nor bounds the tile.
            let is_idle = |axis: AccessAxis| {
                axis.tile_axis.is_none()
                    && axis.window.is_none()
                    && kernel.constant(axis.start) == Some(0)
            };
            axes.retain(
                |&(it, _)| !matches!(it, TensorMapAxis::Whole(a) if is_idle(access.axes[a])),
            );
        }
        needs(axes.len() <= MAX_MAP_AXES, "at most 5 axes, of which a cut takes 3")?;
        let swizzle_bytes = shared.swizzle_bytes().unwrap_or(0) as u32;
        Ok(TensorMap { buffer: access.buffer, axes, swizzle_bytes })
    }

    fn max_box_side(&self) -> usize {
        256
    }

    fn store_piece(&self, layout: &Layout, dtype: DType, warps: usize) -> Option<SharedLayout> {
        let &[rows, columns] = layout.shape() else { return None };
        let band = SharedLayout::swizzled(&Type::new(dtype, [WARP_ROWS, columns]), 1, columns)?;
        let strip = band.strip_columns();
        let piece = SharedLayout::swizzled(&Type::new(dtype, [WARP_ROWS, strip]), 1, strip)?;
        let is_whole = rows.is_multiple_of(warps * WARP_ROWS) && strip.is_multiple_of(8);
        (is_whole && *layout == fragments([rows, columns], strip, 2, warps).layout).then_some(piece)
    }
}
