//! Resizing, one axis at a time.
//!
//! The standard does not say in what precision a pixel's source is found, and one that is a whole number can fall to
//! either side of it. So each step here rounds to f32 as ONNX Runtime's does, and the two read the same pixels.

use davit_ir::DType::{self, F32, F64, I64};
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Ceil, Mul, Select};
use davit_ir::tensor::{Builder, Value, check_size};
use davit_ir::{Diagnostic, Result, ensure};

use super::Rule::One;
use super::layout::axes_or_all;
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, fold, map, positions, repeat, scalar, squeeze};
use crate::decompose::elementary::{cubic_weight, exact_quotient};
use crate::decompose::formula::Expr;
use crate::decompose::indexing::take;

pub const OPS: Table =
    &[("Resize", One(|b, site| resize(b, site, "ceil"))), ("Upsample", One(|b, site| resize(b, site, "floor")))];

/// The most elements that a filter reaches each way.
const MAX_REACH: f64 = (1 << 22) as f64;

/// A filter of up to this many taps is a formula. A longer one is a sum.
const UNROLLED_TAPS: u64 = 4;

/// A source that is this near to the middle between two pixels lies there.
const TIE: f64 = 1e-6;

const COORDINATES: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
];

struct Method {
    mode: &'static str,
    coordinates: &'static str,
    /// Along an axis that grows, and along one that shrinks.
    rounding: [&'static str; 2],
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

/// How one axis changes.
struct Stretch {
    axis: usize,
    from: u64,
    to: u64,
    scale: f32,
    /// The part that `tf_crop_and_resize` takes, as fractions.
    region: [f64; 2],
}

impl Method {
    /// Before opset 11 there is one way to find coordinates, and the op says how it rounds them when `shrinking`.
    fn read(site: &Site, shrinking: &'static str) -> Result<Method> {
        let coordinates = site.choice("coordinate_transformation_mode", &COORDINATES)?;
        let rounding = site.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?;
        let is_old = site.opset() < 11;
        Ok(Method {
            mode: site.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?,
            coordinates: if is_old { "asymmetric" } else { coordinates },
            rounding: if is_old { ["floor", shrinking] } else { [rounding; 2] },
            cubic: site.float("cubic_coeff_a", -0.75),
            antialias: site.flag("antialias"),
            exclude_outside: site.flag("exclude_outside"),
        })
    }

    /// Where in the input each position of the result lies, as a column.
    fn sources(&self, b: &mut Builder, stretch: &Stretch, dtype: DType) -> Result<Value> {
        let Stretch { region: [start, end], .. } = *stretch;
        let [from, to, scale] =
            [stretch.from as f64, stretch.to as f64, stretch.scale.into()].map(|x| scalar(b, dtype, x));
        let operands = [positions(b, &[stretch.to, 1], 0)?, from?, to?, scale?];
        map(b, operands, |[position, from, to, scale]| {
            let (position, is_single) = (position.convert(dtype), to.eq(1.0));
            let divided = |x, y| exact_quotient(x, y).0;
            let (centre, lost) = exact_quotient(position + 0.5, scale);
            match self.coordinates {
                "align_corners" => divided(position * (from - 1.0), to - 1.0).unless(is_single, 0.0),
                "asymmetric" => divided(position, scale),
                "half_pixel_symmetric" => (centre - 0.5) + (from * 0.5 * (1.0 - divided(to, scale * from)) + lost),
                "pytorch_half_pixel" => (centre - 0.5).unless(is_single, 0.0),
                "tf_half_pixel_for_nn" => centre,
                "tf_crop_and_resize" => {
                    let (start, end, last) = (from.like(start), from.like(end), from - 1.0);
                    let moved = divided(position * (end - start) * last, to - 1.0);
                    (start * last + moved).unless(is_single, (start + end) * 0.5 * last)
                }
                _ => centre - 0.5,
            }
        })
    }

    fn nearest(&self, b: &mut Builder, x: Value, stretch: &Stretch, sources: Value) -> Result<Value> {
        let rounding = self.rounding[usize::from(stretch.scale < 1.0)];
        let repeats = match self.coordinates {
            "asymmetric" | "tf_half_pixel_for_nn" => rounding == "floor",
            other => other.contains("half_pixel") && rounding.starts_with("round"),
        };
        if repeats && stretch.scale.fract() == 0.0 {
            return repeat(b, x, stretch.axis, stretch.scale as u64, stretch.to);
        }
        let places = map(b, [sources], |[source]| {
            let (below, rest) = (source.floor(), source - source.floor());
            let place = match rounding {
                "floor" => below,
                "ceil" => source.unary(Ceil),
                "round_prefer_ceil" => below.unless(rest.gt(0.5 - TIE), below + 1.0),
                _ => below.unless(rest.ge(0.5 + TIE), below + 1.0),
            };
            place.convert(I64)
        })?;
        // Taking clamps.
        let places = squeeze(b, places, &[1])?;
        take(b, x, places, stretch.axis, 0)
    }

    /// The places that each result reads and their weights, with a column for each tap of the filter.
    fn filter(&self, b: &mut Builder, stretch: &Stretch, sources: Value) -> Result<[Value; 2]> {
        // The width of a pixel of the filter, as a fraction of the input's.
        let density = if self.antialias { f64::from(stretch.scale.min(1.0)) } else { 1.0 };
        let reach = (if self.mode == "cubic" { 2.0 } else { 1.0 } / density).ceil();
        if reach > MAX_REACH {
            return Err(Diagnostic::limit(format!("the filter reaches further than the limit of {MAX_REACH}")));
        }
        let taps = positions(b, &[2 * reach as u64], 0)?;
        let places =
            map(b, [sources, taps], |[source, tap]| source.floor() + (tap.convert(source.dtype()) + (1.0 - reach)))?;
        let mut weights = map(b, [sources, places], |[source, place]| {
            let distance = (place - source).abs() * density;
            let weight =
                if self.mode == "cubic" { cubic_weight(distance, self.cubic) } else { (1.0 - distance).max(0.0) };
            if self.exclude_outside { weight.unless(is_outside(place, stretch), 0.0) } else { weight }
        })?;
        if self.antialias || self.exclude_outside {
            let totals = fold(b, Add, weights, &[1])?;
            weights = map(b, [weights, totals], |[weight, total]| (weight / total).unless(total.eq(0.0), 0.0))?;
        }
        Ok([b.convert(places, I64)?, weights])
    }

    fn interpolate(&self, b: &mut Builder, x: Value, stretch: &Stretch, sources: Value) -> Result<Value> {
        let (filter, axis, rank) = (self.filter(b, stretch, sources)?, stretch.axis, b.ty(x).rank());
        let terms = |b: &mut Builder, [places, weights]: [Value; 2]| {
            let weights = b.reshape(weights, &[b.shape(weights), vec![1; rank - axis - 1]].concat())?;
            let factors = [take(b, x, places, axis, 0)?, b.convert(weights, b.dtype(x))?];
            apply(b, Mul, &factors)
        };
        let taps = b.ty(filter[0]).shape[1];
        if taps > UNROLLED_TAPS {
            let sums = terms(b, filter).and_then(|terms| fold(b, Add, terms, &[axis + 1]))?;
            return squeeze(b, sums, &[axis + 1]);
        }
        let mut sum = scalar(b, b.dtype(x), -0.0)?;
        for tap in 0..taps {
            let [places, weights] =
                filter.map(|all| b.slice_axis(all, 1, tap, tap + 1).and_then(|x| squeeze(b, x, &[1])));
            let term = terms(b, [places?, weights?])?;
            sum = apply(b, Add, &[sum, term])?;
        }
        Ok(sum)
    }
}

fn is_outside<'a>(place: Expr<'a>, stretch: &Stretch) -> Expr<'a> {
    place.lt(0.0) | place.gt(stretch.from as f64 - 1.0)
}

fn stretches(b: &Builder, site: &Site, shape: &[u64], is_cropped: bool) -> Result<Vec<Stretch>> {
    let numbers = |position| -> Result<Vec<f64>> {
        Ok(site.known(b, position)?.into_iter().flatten().map(Scalar::to_f64).collect())
    };
    let axes = axes_or_all(site.ints("axes"), shape.len())?;
    let region = if is_cropped { numbers(1)? } else { Vec::new() };
    let (mut scales, sizes) = (numbers(if site.opset() < 11 { 1 } else { 2 })?, numbers(3)?);
    scales.extend(site.floats("scales").unwrap_or_default());
    let fits = scales.len().min(sizes.len()) == 0 && scales.len() + sizes.len() == axes.len();
    ensure!(fits && [0, 2 * axes.len()].contains(&region.len()), "each of {} axes needs a scale or a size", axes.len());
    let ratios = sizes.iter().zip(&axes).map(|(&size, &axis)| size as f32 / shape[axis] as f32);
    let common = match site.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
        "stretch" => None,
        "not_larger" => ratios.reduce(f32::min),
        _ => ratios.reduce(f32::max),
    };
    let stretch = |(n, &axis): (usize, &usize)| {
        let from = shape[axis];
        let (scale, to) = match (scales.get(n), common) {
            (Some(1.0), _) => (1.0, from as f64),
            (Some(&scale), _) => (scale as f32, (scale as f32 * from as f32).into()),
            (None, Some(scale)) => (scale, (scale * from as f32).round().into()),
            (None, None) if sizes[n] == from as f64 => (1.0, sizes[n]),
            (None, None) => (sizes[n] as f32 / from as f32, sizes[n]),
        };
        ensure!(scale > 0.0 && scale.is_finite(), "axis {axis} of extent {from} cannot become {to}");
        let region = if region.is_empty() { [0.0, 1.0] } else { [region[n], region[axes.len() + n]] };
        Ok(Stretch { axis, from, to: to as u64, scale, region })
    };
    axes.iter().enumerate().map(stretch).collect()
}

fn resize(b: &mut Builder, site: &Site, shrinking: &'static str) -> Result<Value> {
    let (x, method) = (site.input(0)?, Method::read(site, shrinking)?);
    let (dtype, is_cropped, picks) = (b.dtype(x), method.coordinates == "tf_crop_and_resize", method.mode == "nearest");
    let working = if dtype.is_float() {
        dtype.accumulator()
    } else if dtype.bits() <= 16 {
        F32
    } else {
        F64
    };
    let mut y = if picks { x } else { b.convert(x, working)? };
    let (beyond, mut outside) = (scalar(b, b.dtype(y), site.float("extrapolation_value", 0.0))?, Vec::new());
    for stretch in stretches(b, site, &b.shape(x), is_cropped)? {
        if stretch.scale == 1.0 && stretch.region == [0.0, 1.0] {
            continue;
        }
        check_size(&[stretch.to])?;
        let sources = method.sources(b, &stretch, if picks { F32 } else { working })?;
        y = if picks {
            method.nearest(b, y, &stretch, sources)?
        } else {
            method.interpolate(b, y, &stretch, sources)?
        };
        if is_cropped {
            let flags = map(b, [sources], |[source]| is_outside(source, &stretch))?;
            outside.push(along(b, flags, stretch.axis, b.ty(x).rank())?);
        }
    }
    let y = outside.into_iter().try_fold(y, |y, flags| apply(b, Select, &[flags, beyond, y]))?;
    map(b, [y], |[y]| (if y.dtype() == dtype || dtype.is_float() { y } else { y.round() }).convert(dtype))
}
