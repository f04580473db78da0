//! Holds a variant's pools on the device, and turns each call into submissions.

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_ir::dvm::Variant;
use davit_ir::hal::{self, BINDING_ALIGNMENT, Command, Function, LONG_LOOPS, Pool, Slot};
use davit_ir::{Diagnostic, Result};

use super::Gpu;
use super::batch::{Op, Stream};
use super::device::Device;
use super::limits::{Limits, check_slot, count_bindings};
use super::memory::{Ferry, Memory, Placer, Span};
use super::pipelines::Pipelines;
use super::spirv::Spirv;
use crate::driver::{grow, larger};
use crate::{Arguments, Bytes, Driver, Input, Job, Module, Needs, Output, Resident, vm};

/// Constants up to this size share one memory, since a device allows only some thousands.
const SMALL_BYTES: usize = 64 << 10;

/// How many bytes of released constants may wait for their kernels before those are submitted.
const RELEASED_BYTES: u64 = 256 << 20;

pub struct VulkanDriver {
    ferry: Arc<Ferry>,
    stream: Stream,
    pipelines: Pipelines,
    has_long_loops: bool,
    constants: Vec<Constant>,
    small_constants: Memory,
    state: Memory,
    /// Large enough for every call so far, and for every entry point of fixed shape.
    arena: Memory,
    /// The arguments that are on the host have the same places in both. The first place is for a branch's choice, and
    /// the second for the sizes.
    staging: Memory,
    ports: Memory,
}

enum Constant {
    /// At this offset among the small ones.
    Small(u64),
    /// Only the initializer reads it, so it goes to the device when its turn comes.
    Waiting(Bytes),
    Uploaded(Memory),
    Released,
}

fn uploaded(ferry: &Ferry, bytes: &[u8]) -> Result<Memory> {
    let memory = Memory::on_device(&ferry.device, bytes.len() as u64)?;
    ferry.upload(bytes, &memory, 0)?;
    Ok(memory)
}

impl Constant {
    fn upload(&mut self, ferry: &Ferry) -> Result<()> {
        if let Constant::Waiting(bytes) = self {
            let memory = uploaded(ferry, bytes)?;
            bytes.release();
            *self = Constant::Uploaded(memory);
        }
        Ok(())
    }
}

/// The variant's code as SPIR-V, if the host program suits it and the GPU.
fn checked_code(gpu: &Gpu, variant: &Variant<Bytes>, bindings: &[u32]) -> Result<Vec<u32>> {
    Limits::of(gpu).check(&variant.program, bindings)?;
    #[cfg(feature = "webgpu")]
    if variant.format == "wgsl" {
        super::webgpu::LIMITS.check(&variant.program, bindings)?;
        return super::webgpu::to_spirv(&variant.executable);
    }
    Ok(variant.executable.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

impl VulkanDriver {
    pub fn load(gpu: &Gpu, module: &Module, variant: &Variant<Bytes>) -> Result<VulkanDriver> {
        let (program, bindings) = (&variant.program, count_bindings(&variant.program)?);
        let code = checked_code(gpu, variant, &bindings)?;
        let spirv = Spirv::parse(&code, program.kernels.len())?;
        let device = Device::open(gpu, &variant.requires)?;
        let subgroups = variant.requires.iter().any(|name| name == "subgroupShuffle");
        let pipelines = Pipelines::new(&device, &spirv, program.kernels.iter().zip(bindings), subgroups)?;
        let ferry = Arc::new(Ferry::new(device.clone())?);

        let commands = program.entries.iter().flat_map(|entry| &entry.commands);
        let lasting: BTreeSet<Pool> = commands.flat_map(Command::slots).map(|slot| slot.pool).collect();
        let (mut constants, mut placer, mut small) = (Vec::new(), Placer::default(), Vec::new());
        for (number, bytes) in (0..).zip(&module.constants) {
            let mut constant = Constant::Waiting(bytes.clone());
            if bytes.len() <= SMALL_BYTES {
                small.resize(placer.place(bytes.len() as u64) as usize, 0);
                constant = Constant::Small(small.len() as u64);
                small.extend_from_slice(bytes);
            } else if lasting.contains(&Pool::Constant(number)) {
                constant.upload(&ferry)?;
            }
            constants.push(constant);
        }
        small.resize(placer.end as usize, 0);
        Ok(VulkanDriver {
            stream: Stream::new(device.clone()),
            pipelines,
            has_long_loops: gpu.features.contains(&"longLoops"),
            constants,
            small_constants: uploaded(&ferry, &small)?,
            state: Memory::zeroed(&device, program.state_bytes)?,
            arena: Memory::on_device(&device, Needs::of(program).arena_bytes)?,
            staging: Memory::on_host(&device, BINDING_ALIGNMENT)?,
            ports: Memory::on_device(&device, 0)?,
            ferry,
        })
    }

    /// Queues the copies of one argument between `staging` and `ports`.
    fn transfer(&mut self, offset: u64, bytes: usize, up: bool) {
        let pairs = self.staging.spans(offset, bytes as u64).zip(self.ports.spans(offset, bytes as u64));
        let copy =
            |(host, device)| if up { Op::Copy { from: host, to: device } } else { Op::Copy { from: device, to: host } };
        self.stream.pending.extend(pairs.map(copy));
    }
}

/// Where an argument lies during a call.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// At this offset among the ports.
    Staged(u64),
    Resident(&'a Memory),
}

impl<'a> Place<'a> {
    fn of(argument: Input<'a>, outputs: &'a [Output], placer: &mut Placer) -> Place<'a> {
        match argument.on_device(outputs) {
            Some(Tensor { memory, .. }) => Place::Resident(memory),
            None => Place::Staged(placer.place(argument.on_host(outputs).map_or(0, |bytes| bytes.len() as u64))),
        }
    }
}

/// Where a call's inputs and outputs lie, and how much room those on the host take.
fn places<'a>(function: &Function, inputs: &[Input<'a>], outputs: &'a [Output]) -> ([Arguments<Place<'a>>; 2], u64) {
    let mut placer = Placer::default();
    placer.place(4);
    if let Some(Command::Write { to, .. }) = function.commands.first() {
        placer.place(to.bytes);
    }
    let mut place = |argument| Place::of(argument, outputs, &mut placer);
    let results: Arguments<Place> = (0..outputs.len() as u32).map(Input::Donated).map(&mut place).collect();
    let sources = inputs.iter().map(|input| match *input {
        Input::Donated(output) => results[output as usize],
        _ => place(*input),
    });
    ([sources.collect(), results], placer.end)
}

impl VulkanDriver {
    fn check_limits(&self, function: &Function, loop_turns: u64) -> Result<()> {
        if loop_turns >= LONG_LOOPS && !self.has_long_loops {
            let message = format!(
                "a thread's loops would take about {loop_turns} turns, and this GPU cuts them short after {LONG_LOOPS}"
            );
            return Err(Diagnostic::limit(message).help("use `--target cpu`"));
        }
        function.commands.iter().flat_map(Command::slots).try_for_each(check_slot)
    }
}

impl Driver for VulkanDriver {
    fn reserve(&mut self, Job { function, loop_turns, inputs, outputs, .. }: &Job) -> Result<()> {
        self.check_limits(function, *loop_turns)?;
        let (device, (_, staged)) = (&self.ferry.device, places(function, inputs, outputs));
        let has = [self.staging.bytes, self.ports.bytes, self.arena.bytes];
        grow(&mut self.staging, has[0], staged, |bytes| Memory::on_host(device, bytes))?;
        grow(&mut self.ports, has[1], staged, |bytes| Memory::on_device(device, bytes))?;
        grow(&mut self.arena, has[2], function.arena_bytes, |bytes| Memory::on_device(device, bytes))
    }

    fn run(&mut self, Job { kernels, function, inputs, outputs, course, .. }: Job) -> Result<()> {
        let (device, ([sources, results], _)) = (self.ferry.device.clone(), places(function, inputs, outputs));
        let result = |number: usize| Input::Donated(number as u32);
        let larger =
            (function.arena_bytes > self.arena.bytes).then(|| Memory::on_device(&device, function.arena_bytes));
        let larger = larger.transpose()?;

        self.stream.pending.clear();
        for (input, place) in inputs.iter().zip(&sources) {
            if let (Some(bytes), &Place::Staged(offset)) = (input.on_host(outputs), place) {
                self.staging.write(offset, bytes);
                self.transfer(offset, bytes.len(), true);
            }
        }
        self.stream.pending.push(Op::Barrier);
        let timed = course.profile.is_some();
        let mut call = Call { driver: self, larger, inputs: &sources, outputs: &results, timed, released: Vec::new() };
        call.queued()?;
        vm::execute(kernels, function, &mut call, course)?;
        let staged = |place: &Place| if let Place::Staged(offset) = place { *offset } else { 0 };
        let offsets: Arguments<u64> = results.iter().map(staged).collect();
        for (number, &offset) in offsets.iter().enumerate() {
            if let Some(bytes) = result(number).on_host(outputs) {
                call.driver.transfer(offset, bytes.len(), false);
            }
        }
        call.driver.stream.pending.push(Op::Barrier);
        call.driver.stream.flush()?;
        drop(call);
        drop((sources, results));
        let wanted = outputs.iter_mut().zip(offsets).filter_map(|(output, offset)| Some((offset, output.on_host()?)));
        wanted.for_each(|(offset, into)| self.staging.read(offset, into));
        Ok(())
    }

    fn allocate(&mut self, bytes: u64) -> Result<Option<Box<dyn Resident>>> {
        Ok(Some(Box::new(Tensor { memory: Memory::zeroed(&self.ferry.device, bytes)?, ferry: self.ferry.clone() })))
    }
}

struct Tensor {
    memory: Memory,
    ferry: Arc<Ferry>,
}

impl Resident for Tensor {
    fn bytes(&self) -> u64 {
        self.memory.bytes
    }

    fn write(&mut self, from: &[u8]) -> Result<()> {
        self.ferry.upload(from, &self.memory, 0)
    }

    fn read(&self, into: &mut [u8]) -> Result<()> {
        self.ferry.download(&self.memory, 0, into)
    }
}

/// The driver during one call. The function is verified, so every slot lies within its pool.
struct Call<'a> {
    driver: &'a mut VulkanDriver,
    /// In place of the driver's arena.
    larger: Option<Memory>,
    inputs: &'a [Place<'a>],
    outputs: &'a [Place<'a>],
    /// Whether each command must end before the next is queued, for its time to be its own.
    timed: bool,
    /// Constants to free when the kernels that read them have ended.
    released: Vec<Memory>,
}

impl Call<'_> {
    fn span(&mut self, slot: Slot) -> Result<Span> {
        let VulkanDriver { ferry, constants, small_constants, state, arena, ports, .. } = &mut *self.driver;
        let argument = |place| match place {
            Place::Staged(offset) => (&*ports, offset),
            Place::Resident(memory) => (memory, 0),
        };
        let (memory, start) = match slot.pool {
            Pool::Arena => (self.larger.as_ref().unwrap_or(arena), 0),
            Pool::State => (&*state, 0),
            Pool::Input(n) => argument(self.inputs[n as usize]),
            Pool::Output(n) => argument(self.outputs[n as usize]),
            Pool::Constant(n) => {
                constants[n as usize].upload(ferry)?;
                match &constants[n as usize] {
                    Constant::Small(offset) => (&*small_constants, *offset),
                    Constant::Uploaded(memory) => (memory, 0),
                    Constant::Waiting(_) | Constant::Released => unreachable!("no released constant is read"),
                }
            }
        };
        // An empty slot may lie at the very end of its pool, where nothing can be bound.
        Ok(memory.span(if slot.bytes == 0 { start } else { start + slot.offset }, slot.bytes))
    }

    fn queued(&mut self) -> Result<()> {
        let full = self.driver.stream.is_full();
        if self.timed || full || self.released.iter().map(|memory| memory.bytes).sum::<u64>() > RELEASED_BYTES {
            self.driver.stream.flush()?;
            self.released.clear();
        }
        Ok(())
    }
}

impl vm::Device for Call<'_> {
    fn dispatch(&mut self, kernel: u32, tiles: u64, bindings: &[Slot]) -> Result<()> {
        for &slot in bindings {
            let span = self.span(slot)?;
            self.driver.stream.pending.push(Op::Bind(span));
        }
        self.driver
            .stream
            .pending
            .extend([Op::Dispatch(self.driver.pipelines.all[kernel as usize], tiles), Op::Barrier]);
        self.queued()
    }

    /// The values are no part of the recording, which serves any call that has the same slots and tiles.
    fn write(&mut self, to: Slot, values: &[u64]) -> Result<()> {
        let (to, VulkanDriver { stream, staging, .. }) = (self.span(to)?, &mut *self.driver);
        (BINDING_ALIGNMENT..).step_by(4).zip(vm::words(values)).for_each(|(offset, word)| staging.write(offset, &word));
        let from = staging.spans(BINDING_ALIGNMENT, to.bytes);
        stream.pending.extend(from.flat_map(|from| [Op::Copy { from, to }, Op::Barrier]));
        self.queued()
    }

    fn copy(&mut self, from: Slot, to: Slot) -> Result<()> {
        let (from, to) = (self.span(from)?, self.span(to)?);
        if from != to && to.bytes > 0 {
            self.driver.stream.pending.extend([Op::Copy { from, to }, Op::Barrier]);
        }
        self.queued()
    }

    fn read(&mut self, slot: Slot, into: &mut [u8]) -> Result<()> {
        if slot.bytes > BINDING_ALIGNMENT {
            self.driver.stream.flush()?;
            return self.driver.ferry.download(&self.driver.arena, slot.offset, into);
        }
        let (from, VulkanDriver { stream, staging, .. }) = (self.span(slot)?, &mut *self.driver);
        stream.pending.extend([Op::Copy { from, to: staging.span(0, slot.bytes) }, Op::Barrier]);
        stream.flush()?;
        staging.read(0, into);
        Ok(())
    }

    fn restore(&mut self, to: Slot, bytes: &[u8]) -> Result<()> {
        self.driver.ferry.upload(bytes, &self.driver.arena, to.offset)
    }

    /// It leaves nothing pending, so the sizes can be staged again.
    fn resize(&mut self, hal::Call { function, loop_turns, .. }: &hal::Call) -> Result<()> {
        self.driver.check_limits(function, *loop_turns)?;
        let VulkanDriver { ferry, stream, arena, .. } = self.driver;
        let new = larger(arena.bytes, function.arena_bytes, |bytes| Memory::on_device(&ferry.device, bytes))?;
        if let Some(new) = &new {
            let pages = arena.spans(0, arena.bytes).zip(new.spans(0, arena.bytes));
            stream.pending.extend(pages.flat_map(|(from, to)| [Op::Copy { from, to }, Op::Barrier]));
        }
        stream.flush()?;
        new.into_iter().for_each(|new| *arena = new);
        Ok(())
    }

    fn release(&mut self, constant: u32) {
        let constant = std::mem::replace(&mut self.driver.constants[constant as usize], Constant::Released);
        if let Constant::Uploaded(memory) = constant {
            self.released.push(memory);
        }
    }
}
