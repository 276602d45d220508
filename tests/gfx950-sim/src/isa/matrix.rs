//! The matrix instructions: D = A B + C, on square tiles of 16 or 32.
//!
//! With S the side, lane `S g + i` holds part `g` of row `i` of A, and likewise of column `i` of B.
//! If it has n elements of the K, low bits first, then:
//!
//! ```text
//! element j            k = n g + j
//!   of 32 fp8 values   k = 16 g + (K / 2) (j / 16) + j % 16
//! its scale            that of k from 32 g to 32 g + 31
//! register r of C, D   column i, row 4 g + r % 4 + 8 (r / 4)
//! ```

use std::array;

use super::operands::Place;
use super::product::{Matrices, Unpacked};
use super::{Action, action};
use crate::error::{Fault, Outcome};
use crate::floats::{self, BF16, E2M1, E4M3, E5M2, Format};
use crate::formula::Kind;
use crate::launch::WrongRule;
use crate::syntax::{Syntax, unknown};
use crate::value::{ALL, LANES, Lanes, Vector, lanes_of, with_fma};
use crate::wave::Wave;

#[derive(Clone, Copy, PartialEq)]
enum Element {
    Float(Format),
    F32,
    I8,
}

/// A or B.
struct Factor {
    first: usize,
    element: Element,
    /// The register of its scales, and their byte.
    scale: Option<(usize, u32)>,
}

struct Mfma {
    depth: usize,
    factors: [Factor; 2],
    /// The first register of C, or the constant in all of them.
    addend: Place,
    target: usize,
}

pub fn decode(syntax: &mut Syntax) -> Outcome<Option<Action>> {
    let Some(name) = syntax.opcode.strip_prefix("v_mfma_") else { return Ok(None) };
    let (name, is_scaled) = name.strip_prefix("scale_").map_or((name, false), |name| (name, true));
    let (shape, elements) = match name.split('_').collect::<Vec<_>>()[..] {
        ["f32", shape, "f8f6f4"] => (shape, [selected(syntax, "cbsz")?, selected(syntax, "blgp")?]),
        ["f32", shape, "f32"] => (shape, [Element::F32; 2]),
        ["i32", shape, "i8"] => (shape, [Element::I8; 2]),
        ["f32", shape, both] if let Some(both) = Format::named(both) => {
            (shape, [Element::Float(both); 2])
        }
        ["f32", shape, a, b] if let (Some(a), Some(b)) = (Format::named(a), Format::named(b)) => {
            (shape, [a, b].map(Element::Float))
        }
        _ => return Ok(None),
    };
    let sizes: Vec<usize> = shape.split('x').filter_map(|size| size.parse().ok()).collect();
    let [side @ (16 | 32), _, depth] = sizes[..] else { return Ok(None) };

    let accumulators = side * side / LANES;
    let target = syntax.vector(accumulators)?;
    let mut factor = |element: Element| {
        let first = syntax.vector(side * depth / LANES * element.bits() / 32)?;
        Ok(Factor { first, element, scale: None })
    };
    let mut factors = [factor(elements[0])?, factor(elements[1])?];
    let addend = Place::dwords(syntax.operand(accumulators)?, Kind::F32)?.next();
    let addend = addend.ok_or_else(|| unknown("no addend"))?;
    if is_scaled {
        let [low, high] = ["op_sel", "op_sel_hi"].map(|name| syntax.digits(name, 1).unwrap_or(0));
        for (index, factor) in factors.iter_mut().enumerate() {
            // The hardware misreads a scale that is not in a vector register.
            let byte = low >> index & 1 | (high >> index & 1) << 1;
            factor.scale = Some((syntax.vector(1)?, byte));
        }
    }
    let mfma = Mfma { depth, factors, addend, target };
    Ok(Some(action(move |wave, machine| {
        let (matrices, rule) = (&mut machine.workspace.matrices, machine.wrong_rule);
        with_fma(
            #[inline(always)]
            || match side {
                16 => mfma.execute::<16>(wave, matrices, rule),
                _ => mfma.execute::<32>(wave, matrices, rule),
            },
        )
    })))
}

/// Takes the modifier that gives the format of a factor.
fn selected(syntax: &mut Syntax, name: &str) -> Outcome<Element> {
    match syntax.number(name)?.unwrap_or(0) {
        0 => Ok(Element::Float(E4M3)),
        1 => Ok(Element::Float(E5M2)),
        4 => Ok(Element::Float(E2M1)),
        _ => Err(unknown("a 6-bit format")),
    }
}

impl Element {
    fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize,
            Self::F32 => 32,
            Self::I8 => 8,
        }
    }

    /// The element at bit `low` of each lane.
    #[inline(always)]
    fn decode(self, lanes: &Lanes, low: usize) -> [f32; LANES] {
        let mut values = [0.0; LANES];
        let pairs = values.iter_mut().zip(lanes);
        match self {
            Self::Float(BF16) => {
                pairs.for_each(|(to, bits)| *to = f32::from_bits(bits >> low << 16))
            }
            Self::Float(format) => {
                for (to, bits) in pairs {
                    *to = format.decode(bits >> low);
                }
            }
            Self::F32 => pairs.for_each(|(to, bits)| *to = f32::from_bits(*bits)),
            // The sums of a block of these are exact in `f32`.
            Self::I8 => pairs.for_each(|(to, bits)| *to = f32::from((bits >> low) as i8)),
        }
        values
    }
}

impl Factor {
    /// Gives the mask of the rows or columns that have undefined bits.
    #[inline(always)]
    fn unpack<const S: usize>(
        &self,
        wave: &Wave,
        depth: usize,
        into: &mut Unpacked,
        rule: Option<WrongRule>,
    ) -> Outcome<u64> {
        let (bits, count) = (self.element.bits(), S * depth / LANES);
        let is_split = match (bits, count) {
            (8, 32) => rule != Some(WrongRule::ConsecutiveFp8),
            (4, _) => rule == Some(WrongRule::SplitFp4),
            _ => false,
        };
        let flip = usize::from(bits == 4 && rule == Some(WrongRule::HighNibbleFirst));
        let mut tainted = self.unpack_scales::<S>(wave, &mut into.scales, rule)?;
        let by_k = into.values.as_chunks_mut::<S>().0;
        for j in 0..count {
            let at = (j ^ flip) * bits;
            let register = wave.vector(self.first + at / 32)?;
            tainted |= register.tainted();
            let (first, stride) =
                if is_split { (depth / 2 * (j / 16) + j % 16, 16) } else { (j, count) };
            let values = self.element.decode(&register.bits, at % 32);
            for (g, values) in values.as_chunks::<S>().0.iter().enumerate() {
                by_k[first + stride * g] = *values;
            }
        }
        Ok(lanes_of(tainted).fold(0, |mask, lane| mask | 1 << (lane % S)))
    }

    /// Gives the mask of the lanes whose scale is undefined.
    #[inline(always)]
    fn unpack_scales<const S: usize>(
        &self,
        wave: &Wave,
        scales: &mut [f64; LANES],
        rule: Option<WrongRule>,
    ) -> Outcome<u64> {
        let Some((register, mut byte)) = self.scale else {
            scales.fill(1.0);
            return Ok(0);
        };
        if rule == Some(WrongRule::SwappedScaleByte) {
            byte = byte >> 1 | (byte & 1) << 1;
        }
        let mut codes = wave.vector(register)?.clone();
        codes.shuffle(|bits| bits >> (8 * byte) & 0xff);
        for (scale, &code) in scales.iter_mut().zip(&codes.bits) {
            *scale = floats::scale(code as u8);
        }
        if rule == Some(WrongRule::ScalesByRow) {
            *scales = array::from_fn(|at| scales[at % S * (LANES / S) + at / S]);
        }
        Ok(codes.tainted())
    }
}

impl Mfma {
    #[inline(always)]
    fn execute<const S: usize>(
        &self,
        wave: &mut Wave,
        matrices: &mut Matrices,
        rule: Option<WrongRule>,
    ) -> Outcome {
        if wave.exec() != ALL {
            return Err(Fault::Illegal("ignores EXEC, but some lanes are inactive"));
        }
        let mut tainted = [0; 2];
        for (index, into) in matrices.factors.iter_mut().enumerate() {
            tainted[index] = self.factors[index].unpack::<S>(wave, self.depth, into, rule)?;
        }
        let ([rows, columns], products) = (tainted, matrices.multiply::<S>(self.depth));

        // Four registers of D may overlap those of C in part, and C is read first.
        let is_above = matches!(self.addend, Place::Vector(first) if first < self.target);
        let (count, mut constant) = (S * S / LANES, Vector::ZERO);
        for register in (0..count).map(|it| if is_above { count - 1 - it } else { it }) {
            let row = |g: usize| match rule {
                Some(WrongRule::SpreadAccumulator) => g + LANES / S * register,
                _ => 4 * g + register % 4 + 8 * (register / 4),
            };
            let addend = match self.addend {
                Place::Vector(first) => wave.vector(first + register)?,
                place => place.fetch(wave, &mut constant)?,
            };
            let (mut sums, lanes) = (addend.bits, addend.tainted());
            for (g, sums) in sums.as_chunks_mut::<S>().0.iter_mut().enumerate() {
                self.add(sums, &products[row(g)]);
            }
            let undefined = (rows | columns | lanes != 0).then(|| {
                let tainted = |lane| rows >> row(lane / S) | columns >> (lane % S) | lanes >> lane;
                array::from_fn(|lane| if tainted(lane) & 1 == 1 { !0 } else { 0 })
            });
            wave.vector_mut(self.target + register)?.set(ALL, &sums, undefined.as_ref());
        }
        Ok(())
    }

    #[inline(always)]
    fn add<const S: usize>(&self, sums: &mut [u32; S], products: &[f64; S]) {
        for (sum, &product) in sums.iter_mut().zip(products) {
            *sum = match self.factors[0].element {
                Element::I8 => sum.wrapping_add_signed(product as i32),
                _ => ((f64::from(f32::from_bits(*sum)) + product) as f32).to_bits(),
            };
        }
    }
}
