//! Follows small tensors whose elements are sizes, as those that compute a model's shapes are.
//!
//! Their nodes are still built, in case a kernel reads them. Most only feed a reshape, and are dropped.
//!
//! Exporters also send sizes through floats, as in `floor(height * 0.5)`. Those are followed as fractions, through the
//! steps that round nothing while the numbers have fewer digits than an f32, and through one last division.

use super::fold::FOLDED_ELEMENTS;
use super::{Builder, Op, Padding, Value};
use crate::index::{Index, Name, axes, delinearize, linearize};
use crate::scalar::{Comparison, Lambda, Scalar, ScalarOp, Term};
use crate::types::volume;
use crate::{Constant, ConstantData, DType, FixedType, Result, Size, TensorType};

/// A formula of more parts than this is left to a kernel.
const MOST_WEIGHT: u32 = 512;

/// The most elements among which an open position is followed.
const MOST_CHOICES: usize = 8;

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

    fn is_light(&self) -> bool {
        self.over.weight().max(self.under.weight()) <= MOST_WEIGHT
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

    pub(super) fn is_small(&self, value: Value) -> bool {
        small(self.ty(value)).is_some()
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

    /// The elements of the op's results, if those are small and its operands' are known.
    pub(super) fn follow(&self, op: &Op, operands: &[Value], types: &[TensorType]) -> Option<Vec<Vec<Fraction>>> {
        let is_wanted = (self.follows_constants || !self.symbols.is_empty()) && !operands.is_empty();
        let ty = types.first().filter(|_| is_wanted && types.iter().all(|ty| holds_sizes(ty.dtype)))?;
        let fixed = small(ty)?;
        let is_rounded = |&x: &Value| self.dtype(x).is_half();
        if operands.iter().any(is_rounded) {
            return None;
        }
        // A maximum of floats idle from an infinity, which is no fraction and changes nothing.
        let is_idle = |combiner: &Lambda| {
            combiner.associative_op().and_then(|op| op.identity(ty.dtype)) == self.as_splat(operands[1])
        };
        let idle = usize::from(matches!(op, Op::Reduce { combiner, .. } if operands.len() == 2 && is_idle(combiner)));
        let mut known: Vec<Vec<Fraction>> =
            operands[..operands.len() - idle].iter().map(|&x| self.fractions(x)).collect::<Option<_>>()?;
        let (positions, shape_of) = (0..fixed.elements() as usize, |n: usize| &self.ty(operands[n]).shape[..]);
        let apply = |op, elements: &[Fraction]| step(op, elements, self.dtype(operands[operands.len() - 1]), ty.dtype);
        let row = fixed.shape.last().map_or(1, |&extent| extent as usize);
        let elements: Vec<Fraction> = match op {
            Op::Elementwise(op) => {
                let at = |at: usize| apply(*op, &Vec::from_iter(known.iter().map(|sizes| sizes[at])));
                positions.map(at).collect::<Option<_>>()?
            }
            Op::View { map, shape } => {
                let index = linearize(map, shape_of(0));
                let at = |at: usize| pick(&known[0], evaluate(&index, shape, at as u64, &known[1..])?);
                positions.map(at).collect::<Option<_>>()?
            }
            Op::Pad(padding) => {
                let mut padded = vec![known[1][0]; positions.len()];
                let place = |(at, pad): (Index, &Padding)| at * (pad.interior as i64 + 1) + pad.low;
                let index =
                    linearize(&Vec::from_iter(axes(shape_of(0)).into_iter().zip(padding).map(place)), &ty.shape);
                for (&element, at) in known[0].iter().zip(0..) {
                    *padded.get_mut(evaluate(&index, shape_of(0), at, &[])?.fixed()? as usize)? = element;
                }
                padded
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
                    let mut terms = known[1..].iter().flatten().chain(&known[0][at * depth..][..depth]).copied();
                    terms.next().and_then(|first| terms.try_fold(first, |x, y| apply(op, &[x, y])))
                };
                positions.map(total).collect::<Option<_>>()?
            }
            Op::Scan { combiner } if operands.len() == 2 => {
                for at in positions {
                    let total = if at % row == 0 { known[1][0] } else { known[0][at - 1] };
                    known[0][at] = call(combiner, &[total, known[0][at]])?;
                }
                known.swap_remove(0)
            }
            Op::Contract { lhs, rhs, depth, .. } if operands.iter().all(|&x| self.dtype(x) == ty.dtype) => {
                let terms = volume(depth).fixed().filter(|&terms| terms <= FOLDED_ELEMENTS)?;
                let space = [&ty.shape[..], depth].concat();
                let sides = [linearize(lhs, shape_of(0)), linearize(rhs, shape_of(1))];
                let mut sums = vec![Fraction::from(Size::ZERO); positions.len()];
                for at in 0..fixed.elements() * terms {
                    let factor = |n: usize| pick(&known[n], evaluate(&sides[n], &space, at, &[])?);
                    let sum = &mut sums[(at / terms) as usize];
                    *sum = apply(ScalarOp::Add, &[*sum, apply(ScalarOp::Mul, &[factor(0)?, factor(1)?])?])?;
                }
                sums
            }
            Op::Scatter { map, combiner } if types.len() == 1 => {
                let mut target = known.remove(0);
                for (&update, at) in known[0].iter().zip(0..) {
                    let mut place = Some(0);
                    for (index, &extent) in map.iter().zip(&fixed.shape) {
                        let own = evaluate(index, shape_of(1), at, &known[1..])?.as_int()? as u64;
                        place = place.filter(|_| own < extent).map(|outer| outer * extent + own);
                    }
                    if let Some(old) = place.map(|place| &mut target[place as usize]) {
                        *old = call(combiner, &[*old, update])?;
                    }
                }
                target
            }
            Op::Sort { less } => return sorted(known, row, less),
            _ => return None,
        };
        elements.iter().all(Fraction::is_light).then(|| vec![elements])
    }
}

/// The element at a position, which may be open.
fn pick(elements: &[Fraction], position: Size) -> Option<Fraction> {
    if !position.is_open() {
        return elements.get(position.fixed()? as usize).copied();
    }
    let mut picked = *elements.first().filter(|_| elements.len() <= MOST_CHOICES)?;
    for (&element, at) in elements.iter().zip(0u64..).skip(1) {
        let operands = [Size::from(at).one_if_at_most(position).into(), element, picked];
        let are_whole = element.under == 1 && picked.under == 1;
        picked = step(ScalarOp::Select, &operands, DType::I64, DType::I64).filter(|_| are_whole)?;
    }
    Some(picked)
}

/// Sorts each row stably, by exchanging neighbours.
fn sorted(mut tensors: Vec<Vec<Fraction>>, row: usize, less: &Lambda) -> Option<Vec<Vec<Fraction>>> {
    for end in 0..tensors[0].len() {
        for at in (end - end % row..end).rev() {
            let both = [at + 1, at].map(|at| Vec::from_iter(tensors.iter().map(|elements| elements[at])));
            let swaps = call(less, &both.concat())?.over;
            for elements in &mut tensors {
                let pair = [elements[at], elements[at + 1]];
                (elements[at], elements[at + 1]) = (pick(&pair, swaps)?, pick(&pair, Size::ONE - swaps)?);
            }
        }
    }
    Some(tensors)
}

/// The first result of a lambda.
fn call(lambda: &Lambda, arguments: &[Fraction]) -> Option<Fraction> {
    let typed = Vec::from_iter(arguments.iter().copied().zip(lambda.params.iter().copied()).map(Some));
    let results = lambda.fold(&typed, |term, operands| match *term {
        Term::Constant(value) => Some((Fraction::of(value)?, value.dtype())),
        Term::Apply(op, _) => {
            let (elements, dtypes): (Vec<_>, Vec<_>) = operands.iter().copied().collect::<Option<_>>()?;
            let to = op.result(&dtypes).ok().filter(|&to| holds_sizes(to))?;
            Some((step(op, &elements, dtypes[dtypes.len() - 1], to)?, to))
        }
    });
    Some(results[0]?.0)
}

/// An op whose last operand has the type `from`.
fn step(op: ScalarOp, operands: &[Fraction], from: DType, to: DType) -> Option<Fraction> {
    let result = match from.is_float() {
        true => apply_to_floats(op, operands),
        false => apply(op, &Vec::from_iter(operands.iter().map(|x| x.over)), to).map(Fraction::from),
    };
    result.filter(Fraction::is_light)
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
        Mul => Some(x * y).filter(|product| product.is_open() || !is_huge(product))?,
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
        Not => -x - one,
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
