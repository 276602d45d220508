//! The vector ALU's arithmetic on `f32` and `f16`, and a little on `f64`.

use std::f32::consts::TAU;
use std::num::FpCategory;

use super::compare;
use crate::floats::{BF16, F16, Format, power_of_two};
use crate::formula::{Formula, INPUTS, Inputs, Kind, Outputs, hot, op};
use crate::value::{LANES, Lanes};

const QUIET: u32 = 1 << 22;

/// The formula of `opcode`, which comes without its `v_`.
pub fn formula(opcode: &str) -> Option<Formula<LANES>> {
    match opcode.rsplit_once('_')? {
        (name, "f64") => double(name),
        (name, "f32") => single(name),
        ("dot2_f32" | "dot2c_f32", "f16") => Some(dot(F16)),
        ("dot2_f32" | "dot2c_f32", "bf16") => Some(dot(BF16)),
        (name, "f16") => half(name),
        _ => None,
    }
}

fn single(name: &str) -> Option<Formula<LANES>> {
    Some(match name {
        "add" => op(|a: f32, b: f32| a + b),
        "sub" => op(|a: f32, b: f32| a - b),
        "subrev" => op(|a: f32, b: f32| b - a),
        "mul" => op(|a: f32, b: f32| a * b),
        "fma" | "fmac" | "fmaak" | "fmamk" => hot(f32::mul_add),
        "ldexp" => op(ldexp),

        "min" => hot(min),
        "max" => hot(max),
        "min3" => hot(|a: f32, b: f32, c: f32| min(min(a, b), c)),
        "max3" => hot(|a: f32, b: f32, c: f32| max(max(a, b), c)),
        "minimum3" => hot(|a: f32, b: f32, c: f32| unless_nan([a, b, c], min(min(a, b), c))),
        "maximum3" => hot(|a: f32, b: f32, c: f32| unless_nan([a, b, c], max(max(a, b), c))),
        "med3" => hot(median),

        "floor" => hot(f32::floor),
        "ceil" => hot(f32::ceil),
        "trunc" => hot(f32::trunc),
        "rndne" => hot(f32::round_ties_even),
        "fract" => op(|a: f32| (a - a.floor()).clamp(0.0, 1_f32.next_down())),
        "frexp_mant" => op(|a: f32| frexp(a).0),
        "frexp_exp_i32" => op(|a: f32| frexp(a).1),

        "rcp" | "rcp_iflag" => approximate(f32::recip),
        "sqrt" => approximate(f32::sqrt),
        "rsq" => approximate(|a| f64::from(a).sqrt().recip() as f32),
        "exp" => approximate(f32::exp2),
        "log" => approximate(f32::log2),
        "sin" => approximate(|turns| (turns.fract() * TAU).sin()),
        "cos" => approximate(|turns| (turns.fract() * TAU).cos()),

        "div_scale" => op(scale_for_division),
        "div_fmas" => op(|a: f32, b: f32, c: f32, is_scaled: bool| {
            let exponent = if exponent(c) > 127 { 64 } else { -64 };
            if is_scaled { fused(a, b, c, exponent) } else { a.mul_add(b, c) }
        }),
        "div_fixup" => op(fix_quotient),
        "cmp_class" => op(|a: f32, classes: u32| classes >> class(a, f32::MIN_POSITIVE) & 1 == 1),
        _ => return compare::formula(&format!("{}_f32", name.strip_prefix("cmp_")?)),
    })
}

fn double(name: &str) -> Option<Formula<LANES>> {
    Some(match name {
        "add" => op(|a: f64, b: f64| a + b),
        "mul" => op(|a: f64, b: f64| a * b),
        "fma" | "fmac" => op(f64::mul_add),
        _ => return None,
    })
}

/// `f32` is so much wider that rounding its results again gives those of `f16`, except in an FMA.
fn half(name: &str) -> Option<Formula<LANES>> {
    let wide = match name {
        "fma" | "fma_legacy" => op(|a: f32, b: f32, c: f32| round_to_odd(a, b, c)),
        "div_fixup_legacy" => single("div_fixup")?,
        "ldexp" => op(|a: f32, by: i16| ldexp(a, by.into())),
        "frexp_exp_i16" => op(|a: f32| frexp(a).1 as i16),
        "cmp_class" => op(|a: f32, set: u32| set >> class(a, F16.decode(0x400)) & 1 == 1),
        "fract" => return None,
        _ => single(name)?,
    };
    Some(in_half_precision(wide))
}

/// `formula`, with an `f16` in the place of each `f32`.
pub fn in_half_precision(formula: Formula<LANES>) -> Formula<LANES> {
    let narrow = |kinds: &[Kind]| -> Vec<Kind> {
        kinds.iter().map(|&kind| if kind == Kind::F32 { Kind::F16 } else { kind }).collect()
    };
    let (operands, results) = (narrow(&formula.operands), narrow(&formula.results));
    let evaluate = move |inputs: &Inputs<LANES>, outputs: &mut Outputs<LANES>| {
        let mut widened: [Lanes; INPUTS] = inputs.map(|input| *input);
        for (lanes, _) in widened.iter_mut().zip(&formula.operands).filter(|it| *it.1 == Kind::F32)
        {
            lanes.iter_mut().for_each(|lane| *lane = F16.decode(*lane).to_bits());
        }
        (formula.evaluate)(&widened.each_ref(), outputs);
        if formula.results[0] == Kind::F32 {
            outputs[0].iter_mut().for_each(|lane| *lane = F16.encode(f32::from_bits(*lane)));
        }
    };
    Formula::new(&operands, &results, Box::new(evaluate))
}

/// `formula`, with its float result brought between 0 and 1. NaN becomes 0.
pub fn clamped(formula: Formula<LANES>) -> Formula<LANES> {
    let Formula { operands, results, evaluate } = formula;
    let (one, infinity) =
        if results[0] == Kind::F16 { (0x3c00, 0x7c00) } else { (0x3f80_0000, 0x7f80_0000) };
    let evaluate = move |inputs: &Inputs<LANES>, outputs: &mut Outputs<LANES>| {
        evaluate(inputs, outputs);
        // The codes above infinity are NaNs and negative numbers.
        outputs[0].iter_mut().for_each(|it| *it = if *it > infinity { 0 } else { one.min(*it) });
    };
    Formula::new(&operands, &results, Box::new(evaluate))
}

fn dot(format: Format) -> Formula<LANES> {
    op(move |a: u32, b: u32, c: f32| {
        let product = |at| f64::from(format.decode(a >> at)) * f64::from(format.decode(b >> at));
        (product(0_u32) + product(16) + f64::from(c)) as f32
    })
}

/// The hardware's approximations treat subnormal operands and results as zero.
fn approximate(function: impl Fn(f32) -> f32 + Copy + Send + Sync + 'static) -> Formula<LANES> {
    let flush = |a: f32| if a.is_subnormal() { 0_f32.copysign(a) } else { a };
    op(move |a: f32| flush(function(flush(a))))
}

#[inline(always)]
fn is_signalling(a: f32) -> bool {
    a.is_nan() & (a.to_bits() & QUIET == 0)
}

#[inline(always)]
fn quiet(a: f32) -> f32 {
    f32::from_bits(a.to_bits() | QUIET)
}

/// `a` if it `wins` or `b` is a quiet NaN, and so on. A signalling NaN beats everything.
#[inline(always)]
fn choose(a: f32, b: f32, wins: bool) -> f32 {
    let number = if b.is_nan() | (wins & !a.is_nan()) { a } else { b };
    let unless_b = if is_signalling(b) { quiet(b) } else { number };
    if is_signalling(a) { quiet(a) } else { unless_b }
}

#[inline(always)]
fn min(a: f32, b: f32) -> f32 {
    choose(a, b, a.total_cmp(&b).is_lt())
}

#[inline(always)]
fn max(a: f32, b: f32) -> f32 {
    choose(a, b, a.total_cmp(&b).is_gt())
}

#[inline(always)]
fn unless_nan([a, b, c]: [f32; 3], number: f32) -> f32 {
    if a.is_nan() | b.is_nan() | c.is_nan() { f32::NAN } else { number }
}

#[inline(always)]
fn median(a: f32, b: f32, c: f32) -> f32 {
    let has_nan = a.is_nan() | b.is_nan() | c.is_nan();
    if has_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
}

fn exponent(a: f32) -> i32 {
    (a.to_bits() >> 23 & 0xff) as i32
}

fn ldexp(a: f32, by: i32) -> f32 {
    (f64::from(a) * power_of_two(by.clamp(-400, 400))) as f32
}

fn frexp(a: f32) -> (f32, i32) {
    if a == 0.0 || !a.is_finite() {
        return (a, 0);
    }
    let exponent = (f64::from(a).to_bits() >> 52 & 0x7ff) as i32 - 1022;
    (ldexp(a, -exponent), exponent)
}

/// The index of the bit that `v_cmp_class` tests.
fn class(a: f32, least_normal: f32) -> u32 {
    let distance_from_zero = match a.classify() {
        FpCategory::Nan => return u32::from(!is_signalling(a)),
        FpCategory::Zero => 0,
        FpCategory::Infinite => 3,
        _ => 1 + u32::from(a.abs() >= least_normal),
    };
    if a.is_sign_negative() { 5 - distance_from_zero } else { 6 + distance_from_zero }
}

/// `a * b + c`, with its last bit set if it is inexact. Rounding this again rounds only once.
fn sticky_fma(a: f32, b: f32, c: f32) -> f64 {
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let error = if product.abs() > c.abs() { product - sum + c } else { c - sum + product };
    match sum.to_bits() & 1 {
        0 if error > 0.0 => sum.next_up(),
        0 if error < 0.0 => sum.next_down(),
        _ => sum,
    }
}

/// `(a * b + c) * 2^exponent`, rounded once.
fn fused(a: f32, b: f32, c: f32, exponent: i32) -> f32 {
    (sticky_fma(a, b, c) * power_of_two(exponent)) as f32
}

/// As [`sticky_fma`], in the precision of `f32`.
fn round_to_odd(a: f32, b: f32, c: f32) -> f32 {
    let (bits, dropped) = (sticky_fma(a, b, c).to_bits(), (1 << 29) - 1);
    f64::from_bits(bits & !dropped | u64::from(bits & dropped != 0) << 29) as f32
}

/// The first step of a division: scales `value`, one of its operands, so that no later step meets
/// a subnormal. Also says whether `v_div_fmas` must scale the quotient back.
fn scale_for_division(value: f32, denominator: f32, numerator: f32) -> (f32, bool) {
    let is_tiny = |a: f64| a.abs() < f64::from(f32::MIN_POSITIVE);
    let scale_only =
        |operand: f32, by| (if value == operand { ldexp(value, by) } else { value }, true);
    let tiny_reciprocal = is_tiny(f64::from(denominator).recip());
    let tiny_quotient = is_tiny(f64::from(numerator) / f64::from(denominator));
    match (tiny_reciprocal, tiny_quotient) {
        _ if numerator == 0.0 || denominator == 0.0 => (f32::NAN, false),
        _ if exponent(numerator) - exponent(denominator) >= 96 => scale_only(denominator, 64),
        _ if denominator.is_subnormal() => (ldexp(value, 64), false),
        (true, true) => scale_only(denominator, -64),
        (true, false) => (ldexp(value, -64), false),
        (false, true) => scale_only(numerator, 64),
        _ if exponent(numerator) <= 23 => (ldexp(value, 64), false),
        _ => (value, false),
    }
}

/// The last step of a division: the cases that the iteration cannot compute.
fn fix_quotient(quotient: f32, denominator: f32, numerator: f32) -> f32 {
    let exact = numerator / denominator;
    let is_special = |a: f32| a == 0.0 || !a.is_finite();
    let is_out_of_range = exponent(numerator) - exponent(denominator) < -150 || exact.is_infinite();
    if is_special(numerator) || is_special(denominator) || is_out_of_range {
        return exact;
    }
    quotient.copysign(exact)
}
