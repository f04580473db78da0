//! Computes softmax and GELU in cheaper ways than they are written in. Both change only rounding.
//!
//! ```text
//! before  p[i, j] = e[i, j] / l[i]; y[i, d] = sum over j of p[i, j] * v[j, d]
//! after   y[i, d] = (sum over j of e[i, j] * v[j, d]) * (1 / l[i])
//! ```
//!
//! A softmax counts only if its row's maximum was taken off, so that its sum lies between 1 and its length. With any
//! other sum, a reciprocal or a later division could overflow where the quotient does not.
//!
//! Runs first, while each stage stores one buffer in row-major order.

use std::f64::consts::FRAC_1_SQRT_2;

use davit_ir::flow::{Access, Expr, ExprId, Kind, Panels, Place, Stage};
use davit_ir::index::{Name, delinearize};
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{self, Add, Div, Erf, Erfc, Exp, Log, Max, Mul, Neg, Sub};
use davit_ir::types::volume;
use davit_ir::{DType, Size};

use crate::graph::{Graph, StageId, axis, buffer_of, in_order, size_expr};

pub fn simplify_idioms(graph: &mut Graph) {
    for id in graph.stages.ids() {
        let stage = graph.stage(id);
        let found = stage.exprs.iter().find_map(|expr| Some(as_softmax(graph, stage, expr)?.weights));
        graph.softmaxes.extend(found);
        if divide_after_product(graph, id).is_some() {
            continue;
        }
        let applies = |expr: &Expr| matches!(expr, Expr::Apply(Div | Erfc, _));
        if graph.stage(id).exprs.iter().any(applies) {
            let mut stage = graph.stage(id).clone();
            stage.rewrite(|stage, expr| scale_softmax(graph, stage, expr).or_else(|| gelu_by_erf(graph, stage, expr)));
            graph.replace(id, stage);
        }
    }
    graph.sweep();
}

/// A division of stored exponentials by their stored sum.
struct Softmax<'a> {
    weight: &'a Access,
    sum: &'a Access,
    /// The stage that computes the exponentials, and its load of their maximum.
    weights: StageId,
    peak: ExprId,
}

fn as_softmax<'a>(graph: &Graph, stage: &'a Stage, expr: &Expr) -> Option<Softmax<'a>> {
    let [weight, sum] = operands(expr, Div)?.map(|id| as_load(stage, id));
    let (weight, sum) = (weight?, sum?);
    let id = graph.sole_writer(buffer_of(weight))?;
    let (weights, (sums, summed, init)) = (graph.stage(id), reduction(graph, sum, Add)?);
    let Expr::Apply(Exp, exponent) = weights.expr(weights.stores[0].value) else { return None };
    let [x, peak] = operands(weights.expr(exponent[0]), Sub)?;
    let (peaks, compared, least) = reduction(graph, as_load(weights, peak)?, Max)?;
    // Each of the sum's terms is made from the maximum's term at the same point.
    let point = delinearize(&summed.index, &weights.extents);
    let at_term = |id| as_load(weights, id).map(|load| Access { memory: load.memory, index: load.index.at(&point) });
    let same_row = summed.memory == weight.memory
        && weights.stores[0].to.index == in_order(&weights.extents)
        && (&sums.extents, &sums.depth) == (&peaks.extents, &peaks.depth)
        && at_term(x).as_ref() == Some(compared)
        && at_term(peak).as_ref() == Some(&peaks.stores[0].to);
    let is_wide = !graph.element(weight.memory).is_half();
    let is_softmax = same_row && is_wide && init == 0.0 && least == f64::NEG_INFINITY;
    is_softmax.then_some(Softmax { weight, sum, weights: id, peak })
}

/// The stage that reduces stored terms by `op` to what `load` reads, its load of a term, and its initial value.
fn reduction<'a>(graph: &'a Graph, load: &Access, op: ScalarOp) -> Option<(&'a Stage, &'a Access, f64)> {
    let stage = graph.stage(graph.sole_writer(buffer_of(load))?);
    let Kind::Reduce(fold) = &stage.kind else { return None };
    (fold.combiner.associative_op() == Some(op)).then_some(())?;
    Some((stage, as_load(stage, fold.inputs[0])?, constant(stage, fold.inits[0])?))
}

pub fn operands(expr: &Expr, op: ScalarOp) -> Option<[ExprId; 2]> {
    if let Expr::Apply(own, operands) = expr
        && *own == op
    {
        operands[..].try_into().ok()
    } else {
        None
    }
}

fn as_load(stage: &Stage, id: ExprId) -> Option<&Access> {
    if let Expr::Load(load) = stage.expr(id) { Some(load) } else { None }
}

pub fn constant(stage: &Stage, id: ExprId) -> Option<f64> {
    if let Expr::Constant(value) = stage.expr(id) { Some(value.to_f64()) } else { None }
}

/// `x * (1 / sum)`, of which the division leaves the inner loop.
fn divided(stage: &mut Stage, x: ExprId, sum: ExprId, dtype: DType) -> ExprId {
    let one = stage.push(Expr::Constant(Scalar::float(dtype, 1.0)));
    let scale = stage.apply(Div, &[one, sum]);
    stage.apply(Mul, &[x, scale])
}

fn scale_softmax(graph: &Graph, stage: &mut Stage, expr: &Expr) -> Option<ExprId> {
    let dtype = graph.element(as_softmax(graph, stage, expr)?.weight.memory);
    let operands = expr.operands();
    Some(divided(stage, operands[0], operands[1], dtype))
}

/// In attention, has the second product read the exponentials, and divide its few results.
fn divide_after_product(graph: &mut Graph, id: StageId) -> Option<()> {
    let map = graph.stage(id);
    let ([store], Kind::Map) = (&map.stores[..], &map.kind) else { return None };
    let Softmax { weight, sum, weights, peak } = as_softmax(graph, map, map.expr(store.value))?;
    let is_private =
        [(weight, 3), (sum, 2)].iter().all(|&(load, users)| graph.buffer(buffer_of(load)).users.len() == users);
    let buffer = graph.buffer(buffer_of(&store.to));
    let (&[_, reader], Place::Temporary) = (&buffer.users[..], buffer.place) else { return None };
    let mut product = graph.stage(reader).clone();
    let read_once = product.loads().filter(|load| load.memory == store.to.memory).count() == 1;
    let (rank, space) = (product.extents.len(), product.space());
    let Kind::Contract(contraction) = &mut product.kind else { return None };
    let whole = store.to.index == in_order(&map.extents) && buffer.ty.elements() == map.points();
    let loose = matches!(contraction.rhs, Panels::Loose(_));
    if !(is_private && whole && read_once && loose && contraction.lhs.memory == store.to.memory) {
        return None;
    }
    let point = delinearize(&contraction.lhs.index, &map.extents);
    let [weight, sum] = [weight, sum].map(|load| Access { memory: load.memory, index: load.index.at(&point) });
    let is_value = |name| matches!(name, Name::Value(_));
    let linear = |n: usize| weight.index.stride(axis(n)).is_some() && !sum.index.uses(axis(n));
    let dtype = graph.element(sum.memory);
    if weight.index.uses_any(is_value) || sum.index.uses_any(is_value) || dtype != contraction.dtype {
        return None;
    }
    (rank..space.len()).all(linear).then_some(())?;
    contraction.lhs = weight;
    let terms = volume(&product.depth);
    product.rewrite(|stage, expr| {
        let [total, mut sum] = [expr.clone(), Expr::Load(sum.clone())].map(|expr| stage.push(expr));
        if terms.is_open() {
            // A product of no terms is 0, and so is their sum.
            let least = stage.push(Expr::Constant(Scalar::float(dtype, f32::MIN_POSITIVE.into())));
            sum = stage.apply(Max, &[sum, least]);
        }
        matches!(expr, Expr::Result(_)).then(|| divided(stage, total, sum, dtype))
    });
    graph.remove(id);
    graph.replace(reader, product);
    graph.remark(reader, "idioms: the softmax is divided by its sum after this product");
    raise(graph, weights, peak, (terms, dtype));
    Some(())
}

/// Adds the logarithm of the count to the maximum that is taken off, which scales a row's exponentials alike. They then
/// sum to 1 at most, so their product overflows no sooner than that of the quotients would.
fn raise(graph: &mut Graph, id: StageId, peak: ExprId, (count, dtype): (Size, DType)) {
    let mut stage = graph.stage(id).clone();
    let peak = stage.expr(peak).clone();
    stage.rewrite(|stage, expr| {
        (*expr == peak).then(|| {
            let peak = stage.push(peak.clone());
            let by = match count.fixed() {
                Some(count) => Expr::Constant(Scalar::float(dtype, (count as f64).ln())),
                None => Expr::Apply(Log, vec![stage.push(size_expr(count, dtype))]),
            };
            let by = stage.push(by);
            stage.apply(Add, &[peak, by])
        })
    });
    graph.replace(id, stage);
}

/// `id` as a multiple of another expression.
fn multiple(stage: &Stage, id: ExprId) -> (ExprId, f64) {
    let step = match stage.expr(id) {
        Expr::Apply(Neg, operands) => Some((operands[0], -1.0)),
        Expr::Apply(Mul, operands) => constant(stage, operands[1]).map(|factor| (operands[0], factor)),
        Expr::Apply(Div, operands) => constant(stage, operands[1]).map(|divisor| (operands[0], 1.0 / divisor)),
        _ => None,
    };
    step.map_or((id, 1.0), |(inner, factor)| {
        let (base, rest) = multiple(stage, inner);
        (base, factor * rest)
    })
}

/// `x erfc(-x/√2)` as `x (1 - erf(-x/√2))`, which takes a third of the instructions and errs by about 4e-7 `x`.
fn gelu_by_erf(graph: &Graph, stage: &mut Stage, expr: &Expr) -> Option<ExprId> {
    let Expr::Apply(Mul, factors) = expr else { return None };
    let (x, argument) = [0, 1].into_iter().find_map(|side| match stage.expr(factors[side]) {
        Expr::Apply(Erfc, operands) => Some((factors[1 - side], operands[0])),
        _ => None,
    })?;
    let (base, factor) = multiple(stage, argument);
    let is_gelu = base == multiple(stage, x).0 && (factor + FRAC_1_SQRT_2).abs() < 1e-6;
    (is_gelu && graph.dtypes(stage)[x.index()] == DType::F32).then(|| {
        let operands = [stage.push(Expr::Constant(Scalar::float(DType::F32, 1.0))), stage.apply(Erf, &[argument])];
        let complement = stage.apply(Sub, &operands);
        stage.apply(Mul, &[x, complement])
    })
}
