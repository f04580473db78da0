//! What a caller sees of an entry point.

use serde::{Deserialize, Serialize};

use crate::{Element, ModelType, TensorType};

/// An input or output of an entry point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredPort", from = "StoredPort")]
pub struct Port {
    pub name: String,
    /// How it lies in memory.
    pub ty: TensorType,
    /// What that memory means.
    pub element: Element,
}

impl Port {
    pub fn new(name: String, ty: TensorType) -> Port {
        Port { name, element: Element::Plain(ty.dtype), ty }
    }

    pub fn model_type(&self) -> ModelType {
        ModelType::stored_as(self.element, &self.ty)
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPort {
    name: String,
    #[serde(rename = "type")]
    ty: ModelType,
}

impl From<Port> for StoredPort {
    fn from(port: Port) -> StoredPort {
        StoredPort { ty: port.model_type(), name: port.name }
    }
}

impl From<StoredPort> for Port {
    fn from(StoredPort { name, ty }: StoredPort) -> Port {
        Port { name, ty: ty.storage(), element: ty.element }
    }
}

/// Entry points may share a name if their input shapes differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Pairs of an input and an output of one type, for which a caller may pass the same memory.
    pub aliases: Vec<(u32, u32)>,
    /// Each input's position among the model's arguments, if weights took some before it. Otherwise empty.
    #[serde(default)]
    pub positions: Vec<u32>,
}
