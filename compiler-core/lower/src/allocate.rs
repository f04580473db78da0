//! Lowers the flow level's steps to the VM's commands, and gives every buffer its bytes.
//!
//! Temporaries share one arena by liveness. Each takes the lowest gap that fits, so a model keeps returning to the
//! same few places while they are in cache. A constant that only the initializer reads is released after its last use.

use std::collections::BTreeMap;

use davit_ir::flow::{self, BufferId, Place, Step};
use davit_ir::hal::{self, ALIGNMENT, Command, Function, Pool, Slot};
use davit_ir::kernel::Kernel;
use davit_ir::machine::{Machine, Shader};

/// Where in a pool a buffer may lie.
#[derive(Clone, Copy)]
pub struct Paging {
    pub alignment: u64,
    /// A buffer crosses the end of a page only if it starts at one.
    pub page_bytes: u64,
}

impl Paging {
    pub const NONE: Paging = Paging { alignment: ALIGNMENT, page_bytes: u64::MAX };

    pub fn of(machine: &Machine) -> Paging {
        let paged = |shader: Shader| Paging { alignment: hal::BINDING_ALIGNMENT, page_bytes: shader.page_bytes };
        machine.shader().map_or(Paging::NONE, paged)
    }

    /// Even an empty buffer takes some room, so that it can be bound.
    pub fn padded(self, bytes: u64) -> u64 {
        bytes.max(1).next_multiple_of(self.alignment)
    }

    /// The first place from `offset` on.
    pub fn fit(self, offset: u64, bytes: u64) -> u64 {
        let fits = (offset % self.page_bytes).saturating_add(bytes) <= self.page_bytes;
        if fits { offset } else { offset.next_multiple_of(self.page_bytes) }
    }
}

/// Where each buffer of the state lies, and the size of the whole.
pub fn state_layout(flow: &flow::Program, paging: Paging) -> (BTreeMap<BufferId, u64>, u64) {
    let (mut offsets, mut end) = (BTreeMap::new(), 0);
    for (number, buffer) in (0..).zip(&flow.buffers).filter(|(_, buffer)| buffer.place == Place::State) {
        let offset = paging.fit(end, buffer.array.bytes());
        end = paging.padded(buffer.array.bytes()).saturating_add(offset);
        offsets.insert(BufferId(number), offset);
    }
    (offsets, end)
}

pub fn allocate(flow: &flow::Program, kernels: &[Kernel], paging: Paging) -> hal::Program {
    let (state, state_bytes) = state_layout(flow, paging);
    let slot = |(number, buffer): (u32, &flow::Buffer)| {
        let (pool, offset) = match buffer.place {
            Place::Input(number) => (Pool::Input(number), 0),
            Place::Output(number) => (Pool::Output(number), 0),
            Place::Constant(number) => (Pool::Constant(number), 0),
            Place::Temporary => (Pool::Arena, 0),
            Place::State => (Pool::State, state[&BufferId(number)]),
        };
        Slot { pool, offset, bytes: buffer.array.bytes() }
    };
    let mut slots: Vec<Slot> = (0..).zip(&flow.buffers).map(slot).collect();
    let entry_lives: Vec<Lives> = flow.entries.iter().map(|steps| Lives::of(steps)).collect();
    let entries = flow
        .entries
        .iter()
        .zip(&entry_lives)
        .map(|(steps, lives)| function(flow, steps, lives, &mut slots, &[], paging))
        .collect();

    let lives = Lives::of(&flow.initializer);
    let mut releases = vec![Vec::new(); flow.initializer.len()];
    for (id, &(_, last)) in &lives.spans {
        if let Pool::Constant(number) = slots[id.index()].pool
            && !entry_lives.iter().any(|entry| entry.spans.contains_key(id))
        {
            releases[last].push(Command::Release(number));
        }
    }
    let initializer = function(flow, &flow.initializer, &lives, &mut slots, &releases, paging);
    let describe = |kernel: &Kernel| hal::Kernel {
        name: kernel.name.clone(),
        tiles: kernel.tiles,
        scratch_bytes: kernel.scratch_bytes(),
        threads: kernel.threads,
    };
    hal::Program { kernels: kernels.iter().map(describe).collect(), state_bytes, initializer, entries }
}

/// For each buffer, the first and last moment at which it must hold its contents. A moment is one call or copy.
#[derive(Default)]
struct Lives {
    spans: BTreeMap<BufferId, (usize, usize)>,
    now: usize,
}

impl Lives {
    fn of(steps: &[Step]) -> Lives {
        let mut lives = Lives::default();
        lives.walk(steps, &mut Vec::new());
        lives
    }

    /// `touched` gathers the buffers that the steps use.
    fn walk(&mut self, steps: &[Step], touched: &mut Vec<BufferId>) {
        for step in steps {
            match step {
                Step::Call { bindings, .. } => {
                    self.touch(&Vec::from_iter(bindings.iter().map(|part| part.buffer)), touched)
                }
                Step::Copy { from, to } => self.touch(&[*from, *to], touched),
                Step::Case { selector, branches } => {
                    self.touch(&[*selector], touched);
                    branches.iter().for_each(|branch| self.walk(branch, touched));
                }
                Step::While { test, flag, body } => {
                    let (start, mut inside) = (self.now, Vec::new());
                    self.walk(test, &mut inside);
                    self.touch(&[*flag], &mut inside);
                    self.walk(body, &mut inside);
                    // The next turn needs again whatever came from before the loop.
                    inside.retain(|id| self.spans[id].0 < start);
                    self.touch(&inside, touched);
                }
            }
        }
    }

    fn touch(&mut self, buffers: &[BufferId], touched: &mut Vec<BufferId>) {
        for &id in buffers {
            self.spans.entry(id).or_insert((self.now, 0)).1 = self.now;
        }
        touched.extend(buffers);
        self.now += 1;
    }
}

/// `after` holds further commands for after each of the outermost steps.
fn function(
    flow: &flow::Program,
    steps: &[Step],
    lives: &Lives,
    slots: &mut [Slot],
    after: &[Vec<Command>],
    paging: Paging,
) -> Function {
    let mut temporaries: Vec<_> = lives.spans.iter().filter(|(id, _)| slots[id.index()].pool == Pool::Arena).collect();
    temporaries.sort_by_key(|&(_, span)| span);
    // The end and the last moment of what lies at each offset.
    let mut live: BTreeMap<u64, (u64, usize)> = BTreeMap::new();
    let mut arena_bytes = 0;
    for (id, &(first, last)) in temporaries {
        live.retain(|_, &mut (_, until)| until >= first);
        let (size, mut offset) = (paging.padded(slots[id.index()].bytes), 0u64);
        for (&start, &(end, _)) in &live {
            if offset.saturating_add(size) <= start {
                break;
            }
            offset = paging.fit(end.max(offset), size);
        }
        slots[id.index()].offset = offset;
        live.insert(offset, (offset.saturating_add(size), last));
        arena_bytes = offset.saturating_add(size).max(arena_bytes);
    }
    let mut commands = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        flatten(flow, std::slice::from_ref(step), slots, &mut commands);
        commands.extend(after.get(position).into_iter().flatten().cloned());
    }
    Function { arena_bytes, commands }
}

fn flatten(flow: &flow::Program, steps: &[Step], slots: &[Slot], commands: &mut Vec<Command>) {
    let slot = |id: &BufferId| slots[id.index()];
    // Leaves room for a jump whose target is not yet known.
    let hole = |commands: &mut Vec<Command>| {
        commands.push(Command::Jump(0));
        commands.len() - 1
    };
    for step in steps {
        match step {
            Step::Call { dispatch, bindings, origins } => {
                let part = |(part, array): (&flow::Part, &flow::Array)| {
                    let whole = slot(&part.buffer);
                    Slot { offset: whole.offset + part.start * array.dtype.bytes(), bytes: array.bytes(), ..whole }
                };
                let bindings = bindings.iter().zip(&flow.dispatches[*dispatch as usize].bindings).map(part).collect();
                commands.push(Command::Dispatch { kernel: *dispatch, bindings, origins: origins.clone() });
            }
            Step::Copy { from, to } => commands.push(Command::Copy { from: slot(from), to: slot(to) }),
            Step::While { test, flag, body } => {
                let start = commands.len() as u32;
                flatten(flow, test, slots, commands);
                let branch = hole(commands);
                flatten(flow, body, slots, commands);
                commands.push(Command::Jump(start));
                commands[branch] = Command::Branch {
                    on: slot(flag),
                    targets: vec![commands.len() as u32, branch as u32 + 1],
                    turns: None,
                };
            }
            Step::Case { selector, branches } => {
                let (branch, mut targets, mut exits) = (hole(commands), Vec::new(), Vec::new());
                for steps in branches {
                    targets.push(commands.len() as u32);
                    flatten(flow, steps, slots, commands);
                    exits.push(hole(commands));
                }
                commands[branch] = Command::Branch { on: slot(selector), targets, turns: None };
                let end = Command::Jump(commands.len() as u32);
                exits.into_iter().for_each(|exit| commands[exit] = end.clone());
            }
        }
    }
}
