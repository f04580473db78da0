//! Chooses the order of each stage's loops and of each temporary's axes, so that inner loops are contiguous.
//!
//! ```text
//! before  t[c, h, w] = convolution of x; y[c] = sum over h, w of t[c, h, w]
//! after   t[h, w, c] = convolution of x; y[c] = sum over h, w of t[h, w, c]
//! ```
//!
//! A stage loops in the order of the memory that it cannot change, and a temporary follows the stage that writes
//! most of it. Contractions write columns innermost, so a convolutional network runs channels last from its first
//! layer on, whatever order its source uses.

use davit_ir::Size;
use davit_ir::order::Order;
use std::cmp::Reverse;

use davit_ir::flow::{Access, BufferId, Expr, ExprId, Kind, Place, Stage};
use davit_ir::index::{Index, Name, delinearize, linearize};

use crate::graph::{Graph, StageId, axis, buffer_of, formula_of};
use crate::tidy::split_divided_axes;

pub fn choose_layouts(graph: &mut Graph) {
    let mut settled: Vec<bool> = graph.buffers.iter().map(|buffer| buffer.fixed_layout).collect();
    // A buffer that is assembled from parts waits for the largest.
    let volume =
        |id: &StageId| (graph.stage(*id).loads().next().is_some(), graph.stage(*id).points().typical(), Reverse(*id));
    let main: Vec<_> =
        (0..graph.buffers.len() as u32).map(|id| graph.writers(BufferId(id)).max_by_key(volume)).collect();
    for id in graph.stages.ids() {
        let split = follow_reshape(graph, id, &settled);
        order_loops(graph, id, &settled);
        for store in graph.stage(id).stores.clone() {
            let buffer = buffer_of(&store.to);
            if main[buffer.index()] == Some(id) && !std::mem::replace(&mut settled[buffer.index()], true) {
                if split {
                    refine_shape(graph, id, &store.to);
                }
                let order = windowed_order(graph, buffer).unwrap_or_else(|| following(graph, id, &store.to));
                permute(graph, buffer, &order);
            }
        }
    }
    graph.stages.ids().for_each(|id| order_loops(graph, id, &settled));
}

/// Splits the axes that a reshape had joined, if the stage's main operand no longer has them in that order.
fn follow_reshape(graph: &mut Graph, id: StageId, settled: &[bool]) -> bool {
    let stage = graph.stage(id);
    let is_shuffled = |load: &Access| {
        let (buffer, mut numbers) = (buffer_of(load), 0..stage.space().len());
        let main = graph.buffer(buffer).place == Place::Temporary
            && graph.buffer(buffer).ty.elements().typical() >= stage.points().typical();
        main && settled[buffer.index()] && numbers.any(|number| load.index.stride(axis(number)).is_none())
    };
    let split = matches!(stage.kind, Kind::Map | Kind::Reduce(_)) && stage.loads().any(is_shuffled);
    if split {
        split_divided_axes(&mut graph.stages[id].stage);
    }
    split
}

/// Gives a buffer an axis for each of its writer's, if that one writes each element once through constant strides.
fn refine_shape(graph: &mut Graph, id: StageId, store: &Access) -> Option<()> {
    let numbered = graph.stage(id).extents.iter().enumerate().filter(|(_, extent)| **extent != 1);
    let mut strided: Vec<(Size, Size)> =
        numbered.map(|(number, &extent)| Some((store.index.stride(axis(number))?, extent))).collect::<Option<_>>()?;
    strided.order_by(|(stride, _)| stride.typical_int());
    let covered =
        strided.iter().try_fold(Size::ONE, |next, &(stride, extent)| (stride == next).then(|| next * extent))?;
    let ty = &mut graph.buffer_mut(buffer_of(store)).ty;
    (covered == ty.elements()).then(|| ty.shape = strided.iter().rev().map(|&(_, extent)| extent).collect())
}

/// Sorts the parallel axes by their strides in a settled access, and a contraction's depth by those of its left side.
fn order_loops(graph: &mut Graph, id: StageId, settled: &[bool]) {
    let stage = graph.stage(id);
    let (rank, space) = (stage.extents.len(), stage.space());
    let strides = |access: &Access, numbers: &[usize]| -> Option<Vec<u64>> {
        let stride = |&n: &usize| if space[n].is_at_most(1) { Some(u64::MAX) } else { pace(stage, &access.index, n) };
        numbers.iter().map(stride).collect()
    };
    let mut order: Vec<usize> = (0..space.len()).collect();
    let (sorted, keys) = match &stage.kind {
        Kind::Contract(contraction) => (rank..space.len(), strides(&contraction.lhs, &order[rank..])),
        _ => {
            let accesses = stage.stores.iter().map(|store| &store.to).chain(stage.loads());
            let mut guides = accesses.filter(|access| settled[buffer_of(access).index()]);
            (0..rank, guides.find_map(|access| strides(access, &order[..rank]).filter(|strides| !strides.contains(&0))))
        }
    };
    let Some(keys) = keys else { return };
    order[sorted.clone()].order_by(|&number| Reverse(keys[number - sorted.start]));
    if !order.is_sorted() {
        reorder(&mut graph.stages[id].stage, &order);
    }
}

/// How far an index moves with a step of axis `number`, supposing that a loaded position moves by one.
fn pace(stage: &Stage, index: &Index, number: usize) -> Option<u64> {
    let moves = |name: &Name| match *name {
        Name::Axis(_) => *name == axis(number),
        Name::Value(id) => formula_of(stage, ExprId(id)).filter_map(Expr::index).any(|index| index.uses(axis(number))),
    };
    let names = index.vars().into_iter().map(|var| var.name).filter(moves);
    names.map(|name| index.stride(name).map(Size::typical)).sum()
}

/// Makes axis `n` of the stage what axis `order[n]` was.
fn reorder(stage: &mut Stage, order: &[usize]) {
    let space = stage.space();
    let mut point = vec![Index::default(); space.len()];
    order.iter().enumerate().for_each(|(new, &old)| point[old] = Index::axis(new, space[old]));
    stage.reindex(&point);
    stage.extents.iter_mut().chain(&mut stage.depth).zip(order).for_each(|(extent, &old)| *extent = space[old]);
}

/// The buffer's axes in the order of the writer's loops that move them.
fn following(graph: &Graph, writer: StageId, store: &Access) -> Vec<usize> {
    let coordinates = delinearize(&store.index, &graph.buffer(buffer_of(store)).ty.shape);
    let mut order: Vec<usize> = (0..coordinates.len()).collect();
    // A scan or a sort walks its depth in the middle of its loops, so has no order to offer.
    if !matches!(graph.stage(writer).kind, Kind::Scan(_) | Kind::Sort { .. }) {
        order.order_by(|&number| coordinates[number].vars().iter().map(|var| var.name).max());
    }
    order
}

/// For the input of a convolution: the axes that its window slides along, and then its channels.
fn windowed_order(graph: &Graph, buffer: BufferId) -> Option<Vec<usize>> {
    graph.buffer(buffer).users.iter().find_map(|&id| {
        let stage = graph.stage(id);
        let Kind::Contract(contraction) = &stage.kind else { return None };
        let lhs = Some(&contraction.lhs).filter(|lhs| buffer_of(lhs) == buffer)?;
        let (rank, rows) = (stage.extents.len(), axis(stage.extents.len() - 2));
        let coordinates = delinearize(&lhs.index, &graph.buffer(buffer).ty.shape);
        // Both are summed, but only the former move with the rows. Channels may move with a batch of groups.
        let kinds: Vec<_> =
            coordinates.iter().map(|index| (index.uses_any(|name| name >= axis(rank)), !index.uses(rows))).collect();
        let mut order: Vec<usize> = (0..kinds.len()).collect();
        order.order_by(|&number| kinds[number] == (true, true));
        kinds.contains(&(true, false)).then_some(order)
    })
}

fn permute(graph: &mut Graph, buffer: BufferId, order: &[usize]) {
    let old = graph.buffer(buffer).ty.shape.clone();
    if order.iter().filter(|&&number| old[number] != 1).is_sorted() {
        return;
    }
    let new: Vec<Size> = order.iter().map(|&number| old[number]).collect();
    let moved = |index: &Index| {
        let coordinates = delinearize(index, &old);
        linearize(&order.iter().map(|&number| coordinates[number].clone()).collect::<Vec<_>>(), &new)
    };
    if graph.redirect(buffer, buffer, moved) {
        graph.buffer_mut(buffer).ty.shape = new;
    }
}
