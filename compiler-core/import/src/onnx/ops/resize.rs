//! Resizing, one axis at a time.
//!
//! The standard does not say in what precision a pixel's source is found, and one that is a whole number can fall to
//! either side of it. So each step here rounds to f32 as ONNX Runtime's does, and the two read the same pixels.

use davit_ir::DType::{self, F32, F64, I64};
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Ceil, Mul, Select};
use davit_ir::tensor::{Builder, Value, check_size};
use davit_ir::{Diagnostic, Result, Size, ensure, sizes};

use super::Rule::One;
use super::layout::axes_or_all;
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, element, fold, map, positions, repeat, scalar, squeeze};
use crate::decompose::elementary::{cubic_weight, exact_quotient};
use crate::decompose::formula::Expr;
use crate::decompose::indexing::take;
use crate::extents::{fixed, refusal};
use crate::onnx::site::as_extent;

pub const OPS: Table =
    &[("Resize", One(|b, site| resize(b, site, "ceil"))), ("Upsample", One(|b, site| resize(b, site, "floor")))];

/// The most elements that a filter reaches each way.
const MAX_REACH: f64 = (1 << 22) as f64;

/// A filter of up to this many taps is a formula. A longer one is a sum.
const UNROLLED_TAPS: u64 = 4;

/// The greatest denominator of a scale for an open extent.
const MAX_DENOMINATOR: u32 = 1024;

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
    from: Size,
    to: Size,
    /// None if it differs from call to call. It is then the `computed` f32, or else `to / from`.
    scale: Option<f32>,
    computed: Option<Value>,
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
        let [from, to] = [b.size(stretch.from, dtype)?, b.size(stretch.to, dtype)?];
        let scale = match (stretch.scale, stretch.computed) {
            (Some(scale), _) => scalar(b, dtype, scale.into())?,
            (_, Some(scale)) => b.convert(scale, dtype)?,
            _ => map(b, [to, from], |[to, from]| exact_quotient(to.convert(F32), from.convert(F32)).0.convert(dtype))?,
        };
        let operands = [positions(b, &sizes![stretch.to, 1], 0)?, from, to, scale];
        map(b, operands, |[position, from, to, scale]| {
            let (position, is_single) = (position.convert(dtype), to.eq(1.0));
            let divided = |x, y| exact_quotient(x, y).0;
            let (centre, lost) = exact_quotient(position + 0.5, scale);
            let source = match self.coordinates {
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
            };
            // An axis that keeps its extent is left alone.
            if stretch.scale.is_none() && stretch.computed.is_none() && stretch.region == [0.0, 1.0] {
                source.unless(to.eq(from), position)
            } else {
                source
            }
        })
    }

    fn nearest(&self, b: &mut Builder, x: Value, stretch: &Stretch, sources: Value) -> Result<Value> {
        let rounding = self.rounding[usize::from(stretch.scale.is_some_and(|scale| scale < 1.0))];
        let repeats = match self.coordinates {
            "asymmetric" | "tf_half_pixel_for_nn" => rounding == "floor",
            other => other.contains("half_pixel") && rounding.starts_with("round"),
        };
        if let Some(scale) = stretch.scale.filter(|scale| repeats && scale.fract() == 0.0) {
            return repeat(b, x, stretch.axis, scale as u64, stretch.to);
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
        let density = match stretch.scale {
            _ if !self.antialias => 1.0,
            Some(scale) => f64::from(scale.min(1.0)),
            None => {
                return Err(refusal(
                    "with `antialias`, the scale must be the same in every call".into(),
                    &[stretch.from, stretch.to],
                ));
            }
        };
        let reach = (if self.mode == "cubic" { 2.0 } else { 1.0 } / density).ceil();
        if reach > MAX_REACH {
            return Err(Diagnostic::limit(format!("the filter reaches further than the limit of {MAX_REACH}")));
        }
        let taps = positions(b, &sizes![2 * reach as u64], 0)?;
        let from = b.size(stretch.from, b.dtype(sources))?;
        let places =
            map(b, [sources, taps], |[source, tap]| source.floor() + (tap.convert(source.dtype()) + (1.0 - reach)))?;
        let mut weights = map(b, [sources, places, from], |[source, place, from]| {
            let distance = (place - source).abs() * density;
            let weight =
                if self.mode == "cubic" { cubic_weight(distance, self.cubic) } else { (1.0 - distance).max(0.0) };
            if self.exclude_outside { weight.unless(is_outside(place, from), 0.0) } else { weight }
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
            let weights = b.reshape(weights, &[b.shape(weights), vec![Size::ONE; rank - axis - 1]].concat())?;
            let factors = [take(b, x, places, axis, 0)?, b.convert(weights, b.dtype(x))?];
            apply(b, Mul, &factors)
        };
        let taps = fixed(b.ty(filter[0]).shape[1], "the number of taps")?;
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

fn is_outside<'a>(place: Expr<'a>, extent: Expr<'a>) -> Expr<'a> {
    place.lt(0.0) | place.gt(extent - 1.0)
}

/// The extent that a scale gives: their product in f32, rounded down.
///
/// For an open extent that is a formula if the scale stands for a simple fraction. If it lies so little below
/// that as to round back up in any product, the two give the same until the extent has nearly all of an f32's digits.
fn scaled(b: &mut Builder, from: Size, scale: f32) -> Result<Size> {
    if let Some(from) = from.fixed() {
        return Ok(((scale * from as f32) as u64).into());
    }
    let fraction = |under: u32| ((f64::from(scale) * f64::from(under)).round(), f64::from(under));
    let stands_for =
        |ratio: f64| ratio as f32 == scale && f64::from(scale) >= ratio * (1.0 - 0.25 * f64::from(f32::EPSILON));
    let Some((over, under)) = (1..=MAX_DENOMINATOR).map(fraction).find(|(over, under)| stands_for(over / under)) else {
        return scalar(b, F32, scale.into()).and_then(|scale| computed_extent(b, from, scale, 0.0));
    };
    if f64::from(scale) * under != over {
        b.require_at_most(from * over as u64, 1 << 22, "the extent is too large for its scale")?;
    }
    Ok(from * over as u64 / under as u64)
}

/// The same as a size from data, with `nudge` added before it is rounded down.
fn computed_extent(b: &mut Builder, from: Size, scale: Value, nudge: f64) -> Result<Size> {
    let extent = map(b, [scale], |[scale]| (scale * from + nudge).convert(I64))?;
    b.resolve(extent, from.typical()).and_then(|extent| as_extent(b, extent[0]))
}

/// `to / from` in f32, if that is the same in every call.
fn ratio(to: Size, from: Size) -> Option<f32> {
    let common = if to.is_open() { to.gcd(from) } else { Size::ONE };
    Some(if to == from { 1.0 } else { (to / common).fixed()? as f32 / (from / common).fixed()? as f32 })
}

fn stretches(b: &mut Builder, site: &Site, shape: &[Size], is_cropped: bool) -> Result<Vec<Stretch>> {
    let axes = axes_or_all(site.ints("axes"), shape.len())?;
    let region =
        Vec::from_iter((if is_cropped { site.known(b, 1)? } else { None }).into_iter().flatten().map(Scalar::to_f64));
    let (position, mut scales) = (if site.opset() < 11 { 1 } else { 2 }, Vec::new());
    let known =
        site.known(b, position).ok().flatten().map(|known| Vec::from_iter(known.into_iter().map(Scalar::to_f64)));
    match (known.as_deref().or(site.floats("scales")), site.optional(position)) {
        (Some(known), _) => {
            known.iter().try_for_each(|&scale| scalar(b, F32, scale).map(|scale| scales.push(scale)))?
        }
        (_, Some(list)) => {
            let list = b.conform(list, &[axes.len().into()], "each axis needs a scale")?;
            (0..axes.len()).try_for_each(|n| {
                element(b, list, n).and_then(|scale| b.convert(scale, F32)).map(|scale| scales.push(scale))
            })?;
        }
        _ => {}
    }
    let sizes = site.open_list(b, 3, "sizes")?.unwrap_or_default();
    let fits = scales.len().min(sizes.len()) == 0 && scales.len() + sizes.len() == axes.len();
    ensure!(fits && [0, 2 * axes.len()].contains(&region.len()), "each of {} axes needs a scale or a size", axes.len());
    let (policy, mut common) =
        (site.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?, None);
    for (&size, &axis) in sizes.iter().zip(&axes).filter(|_| policy != "stretch") {
        let pair = [b.size(size.max(0), F32)?, b.size(shape[axis], F32)?];
        let ratio = map(b, pair, |[to, from]| exact_quotient(to, from).0)?;
        common =
            Some(map(
                b,
                [common.unwrap_or(ratio), ratio],
                |[x, y]| if policy == "not_larger" { x.min(y) } else { x.max(y) },
            )?);
    }
    let stretch = |(n, &axis): (usize, &usize)| {
        let (from, computed) = (shape[axis], scales.get(n).copied().or(common));
        let scale = computed.map_or_else(|| ratio(sizes[n], from), |scale| Some(b.as_splat(scale)?.to_f64() as f32));
        let wanted = || sizes.get(n).map_or_else(|| format!("{} times that", scale.unwrap_or(0.0)), Size::to_string);
        ensure!(
            scale.is_none_or(|scale| scale > 0.0 && scale.is_finite()),
            "axis {axis} of extent {from} cannot become {}",
            wanted()
        );
        let to = match (computed, scale) {
            (None, _) => as_extent(b, sizes[n])?,
            (_, Some(1.0)) => from,
            (_, Some(scale)) if common.is_none() => scaled(b, from, scale)?,
            (Some(scale), _) => computed_extent(b, from, scale, if common.is_some() { 0.5 } else { 0.0 })?,
        };
        let region = if region.is_empty() { [0.0, 1.0] } else { [region[n], region[axes.len() + n]] };
        Ok(Stretch { axis, from, to, scale, computed, region })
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
    for stretch in stretches(b, site, &b.known_shape(&b.shape(x)), is_cropped)? {
        if stretch.scale == Some(1.0) && stretch.region == [0.0, 1.0] {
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
            let from = b.size(stretch.from, b.dtype(sources))?;
            let flags = map(b, [sources, from], |[source, from]| is_outside(source, from))?;
            outside.push(along(b, flags, stretch.axis, b.ty(x).rank())?);
        }
    }
    let y = outside.into_iter().try_fold(y, |y, flags| apply(b, Select, &[flags, beyond, y]))?;
    map(b, [y], |[y]| (if y.dtype() == dtype || dtype.is_float() { y } else { y.round() }).convert(dtype))
}
