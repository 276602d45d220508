//! Where the ALUs get each dword of an operand, and where the vector ALU puts those of a result.

use crate::error::{Fault, Outcome};
use crate::floats::F16;
use crate::formula::Kind;
use crate::syntax::{Operand, Syntax, unknown};
use crate::value::{ALL, Lanes, Tracked, Vector, Word, nonzero, spread};
use crate::wave::Wave;

/// Where a dword comes from.
#[derive(Clone, Copy)]
pub enum Place {
    Vector(usize),
    Scalar(usize),
    Constant(u32),
    /// Each lane's bit of a pair of scalar registers.
    Mask(usize),
}

impl Place {
    /// The dwords of an operand of the type `kind`.
    pub fn dwords(operand: Operand, kind: Kind) -> Outcome<impl Iterator<Item = Self>> {
        let constant =
            |bits: u64| [Self::Constant(bits as u32), Self::Constant((bits >> 32) as u32)];
        let places = match (operand, kind) {
            (Operand::Scalar(first), Kind::Bool) => [Self::Mask(first); 2],
            (Operand::Off, _) | (_, Kind::Bool) => {
                return Err(unknown("an operand of another type"));
            }
            (Operand::Vector(first), _) => [Self::Vector(first), Self::Vector(first + 1)],
            (Operand::Scalar(first), _) => [Self::Scalar(first), Self::Scalar(first + 1)],
            // A literal, unlike an inline constant, is the high half of a double.
            (Operand::Integer(value @ (..-16 | 65..)), Kind::F64) => constant((value as u64) << 32),
            (Operand::Integer(value), _) => constant(value as u64),
            (Operand::Float(value), Kind::F16) => constant(F16.encode(value).into()),
            (Operand::Float(value), Kind::B64 | Kind::F64) => constant(f64::from(value).to_bits()),
            (Operand::Float(value), _) => constant(value.to_bits().into()),
        };
        Ok(places.into_iter().take(kind.dwords()))
    }

    /// Takes an operand of one dword.
    pub fn take(syntax: &mut Syntax) -> Outcome<Self> {
        let first = Self::dwords(syntax.operand(1)?, Kind::B32)?.next();
        first.ok_or_else(|| unknown("an empty operand"))
    }

    /// The value of a place that is the same for all lanes.
    pub fn uniform(self, wave: &Wave) -> Outcome<Word> {
        match self {
            Self::Scalar(register) => wave.scalar(register),
            Self::Constant(bits) => Ok(Word::known(bits)),
            _ => Err(Fault::Illegal("has a vector in place of a scalar")),
        }
    }

    /// The value in each lane. It is a register, or else `spare`.
    pub fn fetch<'a>(self, wave: &'a Wave, spare: &'a mut Vector) -> Outcome<&'a Vector> {
        if let Self::Vector(register) = self {
            return wave.vector(register);
        }
        self.copy_into(wave, spare)?;
        Ok(spare)
    }

    fn copy_into(self, wave: &Wave, target: &mut Vector) -> Outcome {
        match self {
            Self::Vector(register) => target.copy(ALL, wave.vector(register)?),
            Self::Mask(first) => {
                let Tracked { bits, undefined } = wave.pair(first)?;
                target.set(
                    ALL,
                    &spread(bits),
                    (undefined != 0).then(|| spread(undefined)).as_ref(),
                );
            }
            _ => target.fill(self.uniform(wave)?),
        }
        Ok(())
    }
}

/// A run of a dword's bits.
#[derive(Clone, Copy, PartialEq)]
pub struct Field {
    pub low: u32,
    pub width: u32,
}

impl Field {
    pub const DWORD: Self = Self { low: 0, width: 32 };

    pub fn byte(index: u32) -> Self {
        Self { low: 8 * index, width: 8 }
    }

    pub fn half(index: u32) -> Self {
        Self { low: 16 * index, width: 16 }
    }

    /// Takes an SDWA modifier such as `src0_sel:WORD_1`.
    pub fn take(syntax: &mut Syntax, name: &str) -> Outcome<Option<Self>> {
        let parse = |value: &str| match value.split_once('_').map(|it| (it.0, it.1.parse())) {
            None if value == "DWORD" => Ok(Self::DWORD),
            Some(("BYTE", Ok(index))) => Ok(Self::byte(index)),
            Some(("WORD", Ok(index))) => Ok(Self::half(index)),
            _ => Err(unknown(format!("`{name}:{value}`"))),
        };
        syntax.modifier(name).map(parse).transpose()
    }

    fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width) << self.low
    }
}

/// A dword of an operand, and what its modifiers do to it, in this order.
#[derive(Clone, Copy)]
pub struct Source {
    pub place: Place,
    pub field: Field,
    pub is_signed: bool,
    /// The sign bit if it is cleared, and if it is then flipped.
    pub abs: u32,
    pub neg: u32,
}

impl Source {
    /// Takes an operand, with the `-`, `|..|`, `neg(..)` or `sext(..)` around it.
    pub fn take(syntax: &mut Syntax, kind: Kind) -> Outcome<Vec<Self>> {
        let mut word = syntax.word()?;
        let is_number = word.trim_start_matches('-').starts_with(|it: char| it.is_ascii_digit());
        let mut strip = |open: &str, close: &str| {
            let inner = word.strip_prefix(open).and_then(|word| word.strip_suffix(close));
            inner.map(|inner| word = inner).is_some()
        };
        let is_signed = strip("sext(", ")");
        let is_negated = strip("neg(", ")") || !is_number && strip("-", "");
        let is_absolute = strip("|", "|");
        let sign = match kind {
            _ if !is_negated && !is_absolute => 0,
            Kind::F16 => 1 << 15,
            Kind::F32 | Kind::B32 | Kind::F64 => 1 << 31,
            _ => return Err(unknown("a sign on an operand that is no float")),
        };
        let (abs, neg) = (sign * u32::from(is_absolute), sign * u32::from(is_negated));
        let dwords = if kind == Kind::Bool { 2 } else { kind.dwords() };
        let places = Place::dwords(syntax.parse(word, dwords)?, kind)?;
        let source = |(dword, place)| {
            let [abs, neg] = if dword + 1 == kind.dwords() { [abs, neg] } else { [0; 2] };
            Self { place, field: Field::DWORD, is_signed, abs, neg }
        };
        Ok(places.enumerate().map(source).collect())
    }

    /// The value in each lane. It is a register, or else `spare`.
    pub fn fetch<'a>(&self, wave: &'a Wave, spare: &'a mut Vector) -> Outcome<&'a Vector> {
        let Self { place, field, is_signed, abs, neg } = *self;
        if field.width == 32 && abs | neg == 0 {
            return place.fetch(wave, spare);
        }
        place.copy_into(wave, spare)?;
        let (above, unused) = (32 - field.width - field.low, 32 - field.width);
        let kept = !abs & if is_signed { !0 } else { !0 >> unused };
        spare.shuffle(|bits| ((bits << above) as i32 >> unused) as u32 & kept);
        spare.bits.iter_mut().for_each(|bits| *bits ^= neg);
        Ok(spare)
    }
}

/// Where a dword of a result goes.
#[derive(Clone, Copy)]
pub enum Target {
    /// A field of a register. The other bits are kept, or else cleared.
    Vector { register: usize, field: Field, keeps_rest: bool },
    /// A bit for each lane, in a pair of scalar registers. Those of inactive lanes are cleared.
    Mask(usize),
}

impl Target {
    pub fn whole(register: usize) -> Self {
        Self::Vector { register, field: Field::DWORD, keeps_rest: false }
    }

    pub fn write(
        self,
        wave: &mut Wave,
        lanes: u64,
        bits: &Lanes,
        undefined: Option<&Lanes>,
    ) -> Outcome {
        match self {
            Self::Mask(first) => {
                let mask = Tracked { bits: nonzero(bits), undefined: undefined.map_or(0, nonzero) };
                return wave.set_pair(first, mask.map(|mask| mask & lanes));
            }
            Self::Vector { register, field: Field::DWORD, .. } => {
                wave.vector_mut(register)?.set(lanes, bits, undefined);
            }
            Self::Vector { register, field, keeps_rest } => {
                let (old, kept) =
                    (wave.vector_mut(register)?, if keeps_rest { !field.mask() } else { 0 });
                let undefined = undefined.unwrap_or(&[0; _]);
                let merged = Vector::from_fn(|lane| {
                    let new = Word { bits: bits[lane], undefined: undefined[lane] };
                    new.zip(old.lane(lane), |new, old| new << field.low & field.mask() | old & kept)
                });
                old.copy(lanes, &merged);
            }
        }
        Ok(())
    }
}
