//! Moves a stage out of a loop if every turn would compute the same, such as a recurrent net's packed weights.
//!
//! ```text
//! before  while { p = packed w; h = h * p }
//! after   p = packed w; while { h = h * p }
//! ```

use davit_ir::flow::{BufferId, Place};

use crate::graph::{BlockId, Graph, Item, buffer_of};

pub fn hoist_invariants(graph: &mut Graph) {
    // Inner blocks come first, so a stage can leave several loops.
    for outer in graph.inside_out() {
        for item in std::mem::take(&mut graph.blocks[outer]) {
            if let Item::While { body, .. } = item
                && graph.bodies.contains(&body)
            {
                hoist(graph, body, outer);
            }
            graph.blocks[outer].push(item);
        }
    }
}

fn hoist(graph: &mut Graph, body: BlockId, outer: BlockId) {
    for item in std::mem::take(&mut graph.blocks[body]) {
        let mut block = body;
        if let Item::Stage(id) = item {
            let buffer = buffer_of(&graph.stage(id).stores[0].to);
            if can_leave(graph, buffer, body) {
                graph.buffer_mut(buffer).home = outer;
                graph.remark(id, "hoist: it runs before its loop, whose turns would all compute the same");
                graph
                    .writers(buffer)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|writer| graph.stages[writer].block = outer);
            }
            block = graph.stages[id].block;
        }
        graph.blocks[block].push(item);
    }
}

fn can_leave(graph: &Graph, id: BufferId, body: BlockId) -> bool {
    let buffer = graph.buffer(id);
    let movable = buffer.place == Place::Temporary && buffer.home == body && !buffer.rewritten && !buffer.steers;
    movable
        && graph.writers(id).all(|writer| {
            let stage = graph.stage(writer);
            graph.stages[writer].block == body
                && stage.stores.iter().all(|store| buffer_of(&store.to) == id)
                && stage.loads().all(|load| graph.is_invariant(buffer_of(load), body))
        })
}
