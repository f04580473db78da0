//! Finds when a loop ends from its condition, if that compares counters with bounds that the shapes decide.

use davit_ir::scalar::{Comparison, ScalarOp};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Size};

/// How many ops deep a condition is read.
const MAX_STEPS: u32 = 10;

/// An integer as its value in the first turn, and what each turn adds.
type Line = [Size; 2];

/// A bound such as the greatest integer, which stands for none.
pub fn is_endless(bound: Size) -> bool {
    bound.typical_int() >> 40 > 0
}

/// Counts of turns, the least of which the loop takes if it takes any. The body's block must still be open: it has
/// `params`, the turn's number and then the state, and gives `next`, the condition and then the state.
pub fn limits(b: &Builder, first: &[Value], params: &[Value], next: &[Value]) -> Option<Vec<Size>> {
    let counting = [Size::ZERO, Size::ONE];
    let counter = |((&first, &param), &next): ((&Value, &Value), &Value)| {
        let [step, factor] = line(b, next, &[(param, counting)], MAX_STEPS)?;
        (factor == 1).then_some((param, [*b.sizes(first)?.first()?, step]))
    };
    let mut counters = vec![(params[0], counting)];
    counters.extend(first.iter().zip(&params[1..]).zip(&next[1..]).filter_map(counter));
    limits_of(b, next[0], true, &counters, MAX_STEPS)
}

/// The op that makes a tensor of one element from others such, where a view converts nothing.
fn source(b: &Builder, x: Value) -> Option<(ScalarOp, &[Value])> {
    let node = b.maker(x).filter(|node| node.operands.iter().all(|&x| b.ty(x).elements() == 1))?;
    match node.op {
        Op::Elementwise(op) => Some((op, &node.operands)),
        Op::View { .. } => Some((ScalarOp::Convert(b.dtype(x)), &node.operands)),
        _ => None,
    }
}

fn line(b: &Builder, x: Value, counters: &[(Value, Line)], steps: u32) -> Option<Line> {
    if !matches!(b.dtype(x), DType::I32 | DType::I64) || b.ty(x).elements() != 1 {
        return None;
    }
    let counter = counters.iter().find(|counter| counter.0 == x).map(|counter| counter.1);
    if let Some(line) = counter.or_else(|| Some([b.sizes(x)?[0], Size::ZERO])) {
        return Some(line);
    }
    let (op, operands) = source(b, x)?;
    let operand = |n: usize| line(b, *operands.get(n)?, counters, steps.checked_sub(1)?);
    let [start, step] = operand(0)?;
    match (op, operand(1)) {
        (ScalarOp::Convert(_), _) => Some([start, step]),
        (ScalarOp::Add, Some(y)) => Some([start + y[0], step + y[1]]),
        (ScalarOp::Sub, Some(y)) => Some([start - y[0], step - y[1]]),
        (ScalarOp::Mul, Some(y)) if step == 0 || y[1] == 0 => Some([start * y[0], start * y[1] + step * y[0]]),
        _ => None,
    }
}

/// As [`limits`], for a loop that goes on while `flag` is `wanted`.
fn limits_of(b: &Builder, flag: Value, wanted: bool, counters: &[(Value, Line)], steps: u32) -> Option<Vec<Size>> {
    use Comparison::*;
    if b.dtype(flag) != DType::Bool {
        return None;
    }
    if let Some(&[Size::Fixed(known)]) = b.sizes(flag).as_deref() {
        return Some(Vec::from_iter((known != i64::from(wanted)).then_some(Size::ONE)));
    }
    let ((op, operands), steps) = (source(b, flag)?, steps.checked_sub(1)?);
    let operand = |n: usize, wanted| limits_of(b, operands[n], wanted, counters, steps);
    let how = match (op, wanted) {
        (ScalarOp::Convert(_), _) => return operand(0, wanted),
        (ScalarOp::Not, _) => return operand(0, !wanted),
        (ScalarOp::And, true) | (ScalarOp::Or, false) => {
            return Some([operand(0, wanted)?, operand(1, wanted)?].concat());
        }
        (ScalarOp::Compare(how @ (Lt | Le | Gt | Ge)), _) => how,
        _ => return None,
    };
    let [mut low, mut high] = [line(b, operands[0], counters, steps)?, line(b, operands[1], counters, steps)?];
    if matches!(how, Gt | Ge) == wanted {
        (low, high) = (high, low);
    }
    let pace = (low[1] - high[1]).fixed().filter(|&pace| pace > 0)?;
    if is_endless(high[0]) {
        return Some(Vec::new());
    }
    // It goes on after each turn in which some of the gap is left.
    let gap = high[0] - low[0] + u32::from(matches!(how, Le | Ge) == wanted);
    Some(vec![(gap.div_ceil(pace) + 1).max(1)])
}
