//! What a host asks of an importer, and what it gets.

use davit_ir::tensor::{Builder, Program};
use davit_ir::{Constant, Element, SourceId};
use serde::{Deserialize, Serialize};

/// A model, and how far to specialize it. Wherever an input is named, `argN` is the Nth, bound ones counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub source: SourceId,
    /// The size of the model, in bytes.
    pub length: u64,
    /// The functions to import. None means `main`, or else the only public function.
    pub entries: Vec<String>,
    /// The whole shapes of inputs, by name.
    pub shapes: Vec<(String, Vec<u64>)>,
    /// The extents of named dimensions. Axis 2 of the input `x` also has the name `x.2`.
    pub dims: Vec<(String, Vec<u64>)>,
    /// The least and the greatest extent of named dimensions that stay open.
    #[serde(default)]
    pub bounds: Vec<(String, u64, u64)>,
    /// The inputs that the model is about to run on. They only decide dimensions that are still unknown.
    pub given: Vec<GivenInput>,
    pub weights: Vec<WeightFile>,
    /// The files of an ONNX model's external data, named as in [`Survey::files`](crate::Survey::files).
    pub external: Vec<Source>,
    /// Whether an index of an ONNX model that is out of range ends the call with an error.
    #[serde(default)]
    pub check_indices: bool,
}

/// A file or buffer that the host has opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub id: SourceId,
    /// What messages call it.
    pub name: String,
    pub bytes: u64,
}

impl Request {
    /// Asks for the model as it stands.
    pub fn new(source: SourceId, length: u64) -> Request {
        let (entries, shapes, dims, bounds, given, weights, external) = Default::default();
        Request { source, length, entries, shapes, dims, bounds, given, weights, external, check_indices: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenInput {
    /// Without a name, this is the next input that is neither bound to a weight nor given by name.
    pub name: Option<String>,
    pub shape: Vec<u64>,
}

/// Tensors that bind, as constants, the inputs of the same names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WeightFile {
    /// What messages call the file.
    pub name: String,
    pub tensors: Vec<Weight>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub name: String,
    /// None for bytes that the file gives no meaning, as NumPy saves minifloats and short integers.
    pub element: Option<Element>,
    /// As it is stored.
    pub constant: Constant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub program: Program,
    /// What the user should know though nothing failed, one line each.
    pub notes: Vec<String>,
}

/// What an entry point's signature has that its builder does not know.
pub struct Boundary {
    pub positions: Vec<u32>,
    /// Of the inputs and then the outputs. It may be empty if all are plain.
    pub elements: Vec<Element>,
}

impl Imported {
    pub(crate) fn new(builder: Builder, boundaries: Vec<Boundary>, notes: Vec<String>) -> Imported {
        let mut program = builder.finish();
        for (function, Boundary { positions, elements }) in program.functions.iter_mut().zip(boundaries) {
            let signature = &mut function.signature;
            signature.positions = positions;
            let ports = signature.inputs.iter_mut().chain(&mut signature.outputs);
            ports.zip(elements).for_each(|(port, element)| port.element = element);
        }
        Imported { program, notes }
    }
}
