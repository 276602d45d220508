//! What offsets may hold, and how little one group sees of the others.

use anyhow::Result;
use zellige::prelude::*;
use zellige_kernels::{GroupedMatmul, Precision, grouped_matmul, grouped_matmul_along_k};

use super::case::{Case, Form};
use super::{BF16, BLOCKWISE, MXFP8, ROWWISE};
use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.on_each_device(wild_offsets_follow_the_rule);
    suite.on_each_device(hundreds_of_groups_each_get_their_own);
    suite.on_each_device(empty_groups_give_zeros_or_keep_their_gradients);
    suite.on_each_device(unused_rows_of_nan_become_zero);
    suite.on_each_device(nan_stays_in_its_group);
    suite.on_each_device(nothing_to_multiply_gives_zeros);
    suite.on_each_device(experts_may_start_beyond_2_to_the_31);
    suite.on_each_device(one_graph_serves_any_routing);
}

fn wild_offsets_follow_the_rule(device: &Device) -> Result<()> {
    let wild = [vec![-7, 130, 20, 135], vec![i64::MIN, 33, i64::MAX, 70], vec![0, -1, 0, 0]];
    for (form, offsets) in Form::ALL.into_iter().flat_map(|it| wild.clone().map(|x| (it, x))) {
        for formats in [BF16, MXFP8] {
            let case = Case::of(form, formats);
            let mut offsets = offsets.clone();
            offsets.resize(case.offsets.len(), 1);
            Case { offsets, ..case }.run(device)?;
        }
    }
    Ok(())
}

/// More groups than are scanned at once, with an end that holds back the next hundred.
fn hundreds_of_groups_each_get_their_own(device: &Device) -> Result<()> {
    const GROUPS: usize = 600;
    let ends: Vec<i32> =
        (0..GROUPS as i32).map(|g| if g == 200 { 450 } else { g * 3 / 2 }).collect();
    let owner = |row: usize| ends.iter().position(|&end| row < end as usize);
    let numbers: Vec<_> = (1..=GROUPS).map(|g| g as f32).collect();
    let (ones, offsets) =
        (device.upload(&[1.0f32; 1000], [1000, 1])?, device.upload(&ends, [GROUPS])?);

    let mut c = device.upload(&[f32::NAN; 1000], [1000, 1])?;
    grouped_matmul(&ones, &device.upload(&numbers, [GROUPS, 1, 1])?, &offsets, &mut c)?;
    let expected: Vec<_> = (0..1000).map(|row| owner(row).map_or(0.0, |g| numbers[g])).collect();
    assert_eq!(c.to_vec()?, expected);

    let mut sizes = device.upload(&[f32::NAN; GROUPS], [GROUPS, 1, 1])?;
    grouped_matmul_along_k(&ones.t(), &ones.t(), &offsets, &mut sizes)?;
    let size = |g| expected.iter().filter(|&&number| number == g).count() as f32;
    assert_eq!(sizes.to_vec()?, numbers.into_iter().map(size).collect::<Vec<_>>());
    Ok(())
}

/// Groups of 64, 0, 32 and 0 tokens.
fn empty_groups_give_zeros_or_keep_their_gradients(device: &Device) -> Result<()> {
    for (formats, accumulates) in [(BF16, false), (BF16, true), (MXFP8, false), (MXFP8, true)] {
        let (sizes, offsets) = ([132, 136, 96], vec![64, 64, 96, 96]);
        Case { sizes, offsets, accumulates, ..Case::of(Form::AlongK, formats) }.run(device)?;
    }
    Ok(())
}

fn unused_rows_of_nan_become_zero(device: &Device) -> Result<()> {
    [BF16, BLOCKWISE, MXFP8].into_iter().try_for_each(|formats| {
        let (sizes, offsets) = ([256, 136, 192], vec![50, 120, 121, 200]);
        Case { sizes, offsets, ..Case::of(Form::Ragged, formats) }.run(device)
    })
}

fn nan_stays_in_its_group(device: &Device) -> Result<()> {
    for form in [Form::Ragged, Form::AlongK] {
        for formats in [BF16, ROWWISE, MXFP8] {
            // No exact loop repairs what folding may have let through.
            let case = Case::of(form, formats);
            let product = case.product.clone().precision(Precision::Fast);
            Case { spoils: Some(2), product, ..case }.run(device)?;
        }
    }
    Ok(())
}

fn nothing_to_multiply_gives_zeros(device: &Device) -> Result<()> {
    for [groups, m, k] in [[0, 3, 4], [2, 3, 0], [2, 0, 4]] {
        let (a, b) = (device.zeros::<f32, 2>([m, k])?, device.zeros::<f32, 3>([groups, 3, k])?);
        let ends = device.upload(&[1, 2][..groups], [groups])?;
        let (mut c, mut stack) =
            (device.zeros::<f32, 2>([m, 3])?, device.zeros::<f32, 3>([groups, m, m])?);
        c.fill_bytes(0xFF)?;
        stack.fill_bytes(0xFF)?;
        grouped_matmul(&a, &b, &ends, &mut c)?;
        grouped_matmul_along_k(&a, &a, &ends, &mut stack)?;
        assert_eq!([c.to_vec()?, stack.to_vec()?].concat(), vec![0.0; m * 3 + groups * m * m]);
    }
    Ok(())
}

/// 64 experts of 14336 by 4096, with every token on the last. The CPU device and the simulator take
/// only a corner of each, and so touch few of the pages between them.
fn experts_may_start_beyond_2_to_the_31(device: &Device) -> Result<()> {
    const EXPERT: [usize; 2] = [14336, 4096];
    let ([n, k], tokens) =
        (if crate::simulated::is_real_gpu(device) { EXPERT } else { [16, 64] }, 130);
    let strides = [EXPERT[0] * EXPERT[1], EXPERT[1], 1];
    let mut b = device.zeros::<e4m3, 1>([64 * strides[0]])?.into_strided(0, [64, n, k], strides)?;
    b.at_mut(63).fill_bytes(e4m3::from_f32(2.0).to_raw() as u8)?;
    let a = device.upload(&vec![e4m3::from_f32(1.0); tokens * k], [tokens, k])?;
    let ends: Vec<_> = (0..64).map(|expert| if expert == 63 { tokens as i32 } else { 0 }).collect();
    let mut c = device.zeros::<f32, 2>([tokens, n])?;
    grouped_matmul(&a, &b, &device.upload(&ends, [64])?, &mut c)?;
    assert_eq!(c.to_vec()?.into_iter().find(|&sum| sum != 2.0 * k as f32), None);
    Ok(())
}

fn one_graph_serves_any_routing(device: &Device) -> Result<()> {
    #[kernel]
    fn route(first: Val<i32>, second: Val<i32>, ends: &mut Tensor<i32, 1>) {
        ends.set([0], first);
        ends.set([1], second);
    }

    const SIDE: usize = 160;
    let ones = device.upload(&[1.0f32; SIDE * SIDE], [SIDE; 2])?;
    let weights = [[1.0f32; SIDE * SIDE], [2.0; SIDE * SIDE]];
    let (mut a, mut b) =
        (device.zeros::<Mxfp8, 2>([SIDE; 2])?, device.zeros::<Mxfp8, 3>([2, SIDE, SIDE])?);
    zellige_kernels::quantize(&ones, &mut a)?;
    zellige_kernels::quantize(&device.upload(weights.as_flattened(), b.shape())?, &mut b)?;
    let (mut y, mut dw) = (device.zeros::<f32, 2>(a.shape())?, device.zeros::<f32, 3>(b.shape())?);
    let (mut ends, product) = (device.zeros([2])?, GroupedMatmul::new().expected_rows(SIDE));
    let graph = device.capture(|| {
        product.run(&a, &b, &ends, &mut y)?;
        product.run_along_k(&a, &a, &ends, &mut dw)
    })?;
    for [first, second] in [[32, 160], [96, 128]] {
        route(Val::new(first as i32), Val::new(second as i32), &mut ends)?;
        graph.replay()?;
        let sum = |row| [SIDE, 2 * SIDE, 0][usize::from(row >= first) + usize::from(row >= second)];
        let rows: Vec<_> = (0..SIDE).map(|row| [sum(row) as f32; SIDE]).collect();
        assert!(y.to_vec()? == rows.as_flattened(), "the rows cut at {first} and {second}");
        let sizes = [first, second - first].map(|size| vec![size as f32; SIDE * SIDE]);
        assert!(dw.to_vec()? == sizes.concat(), "K cut at {first} and {second}");
    }
    Ok(())
}
