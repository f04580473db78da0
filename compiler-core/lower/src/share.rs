//! Has the initializer compute each value once, so that entry points, and ops that use the same weights, share them.
//!
//! ```text
//! before  at load { p = packed w; q = packed w }; f reads p; g reads q
//! after   at load { p = packed w }; f reads p; g reads p
//! ```
//!
//! A table that is both looked up and multiplied, as a language model's embedding is, is kept only in its packed form.

use std::collections::BTreeMap;

use davit_ir::flow::{Access, BufferId, Kind, Memory, Place, Stage};

use crate::epilogue::invert;
use crate::graph::{Graph, INITIALIZER, Item, StageId, as_copy, buffer_of};

pub fn share_state(graph: &mut Graph) {
    let mut known: BTreeMap<_, BufferId> = BTreeMap::new();
    for item in graph.blocks[INITIALIZER].clone() {
        let Item::Stage(id) = item else { continue };
        let mut recipe = graph.stage(id).clone();
        let [store] = &mut recipe.stores[..] else { continue };
        let buffer = buffer_of(&store.to);
        if graph.sole_writer(buffer).is_none() {
            continue;
        }
        store.to.memory = Memory::Local(0);
        let first = *known.entry((graph.buffer(buffer).ty.clone(), recipe)).or_insert(buffer);
        if first != buffer {
            graph.remove(id);
            graph.redirect(buffer, first, Clone::clone);
        }
    }
    graph.sweep();
    for id in graph.stages_of(INITIALIZER).unwrap_or_default() {
        look_up_in_copy(graph, id);
    }
}

/// If stage `id` only rearranges a constant, and the entry points read little of that, has them read the copy.
fn look_up_in_copy(graph: &mut Graph, id: StageId) -> Option<()> {
    let copy = graph.stage(id).clone();
    let (from, to) = as_copy(&copy)?;
    let (table, kept) = (graph.buffer(buffer_of(from)), graph.buffer(buffer_of(to)).place == Place::State);
    let whole = matches!(table.place, Place::Constant(_)) && table.ty.elements() == copy.points();
    let readers = table.users.iter().copied().filter(|&user| graph.stages[user].block != INITIALIZER);
    let looks_up = |stage: &Stage| stage.kind == Kind::Map && stage.points().typical() <= copy.points().typical() / 16;
    (kept && whole && readers.clone().all(|reader| looks_up(graph.stage(reader)))).then_some(())?;
    for reader in readers.collect::<Vec<_>>() {
        let mut stage = graph.stage(reader).clone();
        for load in stage.accesses_mut().filter(|load| load.memory == from.memory) {
            *load = Access { memory: to.memory, index: to.index.at(&invert(&from.index, &copy.extents, &load.index)?) };
        }
        graph.replace(reader, stage);
    }
    Some(())
}
