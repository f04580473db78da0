//! Reads tokens from text on demand. Davit's own IR and MLIR spell theirs alike.

use std::str::FromStr;

use crate::size::Symbol;
use crate::{Diagnostic, Location, Result};

/// How deeply regions and calls may nest.
pub const MAX_DEPTH: usize = 256;

/// A position in text, always past blanks and `//` comments. Copy it to look ahead.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    location: Location,
    depth: usize,
    /// What the names in a size mean.
    symbols: &'a [Symbol],
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Cursor<'a> {
        let mut cursor = Cursor { text, offset: 0, location: Location { line: 1, column: 1 }, depth: 0, symbols: &[] };
        cursor.take(0);
        cursor
    }

    pub fn with_symbols<'b>(self, symbols: &'b [Symbol]) -> Cursor<'b>
    where
        'a: 'b,
    {
        Cursor { symbols, ..self }
    }

    /// Moves to where a cursor over the same text is.
    pub fn catch_up(&mut self, other: &Cursor) {
        (self.offset, self.location) = (other.offset, other.location);
    }

    pub(crate) fn known_symbols(&self) -> &'a [Symbol] {
        self.symbols
    }

    pub fn location(&self) -> Location {
        self.location
    }

    /// In bytes from the start of the text.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    pub fn sees(&self, symbol: &str) -> bool {
        self.text.as_bytes()[self.offset..].starts_with(symbol.as_bytes())
    }

    /// Takes the next `length` bytes, which must be whole characters of one line.
    fn take(&mut self, length: usize) -> &'a str {
        let token = &self.rest()[..length];
        self.offset += length;
        let mut columns = if token.is_ascii() { length } else { token.chars().count() };
        loop {
            match self.peek() {
                Some(b' ' | b'\t' | b'\r') => columns += 1,
                Some(b'\n') => {
                    self.location = Location { line: self.location.line.saturating_add(1), column: 1 };
                    columns = 0;
                }
                Some(b'/') if self.sees("//") => {
                    self.offset += self.rest().find(['\n', '\r']).unwrap_or(self.rest().len()) - 1;
                }
                _ => break,
            }
            self.offset += 1;
        }
        self.location.column = self.location.column.saturating_add(columns as u32);
        token
    }

    /// Takes the run of visible ASCII characters that `wanted` accepts, which may be empty.
    pub fn take_while(&mut self, mut wanted: impl FnMut(u8) -> bool) -> &'a str {
        self.take(self.rest().bytes().take_while(|&byte| byte.is_ascii_graphic() && wanted(byte)).count())
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        self.sees(symbol) && !self.take(symbol.len()).is_empty()
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn sees_word(&self, word: &str) -> bool {
        self.sees(word) && !self.text.as_bytes().get(self.offset + word.len()).copied().is_some_and(is_word_byte)
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.sees_word(word) && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    /// A run of letters, digits, `_`, `.` and `$`.
    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        if self.peek().is_some_and(is_word_byte) { Ok(self.take_while(is_word_byte)) } else { Err(self.expected(what)) }
    }

    /// A decimal integer, with a sign if `T` can have one.
    pub fn integer<T: FromStr>(&mut self) -> Result<T> {
        let sign = usize::from(self.sees("-"));
        let digits = self.rest().bytes().skip(sign).take_while(u8::is_ascii_digit).count();
        if digits == 0 {
            return Err(self.expected("an integer"));
        }
        let (start, token) = (*self, self.take(sign + digits));
        token.parse().map_err(|_| start.error(format!("the number {token:.40} is out of range")))
    }

    /// The text of a number of any kind, such as `-1.5e-3` or `0x7F80`.
    pub fn number(&mut self) -> &'a str {
        let mut last = b'e';
        self.take_while(|byte| {
            let after_exponent = matches!(std::mem::replace(&mut last, byte), b'e' | b'E');
            is_word_byte(byte) || (after_exponent && matches!(byte, b'+' | b'-'))
        })
    }

    /// What lies between double quotes, still [escaped](unescape).
    pub fn string(&mut self) -> Result<&'a str> {
        if !self.sees("\"") {
            return Err(self.expected("a string"));
        }
        let mut escaped = true;
        let end = self.rest().bytes().position(|byte| {
            let ends = byte == b'\n' || (byte == b'"' && !escaped);
            escaped = byte == b'\\' && !escaped;
            ends
        });
        match end {
            Some(end) if self.rest().as_bytes()[end] == b'"' => Ok(&self.take(end + 1)[1..end]),
            _ => Err(self.error("the line ends inside this string")),
        }
    }

    /// Skips from an opening bracket of any kind to its partner, without recursion.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let (start, mut depth) = (*self, 0usize);
        loop {
            match self.rest().chars().next() {
                None => return Err(start.error("the file ends before this bracket is closed")),
                Some('"') => _ = self.string()?,
                Some('-') if self.eat("->") => {}
                Some('0'..='9' | 'a'..='z') => _ = self.take_while(is_word_byte),
                Some(next) => {
                    depth += usize::from(matches!(next, '(' | '[' | '{' | '<'));
                    depth = depth.saturating_sub(usize::from(matches!(next, ')' | ']' | '}' | '>')));
                    self.take(next.len_utf8());
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::invalid(message).at(self.location)
    }

    /// Says that `what` should have come next.
    pub fn expected(&self, what: &str) -> Diagnostic {
        let word = { *self }.take_while(is_word_byte);
        self.error(match self.rest().chars().next() {
            None => format!("unexpected end of file: expected {what}"),
            Some(next) if word.is_empty() && next.is_control() => format!("expected {what}, found {next:?}"),
            Some(next) if word.is_empty() => format!("expected {what}, found `{next}`"),
            Some(_) => format!("expected {what}, found `{word:.40}`"),
        })
    }
}

/// Anything that reads from a cursor.
pub trait Parser<'a>: Sized {
    fn cursor(&mut self) -> &mut Cursor<'a>;

    /// One item or more, with commas between them.
    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.cursor().eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between two brackets.
    fn list<T>(&mut self, open: &str, close: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.cursor().expect(open)?;
        let items = if self.cursor().sees(close) { Vec::new() } else { self.items(item)? };
        self.cursor().expect(close)?;
        Ok(items)
    }

    /// Every recursive step goes through here, so that no text can exhaust the stack.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // The slack is for what encloses the outermost region, and for what the innermost holds.
        if self.cursor().depth > MAX_DEPTH + 16 {
            let message = format!("the text nests deeper than the limit of {MAX_DEPTH}");
            return Err(Diagnostic::limit(message).at(self.cursor().location));
        }
        self.cursor().depth += 1;
        let result = inner(self);
        self.cursor().depth -= 1;
        result
    }
}

impl<'a> Parser<'a> for Cursor<'a> {
    fn cursor(&mut self) -> &mut Cursor<'a> {
        self
    }
}

/// Resolves `\n`, `\t`, `\"`, `\\`, and a backslash before two hexadecimal digits.
pub fn unescape(raw: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), raw.as_bytes());
    let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or(0) as u8;
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() => (digit(a) * 16 + digit(b), 3),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', other, ..] => (other, 2),
            [other, ..] => (other, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
