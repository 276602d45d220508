//! Skews a loop in which one dot feeds another, so that the matrix unit works while the threads do.
//!
//! The second dot, the *laggard*, runs a step late. It is issued right behind the next step's first
//! dot, the *leader*, and finishes while the threads work on the leader's result:
//!
//! ```text
//! for j { s = lead(j); p = work(s); lag(p, j) }
//!
//! p = work(lead(first))
//! for j after first { s = lead(j); lag(p, j - 1); p = work(s) }
//! lag(p, last)
//! ```
//!
//! Every operation keeps its operands, so the results do not change.

mod parts;
mod rewrite;
mod steps;

use std::collections::HashMap;

use zellige_dsl::ir::{Block, Inst, Kernel, Op};

use self::parts::Parts;
use super::instructions::Instructions;
use super::layouts::Layouts;
use super::simplify::remove_dead_code;
use super::transfers::Transfers;
use crate::machine::{Machine, Reason};

/// The registers that a thread needs beside the tiles of such a loop.
const SPARE_REGISTERS: usize = 20;

/// With fewer than these beyond that, a mask or a closure makes the loop spill.
const COMFORT_REGISTERS: usize = 8;

/// The outcome of this pass.
#[derive(Default)]
pub struct Skews {
    /// By the body of the loop.
    pub loops: HashMap<Block, Skew>,
    /// Why a loop in which one dot feeds another is as it was written.
    pub declined: HashMap<Block, Reason>,
    /// Whether some loop leaves so few registers that the producer should give up all it can.
    pub is_cramped: bool,
}

/// The two dots of a skewed loop that are in flight together.
#[derive(Clone, Copy)]
pub struct Skew {
    pub leader: Inst,
    pub laggard: Inst,
    /// The last instruction that runs while the laggard does.
    pub cover: Inst,
}

/// Skews every loop that allows it, unless there is an `objection`.
pub fn skew(
    kernel: &mut Kernel,
    machine: &dyn Machine,
    instructions: &mut Instructions,
    objection: Option<Reason>,
) -> Skews {
    let mut skews = Skews::default();
    for looping in kernel.walk(kernel.body) {
        let Op::For { body, .. } = kernel[looping].op else { continue };
        let Some(parts) = Parts::of(kernel, instructions, looping) else { continue };
        let parts = parts.and_then(|parts| {
            let needed = parts.registers(kernel, instructions) + SPARE_REGISTERS;
            let available = machine.registers(instructions.team.warps);
            let left = available.checked_sub(needed);
            let left = left.ok_or(format!("it would take {needed} of {available} registers"))?;
            objection.clone().map_or(Ok((parts, left)), Err)
        });
        match parts {
            Ok((parts, left)) => {
                skews.is_cramped |= left < COMFORT_REGISTERS;
                skews.loops.extend([rewrite::rewrite(kernel, instructions, &parts)]);
            }
            Err(reason) => drop(skews.declined.insert(body, reason)),
        }
    }
    remove_dead_code(kernel);
    skews
}

impl Skews {
    /// Why the skewed loops cannot run as they were laid out. Threads that write to shared memory
    /// all meet at a barrier, and could overwrite the operands of a dot in flight.
    pub fn objection(
        &self,
        kernel: &Kernel,
        layouts: &Layouts,
        transfers: &Transfers,
    ) -> Option<Reason> {
        let writes_shared = |inst: Inst| {
            let is_shared = kernel[inst].results.iter().any(|&x| layouts.shared(x).is_some());
            is_shared && !transfers.prefetches.contains_key(&inst)
                || layouts.exchanged_elements(kernel, inst).is_some()
        };
        let mut insts = self.loops.keys().flat_map(|&body| kernel.walk(body));
        insts.any(writes_shared).then(|| "its threads write to shared memory".to_owned())
    }
}
