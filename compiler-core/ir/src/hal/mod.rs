//! The hal level: a host program for a tiny VM, with all of its memory planned.
//!
//! This level is stored in a `.dvm`'s manifest, so its serialized form is part of the file format.
//!
//! An entry point is a [`Template`], whose numbers may depend on the shapes of its inputs. Those of one call make it a
//! plain [`Function`], which is all that a driver sees. Where sizes depend on data, a [`Command::Bind`] makes it again.
//!
//! On a CPU, kernel `n` is the function
//! `davit_kernel_n(bindings: *const *mut u8, first: usize, end: usize, scratch: *mut u8)`, which computes the tiles
//! `first..end`. Tiles may run in any order and at once, each thread with scratch of its own. Pools and scratch are
//! aligned to [`ALIGNMENT`]; inputs, outputs and constants need only their element's alignment.
//!
//! On a GPU it has the same name and a pointer argument for each binding. Each tile is a workgroup.
//!
//! For shaders, each pool is a row of buffers of [`PAGE_BYTES`]. Every slot lies within one, at a multiple of
//! [`BINDING_ALIGNMENT`], and no other slot in use begins before the next multiple after its end.

mod draws;
mod formulas;
mod print;
mod ranges;
mod template;
mod verify;

pub use draws::Draws;
pub use formulas::Formulas;
pub use ranges::Ranges;
use serde::{Deserialize, Serialize};
pub use template::{Call, Check, Formula, Late, Quantity, Template, assign, blame_shapes, check_shapes, misfit};

use crate::Location;

/// A cache line, and the widest vector.
pub const ALIGNMENT: u64 = 64;

/// The largest binding that every Vulkan and WebGPU device takes, and the strictest alignment that any asks for.
pub const PAGE_BYTES: u64 = 128 << 20;
pub const BINDING_ALIGNMENT: u64 = 256;

/// A workgroup of at least this many threads has whole subgroups on every device.
pub const LARGEST_SUBGROUP: u64 = 128;

/// After this many turns of a thread's loops, lavapipe cuts them all short, and reports nothing.
pub const LONG_LOOPS: u64 = 65_535;

/// The name of a kernel's shader.
pub fn entry_point(kernel: usize) -> String {
    format!("kernel_{kernel}_main")
}

/// A shader's counts of workgroups along x and y, neither of which may exceed 65,535. The few spare ones do nothing.
pub fn folded_grid(tiles: u64) -> [u64; 2] {
    let rows = tiles.div_ceil(65_535).max(1);
    [tiles.div_ceil(rows), rows]
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub kernels: Vec<Kernel>,
    /// The size of [`Pool::State`].
    pub state_bytes: u64,
    /// Runs once, at load. It has no inputs or outputs, and is the only function that writes the state.
    pub initializer: Function,
    /// One for each of the module's signatures, in their order.
    pub entries: Vec<Template>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// For people: the kinds of its stages and its size.
    pub name: String,
    /// Work too small to share between threads has one tile. If the count is open, each dispatch has its own.
    pub tiles: Option<u64>,
    /// For each thread or, on a GPU, each workgroup. If that is open, this is 0 and the function has it.
    pub scratch_bytes: u64,
    /// On a GPU, the threads of the workgroup that runs each tile.
    pub threads: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// The size of [`Pool::Arena`].
    pub arena_bytes: u64,
    /// The most scratch that one of its kernels needs, of those whose need is open.
    #[serde(default)]
    pub scratch_bytes: u64,
    /// Run from the first on. The function returns on stepping or jumping past the last.
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command<N = u64> {
    /// Runs every tile of a kernel, of which there may be none. `tiles` is their count, if the kernel lacks one.
    /// `origins` are the source ops that it computes.
    Dispatch { kernel: u32, bindings: Vec<Slot<N>>, origins: Vec<Location>, tiles: Option<N> },
    /// The slots are disjoint, or else, as an input and its alias, the same memory: then nothing is done.
    Copy { from: Slot<N>, to: Slot<N> },
    /// Reads a signed little-endian integer of 1 or 4 bytes, and goes on at that one of `targets`, or at the last if
    /// it is out of range. With `turns` it is a loop's test, known to be 1 so many times and then 0, and a VM need not
    /// read it.
    Branch { on: Slot<N>, targets: Vec<u32>, turns: Option<u64> },
    /// Goes on at that command.
    Jump(u32),
    /// No later command of any function reads this constant, so its memory may be given back.
    Release(u32),
    /// Fills a slot of the arena with 32-bit integers: the sizes that kernels read. Only a first command does.
    Write { to: Slot<N>, values: Vec<N> },
    /// In a template, what a branch needs of the shapes. In a call it becomes a jump to the next command, or a failure.
    Require(Check),
    /// Ends the call with this error.
    Fail(String),
    /// Reads a 32-bit integer for each of some [`Formula::Bound`]s, or without `from` takes them from the next of the
    /// [`Draws`]. The template is then instantiated again, and the call goes on in the new function:
    ///
    /// - The arena grows if it must, and keeps its contents.
    /// - All of `moves` happen at once, each from its first slot in the old function to its second in the new, with as
    ///   many bytes as both have. They cover all in the arena that is still needed and whose place could change.
    /// - The first command runs again, if it writes sizes.
    Bind { symbols: Vec<u32>, from: Option<Slot<N>>, moves: Vec<[Slot<N>; 2]> },
}

impl<N> Command<N> {
    /// All but those that a `Bind` moves.
    pub fn slots(&self) -> impl Iterator<Item = &Slot<N>> {
        let (many, few) = match self {
            Command::Dispatch { bindings, .. } => (&bindings[..], [None, None]),
            Command::Copy { from, to } => (&[][..], [Some(from), Some(to)]),
            Command::Branch { on: slot, .. } | Command::Write { to: slot, .. } => (&[][..], [Some(slot), None]),
            Command::Bind { from, .. } => (&[][..], [from.as_ref(), None]),
            Command::Jump(_) | Command::Release(_) | Command::Require(_) | Command::Fail(_) => (&[][..], [None, None]),
        };
        many.iter().chain(few.into_iter().flatten())
    }
}

impl Command {
    /// For a `Bind`, and what it has become in the new function: from where to where bytes must go, and how many.
    pub fn moves<'a>(&'a self, new: &'a Command) -> impl Iterator<Item = [Slot; 2]> {
        let of = |command: &'a Command| if let Command::Bind { moves, .. } = command { &moves[..] } else { &[] };
        let pairs = of(self)
            .iter()
            .zip(of(new))
            .map(|(&[from, _], &[_, to])| [from, to].map(|slot| Slot { bytes: from.bytes.min(to.bytes), ..slot }));
        pairs.filter(|[from, to]| from != to && to.bytes > 0)
    }
}

/// A range of bytes in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot<N = u64> {
    pub pool: Pool,
    pub offset: N,
    pub bytes: N,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    /// The caller's memory. Never written.
    Input(u32),
    /// The caller's memory.
    Output(u32),
    /// One of the module's constants. Never written.
    Constant(u32),
    /// What the initializer computes, such as packed weights. It starts as zeros.
    State,
    /// The values within one call. It starts with any contents.
    Arena,
}
