//! Lowers the flow level's steps to the VM's commands, and gives every buffer its bytes.
//!
//! ```text
//! before  call @0(#0, #1); call @1(#1, #2); call @2(#2, #3)          #0 is an input, and #3 an output
//! after   dispatch 0(input0[0..64], arena[0..64]); dispatch 1(arena[0..64], arena[64..128]); ...
//! ```
//!
//! An entry point with open shapes starts its arena with the sizes that its kernels read. A constant that only the
//! initializer reads is released after its last use.

mod lives;
mod pools;

use std::collections::BTreeMap;

use davit_ir::flow::{self, BufferId, Place, Renaming, Step};
use davit_ir::hal::{self, Check, Formula, Formulas, Pool, Quantity, Template};
use davit_ir::kernel::Kernel;
use davit_ir::machine::Machine;
use davit_ir::order::{distinct, tree};
use davit_ir::size::MAX_OPEN;
use davit_ir::tensor::{self, Relation, Requirement};
use davit_ir::{Location, Result, Signature, Size};
use lives::Lives;
pub use pools::{Paging, state_layout};
use pools::{arena_layout, greatest};

use crate::count::count_turns;
use crate::limits::{self, check_addressable};
use crate::shader::Wiring;

pub type Command = hal::Command<Quantity>;
pub type Slot = hal::Slot<Quantity>;

/// Only shaders have wirings, one for each kernel.
pub fn allocate(
    source: &tensor::Program,
    flow: &flow::Program,
    (kernels, wirings): (&[Kernel], &[Wiring]),
    machine: &Machine,
) -> Result<hal::Program> {
    let (state, state_bytes) = state_layout(flow, Paging::of(machine));
    let module = Module { flow, kernels, wirings, machine, state };
    let entry_lives: Vec<Lives> = flow
        .entries
        .iter()
        .map(|steps| Lives::of(steps, &Vec::from_iter(late_outputs(flow, steps).into_values())))
        .collect();
    let entry = |((steps, lives), function): ((&Vec<Step>, &Lives), &tensor::Function)| {
        let extents = function.body.results.iter().flat_map(|&result| &function.ty(result).shape);
        let mut template =
            module.template(steps, lives, &Vec::from_iter(extents.copied().filter(|extent| extent.is_open())), &[]);
        // Nothing writes an output that is always empty.
        for (place, (number, _)) in
            (0..).zip(&function.signature.outputs).filter(|(_, port)| port.is_late()).enumerate()
        {
            if !late_outputs(flow, steps).contains_key(&number) {
                template.late.insert(place, table_slot(0, 0));
            }
        }
        template
    };
    let entries: Vec<Template> = flow.entries.iter().zip(&entry_lives).zip(&source.functions).map(entry).collect();

    let lives = Lives::of(&flow.initializer, &[]);
    let mut releases = vec![Vec::new(); flow.initializer.len()];
    for (id, &(_, last)) in &lives.spans {
        if let Place::Constant(number) = flow.buffers[id.index()].place
            && !entry_lives.iter().any(|entry| entry.spans.contains_key(id))
        {
            releases[last].push(Command::Release(number));
        }
    }
    let initializer = module.template(&flow.initializer, &lives, &[], &releases);

    let describe = |kernel: &Kernel| hal::Kernel {
        name: kernel.name.clone(),
        tiles: kernel.tiles.fixed(),
        scratch_bytes: kernel.scratch_bytes().fixed().unwrap_or(0),
        threads: kernel.threads,
    };
    let kernels: Vec<hal::Kernel> = kernels.iter().map(describe).collect();
    if machine.shader().is_none() {
        let arenas = entries.iter().chain([&initializer]).filter_map(|function| function.arena_bytes.fixed());
        let pools = arenas.chain(kernels.iter().map(|kernel| kernel.scratch_bytes)).chain([state_bytes]);
        check_addressable(machine, "working memory", pools.max().unwrap_or(0))?;
    }
    let initializer = initializer.instantiate(&Signature::default(), &[], &[])?.function;
    Ok(hal::Program { kernels, state_bytes, initializer, entries })
}

/// What all the functions share.
struct Module<'a> {
    flow: &'a flow::Program,
    kernels: &'a [Kernel],
    wirings: &'a [Wiring],
    machine: &'a Machine,
    state: BTreeMap<BufferId, u64>,
}

/// The dispatches that the steps call, in any order and with repeats.
fn called(steps: &[Step]) -> Vec<(usize, Renaming)> {
    let within = |step: &Step| match step {
        Step::Call { dispatch, renaming, .. } => vec![(*dispatch as usize, renaming.clone())],
        Step::While { test, body, .. } => [called(test), called(body)].concat(),
        Step::Case { branches, .. } => branches.iter().flat_map(|branch| called(branch)).collect(),
        Step::Copy { .. } | Step::Require(_) | Step::Bind(_) => Vec::new(),
    };
    steps.iter().flat_map(within).collect()
}

/// The buffers of the late outputs that the steps write, by their numbers.
fn late_outputs(flow: &flow::Program, steps: &[Step]) -> BTreeMap<u32, BufferId> {
    let numbered =
        |id: BufferId| if let Place::Late(number) = flow.buffers[id.index()].place { Some((number, id)) } else { None };
    tree(Lives::of(steps, &[]).spans.into_keys().filter_map(numbered))
}

fn sizes_of(kernel: &Kernel, renaming: &Renaming) -> Vec<Size> {
    kernel.sizes.iter().map(|&size| renaming.apply(size)).collect()
}

fn table_slot(first: usize, count: usize) -> Slot {
    Slot { pool: Pool::Arena, offset: (4 * first as u64).into(), bytes: (4 * count as u64).into() }
}

impl Module<'_> {
    /// `after` holds further commands for after each of the outermost steps.
    fn template(&self, steps: &[Step], lives: &Lives, results: &[Size], after: &[Vec<Command>]) -> Template {
        let (paging, mut formulas) = (Paging::of(self.machine), Formulas::default());
        let used = distinct(called(steps));
        let (mut table, mut tables) = (Vec::new(), BTreeMap::new());
        for sizes in used
            .iter()
            .map(|(number, renaming)| sizes_of(&self.kernels[*number], renaming))
            .filter(|sizes| !sizes.is_empty())
        {
            tables.entry(sizes).or_insert_with_key(|sizes| {
                table.resize(table.len().next_multiple_of(paging.alignment as usize / 4), Quantity(0));
                table.extend(sizes.iter().map(|&size| formulas.size(size)));
                table_slot(table.len() - sizes.len(), sizes.len())
            });
        }
        let start = (4 * table.len() as u64).next_multiple_of(paging.alignment);
        let (offsets, temporaries) = arena_layout(self.flow, lives, (start, paging), &mut formulas);
        let commands =
            Vec::from_iter((start > 0).then(|| Command::Write { to: table_slot(0, table.len()), values: table }));
        let turns = if self.machine.shader().is_some() { count_turns(self.flow, steps) } else { BTreeMap::new() };
        let mut writer = Writer {
            module: self,
            lives,
            binds: 0,
            formulas,
            offsets,
            tables,
            turns,
            commands,
            temporaries,
            ends: vec![temporaries],
        };

        let mut requirements = Vec::new();
        for (position, step) in steps.iter().enumerate() {
            match step {
                Step::Require(requirement) if writer.binds == 0 => requirements.push(requirement.clone()),
                _ => writer.step(step),
            }
            writer.commands.extend(after.get(position).into_iter().flatten().cloned());
        }
        let late = late_outputs(self.flow, steps).into_values().map(|id| writer.slot(id)).collect();
        let Writer { mut formulas, commands, ends, .. } = writer;

        let bundles = used.iter().flat_map(|(number, renaming)| {
            self.wirings
                .get(*number)
                .into_iter()
                .flat_map(|wiring| &wiring.groups)
                .map(|group| renaming.array(group.array))
        });
        let arrays = lives.spans.keys().map(|id| self.flow.buffers[id.index()].array).chain(bundles);
        requirements.extend(arrays.filter_map(|array| limits::of_array(self.machine, array)));
        requirements.extend(used.iter().flat_map(|(number, renaming)| {
            limits::of_dispatch(self.machine, &self.flow.dispatches[*number], renaming)
        }));
        let mut checks: Vec<Check> = Requirement::distinct(requirements).iter().map(|x| formulas.check(x)).collect();

        let scratches = used
            .iter()
            .map(|(number, renaming)| renaming.apply(self.kernels[*number].scratch_bytes()))
            .filter(|bytes| bytes.is_open());
        let scratches: Vec<Quantity> = scratches.map(|bytes| formulas.size(bytes)).collect();
        let scratch_bytes = greatest(scratches.into_iter(), 0, &mut formulas);
        let arena_bytes = greatest(ends.into_iter(), 0, &mut formulas);
        let most_arena = if self.machine.shader().is_some() { u64::MAX } else { limits::most_bytes(self.machine) };
        for (left, most) in
            [(arena_bytes, most_arena), (scratch_bytes, MAX_OPEN)].into_iter().filter(|x| x.0.fixed().is_none())
        {
            let (what, location) =
                ("it needs too many bytes of working memory for this target".into(), Location::default());
            checks.push(Check {
                left,
                relation: Relation::AtMost,
                right: most.min(1 << 52).into(),
                what,
                location,
                inputs: Vec::new(),
            });
        }
        let results = results.iter().map(|&extent| formulas.size(extent)).collect();
        Template {
            formulas: formulas.finish(),
            checks,
            results,
            late,
            arena_bytes,
            scratch_bytes,
            commands,
            ..Template::default()
        }
    }
}

/// Writes one function's commands.
struct Writer<'a> {
    module: &'a Module<'a>,
    lives: &'a Lives,
    /// How many binds it has written.
    binds: usize,
    formulas: Formulas,
    /// Of the temporaries.
    offsets: BTreeMap<BufferId, Quantity>,
    /// Where each list of sizes lies.
    tables: BTreeMap<Vec<Size>, Slot>,
    /// Of the counted loops, by their flags.
    turns: BTreeMap<BufferId, u64>,
    commands: Vec<Command>,
    /// Where the temporaries end, and where anything in the arena does.
    temporaries: Quantity,
    ends: Vec<Quantity>,
}

impl Writer<'_> {
    fn slot(&mut self, id: BufferId) -> Slot {
        let buffer = self.module.flow.buffers[id.index()];
        let (pool, offset) = match buffer.place {
            Place::Input(number) => (Pool::Input(number), Quantity(0)),
            Place::Output(number) => (Pool::Output(number), Quantity(0)),
            Place::Constant(number) => (Pool::Constant(number), Quantity(0)),
            Place::Temporary | Place::Late(_) => (Pool::Arena, self.offsets[&id]),
            Place::State => (Pool::State, self.module.state[&id].into()),
        };
        Slot { pool, offset, bytes: self.formulas.size(buffer.array.bytes()) }
    }

    /// Leaves room for a jump whose target is not yet known.
    fn hole(&mut self) -> usize {
        self.commands.push(Command::Jump(0));
        self.commands.len() - 1
    }

    fn here(&self) -> u32 {
        self.commands.len() as u32
    }

    fn steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Call { dispatch, bindings, origins, renaming } => self.call(*dispatch, bindings, origins, renaming),
            Step::Copy { from, to } => {
                let [held, room] = [from, to].map(|id| self.module.flow.buffers[id.index()].array.bytes());
                let bytes = self.formulas.size(held * room.one_if_at_most(held));
                let slots = [*from, *to].map(|id| Slot { bytes, ..self.slot(id) });
                self.commands.extend(copies(slots, 0, Paging::of(self.module.machine), &mut self.formulas));
            }
            Step::Require(requirement) => self.commands.push(Command::Require(self.formulas.check(requirement))),
            Step::Bind(bind) => self.bind(bind),
            Step::While { test, flag, body } => {
                let start = self.here();
                self.steps(test);
                let branch = self.hole();
                self.steps(body);
                self.commands.push(Command::Jump(start));
                let (targets, turns) = (vec![self.here(), branch as u32 + 1], self.turns.get(flag).copied());
                self.commands[branch] = Command::Branch { on: self.slot(*flag), targets, turns };
            }
            Step::Case { selector, branches } => {
                let (branch, mut targets, mut exits) = (self.hole(), Vec::new(), Vec::new());
                for steps in branches {
                    targets.push(self.here());
                    self.steps(steps);
                    exits.push(self.hole());
                }
                self.commands[branch] = Command::Branch { on: self.slot(*selector), targets, turns: None };
                let end = Command::Jump(self.here());
                exits.into_iter().for_each(|exit| self.commands[exit] = end.clone());
            }
        }
    }

    /// New sizes may shift whatever lies in the arena and is in use both before and after.
    fn bind(&mut self, flow::Bind { symbols, from, moves }: &flow::Bind) {
        let (now, mut slots) =
            (self.lives.binds[self.binds], Vec::from_iter(moves.iter().map(|pair| pair.map(|id| self.slot(id)))));
        for (&id, &(first, last)) in &self.lives.spans {
            if first < now && now < last && self.offsets.get(&id).is_some_and(|offset| offset.fixed().is_none()) {
                slots.push([self.slot(id); 2]);
            }
        }
        let from = from.map(|id| self.slot(id));
        self.commands.push(Command::Bind { symbols: symbols.clone(), from, moves: slots });
        self.binds += 1;
    }

    fn call(&mut self, number: u32, parts: &[flow::Part], origins: &[Location], renaming: &Renaming) {
        let Module { flow, kernels, wirings, machine, .. } = *self.module;
        let slot = |(part, array): (&flow::Part, &flow::Array)| {
            let whole = self.slot(part.buffer);
            part_of(whole, (part.start * array.dtype.bytes()).into(), renaming.apply(array.bytes()), &mut self.formulas)
        };
        let mut bindings: Vec<Slot> = parts.iter().zip(&flow.dispatches[number as usize].bindings).map(slot).collect();
        let (kernel, mut after) = (&kernels[number as usize], Vec::new());
        if let Some(wiring) = wirings.get(number as usize) {
            let wired =
                wiring.connect((&bindings, renaming), self.temporaries, Paging::of(machine), &mut self.formulas);
            self.commands.extend(wired.before);
            self.ends.push(wired.end);
            (bindings, after) = (wired.bindings, wired.after);
        }
        bindings.extend(self.tables.get(&sizes_of(kernel, renaming)));
        let tiles = kernel.tiles.is_open().then(|| self.formulas.size(renaming.apply(kernel.tiles)));
        self.commands.push(Command::Dispatch { kernel: number, bindings, origins: origins.to_vec(), tiles });
        self.commands.extend(after);
    }
}

/// So many bytes of a slot, from `start` on.
pub fn part_of(slot: Slot, start: Size, bytes: Size, formulas: &mut Formulas) -> Slot {
    let start = formulas.size(start);
    Slot { offset: formulas.add(Formula::Add(slot.offset, start)), bytes: formulas.size(bytes), ..slot }
}

/// A copy in pieces, none of which crosses the end of a page. One slot may start `skew` bytes into a buffer.
pub fn copies(
    [from, to]: [Slot; 2],
    skew: u64,
    Paging { page_bytes, .. }: Paging,
    formulas: &mut Formulas,
) -> Vec<Command> {
    let Some(bytes) = to.bytes.fixed() else { return vec![Command::Copy { from, to }] };
    let (mut pieces, mut done) = (Vec::new(), 0);
    while done < bytes {
        let room = (page_bytes - (done % page_bytes).max((skew + done) % page_bytes)).min(bytes - done);
        let [from, to] = [from, to].map(|slot| part_of(slot, done.into(), room.into(), formulas));
        pieces.push(Command::Copy { from, to });
        done += room;
    }
    pieces
}
