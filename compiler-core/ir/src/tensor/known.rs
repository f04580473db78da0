//! Follows small tensors whose elements are sizes, as those that compute a model's shapes are.
//!
//! Their nodes are still built, in case a kernel reads them. Most only feed a reshape, and are dropped.
//!
//! Exporters also send sizes through floats, as in `floor(height * 0.5)`. Those are followed as fractions, through the
//! steps that round nothing while the numbers have fewer digits than an f32, and through one last division.

use super::fold::FOLDED_ELEMENTS;
use super::{Builder, Op, Value};
use crate::index::{Index, Name, delinearize, linearize};
use crate::scalar::{Comparison, Scalar, ScalarOp};
use crate::types::volume;
use crate::{Constant, ConstantData, DType, FixedType, Result, Size, TensorType};

/// A formula of more parts than this is left to a kernel.
const MOST_WEIGHT: u32 = 512;

/// The greatest denominator and numerator of a float constant that is followed.
const MOST_UNDER: i64 = 1 << 8;
const MOST_OVER: f64 = (1 << 24) as f64;

/// An element. That of an integer tensor is over 1.
#[derive(Clone, Copy)]
pub(super) struct Fraction {
    over: Size,
    /// It is not negative.
    under: Size,
}

impl From<Size> for Fraction {
    fn from(over: Size) -> Fraction {
        Fraction { over, under: Size::ONE }
    }
}

impl Fraction {
    fn new(over: Size, under: Size) -> Option<Fraction> {
        let (over, under) = if under.is_below(0) { (-over, -under) } else { (over, under) };
        let common = Some(over.gcd(under)).filter(|_| under != 0 && under.is_nonnegative())?;
        Some(Fraction { over: over.exact_quotient(common)?, under: under.exact_quotient(common)? })
    }

    fn of(element: Scalar) -> Option<Fraction> {
        if !element.dtype().is_float() {
            return Some(Size::from(element.to_int()).into());
        }
        let over = element.to_f64() * MOST_UNDER as f64;
        let is_simple =
            over.fract() == 0.0 && element.to_f64().abs() <= MOST_OVER && over.to_bits() != (-0f64).to_bits();
        Fraction::new(is_simple.then_some(over as i64)?.into(), MOST_UNDER.into())
    }

    /// Whether a float holds it without rounding.
    fn is_exact(&self) -> bool {
        self.under.fixed().is_some_and(|under| under.is_power_of_two() && under <= 1 << 16)
    }
}

/// The types that hold any size. A `Bool` is 0 or 1.
fn holds_sizes(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::I32 | DType::I64 | DType::F32 | DType::F64)
}

fn small(ty: &TensorType) -> Option<FixedType> {
    ty.fixed().filter(|ty| ty.elements() <= FOLDED_ELEMENTS)
}

/// `index` at a row-major position of `shape`.
fn evaluate(index: &Index, shape: &[Size], position: u64, starts: &[Vec<Fraction>]) -> Option<Size> {
    let point = delinearize(&Index::constant(position), shape);
    let at = index.substitute(&|var| match var.name {
        Name::Axis(axis) => point[axis as usize].clone(),
        Name::Value(start) => Index::constant(starts[start as usize][position as usize].over.max(var.min).min(var.max)),
    });
    at.as_constant()
}

impl Builder {
    /// The elements of a small tensor of integers, if the shapes of the inputs decide them.
    pub fn sizes(&self, value: Value) -> Option<Vec<Size>> {
        let elements = self.fractions(value).filter(|_| !self.dtype(value).is_float())?;
        Some(elements.into_iter().map(|element| element.over).collect())
    }

    fn fractions(&self, value: Value) -> Option<Vec<Fraction>> {
        let ty = self.ty(value);
        let count = small(ty)?.elements();
        let elements: Vec<Fraction> = match (self.followed.get(&value), &self.maker(value)?.op) {
            (Some(elements), _) => elements.clone(),
            (_, Op::Iota { index, .. }) if index.is_open() && holds_sizes(ty.dtype) && ty.dtype != DType::Bool => {
                (0..count).map(|at| evaluate(index, &ty.shape, at, &[]).map(Fraction::from)).collect::<Option<_>>()?
            }
            _ => self.elements(value)?.into_iter().map(Fraction::of).collect::<Option<_>>()?,
        };
        Some(elements.into_iter().map(|x| Fraction { over: self.known(x.over), under: self.known(x.under) }).collect())
    }

    /// A tensor of rank 0 that holds a size.
    pub fn size(&mut self, size: Size, dtype: DType) -> Result<Value> {
        self.one(Op::Iota { index: Index::constant(size), ty: TensorType::new(dtype, &[]) }, &[])
    }

    /// A tensor of rank 1 that holds these sizes.
    pub fn size_list(&mut self, sizes: &[Size], dtype: DType) -> Result<Value> {
        let elements = Vec::from_iter(sizes.iter().copied().map(Fraction::from));
        if let Some(constant) = constant_of(&elements, FixedType::new(dtype, &[sizes.len() as u64])) {
            return self.constant(constant);
        }
        let ty = TensorType::new(dtype, &[Size::ONE]);
        let parts = sizes.iter().map(|&size| self.one(Op::Iota { index: Index::constant(size), ty: ty.clone() }, &[]));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.concat(&parts, 0)
    }

    /// The elements of the op's result, if that is small and its operands' are known.
    pub(super) fn follow(&self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Vec<Fraction>> {
        let fixed = small(ty).filter(|ty| holds_sizes(ty.dtype) && !self.symbols.is_empty() && !operands.is_empty())?;
        let is_rounded = |&x: &Value| self.dtype(x).is_half();
        if operands.iter().any(is_rounded) {
            return None;
        }
        let known: Vec<Vec<Fraction>> = operands.iter().map(|&x| self.fractions(x)).collect::<Option<_>>()?;
        let positions = 0..fixed.elements() as usize;
        let apply = |op, elements: &[Fraction]| match self.dtype(operands[operands.len() - 1]).is_float() {
            true => apply_to_floats(op, elements),
            false => apply(op, &Vec::from_iter(elements.iter().map(|x| x.over)), ty.dtype).map(Fraction::from),
        };
        let elements: Vec<Fraction> = match op {
            Op::Elementwise(op) => {
                let at = |at: usize| apply(*op, &Vec::from_iter(known.iter().map(|sizes| sizes[at])));
                positions.map(at).collect::<Option<_>>()?
            }
            Op::View { map, shape } => {
                let index = linearize(map, &self.ty(operands[0]).shape);
                let at = |at: usize| {
                    known[0].get(evaluate(&index, shape, at as u64, &known[1..])?.fixed()? as usize).copied()
                };
                positions.map(at).collect::<Option<_>>()?
            }
            &Op::Concat { axis } => {
                let rows = volume(&fixed.shape[..axis]) as usize;
                (0..rows)
                    .flat_map(|row| {
                        known.iter().flat_map(move |part| &part[row * part.len() / rows..][..part.len() / rows])
                    })
                    .copied()
                    .collect()
            }
            Op::Reduce { combiner, .. } if operands.len() == 2 => {
                let (op, depth) = (combiner.associative_op()?, known[0].len() / positions.len());
                let total = |at: usize| {
                    known[0][at * depth..][..depth].iter().try_fold(known[1][0], |x, &y| apply(op, &[x, y]))
                };
                positions.map(total).collect::<Option<_>>()?
            }
            _ => return None,
        };
        elements.iter().all(|x| x.over.weight().max(x.under.weight()) <= MOST_WEIGHT).then_some(elements)
    }
}

/// The tensor of these elements, if all are fixed.
pub(super) fn constant_of(elements: &[Fraction], ty: FixedType) -> Option<Constant> {
    let mut bytes = vec![0; ty.bytes() as usize];
    for (position, Fraction { over, under }) in elements.iter().enumerate() {
        let element = match (over.as_int()?, under.as_int()?) {
            (whole, 1) => Scalar::int(ty.dtype, whole.into()),
            (over, under) => Scalar::float(ty.dtype, over as f64 / under as f64),
        };
        element.write(&mut bytes, position);
    }
    Some(Constant { ty, data: ConstantData::Bytes(bytes) })
}

fn apply_to_floats(op: ScalarOp, operands: &[Fraction]) -> Option<Fraction> {
    use ScalarOp::*;
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    let (left, right, under) = (x.over * y.under, y.over * x.under, x.under * y.under);
    match op {
        Floor => Some((x.over / x.under).into()),
        Ceil => Some(x.over.div_ceil(x.under).into()),
        Convert(DType::I32 | DType::I64) => apply(Div, &[x.over, x.under], DType::I64).map(Fraction::from),
        Neg | Abs => Fraction::new(apply(op, &[x.over], DType::I64)?, x.under),
        _ if !operands.iter().all(Fraction::is_exact) => None,
        Convert(DType::F32 | DType::F64) => Some(x),

        Add | Sub | Min | Max => Fraction::new(apply(op, &[left, right], DType::I64)?, under),
        Mul => Fraction::new(apply(op, &[x.over, y.over], DType::I64)?, under),
        Div => Fraction::new(left, right),
        Compare(_) => apply(op, &[left, right], DType::Bool).map(Fraction::from),
        _ => None,
    }
}

fn apply(op: ScalarOp, operands: &[Size], dtype: DType) -> Option<Size> {
    use ScalarOp::*;
    let (x, y, one) = (operands[0], operands[operands.len() - 1], Size::ONE);
    let at_most = |x: Size, y: Size| x.one_if_at_most(y);
    // Such as the end of a slice that stands for "all the rest". Sizes saturate, and the op would not.
    let is_huge = |size: &Size| size.typical() >> 48 != 0;
    if operands.iter().any(is_huge) && !matches!(op, Min | Max | Select | Compare(_) | Convert(DType::I64)) {
        return None;
    }
    Some(match op {
        Neg => -x,
        Abs => x.abs(),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div | Rem if x.is_nonnegative() && y.is_nonnegative() && y != 0 => {
            if op == Div {
                x / y
            } else {
                x % y
            }
        }
        Div | Rem if y.is_nonnegative() && y != 0 => {
            let quotient = x.max(0) / y - (-x).max(0) / y;
            if op == Div { quotient } else { x - quotient * y }
        }
        Min => x.min(y),
        Max => x.max(y),
        Not if dtype == DType::Bool => one - x,
        And if dtype == DType::Bool => x * y,
        Or if dtype == DType::Bool => x.max(y),
        Xor if dtype == DType::Bool => (x - y).abs(),
        Compare(Comparison::Le) => at_most(x, y),
        Compare(Comparison::Ge) => at_most(y, x),
        Compare(Comparison::Lt) => one - at_most(y, x),
        Compare(Comparison::Gt) => one - at_most(x, y),
        Compare(Comparison::Eq) => at_most(x, y) * at_most(y, x),
        Compare(Comparison::Ne) => one - at_most(x, y) * at_most(y, x),
        Select if !x.is_open() => operands[if x == 0 { 2 } else { 1 }],
        Select if !operands.iter().any(is_huge) => y + x * (operands[1] - y),
        Convert(DType::Bool) => x.abs().min(1),
        Convert(to) if holds_sizes(to) => x,
        _ => return None,
    })
}
