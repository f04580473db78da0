//! Products and convolutions. Precision settings allow less accuracy than Davit gives, and are ignored.

use davit_ir::tensor::{Builder, MAX_RANK, Value};
use davit_ir::{Diagnostic, Result};

use super::Site;
use super::reduction::slides;
use crate::decompose::contraction::{Convolution, DotAxes, Layout, convolution, dot, ragged_dot};
use crate::stablehlo::syntax::{Attribute, Attributes, malformed, narrow};

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Value>> {
    let result = match name {
        "dot" => {
            let operands: [Value; 2] = site.exactly()?;
            let contracted = [vec![b.ty(operands[0]).rank().saturating_sub(1)], vec![0]];
            dot(b, operands, &DotAxes { contracted, ..DotAxes::default() }, site.result_dtype()?)
        }
        "dot_general" => dot(b, site.exactly()?, &dot_axes(site.attributes)?, site.result_dtype()?),
        "ragged_dot" => {
            let (axes, ragged) = (dot_axes(site.attributes)?, site.attributes.integer("lhs_ragged_dimensions")?);
            if axes.batch[0].contains(&ragged) || axes.contracted[0].contains(&ragged) {
                return Err(Diagnostic::unsupported("a ragged batch or contracted axis is not supported"));
            }
            let group = site.attributes.integer("rhs_group_dimensions")?;
            ragged_dot(b, site.exactly()?, axes, [ragged, group], site.result_dtype()?)
        }
        "convolution" | "dynamic_conv" => {
            let conv = convolution_of(b, site)?;
            convolution(b, *site.leading()?.0, &conv, site.result_dtype()?)
        }
        _ => return Ok(None),
    };
    result.map(Some)
}

fn dot_axes(attributes: &Attributes) -> Result<DotAxes> {
    let pair = |pretty: &str, generic: [&str; 2]| match attributes.get(pretty).map(Attribute::as_list) {
        Some([left, right]) => {
            let side = |list: &Attribute| narrow(&list.integers().ok_or_else(|| malformed(pretty))?, pretty);
            Ok([side(left)?, side(right)?])
        }
        Some(_) => Err(malformed(pretty)),
        None => Ok([attributes.integers(generic[0])?, attributes.integers(generic[1])?]),
    };
    Ok(DotAxes {
        batch: pair("batching_dims", ["lhs_batching_dimensions", "rhs_batching_dimensions"])?,
        contracted: pair("contracting_dims", ["lhs_contracting_dimensions", "rhs_contracting_dimensions"])?,
    })
}

fn convolution_of(b: &Builder, site: &Site) -> Result<Convolution> {
    const KEY: &str = "dim_numbers|dimension_numbers";
    let attributes = site.attributes;
    let Some([input, kernel, output]) = attributes.get(KEY).map(Attribute::as_list) else { return Err(malformed(KEY)) };
    let layout = |axes, outer, feature| layout(axes, outer, feature).ok_or_else(|| malformed(KEY));
    let (input, kernel, output) = (layout(input, "b", "f")?, layout(kernel, "o", "i")?, layout(output, "b", "f")?);
    let lists = [
        attributes.integers("stride|window_strides")?,
        attributes.integers("lhs_dilate|lhs_dilation")?,
        attributes.integers("rhs_dilate|rhs_dilation")?,
    ];
    let mut window = slides(input.spatial.len(), &[], lists, site.list(b, 2, "pad|padding")?)?;
    for (slide, reversed) in window.iter_mut().zip(attributes.integers::<u8>("reverse|window_reversal")?) {
        slide.reversed = reversed != 0;
    }
    let feature_groups = attributes.integer_or("feature_group_count", 1)?;
    let batch_groups = attributes.integer_or("batch_group_count", 1)?;
    Ok(Convolution { input, kernel, output, window, feature_groups, batch_groups })
}

/// Reads a layout such as `[b, 0, 1, f]`.
fn layout(axes: &Attribute, outer: &str, feature: &str) -> Option<Layout> {
    let axes = Some(axes.as_list()).filter(|axes| axes.len() <= MAX_RANK)?;
    let find = |label: &str| axes.iter().position(|axis| axis.as_word() == Some(label));
    let spatial = (0..axes.len().checked_sub(2)?).map(|n| find(&n.to_string())).collect::<Option<_>>()?;
    Some(Layout { outer: find(outer)?, feature: find(feature)?, spatial })
}
