//! Gives a tensor in place of a classifier's output that is none, and keeps the labels for a host to put back.
//!
//! A `ZipMap` gives its scores as they are, and a class that is a string gives its position.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::syntax::{Attribute, Graph};

const ZIP_MAP: &str = "ai.onnx.ml.ZipMap";
/// ONNX's codes for element types.
const FLOAT: i64 = 1;
const INT64: i64 = 7;
const STRING: i64 = 8;

/// One of the lists is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    /// Whether they are the keys of each row's scores. Otherwise the output has positions among them.
    pub are_keys: bool,
    pub ints: Vec<i64>,
    pub strings: Vec<String>,
}

/// Takes the labels out of the graph, and gives those of each output by its position.
pub fn take(graph: &mut Graph) -> BTreeMap<usize, Labels> {
    let mut found = BTreeMap::new();
    if !graph.nodes.iter().any(|node| node.op.starts_with("ai.onnx.ml.")) {
        return found;
    }
    for output in 0..graph.outputs.len() {
        let Some(maker) = sole_maker(graph, &graph.outputs[output].name) else { continue };
        let (port, node) = (&mut graph.outputs[output], &mut graph.nodes[maker]);
        let is_labels = |attribute: &&mut Attribute| {
            attribute.name.starts_with("classlabels_") && attribute.ints.len() + attribute.strings.len() > 0
        };
        let Some(attribute) = node.attributes.iter_mut().find(is_labels) else { continue };
        let are_keys = node.op == ZIP_MAP;
        if are_keys || (port.element == STRING && !attribute.strings.is_empty()) {
            let (ints, strings) = (std::mem::take(&mut attribute.ints), std::mem::take(&mut attribute.strings));
            let suffix = if node.op.ends_with("TreeEnsembleClassifier") { "int64s" } else { "ints" };
            (attribute.name, attribute.ints) = (format!("classlabels_{suffix}"), (0..strings.len() as i64).collect());
            port.element = if are_keys { FLOAT } else { INT64 };
            found.insert(output, Labels { are_keys, ints, strings });
        }
        if are_keys {
            (node.op, node.attributes) = ("Identity".into(), Vec::new());
        }
    }
    found
}

/// The node whose first result becomes this output of the graph, and is used for nothing else.
fn sole_maker<'a>(graph: &'a Graph, mut name: &'a String) -> Option<usize> {
    /// Exporters put one or two before an output, and a cycle must end.
    const IDENTITIES: usize = 4;
    for _ in 0..=IDENTITIES {
        let uses = graph.nodes.iter().flat_map(|node| &node.inputs).chain(graph.outputs.iter().map(|port| &port.name));
        let maker = graph.nodes.iter().position(|node| node.outputs.first() == Some(name));
        let maker = maker.filter(|_| uses.filter(|&other| other == name).count() == 1)?;
        if graph.nodes[maker].op != "Identity" {
            return Some(maker);
        }
        name = graph.nodes[maker].inputs.first()?;
    }
    None
}
