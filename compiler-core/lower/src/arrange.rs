//! Copies a stage's small or constant operands into the order in which its vectors read them.
//!
//! ```text
//! before  y[h, w, c] = sum over i, j of x[h + i, w + j, c] * f[c, i, j]
//! after   g[i, j, c] = f[c, i, j]                                            at load
//!         y[h, w, c] = sum over i, j of x[h + i, w + j, c] * g[i, j, c]
//! ```
//!
//! A depthwise convolution's filters get their channels innermost. A statistic for each group of channels is
//! repeated for each channel, so that a vector may span several groups. Needs the loops in their final order.

use davit_ir::flow::{Access, Expr, Kind, Place, Stage};
use davit_ir::index::{Atom, Index, Name, axes, linearize};
use davit_ir::order::Order;
use davit_ir::types::volume;
use davit_ir::{Size, TensorType};

use crate::graph::{Graph, INITIALIZER, StageId, access, axis, buffer_of, in_order};

/// An innermost axis shorter than this leaves vectors part empty, or their loop too short.
pub const SHORT_AXIS: u64 = 64;

/// An operand is copied at run time if each copied element is then read this many times.
const LEAST_READS: u64 = 16;

pub fn arrange_operands(graph: &mut Graph) {
    graph.for_each_stage(|graph, id| {
        if graph.stages[id].block != INITIALIZER && matches!(graph.stage(id).kind, Kind::Map | Kind::Reduce(_)) {
            arrange_filters(graph, id);
            spread_statistics(graph, id);
        }
    });
}

/// Replaces some of a stage's loads.
pub fn change_loads(graph: &mut Graph, stage: &mut Stage, mut new: impl FnMut(&mut Graph, &Access) -> Option<Access>) {
    for expr in &mut stage.exprs {
        if let Expr::Load(load) = expr
            && let Some(changed) = new(graph, load)
        {
            *load = changed;
        }
    }
}

fn arrange_filters(graph: &mut Graph, id: StageId) -> Option<()> {
    let mut stage = graph.stage(id).clone();
    let (rank, space) = (stage.extents.len(), stage.space());
    let is_constant = |graph: &Graph, load: &Access| graph.buffer(buffer_of(load)).home == INITIALIZER;
    let is_deep = |load: &Access| load.index.uses_any(|name| matches!(name, Name::Axis(n) if n as usize >= rank));
    let step = |load: &Access, number: usize| load.index.stride(axis(number)).map(Size::typical);
    let input = stage.loads().find(|load| !is_constant(graph, load) && is_deep(load))?;
    let lane = (0..space.len())
        .filter(|&number| step(input, number) == Some(1))
        .max_by_key(|&number| space[number].typical())?;
    let extent = space[lane].fixed()?;
    change_loads(graph, &mut stage, |graph, load| {
        let strided = is_constant(graph, load) && is_deep(load) && step(load, lane) > Some(1);
        strided.then(|| in_panels(graph, id, load, (lane, extent), extent))?
    });
    graph.replace(id, stage);
    Some(())
}

/// Has the initializer copy what `load` reads of a constant into panels of `width` steps along the axis `lane`, and
/// gives the same load from the copy. The index must be linear along that axis.
pub fn in_panels(
    graph: &mut Graph,
    id: StageId,
    load: &Access,
    (lane, extent): (usize, u64),
    width: u64,
) -> Option<Access> {
    let step = load
        .index
        .stride(axis(lane))
        .filter(|&step| step != 0 && !load.index.is_open() && !load.index.range().1.is_open())?;
    let rest = load.index.with(axis(lane), &Index::default());
    let mut digits: Vec<(Index, Size)> = rest.terms().iter().map(|(atom, weight)| (as_index(atom), *weight)).collect();
    digits.order_by(|(digit, weight)| (digit.vars()[0].name, std::cmp::Reverse(weight.typical())));
    let counts: Vec<Size> = digits.iter().map(|(digit, _)| digit.range().1 - digit.range().0 + 1).collect();
    let (source, extents) = (&graph.buffer(buffer_of(load)).ty, [&counts[..], &[extent.into()]].concat());
    if rest.uses_any(|name| matches!(name, Name::Value(_)))
        || !load.index.is_within(source.elements())
        || volume(&extents).is_open()
        || !volume(&extents).is_at_most(source.elements() * 2)
    {
        return None;
    }
    let shape = [&[extent.div_ceil(width).into()], &counts[..], &[width.into()]].concat();
    let place = |digits: &[Index], along: &Index| {
        linearize(&[&[along.quotient(width)], digits, &[along.remainder(width)]].concat(), &shape)
    };
    let buffer = graph.add_buffer(TensorType::new(source.dtype, &shape), Place::State, INITIALIZER);

    let own = axes(&extents);
    let (outer, along) = (&own[..counts.len()], &own[counts.len()]);
    let terms = outer.iter().zip(&digits).map(|(own, (digit, weight))| (own.clone() + digit.range().0) * *weight);
    let from = Access { memory: load.memory, index: terms.sum::<Index>() + along.clone() * step + rest.offset() };
    graph.add_copy(id, INITIALIZER, &extents, [from, access(buffer, place(outer, along))]);
    let digits: Vec<Index> = digits.into_iter().map(|(digit, _)| digit.clone() + -digit.range().0).collect();
    Some(access(buffer, place(&digits, &Index::axis(lane, extent))))
}

fn as_index(atom: &Atom) -> Index {
    match atom {
        Atom::Var(var) => Index::var(*var),
        Atom::Div(dividend, divisor) => dividend.quotient(divisor),
        Atom::Mod(dividend, divisor) => dividend.remainder(divisor),
    }
}

/// Repeats what the stage reads once for each few steps of its innermost loop, so that those loads are contiguous.
fn spread_statistics(graph: &mut Graph, id: StageId) -> Option<()> {
    let stage = graph.stage(id).clone();
    let mut long = (0..stage.extents.len()).rev().filter(|&number| stage.extents[number] != 1);
    let (inner, outer, points) = (long.next()?, long.next(), stage.points().typical());
    let along = Index::axis(inner, stage.extents[inner]);
    let strides = |access: &Access| Some([access.index.stride(axis(outer?))?, access.index.stride(axis(inner))?]);
    // For how many steps a load stays on one element, and which of those steps a point is.
    let repeats = |graph: &Graph, load: &Access| {
        let divided = load.index.terms().iter().find_map(|(atom, weight)| match atom {
            Atom::Div(dividend, count) if *dividend == along && *weight == 1 => Some(*count),
            _ => None,
        });
        let count =
            divided.or((strides(load) == Some([Size::ONE, Size::ZERO])).then_some(stage.extents[inner]))?.fixed()?;
        let buffer = graph.buffer(buffer_of(load));
        let small = buffer.ty.elements().typical().saturating_mul(count * LEAST_READS) <= points && !buffer.rewritten;
        (small && count < SHORT_AXIS).then(|| (count, along.remainder(count)))
    };
    // An axis of its own is worth removing only if that makes one loop of the two.
    let is_run = |access: &Access| strides(access).is_some_and(|[a, b]| a == b * stage.extents[inner]);
    let joins = stage.accesses().all(|access| is_run(access) || repeats(graph, access).is_some())
        && stage.stores.iter().all(|store| is_run(&store.to));
    let mut changed = stage.clone();
    change_loads(graph, &mut changed, |graph, load| {
        let (count, step) = repeats(graph, load).filter(|_| joins || strides(load).is_none())?;
        let source = graph.buffer(buffer_of(load));
        let block = if source.home == INITIALIZER { INITIALIZER } else { graph.stages[id].block };
        let extents = [source.ty.elements(), count.into()];
        let buffer = graph.add_buffer(TensorType::new(source.ty.dtype, &extents), Place::Temporary, block);
        let from = Access { memory: load.memory, index: Index::axis(0, extents[0]) };
        graph.add_copy(id, block, &extents, [from, access(buffer, in_order(&extents))]);
        Some(access(buffer, load.index.clone() * count as i64 + step))
    });
    graph.replace(id, changed);
    Some(())
}
