//! Instructions on pairs (`v_pk_*`), and on floats of mixed widths (`v_fma_mix*`).
//!
//! For each source, a bit of `op_sel` says which half the low result uses, and a bit of `op_sel_hi`
//! which the high result uses.

use std::array;

use super::Action;
use super::operands::{Field, Place, Source, Target};
use super::vector::{self, Operation};
use crate::error::Outcome;
use crate::floats::F16;
use crate::formula::{Formula, INPUTS, Inputs, Kind, Outputs, op};
use crate::syntax::{Operand, Syntax};
use crate::value::LANES;

pub fn decode(syntax: &mut Syntax) -> Outcome<Option<Action>> {
    let operation = match syntax.opcode {
        "v_fma_mix_f32" => mixed(syntax, Field::DWORD)?,
        "v_fma_mixlo_f16" => mixed(syntax, Field::half(0))?,
        "v_fma_mixhi_f16" => mixed(syntax, Field::half(1))?,
        "v_pk_mov_b32" => move_pair(syntax)?,
        opcode => {
            let Some(single) = opcode.strip_prefix("v_pk_") else { return Ok(None) };
            let Some(formula) = vector::formula(single, syntax)? else { return Ok(None) };
            packed(syntax, formula)?
        }
    };
    Ok(Some(operation.into_action()))
}

/// Takes an operand that holds two values of the type `kind`.
fn halves(syntax: &mut Syntax, kind: Kind) -> Outcome<[Source; 2]> {
    let source = |place, field| Source { place, field, is_signed: false, abs: 0, neg: 0 };
    if let Kind::B16 | Kind::F16 = kind {
        let place = Source::take(syntax, kind)?[0].place;
        return Ok([source(place, Field::DWORD), source(place, Field::half(1))]);
    }
    let operand = match syntax.operand(2)? {
        Operand::Float(value) => Operand::Integer(value.to_bits().into()),
        operand => operand,
    };
    let places: Vec<Place> = Place::dwords(operand, Kind::B64)?.collect();
    Ok(array::from_fn(|half| source(places[half], Field::DWORD)))
}

fn packed(syntax: &mut Syntax, single: Formula<LANES>) -> Outcome<Operation> {
    let (targets, sign) = if single.results[0] == Kind::F32 {
        let first = syntax.vector(2)?;
        ([first, first + 1].map(Target::whole), 1 << 31)
    } else {
        let register = syntax.vector(1)?;
        let target =
            |half| Target::Vector { register, field: Field::half(half), keeps_rest: half == 1 };
        ([0, 1].map(target), 1 << 15)
    };
    let operands = single.operands.iter().map(|&kind| halves(syntax, kind));
    let operands = operands.collect::<Outcome<Vec<_>>>()?;
    let mut sources = Vec::new();
    for (selection, default, negation) in [("op_sel", 0, "neg_lo"), ("op_sel_hi", !0, "neg_hi")] {
        let selected = syntax.digits(selection, 1).unwrap_or(default);
        let negated = syntax.digits(negation, 1).unwrap_or(0);
        sources.extend(operands.iter().enumerate().map(|(index, halves)| Source {
            neg: sign * (negated >> index & 1),
            ..halves[selected as usize >> index & 1]
        }));
    }

    let Formula { operands, results, evaluate } = single;
    let count = operands.len();
    let twice = move |inputs: &Inputs<LANES>, outputs: &mut Outputs<LANES>| {
        evaluate(&array::from_fn(|index| inputs[(index + count) % INPUTS]), outputs);
        outputs[1] = outputs[0];
        evaluate(inputs, outputs);
    };
    let formula = Formula::new(&operands.repeat(2), &results.repeat(2), Box::new(twice));
    Ok(Operation { formula, sources, targets: targets.into(), dpp: None })
}

/// Takes the low result from the first source and the high from the second, both by `op_sel`.
fn move_pair(syntax: &mut Syntax) -> Outcome<Operation> {
    let first = syntax.vector(2)?;
    let selected = syntax.digits("op_sel", 1).unwrap_or(0) as usize;
    syntax.modifier("op_sel_hi");
    let low = halves(syntax, Kind::B32)?[selected & 1];
    let high = halves(syntax, Kind::B32)?[selected >> 1 & 1];
    let targets = vec![Target::whole(first), Target::whole(first + 1)];
    Ok(Operation { formula: op(|a: u64| a), sources: vec![low, high], targets, dpp: None })
}

/// Here `op_sel_hi` says which sources are `f16`.
fn mixed(syntax: &mut Syntax, field: Field) -> Outcome<Operation> {
    let targets = vec![Target::Vector { register: syntax.vector(1)?, field, keeps_rest: true }];
    let [selected, narrow] =
        ["op_sel", "op_sel_hi"].map(|name| syntax.digits(name, 1).unwrap_or(0));
    let is_narrow = [0, 1, 2].map(|index| narrow >> index & 1 == 1);
    let mut sources = Vec::new();
    for (index, is_narrow) in is_narrow.into_iter().enumerate() {
        let half = Field::half(selected >> index & 1);
        let (kind, field) = if is_narrow { (Kind::F16, half) } else { (Kind::F32, Field::DWORD) };
        sources.push(Source { field, ..Source::take(syntax, kind)?[0] });
    }

    let fma = move |a: u32, b: u32, c: u32| {
        let widen =
            |bits, is_narrow| if is_narrow { F16.decode(bits) } else { f32::from_bits(bits) };
        widen(a, is_narrow[0]).mul_add(widen(b, is_narrow[1]), widen(c, is_narrow[2]))
    };
    let narrowed = move |a: u32, b: u32, c: u32| F16.encode(fma(a, b, c));
    let formula = match field {
        Field::DWORD => op(fma),
        _ => Formula { results: vec![Kind::F16], ..op(narrowed) },
    };
    Ok(Operation { formula: vector::clamp_if_asked(formula, syntax), sources, targets, dpp: None })
}
