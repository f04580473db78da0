//! Says what each dispatch does, what the passes and the schedule chose for it, and what they refused it.

use std::collections::BTreeMap;

use davit_ir::flow::{Dispatch, Explanation, Program, Step};
use davit_ir::kernel::Kernel;
use davit_ir::machine::Machine;
use davit_ir::text::join;

use crate::graph::{BlockId, Graph, Item, StageId};
use crate::schedule;

/// One for each dispatch that an entry point calls. `flow` is the outlined `graph`, and has the `kernels`.
pub fn explain(graph: &Graph, flow: &Program, kernels: &[Kernel], machine: &Machine) -> Vec<Explanation> {
    let mut remarks: BTreeMap<StageId, Vec<&str>> = BTreeMap::new();
    graph.remarks.iter().for_each(|&(id, text)| remarks.entry(id).or_default().push(text));
    let mut found: BTreeMap<u32, Explanation> = BTreeMap::new();
    let mut note = |step: &Step, members: &[StageId]| {
        let Step::Call { dispatch: number, origins, .. } = step else { return };
        let (dispatch, kernel) = (&flow.dispatches[*number as usize], &kernels[*number as usize]);
        let own = found.entry(*number).or_insert_with(|| Explanation {
            kernel: *number,
            name: kernel.name.clone(),
            calls: 0,
            origins: origins.clone(),
            remarks: describe(dispatch, kernel, machine),
        });
        own.calls += 1;
        for &text in members.iter().filter_map(|id| remarks.get(id)).flatten() {
            if !own.remarks.iter().any(|known| known == text) {
                own.remarks.push(text.into());
            }
        }
    };
    graph.entries.iter().zip(&flow.entries).for_each(|(&block, steps)| each_step(graph, block, steps, &mut note));
    found.into_values().collect()
}

/// Calls `visit` with each step of a block, and the stages that it was made of.
fn each_step(graph: &Graph, block: BlockId, steps: &[Step], visit: &mut impl FnMut(&Step, &[StageId])) {
    for (item, step) in graph.blocks[block].iter().zip(steps) {
        let inner: Vec<&Vec<Step>> = match step {
            Step::While { test, body, .. } => vec![test, body],
            Step::Case { branches, .. } => branches.iter().collect(),
            _ => Vec::new(),
        };
        item.blocks().into_iter().zip(inner).for_each(|(block, steps)| each_step(graph, block, steps, visit));
        let looped = item.blocks().into_iter().flat_map(|block| &graph.blocks[block]).flat_map(Item::stages);
        visit(step, &Vec::from_iter(item.stages().iter().chain(looped).copied()));
    }
}

fn describe(dispatch: &Dispatch, kernel: &Kernel, machine: &Machine) -> Vec<String> {
    let stages = dispatch.stages.iter().map(|stage| format!("{} {}", stage.kind.name(), join(stage.space(), "x")));
    let mut lines = vec![format!("stages: {}", join(stages, ", "))];
    let about = if kernel.tiles.is_open() { ", at typical sizes" } else { "" };
    let tiles = kernel.tiles.typical();
    match kernel.threads {
        Some(threads) => lines.push(format!("schedule: {tiles} workgroups of {threads} threads{about}")),
        None if tiles == 1 => lines.push(format!("schedule: one tile, on one thread{about}")),
        None => lines.push(format!("schedule: {tiles} tiles for threads to share{about}")),
    }
    if machine.gpu.is_none() {
        lines.extend(schedule::choices(dispatch, machine).into_iter().map(|choice| format!("schedule: {choice}")));
    }
    lines
}
