//! Decodes attributes and locations. VHLO's are printed as their twins in StableHLO are.

use davit_ir::Result;
use davit_ir::tensor::MAX_RANK;

use crate::container::Item;
use crate::cursor::{Cursor, damaged, entry};
use crate::text::Text;
use crate::types::Type;

/// The most integers in an attribute that gives an op's geometry.
const MAX_LISTED: usize = 2 * MAX_RANK;
/// The most steps from an op's location to a line of a file.
const LOCATION_STEPS: usize = 16;

/// The kind of an enumeration, and then its values.
fn enumeration(dialect: &str, code: u64) -> Option<&'static str> {
    Some(match (dialect, code) {
        ("vhlo", 3) | ("stablehlo", 2) | ("chlo", 0) => "comparison_direction EQ NE GE GT LE LT",
        ("vhlo", 4) | ("stablehlo", 3) | ("chlo", 1) => "comparison_type NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED",
        ("vhlo", 7) | ("stablehlo", 6) => "fft_type FFT IFFT RFFT IRFFT",
        ("vhlo", 12) | ("stablehlo", 9) => "rng_algorithm DEFAULT THREE_FRY PHILOX",
        ("vhlo", 16) | ("stablehlo", 12) => "transpose TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT",
        _ => return None,
    })
}

/// The kind of some dimension numbers, and then their lists.
fn dimension_numbers(dialect: &str, code: u64) -> Option<&'static str> {
    Some(match (dialect, code) {
        ("stablehlo", 5) => {
            "dot lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions rhs_contracting_dimensions"
        }
        ("stablehlo", 7) => {
            "gather offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map"
        }
        ("stablehlo", 11) => {
            "scatter update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims \
             scatter_dims_to_operand_dims"
        }
        ("chlo", 2) => {
            "ragged_dot lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions \
             rhs_contracting_dimensions lhs_ragged_dimensions rhs_group_dimensions"
        }
        _ => return None,
    })
}

/// The integers in little-endian bytes.
fn integers(bytes: &[u8], bits: u32) -> impl Iterator<Item = i64> {
    let value =
        |own: &[u8]| own.iter().rfold(-i64::from(own[own.len() - 1] >> 7), |high, &byte| high << 8 | i64::from(byte));
    bytes.chunks_exact(bits.div_ceil(8) as usize).map(value)
}

impl<'a> Text<'a> {
    /// An encoded attribute's dialect, its code, and the rest.
    fn open(&self, number: u64) -> Result<(&'a str, u64, Cursor<'a>)> {
        let Item { dialect, is_encoded, mut data } = entry(&self.file.attributes, number)?;
        Ok(if is_encoded { (dialect, data.number()?, data) } else { ("", 0, data) })
    }

    pub fn string(&self, number: u64) -> Result<&'a [u8]> {
        match self.open(number)? {
            ("builtin", 2 | 3, mut data) | ("vhlo", 14, mut data) => entry(&self.file.strings, data.number()?),
            _ => Err(damaged("a name is no string")),
        }
    }

    /// The keys of a dictionary, each with the number of its value.
    pub fn entries(&self, number: u64) -> Result<Vec<(&'a [u8], u64)>> {
        let (("builtin", 1, mut data) | ("vhlo", 6, mut data)) = self.open(number)? else {
            return Err(damaged("an op's attributes are no dictionary"));
        };
        data.list(|data| Ok((self.string(data.number()?)?, data.number()?)))
    }

    /// The elements of an integer or of a short tensor of VHLO.
    pub fn axes(&self, number: u64) -> Result<Vec<i64>> {
        match self.open(number)? {
            ("vhlo", 9, mut data) => data.number().and_then(|_| Ok(vec![data.signed()?])),
            ("vhlo", 15, mut data) => {
                data.number().and_then(|_| Ok(integers(data.blob()?.rest, 64).take(MAX_LISTED).collect()))
            }
            _ => Err(damaged("an axis is no integer")),
        }
    }

    pub fn pair(&mut self, (key, value): (&[u8], u64)) -> Result<()> {
        self.quoted(key).and_then(|()| self.put(" = ")).and_then(|()| self.attribute(value))
    }

    pub fn attribute(&mut self, number: u64) -> Result<()> {
        let item = entry(&self.file.attributes, number)?;
        if !item.is_encoded {
            return self.put(String::from_utf8_lossy(item.data.rest).trim_end_matches('\0'));
        }
        self.nested(|text| text.encoded(number))
    }

    fn encoded(&mut self, number: u64) -> Result<()> {
        let (dialect, code, mut data) = self.open(number)?;
        if let Some((kind, values)) = enumeration(dialect, code).and_then(|words| words.split_once(' ')) {
            return self.put(format_args!(
                "#stablehlo<{kind} {}>",
                entry(&Vec::from_iter(values.split(' ')), data.number()?)?
            ));
        }
        match (dialect, code) {
            ("builtin", 0) | ("vhlo", 1) => self.list(["[", "]"], data.list(Cursor::number)?, Text::attribute),
            ("builtin", 1) | ("vhlo", 6) => self.list(["{", "}"], self.entries(number)?, Text::pair),
            ("builtin", 2 | 3) | ("vhlo", 14) => self.quoted(self.string(number)?),
            ("builtin", 4) => self.put('@').and_then(|()| self.quoted(self.string(data.number()?)?)),
            ("builtin", 7) => self.put("true"),
            ("vhlo", 2) => self.put(data.number()? != 0),
            ("builtin", 8 | 9) | ("vhlo", 8 | 9) => {
                let (name, bits) = self.number_type(data.number()?)?;
                let value = if bits <= 8 { data.byte()?.into() } else { data.signed()? };
                let (top, spare) = (value << (64 - bits), 64 - bits);
                match name.as_bytes() {
                    b"i1" => self.put(value != 0),
                    [b'i' | b's', ..] => self.put(format_args!("{} : {name}", top >> spare)),
                    [b'u', ..] => self.put(format_args!("{} : {name}", top as u64 >> spare)),
                    _ => self.put(format_args!("0x{:X} : {name}", top as u64 >> spare)),
                }
            }
            ("builtin", 16) => {
                let (ty, mut resource) = (data.number()?, entry(&self.file.resources, data.number()?)?);
                if resource.rest.is_empty() {
                    return self.put("dense_resource<__elided__> : ").and_then(|()| self.ty(ty));
                }
                let (alignment, length) = (resource.number()?, resource.number()?);
                resource.align(alignment)?;
                self.elements(ty, resource.take(length)?.rest)
            }
            ("builtin", 17) => {
                let ((name, bits), _count) = (self.number_type(data.number()?)?, data.number()?);
                let bytes = data.blob()?.rest;
                self.put(format_args!("array<{name}{}", if bytes.is_empty() { "" } else { ": " }))?;
                self.list(["", ">"], integers(bytes, bits), Text::put)
            }
            ("builtin", 18) | ("vhlo", 15) => self.elements(data.number()?, data.blob()?.rest),
            ("stablehlo", 4) => {
                let mut layout = || Ok([vec![data.signed()?, data.signed()?], data.list(Cursor::signed)?].concat());
                self.layouts([layout()?, layout()?, layout()?])
            }
            _ if let Some((kind, keys)) = dimension_numbers(dialect, code).and_then(|words| words.split_once(' ')) => {
                self.put(format_args!("#{dialect}.{kind}"))?;
                self.list(["<", ""], keys.split(' '), |text, key| {
                    text.put(format_args!("{key} = {:?}", data.list(Cursor::signed)?))
                })?;
                if !kind.ends_with("dot") {
                    self.put(format_args!(", index_vector_dim = {}", data.signed()?))?;
                }
                self.put('>')
            }
            // Precisions, layouts, shardings and the like change no result.
            _ => self.put("#unread"),
        }
    }

    /// A tensor whose bytes hold each element, or one for all. Bools may be packed.
    fn elements(&mut self, ty: u64, bytes: &[u8]) -> Result<()> {
        let Type::Tensor(Some(shape), element) = self.decode_type(ty)? else {
            return Err(damaged("a constant has no shape"));
        };
        let count = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.try_into().ok()?));
        let name = if let Type::Named(name) = self.decode_type(element)? { name } else { String::new() };
        self.put("dense<")?;
        // The importer wants each element of an op's geometry.
        match (count.filter(|&count| count <= MAX_LISTED), &name[..]) {
            (Some(0), _) => {}
            (Some(count), "i1") if bytes.len() == count.div_ceil(8) => {
                self.hexadecimal(&Vec::from_iter((0..count).map(|at| bytes[at / 8] >> (at % 8) & 1)))?;
            }
            (Some(count), "i64" | "index") if bytes.len() == 8 => self.hexadecimal(&bytes.repeat(count))?,
            _ => self.hexadecimal(bytes)?,
        }
        self.put("> : ").and_then(|()| self.ty(ty))
    }

    /// A convolution's dimension numbers. For its input, kernel and output, each list has the two axes that have a
    /// letter, and then the spatial ones.
    pub fn layouts(&mut self, axes: [Vec<i64>; 3]) -> Result<()> {
        let forms = [("#stablehlo.conv<[", ["b", "f"]), ("x[", ["i", "o"]), ("->[", ["b", "f"])];
        for (axes, (open, letters)) in axes.into_iter().zip(forms) {
            self.list([open, "]"], 0..axes.len().min(MAX_LISTED) as i64, |text, axis| {
                match axes.iter().position(|&own| own == axis) {
                    Some(role @ 0..2) => text.put(letters[role]),
                    Some(role) => text.put(role - 2),
                    None => Err(damaged("a convolution leaves out an axis")),
                }
            })?;
        }
        self.put('>')
    }

    /// The name of an argument, if its location gives one.
    pub fn argument_name(&mut self, location: u64) -> Result<()> {
        let ("builtin", 14, mut data) = self.open(location)? else { return Ok(()) };
        self.list([" loc(", ")"], [self.string(data.number()?)?], Text::quoted)
    }

    /// The innermost line of a file that a location leads to, if any.
    pub fn origin(&mut self, mut location: u64) -> Result<()> {
        for _ in 0..LOCATION_STEPS {
            let ("builtin", code, mut data) = self.open(location)? else { break };
            location = match code {
                // A call, a fusion and a name.
                10 => data.number()?,
                12 | 13 if data.number()? > 0 => data.number()?,
                14 => data.number().and_then(|_| data.number())?,
                // A place, and a range.
                11 | 22 => {
                    let file = self.string(data.number()?)?;
                    if code == 22 && data.number()? == 0 {
                        break;
                    }
                    self.put(" loc(").and_then(|()| self.quoted(file))?;
                    return self.put(format_args!(":{}:0)", data.number()?));
                }
                _ => break,
            };
        }
        Ok(())
    }
}
