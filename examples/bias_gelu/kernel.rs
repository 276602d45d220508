//! The kernel, in a file of its own so that the benchmark can time it.

use zellige::prelude::*;
use zellige_kernels::gemm;

/// `c = gelu(a · bᵀ + bias)` for `a` `[M, K]`, `b` `[N, K]` and `bias` `[N]`.
#[kernel]
pub fn linear_gelu<A: Format, B: Format>(
    a: &Tensor<A, 2>,
    b: &Tensor<B, 2>,
    bias: &Tensor<f32, 1>,
    c: &mut Tensor<bf16, 2>,
    t: Tiling,
) {
    require(bias.dim(0) == b.dim(0), "`b` [N, K] and `bias` [N] must agree on N");
    gemm(a, b, c, t, |sum, [_, col]| gelu(sum + bias.load([col], [t.n]).reshape([1, t.n])));
}

/// The tanh form of GELU. With no control flow or comparison, it needs no `#[traced]`.
fn gelu(x: Tile<f32, 2>) -> Tile<f32, 2> {
    let slope = std::f32::consts::FRAC_2_PI.sqrt();
    let (half, inner) = (0.5 * x, x * (slope + slope * 0.044715 * (x * x)));
    half + half * inner.tanh_approx()
}
