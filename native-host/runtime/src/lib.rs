//! Loads and runs Davit's modules. It contains neither LLVM nor the compiler.
//!
//! This crate serves the `davit` command and the crate `davit`, which is the API for other programs.
//!
//! An [`Instance`] checks each call and hands it to a [`Driver`], which has the [`vm`] walk the host program.

mod available;
mod cpu;
mod driver;
pub mod hip;
mod instance;
mod memory;
mod module;
mod recent;
pub mod vm;
#[cfg(feature = "vulkan")]
pub mod vulkan;

pub use available::ensure_available;
pub use cpu::host_features;
pub use cpu::pool::Pool as ThreadPool;
pub use davit_ir::dvm::Variant;
pub use davit_ir::hal::Late;
pub use davit_ir::{DType, Diagnostic, Extent, FixedType, Port, Result, Signature};
pub use driver::{Driver, Helpers, Input, Job, Needs, Output, Resident};
pub use instance::{Arguments, Extents, Instance, Prepared};
pub use memory::{Buffer, Bytes};
pub use module::Module;
