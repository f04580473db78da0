//! The element types and tensor types that every level has.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Size;

/// The type of one element. In memory a `Bool` is a byte that holds 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    #[serde(rename = "ui8")]
    U8,
    #[serde(rename = "ui16")]
    U16,
    #[serde(rename = "ui32")]
    U32,
    #[serde(rename = "ui64")]
    U64,
    F16,
    BF16,
    F32,
    F64,
}

use DType::*;

impl DType {
    pub const ALL: [DType; 13] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];

    /// The StableHLO spelling, but `bool` for `i1`.
    pub fn name(self) -> &'static str {
        ["bool", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f16", "bf16", "f32", "f64"][self as usize]
    }

    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    pub fn bytes(self) -> u64 {
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    /// The bits that carry the value: 1 for `Bool`.
    pub fn bits(self) -> u32 {
        if self == Bool { 1 } else { self.bytes() as u32 * 8 }
    }

    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// The signed integer type of the same size.
    pub fn signed(self) -> DType {
        [I8, I16, I32, I64][self.bytes().ilog2() as usize]
    }

    /// The unsigned integer type of the same size.
    pub fn unsigned(self) -> DType {
        [U8, U16, U32, U64][self.bytes().ilog2() as usize]
    }

    /// The type in which sums of this type are formed.
    pub fn accumulator(self) -> DType {
        if self.is_half() { F32 } else { self }
    }

    /// The least and greatest value of an integer type or `Bool`.
    pub fn range(self) -> (i128, i128) {
        let count = 1i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A tensor's type, whose extents are `E`. Outside a module its elements lie in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TensorType<E = Size> {
    pub dtype: DType,
    pub shape: Vec<E>,
}

/// That of a constant, or of a tensor in one call.
pub type FixedType = TensorType<u64>;

/// The most elements in a tensor. It leaves index arithmetic room in 64 bits.
pub const MAX_ELEMENTS: u64 = 1 << 48;

/// An extent that can be multiplied, saturating.
pub trait Count: Copy + From<u64> {
    fn times(self, other: Self) -> Self;
}

impl Count for u64 {
    fn times(self, other: u64) -> u64 {
        self.saturating_mul(other)
    }
}

impl Count for Size {
    fn times(self, other: Size) -> Size {
        self * other
    }
}

impl<E: Clone> TensorType<E> {
    pub fn new(dtype: DType, shape: &[E]) -> TensorType<E> {
        TensorType { dtype, shape: shape.to_vec() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }
}

impl<E: Count> TensorType<E> {
    pub fn elements(&self) -> E {
        volume(&self.shape)
    }

    pub fn bytes(&self) -> E {
        self.elements().times(self.dtype.bytes().into())
    }
}

impl TensorType {
    /// Whether the two are not known to differ in every call, and a call can tell before it runs.
    pub fn may_equal(&self, other: &TensorType) -> bool {
        let mut extents = self.shape.iter().zip(&other.shape);
        (self.dtype, self.rank()) == (other.dtype, other.rank())
            && extents.all(|(x, &y)| !x.is_never(y) && !y.is_late())
    }

    pub fn is_open(&self) -> bool {
        self.shape.iter().any(|extent| extent.is_open())
    }

    pub fn fixed(&self) -> Option<FixedType> {
        Some(TensorType { dtype: self.dtype, shape: crate::size::fixed(&self.shape)? })
    }
}

impl FixedType {
    /// The same type, with sizes for its numbers.
    pub fn sized(&self) -> TensorType {
        TensorType { dtype: self.dtype, shape: Size::all(&self.shape) }
    }
}

/// The product of `extents`.
pub fn volume<E: Count>(extents: &[E]) -> E {
    extents.iter().fold(1.into(), |product, &extent| product.times(extent))
}

impl<E: fmt::Display> fmt::Display for TensorType<E> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.shape.iter().try_for_each(|extent| write!(f, "{extent}x"))?;
        self.dtype.fmt(f)
    }
}
