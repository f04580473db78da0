//! The register tiles of a product whose rows are too few to repay a panel, as a decoder's step is. They read or compute
//! the right side where it lies.

use davit_ir::Size;
use davit_ir::flow::{Access, Contraction, Expr, ExprId, Stage};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Statement, Value, Variable};
use davit_ir::scalar::{Scalar, ScalarOp};

use super::loops::{Span, nest, starts};
use super::scope::{Body, load};
use super::transpose::exchange;
use super::{CACHE_LINE, Context};
use crate::graph::{axis, loads_of};

/// How many lines of a matrix ahead its memory is fetched.
const AHEAD: u64 = 16;
/// A last axis of the depth up to this long is unrolled, since it may choose among the codes in a byte.
const UNROLLED: u64 = 4;

/// The axis along which a tile's vectors run.
#[derive(Clone, Copy, PartialEq)]
pub enum Along {
    Columns,
    Depth,
}

/// The axis along which all that the right side `value` is made of fills whole vectors, if there is one.
pub fn along(stage: &Stage, lhs: &Access, value: ExprId, lanes: u64) -> Option<Along> {
    let (rank, space) = (stage.extents.len(), stage.space());
    let fills = |number: usize, load: &Access| {
        let aligned = Index::axis(number, space[number] / lanes) * lanes + Index::axis(space.len(), lanes);
        let step = load.index.with(axis(number), &aligned).stride(axis(space.len()));
        let is_direct = Expr::Load(load.clone()).operands().is_empty();
        is_direct && step == Some(Size::ONE) && space[number].fixed().is_some_and(|extent| extent.is_multiple_of(lanes))
    };
    if loads_of(stage, value).all(|load| fills(rank - 1, load)) {
        return Some(Along::Columns);
    }
    let is_short = matches!(stage.depth[..], [depth] if depth.is_at_most(32 * lanes));
    (is_short && loads_of(stage, value).chain([lhs]).all(|load| fills(rank, load))).then_some(Along::Depth)
}

/// Fetches `count` elements, from the one that `load` reads at `point` on, but `ahead` of that.
pub fn prefetch(b: &mut Builder, cx: &Context, load: &Access, point: &[Index], ahead: Size, count: u64) {
    for line in (0..count).step_by((CACHE_LINE / cx.element(load.memory).bytes()) as usize) {
        let address = b.address(load.memory, &cx.position(load.memory, load.index.at(point) + (ahead + line)));
        b.push(Statement::Prefetch(address));
    }
}

/// The sums over a box of the `depth`: for each of the `rows`, which have their batch, each vector of the `columns`.
pub fn sums(
    b: &mut Builder,
    cx: &Context,
    (stage, Contraction { lhs, dtype, .. }): (&Stage, &Contraction),
    (value, along): (ExprId, Along),
    (rows, columns): (&[Vec<Index>], &Span),
    depth: &[Span],
) -> Vec<Value> {
    let (body, lanes, rank) = (Body::new(b, cx, stage), cx.machine.lanes(*dtype), stage.extents.len());
    let (numbers, zero) = (b.lane_numbers(lanes), b.constant(Scalar::zero(*dtype)));
    let (zero, firsts) = (b.splat(zero, lanes), (0..columns.most()).step_by(lanes as usize));
    let point = |row: &[Index], column: Index, depth: &[Index]| [row, &[column], depth].concat();
    let fetch = |b: &mut Builder, point: &[Index], number: usize, count: u64| {
        if let Expr::Load(load) = stage.expr(value)
            && let Some(stride) = load.index.stride(axis(number))
        {
            prefetch(b, cx, load, point, stride * AHEAD, count);
        }
    };
    let factors = |b: &mut Builder, point: &[Index]| {
        let position = cx.position(lhs.memory, lhs.index.at(point));
        [load(b, cx, lhs.memory, &position, b.level()), body.at(point).value(b, value)]
    };
    if along == Along::Depth {
        let mut all = Vec::new();
        for (number, row) in (0..).zip(rows) {
            for first in firsts.clone() {
                let own = Vec::from_iter((0..lanes).map(|lane| columns.at(b, Index::constant(first + lane))));
                // Each row fetches its share.
                for column in own.iter().skip(number).step_by(rows.len()) {
                    fetch(b, &point(row, column.clone(), &starts(depth)), rank - 1, depth[0].most());
                }
                let parts = Vec::from_iter(own.iter().map(|_| b.variable(zero)));
                depth[0].strip(b, lanes, &mut |b, piece| {
                    for (column, &part) in own.iter().zip(&parts) {
                        let [x, y] = factors(b, &point(row, column.clone(), &[piece.start.clone() + numbers.clone()]));
                        add_product(b, x, y, part);
                    }
                });
                // Each round halves the vectors, and gives the columns one more bit of the lanes.
                let mut parts = Vec::from_iter(parts.into_iter().map(|part| b.read(part)));
                for block in (0..lanes.ilog2()).map(|round| 1 << round) {
                    let add = |pair: &[Value]| {
                        let halves = exchange(b, pair[0], pair[1], block);
                        b.apply(ScalarOp::Add, &halves)
                    };
                    parts = parts.chunks(2).map(add).collect();
                }
                all.push(parts[0]);
            }
        }
        return all;
    }
    let totals = Vec::from_iter((0..rows.len() * firsts.clone().count()).map(|_| b.variable(zero)));
    let last = depth.len() - 1;
    let unrolled = stage.depth[last].fixed().filter(|&steps| steps <= UNROLLED).unwrap_or(1);
    nest(b, depth, &[(last, unrolled)], &mut |b, pieces| {
        let mut step = starts(pieces);
        fetch(b, &point(&rows[0], columns.start.clone(), &step), rank + last, columns.most());
        for _ in 0..pieces[last].most() {
            let places = rows.iter().flat_map(|row| firsts.clone().map(move |first| (row, first)));
            for ((row, first), &total) in places.zip(&totals) {
                let [x, y] = factors(b, &point(row, columns.start.clone() + first + numbers.clone(), &step));
                add_product(b, x, y, total);
            }
            step[last] = step[last].clone() + 1;
        }
    });
    totals.into_iter().map(|total| b.read(total)).collect()
}

pub fn add_product(b: &mut Builder, x: Value, y: Value, total: Variable) {
    let operands = [x, y, b.read(total)];
    let next = b.apply(ScalarOp::MulAdd, &operands);
    b.assign(total, next);
}
