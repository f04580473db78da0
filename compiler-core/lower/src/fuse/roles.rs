//! Decides whether a contraction is a batch of matrix products, and which of its sides is packed.
//!
//! The tile operation pays when each loaded element meets several of the other side. Dot products, depthwise
//! convolutions and a vector times an unpacked matrix have no such reuse, and run as reductions.

use davit_ir::Size;
use davit_ir::index::Index;
use davit_ir::types::volume;

use crate::graph::axis;

/// With fewer rows or columns than this, packing costs more than the tile saves.
const LEAST_REUSE: u64 = 4;

const THIN_COLUMNS: u64 = 8;
const MANY: u64 = 256;

/// The result's axes, by what they mean to the tile.
pub struct Roles {
    /// The operand that supplies the columns, 0 or 1.
    pub packed: usize,
    pub batch: Vec<usize>,
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
}

/// One operand of a contraction.
pub struct Side<'a> {
    pub map: &'a [Index],
    /// Whether it is known at load, and so is packed for free.
    pub early: bool,
    /// The axis of the contraction's space along which it is contiguous in its source.
    pub contiguous: Option<usize>,
}

/// `read_along` is the result's axis that becomes the innermost, if it is only transposed, as a weight's gradient is.
pub fn roles(sides: [Side; 2], shape: &[Size], depth: &[Size], read_along: Option<usize>) -> Option<Roles> {
    let uses = |side: usize, number: usize| sides[side].map.iter().any(|index| index.uses(axis(number)));
    let only = |side: usize| (0..shape.len()).filter(|&n| uses(side, n) && !uses(1 - side, n)).collect::<Vec<_>>();
    let size = |side: usize| only(side).iter().map(|&number| shape[number].typical()).product::<u64>();
    let linear = |index: &Index| (0..depth.len()).all(|number| index.stride(axis(shape.len() + number)).is_some());
    // A few columns beside many rows that can be read where they are: empty lanes cost less than packing those.
    let is_thin = |side: usize| {
        let streams = sides[1 - side].contiguous >= Some(shape.len()) && !sides[1 - side].early;
        (2..=THIN_COLUMNS).contains(&size(side)) && size(1 - side) >= MANY && streams
    };
    // A few rows beside a matrix that is a panel as it stands.
    let is_panel = |side: usize| {
        let along_columns = sides[side].contiguous.is_some_and(|number| only(side) == [number]);
        size(1 - side) >= 2 && size(side) >= MANY && along_columns
    };
    let fits = |side: usize| {
        let reused = sides[side].early || size(1 - side) >= LEAST_REUSE || is_panel(side);
        ((size(side) >= LEAST_REUSE && reused) || is_thin(side)) && sides[1 - side].map.iter().all(linear)
    };
    // Failing a constant, prefer a side that fills vectors, and then the one whose axis is innermost in the result.
    let merit = |&side: &usize| {
        let last = only(side).last().copied();
        (sides[side].early, is_thin(side), size(side).min(8), last == read_along, last)
    };
    let packed = (0..2).filter(|&side| volume(depth).typical() > 1 && fits(side)).max_by_key(merit)?;
    let batch = (0..shape.len()).filter(|&n| shape[n] != 1 && uses(0, n) == uses(1, n)).collect();
    Some(Roles { packed, batch, rows: only(1 - packed), columns: only(packed) })
}
