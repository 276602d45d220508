//! The 8-bit floats against torch's, on the host and through a kernel.

use anyhow::{Context, Result};
use zellige::prelude::*;

use crate::Suite;
use crate::data::FORMATS;
use crate::matrix::{Layout, Matrix, narrow, widen};

pub fn register(suite: &mut Suite) {
    suite.plain(host_casts_match_torch);
    suite.on_each_device(kernel_casts_match_torch);
}

#[kernel]
fn cast<T: Float, U: Float>(from: &Tensor<T, 2>, to: &mut Tensor<U, 2>) {
    for at in grid(to.dims(), [1, 1024]) {
        to.store(at, from.load(at, [1, 1024]).cast());
    }
}

fn host_casts_match_torch() -> Result<()> {
    check::<e4m3>(None)?;
    check::<e5m2>(None)
}

fn kernel_casts_match_torch(device: &Device) -> Result<()> {
    check::<e4m3>(Some(device))?;
    check::<e5m2>(Some(device))
}

fn check<T: Float>(device: Option<&Device>) -> Result<()> {
    let name = T::DTYPE;
    let all_codes = Matrix::from_fn([1, 1 << 8], |[_, bits]| T::from_raw(bits as u64));
    let all_bf16 = Matrix::from_fn([1, 1 << 16], |[_, bits]| bf16::from_bits(bits as u16));
    let hard_f32 = FORMATS.get::<f32>(&format!("encode_{name}.x"))?;
    expect_cast::<T, f32>(device, &all_codes, &format!("decode.{name}"))?;
    expect_cast::<f32, T>(device, &hard_f32, &format!("encode_{name}.code"))?;
    expect_cast::<bf16, T>(device, &all_bf16, &format!("all_bf16.{name}"))
}

fn expect_cast<T: Float, U: Float>(
    device: Option<&Device>,
    from: &Matrix<T>,
    expected: &str,
) -> Result<()> {
    let found = match device {
        None => from.map(|value| narrow::<U>(widen(value))),
        Some(device) => {
            let mut to = Layout::ROWS.output(device, from.shape)?;
            cast(&from.upload(device, Layout::ROWS)?, &mut to)?;
            Matrix::download(&to)?
        }
    };
    found.expect_bits(&FORMATS.get(expected)?).with_context(|| expected.to_owned())
}
