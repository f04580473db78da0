//! Sliding windows: pooling, its gradient, and the cumulative ops that JAX writes as windows.

use davit_ir::index::{Index, axes, linearize};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, TensorType, ensure};

use super::formula::formula;
use super::ordering::{along_last, apply_lambda};

/// How a window moves along one axis.
#[derive(Clone, Copy, PartialEq)]
pub struct Slide {
    pub size: Size,
    pub stride: u64,
    /// The step between the window's elements.
    pub dilation: u64,
    pub reversed: bool,
    pub padding: Padding,
}

impl Default for Slide {
    fn default() -> Slide {
        Slide { size: Size::ONE, stride: 1, dilation: 1, reversed: false, padding: Padding::default() }
    }
}

impl Slide {
    /// Where element `tap` of window number `position` lies in the padded operand.
    pub fn index(&self, position: Index, tap: Index) -> Index {
        let tap = if self.reversed { tap * -1 + (self.size - 1) } else { tap };
        position * self.stride + tap * self.dilation
    }
}

/// Pads `x` for windows that slide along each of its axes, and counts the windows that fit.
pub fn pad_for(b: &mut Builder, x: Value, fill: Value, slides: &[Slide]) -> Result<(Value, Vec<Size>)> {
    ensure!(
        slides.iter().all(|slide| slide.stride > 0 && slide.dilation > 0),
        "strides and dilations must be positive"
    );
    let padded = b.pad(x, fill, slides.iter().map(|slide| slide.padding).collect())?;
    for slide in slides.iter().filter(|slide| slide.size.is_open()) {
        b.require_at_most(1, slide.size, "a window is empty")?;
    }
    let count = |(slide, &extent): (&Slide, &Size)| match slide.size {
        Size::Fixed(0) => (extent / slide.stride + 1) * extent.min(1),
        size => ((extent - (size - 1) * slide.dilation - 1) / slide.stride + 1).max(0),
    };
    let counts = slides.iter().zip(&b.ty(padded).shape).map(count).collect();
    Ok((padded, counts))
}

/// A view of every window of `x`: the window's position, then those axes within it that have several elements.
pub fn windows(b: &mut Builder, x: Value, fill: Value, slides: &[Slide]) -> Result<Value> {
    ensure!(slides.iter().all(|slide| slide.size != 0), "a window cannot be empty");
    let (padded, mut shape) = pad_for(b, x, fill, slides)?;
    let mut map = axes(&shape);
    for (index, slide) in map.iter_mut().zip(slides) {
        *index = slide.index(index.clone(), Index::axis(shape.len(), slide.size));
        shape.extend((slide.size != 1).then_some(slide.size));
    }
    b.view(padded, map, &shape)
}

fn tap_axes(slides: &[Slide]) -> usize {
    slides.iter().filter(|slide| slide.size != 1).count()
}

pub fn reduce_window(
    b: &mut Builder,
    inputs: &[Value],
    inits: &[Value],
    slides: &[Slide],
    combiner: Lambda,
) -> Result<Vec<Value>> {
    if let Some((axis, reversed)) = cumulative_axis(&b.known_shape(&b.shape(inputs[0])), slides)
        && is_idempotent(b, inits, &combiner)
    {
        return scan(b, inputs, inits, axis, reversed, combiner);
    }
    let views = inputs.iter().zip(inits).map(|(&x, &init)| windows(b, x, init, slides)).collect::<Result<Vec<_>>>()?;
    b.op(Op::Reduce { axes: tap_axes(slides), combiner }, &[&views, inits].concat())
}

/// If each window is all that lies before (or after) its position along one axis: that axis, and whether it is after.
fn cumulative_axis(shape: &[Size], slides: &[Slide]) -> Option<(usize, bool)> {
    let mut moving = slides.iter().zip(shape).enumerate().filter(|(_, (slide, _))| **slide != Slide::default());
    let (Some((axis, (slide, &size))), None) = (moving.next(), moving.next()) else { return None };
    let reversed = slide.padding.low == 0;
    let (low, high) = if reversed { (Size::ZERO, size - 1) } else { (size - 1, Size::ZERO) };
    let cumulative = Slide { size, padding: Padding { low, high, interior: 0 }, ..Slide::default() };
    (!size.is_at_most(1) && *slide == cumulative).then_some((axis, reversed))
}

/// Whether it is all the same how many times the initial values are folded in, as padding does with them.
fn is_idempotent(b: &Builder, inits: &[Value], combiner: &Lambda) -> bool {
    let Some(inits) = inits.iter().map(|&init| b.as_splat(init)).collect::<Option<Vec<_>>>() else { return false };
    let dtypes: Vec<DType> = inits.iter().map(|init| init.dtype()).collect();
    combiner.verify(&dtypes.repeat(2), &dtypes).is_ok() && combiner.eval(&inits.repeat(2)) == inits
}

fn scan(
    b: &mut Builder,
    inputs: &[Value],
    inits: &[Value],
    axis: usize,
    reversed: bool,
    combiner: Lambda,
) -> Result<Vec<Value>> {
    let turn = |b: &mut Builder, values: &[Value]| -> Result<Vec<Value>> {
        values.iter().map(|&x| b.reverse(x, reversed.then_some(axis).as_slice())).collect()
    };
    let inputs = turn(b, inputs)?;
    let results = along_last(b, &inputs, axis, |b, inputs| b.op(Op::Scan { combiner }, &[inputs, inits].concat()))?;
    turn(b, &results)
}

/// Each window of `operand` picks one element, where `keeps(best, next)` says whether the best so far stays. That
/// window's element of `source` is then combined into the picked position of a tensor filled with `init`.
pub fn select_and_scatter(
    b: &mut Builder,
    [operand, source, init]: [Value; 3],
    slides: &[Slide],
    keeps: &Lambda,
    combiner: Lambda,
) -> Result<Value> {
    let TensorType { dtype, shape } = b.ty(operand).clone();
    keeps.verify(&[dtype; 2], &[DType::Bool])?;
    let count = volume(&shape);
    let position_type = if count.is_open() || count.is_at_most(i32::MAX) { DType::I32 } else { DType::I64 };
    let index = linearize(&axes(&shape), &shape);
    let positions = b.one(Op::Iota { index, ty: TensorType::new(position_type, &shape) }, &[])?;
    // Padding has the position -1, and is never picked.
    let inits = [b.splat(Scalar::zero(dtype), &[])?, b.splat(Scalar::int(position_type, -1), &[])?];
    let views = [windows(b, operand, inits[0], slides)?, windows(b, positions, inits[1], slides)?];
    let pick = b.lambda(&[dtype, position_type].repeat(2), |b, params| {
        let kept = apply_lambda(b, keeps, &[params[0], params[2]], &[])?[0];
        let kept = formula(b, [kept, params[1], params[3]], |[kept, best, next]| (kept & best.ge(0)) | next.lt(0))?;
        (0..2)
            .map(|n| formula(b, [kept, params[n], params[n + 2]], |[kept, best, next]| next.unless(kept, best)))
            .collect()
    })?;
    let picked = b.op(Op::Reduce { axes: tap_axes(slides), combiner: pick }, &[views, inits].concat())?[1];

    let target = b.broadcast(init, &[], &[count])?;
    let map = vec![Index::value(0, -1, count)];
    let flat = b.one(Op::Scatter { map, combiner }, &[target, source, picked])?;
    b.reshape(flat, &shape)
}
