//! The first half of a SwiGLU layer: two products in one loop, which share each tile of the input.

#[path = "../common/mod.rs"]
mod common;
pub mod kernel;

use zellige::prelude::*;

/// Checks the kernel against plain loops.
pub fn check(device: &Device) -> anyhow::Result<()> {
    let [m, n, k] = [200, 264, 232];
    let x = common::random::<bf16, 2>(device, [m, k], 1.0, 1)?;
    let w1 = common::random::<bf16, 2>(device, [n, k], 0.1, 2)?;
    let w2 = common::random(device, [n, k], 0.1, 3)?;
    let mut c = common::poisoned(device, [m, n])?;
    kernel::gated_pair(&x, &w1, &w2, &mut c, Tiling { m: 128, n: 128, k: 64 })?;

    let x = common::values(&x)?;
    let gate = common::product(&x, &common::values(&w1)?, k);
    let up = common::product(&x, &common::values(&w2)?, k);
    let silu = |x: f64| x / (1.0 + (-x).exp());
    let expected: Vec<_> = gate.into_iter().zip(up).map(|(gate, up)| silu(gate) * up).collect();
    common::compare(&c, &expected, 5e-3).map(drop)
}

fn main() -> anyhow::Result<()> {
    common::run(check)
}
