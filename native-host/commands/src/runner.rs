//! Makes one entry point of a model or module callable, compiling it first if need be.

use std::num::NonZero;
use std::time::{Duration, Instant};

use davit_driver::{Backend, Code, Format, Target};
use davit_ir::dvm::Variant;
use davit_ir::kernel::Kernel;
use davit_ir::text::list;
use davit_ir::{Diagnostic, Result, Signature, ensure, hal, tensor};
use davit_runtime::vm::Profile;
use davit_runtime::{Buffer, Bytes, Instance, Module, vulkan};

use crate::args::Call;
use crate::compiler::{self, Compiler, StartCore};
use crate::data::inputs::{self, Given};
use crate::data::{views, views_mut};
use crate::files::File;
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
        ensure!(call.model.entries.len() <= 1, "only one --entry can be run at a time");
        call.model.check_schedule(call.target.as_slice())?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = call.threads.map_or_else(cores, usize::from);
        let start = Instant::now();
        if let Some(module) = stored_module(file, call).map_err(|error| error.within(&file.name))? {
            return Runner::load(&module, call, given, threads, start).map_err(|error| error.within(&file.name));
        }

        let target = choose_target(call.target.as_deref().unwrap_or("cpu"))?;
        let mut compiler = Compiler::import(start_core, file, &call.model, inputs::shapes(given))?;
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

    /// The kernels, and the entry point's commands. Only compiled code is profiled.
    pub fn host_program(&self) -> Option<(&[hal::Kernel], &[hal::Command])> {
        let Engine::Compiled(instance) = &self.engine else { return None };
        Some((&instance.program().kernels, &instance.program().entries[self.entry].commands))
    }

    pub fn output_buffers(&self) -> Result<Vec<Buffer>> {
        let allocate = |port: &davit_ir::Port| {
            Buffer::zeroed(port.ty.bytes()).map_err(|error| error.within(format!("a result of type {}", port.ty)))
        };
        self.signature.outputs.iter().map(allocate).collect()
    }

    pub fn call(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]], profile: Option<&mut Profile>) -> Result<()> {
        let results = match &mut self.engine {
            Engine::Compiled(instance) => return instance.call_with_profile(self.entry, inputs, outputs, profile),
            Engine::Interpreter { program, constants } => {
                davit_interp::run(program, self.entry, &views(constants), inputs)?
            }
            Engine::Vm { program, kernels, constants } => {
                davit_interp::hal::run((program, kernels), (self.entry, &self.signature), &views(constants), inputs)?
            }
        };
        outputs.iter_mut().zip(results).for_each(|(output, result)| output.copy_from_slice(&result));
        Ok(())
    }

    pub fn call_once(&mut self, inputs: &[Buffer]) -> Result<Vec<Buffer>> {
        let mut outputs = self.output_buffers()?;
        progress::during("running", || self.call(&views(inputs), &mut views_mut(&mut outputs), None))?;
        Ok(outputs)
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
fn stored_module(file: &File, call: &Call) -> Result<Option<Module>> {
    if file.format() != Format::Module {
        return Ok(None);
    }
    let as_it_is = call.model.shapes.is_empty() && call.model.dims.is_empty() && call.model.weights.is_empty();
    ensure!(as_it_is, "a module's shapes and weights are fixed");
    let mut module = Module::parse(&file.bytes)?;
    if let Some(wanted) = &call.target {
        module.keep_target(wanted);
    }
    Ok((!module.variants.is_empty()).then_some(module))
}

/// The entry point of the wanted name. If several have it, the shapes of the inputs decide.
fn choose_entry(signatures: &[Signature], call: &Call, given: &[Given]) -> Result<usize> {
    let wanted = match (call.model.entries.first(), signatures) {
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
        return named.into_iter().find(|&entry| inputs::have_shapes(given, &signatures[entry])).ok_or(refusal);
    }
    named.first().copied().ok_or_else(|| {
        let names = list(signatures.iter().map(|signature| &signature.name));
        Diagnostic::invalid(format!("there is no entry point `{wanted}`")).help(format!("choose with --entry: {names}"))
    })
}
