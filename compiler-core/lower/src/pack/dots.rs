//! Runs a product with a few columns as dot products, whose vectors lie along the depth.
//!
//! ```text
//! before  y[i, j] = sum over k of x[i, k] * w[k, j]            as a tile, with a lane for each j
//! after   p[j, k] = w[k, j]                                    at load
//!         y[i, j] = sum over k of x[i, k] * p[j, k]            as a reduction, with a lane for each k
//! ```
//!
//! The last layer of a network that makes a picture is such a product. It would leave most of a tile's lanes idle.

use davit_ir::flow::{Access, Expr, ExprId, Stage};
use davit_ir::index::{axes, linearize};
use davit_ir::scalar::ScalarOp;
use davit_ir::types::volume;
use davit_ir::{DType, Size};

use super::{panels, sum_of};
use crate::graph::{Graph, INITIALIZER, StageId, axis};

/// A dot product loads both of its factors, so it gains only where a tile would use one lane in so many.
const IDLE_SHARE: u64 = 4;

/// It takes a depth of so many vectors to repay summing the lanes.
const LEAST_STEPS: u64 = 16;

/// Whether the columns are so few, and the left side `lhs` fills whole vectors along the depth.
pub fn pays(stage: &Stage, lhs: &Access, lanes: u64) -> bool {
    let is_run = lhs.index.stride(axis(stage.space().len() - 1)) == Some(Size::ONE);
    stage.extents[stage.extents.len() - 1].is_at_most(lanes / IDLE_SHARE)
        && volume(&stage.depth).typical() >= LEAST_STEPS * lanes
        && is_run
        && stage.depth[stage.depth.len() - 1].is_multiple_of(lanes)
}

/// The reduction that replaces stage `id`, whose right side `rhs` is constant.
pub fn reduction(graph: &mut Graph, id: StageId, (lhs, rhs): (&Access, ExprId)) -> Stage {
    let mut stage = graph.stage(id).clone();
    let (first, space) = (stage.extents.len() - 1, stage.space());
    let mut weight = panels::pack(graph, id, &stage, (rhs, DType::F32), [1, 1], INITIALIZER);
    weight.index = weight.index + linearize(&axes(&space)[first..], &space[first..]);
    let factors = [lhs.clone(), weight].map(|load| stage.push(Expr::Load(load)));
    let product = stage.apply(ScalarOp::Mul, &factors);
    stage.kind = sum_of(&mut stage, product, DType::F32);
    stage
}
