//! Instructions that move values between lanes, or that depend on a lane's number.

use std::array;

use super::operands::Place;
use super::{Action, action};
use crate::error::{Fault, Outcome};
use crate::syntax::{Syntax, unknown};
use crate::value::{ALL, LANES, Vector, Word, mask_where};
use crate::wave::{Queue, Wave};

pub fn decode(syntax: &mut Syntax) -> Outcome<Option<Action>> {
    Ok(Some(match syntax.opcode {
        "v_nop" => action(|_, _| Ok(())),
        "v_readfirstlane_b32" => read_lane(syntax.scalar(1)?, syntax.vector(1)?, None),
        "v_readlane_b32" => {
            read_lane(syntax.scalar(1)?, syntax.vector(1)?, Some(Place::take(syntax)?))
        }
        "v_writelane_b32" => {
            write_lane(syntax.vector(1)?, Place::take(syntax)?, Place::take(syntax)?)
        }
        "v_mbcnt_lo_u32_b32" => count_lower_lanes(syntax, 0)?,
        "v_mbcnt_hi_u32_b32" => count_lower_lanes(syntax, 32)?,
        "v_swap_b32" => swap(syntax, 0)?,
        "v_permlane16_swap_b32" => swap(syntax, 16)?,
        "v_permlane32_swap_b32" => swap(syntax, 32)?,
        "ds_bpermute_b32" => backward_permute(syntax)?,
        "ds_swizzle_b32" => swizzle(syntax)?,
        _ => return Ok(None),
    }))
}

fn lane_number(place: Place, wave: &Wave) -> Outcome<usize> {
    Ok(place.uniform(wave)?.defined("a lane's number")? as usize % LANES)
}

fn read_lane(target: usize, source: usize, lane: Option<Place>) -> Action {
    action(move |wave, _| {
        let first_active = wave.exec().trailing_zeros() as usize % LANES;
        let lane = lane.map_or(Ok(first_active), |lane| lane_number(lane, wave))?;
        wave.set_scalar(target, wave.vector(source)?.lane(lane))
    })
}

fn write_lane(target: usize, source: Place, lane: Place) -> Action {
    action(move |wave, _| {
        let (word, lane) = (source.uniform(wave)?, lane_number(lane, wave)?);
        wave.vector_mut(target)?.copy(1 << lane, &Vector::from_fn(|_| word));
        Ok(())
    })
}

/// Adds the bits of a mask that belong to lower lanes. The mask starts at the lane `first`.
fn count_lower_lanes(syntax: &mut Syntax, first: u32) -> Outcome<Action> {
    let (target, mask, addend) = (syntax.vector(1)?, Place::take(syntax)?, Place::take(syntax)?);
    Ok(action(move |wave, _| {
        let [one, other] = &mut [Vector::UNDEFINED; 2];
        let (mask, addend) = (mask.fetch(wave, one)?, addend.fetch(wave, other)?);
        let sums = Vector::from_fn(|lane| {
            let lower = mask.lane(lane).map(|bits| u64::from(bits) << first & !(ALL << lane));
            match (lower.undefined, addend.lane(lane)) {
                (0, Word { bits, undefined: 0 }) => {
                    Word::known(bits.wrapping_add(lower.bits.count_ones()))
                }
                _ => Word::UNDEFINED,
            }
        });
        let exec = wave.exec();
        wave.vector_mut(target)?.copy(exec, &sums);
        Ok(())
    }))
}

/// Trades the lanes of the first register that have the bit `distance` for those of the second that
/// lack it. Without a distance, it trades all.
fn swap(syntax: &mut Syntax, distance: usize) -> Outcome<Action> {
    let registers = [syntax.vector(1)?, syntax.vector(1)?];
    let upper = mask_where(|lane| lane & distance == distance);
    Ok(action(move |wave, _| {
        let exec = wave.exec();
        if (exec & upper) >> distance != exec & upper >> distance {
            return Err(Fault::Illegal("trades with an inactive lane"));
        }
        let (first, second) = (wave.vector(registers[0])?, wave.vector(registers[1])?);
        let [first, second] =
            [second, first].map(|it| Vector::from_fn(|lane| it.lane(lane ^ distance)));
        wave.vector_mut(registers[0])?.copy(exec & upper, &first);
        wave.vector_mut(registers[1])?.copy(exec & upper >> distance, &second);
        Ok(())
    }))
}

/// Each lane gets the value of the lane `from` names, or zero if that is inactive.
fn gather(wave: &mut Wave, target: usize, source: usize, from: &[Option<usize>; LANES]) -> Outcome {
    let (source, exec) = (wave.vector(source)?, wave.exec());
    let gathered = Vector::from_fn(|lane| match from[lane] {
        Some(from) if exec >> from & 1 == 1 => source.lane(from),
        Some(_) => Word::known(0),
        None => Word::UNDEFINED,
    });
    let ticket = wave.issue(Queue::Lds);
    wave.load_vector(target, ticket)?.copy(exec, &gathered);
    Ok(())
}

fn backward_permute(syntax: &mut Syntax) -> Outcome<Action> {
    let (target, address, source) = (syntax.vector(1)?, syntax.vector(1)?, syntax.vector(1)?);
    let offset = syntax.number("offset")?.unwrap_or(0) as u32;
    Ok(action(move |wave, _| {
        let addresses = wave.vector(address)?;
        let from = array::from_fn(|lane| {
            let Word { bits, undefined } = addresses.lane(lane);
            (undefined & 0xff == 0).then_some(bits.wrapping_add(offset) as usize / 4 % LANES)
        });
        gather(wave, target, source, &from)
    }))
}

fn swizzle(syntax: &mut Syntax) -> Outcome<Action> {
    let (target, source) = (syntax.vector(1)?, syntax.vector(1)?);
    // The disassembler spells this in five ways, so it is read from the encoding.
    syntax.modifier("offset");
    let pattern = usize::from(syntax.immediate);
    let (and, or, xor) = (pattern & 31, pattern >> 5 & 31, pattern >> 10 & 31);
    let from = match pattern >> 8 {
        ..0x80 => array::from_fn(|lane| Some((lane & (32 | and) | or) ^ xor)),
        0x80 => array::from_fn(|lane| Some(within_quad(pattern, lane))),
        _ => return Err(unknown("this swizzle")),
    };
    let from = Box::new(from);
    Ok(action(move |wave, _| gather(wave, target, source, &from)))
}

fn within_quad(pattern: usize, lane: usize) -> usize {
    lane & !3 | pattern >> (2 * (lane & 3)) & 3
}

/// The modifiers that take an instruction's first source from other lanes.
pub struct Dpp {
    from: [Option<u8>; LANES],
    /// The lanes that `row_mask` and `bank_mask` leave.
    enabled: u64,
    /// Whether a lane without an active source reads zero. If not, it writes nothing.
    reads_zero: bool,
}

/// The source of a lane, given the modifier's value.
type Control = fn(usize, usize) -> Option<usize>;

impl Dpp {
    /// A row is 16 lanes.
    const CONTROLS: [(&str, Control); 11] = [
        ("row_shl", |lane, by| (lane % 16 + by < 16).then_some(lane + by)),
        ("row_shr", |lane, by| (lane % 16 >= by).then(|| lane - by)),
        ("row_ror", |lane, by| Some(lane & !15 | (lane + 16 - by) & 15)),
        ("wave_shl", |lane, _| (lane < 63).then_some(lane + 1)),
        ("wave_shr", |lane, _| lane.checked_sub(1)),
        ("wave_rol", |lane, _| Some((lane + 1) % LANES)),
        ("wave_ror", |lane, _| Some((lane + 63) % LANES)),
        ("row_mirror", |lane, _| Some(lane ^ 15)),
        ("row_half_mirror", |lane, _| Some(lane ^ 7)),
        ("row_bcast", |lane, last| (lane & !last).checked_sub(1)),
        ("row_newbcast", |lane, index| Some(lane & !15 | index)),
    ];

    pub fn take(syntax: &mut Syntax) -> Outcome<Option<Self>> {
        let Some(rows) = syntax.number("row_mask")? else { return Ok(None) };
        let banks = syntax.number("bank_mask")?.unwrap_or(0xf);
        let from: [_; LANES] = match syntax.digits("quad_perm", 2) {
            Some(pattern) => array::from_fn(|lane| Some(within_quad(pattern as usize, lane))),
            None => {
                let mut controls = Self::CONTROLS.into_iter();
                let found = controls.find_map(|(name, from)| Some((syntax.modifier(name)?, from)));
                let (value, from) = found.ok_or_else(|| unknown("this DPP control"))?;
                array::from_fn(|lane| from(lane, value.parse().unwrap_or(0)))
            }
        };
        Ok(Some(Self {
            from: from.map(|from| from.map(|from| from as u8)),
            enabled: mask_where(|lane| rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1 == 1),
            reads_zero: syntax.flag("bound_ctrl"),
        }))
    }

    /// The moved source, and the lanes that write their result.
    pub fn apply(&self, source: &Vector, exec: u64) -> (Vector, u64) {
        let from = self.from.map(|from| from.filter(|from| exec >> from & 1 == 1));
        let read = |lane: usize| from[lane].map_or(Word::known(0), |from| source.lane(from.into()));
        let has_source = mask_where(|lane| self.reads_zero || from[lane].is_some());
        (Vector::from_fn(read), exec & self.enabled & has_source)
    }
}
