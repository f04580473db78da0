//! Sizes as text, such as `2*batch*seq + div(height + 1, 2) - 1`. Among other things, an open one stands in braces.

use std::fmt::{self, Debug, Display, Formatter};

use super::{Factor, Size, Symbol};
use crate::Result;
use crate::text::{Cursor, Parser, join, list, quoted, unescape};

impl Size {
    /// The most parts of a size in a type or an index.
    pub const MAX_WEIGHT: u32 = 4096;

    /// Without braces.
    pub fn formula(self) -> String {
        let mut text = String::new();
        for (factors, coefficient) in self.terms() {
            let sign = [[" + ", " - "], ["", "-"]][usize::from(text.is_empty())][usize::from(coefficient < 0)];
            let number = Some(coefficient.unsigned_abs()).filter(|&number| number != 1 || factors.is_empty());
            let parts = number.iter().map(u64::to_string).chain(factors.iter().rev().map(|factor| factor.to_string()));
            text += &format!("{sign}{}", join(parts, "*"));
        }
        if text.is_empty() { "0".into() } else { text }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Size::Fixed(value) => Display::fmt(value, f),
            Size::Open(_) => write!(f, "{{{}}}", self.formula()),
        }
    }
}

impl Debug for Size {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Factor {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let name = match self {
            Factor::Symbol(symbol) => return f.write_str(&symbol.name),
            Factor::Quotient(..) => "div",
            Factor::Min(..) => "min",
            Factor::Max(..) => "max",
            Factor::Joint(..) => "joint",
            Factor::Product(..) => "mul",
        };
        write!(f, "{name}({})", list(self.operands().into_iter().map(Size::formula)))
    }
}

impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Symbol { input, axis, label, name, min, max, typical } = self;
        let label = quoted(label);
        let source = if self.is_late() { format!("data {axis}") } else { format!("input {input} axis {axis}") };
        write!(f, "size {name} {label} {source} from {min} to {max} typical {typical}")
    }
}

impl Cursor<'_> {
    /// Reads the lines that declare symbols.
    pub fn symbols(&mut self) -> Result<Vec<Symbol>> {
        let mut symbols = Vec::new();
        while self.eat_word("size") {
            let (start, name) = (*self, self.word("a size's name")?.to_owned());
            let label = unescape(self.string()?);
            let is_late = self.sees_word("data");
            let mut field = |label| self.expect_word(label).and_then(|()| self.integer::<i32>());
            let (input, axis) = if is_late { (-1, field("data")?) } else { (field("input")?, field("axis")?) };
            let (min, max, typical) = (field("from")?, field("to")?, field("typical")?);
            if !(min <= typical && (0..=max).contains(&typical) && axis >= 0 && (is_late || input.min(min) >= 0)) {
                return Err(start.error(format!("the range of `{name}` is not valid")));
            }
            let (input, axis, max, typical) = (input as u32, axis as u32, max as u64, typical as u64);
            symbols.push(Symbol { input, axis, label, name, min: min.into(), max, typical });
        }
        Ok(symbols)
    }

    pub fn sees_size(&self) -> bool {
        self.peek().is_some_and(|byte| byte.is_ascii_digit() || byte == b'{')
    }

    pub fn size(&mut self) -> Result<Size> {
        if !self.eat("{") {
            return self.integer().map(Size::Fixed);
        }
        let size = self.formula()?;
        self.expect("}").map(|()| size)
    }

    fn formula(&mut self) -> Result<Size> {
        let (mut sum, mut sign) = (Size::ZERO, if self.eat("-") { -1 } else { 1 });
        loop {
            let mut term = self.factor()? * sign;
            while self.eat("*") {
                term *= self.factor()?;
            }
            sum += term;
            if sum.weight() > Size::MAX_WEIGHT {
                return Err(self.error(format!("the size has more parts than the limit of {}", Size::MAX_WEIGHT)));
            }
            let Some(next) = [("+", 1), ("-", -1)].into_iter().find(|(symbol, _)| self.eat(symbol)) else {
                return Ok(sum);
            };
            sign = next.1;
        }
    }

    fn factor(&mut self) -> Result<Size> {
        if self.sees_size() {
            return self.integer().map(Size::Fixed);
        }
        let (start, name) = (*self, self.word("a size")?);
        if !self.sees("(") {
            let symbol = self.known_symbols().iter().find(|symbol| symbol.name == name);
            return symbol.cloned().map(Size::symbol).ok_or_else(|| start.error(format!("`{name}` is not declared")));
        }
        Ok(match (name, &self.nested(|text| text.list("(", ")", Cursor::formula))?[..]) {
            ("div", &[x, y]) => x / y,
            ("min", &[x, y]) => x.min(y),
            ("max", &[x, y]) => x.max(y),
            ("joint", &[x, y]) => x.joint(y),
            ("mul", &[x, y]) => x * y,
            _ => return Err(start.expected("a size")),
        })
    }
}
