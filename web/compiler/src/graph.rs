//! Which dispatches feed which, for drawing.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::flow::{BufferId, Dispatch, Memory, Program, Step};

/// For each call in the order of the text, the earlier calls that last wrote its buffers.
pub fn dependencies(program: &Program, steps: &[Step]) -> Vec<BTreeSet<usize>> {
    let mut walk = Walk { program, writers: BTreeMap::new(), calls: Vec::new() };
    walk.steps(steps);
    walk.calls
}

/// The positions of the bindings that a dispatch stores to.
pub fn written(dispatch: &Dispatch) -> impl Iterator<Item = usize> {
    dispatch.stages.iter().flat_map(|stage| &stage.stores).filter_map(|store| match store.to.memory {
        Memory::Binding(number) => Some(number as usize),
        Memory::Local(_) => None,
    })
}

struct Walk<'a> {
    program: &'a Program,
    writers: BTreeMap<BufferId, usize>,
    calls: Vec<BTreeSet<usize>>,
}

impl Walk<'_> {
    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Call { dispatch, bindings, .. } => {
                    self.calls
                        .push(bindings.iter().filter_map(|part| self.writers.get(&part.buffer)).copied().collect());
                    for position in written(&self.program.dispatches[*dispatch as usize]) {
                        self.writers.insert(bindings[position].buffer, self.calls.len() - 1);
                    }
                }
                Step::Copy { from, to } => {
                    let writer = self.writers.get(from).copied();
                    self.writers.extend(writer.map(|writer| (*to, writer)));
                }
                Step::Require(_) | Step::Bind(_) => {}
                Step::While { test, body, .. } => [test, body].into_iter().for_each(|steps| self.steps(steps)),
                Step::Case { branches, .. } => branches.iter().for_each(|steps| self.steps(steps)),
            }
        }
    }
}
