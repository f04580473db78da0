//! Orders a graph's nodes so that each follows those that make what it reads. Files that tools have edited often don't.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::order::tree;

use super::syntax::{Graph, Node};

/// The positions of the nodes, in the file's order as far as that will do. The nodes of a cycle come in some order,
/// in which one of them then misses a value.
pub fn sorted(graph: &Graph) -> Vec<usize> {
    let mut makers: BTreeMap<&str, usize> = BTreeMap::new();
    for (position, node) in graph.nodes.iter().enumerate().rev() {
        makers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (&name[..], position)));
    }
    let (mut order, mut seen) = (Vec::new(), vec![false; graph.nodes.len()]);
    // Each node is met twice: to find its makers, and when they are done.
    let mut stack: Vec<(usize, bool)> = (0..graph.nodes.len()).rev().map(|position| (position, false)).collect();
    while let Some((position, is_ready)) = stack.pop() {
        if is_ready {
            order.push(position);
        } else if !std::mem::replace(&mut seen[position], true) {
            stack.push((position, true));
            let wanted = reads(&graph.nodes[position]).into_iter().filter_map(|name| makers.get(name));
            stack.extend(wanted.map(|&maker| (maker, false)));
        }
    }
    order
}

/// The names that a node reads, in its own graphs too.
fn reads(node: &Node) -> BTreeSet<&str> {
    let mut names: BTreeSet<&str> = tree(node.inputs.iter().map(String::as_str));
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
        let mut inner: BTreeSet<&str> = tree(graph.nodes.iter().flat_map(reads));
        inner.extend(graph.outputs.iter().map(|port| &port.name[..]));
        let given = graph.inputs.iter().map(|port| &port.name).chain(graph.initializers.iter().map(|x| &x.name));
        given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).for_each(|own| _ = inner.remove(&own[..]));
        names.extend(inner);
    }
    names
}
