//! The kernel, in a file of its own so that the benchmark can time it.

use zellige::prelude::*;

/// `c = silu(x · w1ᵀ) * (x · w2ᵀ)` for `x` `[M, K]` and weights `[N, K]`.
#[kernel]
pub fn gated_pair<X: Format, W: Format>(
    x: &Tensor<X, 2>,
    w1: &Tensor<W, 2>,
    w2: &Tensor<W, 2>,
    c: &mut Tensor<bf16, 2>,
    t: Tiling,
) {
    require(x.dim(0) == c.dim(0), "`x` [M, K] and `c` [M, N] must agree on M");
    for w in [w1, w2] {
        require(w.dim(0) == c.dim(1) && w.dim(1) == x.dim(1), "the weights must be [N, K]");
    }
    for [row, col] in grid(c.dims(), [t.m, t.n]) {
        let (mut gate, mut up) = (Tile::zeros([t.m, t.n]), Tile::zeros([t.m, t.n]));
        for k in (0..x.dim(1)).step_by(t.k) {
            let x = x.load([row, k], [t.m, t.k]);
            gate += dot(x, w1.load([col, k], [t.n, t.k]).t());
            up += dot(x, w2.load([col, k], [t.n, t.k]).t());
        }
        c.store([row, col], (gate * gate.sigmoid() * up).cast());
    }
}
