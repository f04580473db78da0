//! Connects a kernel's tensors to the few, bounded bindings that a shader has.
//!
//! A tensor that exceeds a page takes a binding for each. If that leaves too many, as it must for a sort of nine
//! arrays, the smallest tensors travel in a bundle: copies around the dispatch gather them in the arena.

use std::collections::BTreeSet;

use davit_ir::hal::{BINDING_ALIGNMENT, Command, Function, Pool, Slot};
use davit_ir::kernel::{Address, Array, Kernel, Memory, Statement, walk};
use davit_ir::machine::Shader;
use davit_ir::{Diagnostic, Result};

use crate::allocate::Paging;

pub struct Wiring {
    pub groups: Vec<Group>,
}

/// One of the kernel's bindings, or a bundle of several whose elements have one size.
pub struct Group {
    pub array: Array,
    pub members: Vec<Member>,
}

pub struct Member {
    pub binding: usize,
    /// Its first element in the group.
    pub start: u64,
    written: bool,
}

impl Wiring {
    pub fn of(kernel: &Kernel, shader: &Shader) -> Result<Wiring> {
        let mut written = vec![false; kernel.bindings.len()];
        walk(&kernel.body, &mut |statement| {
            if let Statement::Store(Address { memory: Memory::Binding(number), .. }, _) = *statement {
                written[number as usize] = true;
            }
        });
        let mut cheapest: Vec<usize> = (0..written.len()).collect();
        cheapest.sort_by_key(|&n| kernel.bindings[n].bytes() << u32::from(written[n]));
        // Each tensor that is left out takes a binding.
        let fewest = cheapest.len().saturating_sub(shader.bindings as usize);
        let mut choices = (fewest..=cheapest.len()).map(|count| Wiring::bundling(kernel, &written, &cheapest[..count]));
        let bindings = |wiring: &Wiring| -> u64 {
            wiring.groups.iter().map(|group| group.array.bytes().div_ceil(shader.page_bytes).max(1)).sum()
        };
        choices.find(|wiring| bindings(wiring) <= shader.bindings).ok_or_else(|| {
            let bytes: u64 = kernel.bindings.iter().map(|array| array.bytes()).sum();
            Diagnostic::limit(format!(
                "one kernel needs {bytes} bytes of tensors, and this target gives it {} bindings of {} bytes",
                shader.bindings, shader.page_bytes
            ))
            .help("use a smaller batch, or split the largest tensor")
        })
    }

    fn bundling(kernel: &Kernel, written: &[bool], bundled: &[usize]) -> Wiring {
        let bundled: BTreeSet<usize> = bundled.iter().copied().collect();
        let mut groups: Vec<Group> = Vec::new();
        for (binding, &array) in kernel.bindings.iter().enumerate() {
            let size = array.dtype.bytes();
            let member = |start| Member { binding, start, written: written[binding] };
            let joins = |group: &&mut Group| {
                group.array.dtype.bytes() == size
                    && [binding, group.members[0].binding].iter().all(|n| bundled.contains(n))
            };
            match groups.iter_mut().find(joins) {
                Some(group) => {
                    let start = group.array.len.next_multiple_of(BINDING_ALIGNMENT / size);
                    group.array = Array { dtype: array.dtype.unsigned(), len: start + array.len };
                    group.members.push(member(start));
                }
                None => groups.push(Group { array, members: vec![member(0)] }),
            }
        }
        Wiring { groups }
    }

    /// The commands for one dispatch. Bundles go from `end` on in the arena, which moves past them.
    fn dispatch(&self, dispatch: &Command, end: &mut u64, paging: Paging) -> Vec<Command> {
        let Command::Dispatch { kernel, bindings: slots, origins } = dispatch else { unreachable!("it has bindings") };
        let (mut commands, mut after, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
        for Group { array, members } in &self.groups {
            let mut whole = slots[members[0].binding];
            if members.len() > 1 {
                whole = Slot { pool: Pool::Arena, offset: paging.fit(*end, array.bytes()), bytes: array.bytes() };
                *end = whole.offset + paging.padded(whole.bytes);
                for &Member { binding, start, written } in members {
                    let own = slots[binding];
                    let lent = Slot { offset: whole.offset + start * array.dtype.bytes(), bytes: own.bytes, ..whole };
                    commands.extend(copies(own, lent, paging));
                    after.extend(copies(lent, own, paging).into_iter().filter(|_| written));
                }
            }
            let pages = (0..whole.bytes.max(1)).step_by(paging.page_bytes as usize);
            bindings.extend(pages.map(|start| part(whole, start, paging.page_bytes)));
        }
        commands.push(Command::Dispatch { kernel: *kernel, bindings, origins: origins.clone() });
        commands.into_iter().chain(after).collect()
    }
}

/// Up to `most` bytes of a slot, from `start` on.
fn part(slot: Slot, start: u64, most: u64) -> Slot {
    Slot { offset: slot.offset + start, bytes: most.min(slot.bytes - start), ..slot }
}

/// A copy in pieces, none of which crosses the end of a page.
fn copies(from: Slot, to: Slot, Paging { page_bytes, .. }: Paging) -> Vec<Command> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    while done < to.bytes {
        let room = page_bytes - ((from.offset + done) % page_bytes).max((to.offset + done) % page_bytes);
        pieces.push(Command::Copy { from: part(from, done, room), to: part(to, done, room) });
        done += room;
    }
    pieces
}

/// Makes a function's commands suit the wired kernels, so that every slot lies within one page.
pub fn rewire(function: &mut Function, wirings: &[Wiring], paging: Paging) {
    let (mut commands, mut moved, temporaries) = (Vec::new(), Vec::new(), function.arena_bytes);
    for command in &function.commands {
        moved.push(commands.len() as u32);
        match command {
            Command::Dispatch { kernel, .. } => {
                let mut end = temporaries;
                commands.extend(wirings[*kernel as usize].dispatch(command, &mut end, paging));
                function.arena_bytes = function.arena_bytes.max(end);
            }
            Command::Copy { from, to } => commands.extend(copies(*from, *to, paging)),
            _ => commands.push(command.clone()),
        }
    }
    moved.push(commands.len() as u32);
    for command in &mut commands {
        let targets = match command {
            Command::Branch { targets, .. } => targets,
            Command::Jump(target) => std::slice::from_mut(target),
            _ => continue,
        };
        targets.iter_mut().for_each(|target| *target = moved[*target as usize]);
    }
    function.commands = commands;
}
