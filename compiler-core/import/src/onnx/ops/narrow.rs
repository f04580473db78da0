//! Minifloats and short integers. A value holds them as [`storage`](crate::decompose::storage) says, and its name in the
//! graph remembers which they are. Ops may only convert and move them.

use davit_ir::DType::{F32, I32, U8};
use davit_ir::minifloat::Minifloat;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Diagnostic, Element, Result};

use super::Site;
use crate::decompose::arrays::map;
use crate::decompose::formula::Expr;
use crate::decompose::storage::{narrow, widen};
use crate::onnx::tensors;

/// The ops whose results have the elements of their first input.
const MOVES: [&str; 15] = [
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Pad",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];

/// The narrow type of a node's results, if they have one. An op that cannot take its narrow inputs is refused.
pub fn of_results(op: &str, site: &Site) -> Result<Option<Element>> {
    let element = match op.trim_start_matches("com.microsoft.") {
        "Cast" => site.element("to")?,
        "CastLike" => site.narrow(1),
        "Constant" | "ConstantOfShape" => {
            site.tensor("value").map(|tensor| tensors::element(tensor.element)).transpose()?
        }
        "QuantizeLinear" if site.optional(2).is_none() => site.element("output_dtype")?,
        "QuantizeLinear" => site.narrow(2),
        "DequantizeLinear" | "Shape" | "Size" => None,
        "GatherBlockQuantized"
            if !site.narrows.iter().any(|element| matches!(element, Some(Element::Minifloat(_)))) =>
        {
            None
        }
        _ if MOVES.contains(&op) => site.narrow(0),
        _ => match site.narrows.iter().flatten().next() {
            Some(element) => return Err(Diagnostic::unsupported(format!("inputs of {element} are not supported"))),
            None => None,
        },
    };
    Ok(element.filter(|element| !element.is_plain()))
}

/// An input, with minifloats as f32.
pub fn decoded(b: &mut Builder, site: &Site, position: usize) -> Result<Value> {
    let x = site.input(position)?;
    site.narrow(position).map_or(Ok(x), |element| map(b, [x], |[x]| widen(x, element)))
}

/// Converts from a plain type. Minifloats saturate unless the node says otherwise. Where a short integer is too small,
/// an integer wraps, and a float gives 0 as it does in ONNX's reference.
pub fn encoded(b: &mut Builder, site: &Site, x: Value, to: Element) -> Result<Value> {
    let (saturates, rounding) = (site.int("saturate", 1) != 0, site.choice("round_mode", &["up", "down", "nearest"])?);
    match to {
        Element::Plain(dtype) => b.convert(x, dtype),
        Element::Minifloat(Minifloat { mantissa_bits: 0, .. }) => map(b, [x], |[x]| exponent(x, rounding, saturates)),
        Element::Minifloat(format) if saturates => {
            let greatest = format.decode(format.greatest());
            map(b, [x], |[x]| {
                let x = x.convert(x.by_precision(F32, x.dtype()));
                narrow(x.unless(x.gt(greatest), greatest).unless(x.lt(-greatest), -greatest), to)
            })
        }
        Element::Minifloat(_) => map(b, [x], |[x]| narrow(x, to)),
        _ => map(b, [x], |[x]| {
            let whole = x.convert(I32);
            let code = narrow(whole, to);
            if x.dtype().is_float() { code.unless(code.convert(I32).ne(whole), 0) } else { code }
        }),
    }
}

/// The code of a power of two near the magnitude of `x`. The least power is subnormal in f32.
fn exponent<'a>(x: Expr<'a>, rounding: &str, saturates: bool) -> Expr<'a> {
    const ONE: i128 = 1 << 23;
    let (carry, second) = match rounding {
        "up" => (ONE - 1, ONE / 2 + 1),
        "down" => (0, ONE),
        _ => (ONE / 2, ONE / 4 * 3),
    };
    let bits = x.convert(F32).bitcast(I32) & i128::from(i32::MAX);
    let code = ((bits + carry) >> 23).unless(bits.lt(ONE), bits.ge(second).convert(I32)).min(254);
    let is_lost = if saturates { bits.gt(255 * ONE) } else { bits.lt(ONE / 2) | bits.gt(254 * ONE) };
    code.unless(is_lost, 255).convert(U8)
}
