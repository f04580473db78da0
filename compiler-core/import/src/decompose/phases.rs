//! Transposed convolutions, without the zeros that they put between their input's elements.
//!
//! With the elements `s` apart, a result meets only every `s`th tap of the kernel, and its position modulo `s`, its
//! phase, says which. So a plain convolution with `s` times the features and an `s`th of the taps gives every result.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Padding, Value, check_size};
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size};

use super::contraction::{Convolution, convolution};
use super::window::Slide;

/// The results along spatial axis `number`, if the window steps by one and the input is not empty.
fn result_count(b: &Builder, [input, kernel]: [Value; 2], conv: &Convolution, number: usize) -> Size {
    let Padding { low, high, interior } = conv.window[number].padding;
    let extent = b.ty(input).shape[conv.input.spatial[number]];
    extent + (extent - 1) * interior + low + high - b.ty(kernel).shape[conv.kernel.spatial[number]] + 1
}

/// Whether spatial axis `number` is spread out, and splitting it saves multiplies.
pub fn has_phases(b: &Builder, operands: [Value; 2], conv: &Convolution, number: usize) -> bool {
    let Slide { stride, dilation, padding, .. } = conv.window[number];
    let taps = b.ty(operands[1]).shape[conv.kernel.spatial[number]].fixed().unwrap_or(0);
    let filled = operands.iter().all(|&x| b.ty(x).elements() != 0);
    let counted = (1..1 << 40).contains(&result_count(b, operands, conv, number).typical_int())
        && padding.low.typical() < 1 << 40;
    filled && counted && (stride, dilation) == (1, 1) && (1..taps).contains(&padding.interior)
}

pub fn by_phases(
    b: &mut Builder,
    operands: [Value; 2],
    conv: &Convolution,
    number: usize,
    dtype: DType,
) -> Result<Value> {
    let [input, mut kernel] = operands;
    let Slide { reversed, padding, .. } = conv.window[number];
    let (tap, feature, phases) = (conv.kernel.spatial[number], conv.kernel.outer, Size::from(padding.interior) + 1);
    let extent = b.ty(input).shape[conv.input.spatial[number]];
    b.require_at_most(1, extent, "the input of a transposed convolution is empty along a spatial axis")?;
    let mut shape = b.shape(kernel);
    let (taps, groups) = (shape[tap].div_ceil(phases), Size::from(conv.feature_groups.max(conv.batch_groups)));
    let per_group = shape[feature] / groups;
    check_size(&[phases, shape[feature]])?;

    // Within each group, feature `r * per_group + f` is phase `r` of feature `f`.
    kernel = b.reverse(kernel, reversed.then_some(tap).as_slice())?;
    let mut filling = vec![Padding::default(); shape.len()];
    filling[tap].high = taps * phases - shape[tap];
    let zero = b.splat(Scalar::zero(b.dtype(kernel)), &[])?;
    kernel = b.pad(kernel, zero, filling)?;
    shape[tap] = taps;
    kernel = regroup(b, kernel, shape, feature, [&[groups, per_group], &[groups, phases, per_group]], |map, parts| {
        map[tap] = map[tap].clone() * phases - parts.remove(1) + (phases - 1);
    })?;

    // Result `o` is phase `m % phases` of the window that starts at element `m / phases`, where `m = o + shift`.
    let (count, shift) = (result_count(b, operands, conv, number), phases - 1 - padding.low);
    let [first, last] = [shift, shift + count - 1].map(|m| m / phases);
    let mut plain = conv.clone();
    let padding = Padding { low: -first, high: last + taps - extent, interior: 0 };
    plain.window[number] = Slide { padding, ..Slide::default() };
    let sums = convolution(b, [input, kernel], &plain, dtype)?;

    let (place, feature, mut shape) = (conv.output.spatial[number], conv.output.feature, b.shape(sums));
    shape[place] = count.max(0);
    regroup(b, sums, shape, feature, [&[groups, phases, per_group], &[groups, per_group]], |map, parts| {
        let m = map[place].clone() + shift % phases;
        parts.insert(1, m.remainder(phases));
        map[place] = m.quotient(phases);
    })
}

/// A view of `x` whose axis `feature` is made of other parts: `splits` has the old ones and the new. `adjust` is given
/// the result's coordinates along the axes of `shape` and along the new parts, and makes them those of `x`.
fn regroup(
    b: &mut Builder,
    x: Value,
    mut shape: Vec<Size>,
    feature: usize,
    [old, new]: [&[Size]; 2],
    adjust: impl FnOnce(&mut Vec<Index>, &mut Vec<Index>),
) -> Result<Value> {
    let split = |shape: &[Size], parts: &[Size]| [&shape[..feature], parts, &shape[feature + 1..]].concat();
    let (x, extents) = (b.reshape(x, &split(&b.shape(x), old))?, split(&shape, new));
    let mut map = axes(&extents);
    let mut parts = map.splice(feature..feature + new.len(), [Index::default()]).collect();
    adjust(&mut map, &mut parts);
    map.splice(feature..=feature, parts);
    let view = b.view(x, map, &extents)?;
    shape[feature] = volume(new);
    b.reshape(view, &shape)
}
