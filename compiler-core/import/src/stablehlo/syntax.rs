//! A module as it is written. The pretty and generic forms of an op give the same tree, up to attributes' names.

use std::collections::BTreeMap;
use std::ops::Range;

use davit_ir::scalar::Scalar;
use davit_ir::tensor::MAX_RANK;
use davit_ir::text::Cursor;
use davit_ir::{ConstantData, DType, Diagnostic, Location, ModelType, Result, ensure};

use super::source::Blob;
use crate::declared::Declared;

#[derive(Default)]
pub struct Module<'a> {
    pub functions: BTreeMap<&'a str, Function<'a>>,
    pub resources: BTreeMap<&'a str, Blob>,
    /// What each `#alias = loc(...)` stands for.
    pub places: BTreeMap<&'a str, Place<'a>>,
}

/// What matters of a `loc(...)`: whether it names something.
#[derive(Clone, Copy, Default)]
pub enum Place<'a> {
    Name(&'a str),
    Alias(&'a str),
    #[default]
    Other,
}

/// A tensor of a function, by number. A tuple has a slot for each tensor in it, and a complex tensor one for each part.
pub type Slot = usize;

pub struct Function<'a> {
    pub public: bool,
    pub location: Location,
    /// One for each of the body's parameters.
    pub inputs: Vec<Port<'a>>,
    pub outputs: Vec<Port<'a>>,
    pub body: Region<'a>,
    /// The type of each slot.
    pub types: Vec<Declared>,
}

pub struct Port<'a> {
    pub ty: Declared,
    pub attributes: Attributes<'a>,
    pub place: Place<'a>,
    pub location: Location,
}

#[derive(Default)]
pub struct Region<'a> {
    pub params: Vec<Slot>,
    pub ops: Vec<Operation<'a>>,
    pub results: Vec<Slot>,
    /// Of the op that gives the results.
    pub end: Location,
}

#[derive(Default)]
pub struct Operation<'a> {
    pub name: &'a str,
    pub operands: Vec<Slot>,
    pub results: Range<Slot>,
    pub attributes: Attributes<'a>,
    pub regions: Vec<Region<'a>>,
    pub location: Location,
}

impl<'a> Operation<'a> {
    /// The function that the op calls, if any.
    pub fn callee(&self) -> Option<&'a str> {
        let key = match self.name {
            "call" | "func.call" => "callee",
            "stablehlo.composite" => "decomposition",
            "stablehlo.custom_call" => "called_computations",
            _ => return None,
        };
        match self.attributes.get(key)? {
            Attribute::List(names) => names.first()?.as_word(),
            name => name.as_word(),
        }
    }
}

#[derive(Clone)]
pub enum Attribute<'a> {
    /// A number, keyword, symbol or string, without its quotes, `@` or type.
    Word(&'a str),
    /// Also what `x`, `->` or `:` joins, as in `[1] x [0]` and `0:8:2`.
    List(Vec<Attribute<'a>>),
    Dictionary(Attributes<'a>),
    Elements(ModelType, Elements<'a>),
    /// Something that cannot affect a result.
    Other,
}

#[derive(Clone)]
pub enum Elements<'a> {
    /// Of each part, as it is stored.
    Splat(Vec<Scalar>),
    Listed(Vec<u8>),
    Hex(Blob),
    Resource(&'a str),
}

impl<'a> Attribute<'a> {
    pub fn as_word(&self) -> Option<&'a str> {
        if let Attribute::Word(word) = self { Some(word) } else { None }
    }

    pub fn as_list(&self) -> &[Attribute<'a>] {
        if let Attribute::List(items) = self { items } else { &[] }
    }

    /// Every integer or flag in the attribute, in order, unless it holds something else.
    pub fn integers(&self) -> Option<Vec<i64>> {
        match self {
            Attribute::Word("true") => Some(vec![1]),
            Attribute::Word("false") => Some(vec![0]),
            Attribute::Word(word) => Some(vec![word.parse().ok()?]),
            Attribute::List(items) => Some(items.iter().map(Attribute::integers).collect::<Option<Vec<_>>>()?.concat()),
            Attribute::Elements(ty, elements) => {
                let ty = Some(ty.storage()).filter(|_| ty.element.is_plain())?;
                let count = (!ty.dtype.is_float() && ty.elements() <= 2 * MAX_RANK as u64).then(|| ty.elements())?;
                let element = |at| match elements {
                    Elements::Splat(parts) => Some(parts[0]),
                    Elements::Listed(bytes) | Elements::Hex(Blob { data: ConstantData::Bytes(bytes), .. }) => {
                        (bytes.len() as u64 == ty.bytes()).then(|| Scalar::read(ty.dtype, bytes, at))
                    }
                    _ => None,
                };
                (0..count as usize).map(|at| element(at)?.to_int().try_into().ok()).collect()
            }
            _ => None,
        }
    }
}

/// Wherever a key is asked for, `short|long` gives its spellings in the pretty and the generic form.
#[derive(Clone, Default)]
pub struct Attributes<'a>(pub Vec<(&'a str, Attribute<'a>)>);

/// The error for an attribute that is absent or not of the kind wanted.
pub fn malformed(key: &str) -> Diagnostic {
    Diagnostic::invalid(format!("the attribute `{}` is missing or malformed", key.replace('|', "` or `")))
}

impl<'a> Attributes<'a> {
    pub fn get(&self, key: &str) -> Option<&Attribute<'a>> {
        self.0.iter().find(|(name, _)| key.split('|').any(|key| key == *name)).map(|(_, value)| value)
    }

    pub fn word(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_word()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.word(key) == Some("true")
    }

    pub fn scalar(&self, key: &str, dtype: DType) -> Result<Scalar> {
        Cursor::new(self.word(key).unwrap_or_default()).scalar(dtype).map_err(|_| malformed(key))
    }

    /// A list of integers, which is empty if the attribute is absent.
    pub fn integers<T: TryFrom<i64>>(&self, key: &str) -> Result<Vec<T>> {
        let Some(attribute) = self.get(key) else { return Ok(Vec::new()) };
        narrow(&attribute.integers().ok_or_else(|| malformed(key))?, key)
    }

    pub fn integer<T: TryFrom<i64>>(&self, key: &str) -> Result<T> {
        let [value] = self.integers(key)?.try_into().map_err(|_| malformed(key))?;
        Ok(value)
    }

    pub fn integer_or<T: TryFrom<i64>>(&self, key: &str, default: T) -> Result<T> {
        if self.get(key).is_some() { self.integer(key) } else { Ok(default) }
    }
}

/// A key's spelling in the generic form.
pub fn long_name(key: &str) -> &str {
    key.rsplit('|').next().unwrap_or(key)
}

/// Converts the integers that `name` holds to counts or axes.
pub fn narrow<T: TryFrom<i64>>(values: &[i64], name: &str) -> Result<Vec<T>> {
    let name = long_name(name);
    let narrowed: Vec<T> = values.iter().map_while(|&value| value.try_into().ok()).collect();
    ensure!(narrowed.len() == values.len(), "{} is out of range in `{name}`", values[narrowed.len()]);
    Ok(narrowed)
}
