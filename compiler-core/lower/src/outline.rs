//! Turns groups of stages into dispatches with bindings and locals of their own, and merges the equal ones.
//!
//! ```text
//! before  group { t[i] = exp x[i] }; ...; group { y[i] = exp u[i] }
//! after   dispatch @0(b0, b1) { b1[i] = exp b0[i] }
//!         call @0(x, t); ...; call @0(u, y)
//! ```
//!
//! A transformer then has a dozen kernels to compile, however deep it is. A binding is only the part of its buffer
//! that the dispatch touches, so the steps of an unrolled recurrence are one kernel too.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use davit_ir::Size;
use davit_ir::flow::{
    Array, Bind, Buffer, BufferId, Contraction, Dispatch, Kind, Memory, Panels, Part, Place, Program, Renaming, Repeat,
    Stage, Step,
};
use davit_ir::hal::BINDING_ALIGNMENT;
use davit_ir::index::{delinearize, linearize};
use davit_ir::machine::Machine;
use davit_ir::order::{Order, distinct};
use davit_ir::size::{Factor, Symbol};
use davit_ir::types::volume;

use crate::coalesce::hands_over;
use crate::graph::{BlockId, Graph, INITIALIZER, Item, StageId, buffer_of};
use crate::group::buffer_axis;
use crate::tidy::tidy_axes;

/// A copy up to this size is left to the VM, which costs no kernel. A longer one is worth sharing between threads.
const VM_COPY_BYTES: u64 = 128 << 10;

pub fn outline(graph: &Graph, machine: &Machine) -> Program {
    let mut outliner =
        Outliner { graph, machine, buffers: Vec::new(), numbers: BTreeMap::new(), dispatches: BTreeMap::new() };
    let initializer = outliner.block(INITIALIZER);
    let entries = graph.entries.iter().map(|&block| outliner.block(block)).collect();
    let mut dispatches: Vec<(Dispatch, u32)> = outliner.dispatches.into_iter().collect();
    dispatches.order_by(|&(_, number)| number);
    let dispatches = dispatches.into_iter().map(|(dispatch, _)| dispatch).collect();
    Program { buffers: outliner.buffers, dispatches, initializer, entries }
}

struct Outliner<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    /// The buffers that are still used, and their new numbers.
    buffers: Vec<Buffer>,
    numbers: BTreeMap<BufferId, BufferId>,
    dispatches: BTreeMap<Dispatch, u32>,
}

impl Outliner<'_> {
    fn buffer(&mut self, id: BufferId) -> BufferId {
        *self.numbers.entry(id).or_insert_with(|| {
            let buffer = self.graph.buffer(id);
            let outlives = || buffer.users.iter().any(|&user| self.graph.stages[user].block != INITIALIZER);
            let kept = buffer.place == Place::Temporary && buffer.home == INITIALIZER && outlives();
            self.buffers.push(Buffer { array: buffer.array(), place: if kept { Place::State } else { buffer.place } });
            BufferId(self.buffers.len() as u32 - 1)
        })
    }

    fn block(&mut self, block: BlockId) -> Vec<Step> {
        let graph = self.graph;
        let step = |item: &Item| match item {
            Item::Stage(_) | Item::Group(_) => {
                self.copy(item.stages()).unwrap_or_else(|| self.call(item.stages(), None))
            }
            &Item::While { test, flag, body, serial: true } => {
                let [test, body] = [test, body].map(|block| graph.stages_of(block).unwrap_or_default());
                self.call(&[&test[..], &body].concat(), Some((test.len(), flag)))
            }
            Item::While { test, flag, body, .. } => {
                Step::While { test: self.block(*test), flag: self.buffer(*flag), body: self.block(*body) }
            }
            Item::Require(requirement) => Step::Require(requirement.clone()),
            Item::Bind(Bind { symbols, from, moves }) => Step::Bind(Bind {
                symbols: symbols.clone(),
                from: from.map(|id| self.buffer(id)),
                moves: moves.iter().map(|pair| pair.map(|id| self.buffer(id))).collect(),
            }),
            Item::Case { selector, branches } => Step::Case {
                selector: self.buffer(*selector),
                branches: branches.iter().map(|&branch| self.block(branch)).collect(),
            },
        };
        graph.blocks[block].iter().map(step).collect()
    }

    fn copy(&mut self, members: &[StageId]) -> Option<Step> {
        let &[only] = members else { return None };
        let (graph, stage) = (self.graph, self.graph.stage(only));
        let to = buffer_of(&stage.stores[0].to);
        let handed = hands_over(graph, stage, to).then(|| (graph.memory_of(to), to));
        let (from, to) = graph.as_whole_copy(stage).or(handed).filter(|(from, to)| from != to)?;
        let target = self.graph.buffer(to);
        (target.ty.bytes().typical() <= VM_COPY_BYTES || target.alias == Some(from))
            .then(|| Step::Copy { from: self.buffer(from), to: self.buffer(to) })
    }

    /// For a loop, `test` has the count of the members that test it, and the flag that they write.
    fn call(&mut self, members: &[StageId], test: Option<(usize, BufferId)>) -> Step {
        let graph = self.graph;
        let mut stages: Vec<Stage> = members.iter().map(|&id| graph.stage(id).clone()).collect();
        let (mut bindings, mut locals) = (Vec::new(), Vec::new());
        let mut memories: BTreeMap<BufferId, (Memory, Option<Vec<usize>>)> = BTreeMap::new();
        for access in stages.iter_mut().flat_map(Stage::accesses_mut) {
            let id = buffer_of(access);
            let ty = &graph.buffer(id).ty;
            let (memory, kept) = memories.entry(id).or_insert_with(|| match local_axes(graph, members, id) {
                Some(kept) => {
                    locals.push(Array { dtype: ty.dtype, len: volume(&pick(&ty.shape, &kept)) });
                    (Memory::Local(locals.len() as u32 - 1), Some(kept))
                }
                None => {
                    bindings.push(id);
                    (Memory::Binding(bindings.len() as u32 - 1), None)
                }
            });
            access.memory = *memory;
            if let Some(kept) = kept.as_ref().filter(|kept| kept.len() < ty.rank()) {
                access.index = linearize(&pick(&delinearize(&access.index, &ty.shape), kept), &pick(&ty.shape, kept));
            }
        }
        if let ([only], None) = (&mut stages[..], test) {
            only.grid.clear();
            tidy_axes(only);
            only.grid = (0..only.extents.len()).collect();
        } else {
            stages.iter_mut().for_each(tidy_axes);
        }
        let grid = pick(&stages[0].extents, &stages[0].grid);
        let cut =
            |(number, &id)| touched_part(&mut stages, Memory::Binding(number), graph.buffer(id).array(), self.machine);
        let (starts, arrays): (Vec<u64>, _) = (0..).zip(&bindings).map(cut).unzip();
        let next = self.dispatches.len() as u32;
        let repeat = test.map(|(test, flag)| Repeat { test, flag: memories[&flag].0 });
        let mut dispatch = Dispatch { grid, bindings: arrays, locals, stages, repeat };
        let renaming = rename_symbols(&mut dispatch, &graph.symbols);
        let dispatch = *self.dispatches.entry(dispatch).or_insert(next);

        let origins = members.iter().flat_map(|&id| &graph.stages[id].origins).copied();
        let origins = distinct(origins.filter(|origin| origin.is_known()));
        let bindings = bindings.into_iter().zip(starts).map(|(id, start)| Part { buffer: self.buffer(id), start });
        Step::Call { dispatch, bindings: bindings.collect(), origins, renaming }
    }
}

/// Spells a dispatch with the first of the symbols that are like its own, and gives the way back. What alike symbols
/// broadcast to counts as one more of them.
fn rename_symbols(dispatch: &mut Dispatch, all: &BTreeSet<Symbol>) -> Renaming {
    if all.is_empty() {
        return Renaming::default();
    }
    let kind = |symbol: &Symbol| (symbol.label.clone(), symbol.min, symbol.max, symbol.typical);
    let kind_of = |factor: &'static Factor| {
        let own = |part: Size| if let Factor::Symbol(symbol) = part.sole_factor()? { Some(kind(symbol)) } else { None };
        let kinds = distinct(factor.size().joined().into_iter().map(own));
        kinds.first().filter(|_| kinds.len() == 1)?.clone()
    };
    let (sizes, mut used) = (RefCell::new(BTreeSet::new()), BTreeMap::new());
    dispatch.map_sizes(&|size| {
        sizes.borrow_mut().insert(size);
        size
    });
    let mut factors: Vec<&Factor> = sizes.into_inner().into_iter().flat_map(Size::factors).collect();
    while let Some(factor) = factors.pop() {
        if used.entry(factor).or_insert_with(|| kind_of(factor)).is_none() {
            factors.extend(factor.operands().into_iter().flat_map(Size::factors));
        }
    }
    let (mut free, mut pairs) = (Vec::from_iter(all), Vec::new());
    for (own, wanted) in used.into_iter().filter_map(|(factor, kind)| Some((factor, kind?))) {
        let first = free.iter().position(|other| kind(other) == wanted).map(|position| free.remove(position));
        let Some(first) = first.and_then(|first| Size::symbol(first.clone()).sole_factor()) else {
            return Renaming::default();
        };
        pairs.extend((first != own).then_some((own, first)));
    }
    if !pairs.is_empty() {
        let forward = Renaming(pairs.clone());
        dispatch.map_sizes(&|size| forward.apply(size));
    }
    Renaming(pairs.into_iter().map(|(own, first)| (first, own)).collect())
}

/// The first element and the type of the part of `memory` that the stages touch, which their indices then count from.
fn touched_part(stages: &mut [Stage], memory: Memory, whole: Array, machine: &Machine) -> (u64, Array) {
    // A tile reads whole panels, past what their indices reach, and a shader's pages start with their buffer.
    let is_packed = |stage: &Stage| match &stage.kind {
        Kind::Contract(Contraction { rhs: Panels::Packed { start, .. }, .. }) => start.memory == memory,
        kind => matches!(kind, Kind::Contract(Contraction { rhs: Panels::Scaled { .. }, .. })),
    };
    let is_paged = machine.shader().is_some_and(|shader| whole.bytes().typical() > shader.page_bytes);
    let accesses = stages.iter().flat_map(Stage::accesses).filter(|access| access.memory == memory);
    let ranges = accesses.map(|access| access.index.range()).map(|(min, max)| min.as_int().zip(max.as_int()));
    let Some((len, ranges)) = whole.len.fixed().zip(ranges.collect::<Option<Vec<_>>>()) else { return (0, whole) };
    if is_paged || stages.iter().any(is_packed) || len == 0 {
        return (0, whole);
    }
    let (first, last) = ranges.into_iter().fold((i64::MAX, 0), |x, y| (x.0.min(y.0), x.1.max(y.1)));
    let unit = if machine.shader().is_some() { BINDING_ALIGNMENT / whole.dtype.bytes() } else { 1 };
    let end = len.min(last as u64 + 1);
    let start = (first.max(0) as u64).min(end - 1) / unit * unit;
    for access in stages.iter_mut().flat_map(Stage::accesses_mut).filter(|access| access.memory == memory) {
        access.index = access.index.clone() + -(start as i64);
    }
    (start, Array::new(whole.dtype, end - start))
}

fn pick<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| items[position].clone()).collect()
}

/// If only this group needs the buffer, those of its axes that are not the grid's.
fn local_axes(graph: &Graph, members: &[StageId], id: BufferId) -> Option<Vec<usize>> {
    let buffer = graph.buffer(id);
    let at_home = members.iter().any(|&member| graph.stages[member].block == buffer.home);
    let private = buffer.place == Place::Temporary && !buffer.steers && at_home;
    if members.len() == 1 || !private || !buffer.users.iter().all(|user| members.contains(user)) {
        return None;
    }
    let writer = graph.stage(graph.writers(id).next()?);
    let store = writer.stores.iter().find(|store| buffer_of(&store.to) == id)?;
    let shared: Option<Vec<usize>> =
        writer.grid.iter().map(|&number| buffer_axis(graph, writer, &store.to, number)).collect();
    let shared = shared?;
    Some((0..buffer.ty.rank()).filter(|number| !shared.contains(number)).collect())
}
