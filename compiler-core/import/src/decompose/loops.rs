//! A loop that counts its turns.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Result};

use super::arrays::map;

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
        Ok([vec![map(b, [state[0]], |[count]| count + 1)?], turn(b, state[0], &state[1..])?].concat())
    })?;
    Ok(b.op(Op::While { condition, body }, &first)?.split_off(1))
}
