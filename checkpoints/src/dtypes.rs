//! Element types as safetensors and as Zellige name them, and floats out of a file's bytes.

use safetensors::Dtype;
use zellige::DType;

use crate::shard::Entry;
use crate::{Fault, Result};

const SHARED: [(Dtype, DType); 15] = [
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F8_E4M3, DType::E4M3),
    (Dtype::F8_E5M2, DType::E5M2),
    (Dtype::F8_E8M0, DType::E8M0),
    (Dtype::F4, DType::E2M1),
    (Dtype::I8, DType::I8),
    (Dtype::U8, DType::U8),
    (Dtype::I16, DType::I16),
    (Dtype::U16, DType::U16),
    (Dtype::I32, DType::I32),
    (Dtype::U32, DType::U32),
    (Dtype::I64, DType::I64),
    (Dtype::U64, DType::U64),
];

pub fn ours(dtype: Dtype) -> Option<DType> {
    SHARED.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1)
}

pub fn theirs(dtype: DType) -> Option<Dtype> {
    SHARED.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0)
}

/// Whether it holds values by itself, without scales.
pub fn is_wide_float(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::BF16)
}

/// Whether it may stand for any small float.
pub fn is_untyped(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::U8 | Dtype::I8)
}

/// The elements of `entry`, which are floats of its own type, or of `untyped` if it has none.
pub fn floats(entry: &Entry, untyped: Option<DType>) -> Result<Vec<f32>> {
    let dtype = if is_untyped(entry.dtype) { untyped } else { ours(entry.dtype) };
    let decode = |dtype: Option<DType>, element: &[u8]| {
        let bits = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        dtype.map_or_else(|| f64::from_bits(bits) as f32, |dtype| dtype.decode(bits))
    };
    if entry.dtype != Dtype::F64 && dtype.is_none_or(|it| !it.is_float() || it.bits() < 8) {
        let reason = format!("is {}; it must hold floats of 8 bits or more", entry.dtype);
        return Err(Fault::Unsupported.in_tensor(&entry.name, reason));
    }
    let mut values = zeros(&entry.name, entry.elements())?;
    let bytes = entry.map()?;
    for (value, element) in values.iter_mut().zip(bytes.chunks_exact(entry.dtype.bitsize() / 8)) {
        *value = decode(dtype, element);
    }
    Ok(values)
}

/// Room on the host for the tensor `name`.
pub fn zeros<T: bytemuck::Zeroable>(name: &str, count: usize) -> Result<Vec<T>> {
    let too_large = |()| Fault::Unsupported.in_tensor(name, "does not fit in the host's memory");
    bytemuck::try_zeroed_vec(count).map_err(too_large)
}
