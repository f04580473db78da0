//! `davit bench`: times whole calls of an entry point, after a warm-up.

use std::time::{Duration, Instant};

use davit_compiler::File;
use davit_ir::{Result, ensure};
use davit_runtime::vm::Profile;
use serde_json::json;

use super::{milliseconds, profile};
use crate::args::Bench;
use crate::compiler::StartCore;
use crate::data::inputs;
use crate::runner::Runner;
use crate::{output, progress};

/// Long enough for the caches to fill, and for the system to spread the threads over the cores.
const WARM_UP: Duration = Duration::from_millis(100);
/// Without `--iterations`, calls go on for this long, within these counts.
const DURATION: Duration = Duration::from_secs(1);
const MIN_CALLS: usize = 5;
const MAX_CALLS: usize = 1_000_000;

pub fn bench(options: &Bench, model: &File, start_core: StartCore) -> Result<()> {
    let given = inputs::read(&options.call.inputs)?;
    let runner = Runner::new(start_core, model, &options.call, &given)?;
    ensure!(!options.profile || runner.host_program().is_some(), "the target {} cannot be profiled", runner.target());
    let signature = &runner.signature;
    let inputs = if given.is_empty() {
        inputs::made_up(signature, &options.call.model.options)?
    } else {
        inputs::bind(&given, signature)?
    };
    let mut bound = runner.bind(&inputs)?;
    let timed_call = |profile: Option<&mut Profile>| {
        let start = Instant::now();
        bound.call(profile).map(|()| start.elapsed())
    };
    let Measured { first, mut times, profile } = progress::during("timing", || measure(options, timed_call))?;

    times.sort();
    let (calls, threads, target) = (times.len(), runner.threads, runner.target());
    let median = (times[(calls - 1) / 2] + times[calls / 2]) / 2;
    let [median, min, max, load, first] =
        [median, times[0], times[calls - 1], runner.load_time, first].map(milliseconds);
    let profiled = runner.host_program().zip(bound.prepared()?).filter(|_| options.profile);
    let dispatches = profiled
        .map(|(program, call)| {
            profile::dispatches((&program.kernels, &call.function), &profile, calls, model, start_core)
        })
        .transpose()?;
    if options.json {
        let mut report = json!({
            "target": target, "entry": runner.signature.name, "threads": threads, "iterations": calls,
            "median_ms": median, "min_ms": min, "max_ms": max, "load_ms": load, "first_ms": first,
        });
        if let Some(dispatches) = dispatches {
            report["profile"] = json!(dispatches);
        }
        return output::print_json(&report);
    }
    let (calls, threads) = (output::count(calls, "call"), output::count(threads, "thread"));
    output::print(&format!(
        "{}median {median:.4} ms (min {min:.4}, max {max:.4}) over {calls}, on {} with {threads}\n\
         load {load:.1} ms, first call {first:.3} ms\n",
        dispatches.map(|dispatches| profile::table(&dispatches)).unwrap_or_default(),
        output::plain(target),
    ))
}

struct Measured {
    first: Duration,
    times: Vec<Duration>,
    /// Of as many calls as there are `times`.
    profile: Profile,
}

fn measure(options: &Bench, mut timed_call: impl FnMut(Option<&mut Profile>) -> Result<Duration>) -> Result<Measured> {
    let first = timed_call(None)?;
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        timed_call(None)?;
    }
    let (mut times, start) = (Vec::new(), Instant::now());
    let more = |done: usize| match options.iterations {
        Some(wanted) => done < wanted as usize,
        None => done < MIN_CALLS || done < MAX_CALLS && start.elapsed() < DURATION,
    };
    while more(times.len()) {
        times.push(timed_call(None)?);
    }
    // A profile reads the clock at every dispatch, so it gets calls of its own.
    let mut profile = Profile::default();
    if options.profile {
        times.iter().try_for_each(|_| timed_call(Some(&mut profile)).map(drop))?;
    }
    Ok(Measured { first, times, profile })
}
