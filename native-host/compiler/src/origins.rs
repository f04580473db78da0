//! Finds the line of Python, or of any other source, that an op of MLIR text came from.

use std::collections::BTreeMap;

use davit_ir::text::unescape;

/// A location ends its line, which may start with a constant of many megabytes.
const TAIL_BYTES: usize = 2000;
/// The most aliases between an op and its line.
const STEPS: usize = 32;

pub struct Origins<'a> {
    pub lines: Vec<&'a [u8]>,
    /// What follows each `#name = loc(`.
    aliases: BTreeMap<&'a str, &'a str>,
}

impl<'a> Origins<'a> {
    pub fn new(text: &'a [u8]) -> Origins<'a> {
        let lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
        let alias = |line: &&'a [u8]| str::from_utf8(line.strip_prefix(b"#")?).ok()?.split_once(" = loc(");
        Origins { aliases: lines.iter().filter_map(alias).collect(), lines }
    }

    /// Such as `model.py:12`, for the op on this line. In a stack of calls it is the innermost.
    pub fn of(&self, line: u32) -> Option<String> {
        let text = self.lines.get((line as usize).checked_sub(1)?)?.trim_ascii_end();
        let tail = String::from_utf8_lossy(&text[text.len().saturating_sub(TAIL_BYTES)..]);
        let mut rest = tail.strip_suffix(')')?.rsplit_once(" loc(")?.1;
        for _ in 0..STEPS {
            let (mark, after) = rest[rest.find(['"', '#'])?..].split_at(1);
            if mark == "#" {
                rest = self.aliases.get(after.split([' ', ',', ')', ']']).next()?)?;
                continue;
            }
            let (string, after) = after.split_once('"')?;
            if let Some(place) = after.strip_prefix(':') {
                let line: u32 = place.split([':', ')']).next()?.parse().ok()?;
                return Some(format!("{}:{line}", unescape(string)));
            }
            rest = after;
        }
        None
    }
}
