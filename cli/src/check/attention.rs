//! Attention in each variant, against the CPU device.

use anyhow::{Result, ensure};
use zellige::prelude::*;
use zellige_kernels::{Attention, AttentionVariant};

use super::{Case, normal};

/// The ends of packed queries and keys: a sequence of one, an empty one, and tokens in none.
const ENDS: [[i32; 4]; 2] = [[1, 1, 140, 290], [70, 70, 200, 400]];

#[derive(Clone, Copy)]
struct Form {
    name: &'static str,
    /// The batch, the queries, the keys and the head's size.
    sizes: [usize; 4],
    window: [usize; 2],
    is_packed: bool,
}

const OPEN: usize = usize::MAX;

const FORMS: [Form; 4] = [
    Form { name: "full", sizes: [2, 130, 200, 128], window: [OPEN; 2], is_packed: false },
    Form { name: "causal", sizes: [1, 300, 270, 64], window: [OPEN, 0], is_packed: false },
    Form { name: "packed window", sizes: [1, 300, 420, 64], window: [90, 5], is_packed: true },
    Form { name: "few queries", sizes: [1, 2, 1000, 128], window: [OPEN, 0], is_packed: false },
];

pub fn cases() -> Vec<Case> {
    let wide = Form { sizes: [1, 200, 333, 256], ..FORMS[0] };
    let all = AttentionVariant::ALL.iter().flat_map(|&variant| FORMS.map(|form| (variant, form)));
    let case = |(variant, form): (AttentionVariant, Form)| {
        let [batch, queries, keys, size] = form.sizes;
        let name = format!("attention {}, {}", variant.name(), form.name);
        let name = format!("{name}, {batch}x{queries}x{keys}x{size}");
        Case::new(name, move |device| check(variant, form, device))
    };
    all.chain([(AttentionVariant::Bf16, wide)]).map(case).collect()
}

fn check(variant: AttentionVariant, form: Form, device: &Device) -> Result<String> {
    let (out, lse) = attend(variant, form, device)?;
    let (expected_out, expected_lse) = attend(variant, form, &Device::cpu())?;
    // Tiles of other sizes round the weights differently, and a last bit may tip a code of Q or K.
    let (limit, lse_limit) =
        if variant == AttentionVariant::Bf16 { (6e-3, 1e-3) } else { (5e-2, 0.2) };
    for (index, (found, expected)) in lse.into_iter().zip(expected_lse).enumerate() {
        ensure!(
            found == expected || (found - expected).abs() <= lse_limit,
            "element {index} of lse is {found}, and {expected} on the CPU device"
        );
    }
    let pairs = out.iter().zip(&expected_out);
    let distance: f64 = pairs.map(|(x, y)| (x.to_f64() - y.to_f64()).powi(2)).sum();
    let error = (distance / expected_out.iter().map(|x| x.to_f64().powi(2)).sum::<f64>()).sqrt();
    ensure!(error <= limit, "out is {error:.1e} from that of the CPU device, relatively");
    Ok(format!("differs by {error:.1e}, relatively"))
}

fn attend(variant: AttentionVariant, form: Form, device: &Device) -> Result<(Vec<bf16>, Vec<f32>)> {
    let Form { sizes: [batch, queries, keys, size], window: [before, after], .. } = form;
    let q = normal(device, [batch, queries, 2, size], 10, |_| 1.0)?;
    let k = normal(device, [batch, keys, 1, size], 11, |channel| 0.5 + channel as f32 / 128.0)?;
    let v = normal(device, k.shape(), 12, |channel| 1.0 + channel as f32 / 64.0)?;
    let (mut out, mut lse) = (device.zeros(q.shape())?, device.zeros([batch, 2, queries])?);
    out.fill_bytes(0xFF)?;
    lse.fill_bytes(0xFF)?;
    let ends = [device.upload(&ENDS[0], [4])?, device.upload(&ENDS[1], [4])?];
    let call = Attention::new().variant(variant).window(before, after);
    let call = if form.is_packed { call.packed(&ends[0], &ends[1]) } else { call };
    call.run(&q, &k, &v, &mut out, Some(&mut lse))?;
    Ok((out.to_vec()?, lse.to_vec()?))
}
