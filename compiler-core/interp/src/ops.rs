//! What each op computes.

use davit_ir::index::{Index, Name};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::tensor::Padding;
use davit_ir::{DType, FixedType, Result};

use crate::tensor::{Tensor, allocate, each_point};

fn evaluate(index: &Index, point: &[u64], starts: &[Tensor]) -> i64 {
    index.eval(&|name| match name {
        Name::Axis(axis) => point[axis as usize] as i64,
        Name::Value(start) => starts[start as usize].get(point).to_int().min(i64::MAX.into()) as i64,
    })
}

/// The element of each tensor at `point`.
fn elements<'t>(tensors: &'t [Tensor], point: &'t [u64]) -> impl Iterator<Item = Scalar> + 't {
    tensors.iter().map(|tensor| tensor.get(point))
}

fn set_all(tensors: &mut [Tensor], point: &[u64], values: impl IntoIterator<Item = Scalar>) {
    tensors.iter_mut().zip(values).for_each(|(tensor, value)| tensor.set(point, value.convert(tensor.ty.dtype)));
}

fn zeros_like<'a>(tensors: &[Tensor], shape: &[u64]) -> Result<Vec<Tensor<'a>>> {
    tensors.iter().map(|tensor| Tensor::zeros(&FixedType::new(tensor.ty.dtype, shape))).collect()
}

pub fn iota<'a>(index: &Index, ty: &FixedType) -> Result<Tensor<'a>> {
    Tensor::from_fn(ty, |point| Scalar::int(ty.dtype, evaluate(index, point, &[]).into()))
}

pub fn elementwise<'a>(op: ScalarOp, operands: &[Tensor], ty: &FixedType) -> Result<Tensor<'a>> {
    let mut scalars = vec![Scalar::zero(ty.dtype); operands.len()];
    Tensor::from_fn(ty, |point| {
        scalars.iter_mut().zip(operands).for_each(|(scalar, operand)| *scalar = operand.get(point));
        op.eval(&scalars)
    })
}

pub fn view<'a>(source: &Tensor<'a>, map: &[Index], shape: &[u64], starts: &[Tensor]) -> Result<Tensor<'a>> {
    if starts.is_empty()
        && !shape.contains(&0)
        && let Some(view) = source.strided(map, shape)
    {
        return Ok(view);
    }
    let mut from = vec![0; map.len()];
    Tensor::from_fn(&FixedType::new(source.ty.dtype, shape), |point| {
        from.iter_mut().zip(map).for_each(|(coordinate, index)| *coordinate = evaluate(index, point, starts) as u64);
        source.get(&from)
    })
}

pub fn pad<'a>(source: &Tensor, fill: Scalar, padding: &[Padding], ty: &FixedType) -> Result<Tensor<'a>> {
    let mut result = Tensor::from_fn(ty, |_| fill)?;
    let mut to = vec![0; ty.rank()];
    each_point(&source.ty.shape, |point| {
        let spread = |(&at, pad): (&u64, &Padding)| {
            i128::from(pad.low.typical_int()) + i128::from(at) * (i128::from(pad.interior) + 1)
        };
        if place(&mut to, point.iter().zip(padding).map(spread), &ty.shape) {
            result.set(&to, source.get(point));
        }
    });
    Ok(result)
}

/// Stores `coordinates` in `point`, and says whether they lie inside `shape`.
fn place(point: &mut [u64], coordinates: impl Iterator<Item = i128>, shape: &[u64]) -> bool {
    point.iter_mut().zip(coordinates).for_each(|(slot, at)| *slot = u64::try_from(at).unwrap_or(u64::MAX));
    point.iter().zip(shape).all(|(at, extent)| at < extent)
}

pub fn concat<'a>(parts: &[Tensor], axis: usize, ty: &FixedType) -> Result<Tensor<'a>> {
    let mut result = Tensor::zeros(ty)?;
    let (mut to, mut start) = (vec![0; ty.rank()], 0);
    for part in parts {
        each_point(&part.ty.shape, |point| {
            to.copy_from_slice(point);
            to[axis] += start;
            result.set(&to, part.get(point));
        });
        start += part.ty.shape[axis];
    }
    Ok(result)
}

/// The accumulators of a reduction or scan.
struct Fold<'t> {
    combiner: &'t Lambda,
    op: Option<ScalarOp>,
    state: Vec<Scalar>,
}

impl<'t> Fold<'t> {
    fn new(combiner: &'t Lambda, inits: &[Tensor]) -> Fold<'t> {
        let (op, mut state) = (combiner.associative_op(), elements(inits, &[]).collect::<Vec<_>>());
        if op == Some(ScalarOp::Add) && state[0].dtype().is_float() {
            state[0] = state[0].convert(DType::F64);
        }
        Fold { combiner, op, state }
    }

    fn add(&mut self, inputs: &[Tensor], point: &[u64]) {
        if let (Some(op), [total]) = (self.op, &mut self.state[..]) {
            *total = op.eval(&[*total, inputs[0].get(point).convert(total.dtype())]);
        } else {
            self.state.extend(elements(inputs, point));
            self.state = self.combiner.eval(&self.state);
        }
    }
}

pub fn reduce<'a>(operands: &[Tensor], axes: usize, combiner: &Lambda) -> Result<Vec<Tensor<'a>>> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let (kept, folded) = inputs[0].ty.shape.split_at(inputs[0].ty.rank() - axes);
    let mut results = zeros_like(inputs, kept)?;
    each_point(kept, |outer| {
        let (mut fold, mut point) = (Fold::new(combiner, inits), [outer, folded].concat());
        each_point(folded, |inner| {
            point[kept.len()..].copy_from_slice(inner);
            fold.add(inputs, &point);
        });
        set_all(&mut results, outer, fold.state);
    });
    Ok(results)
}

pub fn scan<'a>(operands: &[Tensor], combiner: &Lambda) -> Result<Vec<Tensor<'a>>> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let mut results = zeros_like(inputs, &inputs[0].ty.shape)?;
    let mut fold = Fold::new(combiner, inits);
    each_point(&inputs[0].ty.shape, |point| {
        if point.last() == Some(&0) {
            fold = Fold::new(combiner, inits);
        }
        fold.add(inputs, point);
        set_all(&mut results, point, fold.state.iter().copied());
    });
    Ok(results)
}

pub fn contract<'a>(operands: [(&Tensor, &[Index]); 2], depth: &[u64], ty: &FixedType) -> Result<Tensor<'a>> {
    // The innermost loop runs along the last axis of the space, so there must be one.
    let space = [&ty.shape[..], if depth.is_empty() { &[1] } else { depth }].concat();
    let [lhs, rhs] = operands.map(|(operand, map)| view(operand, map, &space, &[]));
    let (operands, dtype) = ([lhs?, rhs?], ty.dtype);
    if dtype.is_float() {
        let load = |x: Scalar| x.convert(dtype).to_f64();
        sum_products(&operands, ty, load, |sum, x, y| sum + x * y, |sum| Scalar::float(dtype, sum))
    } else {
        let step = |sum: u64, x: u64, y: u64| sum.wrapping_add(x.wrapping_mul(y));
        sum_products(&operands, ty, |x| x.convert(dtype).bits(), step, |sum| Scalar::from_bits(dtype, sum))
    }
}

/// Sums the products of two tensors of one shape, over the axes that `ty` lacks.
fn sum_products<'a, T: Copy + Default>(
    [lhs, rhs]: &[Tensor; 2],
    ty: &FixedType,
    load: impl Fn(Scalar) -> T,
    step: impl Fn(T, T, T) -> T,
    finish: impl Fn(T) -> Scalar,
) -> Result<Tensor<'a>> {
    let (left, right) = (lhs.stored(&load)?, rhs.stored(&load)?);
    let (space, last) = (&lhs.ty.shape, lhs.ty.rank() - 1);
    let (left_step, right_step) = (lhs.strides[last] as isize, rhs.strides[last] as isize);
    let mut point = vec![0; last];
    Tensor::from_fn(ty, |outer| {
        let mut sum = T::default();
        point[..outer.len()].copy_from_slice(outer);
        each_point(&space[outer.len()..last], |inner| {
            point[outer.len()..].copy_from_slice(inner);
            let (mut x, mut y) = (lhs.position(&point), rhs.position(&point));
            for _ in 0..space[last] {
                sum = step(sum, left[x], right[y]);
                (x, y) = (x.wrapping_add_signed(left_step), y.wrapping_add_signed(right_step));
            }
        });
        finish(sum)
    })
}

pub fn scatter<'a>(operands: &[Tensor], map: &[Index], combiner: &Lambda) -> Result<Vec<Tensor<'a>>> {
    let (targets, rest) = operands.split_at(combiner.results.len());
    let (updates, starts) = rest.split_at(targets.len());
    let copies = targets.iter().map(|target| Tensor::from_fn(&target.ty, |point| target.get(point)));
    let mut results = copies.collect::<Result<Vec<_>>>()?;
    let mut to = vec![0; map.len()];
    each_point(&updates[0].ty.shape, |point| {
        if place(&mut to, map.iter().map(|index| evaluate(index, point, starts).into()), &targets[0].ty.shape) {
            let arguments: Vec<Scalar> = elements(&results, &to).chain(elements(updates, point)).collect();
            set_all(&mut results, &to, combiner.eval(&arguments));
        }
    });
    Ok(results)
}

pub fn sort<'a>(operands: &[Tensor], less: &Lambda) -> Result<Vec<Tensor<'a>>> {
    let ty = &operands[0].ty;
    let (rows, length) = (&ty.shape[..ty.rank() - 1], ty.shape[ty.rank() - 1]);
    let mut results = zeros_like(operands, &ty.shape)?;
    let (mut order, mut spare) = (allocate(length, ty)?, allocate(length, ty)?);
    each_point(rows, |row| {
        let point = |at: u64| [row, &[at]].concat();
        order.iter_mut().zip(0..).for_each(|(slot, at)| *slot = at);
        merge_sort(&mut order, &mut spare, &|a, b| {
            let arguments: Vec<Scalar> = elements(operands, &point(a)).chain(elements(operands, &point(b))).collect();
            less.eval(&arguments)[0].bits() != 0
        });
        for (to, &from) in (0..).zip(&order) {
            set_all(&mut results, &point(to), elements(operands, &point(from)));
        }
    });
    Ok(results)
}

/// Stable, and unlike the standard library's sort, content with a `less` that is no order, as `<` is with NaNs.
fn merge_sort(items: &mut [u64], spare: &mut [u64], less: &impl Fn(u64, u64) -> bool) {
    if items.len() < 2 {
        return;
    }
    let (middle, end) = (items.len() / 2, items.len());
    merge_sort(&mut items[..middle], spare, less);
    merge_sort(&mut items[middle..], spare, less);
    let (mut left, mut right) = (0, middle);
    for slot in &mut spare[..end] {
        let from_right = left == middle || (right < end && less(items[right], items[left]));
        let next = if from_right { &mut right } else { &mut left };
        *slot = items[*next];
        *next += 1;
    }
    items.copy_from_slice(&spare[..end]);
}
