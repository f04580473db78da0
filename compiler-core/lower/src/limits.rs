//! How large things may be on a machine. Fixed sizes are checked now, and open ones by each call.

use davit_ir::flow::{Array, Dispatch, Renaming};
use davit_ir::machine::Machine;
use davit_ir::size::MAX_OPEN;
use davit_ir::tensor::Requirement;
use davit_ir::types::volume;
use davit_ir::{DType, Diagnostic, Result, Size};

/// A GPU counts in 32 bits up to this, which leaves room to round up to whole tiles.
pub const GPU_COUNT: u64 = 1 << 30;

/// Offsets are signed, so a buffer may span half of the address space.
fn address_bits(machine: &Machine) -> u32 {
    if machine.index == DType::I32 { 31 } else { 62 }
}

pub fn most_bytes(machine: &Machine) -> u64 {
    (1 << address_bits(machine)) - 1
}

pub fn check_addressable(machine: &Machine, what: &str, bytes: u64) -> Result<()> {
    if bytes > most_bytes(machine) {
        let bits = address_bits(machine);
        return Err(Diagnostic::limit(format!(
            "{what} of {bytes} bytes is too large: this target's limit is 2^{bits}"
        )));
    }
    Ok(())
}

fn most_elements(machine: &Machine) -> u64 {
    if machine.gpu.is_some() { GPU_COUNT - 1 } else { MAX_OPEN }
}

/// What lets a kernel index an open array. A shader has one binding for it.
pub fn of_array(machine: &Machine, array: Array) -> Option<Requirement> {
    let bytes = machine.shader().map_or(most_bytes(machine), |shader| shader.page_bytes);
    let most = most_elements(machine).min(bytes / array.dtype.bytes());
    array.len.is_open().then(|| Requirement::at_most(array.len, most, "a tensor has too many elements for this target"))
}

/// What lets a kernel count and divide its positions in 32 bits.
pub fn of_dispatch(machine: &Machine, dispatch: &Dispatch, renaming: &Renaming) -> impl Iterator<Item = Requirement> {
    let counts = dispatch.stages.iter().flat_map(|stage| [volume(&stage.extents), volume(&stage.depth)]);
    let require = |count: Size| {
        Requirement::at_most(count, most_elements(machine), "a tensor has too many elements for this target")
    };
    counts.filter(|count| count.is_open()).map(|count| renaming.apply(count)).map(require)
}
