//! Stages whose results wait in a local, a batch at a time, for a map that finishes them.
//!
//! That map chooses its own vectors. So it fills them when the results come one by one, transposes results that are
//! stored along another axis, and has one copy of its formula however many results are computed at once.

use davit_ir::Size;
use davit_ir::flow::{Access, Array, Expr, Kind, Stage, Store};
use davit_ir::index::{Index, axes, linearize};
use davit_ir::kernel::Builder;
use davit_ir::types::volume;

use super::loops::{Span, nest_blocks, starts};
use super::{Context, map};

/// Has `compute` run a map of one store, or a reduction of one result, over boxes of the sizes in `batch`.
/// If that is empty, nothing waits.
pub fn emit(
    b: &mut Builder,
    cx: &mut Context,
    stage: &Stage,
    spans: &[Span],
    batch: &[(usize, u64)],
    compute: impl Fn(&mut Builder, &mut Context, &Stage, &[Span]),
) {
    if batch.is_empty() {
        return compute(b, cx, stage, spans);
    }
    let shape: Vec<Size> = batch.iter().map(|&(_, size)| size.into()).collect();
    let place = |point: &[Index]| linearize(&batch.iter().map(|&(n, _)| point[n].clone()).collect::<Vec<_>>(), &shape);
    let mut bare = stage.clone();
    let value = if stage.kind == Kind::Map { stage.stores[0].value } else { bare.push(Expr::Result(0)) };
    let dtype = bare.dtypes(|memory| cx.element(memory)).expect("stages are typed")[value.index()];
    let memory = cx.local(b, Array { dtype, len: volume(&shape) }, Index::default());
    let held = Access { memory, index: place(&axes(&stage.extents)) };
    bare.stores = vec![Store { to: held.clone(), value }];

    let mut rest = stage.clone();
    if stage.kind == Kind::Map {
        rest.exprs[value.index()] = Expr::Result(0);
    }
    let rest = map::epilogue(&rest, held);
    nest_blocks(b, spans, batch, &mut |b, pieces| {
        cx.move_local(memory, place(&starts(pieces)));
        compute(b, cx, &bare, pieces);
        map::emit(b, cx, &rest, pieces);
    });
}
