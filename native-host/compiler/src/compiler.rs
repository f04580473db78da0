//! One compilation: the questions put to the core, and the native back end that finishes its answers.

use std::time::{Duration, Instant};

use davit_driver::{Backend, Code, Format, GivenInput, Question, Registry, Request, Stage, Summary, Target};
use davit_driver::{Language, Outline, Source, Survey, Weight, WeightFile, Weights};
use davit_ir::dvm::Variant;
use davit_ir::flow::Explanation;
use davit_ir::kernel::Kernel;
use davit_ir::{Constant, ConstantData, Diagnostic, Encoding, Result};
use davit_llvm::{Output, Standalone, amdgpu};
use davit_runtime::Bytes;
use serde::de::DeserializeOwned;

use crate::arrays::{Array, npz, shards, views};
use crate::files::{File, Sources};
use crate::header::Header;
use crate::options::{Extents, Microkernels, Options, Rocm};
use crate::{constants, external, host_cpu, words};

/// The compiler core, wherever it runs: a [`davit_driver::Session`].
pub trait Core {
    fn answer(&mut self, question: &[u8]) -> Result<Vec<u8>>;
}

/// Starts a core that can read these sources.
pub type StartCore = fn(Sources) -> Result<Box<dyn Core>>;

/// Is given each long step, with words for it. It does the step, or else ends the compilation with an error.
pub type Watch = Box<dyn Fn(&str, &mut dyn FnMut()) -> Result<()>>;

fn during<T>(watch: &Watch, doing: &str, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outcome = None;
    watch(doing, &mut || outcome = Some(work()))?;
    outcome.expect("a step that is not refused is done")
}

pub fn registry() -> Registry {
    Registry::new(Some(host_cpu::target()))
}

/// An imported model.
pub struct Compiler {
    core: Box<dyn Core>,
    watch: Watch,
    microkernels: Microkernels,
    bf16_products: bool,
    rocm: Rocm,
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
    pub fn import(
        start: StartCore,
        watch: Watch,
        file: &File,
        options: &Options,
        given: Vec<GivenInput>,
    ) -> Result<Compiler> {
        let began = Instant::now();
        let (sources, request) = request(file, &external_files(start, file)?, options)?;
        Compiler::answer(start, watch, (sources, Request { given, ..request }), options, began)
    }

    /// Imports what a [`request`] has opened. Its first step is timed from when that `began`.
    pub(crate) fn answer(
        start: StartCore,
        watch: Watch,
        (sources, request): (Sources, Request),
        options: &Options,
        began: Instant,
    ) -> Result<Compiler> {
        let mut timing = Timing { steps: Vec::new(), last: began };
        let mut core = start(sources.clone())?;
        timing.finished("start");
        let question = Question::Import(request);
        let summary: Summary = during(&watch, "reading the model", || ask(&mut *core, &question))?;
        timing.finished("import");

        let schedule = options.schedule.clone().map(|name| registry().select_one(&[name])).transpose()?;
        let schedule = schedule.filter(|other| !matches!(other.backend, Backend::Vm { .. }));
        Ok(Compiler {
            core,
            watch,
            microkernels: options.ukernels,
            bf16_products: options.bf16_products,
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
            (Stage::Wat, Backend::Wasm { .. }) => {
                let text = wasmprinter::print_bytes(self.compile(target)?.executable);
                return text.map(String::into_bytes).map_err(|error| Diagnostic::bug(error.to_string()));
            }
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

    /// What was chosen for each kernel, and why.
    pub fn explain(&mut self, target: &Target) -> Result<Vec<Explanation>> {
        let question = Question::Explain(self.tuned(target)?);
        ask(&mut *self.core, &question)
    }

    /// A standalone object and its header, whose names begin with `stem`.
    pub fn object(&mut self, target: &Target, stem: &str) -> Result<[Vec<u8>; 2]> {
        let Backend::Llvm { cpu, .. } = &target.backend else { return Err(Stage::Object.missing_from(&target.name)) };
        let (Variant { executable, program, .. }, constants) = (self.lower(target)?, self.constants()?);
        let Code::Kernels(kernels) = &executable else { unreachable!("LLVM is given kernels") };
        let signatures = &self.summary.signatures;
        let model = Standalone { kernels, program: &program, signatures, constants: &views(&constants) };
        let Header { text, symbols } = Header::new(stem, &target.name, &model)?;
        let object = during(&self.watch, "generating an object", || model.compile(cpu, &symbols))?;
        self.timing.finished(format!("generate an object for {}", target.name));
        Ok([object, text.into_bytes()])
    }

    /// The bytes of each constant. Those that lie in a file as kernels need them are not copied.
    pub fn constants(&self) -> Result<Vec<Bytes>> {
        constants::load(&self.sources, &self.summary.constants, |_| true)
    }

    /// The target as the options change it.
    fn tuned(&self, target: &Target) -> Result<Target> {
        if let (Backend::Vm { .. }, Some(other)) = (&target.backend, &self.schedule) {
            let no_schedule = || Diagnostic::invalid(format!("the target {} has no schedule to check", other.name));
            let machine = self.tuned(other)?.machine().ok_or_else(no_schedule)?;
            return Ok(Target { backend: Backend::Vm { machine }, ..target.clone() });
        }
        let target = if self.bf16_products { target.clone().with_bf16_products() } else { target.clone() };
        self.rocm.tune(match self.microkernels {
            Microkernels::All => target,
            Microkernels::None => target.without_microkernels(),
        })
    }

    pub fn lower(&mut self, target: &Target) -> Result<Variant<Code>> {
        let question = Question::Compile(self.tuned(target)?);
        let variant =
            during(&self.watch, &format!("lowering for {}", target.name), || ask(&mut *self.core, &question))?;
        self.timing.finished(format!("lower for {}", target.name));
        Ok(variant)
    }

    fn generate(&mut self, kernels: &[Kernel], target: &Target, output: Output) -> Result<Vec<u8>> {
        let what = format!("{} for {}", words::count(kernels.len(), "kernel"), target.name);
        let options = self.rocm.options(&self.tuned(target)?);
        let code = during(&self.watch, &format!("generating {what}"), || match (&target.backend, &options) {
            (_, Some(options)) => amdgpu::compile(kernels, options, self.rocm.search().as_ref(), output),
            (Backend::Llvm { cpu, .. }, _) => davit_llvm::compile(kernels, cpu, output),
            _ => Err(Diagnostic::bug(format!("the core left the kernels for {} unfinished", target.name))),
        })?;
        self.timing.finished(format!("generate {what}"));
        Ok(code)
    }
}

fn external_files(start: StartCore, file: &File) -> Result<Vec<String>> {
    Ok(survey(start, file)?.map(|survey| survey.files).unwrap_or_default())
}

/// Opens the files that go with a model.
pub(crate) fn request(file: &File, external_files: &[String], options: &Options) -> Result<(Sources, Request)> {
    let mut sources = Sources::default();
    let mut request = Request::new(sources.add(&file.name, &file.bytes));
    (request.entries, request.shapes) = (options.entries.clone(), options.shapes.clone());
    for (name, extents) in options.dims.iter().cloned() {
        match extents {
            Extents::Each(each) => request.dims.push((name, each)),
            Extents::Between(min, max) => request.bounds.push((name, min, max)),
        }
    }
    for location in external_files {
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
    if !options.arrays.is_empty() {
        request.weights.push(array_weights("`weights`".into(), options.arrays.clone(), &mut sources));
    }
    Ok((sources, Request { check_indices: options.check_indices, ..request }))
}

/// The entry points as the model declares them.
pub fn outline(start: StartCore, file: &File, options: &Options) -> Result<Vec<Outline>> {
    let (sources, request) = request(file, &external_files(start, file)?, options)?;
    let (outlines, _notes): (_, Vec<String>) = ask(&mut *start(sources)?, &Question::Outline(request))?;
    Ok(outlines)
}

/// Describes the file without importing it, if it is an ONNX model.
pub fn survey(start: StartCore, file: &File) -> Result<Option<Survey>> {
    ask_of_onnx(start, file, Question::Survey)
}

pub(crate) fn ask_of_onnx<T: DeserializeOwned>(
    start: StartCore,
    file: &File,
    question: fn(Source) -> Question,
) -> Result<Option<T>> {
    if file.format() != Format::Onnx {
        return Ok(None);
    }
    let mut sources = Sources::default();
    let model = sources.add(&file.name, &file.bytes);
    ask(&mut *start(sources)?, &question(model)).map(Some)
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
    Ok(array_weights(file.name, arrays, sources))
}

fn array_weights(name: String, arrays: Vec<(String, Array)>, sources: &mut Sources) -> Weights {
    let tensors = arrays.into_iter().map(|(name, Array { ty, is_opaque, data })| {
        let source = sources.add(&name, &data).id;
        let data = ConstantData::External { source, offset: 0, encoding: Encoding::Raw };
        Weight { name, element: (!is_opaque).then_some(ty.element), constant: Constant { ty: ty.storage(), data } }
    });
    Weights::Tensors(WeightFile { tensors: tensors.collect(), name })
}
