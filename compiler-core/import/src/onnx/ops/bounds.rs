//! Ends a call in which an index is out of range, if the request asks for that.

use std::collections::BTreeSet;

use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::Min;
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Result, Size};

use super::Site;
use crate::decompose::arrays::{fold, map};

/// The same indices, to be had only once a call has found them all from 0 to below their extent. There is one extent,
/// or one for each place along the indices' last axis.
pub fn checked(b: &mut Builder, site: &Site, indices: Value, extents: &[Size]) -> Result<Value> {
    if !site.scope.context.request.check_indices || b.sizes(indices).is_some() || !varies(b, indices) {
        return Ok(indices);
    }
    let (ends, dtype) = (ends(b, extents)?, b.dtype(indices));
    let inside = map(b, [indices, ends], |[index, end]| {
        let index = index.convert(DType::I64);
        let is_below = index.lt(end).convert(DType::I32);
        is_below.unless(index.lt(0), is_below.like(0))
    })?;
    let all = fold(b, Min, inside, &Vec::from_iter(0..b.ty(inside).rank())).and_then(|all| b.reshape(all, &[]))?;
    let mut branches = Vec::new();
    for fails in [true, false] {
        branches.push(b.block(&[], |b, _| {
            if fails {
                let limit = if let [Size::Fixed(extent)] = extents {
                    format!(" for an axis of {extent}")
                } else {
                    String::new()
                };
                b.forbid(&format!("{}: an index is out of range{limit}", b.subject));
            }
            Ok(vec![b.splat(Scalar::zero(dtype), &[])?])
        })?);
    }
    let zero = b.op(Op::Case { branches }, &[all])?[0];
    map(b, [indices, zero], |[index, zero]| index + zero)
}

/// The extents as an operand that broadcasts over indices.
pub fn ends(b: &mut Builder, extents: &[Size]) -> Result<Value> {
    let ends = b.size_list(extents, DType::I64)?;
    if extents.len() == 1 { b.reshape(ends, &[]) } else { Ok(ends) }
}

/// Whether it may differ between calls. A check of what cannot would keep its readers from being computed at load.
fn varies(b: &Builder, x: Value) -> bool {
    let (mut pending, mut seen) = (vec![x], BTreeSet::new());
    while let Some(x) = pending.pop() {
        match b.maker(x) {
            Some(node) if node.op.blocks().is_empty() && !b.ty(x).elements().is_open() => {
                pending.extend(node.operands.iter().filter(|&&operand| seen.insert(operand)));
            }
            _ => return true,
        }
    }
    false
}
