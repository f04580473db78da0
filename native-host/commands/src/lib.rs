//! The `davit` command, over any host of the compiler core.
//!
//! The command that ships hosts the core under wasmtime. Tests also link it natively, and compare the two.

mod args;
mod commands;
mod compiler;
mod data;
mod output;
mod progress;
mod runner;
pub mod wasm;

use std::ffi::OsString;
use std::{env, thread};

use clap::Parser;
use davit_compiler::{File, STACK_BYTES, StartCore, report};

/// Runs a command line. The status is 1 if the model, data or environment is at fault, and 2 for usage.
pub fn main(arguments: impl IntoIterator<Item = OsString>, start_core: StartCore) -> u8 {
    let command = args::Command::parse_from(arguments);
    let coloured = output::has_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let work = move || {
        let mut model = None;
        let opened = command.model().map(|options| File::open(&options.path)?.into_model()).transpose();
        let outcome = opened.and_then(|file| {
            model = file;
            commands::execute(&command, model.as_ref(), start_core)
        });
        outcome.map_err(|diagnostic| report::render(&diagnostic, model.as_ref(), coloured))
    };
    let outcome = match thread::Builder::new().name("davit".into()).stack_size(STACK_BYTES).spawn(work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(format!("error: cannot start a thread: {error}\n")),
    };
    outcome.map_or_else(
        |message| {
            output::remark(&message);
            1
        },
        |()| 0,
    )
}
