//! ONNX's element types, and its tensors as constants. Large ones stay where they are, as handles.

use davit_ir::DType::{self, *};
use davit_ir::tensor::check_size;
use davit_ir::text::list;
use davit_ir::{Constant, ConstantData, Diagnostic, Encoding, Result, Size, SourceId, Sources, TensorType, ensure};

use super::syntax::{External, Tensor};
use crate::{Request, data};

/// Tensors up to this size are read: shapes and axes must be, and zero points that are all zero then fold away.
const READ_BYTES: u64 = 4096;

/// The element type that ONNX gives this code.
pub fn dtype(code: i64) -> Result<DType> {
    let other = match code {
        1..=7 => return Ok([F32, U8, I8, U16, I16, I32, I64][code as usize - 1]),
        9..=13 => return Ok([Bool, F16, F64, U32, U64][code as usize - 9]),
        16 => return Ok(BF16),
        0 => "sequences, maps, optionals and untyped values",
        8 => "strings",
        14 | 15 => "complex numbers",
        17..=20 | 24 => "8-bit floats",
        21..=23 | 25..=28 => "types of fewer than 8 bits",
        _ => return Err(Diagnostic::unsupported(format!("the element type {code} is not known"))),
    };
    Err(Diagnostic::unsupported(format!("{other} are not supported")))
}

pub fn constant(sources: &dyn Sources, request: &Request, tensor: &Tensor) -> Result<Constant> {
    ensure!(tensor.dims.iter().all(|&extent| extent >= 0), "[{}] is not a shape", list(&tensor.dims));
    let shape: Vec<u64> = tensor.dims.iter().map(|&extent| extent as u64).collect();
    check_size(&Size::all(&shape))?;
    let ty = TensorType { dtype: dtype(tensor.element)?, shape };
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
