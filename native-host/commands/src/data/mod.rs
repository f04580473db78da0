//! Tensors as users give and get them: NumPy files, literals and printed text.

pub mod inputs;
mod literal;

pub mod print;

pub use davit_compiler::arrays::{Array, npy, npz, views};

use davit_ir::scalar::Scalar;
use davit_ir::{DType, Element, FixedType};
use davit_runtime::Buffer;

/// An input or a result of one call, in memory that suits kernels.
pub struct Tensor {
    pub ty: FixedType,
    pub data: Buffer,
}

fn is_float(element: Element) -> bool {
    element.storage().is_float() || matches!(element, Element::Minifloat(_))
}

/// The value of a stored number.
fn load(element: Element, data: &[u8], index: usize) -> Scalar {
    match element {
        Element::Minifloat(format) => Scalar::float(DType::F32, format.decode(data[index])),
        _ => Scalar::read(element.storage(), data, index),
    }
}

/// How a float is stored, once it is rounded.
fn rounded(element: Element, value: f64) -> Scalar {
    match element {
        Element::Minifloat(format) => Scalar::from_bits(DType::U8, format.encode(value).into()),
        _ => Scalar::float(element.storage(), value),
    }
}

/// How an integer is stored, if it is in range.
fn exact(element: Element, value: i128) -> Option<Scalar> {
    let (least, greatest) = element.storage().range();
    let spare = if let Element::Short { bits, .. } = element { 8 - bits } else { 0 };
    (least >> spare..=greatest >> spare).contains(&value).then(|| Scalar::int(element.storage(), value))
}
