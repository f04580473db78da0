//! The HIP driver: runs code objects on an AMD GPU.
//!
//! Constants go to the device once, at load. A call uploads its inputs, queues its kernels and downloads its results.
//! Between those, only a branch's choice comes back to the host. Resident tensors are used where they lie.

mod api;

use api::{Address, Code, Memory};
pub use api::{Gpu, Hip};
use davit_ir::dvm::Variant;
use davit_ir::hal::{self, Command, Pool, Slot};
use davit_ir::text::list;
use davit_ir::{Diagnostic, Port, Result, Signature};

use crate::driver::{grow, larger};
use crate::vm::{self, Device};
use crate::{Arguments, Bytes, Driver, Input, Instance, Job, Module, Needs, Output, Resident};

/// Loads the module's code for the first GPU that it has code for. Gives nothing if it has no code objects at all.
pub(crate) fn load(module: &Module) -> Option<Result<Instance>> {
    let variants: Vec<&Variant<Bytes>> = module.variants.iter().filter(|variant| variant.format == "hsaco").collect();
    (!variants.is_empty()).then(|| {
        let hip = Hip::get()?;
        let gpus = hip.gpus()?;
        let code_for = |gpu: &Gpu| variants.iter().find(|variant| variant.requires.contains(&gpu.chip));
        match gpus.iter().find_map(|gpu| Some((gpu, code_for(gpu)?))) {
            Some((gpu, variant)) => Instance::new(module, variant, || HipDriver::load(hip, gpu, module, variant)),
            None => Err(mismatch(hip, &gpus, &variants)),
        }
    })
}

fn mismatch(hip: &Hip, gpus: &[Gpu], variants: &[&Variant<Bytes>]) -> Diagnostic {
    let Some(first) = gpus.first() else {
        return Diagnostic::invalid(format!("HIP ({}) finds no GPU", hip.path.display())).help(
            "check that amdgpu is loaded, that you may open /dev/kfd, and that HIP_VISIBLE_DEVICES hides nothing",
        );
    };
    let (targets, chips) =
        (list(variants.iter().map(|variant| &variant.target)), list(gpus.iter().map(|gpu| &gpu.chip)));
    Diagnostic::invalid(format!("the code is for {targets}, but this machine has {chips}")).help(format!(
        "compile the model with `--target rocm-{}` if `davit targets` lists that, or else with `--target vulkan`",
        first.chip
    ))
}

struct HipDriver {
    hip: &'static Hip,
    ordinal: i32,
    code: Code,
    /// For each kernel: its name, and the threads of each workgroup.
    kernels: Vec<(String, u32)>,
    /// A released constant is `None`.
    constants: Vec<Option<Memory>>,
    state: Memory,
    /// These are large enough for every call so far, and for every entry point of fixed shape.
    arena: Memory,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
    /// The running dispatch's.
    bindings: Vec<Address>,
    /// The sizes on their way to the device.
    words: Vec<[u8; 4]>,
}

impl HipDriver {
    fn load(hip: &'static Hip, gpu: &Gpu, module: &Module, variant: &Variant<Bytes>) -> Result<HipDriver> {
        let hal::Program { kernels, state_bytes, .. } = &variant.program;
        hip.choose(gpu.ordinal)?;
        let launch = |kernel: &hal::Kernel| {
            let Some(threads) = kernel.threads.and_then(|threads| u32::try_from(threads).ok()) else {
                return Err(Diagnostic::invalid("the host program is malformed: a kernel has no valid launch size"));
            };
            Ok((kernel.name.clone(), threads))
        };
        let constant = |bytes: &Bytes| {
            let memory = Memory::new(hip, bytes.len() as u64)?;
            hip.upload(bytes, memory.start)?;
            bytes.release();
            Ok(Some(memory))
        };
        let ports = |of: fn(&Signature) -> &Vec<Port>| {
            let largest = |n: usize| {
                module
                    .signatures
                    .iter()
                    .filter_map(|all| Some(of(all).get(n)?.fixed().map_or(0, |ty| ty.bytes())))
                    .max()
            };
            (0..).map_while(largest).map(|bytes| Memory::new(hip, bytes)).collect::<Result<Vec<_>>>()
        };
        Ok(HipDriver {
            hip,
            ordinal: gpu.ordinal,
            code: Code::load(hip, &variant.executable, kernels.len())?,
            kernels: kernels.iter().map(launch).collect::<Result<_>>()?,
            constants: module.constants.iter().map(constant).collect::<Result<_>>()?,
            state: Memory::zeroed(hip, *state_bytes)?,
            arena: Memory::new(hip, Needs::of(&variant.program).arena_bytes)?,
            inputs: ports(|signature| &signature.inputs)?,
            outputs: ports(|signature| &signature.outputs)?,
            bindings: Vec::new(),
            words: Vec::new(),
        })
    }
}

impl HipDriver {
    fn check_launches(&self, kernels: &[hal::Kernel], function: &hal::Function) -> Result<()> {
        for command in &function.commands {
            if let Command::Dispatch { kernel, tiles, .. } = *command {
                let ((name, threads), tiles) =
                    (&self.kernels[kernel as usize], tiles.or(kernels[kernel as usize].tiles));
                let threads = tiles.unwrap_or(0).saturating_mul(u64::from(*threads));
                if threads >> 32 != 0 {
                    return Err(Diagnostic::limit(format!(
                        "the kernel {name} needs {threads} threads, and HIP's limit is 2^32"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Driver for HipDriver {
    fn reserve(&mut self, Job { kernels, function, inputs, outputs, .. }: &Job) -> Result<()> {
        self.check_launches(kernels, function)?;
        let hip = self.hip;
        hip.choose(self.ordinal)?;
        let sources = inputs.iter().map(|input| if let Input::Host(bytes) = input { bytes.len() } else { 0 });
        let results = outputs.iter().map(|output| if let Output::Host(bytes) = output { bytes.len() } else { 0 });
        let ports = self.inputs.iter_mut().zip(sources).chain(self.outputs.iter_mut().zip(results));
        let mut all =
            ports.map(|(memory, bytes)| (memory, bytes as u64)).chain([(&mut self.arena, function.arena_bytes)]);
        all.try_for_each(|(memory, needed)| grow(memory, memory.bytes, needed, |bytes| Memory::new(hip, bytes)))
    }

    fn run(&mut self, Job { kernels, function, inputs, outputs, course, .. }: Job) -> Result<()> {
        let hip = self.hip;
        hip.choose(self.ordinal)?;
        let larger = (function.arena_bytes > self.arena.bytes).then(|| Memory::new(hip, function.arena_bytes));
        let larger = larger.transpose()?;
        let place =
            |resident: Option<&Tensor>, staging: &Memory| resident.map_or(staging, |tensor| &tensor.memory).start;
        let results: Arguments<Address> =
            outputs.iter().zip(&self.outputs).map(|(output, staging)| place(output.on_device(), staging)).collect();
        let mut sources = Arguments::new();
        for (input, staging) in inputs.iter().zip(&self.inputs) {
            let address = match *input {
                Input::Donated(output) => results[output as usize],
                _ => place(input.on_device(outputs), staging),
            };
            input.on_host(outputs).map_or(Ok(()), |bytes| hip.upload(bytes, address))?;
            sources.push(address);
        }
        let arena = larger.as_ref().unwrap_or(&self.arena).start;
        let mut call = Call {
            driver: self,
            kernels,
            arena,
            inputs: &sources,
            outputs: &results,
            timed: course.profile.is_some(),
            released: Vec::new(),
        };
        // Whatever was queued must end before its memory can go, even if a later step failed.
        vm::execute(kernels, function, &mut call, course).and(hip.wait())?;
        call.released.into_iter().chain(larger).try_for_each(Memory::free)?;
        let mut wanted = outputs.iter_mut().zip(results).filter_map(|(output, from)| Some((from, output.on_host()?)));
        wanted.try_for_each(|(from, to)| hip.download(from, to))
    }

    fn allocate(&mut self, bytes: u64) -> Result<Option<Box<dyn Resident>>> {
        self.hip.choose(self.ordinal)?;
        Ok(Some(Box::new(Tensor { hip: self.hip, ordinal: self.ordinal, memory: Memory::zeroed(self.hip, bytes)? })))
    }
}

struct Tensor {
    hip: &'static Hip,
    ordinal: i32,
    memory: Memory,
}

impl Resident for Tensor {
    fn bytes(&self) -> u64 {
        self.memory.bytes
    }

    fn write(&mut self, from: &[u8]) -> Result<()> {
        self.hip.choose(self.ordinal)?;
        self.hip.upload(from, self.memory.start)
    }

    fn read(&self, into: &mut [u8]) -> Result<()> {
        self.hip.choose(self.ordinal)?;
        self.hip.download(self.memory.start, into)
    }
}

/// The driver during one call. The function is verified, so every slot lies within its pool.
struct Call<'a> {
    driver: &'a mut HipDriver,
    kernels: &'a [hal::Kernel],
    arena: Address,
    inputs: &'a [Address],
    outputs: &'a [Address],
    /// Whether each command must end before the next is queued, for its time to be its own.
    timed: bool,
    /// Constants and arenas to free when the kernels that read them have ended.
    released: Vec<Memory>,
}

impl Call<'_> {
    fn address(&self, slot: Slot) -> Address {
        let driver = &*self.driver;
        let Address(pool) = match slot.pool {
            Pool::Arena => self.arena,
            Pool::State => driver.state.start,
            Pool::Input(n) => self.inputs[n as usize],
            Pool::Output(n) => self.outputs[n as usize],
            Pool::Constant(n) => driver.constants[n as usize].as_ref().expect("no released constant is read").start,
        };
        Address(pool + slot.offset)
    }

    fn queued(&self) -> Result<()> {
        if self.timed { self.driver.hip.wait() } else { Ok(()) }
    }
}

impl Device for Call<'_> {
    fn dispatch(&mut self, kernel: u32, tiles: u64, bindings: &[Slot]) -> Result<()> {
        self.driver.bindings.clear();
        for &slot in bindings {
            let address = self.address(slot);
            self.driver.bindings.push(address);
        }
        let HipDriver { code, kernels, bindings, .. } = self.driver;
        let (name, threads) = &kernels[kernel as usize];
        code.launch(kernel as usize, [tiles as u32, *threads], bindings)
            .map_err(|error| error.within(format!("kernel {name}")))?;
        self.queued()
    }

    fn write(&mut self, to: Slot, values: &[u64]) -> Result<()> {
        self.driver.words.clear();
        self.driver.words.extend(vm::words(values));
        self.driver.hip.upload(self.driver.words.as_flattened(), self.address(to))
    }

    fn copy(&mut self, from: Slot, to: Slot) -> Result<()> {
        if self.address(from) != self.address(to) {
            self.driver.hip.copy(self.address(from), self.address(to), to.bytes)?;
        }
        self.queued()
    }

    fn read(&mut self, slot: Slot, into: &mut [u8]) -> Result<()> {
        self.driver.hip.download(self.address(slot), into)
    }

    fn restore(&mut self, to: Slot, bytes: &[u8]) -> Result<()> {
        self.driver.hip.upload(bytes, self.address(to))
    }

    fn resize(&mut self, hal::Call { function, .. }: &hal::Call) -> Result<()> {
        self.driver.check_launches(self.kernels, function)?;
        let HipDriver { hip, arena, .. } = self.driver;
        if let Some(new) = larger(arena.bytes, function.arena_bytes, |bytes| Memory::new(hip, bytes))? {
            hip.copy(arena.start, new.start, arena.bytes)?;
            self.arena = new.start;
            self.released.push(std::mem::replace(arena, new));
        }
        Ok(())
    }

    fn release(&mut self, constant: u32) {
        self.released.extend(self.driver.constants[constant as usize].take());
    }
}
