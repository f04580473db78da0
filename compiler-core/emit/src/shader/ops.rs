//! Constants and primitives.
//!
//! A shader's compiler may regroup sums, fuse products into them, and assume that no NaN or infinity occurs. That
//! would ruin the range reductions in `exp` and the like. So what must survive is done on bits, or is hidden from the
//! compiler by mixing in a zero that it cannot see.

use davit_ir::DType::{self, Bool, F32, F64, I32, I64, U32, U64};
use davit_ir::kernel::{Expr, Value};
use davit_ir::scalar::{Comparison, Scalar, ScalarOp};
use naga::{BinaryOperator as Binary, Expression, Literal, MathFunction, ScalarKind, UnaryOperator};

use super::function::{Node, Translator};

/// A narrow integer is only ever loaded or stored, and travels in a `u32`.
pub fn scalar_type(dtype: DType) -> naga::Scalar {
    let kind = match dtype {
        Bool => return naga::Scalar::BOOL,
        _ if dtype.is_float() => ScalarKind::Float,
        _ if dtype.is_signed() => ScalarKind::Sint,
        _ => ScalarKind::Uint,
    };
    naga::Scalar { kind, width: dtype.bytes().max(4) as u8 }
}

impl Translator<'_> {
    pub fn constant(&mut self, scalar: Scalar) -> Node {
        let (dtype, bits, value) = (scalar.dtype(), scalar.bits(), scalar.to_f64());
        // WGSL cannot spell the others, or not so that every browser reads them alike.
        let plain = bits == 0 || (f64::from(f32::MIN_POSITIVE)..f64::from(f32::MAX)).contains(&value.abs());
        let literal = match dtype {
            Bool => Literal::Bool(bits != 0),
            I32 => Literal::I32(bits as i32),
            I64 => Literal::I64(bits as i64),
            U64 => Literal::U64(bits),
            F32 if plain => Literal::F32(value as f32),
            F64 if plain => Literal::F64(value),
            F32 | F64 => {
                let bits = self.constant(Scalar::from_bits(dtype.unsigned(), bits));
                return self.hidden(bits, dtype);
            }
            _ => Literal::U32(bits as u32),
        };
        self.add(Expression::Literal(literal))
    }

    /// The float that has these bits, as a value of which the compiler knows nothing.
    fn hidden(&mut self, bits: Node, dtype: DType) -> Node {
        let zero = self.convert(self.zero, U32, dtype.unsigned());
        let same = self.binary(Binary::ExclusiveOr, bits, zero);
        self.bitcast(same, dtype.unsigned(), dtype)
    }

    /// An operand of a float sum. If it is itself a sum or a product, it is first rounded as the kernel says.
    fn addend(&mut self, value: Value) -> Node {
        use ScalarOp::{Add, Mul, MulAdd, Sub};
        let (node, dtype) = (self.value(value), self.kernel.ty(value).dtype);
        let Some((_, Some(Expr::Apply(Add | Sub | Mul | MulAdd, _)))) = self.values[value.0 as usize] else {
            return node;
        };
        let bits = self.bitcast(node, dtype, dtype.unsigned());
        self.hidden(bits, dtype)
    }

    pub fn bitcast(&mut self, expr: Node, from: DType, to: DType) -> Node {
        let kind = scalar_type(to).kind;
        if scalar_type(from).kind == kind { expr } else { self.add(Expression::As { expr, kind, convert: None }) }
    }

    /// Between integers, the size changes first and then the sign.
    fn convert(&mut self, mut expr: Node, from: DType, to: DType) -> Node {
        let (old, new) = (scalar_type(from), scalar_type(to));
        if from.is_float() || to.is_float() {
            return self.add(Expression::As { expr, kind: new.kind, convert: Some(new.width) });
        }
        if old.width != new.width {
            expr = self.add(Expression::As { expr, kind: old.kind, convert: Some(new.width) });
        }
        // Mesa 22 narrows the comparison of such a value with a constant, and gets it wrong.
        if from == I32 && new.width == 8 {
            let zero = self.convert(self.zero, U32, I64);
            expr = self.binary(Binary::ExclusiveOr, expr, zero);
        }
        self.bitcast(expr, from, to)
    }

    fn math(&mut self, fun: MathFunction, arguments: &[Node]) -> Node {
        let [arg1, arg2] = [1, 2].map(|number| arguments.get(number).copied());
        self.add(Expression::Math { fun, arg: arguments[0], arg1, arg2, arg3: None })
    }

    fn select(&mut self, condition: Node, accept: Node, reject: Node) -> Node {
        self.add(Expression::Select { condition, accept, reject })
    }

    /// Combines a float's bits with a constant's.
    fn with_bits(&mut self, op: Binary, x: Node, other: Scalar) -> Node {
        let unsigned = other.dtype().unsigned();
        let (bits, other) =
            (self.bitcast(x, other.dtype(), unsigned), self.constant(Scalar::from_bits(unsigned, other.bits())));
        self.binary(op, bits, other)
    }

    fn is_nan(&mut self, x: Node, dtype: DType) -> Node {
        let magnitude = self.with_bits(Binary::And, x, Scalar::from_bits(dtype, !Scalar::float(dtype, -0.0).bits()));
        let infinity = self.constant(Scalar::from_bits(dtype.unsigned(), Scalar::float(dtype, f64::INFINITY).bits()));
        self.binary(Binary::Greater, magnitude, infinity)
    }

    /// The built-in functions pass over a NaN, and choose either zero.
    fn extreme(&mut self, op: ScalarOp, x: Node, y: Node, dtype: DType) -> Node {
        let (beats, merge) =
            if op == ScalarOp::Max { (Binary::Greater, Binary::And) } else { (Binary::Less, Binary::InclusiveOr) };
        let [x_bits, y_bits] = [x, y].map(|side| self.bitcast(side, dtype, dtype.unsigned()));
        let (wins, nan, tie) = (self.binary(beats, x, y), self.is_nan(x, dtype), self.binary(Binary::Equal, x, y));
        let (wins, merged) = (self.binary(Binary::InclusiveOr, wins, nan), self.binary(merge, x_bits, y_bits));
        let other = self.select(tie, merged, y_bits);
        let bits = self.select(wins, x_bits, other);
        self.bitcast(bits, dtype.unsigned(), dtype)
    }

    pub fn apply(&mut self, op: ScalarOp, operands: &[Value]) -> Node {
        use ScalarOp::*;
        let nodes: Vec<Node> = operands.iter().map(|&operand| self.value(operand)).collect();
        let (x, y, dtype) = (nodes[0], nodes[nodes.len() - 1], self.kernel.ty(operands[operands.len() - 1]).dtype);
        let float = dtype.is_float();
        match op {
            Add | Sub if float => {
                let (x, y) = (self.addend(operands[0]), self.addend(operands[1]));
                self.binary(operator(op), x, y)
            }
            MulAdd => {
                let addend = self.addend(operands[2]);
                self.math(MathFunction::Fma, &[x, nodes[1], addend])
            }
            Min | Max if float => self.extreme(op, x, y, dtype),
            Compare(Comparison::Ne) if float && x == y => self.is_nan(x, dtype),
            // naga's own `!=` is false for a NaN.
            Compare(Comparison::Ne) if float => {
                let expr = self.binary(Binary::Equal, x, y);
                self.add(Expression::Unary { op: UnaryOperator::LogicalNot, expr })
            }
            Neg if dtype.is_unsigned() => {
                let zero = self.constant(Scalar::zero(dtype));
                self.binary(Binary::Subtract, zero, x)
            }
            Neg => self.add(Expression::Unary { op: UnaryOperator::Negate, expr: x }),
            Not if dtype == Bool => self.add(Expression::Unary { op: UnaryOperator::LogicalNot, expr: x }),
            Not => self.add(Expression::Unary { op: UnaryOperator::BitwiseNot, expr: x }),
            Xor if dtype == Bool => self.binary(Binary::NotEqual, x, y),
            // Vulkan leaves the remainder of a negative number undefined.
            Rem if dtype.is_signed() => {
                let quotient = self.binary(Binary::Divide, x, y);
                let whole = self.binary(Binary::Multiply, quotient, y);
                self.binary(Binary::Subtract, x, whole)
            }
            Shl | ShrLogical | ShrArithmetic => {
                let shifted = if op == ShrArithmetic { dtype.signed() } else { dtype.unsigned() };
                let (x, count) = (self.bitcast(x, dtype, shifted), self.convert(y, dtype, U32));
                let result = self.binary(operator(op), x, count);
                self.bitcast(result, shifted, dtype)
            }
            Select => self.select(x, nodes[1], y),
            Convert(to) => self.convert(x, dtype, to),
            Bitcast(to) => self.bitcast(x, dtype, to),
            Abs => self.math(MathFunction::Abs, &nodes),
            Min => self.math(MathFunction::Min, &nodes),
            Max => self.math(MathFunction::Max, &nodes),
            Popcount => self.math(MathFunction::CountOneBits, &nodes),
            Clz => self.math(MathFunction::CountLeadingZeros, &nodes),
            Floor => self.math(MathFunction::Floor, &nodes),
            Ceil => self.math(MathFunction::Ceil, &nodes),
            RoundEven => self.math(MathFunction::Round, &nodes),
            Sqrt => self.math(MathFunction::Sqrt, &nodes),
            _ => self.binary(operator(op), x, y),
        }
    }
}

fn operator(op: ScalarOp) -> Binary {
    use ScalarOp::*;
    match op {
        Add => Binary::Add,
        Sub => Binary::Subtract,
        Mul => Binary::Multiply,
        Div => Binary::Divide,
        Rem => Binary::Modulo,
        And => Binary::And,
        Or => Binary::InclusiveOr,
        Xor => Binary::ExclusiveOr,
        Shl => Binary::ShiftLeft,
        ShrLogical | ShrArithmetic => Binary::ShiftRight,
        Compare(Comparison::Eq) => Binary::Equal,
        Compare(Comparison::Ne) => Binary::NotEqual,
        Compare(Comparison::Lt) => Binary::Less,
        Compare(Comparison::Le) => Binary::LessEqual,
        Compare(Comparison::Gt) => Binary::Greater,
        Compare(Comparison::Ge) => Binary::GreaterEqual,
        _ => unreachable!("`{op}` is not a primitive"),
    }
}
