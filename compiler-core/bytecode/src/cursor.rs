//! Reads the numbers and lists that bytecode is made of.

use davit_ir::{Diagnostic, Result};

pub fn damaged(cause: &str) -> Diagnostic {
    Diagnostic::invalid(format!("the MLIR bytecode is damaged: {cause}"))
}

pub fn too_new(what: &str) -> Diagnostic {
    Diagnostic::unsupported(format!("the MLIR bytecode has {what}, which is newer than this Davit or is damage"))
        .help("serialize it for an older version of StableHLO, or save it as text")
}

/// An entry of one of the file's tables.
pub fn entry<T: Copy>(table: &[T], number: u64) -> Result<T> {
    let found = usize::try_from(number).ok().and_then(|number| table.get(number));
    found.copied().ok_or_else(|| damaged(&format!("it refers to entry {number} of a table of {}", table.len())))
}

#[derive(Clone, Copy, Default)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    /// From the start of the bytecode, by which alignments count.
    pub offset: u64,
}

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: u64) -> Result<Cursor<'a>> {
        let rest = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count));
        let rest = rest.ok_or_else(|| damaged(&format!("what starts at byte {} is cut short", self.offset)))?;
        self.offset += count;
        Ok(Cursor { rest, offset: self.offset - count })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte say how many follow.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more.into())?.rest.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.flagged().map(|(size, negative)| if negative { !size as i64 } else { size as i64 })
    }

    /// A number, and the flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.number().map(|number| (number >> 1, number & 1 == 1))
    }

    /// A count, and that many items. Each takes at least a byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    pub fn blob(&mut self) -> Result<Cursor<'a>> {
        self.number().and_then(|length| self.take(length))
    }

    /// Skips the padding before the next multiple of `alignment`.
    pub fn align(&mut self, alignment: u64) -> Result<()> {
        let next = self.offset.checked_next_multiple_of(alignment).ok_or_else(|| damaged("an alignment is 0"))?;
        self.take(next - self.offset).map(drop)
    }

    /// A section's kind and content.
    pub fn section(&mut self) -> Result<(u8, Cursor<'a>)> {
        const IS_ALIGNED: u8 = 0x80;
        let (kind, length) = (self.byte()?, self.number()?);
        if kind & IS_ALIGNED != 0 {
            self.number().and_then(|alignment| self.align(alignment))?;
        }
        Ok((kind & !IS_ALIGNED, self.take(length)?))
    }
}
