//! Parses attributes and locations. Those of other dialects are skipped by matching brackets.

use davit_ir::scalar::Scalar;
use davit_ir::text::{Cursor, Parser};
use davit_ir::{DType, Element, ModelType, Result};

use super::ModuleParser;
use crate::stablehlo::source::Blob;
use crate::stablehlo::syntax::{Attribute, Attributes, Elements, Place};

/// Whether the entries of a dictionary under this key count as the op's own attributes.
fn is_transparent(key: &str) -> bool {
    key.ends_with("dimension_numbers")
        || key.ends_with("backend_config")
        || key == "window"
        || key == "mhlo.attributes"
        || key == "composite_attributes"
}

impl<'a> ModuleParser<'a> {
    /// A bare or quoted name.
    pub fn symbol(&mut self) -> Result<&'a str> {
        if self.text.sees("\"") { self.text.string() } else { self.text.word("a name") }
    }

    /// Reads a `loc(...)`, if one is next.
    pub fn place(&mut self) -> Result<Place<'a>> {
        if !self.text.eat_word("loc") {
            return Ok(Place::Other);
        }
        let mut inside = self.text;
        inside.expect("(")?;
        self.text.skip_brackets()?;
        Ok(match inside.peek() {
            Some(b'#') if inside.eat("#") => Place::Alias(inside.word("an alias")?),
            // A string before a colon is a file.
            Some(b'"') => {
                inside.string().map(|name| if inside.sees(":") { Place::Other } else { Place::Name(name) })?
            }
            _ => Place::Other,
        })
    }

    pub fn optional_dictionary(&mut self) -> Result<Attributes<'a>> {
        if self.text.sees("{") { self.dictionary("{", "}") } else { Ok(Attributes::default()) }
    }

    /// Reads `attributes {...}`, if it is next.
    pub fn keyword_attributes(&mut self) -> Result<Attributes<'a>> {
        if self.text.eat_word("attributes") { self.dictionary("{", "}") } else { Ok(Attributes::default()) }
    }

    /// Reads `<{...}>`, if it is next.
    pub fn properties(&mut self) -> Result<Attributes<'a>> {
        if !self.text.eat("<") {
            return Ok(Attributes::default());
        }
        let attributes = self.dictionary("{", "}")?;
        self.text.expect(">").map(|()| attributes)
    }

    fn dictionary(&mut self, open: &str, close: &str) -> Result<Attributes<'a>> {
        let mut attributes = Attributes::default();
        self.list(open, close, |parser| {
            let key = parser.symbol()?;
            let value = if parser.text.eat("=") { parser.attribute(true)? } else { Attribute::Word("true") };
            insert(&mut attributes, key, value);
            Ok(())
        })?;
        Ok(attributes)
    }

    /// Within brackets a value is `enclosed`, and a colon after it is its own, as in `1 : i64` or `0:8`.
    pub fn attribute(&mut self, enclosed: bool) -> Result<Attribute<'a>> {
        let mut parts = vec![self.nested(Self::single_attribute)?];
        loop {
            let joins_lists =
                matches!(parts[0], Attribute::List(_)) && (self.text.eat_word("x") || self.text.eat("->"));
            if !(joins_lists || enclosed && self.text.eat(":")) {
                return Ok(if parts.len() == 1 { parts.remove(0) } else { Attribute::List(parts) });
            }
            let is_type = self.text.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'!');
            let part = self.nested(Self::single_attribute)?;
            parts.extend((!is_type).then_some(part));
        }
    }

    fn single_attribute(&mut self) -> Result<Attribute<'a>> {
        Ok(match self.text.peek() {
            Some(b'[') => Attribute::List(self.list("[", "]", |parser| parser.attribute(true))?),
            Some(b'{') => Attribute::Dictionary(self.dictionary("{", "}")?),
            Some(b'"') => Attribute::Word(self.text.string()?),
            Some(b'-' | b'0'..=b'9') => Attribute::Word(self.text.number()),
            Some(b'@') if self.text.eat("@") => Attribute::Word(self.symbol()?),
            Some(b'#' | b'!') if self.text.eat("#") || self.text.eat("!") => self.dialect_attribute()?,
            Some(b'<') => self.text.skip_brackets().map(|()| Attribute::Other)?,
            Some(b'(') => self.function_type().map(|()| Attribute::Other)?,
            _ if self.text.sees_word("loc") => self.place().map(|_| Attribute::Other)?,
            _ => match self.text.word("an attribute")? {
                "dense" | "dense_resource" if !self.text.sees("<") => return Err(self.text.expected("`<`")),
                kind @ ("dense" | "dense_resource") => self.elements(kind == "dense")?,
                "array" => self.array()?,
                _ if self.text.sees("<") => self.text.skip_brackets().map(|()| Attribute::Other)?,
                word => Attribute::Word(word),
            },
        })
    }

    fn function_type(&mut self) -> Result<()> {
        self.text.skip_brackets()?;
        self.text.expect("->")?;
        if self.text.sees("(") { self.text.skip_brackets() } else { self.ty().map(drop) }
    }

    /// What follows `array` in `array<i64: 1, 2>`.
    fn array(&mut self) -> Result<Attribute<'a>> {
        self.text.expect("<")?;
        self.text.word("a type")?;
        let items = if self.text.eat(":") { self.items(|parser| parser.attribute(false))? } else { Vec::new() };
        self.text.expect(">").map(|()| Attribute::List(items))
    }

    /// What follows the `#` of `#stablehlo.gather<...>`, `#stablehlo<precision HIGH>` or an alias.
    fn dialect_attribute(&mut self) -> Result<Attribute<'a>> {
        let name = self.text.word("an attribute")?;
        match name {
            _ if !self.text.sees("<") => Ok(Attribute::Other),
            "stablehlo.dot" | "stablehlo.gather" | "stablehlo.scatter" | "chlo.ragged_dot" => {
                self.dictionary("<", ">").map(Attribute::Dictionary)
            }
            "stablehlo.conv" => {
                let layouts = self.text.expect("<").and_then(|()| self.attribute(false))?;
                self.text.expect(">").map(|()| layouts)
            }
            "stablehlo" | "chlo" => {
                let mut inside = self.text;
                self.text.skip_brackets()?;
                inside.expect("<")?;
                inside.word("a kind of attribute")?;
                Ok(inside.word("a value").map_or(Attribute::Other, Attribute::Word))
            }
            _ => self.text.skip_brackets().map(|()| Attribute::Other),
        }
    }

    /// What follows `dense` or `dense_resource`, its type included.
    fn elements(&mut self, inline: bool) -> Result<Attribute<'a>> {
        let start = self.text;
        self.text.skip_brackets()?;
        self.text.expect(":")?;
        let declared = self.tensor_type()?;
        let shape =
            declared.shape().ok_or_else(|| start.error(format!("a constant cannot have the type {declared}")))?;
        let ty = ModelType { element: declared.element, shape };

        let end = std::mem::replace(&mut self.text, start);
        self.text.expect("<")?;
        let elements = match self.text.peek() {
            _ if !inline => Elements::Resource(self.symbol()?),
            Some(b'"') => Elements::Hex(self.blob(0)?),
            Some(b'>') if ty.shape.contains(&0) => {
                Elements::Splat(vec![Scalar::zero(declared.dtype()); ty.element.parts()])
            }
            Some(b'[') => {
                let mut bytes = Vec::new();
                listed(&mut self.text, ty.element, &ty.shape, &mut bytes)?;
                Elements::Listed(bytes)
            }
            _ => {
                let mut parts = Vec::new();
                one(&mut self.text, ty.element, &mut |part| parts.push(part))?;
                Elements::Splat(parts)
            }
        };
        self.text.expect(">")?;
        self.text = end;
        Ok(Attribute::Elements(ty, elements))
    }

    /// A hexadecimal string, less its first `skip` bytes.
    pub fn blob(&mut self, skip: u64) -> Result<Blob> {
        let (start, string) = (self.text, self.text.string()?);
        let blob = self.source.blob(start.offset(), string, skip);
        blob.ok_or_else(|| start.error("expected `0x` and pairs of hexadecimal digits in this string"))
    }
}

pub fn insert<'a>(attributes: &mut Attributes<'a>, key: &'a str, value: Attribute<'a>) {
    match value {
        Attribute::Dictionary(entries) if is_transparent(key) => attributes.0.extend(entries.0),
        value => attributes.0.push((key, value)),
    }
}

/// Reads one element, and hands `put` each part as it is stored.
fn one(text: &mut Cursor, element: Element, put: &mut impl FnMut(Scalar)) -> Result<()> {
    let start = *text;
    match element {
        Element::Complex(dtype) => {
            for before in ["(", ","] {
                put(text.expect(before).and_then(|()| text.scalar(dtype))?);
            }
            return text.expect(")");
        }
        Element::Minifloat(format) if !text.sees("0x") => {
            put(Scalar::from_bits(DType::U8, format.encode(text.scalar(DType::F64)?.to_f64()).into()));
        }
        Element::Short { bits, signed } => {
            let (value, least) = (text.scalar(DType::I64)?.to_int(), if signed { -1 << (bits - 1) } else { 0 });
            if !(least..1 << bits).contains(&value) {
                return Err(start.expected(&format!("a value of type {element}")));
            }
            put(Scalar::int(element.storage(), value));
        }
        _ => put(text.scalar(element.storage())?),
    }
    Ok(())
}

/// Appends the elements in nested brackets. It recurses no deeper than the rank.
fn listed(text: &mut Cursor, element: Element, shape: &[u64], bytes: &mut Vec<u8>) -> Result<()> {
    let Some((&extent, inner)) = shape.split_first() else {
        let size = element.storage().bytes() as usize;
        return one(text, element, &mut |part| bytes.extend_from_slice(&part.bits().to_le_bytes()[..size]));
    };
    let start = *text;
    let count = text.list("[", "]", |text| listed(text, element, inner, bytes))?.len() as u64;
    if count == extent {
        Ok(())
    } else {
        Err(start.error(format!("this list has {count} items, and its type says {extent}")))
    }
}
