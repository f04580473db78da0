//! Merges a map into the stage that makes its input, so that the values between them never reach memory.
//!
//! ```text
//! before  t[i, j] = sum over k of x[i, k] * w[k, j]; y[j, i] = t[i, j] + b[j]
//! after   y[j, i] = (sum over k of x[i, k] * w[k, j]) + b[j]
//! ```
//!
//! This gives a contraction its bias, activation and residual, and folds a view into its producer's stores. The map
//! must be the input's only reader, and read each element once. It then runs in the producer's iteration space.

use davit_ir::Size;
use davit_ir::flow::{Access, Expr, ExprId, Kind, Place, Stage};
use davit_ir::index::{Atom, Index, Name};
use davit_ir::order::Order;
use davit_ir::types::volume;

use crate::fuse::STAGE_OPS;
use crate::graph::{Graph, Refusal, StageId, buffer_of, need};

pub fn merge_epilogues(graph: &mut Graph) {
    for id in graph.stages.ids() {
        let consumer = graph.stage(id);
        // The producer moves down to the map, so what it reads must not be overwritten there.
        let overwrites = |stage: &Stage| stage.stores.iter().any(|store| graph.buffer(buffer_of(&store.to)).rewritten);
        if consumer.kind != Kind::Map || overwrites(consumer) {
            continue;
        }
        let tries = (0..consumer.exprs.len() as u32).map(|load| merged(graph, id, ExprId(load)));
        // The latest producer that can take the map, or else a reason why none can.
        let rank = |found: &Result<(StageId, Stage), Refusal>| match found {
            Ok((producer, _)) => (Some(*producer), None),
            Err(refusal) => (None, *refusal),
        };
        let best = tries.max_by_key(rank).unwrap_or(Err(None));
        if let Some((producer, stage)) = graph.accept(id, best) {
            graph.remark(id, "epilogue: elementwise work is done on the results, before they are stored");
            graph.remove(producer);
            graph.replace(id, stage);
            let origins = std::mem::take(&mut graph.stages[producer].origins);
            graph.stages[id].origins.extend(origins);
        }
    }
    graph.sweep();
}

/// The producer of what the map's expression `load` reads, and the stage that does the work of both.
fn merged(graph: &Graph, id: StageId, load: ExprId) -> Result<(StageId, Stage), Refusal> {
    let map = graph.stage(id);
    let Expr::Load(read) = map.expr(load) else { return Err(None) };
    let buffer = graph.buffer(buffer_of(read));
    if buffer.place != Place::Temporary || buffer.steers || buffer.ty.elements() != map.points() {
        return Err(None);
    }
    let is_near = |&other: &StageId| graph.stages[other].block == graph.stages[id].block;
    let producer = graph.sole_writer(buffer_of(read)).filter(is_near).ok_or(None)?;
    need(buffer.users.len() == 2, "epilogue: not merged into its input's producer, since the input has other readers")?;
    let (mut stage, mut map) = (graph.stage(producer).clone(), map.clone());
    let fits = stage.stores.len() == 1 && stage.exprs.len() + map.exprs.len() <= 2 * STAGE_OPS;
    need(fits, "epilogue: not merged into its input's producer, whose formula would be too long")?;
    let written = stage.stores.remove(0);
    let is_once = map.loads().filter(|other| other.memory == read.memory).count() == 1;
    let point = is_once.then(|| invert(&read.index, &map.extents, &written.to.index)).flatten();
    map.reindex(
        &point.ok_or("epilogue: not merged into its input's producer, since it does not read each element once")?,
    );
    let numbers = stage.append(map.exprs, Some((load, written.value)));
    stage.stores = map.stores;
    stage.stores.iter_mut().for_each(|store| store.renumber(&|old| numbers[old.index()]));
    need(!scatters(graph, &stage), "epilogue: not merged into the product, which would store one element at a time")?;
    Ok((producer, stage))
}

/// Whether a large contraction would store one element at a time, having no axis with a run of neighbours.
fn scatters(graph: &Graph, stage: &Stage) -> bool {
    /// So many results lie in L1, where the order of stores does not matter.
    const FEW: u64 = 4096;
    let is_run = |(atom, weight): &(Atom, Size)| *weight == 1 && !matches!(atom, Atom::Div(..));
    let scattered = |to: &Access| graph.buffer(buffer_of(to)).fixed_layout && !to.index.terms().iter().any(is_run);
    matches!(stage.kind, Kind::Contract(_))
        && volume(&stage.extents).typical() > FEW
        && stage.stores.iter().any(|store| scattered(&store.to))
}

/// The point of `extents` at which `index` equals `position`, if the index only permutes the digits of the axes.
pub fn invert(index: &Index, extents: &[Size], position: &Index) -> Option<Vec<Index>> {
    let mut digits: Vec<&(Atom, Size)> = index.terms().iter().collect();
    digits.order_by(|&&(_, coefficient)| coefficient.typical_int());
    // For each axis, its digits as (weight, radix, value).
    let mut parts: Vec<Vec<(Size, Size, Index)>> = vec![Vec::new(); extents.len()];
    let mut expected = Size::ONE;
    for (atom, coefficient) in digits {
        let (number, weight) = digit(atom)?;
        let radix = atom.range().1 + 1;
        if *coefficient != expected || index.offset() != 0 {
            return None;
        }
        parts[number].push((weight, radix, position.quotient(expected).remainder(radix)));
        expected *= radix;
    }
    let coordinate = |(mut digits, &extent): (Vec<(Size, Size, Index)>, &Size)| {
        digits.order_by(|(weight, ..)| weight.typical());
        let covered =
            digits.iter().try_fold(Size::ONE, |next, &(weight, radix, _)| (weight == next).then_some(next * radix));
        (covered == Some(extent)).then(|| digits.into_iter().map(|(weight, _, value)| value * weight).sum())
    };
    parts.into_iter().zip(extents).map(coordinate).collect()
}

/// For `i`, `i/w`, `i%r` and `i/w%r`: the axis `i` and the digit's weight `w`.
fn digit(atom: &Atom) -> Option<(usize, Size)> {
    match atom {
        Atom::Var(var) => match var.name {
            Name::Axis(number) => Some((number as usize, Size::ONE)),
            Name::Value(_) => None,
        },
        Atom::Div(dividend, weight) => match dividend.sole_atom()? {
            inner @ Atom::Var(_) => Some((digit(inner)?.0, *weight)),
            _ => None,
        },
        Atom::Mod(dividend, _) => dividend.sole_atom().filter(|inner| !matches!(inner, Atom::Mod(..))).and_then(digit),
    }
}
