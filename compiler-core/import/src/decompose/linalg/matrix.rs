//! A notation for batches of real or complex matrices. Its operators work on elements, and broadcast.
//!
//! A matrix has four axes. The batch is the first, or the last if it is to fill vectors, and the other has extent 1.

use std::cell::{OnceCell, RefCell};

use davit_ir::index::{Index, axes};
use davit_ir::scalar::ScalarOp::{self, *};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Block, Builder, Op, Value};
use davit_ir::{DType, Diagnostic, Result, Size, TensorType, ensure};

use crate::decompose::arrays::{apply, each, einsum, expand, fold, joint_shape, spread};
use crate::decompose::complex::{Complex, bilinear};
use crate::decompose::formula::formulas;
use crate::decompose::indexing::{last, take_along};
use crate::decompose::ordering::{along_last, sort};
use crate::decompose::sizes::conform_all;

pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;
/// A longer side is not halved, which bounds the number of ops.
const LONGEST_HALVED: u64 = 1 << 14;

pub struct Context {
    pub builder: RefCell<Builder>,
    pub error: OnceCell<Diagnostic>,
}

/// After an error it is some earlier value, which nothing will use.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    context: &'a Context,
    re: Value,
    im: Option<Value>,
}

davit_ir::notation!(Matrix, i32);

/// Takes the number of a turn and the state, and gives the next state.
type Turn<'f, 'a> = &'f dyn Fn(Matrix<'a>, &[Matrix<'a>]) -> Vec<Matrix<'a>>;

/// An elementwise op on operands of which some are complex.
fn on_complex(b: &mut Builder, op: ScalarOp, operands: &[Vec<Value>]) -> Result<Vec<Value>> {
    let (x, y) = (&operands[0], &operands[operands.len() - 1]);
    match op {
        Mul => return bilinear(b, [x, y], &|b, x, y| apply(b, Mul, &[x, y])),
        Div if y.len() == 1 => return each(b, x, |b, x| apply(b, Div, &[x, y[0]])),
        _ => {}
    }
    let mut parts = Vec::new();
    for own in operands {
        parts.extend([own[0], own.get(1).copied().map_or_else(|| b.splat_like(own[0], 0.0), Ok)?]);
    }
    spread(b, &mut parts)?;
    formulas(b, &parts, |parts| {
        let z = |n: usize| Complex { re: parts[2 * n], im: parts[2 * n + 1] };
        let result = match op {
            Add => z(0) + z(1),
            Sub => z(0) - z(1),
            Div => z(0) / z(1),
            Neg => -z(0),
            Select => z(2).unless(parts[0], z(1)),
            Abs => return vec![z(0).abs()],
            _ => unreachable!("no routine needs another op of complex numbers"),
        };
        vec![result.re, result.im]
    })
}

impl<'a> Matrix<'a> {
    pub fn new(context: &'a Context, parts: &[Value]) -> Self {
        Matrix { context, re: parts[0], im: parts.get(1).copied() }
    }

    pub fn parts(self) -> Vec<Value> {
        [self.re].into_iter().chain(self.im).collect()
    }

    fn build(self, make: &dyn Fn(&mut Builder) -> Result<Vec<Value>>) -> Self {
        if self.has_failed() {
            return self;
        }
        let made = make(&mut self.context.builder.borrow_mut());
        made.map_err(|error| self.context.error.set(error)).map_or(self, |parts| Matrix::new(self.context, &parts))
    }

    fn has_failed(self) -> bool {
        self.context.error.get().is_some()
    }

    fn each(self, make: &dyn Fn(&mut Builder, Value) -> Result<Value>) -> Self {
        self.build(&|b| each(b, &self.parts(), make))
    }

    fn apply(op: ScalarOp, operands: &[Self]) -> Self {
        operands[operands.len() - 1].build(&|b| {
            let parts = Vec::from_iter(operands.iter().map(|x| x.parts()));
            let all = parts.concat();
            if all.len() == parts.len() { Ok(vec![apply(b, op, &all)?]) } else { on_complex(b, op, &parts) }
        })
    }

    fn constant(self, value: Scalar) -> Self {
        self.build(&|b| Ok(vec![b.splat(value, &[Size::ONE; 4])?]))
    }

    pub fn dtype(self) -> DType {
        self.context.builder.borrow().dtype(self.re)
    }

    fn shape(self) -> Vec<Size> {
        self.context.builder.borrow().shape(self.re)
    }

    pub fn rows(self) -> Size {
        self.shape()[ROWS]
    }

    pub fn columns(self) -> Size {
        self.shape()[COLUMNS]
    }

    /// The length of the diagonal.
    pub fn side(self) -> Size {
        self.rows().min(self.columns())
    }

    /// This matrix, which must have this extent along an axis.
    pub fn fit(self, axis: usize, extent: Size, what: &str) -> Self {
        let mut shape = self.shape();
        let own = std::mem::replace(&mut shape[axis], extent);
        self.each(&|b, x| {
            ensure!(!own.is_never(extent), "{what} are {extent} and {own}, and must be equal");
            b.conform(x, &shape, what)
        })
    }

    /// This matrix, which must be square.
    pub fn square(self) -> Self {
        self.fit(COLUMNS, self.rows(), "the sides of a square matrix")
    }

    /// Where to cut the diagonal, if it is longer than `leaf`. The first part is a power of two, so that kernels recur.
    pub fn cut(self, leaf: u64) -> Option<Size> {
        let side =
            self.side().fixed().filter(|side| (leaf + 1..=LONGEST_HALVED).contains(side) && !self.has_failed())?;
        Some((side.next_power_of_two() / 2).into())
    }

    /// As many matrices as this has, all zero, and complex if it is.
    pub fn zeros(self, rows: Size, columns: Size) -> Self {
        let mut shape = self.shape();
        (shape[ROWS], shape[COLUMNS]) = (rows, columns);
        self.each(&|b, x| b.splat(Scalar::zero(b.dtype(x)), &shape))
    }

    /// As [`Matrix::zeros`], with ones on the diagonal.
    pub fn identity(self, rows: Size, columns: Size) -> Self {
        let zeros = self.zeros(rows, columns);
        zeros.unless(zeros.places(ROWS).eq(zeros.places(COLUMNS)), 1)
    }

    /// A row of zeros of `I32` for each matrix.
    pub fn counters(self, length: Size) -> Self {
        self.re().zeros(Size::ONE, length).convert(DType::I32)
    }

    /// The position of each row, as a column, or of each column, as a row.
    pub fn places(self, axis: usize) -> Self {
        let mut shape = [Size::ONE; 4];
        shape[axis] = self.shape()[axis];
        self.build(&|b| Ok(vec![b.iota(TensorType::new(DType::I32, &shape), axis)?]))
    }

    pub fn number(self, size: Size) -> Self {
        let ty = TensorType::new(DType::I32, &[Size::ONE; 4]);
        self.build(&|b| b.op(Op::Iota { index: Index::constant(size), ty: ty.clone() }, &[]))
    }

    pub fn re(self) -> Self {
        Matrix { im: None, ..self }
    }

    pub fn im(self) -> Self {
        self.im.map_or_else(|| 0.beside(self), |re| Matrix { re, im: None, ..self })
    }

    pub fn conj(self) -> Self {
        Matrix { im: self.im.map(|_| (-self.im()).re), ..self }
    }

    /// The square of each element's magnitude.
    pub fn energy(self) -> Self {
        let re = self.re() * self.re();
        self.im.map_or(re, |_| re + self.im() * self.im())
    }

    /// The sum of the parts' magnitudes, by which LAPACK compares pivots.
    pub fn size(self) -> Self {
        self.im.map_or_else(|| self.abs(), |_| self.re().abs() + self.im().abs())
    }

    pub fn transposed(self) -> Self {
        self.each(&|b, x| b.transpose(x, &[0, COLUMNS, ROWS, 3]))
    }

    pub fn transposed_if(self, wanted: bool) -> Self {
        if wanted { self.transposed() } else { self }
    }

    pub fn adjoint(self) -> Self {
        self.conj().transposed()
    }

    /// The upper triangle, with zeros below.
    pub fn upper(self) -> Self {
        self.unless(self.places(ROWS).gt(self.places(COLUMNS)), 0)
    }

    /// As a row.
    pub fn diagonal(self) -> Self {
        let mut shape = self.shape();
        (shape[ROWS], shape[COLUMNS]) = (Size::ONE, self.side());
        let mut map = axes(&shape);
        map[ROWS] = map[COLUMNS].clone();
        self.each(&|b, x| b.view(x, map.clone(), &shape))
    }

    pub fn slice(self, axis: usize, start: impl Into<Size>, end: impl Into<Size>) -> Self {
        let (start, end) = (start.into(), end.into());
        self.each(&|b, x| b.slice_axis(x, axis, start, end))
    }

    pub fn split(self, axis: usize, at: Size) -> [Self; 2] {
        [self.slice(axis, Size::ZERO, at), self.slice(axis, at, self.shape()[axis])]
    }

    /// The four blocks, row by row.
    pub fn quarters(self, at: Size) -> [[Self; 2]; 2] {
        self.split(ROWS, at).map(|half| half.split(COLUMNS, at))
    }

    /// Both are real, or both complex.
    pub fn join(self, axis: usize, other: Self) -> Self {
        self.build(&|b| self.parts().into_iter().zip(other.parts()).map(|(x, y)| b.concat(&[x, y], axis)).collect())
    }

    pub fn from_quarters([[a, b], [c, d]]: [[Self; 2]; 2]) -> Self {
        a.join(COLUMNS, b).join(ROWS, c.join(COLUMNS, d))
    }

    /// The matrix product.
    pub fn dot(self, other: Self) -> Self {
        let product =
            |b: &mut Builder, x, y| einsum(b, &[(x, &[0, 1, 4, 3]), (y, &[0, 4, 2, 3])], &[0, 1, 2, 3], b.dtype(x));
        self.build(&|b| bilinear(b, [&self.parts(), &other.parts()], &product))
    }

    /// Folds an axis to an extent of 1.
    pub fn fold(self, op: ScalarOp, axis: usize) -> Self {
        self.each(&|b, x| fold(b, op, x, &[axis]))
    }

    /// The largest [size](Matrix::size) of an element, or 1 if all are zero. What is divided by it can be squared.
    pub fn scale(self) -> Self {
        let largest = self.size().fold(Max, COLUMNS).fold(Max, ROWS);
        largest.unless(largest.le(0), 1)
    }

    /// The first column of a row of flags that is set, or `none`.
    pub fn first(self, none: Self) -> Self {
        let found = self.places(COLUMNS).unless(!self, i32::MAX).fold(Min, COLUMNS);
        found.unless(found.eq(i32::MAX), none)
    }

    /// The first column, from `start` on, at which a row of magnitudes is largest.
    pub fn largest_from(self, start: Self) -> Self {
        let rivals = self.unless(self.places(COLUMNS).lt(start), -1);
        rivals.eq(rivals.fold(Max, COLUMNS)).first(start)
    }

    /// The columns of a real row, in the order of their elements.
    pub fn order(self, descending: bool) -> Self {
        let places = self.counters(self.columns()) + self.places(COLUMNS);
        self.build(&|b| Ok(along_last(b, &[self.re, places.re], COLUMNS, |b, x| sort(b, x, descending))?.split_off(1)))
    }

    /// The elements at `index` along an axis. The index broadcasts along the others.
    pub fn pick(self, axis: usize, index: Self) -> Self {
        self.each(&|b, x| {
            let mut shape = b.shape(x);
            shape[axis] = Size::ONE;
            let index = joint_shape(b, &shape, &b.shape(index.re)).and_then(|shape| expand(b, index.re, &shape))?;
            take_along(b, x, index, axis)
        })
    }

    /// With the row or column `at` replaced by a `line` of its own kind and shape.
    pub fn put(self, axis: usize, at: Self, line: Self) -> Self {
        let mut shape = self.shape();
        let end = last(std::mem::replace(&mut shape[axis], Size::ONE));
        let mut map = axes(&shape);
        map[axis] = Index::value(0, 0, end);
        let put = |b: &mut Builder, x, line| {
            let operands = [x, expand(b, line, &shape)?, expand(b, at.re, &shape)?];
            b.one(Op::Scatter { map: map.clone(), combiner: Lambda::replace(b.dtype(x)) }, &operands)
        };
        self.build(&|b| self.parts().into_iter().zip(line.parts()).map(|(x, line)| put(b, x, line)).collect())
    }

    /// With two rows or columns exchanged.
    pub fn exchange(self, axis: usize, i: Self, j: Self) -> Self {
        let places = self.places(axis);
        self.unless(places.eq(i), self.pick(axis, j)).unless(places.eq(j), self.pick(axis, i))
    }

    /// Whether any flag of any matrix is set.
    pub fn any(self) -> Self {
        self.each(&|b, x| fold(b, Or, x, &[0, 1, 2, 3]))
    }

    /// Takes `count` turns. The state keeps its shapes.
    pub fn turns(count: Size, first: &[Self], turn: Turn<'_, 'a>) -> Vec<Self> {
        if count == 0 {
            return first.to_vec();
        }
        Matrix::repeat(first, &|at, _| vec![at.lt(at.number(count))], turn)
    }

    /// Takes turns while the one flag that `goes_on` gives is set.
    pub fn repeat(first: &[Self], goes_on: Turn<'_, 'a>, turn: Turn<'_, 'a>) -> Vec<Self> {
        let Context { builder, error } = first[0].context;
        let state = [&[first[0].number(Size::ZERO)], first].concat();
        let flat = |state: &[Self]| Vec::from_iter(state.iter().flat_map(|x| x.parts()));
        let grouped = |values: Vec<Value>| {
            let mut rest = &values[..];
            let own = |x: &Self| Matrix::new(x.context, rest.split_off(..x.parts().len()).unwrap_or_default());
            Vec::from_iter(state.iter().map(own))
        };
        let types = builder.borrow().types(&flat(&state));
        let block = |wanted: &[TensorType], body: &dyn Fn(&[Self]) -> Vec<Self>| -> Result<Block> {
            let params = builder.borrow_mut().enter(&types)?;
            let results = flat(&body(&grouped(params)));
            let mut b = builder.borrow_mut();
            let results = conform_all(&mut b, &results, wanted, "the extents of a matrix");
            let block = b.leave(results.clone().unwrap_or_default());
            results.map(|_| block)
        };
        let last = || -> Result<Vec<Value>> {
            let condition =
                block(&[], &|state| vec![goes_on(state[0], &state[1..])[0].each(&|b, x| b.reshape(x, &[]))])?;
            let body = block(&types, &|state| [vec![state[0] + 1], turn(state[0], &state[1..])].concat())?;
            error.get().cloned().map_or(Ok(()), Err)?;
            builder.borrow_mut().op(Op::While { condition, body }, &flat(&state))
        };
        last().map_err(|failure| error.set(failure)).map_or(first.to_vec(), |last| grouped(last).split_off(1))
    }
}
