//! The two number types that exist only inside block-scaled formats.

/// A 4-bit float, whose magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Memory holds two to a byte.
#[expect(non_camel_case_types, reason = "a number type, like `f32` and `bf16`")]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct e2m1(u8);

impl e2m1 {
    const SIGN: u8 = 8;
    const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

    /// The largest value.
    pub const MAX: Self = Self(7);

    /// The number whose code is the low four bits of `code`.
    pub const fn from_bits(code: u8) -> Self {
        Self(code & 0xf)
    }

    /// This number's code.
    pub const fn to_bits(self) -> u8 {
        self.0 & 0xf
    }

    /// Limits `value` to ±6 and rounds to the nearest code, ties to the even one. There is no code
    /// for NaN, which gives 6 or -6.
    #[inline]
    pub fn from_f32(value: f32) -> Self {
        // The codes rise by 2, then 1, then 1/2 for each unit of magnitude.
        let x = f64::from(value.abs());
        let code = (2.0 * x).min(x + 2.0).min(x / 2.0 + 4.0).min(7.0).round_ties_even() as u8;
        Self(if value.is_sign_negative() { Self::SIGN | code } else { code })
    }

    /// This number, exactly.
    #[inline]
    pub const fn to_f32(self) -> f32 {
        let magnitude = Self::MAGNITUDES[(self.0 % Self::SIGN) as usize];
        if self.0 & Self::SIGN == 0 { magnitude } else { -magnitude }
    }
}

/// A power of two from 2^-127 to 2^127, or NaN: the scale of the MX formats. It has no zero.
#[expect(non_camel_case_types, reason = "a number type, like `f32` and `bf16`")]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct e8m0(u8);

impl e8m0 {
    /// The number `2^(code - 127)`, or NaN for 255.
    pub const fn from_bits(code: u8) -> Self {
        Self(code)
    }

    /// This number's code.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// The exponent field of `value`: its magnitude rounded down, and NaN for an infinity.
    #[inline]
    pub const fn from_f32(value: f32) -> Self {
        Self((value.to_bits() >> 23) as u8)
    }

    /// This number, exactly.
    #[inline]
    pub const fn to_f32(self) -> f32 {
        match self.0 {
            0 => f32::MIN_POSITIVE / 2.0,
            u8::MAX => f32::NAN,
            code => f32::from_bits((code as u32) << 23),
        }
    }
}
