//! The vector ALU's conversions.
//!
//! A conversion to a narrow float rounds to nearest even. Only fp4 saturates: the bit of MODE that
//! makes the others do so is not simulated, and setting it is an error.

use super::float::in_half_precision;
use crate::floats::{self, BF16, F16, Format};
use crate::formula::{Formula, Kind, Value, hot, op};
use crate::value::LANES;

/// The formula of `opcode`, which comes without its `v_`.
pub fn formula(opcode: &str) -> Option<Formula<LANES>> {
    if opcode == "pack_b32_f16" {
        let formula = op(|a: u16, b: u16| u32::from(a) | u32::from(b) << 16);
        return Some(Formula { operands: vec![Kind::F16; 2], ..formula });
    }
    let name = opcode.strip_prefix("cvt_")?;
    name.strip_prefix("scalef32_").map_or_else(|| plain(name), scaled)
}

/// Each name is that of the result, then that of the source.
fn plain(name: &str) -> Option<Formula<LANES>> {
    let named = |format: &str| Format::named(format);
    Some(match name.split('_').collect::<Vec<_>>()[..] {
        ["f64", "i32"] => op(|a: i32| f64::from(a)),
        ["f64", "u32"] => op(|a: u32| f64::from(a)),
        ["i32", "f64"] => op(|a: f64| a as i32),
        ["u32", "f64"] => op(|a: f64| a as u32),
        ["f64", "f32"] => op(|a: f32| f64::from(a)),
        ["f32", "f64"] => op(|a: f64| a as f32),
        ["f32", "i32"] => op(|a: i32| a as f32),
        ["f32", "u32"] => op(|a: u32| a as f32),
        ["i32", "f32"] => op(|a: f32| a as i32),
        ["u32", "f32"] => op(|a: f32| a as u32),
        ["flr", "i32", "f32"] => op(|a: f32| a.floor() as i32),
        ["f16", "i16"] => in_half_precision(op(|a: i16| f32::from(a))),
        ["f16", "u16"] => in_half_precision(op(|a: u16| f32::from(a))),
        ["i16", "f16"] => in_half_precision(op(|a: f32| a as i16)),
        ["u16", "f16"] => in_half_precision(op(|a: f32| a as u16)),
        ["f32", source] if source.starts_with("ubyte") => {
            let shift = 8 * source["ubyte".len()..].parse::<u32>().ok()?;
            op(move |a: u32| f32::from((a >> shift) as u8))
        }
        ["pk", "i16", "i32"] => {
            op(|a: i32, b: i32| pack(16, [a, b].map(|it| it.clamp(-0x8000, 0x7fff) as u16 as u32)))
        }
        ["pk", "u16", "u32"] => op(|a: u32, b: u32| pack(16, [a, b].map(|it| it.min(0xffff)))),

        ["f16", "f32"] => Formula { results: vec![Kind::F16], ..hot(|a: f32| F16.encode(a)) },
        ["f32", "f16"] => Formula { operands: vec![Kind::F16], ..hot(|a: u32| F16.decode(a)) },
        ["f32", "bf16"] => op(|a: u32| f32::from_bits(a << 16)),
        ["f32", source @ ("fp8" | "bf8")] => {
            let source = named(source)?;
            hot(move |a: u32| source.decode(a))
        }
        ["pk", "f32", source] => {
            let source = named(source)?;
            hot(move |a: u32| pair([source.decode(a), source.decode(a >> 8)]))
        }
        ["pk", result, "f32"] => {
            let result = named(result)?;
            let formula = hot(move |a: f32, b: f32| encode(result, [a, b]));
            Formula { results: vec![pair_of(result)], ..formula }
        }
        _ => return None,
    })
}

/// These multiply by the scale as they widen, and divide by it as they narrow.
fn scaled(name: &str) -> Option<Formula<LANES>> {
    Some(match name.split('_').collect::<Vec<_>>()[..] {
        ["f32", source] => {
            let source = Format::named(source)?;
            op(move |a: u8, scale: f32| widen(source, a.into(), scale)[0])
        }
        ["pk", "f32", source] => {
            let source = Format::named(source)?;
            let formula = hot(move |a: u32, scale: f32| pair(widen(source, a, scale)));
            Formula { operands: vec![pair_of(source), Kind::F32], ..formula }
        }
        ["pk", result, "f32"] => {
            let result = Format::named(result)?;
            let formula = hot(move |a: f32, b: f32, scale: f32| narrow(result, [a, b], scale));
            Formula { results: vec![pair_of(result)], ..formula }
        }
        ["pk", result, source] => {
            let (result, source) = (Format::named(result)?, Format::named(source)?);
            let formula = match result {
                F16 | BF16 => hot(move |a: u32, by: f32| encode(result, widen(source, a, by))),
                _ => op(move |a: u32, scale: f32| narrow(result, widen(source, a, 1.0), scale)),
            };
            let operands = vec![pair_of(source), Kind::F32];
            Formula { operands, results: vec![pair_of(result)], ..formula }
        }
        _ => return None,
    })
}

/// The operand that holds two codes.
fn pair_of(format: Format) -> Kind {
    match format.bits() {
        4 => Kind::B8,
        8 => Kind::B16,
        _ => Kind::B32,
    }
}

#[inline(always)]
fn pair([low, high]: [f32; 2]) -> u64 {
    low.raw() | high.raw() << 32
}

#[inline(always)]
fn pack(bits: u32, [low, high]: [u32; 2]) -> u32 {
    low | high << bits
}

#[inline(always)]
fn encode(format: Format, [low, high]: [f32; 2]) -> u32 {
    pack(format.bits(), [format.encode(low), format.encode(high)])
}

/// Only the exponent of a scale counts.
#[inline(always)]
fn factor(scale: f32) -> f64 {
    floats::scale((scale.to_bits() >> 23) as u8)
}

#[inline(always)]
fn widen(format: Format, codes: u32, scale: f32) -> [f32; 2] {
    let (low, high) = (format.decode(codes), format.decode(codes >> format.bits()));
    [(f64::from(low) * factor(scale)) as f32, (f64::from(high) * factor(scale)) as f32]
}

#[inline(always)]
fn narrow(format: Format, [low, high]: [f32; 2], scale: f32) -> u32 {
    let inverse = factor(scale).recip();
    encode(format, [(f64::from(low) * inverse) as f32, (f64::from(high) * inverse) as f32])
}
