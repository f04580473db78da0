//! The element types that a model may have. Each is stored in a [`DType`], which is all that the levels know.
//!
//! An importer spells arithmetic on the others with plain ops, so they remain only in signatures.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::minifloat::{MINIFLOATS, Minifloat};
use crate::{DType, Diagnostic, TensorType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Element {
    Plain(DType),
    /// Two floats along a further axis, the real part first.
    Complex(DType),
    /// Its code, in the low bits of a `ui8`.
    Minifloat(&'static Minifloat),
    /// An `i8` or `ui8` in a smaller range. Only the low bits of an input count.
    Short {
        bits: u32,
        signed: bool,
    },
}

impl Element {
    pub fn all() -> impl Iterator<Item = Element> {
        let shorts = [2, 4].into_iter().flat_map(|bits| [true, false].map(|signed| Element::Short { bits, signed }));
        let others = [DType::F32, DType::F64].map(Element::Complex).into_iter().chain(shorts);
        DType::ALL.map(Element::Plain).into_iter().chain(others).chain(MINIFLOATS.iter().map(Element::Minifloat))
    }

    /// Reads the StableHLO spelling, but `bool` for `i1`.
    pub fn from_name(name: &str) -> Option<Element> {
        DType::from_name(name).map(Element::Plain).or_else(|| Element::all().find(|known| known.to_string() == name))
    }

    pub fn storage(self) -> DType {
        match self {
            Element::Plain(dtype) | Element::Complex(dtype) => dtype,
            Element::Short { signed: true, .. } => DType::I8,
            Element::Short { .. } | Element::Minifloat(_) => DType::U8,
        }
    }

    /// How many stored numbers make one element.
    pub fn parts(self) -> usize {
        if matches!(self, Element::Complex(_)) { 2 } else { 1 }
    }

    pub fn is_plain(self) -> bool {
        matches!(self, Element::Plain(_))
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Element::Plain(dtype) => dtype.fmt(f),
            Element::Complex(part) => write!(f, "complex<{part}>"),
            Element::Minifloat(format) => f.write_str(format.name),
            Element::Short { bits, signed } => write!(f, "{}i{bits}", if signed { "" } else { "u" }),
        }
    }
}

impl From<Element> for String {
    fn from(element: Element) -> String {
        element.to_string()
    }
}

impl TryFrom<String> for Element {
    type Error = Diagnostic;

    fn try_from(name: String) -> crate::Result<Element> {
        let unknown = || Diagnostic::unsupported(format!("the element type `{name}` is not supported"));
        Element::from_name(&name).ok_or_else(unknown)
    }
}

/// A tensor's type as the model and its user see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelType<E = u64> {
    #[serde(rename = "dtype")]
    pub element: Element,
    pub shape: Vec<E>,
}

impl<E: Clone + From<u64>> ModelType<E> {
    /// The type whose elements of this kind are stored as `ty`.
    pub fn stored_as(element: Element, ty: &TensorType<E>) -> ModelType<E> {
        ModelType { element, shape: ty.shape[..(ty.rank() + 1).saturating_sub(element.parts())].to_vec() }
    }

    pub fn storage(&self) -> TensorType<E> {
        let parts = (self.element.parts() == 2).then(|| 2.into());
        TensorType { dtype: self.element.storage(), shape: self.shape.iter().cloned().chain(parts).collect() }
    }
}

impl<E: fmt::Display> fmt::Display for ModelType<E> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.shape.iter().try_for_each(|extent| write!(f, "{extent}x"))?;
        self.element.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_is_found_by_its_name() {
        Element::all().for_each(|element| assert_eq!(Element::from_name(&element.to_string()), Some(element)));
    }
}
