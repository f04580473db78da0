//! Finds the line of Python, or of any other source, that an op of MLIR text came from.

use std::collections::BTreeMap;

use davit_ir::text::unescape;

/// A location ends its line, which may start with a constant of many megabytes.
const TAIL_BYTES: usize = 2000;
/// The most aliases, or calls, between an op and its line.
const STEPS: usize = 32;

pub struct Origins<'a> {
    pub lines: Vec<&'a [u8]>,
    /// What follows each `#name = loc(`.
    aliases: BTreeMap<&'a str, &'a str>,
    /// Each function's name, by its first line.
    functions: BTreeMap<u32, &'a str>,
    /// The lines that call each function.
    calls: BTreeMap<&'a str, Vec<u32>>,
}

/// The symbol that follows a `mark` in a line.
fn symbol_after<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    line.split_once(mark)?.1.trim_start_matches(['@', '"']).split(['(', '"']).next()
}

impl<'a> Origins<'a> {
    pub fn new(text: &'a [u8]) -> Origins<'a> {
        let lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
        let (mut aliases, mut functions, mut calls) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (line, number) in lines.iter().map(|line| str::from_utf8(line).unwrap_or_default()).zip(1..) {
            aliases.extend(line.strip_prefix('#').and_then(|rest| rest.split_once(" = loc(")));
            if line.trim_start_matches([' ', '"']).starts_with("func.func") {
                functions.insert(number, symbol_after(line, " @").unwrap_or_default());
            }
            // Text that was made of bytecode names a function at its end.
            if let Some((name, mut function)) = symbol_after(line, "\"sym_name\" = ").zip(functions.last_entry()) {
                function.insert(name);
            }
            if let Some(callee) = symbol_after(line, "call @").or_else(|| symbol_after(line, "\"callee\" = ")) {
                calls.entry(callee).or_default().push(number);
            }
        }
        Origins { lines, aliases, functions, calls }
    }

    /// Such as `model.py:12`, for the op on this line. JAX gives the ops of its own functions no place, so those take
    /// that of the function's call, if there is just one.
    pub fn of(&self, line: u32) -> Option<String> {
        let caller = |&line: &u32| match self.calls.get(self.functions.range(..=line).next_back()?.1)?[..] {
            [only] => Some(only),
            _ => None,
        };
        std::iter::successors(Some(line), caller).take(STEPS).find_map(|line| self.own(line))
    }

    /// In a stack of calls it is the innermost.
    fn own(&self, line: u32) -> Option<String> {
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
