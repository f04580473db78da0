//! What a function needs of a call's shapes. The errors are those of compiled code.

use std::collections::BTreeMap;

use davit_ir::hal::{check_shapes, misfit};
use davit_ir::tensor::{Block, Function, Op, Requirement, Value};
use davit_ir::{Diagnostic, FixedType, Result, Size, TensorType};

/// The errors of the branches that cannot be taken, by their `Case`'s results and their number.
pub type Closed = BTreeMap<(Vec<Value>, usize), Diagnostic>;

pub fn check(function: &Function, shapes: &[&[u64]]) -> Result<Closed> {
    check_shapes(&function.signature, shapes)?;
    let broken = |requirement: &Requirement| {
        let Requirement { left, relation, right, what, location } = requirement;
        let is_open = left.is_open() || right.is_open();
        let [left, right] = [left, right].map(|size| size.at(shapes).typical_int());
        let reason = || format!("{what}: {}", relation.demand(left, right));
        let message = || {
            if is_open { misfit(&reason(), &requirement.inputs(), &function.signature, shapes) } else { what.clone() }
        };
        (!relation.holds(left, right)).then(|| Diagnostic::invalid(message()).at(*location))
    };
    let fault = |block: &Block| function.requirements(block).iter().find_map(broken);
    let mut closed = Closed::new();
    function.body.walk(&mut |node| {
        if let Op::Case { branches } = &node.op {
            let errors = branches.iter().map(fault).enumerate();
            closed.extend(errors.filter_map(|(number, error)| Some(((node.results.clone(), number), error?))));
        }
    });
    fault(&function.body).map_or(Ok(closed), Err)
}

/// The numbers of sizes in one call.
pub fn extents(sizes: &[Size]) -> Vec<u64> {
    sizes.iter().map(|size| size.fixed().unwrap_or(0)).collect()
}

pub fn fixed(ty: &TensorType) -> FixedType {
    FixedType { dtype: ty.dtype, shape: extents(&ty.shape) }
}
