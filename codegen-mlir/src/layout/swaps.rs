//! Changes of layout that stay inside each warp.
//!
//! One bit of the lane's number stands for one bit of the coordinates. A *swap* gives it another,
//! which the registers held: each two lanes trade half of their elements.

use super::{Digit, Layout};

/// Each swap moves half the tile, so beyond this shared memory is no slower.
const MAX_SWAPS: usize = 2;

pub struct Swap {
    /// The bit in which the two lanes differ.
    pub lane_mask: usize,
    /// What that bit moves by before the swap, and after it.
    pub old: Digit,
    pub new: Digit,
    pub result: Layout,
}

impl Layout {
    /// The swaps that turn this layout into `to`, if a few do.
    pub fn swaps_to(&self, to: &Layout) -> Option<Vec<Swap>> {
        if self.shape() != to.shape() || self.warps() != to.warps() {
            return None;
        }
        let (mut bits, wanted, mut swaps) = (self.lane_bits()?, to.lane_bits()?, Vec::new());
        while bits != wanted {
            let place = (0..bits.len()).find(|&place| !bits.contains(&wanted[place]))?;
            let (old, new) = (std::mem::replace(&mut bits[place], wanted[place]), wanted[place]);
            let result = Layout::new(self.shape(), bits.clone(), self.warps().to_vec());
            swaps.push(Swap { lane_mask: 1 << place, old, new, result });
        }
        (swaps.len() <= MAX_SWAPS).then_some(swaps)
    }

    /// The lanes' digits in radix 2, if each is a bit of a coordinate.
    fn lane_bits(&self) -> Option<Vec<Digit>> {
        let bits = |digit: &Digit| {
            let (axis, stride) = (digit.axis?, digit.stride);
            let bits = (0..digit.radix.ilog2()).map(move |i| Digit::along(axis, 2, stride << i));
            (stride.is_power_of_two() && !self.is_padded()).then_some(bits)
        };
        let digits: Option<Vec<_>> = self.lanes().iter().map(bits).collect();
        Some(digits?.into_iter().flatten().collect())
    }
}
