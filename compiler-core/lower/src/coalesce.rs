//! Removes a copy by computing its source in its target, where the target's old contents are no longer needed.
//!
//! This makes loops and scatters update in place, and a result overwrite the input that it aliases.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::flow::{BufferId, Place};
use davit_ir::types::volume;

use crate::graph::{BlockId, Graph, Item, buffer_of, reads_where_it_stores};

pub fn coalesce_copies(graph: &mut Graph) {
    // What the initializer makes is read elsewhere too, so its blocks tell nothing about last uses.
    graph.inside_out().into_iter().rev().for_each(|block| coalesce(graph, block));
    graph.sweep();
}

fn coalesce(graph: &mut Graph, block: BlockId) {
    let items = graph.blocks[block].clone();
    // The positions of the items that touch each buffer or its alias.
    let mut touches: BTreeMap<BufferId, BTreeSet<usize>> = BTreeMap::new();
    for (position, item) in items.iter().enumerate() {
        graph.touches(item, &mut |buffer| _ = touches.entry(graph.memory_of(buffer)).or_default().insert(position));
    }
    for (position, item) in items.iter().enumerate() {
        let Item::Stage(id) = *item else { continue };
        let Some((from, to)) = graph.as_whole_copy(graph.stage(id)) else { continue };
        let source = graph.buffer(from);
        if from == to {
            graph.remove(id);
        } else if source.place == Place::Temporary && !source.steers && source.home == block {
            let (life, others) = (&touches[&from], &touches[&graph.memory_of(to)]);
            let birth = life.first().copied().unwrap_or(position);
            let harmless = |&at: &usize| at == birth && may_overwrite(graph, &items[birth], from, to);
            if life.last() == Some(&position) && others.range(birth..position).all(harmless) {
                graph.remove(id);
                graph.redirect(from, to, Clone::clone);
                graph.buffer_mut(to).rewritten = true;
                if let Item::Stage(first) = items[birth]
                    && graph.as_whole_copy(graph.stage(first)) == Some((to, to))
                {
                    graph.remove(first);
                }
                let mut life = touches.remove(&from).unwrap_or_default();
                touches.entry(graph.memory_of(to)).or_default().append(&mut life);
            }
        }
    }
}

/// Whether an item that writes `from` and reads `to` would still be right if the two were one.
fn may_overwrite(graph: &Graph, item: &Item, from: BufferId, to: BufferId) -> bool {
    let Item::Stage(id) = *item else { return false };
    let stage = graph.stage(id);
    let [store] = &stage.stores[..] else { return false };
    if buffer_of(&store.to) != from || graph.buffer(from).ty.elements() != volume(&stage.extents) {
        return false;
    }
    // A kernel's bindings may not overlap, but a copy's may.
    let overlaps = stage.loads().map(buffer_of).any(|read| read != to && graph.memory_of(read) == graph.memory_of(to));
    graph.as_whole_copy(stage).is_some() || (!overlaps && reads_where_it_stores(stage, |load| buffer_of(load) == to))
}
