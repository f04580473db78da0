//! Activation functions, in forms that do not overflow on the way to a finite answer.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use davit_ir::Result;
use davit_ir::scalar::ScalarOp::{Erf, Logistic, Mul, Tanh};
use davit_ir::tensor::{Builder, Value};

use super::Rule::{Function, One, Primitive, Wide};
use super::{Site, Table};
use crate::decompose::arrays::{apply, float_map, map, widen};
use crate::decompose::formula::Expr;

pub const OPS: Table = &[
    ("Celu", One(|b, site| tuned(b, site, [("alpha", 1.0)], |x, [a]| x.max(0.0) + ((x / a).expm1() * a).min(0.0)))),
    ("Elu", One(|b, site| tuned(b, site, [("alpha", 1.0)], elu))),
    ("GeGLU", One(|b, site| gated(b, site, gelu))),
    ("Gelu", One(|b, site| gelu(b, site, site.input(0)?))),
    ("HardSigmoid", One(|b, site| tuned(b, site, [("alpha", 0.2), ("beta", 0.5)], hard_sigmoid))),
    ("HardSwish", Function(|[x]| x * hard_sigmoid(x, [1.0 / 6.0, 0.5]))),
    ("LeakyRelu", One(|b, site| tuned(b, site, [("alpha", 0.01)], |x, [a]| x.unless(x.lt(0.0), x * a)))),
    ("Mish", Function(|[x]| x * softplus([x]).unary(Tanh))),
    ("PRelu", One(|b, site| map(b, site.first()?, |[x, slope]| x.unless(x.lt(0), x * slope)))),
    ("Relu", One(|b, site| map(b, site.first()?, |[x]| x.max(0)))),
    ("Selu", One(|b, site| tuned(b, site, SELU, |x, [alpha, gamma]| elu(x, [alpha]) * gamma))),
    ("Shrink", Wide(&One(shrink))),
    ("Sigmoid", Primitive(Logistic)),
    ("Softplus", Function(softplus)),
    ("Softsign", Function(|[x]| x / (x.abs() + 1.0))),
    ("SwiGLU", One(|b, site| gated(b, site, swish))),
    ("Swish", One(|b, site| swish(b, site, site.input(0)?))),
    ("Tanh", Primitive(Tanh)),
    ("ThresholdedRelu", One(|b, site| tuned(b, site, [("alpha", 1.0)], |x, [a]| x.like(0.0).unless(x.gt(a), x)))),
];

const SELU: [(&str, f32); 2] = [("alpha", 1.673_263_2), ("gamma", 1.050_701)];

/// A function of one float and of attributes with these defaults.
fn tuned<const N: usize>(
    b: &mut Builder,
    site: &Site,
    attributes: [(&str, f32); N],
    function: fn(Expr, [f64; N]) -> Expr,
) -> Result<Value> {
    float_map(b, site.first()?, |[x]| function(x, attributes.map(|(key, default)| site.float(key, default))))
}

fn elu(x: Expr, [alpha]: [f64; 1]) -> Expr {
    x.unless(x.lt(0.0), x.expm1() * alpha)
}

pub fn hard_sigmoid(x: Expr, [alpha, beta]: [f64; 2]) -> Expr {
    (x * alpha + beta).min(1.0).max(0.0)
}

pub fn softplus([x]: [Expr; 1]) -> Expr {
    x.max(0.0) + (-x.abs()).exp().log1p()
}

fn shrink(b: &mut Builder, site: &Site) -> Result<Value> {
    let (bias, limit) = (site.float("bias", 0.0), site.float("lambd", 0.5));
    map(b, site.first()?, |[x]| x.like(0).unless(x.lt(-limit), x + bias).unless(x.gt(limit), x - bias))
}

fn gelu(b: &mut Builder, site: &Site, x: Value) -> Result<Value> {
    gelu_of(b, x, site.choice("approximate", &["none", "tanh"])? == "none")
}

pub fn gelu_of(b: &mut Builder, x: Value, exact: bool) -> Result<Value> {
    float_map(b, [x], |[x]| {
        let step = match exact {
            true => (x * FRAC_1_SQRT_2).unary(Erf),
            false => ((x + x * x * x * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).unary(Tanh),
        };
        x * 0.5 * (step + 1.0)
    })
}

fn swish(b: &mut Builder, site: &Site, x: Value) -> Result<Value> {
    float_map(b, [x], |[x]| x * (x * site.float("alpha", 1.0)).unary(Logistic))
}

fn gated(b: &mut Builder, site: &Site, activation: fn(&mut Builder, &Site, Value) -> Result<Value>) -> Result<Value> {
    let [gate, x] = site.first()?;
    let (gate, wide) = (widen(b, gate)?, widen(b, x)?);
    let gate = activation(b, site, gate)?;
    let product = apply(b, Mul, &[gate, wide])?;
    b.convert(product, b.dtype(x))
}
