//! Ops that run along one axis in order: sorts, the largest elements, and loops over slices.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp, Term};
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::{DType, Result, TensorType, ensure};

use super::arrays::{repeat, start};
use super::bits::total_order_key;
use super::formula::formula;
use super::indexing::{dynamic_slice, dynamic_update_slice};

/// Applies a verified lambda to the elements of tensors of this shape.
pub fn apply_lambda(b: &mut Builder, lambda: &Lambda, arguments: &[Value], shape: &[u64]) -> Result<Vec<Value>> {
    let mut values = arguments.to_vec();
    for term in &lambda.terms {
        values.push(match term {
            Term::Constant(value) => b.splat(*value, shape)?,
            Term::Apply(op, numbers) => {
                b.apply(*op, &numbers.iter().map(|&n| values[n as usize]).collect::<Vec<_>>())?
            }
        });
    }
    Ok(lambda.results.iter().map(|&n| values[n as usize]).collect())
}

/// Runs `op`, which works along the last axis and keeps the shape, along `axis` instead.
pub fn along_last(
    b: &mut Builder,
    operands: &[Value],
    axis: usize,
    op: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let moved = operands.iter().map(|&x| b.move_last(x, &[axis])).collect::<Result<Vec<_>>>()?;
    let restore = |b: &mut Builder, x| b.move_last(x, &(axis..b.ty(x).rank() - 1).collect::<Vec<_>>());
    op(b, &moved)?.into_iter().map(|x| restore(b, x)).collect()
}

/// Scans along the last axis with a combiner that is associative but for its rounding, from its identity `init`. No
/// element then meets a total that is so much larger as to absorb it.
pub fn scan_in_blocks(b: &mut Builder, x: Value, init: Value, combiner: &Lambda) -> Result<Value> {
    const BLOCK: u64 = 1024;
    let scan = |b: &mut Builder, x: Value| b.one(Op::Scan { combiner: combiner.clone() }, &[x, init]);
    let (shape, last) = (b.shape(x), b.ty(x).rank() - 1);
    if shape[last] <= BLOCK {
        return scan(b, x);
    }
    let shift = |b: &mut Builder, x: Value, low: i64, high: i64| {
        let mut padding = vec![Padding::default(); b.ty(x).rank()];
        padding[last] = Padding { low, high, interior: 0 };
        b.pad(x, init, padding)
    };
    let (blocks, with_end) = (shape[last].div_ceil(BLOCK), |end: &[u64]| [&shape[..last], end].concat());
    let padded = shift(b, x, 0, (blocks * BLOCK - shape[last]) as i64)?;
    let within = b.reshape(padded, &with_end(&[blocks, BLOCK])).and_then(|rows| scan(b, rows))?;
    let totals =
        b.slice_axis(within, last + 1, BLOCK - 1, BLOCK).and_then(|ends| b.reshape(ends, &with_end(&[blocks])))?;
    let before = shift(b, totals, 1, -1).and_then(|earlier| scan(b, earlier))?;
    let before = b.broadcast(before, &(0..=last).collect::<Vec<_>>(), &b.shape(within))?;
    let joined = apply_lambda(b, combiner, &[before, within], &b.shape(within))?[0];
    b.reshape(joined, &b.shape(padded)).and_then(|whole| b.slice_axis(whole, last, 0, shape[last]))
}

/// The `k` largest elements along the last axis, and their positions. Of equal ones, the earlier comes first.
pub fn top_k(b: &mut Builder, x: Value, k: u64) -> Result<Vec<Value>> {
    let keys = formula(b, [x], |[x]| total_order_key(x))?;
    top_k_by(b, x, keys, k)
}

/// As [`top_k`], but in the order of integer `keys`.
pub fn top_k_by(b: &mut Builder, x: Value, keys: Value, k: u64) -> Result<Vec<Value>> {
    let extent = b.ty(x).shape.last().copied();
    ensure!(extent.is_some_and(|extent| k <= extent), "{} has no {k} elements along its last axis", b.ty(x));
    ensure!(extent < Some(1 << 30), "{} is too long along its last axis", b.ty(x));
    let positions = largest(b, keys, k)?;
    Ok(vec![pick(b, x, positions)?, positions])
}

/// The elements of each row of `x` at that row's `positions`.
fn pick(b: &mut Builder, x: Value, positions: Value) -> Result<Value> {
    let shape = b.shape(positions);
    let (mut map, last) = (axes(&shape), shape.len() - 1);
    map[last] = Index::value(0, 0, b.ty(x).shape[last].saturating_sub(1) as i64);
    b.one(Op::View { map, shape }, &[x, positions])
}

/// Sorts the operands by the first, from its largest element on if `descending`.
fn sort(b: &mut Builder, operands: &[Value], descending: bool) -> Result<Vec<Value>> {
    let dtypes: Vec<DType> = operands.iter().map(|&x| b.dtype(x)).collect();
    let less = b.lambda(&dtypes.repeat(2), |b, params| {
        Ok(vec![formula(b, [params[0], params[dtypes.len()]], |[x, y]| if descending { x.gt(y) } else { x.lt(y) })?])
    })?;
    b.op(Op::Sort { less }, operands)
}

/// The positions of each row's `k` largest keys.
///
/// They lie in the `k` chunks of the row whose maxima are largest, so a long row takes one pass and two short sorts.
fn largest(b: &mut Builder, keys: Value, k: u64) -> Result<Value> {
    let TensorType { dtype, shape } = b.ty(keys).clone();
    let (last, extent) = (shape.len() - 1, shape[shape.len() - 1]);
    let width = 1 << (extent / k.max(1)).max(1).isqrt().ilog2();
    if k == 0 || width < 4 || extent < 128 {
        let positions = b.iota(TensorType { dtype: DType::I32, shape }, last)?;
        let sorted = sort(b, &[keys, positions], true)?[1];
        return b.slice_axis(sorted, last, 0, k);
    }
    let with_end = |end: &[u64]| [&shape[..last], end].concat();
    let (chunks, least) = (extent.div_ceil(width), b.splat(start(ScalarOp::Max, dtype), &[])?);
    let mut padding = vec![Padding::default(); last + 1];
    padding[last].high = (chunks * width - extent) as i64;
    let padded = b.pad(keys, least, padding)?;
    let chunked = b.reshape(padded, &with_end(&[chunks, width]))?;
    let maxima = b.one(Op::Reduce { axes: 1, combiner: Lambda::binary(ScalarOp::Max, dtype) }, &[chunked, least])?;
    let chosen = largest(b, maxima, k)?;
    // In their first order, so that ties still go to the earlier.
    let chosen = sort(b, &[chosen], false)?[0];

    let firsts = repeat(b, chosen, last, width, k * width)?;
    let index = Index::axis(last, k * width).remainder(width);
    let offsets = b.one(Op::Iota { index, ty: TensorType::new(DType::I32, &with_end(&[k * width])) }, &[])?;
    let places = formula(b, [firsts, offsets], |[chunk, offset]| chunk * i128::from(width) + offset)?;
    let candidates = pick(b, padded, places)?;
    let best = largest(b, candidates, k)?;
    pick(b, places, best)
}

/// A loop over the slices of some tensors along one axis, which stacks its outputs along the same axis.
pub struct SliceLoop<'a> {
    pub inputs: &'a [Value],
    /// The first state.
    pub inits: &'a [Value],
    /// The types of the stacked outputs.
    pub outputs: &'a [TensorType],
    pub axis: usize,
    pub reversed: bool,
}

impl SliceLoop<'_> {
    /// `step` takes slices of the inputs and then the state, and gives slices of the outputs and then the next state.
    /// The results are the outputs and then the last state.
    pub fn build(
        &self,
        b: &mut Builder,
        step: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let &SliceLoop { inputs, inits, outputs, axis, reversed } = self;
        let mut extents = inputs.iter().map(|&x| b.ty(x)).chain(outputs).map(|ty| ty.shape.get(axis).copied());
        let length = extents.next().flatten();
        ensure!(
            length.is_some() && extents.all(|other| other == length),
            "the tensors differ along axis {axis}, or lack it"
        );
        let length = i128::from(length.unwrap_or(0));

        let zero = b.splat(Scalar::zero(DType::I64), &[])?;
        let mut first =
            outputs.iter().map(|ty| b.splat(Scalar::zero(ty.dtype), &ty.shape)).collect::<Result<Vec<_>>>()?;
        first.extend(inits);
        if length == 0 {
            return Ok(first);
        }
        let counter = first.len();
        first.push(zero);
        let types: Vec<TensorType> = first.iter().map(|&x| b.ty(x).clone()).collect();
        let condition = b.block(&types, |b, state| Ok(vec![formula(b, [state[counter]], |[n]| n.lt(length))?]))?;
        let body = b.block(&types, |b, state| {
            let at = formula(b, [state[counter]], |[n]| if reversed { -n + (length - 1) } else { n })?;
            // The starts and sizes of the slice at this step.
            let slice_of = |mut shape: Vec<u64>| {
                let mut starts = vec![zero; shape.len()];
                (starts[axis], shape[axis]) = (at, 1);
                (starts, shape)
            };
            let mut arguments = Vec::new();
            for &input in inputs {
                let (starts, sizes) = slice_of(b.shape(input));
                let slice = dynamic_slice(b, input, &starts, &sizes)?;
                arguments.push(b.reshape(slice, &[&sizes[..axis], &sizes[axis + 1..]].concat())?);
            }
            arguments.extend(&state[outputs.len()..counter]);
            let mut next = step(b, &arguments)?;
            for (slice, &stack) in next.iter_mut().zip(&state[..outputs.len()]) {
                let (starts, sizes) = slice_of(b.shape(stack));
                let update = b.reshape(*slice, &sizes)?;
                *slice = dynamic_update_slice(b, stack, update, &starts)?;
            }
            next.push(formula(b, [state[counter]], |[n]| n + 1)?);
            Ok(next)
        })?;
        Ok(b.op(Op::While { condition, body }, &first)?[..counter].to_vec())
    }
}
