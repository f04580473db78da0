//! What can be said of a model before it is imported: its signature as declared, its files, and the ops that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::order::tree;
use davit_ir::text::join;
use serde::{Deserialize, Serialize};

use super::syntax::{Dim, Model, Port};
use super::{ops, tensors};
use crate::UnsupportedOp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub opset: i64,
    /// Each name with its declared type, such as `[batch, 3] f32`.
    pub inputs: Vec<(String, String)>,
    pub outputs: Vec<(String, String)>,
    /// The named dimensions of the inputs.
    pub dimensions: Vec<String>,
    /// Whether every extent of every input is a number.
    pub has_fixed_shapes: bool,
    pub unsupported: Vec<UnsupportedOp>,
    /// The files that hold external data, as the model spells them. The host decides which of them may be read.
    pub files: Vec<String>,
    /// The op and the name of each node of the main graph. A location's line counts these from 1, and its column is 0.
    pub nodes: Vec<(String, String)>,
}

pub fn survey(model: &Model) -> Survey {
    let mut files = BTreeSet::new();
    for graph in model.graphs() {
        let tensors = graph.attributes().filter_map(|attribute| attribute.tensor.as_ref()).chain(&graph.initializers);
        files.extend(tensors.filter_map(|tensor| Some(tensor.external.as_ref()?.location.clone())));
    }
    Survey {
        opset: model.opset,
        inputs: model.graph.inputs.iter().map(describe).collect(),
        outputs: model.graph.outputs.iter().map(describe).collect(),
        dimensions: dimensions(&model.graph.inputs).into_iter().map(String::from).collect(),
        has_fixed_shapes: model.graph.inputs.iter().all(is_fixed),
        unsupported: unsupported(model),
        files: files.into_iter().collect(),
        nodes: model.graph.nodes.iter().map(|node| (node.op.clone(), node.title().to_owned())).collect(),
    }
}

/// The names of the dimensions of some ports.
pub fn dimensions(ports: &[Port]) -> BTreeSet<&str> {
    let dims = ports.iter().flat_map(|port| port.dims.iter().flatten());
    tree(dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(&name[..]) } else { None }))
}

pub fn unsupported(model: &Model) -> Vec<UnsupportedOp> {
    let mut found = BTreeMap::new();
    for node in model.graphs().into_iter().flat_map(|graph| &graph.nodes) {
        if !model.functions.contains_key(&node.op) && ops::find(&node.op).is_none() {
            let first = format!("`{}`", node.title());
            found.entry(&node.op).or_insert(UnsupportedOp { op: node.op.clone(), nodes: 0, first }).nodes += 1;
        }
    }
    found.into_values().collect()
}

fn is_fixed(port: &Port) -> bool {
    port.dims.as_ref().is_some_and(|dims| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))))
}

fn describe(Port { name, element, dims }: &Port) -> (String, String) {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(extent) => extent.to_string(),
        Dim::Named(name) => name.clone(),
        Dim::Unknown => "?".into(),
    };
    let shape = dims.as_ref().map_or("...".into(), |dims| join(dims.iter().map(dim), ", "));
    let element = tensors::element(*element).map_or("of an unsupported type".into(), String::from);
    (name.clone(), format!("[{shape}] {element}"))
}
