//! A convolution whose taps are moved by offsets that are known only at run time.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::ScalarOp::{Add, Mul};
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, TensorType, ensure, sizes};

use super::Site;
use super::window::described;
use crate::decompose::arrays::{apply, einsum, expand, map, per_channel, scalar};
use crate::decompose::indexing::last;

/// Gathers what each tap reads, between pixels and with zeros outside, and multiplies that by the kernel.
pub fn convolve(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, kernel, offsets] = site.first()?;
    let (conv, sets, dtype) = (described(b, site, [x, kernel])?, site.size("offset_group")?, b.dtype(x));
    let (image, filters, groups, rank) = (b.shape(x), b.shape(kernel), conv.feature_groups, conv.window.len());
    let (batch, channels, taps) = (image[0], filters[1] * groups, volume(&filters[2..]));
    let fits = dtype.is_float() && rank <= 3 && channels.is_multiple_of(sets) && filters[0].is_multiple_of(groups);
    ensure!(fits, "{} cannot be convolved with {} in these groups, along up to 3 axes", b.ty(x), b.ty(kernel));
    let counts = conv.window.iter().zip(&image[2..]).map(|(slide, &extent)| {
        let padded = extent + slide.padding.low + slide.padding.high;
        ((padded - (slide.size - 1) * slide.dilation - 1) / slide.stride + 1).max(0)
    });
    let sides = Vec::from_iter(counts);
    let with_sides = |outer: &[Size]| [outer, &sides].concat();
    let x = b.conform(x, &[&[batch, channels], &image[2..]].concat(), "the channels of the input and of the kernel")?;
    let x = b.reshape(x, &[&sizes![batch, sets, channels / sets], &image[2..]].concat())?;
    let offsets = b.conform(offsets, &with_sides(&[batch, taps * sets * rank]), "the offsets and the result")?;
    let offsets = b.reshape(offsets, &with_sides(&sizes![batch, sets, taps, rank]))?;
    let (space, thin) =
        (with_sides(&sizes![batch, sets, channels / sets, taps]), with_sides(&sizes![batch, sets, 1, taps]));
    check_size(&space)?;
    let mask = match site.optional(4) {
        Some(mask) => b
            .conform(mask, &with_sides(&[batch, taps * sets]), "the mask and the result")
            .and_then(|mask| b.reshape(mask, &thin))?,
        None => scalar(b, dtype, 1.0)?,
    };

    // Each corner of the neighbourhood: its weight, and the operands of the view that reads it.
    let (mut corners, mut view, point) = (vec![(mask, vec![x])], axes(&space[..3]), axes(&thin));
    for (n, (slide, &extent)) in conv.window.iter().zip(&image[2..]).enumerate() {
        view.push(Index::value(n, 0, last(extent)));
        let tap = point[3].clone().quotient(volume(&filters[3 + n..])).remainder(slide.size);
        let index = slide.index(point[4 + n].clone(), tap) + -slide.padding.low;
        let grid = b.one(Op::Iota { index, ty: TensorType::new(DType::I32, &thin) }, &[])?;
        let offset = b.slice_axis(offsets, 3, n, n + 1).and_then(|offset| b.reshape(offset, &thin))?;
        let at = map(b, [grid, offset], |[grid, offset]| grid.convert(dtype) + offset)?;
        let earlier = std::mem::take(&mut corners);
        for side in [0.0, 1.0] {
            let place = map(b, [at], |[at]| (at.floor() + side).convert(DType::I32))?;
            let weight = map(b, [at], |[at]| {
                let place = at.floor() + side;
                at.like(0.0).unless(place.ge(0.0) & place.lt(extent), 1.0 - (at - place).abs())
            })?;
            let place = expand(b, place, &space)?;
            for (product, operands) in &earlier {
                corners.push((apply(b, Mul, &[*product, weight])?, [&operands[..], &[place]].concat()));
            }
        }
    }
    let mut samples = scalar(b, dtype, -0.0)?;
    for (weight, operands) in corners {
        let pixel = b.one(Op::View { map: view.clone(), shape: space.clone() }, &operands)?;
        samples = map(b, [samples, pixel, weight], |[sum, x, weight]| sum + (x * weight).unless(weight.eq(0.0), 0.0))?;
    }
    let samples = b.reshape(samples, &sizes![batch, groups, filters[1] * taps, volume(&sides)])?;
    let kernel = b.reshape(kernel, &sizes![groups, filters[0] / groups, filters[1] * taps])?;
    let sums = einsum(b, &[(samples, &[0, 1, 4, 3]), (kernel, &[1, 2, 4])], &[0, 1, 2, 3], dtype)?;
    let sums = b.reshape(sums, &with_sides(&[batch, filters[0]]))?;
    per_channel(b, Add, sums, site.optional(3))
}
