//! Everything that the command writes: files and the standard streams.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

pub use davit_compiler::words::{count, plain};
pub use davit_compiler::write::{spare, write_file};
use davit_ir::Result;

/// Writes to standard output.
pub fn print(text: &str) -> Result<()> {
    write_file(Path::new("-"), |out| out.write_all(text.as_bytes()))
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print(&format!("{value:#}\n"))
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn remark(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Whether standard error is a terminal that obeys escape codes.
pub fn has_terminal() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

pub fn note(text: &str) {
    remark(&format!("note: {}\n", plain(text)));
}
