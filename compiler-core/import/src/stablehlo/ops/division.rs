//! Recognizes JAX's `//` and `%` of sizes.
//!
//! StableHLO's division rounds towards zero, so JAX corrects it with signs and a `select`. Followed op by op, that
//! gives a formula which is right, but in which no quotient can be seen to equal the count of a window or a slice.

use davit_ir::scalar::Comparison;
use davit_ir::scalar::ScalarOp::{Compare, Div, Rem};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{Result, Size};

use crate::decompose::elementary::sign;
use crate::decompose::formula::formulas;

/// The size that a `select` of these operands gives, if it is one of those that such a division is made of.
pub fn selected(b: &mut Builder, operands: [Value; 3]) -> Result<Option<Size>> {
    guarded(b, operands).map_or_else(|| floored(b, operands), |size| Ok(Some(size)))
}

fn sole_size(b: &Builder, x: Value) -> Option<Size> {
    b.sizes(x).filter(|sizes| sizes.len() == 1).map(|sizes| sizes[0])
}

/// A divisor, or 1 in place of 0.
fn guarded(b: &Builder, [flag, one, divisor]: [Value; 3]) -> Option<Size> {
    let node = b.maker(flag).filter(|node| node.op == Op::Elementwise(Compare(Comparison::Eq)))?;
    let fits = node.operands[0] == divisor && sole_size(b, node.operands[1])? == 0 && sole_size(b, one)? == 1;
    let size = sole_size(b, divisor).filter(|size| fits && b.ty(one) == b.ty(divisor) && size.is_nonnegative())?;
    Some(size.max(1))
}

/// A quotient or remainder, corrected if the signs differ.
fn floored(b: &mut Builder, [flag, corrected, truncated]: [Value; 3]) -> Result<Option<Size>> {
    let Some(node) = b.maker(truncated) else { return Ok(None) };
    let (&Op::Elementwise(op @ (Div | Rem)), &[x, y]) = (&node.op, &node.operands[..]) else { return Ok(None) };
    let Some((dividend, divisor)) = sole_size(b, x).zip(sole_size(b, y)) else { return Ok(None) };
    if !divisor.is_nonnegative() || divisor == 0 {
        return Ok(None);
    }
    // The builder shares equal ops, so the same formula gives the same values.
    let expected = formulas(b, &[x, y, truncated], |operands| {
        let (x, y, truncated) = (operands[0], operands[1], operands[2]);
        let inexact = x.binary(Rem, y).ne(0);
        match op {
            Div => vec![sign([x]).ne(sign([y])) & inexact, truncated - 1],
            _ => vec![truncated.lt(0).ne(y.lt(0)) & inexact, truncated + y],
        }
    })?;
    Ok((expected == [flag, corrected]).then(|| if op == Div { dividend / divisor } else { dividend % divisor }))
}
