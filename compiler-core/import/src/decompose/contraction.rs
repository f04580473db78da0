//! Matrix products and convolutions. Each is one contraction whose maps are linear, which is what the lowering tiles.

use davit_ir::index::Index;
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::{DType, Result, Size, TensorType, ensure};

use super::formula::formula;
use super::other_axes;
use super::phases::{by_phases, has_phases};
use super::sizes::agree;
use super::window::{Slide, pad_for};

/// The axes of the left and the right operand that a product pairs up.
#[derive(Clone, Default)]
pub struct DotAxes {
    pub batch: [Vec<usize>; 2],
    pub contracted: [Vec<usize>; 2],
}

/// The result's axes are the batch axes, then the left operand's other axes, then the right's.
pub fn dot(b: &mut Builder, operands: [Value; 2], axes: &DotAxes, dtype: DType) -> Result<Value> {
    let shapes = operands.map(|x| b.shape(x));
    let free = |side: usize, name| other_axes(shapes[side].len(), &[&axes.batch[side], &axes.contracted[side]], name);
    let free = [free(0, "the left operand")?, free(1, "the right operand")?];

    let mut maps = shapes.clone().map(|shape| vec![Index::default(); shape.len()]);
    let mut space = Vec::new();
    let mut add_axis = |pairs: &[(usize, usize)]| {
        let mut extent = shapes[pairs[0].0][pairs[0].1];
        for &(side, axis) in pairs {
            let own = shapes[side][axis];
            ensure!(
                !own.is_never(extent),
                "axis {} of extent {extent} is paired with axis {axis} of extent {own}",
                pairs[0].1
            );
            extent = agree(b, extent, own, "the extents that a product pairs up")?;
        }
        pairs.iter().for_each(|&(side, axis)| maps[side][axis] = Index::axis(space.len(), extent));
        space.push(extent);
        Ok(())
    };
    for [left, right] in [&axes.batch, &axes.contracted] {
        ensure!(left.len() == right.len(), "{} axes cannot be paired with {}", left.len(), right.len());
    }
    axes.batch[0].iter().zip(&axes.batch[1]).try_for_each(|(&l, &r)| add_axis(&[(0, l), (1, r)]))?;
    (0..2).try_for_each(|side| free[side].iter().try_for_each(|&axis| add_axis(&[(side, axis)])))?;
    axes.contracted[0].iter().zip(&axes.contracted[1]).try_for_each(|(&l, &r)| add_axis(&[(0, l), (1, r)]))?;

    let (shape, depth) = space.split_at(space.len() - axes.contracted[0].len());
    let [left, right] = maps;
    b.contract([(operands[0], left), (operands[1], right)], depth, TensorType::new(dtype, shape))
}

/// A product in which consecutive runs of the left operand's axis `ragged`, of the lengths in `sizes`, each meet
/// their own slice along the right operand's axis `group`.
pub fn ragged_dot(
    b: &mut Builder,
    [lhs, rhs, sizes]: [Value; 3],
    mut axes: DotAxes,
    [ragged, group]: [usize; 2],
    dtype: DType,
) -> Result<Value> {
    let rank = b.ty(lhs).rank();
    ensure!(b.ty(sizes).rank() == 1, "the group sizes must be a vector");
    let shape = [b.shape(lhs), b.shape(sizes)].concat();
    let (sizes, zero) = (b.convert(sizes, DType::I64)?, b.splat(Scalar::zero(DType::I64), &[])?);
    let ends = b.one(Op::Scan { combiner: Lambda::binary(ScalarOp::Add, DType::I64) }, &[sizes, zero])?;
    let operands = [
        b.broadcast(lhs, &(0..rank).collect::<Vec<_>>(), &shape)?,
        b.iota(TensorType::new(DType::I64, &shape), ragged)?,
        b.broadcast(ends, &[rank], &shape)?,
        b.broadcast(sizes, &[rank], &shape)?,
    ];
    let masked = formula(b, operands, |[lhs, row, end, size]| lhs.unless(row.lt(end - size) | row.ge(end), 0))?;
    axes.contracted[0].push(rank);
    axes.contracted[1].push(group);
    dot(b, [masked, rhs], &axes, dtype)
}

/// Where a convolution's operand or result keeps its axes.
#[derive(Clone)]
pub struct Layout {
    /// The batch axis, or a kernel's output features.
    pub outer: usize,
    /// The feature axis, or a kernel's input features.
    pub feature: usize,
    pub spatial: Vec<usize>,
}

#[derive(Clone)]
pub struct Convolution {
    pub input: Layout,
    pub kernel: Layout,
    pub output: Layout,
    /// One for each spatial axis. The sizes are the kernel's, whatever they say here.
    pub window: Vec<Slide>,
    pub feature_groups: u64,
    pub batch_groups: u64,
}

/// The contraction's axes are batch, spatial..., group (if there are several) and feature, over taps... and input
/// feature. A view then gives the layout that was asked for.
pub fn convolution(b: &mut Builder, [input, kernel]: [Value; 2], conv: &Convolution, dtype: DType) -> Result<Value> {
    let (input_shape, kernel_shape, spatial) = (b.shape(input), b.shape(kernel), conv.window.len());
    let rank = spatial + 2;
    for layout in [&conv.input, &conv.kernel, &conv.output] {
        let rest = other_axes(rank, &[&[layout.outer, layout.feature], &layout.spatial], "the convolution")?;
        let fits = rest.is_empty() && input_shape.len() == rank && kernel_shape.len() == rank;
        ensure!(fits, "with {spatial} spatial axes, the operands and their layouts must have rank {rank}");
    }
    let (batch, features) = (input_shape[conv.input.outer], input_shape[conv.input.feature]);
    let (outputs, depth) = (kernel_shape[conv.kernel.outer], kernel_shape[conv.kernel.feature]);
    let &Convolution { feature_groups, batch_groups, .. } = conv;
    let groups = feature_groups.max(batch_groups);
    ensure!(feature_groups.min(batch_groups) == 1, "one group count must be 1, and the other positive");
    ensure!(
        !features.is_never(depth * feature_groups),
        "the input has {features} features, but the kernel takes {feature_groups} groups of {depth}"
    );
    ensure!(!(outputs % groups).is_never(0), "{outputs} output features do not make {groups} groups");
    ensure!(!(batch % batch_groups).is_never(0), "a batch of {batch} does not make {batch_groups} groups");
    b.require_equal(features, depth * feature_groups, "the features of the input and of the kernel")?;
    b.require_equal(outputs % groups, 0, "the output features that are in no group")?;
    b.require_equal(batch % batch_groups, 0, "the part of the batch that is in no group")?;
    let (batch, group_outputs) = (batch / batch_groups, outputs / groups);

    if let Some(number) = (0..spatial).find(|&number| has_phases(b, [input, kernel], conv, number)) {
        return by_phases(b, [input, kernel], conv, number, dtype);
    }

    let mut slides = vec![Slide::default(); rank];
    for ((slide, &axis), &tap) in conv.window.iter().zip(&conv.input.spatial).zip(&conv.kernel.spatial) {
        slides[axis] = Slide { size: kernel_shape[tap], ..*slide };
    }
    let zero = b.splat(Scalar::zero(b.dtype(input)), &[])?;
    let (padded, counts) = pad_for(b, input, zero, &slides)?;

    let mut shape = vec![batch];
    shape.extend(conv.input.spatial.iter().map(|&axis| counts[axis]));
    shape.extend((groups > 1).then_some(Size::from(groups)));
    shape.push(group_outputs);
    let taps = conv.input.spatial.iter().map(|&axis| slides[axis].size);
    let space: Vec<Size> = shape.iter().copied().chain(taps).chain([depth]).collect();
    check_size(&space)?;
    let axis = |axis: usize| Index::axis(axis, space[axis]);
    let group = |count: u64, stride: Size| Index::axis(1 + spatial, count) * stride;

    let (mut lhs, mut rhs) = (vec![Index::default(); rank], vec![Index::default(); rank]);
    lhs[conv.input.outer] = group(batch_groups, batch) + axis(0);
    lhs[conv.input.feature] = group(feature_groups, depth) + axis(space.len() - 1);
    rhs[conv.kernel.outer] = group(groups, group_outputs) + axis(shape.len() - 1);
    rhs[conv.kernel.feature] = axis(space.len() - 1);
    for (n, (&from, &tap)) in conv.input.spatial.iter().zip(&conv.kernel.spatial).enumerate() {
        lhs[from] = slides[from].index(axis(1 + n), axis(shape.len() + n));
        rhs[tap] = axis(shape.len() + n);
    }
    let sums = b.contract([(padded, lhs), (kernel, rhs)], &space[shape.len()..], TensorType::new(dtype, &shape))?;

    let merged = b.reshape(sums, &[&shape[..=spatial], &[outputs]].concat())?;
    let mut order = vec![0; rank];
    conv.output.spatial.iter().chain([&conv.output.feature]).zip(1..).for_each(|(&to, from)| order[to] = from);
    b.transpose(merged, &order)
}
