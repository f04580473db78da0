//! `davit._native`: the compiler and the runtime, for the Python package. `python/davit/_native.pyi` has its types.
//!
//! It holds what must be native or quick. Names, defaults and conversions are left to the package.

mod array;
mod call;
mod compile;
mod device;
mod error;
mod footprint;
mod module;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs the `davit` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| davit_commands::main(arguments, davit_sandbox::start))
}

/// Says where this library's file is.
#[pyfunction]
fn locate(path: PathBuf) {
    davit_compiler::SHARED_LIBRARY.get_or_init(|| path);
}

#[pymodule]
fn _native(native: &Bound<PyModule>) -> PyResult<()> {
    // LLVM's constructors have just run.
    footprint::shrink();
    native.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    native.add_class::<call::Entry>()?;
    native.add_class::<device::DeviceArray>()?;
    native.add_class::<module::Module>()?;
    native.add_function(wrap_pyfunction!(command, native)?)?;
    native.add_function(wrap_pyfunction!(locate, native)?)?;
    native.add_function(wrap_pyfunction!(compile::compile, native)?)?;
    native.add_function(wrap_pyfunction!(compile::interface, native)?)?;
    native.add_function(wrap_pyfunction!(module::load, native)?)
}
