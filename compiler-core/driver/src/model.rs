//! A model from its files to its variants: import once, then lower for each target.

use davit_emit::wasm;
use davit_import::{GivenInput, Imported, Outline, Source, Survey, WeightFile};
use davit_ir::dvm::Variant;
use davit_ir::flow::Explanation;
use davit_ir::tensor::Program;
use davit_ir::{Constant, Diagnostic, Result, Signature, Sources, ensure, kernel};
use davit_lower::Lowered;
use serde::{Deserialize, Serialize};

use crate::resume::resume;
use crate::{Backend, Format, Language, Stage, Target, safetensors};

/// A model and its options. [`davit_import::Request`] says what each option means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub model: Source,
    pub entries: Vec<String>,
    pub shapes: Vec<(String, Vec<u64>)>,
    pub dims: Vec<(String, Vec<u64>)>,
    pub bounds: Vec<(String, u64, u64)>,
    pub given: Vec<GivenInput>,
    pub weights: Vec<Weights>,
    pub external: Vec<Source>,
    pub check_indices: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Weights {
    Safetensors(Source),
    /// Tensors that the host has found in a file of another kind.
    Tensors(WeightFile),
    /// The name of an index, and the files that it lists. They count as one, so some may bind nothing.
    Shards(String, Vec<Weights>),
}

/// What a host needs of a model, whatever the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub signatures: Vec<Signature>,
    pub constants: Vec<Constant>,
    /// What the user should know though nothing failed, one line each.
    pub notes: Vec<String>,
}

/// A variant's code, as far as the core takes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Code {
    Executable(Vec<u8>),
    /// For the native host, or the shader emitter, to finish.
    Kernels(Vec<kernel::Kernel>),
}

pub struct Model {
    pub program: Program,
    pub notes: Vec<String>,
}

fn format(sources: &dyn Sources, file: &Source) -> Result<Format> {
    let mut head = vec![0; file.bytes.min(Format::HEAD_BYTES as u64) as usize];
    sources.read(file.id, 0, &mut head)?;
    Ok(Format::sniff(&head))
}

impl Request {
    /// Asks for the model as it stands.
    pub fn new(model: Source) -> Request {
        let (entries, shapes, dims, bounds, given, weights, external) = Default::default();
        Request { model, entries, shapes, dims, bounds, given, weights, external, check_indices: false }
    }

    fn open(self, sources: &dyn Sources) -> Result<davit_import::Request> {
        let Request { model, entries, shapes, dims, bounds, given, weights, external, check_indices } = self;
        let weights = weights.into_iter().map(|file| file.open(sources)).collect::<Result<_>>()?;
        let (source, length) = (model.id, model.bytes);
        Ok(davit_import::Request {
            source,
            length,
            entries,
            shapes,
            dims,
            bounds,
            given,
            weights,
            external,
            check_indices,
        })
    }
}

impl Weights {
    fn open(self, sources: &dyn Sources) -> Result<WeightFile> {
        let file = match self {
            Weights::Tensors(found) => return Ok(found),
            Weights::Shards(name, shards) => {
                let shards = shards.into_iter().map(|shard| shard.open(sources)).collect::<Result<Vec<_>>>()?;
                return Ok(WeightFile { name, tensors: shards.into_iter().flat_map(|shard| shard.tensors).collect() });
            }
            Weights::Safetensors(file) => file,
        };
        match format(sources, &file)? {
            Format::Safetensors => {
                let tensors = safetensors::tensors(sources, &file).map_err(|error| error.within(&file.name))?;
                Ok(WeightFile { name: file.name, tensors })
            }
            other => Err(other.mistaken_for(&file.name, "a file of weights")),
        }
    }
}

impl Model {
    /// Describes an ONNX model without importing it. This is how a host learns which other files it needs.
    pub fn survey(sources: &dyn Sources, model: &Source) -> Result<Survey> {
        davit_import::survey(sources, model.id, model.bytes)
    }

    /// The entry points as the model declares them, and the notes. A module has none: its signatures say it all.
    pub fn outline(sources: &dyn Sources, request: Request) -> Result<(Vec<Outline>, Vec<String>)> {
        match format(sources, &request.model)? {
            Format::Text | Format::Onnx => davit_import::outline(sources, &request.open(sources)?),
            _ => Ok(Default::default()),
        }
    }

    pub fn import(sources: &dyn Sources, request: Request) -> Result<Model> {
        match format(sources, &request.model)? {
            Format::Text | Format::Onnx => {
                let Imported { program, notes } = davit_import::import(sources, &request.open(sources)?)?;
                Ok(Model { program, notes })
            }
            Format::Module => {
                let Request { model, entries, shapes, dims, bounds, weights, .. } = &request;
                let is_plain = shapes.is_empty() && dims.is_empty() && bounds.is_empty() && weights.is_empty();
                ensure!(is_plain, "{}: a module's shapes and weights are fixed", model.name);
                let program = resume(sources, model, entries).map_err(|error| error.within(&model.name))?;
                Ok(Model { program, notes: Vec::new() })
            }
            other => Err(other.mistaken_for(&request.model.name, "a model")),
        }
    }

    pub fn summary(&self) -> Summary {
        Summary {
            signatures: self.program.functions.iter().map(|function| function.signature.clone()).collect(),
            constants: self.program.constants.clone(),
            notes: self.notes.clone(),
        }
    }

    /// The text that a `.dvm` stores.
    pub fn tensor_program(&self) -> String {
        format!("{:#}", self.program)
    }

    pub fn compile(&self, target: &Target) -> Result<Variant<Code>> {
        let no_code = || Diagnostic::invalid(format!("the target {} runs the tensor program itself", target.name));
        Model::assemble(self.lower(target)?.ok_or_else(no_code)?, target)
    }

    /// The variant of a program that was lowered for this target.
    pub fn assemble(Lowered { kernels, hal, .. }: Lowered, target: &Target) -> Result<Variant<Code>> {
        let (format, executable) = match target.backend {
            Backend::Wasm { machine } => ("wasm", Code::Executable(wasm::module(&kernels, &machine)?)),
            Backend::Shader { language: Language::Spirv, .. } => ("spv", Code::Kernels(kernels)),
            Backend::Shader { language: Language::Wgsl, .. } => ("wgsl", Code::Kernels(kernels)),
            Backend::Rocm { .. } => ("hsaco", Code::Kernels(kernels)),
            _ => ("so", Code::Kernels(kernels)),
        };
        let Target { name, requires, .. } = target.clone();
        Ok(Variant { target: name, format: format.into(), requires, executable, program: hal })
    }

    /// The text of one of the core's own stages.
    pub fn emit(&self, target: &Target, stage: Stage) -> Result<String> {
        let missing = || stage.missing_from(&target.name);
        let lowered = || self.lower(target)?.ok_or_else(missing);
        match stage {
            Stage::Tensor => Ok(self.program.to_string()),
            Stage::Flow => Ok(lowered()?.flow.to_string()),
            Stage::Kernel => Ok(davit_ir::text::join(lowered()?.kernels, "\n")),
            Stage::Hal => Ok(lowered()?.hal.to_string()),
            Stage::Llvm | Stage::Asm | Stage::Object | Stage::Wat | Stage::Wgsl | Stage::Spirv | Stage::Ir => {
                Err(missing())
            }
        }
    }

    /// The text of the graph that becomes the flow level, as one of the [`PASSES`](crate::PASSES) leaves it.
    pub fn graph_after(&self, target: &Target, pass: &str) -> Result<String> {
        let machine = target.machine().ok_or_else(|| Stage::Flow.missing_from(&target.name))?;
        davit_lower::graph_after(&self.program, &machine, pass)
    }

    pub fn explain(&self, target: &Target) -> Result<Vec<Explanation>> {
        let no_code = || Diagnostic::invalid(format!("the target {} has no kernels to explain", target.name));
        davit_lower::explain(&self.program, &target.machine().ok_or_else(no_code)?)
    }

    /// The levels below tensor, if the target has them.
    pub fn lower(&self, target: &Target) -> Result<Option<Lowered>> {
        target.machine().map(|machine| davit_lower::lower(&self.program, &machine)).transpose()
    }
}
