//! The two 8-bit floats of the OCP specification.

/// The bit fields of a float that is narrower than `f32`, sign aside.
struct Minifloat {
    mantissa_bits: u32,
    bias: i32,
    /// The code of the largest finite value.
    max_code: u8,
    has_infinity: bool,
}

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

const fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

impl Minifloat {
    #[inline]
    const fn decode(&self, code: u8) -> f32 {
        let magnitude = code & !SIGN;
        let value = if magnitude <= self.max_code {
            let field = (magnitude >> self.mantissa_bits) as i32;
            let binades = if field == 0 { 0 } else { field - 1 };
            let significand = magnitude as i32 - (binades << self.mantissa_bits);
            significand as f32 * power_of_two(binades + 1 - self.bias - self.mantissa_bits as i32)
        } else if self.has_infinity && magnitude == self.max_code + 1 {
            f32::INFINITY
        } else {
            f32::NAN
        };
        if code & SIGN == 0 { value } else { -value }
    }

    #[inline]
    fn encode(&self, value: f32) -> u8 {
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        if value.is_nan() {
            return sign | NAN;
        }
        let magnitude = value.abs().min(self.decode(self.max_code));
        let exponent = ((magnitude.to_bits() >> 23) as i32 - 127).max(1 - self.bias);
        let significand = magnitude * power_of_two(self.mantissa_bits as i32 - exponent);
        // Codes are ordered like their values, so rounding up carries into the exponent.
        let binades = exponent + self.bias - 1;
        sign | ((binades << self.mantissa_bits) + significand.round_ties_even() as i32) as u8
    }
}

macro_rules! fp8 {
    ($(#[$doc:meta])* $name:ident = $fields:expr) => {
        $(#[$doc])*
        #[expect(non_camel_case_types, reason = "a number type, like `f32` and `bf16`")]
        #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            const FIELDS: Minifloat = $fields;

            /// The largest finite value.
            pub const MAX: Self = Self(Self::FIELDS.max_code);

            /// The number with this code.
            pub const fn from_bits(code: u8) -> Self {
                Self(code)
            }

            /// This number's code.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Limits `value` to ±[`Self::MAX`], infinities too, and rounds to the nearest code,
            /// ties to the even one. NaN stays NaN.
            #[inline]
            pub fn from_f32(value: f32) -> Self {
                Self(Self::FIELDS.encode(value))
            }

            /// This number, exactly.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                Self::FIELDS.decode(self.0)
            }
        }
    };
}

fp8! {
    /// An 8-bit float with 3 mantissa bits, no infinity and a maximum of 448 (torch's `e4m3fn`).
    e4m3 = Minifloat { mantissa_bits: 3, bias: 7, max_code: 0x7e, has_infinity: false }
}

fp8! {
    /// An 8-bit float with 2 mantissa bits and a maximum of 57344.
    e5m2 = Minifloat { mantissa_bits: 2, bias: 15, max_code: 0x7b, has_infinity: true }
}
