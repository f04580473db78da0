//! Parses what the levels have in common: types, scalars, lambdas, indices and locations.

use super::{Cursor, Parser};
use crate::index::Index;
use crate::scalar::{Lambda, Scalar, ScalarOp, Term};
use crate::{DType, Location, Result, Size, TensorType};

/// No part of an index may be larger, which keeps the simplifier's arithmetic inside 64 bits.
const INDEX_MAGNITUDE: u64 = 4 * crate::types::MAX_ELEMENTS;

/// The most atoms in an index. Simplifying a sum takes more than linear time.
const INDEX_ATOMS: usize = 256;

impl Cursor<'_> {
    pub fn dtype(&mut self) -> Result<DType> {
        let start = *self;
        DType::from_name(self.word("a type")?).ok_or_else(|| start.expected("a type"))
    }

    /// As in `2x3xf32`.
    pub fn tensor_type(&mut self) -> Result<TensorType> {
        let mut shape = Vec::new();
        while self.sees_size() {
            shape.push(self.size()?);
            self.expect("x")?;
        }
        Ok(TensorType { dtype: self.dtype()?, shape })
    }

    /// A value of a known type. Hexadecimal digits give its bits, and a signed type also takes unsigned values.
    pub fn scalar(&mut self, dtype: DType) -> Result<Scalar> {
        let (start, token) = (*self, self.number());
        let fits = |value: &i128| (dtype.range().0..1 << dtype.bits()).contains(value);
        let value = match (token.strip_prefix("0x"), dtype) {
            (Some(digits), _) => {
                i128::from_str_radix(digits, 16).ok().filter(fits).map(|bits| Scalar::from_bits(dtype, bits as u64))
            }
            (_, DType::Bool) if token == "true" || token == "false" => Some(Scalar::bool(token == "true")),
            (_, DType::F32) => token.parse::<f32>().ok().map(|value| Scalar::float(dtype, value.into())),
            _ if dtype.is_float() => token.parse().ok().map(|value| Scalar::float(dtype, value)),
            _ => token.parse().ok().filter(fits).map(|value| Scalar::int(dtype, value)),
        };
        value.ok_or_else(|| start.expected(&format!("a value of type {dtype}")))
    }

    /// As in `(f32, f32) { $2 = add $0, $1; $2 }`. The lambda is not yet verified.
    pub fn lambda(&mut self) -> Result<Lambda> {
        let value = |text: &mut Cursor| text.expect("$").and_then(|()| text.integer::<u32>());
        let params = self.list("(", ")", Cursor::dtype)?;
        let mut terms = Vec::new();
        self.expect("{")?;
        loop {
            let start = *self;
            let numbers = self.items(value)?;
            if self.eat("}") {
                return Ok(Lambda { params, terms, results: numbers });
            }
            let next = params.len() + terms.len();
            if numbers != [next as u32] {
                return Err(start.expected(&format!("`${next}`")));
            }
            self.expect("=")?;
            let (start, name) = (*self, self.word("an op")?);
            terms.push(match (DType::from_name(name), ScalarOp::from_name(name)) {
                (Some(dtype), _) => Term::Constant(self.scalar(dtype)?),
                (_, Some(op)) => Term::Apply(op, self.items(value)?),
                _ => return Err(start.expected("an op")),
            });
            self.expect(";")?;
        }
    }

    /// As in `[i0, 2*i1 + v0{0..9}]`, over an iteration space of this shape.
    pub fn map(&mut self, space: &[Size]) -> Result<Vec<Index>> {
        self.list("[", "]", |text| text.index(space))
    }

    pub fn index(&mut self, space: &[Size]) -> Result<Index> {
        let mut terms = Vec::new();
        let mut sign = if self.eat("-") { -1 } else { 1 };
        let (start, mut atoms) = (*self, 0);
        loop {
            let term = self.term(space)? * sign;
            atoms += term.size();
            if atoms > INDEX_ATOMS {
                return Err(start.error(format!("the index has more parts than the limit of {INDEX_ATOMS}")));
            }
            terms.push(start.bounded(term)?);
            sign = match self.peek() {
                Some(b'+') if self.eat("+") => 1,
                Some(b'-') if self.eat("-") => -1,
                _ => return start.bounded(terms.into_iter().sum()),
            };
        }
    }

    fn term(&mut self, space: &[Size]) -> Result<Index> {
        let mut factor = Size::ONE;
        if self.sees_size() {
            factor = self.size()?;
            if !self.eat("*") {
                return Ok(Index::constant(factor));
            }
        }
        let start = *self;
        let mut index = start.bounded(self.variable_or_group(space)?)?;
        while let Some(symbol) = ["/", "%"].into_iter().find(|symbol| self.eat(symbol)) {
            let divisor = self.size()?;
            if !(1..=INDEX_MAGNITUDE).contains(&divisor.typical()) || divisor.is_below(1) || index.size() > INDEX_ATOMS
            {
                return Err(start.error(format!("this index cannot be divided by {divisor}")));
            }
            index = if symbol == "/" { index.quotient(divisor) } else { index.remainder(divisor) };
        }
        Ok(index * factor)
    }

    fn variable_or_group(&mut self, space: &[Size]) -> Result<Index> {
        let start = *self;
        if self.eat("i") {
            let axis = self.integer::<u32>()? as usize;
            let extent = space.get(axis).ok_or_else(|| start.error(format!("there is no axis {axis} here")))?;
            return Ok(Index::axis(axis, *extent));
        }
        if self.eat("v") {
            let number = self.integer::<u32>()? as usize;
            self.expect("{")?;
            let min = self.size()?;
            self.expect("..")?;
            let max = self.size()?;
            return self.expect("}").map(|()| Index::value(number, min, max));
        }
        if !self.eat("(") {
            return Err(self.expected("an index"));
        }
        let index = self.nested(|text| text.index(space))?;
        self.expect(")").map(|()| index)
    }

    fn bounded(&self, index: Index) -> Result<Index> {
        let (min, max) = index.range();
        let mut parts = [min, max, index.offset()].into_iter().chain(index.terms().iter().map(|term| term.1));
        let fits = parts.all(|part| part.typical() <= INDEX_MAGNITUDE);
        if fits { Ok(index) } else { Err(self.error("this index is too large")) }
    }

    /// The inverse of [`origins`](super::origins).
    pub fn origins(&mut self) -> Result<Vec<Location>> {
        if !self.eat_word("loc") {
            return Ok(Vec::new());
        }
        self.list("(", ")", |text| {
            let line = text.integer()?;
            text.expect(":")?;
            Ok(Location { line, column: text.integer()? })
        })
    }
}
