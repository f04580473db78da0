//! A template's formulas and checks, as arithmetic in 64 bits.

use davit_ir::DType;
use davit_ir::hal::{Check, Formula, Quantity};
use davit_ir::kernel::Type;
use davit_ir::scalar::ScalarOp;
use davit_ir::tensor::Relation;
use inkwell::IntPredicate;
use inkwell::types::IntType;
use inkwell::values::IntValue;

use crate::ops::{Built, Ops};
use crate::word32;

const NUMBER: Type = Type { dtype: DType::I64, lanes: 1 };

pub struct Numbers<'a, 'ctx> {
    ops: &'a Ops<'a, 'ctx>,
    /// As wide as a pointer.
    index: IntType<'ctx>,
    /// That of each formula so far.
    values: Vec<IntValue<'ctx>>,
}

impl<'a, 'ctx> Numbers<'a, 'ctx> {
    pub fn new(ops: &'a Ops<'a, 'ctx>, index: IntType<'ctx>) -> Self {
        Numbers { ops, index, values: Vec::new() }
    }

    /// Computes the next formula. `extent` gives those of the inputs, in the index type.
    pub fn add(&mut self, formula: Formula, extent: impl Fn(u32, u32) -> IntValue<'ctx>) -> Built<()> {
        use ScalarOp::*;
        let (builder, wide) = (&self.ops.builder, self.ops.context.i64_type());
        let binary = |op, x, y| self.apply(op, [self.get(x), self.get(y)]);
        let value = match formula {
            Formula::Extent(input, axis) => builder.build_int_cast_sign_flag(extent(input, axis), wide, false, "")?,
            Formula::Bound(_) => unreachable!("an object has no sizes from data"),
            Formula::Add(x, y) => binary(Add, x, y)?,
            Formula::Sub(x, y) => binary(Sub, x, y)?,
            Formula::Mul(x, y) => binary(Mul, x, y)?,
            Formula::Min(x, y) => binary(Min, x, y)?,
            Formula::Max(x, y) => binary(Max, x, y)?,
            Formula::Div(x, y) => {
                // For a negative `x`, the quotient rounded down is `!(!x / y)`.
                let sign = builder.build_right_shift(self.get(x), self.get(Quantity(63)), true, "")?;
                let quotient =
                    self.apply(Div, [self.apply(Xor, [self.get(x), sign])?, binary(Max, y, Quantity(1))?])?;
                self.apply(Xor, [quotient, sign])?
            }
            Formula::Joint(x, y) => {
                builder.build_select(self.equal(x, Quantity(1))?, self.get(y), self.get(x), "")?.into_int_value()
            }
        };
        self.values.push(value);
        Ok(())
    }

    pub fn get(&self, quantity: Quantity) -> IntValue<'ctx> {
        let number = |fixed| self.ops.context.i64_type().const_int(fixed, false);
        quantity.fixed().map_or_else(|| self.values[!quantity.0 as usize], number)
    }

    /// In the index type, and 0 if it is negative.
    pub fn count(&self, quantity: Quantity) -> Built<IntValue<'ctx>> {
        if let Some(fixed) = quantity.fixed() {
            return Ok(self.index.const_int(fixed, false));
        }
        let count = self.apply(ScalarOp::Max, [self.get(quantity), self.get(Quantity(0))])?;
        self.ops.builder.build_int_cast(count, self.index, "")
    }

    pub fn holds(&self, &Check { left, relation, right, .. }: &Check) -> Built<IntValue<'ctx>> {
        let builder = &self.ops.builder;
        match relation {
            Relation::Equals => self.equal(left, right),
            Relation::AtMost => builder.build_int_compare(IntPredicate::SLE, self.get(left), self.get(right), ""),
            Relation::Broadcasts => [left, right].into_iter().try_fold(self.equal(left, right)?, |holds, side| {
                builder.build_or(holds, self.equal(side, Quantity(1))?, "")
            }),
        }
    }

    fn equal(&self, x: Quantity, y: Quantity) -> Built<IntValue<'ctx>> {
        self.ops.builder.build_int_compare(IntPredicate::EQ, self.get(x), self.get(y), "")
    }

    fn apply(&self, op: ScalarOp, operands: [IntValue<'ctx>; 2]) -> Built<IntValue<'ctx>> {
        let operands = operands.map(Into::into);
        let result = match self.index.get_bit_width() {
            32 => word32::apply(self.ops, op, &operands, NUMBER, NUMBER)?,
            _ => self.ops.apply(op, &operands, NUMBER, NUMBER)?,
        };
        Ok(result.into_int_value())
    }
}
