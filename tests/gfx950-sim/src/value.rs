//! Values that know which of their bits are undefined.

use std::array;

use crate::error::{Fault, Outcome};

/// The lanes of a wave.
pub const LANES: usize = 64;
/// The mask of every lane.
pub const ALL: u64 = u64::MAX;
/// What each undefined byte holds.
pub const GARBAGE: u8 = 0xcd;

/// A dword for each lane.
pub type Lanes = [u32; LANES];

/// Bits, and the mask of those that nothing has defined.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tracked<T> {
    pub bits: T,
    pub undefined: T,
}

/// The content of a scalar register, or of one lane of a vector register.
pub type Word = Tracked<u32>;
/// The bytes, 16 at most, that one lane loads or stores.
pub type Chunk = Tracked<u128>;
pub type Chunks = [Chunk; LANES];

impl<T: Copy + Default + PartialEq> Tracked<T> {
    pub fn known(bits: T) -> Self {
        Self { bits, undefined: T::default() }
    }

    /// Applies a function that only moves, copies and clears bits.
    pub fn map<U>(self, shuffle: impl Fn(T) -> U) -> Tracked<U> {
        Tracked { bits: shuffle(self.bits), undefined: shuffle(self.undefined) }
    }

    /// As [`Self::map`], of two values.
    pub fn zip<U, V>(self, other: Tracked<U>, shuffle: impl Fn(T, U) -> V) -> Tracked<V> {
        let undefined = shuffle(self.undefined, other.undefined);
        Tracked { bits: shuffle(self.bits, other.bits), undefined }
    }

    /// The bits, for a `purpose` that needs them all.
    pub fn defined(self, purpose: &'static str) -> Outcome<T> {
        if self.undefined == T::default() { Ok(self.bits) } else { Err(Fault::Undefined(purpose)) }
    }
}

impl Word {
    pub const UNDEFINED: Self = Self { bits: u32::from_ne_bytes([GARBAGE; 4]), undefined: !0 };
}

/// The content of a vector register.
#[derive(Clone)]
pub struct Vector {
    pub bits: Lanes,
    undefined: Lanes,
    /// The lanes where `undefined` is not zero. Most instructions look no further.
    tainted: u64,
}

impl Vector {
    pub const ZERO: Self = Self { bits: [0; LANES], undefined: [0; LANES], tainted: 0 };
    pub const UNDEFINED: Self =
        Self { bits: [Word::UNDEFINED.bits; LANES], undefined: [!0; LANES], tainted: ALL };

    pub fn from_fn(lane: impl Fn(usize) -> Word) -> Self {
        let undefined = array::from_fn(|index| lane(index).undefined);
        let is_clean = undefined.iter().fold(0, |any, bits| any | bits) == 0;
        let tainted = if is_clean { 0 } else { nonzero(&undefined) };
        Self { bits: array::from_fn(|index| lane(index).bits), undefined, tainted }
    }

    pub fn undefined(&self) -> &Lanes {
        &self.undefined
    }

    pub fn tainted(&self) -> u64 {
        self.tainted
    }

    pub fn lane(&self, lane: usize) -> Word {
        Word { bits: self.bits[lane], undefined: self.undefined[lane] }
    }

    /// The bits, for a `purpose` that needs all those of `lanes`.
    pub fn defined(&self, lanes: u64, purpose: &'static str) -> Outcome<&Lanes> {
        if self.tainted & lanes == 0 { Ok(&self.bits) } else { Err(Fault::Undefined(purpose)) }
    }

    /// Overwrites `lanes`.
    pub fn set(&mut self, lanes: u64, bits: &Lanes, undefined: Option<&Lanes>) {
        blend(&mut self.bits, lanes, bits);
        if let Some(undefined) = undefined {
            blend(&mut self.undefined, lanes, undefined);
            self.tainted = nonzero(&self.undefined);
        } else if self.tainted & lanes != 0 {
            blend(&mut self.undefined, lanes, &[0; LANES]);
            self.tainted &= !lanes;
        }
    }

    /// Overwrites `lanes` with those of `source`.
    pub fn copy(&mut self, lanes: u64, source: &Self) {
        self.set(lanes, &source.bits, (source.tainted & lanes != 0).then_some(&source.undefined));
    }

    pub fn fill(&mut self, word: Word) {
        self.bits = [word.bits; LANES];
        if self.tainted != 0 || word.undefined != 0 {
            self.undefined = [word.undefined; LANES];
            self.tainted = if word.undefined == 0 { 0 } else { ALL };
        }
    }

    /// As [`Tracked::map`], in each lane.
    pub fn shuffle(&mut self, shuffle: impl Fn(u32) -> u32) {
        self.bits.iter_mut().for_each(|bits| *bits = shuffle(*bits));
        if self.tainted != 0 {
            self.undefined.iter_mut().for_each(|bits| *bits = shuffle(*bits));
            self.tainted = nonzero(&self.undefined);
        }
    }
}

/// The lanes of a mask, in order.
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The mask of the lanes that pass `test`.
pub fn mask_where(test: impl Fn(usize) -> bool) -> u64 {
    (0..LANES).fold(0, |mask, lane| mask | u64::from(test(lane)) << lane)
}

/// Each lane's bit in its half of a mask. Loops over this table vectorise where shifts would not.
const BIT: [u32; 32] = {
    let (mut bits, mut lane) = ([0; 32], 0);
    while lane < 32 {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// The mask of the lanes that are not zero.
pub fn nonzero(lanes: &Lanes) -> u64 {
    let half = |lanes: &[u32]| {
        lanes.iter().zip(&BIT).fold(0, |mask, (&lane, &bit)| mask | if lane != 0 { bit } else { 0 })
    };
    u64::from(half(&lanes[..32])) | u64::from(half(&lanes[32..])) << 32
}

/// One in each lane of `mask`, and zero in the others.
pub fn spread(mask: u64) -> Lanes {
    let mut lanes = [0; LANES];
    for (half, mask) in lanes.chunks_exact_mut(32).zip([mask as u32, (mask >> 32) as u32]) {
        half.iter_mut().zip(&BIT).for_each(|(lane, bit)| *lane = u32::from(mask & bit != 0));
    }
    lanes
}

fn blend(target: &mut Lanes, mask: u64, source: &Lanes) {
    if mask == ALL {
        *target = *source;
        return;
    }
    for ((target, source), chosen) in target.iter_mut().zip(source).zip(spread(mask)) {
        *target ^= (*target ^ source) & chosen.wrapping_neg();
    }
}

/// Runs `work` compiled for AVX2 and FMA where the host has them. It must be `#[inline(always)]`.
#[inline(always)]
pub fn with_fma<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the host has both features.
        return unsafe { wide(work) };
    }
    work()
}
