//! Classification losses. The classes lie along axis 1.

use davit_ir::scalar::ScalarOp::{Add, Div};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, ensure};

use super::Rule::{Many, One, Wide};
use super::{Site, Table};
use crate::decompose::arrays::{fold, map, softmax, widen};
use crate::decompose::indexing::{take, take_along};

pub const OPS: Table = &[
    ("NegativeLogLikelihoodLoss", One(|b, site| likelihood(b, site, site.input(0)?))),
    ("SoftmaxCrossEntropyLoss", Wide(&Many(cross_entropy))),
];

fn cross_entropy(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let logarithms = softmax(b, site.input(0)?, &[1], true)?;
    Ok(vec![likelihood(b, site, logarithms)?, logarithms])
}

fn likelihood(b: &mut Builder, site: &Site, logarithms: Value) -> Result<Value> {
    let (labels, mut shape) = (site.input(1)?, b.shape(logarithms));
    ensure!(shape.len() >= 2, "{} has no classes", b.ty(logarithms));
    shape[1] = Size::ONE;

    let (places, wide) = (b.reshape(labels, &shape)?, widen(b, logarithms)?);
    let picked = take_along(b, wide, places, 1)?;
    let picked = b.reshape(picked, &b.shape(labels))?;
    let mut weights = match site.optional(2) {
        Some(by_class) => widen(b, by_class).and_then(|by_class| take(b, by_class, labels, 0, 0))?,
        None => b.splat_like(picked, 1.0)?,
    };
    let mut losses = map(b, [picked, weights], |[picked, weight]| -picked * weight)?;
    if let Some(ignored) = site.optional_int("ignore_index") {
        for x in [&mut losses, &mut weights] {
            *x = map(b, [*x, labels], |[x, label]| x.unless(label.convert(DType::I64).eq(i128::from(ignored)), 0.0))?;
        }
    }
    let all: Vec<usize> = (0..b.ty(losses).rank()).collect();
    let total = |b: &mut Builder, x: Value| fold(b, Add, x, &all).and_then(|sum| b.reshape(sum, &[]));
    let loss = match site.choice("reduction", &["mean", "sum", "none"])? {
        "none" => losses,
        "sum" => total(b, losses)?,
        _ => {
            let totals = [total(b, losses)?, total(b, weights)?];
            b.apply(Div, &totals)?
        }
    };
    b.convert(loss, b.dtype(logarithms))
}
