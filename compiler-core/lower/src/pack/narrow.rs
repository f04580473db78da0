//! Keeps weights narrow in memory when a formula expands them, as from 4-bit codes with a scale for each block.
//!
//! The codes and scales are only rearranged at load. A product of many rows expands one panel at a time into its
//! scratch. A vector times the matrix is bound by memory, and expands each weight in a register as it reads it.

use davit_ir::DType;
use davit_ir::flow::{Access, Contraction, Expr, ExprId, Stage};
use davit_ir::index::{Index, axes};
use davit_ir::scalar::ScalarOp;

use super::sum_of;
use crate::arrange::{change_loads, in_panels};
use crate::graph::{Graph, StageId, buffer_of, formula_of, loads_of};

/// A longer formula is worth computing once.
const MOST_EXPRS: usize = 24;

/// Expanded weights up to this size stay in cache, and are quicker to read than to compute.
const CACHED_BYTES: u64 = 256 << 10;

/// With more rows, a panel that is expanded once beats weights that are expanded for each row.
pub const VECTOR_ROWS: u64 = 2;

/// Whether the constant `weights` of a contraction, of this type, are cheaply made of integers of half their size.
pub fn is_compressed(graph: &Graph, stage: &Stage, weights: ExprId, dtype: DType) -> bool {
    let formula: Vec<&Expr> = formula_of(stage, weights).collect();
    let is_slow = |expr: &&Expr| matches!(expr, Expr::Apply(op, _) if op.is_function(dtype));
    let sources: Vec<_> = loads_of(stage, weights).map(|load| &graph.buffer(buffer_of(load)).ty).collect();
    let count = stage.points().typical() / stage.extents[stage.extents.len() - 2].typical();
    let expanded = count.saturating_mul(dtype.bytes());
    dtype.is_float()
        && expanded > CACHED_BYTES
        && formula.len() <= MOST_EXPRS
        && !formula.iter().any(is_slow)
        && sources.iter().any(|ty| ty.dtype.is_integer() && ty.bytes().typical() >= count / 8)
        && sources.iter().map(|ty| ty.bytes().typical()).sum::<u64>() <= expanded / 2
}

/// Puts what the `weights` are made of in panels of `width` columns.
pub fn arrange_sources(graph: &mut Graph, id: StageId, stage: &mut Stage, weights: ExprId, width: u64) {
    let sources: Vec<Access> = loads_of(stage, weights).cloned().collect();
    let columns = stage.extents.len() - 1;
    let lane = (columns, stage.extents[columns].typical());
    change_loads(graph, stage, |graph, load| {
        sources.contains(load).then(|| in_panels(graph, id, load, lane, width))?
    });
}

/// Turns the contraction into a reduction whose last axis runs over one panel. Its `weights` have the sums' type.
pub fn multiply_in_registers(stage: &mut Stage, contraction: &Contraction, weights: ExprId, width: u64) {
    let element = stage.push(Expr::Load(contraction.lhs.clone()));
    let product = stage.apply(ScalarOp::Mul, &[element, weights]);
    stage.kind = sum_of(stage, product, contraction.dtype);
    let columns = stage.extents.len() - 1;
    stage.extents[columns] /= width;
    stage.extents.push(width.into());
    let mut point: Vec<Index> = axes(&stage.space());
    let panel = point.remove(columns);
    point[columns] = panel * width as i64 + point[columns].clone();
    stage.reindex(&point);
}
