//! NumPy's `.npy` format: versions 1 to 3, either byte order, and either axis order.

use std::io::{self, Write};

use davit_ir::{DType, Diagnostic, Element, ModelType, Result, ensure};
use davit_runtime::{Buffer, Bytes};

use super::Array;

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's code for a type, after the byte order. `ml_dtypes` saves those that NumPy lacks as opaque bytes.
fn code(element: Element) -> String {
    let dtype = element.storage();
    let kind = match element {
        Element::Plain(DType::Bool) => 'b',
        Element::Complex(_) => 'c',
        Element::Plain(DType::BF16) | Element::Minifloat(_) | Element::Short { .. } => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", element_bytes(element))
}

fn element_bytes(element: Element) -> usize {
    element.storage().bytes() as usize * element.parts()
}

pub fn write(mut out: impl Write, ty: &ModelType, data: &[u8]) -> io::Result<()> {
    out.write_all(&header(ty))?;
    match ty.element {
        // `ml_dtypes` does not extend the sign.
        Element::Short { bits, .. } => out.write_all(&data.iter().map(|byte| byte % (1 << bits)).collect::<Vec<_>>()),
        _ => out.write_all(data),
    }
}

/// What precedes the elements of a tensor of this type.
fn header(ty: &ModelType) -> Vec<u8> {
    let shape: String = ty.shape.iter().map(|extent| format!("{extent}, ")).collect();
    let mut text = format!("{{'descr': '<{}', 'fortran_order': False, 'shape': ({shape}), }}", code(ty.element));
    let before = MAGIC.len() + 4;
    text += &" ".repeat((before + text.len() + 1).next_multiple_of(64) - before - text.len() - 1);
    text.push('\n');
    [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// Reads a file. Elements that are already in Davit's order are not copied.
pub fn parse(file: &Bytes) -> Result<Array> {
    ensure!(file.starts_with(MAGIC), "this is not a .npy file");
    let mut start = [0; 12];
    file.read(0, &mut start)?;
    let (text_offset, text_bytes) = match start {
        [.., 1, _, a, b, _, _] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [.., 2 | 3, _, a, b, c, d] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err(Diagnostic::unsupported(format!("version {} of the .npy format is unknown", start[6]))),
    };
    let text = file.slice(text_offset, text_bytes.into());
    let text = text.ok_or_else(|| Diagnostic::invalid("the file is truncated within its header"))?;
    let Header { ty, is_opaque, big_endian, fortran_order } = Header::parse(&String::from_utf8_lossy(&text))?;

    let offset = text_offset + u64::from(text_bytes);
    let (wanted, found) = (ty.storage().bytes(), file.len() as u64 - offset);
    let Some(data) = file.slice(offset, wanted) else {
        return Err(Diagnostic::invalid(format!("the file is truncated: a {ty} needs {wanted} bytes, not {found}")));
    };
    let odd_truth = ty.element == Element::Plain(DType::Bool) && data.iter().any(|&byte| byte > 1);
    if !(big_endian || fortran_order || odd_truth) {
        return Ok(Array { ty, is_opaque, data });
    }
    let mut plain = if fortran_order { to_row_major(&ty, &data)? } else { Buffer::copy_of(&data)? };
    if big_endian {
        plain.chunks_exact_mut(ty.element.storage().bytes() as usize).for_each(<[u8]>::reverse);
    }
    if odd_truth {
        plain.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(Array { ty, is_opaque, data: plain.into() })
}

fn to_row_major(ty: &ModelType, column_major: &[u8]) -> Result<Buffer> {
    let size = element_bytes(ty.element);
    let mut result = Buffer::zeroed(column_major.len() as u64)?;
    for (index, element) in result.chunks_exact_mut(size).enumerate() {
        let (mut rest, mut source) = (index, 0);
        for extent in ty.shape.iter().rev().map(|&extent| extent as usize) {
            source = source * extent + rest % extent;
            rest /= extent;
        }
        element.copy_from_slice(&column_major[source * size..][..size]);
    }
    Ok(result)
}

struct Header {
    ty: ModelType,
    is_opaque: bool,
    big_endian: bool,
    fortran_order: bool,
}

impl Header {
    /// `text` is a Python dictionary: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
    fn parse(text: &str) -> Result<Header> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        ensure!(!text.contains("'descr':["), "the array has a structured type, and a tensor needs a plain one");
        let field = |start: &str, end: &[char]| {
            let value = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
            value.map(|(value, _)| value).ok_or_else(|| Diagnostic::invalid("the file's header is malformed"))
        };

        let descr = field("'descr':'", &['\''])?;
        let kind = descr.trim_start_matches(['<', '>', '|', '=']);
        if kind.starts_with('O') {
            return Err(Diagnostic::invalid("the array holds pickled Python objects, not numbers")
                .help("convert it before saving, as with `array.astype(numpy.float32)`"));
        }
        // `ml_dtypes` calls f8E5M2 a float.
        let is_opaque = kind == "V1" || kind == "f1";
        let element = Element::all().find(|&element| code(element) == if is_opaque { "u1" } else { kind });
        let element =
            element.ok_or_else(|| Diagnostic::unsupported(format!("NumPy's type `{descr}` is not supported")))?;

        let extents = field("'shape':(", &[')'])?;
        let shape = extents.split_terminator(',').map(|extent| extent.trim_end_matches('L').parse());
        let shape = shape.collect::<std::result::Result<Vec<u64>, _>>();
        let shape = shape.map_err(|_| Diagnostic::invalid(format!("the file's shape ({extents}) is malformed")))?;
        let fortran_order = field("'fortran_order':", &[',', '}'])? == "True";
        Ok(Header { ty: ModelType { element, shape }, is_opaque, big_endian: descr.starts_with('>'), fortran_order })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_parts(dictionary: &str, data: &[u8]) -> Result<Array> {
        let length = (dictionary.len() as u32).to_le_bytes();
        parse(&Buffer::copy_of(&[MAGIC, &[2, 0], &length, dictionary.as_bytes(), data].concat())?.into())
    }

    #[test]
    fn every_type_comes_back_as_written() {
        for element in Element::all().filter(|&element| code(element) != "V1") {
            for shape in [&[][..], &[3], &[2, 0, 5]] {
                let ty = ModelType { element, shape: shape.to_vec() };
                let (header, data) = (header(&ty), vec![1; ty.storage().bytes() as usize]);
                assert_eq!(header.len() % 64, 0);
                let array = parse(&Buffer::copy_of(&[header, data.clone()].concat()).unwrap().into()).unwrap();
                assert_eq!((array.ty, &*array.data), (ty, &data[..]));
            }
        }
    }

    #[test]
    fn big_endian_column_major_elements_are_put_in_order() {
        let dictionary = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let array = parse_parts(dictionary, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]).unwrap();
        assert_eq!(*array.data, [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]);
    }

    #[test]
    fn bad_headers_are_explained() {
        for (dictionary, reason) in [
            ("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "pickled"),
            ("{'descr': '<U3', 'fortran_order': False, 'shape': (1,)}", "`<U3`"),
            ("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "malformed"),
            ("{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", "truncated"),
        ] {
            let message = parse_parts(dictionary, &[0; 16]).err().unwrap().message;
            assert!(message.contains(reason), "{message}");
        }
    }
}
