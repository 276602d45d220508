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
//!
//! Each block of 32 products is summed in `f32`, and the blocks and C in `f64`. The hardware's order
//! is not known, so only sums that are exact can be expected to match it.

use std::array;

use super::operands::Place;
use super::{Action, action};
use crate::error::{Fault, Outcome};
use crate::floats::{self, BF16, E2M1, E4M3, E5M2, Format};
use crate::formula::Kind;
use crate::launch::WrongRule;
use crate::syntax::{Syntax, unknown};
use crate::value::{ALL, LANES, Lanes, Vector, lanes_of, with_fma};
use crate::wave::Wave;

/// The elements of the largest A or B, and of the largest C.
const OPERAND: usize = 2048;
const TILE: usize = 1024;
/// The elements along K that share a scale.
const BLOCK: usize = 32;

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

/// Room for the operands of an MFMA, in the order of their indices.
pub struct Matrices {
    factors: [Unpacked; 2],
    products: [f64; TILE],
}

/// A or B, by k and then by row or column.
struct Unpacked {
    values: [f32; OPERAND],
    scales: [f64; LANES],
    /// The rows or columns that have undefined bits.
    tainted: u64,
}

impl Default for Matrices {
    fn default() -> Self {
        let factor = || Unpacked { values: [0.0; _], scales: [1.0; _], tainted: 0 };
        Self { factors: [factor(), factor()], products: [0.0; _] }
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
        for (factor, unpacked) in self.factors.iter().zip(&mut matrices.factors) {
            self.unpack::<S>(factor, wave, unpacked, rule)?;
        }
        let ([a, b], products) = (&matrices.factors, matrices.products.as_chunks_mut::<S>().0);
        multiply(a, b, self.depth, &mut products[..S]);

        // Four registers of D may overlap those of C in part, and C is read first.
        let is_above = matches!(self.addend, Place::Vector(first) if first < self.target);
        let count = S * S / LANES;
        let mut constant = Vector::UNDEFINED;
        for register in (0..count).map(|it| if is_above { count - 1 - it } else { it }) {
            let row = |part: usize| match rule {
                Some(WrongRule::SpreadAccumulator) => part + LANES / S * register,
                _ => 4 * part + register % 4 + 8 * (register / 4),
            };
            let addend = match self.addend {
                Place::Vector(first) => wave.vector(first + register)?,
                place => place.fetch(wave, &mut constant)?,
            };
            let mut sums = addend.bits;
            for (part, sums) in sums.as_chunks_mut::<S>().0.iter_mut().enumerate() {
                let pairs = sums.iter_mut().zip(&products[row(part)]);
                if self.factors[0].element == Element::I8 {
                    pairs
                        .for_each(|(sum, &product)| *sum = sum.wrapping_add(product as i32 as u32));
                } else {
                    let add = |sum, product| {
                        ((f64::from(f32::from_bits(sum)) + product) as f32).to_bits()
                    };
                    pairs.for_each(|(sum, &product)| *sum = add(*sum, product));
                }
            }
            let undefined = (a.tainted | b.tainted | addend.tainted() != 0).then(|| {
                let tainted = |lane| {
                    a.tainted >> row(lane / S) | b.tainted >> (lane % S) | addend.tainted() >> lane
                };
                array::from_fn(|lane| (tainted(lane) as u32 & 1).wrapping_neg())
            });
            wave.vector_mut(self.target + register)?.set(ALL, &sums, undefined.as_ref());
        }
        Ok(())
    }

    #[inline(always)]
    fn unpack<const S: usize>(
        &self,
        factor: &Factor,
        wave: &Wave,
        into: &mut Unpacked,
        rule: Option<WrongRule>,
    ) -> Outcome {
        let (bits, count) = (factor.element.bits(), S * self.depth / LANES);
        let is_split = match (bits, count) {
            (8, 32) => rule != Some(WrongRule::ConsecutiveFp8),
            (4, _) => rule == Some(WrongRule::SplitFp4),
            _ => false,
        };
        let flip = usize::from(bits == 4 && rule == Some(WrongRule::HighNibbleFirst));
        let (by_k, mut tainted) = (into.values.as_chunks_mut::<S>().0, 0);
        for j in 0..count {
            let at = (j ^ flip) * bits;
            let register = wave.vector(factor.first + at / 32)?;
            tainted |= register.tainted();
            let values = factor.element.decode(&register.bits, at % 32);
            for (g, values) in values.as_chunks::<S>().0.iter().enumerate() {
                let k = if is_split {
                    16 * g + self.depth / 2 * (j / 16) + j % 16
                } else {
                    count * g + j
                };
                by_k[k] = *values;
            }
        }

        into.scales = [1.0; LANES];
        if let Some((register, byte)) = factor.scale {
            let byte = if rule == Some(WrongRule::SwappedScaleByte) {
                byte >> 1 | (byte & 1) << 1
            } else {
                byte
            };
            let scales = wave.vector(register)?;
            for (scale, codes) in into.scales.iter_mut().zip(&scales.bits) {
                *scale = floats::scale((codes >> (8 * byte)) as u8);
            }
            if rule == Some(WrongRule::ScalesByRow) {
                into.scales = array::from_fn(|at| into.scales[at % S * (LANES / S) + at / S]);
            }
            let is_undefined =
                |&lane: &usize| scales.lane(lane).undefined >> (8 * byte) & 0xff != 0;
            tainted |= lanes_of(scales.tainted())
                .filter(is_undefined)
                .fold(0, |mask, lane| mask | 1 << lane);
        }
        into.tainted = lanes_of(tainted).fold(0, |mask, lane| mask | 1 << (lane % S));
        Ok(())
    }
}

/// A B, in pieces of 4 rows by 16 columns that stay in the host's registers.
#[inline(always)]
fn multiply<const S: usize>(a: &Unpacked, b: &Unpacked, depth: usize, products: &mut [[f64; S]]) {
    products.fill([0.0; S]);
    let [a_blocks, b_blocks] = [a, b].map(|it| it.values.as_chunks::<S>().0[..depth].chunks(BLOCK));
    for (block, (a_block, b_block)) in a_blocks.zip(b_blocks).enumerate() {
        for piece in 0..S * S / 64 {
            let (top, half) = (piece % (S / 4) * 4, piece / (S / 4));
            let mut sums = [[0.0; 16]; 4];
            for (a, b) in a_block.iter().zip(b_block) {
                let b = &b.as_chunks().0[half];
                accumulate(&mut sums[0], a[top], b);
                accumulate(&mut sums[1], a[top + 1], b);
                accumulate(&mut sums[2], a[top + 2], b);
                accumulate(&mut sums[3], a[top + 3], b);
            }
            let b_scales: [f64; 16] = b.scales[S * block..].as_chunks().0[half];
            for (row, sums) in (top..).zip(sums) {
                let a_scale = a.scales[S * block + row];
                let products: &mut [f64; 16] = &mut products[row].as_chunks_mut().0[half];
                for column in 0..16 {
                    products[column] += f64::from(sums[column]) * (a_scale * b_scales[column]);
                }
            }
        }
    }
}

#[inline(always)]
fn accumulate(sums: &mut [f32; 16], a: f32, b: &[f32; 16]) {
    for column in 0..16 {
        sums[column] = a.mul_add(b[column], sums[column]);
    }
}
