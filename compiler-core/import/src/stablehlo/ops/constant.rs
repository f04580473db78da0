//! Constants in all their spellings.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Constant, ConstantData, DType, Diagnostic, ModelType, Result, Size, ensure};

use super::Site;
use crate::data::load;
use crate::decompose::formula::formula;
use crate::decompose::storage::{unpack, wrap};
use crate::stablehlo::source::Blob;
use crate::stablehlo::syntax::{Attribute, Elements, malformed};

pub fn build(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let Some(Attribute::Elements(ty, elements)) = site.attributes.get("value") else { return Err(malformed("value")) };
    match elements {
        Elements::Splat(parts) => splat(b, ty, parts),
        Elements::Listed(bytes) => stored(b, ty, ConstantData::Bytes(bytes.clone())),
        Elements::Hex(blob) => from_blob(b, site, ty, blob),
        Elements::Resource("__elided__") => {
            Err(Diagnostic::invalid("its elements were elided when the model was printed")
                .help("print it without a limit on large elements, or pass the weights as arguments"))
        }
        Elements::Resource(name) => match site.context.module.resources.get(name) {
            Some(blob) => from_blob(b, site, ty, blob),
            None => Err(Diagnostic::invalid(format!("the file does not hold the resource `{name}`"))),
        },
    }
}

fn splat(b: &mut Builder, ty: &ModelType, parts: &[Scalar]) -> Result<Vec<Value>> {
    let splat = |&part| b.splat(part, &Size::all(&ty.shape)).and_then(|x| formula(b, [x], |[x]| wrap(x, ty.element)));
    parts.iter().map(splat).collect()
}

fn stored(b: &mut Builder, ty: &ModelType, data: ConstantData) -> Result<Vec<Value>> {
    b.constant(Constant { ty: ty.storage(), data }).and_then(|whole| unpack(b, whole, ty.element))
}

/// A blob holds every element, or one for a splat. MLIR may pack bools eight to a byte.
fn from_blob(b: &mut Builder, site: &Site, whole: &ModelType, Blob { data, length }: &Blob) -> Result<Vec<Value>> {
    let (ty, parts) = (whole.storage(), whole.element.parts());
    let bytes = || load(site.context.sources, data, *length);
    let data = match ty.dtype {
        DType::Bool if *length == ty.elements().div_ceil(8) => {
            let bits = bytes()?.into_iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
            ConstantData::Bytes(bits.take(ty.elements() as usize).collect())
        }
        _ if *length == ty.dtype.bytes() * parts as u64 => {
            let bytes = bytes()?;
            return splat(b, whole, &(0..parts).map(|part| Scalar::read(ty.dtype, &bytes, part)).collect::<Vec<_>>());
        }
        _ => {
            ensure!(*length == ty.bytes(), "{whole} takes {} bytes, not {length}", ty.bytes());
            data.clone()
        }
    };
    stored(b, whole, data)
}
