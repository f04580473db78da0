//! Has one vector span several groups of a convolution, where a group has fewer channels than a vector has lanes.
//!
//! ```text
//! before  y[h, g, o] = sum over i, c of x[h + i, g, c] * f[g, o, i, c]
//! after   p[i, r, g, o] = f[g, o, i, (o + r) % 4]                                        at load
//!         y[h, g, o] = sum over i of x[h + i, g, o] * p[i, 0, g, o] + x[h + i, g, (o + 1) % 4] * p[i, 1, g, o] + ...
//! ```
//!
//! Each result starts at its own channel, and goes round its group. A term's inputs are then one load and a shuffle,
//! and the stage runs as a depthwise convolution does. No lane meets another group's input, which might be infinite.

use davit_ir::flow::{Access, Expr, ExprId, Stage};
use davit_ir::index::{Index, axes, linearize};
use davit_ir::scalar::ScalarOp;
use davit_ir::{DType, Size, sizes};

use super::{panels, sum_of};
use crate::graph::{Graph, INITIALIZER, StageId, axis};

/// The channels of a group, if the contraction has as many in as out, side by side, and a vector holds several groups.
pub fn narrow_group(stage: &Stage, lhs: &Access, lanes: u64) -> Option<u64> {
    let &[_, _, columns] = &stage.extents[..] else { return None };
    let strides = [0, stage.space().len() - 1].map(|number| lhs.index.stride(axis(number)));
    let is_square = stage.depth.last() == Some(&columns) && strides == [Some(columns), Some(Size::ONE)];
    columns.fixed().filter(|&channels| is_square && channels < lanes && lanes.is_multiple_of(channels))
}

/// The reduction that replaces stage `id`, whose right side `rhs` is constant.
pub fn reduction(graph: &mut Graph, id: StageId, (lhs, rhs): (&Access, ExprId), channels: u64) -> Stage {
    let mut stage = graph.stage(id).clone();
    let width = stage.extents[0].typical() * channels;
    stage.extents = sizes![stage.extents[1], width].to_vec();
    let own = axes(&stage.space());
    let (column, last) = (&own[1], own.len() - 1);
    let mut point = [&[column.quotient(channels), own[0].clone(), column.remainder(channels)], &own[2..]].concat();
    point[last + 1] = (column.clone() + own[last].clone()).remainder(channels);
    stage.reindex(&point);

    let start = panels::pack(graph, id, &stage, (rhs, DType::F32), [width, 1], INITIALIZER);
    let weight = start.index + linearize(&own[2..], &stage.depth) * width + column.clone();
    let factors = [(lhs.memory, lhs.index.at(&point)), (start.memory, weight)];
    let mut sum = None;
    for turn in 0..channels {
        let factors = factors.each_ref().map(|(memory, index)| {
            stage.push(Expr::Load(Access { memory: *memory, index: index.with(axis(last), &Index::constant(turn)) }))
        });
        let product = stage.apply(ScalarOp::Mul, &factors);
        sum = Some(sum.map_or(product, |sum| stage.apply(ScalarOp::Add, &[sum, product])));
    }
    stage.depth.pop();
    stage.kind = sum_of(&mut stage, sum.expect("a group has channels"), DType::F32);
    stage
}
