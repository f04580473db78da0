//! Loops: one that counts its turns, and one whose state may change shape.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Diagnostic, Result, Size, TensorType};

use super::arrays::map;
use super::sizes::conform_all;

const STATE: &str = "the extents of a loop's state";

/// Takes the number of the turn and the state, and gives the next state.
pub type Turn<'a> = &'a dyn Fn(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>;

/// Takes turns, counted in `I32` from 0, while their number is below the one that `limit` finds in the state.
pub fn counted(
    b: &mut Builder,
    first: &[Value],
    limit: &dyn Fn(&mut Builder, &[Value]) -> Result<Value>,
    turn: Turn,
) -> Result<Vec<Value>> {
    let first = [&[b.splat(Scalar::zero(DType::I32), &[])?], first].concat();
    let params = b.types(&first);
    let condition = b.block(&params, |b, state| {
        let limit = limit(b, &state[1..]).and_then(|limit| b.reshape(limit, &[]))?;
        Ok(vec![map(b, [state[0], limit], |[count, limit]| count.lt(limit))?])
    })?;
    let body = b.block(&params, |b, state| {
        let next = [vec![map(b, [state[0]], |[count]| count + 1)?], turn(b, state[0], &state[1..])?].concat();
        conform_all(b, &next, &params, STATE)
    })?;
    Ok(b.op(Op::While { condition, body }, &first)?.split_off(1))
}

/// What is expected of an extent that changes from turn to turn, at least.
const TYPICAL_GROWTH: u64 = 32;

/// Whether an extent of a loop's state changes. If two open ones are only spelled differently, each call checks that.
pub fn changes(b: &Builder, old: Size, new: Size) -> bool {
    let (old, new) = (b.known(old), b.known(new));
    old != new && (old.is_late() || new.is_late() || old.typical_int() != new.typical_int())
}

/// Builds something from a loop's state.
type OfState<'a, T> = &'a dyn Fn(&mut Builder, &[Value]) -> Result<T>;

/// Takes turns while `goes_on`. Each extent that a turn changes becomes a symbol, which each turn binds again.
pub fn repeat_while(
    b: &mut Builder,
    first: &[Value],
    goes_on: OfState<Value>,
    turn: OfState<Vec<Value>>,
) -> Result<Vec<Value>> {
    let mut state = State { types: b.types(first), changing: Vec::new() };
    let body = loop {
        let mut found = Vec::new();
        let body = b.block(&state.types, |b, old| {
            let new = turn(b, old)?;
            for (n, (old, new)) in state.types.iter().zip(b.types(&new)).enumerate() {
                if (old.dtype, old.rank()) != (new.dtype, new.rank()) {
                    return Err(Diagnostic::unsupported(format!(
                        "its state must keep its types and ranks, but {old} becomes {new}"
                    )));
                }
                let axes = (0..old.rank()).filter(|&axis| {
                    !state.changing.contains(&(n, axis)) && changes(b, old.shape[axis], new.shape[axis])
                });
                found.extend(axes.map(|axis| (n, axis, new.shape[axis].typical())));
            }
            // All that was computed with the old extents must be stored before they change.
            if found.is_empty() { state.carry(b, &new, &|n| new[n] != old[n]) } else { Ok(new) }
        })?;
        if found.is_empty() {
            break body;
        }
        for (n, axis, typical) in found {
            state.types[n].shape[axis] = b.late_symbol(0, typical.max(TYPICAL_GROWTH));
            state.changing.push((n, axis));
        }
    };
    let condition = b.block(&state.types, |b, state| Ok(vec![goes_on(b, state)?]))?;
    let first = state.carry(b, first, &|_| false)?;
    let last = b.op(Op::While { condition, body }, &first)?;
    // What follows may solve for the last extents, which must not reach into the loop.
    for &(n, axis) in &state.changing {
        state.types[n].shape[axis] = b.late_symbol(0, state.types[n].shape[axis].typical());
    }
    state.carry(b, &last, &|_| false)
}

struct State {
    types: Vec<TensorType>,
    /// The axes whose extents are symbols of the loop's own, each with the number of its tensor.
    changing: Vec<(usize, usize)>,
}

impl State {
    /// Gives values the state's types, by binding its symbols to their extents. Those that `must_pass` go through the
    /// bind even if they keep their shapes.
    fn carry(&self, b: &mut Builder, values: &[Value], must_pass: &dyn Fn(usize) -> bool) -> Result<Vec<Value>> {
        let (mut own, mut symbols, mut extents) = (self.types.clone(), Vec::new(), Vec::new());
        for &(n, axis) in &self.changing {
            extents.push(b.ty(values[n]).shape[axis]);
            symbols.push(std::mem::replace(&mut own[n].shape[axis], b.ty(values[n]).shape[axis]));
        }
        let mut values = conform_all(b, values, &own, STATE)?;
        if !symbols.is_empty() {
            let passing = Vec::from_iter((0..values.len()).filter(|&n| must_pass(n) || own[n] != self.types[n]));
            let carried = Vec::from_iter(passing.iter().map(|&n| (values[n], self.types[n].clone())));
            let extents = b.size_list(&extents, DType::I64)?;
            passing.into_iter().zip(b.bind(&symbols, extents, &carried)?).for_each(|(n, x)| values[n] = x);
        }
        Ok(values)
    }
}
