//! Contractions: each workgroup computes a block of the result.
//!
//! It walks the depth in slabs. For each, its threads copy a piece of both sides to workgroup memory with coalesced
//! loads, and then multiply from there into registers. The epilogue runs on those registers. A convolution is the
//! same kernel, since its windows are only a matter of the left side's index.

use davit_ir::Size;
use davit_ir::flow::{Access, Array, Contraction, Expr, ExprId, Memory, Panels, Stage};
use davit_ir::index::{Index, axes, delinearize, linearize};
use davit_ir::kernel::{Builder, Statement, Value};
use davit_ir::machine::Gpu;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::types::volume;

use super::multiply::{Multiplier, Shape};
use super::team::{clamped, expected, is_below, when_below};
use super::{Context, runs_along};
use crate::legalize;
use crate::schedule::loops::Span;
use crate::schedule::scope::{Body, constant, store};
use crate::schedule::sums::{self, Totals};

/// A deeper float product is summed in blocks of slabs, which takes twice the registers.
const PLAIN_DEPTH: u64 = 8192;

/// Gives the counts of workgroups, and of threads in each.
pub fn emit(b: &mut Builder, cx: &mut Context, gpu: &Gpu, stage: &Stage, contraction: &Contraction) -> (Size, u64) {
    let (stage, sides) = &with_sides(stage, contraction);
    let (rank, depth) = (stage.extents.len(), volume(&stage.depth));
    let extents = [stage.extents[rank - 2], stage.extents[rank - 1]];
    let dtypes = stage.dtypes(|memory| cx.element(memory)).expect("stages are typed");
    let shape = Shape::new(
        gpu,
        extents.map(|extent| expected(extent, 16)),
        expected(depth, 16),
        sides.map(|side| dtypes[side.index()]),
        contraction.dtype,
    );

    let counts = [&stage.extents[..rank - 2], &[0, 1].map(|side| extents[side].div_ceil(shape.block[side]))].concat();
    let mut origin = delinearize(&b.tile_number(volume(&counts)), &counts);
    (0..2).for_each(|side| origin[rank - 2 + side] = origin[rank - 2 + side].clone() * shape.block[side] as i64);
    let slabs = [0, 1].map(|side| cx.local(b, Array::new(shape.staged, shape.len(side)), Index::default()));
    let (thread, body) = (b.thread_number(shape.threads), Body::new(b, cx, stage));
    let block = Block { body: &body, shape: &shape, thread: &thread, origin };

    let multiplier = Multiplier::new(b, &shape, &thread, contraction.dtype);
    let mut add_slab = |b: &mut Builder, slab: Span, totals: &Totals| {
        // All loads come first, so that they are in flight together.
        let fetched = [0, 1].map(|side| block.fetch(b, side, sides[side], &(slab.start.clone() * shape.slab as i64)));
        fetched.into_iter().enumerate().for_each(|(side, values)| block.deposit(b, side, slabs[side], values));
        b.push(Statement::Barrier);
        multiplier.multiply(b, cx, slabs, totals.parts);
        b.push(Statement::Barrier);
    };
    let (all, totals) = (Span::whole(depth.div_ceil(shape.slab)), &Totals { parts: &multiplier.sums, before: &[] });
    match contraction.dtype.is_float() && !depth.is_at_most(PLAIN_DEPTH) {
        true => sums::strip(b, all, [1, 1], totals, &mut add_slab),
        false => all.strip(b, 1, &mut |b, slab| add_slab(b, slab, totals)),
    }
    for (place, sum) in multiplier.sums(b) {
        block.finish(b, place, sum);
    }
    (volume(&counts), shape.threads)
}

/// The stage with both sides as expressions.
fn with_sides(stage: &Stage, Contraction { lhs, rhs, .. }: &Contraction) -> (Stage, [ExprId; 2]) {
    let mut stage = stage.clone();
    let right = match rhs {
        Panels::Loose(value) => *value,
        Panels::Scaled { .. } => unreachable!("a GPU multiplies codes as floats"),
        Panels::Packed { start, width } => {
            let (own, rank) = (axes(&stage.space()), stage.extents.len());
            let (column, step) = (&own[rank - 1], linearize(&own[rank..], &stage.depth));
            let row = column.quotient(*width) * volume(&stage.depth) + step;
            let index = start.index.clone() + row * *width as i64 + column.remainder(*width);
            stage.push(Expr::Load(Access { index, ..*start }))
        }
    };
    let left = stage.push(Expr::Load(lhs.clone()));
    (stage, [left, right])
}

/// One workgroup's part of the result. Side 0 is the left and its rows, and side 1 the right and its columns.
struct Block<'a> {
    body: &'a Body<'a>,
    shape: &'a Shape,
    thread: &'a Index,
    /// The first parallel point.
    origin: Vec<Index>,
}

/// An element on its way to a slab. A small slab has fewer than there are threads, so `number` may be past its end.
struct Element {
    number: Index,
    place: Index,
    value: Value,
}

impl Block<'_> {
    fn axis(&self, side: usize) -> usize {
        self.origin.len() - 2 + side
    }

    /// The elements of a side's slab that this thread copies. They are numbered in the side's order in memory.
    fn fetch(&self, b: &mut Builder, side: usize, value: ExprId, start: &Index) -> Vec<Element> {
        let (Body { cx, stage, dtypes, .. }, Shape { block, slab, threads, staged, .. }) = (self.body, self.shape);
        let (axis, depth) = (self.axis(side), volume(&stage.depth));
        let across = runs_along(stage, &[value], axis);
        let element = |turn: u64| {
            let number = self.thread.clone() + (turn * threads) as i64;
            let (line, step) = match across {
                true => (number.remainder(block[side]), number.quotient(block[side])),
                false => (number.quotient(*slab), number.remainder(*slab)),
            };
            // A line past the edge repeats the last, and its sums are dropped. A step past the depth must be zero.
            let (mut point, position) = (self.origin.clone(), start.clone() + step.clone());
            point[axis] = clamped(b, &(self.origin[axis].clone() + line.clone()), stage.extents[axis]);
            point.extend(delinearize(&clamped(b, &position, depth), &stage.depth));
            let loaded = self.body.at(&point).value(b, value);
            let converted =
                legalize::apply(b, cx.machine, ScalarOp::Convert(*staged), &[loaded], dtypes[value.index()]);
            let choice = [is_below(b, &position, depth), converted, constant(b, Scalar::zero(*staged))];
            Element { number, place: self.shape.place(side, line, step), value: b.apply(ScalarOp::Select, &choice) }
        };
        (0..(block[side] * slab).div_ceil(*threads)).map(element).collect()
    }

    fn deposit(&self, b: &mut Builder, side: usize, slab: Memory, elements: Vec<Element>) {
        for Element { number, place, value } in elements {
            when_below(b, &number, self.shape.block[side] * self.shape.slab, |b, _| store(b, slab, &place, value));
        }
    }

    /// Runs the epilogue on the sum at a row and column of the block.
    fn finish(&self, b: &mut Builder, place: [Index; 2], sum: Value) {
        let (batch, extents) = (&self.origin[..self.axis(0)], &self.body.stage.extents[self.axis(0)..]);
        let [row, column] = [0, 1].map(|side| self.origin[self.axis(side)].clone() + place[side].clone());
        when_below(b, &row, extents[0], |b, row| {
            when_below(b, &column, extents[1], |b, column| {
                let mut scope = self.body.at(&[batch, &[row, column]].concat());
                scope.set_results(&[sum]);
                scope.store(b);
            });
        });
    }
}
