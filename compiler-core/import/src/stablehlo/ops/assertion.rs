//! JAX's checks that the input shapes fit a polymorphic signature. Each call checks those on open sizes.

use davit_ir::scalar::Comparison::{Eq, Ge, Gt, Le, Lt};
use davit_ir::scalar::ScalarOp::Compare;
use davit_ir::tensor::{Builder, Op, Relation, Value};
use davit_ir::text::{list, unescape};
use davit_ir::{DType, Diagnostic, Result, Size, TensorType, ensure};

use super::Site;

pub fn require(b: &mut Builder, site: &Site) -> Result<()> {
    let (&[condition], details) = site.leading()?;
    ensure!(*b.ty(condition) == TensorType::new(DType::Bool, &[]), "the condition cannot be {}", b.ty(condition));
    let holds = site.sizes(b, condition, "the condition")?[0];
    if holds == 1 {
        return Ok(());
    }
    // The message has `{n}` for each later operand. An open one is left out, since a call's error ends in the numbers.
    let mut message = unescape(site.attributes.word("error_message").unwrap_or("the input shapes are not allowed"));
    for (number, &detail) in details.iter().enumerate().take(32) {
        let (place, sizes) = (format!("{{{number}}}"), site.sizes(b, detail, "the message")?);
        message = match sizes.iter().any(|size| size.is_open()) {
            true => message.replace(&format!(" (= {place})"), "").replace(&place, "N"),
            false => message.replacen(&place, &list(sizes), 4),
        };
    }
    if holds == 0 {
        return Err(Diagnostic::invalid(message));
    }
    let (left, relation, right) = comparison(b, condition).unwrap_or((Size::ONE, Relation::AtMost, holds));
    b.subject.clear();
    // From here on JAX lists the values of the dimensions, and a call's error has the shapes themselves.
    let brief = message.split(" Obtained dimension variables").next().unwrap_or_default();
    b.require(left, relation, right, brief.trim_end_matches(['.', ' ']))
}

/// The relation that a condition states, if it is one comparison. From an equation the builder learns a size.
fn comparison(b: &Builder, condition: Value) -> Option<(Size, Relation, Size)> {
    let node = b.maker(condition)?;
    let (Op::Elementwise(Compare(comparison)), &[x, y]) = (&node.op, &node.operands[..]) else { return None };
    let (x, y) = (b.sizes(x)?[0], b.sizes(y)?[0]);
    Some(match comparison {
        Eq => (x, Relation::Equals, y),
        Le => (x, Relation::AtMost, y),
        Lt => (x + 1, Relation::AtMost, y),
        Ge => (y, Relation::AtMost, x),
        Gt => (y + 1, Relation::AtMost, x),
        _ => return None,
    })
}
