//! Moves a temporary into the buffer that it is copied to, so that its producer writes there directly.
//!
//! ```text
//! before  t[i] = exp x[i]; p[i + 1] = t[i]; s = sum of t[i]
//! after   p[i + 1] = exp x[i]; s = sum of p[i + 1]
//! ```
//!
//! A convolution's input is then born inside its zero border, the parts of a concatenation inside the whole, and
//! a result inside the caller's memory, even when other stages read them too.

use std::collections::BTreeMap;

use davit_ir::Size;
use davit_ir::flow::Place;
use davit_ir::index::delinearize;

use crate::graph::{BlockId, Graph, Item, StageId, as_copy, axis, buffer_of, in_order};

pub fn embed_temporaries(graph: &mut Graph) {
    let mut epochs = BTreeMap::new();
    graph.entries.iter().for_each(|&block| note_epochs(graph, block, &mut 0, &mut epochs));
    for id in graph.stages.ids() {
        if can_embed(graph, id, &epochs) {
            let copy = graph.remove(id);
            let (from, to) = as_copy(&copy).expect("only a copy is embedded");
            let (source, target) = (buffer_of(from), buffer_of(to));
            let moved = |index: &davit_ir::index::Index| match from.index == to.index {
                true => index.clone(),
                false => to.index.at(&delinearize(index, &copy.extents)),
            };
            let writer = graph.sole_writer(source);
            if graph.redirect(source, target, moved) {
                graph
                    .remarks
                    .extend(writer.map(|writer| (writer, "embed: it writes straight where its result was copied to")));
                graph.buffer_mut(target).rewritten = graph.buffer(source).rewritten;
                graph.buffer_mut(target).fixed_layout |= graph.buffer(source).fixed_layout;
            } else {
                graph.replace(id, copy);
                graph.remark(id, "embed: the copy stays, since a product could not stride through its target");
            }
        }
    }
    graph.sweep();
}

/// Notes for each stage how many binds stand before it.
fn note_epochs(graph: &Graph, block: BlockId, binds: &mut u32, epochs: &mut BTreeMap<StageId, u32>) {
    for item in &graph.blocks[block] {
        *binds += u32::from(matches!(item, Item::Bind(_)));
        epochs.extend(item.stages().iter().map(|&id| (id, *binds)));
        item.blocks().into_iter().for_each(|inner| note_epochs(graph, inner, binds, epochs));
    }
}

fn can_embed(graph: &Graph, id: StageId, epochs: &BTreeMap<StageId, u32>) -> bool {
    let stage = graph.stage(id);
    let Some((from, to)) = as_copy(stage) else { return false };
    let (source, target) = (graph.buffer(buffer_of(from)), graph.buffer(buffer_of(to)));
    let whole = from.index == in_order(&stage.extents) && source.ty.elements() == stage.points();
    // Readers would lose their contiguous vectors if the innermost axis were spread out.
    let innermost = stage.extents.iter().rposition(|&extent| extent.typical() > 1);
    let contiguous = innermost.is_none_or(|number| to.index.stride(axis(number)) == Some(Size::ONE));
    let movable = source.place == Place::Temporary && !source.steers && source.home == graph.stages[id].block;
    let reshapable = !source.fixed_layout || graph.as_whole_copy(stage).is_some();
    let is_late = target.ty.shape.iter().any(|extent| extent.is_late()) || to.index.offset().is_late();
    let is_placed = !is_late || source.users.iter().all(|user| epochs.get(user) >= epochs.get(&id));
    whole && is_placed && contiguous && movable && reshapable && !target.rewritten
}
