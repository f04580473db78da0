//! Copies a contraction's right side into panels, ahead of the contraction.

use davit_ir::flow::{Access, Expr, ExprId, Place, Stage, Store};
use davit_ir::index::{Index, axes, linearize};
use davit_ir::scalar::Scalar;
use davit_ir::types::volume;
use davit_ir::{DType, Size, TensorType, sizes};

use crate::graph::{BlockId, Graph, INITIALIZER, StageId, Work, access};

/// Has `block` compute the stage's expression `value` into panels of `width` columns, and gives where they start.
pub fn pack(
    graph: &mut Graph,
    id: StageId,
    contraction: &Stage,
    (value, dtype): (ExprId, DType),
    [width, streams]: [u64; 2],
    block: BlockId,
) -> Access {
    let (batch, &[_, columns]) = contraction.extents.split_at(contraction.extents.len() - 2) else {
        unreachable!("a contraction has rows and columns")
    };
    let shape =
        sizes![volume(batch), columns.div_ceil(width).next_multiple_of(streams), volume(&contraction.depth), width];
    let place = if block == INITIALIZER { Place::State } else { Place::Temporary };
    let buffer = graph.add_buffer(TensorType::new(dtype, &shape), place, block);
    let origins = graph.stages[id].origins.clone();
    // Zeros pad the last panel. The state starts with them.
    if place == Place::Temporary && !columns.is_multiple_of(width) {
        let mut stage = Stage::map(&sizes![shape[0], 1, shape[2], shape[1] * width - columns]);
        let index = linearize(&axes(&stage.extents), &shape) + (columns / width * shape[2] * width + columns % width);
        let value = stage.push(Expr::Constant(Scalar::zero(dtype)));
        stage.stores.push(Store { to: access(buffer, index), value });
        graph.add_stage(Work { stage, block, origins: origins.clone() });
    }

    let extents = [batch, &contraction.depth, &[columns]].concat();
    let own = axes(&extents);
    let (outer, depth, column) = (&own[..batch.len()], &own[batch.len()..own.len() - 1], &own[own.len() - 1]);
    let mut stage = Stage { exprs: contraction.exprs.clone(), ..Stage::map(&extents) };
    stage.reindex(&[outer, &[Index::default(), column.clone()], depth].concat());
    let point = [
        linearize(outer, batch),
        place_of(column, shape[1], [width, streams]),
        linearize(depth, &contraction.depth),
        column.remainder(width),
    ];
    stage.stores.push(Store { to: access(buffer, linearize(&point, &shape)), value });
    stage.prune();
    graph.add_stage(Work { stage, block, origins });
    access(buffer, point[0].clone() * volume(&shape[1..]))
}

/// Which of so many `panels` holds a column. They are dealt in turn to the `streams`, each of which is one run of memory:
/// a tile that reads one of each then goes on where the last left off, and the processor's prefetching keeps up.
pub fn place_of(column: &Index, panels: Size, [width, streams]: [u64; 2]) -> Index {
    column.quotient(width).remainder(streams) * panels.div_ceil(streams) + column.quotient(width * streams)
}
