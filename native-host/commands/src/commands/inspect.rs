//! `davit inspect`: describes a model's entry points and constants, and a module's targets too.
//!
//! A model is described even if it cannot be imported as it stands, with its free dimensions and missing ops.

use std::fs;
use std::path::Path;

use davit_compiler::File;
use davit_driver::{Format, Outline, Survey};
use davit_ir::dvm::{self, Manifest, Variant};
use davit_ir::hal::{Command, Ranges};
use davit_ir::size::MAX_OPEN;
use davit_ir::{Diagnostic, Extent, Fault, FixedType, Result, Signature, ensure};
use davit_runtime::{Bytes, Module};
use serde::Serialize;

use crate::args::Inspect;
use crate::compiler::{self, Compiler, StartCore};
use crate::output::{self, count};

#[derive(Default, Serialize)]
struct Description {
    onnx: Option<Survey>,
    /// Of a StableHLO model that has open shapes, or cannot be imported.
    declared: Vec<Outline>,
    entries: Vec<Signature>,
    constants: usize,
    constant_bytes: u64,
    /// The rest is only for a module.
    producer: Option<String>,
    tensor_program: bool,
    targets: Vec<TargetDescription>,
}

#[derive(Serialize)]
struct TargetDescription {
    name: String,
    requires: Vec<String>,
    executable_bytes: u64,
    kernels: usize,
    /// In all entry points.
    dispatches: usize,
    state_bytes: u64,
    /// The most that a call of any entry point can need. There is none if a dimension has no bound.
    arena_bytes: Option<u64>,
}

pub fn inspect(options: &Inspect, file: &File, start_core: StartCore) -> Result<()> {
    let description = if file.format() == Format::Module {
        let in_file = |error: Diagnostic| error.within(&file.name);
        let module = Module::parse(&file.bytes).map_err(in_file)?;
        if let Some(folder) = &options.extract {
            module.variants.iter().try_for_each(|variant| extract(variant, folder))?;
        }
        let manifest = dvm::read_manifest(file.bytes.len() as u64, &|offset, into| file.bytes.read(offset, into))?;
        Description::of_module(manifest)
    } else {
        ensure!(options.extract.is_none(), "{} is not a module, so it has no executables to extract", file.name);
        let onnx = compiler::survey(start_core, file)?;
        let declared =
            if onnx.is_none() { compiler::outline(start_core, file, &options.model.options)? } else { Vec::new() };
        let is_specialized = !options.model.options.dims.is_empty() || !options.model.options.shapes.is_empty();
        let is_open = declared.iter().any(Outline::is_open)
            || onnx.as_ref().is_some_and(|onnx| !is_specialized && !onnx.has_fixed_shapes);
        let lacks_ops = declared.iter().any(|entry| !entry.unsupported.is_empty())
            || onnx.as_ref().is_some_and(|onnx| !onnx.unsupported.is_empty());
        match (!lacks_ops).then(|| compiler::import(start_core, file, &options.model, Vec::new())) {
            Some(Ok(Compiler { summary, .. })) => {
                let constants = summary.constants.iter().map(|constant| &constant.ty);
                Description {
                    onnx,
                    declared: if is_open { declared } else { Vec::new() },
                    ..Description::new(summary.signatures, constants)
                }
            }
            Some(Err(error)) if !is_open || error.fault == Fault::Bug => return Err(error),
            refusal => {
                if let Some(Err(error)) = refusal {
                    output::note(&format!("it cannot be compiled with its dimensions open: {error}"));
                }
                Description { onnx, declared, ..Description::default() }
            }
        }
    };
    if options.json { output::print_json(&serde_json::json!(description)) } else { output::print(&description.text()) }
}

fn extract(variant: &Variant<Bytes>, folder: &Path) -> Result<()> {
    // These names come from the file, and must not lead out of the folder.
    for name in [&variant.target, &variant.format] {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_+.".contains(c));
        ensure!(
            plain && name.starts_with(char::is_alphanumeric),
            "the module's manifest is malformed: `{name}` is no name for a file"
        );
    }
    let folder = folder.join(&variant.target);
    let failure = |error| Diagnostic::invalid(format!("cannot create {}: {error}", folder.display()));
    fs::create_dir_all(&folder).map_err(failure)?;
    output::write_file(&folder.join(format!("kernels.{}", variant.format)), |out| out.write_all(&variant.executable))
}

impl Description {
    fn new<'a>(entries: Vec<Signature>, constants: impl ExactSizeIterator<Item = &'a FixedType>) -> Description {
        let (constants, constant_bytes) = (constants.len(), constants.map(FixedType::bytes).sum());
        Description { entries, constants, constant_bytes, ..Description::default() }
    }

    fn of_module(manifest: Manifest) -> Description {
        let target = |Variant { target, requires, executable, program, .. }: Variant| {
            let mut arenas = program
                .entries
                .iter()
                .zip(&manifest.signatures)
                .map(|(entry, signature)| Ranges::of(entry, signature)?.most(entry.arena_bytes));
            let commands = program.entries.iter().flat_map(|entry| &entry.commands);
            TargetDescription {
                name: target,
                requires,
                executable_bytes: executable.bytes,
                kernels: program.kernels.len(),
                dispatches: commands.filter(|command| matches!(command, Command::Dispatch { .. })).count(),
                state_bytes: program.state_bytes,
                arena_bytes: arenas.try_fold(0, |most, bytes| Some(bytes?.max(most))),
            }
        };
        Description {
            producer: Some(manifest.producer),
            tensor_program: manifest.tensor_program.is_some(),
            targets: manifest.variants.into_iter().map(target).collect(),
            ..Description::new(manifest.signatures, manifest.constants.iter().map(|constant| &constant.ty))
        }
    }

    fn text(&self) -> String {
        let mut lines: Vec<String> = self.producer.iter().map(|producer| format!("module from {producer}")).collect();
        lines.extend(self.onnx.iter().flat_map(survey_lines));
        lines.extend(self.declared.iter().filter(|_| self.entries.is_empty()).flat_map(outline_lines));
        for entry in &self.entries {
            lines.push(format!("entry {}", entry.name));
            lines.extend(entry.inputs.iter().map(|port| format!("  input  {}: {}", port.name, port.model_type())));
            lines.extend(entry.outputs.iter().map(|port| format!("  output {}: {}", port.name, port.model_type())));
            lines.extend(dimension_lines(entry));
        }
        if !self.entries.is_empty() {
            lines.push(format!("{}, {}", count(self.constants, "constant"), size(self.constant_bytes)));
        }
        if self.tensor_program {
            lines.push("tensor program, for interp or to compile for any target".into());
        }
        for target in &self.targets {
            let [code, state] = [target.executable_bytes, target.state_bytes].map(size);
            let at_most = if self.entries.iter().any(Signature::is_open) { "at most " } else { "" };
            let arena =
                target.arena_bytes.map_or("what its shapes need".into(), |bytes| format!("{at_most}{}", size(bytes)));
            lines.push(format!("target {}", target.name));
            lines.push(format!("  kernels: {}, in {code}; dispatches: {}", target.kernels, target.dispatches));
            lines.push(format!("  memory: {state} of state, {arena} for a call"));
            lines.push(format!("  requires: {}", target.requires.join(" ")));
        }
        lines.iter().map(|line| output::plain(line) + "\n").collect()
    }
}

/// One for each of the inputs' open dimensions.
fn dimension_lines(entry: &Signature) -> Vec<String> {
    let mut lines = Vec::new();
    for extent in entry.inputs.iter().flat_map(|port| &port.ty.shape) {
        let Extent::Open(open) = extent else { continue };
        let max = if open.max == MAX_OPEN { "or more".into() } else { format!("to {}", open.max) };
        let line = format!("  dimension {}: {} {max}", open.name, open.min);
        lines.extend((!lines.contains(&line)).then_some(line));
    }
    lines
}

fn survey_lines(onnx: &Survey) -> Vec<String> {
    let mut lines = vec![format!("ONNX model, opset {}", onnx.opset)];
    lines.extend(onnx.inputs.iter().map(|(name, ty)| format!("  input  {name}: {ty}")));
    lines.extend(onnx.outputs.iter().map(|(name, ty)| format!("  output {name}: {ty}")));
    lines.extend(onnx.dimensions.iter().map(|name| format!("  free dimension {name}")));
    lines.extend(onnx.files.iter().map(|name| format!("  external data {name}")));
    lines.extend(onnx.unsupported.iter().map(|op| format!("  unsupported op {op}")));
    lines
}

fn outline_lines(entry: &Outline) -> Vec<String> {
    let mut lines = vec![format!("entry {}", entry.name)];
    lines.extend(entry.inputs.iter().map(|port| format!("  input  {}: {}", port.name, port.ty)));
    lines.extend(entry.outputs.iter().map(|port| format!("  output {}: {}", port.name, port.ty)));
    lines.extend(entry.unsupported.iter().map(|op| format!("  unsupported op {op}")));
    lines
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}
