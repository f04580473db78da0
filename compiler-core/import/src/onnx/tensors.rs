//! ONNX's element types, and its tensors as constants. Large ones stay where they are, as handles.

use davit_ir::DType::{self, *};
use davit_ir::tensor::check_size;
use davit_ir::text::list;
use davit_ir::{
    Constant, ConstantData, Diagnostic, Element, Encoding, Result, Size, SourceId, Sources, TensorType, ensure,
};

use super::syntax::{External, Tensor};
use crate::decompose::storage::bits;
use crate::{Request, data};

/// Tensors up to this size are read: shapes and axes must be, and zero points that are all zero then fold away.
const READ_BYTES: u64 = 4096;

/// The element type that ONNX gives this code.
pub fn element(code: i64) -> Result<Element> {
    const NARROW: [&str; 12] = [
        "f8E4M3FN",
        "f8E4M3FNUZ",
        "f8E5M2",
        "f8E5M2FNUZ",
        "ui4",
        "i4",
        "f4E2M1FN",
        "f8E8M0FNU",
        "ui2",
        "i2",
        "f6E2M3FN",
        "f6E3M2FN",
    ];
    let other = match code {
        1..=7 => return Ok(Element::Plain([F32, U8, I8, U16, I16, I32, I64][code as usize - 1])),
        9..=13 => return Ok(Element::Plain([Bool, F16, F64, U32, U64][code as usize - 9])),
        16 => return Ok(Element::Plain(BF16)),
        17..=28 => return NARROW[code as usize - 17].to_owned().try_into(),
        0 => "sequences, maps, optionals and untyped values",
        8 => "strings",
        14 | 15 => "complex numbers",
        _ => return Err(Diagnostic::unsupported(format!("the element type {code} is not known"))),
    };
    Err(Diagnostic::unsupported(format!("{other} are not supported")))
}

/// As [`element`], where the type must be plain.
pub fn dtype(code: i64) -> Result<DType> {
    match element(code)? {
        Element::Plain(dtype) => Ok(dtype),
        narrow => Err(Diagnostic::unsupported(format!("{narrow} is not supported here"))),
    }
}

/// The [`element`], if it is a minifloat or a short integer.
pub fn narrow(code: i64) -> Option<Element> {
    element(code).ok().filter(|element| !element.is_plain())
}

/// The width of the codes, if the tensor's bytes are a stream of codes narrower than they are.
pub fn packed_bits(tensor: &Tensor) -> Option<u64> {
    // A list of numbers has one code of 6 bits in each.
    narrow(tensor.element)
        .map(|element| bits(element).into())
        .filter(|&bits| bits < 6 || bits == 6 && tensor.numbers.is_empty())
}

/// A tensor that has [`packed_bits`] is a vector of its bytes.
pub fn constant(sources: &dyn Sources, request: &Request, tensor: &Tensor) -> Result<Constant> {
    ensure!(tensor.dims.iter().all(|&extent| extent >= 0), "[{}] is not a shape", list(&tensor.dims));
    let shape: Vec<u64> = tensor.dims.iter().map(|&extent| extent as u64).collect();
    check_size(&Size::all(&shape))?;
    let mut ty = TensorType { dtype: element(tensor.element)?.storage(), shape };
    if let Some(bits) = packed_bits(tensor) {
        ty = TensorType { dtype: U8, shape: vec![(ty.elements() * bits).div_ceil(8)] };
    }
    let (source, offset, length) = match (&tensor.external, &tensor.raw[..]) {
        (Some(external), _) => locate(request, external, ty.bytes())?,
        (None, [whole]) => (request.source, whole.start, whole.bytes()),
        (None, pieces) => {
            let size = ty.dtype.bytes() as usize;
            let mut bytes: Vec<u8> =
                tensor.numbers.iter().flat_map(|n| n.to_le_bytes().into_iter().take(size)).collect();
            for piece in pieces {
                bytes.extend(data::read(sources, request.source, piece.start, piece.bytes())?);
            }
            return Ok(Constant { ty, data: ConstantData::Bytes(bytes) });
        }
    };
    ensure!(length == ty.bytes(), "{ty} takes {} bytes, not {length}", ty.bytes());
    let data = if length <= READ_BYTES {
        ConstantData::Bytes(data::read(sources, source, offset, length)?)
    } else {
        ConstantData::External { source, offset, encoding: Encoding::Raw }
    };
    Ok(Constant { ty, data })
}

/// The source, offset and length of data in another file.
fn locate(request: &Request, external: &External, bytes: u64) -> Result<(SourceId, u64, u64)> {
    let External { location, offset, length } = external;
    let Some(file) = request.external.iter().find(|file| file.name == *location) else {
        return Err(Diagnostic::invalid(format!("its data is in the file `{location}`, which was not given")));
    };
    let length = length.unwrap_or(bytes);
    let missing = offset.saturating_add(length).saturating_sub(file.bytes);
    ensure!(missing == 0, "the file `{location}` is truncated: it ends {missing} bytes too soon");
    Ok((file.id, *offset, length))
}
