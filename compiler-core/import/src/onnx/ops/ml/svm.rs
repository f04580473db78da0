//! Support vector machines, laid out as LIBSVM does: a classifier has one decision for each pair of classes.

use davit_ir::DType::{F32, I32};
use davit_ir::scalar::ScalarOp::{Add, Logistic, Max, Mul, Tanh};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Diagnostic, Result, TensorType, ensure, sizes};

use super::linear::products;
use super::scores::{Classes, paired, transform, transformed};
use super::{Site, matrix, rows, vector};
use crate::decompose::arrays::{apply, einsum, expand, floats, fold, map, matmul, positions, scalar};
use crate::decompose::indexing::take;
use crate::decompose::lookup::table;
use crate::decompose::loops::counted;

/// The most support vectors or classes, times pairs of classes.
const MAX_WEIGHTS: u64 = 1 << 24;

/// The kernel of each row with each of `count` support vectors.
fn kernels(b: &mut Builder, site: &Site, count: usize) -> Result<Value> {
    let kind = site.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?;
    let &[gamma, offset, degree] = site.floats("kernel_params").filter(|list| !list.is_empty()).unwrap_or(&[0.0; 3])
    else {
        return Err(Diagnostic::invalid("`kernel_params` must be three numbers"));
    };
    if kind == "RBF" {
        // Distances from products would lose their digits far from the origin.
        let (x, vectors) = (rows(b, site, F32)?, matrix(b, site, "support_vectors", count)?);
        let (rows, features) = (b.shape(x)[0], b.shape(vectors)[1]);
        let x = b.conform(x, &[rows, features], "the features of a row and of a support vector")?;
        let x = b.reshape(x, &sizes![rows, 1, features])?;
        let squares = map(b, [x, vectors], |[x, vector]| (x - vector) * (x - vector))?;
        let distances = fold(b, Add, squares, &[2]).and_then(|sums| b.reshape(sums, &sizes![rows, count]))?;
        return map(b, [distances], |[distance]| (distance * -gamma).exp());
    }
    let products = products(b, site, "support_vectors", count)?;
    map(b, [products], |[x]| match (kind, x * gamma + offset) {
        ("POLY", base) if degree == 3.0 => base * base * base,
        ("POLY", base) => base.pow(degree),
        ("SIGMOID", base) => base.unary(Tanh),
        _ => x,
    })
}

/// The scores of a machine that has weights in place of support vectors.
fn linear(b: &mut Builder, site: &Site, count: usize) -> Result<Value> {
    site.ignore(&["kernel_type", "kernel_params", "support_vectors", "prob_a", "prob_b"]);
    let terms = [products(b, site, "coefficients", count)?, vector(b, site, "rho", 1)?];
    apply(b, Add, &terms)
}

pub fn regressor(b: &mut Builder, site: &Site) -> Result<Value> {
    // ONNX Runtime applies none.
    transform(site)?;
    let score = match site.sizes("n_supports", 1, 0)?[0] as usize {
        0 => linear(b, site, 1)?,
        count => {
            let (kernels, weights) = (kernels(b, site, count)?, matrix(b, site, "coefficients", count)?);
            ensure!(b.shape(weights)[1] == 1, "`coefficients` must have one number for each support vector");
            let terms = [matmul(b, [kernels, weights], F32)?, vector(b, site, "rho", 1)?];
            apply(b, Add, &terms)?
        }
    };
    if site.flag("one_class") { map(b, [score], |[x]| x.like(-1.0).unless(x.gt(0.0), 1.0)) } else { Ok(score) }
}

pub fn classifier(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let (classes, transform) = (Classes::of(site, "classlabels_ints")?, transform(site)?);
    let count = classes.0.len();
    let counts = site.sizes("vectors_per_class", count, 0)?;
    let vectors: u64 = counts.iter().sum();
    if vectors == 0 {
        let scores = linear(b, site, count)?;
        return Ok(vec![classes.best(b, scores)?, transformed(b, scores, transform)?]);
    }
    let pairs = count * (count - 1) / 2;
    if vectors.max(count as u64).saturating_mul(pairs as u64) > MAX_WEIGHTS {
        return Err(Diagnostic::limit(format!(
            "it exceeds the limit of {MAX_WEIGHTS} support vectors times pairs of classes"
        )));
    }
    let (coefficients, vectors) = (site.floats("coefficients").unwrap_or_default(), vectors as usize);
    ensure!(
        count > 1 && coefficients.len() == (count - 1) * vectors,
        "`coefficients` does not fit {vectors} support vectors of {count} classes"
    );

    // A vector has a coefficient against each other class. `numbers` has the pair of each two classes.
    let (mut weights, mut numbers) = (Vec::new(), vec![0; count * count]);
    let owners = Vec::from_iter((0..count).flat_map(|class| std::iter::repeat_n(class, counts[class] as usize)));
    for (number, (i, j)) in (0..count).flat_map(|i| (i + 1..count).map(move |j| (i, j))).enumerate() {
        (numbers[i * count + j], numbers[j * count + i]) = (number as i64, number as i64);
        weights.extend(owners.iter().enumerate().map(|(vector, &class)| match class {
            _ if class == i => coefficients[(j - 1) * vectors + vector],
            _ if class == j => coefficients[i * vectors + vector],
            _ => 0.0,
        }));
    }
    let weights = floats(b, F32, &weights).and_then(|flat| b.reshape(flat, &sizes![pairs, vectors]))?;
    let kernels = kernels(b, site, vectors)?;
    let terms = [einsum(b, &[(kernels, &[0, 2]), (weights, &[1, 2])], &[0, 1], F32)?, vector(b, site, "rho", pairs)?];
    let decisions = apply(b, Add, &terms)?;

    let square = sizes![count, count];
    let numbers = table(b, I32, &numbers).and_then(|flat| b.reshape(flat, &square))?;
    // From the share of each pair's first class, to that of each class against each other.
    let against = |b: &mut Builder, shares: Value| {
        let operands = [take(b, shares, numbers, 1, 0)?, positions(b, &square, 0)?, positions(b, &square, 1)?];
        map(b, operands, |[share, i, j]| share.unless(i.gt(j), 1.0 - share).unless(i.eq(j), 0.0))
    };
    let wins = map(b, [decisions], |[x]| x.gt(0.0).convert(F32)).and_then(|wins| against(b, wins))?;
    let votes = einsum(b, &[(wins, &[0, 1, 2])], &[0, 1], F32)?;
    let label = classes.best(b, votes)?;
    let scores = if site.floats("prob_a").is_some_and(|list| !list.is_empty()) {
        let operands = [decisions, vector(b, site, "prob_a", pairs)?, vector(b, site, "prob_b", pairs)?];
        let shares =
            map(b, operands, |[x, slope, offset]| (-(x * slope + offset)).unary(Logistic).max(1e-7).min(1.0 - 1e-7))?;
        against(b, shares).and_then(|shares| couple(b, shares, count))?
    } else {
        site.ignore(&["prob_b"]);
        if count == 2 {
            return Ok(vec![label, paired(b, decisions, transform, transform != "NONE")?]);
        }
        decisions
    };
    Ok(vec![label, transformed(b, scores, transform)?])
}

/// The probabilities of classes from those of each against each other, by the second method of Wu, Lin and Weng: it
/// minimizes `pᵀQp`, one class at a time. Each row stops where LIBSVM would.
fn couple(b: &mut Builder, shares: Value, count: usize) -> Result<Value> {
    let (shape, losses) = (b.shape(shares), b.transpose(shares, &[0, 2, 1])?);
    let diagonal = apply(b, Mul, &[losses, losses]).and_then(|squares| fold(b, Add, squares, &[2]))?;
    let operands = [shares, losses, diagonal, positions(b, &shape, 1)?, positions(b, &shape, 2)?];
    let q = map(b, operands, |[share, loss, diagonal, i, j]| (-share * loss).unless(i.eq(j), diagonal))?;
    let (diagonal, class) = (b.reshape(diagonal, &shape[..2])?, b.iota(TensorType::new(I32, &shape[1..2]), 0)?);
    // `Qp` less `pᵀQp`, which is zero at the minimum.
    let gradient = |b: &mut Builder, p: Value| {
        let products = b.broadcast(p, &[0, 2], &shape).and_then(|p| apply(b, Mul, &[q, p]))?;
        let qp = einsum(b, &[(products, &[0, 1, 2])], &[0, 1], F32)?;
        let mean = apply(b, Mul, &[p, qp]).and_then(|terms| fold(b, Add, terms, &[1]))?;
        map(b, [qp, mean], |[qp, mean]| qp - mean)
    };
    let unsettled = |b: &mut Builder, p: Value| {
        let errors = gradient(b, p)
            .and_then(|gradient| map(b, [gradient], |[x]| x.abs().ge(0.005 / count as f64).convert(I32)))?;
        fold(b, Max, errors, &[1])
    };
    let sweep = |b: &mut Builder, _, state: &[Value]| {
        let limit = scalar(b, I32, count as f64)?;
        let swept = counted(b, state, &|_, _| Ok(limit), &|b, turn, state| {
            let operands = [state[0], gradient(b, state[0])?, diagonal, class, turn];
            let moved = map(b, operands, |[p, gradient, diagonal, class, turn]| {
                p.unless(class.eq(turn), p - gradient / diagonal)
            })?;
            let total = fold(b, Add, moved, &[1])?;
            Ok(vec![map(b, [moved, total], |[p, total]| p / total)?])
        })?;
        let operands = [state[0], swept[0], unsettled(b, state[0])?];
        Ok(vec![map(b, operands, |[p, swept, unsettled]| p.unless(unsettled.ne(0), swept))?])
    };
    let limit = |b: &mut Builder, state: &[Value]| {
        let any = unsettled(b, state[0]).and_then(|rows| fold(b, Max, rows, &[0]))?;
        map(b, [any], |[any]| any.max(0) * 100)
    };
    let even = scalar(b, F32, 1.0 / count as f64).and_then(|share| expand(b, share, &shape[..2]))?;
    Ok(counted(b, &[even], &limit, &sweep)?[0])
}
