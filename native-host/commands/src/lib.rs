//! The `davit` command, over any host of the compiler core.
//!
//! The command that ships hosts the core under wasmtime. Tests also link it natively, and compare the two.

mod args;
mod commands;
mod compiler;
mod data;
mod external;
mod files;
mod header;
pub mod host_cpu;
mod output;
mod progress;
mod report;
mod rocm;
mod runner;
pub mod wasm;

use std::process::ExitCode;
use std::thread;

use clap::Parser;
pub use compiler::{Core, StartCore};
pub use files::Sources;

use crate::files::File;

/// The core, the interpreter and LLVM all recurse as deeply as a program nests. Untouched stack costs nothing.
const STACK_BYTES: usize = 256 << 20;

/// Runs this process's command line. The status is 1 if the model, data or environment is at fault, and 2 for usage.
pub fn main(start_core: StartCore) -> ExitCode {
    let command = args::Command::parse();
    let work = move || {
        let mut model = None;
        let opened = command.model().map(|options| File::open(&options.path)?.into_utf8()).transpose();
        let outcome = opened.and_then(|file| {
            model = file;
            commands::execute(&command, model.as_ref(), start_core)
        });
        outcome.map_err(|diagnostic| report::render(&diagnostic, model.as_ref()))
    };
    let outcome = match thread::Builder::new().name("davit".into()).stack_size(STACK_BYTES).spawn(work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(format!("error: cannot start a thread: {error}\n")),
    };
    outcome.map_or_else(
        |message| {
            output::remark(&message);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
