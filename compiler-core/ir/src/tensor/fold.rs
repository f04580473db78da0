//! What the builder simplifies as it goes, so that later passes meet few forms.
//!
//! Afterwards no node but a splat makes an empty tensor, no view reads a view (unless the joint map would be large),
//! padding never crops, elementwise work is done before a broadcast rather than after, and small constants are
//! computed.

use std::collections::BTreeSet;

use super::open::unstretched;
use super::{Builder, Node, Op, Padding, Value};
use crate::index::{Index, Name, Var, axes, linearize, strides};
use crate::scalar::{Lambda, Scalar, ScalarOp};
use crate::types::volume;
use crate::{Constant, ConstantData, DType, Result, Size, TensorType};

/// The largest result that is computed here. Shapes and small tables fit; weights are left to initializers.
pub(super) const FOLDED_ELEMENTS: u64 = 64;

/// Alternating reshapes and transposes double a map at each step, so views stop merging at this many atoms.
const MAP_ATOMS: usize = 48;

impl Builder {
    pub fn as_splat(&self, value: Value) -> Option<Scalar> {
        match self.maker(value)?.op {
            Op::Splat { value, .. } => Some(value),
            _ => None,
        }
    }

    /// The elements of a value that is small and already known.
    pub fn elements(&self, value: Value) -> Option<Vec<Scalar>> {
        let count = self.ty(value).elements().fixed().filter(|&count| count <= FOLDED_ELEMENTS)?;
        (0..count).map(|position| self.element(value, position)).collect()
    }

    fn element(&self, value: Value, position: u64) -> Option<Scalar> {
        let ty = self.ty(value);
        match &self.maker(value)?.op {
            Op::Splat { value, .. } => Some(*value),
            Op::Iota { index, .. } => Some(Scalar::int(ty.dtype, evaluate(index, &ty.shape, position)?.into())),
            Op::Constant(id) => match &self.constants()[id.0 as usize].data {
                ConstantData::Bytes(bytes) => Some(Scalar::read(ty.dtype, bytes, position as usize)),
                ConstantData::External { .. } => None,
            },
            _ => None,
        }
    }

    /// Values that equal the results of `op`, if there are simpler ones.
    pub(super) fn fold(&mut self, op: &Op, operands: &[Value], types: &[TensorType]) -> Result<Option<Vec<Value>>> {
        if matches!(op, Op::Splat { .. }) {
            return Ok(None);
        }
        if types.iter().all(|ty| ty.elements() == 0) {
            return types.iter().map(|ty| self.splat(Scalar::zero(ty.dtype), &ty.shape).map(Some)).collect();
        }
        let ty = &types[0];
        if let Some((elements, ty)) = self.compute(op, operands, ty).zip(ty.fixed()) {
            let mut bytes = vec![0; ty.bytes() as usize];
            elements.iter().enumerate().for_each(|(position, element)| element.write(&mut bytes, position));
            return Ok(Some(vec![self.constant(Constant { ty, data: ConstantData::Bytes(bytes) })?]));
        }
        let value = match op {
            Op::Iota { index, .. } => match index.as_constant().and_then(Size::as_int) {
                Some(value) => Some(self.splat(Scalar::int(ty.dtype, value.into()), &ty.shape)?),
                None => None,
            },
            Op::Elementwise(op) => self.fold_elementwise(*op, operands, &ty.shape)?,
            Op::View { map, shape } => self.fold_view(map, shape, operands[0], &operands[1..])?,
            Op::Pad(padding) => self.fold_pad(padding, operands[0], operands[1], &ty.shape)?,
            Op::Concat { axis } => {
                let parts: Vec<Value> = operands.iter().copied().filter(|&x| self.ty(x).elements() != 0).collect();
                match parts[..] {
                    [only] => Some(only),
                    _ if parts.len() < operands.len() => Some(self.concat(&parts, *axis)?),
                    _ => None,
                }
            }
            Op::Contract { depth, .. } if volume(depth) == 0 => Some(self.splat(Scalar::zero(ty.dtype), &ty.shape)?),
            Op::Contract { lhs, rhs, depth, ty } if unstretched(lhs).or_else(|| unstretched(rhs)).is_some() => {
                let [lhs, rhs] = [lhs, rhs].map(|map| unstretched(map).unwrap_or_else(|| map.clone()));
                Some(self.one(Op::Contract { lhs, rhs, depth: depth.clone(), ty: ty.clone() }, operands)?)
            }
            Op::Reduce { .. } if self.ty(operands[0]).elements() == 0 => {
                let inits = &operands[types.len()..];
                return inits.iter().map(|&init| self.broadcast(init, &[], &ty.shape).map(Some)).collect();
            }
            Op::Reduce { axes, combiner } => {
                self.widen(combiner, operands, |combiner| Op::Reduce { axes: *axes, combiner })?
            }
            Op::Scan { combiner } => self.widen(combiner, operands, |combiner| Op::Scan { combiner })?,
            Op::Scatter { .. } if self.ty(operands[types.len()]).elements() == 0 => {
                return Ok(Some(operands[..types.len()].to_vec()));
            }
            Op::Scatter { map, combiner } => {
                let (tensors, starts) = operands.split_at(2 * types.len());
                let Some((map, starts)) = self.with_fewer_starts(map, starts) else { return Ok(None) };
                return self
                    .op(Op::Scatter { map, combiner: combiner.clone() }, &[tensors, &starts].concat())
                    .map(Some);
            }
            _ => None,
        };
        Ok(value.map(|value| vec![value]))
    }

    /// The elements of a small result whose operands are known.
    fn compute(&self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Vec<Scalar>> {
        let positions = 0..ty.elements().fixed().filter(|&count| count <= FOLDED_ELEMENTS)?;
        let is_unknown =
            |&x: &Value| self.ty(x).is_open() || (self.ty(x).elements() != 0 && self.element(x, 0).is_none());
        if operands.iter().any(is_unknown) {
            return None;
        }
        match (op, operands) {
            (Op::Elementwise(op), _) => positions
                .map(|at| Some(op.eval(&operands.iter().map(|&x| self.element(x, at)).collect::<Option<Vec<_>>>()?)))
                .collect(),
            (Op::View { map, shape }, &[source]) => {
                let index = linearize(map, &self.ty(source).shape);
                positions.map(|at| self.element(source, evaluate(&index, shape, at)? as u64)).collect()
            }
            (&Op::Concat { axis }, _) => {
                let rows =
                    (0..volume(&ty.shape[..axis]).typical()).flat_map(|row| operands.iter().map(move |&x| (row, x)));
                let row = |(row, x): (u64, Value)| {
                    let width = volume(&self.ty(x).shape[axis..]).typical();
                    (0..width).map(move |at| self.element(x, row * width + at))
                };
                rows.flat_map(row).collect()
            }
            _ => None,
        }
    }

    fn fold_elementwise(&mut self, op: ScalarOp, operands: &[Value], shape: &[Size]) -> Result<Option<Value>> {
        use ScalarOp::*;
        let splats: Vec<Option<Scalar>> = operands.iter().map(|&x| self.as_splat(x)).collect();
        if let Some(scalars) = splats.iter().copied().collect::<Option<Vec<_>>>() {
            return self.splat(op.eval(&scalars), shape).map(Some);
        }
        let dtype = self.dtype(operands[0]);
        match (op, operands, &splats[..]) {
            (Convert(to) | Bitcast(to), &[x], _) if to == dtype => Ok(Some(x)),
            (Add | Mul | Min | Max | And | Or | Xor, &[x, y], [Some(_), None]) => self.apply(op, &[y, x]).map(Some),
            (_, &[x, _], &[None, Some(y)]) if is_right_identity(op, y) => Ok(Some(x)),
            (Div, &[x, _], &[None, Some(y)]) if exact_reciprocal(y).is_some() => {
                let reciprocal = self.splat(exact_reciprocal(y).unwrap_or(y), shape)?;
                self.apply(Mul, &[x, reciprocal]).map(Some)
            }
            (Pow, &[x, _], [None, Some(y)]) if y.to_f64() == 2.0 => self.apply(Mul, &[x, x]).map(Some),
            (Select, &[_, x, y], [Some(flag), ..]) => Ok(Some(if flag.bits() != 0 { x } else { y })),
            (Select, &[_, x, y], _) if x == y => Ok(Some(x)),
            _ => self.apply_before_broadcast(op, operands, shape),
        }
    }

    /// If no operand varies along some axis, applies `op` without that axis.
    fn apply_before_broadcast(&mut self, op: ScalarOp, operands: &[Value], shape: &[Size]) -> Result<Option<Value>> {
        let mut varying = BTreeSet::new();
        for &operand in operands {
            let indices = match self.maker(operand).map(|node| (&node.op, node.operands.len())) {
                Some((Op::Splat { .. }, _)) => &[],
                Some((Op::Iota { index, .. }, _)) => std::slice::from_ref(index),
                Some((Op::View { map, .. }, 1)) if map.iter().map(Index::size).sum::<usize>() <= MAP_ATOMS => map,
                _ => return Ok(None),
            };
            varying.extend(indices.iter().flat_map(Index::vars).map(|var| var.name));
        }
        let extent = |(axis, &extent)| if varying.contains(&Name::Axis(axis)) { extent } else { Size::ONE };
        let small: Vec<Size> = (0..).zip(shape).map(extent).collect();
        // An axis that may be empty reads nothing then, so there may be nothing to read without it.
        let may_vanish = shape.iter().any(|extent| extent.is_open() && extent.is_at_most(1));
        if small == shape || may_vanish || !operands.iter().all(|&x| self.reads_without(x, &small)) {
            return Ok(None);
        }
        let parts = operands.iter().map(|&x| self.view(x, axes(&small), &small)).collect::<Result<Vec<_>>>()?;
        let result = self.apply(op, &parts)?;
        self.view(result, axes(&small), shape).map(Some)
    }

    /// Whether a view's source has the elements that it reads even when the axes that `small` drops are empty.
    fn reads_without(&self, x: Value, small: &[Size]) -> bool {
        let Some(Node { op: Op::View { map, shape }, operands, .. }) = self.maker(x) else { return true };
        let is_read = |(index, &extent): (&Index, &Size)| index.as_constant().is_none() || index.is_within(extent);
        volume(shape) == volume(small) || map.iter().zip(&self.ty(operands[0]).shape).all(is_read)
    }

    /// A map and its starts, without those that are constant or unused, if there are any.
    fn with_fewer_starts(&self, map: &[Index], starts: &[Value]) -> Option<(Vec<Index>, Vec<Value>)> {
        let used = |number: &usize| map.iter().any(|index| index.uses(Name::Value(*number as u32)));
        let kept: Vec<usize> = (0..starts.len()).filter(|n| used(n) && self.as_splat(starts[*n]).is_none()).collect();
        let replace = |var: Var| match var.name {
            Name::Value(old) => match self.as_splat(starts[old as usize]) {
                Some(start) => Index::constant(Size::from(start.to_int()).min(var.max).max(var.min)),
                None => Index::value(kept.partition_point(|&n| n < old as usize), var.min, var.max),
            },
            Name::Axis(_) => Index::var(var),
        };
        (kept.len() < starts.len()).then(|| {
            (map.iter().map(|index| index.substitute(&replace)).collect(), kept.iter().map(|&n| starts[n]).collect())
        })
    }

    fn fold_view(&mut self, map: &[Index], shape: &[Size], source: Value, starts: &[Value]) -> Result<Option<Value>> {
        if let Some((map, starts)) = self.with_fewer_starts(map, starts) {
            return self.one(Op::View { map, shape: shape.to_vec() }, &[&[source], &starts[..]].concat()).map(Some);
        }
        if !self.symbols.is_empty() && starts.is_empty() {
            if let Some(map) = unstretched(map) {
                return self.view(source, map, shape).map(Some);
            }
            if let Some(product) = self.stretched_product(map, shape, source)? {
                return Ok(Some(product));
            }
        }
        let from = self.ty(source);
        if from.shape == shape && map == axes(shape) {
            return Ok(Some(source));
        }
        let Some(node) = self.maker(source) else { return Ok(None) };
        match &node.op {
            Op::Splat { value, .. } => self.splat(*value, shape).map(Some),
            Op::Iota { index, .. } if starts.is_empty() && index.at(map).size() <= MAP_ATOMS => {
                self.one(Op::Iota { index: index.at(map), ty: TensorType::new(from.dtype, shape) }, &[]).map(Some)
            }
            Op::View { map: inner, .. } if node.operands.len() == 1 => {
                let joint: Vec<Index> = inner.iter().map(|index| index.at(map)).collect();
                // An open index that is only required to stay inside may merge if it reaches no further than before.
                let is_inside = |((joint, inner), &extent): ((&Index, &Index), &Size)| {
                    let ((min, max), (least, most)) = (joint.range(), inner.range());
                    joint.is_within(extent) || (least.is_at_most(min) && max.is_at_most(most))
                };
                let inside = joint.iter().zip(inner).zip(&self.ty(node.operands[0]).shape).all(is_inside);
                if !inside || joint.iter().map(Index::size).sum::<usize>() > MAP_ATOMS {
                    return Ok(None);
                }
                let operands = [&node.operands[..], starts].concat();
                self.one(Op::View { map: joint, shape: shape.to_vec() }, &operands).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn fold_pad(&mut self, padding: &[Padding], source: Value, fill: Value, shape: &[Size]) -> Result<Option<Value>> {
        if self.ty(source).is_open() || padding.iter().any(|pad| pad.low.is_open() || pad.high.is_open()) {
            return self.fold_open_pad(padding, source, fill, shape);
        }
        let (mut ranges, mut rest) = (Vec::new(), Vec::new());
        for ((pad, &extent), &total) in padding.iter().zip(&self.ty(source).shape).zip(shape) {
            let step = pad.interior.saturating_add(1);
            let cropped = |edge: Size| (-edge).max(0).div_ceil(step);
            let (start, end) = (cropped(pad.low), extent - cropped(pad.high));
            if end.is_at_most(start) {
                return self.broadcast(fill, &[], shape).map(Some);
            }
            let placed = Padding {
                low: pad.low + start * step,
                high: Size::ZERO,
                interior: if end - start == 1 { 0 } else { pad.interior },
            };
            ranges.push((start, end, 1));
            rest.push(Padding { high: total - placed.apply(end - start), ..placed });
        }
        let kept = self.slice(source, &ranges)?;
        if rest.iter().all(|pad| *pad == Padding::default()) {
            return Ok(Some(kept));
        }
        if rest == padding { Ok(None) } else { self.pad(kept, fill, rest).map(Some) }
    }

    /// Pads by the edges that are positive, and then crops by the others.
    fn fold_open_pad(
        &mut self,
        padding: &[Padding],
        source: Value,
        fill: Value,
        shape: &[Size],
    ) -> Result<Option<Value>> {
        let positive = |(pad, &extent): (&Padding, &Size)| Padding {
            low: pad.low.max(0),
            high: pad.high.max(0),
            interior: if extent == 1 { 0 } else { pad.interior },
        };
        let outer: Vec<Padding> = padding.iter().zip(&self.ty(source).shape).map(positive).collect();
        let padded = match () {
            _ if self.ty(source).elements() == 0 => return self.broadcast(fill, &[], shape).map(Some),
            _ if outer.iter().all(|pad| *pad == Padding::default()) => source,
            _ if outer == padding => return Ok(None),
            _ => self.pad(source, fill, outer)?,
        };
        let map = axes(shape).into_iter().zip(padding).map(|(index, pad)| index + (-pad.low).max(0)).collect();
        self.view(padded, map, shape).map(Some)
    }

    /// Forms a sum of 16-bit floats in f32.
    fn widen(&mut self, combiner: &Lambda, operands: &[Value], op: impl Fn(Lambda) -> Op) -> Result<Option<Value>> {
        let dtype = self.dtype(operands[0]);
        if !dtype.is_half() || combiner.associative_op() != Some(ScalarOp::Add) {
            return Ok(None);
        }
        let wide = [self.convert(operands[0], DType::F32)?, self.convert(operands[1], DType::F32)?];
        let sum = self.one(op(Lambda::binary(ScalarOp::Add, DType::F32)), &wide)?;
        self.convert(sum, dtype).map(Some)
    }
}

/// Whether `op(x, y)` is `x` for every `x`, the sign of a zero included.
fn is_right_identity(op: ScalarOp, y: Scalar) -> bool {
    use ScalarOp::*;
    match op {
        Sub | Shl | ShrLogical | ShrArithmetic => y.bits() == 0,
        Div | Pow => y.to_f64() == 1.0,
        _ => op.identity(y.dtype()) == Some(y),
    }
}

/// Multiplying by the reciprocal of a power of two rounds exactly as dividing does, unless that is so small that a
/// device may take it for zero.
fn exact_reciprocal(y: Scalar) -> Option<Scalar> {
    let reciprocal = Scalar::float(y.dtype(), 1.0 / y.to_f64());
    let is_power = y.to_f64().is_normal() && y.to_f64().to_bits() << 12 == 0;
    let is_normal = if y.dtype() == DType::F64 {
        reciprocal.to_f64().is_normal()
    } else {
        (reciprocal.to_f64() as f32).is_normal()
    };
    (y.dtype().is_float() && is_power && is_normal && reciprocal.to_f64() * y.to_f64() == 1.0).then_some(reciprocal)
}

/// `index` at a row-major position of `shape`, if both are fixed.
fn evaluate(index: &Index, shape: &[Size], position: u64) -> Option<i64> {
    let shape = crate::size::fixed(shape).filter(|_| !index.is_open())?;
    let strides = strides(&shape);
    Some(index.eval(&|(Name::Axis(axis) | Name::Value(axis))| {
        (position / strides[axis as usize] % shape[axis as usize]) as i64
    }))
}
