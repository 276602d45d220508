//! The floats of 8 and 4 bits against torch's, on the host and through a kernel.

use anyhow::{Context, Result};
use zellige::prelude::*;

use crate::Suite;
use crate::data::FORMATS;
use crate::matrix::{Layout, Matrix, narrow, widen};

pub fn register(suite: &mut Suite) {
    suite.plain(host_casts_match_torch);
    suite.on_each_device(kernel_casts_match_torch);
    suite.on_each_device(e4m3_bytes_mean_the_same_on_every_device);
}

#[kernel]
fn cast<T: Float, U: Float>(from: &Tensor<T, 2>, to: &mut Tensor<U, 2>) {
    for at in grid(to.dims(), [1, 1024]) {
        to.store(at, from.load(at, [1, 1024]).cast());
    }
}

fn host_casts_match_torch() -> Result<()> {
    check::<e4m3>(None)?;
    check::<e5m2>(None)?;
    check_mx_types(None)
}

fn kernel_casts_match_torch(device: &Device) -> Result<()> {
    check::<e4m3>(Some(device))?;
    check::<e5m2>(Some(device))?;
    check_mx_types(Some(device))
}

/// In the FNUZ format of older AMD GPUs, these bytes are 0.5, 224 and NaN.
fn e4m3_bytes_mean_the_same_on_every_device(device: &Device) -> Result<()> {
    let (bytes, values) = ([0x38, 0x7E, 0x80], [1.0_f32, 448.0, -0.0]);
    let codes = Matrix::from_fn([3, 128], |[i, _]| e4m3::from_bits(bytes[i]));
    let (a, mut floats) = (codes.upload(device, Layout::ROWS)?, device.zeros([3, 128])?);
    cast(&a, &mut floats)?;
    Matrix::download(&floats)?.expect_bits(&Matrix::from_fn([3, 128], |[i, _]| values[i]))?;
    let mut again = device.zeros([3, 128])?;
    cast(&floats, &mut again)?;
    Matrix::download(&again)?.expect_bits(&codes)?;

    // The matrix instructions read the bytes for themselves.
    let mut c = device.zeros::<f32, 2>([3, 3])?;
    zellige_kernels::matmul(&a, &a, &mut c)?;
    assert_eq!(c.to_vec()?, values.map(|x| values.map(|y| 128.0 * x * y)).concat());
    Ok(())
}

/// Rounds `values` to e2m1 and back, and writes the packed codes.
#[kernel]
fn through_e2m1(values: &mut Tensor<f32, 2>, bytes: &mut Tensor<u8, 2>) {
    let packed = values.load([0, 0], [1, 1024]).cast::<e2m1>().pack(1);
    bytes.store([0, 0], packed);
    values.store([0, 0], packed.unpack(1).cast());
}

fn check_mx_types(device: Option<&Device>) -> Result<()> {
    let all_scales = Matrix::from_fn([1, 1 << 8], |[_, bits]| e8m0::from_bits(bits as u8));
    expect_cast::<e8m0, f32>(device, &all_scales, "decode.e8m0")?;

    let (x, decoded) = (FORMATS.get::<f32>("encode_e2m1.x")?, FORMATS.get::<f32>("decode.e2m1")?);
    let expected = FORMATS.get::<u8>("encode_e2m1.code")?;
    let (codes, values) = match device {
        None => (x.map(|x| e2m1::from_f32(x).to_bits()), x.map(|x| e2m1::from_f32(x).to_f32())),
        Some(device) => {
            let mut values = x.upload(device, Layout::ROWS)?;
            let mut bytes = Layout::ROWS.output(device, [1, x.shape[1] / 2])?;
            through_e2m1(&mut values, &mut bytes)?;
            let bytes = Matrix::download(&bytes)?;
            let codes = Matrix::from_fn(x.shape, |[_, j]| bytes[[0, j / 2]] >> (4 * (j % 2)) & 15);
            (codes, Matrix::download(&values)?)
        }
    };
    assert_eq!(codes.elements, expected.elements);
    values.expect_bits(&expected.map(|code| decoded[[0, code.into()]]))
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
