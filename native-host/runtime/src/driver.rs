//! The boundary behind which each kind of device lies.

use std::any::Any;

use davit_ir::{Result, hal};

use crate::vm::Profile;

/// Holds one variant's executable and pools on a device, and runs one call at a time.
pub trait Driver: Send {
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
    pub function: &'a hal::Function,
    pub inputs: &'a [Input<'a>],
    pub outputs: &'a mut [Output<'memory>],
    pub profile: Option<&'a mut Profile>,
}

/// The most that any of a program's calls needs, for a driver to set aside once.
#[derive(Clone)]
pub struct Needs {
    /// For each kernel.
    pub tiles: Vec<usize>,
    pub bindings: usize,
    /// For each thread.
    pub scratch_bytes: u64,
    /// Of the entry points. Only the initializer can need more, and that is not kept.
    pub arena_bytes: u64,
}

impl Needs {
    pub fn of(hal::Program { kernels, initializer, entries, .. }: &hal::Program) -> Needs {
        let commands = entries.iter().chain([initializer]).flat_map(|function| &function.commands);
        let bindings = commands.map(|command| match command {
            hal::Command::Dispatch { bindings, .. } => bindings.len(),
            _ => 0,
        });
        Needs {
            tiles: kernels.iter().map(|kernel| kernel.tiles as usize).collect(),
            bindings: bindings.max().unwrap_or(0),
            scratch_bytes: kernels.iter().map(|kernel| kernel.scratch_bytes).max().unwrap_or(0),
            arena_bytes: entries.iter().map(|entry| entry.arena_bytes).max().unwrap_or(0),
        }
    }

    /// As many of the `offered` threads as some kernel has tiles for.
    pub fn threads(&self, offered: usize) -> usize {
        offered.clamp(1, self.tiles.iter().copied().fold(1, usize::max))
    }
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
