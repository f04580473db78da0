//! Scatters, whose steps along the depth may read what those before wrote.
//!
//! With no axis to fill vectors along, the steps run one by one. A map then computes their positions and updates
//! first, a batch at a time, and leaves them only the work on the target.

use davit_ir::flow::{Access, Array, Expr, ExprId, Kind, Stage, Store};
use davit_ir::index::Index;
use davit_ir::kernel::Builder;
use davit_ir::order::Order;

use super::loops::{Span, nest, nest_blocks, with_lanes};
use super::scope::Body;
use super::{Context, map};

const BATCH: u64 = 256;

pub fn emit(b: &mut Builder, cx: &mut Context, stage: &Stage, spans: &[Span]) {
    let along = cx.vectors(stage, spans).along;
    let spans = with_depth(stage, spans);
    let (ready, dtypes) = (ready_values(stage), Body::new(b, cx, stage).dtypes);
    if along.is_some()
        || ready.is_empty()
        || stage.depth.last().is_none_or(|&steps| !steps.is_open() && steps.typical() < BATCH)
    {
        return emit_steps(b, cx, stage, &spans, along);
    }

    let (last, mut steps) = (spans.len() - 1, stage.clone());
    let mut prologue = Stage { exprs: stage.exprs.clone(), ..Stage::map(&stage.space()) };
    for value in ready {
        let memory = cx.local(b, Array::new(dtypes[value.index()], BATCH), Index::default());
        let to = Access { memory, index: Index::axis(last, spans[last].size) };
        steps.exprs[value.index()] = Expr::Load(to.clone());
        prologue.stores.push(Store { to, value });
    }
    prologue.prune();
    nest_blocks(b, &spans, &[(last, BATCH)], &mut |b, batch| {
        prologue.stores.iter().for_each(|store| cx.move_local(store.to.memory, batch[last].start.clone()));
        map::emit(b, cx, &prologue, batch);
        emit_steps(b, cx, &steps, batch, None);
    });
}

/// The computed values that a step reads, and that no step can change.
fn ready_values(stage: &Stage) -> Vec<ExprId> {
    let (mut late, mut read) = (Vec::<bool>::new(), [stage.stored(), stage.kind.operands()].concat());
    for expr in &stage.exprs {
        let loads_target =
            matches!(expr, Expr::Load(load) if stage.stores.iter().any(|store| store.to.memory == load.memory));
        late.push(loads_target || expr.operands().iter().any(|operand| late[operand.index()]));
        if late[late.len() - 1] {
            read.extend(expr.operands());
        }
    }
    read.retain(|&id| !late[id.index()] && matches!(stage.expr(id), Expr::Apply(..)));
    read.order_by(|&id| id);
    read.dedup();
    read
}

pub fn with_depth(stage: &Stage, spans: &[Span]) -> Vec<Span> {
    spans.iter().cloned().chain(stage.depth.iter().map(|&extent| Span::whole(extent))).collect()
}

/// Runs the steps as they are. `spans` covers the depth too.
pub fn emit_steps(b: &mut Builder, cx: &Context, stage: &Stage, spans: &[Span], along: Option<(usize, u64)>) {
    let body = Body::new(b, cx, stage);
    nest(b, spans, along.as_slice(), &mut |b, pieces| {
        let mut scope = body.at(&with_lanes(b, pieces).0);
        match stage.kind {
            Kind::Scatter { guard: Some(guard) } => {
                let inside = scope.value(b, guard);
                b.when(inside, |b| scope.store(b));
            }
            _ => scope.store(b),
        }
    });
}
