//! The ops that a 32-bit CPU may lack an instruction for.
//!
//! LLVM would call the C compiler's support library for them, and kernels import nothing.

use davit_ir::DType::{self, F32, F64, I64, U64};
use davit_ir::kernel::Type;
use davit_ir::scalar::{Comparison, ScalarOp};
use inkwell::values::{BasicValue, BasicValueEnum};

use crate::ops::{Built, Ops};

type Val<'ctx> = BasicValueEnum<'ctx>;

/// As [`Ops::apply`].
pub fn apply<'ctx>(
    ops: &Ops<'_, 'ctx>,
    op: ScalarOp,
    operands: &[Val<'ctx>],
    from: Type,
    to: Type,
) -> Built<Val<'ctx>> {
    let (x, doubles) = (operands[0], Type { dtype: F64, ..from });
    let name = |dtype: DType| if dtype == U64 { "u64" } else { dtype.name() };
    match (op, from.dtype, to.dtype) {
        (ScalarOp::Div | ScalarOp::Rem, dtype, _) if dtype.is_integer() && !is_multiplication(dtype, operands[1]) => {
            let quotient = if dtype.bytes() == 8 {
                each_lane(ops, &format!("davit_quotient_{}", name(dtype)), operands, to)?
            } else {
                // A double is precise enough that its rounding never reaches the next whole number.
                let wide = [ops.convert(x, dtype, doubles)?, ops.convert(operands[1], dtype, doubles)?];
                ops.convert(ops.apply(ScalarOp::Div, &wide, doubles, doubles)?, F64, to)?
            };
            if op == ScalarOp::Div {
                return Ok(quotient);
            }
            ops.apply(ScalarOp::Sub, &[x, ops.apply(ScalarOp::Mul, &[quotient, operands[1]], to, to)?], to, to)
        }
        (ScalarOp::Convert(_), I64 | U64, F32 | F64) | (ScalarOp::Convert(_), F64, I64 | U64) => {
            each_lane(ops, &format!("davit_{}_to_{}", name(from.dtype), name(to.dtype)), operands, to)
        }
        (ScalarOp::Convert(_), F32, I64 | U64) => apply(ops, op, &[ops.convert(x, F32, doubles)?], doubles, to),
        (ScalarOp::Min | ScalarOp::Max, F64, _) => extreme(ops, op, [x, operands[1]], to),
        _ => ops.apply(op, operands, from, to),
    }
}

/// LLVM 22 cannot select its own expansion of these for Arm.
fn extreme<'ctx>(ops: &Ops<'_, 'ctx>, op: ScalarOp, [x, y]: [Val<'ctx>; 2], ty: Type) -> Built<Val<'ctx>> {
    let (order, merge) =
        if op == ScalarOp::Min { (Comparison::Lt, ScalarOp::Or) } else { (Comparison::Gt, ScalarOp::And) };
    let choose = |how, sides: [Val<'ctx>; 2], then, otherwise| {
        let holds = ops.apply(ScalarOp::Compare(how), &sides, ty, Type { dtype: DType::Bool, ..ty })?;
        ops.apply(ScalarOp::Select, &[holds, then, otherwise], ty, ty)
    };
    // Equal numbers differ at most in the sign of a zero.
    let words = Type { dtype: U64, ..ty };
    let [x_bits, y_bits] = [x, y].map(|side| ops.apply(ScalarOp::Bitcast(U64), &[side], ty, words));
    let tie = ops.apply(ScalarOp::Bitcast(F64), &[ops.apply(merge, &[x_bits?, y_bits?], words, words)?], words, ty)?;
    let numbers = choose(Comparison::Eq, [x, y], tie, choose(order, [x, y], x, y)?)?;
    choose(Comparison::Ne, [x, x], x, numbers)
}

/// Whether LLVM turns a division into a multiplication.
fn is_multiplication(dtype: DType, divisor: Val) -> bool {
    dtype.bytes() <= 4 && divisor.is_const()
}

fn each_lane<'ctx>(ops: &Ops<'_, 'ctx>, routine: &str, operands: &[Val<'ctx>], to: Type) -> Built<Val<'ctx>> {
    let call = |arguments: &[Val<'ctx>]| {
        Ok(ops.microkernel(routine, Some(ops.scalar(to.dtype)), arguments)?.try_as_basic_value().unwrap_basic())
    };
    if to.lanes == 1 {
        return call(operands);
    }
    let mut results = ops.ty(to).into_vector_type().get_poison();
    for lane in (0..to.lanes).map(|lane| ops.context.i32_type().const_int(lane, false)) {
        let extract = |operand: &Val<'ctx>| ops.builder.build_extract_element(operand.into_vector_value(), lane, "");
        let arguments = operands.iter().map(extract).collect::<Built<Vec<_>>>()?;
        results = ops.builder.build_insert_element(results, call(&arguments)?, lane, "")?;
    }
    Ok(results.into())
}
