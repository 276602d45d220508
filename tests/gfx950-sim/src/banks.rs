//! LDS bank conflicts.
//!
//! LDS serves an instruction in phases, each for a fixed set of lanes. A phase takes one more cycle
//! for each further dword that its busiest bank must deliver. AMD does not document gfx950's
//! phases: those of 8 to 16 bytes follow the measurements that HipKittens reports, and the rest are
//! gfx942's. A transposed read counts as a plain one of its size.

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
    let extra = |phase: u64| {
        let dwords = || {
            let of_lane =
                |lane: usize| addresses[lane] / 4..(addresses[lane] + size as u32).div_ceil(4);
            lanes_of(phase & lanes).flat_map(of_lane)
        };
        let bank = |dword: u32| (dword & (banks - 1)) as usize % 64;
        // Most phases ask each bank for one dword, which is quick to see.
        let mut served = [u32::MAX; 64];
        let mut is_free = true;
        dwords().for_each(|dword| {
            let before = std::mem::replace(&mut served[bank(dword)], dword);
            is_free &= before == u32::MAX || before == dword;
        });
        if is_free {
            return 0;
        }
        let mut distinct: Vec<u32> = dwords().collect();
        distinct.sort_unstable();
        distinct.dedup();
        let mut demand = [0_u64; 64];
        distinct.into_iter().for_each(|dword| demand[bank(dword)] += 1);
        demand.into_iter().fold(1, u64::max) - 1
    };
    phases.map(extra).sum()
}
