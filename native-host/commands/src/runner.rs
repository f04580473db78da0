//! Makes one entry point of a model or module callable, compiling it first if need be.

use std::num::NonZero;
use std::time::{Duration, Instant};

use davit_compiler::File;
use davit_driver::{Backend, Code, Format, Target};
use davit_ir::dvm::Variant;
use davit_ir::kernel::Kernel;
use davit_ir::text::list;
use davit_ir::{Diagnostic, FixedType, Result, Signature, ensure, hal, tensor};
use davit_runtime::vm::Profile;
use davit_runtime::{Arguments, Buffer, Bytes, Input, Instance, Late, Module, Output, Prepared, vulkan};

use crate::args::Call;
use crate::compiler::{self, Compiler, StartCore};
use crate::data::inputs::{self, Given};
use crate::data::{Tensor, views};
use crate::progress;

pub struct Runner {
    engine: Engine,
    entry: usize,
    pub signature: Signature,
    pub threads: usize,
    /// Checking a module and running its initializer; not compiling.
    pub load_time: Duration,
}

enum Engine {
    Interpreter { program: tensor::Program, constants: Vec<Bytes> },
    Vm { program: hal::Program, kernels: Vec<Kernel>, constants: Vec<Bytes> },
    Compiled(Instance),
}

impl Engine {
    /// The engine of a target that makes no executable, and the moment at which compiling for it ended.
    fn without_code(compiler: &mut Compiler, target: &Target) -> Result<Option<(Engine, Instant)>> {
        Ok(match target.backend {
            Backend::Interpreter => {
                let (text, start) = (compiler.tensor_program()?, Instant::now());
                let program = tensor::parse(&text, compiler.summary.constants.clone())?;
                Some((Engine::Interpreter { program, constants: compiler.constants()? }, start))
            }
            Backend::Vm { .. } => {
                let (Variant { executable, program, .. }, start) = (compiler.lower(target)?, Instant::now());
                let Code::Kernels(kernels) = executable else { unreachable!("the VM is given kernels") };
                Some((Engine::Vm { program, kernels, constants: compiler.constants()? }, start))
            }
            _ => None,
        })
    }
}

impl Runner {
    /// The `given` inputs decide the dimensions that a model leaves open.
    pub fn new(start_core: StartCore, file: &File, call: &Call, given: &[Given]) -> Result<Runner> {
        ensure!(call.model.options.entries.len() <= 1, "only one --entry can be run at a time");
        call.model.options.check_schedule(call.target.as_slice())?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = call.threads.map_or_else(cores, usize::from);
        let start = Instant::now();
        if let Some(module) = stored_module(file, call, given).map_err(|error| error.within(&file.name))? {
            return Runner::load(&module, call, given, threads, start).map_err(|error| error.within(&file.name));
        }

        let target = choose_target(call.target.as_deref().unwrap_or("cpu"))?;
        let mut compiler = compiler::import(start_core, file, &call.model, inputs::shapes(given))?;
        let signatures = compiler.summary.signatures.clone();
        if let Some((engine, start)) = Engine::without_code(&mut compiler, &target)? {
            let entry = choose_entry(&signatures, call, given)?;
            let signature = signatures[entry].clone();
            return Ok(Runner { engine, entry, signature, threads: 1, load_time: start.elapsed() });
        }
        let (variant, start) = (compiler.compile(&target)?, Instant::now());
        let variants = vec![variant.with_executable(Buffer::copy_of(&variant.executable)?.into())];
        let module = Module { signatures, constants: compiler.constants()?, variants };
        drop(compiler);
        Runner::load(&module, call, given, threads, start)
    }

    fn load(module: &Module, call: &Call, given: &[Given], threads: usize, start: Instant) -> Result<Runner> {
        let entry = choose_entry(&module.signatures, call, given)?;
        let engine = Engine::Compiled(progress::during("loading", || crate::wasm::load_any(module, threads))?);
        Ok(Runner { engine, entry, signature: module.signatures[entry].clone(), threads, load_time: start.elapsed() })
    }

    pub fn target(&self) -> &str {
        match &self.engine {
            Engine::Interpreter { .. } => "interp",
            Engine::Vm { .. } => "vm",
            Engine::Compiled(instance) => instance.target(),
        }
    }

    /// Only compiled code has one.
    pub fn host_program(&self) -> Option<&hal::Program> {
        if let Engine::Compiled(instance) = &self.engine { Some(instance.program()) } else { None }
    }

    /// Sets aside the memory for the results of calls on these inputs.
    pub fn bind<'a>(&'a self, inputs: &'a [Tensor]) -> Result<Bound<'a>> {
        let shapes: Vec<&[u64]> = inputs.iter().map(|input| &input.ty.shape[..]).collect();
        let mut results = Vec::new();
        if let Some(program) = self.host_program() {
            for ty in program.entries[self.entry].instantiate(&self.signature, &shapes, &[])?.outputs {
                let blame = |error: Diagnostic| {
                    hal::blame_shapes(error.within(format!("a result of type {ty}")), &self.signature, &shapes)
                };
                let mut data = Buffer::zeroed(ty.bytes()).map_err(blame)?;
                // Only once it is touched does the system count it against what is asked for next.
                data.fill(0);
                results.push(Tensor { ty, data });
            }
        }
        Ok(Bound {
            runner: self,
            shapes,
            inputs: inputs.iter().map(|input| &*input.data).collect(),
            results,
            late: Vec::new(),
        })
    }

    pub fn call_once(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut bound = self.bind(inputs)?;
        progress::during("running", || bound.call(None))?;
        bound.late.into_iter().for_each(|Late { output, ty, data }| bound.results[output] = Tensor { ty, data });
        Ok(bound.results)
    }
}

/// An entry point with its inputs, to be called any number of times.
pub struct Bound<'a> {
    runner: &'a Runner,
    shapes: Vec<&'a [u64]>,
    inputs: Vec<&'a [u8]>,
    results: Vec<Tensor>,
    /// These stand in for some of the results.
    late: Vec<Late<Buffer>>,
}

impl Bound<'_> {
    /// The host program at these shapes, if the code is compiled.
    pub fn prepared(&self) -> Result<Option<Prepared<'_>>> {
        let Engine::Compiled(instance) = &self.runner.engine else { return Ok(None) };
        instance.prepare(self.runner.entry, &self.shapes).map(Some)
    }

    pub fn call(&mut self, profile: Option<&mut Profile>) -> Result<()> {
        let (Runner { engine, entry, signature, .. }, shapes, inputs) = (self.runner, &self.shapes, &self.inputs);
        let results = match engine {
            Engine::Compiled(instance) => {
                let inputs: Arguments<Input> = inputs.iter().map(|bytes| Input::Host(bytes)).collect();
                let mut outputs: Arguments<Output> =
                    self.results.iter_mut().map(|result| Output::Host(&mut result.data)).collect();
                self.late = instance.prepare(*entry, shapes)?.run(&inputs, &mut outputs, profile)?;
                return Ok(());
            }
            Engine::Interpreter { program, constants } => {
                davit_interp::run(program, *entry, &views(constants), shapes, inputs)?
            }
            Engine::Vm { program, kernels, constants } => {
                davit_interp::hal::run((program, kernels), (*entry, signature), &views(constants), shapes, inputs)?
            }
        };
        let tensor = |(ty, bytes): (FixedType, Vec<u8>)| Ok(Tensor { ty, data: Buffer::copy_of(&bytes)? });
        self.results = results.into_iter().map(tensor).collect::<Result<_>>()?;
        Ok(())
    }
}

/// Which member of the family `vulkan` is best depends on the GPU.
fn choose_target(name: &str) -> Result<Target> {
    let (registry, pattern) = (compiler::registry(), [name.to_owned()]);
    let best = registry.select_one(&pattern)?;
    if !matches!(best.backend, Backend::Shader { .. }) {
        return Ok(best);
    }
    let gpu = vulkan::Gpu::chosen()?;
    Ok(registry.select(&pattern)?.into_iter().rfind(|member| gpu.lacks(&member.requires).is_empty()).unwrap_or(best))
}

/// The file as a module with only the variants that `--target` allows, if it is one and has any.
fn stored_module(file: &File, call: &Call, given: &[Given]) -> Result<Option<Module>> {
    if file.format() != Format::Module {
        return Ok(None);
    }
    let mut module = Module::parse(&file.bytes)?;
    // Where inputs are to be made up, these choose their open extents.
    let may_choose = given.is_empty() && module.signatures.iter().any(Signature::is_open);
    let keeps_shapes = may_choose || (call.model.options.shapes.is_empty() && call.model.options.dims.is_empty());
    ensure!(keeps_shapes && call.model.options.weights.is_empty(), "a module's shapes and weights are fixed");
    if let Some(wanted) = &call.target {
        module.keep_target(wanted);
    }
    Ok((!module.variants.is_empty()).then_some(module))
}

/// The entry point of the wanted name. If several have it, the shapes of the inputs decide, and of those that take
/// them, the one with the fewest open extents is the quickest.
fn choose_entry(signatures: &[Signature], call: &Call, given: &[Given]) -> Result<usize> {
    let wanted = match (call.model.options.entries.first(), signatures) {
        (Some(name), _) => name,
        (None, [only]) => &only.name,
        (None, _) => "main",
    };
    let named: Vec<usize> = (0..signatures.len()).filter(|&entry| signatures[entry].name == wanted).collect();
    if named.len() > 1 {
        let inputs =
            |&entry: &usize| format!("({})", list(signatures[entry].inputs.iter().map(|port| port.model_type())));
        let refusal = Diagnostic::invalid(format!("no entry point `{wanted}` takes inputs of the given shapes"))
            .help(format!("it was compiled for {}", list(named.iter().map(inputs))));
        let open = |&entry: &usize| {
            signatures[entry]
                .inputs
                .iter()
                .flat_map(|port| &port.ty.shape)
                .filter(|extent| extent.fixed().is_none())
                .count()
        };
        return named
            .into_iter()
            .filter(|&entry| inputs::have_shapes(given, &signatures[entry]))
            .min_by_key(open)
            .ok_or(refusal);
    }
    named.first().copied().ok_or_else(|| {
        let names = list(signatures.iter().map(|signature| &signature.name));
        Diagnostic::invalid(format!("there is no entry point `{wanted}`")).help(format!("choose with --entry: {names}"))
    })
}
