//! Splits a long sum that has few results into parts, which threads can share, and a short sum of the parts.
//!
//! ```text
//! before  y = sum over k of x[k]
//! after   t[p] = sum over k of x[n * p + k]; y = sum over p of t[p]
//! ```
//!
//! The count of parts depends only on the shape, so the result does not depend on the threads.
//! Needs weights that are not yet packed.

use davit_ir::flow::{Expr, Fold, Kind, Place, Stage, Store};
use davit_ir::index::{Index, axes, linearize};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::types::volume;
use davit_ir::{Size, TensorType};

use crate::arrange::SHORT_AXIS;
use crate::graph::{Graph, StageId, Work, access, axis, in_order};

/// The most parts. Each has at least `LEAST_STEPS` steps and `LEAST_POINTS` points, which repay the second stage.
const PARTS: u64 = 32;
const LEAST_STEPS: u64 = 512;
const LEAST_POINTS: u64 = 1 << 14;

pub fn split_long_sums(graph: &mut Graph) {
    graph.for_each_stage(|graph, id| _ = split(graph, id));
}

fn split(graph: &mut Graph, id: StageId) -> Option<()> {
    let stage = graph.stage(id);
    // Up to these many results make only a tile or two.
    let (op, dtype, few) = match &stage.kind {
        Kind::Reduce(Fold { combiner, .. }) => (combiner.associative_op()?, combiner.params[0], 64),
        Kind::Contract(contraction)
            if contraction.parts == 1 && stage.extents[stage.extents.len() - 1].typical() <= 128 =>
        {
            (ScalarOp::Add, contraction.dtype, 8192)
        }
        _ => return None,
    };
    let (rank, kept) = (stage.extents.len(), interleaved_axis(stage));
    let cut = (0..stage.depth.len()).find(|&number| stage.depth[number].typical() >= 8 && Some(number) != kept)?;
    // An open axis may as well be long, and the parts would then cost passes over memory, so it does not help to repay.
    let (steps, results) = (volume(&stage.depth).typical(), volume(&stage.extents).known_multiple());
    let most = PARTS.min(steps / LEAST_STEPS).min(steps.saturating_mul(results) / LEAST_POINTS);
    let parts = (4..=most).rev().find(|&parts| stage.depth[cut].is_multiple_of(parts))?;
    if volume(&stage.extents).typical() > few {
        return None;
    }

    let (mut first, mut second) = (stage.clone(), stage.clone());
    let (block, origins) = (graph.stages[id].block, graph.stages[id].origins.clone());
    first.extents.insert(0, parts.into());
    first.extents.extend(kept.map(|number| std::mem::replace(&mut first.depth[number], Size::ONE)));
    first.depth[cut] /= parts;
    let buffer = graph.add_buffer(TensorType::new(dtype, &first.extents), Place::Temporary, block);
    let mut point = axes(&first.space()).split_off(1);
    if let Some(number) = kept {
        let promoted = point.remove(rank);
        point[rank + number] = promoted;
    }
    point[rank + cut] = point[rank + cut].clone() + Index::axis(0, parts) * first.depth[cut];
    first.reindex(&point);
    let identity = first.push(Expr::Constant(op.identity(dtype)?));
    if let Kind::Reduce(fold) = &mut first.kind {
        fold.inits = vec![identity];
    }
    first.stores = vec![Store { to: access(buffer, in_order(&first.extents)), value: first.push(Expr::Result(0)) }];
    first.prune();

    second.depth = [parts.into()].into_iter().chain(kept.map(|number| second.depth[number])).collect();
    let mut point = axes(&second.space());
    point[..=rank].rotate_right(1);
    let inputs = vec![second.push(Expr::Load(access(buffer, linearize(&point, &first.extents))))];
    let inits = match second.kind.clone() {
        Kind::Reduce(fold) => fold.inits,
        _ => vec![second.push(Expr::Constant(Scalar::zero(dtype)))],
    };
    second.kind = Kind::Reduce(Fold { inputs, inits, combiner: Lambda::binary(op, dtype) });
    second.prune();

    graph.add_stage(Work { stage: first, block, origins });
    graph.replace(id, second);
    graph.remark(id, "split: it adds up the parts of a long sum, which threads have shared");
    Some(())
}

/// A short axis of a reduction's depth that lies innermost in memory, just inside its last parallel axis, as a group's
/// channels do. The parts keep its sums apart, so that their vectors can run along both.
fn interleaved_axis(stage: &Stage) -> Option<usize> {
    let (Kind::Reduce(_), rank) = (&stage.kind, stage.extents.len()) else { return None };
    let last = stage.extents.iter().rposition(|&extent| extent != 1)?;
    (0..stage.depth.len())
        .filter(|&number| stage.depth[number].fixed().is_some_and(|extent| (2..SHORT_AXIS).contains(&extent)))
        .find(|&number| {
            let wanted = [Some(stage.depth[number]), Some(Size::ONE)];
            stage.loads().any(|load| [last, rank + number].map(|n| load.index.stride(axis(n))) == wanted)
        })
}
