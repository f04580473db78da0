//! Where buffers lie in the state and the arena.
//!
//! Temporaries share one arena by liveness. Each takes the lowest gap that fits, so a model keeps returning to the
//! same few places while they are in cache. That is worked out for typical sizes, and gives an order: in a call, each
//! starts where the last of those ends that lie below it and are in use with it.

use std::collections::BTreeMap;

use davit_ir::Size;
use davit_ir::flow::{self, BufferId, Place};
use davit_ir::hal::{self, ALIGNMENT, Formula, Formulas, Quantity};
use davit_ir::machine::{Machine, Shader};
use davit_ir::order::Order;
use davit_ir::order::distinct;

use super::lives::Lives;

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

    /// The same in a call: the start and the padded end. An open buffer is no larger than a page.
    pub fn place(self, mut offset: Quantity, bytes: Size, formulas: &mut Formulas) -> (Quantity, Quantity) {
        let padded = if self.page_bytes == u64::MAX && bytes.is_open() { bytes.max(0) } else { bytes.max(1) };
        let padded = padded.next_multiple_of(self.alignment);
        if self.page_bytes != u64::MAX {
            let reach = formulas.size(if padded.is_open() { padded - 1 } else { padded.min(self.page_bytes) - 1 });
            let last = formulas.add(Formula::Add(offset, reach));
            let page = formulas.add(Formula::Div(last, self.page_bytes.into()));
            let page_start = formulas.add(Formula::Mul(page, self.page_bytes.into()));
            offset = formulas.add(Formula::Max(offset, page_start));
        }
        let padded = formulas.size(padded);
        (offset, formulas.add(Formula::Add(offset, padded)))
    }
}

/// Where each buffer of the state lies, and the size of the whole.
pub fn state_layout(flow: &flow::Program, paging: Paging) -> (BTreeMap<BufferId, u64>, u64) {
    let (mut offsets, mut end) = (BTreeMap::new(), 0);
    for (number, buffer) in (0..).zip(&flow.buffers).filter(|(_, buffer)| buffer.place == Place::State) {
        let offset = paging.fit(end, buffer.array.bytes().typical());
        end = paging.padded(buffer.array.bytes().typical()).saturating_add(offset);
        offsets.insert(BufferId(number), offset);
    }
    (offsets, end)
}

/// The offset of each temporary, from `start` on, and the end of the last.
pub fn arena_layout(
    flow: &flow::Program,
    lives: &Lives,
    (start, paging): (u64, Paging),
    formulas: &mut Formulas,
) -> (BTreeMap<BufferId, Quantity>, Quantity) {
    let bytes = |id: BufferId| flow.buffers[id.index()].array.bytes();
    // If all is fixed, the nearest neighbours say as much as all the others.
    let reach = if lives.spans.keys().any(|&id| bytes(id).is_open()) { usize::MAX } else { 1 };
    let mut temporaries: Vec<_> = lives.spans.iter().filter(|(id, _)| flow.buffers[id.index()].is_in_arena()).collect();
    temporaries.order_by(|&(_, span)| span);
    // What lies at each typical offset, with its end and its last moment.
    let mut live: BTreeMap<u64, (BufferId, u64, usize)> = BTreeMap::new();
    let mut below: BTreeMap<(u64, BufferId), Vec<BufferId>> = BTreeMap::new();
    for (&id, &(first, last)) in temporaries {
        live.retain(|_, &mut (.., until)| until >= first);
        let (size, mut offset) = (paging.padded(bytes(id).typical()), start);
        for (&from, &(_, end, _)) in &live {
            if offset.saturating_add(size) <= from {
                break;
            }
            offset = paging.fit(end.max(offset), size);
        }

        below.insert((offset, id), live.range(..offset).rev().take(reach).map(|(_, other)| other.0).collect());
        for (&from, other) in live.range(offset..).take(reach) {
            below.entry((from, other.0)).or_default().push(id);
        }
        live.insert(offset, (id, offset.saturating_add(size), last));
    }
    let (mut offsets, mut ends) = (BTreeMap::new(), BTreeMap::new());
    for ((_, id), others) in below {
        let floor = greatest(others.iter().map(|other| ends[other]), start, formulas);
        let (offset, end) = paging.place(floor, bytes(id), formulas);
        offsets.insert(id, offset);
        ends.insert(id, end);
    }
    (offsets, greatest(ends.into_values(), start, formulas))
}

/// The greatest of some quantities that are at least `least`, or that if there are none.
pub fn greatest(all: impl Iterator<Item = Quantity>, least: u64, formulas: &mut Formulas) -> Quantity {
    distinct(all).into_iter().rev().reduce(|x, y| formulas.add(Formula::Max(x, y))).unwrap_or(least.into())
}
