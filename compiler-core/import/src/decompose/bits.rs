//! Ops that work on the bits of their elements.

use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, TensorType, ensure};

use super::formula::{Expr, formula};

fn sign_bit(dtype: DType) -> i128 {
    1 << (dtype.bits() - 1)
}

fn to_bits(x: Expr) -> Expr {
    x.bitcast(x.dtype().unsigned())
}

/// The magnitude of `x` with the sign of `y`.
pub fn copysign<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    (to_bits(x.abs()) | (to_bits(y) & sign_bit(y.dtype()))).bitcast(x.dtype())
}

/// An integer that sorts as IEEE 754's total order does: -NaN, -∞, ..., -0, +0, ..., +∞, NaN.
pub fn total_order_key(x: Expr) -> Expr {
    if !x.dtype().is_float() {
        return x;
    }
    let bits = x.bitcast(x.dtype().signed());
    bits.unless(bits.lt(0), bits ^ (sign_bit(x.dtype()) - 1))
}

/// As [`total_order_key`], but the two zeros are one, and so are all NaNs, which come last.
pub fn value_order_key(x: Expr) -> Expr {
    if !x.dtype().is_float() {
        return x;
    }
    let key = total_order_key(x.unless(x.is_nan(), f64::NAN));
    key.unless(key.eq(-1), 0)
}

/// The float next to `x` in the direction of `y`.
pub fn next_after([x, y]: [Expr; 2]) -> Expr {
    let (bits, target, sign) = (to_bits(x), to_bits(y), sign_bit(x.dtype()));
    let (size, target_size) = (bits & (sign - 1), target & (sign - 1));
    let shrinks = size.gt(target_size) | ((bits ^ target) & sign).ne(0);
    let stepped = (bits + 1).unless(shrinks, bits - 1).unless(size.eq(0), (target & sign) | 1);
    let arrived = bits.eq(target) | (size | target_size).eq(0);
    stepped.unless(arrived, target).bitcast(x.dtype()).unless(x.is_nan() | y.is_nan(), f64::NAN)
}

/// Rounds as if to a float with these field widths and no subnormals, and back.
pub fn reduce_precision(x: Expr, exponent_bits: u32, mantissa_bits: u32) -> Expr {
    let dtype = x.dtype();
    let own_mantissa = match dtype {
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    };
    let own_exponent = dtype.bits() - 1 - own_mantissa;
    let mut bits = to_bits(x);
    if mantissa_bits < own_mantissa {
        let dropped = i128::from(own_mantissa - mantissa_bits);
        let ties_to_even = (bits >> dropped) & 1;
        bits = (bits + ties_to_even + ((1 << (dropped - 1)) - 1)) & (-1 << dropped);
    }
    if exponent_bits < own_exponent {
        let bias = |width: u32| (1i128 << (width - 1)) - 1;
        let (all_ones, sign) = ((1 << own_exponent) - 1, bits & sign_bit(dtype));
        let exponent = (bits >> i128::from(own_mantissa)) & all_ones;
        let overflows = exponent.gt(bias(own_exponent) + bias(exponent_bits));
        let underflows = exponent.le(bias(own_exponent) - bias(exponent_bits));
        bits = bits.unless(overflows, sign | (all_ones << own_mantissa)).unless(underflows, sign);
    }
    bits.bitcast(dtype).unless(x.is_nan(), x)
}

/// The upper half of the full product of two integers.
pub fn multiply_high([x, y]: [Expr; 2]) -> Expr {
    let dtype = x.dtype();
    if dtype.bits() < 64 {
        let wide = if dtype.bits() < 32 { DType::I32 } else { DType::I64 };
        return ((x.convert(wide) * y.convert(wide)) >> i128::from(dtype.bits())).convert(dtype);
    }
    const LOW: i128 = 0xffff_ffff;
    let first = (x >> 32) * (y & LOW) + (((x & LOW) * (y & LOW)) >> 32);
    let second = (x & LOW) * (y >> 32) + (first & LOW);
    let unsigned = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32);
    // Read as unsigned, a negative factor is too large by 2^64.
    unsigned - x.like(0).unless(x.lt(0), y) - x.like(0).unless(y.lt(0), x)
}

/// Reinterprets bits. A narrower type adds a last axis and a wider one removes it, the low bits coming first.
pub fn bitcast(b: &mut Builder, x: Value, to: DType) -> Result<Value> {
    regroup(b, (x, b.dtype(x).bits()), (to, to.bits()))
}

/// A [`bitcast`] between types of which only so many low bits count. The others must be zero in `x`.
pub fn regroup(b: &mut Builder, (x, from_bits): (Value, u32), (to, to_bits): (DType, u32)) -> Result<Value> {
    let TensorType { dtype: from, mut shape } = b.ty(x).clone();
    if from_bits == to_bits {
        return b.apply(ScalarOp::Bitcast(to), &[x]);
    }
    let (splits, few, many) = (to_bits < from_bits, to_bits.min(from_bits), to_bits.max(from_bits));
    ensure!(many.is_multiple_of(few), "{many} bits are no whole number of groups of {few}");
    let (narrow, wide) = if splits { (to, from.unsigned()) } else { (from, to.unsigned()) };
    let (width, parts) = (i128::from(few), Size::from(many / few));
    let carrier = if narrow == DType::Bool { narrow } else { narrow.unsigned() };
    let last = if splits { shape.len() } else { shape.len().saturating_sub(1) };
    if splits {
        shape.push(parts);
        let whole = b.broadcast(x, &(0..last).collect::<Vec<_>>(), &shape)?;
        let part = b.iota(TensorType { dtype: wide, shape }, last)?;
        return formula(b, [whole, part], |[whole, part]| {
            ((whole.bitcast(wide) >> (part * width)) & ((1 << width) - 1)).convert(carrier).bitcast(to)
        });
    }
    let fits = shape.last().is_some_and(|extent| !extent.is_never(parts));
    ensure!(fits, "to become {to}, the last axis of {} must have {parts} elements", b.ty(x));
    shape[last] = parts;
    let x = b.conform(x, &shape, "the number of parts that make one element")?;
    let part = b.iota(TensorType { dtype: wide, shape }, last)?;
    let placed = formula(b, [x, part], |[x, part]| x.bitcast(carrier).convert(wide) << (part * width))?;
    let zero = b.splat(Scalar::zero(wide), &[])?;
    let joined = b.reduce(&[placed], &[zero], &[last], Lambda::binary(ScalarOp::Or, wide))?;
    b.apply(ScalarOp::Bitcast(to), &joined)
}
