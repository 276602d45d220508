//! The floats that are narrower than `f32`. The 8-bit ones are OCP's, not gfx942's FNUZ types.

/// A binary float with a sign and subnormals. Its methods have no branches, so that they vectorise.
#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The code of the largest finite value.
    largest: u32,
    /// What a larger value becomes: infinity, or else NaN, or else `largest`.
    overflow: u32,
    nan: u32,
}

pub const F16: Format = Format::new(5, 10, [0x7bff, 0x7c00, 0x7e00]);
pub const BF16: Format = Format::new(8, 7, [0x7f7f, 0x7f80, 0x7fc0]);
pub const E5M2: Format = Format::new(5, 2, [0x7b, 0x7c, 0x7e]);
pub const E4M3: Format = Format::new(4, 3, [0x7e, 0x7f, 0x7f]);
pub const E2M1: Format = Format::new(2, 1, [0x7, 0x7, 0x7]);

impl Format {
    const fn new(
        exponent_bits: u32,
        mantissa_bits: u32,
        [largest, overflow, nan]: [u32; 3],
    ) -> Self {
        Self { exponent_bits, mantissa_bits, largest, overflow, nan }
    }

    /// The format that opcodes call `name`.
    pub fn named(name: &str) -> Option<Self> {
        let formats = [("f16", F16), ("bf16", BF16), ("bf8", E5M2), ("fp8", E4M3), ("fp4", E2M1)];
        formats.into_iter().find(|format| format.0 == name).map(|format| format.1)
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.mantissa_bits
    }

    /// How far the exponent's bias lies below that of `f32`.
    #[inline(always)]
    fn rebias(self) -> u32 {
        128 - (1 << (self.exponent_bits - 1))
    }

    /// The value of the code in the low bits. The other bits are ignored.
    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        let sign = code >> (self.bits() - 1) << 31;
        let code = code & ((1 << (self.bits() - 1)) - 1);
        let normal = (code << (23 - self.mantissa_bits)) + (self.rebias() << 23);
        let least_normal = (self.rebias() + 1) << 23;
        let subnormal = f32::from_bits(normal + (1 << 23)) - f32::from_bits(least_normal);
        let finite = if normal < least_normal { subnormal.to_bits() } else { normal };
        let is_infinite = (code == self.overflow) & (code != self.nan);
        let special = if is_infinite { f32::INFINITY } else { f32::NAN }.to_bits();
        f32::from_bits(sign | if code > self.largest { special } else { finite })
    }

    /// The nearest code, or the even one at a tie.
    #[inline(always)]
    pub fn encode(self, value: f32) -> u32 {
        let (bits, dropped) = (value.abs().to_bits(), 23 - self.mantissa_bits);
        let nudged = bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
        let normal = nudged.wrapping_sub(self.rebias() << 23) >> dropped;
        // The last bit of this float is worth the least subnormal, so adding to it rounds.
        let magic = (self.rebias() + 1 + dropped) << 23;
        let subnormal = (value.abs() + f32::from_bits(magic)).to_bits().wrapping_sub(magic);
        let code = if bits < (self.rebias() + 1) << 23 { subnormal } else { normal };
        let code = if value.is_nan() { self.nan } else { code.min(self.overflow) };
        code | value.to_bits() >> 31 << (self.bits() - 1)
    }
}

/// 2 to the power of `exponent`, which must be that of a normal `f64`.
#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The value of an E8M0 scale.
#[inline(always)]
pub fn scale(code: u8) -> f64 {
    if code == 0xff { f64::NAN } else { power_of_two(i32::from(code) - 127) }
}
