//! Davit's native code generation, through LLVM and lld.
//!
//! Kernels arrive vectorized and scheduled, so LLVM only inlines the microkernels, tidies and selects instructions.

pub mod amdgpu;
mod function;
mod link;
mod microkernels;
mod module;
mod ops;
mod standalone;
mod target;
mod word32;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use davit_ir::kernel::Kernel;
use davit_ir::machine::Cpu;
use davit_ir::{Diagnostic, Result};
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
pub use link::link_shared;
use module::CpuModule;
pub use standalone::{Refusal, Standalone, Workspace};
pub use target::host_processor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A shared library, or a GPU's code object, that exports `davit_kernel_N` for each kernel, and imports nothing.
    Library,
    /// LLVM's IR as text, after optimizing.
    Llvm,
    Asm,
}

/// About how many values go into one LLVM module. Each has a millisecond or two of set-up to repay.
const BATCH_VALUES: usize = 1000;

/// The same kernels and target give the same bytes, however many threads compile them.
pub fn compile(kernels: &[Kernel], target: &Cpu, output: Output) -> Result<Vec<u8>> {
    let numbered: Vec<(usize, &Kernel)> = kernels.iter().enumerate().collect();
    if output != Output::Library {
        return compile_batch(&numbered, target, output);
    }
    let (mut batches, mut size) = (vec![Vec::new()], 0);
    for (number, kernel) in numbered {
        if size >= BATCH_VALUES {
            batches.push(Vec::new());
            size = 0;
        }
        size += kernel.types.len();
        batches.last_mut().expect("there is always a batch").push((number, kernel));
    }
    let objects = in_parallel(&batches, |batch| compile_batch(batch, target, output));
    link_shared(&objects.into_iter().collect::<Result<Vec<_>>>()?)
}

/// Takes numbered kernels through one LLVM module, to an object or text.
fn compile_batch(kernels: &[(usize, &Kernel)], cpu: &Cpu, output: Output) -> Result<Vec<u8>> {
    let context = Context::create();
    let unit = CpuModule::new(&context, cpu)?;
    kernels.iter().try_for_each(|&(number, kernel)| unit.add_kernel(number, kernel).map(drop))?;
    unit.link_microkernels()?;
    unit.finish(output)
}

/// An object from bitcode that calls microkernels, which are linked and inlined as for kernels. It serves their tests
/// and benchmarks.
pub fn compile_bitcode(bitcode: &[u8], cpu: &Cpu) -> Result<Vec<u8>> {
    let context = Context::create();
    let unit = CpuModule::new(&context, cpu)?;
    let buffer = MemoryBuffer::create_from_memory_range_copy(bitcode, "caller");
    module::link(&context, &unit.module, Module::parse_bitcode_from_buffer(&buffer, &context).map_err(refused)?)
        .map_err(refused)?;
    unit.module
        .get_functions()
        .filter(|function| function.count_basic_blocks() > 0)
        .for_each(|function| unit.adopt(function));
    unit.link_microkernels()?;
    unit.finish(Output::Library)
}

/// The version of LLVM and lld in this program.
pub fn llvm_version() -> [u32; 3] {
    inkwell::support::get_llvm_version().into()
}

/// Maps `work` over `jobs` on every core, keeping their order.
fn in_parallel<Job: Sync, Done: Send>(jobs: &[Job], work: impl Fn(&Job) -> Done + Sync) -> Vec<Done> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.map_while(|number| Some((number, work(jobs.get(number)?)))).collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from).min(jobs.len());
        // If a thread cannot be had, the others do its share.
        let spawn = |_| thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, worker).ok();
        let others: Vec<_> = (1..count).filter_map(spawn).collect();
        let own = worker();
        let joined =
            others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain(own).collect::<Vec<_>>()
    });
    done.sort_by_key(|&(number, _)| number);
    done.into_iter().map(|(_, result)| result).collect()
}

/// LLVM refuses only what Davit should never have built.
fn refused(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::bug(format!("LLVM: {error}"))
}
