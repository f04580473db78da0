//! Has a stage write its result over an operand that nothing reads later.
//!
//! ```text
//! before  u[i] = t[i] + x[i]; y = sum of u[i]
//! after   t[i] = t[i] + x[i]; y = sum of t[i]
//! ```
//!
//! A residual sum then lands in the lines that it has just read, and attention holds one block of scores in cache
//! rather than two. Needs the stages in their groups, whose order is final.

use std::collections::BTreeMap;

use davit_ir::flow::{BufferId, Place};

use crate::graph::{BlockId, Graph, Item, StageId, buffer_of, reads_where_it_stores};

pub fn reuse_operands(graph: &mut Graph) {
    graph.inside_out().into_iter().rev().for_each(|block| reuse_in(graph, block));
}

fn reuse_in(graph: &mut Graph, block: BlockId) {
    let items = graph.blocks[block].clone();
    // The position of the last item to touch each buffer.
    let mut last: BTreeMap<BufferId, usize> = BTreeMap::new();
    for (position, item) in items.iter().enumerate() {
        graph.touches(item, &mut |buffer| _ = last.insert(buffer, position));
    }
    for (position, item) in items.iter().enumerate() {
        let Item::Group(members) = item else { continue };
        for &id in members {
            let result = buffer_of(&graph.stage(id).stores[0].to);
            let spent = graph.stage(id).loads().map(buffer_of).find(|&operand| {
                last[&operand] == position
                    && [operand, result].iter().all(|&buffer| is_own(graph, buffer, block))
                    && is_elementwise(graph, id, operand, result)
                    && is_spent(graph, members, id, operand, result)
            });
            if let Some(operand) = spent {
                graph.redirect(result, operand, Clone::clone);
                graph.remark(id, "reuse: the result is written over an operand");
                last.insert(operand, last[&result]);
            }
        }
    }
}

fn is_own(graph: &Graph, id: BufferId, block: BlockId) -> bool {
    let buffer = graph.buffer(id);
    buffer.place == Place::Temporary && buffer.home == block && !buffer.steers
}

/// Whether each point of the stage reads only those elements of `operand` that it writes of `result`, just before.
fn is_elementwise(graph: &Graph, id: StageId, operand: BufferId, result: BufferId) -> bool {
    let stage = graph.stage(id);
    reads_where_it_stores(stage, |load| buffer_of(load) == operand)
        && graph.buffer(operand).array() == graph.buffer(result).array()
        && graph.sole_writer(result) == Some(id)
        && stage.stores.iter().all(|store| buffer_of(&store.to) == result)
}

/// Whether no other tile of the group still needs the operand, and a result that could be a local still can.
fn is_spent(graph: &Graph, members: &[StageId], id: StageId, operand: BufferId, result: BufferId) -> bool {
    let done = &members[..=members.iter().position(|&member| member == id).unwrap_or(0)];
    let (old, new) = (graph.buffer(operand), graph.buffer(result));
    if new.users.iter().all(|user| members.contains(user)) {
        return old.ty == new.ty && old.users.iter().all(|user| done.contains(user));
    }
    let touches = |member: StageId| graph.stage(member).accesses().any(|access| buffer_of(access) == operand);
    members.iter().all(|&member| member == id || !touches(member))
}
