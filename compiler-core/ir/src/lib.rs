//! Davit's intermediate representations.
//!
//! A program passes through four levels:
//!
//! | Level | Says |
//! | --- | --- |
//! | [`tensor`] | what to compute |
//! | [`flow`] | what runs together |
//! | [`kernel`] | in which loops, tiles and vectors |
//! | [`hal`] | in which memory, and in which order |
//!
//! They share element [`types`], [`size`]s, [`scalar`] operations and [`index`] arithmetic.

pub mod constant;
pub mod diagnostic;
pub mod dvm;
pub mod element;
pub mod flow;
pub mod hal;
pub mod index;
pub mod kernel;
pub mod machine;
pub mod minifloat;
pub mod order;
pub mod scalar;
mod signature;
pub mod size;
pub mod tensor;
pub mod text;
pub mod types;

pub use constant::{Constant, ConstantData, Encoding, SourceId, Sources};
pub use diagnostic::{Diagnostic, Fault, Location, Result};
pub use element::{Element, ModelType};
pub use signature::{Extent, OpenExtent, Port, Signature};
pub use size::Size;
pub use types::{DType, FixedType, TensorType};
