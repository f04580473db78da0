//! Contractions: each workgroup computes a block of the result.
//!
//! It walks the depth in slabs. For each, its threads copy a piece of both sides to workgroup memory with coalesced
//! loads, and then multiply from there into registers, while the next slab's loads are in flight.
//! The epilogue runs on those registers. A convolution is the
//! same kernel, since its windows are only a matter of the left side's index.

use davit_ir::Size;
use davit_ir::flow::{Access, Contraction, Expr, ExprId, Panels, Stage};
use davit_ir::index::{Index, axes, delinearize, linearize};
use davit_ir::kernel::{Builder, Statement, Value};
use davit_ir::machine::Gpu;
use davit_ir::types::volume;

use super::Context;
use super::multiply::{Multiplier, Shape};
use super::slab::{self, Slab};
use super::team::{expected, when_below};
use crate::schedule::loops::Span;
use crate::schedule::scope::Body;
use crate::schedule::sums::{self, Totals};

/// A deeper float product is summed in blocks of slabs, which takes twice the registers.
const PLAIN_DEPTH: u64 = 8192;
/// The most rows and columns of a block. A large one loads half as much for each product, but needs 64 registers for its
/// sums and a copy of the epilogue for each. It is taken if there are blocks enough for the compute units of a large GPU.
pub const SIDE: u64 = 64;
const LARGE_SIDE: u64 = 128;
const SHORT_EPILOGUE: usize = 40;
const BUSY_BLOCKS: u64 = 64;

/// Gives the counts of workgroups, and of threads in each.
pub fn emit(b: &mut Builder, cx: &mut Context, gpu: &Gpu, stage: &Stage, contraction: &Contraction) -> (Size, u64) {
    let (stage, sides) = &with_sides(stage, contraction);
    let (rank, depth) = (stage.extents.len(), volume(&stage.depth));
    let extents = [stage.extents[rank - 2], stage.extents[rank - 1]];
    let dtypes = stage.dtypes(|memory| cx.element(memory)).expect("stages are typed");
    let (expected_extents, types) =
        (extents.map(|extent| expected(extent, 16)), (sides.map(|side| dtypes[side.index()]), contraction.dtype));
    let in_blocks = contraction.dtype.is_float() && !depth.is_at_most(PLAIN_DEPTH);
    let large_blocks = expected_extents.iter().map(|extent| extent.div_ceil(LARGE_SIDE)).product::<u64>()
        * volume(&stage.extents[..rank - 2]).typical();
    let has_registers =
        gpu.shader.is_none() && !in_blocks && contraction.dtype.bytes() == 4 && stage.exprs.len() <= SHORT_EPILOGUE;
    let side = if has_registers && large_blocks >= BUSY_BLOCKS { LARGE_SIDE } else { SIDE };
    let shape = Shape::new(gpu, expected_extents, expected(depth, 16), types, side);

    let counts = [&stage.extents[..rank - 2], &[0, 1].map(|side| extents[side].div_ceil(shape.block[side]))].concat();
    let mut origin = delinearize(&b.tile_number(volume(&counts)), &counts);
    (0..2).for_each(|side| origin[rank - 2 + side] = origin[rank - 2 + side].clone() * shape.block[side] as i64);
    let memories = [0, 1].map(|side| slab::reserve(b, cx, &shape, side));
    let (thread, body) = (b.thread_number(shape.threads), Body::new(b, cx, stage));
    let slabs = [0, 1].map(|side| Slab::new(b, &body, &shape, (side, sides[side]), memories[side]));
    let multiplier = Multiplier::new(b, &shape, &thread, contraction.dtype);

    let count = depth.div_ceil(shape.slab);
    let fetch = |b: &mut Builder, number: Index| {
        when_below(b, &number, count, |b, number| slabs.iter().for_each(|slab| slab.fetch(b, &origin, &number)))
    };
    fetch(b, Index::default());
    let mut add_slab = |b: &mut Builder, number: Span, totals: &Totals| {
        slabs.iter().for_each(|slab| slab.deposit(b, &number.start));
        b.push(Statement::Barrier);
        fetch(b, number.start + 1);
        multiplier.multiply(b, cx, memories, totals.parts);
        b.push(Statement::Barrier);
    };
    let (all, totals) = (Span::whole(count), &Totals { parts: &multiplier.sums, before: &[] });
    match in_blocks {
        true => sums::strip(b, all, [1, 1], totals, &mut add_slab),
        false => all.strip(b, 1, &mut |b, slab| add_slab(b, slab, totals)),
    }
    for (place, sum) in multiplier.sums(b) {
        finish(b, &body, &origin, place, sum);
    }
    (volume(&counts), shape.threads)
}

/// The stage with both sides as expressions.
pub fn with_sides(stage: &Stage, Contraction { lhs, rhs, .. }: &Contraction) -> (Stage, [ExprId; 2]) {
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

/// Runs the epilogue on the sum at a row and column of the block that starts at `origin`.
pub fn finish(b: &mut Builder, body: &Body, origin: &[Index], place: [Index; 2], sum: Value) {
    let (batch, corner) = origin.split_at(origin.len() - 2);
    let ([row, column], extents) =
        ([0, 1].map(|side| corner[side].clone() + place[side].clone()), &body.stage.extents[batch.len()..]);
    when_below(b, &row, extents[0], |b, row| {
        when_below(b, &column, extents[1], |b, column| {
            let mut scope = body.at(&[batch, &[row, column]].concat());
            scope.set_results(&[sum]);
            scope.store(b);
        });
    });
}
