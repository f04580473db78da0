//! Ops that read a shape, give a tensor another, or make a tensor from one.

use davit_ir::order::Order;
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::Ceil;
use davit_ir::tensor::{Builder, Value, check_size};
use davit_ir::text::list;
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, TensorType, ensure};

use super::Rule::{Items, One};
use super::{Site, Table};
use crate::decompose::arrays::{self, extents, floats, integers, joint_shape, map, positions};
use crate::decompose::sizes::require_all;
use crate::extents::refusal;
use crate::onnx::site::{TYPICAL_SIZE, as_extent, axes_in, axis_in, missing};

pub const OPS: Table = &[
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Expand", One(expand)),
    ("EyeLike", One(eye)),
    ("Flatten", One(flatten)),
    ("Identity", Items(|_, site| Ok(site.items_from(0)))),
    ("Range", One(range)),
    ("Reshape", One(reshape)),
    ("Shape", One(shape)),
    ("Size", One(|b, site| b.size(b.ty(site.input(0)?).elements(), DType::I64))),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
];

fn constant(b: &mut Builder, site: &Site) -> Result<Value> {
    if let Some(tensor) = site.tensor("value") {
        return site.scope.context.constant(b, tensor);
    }
    let (one_int, one_float) = (site.ints("value_int"), site.floats("value_float"));
    let vector = match (one_int.or(site.ints("value_ints")), one_float.or(site.floats("value_floats"))) {
        (Some(values), _) => integers(b, values)?,
        (_, Some(values)) => floats(b, DType::F32, values)?,
        _ => return site.check_all_read().and(Err(missing("value"))),
    };
    if one_int.is_some() || one_float.is_some() { b.reshape(vector, &[]) } else { Ok(vector) }
}

fn constant_of_shape(b: &mut Builder, site: &Site) -> Result<Value> {
    let shape = site.shape(b, 0, "shape")?;
    let Some(tensor) = site.tensor("value") else { return b.splat(Scalar::zero(DType::F32), &shape) };
    let value = site.scope.context.constant(b, tensor)?;
    let value = b.reshape(value, &[])?;
    arrays::expand(b, value, &shape)
}

fn expand(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, shape) = (site.input(0)?, site.shape(b, 1, "shape")?);
    let shape = joint_shape(b, &b.shape(x), &shape)?;
    arrays::expand(b, x, &shape)
}

fn eye(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let (shape, dtype) = (extents::<2>(b, x)?, site.dtype("dtype")?.unwrap_or(b.dtype(x)));
    let place = [positions(b, &shape, 0)?, positions(b, &shape, 1)?];
    map(b, place, |[row, column]| (column - row).eq(i128::from(site.int("k", 0))).convert(dtype))
}

fn flatten(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let (shape, axis) = (b.shape(x), site.int("axis", 1));
    let axis = if axis == shape.len() as i64 { shape.len() } else { axis_in(axis, shape.len())? };
    b.reshape(x, &[volume(&shape[..axis]), volume(&shape[axis..])])
}

fn range(b: &mut Builder, site: &Site) -> Result<Value> {
    site.ignore(&["stash_type"]);
    let (inputs, dtype) = (site.first::<3>()?, b.dtype(site.input(0)?));
    let is_single = inputs.iter().all(|&x| b.ty(x).elements() == 1);
    ensure!(
        is_single && b.as_splat(inputs[2]).is_none_or(|step| step.to_f64() != 0.0),
        "it needs a start, a limit, and a step that is not zero"
    );
    let [start, limit, step] = inputs.map(|x| b.reshape(x, &[]).and_then(|x| b.convert(x, dtype)));
    let (inputs @ [start, limit, step], wide) = ([start?, limit?, step?], dtype.accumulator());
    let moves = map(b, [step], |[step]| step.ne(0))?;
    require_all(b, moves, "the step is zero")?;
    let count = match (b.sizes(start), b.as_splat(step).map(Scalar::to_int)) {
        (Some(first), Some(step)) => {
            ((b.resolve(limit, TYPICAL_SIZE)?[0] - first[0]) * step.signum()).max(0).div_ceil(step.abs())
        }
        _ => {
            let count = |b: &mut Builder, wide| {
                map(b, inputs, |inputs| {
                    let [start, limit, step] = inputs.map(|x| x.convert(wide));
                    match dtype.is_float() {
                        true => ((limit - start) / step).unary(Ceil).convert(DType::I64),
                        false => (limit - start + step - step.max(-1).min(1)) / step,
                    }
                })
            };
            // Some devices lack f64, which is needed only to follow the sizes exactly.
            let exact = count(b, if dtype.is_float() { DType::F64 } else { DType::I64 })?;
            let count = if dtype.is_float() && b.sizes(exact).is_none() { count(b, wide)? } else { exact };
            b.resolve(count, TYPICAL_SIZE)?[0].max(0)
        }
    };
    check_size(&[count])?;
    let steps = b.iota(TensorType::new(wide, &[count]), 0)?;
    let (start, step) = (b.convert(start, wide)?, b.convert(step, wide)?);
    map(b, [steps, start, step], |[steps, start, step]| (steps * step + start).convert(dtype))
}

/// An extent of 0 copies the input's, and one of -1 takes what is left. An extent of some other tensor stands for itself,
/// even in a call in which it is 0.
fn reshape(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, wanted, copies) = (site.input(0)?, site.required_open_list(b, 1, "shape")?, !site.flag("allowzero"));
    let (ty, mut shape) = (b.ty(x).clone(), Vec::new());
    if wanted.iter().any(|extent| extent.is_late() && !extent.is_nonnegative()) {
        return reshape_by_data(b, x, &wanted, copies);
    }
    let free = wanted.iter().position(|&extent| extent == -1);
    for (axis, &extent) in wanted.iter().enumerate() {
        shape.extend(match extent {
            Size::Fixed(0) if copies => ty.shape.get(axis).copied(),
            _ if free == Some(axis) => Some(Size::ONE),
            _ if extent.is_below(0) => None,
            _ => Some(as_extent(b, extent)?),
        });
    }
    let (all, rest) = b.related(ty.elements(), volume(&shape))?;
    let fits = shape.len() == wanted.len() && (free.is_none() || rest != 0 && !(all % rest).is_never(0));
    ensure!(fits, "{ty} cannot be reshaped to [{}]", list(&wanted));
    if let Some(axis) = free {
        let common = all.gcd(rest);
        shape[axis] = all / common / (rest / common);
    }
    b.reshape(x, &shape)
}

/// Here only a call can tell which extents are 0 or -1.
fn reshape_by_data(b: &mut Builder, x: Value, wanted: &[Size], copies: bool) -> Result<Value> {
    let (ty, mut given) = (b.ty(x).clone(), Vec::new());
    for (axis, &extent) in wanted.iter().enumerate() {
        b.require_at_most(-1, extent, "an extent is negative")?;
        let copied =
            ty.shape.get(axis).filter(|_| copies).map_or(Size::ZERO, |&own| own * extent.abs().one_if_at_most(0));
        given.push(extent.abs() + copied);
    }
    let left = ty.elements() / volume(&given);
    let mut shape =
        Vec::from_iter(wanted.iter().zip(given).map(|(extent, given)| given + extent.one_if_at_most(-1) * (left - 1)));
    // Such formulas would weigh on all that follows, so they get symbols of their own.
    let (mut symbols, mut extents) = (Vec::new(), Vec::new());
    for extent in shape.iter_mut().filter(|extent| extent.is_late()) {
        symbols.push(b.late_symbol(0, extent.typical()));
        extents.push(std::mem::replace(extent, symbols[symbols.len() - 1]));
    }
    b.size_list(&extents, DType::I64).and_then(|extents| b.bind(&symbols, extents, &[]))?;
    b.reshape(x, &shape)
}

fn shape(b: &mut Builder, site: &Site) -> Result<Value> {
    let shape = b.known_shape(&b.shape(site.input(0)?));
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    b.size_list(shape.get(bound(site.int("start", 0))..bound(site.int("end", rank))).unwrap_or_default(), DType::I64)
}

fn squeeze(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let shape = b.known_shape(&b.shape(x));
    let doubtful = Vec::from_iter(shape.iter().copied().filter(|extent| extent.is_open() && !extent.is_never(1)));
    let dims = match site.list(b, 1, "axes")? {
        Some(axes) => axes_in(&axes, shape.len())?,
        None if doubtful.is_empty() => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
        None => {
            return Err(refusal(format!("without `axes`, its rank depends on the extents of {}", b.ty(x)), &doubtful));
        }
    };
    arrays::squeeze(b, x, &dims)
}

fn unsqueeze(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, axes) = (site.input(0)?, site.required_list(b, 1, "axes")?);
    let mut shape = b.shape(x);
    check_size(&vec![Size::ONE; shape.len() + axes.len()])?;
    let mut dims = axes_in(&axes, shape.len() + axes.len())?;
    dims.order_by(|&dim| dim);
    dims.into_iter().for_each(|axis| shape.insert(axis, Size::ONE));
    b.reshape(x, &shape)
}
