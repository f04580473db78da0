//! Turns a model's file into a tensor program: with its weights bound, its calls inlined, and the extents that the
//! request does not fix left open.
//!
//! `stablehlo` and `onnx` each read their format. `bind` and `decompose` know no format, and serve every importer.

mod bind;
mod data;
mod declared;
mod decompose;
mod extents;
mod onnx;
mod outline;
mod request;
mod stablehlo;
mod unsupported;

use davit_ir::{Result, Sources};
pub use onnx::{Interface, Survey, interface, supported_ops, survey};
pub use outline::{OpenPort, OpenType, Outline};
pub use request::{GivenInput, Imported, Request, Source, Weight, WeightFile};
pub use stablehlo::supported_ops as supported_stablehlo_ops;
pub use unsupported::UnsupportedOp;

/// Imports the model that `request` names. Large constants are not read, and stay in their sources.
pub fn import(sources: &dyn Sources, request: &Request) -> Result<Imported> {
    if is_onnx(sources, request)? { onnx::import(sources, request) } else { stablehlo::import(sources, request) }
}

/// The entry points that [`import`] would make, with the extents that `request` leaves open, and its notes.
pub fn outline(sources: &dyn Sources, request: &Request) -> Result<(Vec<Outline>, Vec<String>)> {
    if is_onnx(sources, request)? { onnx::outline(sources, request) } else { stablehlo::outline(sources, request) }
}

/// An ONNX file starts with the tag of its version field, which is no character of text.
fn is_onnx(sources: &dyn Sources, request: &Request) -> Result<bool> {
    Ok(data::read(sources, request.source, 0, request.length.min(1))? == [0x08])
}
