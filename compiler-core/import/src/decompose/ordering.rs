//! Ops that run along one axis in order: sorts, the largest elements, and loops over slices.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp, Term};
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::{DType, Result, Size, TensorType, ensure, sizes};

use super::arrays::{each, repeat, scalar, start};
use super::bits::total_order_key;
use super::formula::formula;
use super::indexing::{dynamic_slice, dynamic_update_slice};
use super::sizes::{agree, conform_all};

/// Applies a verified lambda to the elements of tensors of this shape.
pub fn apply_lambda(b: &mut Builder, lambda: &Lambda, arguments: &[Value], shape: &[Size]) -> Result<Vec<Value>> {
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
    if shape[last].is_at_most(BLOCK) || (shape[last].is_open() && !b.dtype(x).is_float()) {
        return scan(b, x);
    }
    let shift = |b: &mut Builder, x: Value, [low, high]: [Size; 2]| {
        let mut padding = vec![Padding::default(); b.ty(x).rank()];
        padding[last] = Padding { low, high, interior: 0 };
        b.pad(x, init, padding)
    };
    let (blocks, with_end) = (shape[last].div_ceil(BLOCK), |end: &[Size]| [&shape[..last], end].concat());
    let width = shape[last].min(BLOCK).max(1);
    let padded = shift(b, x, sizes![0, blocks * width - shape[last]])?;
    let within = b.reshape(padded, &with_end(&[blocks, width])).and_then(|rows| scan(b, rows))?;
    let totals =
        b.slice_axis(within, last + 1, width - 1, width).and_then(|ends| b.reshape(ends, &with_end(&[blocks])))?;
    let before = shift(b, totals, sizes![1, -1]).and_then(|earlier| scan(b, earlier))?;
    let before = b.broadcast(before, &(0..=last).collect::<Vec<_>>(), &b.shape(within))?;
    let joined = apply_lambda(b, combiner, &[before, within], &b.shape(within))?[0];
    b.reshape(joined, &b.shape(padded)).and_then(|whole| b.slice_axis(whole, last, 0, shape[last]))
}

/// The `k` largest elements along the last axis, and their positions. Of equal ones, the earlier comes first.
pub fn top_k(b: &mut Builder, x: Value, k: impl Into<Size>) -> Result<Vec<Value>> {
    let keys = formula(b, [x], |[x]| total_order_key(x))?;
    top_k_by(b, x, keys, k)
}

/// As [`top_k`], but in the order of integer `keys`.
pub fn top_k_by(b: &mut Builder, x: Value, keys: Value, k: impl Into<Size>) -> Result<Vec<Value>> {
    let (k, extent) = (k.into(), b.ty(x).shape.last().copied());
    ensure!(extent.is_some_and(|extent| !extent.is_below(k)), "{} has no {k} elements along its last axis", b.ty(x));
    let extent = extent.unwrap_or_default();
    ensure!(extent.range().0 < 1 << 30, "{} is too long along its last axis", b.ty(x));
    b.require_at_most(k, extent, "more elements are asked for than the axis has")?;
    let positions = largest(b, keys, k)?;
    Ok(vec![pick(b, x, positions)?, positions])
}

/// The elements of each row of `x` at that row's `positions`.
fn pick(b: &mut Builder, x: Value, positions: Value) -> Result<Value> {
    let shape = b.shape(positions);
    let (mut map, last) = (axes(&shape), shape.len() - 1);
    map[last] = Index::value(0, 0, b.ty(x).shape[last] - 1);
    b.one(Op::View { map, shape }, &[x, positions])
}

/// Sorts the operands by the first, from its largest element on if `descending`.
pub fn sort(b: &mut Builder, operands: &[Value], descending: bool) -> Result<Vec<Value>> {
    let dtypes: Vec<DType> = operands.iter().map(|&x| b.dtype(x)).collect();
    let less = b.lambda(&dtypes.repeat(2), |b, params| {
        Ok(vec![formula(b, [params[0], params[dtypes.len()]], |[x, y]| if descending { x.gt(y) } else { x.lt(y) })?])
    })?;
    b.op(Op::Sort { less }, operands)
}

/// The positions of each row's `k` largest keys.
///
/// They lie in the `k` chunks of the row whose maxima are largest, so a long row takes one pass and two short sorts.
pub fn largest(b: &mut Builder, keys: Value, k: Size) -> Result<Value> {
    let TensorType { dtype, shape } = b.ty(keys).clone();
    let (last, extent) = (shape.len() - 1, shape[shape.len() - 1]);
    let width: u64 = 1 << (extent.typical() / k.typical().max(1)).max(1).isqrt().ilog2();
    if k == 0 || width < 4 || extent.typical() < 128 {
        let positions = b.iota(TensorType { dtype: DType::I32, shape }, last)?;
        let sorted = sort(b, &[keys, positions], true)?[1];
        return b.slice_axis(sorted, last, 0, k);
    }
    let with_end = |end: &[Size]| [&shape[..last], end].concat();
    let (chunks, least) = (extent.div_ceil(width), b.splat(start(ScalarOp::Max, dtype), &[])?);
    let mut padding = vec![Padding::default(); last + 1];
    padding[last].high = chunks * width - extent;
    let padded = b.pad(keys, least, padding)?;
    let chunked = b.reshape(padded, &with_end(&sizes![chunks, width]))?;
    let maxima = b.one(Op::Reduce { axes: 1, combiner: Lambda::binary(ScalarOp::Max, dtype) }, &[chunked, least])?;
    let chosen = largest(b, maxima, k.min(chunks))?;
    let count = k.min(chunks) * width;
    // In their first order, so that ties still go to the earlier.
    let chosen = sort(b, &[chosen], false)?[0];

    let firsts = repeat(b, chosen, last, width, count)?;
    let index = Index::axis(last, count).remainder(width);
    let offsets = b.one(Op::Iota { index, ty: TensorType::new(DType::I32, &with_end(&[count])) }, &[])?;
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
        let extents = inputs.iter().map(|&x| b.ty(x)).chain(outputs).map(|ty| ty.shape.get(axis).copied());
        let extents: Vec<Size> = extents.collect::<Option<_>>().unwrap_or_default();
        let fits = !extents.is_empty() && !extents.iter().any(|other| other.is_never(extents[0]));
        ensure!(fits, "the tensors differ along axis {axis}, or lack it");
        const WHAT: &str = "the lengths that a loop runs along";
        let length = extents.iter().try_fold(extents[0], |length, &other| agree(b, length, other, WHAT))?;
        // The body must have a slice to read and write even in a call in which it never runs.
        let room = if length.is_open() { length.max(1) } else { length };
        let with_extent = |shape: &[Size], extent| [&shape[..axis], &[extent], &shape[axis + 1..]].concat();
        let inputs = each(b, inputs, |b, x| {
            let (x, fill) = (b.conform(x, &with_extent(&b.shape(x), length), WHAT)?, scalar(b, b.dtype(x), 0.0)?);
            let mut padding = vec![Padding::default(); b.ty(x).rank()];
            padding[axis].high = room - length;
            b.pad(x, fill, padding)
        })?;
        let zero = b.splat(Scalar::zero(DType::I64), &[])?;
        let empty = |ty: &TensorType| b.splat(Scalar::zero(ty.dtype), &with_extent(&ty.shape, room));
        let mut first = outputs.iter().map(empty).collect::<Result<Vec<_>>>()?;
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
            let slice_of = |mut shape: Vec<Size>| {
                let mut starts = vec![zero; shape.len()];
                (starts[axis], shape[axis]) = (at, Size::ONE);
                (starts, shape)
            };
            let mut arguments = Vec::new();
            for &input in &inputs {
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
            conform_all(b, &next, &types, "the extents of a loop's state")
        })?;
        let mut last = b.op(Op::While { condition, body }, &first)?[..counter].to_vec();
        for stack in &mut last[..outputs.len()] {
            *stack = b.slice_axis(*stack, axis, 0, length)?;
        }
        Ok(last)
    }
}
