//! The matrix product `c = a · bᵀ`, in any pair of formats.

use zellige::prelude::*;

/// `c = epilogue(a · bᵀ)` for `a` `[M, K]` and `b` `[N, K]`, as part of a kernel.
///
/// `epilogue` gets each tile of the product in `f32`, and the row and column where it starts.
#[traced]
pub fn gemm<A: Format, B: Format, C: Float>(
    a: &Tensor<A, 2>,
    b: &Tensor<B, 2>,
    c: &mut Tensor<C, 2>,
    t: Tiling,
    epilogue: impl Fn(Tile<f32, 2>, [Index; 2]) -> Tile<f32, 2>,
) {
    require(a.dim(1) == b.dim(1), "`a` [M, K] and `b` [N, K] must agree on K");
    require(a.dim(0) == c.dim(0), "`a` [M, K] and `c` [M, N] must agree on M");
    require(b.dim(0) == c.dim(1), "`b` [N, K] and `c` [M, N] must agree on N");
    for [row, col] in grid(c.dims(), [t.m, t.n]) {
        let mut sum = Tile::zeros([t.m, t.n]);
        for k in (0..a.dim(1)).step_by(t.k) {
            sum += dot(a.load([row, k], [t.m, t.k]), b.load([col, k], [t.n, t.k]).t());
        }
        c.store([row, col], epilogue(sum, [row, col]).cast());
    }
}

/// [`matmul`] with the tiling and the compiler's hints pinned.
#[kernel]
pub fn matmul_with<A: Format, B: Format, C: Float>(
    a: &Tensor<A, 2>,
    b: &Tensor<B, 2>,
    c: &mut Tensor<C, 2>,
    t: Tiling,
    hints: Hints,
) {
    hint(hints);
    gemm(a, b, c, t, |sum, _| sum);
}

/// `c = a · bᵀ` for `a` `[M, K]` and `b` `[N, K]`, summed in `f32` and rounded once.
///
/// Any sizes and strides serve. A GPU is fastest when K is contiguous in `a` and `b`, and their rows
/// start on multiples of 16 bytes.
pub fn matmul<A: Format, B: Format, C: Float>(
    a: &Tensor<A, 2>,
    b: &Tensor<B, 2>,
    c: &mut Tensor<C, 2>,
) -> zellige::Result<()> {
    matmul_with(a, b, c, tiling_for(a, b), Hints::default())
}

/// The tiling that [`matmul`] uses. It depends on the shapes and formats alone.
pub fn tiling_for<A: Format, B: Format>(a: &Tensor<A, 2>, b: &Tensor<B, 2>) -> Tiling {
    // A scale for each column takes the registers that the widest tile needs for its sums.
    let scales_each_column = b.format().scaling.is_some_and(|scaling| scaling.block[0] < 32);
    let widest = if scales_each_column { 128 } else { 256 };
    choose_tiling(
        [a.size(0), b.size(0)],
        a.format().code.bytes().max(b.format().code.bytes()),
        widest,
    )
}

/// The largest tile that gives every multiprocessor work, and is over half full along each side.
fn choose_tiling([rows, columns]: [usize; 2], code_bytes: usize, widest: usize) -> Tiling {
    /// As on an H100 SXM.
    const MULTIPROCESSORS: usize = 132;
    /// One row of swizzled shared memory.
    const DEPTH_BYTES: usize = 128;
    const LARGE: [[usize; 2]; 3] = [[128, 256], [128, 128], [64, 128]];
    const SMALLEST: [usize; 2] = [64, 64];

    // Products of `f32` codes run without tensor cores, and hold their operands in registers.
    let has_tensor_cores = code_bytes < size_of::<f32>();
    let suits = |&[m, n]: &[usize; 2]| {
        let tiles = rows.div_ceil(m).saturating_mul(columns.div_ceil(n));
        has_tensor_cores
            && n <= widest
            && tiles >= MULTIPROCESSORS
            && rows > m / 2
            && columns > n / 2
    };
    let [m, n] = LARGE.into_iter().find(suits).unwrap_or(SMALLEST);
    Tiling { m, n, k: DEPTH_BYTES / code_bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_shrink_with_the_product() {
        let sides = |shape, code_bytes| {
            let Tiling { m, n, k } = choose_tiling(shape, code_bytes, 256);
            [m, n, k]
        };
        assert_eq!(sides([4096, 4096], 1), [128, 256, 128]);
        assert_eq!(sides([4096, 4096], 2), [128, 256, 64]);
        assert_eq!(sides([4096, 4096], 4), [64, 64, 32]);
        assert_eq!(sides([1536, 1536], 1), [128, 128, 128]);
        assert_eq!(sides([1024, 1280], 1), [64, 128, 128]);
        assert_eq!(sides([1, 65536], 1), [64, 64, 128]);
        assert_eq!(sides([0, 0], 1), [64, 64, 128]);
        assert_eq!(choose_tiling([4096, 4096], 1, 128).n, 128);
    }
}
