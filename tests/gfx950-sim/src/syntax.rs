//! The text of one instruction, from which a decoder takes the operands and modifiers that it
//! knows. Whatever is left makes the instruction unknown.

use std::collections::VecDeque;
use std::fmt::Display;

use crate::descriptor::Descriptor;
use crate::error::{Fault, Outcome};
use crate::wave::{EXEC, M0, SCC, VCC};

/// The SGPRs that a kernel may name.
const SGPRS: usize = 102;

pub struct Syntax<'a> {
    /// The mnemonic without the suffix for its encoding.
    pub opcode: &'a str,
    /// A decoder adds those that are implicit.
    pub operands: VecDeque<&'a str>,
    /// The low half of the encoding's first dword.
    pub immediate: u16,
    /// The index of the instruction that a branch leads to.
    pub target: Option<usize>,
    /// Each name and value. The value of a flag is empty.
    modifiers: Vec<(&'a str, &'a str)>,
    descriptor: &'a Descriptor,
}

#[derive(Clone, Copy)]
pub enum Operand {
    /// The first VGPR, or an AGPR by its place behind the VGPRs.
    Vector(usize),
    Scalar(usize),
    Integer(i64),
    Float(f32),
    Off,
}

pub fn unknown(what: impl Display) -> Fault {
    Fault::Unknown(what.to_string())
}

impl<'a> Syntax<'a> {
    pub fn new(
        text: &'a str,
        immediate: u16,
        target: Option<usize>,
        descriptor: &'a Descriptor,
    ) -> Self {
        let mut depth = 0;
        let mut words = text.split(|letter| {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            letter == ' ' && depth == 0
        });
        let mnemonic = words.next().unwrap_or_default();
        let suffixes = ["_e32", "_e64", "_sdwa", "_dpp"];
        let opcode = suffixes.iter().find_map(|it| mnemonic.strip_suffix(it)).unwrap_or(mnemonic);

        let mut operands = VecDeque::new();
        if !matches!(opcode, "s_waitcnt" | "buffer_wbl2" | "buffer_inv") {
            for word in words.by_ref() {
                operands.push_back(word.trim_end_matches(','));
                if !word.ends_with(',') {
                    break;
                }
            }
        }
        let modifier = |word: &'a str| {
            let call = || word.strip_suffix(')')?.split_once('(');
            word.split_once(':').or_else(call).unwrap_or((word, ""))
        };
        let modifiers = words.map(modifier).collect();
        Self { opcode, operands, immediate, target, modifiers, descriptor }
    }

    /// Fails if anything was not taken.
    pub fn finish(self) -> Outcome {
        match (self.operands.front(), self.modifiers.first()) {
            (Some(operand), _) => Err(unknown(format!("the operand `{operand}`"))),
            (_, Some((name, _))) => Err(unknown(format!("the modifier `{name}`"))),
            (None, None) => Ok(()),
        }
    }

    /// Takes the text of the next operand.
    pub fn word(&mut self) -> Outcome<&'a str> {
        self.operands.pop_front().ok_or_else(|| unknown("fewer operands than usual"))
    }

    /// Takes an operand of `dwords` registers, or a constant.
    pub fn operand(&mut self, dwords: usize) -> Outcome<Operand> {
        let word = self.word()?;
        self.parse(word, dwords)
    }

    /// Takes `dwords` vector registers, and gives the first.
    pub fn vector(&mut self, dwords: usize) -> Outcome<usize> {
        match self.operand(dwords)? {
            Operand::Vector(first) => Ok(first),
            _ => Err(unknown("something else in place of a vector register")),
        }
    }

    /// Takes `dwords` scalar registers, and gives the first.
    pub fn scalar(&mut self, dwords: usize) -> Outcome<usize> {
        match self.operand(dwords)? {
            Operand::Scalar(first) => Ok(first),
            _ => Err(unknown("something else in place of a scalar register")),
        }
    }

    pub fn parse(&self, word: &str, dwords: usize) -> Outcome<Operand> {
        let operand = match (word, dwords) {
            ("off", _) => Some(Operand::Off),
            ("vcc", 2) | ("vcc_lo", 1) => Some(Operand::Scalar(VCC)),
            ("vcc_hi", 1) => Some(Operand::Scalar(VCC + 1)),
            ("exec", 2) | ("exec_lo", 1) => Some(Operand::Scalar(EXEC)),
            ("exec_hi", 1) => Some(Operand::Scalar(EXEC + 1)),
            ("m0", 1) => Some(Operand::Scalar(M0)),
            ("src_scc", 1) => Some(Operand::Scalar(SCC)),
            _ if word.contains('.') => word.parse().ok().map(Operand::Float),
            _ => self.registers(word, dwords).or_else(|| integer(word).map(Operand::Integer)),
        };
        operand.ok_or_else(|| unknown(format!("the operand `{word}`")))
    }

    /// Reads `v7` or `s[4:5]`, if these are `dwords` registers that the descriptor allocates.
    fn registers(&self, word: &str, dwords: usize) -> Option<Operand> {
        let (file, range) = word.split_at_checked(1)?;
        let (first, last) =
            range.trim_matches(['[', ']']).split_once(':').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        let Descriptor { first_agpr, vector_registers, .. } = *self.descriptor;
        match file {
            _ if last + 1 != first + dwords => None,
            "s" if last < SGPRS => Some(Operand::Scalar(first)),
            "v" if last < first_agpr.min(vector_registers) => Some(Operand::Vector(first)),
            "a" if first_agpr + last < vector_registers => {
                Some(Operand::Vector(first_agpr + first))
            }
            _ => None,
        }
    }

    /// Takes a modifier, and gives its value.
    pub fn modifier(&mut self, name: &str) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|modifier| modifier.0 == name)?;
        Some(self.modifiers.remove(index).1)
    }

    /// Takes a modifier, and says whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.modifier(name).is_some()
    }

    /// Takes a modifier such as `offset:16`.
    pub fn number(&mut self, name: &str) -> Outcome<Option<i64>> {
        let parse = |value| integer(value).ok_or_else(|| unknown(format!("`{name}:{value}`")));
        self.modifier(name).map(parse).transpose()
    }

    /// Takes a modifier such as `op_sel:[0,1]`, and packs its digits, each of `bits`, first lowest.
    pub fn digits(&mut self, name: &str, bits: u32) -> Option<u32> {
        let digits = self.modifier(name)?.chars().rev().filter_map(|letter| letter.to_digit(10));
        Some(digits.fold(0, |packed, digit| packed << bits | digit))
    }
}

fn integer(word: &str) -> Option<i64> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let (radix, digits) = digits.strip_prefix("0x").map_or((10, digits), |digits| (16, digits));
    Some((u64::from_str_radix(digits, radix).ok()? as i64).wrapping_mul(sign))
}
