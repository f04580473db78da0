//! The compiler as its hosts see it.
//!
//! A host makes a [`Model`] from a [`Request`], compiles it for each [`Target`] that a [`Registry`] selects, and
//! stores the results with [`write_module`]. A host outside the core's sandbox does the same through a [`Session`].

mod cpu;
mod format;
mod model;
mod package;
mod resume;
mod rocm;
mod safetensors;
mod session;
mod shader;
mod stage;
mod target;
mod turns;

pub use davit_import::{
    GivenInput, Interface, Outline, Source, Survey, UnsupportedOp, Weight, WeightFile, supported_ops,
};
pub use davit_lower::PASSES;
pub use format::Format;
pub use model::{Code, Model, Request, Summary, Weights};
pub use package::{stream_constant, write_module};
pub use session::{Question, Session, decode, encode};
pub use shader::{Language, finish_shaders};
pub use stage::Stage;
pub use target::{Backend, Registry, Target};
