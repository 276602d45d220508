//! What a format means for each operand, and which quantizer writes it.

use zellige::prelude::*;
use zellige::{FormatInfo, Result, TensorError};

use super::Matrix;
use crate::matmul::fold::GROUP;
use crate::quantize::{Coder, Folding, Output};
use crate::{PaddedGroups, Precision, Rounding, quantize_with};

const GROUPS_OF_128: FormatInfo = Fp8::<1, GROUP>::INFO;
const DEEPSEEK: FormatInfo = Fp8::<128, 128>::INFO;

/// How the operands of a product are made.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    format: FormatInfo,
    rounding: Rounding,
    folding: Option<Folding>,
}

/// An operand to write.
type Destination<'a> = (Recipe, ViewMut<'a, AnyFormat, 2>);

/// The same along rows, with any [`Output::padded_scales`].
pub(super) type RowDestination<'a> = (Destination<'a>, Option<ViewMut<'a, AnyFormat, 2>>);

impl Recipe {
    pub fn new(format: FormatInfo, rounding: Rounding, precision: Precision) -> Result<Self> {
        let folds = match format {
            Mxfp8::INFO | Mxfp4::INFO => precision == Precision::Fast,
            Mxfp8E5m2::INFO | GROUPS_OF_128 | DEEPSEEK | Fp8Row::INFO | bf16::INFO => false,
            _ => {
                let rule = "the MoE op takes mxfp8, mxfp8-e5m2, mxfp4, fp8-block, fp8-1x128, \
                            fp8-row or bf16";
                return Err(TensorError::Unsuited { argument: "format", format, rule }.into());
            }
        };
        Ok(Self { format, rounding, folding: folds.then(|| Folding::new(format.code, rounding)) })
    }

    /// Whether the product takes anything but the floats that were given.
    pub fn quantizes(self) -> bool {
        self.format.scaling.is_some()
    }

    /// The format of `x` and `dy` with blocks along their rows.
    pub fn rows(self) -> FormatInfo {
        if self.folding.is_some() || self.format == DEEPSEEK { GROUPS_OF_128 } else { self.format }
    }

    /// How many scales each row of `width` values keeps apart from its codes, with the groups padded
    /// so that the product can fetch them in bulk.
    pub fn padded_scales(self, width: usize) -> Option<usize> {
        (self.rows() == GROUPS_OF_128).then(|| width.div_ceil(GROUP))
    }

    /// The format of their transposes.
    pub fn columns(self) -> FormatInfo {
        PaddedGroups::stored_as(self.rows())
    }

    pub fn weights(self) -> FormatInfo {
        if self.folding.is_some() { Fp8Row::INFO } else { self.format }
    }

    pub fn quantize_weights(
        self,
        w: &Tensor<AnyFormat, 3>,
        q: &mut Tensor<AnyFormat, 3>,
    ) -> Result<()> {
        match self.folding {
            Some(folding) => folding.quantize_rows(w, q),
            None => quantize_with(w, q, self.rounding),
        }
    }
}

/// Quantizes `x` along its rows, along its columns, or both from one reading.
pub(super) fn quantize_tokens<'a>(
    x: &Matrix,
    groups: &PaddedGroups,
    mut rows: Option<RowDestination<'a>>,
    columns: Option<Destination<'a>>,
) -> Result<()> {
    // No tile holds a whole row.
    if let Some(((recipe, mut q), _)) = rows.take_if(|((it, _), _)| it.format == Fp8Row::INFO) {
        quantize_with(x, &mut q, recipe.rounding)?;
    }
    let output = |((recipe, q), padded_scales): RowDestination<'a>| -> Result<_> {
        let coder = match recipe.folding {
            Some(folding) => Coder::Folded(folding),
            None => groups.coder(x, recipe.rows(), recipe.rounding)?,
        };
        Ok(Output { q, padded_scales, coder })
    };
    match (rows.map(output).transpose()?, columns.map(|it| output((it, None))).transpose()?) {
        (None, None) => Ok(()),
        (rows, columns) => groups.write(x, rows, columns),
    }
}
