//! What each atomic does to the value in memory.

use crate::floats::{BF16, F16, Format};

/// The new value, from the old one and the operand. The caller drops the bits above its width.
pub type Update = fn(u64, u128) -> u64;

pub struct Atomic {
    /// The dwords in memory, and those of the operand.
    pub dwords: usize,
    pub operand_dwords: usize,
    pub update: Update,
}

impl Atomic {
    /// The atomic whose opcode ends in `name`.
    pub fn named(name: &str) -> Option<Self> {
        let (name, dwords) = name.strip_suffix("_x2").map_or((name, 1), |name| (name, 2));
        let update: Update = match (name, dwords) {
            ("swap", _) => |_, new| new as u64,
            ("add", _) => |old, new| old.wrapping_add(new as u64),
            ("sub", _) => |old, new| old.wrapping_sub(new as u64),
            ("and", _) => |old, new| old & new as u64,
            ("or", _) => |old, new| old | new as u64,
            ("xor", _) => |old, new| old ^ new as u64,
            ("umin", _) => |old, new| old.min(new as u64),
            ("umax", _) => |old, new| old.max(new as u64),
            ("smin", 1) => |old, new| (old as i32).min(new as i32) as u64,
            ("smax", 1) => |old, new| (old as i32).max(new as i32) as u64,
            ("smin", 2) => |old, new| (old as i64).min(new as i64) as u64,
            ("smax", 2) => |old, new| (old as i64).max(new as i64) as u64,
            // The operand is the new value, then the expected one.
            ("cmpswap", 1) => {
                |old, both| if old == (both >> 32) as u64 { both as u64 } else { old }
            }
            ("cmpswap", 2) => {
                |old, both| if old == (both >> 64) as u64 { both as u64 } else { old }
            }
            ("add_f32", 1) => |old, new| {
                (f32::from_bits(old as u32) + f32::from_bits(new as u32)).to_bits().into()
            },
            ("pk_add_f16", 1) => |old, new| add_pairs(F16, old as u32, new as u32),
            ("pk_add_bf16", 1) => |old, new| add_pairs(BF16, old as u32, new as u32),
            _ => return None,
        };
        Some(Self {
            dwords,
            operand_dwords: if name == "cmpswap" { 2 * dwords } else { dwords },
            update,
        })
    }
}

fn add_pairs(format: Format, a: u32, b: u32) -> u64 {
    let sum = |at: u32| format.encode(format.decode(a >> at) + format.decode(b >> at)) << at;
    (sum(0) | sum(16)).into()
}
