//! Tensors as users give and get them: NumPy files, literals and printed text.

pub mod inputs;
mod literal;
pub mod npy;
pub mod npz;
pub mod print;
pub mod shards;

use std::ops::Deref;

use davit_ir::scalar::Scalar;
use davit_ir::{DType, Element, FixedType, ModelType, Result};
use davit_runtime::{Buffer, Bytes};

/// Little-endian elements in row-major order, at any alignment.
#[derive(Clone)]
pub struct Array {
    pub ty: ModelType,
    /// Whether these are bytes to which only a model gives a meaning, as NumPy saves minifloats and short integers.
    pub is_opaque: bool,
    pub data: Bytes,
}

/// An input or a result of one call, in memory that suits kernels.
pub struct Tensor {
    pub ty: FixedType,
    pub data: Buffer,
}

impl Array {
    /// `part` gives each number as it is stored. A complex element has two.
    pub fn from_fn(ty: ModelType, mut part: impl FnMut(usize) -> Result<Scalar>) -> Result<Array> {
        let mut data = Buffer::zeroed(ty.storage().bytes())?;
        for index in 0..ty.storage().elements() as usize {
            part(index)?.write(&mut data, index);
        }
        Ok(Array { ty, is_opaque: false, data: data.into() })
    }
}

pub fn views(buffers: &[impl Deref<Target = [u8]>]) -> Vec<&[u8]> {
    buffers.iter().map(|buffer| &**buffer).collect()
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
