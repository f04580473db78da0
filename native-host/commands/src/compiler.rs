//! Compiling as the command does it: with its progress and notes on standard error.

use davit_compiler::File;
pub use davit_compiler::{Compiler, StartCore, outline, registry, survey};
use davit_driver::GivenInput;
use davit_ir::Result;

use crate::args::Model;
use crate::{output, progress};

pub fn import(start: StartCore, file: &File, model: &Model, given: Vec<GivenInput>) -> Result<Compiler> {
    let watch = |doing: &str, work: &mut dyn FnMut()| {
        progress::during(doing, work);
        Ok(())
    };
    let compiler = Compiler::import(start, Box::new(watch), file, &model.options, given)?;
    compiler.summary.notes.iter().for_each(|note| output::note(note));
    Ok(compiler)
}
