//! The primitives that are one instruction.

use davit_ir::DType;
use davit_ir::scalar::Comparison::*;
use davit_ir::scalar::ScalarOp as Op;
use wasm_encoder::Instruction::{self, *};

use super::lanes::size;

pub fn on_scalars(op: Op, dtype: DType) -> Instruction<'static> {
    let by_sign = |signed, unsigned| if dtype.is_signed() { signed } else { unsigned };
    let (narrow, wide) = match op {
        _ if dtype.is_float() => return on_floats(op, dtype, false),
        Op::Add => (I32Add, I64Add),
        Op::Sub => (I32Sub, I64Sub),
        Op::Mul => (I32Mul, I64Mul),
        Op::Div => by_sign((I32DivS, I64DivS), (I32DivU, I64DivU)),
        Op::Rem => by_sign((I32RemS, I64RemS), (I32RemU, I64RemU)),
        Op::And => (I32And, I64And),
        Op::Or => (I32Or, I64Or),
        Op::Xor => (I32Xor, I64Xor),
        Op::Shl => (I32Shl, I64Shl),
        Op::Clz => (I32Clz, I64Clz),
        Op::Compare(Eq) => (I32Eq, I64Eq),
        Op::Compare(Ne) => (I32Ne, I64Ne),
        Op::Compare(Lt) => by_sign((I32LtS, I64LtS), (I32LtU, I64LtU)),
        Op::Compare(Le) => by_sign((I32LeS, I64LeS), (I32LeU, I64LeU)),
        Op::Compare(Gt) => by_sign((I32GtS, I64GtS), (I32GtU, I64GtU)),
        Op::Compare(Ge) => by_sign((I32GeS, I64GeS), (I32GeU, I64GeU)),
        _ => unreachable!("`{op}` is no primitive on {dtype}"),
    };
    if dtype.bits() == 64 { wide } else { narrow }
}

/// `None` where SIMD lacks the instruction.
pub fn on_vectors(op: Op, dtype: DType) -> Option<Instruction<'static>> {
    // By the width of a lane, for as many widths as have the instruction.
    let forms: &[Instruction] = match (op, dtype.is_signed()) {
        _ if dtype.is_float() => return Some(on_floats(op, dtype, true)),
        (Op::Not, _) => return Some(V128Not),
        (Op::And, _) => return Some(V128And),
        (Op::Or, _) => return Some(V128Or),
        (Op::Xor, _) => return Some(V128Xor),
        (Op::Neg, _) => &[I8x16Neg, I16x8Neg, I32x4Neg, I64x2Neg],
        (Op::Abs, true) => &[I8x16Abs, I16x8Abs, I32x4Abs, I64x2Abs],
        (Op::Add, _) => &[I8x16Add, I16x8Add, I32x4Add, I64x2Add],
        (Op::Sub, _) => &[I8x16Sub, I16x8Sub, I32x4Sub, I64x2Sub],
        (Op::Mul, _) => {
            return [I16x8Mul, I32x4Mul, I64x2Mul].get(size(dtype).ilog2().checked_sub(1)? as usize).cloned();
        }
        (Op::Popcount, _) => &[I8x16Popcnt],
        (Op::Min, true) => &[I8x16MinS, I16x8MinS, I32x4MinS],
        (Op::Min, false) => &[I8x16MinU, I16x8MinU, I32x4MinU],
        (Op::Max, true) => &[I8x16MaxS, I16x8MaxS, I32x4MaxS],
        (Op::Max, false) => &[I8x16MaxU, I16x8MaxU, I32x4MaxU],
        (Op::Compare(Eq), _) => &[I8x16Eq, I16x8Eq, I32x4Eq, I64x2Eq],
        (Op::Compare(Ne), _) => &[I8x16Ne, I16x8Ne, I32x4Ne, I64x2Ne],
        (Op::Compare(Lt), true) => &[I8x16LtS, I16x8LtS, I32x4LtS, I64x2LtS],
        (Op::Compare(Le), true) => &[I8x16LeS, I16x8LeS, I32x4LeS, I64x2LeS],
        (Op::Compare(Gt), true) => &[I8x16GtS, I16x8GtS, I32x4GtS, I64x2GtS],
        (Op::Compare(Ge), true) => &[I8x16GeS, I16x8GeS, I32x4GeS, I64x2GeS],
        (Op::Compare(Lt), false) => &[I8x16LtU, I16x8LtU, I32x4LtU],
        (Op::Compare(Le), false) => &[I8x16LeU, I16x8LeU, I32x4LeU],
        (Op::Compare(Gt), false) => &[I8x16GtU, I16x8GtU, I32x4GtU],
        (Op::Compare(Ge), false) => &[I8x16GeU, I16x8GeU, I32x4GeU],
        _ => &[],
    };
    forms.get(size(dtype).ilog2() as usize).cloned()
}

fn on_floats(op: Op, dtype: DType, vector: bool) -> Instruction<'static> {
    let forms = match op {
        Op::Neg => [F32Neg, F64Neg, F32x4Neg, F64x2Neg],
        Op::Abs => [F32Abs, F64Abs, F32x4Abs, F64x2Abs],
        Op::Add => [F32Add, F64Add, F32x4Add, F64x2Add],
        Op::Sub => [F32Sub, F64Sub, F32x4Sub, F64x2Sub],
        Op::Mul => [F32Mul, F64Mul, F32x4Mul, F64x2Mul],
        Op::Div => [F32Div, F64Div, F32x4Div, F64x2Div],
        Op::Min => [F32Min, F64Min, F32x4Min, F64x2Min],
        Op::Max => [F32Max, F64Max, F32x4Max, F64x2Max],
        Op::Floor => [F32Floor, F64Floor, F32x4Floor, F64x2Floor],
        Op::Ceil => [F32Ceil, F64Ceil, F32x4Ceil, F64x2Ceil],
        Op::RoundEven => [F32Nearest, F64Nearest, F32x4Nearest, F64x2Nearest],
        Op::Sqrt => [F32Sqrt, F64Sqrt, F32x4Sqrt, F64x2Sqrt],
        Op::Compare(Eq) => [F32Eq, F64Eq, F32x4Eq, F64x2Eq],
        Op::Compare(Ne) => [F32Ne, F64Ne, F32x4Ne, F64x2Ne],
        Op::Compare(Lt) => [F32Lt, F64Lt, F32x4Lt, F64x2Lt],
        Op::Compare(Le) => [F32Le, F64Le, F32x4Le, F64x2Le],
        Op::Compare(Gt) => [F32Gt, F64Gt, F32x4Gt, F64x2Gt],
        Op::Compare(Ge) => [F32Ge, F64Ge, F32x4Ge, F64x2Ge],
        _ => unreachable!("`{op}` is no primitive on floats"),
    };
    forms[2 * usize::from(vector) + usize::from(dtype == DType::F64)].clone()
}
