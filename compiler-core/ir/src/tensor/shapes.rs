//! The familiar ops, spelled with the few that the tensor level has.

use super::verify::check_size;
use super::{Builder, Op, Padding, Value};
use crate::index::{Index, axes, delinearize, linearize};
use crate::order::Order;
use crate::scalar::{Lambda, Scalar, ScalarOp};
use crate::text::list;
use crate::types::volume;
use crate::{DType, Result, Size, TensorType, ensure};

impl Builder {
    pub fn splat(&mut self, value: Scalar, shape: &[Size]) -> Result<Value> {
        self.one(Op::Splat { value, shape: shape.to_vec() }, &[])
    }

    /// A splat of the same type as `like`.
    pub fn splat_like(&mut self, like: Value, value: f64) -> Result<Value> {
        self.splat(Scalar::float(self.dtype(like), value), &self.shape(like))
    }

    pub fn iota(&mut self, ty: TensorType, axis: usize) -> Result<Value> {
        ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
        self.one(Op::Iota { index: Index::axis(axis, ty.shape[axis]), ty }, &[])
    }

    pub fn apply(&mut self, op: ScalarOp, operands: &[Value]) -> Result<Value> {
        self.one(Op::Elementwise(op), operands)
    }

    pub fn convert(&mut self, x: Value, to: DType) -> Result<Value> {
        self.apply(ScalarOp::Convert(to), &[x])
    }

    pub fn view(&mut self, x: Value, map: Vec<Index>, shape: &[Size]) -> Result<Value> {
        self.one(Op::View { map, shape: shape.to_vec() }, &[x])
    }

    /// Axis `n` of `x` becomes axis `dims[n]` of `shape`. An extent of 1 is repeated.
    pub fn broadcast(&mut self, x: Value, dims: &[usize], shape: &[Size]) -> Result<Value> {
        let ty = self.ty(x);
        let fits = |(&extent, &dim): (&Size, &usize)| {
            shape.get(dim).is_some_and(|&to| !(extent.is_never(to) && extent.is_never(1)))
        };
        ensure!(
            dims.len() == ty.rank() && distinct(dims, shape.len()) && ty.shape.iter().zip(dims).all(fits),
            "{ty} cannot be broadcast to [{}] along [{}]",
            list(shape),
            list(dims)
        );
        let map = self
            .shape(x)
            .into_iter()
            .zip(dims)
            .map(|(extent, &dim)| self.stretched(extent, dim, shape[dim]))
            .collect::<Result<_>>()?;
        self.view(x, map, shape)
    }

    /// Axis `n` of the result is axis `order[n]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let ty = self.ty(x);
        ensure!(order.len() == ty.rank() && distinct(order, ty.rank()), "[{}] does not permute {ty}", list(order));
        let mut map = vec![Index::default(); ty.rank()];
        for (axis, &from) in order.iter().enumerate() {
            map[from] = Index::axis(axis, ty.shape[from]);
        }
        let shape: Vec<Size> = order.iter().map(|&from| ty.shape[from]).collect();
        self.view(x, map, &shape)
    }

    pub fn reshape(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        check_size(shape)?;
        let (has, wants) = self.related(self.ty(x).elements(), volume(shape))?;
        ensure!(!has.is_never(wants), "{} cannot be reshaped to [{}]", self.ty(x), list(shape));
        self.require_equal(has, wants, "a reshape's counts of elements")?;
        let (from, to) = (self.known_shape(&self.ty(x).shape), self.known_shape(shape));
        // Axes that stay as they are need no arithmetic, which might not cancel for an extent of unknown sign.
        let first = from.iter().zip(&to).take_while(|(x, y)| x == y).count();
        let last = from[first..].iter().rev().zip(to[first..].iter().rev()).take_while(|(x, y)| x == y).count();
        let (mut map, changed) = (axes(&to), first..to.len() - last);
        let position = linearize(&map[changed.clone()], &to[changed.clone()]);
        map.splice(changed, delinearize(&position, &from[first..from.len() - last]));
        let x = self.conform(x, &from, "")?;
        let reshaped = self.view(x, map, &to)?;
        self.conform(reshaped, shape, "")
    }

    /// Takes `(start, end, step)` along each axis.
    pub fn slice(&mut self, x: Value, ranges: &[(Size, Size, u64)]) -> Result<Value> {
        let ty = self.ty(x).clone();
        ensure!(ranges.len() == ty.rank(), "{ty} cannot be sliced along {} axes", ranges.len());
        let (mut map, mut shape) = (Vec::new(), Vec::new());
        for (axis, (&(start, end, step), &extent)) in ranges.iter().zip(&ty.shape).enumerate() {
            let order = [(Size::ZERO, start), (start, end), (end, extent)];
            ensure!(
                step > 0 && !order.iter().any(|&(x, y)| y.is_below(x)),
                "{start}:{end}:{step} is outside axis {axis} of {ty}"
            );
            order.into_iter().try_for_each(|(x, y)| self.require_at_most(x, y, "a slice is outside its axis"))?;
            shape.push((end - start).max(0).div_ceil(step));
            map.push(Index::axis(axis, shape[axis]) * step + start);
        }
        self.view(x, map, &shape)
    }

    /// Takes `start..end` along one axis.
    pub fn slice_axis(&mut self, x: Value, axis: usize, start: impl Into<Size>, end: impl Into<Size>) -> Result<Value> {
        let mut ranges: Vec<_> = self.ty(x).shape.iter().map(|&extent| (Size::ZERO, extent, 1)).collect();
        ensure!(axis < ranges.len(), "{} has no axis {axis}", self.ty(x));
        ranges[axis] = (start.into(), end.into(), 1);
        self.slice(x, &ranges)
    }

    pub fn reverse(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        let shape = self.shape(x);
        ensure!(distinct(dims, shape.len()), "[{}] are not distinct axes of {}", list(dims), self.ty(x));
        let mut map = axes(&shape);
        for &dim in dims {
            map[dim] = map[dim].clone() * -1 + (shape[dim] - 1);
        }
        self.view(x, map, &shape)
    }

    pub fn pad(&mut self, x: Value, fill: Value, padding: Vec<Padding>) -> Result<Value> {
        self.one(Op::Pad(padding), &[x, fill])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.one(Op::Concat { axis }, parts)
    }

    /// Moves `dims` behind the other axes, in the order given.
    pub fn move_last(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        let rank = self.ty(x).rank();
        ensure!(distinct(dims, rank), "[{}] are not distinct axes of {}", list(dims), self.ty(x));
        let order: Vec<usize> = (0..rank).filter(|axis| !dims.contains(axis)).chain(dims.iter().copied()).collect();
        self.transpose(x, &order)
    }

    /// Reduces over any `dims`.
    pub fn reduce(
        &mut self,
        inputs: &[Value],
        inits: &[Value],
        dims: &[usize],
        combiner: Lambda,
    ) -> Result<Vec<Value>> {
        let mut dims = dims.to_vec();
        dims.order_by(|&dim| dim);
        let mut operands = inputs.iter().map(|&input| self.move_last(input, &dims)).collect::<Result<Vec<_>>>()?;
        operands.extend(inits);
        self.op(Op::Reduce { axes: dims.len(), combiner }, &operands)
    }

    /// An [`Op::Contract`] whose result may have any type: 16-bit floats are summed in f32, and bools are counted.
    pub fn contract(
        &mut self,
        [left, right]: [(Value, Vec<Index>); 2],
        depth: &[Size],
        ty: TensorType,
    ) -> Result<Value> {
        let dtype = if ty.dtype == DType::Bool { DType::I64 } else { ty.dtype.accumulator() };
        let op = Op::Contract { lhs: left.1, rhs: right.1, depth: depth.to_vec(), ty: TensorType { dtype, ..ty } };
        let sum = self.one(op, &[left.0, right.0])?;
        self.convert(sum, ty.dtype)
    }
}

/// Whether `dims` are different axes of a tensor of this rank.
pub fn distinct(dims: &[usize], rank: usize) -> bool {
    dims.iter().enumerate().all(|(position, dim)| *dim < rank && !dims[..position].contains(dim))
}
