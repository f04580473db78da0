//! The passes, in order.

use davit_ir::kernel::{self, Kernel};
use davit_ir::machine::Machine;
use davit_ir::text::list;
use davit_ir::{Diagnostic, Result, flow, hal, tensor};

use crate::allocate::allocate;
use crate::arrange::arrange_operands;
use crate::attend::group_attention;
use crate::coalesce::coalesce_copies;
use crate::embed::embed_temporaries;
use crate::epilogue::merge_epilogues;
use crate::fuse::fuse;
use crate::graph::Graph;
use crate::group::group_stages;
use crate::hoist::hoist_invariants;
use crate::idioms::simplify_idioms;
use crate::layout::choose_layouts;
use crate::limits::check_addressable;
use crate::outline::outline;
use crate::pack::{multiply_codes, pack_contractions};
use crate::reuse::reuse_operands;
use crate::rims::peel_rims;
use crate::schedule::gpu::provide_workspace;
use crate::schedule::schedule;
use crate::shader::{fit_shaders, refuse_doubles};
use crate::share::share_state;
use crate::split::split_long_sums;
use crate::strips::cut_strips;
use crate::winograd::use_winograd;

/// A program at each level below tensor. Kernel `n` implements dispatch `n`.
pub struct Lowered {
    pub flow: flow::Program,
    pub kernels: Vec<Kernel>,
    pub hal: hal::Program,
}

pub type Pass = fn(&mut Graph, &Machine);

/// `fuse` makes the graph, and the others change it.
pub const PIPELINE: [(&str, Pass); 18] = [
    ("fuse", |_, _| {}),
    ("codes", multiply_codes),
    ("idioms", |graph, _| simplify_idioms(graph)),
    ("epilogue", |graph, _| merge_epilogues(graph)),
    ("embed", |graph, _| embed_temporaries(graph)),
    ("layout", |graph, _| choose_layouts(graph)),
    ("winograd", use_winograd),
    ("split", |graph, _| split_long_sums(graph)),
    ("arrange", |graph, _| arrange_operands(graph)),
    ("pack", pack_contractions),
    ("hoist", |graph, _| hoist_invariants(graph)),
    ("share", |graph, _| share_state(graph)),
    ("coalesce", |graph, _| coalesce_copies(graph)),
    ("attend", group_attention),
    ("rims", peel_rims),
    ("strips", cut_strips),
    ("group", group_stages),
    ("reuse", |graph, _| reuse_operands(graph)),
];

/// The names of the passes between the tensor level and the flow level, in order.
pub const PASSES: &[&str] = &{
    let (mut names, mut number) = ([""; PIPELINE.len()], 0);
    while number < names.len() {
        names[number] = PIPELINE[number].0;
        number += 1;
    }
    names
};

/// Runs these passes. A build with assertions, as the tests are, verifies the graph after each.
pub fn form(program: &tensor::Program, machine: &Machine, passes: &[(&str, Pass)]) -> Result<Graph> {
    let mut graph = fuse(program);
    for (name, pass) in passes {
        pass(&mut graph, machine);
        if cfg!(debug_assertions) {
            graph.verify().map_err(|error| Diagnostic::bug(format!("the graph is invalid after `{name}`: {error}")))?;
        }
    }
    Ok(graph)
}

/// The text of the graph as one of the [`PASSES`] leaves it.
pub fn graph_after(program: &tensor::Program, machine: &Machine, pass: &str) -> Result<String> {
    let unknown =
        || Diagnostic::invalid(format!("there is no pass `{pass}`")).help(format!("the passes are {}", list(PASSES)));
    let last = PASSES.iter().position(|&name| name == pass).ok_or_else(unknown)?;
    Ok(form(program, machine, &PIPELINE[..=last])?.to_string())
}

/// Lowers a verified program for one machine.
pub fn lower(program: &tensor::Program, machine: &Machine) -> Result<Lowered> {
    let flow = outline(&form(program, machine, &PIPELINE)?, machine);
    finish(program, flow, machine)
}

/// What was chosen for each dispatch of the entry points, and why.
pub fn explain(program: &tensor::Program, machine: &Machine) -> Result<Vec<flow::Explanation>> {
    let graph = form(program, machine, &PIPELINE)?;
    let Lowered { flow, kernels, .. } = finish(program, outline(&graph, machine), machine)?;
    Ok(crate::explain::explain(&graph, &flow, &kernels, machine))
}

/// Makes the levels below a program's flow level.
pub fn finish(program: &tensor::Program, mut flow: flow::Program, machine: &Machine) -> Result<Lowered> {
    machine.gpu.iter().for_each(|gpu| provide_workspace(&mut flow, gpu));
    flow::verify(&flow).map_err(broken("flow"))?;
    machine.shader().iter().try_for_each(|shader| refuse_doubles(&flow, shader))?;
    let mut tensors = flow.buffers.iter().filter_map(|buffer| buffer.array.bytes().fixed());
    tensors.try_for_each(|bytes| check_addressable(machine, "a tensor", bytes))?;

    let (mut kernels, mut wirings) =
        (Vec::from_iter(flow.dispatches.iter().map(|dispatch| schedule(dispatch, machine))), Vec::new());
    kernels.iter().try_for_each(kernel::verify).map_err(broken("kernel"))?;
    if let Some(shader) = machine.shader() {
        (kernels, wirings) = fit_shaders(&flow, &kernels, machine, &shader)?;
        kernels.iter().try_for_each(kernel::verify).map_err(broken("kernel"))?;
    }
    let hal = allocate(program, &flow, (&kernels, &wirings), machine)?;
    Ok(Lowered { flow, kernels, hal })
}

fn broken(level: &str) -> impl Fn(Diagnostic) -> Diagnostic {
    move |error| Diagnostic::bug(format!("the {level} level is invalid: {error}"))
}
