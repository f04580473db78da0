//! Turns any scalar op on any type into the kernel level's primitives.
//!
//! ```text
//! before  tanh(x), on bf16
//! after   x widened to f32; a few multiply-adds, a division and a select; the result rounded to bf16
//! ```
//!
//! The result means what [`ScalarOp::eval`] says, with two freedoms: a function such as `exp` may be a few units in
//! the last place off, and may give zero for a result at the bottom of the normal range or below it.
//! No back end then has to know what its processor does on overflow, or needs a math library, though a GPU's may
//! offer one.

mod convert;
mod float;
mod integer;
mod math;
pub mod term;
#[cfg(test)]
mod tests;

use davit_ir::DType;
use davit_ir::kernel::{Builder, Value};
use davit_ir::machine::Machine;
use davit_ir::scalar::ScalarOp;
use term::{Context, Term};

/// How a value is held: a 16-bit float as its bits, and any other type as itself.
pub fn register(dtype: DType) -> DType {
    if dtype.is_half() { DType::U16 } else { dtype }
}

/// How a value lies in memory.
pub fn storage(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { register(dtype) }
}

/// Applies `op` to scalars or vectors, of which the last has the logical type `dtype`.
/// The operands and the result are held as [`register`] says.
pub fn apply(b: &mut Builder, machine: &Machine, op: ScalarOp, operands: &[Value], dtype: DType) -> Value {
    Context::with(b, machine, |context| {
        let operands: Vec<Term> = operands.iter().map(|&value| context.term(value)).collect();
        expand(op, &operands, dtype).value
    })
}

fn expand<'a>(op: ScalarOp, operands: &[Term<'a>], dtype: DType) -> Term<'a> {
    use ScalarOp::*;
    let x = operands[0];
    match op {
        Select => Term::apply(op, operands),
        Bitcast(to) => x.bitcast(register(to)),
        Convert(to) => convert::convert(x, dtype, to),
        Neg if dtype.is_half() => x ^ 0x8000,
        Abs if dtype.is_half() => x & 0x7fff,
        _ if dtype.is_half() => {
            let wide: Vec<Term> = operands.iter().map(|&x| convert::convert(x, dtype, DType::F32)).collect();
            let result = float::expand(op, &wide);
            if matches!(op, Compare(_)) { result } else { convert::convert(result, DType::F32, dtype) }
        }
        _ if dtype.is_float() => float::expand(op, operands),
        _ if dtype == DType::Bool => integer::expand_bool(op, operands),
        _ => integer::expand(op, operands),
    }
}

/// The vector of these scalars.
pub fn join(b: &mut Builder, scalars: &[Value]) -> Value {
    let lanes = scalars.len() as u64;
    let first = b.splat(scalars[0], lanes);
    (1..lanes).fold(first, |joined, lane| {
        let next = b.splat(scalars[lane as usize], lanes);
        b.shuffle(joined, next, (0..lanes).map(|other| if other == lane { lanes + lane } else { other }))
    })
}
