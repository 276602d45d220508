//! The scalar ALU. In these tables, a `bool` is SCC.

use super::integer::{first_differing_bit, join, leading_zeros, trailing_zeros};
use super::operands::Place;
use super::{Action, action, compare};
use crate::error::Outcome;
use crate::formula::{Formula, INPUTS, Kind, OUTPUTS, Value, op};
use crate::syntax::Syntax;
use crate::value::Word;
use crate::wave::SCC;

pub fn decode(syntax: &mut Syntax) -> Outcome<Option<Action>> {
    let opcode = &syntax.opcode["s_".len()..];
    let formula = arithmetic(opcode).or_else(|| bits(opcode)).or_else(|| comparison(opcode));
    let formula = formula.or_else(|| with_implicit_operands(opcode, syntax));
    formula.map(|formula| bind(formula, syntax)).transpose()
}

fn arithmetic(opcode: &str) -> Option<Formula<1>> {
    let shifted_add =
        |shift: u32| op(move |a: u32, b: u32| carry((u64::from(a) << shift) + u64::from(b)));
    Some(match opcode {
        "mov_b32" => op(|a: u32| a),
        "mov_b64" => op(|a: u64| a),
        "movk_i32" => op(|a: u32| i32::from(a as i16)),
        "cselect_b32" => op(|a: u32, b: u32, scc: bool| if scc { a } else { b }),
        "cselect_b64" => op(|a: u64, b: u64, scc: bool| if scc { a } else { b }),
        "add_u32" => op(u32::overflowing_add),
        "add_i32" => op(i32::overflowing_add),
        "sub_u32" => op(u32::overflowing_sub),
        "sub_i32" => op(i32::overflowing_sub),
        "addc_u32" => op(u32::carrying_add),
        "subb_u32" => op(u32::borrowing_sub),
        "lshl1_add_u32" => shifted_add(1),
        "lshl2_add_u32" => shifted_add(2),
        "lshl3_add_u32" => shifted_add(3),
        "lshl4_add_u32" => shifted_add(4),
        "mul_i32" => op(u32::wrapping_mul),
        "mul_hi_u32" => op(|a: u32, b: u32| a.carrying_mul(b, 0).1),
        "mul_hi_i32" => op(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "min_i32" => op(|a: i32, b: i32| (a.min(b), a < b)),
        "min_u32" => op(|a: u32, b: u32| (a.min(b), a < b)),
        "max_i32" => op(|a: i32, b: i32| (a.max(b), a >= b)),
        "max_u32" => op(|a: u32, b: u32| (a.max(b), a >= b)),
        "abs_i32" => op(|a: i32| tested(a.wrapping_abs())),
        "absdiff_i32" => op(|a: i32, b: i32| tested(a.wrapping_sub(b).wrapping_abs())),
        "sext_i32_i8" => op(|a: u32| i32::from(a as i8)),
        "sext_i32_i16" => op(|a: u32| i32::from(a as i16)),
        _ => return None,
    })
}

fn bits(opcode: &str) -> Option<Formula<1>> {
    if let Some((name, width)) = opcode.split_once('_')
        && let Some(logic) = logic(name)
    {
        return match width {
            "b32" => Some(op(move |a: u32, b: u32| tested(logic(a.into(), b.into()) as u32))),
            "b64" => Some(op(move |a: u64, b: u64| tested(logic(a, b)))),
            _ => None,
        };
    }
    Some(match opcode {
        "not_b32" => op(|a: u32| tested(!a)),
        "not_b64" => op(|a: u64| tested(!a)),
        "lshl_b32" => op(|a: u32, by: u32| tested(a.wrapping_shl(by))),
        "lshl_b64" => op(|a: u64, by: u32| tested(a.wrapping_shl(by))),
        "lshr_b32" => op(|a: u32, by: u32| tested(a.wrapping_shr(by))),
        "lshr_b64" => op(|a: u64, by: u32| tested(a.wrapping_shr(by))),
        "ashr_i32" => op(|a: i32, by: u32| tested(a.wrapping_shr(by))),
        "ashr_i64" => op(|a: i64, by: u32| tested(a.wrapping_shr(by))),
        "bfm_b32" => op(|width: u32, low: u32| (1_u32.wrapping_shl(width) - 1).wrapping_shl(low)),
        "bfm_b64" => op(|width: u32, low: u32| (1_u64.wrapping_shl(width) - 1).wrapping_shl(low)),
        "bfe_u32" => {
            op(|a: u32, at: u32| tested(field(a.wrapping_shr(at).into(), at, false) as u32))
        }
        "bfe_i32" => {
            op(|a: i32, at: u32| tested(field(a.wrapping_shr(at).into(), at, true) as u32))
        }
        "bfe_u64" => {
            op(|a: u64, at: u32| tested(field(a.wrapping_shr(at).into(), at, false) as u64))
        }
        "bfe_i64" => {
            op(|a: i64, at: u32| tested(field(a.wrapping_shr(at).into(), at, true) as u64))
        }
        "brev_b32" => op(u32::reverse_bits),
        "brev_b64" => op(u64::reverse_bits),
        "bcnt1_i32_b32" => op(|a: u32| tested(a.count_ones())),
        "bcnt1_i32_b64" => op(|a: u64| tested(a.count_ones())),
        "ff1_i32_b32" => op(|a: u32| trailing_zeros(a.into())),
        "ff1_i32_b64" => op(trailing_zeros),
        "flbit_i32_b32" => op(|a: u32| leading_zeros(join(a, 0))),
        "flbit_i32_b64" => op(leading_zeros),
        "flbit_i32" => op(first_differing_bit),
        "pack_ll_b32_b16" => op(|a: u32, b: u32| a & 0xffff | b << 16),
        "pack_lh_b32_b16" => op(|a: u32, b: u32| a & 0xffff | b & 0xffff_0000),
        "pack_hh_b32_b16" => op(|a: u32, b: u32| a >> 16 | b & 0xffff_0000),
        _ => return None,
    })
}

fn comparison(opcode: &str) -> Option<Formula<1>> {
    if let Some((predicate, "i32")) = opcode.strip_prefix("cmpk_").and_then(|it| it.split_once('_'))
    {
        let holds = compare::Predicate::named(predicate)?;
        return Some(op(move |a: i32, b: u32| holds.of(a, i32::from(b as i16))));
    }
    Some(match opcode {
        "bitcmp0_b32" => op(|a: u32, bit: u32| a.wrapping_shr(bit) & 1 == 0),
        "bitcmp1_b32" => op(|a: u32, bit: u32| a.wrapping_shr(bit) & 1 == 1),
        "bitcmp0_b64" => op(|a: u64, bit: u32| a.wrapping_shr(bit) & 1 == 0),
        "bitcmp1_b64" => op(|a: u64, bit: u32| a.wrapping_shr(bit) & 1 == 1),
        _ => {
            return compare::formula(opcode.strip_prefix("cmp_").or(opcode.strip_prefix("cmpk_"))?);
        }
    })
}

/// Those that also read their destination, or that read and write EXEC.
fn with_implicit_operands(opcode: &str, syntax: &mut Syntax) -> Option<Formula<1>> {
    let destination = *syntax.operands.front()?;
    if let Some(logic) = opcode.strip_suffix("_saveexec_b64").and_then(logic) {
        syntax.operands.insert(1, "exec");
        syntax.operands.push_back("exec");
        return Some(op(move |a: u64, exec: u64| (exec, logic(a, exec), logic(a, exec) != 0)));
    }
    syntax.operands.push_back(destination);
    Some(match opcode {
        "addk_i32" => op(|a: u32, old: i32| old.overflowing_add(i32::from(a as i16))),
        "mulk_i32" => op(|a: u32, old: i32| old.wrapping_mul(i32::from(a as i16))),
        "cmov_b32" => op(|a: u32, old: u32, scc: bool| if scc { a } else { old }),
        "cmov_b64" => op(|a: u64, old: u64, scc: bool| if scc { a } else { old }),
        "bitset0_b32" => op(|bit: u32, old: u32| old & !1_u32.wrapping_shl(bit)),
        "bitset1_b32" => op(|bit: u32, old: u32| old | 1_u32.wrapping_shl(bit)),
        "bitset0_b64" => op(|bit: u32, old: u64| old & !1_u64.wrapping_shl(bit)),
        "bitset1_b64" => op(|bit: u32, old: u64| old | 1_u64.wrapping_shl(bit)),
        _ => return None,
    })
}

fn logic(name: &str) -> Option<fn(u64, u64) -> u64> {
    Some(match name {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "nand" => |a, b| !(a & b),
        "nor" => |a, b| !(a | b),
        "xnor" => |a, b| !(a ^ b),
        "andn1" => |a, b| !a & b,
        "andn2" => |a, b| a & !b,
        "orn1" => |a, b| !a | b,
        "orn2" => |a, b| a | !b,
        _ => return None,
    })
}

/// A result, and whether it is not zero.
fn tested<T: Value>(result: T) -> (T, bool) {
    (result, result.raw() != 0)
}

fn carry(sum: u64) -> (u32, bool) {
    (sum as u32, sum >> 32 != 0)
}

/// The low bits of `value`, as many as bits 16 to 22 of `at` say.
fn field(value: i128, at: u32, is_signed: bool) -> i128 {
    let spare = 128 - (at >> 16 & 0x7f);
    let top = value.unbounded_shl(spare);
    if is_signed { top.unbounded_shr(spare) } else { (top as u128).unbounded_shr(spare) as i128 }
}

fn bind(formula: Formula<1>, syntax: &mut Syntax) -> Outcome<Action> {
    let (mut targets, mut sources) = (Vec::new(), Vec::new());
    for &kind in &formula.results {
        let first = if kind == Kind::Bool { SCC } else { syntax.scalar(kind.dwords())? };
        targets.extend(first..first + kind.dwords());
    }
    for &kind in &formula.operands {
        match kind {
            Kind::Bool => sources.push(Place::Scalar(SCC)),
            _ => sources.extend(Place::dwords(syntax.operand(kind.dwords())?, kind)?),
        }
    }
    Ok(action(move |wave, _| {
        let (mut bits, mut undefined) = ([[0]; INPUTS], [[0]; INPUTS]);
        for (index, source) in sources.iter().enumerate() {
            let word = source.uniform(wave)?;
            (bits[index], undefined[index]) = ([word.bits], [word.undefined]);
        }
        let (mut outputs, mut tainted) = ([[0]; OUTPUTS], [[0]; OUTPUTS]);
        (formula.evaluate)(&bits.each_ref(), &mut outputs);
        if undefined != [[0]; INPUTS] {
            tainted = formula.undefined_outputs(&bits.each_ref(), &undefined.each_ref(), &outputs);
        }
        for ((&target, [bits]), [undefined]) in targets.iter().zip(outputs).zip(tainted) {
            wave.set_scalar(target, Word { bits, undefined })?;
        }
        Ok(())
    }))
}
