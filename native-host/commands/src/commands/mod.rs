//! One file for each subcommand.

mod bench;
mod check;
mod compile;
mod completions;
mod demo;
mod doctor;
mod inspect;
mod profile;
mod run;
mod source_ops;
mod targets;

use davit_compiler::File;
use davit_ir::Result;

use crate::args::Command;
use crate::compiler::StartCore;

/// `model` is the file that the command names, if it names one.
pub fn execute(command: &Command, model: Option<&File>, start_core: StartCore) -> Result<()> {
    let model = || model.expect("the model is opened first");
    match command {
        Command::Compile(options) => compile::compile(options, model(), start_core),
        Command::Run(options) => run::run(options, model(), start_core),
        Command::Bench(options) => bench::bench(options, model(), start_core),
        Command::Inspect(options) => inspect::inspect(options, model(), start_core),
        Command::Targets(options) => targets::targets(options),
        Command::Doctor(options) if options.check => check::check(options, start_core),
        Command::Doctor(options) => doctor::doctor(options),
        Command::Demo => demo::demo(start_core),
        Command::Completions { shell } => completions::completions(*shell),
    }
}

fn milliseconds(time: std::time::Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
