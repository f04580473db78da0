//! The ops that model formats have and the tensor level lacks, spelled with those that it has.
//!
//! Nothing here knows a format. Each function checks what it is given, so an importer only has to read attributes.

pub mod arrays;
pub mod bits;
pub mod complex;
pub mod contraction;
pub mod elementary;
pub mod forest;
pub mod formula;
pub mod fourier;
pub mod indexing;
pub mod linalg;
pub mod lookup;
pub mod loops;
pub mod ordering;
pub mod packing;
mod phases;
pub mod quantized;
pub mod random;
pub mod selection;
pub mod sizes;
pub mod special;
pub mod storage;
pub mod suppression;
pub mod window;

use davit_ir::Result;
use davit_ir::ensure;
use davit_ir::tensor::distinct;
use davit_ir::text::list;

/// The axes below `rank` that are in none of `groups`. Refuses groups that repeat an axis or exceed the rank.
fn other_axes(rank: usize, groups: &[&[usize]], of: &str) -> Result<Vec<usize>> {
    let taken = groups.concat();
    ensure!(distinct(&taken, rank), "[{}] are not distinct axes of {of}, whose rank is {rank}", list(&taken));
    Ok((0..rank).filter(|axis| !taken.contains(axis)).collect())
}
