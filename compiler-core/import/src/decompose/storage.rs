//! Between the element types that only a model has, and the plain types that store them and compute for them.
//!
//! Within a program a complex tensor is two tensors, a minifloat is its code, and a short integer is in its range.

use davit_ir::minifloat::{Minifloat, Specials};
use davit_ir::scalar::ScalarOp::ShrArithmetic;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Element, Result};

use super::arrays::{squeeze, stack};
use super::formula::{Expr, formula};

/// The parts of a tensor as it lies in memory. Whatever is in the unused bits of a byte is dropped.
pub fn unpack(b: &mut Builder, stored: Value, element: Element) -> Result<Vec<Value>> {
    let Element::Complex(_) = element else { return Ok(vec![formula(b, [stored], |[x]| wrap(x, element))?]) };
    let last = b.ty(stored).rank() - 1;
    (0..2).map(|part| b.slice_axis(stored, last, part, part + 1).and_then(|x| squeeze(b, x, &[last]))).collect()
}

pub fn pack(b: &mut Builder, parts: &[Value]) -> Result<Value> {
    if let [only] = parts { Ok(*only) } else { stack(b, parts, b.ty(parts[0]).rank()) }
}

/// The bits that carry the value of one part.
pub fn bits(element: Element) -> u32 {
    match element {
        Element::Plain(dtype) | Element::Complex(dtype) => dtype.bits(),
        Element::Minifloat(format) => format.bits(),
        Element::Short { bits, .. } => bits,
    }
}

/// The type in which one part is worked on.
pub fn working_type(element: Element) -> DType {
    if let Element::Minifloat(_) = element { DType::F32 } else { element.storage() }
}

/// The element that the low bits of `x` spell.
pub fn wrap(x: Expr, element: Element) -> Expr {
    let spare = 8 - i128::from(bits(element));
    match element {
        Element::Short { signed: true, .. } => (x << spare).binary(ShrArithmetic, spare),
        Element::Short { .. } | Element::Minifloat(_) if spare > 0 => x & (0xff >> spare),
        _ => x,
    }
}

/// `x` in its [`working_type`].
pub fn widen(x: Expr, element: Element) -> Expr {
    if let Element::Minifloat(format) = element { decode(x, format) } else { x }
}

/// Converts from a plain type, by the rules for plain types.
pub fn narrow(x: Expr, element: Element) -> Expr {
    match element {
        Element::Minifloat(format) => encode(x.convert(x.by_precision(DType::F32, DType::F64)), format),
        Element::Short { bits, signed } if x.dtype().is_float() => {
            let least = if signed { -1 << (bits - 1) } else { 0 };
            x.convert(element.storage()).max(least).min(least + (1 << bits) - 1)
        }
        _ => wrap(x.convert(element.storage()), element),
    }
}

fn decode<'a>(code: Expr<'a>, format: &Minifloat) -> Expr<'a> {
    let (code, mantissa) = (code.convert(DType::I32), i128::from(format.mantissa_bits));
    let magnitude = code & i128::from(format.magnitude_mask());
    let normal = ((magnitude << (23 - mantissa)) + (i128::from(127 - format.bias) << 23)).bitcast(DType::F32);
    let subnormal =
        if mantissa > 0 { magnitude.convert(DType::F32) * format.decode(1) } else { normal.like(format.decode(0)) };
    let size = normal.unless(magnitude.lt(1 << mantissa), subnormal);
    let size = match format.specials {
        Specials::NanForNegativeZero => size.unless(code.eq(i128::from(format.nan())), f64::NAN),
        _ => size.unless(magnitude.gt(i128::from(format.greatest())), f64::NAN),
    };
    let is_infinite = magnitude.eq(i128::from(format.overflow()));
    let size = if format.specials == Specials::Ieee { size.unless(is_infinite, f64::INFINITY) } else { size };
    size.unless((code & i128::from(format.sign_bit())).ne(0), -size)
}

/// As [`Minifloat::encode`], from f32 or f64.
fn encode<'a>(x: Expr<'a>, format: &Minifloat) -> Expr<'a> {
    let (size, mantissa, signed) = (x.abs(), i128::from(format.mantissa_bits), x.dtype().signed());
    let (own_mantissa, own_bias) = x.by_precision((23, 127), (52, 1023));
    let (bits, dropped) = (size.bitcast(signed), own_mantissa - mantissa);
    let tie = if mantissa > 0 { (bits >> dropped) & 1 } else { bits.like(1) };
    let rounded = (bits + tie + ((1 << (dropped - 1)) - 1)) >> dropped;
    let normal = rounded - (i128::from(own_bias - format.bias) << mantissa);
    let subnormal =
        if mantissa > 0 { (size / format.decode(1)).round() } else { (size / format.decode(1) + 0.25).floor() };
    let magnitude = normal.unless(size.lt(format.decode(1 << mantissa)), subnormal.convert(signed));
    let magnitude = magnitude.min(i128::from(format.overflow()));
    let is_negative = x.bitcast(signed).lt(0);
    let has_sign =
        if format.specials == Specials::NanForNegativeZero { is_negative & magnitude.ne(0) } else { is_negative };
    let is_nan = if mantissa > 0 { x.is_nan() } else { x.is_nan() | x.le(0) };
    let code = magnitude.unless(has_sign, magnitude | i128::from(format.sign_bit()));
    code.unless(is_nan, i128::from(format.nan())).convert(DType::U8)
}
