//! `davit compile`: writes a module, or one stage of its compilation.

use std::io;
use std::path::Path;

use davit_compiler::File;
use davit_compiler::write;
use davit_driver::{Backend, Format, Stage, Target};
use davit_ir::flow::Explanation;
use davit_ir::{Location, Result, ensure};

use super::milliseconds;
use super::source_ops::{SourceOp, finder, sources};
use crate::args::Compile;
use crate::compiler::{self, Compiler, StartCore};
use crate::output;

pub fn compile(options: &Compile, model: &File, start_core: StartCore) -> Result<()> {
    let registry = compiler::registry();
    let targets = registry.select(&options.targets)?;
    let path = options.output.as_deref().unwrap_or("-".as_ref());
    options.model.options.check_schedule(&options.targets)?;
    ensure!(options.after.is_none() || options.emit == Some(Stage::Flow), "--after goes with --emit flow");
    let is_shared = options.explain && options.output.is_some() && path == "-";
    ensure!(!is_shared, "--explain prints on standard output, so give the module a file");
    // A module may be compiled again in its own place.
    let source = model.path.iter().filter(|_| model.format() != Format::Module);
    output::spare(path, source.chain(&options.model.options.weights))?;
    let mut compiler = compiler::import(start_core, model, &options.model, Vec::new())?;
    if options.explain {
        let source_ops = finder(model, start_core)?;
        targets.iter().try_for_each(|target| explain(&mut compiler, target, &source_ops))?;
    }
    match options.emit {
        None if options.output.is_none() => {}
        None => write_module(&mut compiler, &targets, path)?,
        Some(Stage::Ir) => write_module(&mut compiler, &registry.select(&["interp".into()])?, path)?,
        Some(Stage::Object) => write_object(&mut compiler, &registry.select_one(&options.targets)?, path)?,
        Some(stage) => {
            let target = registry.select_one(&options.targets)?;
            let text = match &options.after {
                Some(pass) => compiler.graph_after(&target, pass)?,
                None => compiler.emit(&target, stage)?,
            };
            output::write_file(path, |out| out.write_all(&text))?;
        }
    }
    compiler.timing.finished("write");
    if options.timing {
        let mut steps = compiler.timing.steps;
        steps.push(("total".into(), steps.iter().map(|step| step.1).sum()));
        steps.iter().for_each(|(step, time)| output::remark(&format!("{:9.1} ms  {step}\n", milliseconds(*time))));
    }
    Ok(())
}

fn explain(compiler: &mut Compiler, target: &Target, source_ops: impl Fn(&[Location]) -> Vec<SourceOp>) -> Result<()> {
    let mut text = format!("target {}\n", target.name);
    for Explanation { kernel, name, calls, origins, remarks } in compiler.explain(target)? {
        let places = if calls == 1 { String::new() } else { format!(", in {calls} places") };
        text += &format!("\nkernel {kernel} {name}{places}{}\n", sources(&source_ops(&origins)));
        text.extend(remarks.iter().map(|remark| format!("  {}\n", output::plain(remark))));
    }
    output::print(&text)
}

fn write_object(compiler: &mut Compiler, target: &Target, path: &Path) -> Result<()> {
    let beside = path.with_extension("h");
    ensure!(path != "-" && path != beside, "an object needs a name such as model.o, for its header to be model.h");
    let [object, header] = compiler.object(target, &path.file_stem().unwrap_or_default().to_string_lossy())?;
    // The object takes its place last, so if either cannot be written, both stay as they were.
    output::write_file(path, |out| {
        out.write_all(&object).and_then(|()| out.flush())?;
        output::write_file(&beside, |out| out.write_all(&header)).map_err(io::Error::other)
    })
}

fn write_module(compiler: &mut Compiler, targets: &[Target], path: &Path) -> Result<()> {
    let (mut tensor_program, mut variants) = (None, Vec::new());
    for target in targets {
        match target.backend {
            Backend::Interpreter | Backend::Vm { .. } => tensor_program = Some(compiler.tensor_program()?),
            _ => variants.push(compiler.compile(target)?),
        }
    }
    let Compiler { sources, summary, .. } = compiler;
    output::write_file(path, |out| write::module(out, sources, summary, tensor_program.as_deref(), &variants))
}
