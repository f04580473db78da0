//! Products of few rows. Memory bounds them, so they are reductions, which stage nothing and keep every thread loading.

use davit_ir::flow::{Dispatch, Expr, ExprId, Fold, Kind, Stage};
use davit_ir::index::axes;
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};

use super::contract::with_sides;
use super::runs_along;
use super::sharing::{Sharing, sharing, side_by_side};
use crate::graph::axis;

/// With more rows, a tile's reuse of the other side repays its staging.
const FEW_ROWS: u64 = 3;
/// How many neighbouring results share the loads of a vector, if there are so many that a GPU stays busy.
const JOINED: u32 = 8;
const LEAST_RESULTS: u64 = 2048;

/// The dispatch as such a reduction, if it is one.
pub fn reshaped(dispatch: &Dispatch) -> Option<Dispatch> {
    let [stage] = &dispatch.stages[..] else { return None };
    let stage = as_reduction(stage).or_else(|| with_joined_results(stage))?;
    Some(Dispatch { grid: stage.extents.clone(), stages: vec![stage], ..dispatch.clone() })
}

fn as_reduction(stage: &Stage) -> Option<Stage> {
    let Kind::Contract(contraction) = &stage.kind else { return None };
    stage.extents[stage.extents.len() - 2].is_at_most(FEW_ROWS).then_some(())?;
    let ((mut stage, sides), dtype) = (with_sides(stage, contraction), contraction.dtype);
    let factors = sides.map(|side| stage.apply(ScalarOp::Convert(dtype), &[side]));
    let (inputs, inits) =
        (vec![stage.apply(ScalarOp::Mul, &factors)], vec![stage.push(Expr::Constant(Scalar::zero(dtype)))]);
    stage.kind = Kind::Reduce(Fold { inputs, inits, combiner: Lambda::binary(ScalarOp::Add, dtype) });
    stage.prune();
    Some(stage)
}

/// Has each point sum several rows of a matrix against one vector.
fn with_joined_results(stage: &Stage) -> Option<Stage> {
    let (Kind::Reduce(fold), Some(Sharing::Ops(ops))) = (&stage.kind, sharing(stage)) else { return None };
    let (&[op], last) = (&ops[..], stage.extents.len().checked_sub(1)?) else { return None };
    let extent =
        stage.extents[last].exact_quotient(JOINED).filter(|_| stage.extents[last].typical() >= LEAST_RESULTS)?;
    let innermost = axis(stage.space().len() - 1);
    let shares = stage.loads().any(|load| load.index.uses(innermost) && !load.index.uses(axis(last)));
    (shares && !runs_along(stage, &fold.inputs, last)).then_some(())?;

    let mut joined = Stage { exprs: Vec::new(), stores: Vec::new(), ..stage.clone() };
    joined.extents[last] = extent;
    let (mut inputs, mut inits) = (Vec::new(), Vec::new());
    for row in 0..JOINED {
        let (mut own, mut point) = (stage.clone(), axes(&joined.space()));
        point[last] = point[last].clone() * JOINED + row;
        own.reindex(&point);
        own.exprs.iter_mut().filter(|expr| matches!(expr, Expr::Result(_))).for_each(|expr| *expr = Expr::Result(row));
        let numbers = joined.append(own.exprs, None);
        let new = |old: ExprId| numbers[old.index()];
        own.stores.iter_mut().for_each(|store| store.renumber(&new));
        joined.stores.extend(own.stores);
        inputs.push(new(fold.inputs[0]));
        inits.push(new(fold.inits[0]));
    }
    joined.kind = Kind::Reduce(Fold { inputs, inits, combiner: side_by_side(&fold.combiner, op, JOINED) });
    Some(joined)
}
