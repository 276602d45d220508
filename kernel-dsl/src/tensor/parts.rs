//! Taking a tensor apart and joining one, and moving between typed and erased formats.

use super::{RawTensor, Tensor, TensorError, View, ViewMut};
use crate::number::{AnyFormat, Format, FormatInfo, Scaled, StaticFormat};

impl<F: Format, const R: usize> Tensor<F, R> {
    /// The codes alone. Packed ones are `u8`, with half the extent along their axis.
    #[track_caller]
    pub fn codes(&self) -> View<'_, F::Stored, R> {
        View::new(self.raw.codes())
    }

    /// The scales alone. Without any, the view is invalid.
    #[track_caller]
    pub fn scales(&self) -> View<'_, F::Scale, R> {
        View::new(self.raw.level(0))
    }

    /// The factor of each matrix, if the format has one. The last two axes have extent 1.
    #[track_caller]
    pub fn factor(&self) -> Option<View<'_, f32, R>> {
        if self.format().has_factor { Some(View::new(self.raw.level(1))) } else { None }
    }

    /// [`Self::codes`], to write.
    #[track_caller]
    pub fn codes_mut(&mut self) -> ViewMut<'_, F::Stored, R> {
        ViewMut::new(self.raw.codes())
    }

    /// [`Self::scales`], to write.
    #[track_caller]
    pub fn scales_mut(&mut self) -> ViewMut<'_, F::Scale, R> {
        ViewMut::new(self.raw.level(0))
    }

    /// [`Self::factor`], to write.
    #[track_caller]
    pub fn factor_mut(&mut self) -> Option<ViewMut<'_, f32, R>> {
        if self.format().has_factor { Some(ViewMut::new(self.raw.level(1))) } else { None }
    }

    /// This scaled tensor under one `factor` for each matrix, in place of any that it has. Host
    /// only.
    #[track_caller]
    pub fn with_factor(self, factor: Tensor<f32, R>) -> Result<Self, TensorError> {
        let (codes, scales) = self.arrays()?;
        let scales = scales.iter().take(1).chain([factor.arrays()?.0]).cloned().collect();
        let format = FormatInfo { has_factor: true, ..self.format() };
        RawTensor::new(format, R, codes.clone(), scales).map(Self::from_raw)
    }

    /// This tensor, with its format as a value and no longer in its type.
    pub fn erase(self) -> Tensor<AnyFormat, R> {
        Tensor::from_raw(self.raw)
    }

    /// [`Self::erase`], as a view.
    pub fn as_any(&self) -> View<'_, AnyFormat, R> {
        View::new(self.raw.clone())
    }

    /// [`Self::as_any`], to write.
    pub fn as_any_mut(&mut self) -> ViewMut<'_, AnyFormat, R> {
        ViewMut::new(self.raw.clone())
    }

    /// This tensor with `G` in its type, if that is its format. Views have this method too.
    pub fn downcast<G: StaticFormat>(self) -> Result<Tensor<G, R>, TensorError> {
        self.checked_as::<G>().map(Tensor::from_raw)
    }

    fn checked_as<G: StaticFormat>(&self) -> Result<RawTensor, TensorError> {
        let (expected, found) = (G::INFO, self.format());
        if found != expected && found != expected.without_factor() {
            return Err(TensorError::WrongFormat { expected, found });
        }
        Ok(self.raw.clone())
    }
}

impl<'a, F: Format, const R: usize> View<'a, F, R> {
    /// [`Tensor::downcast`], for a view.
    pub fn downcast<G: StaticFormat>(self) -> Result<View<'a, G, R>, TensorError> {
        self.checked_as::<G>().map(View::new)
    }
}

impl<'a, F: Format, const R: usize> ViewMut<'a, F, R> {
    /// [`Tensor::downcast`], for a view.
    pub fn downcast<G: StaticFormat>(self) -> Result<ViewMut<'a, G, R>, TensorError> {
        self.checked_as::<G>().map(ViewMut::new)
    }
}

impl<F: Scaled, const R: usize> Tensor<F, R> {
    /// Joins codes with their scales, one for each block, whole or not. Host only.
    ///
    /// [`Self::with_factor`] adds a factor.
    #[track_caller]
    pub fn from_parts(
        codes: Tensor<F::Stored, R>,
        scales: Tensor<F::Scale, R>,
    ) -> Result<Self, TensorError> {
        Tensor::from_parts_in(F::INFO, codes, scales).map(|any| Self::from_raw(any.raw))
    }
}

impl<const R: usize> Tensor<AnyFormat, R> {
    /// [`Tensor::from_parts`] for a format that is a value. The parts may be typed or erased.
    #[track_caller]
    pub fn from_parts_in<C: Format, S: Format>(
        format: FormatInfo,
        codes: Tensor<C, R>,
        scales: Tensor<S, R>,
    ) -> Result<Self, TensorError> {
        // Scales of the parts' own come along, so that they are refused and not dropped.
        let ((codes, inner), (scales, outer)) = (codes.arrays()?, scales.arrays()?);
        let scales = inner.iter().chain([scales]).chain(outer).cloned();
        Self::from_arrays_in(format.without_factor(), codes.clone(), scales)
    }
}
