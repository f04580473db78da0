//! Pieces that the printers and parsers share.

mod cursor;
mod pieces;

use std::fmt::{Display, Write};

pub use cursor::{Cursor, MAX_DEPTH, Parser, unescape};

/// The items, with commas between them.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    join(items, ", ")
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let mut text = String::new();
    for (position, item) in items.into_iter().enumerate() {
        // Writing to a string cannot fail.
        let _ = write!(text, "{}{item}", if position == 0 { "" } else { separator });
    }
    text
}

/// An option that gives `name` a value, as it can be pasted into a shell.
pub fn option(flag: &str, name: &str, value: &str) -> String {
    format!("{flag} {}={value}", shlex::try_quote(name).unwrap_or_default())
}

/// What ends a line of IR that came from these places, when locations are asked for (`{:#}`).
pub fn origins(f: &std::fmt::Formatter, places: &[crate::Location]) -> String {
    let mut known = places.iter().filter(|place| place.is_known()).peekable();
    if !f.alternate() || known.peek().is_none() {
        return String::new();
    }
    format!(" loc({})", list(known.map(|place| format!("{}:{}", place.line, place.column))))
}

/// In quotes, with a backslash and two hexadecimal digits for each character that could end the string or the line.
pub fn quoted(name: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\0'..='\x1f' | '\x7f' => format!("\\{:02X}", c as u8),
        _ => c.to_string(),
    };
    format!("\"{}\"", name.chars().map(escape).collect::<String>())
}
