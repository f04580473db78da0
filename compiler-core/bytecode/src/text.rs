//! The text so far, and the limits that keep a small file from spelling a vast one.

use std::fmt::{Display, Write};

use davit_ir::text::MAX_DEPTH;
use davit_ir::{Diagnostic, Result};

use crate::container::Container;

/// The importer's own limit.
const MAX_BYTES: u64 = 2_000_000_000;
/// The text may be this many times as long as the bytecode, and `SLACK` more. JAX's is about 20 times as long.
const GROWTH: u64 = 500;
const SLACK: u64 = 1 << 20;

pub struct Text<'a> {
    pub file: &'a Container<'a>,
    text: String,
    room: u64,
    depth: usize,
    /// How many values have been given a name.
    pub named: u64,
}

impl<'a> Text<'a> {
    pub fn new(file: &'a Container<'a>, bytes: usize) -> Text<'a> {
        Text { file, text: String::new(), room: MAX_BYTES.min(SLACK + GROWTH * bytes as u64), depth: 0, named: 0 }
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn check_room(&self, more: usize) -> Result<()> {
        if self.text.len() as u64 + more as u64 > self.room {
            let message = format!("as text, the MLIR bytecode exceeds its limit of {} bytes", self.room);
            return Err(Diagnostic::limit(message).help("pass the weights as arguments, and bind them with --weights"));
        }
        Ok(())
    }

    pub fn put(&mut self, piece: impl Display) -> Result<()> {
        _ = write!(self.text, "{piece}");
        self.check_room(0)
    }

    /// Puts commas between the items.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl IntoIterator<Item = T>,
        mut put: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.put(open)?;
        for (number, item) in items.into_iter().enumerate() {
            self.put(if number == 0 { "" } else { ", " }).and_then(|()| put(self, item))?;
        }
        self.put(close)
    }

    pub fn quoted(&mut self, string: &[u8]) -> Result<()> {
        self.put('"')?;
        for &byte in string {
            match byte {
                b' '..=b'~' if !b"\"\\".contains(&byte) => self.text.push(byte.into()),
                _ => self.put(format_args!("\\{byte:02X}"))?,
            }
        }
        self.put('"')
    }

    pub fn hexadecimal(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_room(2 * bytes.len()).and_then(|()| self.put("\"0x"))?;
        let digit = |value: u8| char::from(b"0123456789ABCDEF"[usize::from(value)]);
        self.text.reserve(2 * bytes.len());
        self.text.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        self.put('"')
    }

    pub fn nested(&mut self, print: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(Diagnostic::limit(format!("the MLIR bytecode nests deeper than the limit of {MAX_DEPTH}")));
        }
        self.depth += 1;
        print(self).map(|()| self.depth -= 1)
    }
}
