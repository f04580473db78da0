//! Finds the greatest or least f32 as an integer, whose order is the same.
//!
//! On x86 a `Max` that heeds NaN and the signs of zeros takes three to six instructions. A key takes three that wait
//! for nothing, which overlapping windows share, and its `Max` one.

use davit_ir::DType::{F32, I32};
use davit_ir::flow::Fold;
use davit_ir::kernel::{Builder, Value};
use davit_ir::machine::Machine;
use davit_ir::scalar::ScalarOp::{self, Add, And, Bitcast, Max, Min, ShrArithmetic, Sub, Xor};
use davit_ir::scalar::{Lambda, Scalar};

/// How many NaNs there are of each sign.
const NANS: i128 = (1 << 23) - 1;

#[derive(Clone, Copy)]
pub struct Keys {
    /// Wraps the NaNs at the losing end of the order round to the winning one.
    shift: i128,
}

impl Keys {
    /// The keys for a reduction by `op`, and the same fold over those.
    pub fn of(machine: &Machine, fold: &Fold, op: ScalarOp) -> Option<(Keys, Fold)> {
        let pays = matches!(op, Max | Min) && fold.combiner.params[0] == F32 && !machine.exact_max;
        let keys = Keys { shift: if op == Max { -NANS } else { NANS } };
        pays.then(|| (keys, Fold { combiner: Lambda::binary(op, I32), ..fold.clone() }))
    }

    pub fn encode(self, b: &mut Builder, float: Value) -> Value {
        let bits = b.apply(Bitcast(I32), &[float]);
        let ordered = flip_negative(b, bits);
        with(b, Add, ordered, self.shift)
    }

    pub fn decode(self, b: &mut Builder, key: Value) -> Value {
        let ordered = with(b, Sub, key, self.shift);
        let bits = flip_negative(b, ordered);
        b.apply(Bitcast(F32), &[bits])
    }
}

/// Inverts all but the sign of a negative integer.
fn flip_negative(b: &mut Builder, x: Value) -> Value {
    let sign = with(b, ShrArithmetic, x, 31);
    let mask = with(b, And, sign, i32::MAX.into());
    b.apply(Xor, &[x, mask])
}

fn with(b: &mut Builder, op: ScalarOp, x: Value, constant: i128) -> Value {
    let constant = b.constant(Scalar::int(I32, constant));
    b.apply(op, &[x, constant])
}
