//! One compilation: the questions put to the core, and the native back end that finishes its answers.

use std::time::{Duration, Instant};

use davit_driver::{Backend, Code, Format, GivenInput, Question, Registry, Request, Stage, Summary, Target};
use davit_driver::{Language, Outline, Survey, Weight, WeightFile, Weights};
use davit_ir::dvm::Variant;
use davit_ir::kernel::Kernel;
use davit_ir::{Constant, ConstantData, Diagnostic, Encoding, Result};
use davit_llvm::{Output, Standalone, amdgpu};
use davit_runtime::{Buffer, Bytes};
use serde::de::DeserializeOwned;

use crate::args::{self, Extents, Microkernels};
use crate::data::{Array, npz, shards, views};
use crate::files::{File, Sources};
use crate::header::Header;
use crate::{external, host_cpu, output, progress};

/// The compiler core, wherever it runs: a [`davit_driver::Session`].
pub trait Core {
    fn answer(&mut self, question: &[u8]) -> Result<Vec<u8>>;
}

/// Starts a core that can read these sources.
pub type StartCore = fn(Sources) -> Result<Box<dyn Core>>;

pub fn registry() -> Registry {
    Registry::new(Some(host_cpu::target()))
}

/// An imported model.
pub struct Compiler {
    core: Box<dyn Core>,
    microkernels: Microkernels,
    rocm: args::Rocm,
    /// The target whose kernels `vm` runs.
    schedule: Option<Target>,
    pub sources: Sources,
    pub summary: Summary,
    pub timing: Timing,
}

/// The steps so far, and how long each took.
pub struct Timing {
    pub steps: Vec<(String, Duration)>,
    last: Instant,
}

impl Timing {
    pub fn finished(&mut self, step: impl Into<String>) {
        let now = Instant::now();
        self.steps.push((step.into(), now - self.last));
        self.last = now;
    }
}

impl Compiler {
    pub fn import(start: StartCore, file: &File, options: &args::Model, given: Vec<GivenInput>) -> Result<Compiler> {
        let mut timing = Timing { steps: Vec::new(), last: Instant::now() };
        let (sources, request) = request(start, file, options)?;
        let mut core = start(sources.clone())?;
        timing.finished("start");
        let question = Question::Import(Request { given, ..request });
        let summary: Summary = progress::during("reading the model", || ask(&mut *core, &question))?;
        timing.finished("import");
        summary.notes.iter().for_each(|note| output::note(note));
        let schedule = options.schedule.clone().map(|name| registry().select_one(&[name])).transpose()?;
        let schedule = schedule.filter(|other| !matches!(other.backend, Backend::Vm { .. }));
        Ok(Compiler {
            core,
            microkernels: options.ukernels,
            rocm: options.rocm.clone(),
            schedule,
            sources,
            summary,
            timing,
        })
    }

    pub fn tensor_program(&mut self) -> Result<String> {
        ask(&mut *self.core, &Question::TensorProgram)
    }

    pub fn compile(&mut self, target: &Target) -> Result<Variant<Vec<u8>>> {
        let variant = self.lower(target)?;
        Ok(variant.with_executable(match &variant.executable {
            Code::Executable(bytes) => bytes.clone(),
            Code::Kernels(kernels) => self.generate(kernels, target, Output::Library)?,
        }))
    }

    /// The text of a stage.
    pub fn emit(&mut self, target: &Target, stage: Stage) -> Result<Vec<u8>> {
        let output = match (stage, &target.backend) {
            (Stage::Llvm, Backend::Llvm { .. } | Backend::Rocm { .. }) => Output::Llvm,
            (Stage::Asm, Backend::Llvm { .. } | Backend::Rocm { .. }) => Output::Asm,
            (Stage::Wgsl, Backend::Shader { language: Language::Wgsl, .. })
            | (Stage::Spirv, Backend::Shader { language: Language::Spirv, .. }) => {
                return Ok(self.compile(target)?.executable);
            }
            (Stage::Wat, Backend::Wasm { .. }) => return crate::wasm::text(&self.compile(target)?.executable),
            _ => {
                let question = Question::Emit(self.tuned(target)?, stage);
                let text: String = ask(&mut *self.core, &question)?;
                self.timing.finished(format!("lower to {}", stage.name()));
                return Ok(text.into_bytes());
            }
        };
        match self.lower(target)?.executable {
            Code::Kernels(kernels) => self.generate(&kernels, target, output),
            Code::Executable(_) => Err(stage.missing_from(&target.name)),
        }
    }

    /// The text of the graph that becomes the flow level, as a pass leaves it.
    pub fn graph_after(&mut self, target: &Target, pass: &str) -> Result<Vec<u8>> {
        let question = Question::GraphAfter(self.tuned(target)?, pass.into());
        ask(&mut *self.core, &question).map(String::into_bytes)
    }

    /// A standalone object and its header, whose names begin with `stem`.
    pub fn object(&mut self, target: &Target, stem: &str) -> Result<[Vec<u8>; 2]> {
        let Backend::Llvm { cpu, .. } = &target.backend else { return Err(Stage::Object.missing_from(&target.name)) };
        let (Variant { executable, program, .. }, constants) = (self.lower(target)?, self.constants()?);
        let Code::Kernels(kernels) = &executable else { unreachable!("LLVM is given kernels") };
        let signatures = &self.summary.signatures;
        let model = Standalone { kernels, program: &program, signatures, constants: &views(&constants) };
        let Header { text, symbols } = Header::new(stem, &target.name, &model)?;
        let object = progress::during("generating an object", || model.compile(cpu, &symbols))?;
        self.timing.finished(format!("generate an object for {}", target.name));
        Ok([object, text.into_bytes()])
    }

    /// The bytes of each constant. Those that lie in a file as kernels need them are not copied.
    pub fn constants(&self) -> Result<Vec<Bytes>> {
        let load = |constant: &Constant| {
            let (bytes, dtype) = (constant.ty.bytes(), constant.ty.dtype);
            if let ConstantData::External { source, offset, encoding: Encoding::Raw } = constant.data
                && let Some(view) = self.sources.get(source)?.slice(offset, bytes)
                && (view.as_ptr().addr() as u64).is_multiple_of(dtype.bytes())
                && dtype != davit_ir::DType::Bool
            {
                return Ok(view);
            }
            let (mut buffer, mut filled) = (Buffer::zeroed(bytes)?, 0);
            davit_driver::stream_constant(&self.sources, constant, &mut |piece| {
                buffer[filled..][..piece.len()].copy_from_slice(piece);
                filled += piece.len();
                Ok(())
            })?;
            Ok(buffer.into())
        };
        self.summary.constants.iter().map(load).collect()
    }

    /// The target as the options change it.
    fn tuned(&self, target: &Target) -> Result<Target> {
        if let (Backend::Vm { .. }, Some(other)) = (&target.backend, &self.schedule) {
            let no_schedule = || Diagnostic::invalid(format!("the target {} has no schedule to check", other.name));
            let machine = self.tuned(other)?.machine().ok_or_else(no_schedule)?;
            return Ok(Target { backend: Backend::Vm { machine }, ..target.clone() });
        }
        self.rocm.tune(match self.microkernels {
            Microkernels::All => target.clone(),
            Microkernels::None => target.clone().without_microkernels(),
        })
    }

    pub fn lower(&mut self, target: &Target) -> Result<Variant<Code>> {
        let question = Question::Compile(self.tuned(target)?);
        let variant = progress::during(&format!("lowering for {}", target.name), || ask(&mut *self.core, &question))?;
        self.timing.finished(format!("lower for {}", target.name));
        Ok(variant)
    }

    fn generate(&mut self, kernels: &[Kernel], target: &Target, output: Output) -> Result<Vec<u8>> {
        let what = format!("{} for {}", output::count(kernels.len(), "kernel"), target.name);
        let options = self.rocm.options(&self.tuned(target)?);
        let code = progress::during(&format!("generating {what}"), || match (&target.backend, options) {
            (_, Some(options)) => amdgpu::compile(kernels, &options, self.rocm.search().as_ref(), output),
            (Backend::Llvm { cpu, .. }, _) => davit_llvm::compile(kernels, cpu, output),
            _ => Err(Diagnostic::bug(format!("the core left the kernels for {} unfinished", target.name))),
        })?;
        self.timing.finished(format!("generate {what}"));
        Ok(code)
    }
}

/// Opens the files that go with a model.
fn request(start: StartCore, file: &File, options: &args::Model) -> Result<(Sources, Request)> {
    let mut sources = Sources::default();
    let mut request = Request::new(sources.add(&file.name, &file.bytes));
    (request.entries, request.shapes) = (options.entries.clone(), options.shapes.clone());
    for (name, extents) in options.dims.iter().cloned() {
        match extents {
            Extents::Each(each) => request.dims.push((name, each)),
            Extents::Between(min, max) => request.bounds.push((name, min, max)),
        }
    }
    for location in survey(start, file)?.iter().flat_map(|survey| &survey.files) {
        request.external.push(sources.add(location, &external::open(file, location)?.bytes));
    }
    for path in &options.weights {
        request.weights.push(if path.extension().is_some_and(|extension| extension == "json") {
            let shards = shards::open(path)?.into_iter().map(|shard| open_weights(shard, &mut sources));
            Weights::Shards(path.display().to_string(), shards.collect::<Result<_>>()?)
        } else {
            open_weights(File::open(path)?, &mut sources)?
        });
    }
    Ok((sources, request))
}

/// The entry points as the model declares them.
pub fn outline(start: StartCore, file: &File, options: &args::Model) -> Result<Vec<Outline>> {
    let (sources, request) = request(start, file, options)?;
    let (outlines, _notes): (_, Vec<String>) = ask(&mut *start(sources)?, &Question::Outline(request))?;
    Ok(outlines)
}

/// Describes the file without importing it, if it is an ONNX model.
pub fn survey(start: StartCore, file: &File) -> Result<Option<Survey>> {
    if file.format() != Format::Onnx {
        return Ok(None);
    }
    let mut sources = Sources::default();
    let model = sources.add(&file.name, &file.bytes);
    ask(&mut *start(sources)?, &Question::Survey(model)).map(Some)
}

fn ask<T: DeserializeOwned>(core: &mut dyn Core, question: &Question) -> Result<T> {
    davit_driver::decode(&core.answer(&davit_driver::encode(question))?)?
}

/// The core reads `.safetensors` itself. Each array of a `.npz` becomes a source of its own.
fn open_weights(file: File, sources: &mut Sources) -> Result<Weights> {
    if file.format() != Format::Zip {
        return Ok(Weights::Safetensors(sources.add(&file.name, &file.bytes)));
    }
    let arrays = npz::parse(&file.bytes).map_err(|error| error.within(&file.name))?;
    let tensors = arrays.into_iter().map(|(name, Array { ty, is_opaque, data })| {
        let source = sources.add(&name, &data).id;
        let data = ConstantData::External { source, offset: 0, encoding: Encoding::Raw };
        Weight { name, element: (!is_opaque).then_some(ty.element), constant: Constant { ty: ty.storage(), data } }
    });
    Ok(Weights::Tensors(WeightFile { tensors: tensors.collect(), name: file.name }))
}
