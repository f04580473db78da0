//! Resizing, one axis at a time. Which elements each result reads, and their weights, are worked out here as tables.

use davit_ir::scalar::ScalarOp::{Add, Mul, Select};
use davit_ir::tensor::{Builder, Value, check_size};
use davit_ir::{DType, Diagnostic, Result, ensure};

use super::Rule::One;
use super::layout::axes_or_all;
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, floats, integers, map, repeat, scalar};
use crate::decompose::indexing::take;

pub const OPS: Table = &[("Resize", One(resize)), ("Upsample", One(resize))];

/// The most entries in the tables of one axis.
const MAX_ENTRIES: f64 = (1 << 22) as f64;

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
    rounding: &'static str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

/// How one axis changes.
struct Stretch {
    axis: usize,
    from: u64,
    to: u64,
    scale: f64,
    /// The part that `tf_crop_and_resize` takes, as fractions.
    region: [f64; 2],
}

/// The weight of cubic convolution with the parameter `a`, at a distance.
fn cubic_weight(a: f64, distance: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        _ => 0.0,
    }
}

impl Method {
    /// Before opset 11 there is one way to find coordinates, and to round them.
    fn read(site: &Site) -> Result<Method> {
        let coordinates = site.choice("coordinate_transformation_mode", &COORDINATES)?;
        let rounding = site.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?;
        let (coordinates, rounding) = if site.opset() < 11 { ("asymmetric", "floor") } else { (coordinates, rounding) };
        Ok(Method {
            mode: site.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?,
            coordinates,
            rounding,
            cubic: site.float("cubic_coeff_a", -0.75),
            antialias: site.flag("antialias"),
            exclude_outside: site.flag("exclude_outside"),
        })
    }

    /// Where in the input a position of the result lies.
    fn source(&self, &Stretch { from, to, scale, region: [start, end], .. }: &Stretch, position: f64) -> f64 {
        let (from, to, centred) = (from as f64, to as f64, (position + 0.5) / scale - 0.5);
        match self.coordinates {
            "align_corners" | "pytorch_half_pixel" if to == 1.0 => 0.0,
            "align_corners" => position * (from - 1.0) / (to - 1.0),
            "asymmetric" => position / scale,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (scale * from)) + centred,
            "tf_half_pixel_for_nn" => (position + 0.5) / scale,
            "tf_crop_and_resize" if to == 1.0 => (start + end) * (from - 1.0) / 2.0,
            "tf_crop_and_resize" => start * (from - 1.0) + position * (end - start) * (from - 1.0) / (to - 1.0),
            _ => centred,
        }
    }

    fn nearest(&self, b: &mut Builder, x: Value, stretch: &Stretch, sources: &[f64]) -> Result<Value> {
        let round = |source: f64| match self.rounding {
            "floor" => source.floor(),
            "ceil" => source.ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            _ => (source - 0.5).ceil(),
        };
        let places: Vec<i64> = sources.iter().map(|&at| (round(at) as i64).clamp(0, stretch.from as i64 - 1)).collect();
        let times = (stretch.to / stretch.from).max(1);
        if places.iter().zip(0..).all(|(&place, position)| place as u64 == position / times) {
            return repeat(b, x, stretch.axis, times, stretch.to);
        }
        let places = integers(b, &places)?;
        take(b, x, places, stretch.axis, 0)
    }

    /// The width of a pixel of the filter, as a fraction of the input's, and how many elements it reaches each way.
    fn filter(&self, stretch: &Stretch) -> (f64, f64) {
        let density = if self.antialias { stretch.scale.min(1.0) } else { 1.0 };
        (density, (if self.mode == "cubic" { 2.0 } else { 1.0 } / density).ceil())
    }

    fn interpolate(&self, b: &mut Builder, x: Value, stretch: &Stretch, sources: &[f64]) -> Result<Value> {
        let (density, reach) = self.filter(stretch);
        let taps = 1 - reach as i64..=reach as i64;
        let place = |source: f64, tap: i64| source.floor() + tap as f64;
        let weight = |source: f64, tap: i64| {
            let distance = (place(source, tap) - source).abs() * density;
            match self.mode {
                _ if self.exclude_outside && !(0.0..stretch.from as f64).contains(&place(source, tap)) => 0.0,
                "cubic" => cubic_weight(self.cubic, distance),
                _ => (1.0 - distance).max(0.0),
            }
        };
        let totals: Vec<f64> = sources.iter().map(|&at| taps.clone().map(|tap| weight(at, tap)).sum()).collect();
        let mut sum = scalar(b, b.dtype(x), -0.0)?;
        for tap in taps {
            let places = integers(b, &sources.iter().map(|&at| place(at, tap) as i64).collect::<Vec<_>>())?;
            let share = |(&at, &total): (&f64, &f64)| if total == 0.0 { 0.0 } else { weight(at, tap) / total };
            let shares = floats(b, b.dtype(x), &sources.iter().zip(&totals).map(share).collect::<Vec<_>>())?;
            let factors = [take(b, x, places, stretch.axis, 0)?, along(b, shares, stretch.axis, b.ty(x).rank())?];
            let term = apply(b, Mul, &factors)?;
            sum = apply(b, Add, &[sum, term])?;
        }
        Ok(sum)
    }
}

fn stretches(b: &Builder, site: &Site, shape: &[u64], is_cropped: bool) -> Result<Vec<Stretch>> {
    let numbers = |position| -> Result<Vec<f64>> {
        Ok(site.known(b, position)?.iter().flatten().map(|number| number.to_f64()).collect())
    };
    let axes = axes_or_all(site.ints("axes"), shape.len())?;
    let region = if is_cropped { numbers(1)? } else { Vec::new() };
    let (mut scales, sizes) = (numbers(if site.opset() < 11 { 1 } else { 2 })?, numbers(3)?);
    scales.extend(site.floats("scales").unwrap_or_default());
    let fits = scales.len().min(sizes.len()) == 0 && scales.len() + sizes.len() == axes.len();
    ensure!(fits && [0, 2 * axes.len()].contains(&region.len()), "each of {} axes needs a scale or a size", axes.len());
    let ratios = sizes.iter().zip(&axes).map(|(size, &axis)| size / shape[axis] as f64);
    let common = match site.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
        "stretch" => None,
        "not_larger" => ratios.reduce(f64::min),
        _ => ratios.reduce(f64::max),
    };
    let stretch = |(n, &axis): (usize, &usize)| {
        let from = shape[axis] as f64;
        let (scale, to) = match (scales.get(n), common) {
            // The product is formed in f32, in which 0.6 * 5 is 3.
            (Some(&scale), _) => (scale, f64::from(scale as f32 * from as f32)),
            (None, Some(scale)) => (scale, scale * from + 0.5),
            (None, None) => (sizes[n] / from, sizes[n]),
        };
        let to = if scale == 1.0 { from } else { to };
        ensure!(scale > 0.0 && scale.is_finite() && from > 0.0, "axis {axis} of extent {from} cannot become {to}");
        let region = if region.is_empty() { [0.0, 1.0] } else { [region[n], region[axes.len() + n]] };
        Ok(Stretch { axis, from: shape[axis], to: to as u64, scale, region })
    };
    axes.iter().enumerate().map(stretch).collect()
}

fn resize(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, method) = (site.input(0)?, Method::read(site)?);
    let (dtype, is_cropped) = (b.dtype(x), method.coordinates == "tf_crop_and_resize");
    let working = if dtype.is_float() { dtype.accumulator() } else { DType::F64 };
    let mut y = if method.mode == "nearest" { x } else { b.convert(x, working)? };
    let (beyond, mut outside) = (scalar(b, b.dtype(y), site.float("extrapolation_value", 0.0))?, Vec::new());
    for stretch in stretches(b, site, &b.shape(x), is_cropped)? {
        if stretch.scale == 1.0 && stretch.region == [0.0, 1.0] {
            continue;
        }
        check_size(&[stretch.to])?;
        if (stretch.to as f64).max(256.0) * method.filter(&stretch).1 > MAX_ENTRIES {
            let Stretch { from, to, .. } = stretch;
            let message =
                format!("resizing {from} to {to} elements takes more weights than the limit of {MAX_ENTRIES}");
            return Err(Diagnostic::limit(message));
        }
        let sources: Vec<f64> = (0..stretch.to).map(|position| method.source(&stretch, position as f64)).collect();
        y = match method.mode {
            "nearest" => method.nearest(b, y, &stretch, &sources)?,
            _ => method.interpolate(b, y, &stretch, &sources)?,
        };
        if is_cropped {
            let flags = sources.iter().map(|&at| f64::from(at < 0.0 || at > stretch.from as f64 - 1.0));
            let flags = floats(b, DType::Bool, &flags.collect::<Vec<_>>())?;
            outside.push(along(b, flags, stretch.axis, b.ty(x).rank())?);
        }
    }
    let y = outside.into_iter().try_fold(y, |y, flags| apply(b, Select, &[flags, beyond, y]))?;
    map(b, [y], |[y]| (if y.dtype() == dtype || dtype.is_float() { y } else { y.round() }).convert(dtype))
}
