//! Widening: writing an operand out in bf16, which holds an 8-bit code times an 8-bit scale exactly.

use zellige::Result;
use zellige::prelude::*;

use super::strategy::needs_widening;

/// An operand as the tensor cores can take it.
pub(super) struct Widened<'a> {
    original: &'a Tensor<AnyFormat, 2>,
    /// Its values short of any factor, unless it serves as it is.
    wide: Option<Tensor<bf16, 2>>,
}

impl<'a> Widened<'a> {
    pub fn new(original: &'a Tensor<AnyFormat, 2>) -> Result<Self> {
        if !needs_widening(original.format()) {
            return Ok(Self { original, wide: None });
        }
        let mut wide = original.device()?.workspace(original.shape())?;
        widen(original, &mut wide)?;
        Ok(Self { original, wide: Some(wide) })
    }

    pub fn values(&self) -> View<'_, AnyFormat, 2> {
        self.wide.as_ref().map_or_else(|| self.original.view(), Tensor::as_any)
    }

    /// What [`Self::values`] must still be multiplied by.
    pub fn factor(&self) -> Option<View<'a, f32, 2>> {
        self.wide.as_ref().and(self.original.factor())
    }
}

#[kernel]
fn widen(x: &Tensor<AnyFormat, 2>, wide: &mut Tensor<bf16, 2>) {
    const TILE: [usize; 2] = [8, 1024];
    for at in grid(x.dims(), TILE) {
        let tile = x.load(at, TILE);
        wide.store(at, tile.codes().scaled_by(tile.scales()).cast());
    }
}
