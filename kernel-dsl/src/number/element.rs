//! Element types as Rust types.

use std::fmt::Debug;

use super::{DType, bf16, e4m3, e5m2, f16};

/// A Rust type that a tile can hold.
pub trait Element: Copy + Debug + PartialEq + Send + Sync + 'static {
    /// This type as a run-time value.
    const DTYPE: DType;

    /// The bit pattern, zero-extended.
    fn to_raw(self) -> u64;

    /// The element with this bit pattern.
    fn from_raw(bits: u64) -> Self;
}

/// An element that can be stored in a tensor: any but `bool`.
pub trait Number: Element + bytemuck::Pod {}

/// A signed or unsigned integer.
pub trait Integer: Number {}

/// A floating-point number of any width.
pub trait Float: Number {}

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    fn to_raw(self) -> u64 {
        self.into()
    }

    fn from_raw(bits: u64) -> Self {
        bits != 0
    }
}

macro_rules! numbers {
    ($class:ident: $($number:ty = $dtype:ident in $raw:ty),*) => {$(
        impl Element for $number {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_raw(self) -> u64 {
                bytemuck::cast::<Self, $raw>(self).into()
            }

            #[inline]
            fn from_raw(bits: u64) -> Self {
                bytemuck::cast(bits as $raw)
            }
        }

        impl Number for $number {}
        impl $class for $number {}
    )*};
}

numbers!(Integer: i8 = I8 in u8, i16 = I16 in u16, i32 = I32 in u32, i64 = I64 in u64);
numbers!(Integer: u8 = U8 in u8, u16 = U16 in u16, u32 = U32 in u32, u64 = U64 in u64);
numbers!(Float: e4m3 = E4M3 in u8, e5m2 = E5M2 in u8);
numbers!(Float: f16 = F16 in u16, bf16 = BF16 in u16, f32 = F32 in u32);
