//! The boundary behind which each kind of device lies.

use std::any::Any;

use davit_ir::{Result, hal};

use crate::vm::Course;

/// Holds one variant's executable and pools on a device, and runs one call at a time.
pub trait Driver: Send {
    /// Grows the memory that is kept between calls, until it is enough for this call of an entry point. After a failure
    /// there may be less than before, and later calls still work.
    fn reserve(&mut self, job: &Job) -> Result<()>;

    /// Does a job, through [`vm::execute`](crate::vm::execute).
    fn run(&mut self, job: Job) -> Result<()>;

    /// Zeros that stay on the device between calls. A driver that gives none meets only arguments on the host.
    fn allocate(&mut self, _bytes: u64) -> Result<Option<Box<dyn Resident>>> {
        Ok(None)
    }

    /// Asked for once, after the initializer. Without helpers, calls from several threads take turns.
    fn helpers(&self) -> Option<Helpers> {
        None
    }
}

/// One call of one of a variant's functions. An [`Instance`](crate::Instance) has verified the function, and seen that
/// the arguments fit its signature.
pub struct Job<'a, 'memory> {
    pub kernels: &'a [hal::Kernel],
    pub function: &'a hal::Function,
    /// As in [`hal::Template::loop_turns`].
    pub loop_turns: u64,
    pub inputs: &'a [Input<'a>],
    pub outputs: &'a mut [Output<'memory>],
    pub course: Course<'a>,
}

/// The most that a program's calls need whatever their shapes, for a driver to set aside at once.
#[derive(Clone)]
pub struct Needs {
    /// Of one dispatch.
    tiles: u64,
    pub bindings: usize,
    /// For each thread.
    pub scratch_bytes: u64,
    /// Of the entry points. What the initializer needs beyond that is not kept.
    pub arena_bytes: u64,
}

impl Needs {
    pub fn of(hal::Program { kernels, initializer, entries, .. }: &hal::Program) -> Needs {
        let slots = entries.iter().flat_map(|entry| &entry.commands).map(|command| command.slots().count());
        Needs {
            tiles: kernels.iter().map(|kernel| kernel.tiles.unwrap_or(u64::MAX)).fold(1, u64::max),
            bindings: slots
                .chain(initializer.commands.iter().map(|command| command.slots().count()))
                .max()
                .unwrap_or(0),
            scratch_bytes: kernels.iter().map(|kernel| kernel.scratch_bytes).fold(initializer.scratch_bytes, u64::max),
            arena_bytes: entries.iter().filter_map(|entry| entry.arena_bytes.fixed()).max().unwrap_or(0),
        }
    }

    /// As many of the `offered` threads as some kernel may have tiles for.
    pub fn threads(&self, offered: usize) -> usize {
        (offered as u64).clamp(1, self.tiles) as usize
    }
}

/// Replaces memory that `has` fewer bytes than are `needed`. The old is freed first.
///
/// What has grown before gets a little to spare if there is room, so that sizes that creep up seldom allocate.
pub(crate) fn grow<M>(memory: &mut M, has: u64, needed: u64, allocate: impl Fn(u64) -> Result<M>) -> Result<()> {
    if needed > has {
        *memory = allocate(0)?;
        let ample = needed.max(has + has / 16);
        *memory = allocate(ample).or_else(|error| if ample > needed { allocate(needed) } else { Err(error) })?;
    }
    Ok(())
}

/// As [`grow`] during a call: gives the larger memory, if there must be one, for the caller to fill from the old.
pub(crate) fn larger<M>(has: u64, needed: u64, allocate: impl Fn(u64) -> Result<M>) -> Result<Option<M>> {
    (needed > has).then(|| allocate(needed + needed / 16).or_else(|_| allocate(needed))).transpose()
}

/// Makes another driver over the same code, constants and state, for a call that finds the others busy.
pub type Helpers = Box<dyn Fn() -> Result<Box<dyn Driver>> + Send + Sync>;

/// A tensor's bytes on a device. One thread may read or write them while another makes a call on other tensors.
pub trait Resident: Any + Send + Sync {
    fn bytes(&self) -> u64;
    /// Each slice has the tensor's size.
    fn write(&mut self, from: &[u8]) -> Result<()>;
    fn read(&self, into: &mut [u8]) -> Result<()>;
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Host(&'a [u8]),
    /// What this driver allocated.
    Device(&'a dyn Resident),
    /// The contents of the output of this number, which the signature lets it alias. The two may be one memory.
    Donated(u32),
}

pub enum Output<'a> {
    Host(&'a mut [u8]),
    Device(&'a mut dyn Resident),
}

impl<'a> Input<'a> {
    /// Its bytes, if they are on the host.
    pub fn on_host(self, outputs: &'a [Output]) -> Option<&'a [u8]> {
        match self {
            Input::Host(bytes) => Some(bytes),
            Input::Donated(output) if let Output::Host(bytes) = &outputs[output as usize] => Some(bytes),
            _ => None,
        }
    }

    /// Its memory, if that is on the device.
    pub fn on_device<Memory: Resident>(self, outputs: &'a [Output]) -> Option<&'a Memory> {
        match self {
            Input::Host(_) => None,
            Input::Device(memory) => Some(own(memory)),
            Input::Donated(output) => outputs[output as usize].on_device(),
        }
    }
}

impl Output<'_> {
    pub fn on_host(&mut self) -> Option<&mut [u8]> {
        if let Output::Host(bytes) = self { Some(bytes) } else { None }
    }

    pub fn on_device<Memory: Resident>(&self) -> Option<&Memory> {
        if let Output::Device(memory) = self { Some(own(&**memory)) } else { None }
    }
}

fn own<Memory: Resident>(memory: &dyn Resident) -> &Memory {
    (memory as &dyn Any).downcast_ref().expect("a driver is given only memory that it allocated")
}
