//! Inputs for attention that behave as a transformer's do, after aiter's benchmark: normalized
//! tokens under uneven gains, queries that resemble their own keys, and outliers among the values.

use zellige::prelude::*;

const ROWS: usize = 32;

/// What Q and K have in common, and where the outliers of V are.
const COMMON_SEED: u64 = 100;
const CHANNEL_SEED: u64 = 101;
const TOKEN_SEED: u64 = 102;

/// `q` of `shape`, `[batch, queries, heads, size]`, with `k` and `v` of so many keys and heads.
pub fn inputs(
    device: &Device,
    shape: [usize; 4],
    [keys, key_heads]: [usize; 2],
) -> zellige::Result<[Tensor<bf16, 4>; 3]> {
    let draw = |shape, seed: u64, is_value: bool| -> zellige::Result<_> {
        let mut x = device.zeros(shape)?;
        draw_tokens(&mut x, Val::new(seed), Val::new(is_value))?;
        Ok(x)
    };
    let key_shape = [shape[0], keys, key_heads, shape[3]];
    Ok([draw(shape, 0, false)?, draw(key_shape, 2, false)?, draw(key_shape, 4, true)?])
}

#[kernel]
fn draw_tokens(x: &mut Tensor<bf16, 4>, seed: Val<u64>, is_value: Val<bool>) {
    let size = x.size(3);
    for [entry, head, token] in grid([x.dim(0), x.dim(2), x.dim(1)], [1, 1, ROWS]) {
        let at = (entry * (1 << 16) + head, token, 0);
        let normal = |seed| Random::tile(seed, at, [1, ROWS, size]).normal().reshape([ROWS, size]);
        let drawn = normal(seed);
        let unit = drawn * ((drawn * drawn).sum_over(1) / size as f32 + 1e-6).rsqrt();
        let spread = Random::tile(seed + 1u64, (head, 0), [1, size]).normal();
        let tokens = if is_value {
            let channels = select(one_in(16, iota([1, size], 1), CHANNEL_SEED), 4f32, 1f32);
            let rows = select(one_in(128, token + iota([ROWS, 1], 0), TOKEN_SEED), 2.5f32, 1f32);
            unit * (0.45 * spread).exp().clamp(0.25, 3.5) * channels * rows
        } else {
            unit * (0.35 * spread).exp().clamp(0.35, 2.5) + 0.35 * normal(Val::new(COMMON_SEED))
        };
        x.at_mut(entry).permute_mut([1, 0, 2]).at_mut(head).store((token, 0), tokens.cast());
    }
}

/// Picks one of each `count` indices at random.
#[traced]
fn one_in(count: usize, indices: Tile<i64, 2>, seed: u64) -> Tile<bool, 2> {
    Random::at(Val::new(seed), [indices / count]).bits().cast::<i64>() % count == indices % count
}
