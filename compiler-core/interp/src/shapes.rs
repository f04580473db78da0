//! A call's sizes, and what a function needs of them. The errors are those of compiled code.

use davit_ir::hal::misfit;
use davit_ir::tensor::Requirement;
use davit_ir::{Diagnostic, FixedType, Result, Signature, Size, TensorType};

pub struct Sizes<'a> {
    /// Of the inputs.
    pub shapes: &'a [&'a [u64]],
    /// The values of the late symbols so far.
    pub bound: Vec<i32>,
}

impl Sizes<'_> {
    pub fn get(&self, size: Size) -> Size {
        size.at(self.shapes).given(&self.bound)
    }

    pub fn ty(&self, ty: &TensorType) -> FixedType {
        FixedType { dtype: ty.dtype, shape: extents(&Vec::from_iter(ty.shape.iter().map(|&extent| self.get(extent)))) }
    }

    pub fn check(&self, requirement: &Requirement, signature: &Signature) -> Result<()> {
        let Requirement { left, relation, right, what, location } = requirement;
        let is_open = left.is_open() || right.is_open();
        let [left, right] = [left, right].map(|&size| self.get(size).typical_int());
        if relation.holds(left, right) {
            return Ok(());
        }
        let reason = format!("{what}: {}", relation.demand(left, right));
        let message =
            if is_open { misfit(&reason, &requirement.inputs(), signature, self.shapes) } else { what.clone() };
        Err(Diagnostic::invalid(message).at(*location))
    }
}

/// The numbers of sizes in one call.
pub fn extents(sizes: &[Size]) -> Vec<u64> {
    sizes.iter().map(|size| size.fixed().unwrap_or(0)).collect()
}
