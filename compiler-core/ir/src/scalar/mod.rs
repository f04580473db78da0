//! Single elements, and the operations on them that every level shares.

mod eval;
mod lambda;
mod notation;
mod op;

use std::fmt;

use half::{bf16, f16};
pub use lambda::{Lambda, Term};
pub use op::{Comparison, ScalarOp};
use serde::{Deserialize, Serialize};

use crate::DType;

/// One element. Equality is of the bits, so a NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Keeps as many low bits as the type has.
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        Scalar { dtype, bits: bits & (u64::MAX >> (64 - dtype.bits())) }
    }

    pub fn bool(value: bool) -> Scalar {
        Scalar::from_bits(DType::Bool, value.into())
    }

    /// Wraps to an integer type, and rounds to a float type.
    pub fn int(dtype: DType, value: i128) -> Scalar {
        match dtype {
            DType::Bool => Scalar::bool(value != 0),
            DType::F32 => Scalar::from_bits(dtype, (value as f32).to_bits().into()),
            DType::F64 => Scalar::float(dtype, value as f64),
            DType::F16 | DType::BF16 => {
                // Bits that an f64 lacks still break a tie, so they leave a mark in one that it has.
                let spare = (1 << (value.unsigned_abs() | 1).ilog2().saturating_sub(50)) - 1;
                Scalar::float(dtype, ((value | ((value & spare) + spare)) & !spare) as f64)
            }
            _ => Scalar::from_bits(dtype, value as u64),
        }
    }

    /// Rounds to a float type, and truncates to an integer type, saturating, with NaN as 0.
    pub fn float(dtype: DType, value: f64) -> Scalar {
        let bits = match dtype {
            DType::Bool => (value != 0.0).into(),
            DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => (value as i128).clamp(dtype.range().0, dtype.range().1) as u64,
        };
        // Hosts differ in the NaNs that their arithmetic makes.
        if value.is_nan() && dtype.is_float() { Scalar::nan(dtype) } else { Scalar::from_bits(dtype, bits) }
    }

    fn nan(dtype: DType) -> Scalar {
        let bits = match dtype {
            DType::F16 => 0x7e00,
            DType::BF16 => 0x7fc0,
            DType::F32 => 0x7fc0_0000,
            _ => 0x7ff8 << 48,
        };
        Scalar { dtype, bits }
    }

    pub fn zero(dtype: DType) -> Scalar {
        Scalar { dtype, bits: 0 }
    }

    /// Reads element `index` of a tensor's bytes.
    pub fn read(dtype: DType, bytes: &[u8], index: usize) -> Scalar {
        let size = dtype.bytes() as usize;
        let mut word = [0; 8];
        word[..size].copy_from_slice(&bytes[index * size..][..size]);
        if dtype == DType::Bool { Scalar::bool(word[0] != 0) } else { Scalar { dtype, bits: u64::from_le_bytes(word) } }
    }

    /// Writes element `index` of a tensor's bytes.
    pub fn write(self, bytes: &mut [u8], index: usize) {
        let size = self.dtype.bytes() as usize;
        bytes[index * size..][..size].copy_from_slice(&self.bits.to_le_bytes()[..size]);
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer or `Bool`.
    pub fn to_int(self) -> i128 {
        let unused = 64 - self.dtype.bits();
        if self.dtype.is_signed() { ((self.bits << unused) as i64 >> unused).into() } else { self.bits.into() }
    }

    /// Exact for every float type.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_int() as f64,
        }
    }

    pub fn convert(self, to: DType) -> Scalar {
        match self.dtype {
            from if from == to => self,
            from if from.is_float() => Scalar::float(to, self.to_f64()),
            _ => Scalar::int(to, self.to_int()),
        }
    }
}

/// Narrows so that rounding once more, to a 16-bit float, gives what one rounding would.
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value || !near.is_finite() {
        return near;
    }
    let truncated = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(truncated | 1)
}

/// The value without its type. An infinity or NaN is its bits in hexadecimal.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            dtype if dtype.is_integer() => write!(f, "{}", self.to_int()),
            _ if !self.to_f64().is_finite() => write!(f, "{:#x}", self.bits),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            _ => write!(f, "{:?}", self.to_f64() as f32),
        }
    }
}
