//! Constant tables, read by position or by key.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Constant, ConstantData, DType, FixedType, Result};

use super::arrays::map;
use super::bits::total_order_key;
use super::formula::Expr;
use super::indexing::take;

/// A vector of integers, or of the floats that have these bits.
pub fn table(b: &mut Builder, dtype: DType, words: &[i64]) -> Result<Value> {
    let mut bytes = Vec::with_capacity(words.len() * dtype.bytes() as usize);
    words.iter().for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()[..dtype.bytes() as usize]));
    b.constant(Constant { ty: FixedType::new(dtype, &[words.len() as u64]), data: ConstantData::Bytes(bytes) })
}

/// An integer that compares as `x` does. NaN has the greatest.
pub fn key(x: Expr) -> Expr {
    if !x.dtype().is_float() {
        return x.convert(DType::I64);
    }
    total_order_key(x.unless(x.eq(0.0), 0.0)).unless(x.is_nan(), i128::from(greatest_key(x.dtype())))
}

pub fn greatest_key(dtype: DType) -> i64 {
    i64::MAX >> (64 - dtype.bits())
}

/// The [`key`] of a constant.
pub fn key_of(x: Scalar) -> i64 {
    if !x.dtype().is_float() {
        return x.to_int() as i64;
    }
    let (value, magnitude) = (x.to_f64(), x.bits() as i64 & greatest_key(x.dtype()));
    match value {
        _ if value.is_nan() => greatest_key(x.dtype()),
        _ if value < 0.0 => !magnitude,
        _ => magnitude,
    }
}

/// For each of `wanted`, the last position that it has among `keys`, or their number if it has none. They are bisected.
pub fn find(b: &mut Builder, wanted: Value, keys: &[i64]) -> Result<Value> {
    let mut pairs = Vec::from_iter(keys.iter().zip(0..).map(|(&key, position)| [key, position, 0]));
    pairs.sort_unstable();
    let count = keys.len() as i128;
    let mut at = b.splat(Scalar::zero(DType::I32), &b.shape(wanted))?;
    if count == 0 {
        return Ok(at);
    }
    let sorted = table(b, b.dtype(wanted), &Vec::from_iter(pairs.iter().map(|pair| pair[0])))?;
    let positions = table(b, DType::I32, &Vec::from_iter(pairs.iter().map(|pair| pair[1])))?;
    for power in (0..=count.ilog2()).rev() {
        let probe = map(b, [at], |[at]| (at + (1 << power)).min(count - 1))?;
        let key = take(b, sorted, probe, 0, 0)?;
        at = map(b, [at, probe, key, wanted], |[at, probe, key, wanted]| at.unless(key.le(wanted), probe))?;
    }
    let (key, position) = (take(b, sorted, at, 0, 0)?, take(b, positions, at, 0, 0)?);
    map(b, [position, key, wanted], |[position, key, wanted]| position.unless(key.ne(wanted), count))
}
