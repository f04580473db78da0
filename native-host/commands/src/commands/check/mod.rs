//! `davit doctor --check`: runs a set of programs on each device, compares them with the interpreter, and times them.

mod programs;

use std::time::Duration;

use davit_compiler::{File, host_cpu};
use davit_ir::scalar::Scalar;
use davit_ir::{Diagnostic, Result, ensure};
use davit_runtime::hip::Hip;
use davit_runtime::vm::Profile;
use davit_runtime::vulkan;
use programs::Program;
use serde::Serialize;

use crate::args::{Call, Doctor};
use crate::compiler::{self, StartCore};
use crate::data::{Tensor, inputs};
use crate::output;
use crate::runner::Runner;

/// The side at which results are compared. It leaves every kind of block ragged.
const CHECKED_SIDE: u64 = 104;
/// The sides at which a program is timed, until a call is long enough. An emulator stops at the first.
const TIMED_SIDES: [u64; 4] = [128, 512, 1024, 2048];
const LONG_ENOUGH: Duration = Duration::from_millis(8);
const TIMED_CALLS: u32 = 3;

#[derive(Serialize)]
struct Device {
    target: String,
    name: String,
    programs: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: &'static str,
    error: Option<String>,
    speed: Option<Speed>,
}

#[derive(Serialize)]
struct Speed {
    rate: f64,
    unit: &'static str,
    side: u64,
}

pub fn check(options: &Doctor, start_core: StartCore) -> Result<()> {
    let mut devices = devices()?;
    if let Some(target) = &options.target {
        let name = devices.iter().find(|device| device.target.starts_with(target)).map(|device| device.name.clone());
        compiler::registry().select_one(std::slice::from_ref(target))?;
        devices = vec![Device { target: target.clone(), name: name.unwrap_or_default(), programs: Vec::new() }];
    }
    let print = |text: String| {
        if options.json { Ok(()) } else { output::print(&format!("{}\n", output::plain(text.trim_end()))) }
    };
    print(format!("davit {} on {} {}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH))?;
    let expected = |program| Case::new(start_core, program, CHECKED_SIDE, "interp")?.results();
    let expected = programs::ALL.iter().map(expected).collect::<Result<Vec<_>>>()?;
    for Device { target, name, programs } in &mut devices {
        print(String::new()).and(print(format!("{target}: {name}")))?;
        for (program, expected) in programs::ALL.iter().zip(&expected) {
            let results = Case::new(start_core, program, CHECKED_SIDE, target).and_then(|case| case.results());
            let speed = results
                .and_then(|results| compare(&results, expected, program.tolerance))
                .and_then(|()| time(start_core, program, target));
            let verdict = match &speed {
                Ok(Some(Speed { rate, unit, side })) => format!("right {rate:10.2} {unit} at a side of {side}"),
                Ok(None) => "right".into(),
                Err(error) => format!("WRONG {}", error.message),
            };
            print(format!("  {:20} {verdict}", program.name))?;
            programs.push(Outcome {
                name: program.name,
                error: speed.as_ref().err().map(|error| error.message.clone()),
                speed: speed.ok().flatten(),
            });
        }
    }
    if options.json {
        output::print_json(&serde_json::json!({ "devices": devices }))?;
    }
    match devices.iter().flat_map(|device| &device.programs).filter(|outcome| outcome.error.is_some()).count() {
        0 => Ok(()),
        wrong => Err(Diagnostic::invalid(format!("{} failed the check", output::count(wrong, "program")))
            .help("please report this, with all that was printed")),
    }
}

/// The CPU, each target that the chosen Vulkan GPU runs, and each AMD GPU that has a target.
fn devices() -> Result<Vec<Device>> {
    let (registry, mut found) = (compiler::registry(), vec![("cpu".to_owned(), host_cpu::target().description)]);
    if let Ok(gpu) = vulkan::Gpu::chosen() {
        let targets = registry.select(&["vulkan".into(), "webgpu".into()])?.into_iter();
        found.extend(
            targets
                .filter(|target| gpu.lacks(&target.requires).is_empty())
                .map(|target| (target.name, gpu.name.clone())),
        );
    }
    for gpu in Hip::get().and_then(Hip::gpus).unwrap_or_default() {
        found.extend(registry.select_one(&[format!("rocm-{}", gpu.chip)]).map(|target| (target.name, gpu.name)));
    }
    Ok(found.into_iter().map(|(target, name)| Device { target, name, programs: Vec::new() }).collect())
}

/// A program at one size on one target, with its inputs.
struct Case {
    runner: Runner,
    inputs: Vec<Tensor>,
}

impl Case {
    fn new(start_core: StartCore, program: &Program, side: u64, target: &str) -> Result<Case> {
        let file = File::from_slice(program.name, program.text.replace("{n}", &side.to_string()).as_bytes())?;
        let call = Call { target: Some(target.into()), ..Call::default() };
        let runner = Runner::new(start_core, &file, &call, &[])?;
        Ok(Case { inputs: inputs::made_up(&runner.signature, &call.model.options)?, runner })
    }

    fn results(&self) -> Result<Vec<Tensor>> {
        self.runner.call_once(&self.inputs)
    }
}

fn compare(results: &[Tensor], expected: &[Tensor], tolerance: f64) -> Result<()> {
    for (number, (got, want)) in results.iter().zip(expected).enumerate() {
        let (at, places) = (
            |tensor: &Tensor, place| Scalar::read(want.ty.dtype, &tensor.data, place).to_f64(),
            || 0..want.ty.elements() as usize,
        );
        let most = tolerance * places().map(|place| at(want, place).abs()).fold(0.0, f64::max);
        for place in places() {
            let (got, want) = (at(got, place), at(want, place));
            ensure!((got - want).abs() <= most, "element {place} of result {number} is {got}, and should be {want}");
        }
    }
    Ok(())
}

/// The rate of the kernels alone, without the copies to and from a GPU.
fn time(start_core: StartCore, program: &Program, target: &str) -> Result<Option<Speed>> {
    let Some((unit, work)) = program.work else { return Ok(None) };
    let mut speed = None;
    for side in TIMED_SIDES {
        let Case { runner, inputs } = Case::new(start_core, program, side, target)?;
        if runner.host_program().is_none() {
            break;
        }
        let (mut bound, mut profile) = (runner.bind(&inputs)?, Profile::default());
        bound.call(None)?;
        (0..TIMED_CALLS).try_for_each(|_| bound.call(Some(&mut profile)))?;
        let time = profile.commands.iter().map(|&(_, time)| time).sum::<Duration>() / TIMED_CALLS;
        speed = Some(Speed { rate: work(side as f64) / time.as_nanos() as f64, unit, side });
        if time >= LONG_ENOUGH {
            break;
        }
    }
    Ok(speed)
}
