//! Decodes the types of the builtin dialect and of VHLO, which are printed alike.

use davit_ir::Result;

use crate::container::Item;
use crate::cursor::{Cursor, damaged, entry, too_new};
use crate::text::Text;

/// VHLO's types that have no parts, by their codes. A `_` has parts.
const VHLO: &str = "i1 _ bf16 f16 f32 f64 f8E4M3FN f8E5M2 _ index i4 i8 i16 i32 i64 ui4 ui8 ui16 ui32 ui64 _ _ \
    !stablehlo.token _ !quant.uniform _ !shape.witness f8E4M3FNUZ f8E5M2FNUZ f8E4M3B11FNUZ !quant.uniform i2 ui2 none \
    tf32 f8E4M3 f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU memref !stablehlo.future";
const BUILTIN: &str = "_ index _ bf16 f16 f32 f64 f80 f128 _ memref memref none _ _ _ memref memref _ vector vector \
    tf32 f8E5M2 f8E4M3 f8E4M3FN f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU";

/// The numbers are those of other types.
pub enum Type {
    Named(String),
    Complex(u64),
    /// A negative extent is open.
    Tensor(Option<Vec<i64>>, u64),
    Tuple(Vec<u64>),
    Function(Vec<u64>, Vec<u64>),
}

impl Type {
    fn decode(Item { dialect, is_encoded, mut data }: Item) -> Result<Type> {
        if !is_encoded {
            return Ok(Type::Named(String::from_utf8_lossy(data.rest).trim_end_matches('\0').into()));
        }
        let code = data.number()?;
        Ok(match (dialect, code) {
            ("builtin", 0) => {
                let kind = data.number()?;
                Type::Named(format!("{}{}", entry(&["i", "si", "ui"], kind & 3)?, kind >> 2))
            }
            ("builtin", 9) | ("vhlo", 1) => Type::Complex(data.number()?),
            ("builtin", 2) | ("vhlo", 8) => Type::Function(data.list(Cursor::number)?, data.list(Cursor::number)?),
            ("builtin", 15) | ("vhlo", 23) => Type::Tuple(data.list(Cursor::number)?),
            ("builtin", 18) | ("vhlo", 25) => Type::Tensor(None, data.number()?),
            ("builtin", 13 | 14) | ("vhlo", 20 | 21) => {
                if matches!(code, 14 | 21) {
                    let _bounds = data.number()?;
                }
                Type::Tensor(Some(data.list(Cursor::signed)?), data.number()?)
            }
            ("builtin" | "vhlo", _) => {
                let mut names = if dialect == "vhlo" { VHLO } else { BUILTIN }.split(' ');
                let name = usize::try_from(code).ok().and_then(|code| names.nth(code));
                Type::Named(name.ok_or_else(|| too_new(&format!("type {code} of `{dialect}`")))?.into())
            }
            ("stablehlo", 0) => Type::Named("!stablehlo.token".into()),
            _ => Type::Named(format!("!{dialect}.type")),
        })
    }
}

impl Text<'_> {
    pub fn decode_type(&self, number: u64) -> Result<Type> {
        Type::decode(entry(&self.file.types, number)?)
    }

    /// The name of a type of numbers, and its width in bits.
    pub fn number_type(&self, number: u64) -> Result<(String, u32)> {
        let Type::Named(name) = self.decode_type(number)? else { return Err(damaged("a number has another type")) };
        let digits = name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        let bits = digits.map_or(Some(64), |digits| digits.parse().ok()).filter(|bits| (1..=64).contains(bits));
        bits.ok_or_else(|| too_new(&format!("a number of the type `{name}`"))).map(|bits| (name, bits))
    }

    pub fn types(&mut self, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
        self.list(["(", ")"], numbers, Text::ty)
    }

    pub fn ty(&mut self, number: u64) -> Result<()> {
        self.nested(|text| match text.decode_type(number)? {
            Type::Named(name) => text.put(name),
            Type::Complex(part) => text.list(["complex<", ">"], [part], Text::ty),
            Type::Tuple(parts) => text.list(["tuple<", ">"], parts, Text::ty),
            Type::Function(inputs, outputs) => {
                text.types(inputs).and_then(|()| text.put(" -> ")).and_then(|()| text.types(outputs))
            }
            Type::Tensor(shape, element) => {
                text.put(if shape.is_some() { "tensor<" } else { "tensor<*x" })?;
                for extent in shape.into_iter().flatten() {
                    if extent < 0 { text.put("?x") } else { text.put(format_args!("{extent}x")) }?;
                }
                text.ty(element).and_then(|()| text.put('>'))
            }
        })
    }
}
