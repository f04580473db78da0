//! Removes a copy by computing its source in its target, where the target's old contents are no longer needed.
//!
//! ```text
//! before  while { t[i] = 2 * s[i]; s[i] = t[i] }
//! after   while { s[i] = 2 * s[i] }
//! ```
//!
//! This makes loops and scatters update in place, and a result overwrite the input that it aliases. A result
//! that may outgrow its input, as a decoder's cache does, is that memory only in the calls in which it does not.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::Size;
use davit_ir::flow::{BufferId, Place, Stage};
use davit_ir::size::Factor;
use davit_ir::types::volume;

use crate::graph::{BlockId, Graph, Item, as_copy, buffer_of, reads_where_it_stores};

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
            let harmless = |&at: &usize| {
                let Item::Stage(id) = items[at] else { return false };
                let stage = graph.stage(id);
                let is_first = at == birth && stage.stores.iter().all(|store| buffer_of(&store.to) == from);
                growth(graph, to).is_some_and(|growth| given(stage.points(), growth, Size::ZERO) == 0)
                    || (is_first && (may_overwrite(graph, stage, from, to) || hands_over(graph, stage, to)))
            };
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
                graph
                    .remarks
                    .extend(items[birth].stages().iter().map(|&first| (first, "coalesce: it updates in place")));
            } else {
                graph.remark(id, "coalesce: the copy stays, since its target is in use while its source is");
            }
        }
    }
}

/// Whether a stage that writes `from` and reads `to` would still be right if the two were one.
fn may_overwrite(graph: &Graph, stage: &Stage, from: BufferId, to: BufferId) -> bool {
    let [store] = &stage.stores[..] else { return false };
    if buffer_of(&store.to) != from || graph.buffer(from).ty.elements() != volume(&stage.extents) {
        return false;
    }
    // A kernel's bindings may not overlap, but a copy's may.
    let overlaps = stage.loads().map(buffer_of).any(|read| read != to && graph.memory_of(read) == graph.memory_of(to));
    graph.as_whole_copy(stage).is_some() || (!overlaps && reads_where_it_stores(stage, |load| buffer_of(load) == to))
}

/// By how much an output exceeds the input that it aliases, along the one axis in which they may differ.
fn growth(graph: &Graph, output: BufferId) -> Option<&'static Factor> {
    let (output, input) = (graph.buffer(output), graph.buffer(graph.buffer(output).alias?));
    let mut differences = output.ty.shape.iter().zip(&input.ty.shape).map(|(&x, &y)| x - y).filter(|&by| by != 0);
    differences.next().filter(|by| by.is_nonnegative() && differences.next().is_none())?.sole_factor()
}

fn given(size: Size, factor: &'static Factor, value: Size) -> Size {
    size.substitute(&|own| (own == factor).then_some(value))
}

/// Whether the stage copies all of the input that `output` aliases if those have one shape, and otherwise does nothing.
pub fn hands_over(graph: &Graph, stage: &Stage, output: BufferId) -> bool {
    let Some(((from, to), growth)) = as_copy(stage).zip(growth(graph, output)) else { return false };
    let (input, level) = (graph.memory_of(output), |size| given(size, growth, Size::ZERO));
    buffer_of(from) == input
        && from.index.map_sizes(&level) == to.index.map_sizes(&level)
        && level(stage.points()) == level(graph.buffer(input).ty.elements())
        && given(stage.points(), growth, growth.size() + 1) == 0
}
