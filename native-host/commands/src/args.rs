//! The command line's grammar, and its help text.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, value_parser};
use davit_compiler::options::{DeviceLibraries, Options};
use davit_driver::{PASSES, Stage};

const EXAMPLES: &str = "\
Examples:
  davit demo
  davit run model.mlir --input 2x3xf32=1,2,3,4,5,6
  davit compile model.mlir --weights weights.safetensors -o model.dvm
  davit run model.dvm --input inputs.npz --output results.npz";

const COMPILE_EXAMPLES: &str = "\
Examples:
  davit compile model.mlir --weights weights.safetensors -o model.dvm
  davit compile model.onnx -o model.dvm
  davit compile model.onnx --dim batch=1 --dim seq=1..512 -o model.dvm
  davit compile model.onnx --target 'cpu-x86_64-*' --target cpu-aarch64+dotprod --target wasm -o anywhere.dvm
  davit compile model.onnx --target cpu-armv7 --emit object -o model.o
  davit compile model.mlir --emit asm";

const RUN_EXAMPLES: &str = "\
Examples:
  davit run model.mlir --input 2x3xf32=1,2,3,4,5,6
  davit run model.onnx --input pixel_values=picture.npy
  davit run model.dvm --input inputs.npz --output results.npz
  davit run model.mlir --input inputs.npz --target interp";

const BENCH_EXAMPLES: &str = "\
Examples:
  davit bench model.dvm --profile
  davit bench model.dvm --dim batch=1 --dim seq=128
  davit bench model.onnx --input inputs.npz --threads 1 --json";

const INSPECT_EXAMPLES: &str = "\
Examples:
  davit inspect model.onnx
  davit inspect model.dvm --extract executables";

const TARGETS_EXAMPLES: &str = "\
Examples:
  davit targets 'rocm-*'
  davit targets cpu-aarch64+i8mm --json";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  davit completions bash > ~/.local/share/bash-completion/completions/davit
  davit completions zsh > ~/.zfunc/_davit
  davit completions fish > ~/.config/fish/completions/davit.fish";

/// Compiles tensor programs ahead of time, and runs them
#[derive(Parser)]
#[command(name = "davit", version, after_help = EXAMPLES)]
pub enum Command {
    /// Compile a model into a .dvm module, or show a stage of its compilation
    #[command(after_help = COMPILE_EXAMPLES)]
    Compile(Compile),
    /// Run a model or a module once
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Time a model or a module
    #[command(after_help = BENCH_EXAMPLES)]
    Bench(Bench),
    /// Describe a model or a module
    #[command(after_help = INSPECT_EXAMPLES)]
    Inspect(Inspect),
    /// List the targets
    #[command(after_help = TARGETS_EXAMPLES)]
    Targets(Targets),
    /// Report what this machine can compile and run, and where ROCm's device libraries are
    Doctor(Doctor),
    /// Compile a small trained model, and have it read handwritten digits
    Demo,
    /// Print a script that completes davit's commands and options in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn model(&self) -> Option<&Model> {
        match self {
            Command::Compile(Compile { model, .. }) | Command::Inspect(Inspect { model, .. }) => Some(model),
            Command::Run(Run { call, .. }) | Command::Bench(Bench { call, .. }) => Some(&call.model),
            Command::Targets(_) | Command::Doctor(_) | Command::Demo | Command::Completions { .. } => None,
        }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Model options")]
pub struct Model {
    /// StableHLO as text or bytecode, a JAX export, ONNX or a .dvm module; - is standard input
    #[arg(value_name = "MODEL", help_heading = "Arguments")]
    pub path: PathBuf,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct Compile {
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "FILE", required_unless_present_any = ["emit", "explain"])]
    #[arg(required_if_eq_any([("emit", "ir"), ("emit", "object"), ("emit", "spirv")]))]
    pub output: Option<PathBuf>,
    /// A target's name, in which * and ? may stand for any characters; may repeat. A CPU's takes extensions, as in
    /// cpu-aarch64+dotprod
    #[arg(long = "target", value_name = "PATTERN", default_value = "cpu")]
    pub targets: Vec<String>,
    /// Stop at a stage, and write it. ir is a .dvm that holds the tensor program, to compile later for any target.
    /// object is for linking into a program that has no runtime, and its C header is written beside it
    #[arg(long, value_name = "STAGE", value_parser = stage())]
    pub emit: Option<Stage>,
    /// With --emit flow, stop after this pass, and write the graph as it leaves it
    #[arg(long, value_name = "PASS", requires = "emit", value_parser = PossibleValuesParser::new(PASSES))]
    pub after: Option<String>,
    /// Print what was fused and chosen for each kernel, and why a fusion or a fast path was refused
    #[arg(long, conflicts_with = "emit")]
    pub explain: bool,
    /// Report how long each step took
    #[arg(long)]
    pub timing: bool,
    #[command(flatten)]
    pub model: Model,
}

/// What `run` and `bench` share.
#[derive(Args, Default)]
pub struct Call {
    /// Where to run [default: cpu, or the best of a module's targets]
    #[arg(long, value_name = "NAME")]
    pub target: Option<String>,
    /// FILE.npz, FILE.npy, NAME=FILE.npy, or a literal such as 2x2xf32=1,2,3,4 or 4xf32=0; may repeat
    #[arg(long = "input", value_name = "SPEC")]
    pub inputs: Vec<PathBuf>,
    /// [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    #[command(flatten)]
    pub model: Model,
}

#[derive(Args)]
pub struct Run {
    /// Save the results as arr_0, arr_1, ... instead of printing them. OUT.npy takes a single result
    #[arg(short, long, value_name = "OUT.npz")]
    pub output: Option<PathBuf>,
    /// Save the results under their own names instead
    #[arg(long, requires = "output")]
    pub by_name: bool,
    #[command(flatten)]
    pub call: Call,
}

#[derive(Args)]
pub struct Bench {
    /// How many calls to time [default: a second's worth]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub iterations: Option<u32>,
    /// Add each dispatch's time and source ops
    #[arg(long)]
    pub profile: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub call: Call,
}

#[derive(Args)]
pub struct Inspect {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Write each of a module's executables as DIR/TARGET/kernels.EXT
    #[arg(long, value_name = "DIR")]
    pub extract: Option<PathBuf>,
    #[command(flatten)]
    pub model: Model,
}

#[derive(Args)]
pub struct Targets {
    /// Only the targets that match; * and ? stand for any characters
    #[arg(default_value = "*")]
    pub pattern: String,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Run a set of programs on each device, compare them with the interpreter, and time them
    #[arg(long)]
    pub check: bool,
    /// Check only this target
    #[arg(long, value_name = "NAME", requires = "check")]
    pub target: Option<String>,
    #[command(flatten)]
    pub libraries: DeviceLibraries,
}

fn stage() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::ALL.iter().map(|stage| stage.name())).try_map(|name| Stage::from_name(&name))
}
