//! Connects a kernel's tensors to the few, bounded bindings that a shader has.
//!
//! A tensor that exceeds a page takes a binding for each. If that leaves too many, as it must for a sort of nine
//! arrays, the smallest tensors travel in a bundle: copies around the dispatch gather them in the arena.
//! An open tensor has one binding, and so has the list of sizes, which is never in a bundle.

use std::collections::BTreeSet;

use davit_ir::flow::Renaming;
use davit_ir::hal::{BINDING_ALIGNMENT, Formulas, Pool, Quantity};
use davit_ir::kernel::{Address, Array, Kernel, Memory, Statement, walk};
use davit_ir::machine::Shader;
use davit_ir::order::Order;
use davit_ir::order::tree;
use davit_ir::{Diagnostic, Result, Size};

use crate::allocate::{Command, Paging, Slot, copies, part_of};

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
    pub start: Size,
    len: Size,
    written: bool,
}

/// One dispatch's bindings, the copies around it, and where its bundles end in the arena.
pub struct Wired {
    pub before: Vec<Command>,
    pub bindings: Vec<Slot>,
    pub after: Vec<Command>,
    pub end: Quantity,
}

/// The start and length of each page of `len` things.
pub fn pages(len: Size, page: u64) -> Vec<(u64, Size)> {
    let Some(len) = len.fixed() else { return vec![(0, len)] };
    (0..len.max(1)).step_by(page as usize).map(|start| (start, page.min(len - start).into())).collect()
}

impl Wiring {
    pub fn of(kernel: &Kernel, shader: &Shader) -> Result<Wiring> {
        let tensors = &kernel.bindings[..kernel.bindings.len() - usize::from(!kernel.sizes.is_empty())];
        let is_open =
            !kernel.sizes.is_empty() || kernel.tiles.is_open() || tensors.iter().any(|array| array.len.is_open());
        let (room, mut written) = (shader.bindings - u64::from(is_open), vec![false; tensors.len()]);
        walk(&kernel.body, &mut |statement| {
            if let Statement::Store(Address { memory: Memory::Binding(number), .. }, _) = *statement {
                written[number as usize] = true;
            }
        });
        let mut cheapest: Vec<usize> = (0..written.len()).collect();
        cheapest.order_by(|&n| tensors[n].bytes().typical() << u32::from(written[n]));
        // Each tensor that is left out takes a binding.
        let fewest = cheapest.len().saturating_sub(room as usize);
        let mut choices =
            (fewest..=cheapest.len()).map(|count| Wiring::bundling(tensors, &written, &cheapest[..count]));
        let bindings = |wiring: &Wiring| -> u64 {
            wiring
                .groups
                .iter()
                .map(|group| (group.array.bytes().range().0.max(0) as u64).div_ceil(shader.page_bytes).max(1))
                .sum()
        };
        choices.find(|wiring| bindings(wiring) <= room).ok_or_else(|| {
            let bytes: u64 = tensors.iter().map(|array| array.bytes().range().0.max(0) as u64).sum();
            Diagnostic::limit(format!(
                "one kernel needs {bytes} bytes of tensors, and this target gives it {} bindings of {} bytes",
                shader.bindings, shader.page_bytes
            ))
            .help("use a smaller batch, or split the largest tensor")
        })
    }

    fn bundling(tensors: &[Array], written: &[bool], bundled: &[usize]) -> Wiring {
        let bundled: BTreeSet<usize> = tree(bundled.iter().copied());
        let mut groups: Vec<Group> = Vec::new();
        for (binding, &array) in tensors.iter().enumerate() {
            let size = array.dtype.bytes();
            let member = |start| Member { binding, start, len: array.len, written: written[binding] };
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
                None => groups.push(Group { array, members: vec![member(Size::ZERO)] }),
            }
        }
        Wiring { groups }
    }

    /// Connects the slots of a dispatch's tensors. Bundles go from `end` on in the arena.
    pub fn connect(
        &self,
        (slots, renaming): (&[Slot], &Renaming),
        end: Quantity,
        paging: Paging,
        formulas: &mut Formulas,
    ) -> Wired {
        let mut wired = Wired { before: Vec::new(), bindings: Vec::new(), after: Vec::new(), end };
        for Group { array, members } in &self.groups {
            let array = renaming.array(*array);
            let (mut whole, size) = (slots[members[0].binding], array.dtype.bytes());
            if members.len() > 1 {
                (whole.offset, wired.end) = paging.place(wired.end, array.bytes(), formulas);
                whole.pool = Pool::Arena;
                for &Member { binding, start, len, written } in members {
                    let (start, len) = (renaming.apply(start), renaming.apply(len));
                    let (own, lent) = (slots[binding], part_of(whole, start * size, len * size, formulas));
                    let skew = (start * size).fixed().unwrap_or(0);
                    wired.before.extend(copies([own, lent], skew, paging, formulas));
                    wired.after.extend(copies([lent, own], skew, paging, formulas).into_iter().filter(|_| written));
                }
            }
            let pages = pages(array.bytes(), paging.page_bytes).into_iter();
            wired.bindings.extend(pages.map(|(start, bytes)| part_of(whole, start.into(), bytes, formulas)));
        }
        wired
    }
}
