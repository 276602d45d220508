//! To and from e4m3 codes under `f32` block scales.

use zellige::prelude::*;

/// The least maximum that a block is scaled for, so that a block of zeros has a usable scale.
const LEAST_MAXIMUM: f32 = 1e-12;

/// Enough elements for one grid step to keep its threads busy.
const TILE_ELEMENTS: usize = 4096;

/// Quantizes `x` into `q`, which has the same shape. The last block along each axis may be short.
///
/// In each block, `scale = max(amax, 1e-12) / 448` and `code = cast(x / scale)`, where `amax` is the
/// largest magnitude. A NaN makes the scale and all the codes of its block NaN.
#[kernel]
pub fn quantize<T: Float, const ROWS: usize, const COLUMNS: usize>(
    x: &Tensor<T, 2>,
    q: &mut Tensor<Fp8<ROWS, COLUMNS>, 2>,
) {
    require(x.dim(0) == q.dim(0) && x.dim(1) == q.dim(1), "`x` and `q` must have the same shape");
    let (block, tile) = block_and_tile(q);
    for at in grid(q.dims(), tile) {
        let values = x.load(at, tile).cast::<f32>();
        // Compared as integers, a NaN is the greatest magnitude. A float maximum would pass over it.
        let mut amax = values.bitcast::<i32>() & i32::MAX;
        for axis in unroll([1, 0]) {
            if block[axis] > 1 {
                amax = amax.max_over(axis);
            }
        }
        let amax = amax.max(LEAST_MAXIMUM.to_bits().cast_signed()).bitcast::<f32>();
        let scales = amax / e4m3::MAX.to_f32();
        q.store(at, Tile::from_parts((values / scales).cast(), scales));
    }
}

/// Multiplies each code of `q` by its scale in `f32`, and rounds the product into `x`, which has the
/// same shape.
#[kernel]
pub fn dequantize<T: Float, const ROWS: usize, const COLUMNS: usize>(
    q: &Tensor<Fp8<ROWS, COLUMNS>, 2>,
    x: &mut Tensor<T, 2>,
) {
    require(q.dim(0) == x.dim(0) && q.dim(1) == x.dim(1), "`q` and `x` must have the same shape");
    let (_, tile) = block_and_tile(q);
    for at in grid(x.dims(), tile) {
        x.store(at, q.load(at, tile).cast());
    }
}

/// The sides of the scale blocks of `q`, which in a transposed view are not those of its type, and
/// the sides of a tile: one block, repeated along each axis on which it has a single element.
fn block_and_tile<F: Format>(q: &Tensor<F, 2>) -> ([usize; 2], [usize; 2]) {
    let block = q.format().scaling.map_or([1, 1], |scaling| scaling.block);
    let tile = match block {
        [1, 1] => [TILE_ELEMENTS.isqrt(); 2],
        [1, columns] => [TILE_ELEMENTS.div_ceil(columns), columns],
        [rows, 1] => [rows, TILE_ELEMENTS.div_ceil(rows)],
        _ => block,
    };
    (block, tile)
}
