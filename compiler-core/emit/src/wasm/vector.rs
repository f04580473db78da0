//! The primitives on vectors. One that SIMD lacks is done a lane at a time.

use davit_ir::DType::{self, *};
use davit_ir::kernel::{Expr, Type, Value};
use davit_ir::scalar::Comparison::*;
use davit_ir::scalar::{Scalar, ScalarOp as Op};
use wasm_encoder::Instruction::{self, *};

use super::code::{Code, Local};
use super::function::Translator;
use super::instructions::on_vectors;
use super::lanes::{Held, size};

impl Translator<'_> {
    /// `operands` are where the `values` are held.
    pub fn vector_op(&mut self, op: Op, values: &[Value], mut operands: Vec<Held>, ty: Type) -> Held {
        // Masks that meet take the width of the last operand.
        let Held { dtype, lanes, .. } = operands[operands.len() - 1];
        operands.iter_mut().for_each(|operand| *operand = self.code.resize_mask(operand.clone(), dtype));
        let (code, relaxed) = (&mut self.code, self.relaxed);
        let parts = match op {
            Op::Select => Some(self.select(values, &operands)),
            Op::Shl | Op::ShrLogical | Op::ShrArithmetic => self.shift(op, values[1], &operands),
            Op::Convert(to) => code.convert_vector(operands[0].clone(), to, relaxed).map(|held| held.parts),
            Op::MulAdd if relaxed => {
                Some(code.each_part(&operands, |code| code.op(by_float(dtype, F32x4RelaxedMadd, F64x2RelaxedMadd))))
            }
            Op::MulAdd => {
                operands.rotate_right(1);
                let (multiply, add) = (|| by_float(dtype, F32x4Mul, F64x2Mul), || by_float(dtype, F32x4Add, F64x2Add));
                Some(code.each_part(&operands, |code| code.op(multiply()).op(add())))
            }
            _ => code.lanewise(op, &operands),
        };
        match parts {
            Some(parts) => Held { dtype: if ty.dtype == Bool { dtype.signed() } else { ty.dtype }, lanes, parts },
            None => self.code.by_lanes(ty.dtype, lanes, |code, lane| {
                let scalars: Vec<Held> = operands.iter().map(|x| code.lane(x, lane).keep_scalar(x.dtype)).collect();
                let result = code.scalar_op(op, &scalars, ty.dtype);
                code.get(&result.parts[0]);
            }),
        }
    }

    fn select(&mut self, values: &[Value], operands: &[Held]) -> Vec<Local> {
        let [flags, yes, no] = [0, 1, 2].map(|operand| operands[operand].clone());
        let dtype = yes.dtype;
        let is_zero = |value| self.as_constant(value).is_some_and(|scalar| scalar.bits() == 0);
        let less = match self.definitions[values[0].0 as usize] {
            Some(Expr::Apply(Op::Compare(Lt), compared)) if dtype.is_float() => &compared[..],
            Some(Expr::Apply(Op::Compare(Gt), compared)) if dtype.is_float() => &[compared[1], compared[0]],
            _ => &[],
        };
        let (operands, instruction) = match size(dtype) {
            _ if less == [values[1], values[2]] => (vec![no, yes], by_float(dtype, F32x4PMin, F64x2PMin)),
            _ if less == [values[2], values[1]] => (vec![no, yes], by_float(dtype, F32x4PMax, F64x2PMax)),
            _ if is_zero(values[1]) => (vec![no, flags], V128AndNot),
            _ if is_zero(values[2]) => (vec![yes, flags], V128And),
            // Every bit of a lane of the mask is the same, so it does not matter which the engine looks at.
            4 | 8 if self.relaxed => (vec![yes, no, flags], I32x4RelaxedLaneselect),
            _ => (vec![yes, no, flags], V128Bitselect),
        };
        self.code.each_part(&operands, |code| code.op(instruction.clone()))
    }

    /// SIMD shifts every lane by the same count.
    fn shift(&mut self, op: Op, count: Value, operands: &[Held]) -> Option<Vec<Local>> {
        let count = self.as_constant(count)?.bits() as i64;
        let instruction = || {
            let forms = match op {
                Op::Shl => [I8x16Shl, I16x8Shl, I32x4Shl, I64x2Shl],
                Op::ShrLogical => [I8x16ShrU, I16x8ShrU, I32x4ShrU, I64x2ShrU],
                _ => [I8x16ShrS, I16x8ShrS, I32x4ShrS, I64x2ShrS],
            };
            forms[size(operands[0].dtype).ilog2() as usize].clone()
        };
        Some(self.code.each_part(&operands[..1], |code| code.int(count).op(instruction())))
    }
}

impl Code {
    fn lanewise(&mut self, op: Op, operands: &[Held]) -> Option<Vec<Local>> {
        let Held { dtype, lanes, .. } = operands[0];
        match (op, dtype) {
            (Op::Compare(_), U64) => {
                // Flipping the top bit turns the unsigned order into the signed one.
                let top = self.constant(Scalar::from_bits(I64, 1 << 63), lanes as u64);
                let flipped = |x: &Held| Held {
                    dtype: I64,
                    lanes,
                    parts: self.each_part(&[x.clone(), top.clone()], |code| code.op(V128Xor)),
                };
                let signed: Vec<Held> = operands.iter().map(flipped).collect();
                self.lanewise(op, &signed)
            }
            (Op::Min | Op::Max, I64 | U64) => {
                let parts = self.lanewise(Op::Compare(if op == Op::Min { Lt } else { Gt }), operands)?;
                let operands = [operands, &[Held { dtype, lanes, parts }]].concat();
                Some(self.each_part(&operands, |code| code.op(V128Bitselect)))
            }
            _ => {
                let instruction = on_vectors(op, dtype)?;
                Some(self.each_part(operands, |code| code.op(instruction.clone())))
            }
        }
    }
}

fn by_float<'a>(dtype: DType, single: Instruction<'a>, double: Instruction<'a>) -> Instruction<'a> {
    if dtype == F32 { single } else { double }
}
