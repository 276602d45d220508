//! The library's attention, with scores of our own: a soft cap, and ALiBi's bias.
//!
//! A closure changes each tile of scores while it is in registers. The library does the rest, in
//! any variant and with any option.

mod common;

use anyhow::{Result, ensure};
use zellige::prelude::*;
use zellige_kernels::{Attention, AttentionTask, AttentionVariant, attend};

/// Bends the scores so that they stay within `±cap`, as Gemma 2 does.
#[kernel]
pub fn soft_capped(task: &mut AttentionTask, cap: Val<f32>) {
    let inverse = cap.recip();
    attend(task, |scores, _| (scores * inverse).tanh_approx() * cap);
}

/// Lowers each score in proportion to the distance of its key, more steeply in the earlier heads.
#[kernel]
pub fn alibi(task: &mut AttentionTask, heads: Val<f32>) {
    attend(task, |scores, place| {
        let slopes = ((place.heads() + 1).cast::<f32>() * (-8.0 / heads)).exp2();
        scores - slopes * place.distances().abs()
    });
}

/// What [`soft_capped`] makes of one score.
pub fn capped_score(score: f64, cap: f32) -> f64 {
    (score / f64::from(cap)).tanh() * f64::from(cap)
}

/// What [`alibi`] makes of one score.
pub fn biased_score(score: f64, [head, heads]: [usize; 2], distance: usize) -> f64 {
    score - (-8.0 * (head + 1) as f64 / heads as f64).exp2() * distance as f64
}

/// Checks both kernels against plain loops.
pub fn check(device: &Device) -> Result<()> {
    let (shape @ [_, tokens, heads, size], cap) = ([1, 160, 2, 64], 2.0);
    let [q, k, v] = common::transformer::inputs(device, shape, [tokens, heads])?;
    let (causal, mut out) = (Attention::new().causal(true), common::poisoned(device, shape)?);
    let inputs = [common::values(&q)?, common::values(&k)?, common::values(&v)?];

    causal.clone().kernel(&|task| soft_capped(task, cap.into())).run(&q, &k, &v, &mut out, None)?;
    let expected = reference(&inputs, [heads, size], |score, _, _| capped_score(score, cap));
    common::compare(&out, &expected, 2e-2)?;

    // Keys and values that were quantized beforehand serve as well.
    let kv = Attention::new().variant(AttentionVariant::Int8Fp8).prepare(&k, &v)?;
    let launch = |task: &mut AttentionTask| alibi(task, Val::new(heads as f32));
    causal.kernel(&launch).run_prepared(&q, &kv, &mut out, None)?;
    let biased = |score, head, distance| biased_score(score, [head, heads], distance);
    let error =
        common::distance(&common::values(&out)?, &reference(&inputs, [heads, size], biased));
    ensure!(error <= 0.04, "the relative error with ALiBi is {error}");
    Ok(())
}

/// Causal attention on `change(score, head, distance)`, for a batch of 1.
fn reference(
    [q, k, v]: &[Vec<f64>; 3],
    [heads, size]: [usize; 2],
    change: impl Fn(f64, usize, usize) -> f64,
) -> Vec<f64> {
    let attend_row = |(row, query): (usize, &[f64])| {
        let (token, head) = (row / heads, row % heads);
        let [keys, values] = [k, v].map(|x| x.chunks(size).skip(head).step_by(heads));
        let score = |(index, key): (usize, &[f64])| {
            let product = common::product(query, key, size)[0];
            change(product / (size as f64).sqrt(), head, token - index)
        };
        let scores: Vec<_> = keys.take(token + 1).enumerate().map(score).collect();
        common::softmax_mean(&scores, values, size).0
    };
    q.chunks(size).enumerate().flat_map(attend_row).collect()
}

fn main() -> Result<()> {
    common::run(check)
}
