//! Ops that combine or order the elements along some axes.

use davit_ir::index::{axes, linearize};
use davit_ir::scalar::ScalarOp::{self, Abs, Add, Log, Max, Min, Mul, Sqrt};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Op, Padding, Value, check_size};
use davit_ir::{DType, Result, Size, TensorType, ensure};

use super::Rule::{Many, One, Wide};
use super::layout::axes_or_all;
use super::{Site, Table};
use crate::decompose::arrays::{self, fold, map, positions, squeeze, start, widen};
use crate::decompose::bits::value_order_key;
use crate::decompose::formula::Expr;
use crate::decompose::ordering::{along_last, scan_in_blocks, top_k_by};
use crate::onnx::site::{as_extent, axis_in};

pub const OPS: Table = &[
    ("ArgMax", One(|b, site| extreme_position(b, site, Max))),
    ("ArgMin", One(|b, site| extreme_position(b, site, Min))),
    ("CumProd", Wide(&One(|b, site| cumulative(b, site, Mul)))),
    ("CumSum", One(|b, site| cumulative(b, site, Add))),
    ("Hardmax", One(|b, site| along_classes(b, site, hardmax))),
    ("LogCumSumExp", One(log_cumulative_sum)),
    ("LogSoftmax", One(|b, site| along_classes(b, site, |b, x, dims| arrays::softmax(b, x, dims, true)))),
    ("ReduceL1", One(|b, site| reduce(b, site, |b, x, dims| norm(b, x, dims, 1.0)))),
    ("ReduceL2", One(|b, site| reduce(b, site, |b, x, dims| norm(b, x, dims, 2.0)))),
    ("ReduceLogSum", One(|b, site| reduce(b, site, log_sum))),
    ("ReduceLogSumExp", One(|b, site| reduce(b, site, log_sum_exp))),
    ("ReduceMax", One(|b, site| reduce(b, site, |b, x, dims| fold(b, Max, x, dims)))),
    ("ReduceMean", One(|b, site| reduce(b, site, arrays::mean))),
    ("ReduceMin", One(|b, site| reduce(b, site, |b, x, dims| fold(b, Min, x, dims)))),
    ("ReduceProd", One(|b, site| reduce(b, site, |b, x, dims| fold(b, Mul, x, dims)))),
    ("ReduceSum", One(|b, site| reduce(b, site, |b, x, dims| fold(b, Add, x, dims)))),
    ("ReduceSumSquare", One(|b, site| reduce(b, site, sum_of_squares))),
    ("Softmax", One(|b, site| along_classes(b, site, |b, x, dims| arrays::softmax(b, x, dims, false)))),
    ("TopK", Many(top_k)),
];

/// A function of a tensor along some of its axes.
type Reducer = fn(&mut Builder, Value, &[usize]) -> Result<Value>;

fn reduce(b: &mut Builder, site: &Site, reducer: Reducer) -> Result<Value> {
    let (x, none_if_empty) = (site.input(0)?, site.flag("noop_with_empty_axes"));
    let axes = Some(site.list(b, 1, "axes")?.unwrap_or_default()).filter(|axes| none_if_empty || !axes.is_empty());
    let (dims, wide) = (axes_or_all(axes.as_deref(), b.ty(x).rank())?, widen(b, x)?);
    let reduced = reducer(b, wide, &dims)?;
    let reduced = b.convert(reduced, b.dtype(x))?;
    keep_or_drop(b, site, reduced, &dims)
}

fn keep_or_drop(b: &mut Builder, site: &Site, x: Value, dims: &[usize]) -> Result<Value> {
    if site.int("keepdims", 1) == 0 { squeeze(b, x, dims) } else { Ok(x) }
}

/// `x`, or for integers the same in f64.
fn as_float(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x).is_float() { Ok(x) } else { b.convert(x, DType::F64) }
}

fn sum_of_squares(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let squares = b.apply(Mul, &[x, x])?;
    fold(b, Add, squares, dims)
}

/// The `p`-norm of the groups of elements that `sum` adds up.
pub fn norm_by(b: &mut Builder, x: Value, p: f64, sum: &dyn Fn(&mut Builder, Value) -> Result<Value>) -> Result<Value> {
    ensure!(p > 0.0, "`p` must be positive, not {p}");
    let terms = map(b, [x], |[x]| if p == 2.0 { x * x } else { x.unary(Abs).pow(p) })?;
    let total = sum(b, terms)?;
    let total = if p == 1.0 { total } else { as_float(b, total)? };
    map(b, [total], |[total]| if p == 2.0 { total.unary(Sqrt) } else { total.pow(1.0 / p) })
}

pub fn norm(b: &mut Builder, x: Value, dims: &[usize], p: f64) -> Result<Value> {
    norm_by(b, x, p, &|b, terms| fold(b, Add, terms, dims))
}

fn log_sum(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let x = as_float(b, x)?;
    let sum = fold(b, Add, x, dims)?;
    b.apply(Log, &[sum])
}

fn log_sum_exp(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let x = as_float(b, x)?;
    let peak = fold(b, Max, x, dims)?;
    let shift = map(b, [peak], |[peak]| peak.unless(peak.abs().eq(f64::INFINITY), 0.0))?;
    let weights = map(b, [x, shift], |[x, shift]| (x - shift).exp())?;
    let logarithm = log_sum(b, weights, dims)?;
    b.apply(Add, &[logarithm, shift])
}

/// Before opset 13, the classes lie along all the axes from `axis` on.
fn along_classes(b: &mut Builder, site: &Site, function: Reducer) -> Result<Value> {
    let (x, is_flat) = (site.input(0)?, site.opset() < 13);
    let rank = b.ty(x).rank();
    let axis = site.axis(if is_flat { 1 } else { -1 }, rank)?;
    function(b, x, &(axis..if is_flat { rank } else { axis + 1 }).collect::<Vec<_>>())
}

fn hardmax(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let places = linear_positions(b, &b.shape(x))?;
    let winner = winning_place(b, [x, places], dims, Max, Min)?;
    let dtype = b.dtype(x);
    map(b, [places, winner], |[place, winner]| place.eq(winner).convert(dtype))
}

/// Each element's position in row-major order.
pub fn linear_positions(b: &mut Builder, shape: &[Size]) -> Result<Value> {
    check_size(shape)?;
    b.one(Op::Iota { index: linearize(&axes(shape), shape), ty: TensorType::new(DType::I64, shape) }, &[])
}

/// The place of the `extreme` element along `dims`, where NaN always wins and `tie` chooses among equals.
pub fn winning_place(
    b: &mut Builder,
    [x, places]: [Value; 2],
    dims: &[usize],
    extreme: ScalarOp,
    tie: ScalarOp,
) -> Result<Value> {
    let best = fold(b, extreme, x, dims)?;
    // Among sizes, any place that loses every tie will do. The greatest integer could not be part of a formula.
    let known = b.sizes(x).and_then(|_| b.elements(places)).unwrap_or_default();
    let loser = known.into_iter().reduce(|x, y| if tie.eval(&[x, y]) == x { y } else { x });
    let never = b.splat(loser.unwrap_or(start(tie, DType::I64)), &[])?;
    let candidates =
        map(b, [x, best, places, never], |[x, best, at, never]| never.unless(x.eq(best) | x.is_nan(), at))?;
    fold(b, tie, candidates, dims)
}

fn extreme_position(b: &mut Builder, site: &Site, extreme: ScalarOp) -> Result<Value> {
    let x = site.input(0)?;
    let axis = site.axis(0, b.ty(x).rank())?;
    ensure!(b.ty(x).shape[axis] != 0, "axis {axis} of {} is empty", b.ty(x));
    b.require_at_most(1, b.ty(x).shape[axis], "its axis is empty")?;
    let places = positions(b, &b.shape(x), axis)?;
    let winner =
        winning_place(b, [x, places], &[axis], extreme, if site.flag("select_last_index") { Max } else { Min })?;
    keep_or_drop(b, site, winner, &[axis])
}

fn scan(b: &mut Builder, [x, init]: [Value; 2], axis: usize, combiner: Lambda) -> Result<Value> {
    Ok(along_last(b, &[x], axis, |b, moved| b.op(Op::Scan { combiner }, &[moved[0], init]))?[0])
}

fn cumulative(b: &mut Builder, site: &Site, op: ScalarOp) -> Result<Value> {
    let x = site.input(0)?;
    let (dtype, rank) = (b.dtype(x), b.ty(x).rank());
    let axis = axis_in(site.number(b, 1, "axis")?, rank)?;
    let (turned, init) = (site.flag("reverse").then_some(axis), b.splat(start(op, dtype), &[])?);
    let mut delay = vec![Padding::default(); rank];
    if site.flag("exclusive") {
        delay[axis] = Padding { low: Size::ONE, high: -Size::ONE, interior: 0 };
    }
    let x = b.reverse(x, turned.as_slice())?;
    let x = b.pad(x, init, delay)?;
    let totals = scan(b, [x, init], axis, Lambda::binary(op, dtype))?;
    b.reverse(totals, turned.as_slice())
}

fn log_cumulative_sum(b: &mut Builder, site: &Site) -> Result<Value> {
    fn log_add([x, y]: [Expr; 2]) -> Expr {
        // Equal infinities have no difference.
        x.max(y) + (-(x - y).abs()).unless(x.eq(y), 0.0).exp().log1p()
    }
    let x = site.input(0)?;
    let (axis, wide) = (site.axis(0, b.ty(x).rank())?, widen(b, x)?);
    let dtype = b.dtype(wide);
    let init = b.splat(Scalar::float(dtype, f64::NEG_INFINITY), &[])?;
    let combiner = b.lambda(&[dtype; 2], |b, pair| Ok(vec![map(b, [pair[0], pair[1]], log_add)?]))?;
    let totals = along_last(b, &[wide], axis, |b, moved| Ok(vec![scan_in_blocks(b, moved[0], init, &combiner)?]))?;
    b.convert(totals[0], b.dtype(x))
}

/// Of equal elements the earlier comes first, and NaN is the largest.
fn top_k(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    site.ignore(&["sorted"]);
    let (x, k) = (site.input(0)?, site.open_number(b, 1, "k")?);
    let axis = site.axis(-1, b.ty(x).rank())?;
    ensure!(!k.is_below(0), "there are no {k} largest elements");
    let k = as_extent(b, k)?;
    let mut keys = map(b, [x], |[x]| value_order_key(x))?;
    let descending = site.int("largest", 1) != 0;
    if !descending {
        keys = b.apply(ScalarOp::Not, &[keys])?;
    }
    let found = along_last(b, &[x, keys], axis, |b, moved| top_k_by(b, moved[0], moved[1], k))?;
    let values =
        match b.sizes(x).filter(|sizes| sizes.len() <= 5 && b.ty(x).rank() == 1 && sizes.iter().any(|x| x.is_open())) {
            Some(sizes) => sorted_sizes(b, sizes, descending, b.dtype(x)).and_then(|all| b.slice_axis(all, 0, 0, k))?,
            None => found[0],
        };
    Ok(vec![values, b.convert(found[1], DType::I64)?])
}

/// Minima and maxima make far shorter formulas than picking by position does.
fn sorted_sizes(b: &mut Builder, mut sizes: Vec<Size>, descending: bool, dtype: DType) -> Result<Value> {
    for at in (0..sizes.len()).flat_map(|end| (0..end).rev()) {
        let (least, most) = (sizes[at].min(sizes[at + 1]), sizes[at].max(sizes[at + 1]));
        (sizes[at], sizes[at + 1]) = if descending { (most, least) } else { (least, most) };
    }
    b.size_list(&sizes, dtype)
}
