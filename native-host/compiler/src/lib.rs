//! Compiles models from their files, over any host of the compiler core. The command and the Python package share it.
//!
//! A [`Compiler`] takes one model through any stage. A [`Compiled`] is the finished code, which a [`Cache`] may keep.

pub mod arrays;
mod cache;
mod compiled;
mod compiler;
mod constants;
mod external;
mod files;
mod header;
pub mod host_cpu;
pub mod options;
pub mod origins;
pub mod report;
mod rocm;
pub mod words;
pub mod write;

pub use cache::Cache;
pub use compiled::{Compiled, interface};
pub use compiler::{Compiler, Core, StartCore, Watch, outline, registry, survey};
pub use files::{File, Sources};
pub use rocm::SHARED_LIBRARY;

/// For a thread that compiles. The core, the interpreter and LLVM all recurse as deeply as a program nests. Untouched
/// stack costs nothing.
pub const STACK_BYTES: usize = 256 << 20;
