//! Reads and writes at positions that are known only at run time. Reads are views, and writes are scatters.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::Lambda;
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::text::list;
use davit_ir::{Result, Size, ensure};

use super::arrays::each;
use super::other_axes;
use super::sizes::agree_all;

/// How a gather or scatter relates its operand, its indices, and its slices: the gather's result or the scatter's
/// updates. The fields are those of StableHLO's dimension numbers.
pub struct Indexing {
    /// The axes of the slices that run within one slice. The others choose an index vector.
    pub window_axes: Vec<usize>,
    /// The axes of the operand along which a slice has one element, and no axis.
    pub collapsed_axes: Vec<usize>,
    /// Axes of the operand, and those of the indices that run in step with them.
    pub batching_axes: [Vec<usize>; 2],
    /// The axis of the operand for each component of an index vector.
    pub indexed_axes: Vec<usize>,
    /// The axis of the indices that holds the components. It may be one past the last.
    pub vector_axis: usize,
}

/// An [`Indexing`] that has been checked against its operands.
struct Plan<'a> {
    indexing: &'a Indexing,
    /// The operand's axis for each window axis.
    windowed: Vec<usize>,
    /// The axes of the slices that are not window axes, each with the axis of the indices that it runs along.
    outer: Vec<(usize, usize)>,
}

impl Indexing {
    fn plan(&self, b: &mut Builder, operand: &[Size], indices: &[Size]) -> Result<Plan<'_>> {
        let [batching, partners] = &self.batching_axes;
        ensure!(self.vector_axis <= indices.len(), "the indices have no axis {}", self.vector_axis);
        let (components, wanted) =
            (indices.get(self.vector_axis).copied().unwrap_or(Size::ONE), self.indexed_axes.len());
        ensure!(!components.is_never(wanted), "index vectors of {components} elements cannot index {wanted} axes");
        b.require_equal(components, wanted, "the length of an index vector")?;
        let windowed = other_axes(operand.len(), &[&self.collapsed_axes, batching], "the operand")?;
        other_axes(operand.len(), &[&self.indexed_axes, batching], "the operand")?;
        let agree = |(&own, &other): (&usize, &usize)| {
            other != self.vector_axis && indices.get(other).is_some_and(|extent| !extent.is_never(operand[own]))
        };
        let paired = batching.len() == partners.len() && batching.iter().zip(partners).all(agree);
        ensure!(paired, "the batching axes [{}] and [{}] do not match", list(batching), list(partners));
        for (&own, &other) in batching.iter().zip(partners) {
            b.require_equal(operand[own], indices[other], "the batches of the operand and of its indices")?;
        }
        ensure!(
            windowed.len() == self.window_axes.len(),
            "a slice has {} axes, not those of [{}]",
            windowed.len(),
            list(&self.window_axes)
        );
        let choosing: Vec<usize> = (0..indices.len()).filter(|&axis| axis != self.vector_axis).collect();
        let outer = other_axes(windowed.len() + choosing.len(), &[&self.window_axes], "the slices")?;
        Ok(Plan { indexing: self, windowed, outer: outer.into_iter().zip(choosing).collect() })
    }
}

impl Plan<'_> {
    /// The shape of the slices, given a slice's extent along each axis of the operand.
    fn shape(&self, indices: &[Size], sizes: &[Size]) -> Vec<Size> {
        let mut shape = vec![Size::ZERO; self.windowed.len() + self.outer.len()];
        self.outer.iter().for_each(|&(axis, from)| shape[axis] = indices[from]);
        self.indexing.window_axes.iter().zip(&self.windowed).for_each(|(&axis, &from)| shape[axis] = sizes[from]);
        shape
    }

    /// The map from the slices into the operand, and its starts. `range` bounds the start along an axis.
    fn map(
        &self,
        b: &mut Builder,
        indices: Value,
        shape: &[Size],
        range: &dyn Fn(usize) -> (Size, Size),
    ) -> Result<(Vec<Index>, Vec<Value>)> {
        check_size(shape)?;
        let Indexing { window_axes, collapsed_axes, batching_axes, indexed_axes, vector_axis } = self.indexing;
        let point = axes(shape);
        let mut vector = vec![Index::default(); b.ty(indices).rank()];
        self.outer.iter().for_each(|&(axis, from)| vector[from] = point[axis].clone());

        let mut map = vec![Index::default(); window_axes.len() + collapsed_axes.len() + batching_axes[0].len()];
        self.windowed.iter().zip(window_axes).for_each(|(&to, &axis)| map[to] = point[axis].clone());
        batching_axes[0].iter().zip(&batching_axes[1]).for_each(|(&to, &axis)| map[to] = vector[axis].clone());
        let mut starts = Vec::new();
        for (component, &axis) in indexed_axes.iter().enumerate() {
            if let Some(index) = vector.get_mut(*vector_axis) {
                *index = Index::constant(component);
            }
            starts.push(b.view(indices, vector.clone(), shape)?);
            let (min, max) = range(axis);
            map[axis] = map[axis].clone() + Index::value(component, min, max);
        }
        Ok((map, starts))
    }
}

fn check_sizes(b: &mut Builder, x: Value, sizes: &[Size]) -> Result<()> {
    let ty = b.ty(x);
    let fits = sizes.len() == ty.rank() && sizes.iter().zip(&ty.shape).all(|(size, extent)| !extent.is_below(size));
    ensure!(fits, "a slice of shape [{}] does not fit in {ty}", list(sizes));
    sizes
        .iter()
        .zip(b.shape(x))
        .try_for_each(|(size, extent)| b.require_at_most(size, extent, "a slice is longer than its axis"))
}

/// Takes a slice of `sizes` for each index vector, moved if need be to lie inside the operand.
pub fn gather(b: &mut Builder, operand: Value, indices: Value, indexing: &Indexing, sizes: &[Size]) -> Result<Value> {
    let (extents, index_shape) = (b.shape(operand), b.shape(indices));
    let plan = indexing.plan(b, &extents, &index_shape)?;
    check_sizes(b, operand, sizes)?;
    let mut room = Vec::new();
    for (axis, (&extent, &size)) in extents.iter().zip(sizes).enumerate() {
        let is_thin = !plan.windowed.contains(&axis);
        if is_thin {
            ensure!(
                !Size::ONE.is_below(size),
                "a slice of shape [{}] is too thick to collapse [{}]",
                list(sizes),
                list(&indexing.collapsed_axes)
            );
            b.require_at_most(size, 1, "a slice is too thick to collapse")?;
        }
        room.push(if is_thin { extent - 1 } else { extent - size });
    }
    let shape = plan.shape(&index_shape, sizes);
    let (map, starts) = plan.map(b, indices, &shape, &|axis| (Size::ZERO, room[axis]))?;
    b.one(Op::View { map, shape }, &[vec![operand], starts].concat())
}

/// Combines `updates` into `targets`. An element that would land outside is skipped.
pub fn scatter(
    b: &mut Builder,
    targets: &[Value],
    indices: Value,
    updates: &[Value],
    indexing: &Indexing,
    combiner: Lambda,
) -> Result<Vec<Value>> {
    let (extents, index_shape, shape) = (b.shape(targets[0]), b.shape(indices), b.shape(updates[0]));
    let plan = indexing.plan(b, &extents, &index_shape)?;
    let mut sizes = vec![Size::ONE; extents.len()];
    for (&axis, &from) in plan.windowed.iter().zip(&indexing.window_axes) {
        let size = shape.get(from).copied().unwrap_or_default();
        sizes[axis] = if extents[axis].is_below(size) { extents[axis] } else { size };
        b.require_at_most(sizes[axis], extents[axis], "an update is longer than its axis")?;
    }
    let wanted = plan.shape(&index_shape, &sizes);
    ensure!(
        b.may_equal(&shape, &wanted),
        "updates of shape [{}] do not fit, where [{}] would",
        list(&shape),
        list(&wanted)
    );
    agree_all(b, &shape, &wanted, "the extents of the updates and of their indices")?;
    let targets = &each(b, targets, |b, x| b.conform(x, &extents, "the extents of the inputs"))?;
    // A start beyond this range puts its whole slice outside, and so does the nearest one within it.
    let (map, starts) = plan.map(b, indices, &shape, &|axis| (-sizes[axis], extents[axis]))?;
    b.op(Op::Scatter { map, combiner }, &[targets, updates, &starts].concat())
}

/// The map of a slice at scalar `starts` that is moved to lie inside `x`, and the starts that the map takes.
fn clamped_slice(b: &mut Builder, x: Value, starts: &[Value], sizes: &[Size]) -> Result<(Vec<Index>, Vec<Value>)> {
    check_sizes(b, x, sizes)?;
    ensure!(starts.len() == sizes.len(), "{} needs {} starts, not {}", b.ty(x), sizes.len(), starts.len());
    let (mut map, mut used) = (axes(sizes), Vec::new());
    for ((index, &start), (extent, size)) in map.iter_mut().zip(starts).zip(b.shape(x).into_iter().zip(sizes)) {
        ensure!(b.dtype(start).is_integer() && b.ty(start).rank() == 0, "a start cannot be {}", b.ty(start));
        let room = extent - size;
        let offset = match b.sizes(start) {
            Some(known) => Index::constant(known[0].max(0).min(room)),
            None => Index::value(used.len(), 0, room),
        };
        if offset.as_constant().is_none() {
            used.push(b.broadcast(start, &[], sizes)?);
        }
        *index = index.clone() + offset;
    }
    Ok((map, used))
}

pub fn dynamic_slice(b: &mut Builder, x: Value, starts: &[Value], sizes: &[Size]) -> Result<Value> {
    let (map, starts) = clamped_slice(b, x, starts, sizes)?;
    b.one(Op::View { map, shape: sizes.to_vec() }, &[vec![x], starts].concat())
}

pub fn dynamic_update_slice(b: &mut Builder, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
    let (map, starts) = clamped_slice(b, x, starts, &b.shape(update))?;
    if b.ty(x) == b.ty(update) {
        return Ok(update);
    }
    b.one(Op::Scatter { map, combiner: Lambda::replace(b.dtype(x)) }, &[vec![x, update], starts].concat())
}

/// Takes whole slices along `axis`, whose place the indices' axes take. The first `batch` axes of both run in step.
pub fn take(b: &mut Builder, x: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
    let (mut sizes, index_rank) = (b.shape(x), b.ty(indices).rank());
    let fits = axis < sizes.len() && batch <= axis.min(index_rank);
    ensure!(fits, "{} cannot be indexed along axis {axis} after {batch} batch axes", b.ty(x));
    let after = axis + index_rank - batch;
    let indexing = Indexing {
        window_axes: (batch..axis).chain(after..after + sizes.len() - axis - 1).collect(),
        collapsed_axes: vec![axis],
        batching_axes: [(0..batch).collect(), (0..batch).collect()],
        indexed_axes: vec![axis],
        vector_axis: index_rank,
    };
    (0..batch).chain([axis]).for_each(|thin| sizes[thin] = sizes[thin].min(1));
    gather(b, x, indices, &indexing, &sizes)
}

/// The greatest index along an axis. Nothing can be read from an empty one.
pub fn last(extent: Size) -> Size {
    if extent == 0 { extent } else { extent - 1 }
}

/// For each index, the element of `x` at the same place but along `axis`.
pub fn take_along(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let shape = b.shape(indices);
    ensure!(shape.len() == b.ty(x).rank(), "{} and its indices {} differ in rank", b.ty(x), b.ty(indices));
    let mut map = axes(&shape);
    map[axis] = Index::value(0, 0, last(b.ty(x).shape[axis]));
    b.one(Op::View { map, shape }, &[x, indices])
}

/// Combines each update into `x` at the same place, but along `axis` at its index.
pub fn put_along(b: &mut Builder, [x, indices, updates]: [Value; 3], axis: usize, combiner: Lambda) -> Result<Value> {
    let mut map = axes(&b.shape(updates));
    ensure!(map.len() == b.ty(x).rank(), "{} and its updates {} differ in rank", b.ty(x), b.ty(updates));
    map[axis] = Index::value(0, -1, b.ty(x).shape[axis]);
    b.one(Op::Scatter { map, combiner }, &[x, updates, indices])
}
