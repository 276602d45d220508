//! What each variant loses, on a real model's operands and on long sequences.

use anyhow::{Result, ensure};
use zellige::prelude::*;
use zellige_kernels::Attention;
use zellige_kernels::AttentionVariant::{Bf16, Fp8, Int8Fp8, Mxfp4Fp8};

use super::case::Case;
use super::{CAUSAL, watched};
use crate::Suite;
use crate::data::GPT2_ATTENTION;
use crate::examples::common::{self, transformer};
use crate::simulated::is_real_gpu;

pub fn register(suite: &mut Suite) {
    suite.on_each_device(each_variant_holds_up_on_gpt2);
    suite.on_each_device(cosines_match_those_that_aiter_publishes);
}

fn cosine(x: &[f64], y: &[f64]) -> f64 {
    let product = |x, y| common::product(x, y, y.len())[0];
    product(x, y) / (product(x, x) * product(y, y)).sqrt()
}

/// Its keys have large means and outliers, and its scores are far larger than normal inputs give.
fn each_variant_holds_up_on_gpt2(device: &Device) -> Result<()> {
    let case = Case { queries: 206, keys: 206, heads: [12, 12], ..CAUSAL };
    let get = |name| anyhow::Ok(GPT2_ATTENTION.get::<bf16>(name)?.elements);
    let inputs = [get("q")?, get("k")?, get("v")?];
    let expected = case.expected(&inputs, |score, _| score);
    for (variant, limit) in [(Bf16, 0.003), (Int8Fp8, 0.04), (Fp8, 0.08), (Mxfp4Fp8, 0.3)] {
        let found = case.run(&watched(device), Attention::new().variant(variant), &inputs)?;
        let error = common::distance(&found.out, &expected.out);
        let lse_error = common::distance(&found.lse, &expected.lse);
        println!(
            "GPT-2 in {variant:?} on {device}: relative error {error:.4}, of lse {lse_error:.4}"
        );
        ensure!(error <= limit && lse_error <= limit / 2.0, "{variant:?}: {error}, {lse_error}");
    }
    Ok(())
}

/// A GPU takes aiter's shape. The CPU device, the simulator and an older target's code take less.
fn cosines_match_those_that_aiter_publishes(device: &Device) -> Result<()> {
    let is_full = is_real_gpu(device) && *device == Device::auto()?;
    let [heads, queries, keys] = if is_full { [5, 75600, 75600] } else { [2, 128, 768] };
    let device = &watched(device);
    let [q, k, v] = transformer::inputs(device, [1, queries, heads, 128], [keys, heads])?;
    // On fewer keys, a query's own would stand out more than it does in that shape.
    let skipped = if is_full { 0 } else { queries };
    let (k, v) = (k.slice(1, skipped..), v.slice(1, skipped..));
    let attend = |variant| {
        let mut out = common::poisoned(device, q.shape())?;
        Attention::new().variant(variant).run(&q, &k, &v, &mut out, None)?;
        // A sample, as this code is not optimised. Its stride shares no factor with a tile's side.
        let stride = if is_full { 11 } else { 1 };
        anyhow::Ok(out.to_vec()?.iter().step_by(stride).map(|x| x.to_f64()).collect::<Vec<_>>())
    };
    let exact = attend(Bf16)?;
    let published = [(Int8Fp8, 0.9985), (Fp8, 0.9967), (Mxfp4Fp8, 0.969)];
    let found = published.iter().map(|&(variant, _)| Ok(cosine(&attend(variant)?, &exact)));
    let found = found.collect::<Result<Vec<_>>>()?;
    println!("cosines of {queries} queries by {keys} keys on {device}: {found:.5?}");
    let are_matched = found.iter().zip(published).all(|(&found, (_, least))| found >= least);
    ensure!(are_matched, "the cosines are {found:?}, and should reach {published:?}");
    Ok(())
}
