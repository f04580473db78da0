//! Compiles on a thread of its own, so that the caller's can answer signals.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use davit_compiler::options::{Extents, Options};
use davit_compiler::{Cache, Compiled, File, STACK_BYTES, Watch, arrays};
use davit_ir::{Diagnostic, Element, ModelType};
use davit_runtime::Buffer;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::array::Array;
use crate::error::{Failure, Result};
use crate::module::Module;

/// A model's content, or else its path.
pub fn open(source: &Bound<PyAny>) -> Result<File> {
    Ok(match source.cast::<PyBytes>() {
        Ok(content) => File::from_slice("<model>", content.as_bytes())?,
        Err(_) => File::open(&source.extract::<PathBuf>()?)?,
    })
}

#[derive(FromPyObject)]
pub struct Request<'py> {
    targets: Vec<String>,
    threads: usize,
    entries: Vec<String>,
    dims: Vec<(String, Vec<u64>)>,
    bounds: Vec<(String, u64, u64)>,
    shapes: Vec<(String, Vec<u64>)>,
    weight_files: Vec<PathBuf>,
    /// Each has a name and an element type, and is contiguous.
    weight_arrays: Vec<(String, String, Bound<'py, PyAny>)>,
    check_indices: bool,
    bf16_products: bool,
    cache_folder: Option<PathBuf>,
    cache_limit: u64,
}

#[pyfunction]
pub fn compile(source: &Bound<PyAny>, request: Request) -> Result<Module> {
    let Request { targets, threads, entries, shapes, check_indices, bf16_products, .. } = request;
    let each = request.dims.into_iter().map(|(name, each)| (name, Extents::Each(each)));
    let between = request.bounds.into_iter().map(|(name, min, max)| (name, Extents::Between(min, max)));
    let (dims, weights) = (each.chain(between).collect(), request.weight_files);
    let arrays = request.weight_arrays.into_iter().map(weight).collect::<Result<_>>()?;
    let options =
        Options { entries, dims, shapes, weights, arrays, check_indices, bf16_products, ..Options::default() };
    let cache = Cache { folder: request.cache_folder, limit_bytes: request.cache_limit, version: env!("DAVIT_BUILD") };
    interruptibly(source, move |file, watch| {
        let targets = davit_compiler::registry().select(&targets)?;
        Module::compiled(Compiled::new(davit_sandbox::start, watch, &cache, file, &options, &targets)?, threads)
    })
}

fn weight((name, element, array): (String, String, Bound<PyAny>)) -> Result<(String, arrays::Array)> {
    let not_contiguous = || Diagnostic::bug(format!("the weight `{name}` is not contiguous"));
    let array = Array::view(&array, &array.getattr("dtype")?)?.ok_or_else(not_contiguous)?;
    let ty = ModelType { element: Element::try_from(element)?, shape: array.shape().collect() };
    Ok((name, arrays::Array { ty, is_opaque: false, data: Buffer::copy_of(array.bytes())?.into() }))
}

/// What an ONNX model declares, as JSON.
#[pyfunction]
pub fn interface(source: &Bound<PyAny>) -> Result<String> {
    interruptibly(source, |file, _| {
        Ok(serde_json::json!(davit_compiler::interface(davit_sandbox::start, file)?).to_string())
    })
}

/// If a signal's handler raises, this returns at once, and the work ends by itself before its next step.
fn interruptibly<T: Send + 'static>(
    source: &Bound<PyAny>,
    work: impl FnOnce(&File, Watch) -> davit_ir::Result<T> + Send + 'static,
) -> Result<T> {
    const PATIENCE: Duration = Duration::from_millis(20);
    let (py, file, waiting) = (source.py(), open(source)?.into_model()?, Arc::new(()));
    let (caller, (sender, mut receiver)) = (Arc::downgrade(&waiting), mpsc::channel());
    let watch = move |_: &str, step: &mut dyn FnMut()| {
        davit_ir::ensure!(caller.strong_count() > 0, "compiling was interrupted");
        step();
        Ok(())
    };
    let run = move || drop(sender.send(work(&file, Box::new(watch)).map_err(|error| Failure::of(error, Some(&file)))));
    let started = thread::Builder::new().name("davit".into()).stack_size(STACK_BYTES).spawn(run);
    started.map_err(|error| Diagnostic::limit(format!("cannot start a thread: {error}")))?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(PATIENCE)) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => return Err(Diagnostic::bug("the compiler panicked").into()),
        }
    }
}

/// Takes the place of what registers destructors of C++ globals. Python may exit while a thread is still in LLVM.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn __wrap___cxa_atexit(_destructor: *mut c_void, _object: *mut c_void, _library: *mut c_void) -> c_int {
    0
}
