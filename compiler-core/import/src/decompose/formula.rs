//! Elementwise arithmetic written as formulas: `(x * x + 1.0).sqrt()` adds three ops to a builder.

use std::cell::{OnceCell, RefCell};

use davit_ir::index::Index;
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{self, *};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure};

/// Builds `body` over `operands`, and gives its value or its first error.
pub fn formula<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    body: impl FnOnce([Expr; N]) -> Expr,
) -> Result<Value> {
    Ok(formulas(b, &operands, |operands| vec![body(std::array::from_fn(|n| operands[n]))])?[0])
}

/// A formula with any number of operands and results.
pub fn formulas(
    b: &mut Builder,
    operands: &[Value],
    body: impl for<'a> FnOnce(&[Expr<'a>]) -> Vec<Expr<'a>>,
) -> Result<Vec<Value>> {
    // The large part is compiled once, not for each closure.
    type Body<'f> = Box<dyn for<'a> FnOnce(&[Expr<'a>]) -> Vec<Expr<'a>> + 'f>;
    fn build(b: &mut Builder, operands: &[Value], body: Body) -> Result<Vec<Value>> {
        let context = Context { builder: RefCell::new(std::mem::take(b)), error: OnceCell::new() };
        let operands: Vec<Expr> = operands.iter().map(|&value| Expr { context: &context, value }).collect();
        let values = body(&operands).iter().map(|result| result.value).collect();
        *b = context.builder.into_inner();
        context.error.into_inner().map_or(Ok(values), Err)
    }
    build(b, operands, Box::new(body))
}

/// A formula over floats. 16-bit floats are worked on in f32 and rounded once.
pub fn float_formula<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    body: impl FnOnce([Expr; N]) -> Expr,
) -> Result<Value> {
    let dtype = b.dtype(operands[0]);
    ensure!(
        dtype.is_float() && operands.iter().all(|&x| b.dtype(x) == dtype),
        "the operands must be floats of one type"
    );
    formula(b, operands, |operands| body(operands.map(|x| x.convert(dtype.accumulator()))).convert(dtype))
}

struct Context {
    builder: RefCell<Builder>,
    error: OnceCell<Diagnostic>,
}

/// A value in a formula. After an error it is some earlier value, which nothing will use.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    context: &'a Context,
    value: Value,
}

davit_ir::notation!(Expr, i128);

impl<'a> Operand<'a> for Size {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.build(&|b| b.one(Op::Iota { index: Index::constant(self), ty: b.ty(other.value).clone() }, &[]))
    }
}

impl<'a> Expr<'a> {
    fn build(self, make: &dyn Fn(&mut Builder) -> Result<Value>) -> Expr<'a> {
        let made = make(&mut self.context.builder.borrow_mut());
        Expr { value: made.map_err(|error| self.context.error.set(error)).unwrap_or(self.value), ..self }
    }

    fn apply(op: ScalarOp, operands: &[Expr<'a>]) -> Expr<'a> {
        let values: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
        operands[operands.len() - 1].build(&|b| b.apply(op, &values))
    }

    fn constant(self, value: Scalar) -> Expr<'a> {
        self.build(&|b| b.splat(value, &b.shape(self.value)))
    }

    pub fn dtype(self) -> DType {
        self.context.builder.borrow().dtype(self.value)
    }

    /// `value` in this expression's type and shape.
    pub fn like(self, value: impl Operand<'a>) -> Expr<'a> {
        value.beside(self)
    }

    /// `single` for f32, and `double` for f64.
    pub fn by_precision<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F64 { double } else { single }
    }

    pub fn is_nan(self) -> Expr<'a> {
        self.ne(self)
    }

    /// The polynomial with these coefficients, the constant one first.
    pub fn polynomial(self, coefficients: &[f64]) -> Expr<'a> {
        let terms = coefficients.iter().rev().map(|&coefficient| self.like(coefficient));
        terms.reduce(|sum, coefficient| sum * self + coefficient).unwrap_or(self)
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        impl<'a> Expr<'a> {
            $(pub fn $unary(self) -> Expr<'a> { self.unary($unary_op) })*
            $(pub fn $binary(self, other: impl Operand<'a>) -> Expr<'a> { self.binary($binary_op, other) })*
        }
    };
}

methods! {
    unary: floor Floor, round RoundEven, sqrt Sqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p;
    binary: min Min, max Max, pow Pow, atan2 Atan2
}
