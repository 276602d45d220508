//! LDS bank conflicts.
//!
//! LDS serves an instruction in phases, each for a fixed set of lanes. A phase takes one more cycle
//! for each further dword that its busiest bank must deliver. The phases are not from AMD's manual.
//! Our evidence is that Triton's layouts for gfx950 have no conflicts under them. A transposed read
//! counts as a plain one of its size, and a misaligned access as an aligned one.

use crate::value::{Lanes, lanes_of};

/// Whether an instruction reads or writes LDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// `ds_read*`.
    Read,
    /// `ds_write*`. A direct load writes consecutive bytes, and has no conflicts.
    Write,
}

/// An instruction that lost cycles to bank conflicts during a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BankConflict {
    /// Its address in the code object.
    pub address: u64,
    /// Its text.
    pub instruction: String,
    /// Whether it reads or writes.
    pub direction: Direction,
    /// How often a wave executed it.
    pub executions: u64,
    /// The cycles that it lost in all.
    pub extra_cycles: u64,
}

/// The number of banks, and the phases of lanes 0 to 31. The other lanes repeat them.
fn phases(direction: Direction, size: usize) -> (u32, &'static [u32]) {
    match (direction, size) {
        (_, ..=4) => (32, &[0xffff_ffff]),
        (Direction::Read, 8) => (64, &[0xffff_ffff]),
        (Direction::Read, 12) => (32, &[0x00f0_000f, 0x000f_00f0, 0xf000_0f00, 0x0f00_f000]),
        (Direction::Read, _) => (64, &[0x0ff0_f00f, 0xf00f_0ff0]),
        (Direction::Write, 8) => (32, &[0x0000_ffff, 0xffff_0000]),
        (Direction::Write, _) => (32, &[0x0000_00ff, 0x0000_ff00, 0x00ff_0000, 0xff00_0000]),
    }
}

/// The cycles that `lanes` lose when each accesses `size` bytes.
pub(crate) fn extra_cycles(
    direction: Direction,
    size: usize,
    addresses: &Lanes,
    lanes: u64,
) -> u64 {
    let (banks, phases) = phases(direction, size);
    let phases = phases.iter().flat_map(|&phase| [u64::from(phase), u64::from(phase) << 32]);
    // An aligned access takes a slot of neighbouring banks, so slots conflict as their banks do.
    let shift = size.next_power_of_two().max(4).ilog2();
    let slots = (4 * banks) >> shift;
    let extra = |phase: u64| {
        let (mut demand, mut served, mut count, mut most) = ([0_u8; 32], [0; 32], 0, 1);
        for lane in lanes_of(phase & lanes) {
            let wanted = addresses[lane] >> shift;
            let demand = &mut demand[(wanted & (slots - 1)) as usize];
            if *demand == 0 || !served[..count].contains(&wanted) {
                (served[count], count) = (wanted, count + 1);
                *demand += 1;
                most = most.max(*demand);
            }
        }
        u64::from(most - 1)
    };
    phases.map(extra).sum()
}
