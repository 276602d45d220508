//! Binds a formula of the vector ALU to an instruction's operands, and executes it.
//!
//! SDWA and `op_sel` choose fields of the registers, and DPP the lanes of the first source.

use super::lanes::Dpp;
use super::operands::{Field, Source, Target};
use super::product::Matrices;
use super::{Action, action, convert, float, integer};
use crate::error::Outcome;
use crate::formula::{Formula, INPUTS, Kind, Outputs};
use crate::syntax::{Syntax, unknown};
use crate::value::{LANES, Vector};
use crate::wave::Wave;

/// Room for operands that are not whole registers, and for results.
pub struct Workspace {
    spares: [Vector; INPUTS],
    results: Outputs<LANES>,
    pub(super) matrices: Matrices,
}

impl Default for Workspace {
    fn default() -> Self {
        Self { spares: [Vector::UNDEFINED; _], results: [[0; _]; _], matrices: Matrices::default() }
    }
}

/// An instruction of the vector ALU, with a source and a target for each dword of its formula.
pub struct Operation {
    pub formula: Formula<LANES>,
    pub sources: Vec<Source>,
    pub targets: Vec<Target>,
    pub dpp: Option<Dpp>,
}

/// The formula of `opcode`, which comes without its `v_`.
pub fn formula(opcode: &str, syntax: &mut Syntax) -> Outcome<Option<Formula<LANES>>> {
    let formula = integer::formula(opcode, syntax)?;
    let formula = formula.or_else(|| convert::formula(opcode)).or_else(|| float::formula(opcode));
    Ok(formula.map(|formula| clamp_if_asked(formula, syntax)))
}

pub fn clamp_if_asked(formula: Formula<LANES>, syntax: &mut Syntax) -> Formula<LANES> {
    let is_float = matches!(formula.results[0], Kind::F16 | Kind::F32);
    if is_float && syntax.flag("clamp") { float::clamped(formula) } else { formula }
}

pub fn decode(syntax: &mut Syntax) -> Outcome<Option<Action>> {
    let opcode = &syntax.opcode["v_".len()..];
    let Some(formula) = formula(opcode, syntax)? else { return Ok(None) };
    match opcode.split('_').next() {
        Some("fmac" | "dot2c" | "dot4c") => {
            syntax.operands.extend(syntax.operands.front().copied())
        }
        _ if opcode == "div_fmas_f32" => syntax.operands.push_back("vcc"),
        _ => {}
    }
    let mut op_sel = OpSel(syntax.digits("op_sel", 1).unwrap_or(0));
    let targets = targets(&formula, syntax, &mut op_sel)?;
    let sources = sources(&formula, syntax, &mut op_sel)?;
    if op_sel.0 != 0 {
        return Err(unknown("this `op_sel`"));
    }
    Ok(Some(Operation { formula, sources, targets, dpp: Dpp::take(syntax)? }.into_action()))
}

/// The bits of `op_sel` that nothing has taken. There is one for each source, then the result's.
struct OpSel(u32);

impl OpSel {
    fn take(&mut self, first: usize, count: u32) -> u32 {
        let taken = self.0 >> first & ((1 << count) - 1);
        self.0 ^= taken << first;
        taken
    }
}

fn sources(
    formula: &Formula<LANES>,
    syntax: &mut Syntax,
    op_sel: &mut OpSel,
) -> Outcome<Vec<Source>> {
    let mut sources = Vec::new();
    for (index, &kind) in formula.operands.iter().enumerate() {
        let sdwa = ["src0_sel", "src1_sel"].get(index).map(|name| Field::take(syntax, name));
        let field = match (sdwa.transpose()?.flatten(), kind) {
            (Some(field), _) => field,
            (None, Kind::B8) => Field::byte(op_sel.take(0, 2)),
            // A formula ignores the bits above its operand, so the low half needs no field.
            (None, Kind::B16 | Kind::F16) if op_sel.take(index, 1) == 1 => Field::half(1),
            (None, _) => Field::DWORD,
        };
        sources.extend(Source::take(syntax, kind)?.into_iter().map(|it| Source { field, ..it }));
    }
    Ok(sources)
}

fn targets(
    formula: &Formula<LANES>,
    syntax: &mut Syntax,
    op_sel: &mut OpSel,
) -> Outcome<Vec<Target>> {
    // The 16-bit opcodes of gfx8 clear the high half. Those that came with `op_sel` keep the other.
    let has_op_sel = matches!(syntax.opcode, "v_add_i16" | "v_sub_i16")
        || syntax.opcode.contains("_pk_")
        || formula.operands.len() == 3 && !syntax.opcode.contains("legacy");
    let mut targets = Vec::new();
    for &kind in &formula.results {
        if kind == Kind::Bool {
            targets.push(Target::Mask(syntax.scalar(2)?));
            continue;
        }
        let register = syntax.vector(kind.dwords())?;
        let (field, keeps_rest) = match (Field::take(syntax, "dst_sel")?, kind) {
            (Some(field), _) => match syntax.modifier("dst_unused") {
                Some("UNUSED_PAD") => (field, false),
                Some("UNUSED_PRESERVE") => (field, true),
                _ => return Err(unknown("this `dst_unused`")),
            },
            (None, Kind::B8) => (Field::byte(op_sel.take(2, 2)), true),
            (None, Kind::B16 | Kind::F16) if has_op_sel => {
                (Field::half(op_sel.take(formula.operands.len(), 1)), true)
            }
            (None, _) => (Field::DWORD, false),
        };
        targets.push(Target::Vector { register, field, keeps_rest });
        targets.extend((1..kind.dwords()).map(|dword| Target::whole(register + dword)));
    }
    Ok(targets)
}

impl Operation {
    pub fn into_action(self) -> Action {
        action(move |wave, machine| self.execute(wave, &mut machine.workspace))
    }

    fn execute(&self, wave: &mut Wave, workspace: &mut Workspace) -> Outcome {
        let mut lanes = wave.exec();
        let mut operands = [&Vector::UNDEFINED; INPUTS];
        for (index, (source, spare)) in self.sources.iter().zip(&mut workspace.spares).enumerate() {
            operands[index] = source.fetch(wave, spare)?;
        }
        let moved;
        if let Some(dpp) = &self.dpp {
            (moved, lanes) = dpp.apply(operands[0], lanes);
            operands[0] = &moved;
        }

        let inputs = operands.map(|operand| &operand.bits);
        (self.formula.evaluate)(&inputs, &mut workspace.results);
        let tainted = operands[..self.sources.len()].iter().fold(0, |any, it| any | it.tainted());
        let traced;
        let undefined = if tainted & lanes == 0 {
            None
        } else {
            let undefined = operands.map(Vector::undefined);
            traced = self.formula.undefined_outputs(&inputs, &undefined, &workspace.results);
            Some(&traced)
        };
        for (index, target) in self.targets.iter().enumerate() {
            target.write(wave, lanes, &workspace.results[index], undefined.map(|it| &it[index]))?;
        }
        Ok(())
    }
}
