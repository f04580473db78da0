//! An entry point as its model declares it, before any shape is chosen.

use davit_ir::{Element, OpenExtent};
use serde::{Deserialize, Serialize};

use crate::UnsupportedOp;
use crate::declared::Declared;

/// As a [`Signature`](davit_ir::Signature), and serialized as one, but with extents that may be open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub name: String,
    /// Those that no weight binds.
    pub inputs: Vec<OpenPort>,
    pub outputs: Vec<OpenPort>,
    pub positions: Vec<u32>,
    /// The request's files of weights that bind one of its inputs, by position.
    pub weight_files: Vec<usize>,
    pub unsupported: Vec<UnsupportedOp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenPort {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: OpenType,
    /// One for each open extent of an input, with its name and the widest bounds.
    pub open: Vec<OpenExtent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenType {
    #[serde(rename = "dtype")]
    pub element: Element,
    /// An open extent is -1. None if even the rank is open.
    pub shape: Option<Vec<i64>>,
}

impl Outline {
    /// Whether the shape of some input is open.
    pub fn is_open(&self) -> bool {
        self.inputs.iter().any(OpenPort::is_open)
    }
}

impl std::fmt::Display for OpenType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let extents = self.shape.as_ref().map(|shape| shape.iter().map(|&extent| extent.try_into().ok()).collect());
        Declared::new(self.element, extents).fmt(f)
    }
}

impl OpenPort {
    pub fn is_open(&self) -> bool {
        self.ty.shape.as_ref().is_none_or(|shape| shape.contains(&-1))
    }

    pub(crate) fn new(name: String, ty: &Declared) -> OpenPort {
        let extent = |extent: &Option<u64>| extent.map_or(-1, |known| known as i64);
        let shape = ty.extents.as_ref().map(|extents| extents.iter().map(extent).collect());
        OpenPort { name, ty: OpenType { element: ty.element, shape }, open: Vec::new() }
    }
}
