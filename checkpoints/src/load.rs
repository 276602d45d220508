//! From a file's bytes to a tensor on a device.

use zellige::prelude::*;
use zellige::{DType, Scaling};

use crate::grid::Grid;
use crate::scheme::{Scheme, WHOLE};
use crate::shard::Entry;
use crate::{Error, Result, dtypes};

/// The quantized tensor that has these `codes`, and `shape` in values.
pub fn quantized<const R: usize>(
    codes: &Entry,
    scheme: &Scheme,
    scaling: Scaling,
    mut shape: [usize; R],
    device: &Device,
) -> Result<Tensor<AnyFormat, R>> {
    let (name, format) = (&codes.name, scheme.description.format);
    let scales = upload_scales(name, scheme, scaling, shape, device)?;
    let factors =
        format.has_factor.then(|| upload_factors(name, scheme, shape, device)).transpose()?;
    shape[R - 1] /= if format.is_packed() { 2 } else { 1 };
    let bytes = codes.map()?;
    let join = || {
        let codes = device.upload_bytes(format.stored(), &bytes, shape)?;
        let tensor = Tensor::from_parts_in(format, codes, scales)?;
        Ok(match factors {
            Some(factors) => tensor.with_factor(factors)?,
            None => tensor,
        })
    };
    join().map_err(Error::on_device(name))
}

/// The scales in the type, the blocks and the order that `Device::zeros_in` would give them, so that
/// the same kernels run as fast.
fn upload_scales<const R: usize>(
    name: &str,
    scheme: &Scheme,
    scaling: Scaling,
    shape: [usize; R],
    device: &Device,
) -> Result<Tensor<AnyFormat, R>> {
    let (source, target) = (Grid::new(&shape, scheme.block), Grid::new(&shape, scaling.block));
    let repeats = [0, 1].map(|axis| scheme.block[axis] / scaling.block[axis]);
    let scale_at = |[matrix, row, column]: [usize; 3]| match scheme.scales[..] {
        [shared] => shared,
        ref scales => {
            let position = [matrix, row / repeats[0], column / repeats[1]];
            scales[source.offset(scheme.description.scale_layout, position)]
        }
    };
    let (shape, Grid { rows, columns, .. }) = (scaling.scales_shape(shape), target);

    if scaling.scale != DType::F32 {
        let encode = |position| scaling.scale.encode(scale_at(position)) as u8;
        let bytes: Vec<_> = target.positions().map(encode).collect();
        return device.upload_bytes(scaling.scale, &bytes, shape).map_err(Error::on_device(name));
    }
    let padded_rows = rows.next_multiple_of(16 / size_of::<f32>());
    let strides = match scaling.block[0] {
        1 => [columns * padded_rows, 1, padded_rows],
        _ => [rows * columns, columns, 1],
    };
    let mut elements = dtypes::zeros(name, target.matrices().saturating_mul(strides[0]))?;
    for position in target.positions() {
        let offset: usize = position.iter().zip(strides).map(|(at, stride)| at * stride).sum();
        elements[offset] = scale_at(position);
    }
    let strides = std::array::from_fn(|axis| strides[axis + 3 - R]);
    let upload =
        || Ok(device.upload(&elements, [elements.len()])?.into_strided(0, shape, strides)?);
    upload().map(Tensor::erase).map_err(Error::on_device(name))
}

fn upload_factors<const R: usize>(
    name: &str,
    scheme: &Scheme,
    shape: [usize; R],
    device: &Device,
) -> Result<Tensor<f32, R>> {
    let mut factors = dtypes::zeros(name, Grid::new(&shape, [WHOLE; 2]).matrices())?;
    factors.iter_mut().zip(scheme.factors.iter().cycle()).for_each(|(to, from)| *to = *from);
    let shape = std::array::from_fn(|axis| if axis + 2 < R { shape[axis] } else { 1 });
    device.upload(&factors, shape).map_err(Error::on_device(name))
}
