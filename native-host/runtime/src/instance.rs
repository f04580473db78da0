//! A loaded module: it checks each call, and finds it a driver that is free.

use std::sync::{Mutex, PoisonError};

use davit_ir::dvm::Variant;
use davit_ir::{Port, Result, Signature, ensure, hal};
use smallvec::SmallVec;

use crate::cpu::process::{StandardFloats, generation};
use crate::vm::Profile;
use crate::{Bytes, Driver, Helpers, Input, Job, Module, Output, Resident};

/// A call's inputs or outputs. Up to this many take no allocation.
pub type Arguments<T> = SmallVec<[T; 16]>;

/// A module that is ready to be called, from any number of threads.
pub struct Instance {
    target: String,
    signatures: Vec<Signature>,
    program: hal::Program,
    /// The driver that was loaded. It is preferred, since only it has worker threads.
    first: Slot,
    /// For calls that find it busy. No call waits for one of these locks, which a fork may have left held for good.
    spares: Box<[Slot]>,
    helpers: Option<Helpers>,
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
        driver.run(Job { function: &variant.program.initializer, inputs: &[], outputs: &mut [], profile: None })?;
        Ok(Instance {
            target: variant.target.clone(),
            signatures: module.signatures.clone(),
            program: variant.program.clone(),
            helpers: driver.helpers(),
            first: Mutex::new(Some(driver)),
            spares: (0..SPARES).map(|_| Mutex::default()).collect(),
            generation: generation(),
        })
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

    /// Calls an entry point on the host's memory.
    pub fn call(&self, entry: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.call_with_profile(entry, inputs, outputs, None)
    }

    /// The same, and adds the time of each of its commands to `profile`.
    pub fn call_with_profile(
        &self,
        entry: usize,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        profile: Option<&mut Profile>,
    ) -> Result<()> {
        let inputs: Arguments<Input> = inputs.iter().map(|bytes| Input::Host(bytes)).collect();
        let mut outputs: Arguments<Output> = outputs.iter_mut().map(|bytes| Output::Host(bytes)).collect();
        self.run(entry, &inputs, &mut outputs, profile)
    }

    /// Calls an entry point. Each argument is a row-major tensor, aligned to its element's size.
    pub fn run(
        &self,
        entry: usize,
        inputs: &[Input],
        outputs: &mut [Output],
        profile: Option<&mut Profile>,
    ) -> Result<()> {
        ensure!(entry < self.signatures.len(), "the module has no entry point {entry}");
        check_arguments(&self.signatures[entry], inputs, outputs)?;
        let (function, _mode) = (&self.program.entries[entry], StandardFloats::set());
        self.with_driver(|driver| driver.run(Job { function, inputs, outputs, profile }))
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

fn check_arguments(signature: &Signature, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let sides = [("input", &signature.inputs, inputs.len()), ("output", &signature.outputs, outputs.len())];
    for (kind, ports, given) in sides {
        ensure!(given == ports.len(), "the entry point has {} {kind}s, not {given}", ports.len());
    }
    for ((port, input), number) in signature.inputs.iter().zip(inputs).zip(0..) {
        match *input {
            Input::Host(bytes) => check_host("input", port, bytes)?,
            Input::Device(memory) => check_size("input", port, memory.bytes())?,
            Input::Donated(output) => {
                let same_type = signature.outputs.get(output as usize).is_some_and(|output| output.ty == port.ty);
                let allowed = same_type && signature.aliases.contains(&(number, output));
                ensure!(allowed, "input `{}` cannot be donated: the model aliases no output to it", port.name);
            }
        }
    }
    signature.outputs.iter().zip(outputs).try_for_each(|(port, output)| match output {
        Output::Host(bytes) => check_host("output", port, bytes),
        Output::Device(memory) => check_size("output", port, memory.bytes()),
    })
}

fn check_size(kind: &str, Port { name, ty, .. }: &Port, bytes: u64) -> Result<()> {
    ensure!(bytes == ty.bytes(), "{kind} `{name}` is a {ty}, but has {bytes} bytes");
    Ok(())
}

fn check_host(kind: &str, port: &Port, bytes: &[u8]) -> Result<()> {
    check_size(kind, port, bytes.len() as u64)?;
    let element = port.ty.dtype.bytes() as usize;
    let aligned = bytes.is_empty() || bytes.as_ptr().addr() & (element - 1) == 0;
    ensure!(aligned, "{kind} `{}` is not aligned to {element} bytes", port.name);
    Ok(())
}
