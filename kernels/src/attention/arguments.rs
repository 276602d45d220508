//! Refusing a call before its first launch, in the caller's names and not in those of workspaces.

use std::ops::RangeInclusive;

use zellige::prelude::*;
use zellige::{Result, TensorError};

use super::sequences::LONGEST;

/// Within these, no product of scales leaves the range of `f32`.
pub(super) const SCALES: RangeInclusive<f32> = 1e-6..=1e6;

/// The channels of a tile that holds a head of this `size`.
pub(super) fn depth(size: usize) -> usize {
    size.next_power_of_two().max(64)
}

fn expect(holds: bool, argument: &'static str, shape: &[usize], rule: &'static str) -> Result<()> {
    let shape = shape.to_vec();
    if holds { Ok(()) } else { Err(TensorError::Misshapen { argument, shape, rule }.into()) }
}

fn expect_moderate(argument: &'static str, shape: [usize; 4]) -> Result<()> {
    let is_moderate = shape.iter().all(|&extent| extent <= LONGEST);
    expect(is_moderate, argument, &shape, "attention takes axes of at most 2^29")
}

fn expect_shape(argument: &'static str, found: &[usize], expected: &[usize]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(TensorError::WrongShape { argument, expected: expected.into(), found: found.into() }.into())
}

pub(super) fn check_kv(
    [k, v]: [&Tensor<bf16, 4>; 2],
    key_ends: Option<&Tensor<AnyFormat, 1>>,
    is_quantized: bool,
) -> Result<()> {
    let device = k.device()?;
    if v.device()? != device || key_ends.is_some_and(|ends| ends.device().ok() != Some(device)) {
        prepare_attention(k, v, key_ends.map(Tensor::view))?;
    }
    let shape @ [entries, _, heads, size] = k.shape();
    expect_shape("v", &v.shape(), &shape)?;
    expect_moderate("k", shape)?;
    expect(heads > 0, "k", &shape, "attention needs at least one head, on axis 2")?;
    expect((1..=256).contains(&size), "k", &shape, "a head's size must be from 1 to 256")?;
    let rule = "a quantized variant takes head sizes up to 128; use bf16";
    expect(size <= 128 || !is_quantized, "k", &shape, rule)?;
    let rule = "packed sequences lie along axis 1, so axis 0 must have extent 1";
    expect(entries == 1 || key_ends.is_none(), "k", &shape, rule)
}

/// The queries' side of a call.
pub(super) struct Call<'a> {
    pub q: &'a Tensor<bf16, 4>,
    pub out: &'a Tensor<bf16, 4>,
    pub lse: Option<&'a Tensor<f32, 3>>,
    pub query_ends: Option<&'a Tensor<AnyFormat, 1>>,
    pub scale: f32,
}

impl Call<'_> {
    /// `k` is any tensor that holds the keys. They had this `shape`, in so many `packed` sequences.
    pub fn check(
        self,
        k: &Tensor<AnyFormat, 4>,
        shape: [usize; 4],
        packed: Option<usize>,
    ) -> Result<()> {
        let Self { q, out, lse, query_ends, scale } = self;
        let device = q.device()?;
        let others = [Some(k.device()), Some(out.device()), lse.map(OnDevice::device)];
        let mut others = others.into_iter().chain([query_ends.map(OnDevice::device)]).flatten();
        if !others.all(|other| other.is_ok_and(|it| it == device)) || !SCALES.contains(&scale) {
            let (lse, query_ends) = (lse.map(Tensor::view), query_ends.map(Tensor::view));
            attention(q, k, out, lse, query_ends, scale.into())?;
        }

        let (found @ [entries, queries, heads, _], [_, _, key_heads, _]) = (q.shape(), shape);
        expect_shape("q", &found, &[shape[0], queries, heads, shape[3]])?;
        expect_moderate("q", found)?;
        let rule = "its heads, on axis 2, must be a multiple of those of `k`";
        expect(heads.is_multiple_of(key_heads), "q", &found, rule)?;
        expect_shape("out", &out.shape(), &found)?;
        lse.map_or(Ok(()), |lse| expect_shape("lse", &lse.shape(), &[entries, heads, queries]))?;
        match (query_ends, packed) {
            (Some(ends), Some(sequences)) => {
                expect_shape("query_ends", &ends.shape(), &[sequences])
            }
            (None, None) => Ok(()),
            _ => expect(false, "k", &shape, "queries and prepared keys must be packed alike"),
        }
    }
}

/// Launched only for its error.
#[kernel]
#[allow(unused_variables, reason = "a launch names the argument that is on another device")]
fn prepare_attention(
    k: &Tensor<bf16, 4>,
    v: &Tensor<bf16, 4>,
    key_ends: Option<View<'_, AnyFormat, 1>>,
) {
}

/// Launched only for its error.
#[kernel]
#[allow(unused_variables, reason = "a launch names the argument that is on another device")]
fn attention(
    q: &Tensor<bf16, 4>,
    k: &Tensor<AnyFormat, 4>,
    out: &Tensor<bf16, 4>,
    lse: Option<View<'_, f32, 3>>,
    query_ends: Option<View<'_, AnyFormat, 1>>,
    scale: Val<f32>,
) {
    let (least, most) = SCALES.into_inner();
    require(scale >= least && scale <= most, format!("`scale` must be from {least:e} to {most:e}"));
}
