//! Types as a model declares them, in which extents may be unknown.

use std::fmt;

use davit_ir::{DType, Element, Size, TensorType};

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub element: Element,
    /// None if even the rank is unknown.
    pub extents: Option<Vec<Option<u64>>>,
    /// A complex tensor is two values within a program, each with this type. This marks the second.
    pub imaginary: bool,
}

impl Declared {
    pub fn new(element: Element, extents: Option<Vec<Option<u64>>>) -> Declared {
        Declared { element, extents, imaginary: false }
    }

    pub fn fixed(element: Element, shape: &[u64]) -> Declared {
        Declared::new(element, Some(shape.iter().copied().map(Some).collect()))
    }

    pub fn with_element(&self, element: Element) -> Declared {
        Declared::new(element, self.extents.clone())
    }

    /// The type of each of the values that hold such a tensor.
    pub fn parts(&self) -> Vec<Declared> {
        (0..self.element.parts()).map(|part| Declared { imaginary: part == 1, ..self.clone() }).collect()
    }

    /// Of each part.
    pub fn dtype(&self) -> DType {
        self.element.storage()
    }

    pub fn shape(&self) -> Option<Vec<u64>> {
        self.extents.as_ref()?.iter().copied().collect()
    }

    /// What two types of one element have in common.
    pub fn common(self, other: Declared) -> Declared {
        let pairs = self.extents.zip(other.extents).filter(|(own, other)| own.len() == other.len());
        let extents = pairs.map(|(own, other)| own.into_iter().zip(other).map(|(x, y)| x.filter(|_| x == y)).collect());
        Declared { extents, ..self }
    }

    pub fn admits_shape(&self, shape: &[u64]) -> bool {
        let Some(extents) = &self.extents else { return true };
        extents.len() == shape.len()
            && extents.iter().zip(shape).all(|(known, &n)| known.is_none_or(|known| known == n))
    }

    /// Whether a value of this type can be a part, in some call.
    pub fn admits(&self, ty: &TensorType) -> bool {
        let fits = |(known, extent): (&Option<u64>, &Size)| known.is_none_or(|known| !extent.is_never(known));
        let has_shape = |extents: &Vec<_>| extents.len() == ty.rank() && extents.iter().zip(&ty.shape).all(fits);
        self.dtype() == ty.dtype && self.extents.as_ref().is_none_or(has_shape)
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(extents) = &self.extents else { return write!(f, "*x{}", self.element) };
        for extent in extents {
            match extent {
                Some(extent) => write!(f, "{extent}x")?,
                None => f.write_str("?x")?,
            }
        }
        self.element.fmt(f)
    }
}
