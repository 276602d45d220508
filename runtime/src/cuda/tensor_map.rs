//! Descriptors for the tensor memory accelerator, encoded once for each array.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::ptr;

use cudarc::driver::sys::CUtensorMap;
use cudarc::driver::sys::CUtensorMapDataType::*;
use cudarc::driver::sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
use cudarc::driver::sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
use cudarc::driver::sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
use cudarc::driver::sys::CUtensorMapSwizzle::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use zellige_codegen::TensorMap;
use zellige_dsl::host::Array;

use super::calls::{check, check_with_log, status};
use crate::Result;

/// A descriptor, with all that it depends on.
struct Encoded {
    map: TensorMap,
    /// The array's address, and the size of its elements.
    place: (u64, usize),
    shape: Vec<usize>,
    strides: Vec<usize>,
    descriptor: CUtensorMap,
}

thread_local! {
    /// This thread's descriptors, by hash.
    static RECENT: RefCell<FxHashMap<u64, Encoded>> = RefCell::default();
}

/// A thread starts afresh at this many descriptors, which is more than a large model has matrices.
const MOST_KEPT: usize = 4096;

/// The descriptor of `array` that `map` asks for. The caller has bound the array's context.
pub(super) fn get(map: &TensorMap, array: &Array) -> Result<CUtensorMap> {
    let place = (array.address(), array.dtype.bytes());
    let key = (map, place, &array.shape[..], &array.strides[..]);
    // The map stays where its module is, so its address stands for it, and hashes far sooner.
    let hash = FxBuildHasher.hash_one((ptr::from_ref(map), place.0, &array.shape[..]));
    let recall = |recent: &RefCell<FxHashMap<u64, Encoded>>| {
        let mut recent = recent.borrow_mut();
        if let Some(known) = recent.get(&hash)
            && (&known.map, known.place, &known.shape[..], &known.strides[..]) == key
        {
            return Ok(known.descriptor);
        }
        if recent.len() >= MOST_KEPT {
            recent.clear();
        }
        let descriptor = encode(map, array)?;
        let (shape, strides) = (array.shape.to_vec(), array.strides.to_vec());
        recent.insert(hash, Encoded { map: map.clone(), place, shape, strides, descriptor });
        Ok(descriptor)
    };
    // A thread that is ending may have dropped its descriptors already.
    RECENT.try_with(recall).unwrap_or_else(|_| encode(map, array))
}

fn encode(map: &TensorMap, array: &Array) -> Result<CUtensorMap> {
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
