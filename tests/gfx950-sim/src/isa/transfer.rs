//! Moves the bytes of a load or store between registers and one [`Chunk`] for each lane.

use std::array;

use crate::error::Outcome;
use crate::memory::low_bytes;
use crate::value::{Chunk, Chunks, Lanes, Vector};
use crate::wave::{Ticket, Wave};

/// What a lane loads or stores.
#[derive(Clone, Copy)]
pub struct Width {
    pub bytes: usize,
    pub is_signed: bool,
    /// Whether a store takes the register's high half.
    is_high: bool,
}

impl Width {
    /// The width that ends an opcode, in the spelling of either global memory or LDS.
    pub fn named(name: &str) -> Option<Self> {
        let (name, is_high) =
            name.strip_suffix("_d16_hi").map_or((name, false), |name| (name, true));
        let bytes = match name {
            "byte" | "b8" => 1,
            "short" | "b16" => 2,
            _ if is_high => return None,
            "ubyte" | "sbyte" | "u8" | "i8" => 1,
            "ushort" | "sshort" | "u16" | "i16" => 2,
            "dword" | "b32" => 4,
            "dwordx2" | "b64" => 8,
            "dwordx3" | "b96" => 12,
            "dwordx4" | "b128" => 16,
            _ => return None,
        };
        Some(Self { bytes, is_signed: matches!(name, "sbyte" | "sshort" | "i8" | "i16"), is_high })
    }

    pub fn of_dwords(dwords: usize) -> Self {
        Self { bytes: 4 * dwords, is_signed: false, is_high: false }
    }

    pub fn dwords(self) -> usize {
        self.bytes.div_ceil(4)
    }

    /// Loads the registers from `first` on.
    pub fn load(self, wave: &mut Wave, first: usize, chunks: &Chunks, ticket: Ticket) -> Outcome {
        let exec = wave.exec();
        let is_tainted = chunks.iter().fold(0, |any, chunk| any | chunk.undefined) != 0;
        for dword in 0..self.dwords() {
            let pick =
                |bits: &u128| u32::from_le_bytes(bits.to_le_bytes().as_chunks().0[dword % 4]);
            let unused = if self.is_signed { 32 - 8 * self.bytes } else { 0 };
            let extend = |bits: u32| ((bits << unused) as i32 >> unused) as u32;
            let bits = array::from_fn(|lane| extend(pick(&chunks[lane].bits)));
            let undefined = || array::from_fn(|lane| extend(pick(&chunks[lane].undefined)));
            let register = wave.load_vector(first + dword, ticket)?;
            if is_tainted {
                register.set(exec, &bits, Some(&undefined()));
            } else {
                register.set(exec, &bits, None);
            }
        }
        Ok(())
    }

    /// Fills `chunks` with what the registers from `first` on would store.
    pub fn store(self, wave: &Wave, first: usize, chunks: &mut Chunks) -> Outcome {
        let mut registers = [&Vector::ZERO; 4];
        for (dword, register) in registers.iter_mut().enumerate().take(self.dwords()) {
            *register = wave.vector(first + dword)?;
        }
        let (shift, kept) = (16 * u32::from(self.is_high), low_bytes(self.bytes));
        for (lane, chunk) in chunks.iter_mut().enumerate() {
            let join = |[a, b, c, d]: [&Lanes; 4]| {
                let [a, b, c, d] = [a[lane] >> shift, b[lane], c[lane], d[lane]].map(u128::from);
                (a | b << 32 | c << 64 | d << 96) & kept
            };
            let bits = join(registers.map(|it| &it.bits));
            *chunk = Chunk { bits, undefined: join(registers.map(Vector::undefined)) };
        }
        Ok(())
    }
}
