//! Where each element of a tile comes from: in memory, or in another tile.
//!
//! Either way its offset is a sum of one term for each axis.

use zellige_dsl::host::Array;
use zellige_dsl::ir::{Access, AccessAxis, Value};

/// The offset of an element that is out of bounds. It is past the end of any memory, and saturating
/// sums keep it.
const OUTSIDE: usize = usize::MAX;

/// The offsets of a tile of this shape in the storage of `array`. `index` evaluates a scalar.
pub(super) fn of_access(
    access: &Access,
    array: &Array,
    shape: &[usize],
    index: impl Fn(Value) -> i64,
) -> Vec<usize> {
    let terms = |axis: usize, along: &AccessAxis| {
        let (length, stride) = (array.shape[axis] as i64, array.strides[axis]);
        let (first, extent) =
            along.window.map_or((0, length), |w| (index(w.offset), index(w.extent)));
        let start = index(along.start);
        let term = |i: usize| {
            let position = start.checked_add(i.checked_mul(along.spacing)?.try_into().ok()?)?;
            let coordinate = first.checked_add(position)?.div_euclid(along.block as i64);
            let is_inside = (0..extent).contains(&position) && (0..length).contains(&coordinate);
            is_inside.then(|| (coordinate as usize).saturating_mul(stride))
        };
        let count = along.tile_axis.map_or(1, |tile_axis| shape[tile_axis]);
        (0..count).map(|i| term(i).unwrap_or(OUTSIDE)).collect()
    };
    let mut axes: Vec<_> = access.axes.iter().enumerate().collect();
    axes.sort_by_key(|(_, along)| along.tile_axis);
    sums(array.offset, axes.into_iter().map(|(axis, along)| terms(axis, along)))
}

/// The offsets of a tile of this shape, whose neighbours lie `strides` apart.
pub(super) fn strided(shape: &[usize], strides: impl Iterator<Item = usize>) -> Vec<usize> {
    let terms = |(&extent, stride)| (0..extent).map(|i| i * stride).collect();
    sums(0, shape.iter().zip(strides).map(terms))
}

/// The distance between neighbours along `axis` of a tile of this shape.
pub(super) fn stride(shape: &[usize], axis: usize) -> usize {
    shape[axis + 1..].iter().product()
}

/// `base` plus one term from each axis, for every choice of them, in row-major order.
fn sums(base: usize, axes: impl Iterator<Item = Vec<usize>>) -> Vec<usize> {
    axes.fold(vec![base], |outer, terms| {
        let mut sums = Vec::with_capacity(outer.len() * terms.len());
        for offset in outer {
            sums.extend(terms.iter().map(|&term| offset.saturating_add(term)));
        }
        sums
    })
}
