//! A compiled model: what it can be saved from, and the instance that runs it.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use davit_compiler::write::write_file;
use davit_compiler::{Compiled, File};
use davit_driver::Format;
use davit_ir::text::list;
use davit_ir::{Diagnostic, Signature};
use davit_runtime::Instance;
use pyo3::prelude::*;
use serde_json::json;

use crate::compile::open;
use crate::error::Result;
use crate::footprint;

#[pyclass(frozen, module = "davit._native")]
pub struct Module {
    origin: Origin,
    threads: usize,
    instance: OnceLock<Arc<Instance>>,
}

enum Origin {
    Compiled(Box<Compiled>),
    /// With only the variants that were asked for.
    Stored(File, davit_runtime::Module),
}

/// Opens a `.dvm`.
#[pyfunction]
pub fn load(source: &Bound<PyAny>, target: Option<String>, threads: usize) -> Result<Module> {
    let file = open(source)?;
    source.py().detach(|| {
        if file.format() != Format::Module {
            return Err(file
                .format()
                .mistaken_for(&file.name, "a Davit module")
                .help("`davit.compile` takes a model")
                .into());
        }
        let mut stored = davit_runtime::Module::parse(&file.bytes).map_err(|error| error.within(&file.name))?;
        let held = list(stored.variants.iter().map(|variant| &variant.target));
        if let Some(wanted) = target {
            stored.keep_target(&wanted);
            if stored.variants.is_empty() {
                return Err(
                    Diagnostic::invalid(format!("{} has no target `{wanted}`, but only {held}", file.name)).into()
                );
            }
        }
        Ok(Module { origin: Origin::Stored(file, stored), threads, instance: OnceLock::new() })
    })
}

impl Module {
    /// Code for this machine is loaded now. Any other may be meant only for saving, and waits for its first call.
    pub fn compiled(compiled: Compiled, threads: usize) -> davit_ir::Result<Module> {
        footprint::shrink();
        let instance = OnceLock::new();
        if compiled.targets().eq(["cpu"]) {
            let loaded = start(&compiled.module()?, threads)?;
            instance.get_or_init(|| loaded);
        }
        Ok(Module { origin: Origin::Compiled(Box::new(compiled)), threads, instance })
    }

    pub fn signatures(&self) -> &[Signature] {
        match &self.origin {
            Origin::Compiled(compiled) => &compiled.summary.signatures,
            Origin::Stored(_, stored) => &stored.signatures,
        }
    }

    /// Two threads may both load it, since a lock would be left held by a fork.
    pub fn instance(&self, py: Python) -> davit_ir::Result<&Arc<Instance>> {
        if let Some(instance) = self.instance.get() {
            return Ok(instance);
        }
        let loaded = py.detach(|| match &self.origin {
            Origin::Compiled(compiled) => {
                compiled.ensure_unchanged().and_then(|()| start(&compiled.module()?, self.threads))
            }
            Origin::Stored(_, stored) => start(stored, self.threads),
        })?;
        Ok(self.instance.get_or_init(|| loaded))
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.origin {
            Origin::Compiled(compiled) => compiled.write(out),
            Origin::Stored(file, _) => out.write_all(&file.bytes),
        }
    }
}

/// No threads stands for all the cores.
fn start(module: &davit_runtime::Module, threads: usize) -> davit_ir::Result<Arc<Instance>> {
    let threads = NonZero::new(threads).or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    davit_commands::wasm::load_any(module, threads).map(Arc::new)
}

#[pymethods]
impl Module {
    /// Its signatures, the compiler's notes, and what an ONNX file declared, as JSON.
    fn describe(&self) -> String {
        let (notes, interface) = match &self.origin {
            Origin::Compiled(compiled) => (&compiled.summary.notes[..], compiled.interface.as_ref()),
            Origin::Stored(..) => Default::default(),
        };
        json!({ "signatures": self.signatures(), "notes": notes, "interface": interface }).to_string()
    }

    /// The target that runs. This loads it.
    fn target(&self, py: Python) -> Result<&str> {
        Ok(self.instance(py)?.target())
    }

    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        Ok(py.detach(|| write_file(&path, |out| self.write(out)))?)
    }

    fn to_bytes(&self, py: Python) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        py.detach(|| self.write(&mut bytes)).map_err(|error| Diagnostic::invalid(error.to_string()))?;
        Ok(bytes)
    }
}
