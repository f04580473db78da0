//! Ops that work on each element by itself.

use davit_ir::scalar::Comparison::{self, Eq, Ge, Gt, Le, Lt, Ne};
use davit_ir::scalar::ScalarOp::{self, *};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, ensure};

use super::Site;
use super::division::selected;
use crate::decompose::formula::{Expr, float_formula, formula};
use crate::decompose::{bits, elementary, special};
use crate::stablehlo::syntax::malformed;

/// The op of the tensor level that `name` is, on elements of this type.
pub fn primitive(name: &str, dtype: DType) -> Option<ScalarOp> {
    Some(match name {
        "add" if dtype == DType::Bool => Or,
        "multiply" if dtype == DType::Bool => And,
        "negate" => Neg,
        "subtract" => Sub,
        "multiply" => Mul,
        "divide" => Div,
        "remainder" => Rem,
        "minimum" => Min,
        "maximum" => Max,
        "power" => Pow,
        "shift_left" => Shl,
        "shift_right_logical" => ShrLogical,
        "shift_right_arithmetic" => ShrArithmetic,
        "popcnt" => Popcount,
        "count_leading_zeros" => Clz,
        "round_nearest_even" => RoundEven,
        "exponential" => Exp,
        "exponential_minus_one" => Expm1,
        "log_plus_one" => Log1p,
        "sine" => Sin,
        "cosine" => Cos,
        "abs" | "add" | "not" | "and" | "or" | "xor" | "floor" | "ceil" | "sqrt" | "rsqrt" | "cbrt" | "log" | "tan"
        | "tanh" | "logistic" | "erf" | "erfc" | "atan2" => return ScalarOp::from_name(name),
        _ => return None,
    })
}

/// The functions of one float that are decomposed.
fn function(name: &str) -> Option<fn([Expr; 1]) -> Expr> {
    Some(match name {
        "round_nearest_afz" => elementary::round_away,
        "asin" => elementary::asin,
        "acos" => elementary::acos,
        "atan" => elementary::atan,
        "asinh" => elementary::asinh,
        "acosh" => elementary::acosh,
        "atanh" => elementary::atanh,
        "sinh" => elementary::sinh,
        "cosh" => elementary::cosh,
        "lgamma" => special::lgamma,
        "digamma" => special::digamma,
        "erf_inv" => special::erf_inv,
        "bessel_i1e" => special::bessel_i1e,
        _ => return None,
    })
}

pub fn is_function(name: &str) -> bool {
    primitive(name, DType::F32).is_some() || function(name).is_some()
}

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Value>> {
    let Some(&first) = site.operands.first() else { return Ok(None) };
    let dtype = b.dtype(first);
    if let Some(op) = primitive(name, dtype) {
        return b.apply(op, site.operands).map(Some);
    }
    if let Some(function) = function(name) {
        return float_formula(b, site.exactly()?, function).map(Some);
    }
    let result = match name {
        "convert" => b.apply(Convert(site.result_dtype()?), site.operands),
        "bitcast_convert" => bits::bitcast(b, site.exactly::<1>()?[0], site.result_dtype()?),
        "compare" => compare(b, site, site.exactly()?),
        "select" => {
            let [flag, x, y] = site.exactly()?;
            match selected(b, [flag, x, y])? {
                Some(size) => formula(b, [y], |[y]| y.like(size)),
                None => spread(b, flag, x).and_then(|flag| b.apply(Select, &[flag, x, y])),
            }
        }
        "clamp" => {
            let [low, x, high] = site.exactly()?;
            let operands = [spread(b, low, x)?, x, spread(b, high, x)?];
            formula(b, operands, |[low, x, high]| x.max(low).min(high))
        }
        "sign" => formula(b, site.exactly()?, elementary::sign),
        "square" => formula(b, site.exactly()?, |[x]| x * x),
        "real" | "conj" => formula(b, site.exactly()?, |[x]| x),
        "imag" => formula(b, site.exactly()?, |[x]| x.like(0)),
        "is_finite" | "is_inf" | "is_pos_inf" | "is_neg_inf" | "next_after" | "reduce_precision" => {
            ensure!(dtype.is_float(), "the operands must be floats");
            on_float_encoding(b, name, site)
        }
        "mulhi" => {
            let [x, y] = site.exactly()?;
            ensure!(dtype.is_integer() && b.dtype(y) == dtype, "the operands must be integers of one type");
            formula(b, [x, y], bits::multiply_high)
        }
        "constant_like" => b.splat(site.attributes.scalar("value", site.result_dtype()?)?, &b.shape(first)),
        "zeta" => float_formula(b, site.exactly()?, special::zeta),
        "polygamma" => float_formula(b, site.exactly()?, special::polygamma),
        _ => return Ok(None),
    };
    result.map(Some)
}

/// Repeats `x` to the shape of `like`, if it is a scalar.
pub fn spread(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    if b.ty(x).rank() == 0 { b.broadcast(x, &[], &b.shape(like)) } else { Ok(x) }
}

pub fn direction(site: &Site) -> Result<Comparison> {
    let directions = [("EQ", Eq), ("NE", Ne), ("LT", Lt), ("LE", Le), ("GT", Gt), ("GE", Ge)];
    let direction =
        directions.into_iter().find(|&(name, _)| site.attributes.word("comparison_direction") == Some(name));
    Ok(direction.ok_or_else(|| malformed("comparison_direction"))?.1)
}

fn compare(b: &mut Builder, site: &Site, operands: [Value; 2]) -> Result<Value> {
    let op = Compare(direction(site)?);
    match site.attributes.word("compare_type") {
        Some("TOTALORDER") if b.dtype(operands[0]) == b.dtype(operands[1]) => {
            formula(b, operands, |[x, y]| bits::total_order_key(x).binary(op, bits::total_order_key(y)))
        }
        _ => b.apply(op, &operands),
    }
}

/// The ops whose result depends on the very type of float, so that it may not be widened.
fn on_float_encoding(b: &mut Builder, name: &str, site: &Site) -> Result<Value> {
    match name {
        "is_finite" => formula(b, site.exactly()?, |[x]| x.abs().lt(f64::INFINITY)),
        "is_inf" => formula(b, site.exactly()?, |[x]| x.abs().eq(f64::INFINITY)),
        "is_pos_inf" => formula(b, site.exactly()?, |[x]| x.eq(f64::INFINITY)),
        "is_neg_inf" => formula(b, site.exactly()?, |[x]| x.eq(f64::NEG_INFINITY)),
        "next_after" => formula(b, site.exactly()?, bits::next_after),
        _ => {
            let (exponent, mantissa) = match site.attributes.word("format") {
                Some(format) => {
                    let widths = format.strip_prefix('e').and_then(|rest| rest.split_once('m'));
                    widths.and_then(|(e, m)| e.parse().ok().zip(m.parse().ok())).ok_or_else(|| malformed("format"))?
                }
                None => (site.attributes.integer("exponent_bits")?, site.attributes.integer("mantissa_bits")?),
            };
            ensure!(exponent > 0, "the exponent needs at least one bit");
            formula(b, site.exactly()?, |[x]| bits::reduce_precision(x, exponent, mantissa))
        }
    }
}

/// The operands of `chlo.broadcast_*`, broadcast as NumPy does or along the axes given.
pub fn broadcast_operands(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let rank = site.operands.iter().map(|&x| b.ty(x).rank()).max().unwrap_or(0);
    let given: Vec<usize> = site.attributes.integers("broadcast_dimensions")?;
    let axes_of =
        |own: usize| if own < rank && own == given.len() { given.clone() } else { (rank - own..rank).collect() };
    let mut shape = vec![Size::ONE; rank];
    for &x in site.operands {
        for (axis, extent) in axes_of(b.ty(x).rank()).into_iter().zip(b.shape(x)).filter(|&(axis, _)| axis < rank) {
            shape[axis] = b.broadcast_extent(shape[axis], extent)?;
        }
    }
    site.operands.iter().map(|&x| b.broadcast(x, &axes_of(b.ty(x).rank()), &shape)).collect()
}
