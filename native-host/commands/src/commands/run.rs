//! `davit run`: calls an entry point once, and prints or saves its results.

use davit_compiler::File;
use davit_ir::{ModelType, Result, ensure};

use crate::args::Run;
use crate::compiler::StartCore;
use crate::data::{inputs, npy, npz, print};
use crate::output;
use crate::runner::Runner;

pub fn run(options: &Run, model: &File, start_core: StartCore) -> Result<()> {
    if let Some(path) = &options.output {
        output::spare(path, model.path.iter().chain(&options.call.model.options.weights))?;
    }
    let given = inputs::read(&options.call.inputs)?;
    let runner = Runner::new(start_core, model, &options.call, &given)?;
    let results = runner.call_once(&inputs::bind(&given, &runner.signature)?)?;
    let mut results = runner
        .signature
        .outputs
        .iter()
        .zip(&results)
        .map(|(port, result)| (&port.name, ModelType::stored_as(port.element, &result.ty), &*result.data));
    match &options.output {
        Some(path) if path.extension().is_some_and(|extension| extension == "npy") => {
            let count = output::count(results.len(), "result");
            ensure!(results.len() == 1, "a .npy file holds one array, and there are {count}: save them as .npz");
            output::write_file(path, |out| results.try_for_each(|(_, ty, data)| npy::write(&mut *out, &ty, data)))
        }
        Some(path) => {
            let members = results.enumerate().map(|(n, (name, ty, data))| {
                (if options.by_name { name.clone() } else { format!("arr_{n}") }, ty, data)
            });
            output::write_file(path, |out| npz::write(out, members))
        }
        None => results.try_for_each(|(name, ty, data)| {
            output::print(&format!("{}: {ty}\n{}\n", output::plain(name), print::tensor(&ty, data)))
        }),
    }
}
