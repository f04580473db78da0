//! Convolutions and pooling, over tensors laid out as batch, channel, then the spatial axes.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::Lambda;
use davit_ir::scalar::ScalarOp::{self, Add, Div, Logistic, Max, Min};
use davit_ir::tensor::{Builder, Op, Padding, Value, check_size};
use davit_ir::text::list;
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, ensure, sizes};

use super::Rule::{Many, One, Wide};
use super::quantization::{dequantized, scaled_convolution};
use super::reduction::{linear_positions, norm, norm_by, winning_place};
use super::{Site, Table, deformable};
use crate::decompose::arrays::{apply, extents, float_map, fold, mean, per_channel, scalar, start, widen};
use crate::decompose::contraction::{Convolution, Layout, convolution};
use crate::decompose::indexing::put_along;
use crate::decompose::window::{Slide, reduce_window, windows};
use crate::extents::fixed;
use crate::onnx::site::{as_extents, missing};

pub const OPS: Table = &[
    ("AveragePool", One(average_pool)),
    ("CausalConvWithState", Many(causal_convolution)),
    ("Col2Im", Wide(&One(columns_to_image))),
    ("Conv", One(conv)),
    ("ConvTranspose", One(conv_transpose)),
    ("DeformConv", Wide(&One(deformable::convolve))),
    ("GlobalAveragePool", One(|b, site| global_pool(b, site, &mean))),
    ("GlobalLpPool", One(|b, site| global_pool(b, site, &|b, x, dims| norm(b, x, dims, site.int("p", 2) as f64)))),
    ("GlobalMaxPool", One(|b, site| global_pool(b, site, &|b, x, dims| fold(b, Max, x, dims)))),
    ("LpPool", One(norm_pool)),
    ("MaxPool", Many(max_pool)),
    ("MaxUnpool", One(max_unpool)),
];

const AUTO_PAD: [&str; 4] = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"];

fn spatial(b: &Builder, x: Value) -> Result<Vec<Size>> {
    ensure!(b.ty(x).rank() > 2, "{} has no spatial axes", b.ty(x));
    Ok(b.ty(x).shape[2..].to_vec())
}

/// How far a window reaches.
fn reach(slide: &Slide) -> Size {
    (slide.size - 1) * slide.dilation + 1
}

/// Splits padding in two. The odd element goes at the end if `upper`.
fn halves(total: Size, upper: bool) -> Padding {
    let low = if upper { total / 2 } else { total - total / 2 };
    Padding { low, high: total - low, interior: 0 }
}

/// The window of these sizes, with the strides, dilations and padding that the attributes state.
fn stated_window(site: &Site, sizes: &[u64]) -> Result<Vec<Slide>> {
    let rank = sizes.len();
    ensure!(sizes.iter().all(|size| (1..1 << 32).contains(size)), "a window cannot be [{}]", list(sizes));
    let (strides, dilations) = (site.sizes("strides", rank, 1)?, site.sizes("dilations", rank, 1)?);
    let edges = site.sizes("pads", 2 * rank, 0)?;
    let slide = |n: usize| {
        let padding = Padding { low: edges[n].into(), high: edges[rank + n].into(), interior: 0 };
        Slide { size: sizes[n].into(), stride: strides[n], dilation: dilations[n], reversed: false, padding }
    };
    Ok((0..rank).map(slide).collect())
}

/// The stated window over `x`, with `auto_pad` applied.
fn window(b: &Builder, site: &Site, x: Value, sizes: &[u64]) -> Result<Vec<Slide>> {
    let (mut slides, mode) = (stated_window(site, sizes)?, site.choice("auto_pad", &AUTO_PAD)?);
    for (slide, extent) in slides.iter_mut().zip(spatial(b, x)?).filter(|_| mode != "NOTSET") {
        let last = (extent - 1) / slide.stride * slide.stride;
        let total = if mode == "VALID" { Size::ZERO } else { last + reach(slide) - extent };
        slide.padding = halves(total.max(0), mode == "SAME_UPPER");
    }
    Ok(slides)
}

fn channels_first(window: Vec<Slide>, feature_groups: u64) -> Convolution {
    let layout = || Layout { outer: 0, feature: 1, spatial: (2..2 + window.len()).collect() };
    Convolution { input: layout(), kernel: layout(), output: layout(), window, feature_groups, batch_groups: 1 }
}

fn kernel_sizes(b: &Builder, site: &Site, [x, kernel]: [Value; 2]) -> Result<Vec<u64>> {
    let sizes =
        spatial(b, kernel)?.into_iter().map(|size| fixed(size, "the size of a kernel")).collect::<Result<Vec<_>>>()?;
    ensure!(b.ty(x).rank() == b.ty(kernel).rank(), "{} cannot be convolved with {}", b.ty(x), b.ty(kernel));
    let agrees = site.ints("kernel_shape").is_none() || site.sizes("kernel_shape", sizes.len(), 1)? == sizes;
    ensure!(agrees, "`kernel_shape` is not that of {}", b.ty(kernel));
    Ok(sizes)
}

/// The convolution of an input and a kernel that the attributes describe.
pub fn described(b: &Builder, site: &Site, operands: [Value; 2]) -> Result<Convolution> {
    Ok(channels_first(window(b, site, operands[0], &kernel_sizes(b, site, operands)?)?, site.size("group")?))
}

fn conv(b: &mut Builder, site: &Site) -> Result<Value> {
    let operands @ [x, _] = site.first()?;
    let (conv, wide) = (described(b, site, operands)?, b.dtype(x).accumulator());
    let all: Vec<usize> = (0..b.ty(x).rank()).collect();
    let sums = match dequantized(site) {
        Some(pair @ [input, kernel]) if input.is_uniform(b, &all) && kernel.can_sum(b, &all[1..]) => {
            let sums = scaled_convolution(b, pair, conv, None)?;
            b.convert(sums, wide)?
        }
        _ => convolution(b, operands, &conv, wide)?,
    };
    add_bias(b, site, sums)
}

/// Finishes a convolution's wide sums.
fn add_bias(b: &mut Builder, site: &Site, sums: Value) -> Result<Value> {
    let sums = per_channel(b, Add, sums, site.optional(2))?;
    b.convert(sums, b.dtype(site.input(0)?))
}

/// A convolution of the input, spread out by the strides, with the kernel turned around.
fn conv_transpose(b: &mut Builder, site: &Site) -> Result<Value> {
    let operands @ [x, kernel] = site.first()?;
    let (sizes, groups) = (kernel_sizes(b, site, operands)?, site.size("group")?);
    let (mut slides, mode) = (stated_window(site, &sizes)?, site.choice("auto_pad", &AUTO_PAD)?);
    let extra = site.sizes("output_padding", sizes.len(), 0)?;
    let wanted = site.ints("output_shape").map(|shape| &shape[shape.len().saturating_sub(sizes.len())..]);
    let wanted = Size::all(&wanted.map(as_extents).transpose()?.unwrap_or_default());
    check_size(&wanted)?;
    for (n, (slide, extent)) in slides.iter_mut().zip(spatial(b, x)?).enumerate() {
        check_size(&sizes![extent, slide.stride])?;
        let spread = extent * slide.stride;
        let full = spread - slide.stride + reach(slide) + extra[n];
        let crop = match (wanted.get(n), mode) {
            (Some(&extent), _) => {
                let low = halves((full - extent).max(0), mode == "SAME_UPPER").low;
                Padding { low, high: full - extent - low, interior: 0 }
            }
            (None, "NOTSET") => slide.padding,
            (None, "VALID") => Padding::default(),
            (None, _) => halves(full - spread, mode == "SAME_UPPER"),
        };
        let (low, high) = (-crop.low + (reach(slide) - 1), -crop.high + (reach(slide) - 1) + extra[n]);
        *slide = Slide { stride: 1, padding: Padding { low, high, interior: slide.stride - 1 }, ..*slide };
    }
    let (inputs, outputs) = (b.ty(kernel).shape[0] / groups, b.ty(kernel).shape[1]);
    let kernel = b.reverse(kernel, &(2..2 + sizes.len()).collect::<Vec<_>>())?;
    let kernel = b.reshape(kernel, &sizes![groups, inputs, outputs, volume(&sizes)])?;
    let kernel = b.transpose(kernel, &[0, 2, 1, 3])?;
    let kernel = b.reshape(kernel, &[vec![outputs * groups, inputs], Size::all(&sizes)].concat())?;
    let sums = convolution(b, [x, kernel], &channels_first(slides, groups), b.dtype(x).accumulator())?;
    add_bias(b, site, sums)
}

fn causal_convolution(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let [x, kernel] = site.first()?;
    let ([batch, channels, length], [_, _, size]) = (extents(b, x)?, extents(b, kernel)?);
    let (dtype, dilation) = (b.dtype(x), site.size("dilation")?);
    let history = (size - 1).max(0) * dilation;
    let past = site.optional(3).map_or_else(|| b.splat(start(Add, dtype), &[batch, channels, history]), Ok)?;
    ensure!(!extents::<3>(b, past)?[2].is_never(history), "the state {} must hold {history} steps", b.ty(past));
    let past = b.conform(past, &[batch, channels, history], "the input and its state")?;
    let all = b.concat(&[past, x], 2)?;
    let conv = channels_first(vec![Slide { dilation, ..Slide::default() }], fixed(channels, "the number of channels")?);
    let sums = convolution(b, [all, kernel], &conv, dtype.accumulator())?;
    let mut y = per_channel(b, Add, sums, site.optional(2))?;
    if site.choice("activation", &["none", "silu", "swish"])? != "none" {
        y = float_map(b, [y], |[y]| y * y.unary(Logistic))?;
    }
    Ok(vec![b.convert(y, dtype)?, b.slice_axis(all, 2, length, length + history)?])
}

type Pool<'a> = &'a dyn Fn(&mut Builder, Value, &[usize]) -> Result<Value>;

fn global_pool(b: &mut Builder, site: &Site, pool: Pool) -> Result<Value> {
    let x = site.input(0)?;
    let wide = widen(b, x)?;
    let pooled = pool(b, wide, &(2..b.ty(x).rank()).collect::<Vec<_>>())?;
    b.convert(pooled, b.dtype(x))
}

fn pool_sizes(b: &Builder, site: &Site) -> Result<Vec<u64>> {
    site.ints("kernel_shape").ok_or_else(|| missing("kernel_shape"))?;
    site.sizes("kernel_shape", spatial(b, site.input(0)?)?.len(), 1)
}

/// A slide for every axis of the input, and its padding as stated. With `ceil_mode` the slides have more, for a last
/// window that starts inside the input.
fn pool_window(b: &Builder, site: &Site) -> Result<(Vec<Slide>, Vec<Padding>)> {
    let x = site.input(0)?;
    let mut slides = [vec![Slide::default(); 2], window(b, site, x, &pool_sizes(b, site)?)?].concat();
    let (stated, rounds_up) = (slides.iter().map(|slide| slide.padding).collect(), site.flag("ceil_mode"));
    for (slide, extent) in slides.iter_mut().zip(b.shape(x)).filter(|_| rounds_up) {
        let room = slide.padding.apply(extent) - reach(slide);
        let last = room.next_multiple_of(slide.stride);
        slide.padding.high += (last - room) * (last + 1).one_if_at_most(extent + slide.padding.low);
    }
    Ok((slides, stated))
}

pub fn pool(b: &mut Builder, op: ScalarOp, x: Value, slides: &[Slide]) -> Result<Value> {
    let init = b.splat(start(op, b.dtype(x)), &[])?;
    Ok(reduce_window(b, &[x], &[init], slides, Lambda::binary(op, b.dtype(x)))?[0])
}

fn max_pool(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let (x, (slides, _), by_column) = (site.input(0)?, pool_window(b, site)?, site.flag("storage_order"));
    let peaks = pool(b, Max, x, &slides)?;
    if site.outputs < 2 {
        return Ok(vec![peaks]);
    }
    let shape = b.shape(x);
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if by_column {
        order[2..].reverse();
    }
    let places = linear_positions(b, &order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())?;
    let places = b.transpose(places, &order)?;
    let (lowest, nowhere) = (b.splat(start(Max, b.dtype(x)), &[])?, b.splat(start(Min, DType::I64), &[])?);
    let views = [windows(b, x, lowest, &slides)?, windows(b, places, nowhere, &slides)?];
    let winners = winning_place(b, views, &(shape.len()..b.ty(views[0]).rank()).collect::<Vec<_>>(), Max, Min)?;
    Ok(vec![peaks, b.reshape(winners, &b.shape(peaks))?])
}

fn average_pool(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, (mut slides, stated)) = (site.input(0)?, pool_window(b, site)?);
    let wide = widen(b, x)?;
    let (sums, one) = (pool(b, Add, wide, &slides)?, scalar(b, b.dtype(wide), 1.0)?);
    let mut counted = [vec![Size::ONE; 2], spatial(b, x)?].concat();
    if site.flag("count_include_pad") {
        for ((slide, padding), extent) in slides.iter_mut().zip(stated).zip(&mut counted) {
            *extent = padding.apply(*extent);
            slide.padding = Padding { high: slide.padding.high - padding.high, ..Padding::default() };
        }
    }
    let counts = if slides.iter().all(|slide| slide.padding == Padding::default()) {
        b.size(slides.iter().map(|slide| slide.size).product(), b.dtype(wide))?
    } else {
        let ones = b.broadcast(one, &[], &counted)?;
        pool(b, Add, ones, &slides)?
    };
    let means = apply(b, Div, &[sums, counts])?;
    b.convert(means, b.dtype(x))
}

fn norm_pool(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, (slides, _)) = (site.input(0)?, pool_window(b, site)?);
    let wide = widen(b, x)?;
    let norms = norm_by(b, wide, site.int("p", 2) as f64, &|b, terms| pool(b, Add, terms, &slides))?;
    b.convert(norms, b.dtype(x))
}

fn max_unpool(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, indices] = site.first()?;
    let (dtype, mut shape) = (b.dtype(x), b.shape(x));
    for (slide, extent) in stated_window(site, &pool_sizes(b, site)?)?.iter().zip(&mut shape[2..]) {
        *extent = ((*extent - 1).max(0) * slide.stride + slide.size - slide.padding.low - slide.padding.high).max(0);
    }
    if site.open_list(b, 2, "output_shape")?.is_some() {
        shape = site.shape(b, 2, "output_shape")?;
    }
    let (count, zeros) = (b.ty(x).elements(), b.splat(start(Add, dtype), &[volume(&shape)])?);
    let operands = [zeros, b.reshape(indices, &[count])?, b.reshape(x, &[count])?];
    let flat = put_along(b, operands, 0, Lambda::replace(dtype))?;
    b.reshape(flat, &shape)
}

/// Adds each column's elements back to the places of its window.
fn columns_to_image(b: &mut Builder, site: &Site) -> Result<Value> {
    let x = site.input(0)?;
    let image = site.shape(b, 1, "image_shape")?;
    let sizes = as_extents(&site.required_list(b, 2, "block_shape")?)?;
    ensure!(image.len() == sizes.len(), "the image [{}] has no blocks of [{}]", list(&image), list(&sizes));
    check_size(&image)?;
    let ([batch, depth, _], slides) = (extents(b, x)?, stated_window(site, &sizes)?);
    let count =
        |(slide, &extent): (&Slide, &Size)| ((slide.padding.apply(extent) - reach(slide)) / slide.stride + 1).max(0);
    let outer = [batch, depth / volume(&sizes)];
    let space = [&outer[..], &Size::all(&sizes), &slides.iter().zip(&image).map(count).collect::<Vec<_>>()].concat();
    let (columns, point) = (b.reshape(x, &space)?, axes(&space));
    let place = |(n, slide): (usize, &Slide)| {
        slide.index(point[2 + sizes.len() + n].clone(), point[2 + n].clone()) + -slide.padding.low
    };
    let map: Vec<Index> = axes(&outer).into_iter().chain(slides.iter().enumerate().map(place)).collect();
    let zeros = b.splat(start(Add, b.dtype(x)), &[&outer[..], &image].concat())?;
    b.one(Op::Scatter { map, combiner: Lambda::binary(Add, b.dtype(x)) }, &[zeros, columns])
}
