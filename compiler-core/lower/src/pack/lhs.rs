//! Copies a contraction's left side, where the tile cannot read it well in place.

use davit_ir::flow::{Access, Contraction, Expr, ExprId, Place, Stage, Store};
use davit_ir::index::axes;
use davit_ir::types::volume;
use davit_ir::{Size, TensorType, sizes};

use super::{joined, signs};
use crate::graph::{Graph, INITIALIZER, StageId, Work, access, axis, buffer_of, in_order};

/// Copies a left side into rows along the depth, if each step of that would otherwise fetch from another page.
pub fn transpose(graph: &mut Graph, id: StageId, lhs: &Access) -> Option<Access> {
    /// The least stride in bytes that the processor's prefetching loses track of, and the columns that repay a copy.
    const FAR: u64 = 1024;
    const COLUMNS: u64 = 128;
    let (stage, source) = (graph.stage(id), &graph.buffer(buffer_of(lhs)).ty);
    let (mut extents, columns) = (stage.space(), stage.extents.len() - 1);
    let mut depth = (columns + 1..extents.len()).filter(|&number| extents[number] != 1);
    let far = |number| lhs.index.stride(axis(number)).unwrap_or_default().typical() * source.dtype.bytes() >= FAR;
    let pays = depth.all(far) && volume(&stage.depth).typical().min(extents[columns].typical()) >= COLUMNS;
    extents[columns] = Size::ONE;
    if !pays || volume(&extents).typical() > source.elements().typical() {
        return None;
    }
    let is_fixed = !lhs.index.is_open() && !volume(&extents).is_open();
    let block =
        if is_fixed && graph.buffer(buffer_of(lhs)).home == INITIALIZER { INITIALIZER } else { graph.stages[id].block };
    let buffer = graph.add_buffer(TensorType::new(source.dtype, &extents), Place::Temporary, block);
    let copy = access(buffer, in_order(&extents));
    graph.add_copy(id, block, &extents, [lhs.clone(), copy.clone()]);
    Some(copy)
}

/// The elements that are joined into a word: so many, so far apart.
#[derive(Clone, Copy)]
pub struct Group {
    pub taken: u64,
    pub apart: Size,
    /// Whether signed bytes become unsigned ones, or the reverse.
    pub flips: bool,
}

/// Copies the part of the left side that is read. Each element is converted, or is the first of a `group`.
pub fn convert(graph: &mut Graph, id: StageId, contraction: &Contraction, group: Option<Group>) -> Access {
    let &Contraction { ref lhs, dtype, parts, .. } = contraction;
    let (block, limit) = (graph.stages[id].block, graph.buffer(buffer_of(lhs)).ty.elements() - 1);
    let Group { taken, apart, flips } = group.unwrap_or(Group { taken: 1, apart: Size::ZERO, flips: false });
    let (min, max) = lhs.index.range();
    let reach = apart * (taken as i64 - 1);
    let (first, last) = (min.max(-reach.min(0)), max.min(limit - reach.max(0)));
    let (mut extents, line) = (sizes![1, (last - first + 1).max(0)], apart * taken);
    let mut index = lhs.index.clone() + -first;
    // Where each line of memory is read only in its first part, the others need no words.
    if taken > 1 && apart.range().0 > 0 && (extents[1] + reach).is_multiple_of(line) {
        let dense = index.quotient(line) * apart + index.remainder(line);
        let mut depth = graph.stage(id).extents.len()..graph.stage(id).space().len();
        if index.remainder(line).is_within(apart) && depth.all(|number| dense.stride(axis(number)).is_some()) {
            (extents, index) = ([(extents[1] + reach) / line, apart], dense);
        }
    }
    // Bytes that fill their parts have no room for a sign, so the word's type tells it.
    let dtype = if parts == 4 && graph.element(lhs.memory).is_unsigned() != flips { dtype.unsigned() } else { dtype };
    let buffer = graph.add_buffer(TensorType::new(dtype, &extents), Place::Temporary, block);
    let (mut stage, own) = (Stage::map(&extents), axes(&extents));
    let start = own[0].clone() * line + own[1].clone() + first;
    let load = |part: i64| stage.push(Expr::Load(access(buffer_of(lhs), start.clone() + apart * part)));
    let elements: Vec<ExprId> = (0..taken as i64).map(load).collect();
    let word = joined(&mut stage, &elements, dtype);
    let value = if flips { signs::flipped(&mut stage, word, dtype) } else { word };
    stage.stores.push(Store { to: access(buffer, in_order(&extents)), value });
    graph.add_stage(Work { stage, block, origins: graph.stages[id].origins.clone() });
    access(buffer, index)
}
