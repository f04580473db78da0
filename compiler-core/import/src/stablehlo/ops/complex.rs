//! Ops on complex numbers. Each complex operand and result is two: its real part, and then its imaginary one.

use davit_ir::scalar::Comparison::{Eq, Ge, Gt, Le, Lt, Ne};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Element, Result, ensure};

use super::elementwise::{direction, spread};
use super::{Site, is_movement};
use crate::decompose::arrays::each;
use crate::decompose::complex::{Complex, bilinear};
use crate::decompose::formula::{Expr, formulas};
use crate::decompose::storage::{narrow, widen};

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Vec<Value>>> {
    let result = site.result()?.element;
    let results = match name {
        "complex" => {
            let [re, im] = site.exactly()?;
            ensure!(are_alike(b, re, im) && site.types[0].element.is_plain(), "the parts must have one real type");
            Ok(vec![re, b.conform(im, &b.shape(re), "the extents of the parts")?])
        }
        "convert" => {
            let ([x], from) = (site.tensors()?, site.types[0].element);
            formulas(b, x, |x| {
                let parts = x.iter().map(|&part| narrow(widen(part, from), result));
                parts.chain([x[0].convert(result.storage()).like(0)]).take(result.parts()).collect()
            })
        }
        "iota" | "dynamic_iota" => {
            let re = on_plain_types(b, site, site.operands)?;
            Ok(vec![re, b.splat_like(re, 0.0)?])
        }
        "bitcast_convert" if site.types.iter().all(|ty| ty.element == result) => Ok(site.operands.to_vec()),
        "real" => formula(b, site, |[z]| vec![z.re]),
        "imag" => formula(b, site, |[z]| vec![z.im]),
        "abs" => formula(b, site, |[z]| vec![z.abs()]),
        "compare" => {
            let direction = direction(site)?;
            formula(b, site, |[z, w]| {
                vec![match direction {
                    Eq => z.equals(w),
                    Ne => !z.equals(w),
                    Lt => z.precedes(w),
                    Le => z.precedes(w) | z.equals(w),
                    Gt => w.precedes(z),
                    Ge => w.precedes(z) | z.equals(w),
                }]
            })
        }
        "clamp" => {
            let [_, x, _] = site.tensors()?;
            let operands = each(b, site.operands, |b, bound| spread(b, bound, x[0]))?;
            formula(b, &Site { operands: &operands, ..*site }, |[low, z, high]| parts(z.max(low).min(high)))
        }
        "dot" | "dot_general" | "ragged_dot" | "convolution" | "dynamic_conv" => {
            let tensors = site.grouped();
            ensure!(tensors.len() >= 2, "the number of operands must be at least 2");
            let product =
                |b: &mut Builder, x, y| on_plain_types(b, site, &[&[x, y], &tensors[2..].concat()[..]].concat());
            let widened = |b: &mut Builder, n: usize| {
                let first = tensors[..n].iter().map(|parts| parts.len()).sum::<usize>();
                formulas(b, tensors[n], |x| x.iter().map(|&part| widen(part, site.types[first].element)).collect())
            };
            let (left, right) = (widened(b, 0)?, widened(b, 1)?);
            let mut sums = bilinear(b, [&left, &right], &product)?;
            sums.resize(result.parts(), b.splat_like(sums[0], 0.0)?);
            Ok(sums)
        }
        _ if is_movement(name) => {
            let tensors = site.grouped();
            let moved = |part: usize| {
                on_plain_types(b, site, &tensors.iter().map(|parts| parts[part % parts.len()]).collect::<Vec<_>>())
            };
            (0..result.parts()).map(moved).collect()
        }
        _ => match (unary(name), binary(name)) {
            (Some(function), _) => formula(b, site, |[z]| parts(function(z))),
            (_, Some(function)) => formula(b, site, |[z, w]| parts(function(z, w))),
            _ => return Ok(None),
        },
    };
    results.map(Some)
}

/// The same op on real operands, giving one real part.
fn on_plain_types(b: &mut Builder, site: &Site, operands: &[Value]) -> Result<Value> {
    let declared = [site.result()?.with_element(Element::Plain(site.result_dtype()?))];
    Ok(site.build_plain(b, operands, &declared)?[0])
}

fn are_alike(b: &Builder, x: Value, y: Value) -> bool {
    b.dtype(x) == b.dtype(y) && b.may_equal(&b.ty(x).shape, &b.ty(y).shape)
}

fn parts(z: Complex) -> Vec<Expr> {
    vec![z.re, z.im]
}

/// A formula over the `N` operands, which must all be complex.
fn formula<const N: usize>(
    b: &mut Builder,
    site: &Site,
    body: impl for<'a> FnOnce([Complex<'a>; N]) -> Vec<Expr<'a>>,
) -> Result<Vec<Value>> {
    let alike = site.operands.iter().all(|&x| are_alike(b, x, site.operands[0]));
    ensure!(
        site.tensors::<N>()?.iter().all(|parts| parts.len() == 2) && alike,
        "the operands must have one complex type"
    );
    let operands = each(b, site.operands, |b, x| b.conform(x, &b.shape(site.operands[0]), "the operands' extents"))?;
    formulas(b, &operands, |x| body(std::array::from_fn(|n| Complex { re: x[2 * n], im: x[2 * n + 1] })))
}

fn unary(name: &str) -> Option<for<'a> fn(Complex<'a>) -> Complex<'a>> {
    Some(match name {
        "negate" => |z| -z,
        "conj" => |z| z.conj(),
        "sign" => |z| z.sign(),
        "square" => |z| z.square(),
        "sqrt" => |z| z.sqrt(),
        "rsqrt" => |z| z.rsqrt(),
        "cbrt" => |z| z.cbrt(),
        "exponential" => |z| z.exp(),
        "exponential_minus_one" => |z| z.expm1(),
        "log" => |z| z.log(),
        "log_plus_one" => |z| z.log1p(),
        "logistic" => |z| z.logistic(),
        "sine" => |z| z.sin(),
        "cosine" => |z| z.cos(),
        "tan" => |z| z.tan(),
        "sinh" => |z| z.sinh(),
        "cosh" => |z| z.cosh(),
        "tanh" => |z| z.tanh(),
        "asin" => |z| z.asin(),
        "acos" => |z| z.acos(),
        "atan" => |z| z.atan(),
        "asinh" => |z| z.asinh(),
        "acosh" => |z| z.acosh(),
        "atanh" => |z| z.atanh(),
        _ => return None,
    })
}

fn binary(name: &str) -> Option<for<'a> fn(Complex<'a>, Complex<'a>) -> Complex<'a>> {
    Some(match name {
        "add" => |z, w| z + w,
        "subtract" => |z, w| z - w,
        "multiply" => |z, w| z * w,
        "divide" => |z, w| z / w,
        "maximum" => |z, w| z.max(w),
        "minimum" => |z, w| z.min(w),
        "power" => |z, w| z.pow(w),
        "atan2" => |z, w| z.atan2(w),
        _ => return None,
    })
}
