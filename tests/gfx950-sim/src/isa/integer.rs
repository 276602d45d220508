//! The vector ALU's moves, integer arithmetic and logic. Here a `bool` is a lane's bit of a mask.

use super::compare;
use crate::error::Outcome;
use crate::formula::{Formula, hot, op};
use crate::syntax::Syntax;
use crate::value::LANES;

/// The formula of `opcode`, which comes without its `v_`.
pub fn formula(opcode: &str, syntax: &mut Syntax) -> Outcome<Option<Formula<LANES>>> {
    if let "bitop3_b32" | "bitop3_b16" = opcode {
        let table = syntax.number("bitop3")?.unwrap_or(0) as u32;
        return Ok(Some(match opcode {
            "bitop3_b32" => op(move |a: u32, b: u32, c: u32| truth_table(table, [a, b, c])),
            _ => op(move |a: u16, b: u16, c: u16| {
                truth_table(table, [a, b, c].map(u32::from)) as u16
            }),
        }));
    }
    let formula = saturating(opcode).filter(|_| syntax.flag("clamp"));
    let formula = formula.or_else(|| arithmetic(opcode)).or_else(|| bits(opcode));
    let formula = formula.or_else(|| narrow(opcode));
    Ok(formula.or_else(|| compare::formula(opcode.strip_prefix("cmp_")?)))
}

/// What the `clamp` modifier makes of an opcode.
fn saturating(opcode: &str) -> Option<Formula<LANES>> {
    Some(match opcode {
        "add_u32" => op(u32::saturating_add),
        "sub_u32" => op(u32::saturating_sub),
        "add_i32" => op(i32::saturating_add),
        "sub_i32" => op(i32::saturating_sub),
        "add_u16" => op(u16::saturating_add),
        "sub_u16" => op(u16::saturating_sub),
        "add_i16" => op(i16::saturating_add),
        "sub_i16" => op(i16::saturating_sub),
        _ => return None,
    })
}

fn arithmetic(opcode: &str) -> Option<Formula<LANES>> {
    Some(match opcode {
        "add_u32" | "add_i32" => op(u32::wrapping_add),
        "sub_u32" | "sub_i32" => op(u32::wrapping_sub),
        "subrev_u32" => op(|a: u32, b: u32| b.wrapping_sub(a)),
        "add_co_u32" => op(u32::overflowing_add),
        "sub_co_u32" => op(u32::overflowing_sub),
        "subrev_co_u32" => op(|a: u32, b: u32| b.overflowing_sub(a)),
        "addc_co_u32" => op(u32::carrying_add),
        "subb_co_u32" => op(u32::borrowing_sub),
        "subbrev_co_u32" => op(|a: u32, b: u32, borrow: bool| b.borrowing_sub(a, borrow)),
        "add3_u32" => op(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => op(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "sad_u32" => op(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "lshl_add_u32" => op(|a: u32, by: u32, c: u32| a.wrapping_shl(by).wrapping_add(c)),
        "add_lshl_u32" => op(|a: u32, b: u32, by: u32| a.wrapping_add(b).wrapping_shl(by)),
        "lshl_add_u64" => hot(|a: u64, by: u32, c: u64| (a << (by & 7)).wrapping_add(c)),

        "mul_lo_u32" => op(u32::wrapping_mul),
        "mul_hi_u32" => op(|a: u32, b: u32| a.carrying_mul(b, 0).1),
        "mul_hi_i32" => op(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => op(|a: u32, b: u32| (u24(a) * u24(b)) as u32),
        "mul_i32_i24" => op(|a: i32, b: i32| (i24(a) * i24(b)) as i32),
        "mul_hi_u32_u24" => op(|a: u32, b: u32| ((u24(a) * u24(b)) >> 32) as u32),
        "mul_hi_i32_i24" => op(|a: i32, b: i32| ((i24(a) * i24(b)) >> 32) as i32),
        "mad_u32_u24" => op(|a: u32, b: u32, c: u32| c.wrapping_add((u24(a) * u24(b)) as u32)),
        "mad_i32_i24" => op(|a: i32, b: i32, c: i32| c.wrapping_add((i24(a) * i24(b)) as i32)),
        "mad_u32_u16" => op(|a: u16, b: u16, c: u32| c.wrapping_add(u32::from(a) * u32::from(b))),
        "mad_i32_i16" => op(|a: i16, b: i16, c: i32| c.wrapping_add(i32::from(a) * i32::from(b))),
        "mad_u64_u32" => {
            op(|a: u32, b: u32, c: u64| c.overflowing_add(u64::from(a) * u64::from(b)))
        }
        "mad_i64_i32" => op(|a: i32, b: i32, c: i64| {
            let sum = i128::from(i64::from(a) * i64::from(b)) + i128::from(c);
            (sum as i64, sum < 0)
        }),
        "dot4_i32_i8" | "dot4c_i32_i8" => op(|a: i32, b: i32, c: i32| {
            let product = |at: u32| i32::from((a >> at) as i8) * i32::from((b >> at) as i8);
            c.wrapping_add(product(0) + product(8) + product(16) + product(24))
        }),

        "min_i32" => op(i32::min),
        "min_u32" => op(u32::min),
        "max_i32" => op(i32::max),
        "max_u32" => op(u32::max),
        "min3_i32" => op(|a: i32, b: i32, c: i32| a.min(b).min(c)),
        "min3_u32" => op(|a: u32, b: u32, c: u32| a.min(b).min(c)),
        "max3_i32" => op(|a: i32, b: i32, c: i32| a.max(b).max(c)),
        "max3_u32" => op(|a: u32, b: u32, c: u32| a.max(b).max(c)),
        "med3_i32" => op(median::<i32>),
        "med3_u32" => op(median::<u32>),
        _ => return None,
    })
}

fn bits(opcode: &str) -> Option<Formula<LANES>> {
    Some(match opcode {
        "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32" => op(|a: u32| a),
        "mov_b64" => op(|a: u64| a),
        "cndmask_b32" => op(|a: u32, b: u32, is_set: bool| if is_set { b } else { a }),
        "not_b32" => op(|a: u32| !a),
        "and_b32" => op(|a: u32, b: u32| a & b),
        "or_b32" => op(|a: u32, b: u32| a | b),
        "xor_b32" => op(|a: u32, b: u32| a ^ b),
        "xnor_b32" => op(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => op(|a: u32, b: u32, c: u32| a | b | c),
        "and_or_b32" => op(|a: u32, b: u32, c: u32| a & b | c),
        "lshl_or_b32" => op(|a: u32, by: u32, c: u32| a.wrapping_shl(by) | c),
        "bfi_b32" => op(|mask: u32, a: u32, b: u32| mask & a | !mask & b),

        "lshlrev_b32" => hot(|by: u32, a: u32| a.wrapping_shl(by)),
        "lshrrev_b32" => hot(|by: u32, a: u32| a.wrapping_shr(by)),
        "ashrrev_i32" => hot(|by: u32, a: i32| a.wrapping_shr(by)),
        "lshlrev_b64" => op(|by: u32, a: u64| a.wrapping_shl(by)),
        "lshrrev_b64" => op(|by: u32, a: u64| a.wrapping_shr(by)),
        "ashrrev_i64" => op(|by: u32, a: i64| a.wrapping_shr(by)),
        "alignbit_b32" => op(|a: u32, b: u32, by: u32| (join(a, b) >> (by & 31)) as u32),
        "alignbyte_b32" => op(|a: u32, b: u32, by: u32| (join(a, b) >> (8 * (by & 3))) as u32),
        "perm_b32" => hot(permute),

        "bfm_b32" => op(|width: u32, low: u32| ones(width).wrapping_shl(low)),
        "bfe_u32" => op(|a: u32, low: u32, width: u32| a.wrapping_shr(low) & ones(width)),
        "bfe_i32" => op(|a: i32, low: u32, width: u32| {
            let spare = 32 - (width & 31);
            a.wrapping_shr(low).unbounded_shl(spare).unbounded_shr(spare)
        }),
        "bfrev_b32" => op(u32::reverse_bits),
        "bcnt_u32_b32" => op(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "ffbl_b32" => op(|a: u32| trailing_zeros(a.into())),
        "ffbh_u32" => op(|a: u32| leading_zeros(join(a, 0))),
        "ffbh_i32" => op(first_differing_bit),
        _ => return None,
    })
}

/// Those with a 16-bit result.
fn narrow(opcode: &str) -> Option<Formula<LANES>> {
    Some(match opcode {
        "add_u16" | "add_i16" => op(u16::wrapping_add),
        "sub_u16" | "sub_i16" => op(u16::wrapping_sub),
        "subrev_u16" => op(|a: u16, b: u16| b.wrapping_sub(a)),
        "mul_lo_u16" => op(u16::wrapping_mul),
        "mad_u16" | "mad_i16" | "mad_legacy_u16" | "mad_legacy_i16" => {
            op(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c))
        }
        "lshlrev_b16" => op(|by: u16, a: u16| a << (by & 15)),
        "lshrrev_b16" => op(|by: u16, a: u16| a >> (by & 15)),
        "ashrrev_i16" => op(|by: u16, a: i16| a >> (by & 15)),
        "min_i16" => op(i16::min),
        "min_u16" => op(u16::min),
        "max_i16" => op(i16::max),
        "max_u16" => op(u16::max),
        "min3_i16" => op(|a: i16, b: i16, c: i16| a.min(b).min(c)),
        "min3_u16" => op(|a: u16, b: u16, c: u16| a.min(b).min(c)),
        "max3_i16" => op(|a: i16, b: i16, c: i16| a.max(b).max(c)),
        "max3_u16" => op(|a: u16, b: u16, c: u16| a.max(b).max(c)),
        "med3_i16" => op(median::<i16>),
        "med3_u16" => op(median::<u16>),
        "ashr_pk_i8_i32" => shift_and_pack(-128, 127),
        "ashr_pk_u8_i32" => shift_and_pack(0, 255),
        _ => return None,
    })
}

fn shift_and_pack(least: i32, most: i32) -> Formula<LANES> {
    op(move |a: i32, b: i32, by: u32| {
        u16::from_le_bytes([a, b].map(|value| value.wrapping_shr(by).clamp(least, most) as u8))
    })
}

fn u24(value: u32) -> u64 {
    u64::from(value & 0xff_ffff)
}

fn i24(value: i32) -> i64 {
    i64::from(value << 8 >> 8)
}

fn ones(count: u32) -> u32 {
    1_u32.wrapping_shl(count) - 1
}

fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

pub fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

// The searches give -1 when they find no bit.

pub fn leading_zeros(value: u64) -> u32 {
    if value == 0 { !0 } else { value.leading_zeros() }
}

pub fn trailing_zeros(value: u64) -> u32 {
    if value == 0 { !0 } else { value.trailing_zeros() }
}

pub fn first_differing_bit(value: i32) -> u32 {
    leading_zeros(join((value ^ value >> 31) as u32, 0))
}

/// Bit `4a + 2b + c` of `table`, for each bit of the operands.
#[inline(always)]
fn truth_table(table: u32, [a, b, c]: [u32; 3]) -> u32 {
    let row = |index: u32| (table >> index & 1).wrapping_neg();
    let choose = |by: u32, clear: u32, set: u32| by & set | !by & clear;
    let half = |at| choose(b, choose(c, row(at), row(at + 1)), choose(c, row(at + 2), row(at + 3)));
    choose(a, half(0), half(4))
}

/// Each byte of `selectors` picks a byte of the pair, the sign of one of its words, or a constant.
#[inline(always)]
fn permute(high: u32, low: u32, selectors: u32) -> u32 {
    let pick = |at: u32| {
        let selector = selectors >> at & 0xff;
        let byte = match selector {
            0..4 => low >> (8 * selector),
            4..8 => high >> (8 * (selector - 4)),
            8..10 => (low >> (16 * (selector - 8) + 15) & 1) * 0xff,
            10..12 => (high >> (16 * (selector - 10) + 15) & 1) * 0xff,
            12 => 0,
            _ => 0xff,
        };
        (byte & 0xff) << at
    };
    pick(0) | pick(8) | pick(16) | pick(24)
}
