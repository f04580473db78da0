//! Arithmetic, logic and conversions.

use davit_ir::scalar::Comparison::*;
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{self, *};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Element, Result};

use super::Rule::{Function, One, Primitive, Wide};
use super::narrow::{decoded, encoded};
use super::{Site, Table};
use crate::decompose::arrays::{apply, map, scalar};
use crate::decompose::bits::copysign;
use crate::decompose::elementary;
use crate::onnx::site::missing;

pub const OPS: Table = &[
    ("Abs", Primitive(Abs)),
    ("Acos", Function(elementary::acos)),
    ("Acosh", Function(elementary::acosh)),
    ("Add", Primitive(Add)),
    ("And", Primitive(And)),
    ("Asin", Function(elementary::asin)),
    ("Asinh", Function(elementary::asinh)),
    ("Atan", Function(elementary::atan)),
    ("Atanh", Function(elementary::atanh)),
    ("BitCast", One(bitcast)),
    ("BitShift", One(shift)),
    ("BitwiseAnd", Primitive(And)),
    ("BitwiseNot", Primitive(Not)),
    ("BitwiseOr", Primitive(Or)),
    ("BitwiseXor", Primitive(Xor)),
    ("Cast", One(|b, site| cast(b, site, site.element("to")?.ok_or_else(|| missing("to"))?))),
    ("CastLike", One(|b, site| cast(b, site, site.narrow(1).unwrap_or(Element::Plain(b.dtype(site.input(1)?)))))),
    ("Ceil", Primitive(Ceil)),
    ("Clip", One(clip)),
    ("Cos", Primitive(Cos)),
    ("Cosh", Function(elementary::cosh)),
    ("Div", Primitive(Div)),
    ("Equal", Primitive(Compare(Eq))),
    ("Erf", Primitive(Erf)),
    ("Exp", Primitive(Exp)),
    ("Expm1", Primitive(Expm1)),
    ("Floor", Primitive(Floor)),
    ("Greater", Primitive(Compare(Gt))),
    ("GreaterOrEqual", Primitive(Compare(Ge))),
    ("IsInf", One(is_infinite)),
    ("IsNaN", One(|b, site| map(b, site.first()?, |[x]| x.is_nan()))),
    ("Less", Primitive(Compare(Lt))),
    ("LessOrEqual", Primitive(Compare(Le))),
    ("Log", Primitive(Log)),
    ("Log1p", Primitive(Log1p)),
    ("Max", One(|b, site| combine(b, site, Max))),
    ("Mean", Wide(&One(mean))),
    ("Min", One(|b, site| combine(b, site, Min))),
    ("Mod", One(modulo)),
    ("Mul", Primitive(Mul)),
    ("Neg", Primitive(Neg)),
    ("Not", Primitive(Not)),
    ("Or", Primitive(Or)),
    ("Pow", One(power)),
    ("Reciprocal", Function(|[x]| 1.0 / x)),
    ("Round", Primitive(RoundEven)),
    ("Sign", One(|b, site| map(b, site.first()?, elementary::sign))),
    ("Sin", Primitive(Sin)),
    ("Sinh", Function(elementary::sinh)),
    ("Sqrt", Primitive(Sqrt)),
    ("Sub", Primitive(Sub)),
    ("Sum", Wide(&One(|b, site| combine(b, site, Add)))),
    ("Tan", Primitive(Tan)),
    ("Where", Primitive(Select)),
    ("Xor", Primitive(Xor)),
];

/// A bool is a byte.
fn bitcast(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, to) = (site.input(0)?, site.dtype("to")?.ok_or_else(|| missing("to"))?);
    let (from, is_bool) = (b.dtype(x), b.dtype(x) == DType::Bool || to == DType::Bool);
    b.apply(if is_bool && from.bytes() == to.bytes() { Convert(to) } else { Bitcast(to) }, &[x])
}

fn cast(b: &mut Builder, site: &Site, to: Element) -> Result<Value> {
    decoded(b, site, 0).and_then(|x| encoded(b, site, x, to))
}

fn combine(b: &mut Builder, site: &Site, op: ScalarOp) -> Result<Value> {
    site.rest(1)?.into_iter().try_fold(site.input(0)?, |total, x| apply(b, op, &[total, x]))
}

fn mean(b: &mut Builder, site: &Site) -> Result<Value> {
    let sum = combine(b, site, Add)?;
    map(b, [sum], |[sum]| sum / site.inputs.len() as f64)
}

fn shift(b: &mut Builder, site: &Site) -> Result<Value> {
    let operands: [Value; 2] = site.first()?;
    let right = if b.dtype(operands[0]).is_signed() { ShrArithmetic } else { ShrLogical };
    apply(b, if site.choice("direction", &["LEFT", "RIGHT"])? == "LEFT" { Shl } else { right }, &operands)
}

fn clip(b: &mut Builder, site: &Site) -> Result<Value> {
    let mut x = site.input(0)?;
    for (position, key, op) in [(1, "min", Max), (2, "max", Min)] {
        let bound = match site.floats(key) {
            Some(&[bound]) => Some(scalar(b, b.dtype(x), bound)?),
            _ => site.optional(position),
        };
        x = bound.map_or(Ok(x), |bound| apply(b, op, &[x, bound]))?;
    }
    Ok(x)
}

fn is_infinite(b: &mut Builder, site: &Site) -> Result<Value> {
    // Nothing equals NaN.
    let wanted = |key, infinity| if site.int(key, 1) == 0 { f64::NAN } else { infinity };
    let (low, high) = (wanted("detect_negative", f64::NEG_INFINITY), wanted("detect_positive", f64::INFINITY));
    map(b, site.first()?, |[x]| x.eq(low) | x.eq(high))
}

/// Without `fmod`, the result has the divisor's sign.
fn modulo(b: &mut Builder, site: &Site) -> Result<Value> {
    let truncates = site.flag("fmod");
    map(b, site.first()?, |[x, y]| {
        let rest = x.binary(Rem, y);
        if truncates || x.dtype().is_unsigned() {
            return rest;
        }
        let floored = rest.unless(rest.ne(0) & rest.lt(0).ne(y.lt(0)), rest + y);
        if x.dtype().is_float() { copysign(floored, y) } else { floored }
    })
}

/// The exponent may have another type than the base.
fn power(b: &mut Builder, site: &Site) -> Result<Value> {
    let [base, exponent] = site.first()?;
    let (dtype, is_cube) = (b.dtype(base), b.as_splat(exponent).map(Scalar::to_f64) == Some(3.0));
    let working = if dtype.is_integer() && b.dtype(exponent).is_float() { DType::F64 } else { dtype.accumulator() };
    map(b, [base, exponent], |operands| {
        let [x, y] = operands.map(|operand| operand.convert(working));
        (if is_cube { x * x * x } else { x.pow(y) }).convert(dtype)
    })
}
