//! The parts of an ONNX file that decide its results. [`parse`](super::parse) fills them in.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::labels::Labels;
use super::wire::Span;

/// Before 7, ops broadcast by other rules. A later version may change what an op means.
pub const OPSETS: RangeInclusive<i64> = 7..=29;

#[derive(Default)]
pub struct Model {
    /// The version of the default domain.
    pub opset: i64,
    pub graph: Graph,
    /// By the op that calls them.
    pub functions: BTreeMap<String, Function>,
    /// By the position of the output that had them.
    pub labels: BTreeMap<usize, Labels>,
}

#[derive(Default)]
pub struct Graph {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub initializers: Vec<Tensor>,
    pub nodes: Vec<Node>,
}

#[derive(Default)]
pub struct Function {
    pub opset: Option<i64>,
    pub defaults: Vec<Attribute>,
    pub body: Graph,
}

#[derive(Default)]
pub struct Port {
    pub name: String,
    /// The code of the element type. It is 0 for what is no tensor.
    pub element: i64,
    /// None if even the rank is unknown.
    pub dims: Option<Vec<Dim>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dim {
    Fixed(u64),
    Named(String),
    Unknown,
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    /// With its domain, unless that is the default: `Add`, `com.microsoft.MatMulNBits`.
    pub op: String,
    /// An empty name is an input or output that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<Attribute>,
}

/// A single value is a list of one.
#[derive(Default)]
pub struct Attribute {
    pub name: String,
    /// In a function: the caller's attribute that this one stands for.
    pub reference: Option<String>,
    pub ints: Vec<i64>,
    pub floats: Vec<f64>,
    pub strings: Vec<String>,
    pub tensor: Option<Tensor>,
    pub graph: Option<Graph>,
    pub is_empty_list: bool,
}

#[derive(Default)]
pub struct Tensor {
    pub name: String,
    pub element: i64,
    pub dims: Vec<i64>,
    /// The elements are in one of these: as little-endian bytes in the model's file,
    pub raw: Vec<Span>,
    /// as one number each,
    pub numbers: Vec<i64>,
    /// or in another file.
    pub external: Option<External>,
}

#[derive(Default)]
pub struct External {
    pub location: String,
    pub offset: u64,
    pub length: Option<u64>,
}

impl Model {
    /// The main graph, the functions' bodies, and all that is nested in them.
    pub fn graphs(&self) -> Vec<&Graph> {
        let mut graphs = vec![&self.graph];
        graphs.extend(self.functions.values().map(|function| &function.body));
        let mut searched = 0;
        while let Some(&graph) = graphs.get(searched) {
            graphs.extend(graph.attributes().filter_map(|attribute| attribute.graph.as_ref()));
            searched += 1;
        }
        graphs
    }
}

impl Graph {
    pub fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.nodes.iter().flat_map(|node| &node.attributes)
    }
}

impl Node {
    /// Its name, or else that of its first result.
    pub fn title(&self) -> &str {
        self.outputs.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name)
    }

    /// What messages call the node. Many have no name of their own.
    pub fn label(&self) -> String {
        match self.outputs.first() {
            Some(output) if self.name.is_empty() => format!("the {} node that makes `{output}`", self.op),
            _ => format!("the {} node `{}`", self.op, self.name),
        }
    }
}
