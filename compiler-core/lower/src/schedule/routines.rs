//! Hands tiles and packing to the back end's microkernels, where it has one for the job.
//!
//! Each function says whether it did. The library's other routines work on whole matrices, and would cost the passes
//! over memory that fusion saves.

use davit_ir::DType::{self, BF16, F16, F32};
use davit_ir::Size;
use davit_ir::flow::Access;
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Factors, Memory, Pack, Statement, Tile};
use davit_ir::machine::Machine;

use super::Context;
use super::loops::Span;
use super::tile::{Steps, past};
use crate::graph::axis;

/// Whether the tile must be a routine's, which is then the one to use a matrix unit.
pub fn takes_words(machine: &Machine, sums: DType, parts: u64) -> bool {
    machine.tile_routine && (parts == 4 || (parts == 2 && sums.is_float()))
}

/// The arguments are those of [`tile::emit`](super::tile::emit).
pub fn tile(b: &mut Builder, cx: &Context, tile: &Tile, parts: u64, panel_steps: Size) -> bool {
    let [sums, rows, panel] = [tile.sums, tile.rows[0], tile.panel].map(|address| cx.element(address.memory));
    let factors = match (sums, panel) {
        (F32, _) if takes_words(cx.machine, sums, parts) => Factors::Pairs,
        _ if takes_words(cx.machine, sums, parts) => {
            Factors::Bytes(if rows.is_signed() { DType::I8 } else { DType::U8 })
        }
        // The expansion streams several panels at once, which a routine cannot.
        (F32, F32 | F16 | BF16) if cx.machine.tile_routine && tile.columns <= tile.panel_stride => {
            Factors::Floats(panel)
        }
        _ => return false,
    };
    for first in (0..tile.columns).step_by(tile.panel_stride as usize) {
        let mut part = Tile { columns: tile.panel_stride.min(tile.columns - first), ..tile.clone() };
        if first > 0 {
            part.sums = past(b, tile.sums, Index::constant(first as i64));
            part.panel = past(b, tile.panel, Index::constant(panel_steps * first));
        }
        b.push(Statement::Tile(factors, Box::new(part)));
    }
    true
}

/// Copies what `load` reads in a box of its stage into a panel of `width` columns. The box spans the `pieces` of the
/// depth, and starts at `point`.
pub fn pack(
    b: &mut Builder,
    cx: &Context,
    (panel, width): (Memory, u64),
    load: &Access,
    point: &[Index],
    (columns, pieces): (u64, &[Span]),
) -> bool {
    let first_of_depth = point.len() - pieces.len();
    let steps: u64 = pieces.iter().map(Span::most).product();
    let Some(long) = pieces.iter().position(|piece| piece.most() == steps) else { return false };
    let stride = load.index.stride(axis(first_of_depth + long));
    let is_plain = load.index.stride(axis(first_of_depth - 1)) == Some(Size::ONE) && cx.element(load.memory) == F32;
    let Some(stride) = stride.filter(|_| cx.machine.tile_routine && is_plain && width < 128) else { return false };
    let from = b.address(load.memory, &cx.position(load.memory, load.index.at(point)));
    let (panel, steps) = (b.address(panel, &Index::default()), Steps { count: pieces[long].count(), stride }.run(b));
    b.push(Statement::Pack(Box::new(Pack { panel, width, from, columns, steps })));
    true
}
