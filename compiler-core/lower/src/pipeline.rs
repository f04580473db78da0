//! The passes, in order.

use davit_ir::kernel::{self, Kernel};
use davit_ir::machine::Machine;
use davit_ir::{DType, Diagnostic, Result, flow, hal, tensor};

use crate::allocate::{Paging, allocate};
use crate::arrange::arrange_operands;
use crate::coalesce::coalesce_copies;
use crate::count::count_turns;
use crate::embed::embed_temporaries;
use crate::epilogue::merge_epilogues;
use crate::fuse::fuse;
use crate::group::group_stages;
use crate::hoist::hoist_invariants;
use crate::idioms::simplify_idioms;
use crate::layout::choose_layouts;
use crate::outline::outline;
use crate::pack::pack_contractions;
use crate::reuse::reuse_operands;
use crate::schedule::gpu::provide_workspace;
use crate::schedule::schedule;
use crate::shader::{fit_shaders, refuse_doubles};
use crate::share::share_state;
use crate::split::split_long_sums;
use crate::winograd::use_winograd;

/// A program at each level below tensor. Kernel `n` implements dispatch `n`.
pub struct Lowered {
    pub flow: flow::Program,
    pub kernels: Vec<Kernel>,
    pub hal: hal::Program,
}

/// Lowers a verified program for one machine.
pub fn lower(program: &tensor::Program, machine: &Machine) -> Result<Lowered> {
    let mut graph = fuse(program);
    simplify_idioms(&mut graph);
    merge_epilogues(&mut graph);
    embed_temporaries(&mut graph);
    choose_layouts(&mut graph);
    if machine.gpu.is_none() {
        use_winograd(&mut graph);
    }
    split_long_sums(&mut graph);
    arrange_operands(&mut graph);
    pack_contractions(&mut graph, machine);
    hoist_invariants(&mut graph);
    share_state(&mut graph);
    coalesce_copies(&mut graph);
    group_stages(&mut graph, machine);
    reuse_operands(&mut graph);
    let mut flow = outline(&graph, machine);
    machine.gpu.iter().for_each(|gpu| provide_workspace(&mut flow, gpu));
    flow::verify(&flow).map_err(broken("flow"))?;
    machine.shader().iter().try_for_each(|shader| refuse_doubles(&flow, shader))?;
    flow.buffers.iter().try_for_each(|buffer| check_addressable(machine, "a tensor", buffer.array.bytes()))?;

    let kernels: Vec<Kernel> = flow.dispatches.iter().map(|dispatch| schedule(dispatch, machine)).collect();
    kernels.iter().try_for_each(kernel::verify).map_err(broken("kernel"))?;

    if let Some(shader) = machine.shader() {
        let (kernels, mut hal) = fit_shaders(&flow, &kernels, machine, &shader)?;
        count_turns(&flow, &mut hal);
        kernels.iter().try_for_each(kernel::verify).map_err(broken("kernel"))?;
        return Ok(Lowered { flow, kernels, hal });
    }
    let hal = allocate(&flow, &kernels, Paging::NONE);
    let arenas = hal.entries.iter().chain([&hal.initializer]).map(|function| function.arena_bytes);
    let pools = arenas.chain(kernels.iter().map(Kernel::scratch_bytes)).chain([hal.state_bytes]);
    check_addressable(machine, "working memory", pools.max().unwrap_or(0))?;
    Ok(Lowered { flow, kernels, hal })
}

fn broken(level: &str) -> impl Fn(Diagnostic) -> Diagnostic {
    move |error| Diagnostic::bug(format!("the {level} level is invalid: {error}"))
}

/// Offsets are signed, so a buffer may span half of the address space.
fn check_addressable(machine: &Machine, what: &str, bytes: u64) -> Result<()> {
    let bits = if machine.index == DType::I32 { 31 } else { 62 };
    if bytes >> bits != 0 {
        return Err(Diagnostic::limit(format!(
            "{what} of {bytes} bytes is too large: this target's limit is 2^{bits}"
        )));
    }
    Ok(())
}
