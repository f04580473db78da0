//! Arithmetic in NumPy's manner: shapes line up at their last axis, and an extent of 1 repeats.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Op, Padding, Value, check_size};
use davit_ir::text::list;
use davit_ir::{Constant, ConstantData, DType, Diagnostic, FixedType, Result, Size, TensorType, ensure};

use super::formula::{Expr, float_formula, formula};
use super::sizes::agree;

/// The shape of a tensor that must have rank `N`.
pub fn extents<const N: usize>(b: &Builder, x: Value) -> Result<[Size; N]> {
    b.ty(x).shape[..].try_into().map_err(|_| Diagnostic::invalid(format!("{} must have rank {N}", b.ty(x))))
}

pub fn literal(b: &mut Builder, ty: FixedType, elements: &[Scalar]) -> Result<Value> {
    let mut bytes = vec![0; elements.len() * ty.dtype.bytes() as usize];
    elements.iter().enumerate().for_each(|(at, element)| element.convert(ty.dtype).write(&mut bytes, at));
    b.constant(Constant { ty, data: ConstantData::Bytes(bytes) })
}

pub fn integers(b: &mut Builder, values: &[i64]) -> Result<Value> {
    let elements: Vec<Scalar> = values.iter().map(|&value| Scalar::int(DType::I64, value.into())).collect();
    literal(b, FixedType::new(DType::I64, &[values.len() as u64]), &elements)
}

pub fn floats(b: &mut Builder, dtype: DType, values: &[f64]) -> Result<Value> {
    let elements: Vec<Scalar> = values.iter().map(|&value| Scalar::float(dtype, value)).collect();
    literal(b, FixedType::new(dtype, &[values.len() as u64]), &elements)
}

/// A tensor of rank 0.
pub fn scalar(b: &mut Builder, dtype: DType, value: f64) -> Result<Value> {
    b.splat(Scalar::float(dtype, value), &[])
}

/// `x` in the type in which its sums are formed.
pub fn widen(b: &mut Builder, x: Value) -> Result<Value> {
    b.convert(x, b.dtype(x).accumulator())
}

/// Adds the `bias`, if there is one, to sums that are still wide, and only then rounds them to `dtype`.
pub fn add_and_round(b: &mut Builder, mut sums: Value, bias: Option<Value>, dtype: DType) -> Result<Value> {
    if let Some(bias) = bias {
        let bias = widen(b, bias).and_then(|bias| expand(b, bias, &b.shape(sums)))?;
        sums = b.apply(ScalarOp::Add, &[sums, bias])?;
    }
    b.convert(sums, dtype)
}

/// Has `work` take 16-bit floats as f32, and rounds the floats that it gives back to the type of the first such.
pub fn widened(
    b: &mut Builder,
    operands: &[Value],
    work: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let narrow = operands.iter().map(|&x| b.dtype(x)).find(|dtype| dtype.is_half());
    let results = each(b, operands, widen).and_then(|wide| work(b, &wide))?;
    each(b, &results, |b, x| b.convert(x, narrow.filter(|_| b.dtype(x) == DType::F32).unwrap_or(b.dtype(x))))
}

/// The position along `axis` of each element of `shape`.
pub fn positions(b: &mut Builder, shape: &[Size], axis: usize) -> Result<Value> {
    check_size(shape)?;
    b.iota(TensorType::new(DType::I64, shape), axis)
}

pub fn joint_shape(b: &mut Builder, left: &[Size], right: &[Size]) -> Result<Vec<Size>> {
    let (short, long) = if left.len() < right.len() { (left, right) } else { (right, left) };
    let mut shape = long.to_vec();
    for (joint, &extent) in shape.iter_mut().rev().zip(short.iter().rev()) {
        let clashes = joint.is_never(extent) && joint.is_never(1) && extent.is_never(1);
        ensure!(!clashes, "the shapes [{}] and [{}] do not broadcast together", list(left), list(right));
        *joint = b.broadcast_extent(*joint, extent)?;
    }
    Ok(shape)
}

pub fn expand(b: &mut Builder, x: Value, shape: &[Size]) -> Result<Value> {
    check_size(shape)?;
    let first = shape.len().saturating_sub(b.ty(x).rank());
    b.broadcast(x, &(first..shape.len()).collect::<Vec<_>>(), shape)
}

/// Expands the operands to their joint shape.
pub fn spread(b: &mut Builder, operands: &mut [Value]) -> Result<()> {
    let shape = operands.iter().try_fold(Vec::new(), |shape, &x| joint_shape(b, &shape, &b.shape(x)))?;
    for x in operands {
        *x = expand(b, *x, &shape)?;
    }
    Ok(())
}

pub fn apply(b: &mut Builder, op: ScalarOp, operands: &[Value]) -> Result<Value> {
    let mut operands = operands.to_vec();
    spread(b, &mut operands)?;
    b.apply(op, &operands)
}

/// A [`formula`] over operands that broadcast.
pub fn map<const N: usize>(b: &mut Builder, mut xs: [Value; N], body: impl FnOnce([Expr; N]) -> Expr) -> Result<Value> {
    spread(b, &mut xs)?;
    formula(b, xs, body)
}

/// A [`float_formula`] over operands that broadcast.
pub fn float_map<const N: usize>(
    b: &mut Builder,
    mut xs: [Value; N],
    body: impl FnOnce([Expr; N]) -> Expr,
) -> Result<Value> {
    spread(b, &mut xs)?;
    float_formula(b, xs, body)
}

/// Reshapes a vector so that it broadcasts along `axis` of a tensor of this rank.
pub fn along(b: &mut Builder, vector: Value, axis: usize, rank: usize) -> Result<Value> {
    ensure!(axis < rank, "a tensor of rank {rank} has no axis {axis}");
    let mut shape = vec![Size::ONE; rank];
    shape[axis] = b.ty(vector).elements();
    b.reshape(vector, &shape)
}

/// Applies `op` to `x` and, if there is one, to a vector with an element for each channel, along axis 1.
pub fn per_channel(b: &mut Builder, op: ScalarOp, x: Value, vector: Option<Value>) -> Result<Value> {
    let Some(vector) = vector else { return Ok(x) };
    let (vector, shape) = (b.convert(vector, b.dtype(x))?, b.shape(x));
    let vector = along(b, vector, 1, shape.len())?;
    let vector = expand(b, vector, &shape)?;
    b.apply(op, &[x, vector])
}

/// Gives `axis` the length `extent`, with each slice taken from `source(position)`.
pub fn rearrange(
    b: &mut Builder,
    x: Value,
    axis: usize,
    extent: impl Into<Size>,
    source: &dyn Fn(Index) -> Index,
) -> Result<Value> {
    let mut shape = b.shape(x);
    shape[axis] = extent.into();
    check_size(&shape)?;
    let mut map = axes(&shape);
    map[axis] = source(map[axis].clone());
    b.view(x, map, &shape)
}

/// Repeats each slice along `axis` `times` in a row, up to the length `extent`.
pub fn repeat(
    b: &mut Builder,
    x: Value,
    axis: usize,
    times: impl Into<Size>,
    extent: impl Into<Size>,
) -> Result<Value> {
    let times = times.into().max(1);
    rearrange(b, x, axis, extent, &|position| position.quotient(times))
}

/// Transposes the matrices in the last two axes. A tensor of lower rank stays as it is.
pub fn transpose_matrices(b: &mut Builder, x: Value) -> Result<Value> {
    b.move_last(x, b.ty(x).rank().checked_sub(2).as_slice())
}

/// Element `n` of a vector, with rank 0. If the vector was put together from parts, what is known of its part is known.
pub fn element(b: &mut Builder, vector: Value, n: usize) -> Result<Value> {
    match b.maker(vector).filter(|_| b.ty(vector).rank() == 1).map(|node| (node.op.clone(), node.operands.clone())) {
        Some((Op::Concat { .. }, parts)) if !b.ty(vector).is_open() => {
            let mut rest = n;
            for part in parts {
                match rest.checked_sub(b.ty(part).elements().typical() as usize) {
                    Some(after) => rest = after,
                    None => return element(b, part, rest),
                }
            }
        }
        Some((Op::Elementwise(ScalarOp::Convert(to)), own)) => {
            return element(b, own[0], n).and_then(|x| b.convert(x, to));
        }
        _ => {}
    }
    b.slice_axis(vector, 0, n, n + 1).and_then(|x| b.reshape(x, &[]))
}

/// Pads or crops the end of each axis, to give `x` this shape. The new elements are zero.
pub fn refit(b: &mut Builder, x: Value, shape: &[Size]) -> Result<Value> {
    let padding =
        b.shape(x).into_iter().zip(shape).map(|(own, &extent)| Padding { high: extent - own, ..Padding::default() });
    scalar(b, b.dtype(x), 0.0).and_then(|zero| b.pad(x, zero, padding.collect()))
}

/// Does the same to each of several tensors.
pub fn each(b: &mut Builder, xs: &[Value], work: impl Fn(&mut Builder, Value) -> Result<Value>) -> Result<Vec<Value>> {
    xs.iter().map(|&x| work(b, x)).collect()
}

/// The same tensors, of one shape and type, as the results of one op: a fold of one step. So one stage computes them
/// all, and what their formulas share is never stored.
pub fn together(b: &mut Builder, xs: &[Value]) -> Result<Vec<Value>> {
    let (TensorType { dtype, shape }, count) = (b.ty(xs[0]).clone(), xs.len());
    let combiner = b.lambda(&vec![dtype; 2 * count], |_, params| Ok(params[count..].to_vec()))?;
    let mut operands = each(b, xs, |b, x| b.reshape(x, &[&shape[..], &[Size::ONE]].concat()))?;
    operands.resize(2 * count, scalar(b, dtype, 0.0)?);
    b.op(Op::Reduce { axes: 1, combiner }, &operands)
}

/// Joins tensors along a new axis.
pub fn stack(b: &mut Builder, xs: &[Value], axis: usize) -> Result<Value> {
    let slices = each(b, xs, |b, x| {
        let mut shape = b.shape(x);
        shape.insert(axis, Size::ONE);
        b.reshape(x, &shape)
    })?;
    b.concat(&slices, axis)
}

/// Drops axes, whose extents must be 1.
pub fn squeeze(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let (mut thin, mut shape) = (b.shape(x), Vec::new());
    for (axis, extent) in thin.iter_mut().enumerate() {
        if !dims.contains(&axis) {
            shape.push(*extent);
        } else if extent.is_open() {
            *extent = Size::ONE;
        }
    }
    let x = b.conform(x, &thin, "the extent of an axis that is dropped")?;
    b.reshape(x, &shape)
}

/// The value that a fold with an associative `op` starts from. An empty sum is +0.
pub fn start(op: ScalarOp, dtype: DType) -> Scalar {
    op.identity(dtype).filter(|_| op != ScalarOp::Add).unwrap_or(Scalar::zero(dtype))
}

/// Folds with an associative `op` over `dims`, which stay with an extent of 1.
pub fn fold(b: &mut Builder, op: ScalarOp, x: Value, dims: &[usize]) -> Result<Value> {
    let TensorType { dtype, mut shape } = b.ty(x).clone();
    let init = b.splat(start(op, dtype), &[])?;
    let folded = b.reduce(&[x], &[init], dims, Lambda::binary(op, dtype))?[0];
    dims.iter().for_each(|&axis| shape[axis] = Size::ONE);
    match b.elements(x) {
        // The product of a shape's extents is itself part of a shape.
        Some(elements) if dtype.is_integer() && b.ty(folded).elements() == 1 => {
            b.splat(elements.into_iter().fold(start(op, dtype), |total, next| op.eval(&[total, next])), &shape)
        }
        _ => b.reshape(folded, &shape),
    }
}

pub fn mean(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let sum = fold(b, ScalarOp::Add, x, dims)?;
    let count: Size = dims.iter().map(|&axis| b.ty(x).shape[axis]).product();
    formula(b, [sum], |[sum]| sum / count)
}

/// The softmax of `x` over `dims`, or its logarithm.
pub fn softmax(b: &mut Builder, x: Value, dims: &[usize], logarithm: bool) -> Result<Value> {
    let wide = widen(b, x)?;
    let peak = fold(b, ScalarOp::Max, wide, dims)?;
    let shifted = apply(b, ScalarOp::Sub, &[wide, peak])?;
    let weights = b.apply(ScalarOp::Exp, &[shifted])?;
    let total = fold(b, ScalarOp::Add, weights, dims)?;
    let result = match logarithm {
        true => map(b, [shifted, total], |[shifted, total]| shifted - total.log())?,
        false => apply(b, ScalarOp::Div, &[weights, total])?,
    };
    b.convert(result, b.dtype(x))
}

/// A sum of products in Einstein's notation, of one or two operands with a label for each axis. The result has the
/// axes labelled `kept`.
pub fn einsum(b: &mut Builder, operands: &[(Value, &[usize])], kept: &[usize], dtype: DType) -> Result<Value> {
    let (mut labels, mut space) = (kept.to_vec(), vec![Size::ONE; kept.len()]);
    let axis_of = |labels: &[usize], label| labels.iter().position(|&known| known == label).unwrap_or(labels.len());
    for &(x, own) in operands {
        ensure!(own.len() == b.ty(x).rank(), "{} does not have {} axes", b.ty(x), own.len());
        for (&label, extent) in own.iter().zip(b.shape(x)) {
            let axis = axis_of(&labels, label);
            if axis == labels.len() {
                labels.push(label);
                space.push(Size::ONE);
            }
            space[axis] = joint_shape(b, &[space[axis]], &[extent])?[0];
        }
    }
    let mut maps = Vec::new();
    for &(x, own) in operands {
        let places = own.iter().map(|&label| axis_of(&labels, label)).zip(b.shape(x));
        maps.push((x, places.map(|(axis, extent)| b.stretched(extent, axis, space[axis])).collect::<Result<_>>()?));
    }
    let (shape, depth) = space.split_at(kept.len());
    match <[_; 2]>::try_from(maps) {
        Ok(pair) => b.contract(pair, depth, TensorType::new(dtype, shape)),
        Err(mut maps) => {
            let (x, map) = maps.swap_remove(0);
            let terms = b.view(x, map, &space)?;
            let summed: Vec<usize> = (kept.len()..space.len()).collect();
            let sum = if summed.is_empty() { terms } else { fold(b, ScalarOp::Add, terms, &summed)? };
            b.reshape(sum, shape)
        }
    }
}

/// The matrix product over the last two axes. A vector is a row on the left, and a column on the right.
pub fn matmul(b: &mut Builder, [x, y]: [Value; 2], dtype: DType) -> Result<Value> {
    let (mut left, mut right) = (b.ty(x).clone(), b.ty(y).clone());
    let inner = [left.rank().saturating_sub(1), right.rank().saturating_sub(2)];
    let fits = left.rank().min(right.rank()) > 0 && !left.shape[inner[0]].is_never(right.shape[inner[1]]);
    ensure!(fits, "{left} cannot be multiplied by {right}");
    const WHAT: &str = "the inner extents of a matrix product";
    let shared = agree(b, left.shape[inner[0]], right.shape[inner[1]], WHAT)?;
    (left.shape[inner[0]], right.shape[inner[1]]) = (shared, shared);
    let (x, y) = (b.conform(x, &left.shape, WHAT)?, b.conform(y, &right.shape, WHAT)?);
    let batch = left.rank().max(right.rank()).saturating_sub(2);
    let (row, column, depth) = (batch, batch + 1, batch + 2);
    let labels = |rank: usize, matrix: [usize; 2]| match rank {
        1 => vec![depth],
        _ => (batch + 2 - rank..batch).chain(matrix).collect(),
    };
    let (left, right) = (labels(left.rank(), [row, depth]), labels(right.rank(), [depth, column]));
    let kept: Vec<usize> = (0..depth).filter(|label| left.contains(label) || right.contains(label)).collect();
    einsum(b, &[(x, &left), (y, &right)], &kept, dtype)
}
