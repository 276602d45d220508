//! The arithmetic of an MFMA, once its operands are out of their lanes.
//!
//! Each block of 32 products is summed in `f32`, and the blocks and C in `f64`. We do not know the
//! hardware's order, so only sums that are exact can be expected to match it.

use crate::value::LANES;

/// The elements along K that share a scale.
const BLOCK: usize = 32;

/// Room for the largest operands and their product.
pub struct Matrices {
    pub factors: [Unpacked; 2],
    products: [f64; 32 * 32],
}

/// A or B, by k and then by row or column.
pub struct Unpacked {
    pub values: [f32; 32 * LANES],
    pub scales: [f64; LANES],
}

impl Default for Matrices {
    fn default() -> Self {
        let factor = || Unpacked { values: [0.0; _], scales: [1.0; _] };
        Self { factors: [factor(), factor()], products: [0.0; _] }
    }
}

impl Matrices {
    /// The rows of A B. It works on 4 rows by 16 columns at a time, which fit the host's registers.
    #[inline(always)]
    pub fn multiply<const S: usize>(&mut self, depth: usize) -> &[[f64; S]] {
        let ([a, b], products) = (&self.factors, &mut self.products.as_chunks_mut::<S>().0[..S]);
        products.fill([0.0; S]);
        let [a_blocks, b_blocks] =
            [a, b].map(|it| it.values.as_chunks::<S>().0[..depth].chunks(BLOCK));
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
        products
    }
}

#[inline(always)]
fn accumulate(sums: &mut [f32; 16], a: f32, b: &[f32; 16]) {
    for column in 0..16 {
        sums[column] = a.mul_add(b[column], sums[column]);
    }
}
