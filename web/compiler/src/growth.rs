//! Lets a model whose shapes cannot stay open gain an entry point for each, which shares the constants and the packed
//! weights of those before it.
//!
//! Each new part is compiled as a module of its own, and then its state is laid over the state so far. Two buffers
//! hold the same if equal dispatches made them from the same constants, so the initializer need not make one again.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::flow::{self, BufferId, Dispatch, Place, Step};
use davit_ir::hal::{Command, Pool, Slot};
use davit_ir::kernel::{Array, Memory};
use davit_ir::order::tree;
use davit_ir::tensor::{Block, ConstantId, Op, Program};
use davit_lower::{Lowered, Paging, state_layout};

use crate::graph::written;

/// Gives `part` the constants of `whole`, to which it adds those that are new.
pub fn share_constants(whole: &mut Program, part: &mut Program) {
    fn renumber(block: &mut Block, numbers: &[u32]) {
        for node in &mut block.nodes {
            if let Op::Constant(ConstantId(number)) = &mut node.op {
                *number = numbers[*number as usize];
            }
            node.op.blocks_mut().into_iter().for_each(|inner| renumber(inner, numbers));
        }
    }
    let number = |constant| {
        whole.constants.iter().position(|known| *known == constant).unwrap_or_else(|| {
            whole.constants.push(constant);
            whole.constants.len() - 1
        }) as u32
    };
    let numbers: Vec<u32> = std::mem::take(&mut part.constants).into_iter().map(number).collect();
    part.functions.iter_mut().for_each(|function| renumber(&mut function.body, &numbers));
    part.constants = whole.constants.clone();
}

/// How a buffer came by its contents. Equal recipes have one number.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Recipe {
    Constant(u32),
    /// Zeros in the state, and nothing in particular elsewhere.
    Blank(Array, bool),
    /// One binding of a dispatch or a copy, after it has run on these contents.
    Written(usize, Option<Dispatch>, Vec<usize>, Vec<u64>),
    /// What a loop or a branch wrote, which is like nothing else.
    Unique(usize),
}

/// A dispatch or a copy of the initializer.
struct Action {
    /// The number of the dispatch, and so of its kernel.
    dispatch: Option<u32>,
    buffers: Vec<BufferId>,
    starts: Vec<u64>,
    /// Positions among the buffers.
    written: BTreeSet<usize>,
    is_nested: bool,
}

/// The state of all parts so far.
#[derive(Default)]
pub struct State {
    recipes: BTreeMap<Recipe, usize>,
    /// Where the result of a recipe lies.
    offsets: BTreeMap<usize, u64>,
}

impl State {
    /// Rewrites a host program for a device whose state already has `held` bytes, from earlier calls of this.
    pub fn extend(&mut self, held: u64, Lowered { flow, kernels, hal }: &mut Lowered, paging: Paging) {
        // The last part may have failed to load.
        self.offsets.retain(|_, offset| *offset < held);
        let (mut actions, mut steering) = (Vec::new(), BTreeSet::new());
        gather(flow, &flow.initializer, false, &mut actions, &mut steering);
        let (contents, transient) = self.follow(flow, &actions);
        let is_state = |id: &BufferId| flow.buffers[id.index()].place == Place::State;
        let is_held =
            |id: &BufferId| is_state(id) && !transient.contains(id) && self.offsets.contains_key(&contents[id]);
        let missing = contents.keys().filter(|id| is_state(id) && !is_held(id));
        let made = closure(&actions, missing.chain(&steering).copied().collect(), is_held);

        // For shaders, a slot may be just one page of a buffer, and a step several copies around its dispatch.
        let starts: BTreeMap<u64, BufferId> =
            state_layout(flow, paging).0.into_iter().map(|(id, at)| (at, id)).collect();
        let holder = |pool: Pool, offset: u64| starts.range(..=offset).next_back().filter(|_| pool == Pool::State);
        let is_spared = |slot: &Slot| holder(slot.pool, slot.offset).is_some_and(|(_, id)| !made.contains(id));
        let makers = actions.iter().filter(|action| action.written.iter().any(|&n| made.contains(&action.buffers[n])));
        let wanted: BTreeSet<u32> = tree(makers.filter_map(|action| action.dispatch));
        // A command that writes only the arena may run though nothing reads its result.
        for (next, command) in (1..).zip(&mut hal.initializer.commands) {
            let is_skipped = match &*command {
                Command::Dispatch { kernel, bindings, .. } => {
                    let writes = |n| kernels[*kernel as usize].writes(Memory::Binding(n));
                    !wanted.contains(kernel) || bindings.iter().zip(0..).any(|(slot, n)| is_spared(slot) && writes(n))
                }
                Command::Copy { to, .. } => is_spared(to),
                _ => false,
            };
            if is_skipped {
                *command = Command::Jump(next);
            }
        }

        let (mut moves, mut end) = (BTreeMap::new(), held);
        let mut relocated = |pool: Pool, within: u64| {
            let (start, id) = holder(pool, within)?;
            let moved = moves.entry(id).or_insert_with(|| {
                if let Some(recipe) = contents.get(id).filter(|_| !made.contains(id)) {
                    return self.offsets[recipe];
                }
                let bytes = flow.buffers[id.index()].array.bytes().fixed().expect("the state has no open size");
                let offset = paging.fit(end, bytes);
                end = offset + paging.padded(bytes);
                self.offsets.extend(contents.get(id).map(|&recipe| (recipe, offset)));
                offset
            });
            Some(*moved + (within - start))
        };
        for slot in hal.entries.iter_mut().flat_map(|entry| &mut entry.commands).flat_map(slots) {
            slot.offset = slot.offset.fixed().and_then(|at| relocated(slot.pool, at)).map_or(slot.offset, Into::into);
        }
        for slot in hal.initializer.commands.iter_mut().flat_map(slots) {
            slot.offset = relocated(slot.pool, slot.offset).unwrap_or(slot.offset);
        }
        hal.state_bytes = end;
    }

    /// The recipe of each buffer's last contents, and the buffers that are read before they have those.
    fn follow(&mut self, flow: &flow::Program, actions: &[Action]) -> (BTreeMap<BufferId, usize>, BTreeSet<BufferId>) {
        let (mut contents, mut read, mut transient) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        for Action { dispatch, buffers, starts, written, is_nested } in actions {
            let dispatch = dispatch.map(|number| &flow.dispatches[number as usize]);
            let blank = |id: BufferId| match flow.buffers[id.index()] {
                flow::Buffer { place: Place::Constant(number), .. } => Recipe::Constant(number),
                flow::Buffer { array, place, .. } => Recipe::Blank(array, place == Place::State),
            };
            let before: Vec<usize> =
                buffers.iter().map(|&id| *contents.entry(id).or_insert_with(|| self.number(blank(id)))).collect();
            for (position, &id) in buffers.iter().enumerate() {
                if !written.contains(&position) {
                    read.insert(id);
                    continue;
                }
                let recipe = match is_nested {
                    true => Recipe::Unique(self.recipes.len()),
                    false => Recipe::Written(position, dispatch.cloned(), before.clone(), starts.clone()),
                };
                contents.insert(id, self.number(recipe));
                transient.extend(read.get(&id));
            }
        }
        (contents, transient)
    }

    fn number(&mut self, recipe: Recipe) -> usize {
        let next = self.recipes.len();
        *self.recipes.entry(recipe).or_insert(next)
    }
}

/// Lists the actions in order, and the buffers that steer its loops and branches.
fn gather(
    flow: &flow::Program,
    steps: &[Step],
    is_nested: bool,
    actions: &mut Vec<Action>,
    steering: &mut BTreeSet<BufferId>,
) {
    for step in steps {
        match step {
            Step::Call { dispatch, bindings, .. } => {
                let written = written(&flow.dispatches[*dispatch as usize]).collect();
                let (buffers, starts) = bindings.iter().map(|part| (part.buffer, part.start)).unzip();
                actions.push(Action { dispatch: Some(*dispatch), buffers, starts, written, is_nested });
            }
            Step::Copy { from, to } => {
                actions.push(Action {
                    dispatch: None,
                    buffers: vec![*from, *to],
                    starts: Vec::new(),
                    written: [1].into(),
                    is_nested,
                });
            }
            Step::Require(_) => {}
            Step::Bind(bind) => steering.extend(bind.buffers()),
            Step::While { test, flag, body } => {
                steering.insert(*flag);
                [test, body].into_iter().for_each(|steps| gather(flow, steps, true, actions, steering));
            }
            Step::Case { selector, branches } => {
                steering.insert(*selector);
                branches.iter().for_each(|steps| gather(flow, steps, true, actions, steering));
            }
        }
    }
}

/// Adds to the buffers that must be made all that their makers write, and all that those read and is not held.
fn closure(
    actions: &[Action],
    mut made: BTreeSet<BufferId>,
    is_held: impl Fn(&BufferId) -> bool,
) -> BTreeSet<BufferId> {
    loop {
        let count = made.len();
        for Action { buffers, written, .. } in actions.iter().rev() {
            if written.iter().any(|&position| made.contains(&buffers[position])) {
                let touched = buffers.iter().enumerate();
                made.extend(
                    touched.filter(|(position, id)| written.contains(position) || !is_held(id)).map(|(_, id)| id),
                );
            }
        }
        if made.len() == count {
            return made;
        }
    }
}

fn slots<N>(command: &mut Command<N>) -> Vec<&mut Slot<N>> {
    match command {
        Command::Dispatch { bindings, .. } => bindings.iter_mut().collect(),
        Command::Copy { from, to } => vec![from, to],
        Command::Branch { on, .. } => vec![on],
        Command::Bind { from, moves, .. } => from.iter_mut().chain(moves.as_flattened_mut()).collect(),
        Command::Write { to, .. } => vec![to],
        Command::Jump(_) | Command::Release(_) | Command::Require(_) | Command::Fail(_) => Vec::new(),
    }
}
