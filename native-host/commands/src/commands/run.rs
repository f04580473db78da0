//! `davit run`: calls an entry point once, and prints or saves its results.

use davit_ir::{Result, ensure};

use crate::args::Run;
use crate::compiler::StartCore;
use crate::data::{inputs, npy, npz, print};
use crate::files::File;
use crate::output;
use crate::runner::Runner;

pub fn run(options: &Run, model: &File, start_core: StartCore) -> Result<()> {
    if let Some(path) = &options.output {
        output::spare(path, model.path.iter().chain(&options.call.model.weights))?;
    }
    let given = inputs::read(&options.call.inputs)?;
    let mut runner = Runner::new(start_core, model, &options.call, &given)?;
    let results = runner.call_once(&inputs::bind(&given, &runner.signature)?)?;
    let mut results = runner.signature.outputs.iter().zip(&results);
    match &options.output {
        Some(path) if path.extension().is_some_and(|extension| extension == "npy") => {
            let count = output::count(results.len(), "result");
            ensure!(results.len() == 1, "a .npy file holds one array, and there are {count}: save them as .npz");
            output::write_file(path, |out| {
                results.try_for_each(|(port, data)| npy::write(&mut *out, &port.model_type(), data))
            })
        }
        Some(path) => {
            let members = results.enumerate().map(|(n, (port, data))| {
                (if options.by_name { port.name.clone() } else { format!("arr_{n}") }, port.model_type(), &**data)
            });
            output::write_file(path, |out| npz::write(out, members))
        }
        None => results.try_for_each(|(port, data)| {
            let ty = port.model_type();
            output::print(&format!("{}: {ty}\n{}\n", output::plain(&port.name), print::tensor(&ty, data)))
        }),
    }
}
