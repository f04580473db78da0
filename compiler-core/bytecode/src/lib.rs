//! Turns MLIR bytecode into the generic form of MLIR text, which the importer then reads and checks as any other.
//!
//! The bytecode may be of StableHLO itself, or of VHLO, its versioned twin in a portable artifact. It may lie in a
//! serialized `jax.export.Exported`. This is a crate of its own so that a host need not carry it.

mod attributes;
mod container;
mod cursor;
mod operations;
mod properties;
mod text;
mod types;

use container::{Container, MAGIC};
use cursor::damaged;
use davit_ir::Result;
use text::Text;

/// Takes bytecode, or a FlatBuffer of `jax.export`.
pub fn to_text(file: &[u8]) -> Result<String> {
    let lacking = || damaged("it holds no module where `jax.export` puts one");
    let bytecode = if file.starts_with(MAGIC) { file } else { exported_module(file).ok_or_else(lacking)? };
    let container = Container::read(bytecode)?;
    let mut text = Text::new(&container, bytecode.len());
    text.module().map(|()| text.finish())
}

/// The field `mlir_module_serialized` of the root table. Later versions of the schema only add fields.
fn exported_module(file: &[u8]) -> Option<&[u8]> {
    const FIELD: usize = 13;
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?));
    let half = |at: usize| Some(usize::from(u16::from_le_bytes(*file.get(at..)?.first_chunk()?)));
    let table = word(0)? as usize;
    let fields = table.checked_add_signed((word(table)? as i32 as isize).checked_neg()?)?;
    let slot = Some(4 + 2 * FIELD).filter(|&slot| half(fields) > Some(slot))?;
    let offset = half(fields + slot).filter(|&offset| offset != 0)?;
    let vector = (table + offset).checked_add(word(table + offset)? as usize)?;
    file.get(vector..)?.get(4..)?.get(..word(vector)? as usize).filter(|module| module.starts_with(MAGIC))
}
