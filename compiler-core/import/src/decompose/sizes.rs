//! Makes extents agree that may be open, and so cannot simply be compared.

use davit_ir::scalar::ScalarOp;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, Size, TensorType};

use super::arrays::fold;

/// Requires two extents to be equal, and gives the simpler.
pub fn agree(b: &mut Builder, x: Size, y: Size, what: &str) -> Result<Size> {
    b.require_equal(x, y, what)?;
    Ok(if y.is_open() { x } else { y })
}

/// Requires two shapes of one rank to be equal.
pub fn agree_all(b: &mut Builder, x: &[Size], y: &[Size], what: &str) -> Result<()> {
    x.iter().zip(y).try_for_each(|(x, y)| b.require_equal(x, y, what))
}

/// Gives each value the shape of its type, where only open extents keep them apart. What else differs is left for the
/// op that takes them to refuse.
pub fn conform_all(b: &mut Builder, values: &[Value], types: &[TensorType], what: &str) -> Result<Vec<Value>> {
    let mut values = values.to_vec();
    for (value, ty) in values.iter_mut().zip(types) {
        if b.may_equal(&b.ty(*value).shape, &ty.shape) {
            *value = b.conform(*value, &ty.shape, what)?;
        }
    }
    Ok(values)
}

/// Ends each call in which some of the `flags` is false.
pub fn require_all(b: &mut Builder, flags: Value, what: &str) -> Result<()> {
    let flat = b.reshape(flags, &[b.ty(flags).elements()])?;
    let all = fold(b, ScalarOp::And, flat, &[0]).and_then(|all| b.convert(all, DType::I32))?;
    let all = b.resolve_count(all, 1)?;
    b.require_at_most(1, all, what)
}

/// Whether a block has bound one of the extents of these types, if there were `before` late symbols at its start.
pub fn are_local(types: &[TensorType], before: u32) -> bool {
    let mut symbols = types.iter().flat_map(|ty| &ty.shape).flat_map(|extent| extent.symbols());
    symbols.any(|symbol| symbol.is_late() && symbol.axis >= before)
}
