//! An object that runs a model with no runtime: the kernels, the constants, and the host program as functions.
//!
//! ```c
//! void initializer(void *state, void *workspace);
//! void entry(const void *state, void *workspace, const void *input..., void *output...);
//! ```
//!
//! An entry with open shapes takes a `size_t` after an input for each of its open extents, and a `size_t *` after an
//! output for each of its own. It returns 0 or a [`Refusal`]. With no workspace, it stops once it has given the extents.

mod host;
mod numbers;

use std::collections::BTreeSet;

use davit_ir::hal::{self, ALIGNMENT, Command, Ranges, Template};
use davit_ir::kernel::Kernel;
use davit_ir::machine::Cpu;
use davit_ir::size::MAX_OPEN;
use davit_ir::text::{join, option};
use davit_ir::{Diagnostic, Extent, Result, Signature};
use host::Host;
use inkwell::context::Context;
use inkwell::module::Linkage;
use inkwell::values::PointerValue;

use crate::module::CpuModule;
use crate::ops::{Built, Ops};
use crate::{Output, refused};

/// Code reaches its constants by 32-bit offsets, and must lie within that reach too.
const MOST_CONSTANT_BYTES: usize = 1900 << 20;

pub struct Standalone<'a> {
    pub kernels: &'a [Kernel],
    pub program: &'a hal::Program,
    pub signatures: &'a [Signature],
    pub constants: &'a [&'a [u8]],
}

/// Why an entry with open shapes did not run.
#[derive(Clone, Copy)]
pub enum Refusal {
    OutOfBounds = 1,
    /// The extents do not suit each other, or a branch that was taken.
    Misfit = 2,
}

/// Enough for any call within the bounds: the kernels' scratch, and then the arena.
#[derive(Clone, Copy)]
pub struct Workspace {
    scratch_bytes: u64,
    pub bytes: u64,
}

impl Standalone<'_> {
    pub fn workspace(&self) -> Result<Workspace> {
        let mut scratch = self.program.kernels.iter().map(|kernel| kernel.scratch_bytes).max().unwrap_or(0);
        let mut arena = self.program.initializer.arena_bytes;
        for (entry, signature) in self.program.entries.iter().zip(self.signatures) {
            let [own_scratch, own_arena] = most_bytes(entry, signature)?;
            (scratch, arena) = (scratch.max(own_scratch), arena.max(own_arena));
        }
        let scratch_bytes = scratch.next_multiple_of(ALIGNMENT);
        Ok(Workspace { scratch_bytes, bytes: scratch_bytes + arena })
    }

    /// The object defines `symbols`, for the initializer and then each entry point, and no others. It needs none.
    pub fn compile(&self, cpu: &Cpu, symbols: &[String]) -> Result<Vec<u8>> {
        let bytes: usize = self.constants.iter().map(|constant| constant.len()).sum();
        if bytes > MOST_CONSTANT_BYTES {
            let message = format!("the constants have {bytes} bytes, and an object's limit is {MOST_CONSTANT_BYTES}");
            return Err(Diagnostic::limit(message).help("compile a .dvm, and run it with the C library"));
        }
        let context = Context::create();
        let unit = CpuModule::new(&context, cpu)?;
        let kernels = self.kernels.iter().enumerate().map(|(number, kernel)| unit.add_kernel(number, kernel));
        let host = Host {
            model: self,
            arena_start: self.workspace()?.scratch_bytes,
            ops: Ops { context: &context, module: &unit.module, builder: context.create_builder() },
            index: context.ptr_sized_int_type(&unit.machine.get_target_data(), None),
            kernels: kernels.collect::<Result<_>>()?,
            constants: self.constants.iter().map(|bytes| constant(&unit, bytes)).collect(),
        };
        let entries =
            self.program.entries.iter().zip(self.signatures).map(|(entry, signature)| host.entry(entry, signature));
        let functions = [host.initializer()].into_iter().chain(entries);
        let functions = functions.collect::<Built<Vec<_>>>().map_err(refused)?;
        unit.link_microkernels()?;

        // Everything else becomes local, under a name that no C identifier can meet.
        for (number, local) in unit.module.get_functions().filter(|found| found.count_basic_blocks() > 0).enumerate() {
            let name = local.get_name().to_string_lossy().into_owned();
            local.as_global_value().set_name(&format!("{name}.{number}"));
            local.set_linkage(Linkage::Internal);
        }
        for (function, symbol) in functions.iter().zip(symbols) {
            function.as_global_value().set_name(symbol);
            function.set_linkage(Linkage::External);
        }
        unit.finish(Output::Library)
    }
}

/// The most scratch and arena of any call. The bounds must also keep every number in range, since no call checks that.
fn most_bytes(entry: &Template, signature: &Signature) -> Result<[u64; 2]> {
    if entry.commands.iter().any(|command| matches!(command, Command::Bind { .. })) {
        let message =
            "an object has a fixed workspace and no runtime, so the model cannot have random ops or sizes from data";
        return Err(Diagnostic::unsupported(message).help("compile a .dvm, and run it with the C library"));
    }
    let unbounded = signature.inputs.iter().flat_map(|port| &port.ty.shape).filter_map(|extent| match extent {
        Extent::Open(open) if open.max == MAX_OPEN => Some(&open.name),
        _ => None,
    });
    let names = BTreeSet::from_iter(unbounded);
    if let Some(name) = names.first() {
        let message = format!("an object's workspace has a fixed size, and the dimension `{name}` has no bound");
        let example = join(names.iter().map(|name| option("--dim", name, "1..512")), " ");
        return Err(Diagnostic::invalid(message).help(format!("give bounds or extents, as in `{example}`")));
    }
    let most = |ranges: Ranges| {
        let words = entry.commands.iter().flat_map(|command| match command {
            Command::Write { values, .. } => &values[..],
            Command::Dispatch { tiles, .. } => tiles.as_slice(),
            _ => &[],
        });
        for &word in words {
            let (least, most) = ranges.get(word)?;
            i32::try_from(least).and(i32::try_from(most)).ok()?;
        }
        Some([ranges.most(entry.scratch_bytes)?, ranges.most(entry.arena_bytes)?])
    };
    Ranges::of(entry, signature).and_then(most).ok_or_else(|| {
        let message =
            format!("within the bounds of its dimensions, the tensors of `{}` could be too large", signature.name);
        Diagnostic::limit(message).help("give --dim narrower bounds")
    })
}

fn constant<'ctx>(unit: &CpuModule<'ctx>, bytes: &[u8]) -> PointerValue<'ctx> {
    let contents = unit.context.const_string(bytes, false);
    let global = unit.module.add_global(contents.get_type(), None, "constant.");
    global.set_initializer(&contents);
    global.set_constant(true);
    global.set_linkage(Linkage::Private);
    global.set_alignment(ALIGNMENT as u32);
    global.as_pointer_value()
}
