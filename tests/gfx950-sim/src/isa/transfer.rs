//! Moves the bytes of a load or store between registers and one [`Chunk`] for each lane.

use crate::error::Outcome;
use crate::memory::low_bytes;
use crate::value::{Chunk, LANES, Vector};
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
    pub fn load(
        self,
        wave: &mut Wave,
        first: usize,
        chunks: &[Chunk; LANES],
        ticket: Ticket,
    ) -> Outcome {
        for dword in 0..self.dwords() {
            let pick = |bits: u128| u32::from_le_bytes(bits.to_le_bytes().as_chunks().0[dword % 4]);
            let mut vector = Vector::from_fn(|lane| chunks[lane].map(pick));
            if self.is_signed {
                let unused = 32 - 8 * self.bytes;
                vector.shuffle(|bits| ((bits << unused) as i32 >> unused) as u32);
            }
            wave.load_vector(first + dword, &vector, ticket)?;
        }
        Ok(())
    }

    /// What the registers from `first` on would store.
    pub fn stored(self, wave: &Wave, first: usize) -> Outcome<[Chunk; LANES]> {
        let mut chunks = [Chunk::default(); LANES];
        for dword in (0..self.dwords()).rev() {
            let vector = wave.vector(first + dword)?;
            for (lane, chunk) in chunks.iter_mut().enumerate() {
                *chunk = chunk.zip(vector.lane(lane), |high, low| high << 32 | u128::from(low));
            }
        }
        if self.bytes < 4 {
            let narrow =
                |bits| (if self.is_high { bits >> 16 } else { bits }) & low_bytes(self.bytes);
            chunks.iter_mut().for_each(|chunk| *chunk = chunk.map(narrow));
        }
        Ok(chunks)
    }
}
