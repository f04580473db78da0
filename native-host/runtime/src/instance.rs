//! A loaded module: it checks each call, and finds it a driver that is free.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use davit_ir::dvm::Variant;
use davit_ir::hal::{self, Call, Draws, Late};
use davit_ir::{FixedType, Port, Result, Signature, ensure};
use smallvec::SmallVec;

use crate::cpu::process::{StandardFloats, generation};
use crate::recent::Recent;
use crate::vm::{Course, Profile, Rebinding};
use crate::{Buffer, Bytes, Driver, Helpers, Input, Job, Module, Output, Resident};

/// A call's inputs or outputs. Up to this many take no allocation.
pub type Arguments<T> = SmallVec<[T; 16]>;
/// The same for the extents of all of a call's inputs.
pub type Extents = SmallVec<[u64; 96]>;

/// A module that is ready to be called, from any number of threads.
pub struct Instance {
    target: String,
    signatures: Vec<Signature>,
    program: hal::Program,
    /// The size of each constant.
    constants: Vec<u64>,
    /// For each entry point.
    recent: Vec<Recent>,
    /// The driver that was loaded. It is preferred, since only it has worker threads.
    first: Slot,
    /// For calls that find it busy. No call waits for one of these locks, which a fork may have left held for good.
    spares: Box<[Slot]>,
    helpers: Option<Helpers>,
    draws: Draws,
    /// Of the process that loaded it.
    generation: usize,
}

type Slot = Mutex<Option<Box<dyn Driver>>>;

/// The most drivers that are kept for calls at the same time. Further calls make their own.
const SPARES: usize = 256;

impl Instance {
    /// Verifies a variant's host program, has `load` make its driver, and runs its initializer.
    pub fn new<D: Driver + 'static>(
        module: &Module,
        variant: &Variant<Bytes>,
        load: impl FnOnce() -> Result<D>,
    ) -> Result<Instance> {
        let constants: Vec<u64> = module.constants.iter().map(|constant| constant.len() as u64).collect();
        variant.program.verify(&module.signatures, &constants)?;
        let (mut driver, _mode) = (Box::new(load()?) as Box<dyn Driver>, StandardFloats::set());
        let hal::Program { kernels, initializer, entries, .. } = &variant.program;
        driver.run(Job {
            kernels,
            function: initializer,
            loop_turns: 0,
            inputs: &[],
            outputs: &mut [],
            course: Course::default(),
        })?;
        let instance = Instance {
            target: variant.target.clone(),
            signatures: module.signatures.clone(),
            program: variant.program.clone(),
            constants,
            recent: entries.iter().map(|_| Recent::default()).collect(),
            helpers: driver.helpers(),
            draws: Draws::new()?,
            first: Mutex::new(Some(driver)),
            spares: (0..SPARES).map(|_| Mutex::default()).collect(),
            generation: generation(),
        };
        // So that not even the first call at a fixed shape allocates.
        for (entry, signature) in module.signatures.iter().enumerate().filter(|(_, signature)| !signature.is_open()) {
            let types: Vec<FixedType> = signature.inputs.iter().filter_map(Port::fixed).collect();
            instance.prepare(entry, &Vec::from_iter(types.iter().map(|ty| &ty.shape[..])))?;
        }
        Ok(instance)
    }

    /// The name of the target that was loaded.
    pub fn target(&self) -> &str {
        &self.target
    }

    pub fn program(&self) -> &hal::Program {
        &self.program
    }

    /// Zeros on the device, or nothing if the device works in the host's memory.
    pub fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Resident>>> {
        self.with_driver(|driver| driver.allocate(bytes))
    }

    /// An entry point for inputs that lie in memory with these shapes. It allocates nothing if they were lately asked for.
    pub fn prepare(&self, entry: usize, shapes: &[&[u64]]) -> Result<Prepared<'_>> {
        ensure!(entry < self.signatures.len(), "the module has no entry point {entry}");
        let signature = &self.signatures[entry];
        let call = self.recent[entry]
            .find_or_make(shapes, || self.program.call(entry, signature, shapes, &[], &self.constants))?;
        Ok(Prepared { instance: self, entry, signature, call })
    }

    fn with_driver<T>(&self, work: impl FnOnce(&mut dyn Driver) -> Result<T>) -> Result<T> {
        let mut slot = match self.helpers {
            Some(_) => [&self.first].into_iter().chain(&self.spares).find_map(|slot| slot.try_lock().ok()),
            None => {
                ensure!(
                    self.generation == generation(),
                    "a model on {} must be opened again after a fork",
                    self.target
                );
                Some(self.first.lock().unwrap_or_else(PoisonError::into_inner))
            }
        };
        match (slot.as_deref_mut().unwrap_or(&mut None), &self.helpers) {
            (Some(driver), _) => work(&mut **driver),
            (empty, Some(make)) => work(&mut **empty.insert(make()?)),
            (None, None) => unreachable!("the first driver is always there"),
        }
    }
}

impl Drop for Instance {
    /// A GPU's context belongs to the parent of a forked child, which must not destroy it.
    fn drop(&mut self) {
        if self.helpers.is_none() && self.generation != generation() {
            std::mem::forget(std::mem::take(&mut self.first));
        }
    }
}

/// An entry point at one set of shapes.
pub struct Prepared<'a> {
    instance: &'a Instance,
    entry: usize,
    signature: &'a Signature,
    call: Arc<Call>,
}

impl Deref for Prepared<'_> {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

impl Prepared<'_> {
    /// Calls it on the host's memory.
    pub fn call(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Vec<Late<Buffer>>> {
        let inputs: Arguments<Input> = inputs.iter().map(|bytes| Input::Host(bytes)).collect();
        let mut outputs: Arguments<Output> = outputs.iter_mut().map(|bytes| Output::Host(bytes)).collect();
        self.run(&inputs, &mut outputs, None)
    }

    /// Calls it, and adds the time of each of its commands to `profile`. Each argument is a row-major tensor, aligned to
    /// its element's size. An output whose shape depends on data is empty among them, and is returned instead.
    pub fn run(
        &self,
        inputs: &[Input],
        outputs: &mut [Output],
        profile: Option<&mut Profile>,
    ) -> Result<Vec<Late<Buffer>>> {
        self.check_arguments(inputs, outputs)?;
        let (Instance { program, constants, draws, .. }, Call { function, loop_turns, .. }) =
            (self.instance, &*self.call);
        let shapes = || Vec::from_iter(self.inputs.iter().map(|ty| &ty.shape[..]));
        let instantiate = &|bound: &[i32]| program.call(self.entry, self.signature, &shapes(), bound, constants);
        let mut results = Vec::new();
        let rebinding = Some(Rebinding { instantiate, draws, late: &self.late, results: &mut results });
        let course = Course { profile, rebinding };
        let job = Job { kernels: &program.kernels, function, loop_turns: *loop_turns, inputs, outputs, course };
        let _mode = StandardFloats::set();
        self.instance.with_driver(|driver| {
            driver.reserve(&job).map_err(|error| hal::blame_shapes(error, self.signature, &shapes()))?;
            driver.run(job)
        })?;
        Ok(results)
    }

    fn check_arguments(&self, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        let signature = self.signature;
        let sides = [("input", &signature.inputs, inputs.len()), ("output", &signature.outputs, outputs.len())];
        for (kind, ports, given) in sides {
            ensure!(given == ports.len(), "the entry point has {} {kind}s, not {given}", ports.len());
        }
        for (((port, ty), input), number) in signature.inputs.iter().zip(&self.inputs).zip(inputs).zip(0..) {
            match *input {
                Input::Host(bytes) => check_host("input", port, ty, bytes)?,
                Input::Device(memory) => check_size("input", port, ty, memory.bytes())?,
                Input::Donated(output) => {
                    let name = &port.name;
                    ensure!(
                        signature.aliases.contains(&(number, output)),
                        "input `{name}` cannot be donated: the model aliases no output to it"
                    );
                    let next = &self.outputs[output as usize];
                    ensure!(
                        next == ty,
                        "input `{name}` is a {ty}, and has no room for the {next} that is to replace it"
                    );
                }
            }
        }
        signature.outputs.iter().zip(&self.outputs).zip(outputs).try_for_each(|((port, ty), output)| match output {
            Output::Host(bytes) => check_host("output", port, ty, bytes),
            Output::Device(memory) => check_size("output", port, ty, memory.bytes()),
        })
    }
}

fn check_size(kind: &str, Port { name, .. }: &Port, ty: &FixedType, bytes: u64) -> Result<()> {
    ensure!(bytes == ty.bytes(), "{kind} `{name}` is a {ty}, but has {bytes} bytes");
    Ok(())
}

fn check_host(kind: &str, port: &Port, ty: &FixedType, bytes: &[u8]) -> Result<()> {
    check_size(kind, port, ty, bytes.len() as u64)?;
    let element = ty.dtype.bytes() as usize;
    let aligned = bytes.is_empty() || bytes.as_ptr().addr() & (element - 1) == 0;
    ensure!(aligned, "{kind} `{}` is not aligned to {element} bytes", port.name);
    Ok(())
}
