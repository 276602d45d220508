//! Encoding descriptors for the tensor memory accelerator.

use std::ptr;

use cudarc::driver::sys::CUtensorMap;
use cudarc::driver::sys::CUtensorMapDataType::*;
use cudarc::driver::sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
use cudarc::driver::sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
use cudarc::driver::sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
use cudarc::driver::sys::CUtensorMapSwizzle::*;
use zellige_codegen::TensorMap;
use zellige_dsl::host::Array;

use super::driver::{check, check_with_log, status};
use crate::Result;

/// The descriptor of `array` that `map` asks for. The caller has bound the array's context.
pub(super) fn encode(map: &TensorMap, array: &Array) -> Result<CUtensorMap> {
    const NAME: &str = "cuTensorMapEncodeTiled";
    // The copies only move bits, so one type of each width serves.
    let data_type = match array.dtype.bytes() {
        1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    let swizzle = match map.swizzle_bytes {
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let geometry = map.geometry(&array.shape, &array.strides, array.dtype.bytes());
    let box_extents: Vec<u32> = map.axes.iter().map(|&(_, extent)| extent).collect();
    let element_strides = vec![1; box_extents.len()];
    // With one axis there is no stride, but the driver still wants memory behind the pointer.
    let strides = if geometry.strides.is_empty() { &[0] } else { &geometry.strides[..] };
    let mut encoded = CUtensorMap { opaque: [0; 16] };
    // SAFETY: `CUtensorMap` has the alignment that the driver demands. The strides have one entry
    // fewer than the rank, and the other lists as many. The device address is not dereferenced.
    let status = unsafe {
        status!(cuTensorMapEncodeTiled(
            &mut encoded,
            data_type,
            box_extents.len() as u32,
            ptr::without_provenance_mut(array.address() as usize),
            geometry.extents.as_ptr(),
            strides.as_ptr(),
            box_extents.as_ptr(),
            element_strides.as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))?
    };
    check(NAME, status).or_else(|_| {
        let asked = format!("for {map:?} at {:#x} with {geometry:?}", array.address());
        check_with_log(NAME, status, &asked)
    })?;
    Ok(encoded)
}
