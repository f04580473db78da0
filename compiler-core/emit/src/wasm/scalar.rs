//! The primitives on scalars.

use davit_ir::DType::{self, *};
use davit_ir::scalar::Comparison::*;
use davit_ir::scalar::{Scalar, ScalarOp as Op};
use wasm_encoder::{Instruction::*, ValType};

use super::code::Code;
use super::instructions::on_scalars;
use super::lanes::{Held, value_type};

impl Code {
    pub fn scalar_op(&mut self, op: Op, operands: &[Held], result: DType) -> Held {
        let (x, last) = (&operands[0].parts[0], &operands[operands.len() - 1]);
        let (y, dtype) = (&last.parts[0], last.dtype);
        let wide = |narrow, wide| if dtype.bits() == 64 { wide } else { narrow };
        match op {
            Op::Select => self.get(&operands[1].parts[0]).get(y).get(x).op(Select),
            Op::MulAdd => {
                let product = self.scalar_op(Op::Mul, &operands[..2], dtype);
                return self.scalar_op(Op::Add, &[product, last.clone()], dtype);
            }
            Op::Convert(to) => self.get(x).convert_scalar(dtype, to),
            Op::Bitcast(to) => self.get(x).reinterpret(dtype, to),
            Op::Not | Op::Neg if !dtype.is_float() => {
                let ones = self.constant(Scalar::int(dtype, -1), 1);
                self.get(x).get(&ones.parts[0]).op(if op == Op::Not {
                    wide(I32Xor, I64Xor)
                } else {
                    wide(I32Mul, I64Mul)
                })
            }
            Op::Abs if !dtype.is_float() => {
                let negated = self.scalar_op(Op::Neg, operands, dtype);
                return self.scalar_op(Op::Max, &[negated, last.clone()], dtype);
            }
            Op::Min | Op::Max if !dtype.is_float() => {
                let first_wins = Op::Compare(if op == Op::Min { Lt } else { Gt });
                self.get(x).get(y).get(x).get(y).op(on_scalars(first_wins, dtype)).op(Select)
            }
            // These look at the bits above a narrow integer.
            Op::ShrLogical => self.get(x).extend(dtype.unsigned()).get(y).op(wide(I32ShrU, I64ShrU)),
            Op::ShrArithmetic => self.get(x).extend(dtype.signed()).get(y).op(wide(I32ShrS, I64ShrS)),
            Op::Popcount => self.get(x).extend(dtype.unsigned()).op(wide(I32Popcnt, I64Popcnt)),
            Op::Clz if dtype.bits() < 32 => {
                self.get(x).extend(dtype.unsigned()).op(I32Clz).int((32 - dtype.bits()).into()).op(I32Sub)
            }
            _ if operands.len() == 1 => self.get(x).op(on_scalars(op, dtype)),
            _ => self.get(x).get(y).op(on_scalars(op, dtype)),
        };
        self.extend(result).keep_scalar(result)
    }

    /// Sets the bits above a narrow integer as its type says.
    fn extend(&mut self, dtype: DType) -> &mut Code {
        match dtype {
            I8 => self.op(I32Extend8S),
            I16 => self.op(I32Extend16S),
            U8 => self.int(0xff).op(I32And),
            U16 => self.int(0xffff).op(I32And),
            _ => self,
        }
    }

    fn reinterpret(&mut self, from: DType, to: DType) -> &mut Code {
        match (from, to) {
            _ if from.is_float() == to.is_float() => self,
            (F32, _) => self.op(I32ReinterpretF32),
            (F64, _) => self.op(I64ReinterpretF64),
            (_, F32) => self.op(F32ReinterpretI32),
            _ => self.op(F64ReinterpretI64),
        }
    }

    fn convert_scalar(&mut self, from: DType, to: DType) -> &mut Code {
        use ValType as V;
        let unsigned = if from.is_float() { to.is_unsigned() } else { from.is_unsigned() };
        let by_sign = |signed_form, unsigned_form| if unsigned { unsigned_form } else { signed_form };
        self.op(match (value_type(from), value_type(to)) {
            (V::I32, V::I64) => by_sign(I64ExtendI32S, I64ExtendI32U),
            (V::I32, V::F32) => by_sign(F32ConvertI32S, F32ConvertI32U),
            (V::I32, V::F64) => by_sign(F64ConvertI32S, F64ConvertI32U),
            (V::I64, V::I32) => I32WrapI64,
            (V::I64, V::F32) => by_sign(F32ConvertI64S, F32ConvertI64U),
            (V::I64, V::F64) => by_sign(F64ConvertI64S, F64ConvertI64U),
            (V::F32, V::I32) => by_sign(I32TruncSatF32S, I32TruncSatF32U),
            (V::F32, V::I64) => by_sign(I64TruncSatF32S, I64TruncSatF32U),
            (V::F32, V::F64) => F64PromoteF32,
            (V::F64, V::I32) => by_sign(I32TruncSatF64S, I32TruncSatF64U),
            (V::F64, V::I64) => by_sign(I64TruncSatF64S, I64TruncSatF64U),
            (V::F64, V::F32) => F32DemoteF64,
            _ => Nop,
        })
    }
}
